"""The last few requests that an agent has answered, or has had answered. Only its newest mail is read."""

from __future__ import annotations

from amq.base import clock, message
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.requests import store
from amq.requests.correspondence import RECEIVED, SENT, Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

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

    def cited_requests(self, box: str, answers_in: str) -> Iterator[Message]:
        """The requests in a box that the newest answers cite, in the order of those. The newest answer is first."""
        at_hand = {mail.id: mail for mail in self.box(box)}
        places = SENT if box == "sent" else RECEIVED
        seen = set()
        for answer in reversed(self.mail((answers_in,))):
            for id in reversed(answer.refs[-_CITED:]):
                if id in seen or not message.is_file_id(id):
                    continue
                seen.add(id)
                if (request := at_hand.get(id) or self.find(f"{id}.md", places)) and request.is_request:
                    yield request

    def without_a_reply(self, box: str, answers_in: str) -> list[Message]:
        """The newest requests that an ack may have closed, which is enough only for a request by its kind."""
        by_kind = (mail for mail in self.mail((box,)) if mail.is_request and "expects_reply" not in mail.header)
        return [mail for mail in by_kind if not self.citing(mail.id, (answers_in,))][::-1]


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


def _first_closed(mail: Correspondence, requests: Iterable[Message], box: str, count: int) -> list[Closed]:
    closed: list[Closed] = []
    for request in requests:
        try:
            closed += [Closed(copy) for copy in _copies(mail, request, box) if copy.fate in ("answered", "declined")]
        except (AmqError, OSError):
            continue  # The listing of open requests warns of a fate that cannot be read.
        if len(closed) >= count:
            break
    return closed


def find(recent: OpenRequests, count: int) -> list[Closed]:
    """Up to `count` that the agent has answered, and as many of its own. The newest is first."""
    mail, closed = _NewestMail(recent), []
    for box, answers_in in (("cur", "sent"), ("sent", "cur")):
        replied_to = _first_closed(mail, mail.cited_requests(box, answers_in), box, count)
        acked = _first_closed(mail, mail.without_a_reply(box, answers_in), box, count)
        closed += _newest_first(replied_to + acked)[:count]
    return _newest_first(closed)
