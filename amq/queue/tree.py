"""The roots of one tree: its base, and its sessions."""

from __future__ import annotations

from amq.queue.roots import Root


def places(root: Root, all_sessions: bool) -> list[Root]:
    """The base and then each session or, without `all_sessions`, just this root."""
    root.require()
    if not all_sessions:
        return [root]
    base, ctx = Root(root.ctx, root.base, root.source, base=root.base), root.ctx

    def session(name: str) -> Root:
        return ctx.tracker.recall(f"{root.base}/{name}", "root", lambda: root.in_session(name))

    return [base, *map(session, ctx.tracker.sessions(root.base))]
