"""Close the requests of agents who are being removed, so that nobody waits for them or works for them."""

from __future__ import annotations

from collections.abc import Callable

from amq.base import message, text
from amq.base.address import Address
from amq.base.errors import AmqError, describe
from amq.base.message import Message
from amq.mail.draft import Draft
from amq.mail.mailbox import holding
from amq.queue.roots import Root
from amq.requests import cancelling, replying, store
from amq.requests.correspondence import RECEIVED, SENT, Correspondence

_NAMED_IN_AN_ERROR = 10


class Closing:
    """`goes_too` says whether an agent is among those that are removed. Requests between two of them are left alone."""

    def __init__(self, goes_too: Callable[[Address], bool]) -> None:
        self._goes_too = goes_too
        self._closed: list[str] = []  # Short ids.
        self._failures: dict[str, list[str]] = {}  # Short ids, by the reason.

    def close_all_of(self, place: Root, handle: str) -> None:
        """Decline what the agent owes, and cancel what it awaits. One that fails does not stop the others."""
        mail, words = Correspondence(place, handle), f"{handle} has been removed from the queue."
        steps = [(self._decline, request) for request in mail.requests(("held", "cur"), SENT)]
        steps += [(self._cancel, sent) for sent in mail.requests(SENT, RECEIVED) if "forwards" not in sent.header]
        for close, request in steps:
            try:
                if close(mail, request, words):
                    self._closed.append(message.short(request.id))
            except (AmqError, OSError) as error:
                self._failures.setdefault(describe(error), []).append(message.short(request.id))

    def _decline(self, mail: Correspondence, request: Message, words: str) -> bool:
        place, handle = mail.root, mail.me
        asker = Address.for_reply(request.header) or Address(request.sender, session=place.session)
        if self._goes_too(asker):
            return False
        if not store.StoredRequest(mail, request, handle, place.path, as_recipient=True).is_open:
            return False
        try:
            reply = replying.Reply(place, handle, request._name)
        except AmqError as error:
            # No reply can reach the asker. The mark closes the request for it, should it ever see this root again.
            holding.call_off(mail.mailbox_dir, request._name, {"fate": "cancelled", "by": handle, "reason": words})
            place.ctx.warn(f"{request.id} is closed, but {asker} could not be told: {describe(error)}")
        else:
            reply.send(Draft(key=f"remove {request.id}").with_body(words.encode()), "declined")
        return True

    def _cancel(self, mail: Correspondence, request: Message, words: str) -> bool:
        try:
            copies = [first.last for first in store.of_sent(mail, request)]
        except AmqError as error:
            if not mail.citing(request.id, RECEIVED):
                mail.root.ctx.warn(f"{request.id} could not be cancelled, if it is still open: {describe(error)}")
            return False
        # A dead letter counts, since a retry would hand out work whose asker has gone.
        live = (copy for copy in copies if copy.is_open or copy.allows("retry"))
        if all(self._goes_too(copy.recipient) for copy in live):
            return False
        cancelling.cancel(mail.root, mail.me, request, words)
        return True

    def check(self) -> None:
        """Raises AmqError if any request is still open."""
        if self._failures:
            problems = "; ".join(
                f"{text.first_few(ids, _NAMED_IN_AN_ERROR)}: {reason}" for reason, ids in self._failures.items()
            )
            done = f"closed {text.first_few(self._closed, _NAMED_IN_AN_ERROR)}, but " if self._closed else ""
            raise AmqError(f"{done}nothing was removed, because requests could not be closed: {problems}", "partial")
