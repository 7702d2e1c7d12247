"""What the overview has read in one root. A program that stays running keeps that of a session which is asleep."""

from __future__ import annotations

import time

from amq.base import cache
from amq.mail.mailbox import boxes, marks
from amq.requests.correspondence import Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.records import AgentSummary
    from amq.requests.store import StoredRequest

    Awaited = tuple[Correspondence, Message, list[StoredRequest]]  # The asker's mail, a request and its open copies.

# Whatever closes a request changes one of these, in its asker's mailbox or in its recipient's.
_PARTS = ("", boxes.PATHS["new"], boxes.PATHS["cur"], marks.BOX)


class RootReading:
    """Its mailboxes are given by their handles."""

    def __init__(self, place: Root) -> None:
        self.place = place
        self.agents: list[AgentSummary] = []
        self.awaited: dict[str, list[Awaited]] = {}  # The open requests that each has sent.
        self.received: list[StoredRequest] = []  # Requests from other projects.
        self.occupied: list[str] = []  # An agent may be running there.
        self.with_unread: set[str] = set()  # These may have unread mail.
        self.unknown: set[str] = set()  # Their requests were not read, for an error or for lack of time.
        self.is_settled = True  # False if a mailbox must be read at each look, as when it has a need of its own.
        self._began = time.time_ns()
        self._stamps: dict[str, int] = {}
        self._unread: dict[str, list[Message]] = {}

    def unread(self, handle: str) -> list[Message]:
        """A mailbox's unread and held mail, oldest first."""
        if handle in self.with_unread and handle not in self._unread:
            self._unread[handle] = Correspondence(self.place, handle).mail(("new", "held"))
        return self._unread.get(handle, [])

    def prepare_to_keep(self) -> bool:
        """False if it must be read again at the next look, even if the session sleeps."""
        if not self.is_settled or self.occupied or self.unknown or self.received:
            return False
        requests = [copy for awaited in self.awaited.values() for _, _, copies in awaited for copy in copies]
        if any(request.root_path != self.place.path or "expires" in request.message.header for request in requests):
            return False
        mailboxes = {mailbox for request in requests for mailbox in (request.mailbox_dir, request.mail.mailbox_dir)}
        for path in (f"{mailbox}/{part}" for mailbox in mailboxes for part in _PARTS):
            if (stamp := cache.stamp([path], read_at=self._began)) is None:
                return False
            self._stamps[path] = stamp
        return True

    def still_holds(self) -> bool:
        """A sleeping session is checked only now and then, but a person who closes a request wants to see it go."""
        return cache.all_hold(self._stamps, 0)
