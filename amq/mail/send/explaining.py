"""`route explain`: say whether a message could be delivered, and by which command. It writes nothing."""

from __future__ import annotations

import os

from amq.base import text
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.mail.caller import Caller
from amq.mail.send.routing import Route, address, resolve
from amq.queue import config, layout, roots
from amq.queue.context import Context, Identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json


def explain(
    identity: Identity,
    *,
    to: Sequence[str],
    project: str,
    session: str,
    me: str | None,
    root: str | None,
    cwd: str | None,
) -> Json:
    """Version 1 of the `route explain --json` contract: routable exactly when `argv` would deliver."""
    route, argv, error = None, [], ""
    try:
        ctx = Context(lambda _: None, identity=identity)
        if cwd is not None:
            if not os.path.isdir(cwd := config.absolute(cwd, ctx.cwd)):
                raise NotFoundError(f"--from-cwd {cwd} is not a directory")
            ctx = Context(ctx.warn, cwd, identity=identity)
        caller = Caller(ctx, root, me)
        # A bare `argv` has no --root or --me, and relies on the same environment as this call.
        is_bare = me is None and caller.given_root is None and cwd is None
        route = Route(roots.find(ctx, caller.given_root, assume=False), "")
        route.source.explicit = not is_bare  # As it will be when `argv` runs.
        route.me = caller.me()
        if len(set(to)) != 1:
            raise UsageError("a route has exactly one recipient; pass --to HANDLE")
        _check_writable(resolve(address(route, to, project, session)))
        argv = ["amq", "send", *(() if is_bare else ("--root", route.source.path, "--me", route.me))]
        argv += _recipient_flags(route, to[0].strip())
    except AmqError as refusal:
        error = str(refusal)
    except OSError as failure:
        error = describe(failure)
    return {
        "schema_version": 1,
        "routable": not error,
        "argv": argv,
        "display_command": text.command(*argv),
        "source_root": route.source.path if route else "",
        "delivery_root": route.delivery if route and not error else "",
        "source_project": route.source.project if route else "",
        "target_project": route.project if route and route.recipients else project,
        "source_session": route.source.session if route else "",
        "target_session": _target_session(route, is_routable=not error) if route and route.recipients else session,
    } | ({"error": error} if error else {})


def _recipient_flags(route: Route, typed: str) -> list[str]:
    """They lead to the same mailbox with and without --root."""
    recipient, source = route.recipients[0], route.source
    if route.project and (recipient.session or not source.session):
        flags = ["--to", recipient.handle, "--project", route.project]
        return [*flags, "--session", recipient.session] if recipient.session else flags
    if route.names_a_session:
        return ["--to", recipient.handle, "--session", recipient.session]
    return ["--to", typed if "@" in typed else recipient.written_in(source.session, source.peers)]


def _target_session(route: Route, *, is_routable: bool) -> str:
    return route.recipients[0].session if is_routable else route.session


def _check_writable(route: Route) -> None:
    inbox = f"{layout.mailbox(route.delivery, route.to[0])}/inbox"
    for path in (f"{inbox}/tmp", f"{inbox}/new", *map(os.path.dirname, route.missing)):
        if path not in route.missing and not os.access(path, os.W_OK | os.X_OK):
            raise AmqError(f"{path} is not writable from here; check its mode and your sandbox's writable paths")
