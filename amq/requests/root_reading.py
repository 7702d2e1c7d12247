"""What the overview has read in one root. A program that stays running keeps that of a session which is asleep."""

from __future__ import annotations

import time

from amq.base import cache
from amq.mail.mailbox import boxes, marks
from amq.queue import layout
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
    """The agents and the open requests of one root. In its lists and sets, a handle stands for a mailbox."""

    def __init__(self, place: Root) -> None:
        self.place = place
        self.agents: list[AgentSummary] = []
        self.awaited: dict[str, list[Awaited]] = {}  # The open requests that each has sent.
        self.received: list[StoredRequest] = []  # Requests from other projects.
        self.occupied: list[str] = []  # An agent may be running there.
        self.with_unread: set[str] = set()  # These may have unread mail.
        self.with_live_mail: set[str] = set()  # These have a request that is open, or may be so again.
        self.skipped: set[str] = set()  # Their requests were not read, for an error or for lack of time.
        self.needs_each_look = False  # Whether a mailbox must be read each time, as when it has a need of its own.
        self._began = time.time_ns()
        self._stamps: dict[str, int] = {}
        self._unread: dict[str, list[Message]] = {}

    def unread(self, handle: str) -> list[Message]:
        """A mailbox's unread and held mail, oldest first."""
        if handle in self.with_unread and handle not in self._unread:
            self._unread[handle] = Correspondence(self.place, handle).mail(("new", "held"))
        return self._unread.get(handle, [])

    def prepare_to_keep(self) -> bool:
        """Take the stamps for `still_holds`. False if the root must be read at each look, even while it sleeps."""
        if self.needs_each_look or self.occupied or self.skipped or self.received:
            return False
        requests = [copy for awaited in self.awaited.values() for _, _, copies in awaited for copy in copies]
        if any(request.root_path != self.place.path or "expires" in request.message.header for request in requests):
            return False
        handles = self.with_live_mail.union(request.handle for request in requests)
        for path in (f"{layout.mailbox(self.place.path, handle)}/{part}" for handle in handles for part in _PARTS):
            if (stamp := cache.stamp([path], read_at=self._began)) is None:
                return False
            self._stamps[path] = stamp
        return True

    def still_holds(self) -> bool:
        """Whether its requests are unchanged. A person who closes one must not wait for the session's next check."""
        return cache.all_hold(self._stamps, 0)
