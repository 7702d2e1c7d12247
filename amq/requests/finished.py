"""The requests that an agent has lately answered or declined."""

from __future__ import annotations

from amq.base import clock, message
from amq.base.errors import AmqError, describe
from amq.requests import model, store
from amq.requests.correspondence import RECEIVED, Correspondence
from amq.requests.records import Finished

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.queue.roots import Root


def _older_requests(mail: Correspondence, recent_ids: set[str]) -> list[Message]:
    """The requests that the recent replies cite, and that came before the recent mail."""
    cited = {ref for reply in mail.box("sent") for ref in reply.refs if model.closes(reply, ref)}
    names = (f"{id}.md" for id in cited - recent_ids if message.is_file_id(id))
    return [older for name in names if (older := mail.find(name, RECEIVED)) and older.is_request]


def _finished(request: store.StoredRequest) -> Finished | None:
    fate = request.fate
    if fate not in ("answered", "declined"):
        return None
    at = request.reply.created if request.reply else request.mark.get("at", "")  # An ack leaves only a mark.
    return Finished(request.message, request.message.subject or request.mail.opening(request.message, 100), fate, at)


def since(root: Root, handle: str, earliest: str) -> list[Finished]:
    """Those that were finished at the time `earliest` or later, newest first. Only the mail since then is read."""
    mail = Correspondence(root, handle, earliest)
    recent = mail.mail(RECEIVED)
    recent_ids = {received.id for received in recent}
    results = []
    for received in (*recent, *_older_requests(mail, recent_ids)):
        if not received.is_request:
            continue
        try:
            if received.id in recent_ids:
                request = store.StoredRequest(mail, received, handle, root.path, as_recipient=True)
            else:  # Its answer may be older too, and the recent reply only a follow-up.
                request = store.of_received(root, handle, received)
            finished = _finished(request)
        except (AmqError, OSError) as error:
            root.ctx.warn(f"the fate of {received.id} is not known: {describe(error)}")
            continue
        if finished and (clock.instant(finished.at) or 0) >= (clock.instant(earliest) or 0):
            results.append(finished)
    return sorted(results, key=lambda finished: clock.instant(finished.at) or 0, reverse=True)
