"""The roots of one tree: its base, and its sessions."""

from __future__ import annotations

from amq.queue.roots import Root


class _Session(Root):
    """It looks for its `.amqrc` only when asked for what that says. Of most sessions, a caller wants only the path."""

    def __init__(self, base: Root, name: str) -> None:
        self.ctx, self.base, self.session, self.path = base.ctx, base.path, name, f"{base.path}/{name}"

    def __getattr__(self, name: str) -> object:
        Root.__init__(self, self.ctx, self.path, "flag", base=self.base)
        return object.__getattribute__(self, name)


def places(root: Root, *, all_sessions: bool = True) -> list[Root]:
    """The base and then each session or, without `all_sessions`, just this root."""
    root.require()
    if not all_sessions:
        return [root]
    base, ctx = Root(root.ctx, root.base, root.source, base=root.base), root.ctx

    def session(name: str) -> Root:
        return ctx.tracker.recall(f"{root.base}/{name}", "root", lambda: _Session(base, name))

    return [base, *map(session, ctx.tracker.sessions(root.base))]
