"""A message with the replies to it, apart from whatever else was said in its thread."""

from __future__ import annotations

from amq.base import message
from amq.requests import correspondence
from amq.requests.records import Remark

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.requests.correspondence import Correspondence
    from amq.requests.records import Role
    from amq.requests.store import StoredRequest

_MOST_REPLIES = 20
_ROLE_BY_OUTCOME: dict[str, Role] = {"progress": "progress", "question": "question", "declined": "declined"}


def _role(reply: Message, request: StoredRequest) -> Role:
    if role := _ROLE_BY_OUTCOME.get(str(reply.header.get("outcome"))):
        return role
    return "answer" if request.message.is_request and reply in (request.reply, request.late_answer) else "reply"


def _remark(history: Correspondence, mail: Message, role: Role) -> Remark:
    """The mark and the text must come from one reading of the file."""
    whole = history.whole(mail)
    return Remark(whole, role, correspondence.start_of(whole))


def of(recipients: list[StoredRequest]) -> list[Remark]:
    """The message, and then its latest replies, oldest first. No answer, decline or verdict is left out."""
    replies: dict[str, tuple[Message, StoredRequest]] = {}  # By id, each with the copy that it is about.
    for recipient in recipients:
        for copy in recipient.chain:
            replies |= {mail.id: (mail, copy) for mail in (*copy.replies, *copy.follow_ups())}
    in_order = sorted(replies.values(), key=lambda pair: message.order(pair[0]))
    first = recipients[0]
    opening = first.message
    remarks = [_remark(first.mail, opening, "request" if opening.is_request else "message")]
    for position, (mail, copy) in enumerate(in_order):
        role = _role(mail, copy)
        if role in ("answer", "declined") or mail.verdict or position >= len(in_order) - _MOST_REPLIES:
            remarks.append(_remark(copy.mail, mail, role))
    return remarks
