"""One tool call, and the mail that it holds until its answer has been written."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from amq.mail.caller import Resident
from amq.mail.receive import operations as receiving
from amq.mail.receive.reader import Reader
from amq.toolkit.room import ROOM, within_room

if TYPE_CHECKING:
    from amq.library.mailbox import Mailbox
    from amq.mail.mailbox.boxes import Held
    from amq.mail.mailbox.inbox import Inbox


class Turn:
    """One call of an MCP tool. Mail that it takes counts as read only once the answer has reached the client."""

    def __init__(self, mailbox: Mailbox, *, is_watched: bool = True, host: str = "", host_pid: int = 0) -> None:
        self.host, self.host_pid = host, host_pid  # Of the agent that calls. The name is "" if it is not known.
        self.mailbox = mailbox
        self.is_watched = is_watched  # False once the conversation's window has closed.
        self.caller = mailbox._caller
        self.root = self.caller.fresh_root()
        self.cancelled = False
        self._reader: Reader | None = None
        self._running = True
        self._filed: list[Held] = []
        self._lock = threading.Lock()

    def inbox(self) -> Inbox:
        return Resident(self.mailbox.me, self.root).inbox()

    def reader(self) -> Reader:
        """What it takes counts as read only after `written`."""
        self._reader = self._reader or Reader(self.inbox())
        return self._reader

    def holds_mail(self) -> bool:
        return bool(self._reader and self._reader.handed_out())

    def fit(self, rows: list[Any], command: str, room: int = ROOM) -> list[Any]:
        """The rows that a result has room for, with a warning if that is not all. `command` lists them all."""
        kept = within_room(rows, room)
        if len(kept) < len(rows):
            self.root.ctx.warn(f"only {len(kept)} of {len(rows)} fit in this result; `amq {command}` lists them all")
        return kept

    def _close(self) -> None:
        if reader := self._reader:
            self._reader = None
            reader.__exit__()

    def finished(self) -> None:
        """The tool has returned or raised, in its own thread."""
        with self._lock:
            self._running = False
            if self.cancelled:
                self._close()

    def written(self) -> bool:
        """The answer has left this process. True if it had mail in it."""
        with self._lock:
            if self._reader and not self.cancelled:
                self._filed = self._reader.handed_out()
                self._reader.shown()
            self._close()
            return bool(self._filed)

    def cancel(self) -> None:
        """The client will not use the answer, even if that is already on its way."""
        with self._lock:
            self.cancelled = True
            if not self._running:
                self._close()
            filed, self._filed = self._filed, []
        if filed:
            receiving.unshow(self.inbox(), filed)
