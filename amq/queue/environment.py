"""`env`: describe a root for layer tools, and pin a terminal to it."""

from __future__ import annotations

import amq
from amq.base import text
from amq.queue import pin, roots
from amq.queue.context import Context
from amq.queue.roots import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json


def choose(ctx: Context, given: str | None, session: str | None) -> Root:
    """The root that `env` means. A session need not exist yet."""
    if session is not None:
        return pin.session(ctx, session, given, must_exist=False)
    root = roots.find(ctx, given, assume=False)
    if given is None:  # Naming a root is how one re-pins.
        pin.guard(root)
    return root


def describe(root: Root, me: str) -> Json:
    """Version 1 of the `env --json` contract. It only ever gains keys."""
    session = root.session if text.is_name(root.session) else ""
    base = root.base if session else root.path
    root_id, base_id = pin.identity(root.path), pin.identity(base)
    return {
        "schema_version": 1,
        "amq_version": amq.__version__,
        "root": root.path,
        "base_root": base,
        "session_name": session,
        "in_session": bool(session),
        "me": me,
        "project": root.project,
        "root_source": root.source,
        "peers": root.peers,
    } | ({"root_id": root_id, "base_root_id": base_id} if root_id and base_id else {})


def variables(facts: Json) -> dict[str, str | None]:
    """The variables of a pinned terminal. None means unset."""
    return {
        "AM_ROOT": facts["root"],
        "AM_BASE_ROOT": facts["base_root"],
        "AM_ROOT_ID": facts.get("root_id"),
        "AM_BASE_ROOT_ID": facts.get("base_root_id"),
        "AM_SESSION": facts["session_name"],
        "AM_ME": facts["me"] or None,
    }


def pin_to(root: Root, me: str) -> dict[str, str | None]:
    """The variables that pin a new process to a root, as that agent. None means unset."""
    return variables(describe(root, me))
