"""What the bundled layers add to the brief, hooks, `doctor` and `archive`. Each is imported only once it is in use."""

from __future__ import annotations

import os

from amq import text
from amq.core import roots
from amq.errors import AmqError, missing_extra

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

    from amq.codec import Json
    from amq.core.inbox import Inbox
    from amq.core.roots import Context, Root
    from amq.layers.ledger.store import Store


def _ledger(inbox: Inbox) -> tuple[ModuleType, Store] | None:
    if not os.path.isdir(f"{inbox.root.base}/extensions/ledger"):
        return None
    try:
        from amq.layer import Queue
        from amq.layers.ledger import reports, store
    except ModuleNotFoundError:
        return None
    return reports, store.Store(Queue._of(inbox.root), inbox.me)


def brief(inbox: Inbox) -> list[str]:
    try:
        return [text.one_line(line) for line in found[0].brief(found[1])] if (found := _ledger(inbox)) else []
    except AmqError as error:
        return [text.one_line(f"The ledger of decisions cannot be read: {error}")]


def before_edit(inbox: Inbox, paths: Sequence[str]) -> dict[str, str]:
    try:
        notes = found[0].before_edit(found[1], paths) if (found := _ledger(inbox)) else {}
    except AmqError as error:
        notes = {"unreadable": f"The ledger of decisions cannot be read: {error}"}
    # A key must come back from the hook's memory as it went in, which a lone surrogate would not.
    return {text.one_line(key): text.one_line(line) for key, line in notes.items()}


def before_archive(root: Root) -> None:
    """An open audit chain must have every event before the files that show it go."""
    if not os.path.lexists(f"{root.base}/extensions/audit/config.json"):
        return
    from amq.layer import Queue
    from amq.layers.audit import Emitter, seal

    try:
        seal.seal(Emitter(Queue._of(root)), root.ctx.track)
    except AmqError as error:
        if error.code != "chain_closed":
            raise AmqError(f"nothing was archived, since the audit chain lacks events: {error}", error.code) from None


def checks(ctx: Context, given: str | None) -> list[Json]:
    """A send to another host succeeds with no bridge running, so `doctor` must say when mail is stuck."""
    try:
        root = roots.find(ctx, given)
    except AmqError:
        return []
    if not os.path.lexists(f"{root.base}/extensions/bridge/address"):
        return []
    try:
        from amq.layer import Queue
        from amq.layers.bridge import service

        problems = service.problems(service.status(Queue._of(root)))
    except (AmqError, ModuleNotFoundError) as error:
        problems = [str(missing_extra("the bridge", error) if isinstance(error, ModuleNotFoundError) else error)]
    if not problems:
        return [{"name": "Bridge", "status": "ok", "message": "no mail is stuck"}]
    return [{"name": "Bridge", "status": "warn", "message": "; ".join(problems), "fix": "amq bridge status"}]


def record_tool_call(inbox: Inbox, event: Json) -> None:
    from amq.layer import Queue
    from amq.layers.audit import tool_calls

    tool_calls.record(Queue._of(inbox.root), inbox.me, event)
