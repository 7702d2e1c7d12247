"""Say where a caller is, and where a message would go: the two contracts that layer tools build on."""

from __future__ import annotations

from amq.mail.caller import Caller
from amq.queue import environment, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.queue.roots import Context, Root

PIN_VARIABLES = [name for name in roots.VARIABLES if name.startswith("AM_")]


def describe(caller: Caller, session: str | None) -> Json:
    """Version 1 of `env --json`."""
    me = caller.me_if_named()
    return environment.describe(environment.choose(caller.ctx, caller.given_root, session), me)


def variables(description: Json) -> dict[str, str | None]:
    """Those of a terminal that is pinned to the described place. None means unset."""
    return environment.variables(description)


def pin_to(root: Root, me: str) -> dict[str, str | None]:
    return environment.variables(environment.describe(root, me))


def in_directory(caller: Caller, directory: str) -> Caller | None:
    """The same agent in the queue that a directory leads to, whatever AM_ROOT says. None if it leads to none."""
    root = roots.from_directory(ctx := caller.ctx.at(directory))
    return Caller(ctx, root.path, caller.given_me) if root else None


def unpinned_in(ctx: Context, directory: str) -> Context:
    """As a new terminal in that directory would be."""
    return roots.Context(
        ctx.warn, directory, {k: v for k, v in ctx.env.items() if k not in PIN_VARIABLES}, ctx.identity
    )


def at_root(caller: Caller, root: str) -> Caller | None:
    """The same agent in that root, or for "" in its own, if it has one."""
    if root:
        return Caller(caller.ctx, root, caller.given_me)
    return caller if roots.locate(caller.ctx, caller.given_root) else None


def explain_route(
    identity: roots.Identity,
    *,
    to: Sequence[str],
    project: str,
    session: str,
    me: str | None,
    root: str | None,
    cwd: str | None,
) -> Json:
    """Version 1 of `route explain --json`."""
    from amq.mail.send import routing

    return routing.explain(identity, to=to, project=project, session=session, me=me, root=root, cwd=cwd)
