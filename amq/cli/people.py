"""`presence` and `who`."""

from __future__ import annotations

from amq.cli import tables
from amq.cli.call import Call
from amq.cli.declare import command
from amq.core import roll


@command()
def presence_set(call: Call, *, status: str = "", note: str = "") -> None:
    """Tell the others what you are doing.

    Flags:
        status: One word, such as active, busy or away.
        note: A line of detail. An earlier note is dropped.

    Example:
        amq presence set --me bob --status busy --note "Reviewing the parser"
    """
    me = call.me()
    record = roll.announce(call.root(), me, status, note, strict=call.strict)
    call.emit(record, f"{me} is {record['status']}")


@command()
def presence_list(call: Call) -> None:
    """Show what each agent in this root last said of itself.

    Example:
        amq presence list
    """
    rows = roll.listing(call.root())
    if call.json:
        return call.emit(rows)
    cells = [((r["handle"], "cyan"), r["status"], tables.when(r.get("last_seen", "")), r.get("note", "")) for r in rows]
    tables.show(("Agent", "Status", "Seen", "Note"), cells)


@command()
def who(call: Call) -> None:
    """Show the agents in each session, and which of them are active.

    Active means seen in the last ten minutes, or watched over by a waker. JSON has the sessions only; text
    also has the base root, as "(base)".

    Example:
        amq who
    """
    root = call.root()
    sessions = roll.who(root)
    if call.json:
        return call.emit(sessions)
    cells = [
        (
            session["name"],
            (agent["handle"], "cyan"),
            ("active", "green") if agent["active"] else ("human" if agent["kind"] == "human" else "idle", "dim"),
            tables.when(agent.get("last_seen", "-")),
            ": ".join(agent[key] for key in ("status", "note") if agent.get(key, "active") != "active"),
        )
        for session in ({"name": "(base)", "agents": roll.agents_in(root.base, call.ctx.warn)}, *sessions)
        for agent in session["agents"]
    ]
    tables.show(("Session", "Agent", "State", "Seen", "Says"), cells, f"Nobody is here; {root.how_to_create()}.")
