"""The checks on a route that leads into another project."""

from __future__ import annotations

import os

from amq.base.errors import AmqError
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.roots import Root


def base_root(source: Root, name: str) -> str:
    """The base root of a peer project. Refuses one from which replies could not come back."""
    if source.amqrc and name in source.amqrc.withheld:
        raise source.amqrc.withheld[name]
    if name not in source.peers:
        nearest = source.ctx.project_amqrc() if source.source == "project_amqrc" else None
        if nearest and nearest is not source.amqrc and name in nearest.peers:
            raise AmqError(
                f"peers are read from the .amqrc above the queue, and {nearest.path} is not above {source.path}; "
                "keep the queue inside the project, or put the peers in a .amqrc beside the queue"
            )
        raise AmqError(f'peer project "{name}" is not configured', "unknown_peer")
    amqrc = source.amqrc
    assert amqrc is not None
    if not source.project:
        raise AmqError(f'this project has no name for replies to find; add "project" to {amqrc.path}')
    if not any(config.same_dir(amqrc.root, path) for path in (source.path, os.path.dirname(source.path))):
        raise AmqError(f"{source.path} is not the queue that {amqrc.path} names, so replies could not reach it")
    if not os.path.isdir(path := source.peers[name]):
        if path.endswith(f"/{layout.REMOTE}/{name}"):
            from amq.queue import stand_ins

            raise stand_ins.not_mirrored(path, "", [])
        raise AmqError(f'peer project "{name}" has no queue at {path}; correct "peers" in {amqrc.path}')
    return path


def session_root(base: str, name: str) -> str:
    """As `layout.session_root`, in a project that may be on another host."""
    if layout.is_stand_in(base) and not os.path.lexists(f"{base}/{name}"):
        from amq.queue import stand_ins

        known = [session for session in layout.sessions(base) if layout.reachable(f"{base}/{session}")]
        raise stand_ins.not_mirrored(base, f'session "{name}"', known)
    return layout.session_root(base, name)


def require_mailboxes(root: str, base: str, handles: list[str]) -> None:
    """Refuse a recipient without a complete mailbox, since nothing is ever created in another project's queue."""
    for name in handles:
        if not layout.missing_dirs(root, name):
            continue
        from amq.queue import spelling, stand_ins

        if layout.is_stand_in(root):
            known = layout.reachable(root)
            raise stand_ins.not_mirrored(base, f'mailbox "{name}"', known, spelling.guess(name, known))
        known = layout.handles(root)
        step = spelling.guess(name, known) or "check the handle, or have that project run `amq doctor --fix-mailboxes`"
        raise AmqError(
            f'"{name}" has no complete mailbox in {root} (mailboxes there: {", ".join(known) or "none"}); {step}'
        )
