"""`peer` and `trust`: link projects."""

from __future__ import annotations

from amq.base import text
from amq.base.errors import UsageError
from amq.hosts.install import checkup
from amq.queue import layout, peers
from amq.queue import operations as queues
from amq.queue.context import Context
from amq.queue.layout import HUMAN
from amq.toolkit import inputs, output, tables
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json


def _reinstalls(call: Call, projects: list[str]) -> list[str]:
    """The commands that bring the hosts' sandboxes in these projects into line with their peers.

    They are not run here, since only the person may change what a sandbox allows.
    """
    commands = []
    for directory in projects:
        there = Context(lambda _: None, directory, {})  # Its own commands give the warnings.
        installs = checkup.reinstall_commands(there)
        if installs and directory == call.ctx.cwd:
            commands.append(" && ".join(installs))
        elif installs:
            commands.append(f"({' && '.join([text.command('cd', directory), *installs])})")
    return commands


def _emit_with_reinstalls(call: Call, result: Json, line: str, projects: list[str]) -> None:
    commands = _reinstalls(call, projects)
    lines = [line]
    if commands:
        result = result | {"reinstall": commands}
        lines.append("The hosts' sandboxes do not know of this yet. Run this, and restart the agents:")
        lines += [f"  {command}" for command in commands]
    call.emit({"schema_version": 1} | result, *lines)


@command(ours=True)
def add(call: Call, path: str) -> None:
    """Link this project with another, both ways. The rest of each .amqrc is kept.

    Flags:
        path: The other project's directory, or its queue.

    Example:
        amq peer add ../infra
    """
    linked = peers.add(call.root(), path)
    someone = next((name for name in layout.handles(linked.root) if name != HUMAN), HUMAN)
    name = linked.name
    fits_after_at = text.quote(name) == name and not set(name) & set("@:,")
    address = f"--to {someone}@{name}" if fits_after_at else f"--to {someone} --project {text.quote(name)}"
    line = f"Linked {linked.known_there_as} and {name}. Address mail like this: {address}"
    _emit_with_reinstalls(call, linked.to_json(), line, linked.project_dirs)


def _state(peer: peers.Peer) -> tuple[str, str]:
    if not peer.exists:
        return "missing", "red"
    if peer.is_remote:
        return "remote", "green"
    return ("linked", "green") if peer.links_back else ("one-way", "yellow")


@command(ours=True)
def list_(call: Call) -> None:
    """List the linked projects.

    Example:
        amq peer list
    """
    listed = peers.listing(call.root())
    if call.json:
        return call.emit({"schema_version": 1, "peers": [peer.to_json() for peer in listed]})
    rows = [((peer.name, "cyan"), _state(peer), peer.root) for peer in listed]
    tables.show(("Peer", "State", "Queue"), rows, "No peers; link one with `amq peer add PATH`.")


@command(ours=True)
def remove(call: Call, name: str) -> None:
    """Unlink a project, both ways. Mail that was exchanged stays.

    Flags:
        name: As `amq peer list` shows it.

    Example:
        amq peer remove infra
    """
    root = call.root()
    their_dir = peers.remove(root, name)
    result = {"name": name, "removed_there": bool(their_dir)}
    _emit_with_reinstalls(call, result, f"Unlinked {name}", list(filter(None, (root.project_dir, their_dir))))


@command(ours=True)
def trust(call: Call, *, yes: bool = False) -> None:
    """Let files that came with the repository lead amq outside it.

    A committed .amqrc or symlink can put the queue elsewhere, or name another project as a peer. amq follows it
    only once you have agreed, which no agent can do for you. The answer holds for this clone and those places.

    Example:
        amq trust
    """
    if call.json and not yes:
        raise UsageError("--json cannot ask first; add --yes")
    leads = queues.awaiting_trust(call.ctx, call.given_root)
    if not call.json:
        output.write("".join(f"{text.one_line(lead.finding)}.\n" for lead in leads))
    if leads:
        queues.give_trust(call.ctx, leads, lambda: yes or inputs.confirm("Let this project's agents use that mail?"))
    trusted = [{"file": lead.file, "target": lead.target, "peer": lead.peer} for lead in leads]
    line = "Trusted." if leads else "Nothing here needs your trust."
    _emit_with_reinstalls(call, {"trusted": trusted}, line, [call.ctx.cwd] if leads else [])
