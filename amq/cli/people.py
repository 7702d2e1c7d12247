"""`presence` and `who`."""

from __future__ import annotations

from amq.base import text
from amq.mail import people
from amq.toolkit import tables
from amq.toolkit.call import Call
from amq.toolkit.declare import command


@command()
def presence_set(call: Call, *, status: str = "", note: str = "", state: str = "") -> None:
    """Tell the others what you are doing.

    Flags:
        status: One word, such as active, busy or away.
        state: working, idle, blocked, limited or gone: for a script, since hooks say this for an agent in a host.
        note: A line of detail. An earlier note is dropped.

    Example:
        amq presence set --me bob --status busy --note "Reviewing the parser"
    """
    record = people.announce(call, status, note, state)
    call.emit(record.whole, f"{call.me()} is {record.state if state.strip() else record.status}")


def _status(person: people.Person) -> str:
    if not person.has_a_record:
        return "human"
    return "gone" if person.activity.state == "gone" else person.status


@command()
def presence_list(call: Call) -> None:
    """Show what each agent in this root last said of itself.

    Example:
        amq presence list
    """
    listed = people.listing(call.root())
    if call.json:
        return call.emit([person.presence_row() for person in listed])
    cells = [((p.handle, "cyan"), _status(p), tables.when(p.last_seen), p.note) for p in listed]
    tables.show(("Agent", "Status", "Seen", "Note"), cells)


def _state(person: people.Person) -> tuple[str, str]:
    if (state := person.activity.state) in ("blocked", "limited", "gone"):
        return state, "red" if state == "gone" else "yellow"
    if person.active:
        return "active", "green"
    if person.is_human:
        return "human", "dim"
    if state != "unknown":
        return state, "dim"
    return "away" if person.has_been_seen else "unseen", "dim"


@command()
def who(call: Call) -> None:
    """Show the agents in each session, and which of them are active.

    Active means seen in the last ten minutes, or watched over by a waker, and not gone. Away is seen earlier, and
    unseen is never. Text lists an agent only where it has been seen, and a worker once. It has the base root as
    "(base)", and folds sessions that have been silent for a week into a line. JSON has every mailbox of the sessions.
    `amq status` says more.

    Example:
        amq who
    """
    root, silent = call.root(), list[str]()
    sessions = people.who(root, None if call.json else silent)
    if call.json:
        rows = [{"name": name, "agents": [p.row() for p in there]} for name, there in sessions.items() if name]
        return call.emit(rows)
    cells = [
        (
            name or "(base)",
            (person.handle, "cyan"),
            _state(person),
            tables.when(person.last_seen or "-"),
            person.says,
        )
        for name, there in people.each_where_it_is(sessions, root.session).items()
        for person in there
    ]
    tables.show(("Session", "Agent", "State", "Seen", "Says"), cells, f"Nobody is here; {root.how_to_create()}.")
    if silent:
        call.emit(None, f"{text.count(len(silent), 'session')} silent for over a week; `amq who --json` has all.")
