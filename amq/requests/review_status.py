"""For `status ID`: the verdicts on one message's patch, and whether an approval still holds."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq.base import clock, message
from amq.base.address import Address
from amq.base.message import short
from amq.requests import verdicts
from amq.requests.correspondence import RECEIVED, SENT

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.patches.patch_checks import Check
    from amq.requests.store import StoredRequest
    from amq.requests.verdicts import Review


def _asker_of(copy: StoredRequest) -> Address:
    here = Address(copy.message.sender, session=copy.mail.root.session)
    return (Address.for_reply(copy.message.header) or here) if copy.as_recipient else here


def _name(agent: Address) -> str:
    """As the rest of `status` names a recipient."""
    return f"{agent.handle}@{agent.project}" if agent.project else agent.handle


class ReviewStatus:
    """What the recipients of a message with a patch have said of it. It reads files, and runs no Git.

    `reviews` has each reviewer's last verdict on this patch, oldest first.
    """

    def __init__(self, recipients: list[StoredRequest]) -> None:
        first = recipients[0]
        self._asker, self._home = _asker_of(first), first.mail.root
        self._digest = message.patch_facts(first.message.header)["digest"]
        self.reviews: list[Review] = []
        self._replaced_by: dict[Address, Review] = {}  # By reviewer: a later verdict, on another round's patch.
        self._unproven: list[Message] = []  # Verdicts that do not count.
        for recipient in recipients:
            for copy in recipient.chain:
                self._add_verdicts_of(copy)
        self.reviews.sort(key=lambda review: clock.sortable(review.at))
        citing = first.mail.citing(first.message.id, RECEIVED if first.as_recipient else SENT)
        self._later_rounds = [mail for mail in citing if mail.has_patch]

    def _add_verdicts_of(self, copy: StoredRequest) -> None:
        given = []  # In this round and the later ones, since a reply cites all that came before it.
        for reply in copy.mail.citing(copy.id, SENT if copy.as_recipient else RECEIVED):
            if not (reply.verdict and reply.sender == copy.handle):
                continue
            if review := verdicts.review_of(reply, copy.recipient, self._asker, self._home):
                given.append(review)
            elif reply in copy.replies:
                self._unproven.append(reply)
        given = verdicts.in_the_order_given(given, self._home)
        on_this_patch = [review for review in given if review.digest == self._digest]
        if not on_this_patch or on_this_patch[-1] in self.reviews:
            return
        self.reviews.append(last := on_this_patch[-1])
        if last not in verdicts.standing(reversed(given)):
            self._replaced_by[last.by] = given[-1]

    @property
    def deciding(self) -> Review | None:
        """The last request for changes, since no other reviewer's approval outweighs it, or else the last approval."""
        objections = [review for review in self.reviews if review.verdict == "changes_requested"]
        return (objections or self.reviews)[-1] if self.reviews else None

    def to_json(self) -> Json | None:
        """None while there is no verdict."""
        if not (review := self.deciding):
            return None
        return {"verdict": review.verdict, "by": _name(review.by), "head": review.head or None}

    def _line(self, review: Review, check: Check | None) -> str:
        name, later = _name(review.by), self._replaced_by.get(review.by)
        if review.verdict == "changes_requested":
            if later and later.verdict == "approved":
                return f"{name} requested changes, and has since approved the patch of {short(later.request_id)}."
            return f"{name} has requested changes."
        approved = f"{name} approved this patch" + (f" (commit {review.head[:8]})" if review.head else "")
        if later:
            did = "approved" if later.verdict == "approved" else "requested changes to"
            return f"{approved}. That no longer holds: {name} has since {did} the patch of {short(later.request_id)}."
        if check is None or check.changed is None:
            return f"{approved}. amq cannot tell whether the approval still holds."
        if check.changed:
            return f"{approved}. The approval no longer holds, since the work has changed; send it for review again."
        return f"{approved}. The approval still holds."

    def lines(self, check: Check | None) -> list[str]:
        """In words. `check` says whether the sender's work still matches the patch."""
        lines = [self._line(review, check) for review in self.reviews]
        for reply in self._unproven:
            cause = "it was taken back, or the files of its sender and its reader do not agree"
            lines.append(f"The verdict in {short(reply.id)} does not count: {cause}.")
        if self._later_rounds:
            lines.append(f"A later patch is in {short(self._later_rounds[-1].id)}.")
        return lines
