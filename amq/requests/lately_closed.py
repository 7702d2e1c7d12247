"""The last few requests that an agent has answered, or has had answered. Only its newest mail is read."""

from __future__ import annotations

from amq.base import clock, message
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.requests import store
from amq.requests.correspondence import RECEIVED, SENT, Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

    from amq.base.message import Message
    from amq.requests.open_requests import OpenRequests
    from amq.requests.store import StoredRequest

_NEWEST = 20  # Messages of each box.
_CITED = 3  # A reply cites the whole conversation, and its request is among the last that it cites.


class _NewestMail(Correspondence):
    """It has no unread mail: an answer that the agent has yet to read is no part of its past."""

    def __init__(self, recent: OpenRequests) -> None:
        super().__init__(recent.root, recent.me, most=_NEWEST)
        self._recent = recent

    def _names(self, box: str) -> list[str]:
        return self._recent.newest_names(box, _NEWEST)

    def _files(self, box: str) -> list[tuple[str, str]]:
        return [] if box == "new" else super()._files(box)

    def requests_in(self, box: str, answers_in: str) -> Iterator[Message]:
        """Those that the newest answers cite, and those in the box itself, which an ack may have closed."""
        seen, places = set(), SENT if box == "sent" else RECEIVED
        for mail in reversed(self.mail((answers_in, box))):
            cited = [ref for ref in mail.refs[-_CITED:] if message.is_file_id(ref)]
            for id in (mail.id, *cited):
                if id not in seen and (request := self.find(f"{id}.md", places)) and request.is_request:
                    yield request
                seen.add(id)


class Closed:
    """A request that was answered or declined `at` that time. An ack leaves no `reply`."""

    def __init__(self, request: StoredRequest) -> None:
        self.request = request
        # A reviewer may change its mind after it has answered.
        verdicts = [reply for reply in request.replies if reply.verdict]
        self.reply = verdicts[-1] if verdicts else request.reply
        self.at = self.reply.created if self.reply else request.mark.get("at", "")


def _copies(mail: Correspondence, request: Message, box: str) -> list[StoredRequest]:
    if box == "sent":
        return [] if "forwards" in request.header else [copy.last for copy in store.of_sent(mail, request)]
    whole = boxes.reload_to_show(mail.mailbox_dir, request)
    return [store.StoredRequest(mail, whole, mail.me, mail.root.path, as_recipient=True)]


def _newest_first(closed: list[Closed]) -> list[Closed]:
    return sorted(closed, key=lambda each: clock.instant(each.at) or 0, reverse=True)


def find(recent: OpenRequests, count: int) -> list[Closed]:
    """Up to `count` that the agent has answered, and as many of its own. The newest is first."""
    mail, closed = _NewestMail(recent), []
    for box, answers_in in (("cur", "sent"), ("sent", "cur")):
        of_this_box: list[Closed] = []
        for request in mail.requests_in(box, answers_in):
            # The answers come newest first, so there are enough. But an ack may have closed one at any time.
            if len(of_this_box) >= count and mail.citing(request.id, (answers_in,)):
                continue
            try:
                copies = _copies(mail, request, box)
                of_this_box += [Closed(copy) for copy in copies if copy.fate in ("answered", "declined")]
            except (AmqError, OSError):
                continue  # The listing of open requests warns of a fate that cannot be read.
        closed += _newest_first(of_this_box)[:count]
    return _newest_first(closed)
