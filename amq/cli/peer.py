"""`peer`: link projects."""

from __future__ import annotations

from amq import text
from amq.cli import tables
from amq.cli.call import Call
from amq.cli.declare import command
from amq.core import layout, peers

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json


@command(ours=True)
def add(call: Call, path: str) -> None:
    """Link this project with another, both ways. The rest of each .amqrc is kept.

    Flags:
        path: The other project's directory, or its queue.

    Example:
        amq peer add ../infra
    """
    linked = peers.add(call.root(), path)
    someone = next((name for name in layout.handles(linked["root"]) if name != layout.HUMAN), layout.HUMAN)
    name = linked["name"]
    inline = text.quote(name) == name and not set(name) & set("@:,")
    address = f"--to {someone}@{name}" if inline else f"--to {someone} --project {text.quote(name)}"
    line = f"Linked {linked['known_there_as']} and {name}. Address mail like this: {address}"
    call.emit({"schema_version": 1} | linked, line)


def _state(peer: Json) -> tuple[str, str]:
    if not peer["exists"]:
        return "missing", "red"
    if peer.get("remote"):
        return "remote", "green"
    return ("linked", "green") if peer["links_back"] else ("one-way", "yellow")


@command(ours=True)
def list_(call: Call) -> None:
    """List the linked projects.

    Example:
        amq peer list
    """
    found = peers.listing(call.root())
    if call.json:
        return call.emit({"schema_version": 1, "peers": found})
    rows = [((peer["name"], "cyan"), _state(peer), peer["root"]) for peer in found]
    tables.show(("Peer", "State", "Queue"), rows, "No peers; link one with `amq peer add PATH`.")


@command(ours=True)
def remove(call: Call, name: str) -> None:
    """Unlink a project, both ways. Mail that was exchanged stays.

    Flags:
        name: As `amq peer list` shows it.

    Example:
        amq peer remove infra
    """
    call.emit({"schema_version": 1} | peers.remove(call.root(), name), f"Unlinked {name}")
