"""The state of one MCP tool call, which keeps a cancelled call from losing mail."""

from __future__ import annotations

import threading
from typing import TYPE_CHECKING, Any

from amq.mail.receive import operations as receiving
from amq.mail.receive.reader import Reader
from amq.mail.resident import Resident
from amq.toolkit.room import ROOM, within_room

if TYPE_CHECKING:
    from amq.library.mailbox import Mailbox
    from amq.mail.mailbox.boxes import Held
    from amq.mail.mailbox.inbox import Inbox


class Turn:
    """One call of an MCP tool. Mail that it takes counts as read only once the answer has been sent to the client.

    The tool runs in a thread, and the server calls `finished` when it ends and `written` when its answer is out. The
    client may `cancel` at any moment, even after that. The mail is then unread again, since no model will see it.
    """

    def __init__(self, mailbox: Mailbox, *, is_watched: bool = True, host: str = "", host_pid: int = 0) -> None:
        self.host, self.host_pid = host, host_pid  # Of the agent that calls. The name is "" if it is not known.
        self.mailbox = mailbox
        self.is_watched = is_watched  # False once the terminal that showed this conversation has closed.
        self.caller = mailbox._caller
        self.root = self.caller.fresh_root()
        self.cancelled = False
        self._reader: Reader | None = None
        self._running = True
        self._marked_read: list[Held] = []  # What `written` has marked as read, in case a cancel follows.
        self._lock = threading.Lock()

    def inbox(self) -> Inbox:
        return Resident(self.mailbox.me, self.root).inbox()

    def reader(self) -> Reader:
        """The reader through which the tool takes mail. That mail is marked as read only by `written`."""
        self._reader = self._reader or Reader(self.inbox())
        return self._reader

    def holds_mail(self) -> bool:
        """Whether the tool has taken mail that is not yet marked as read."""
        return bool(self._reader and self._reader.handed_out())

    def fit(self, rows: list[Any], command: str, room: int = ROOM) -> list[Any]:
        """The rows that a result has room for, with a warning if that is not all. `command` lists them all."""
        kept = within_room(rows, room)
        if len(kept) < len(rows):
            self.root.ctx.warn(f"only {len(kept)} of {len(rows)} fit in this result; `amq {command}` lists them all")
        return kept

    def _close(self) -> None:
        """Put back, as unread, whatever has been taken and not marked as read."""
        if reader := self._reader:
            self._reader = None
            reader.__exit__()

    def finished(self) -> None:
        """Call this from the tool's thread, when the tool has returned or raised."""
        with self._lock:
            self._running = False
            if self.cancelled:
                self._close()

    def written(self) -> bool:
        """Call this when the answer has been sent. It marks the answer's mail as read, and says if there was any."""
        with self._lock:
            if self._reader and not self.cancelled:
                self._marked_read = self._reader.handed_out()
                self._reader.shown()
            self._close()
            return bool(self._marked_read)

    def cancel(self) -> None:
        """Call this when the client cancels. It will discard the answer, even one that has already been sent."""
        with self._lock:
            self.cancelled = True
            if not self._running:
                self._close()
            marked_read, self._marked_read = self._marked_read, []
        if marked_read:
            receiving.unshow(self.inbox(), marked_read)
