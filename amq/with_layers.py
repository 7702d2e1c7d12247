"""What the bundled layers add to the brief and to hooks. A layer is imported only once its directory exists."""

from __future__ import annotations

import os

from amq import text
from amq.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from types import ModuleType

    from amq.core.inbox import Inbox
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
    notes = found[0].before_edit(found[1], paths) if (found := _ledger(inbox)) else {}
    return {key: text.one_line(line) for key, line in notes.items()}
