"""`presence` and `who`."""

from __future__ import annotations

from amq.base import clock, text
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


def _state(person: people.Person) -> tuple[str, str]:
    return ("human", "dim") if person.is_human else tables.agent_state(person.activity.state)


def _status(person: people.Person) -> str:
    """One who has gone says nothing any more."""
    return "" if person.activity.state == "gone" else person.status


@command()
def presence_list(call: Call) -> None:
    """Show what each agent in this root last said of itself.

    Example:
        amq presence list
    """
    listed = people.listing(call.root())
    if call.json:
        return call.emit([person.presence_row() for person in listed])
    cells = [((p.handle, "cyan"), _state(p), _status(p), clock.ago(p.last_seen), p.note) for p in listed]
    tables.show(("Agent", "State", "Status", "Seen", "Note"), cells)


def _last_seen(person: people.Person) -> tuple[str, str]:
    if person.active:
        return f"{clock.ago(person.last_seen)} (active)".lstrip(), "green"
    return clock.ago(person.last_seen) or ("-" if person.is_human else "never"), "dim"


@command()
def who(call: Call) -> None:
    """Show the agents in each session, and which of them are active.

    State is as in `amq status`, which says more. Active means seen in the last ten minutes, or watched over by a waker,
    and not gone. Text lists an agent only where it has been seen, and a worker once. It has the base root as "(base)",
    and folds sessions that have been silent for a week into a line. JSON has every mailbox of the sessions.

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
            _last_seen(person),
            person.says,
        )
        for name, there in people.each_where_it_is(sessions, root.session).items()
        for person in there
    ]
    tables.show(("Session", "Agent", "State", "Seen", "Says"), cells, f"Nobody is here; {root.how_to_create()}.")
    if silent:
        call.emit(None, f"{text.count(len(silent), 'session')} silent for over a week; `amq who --json` has all.")
