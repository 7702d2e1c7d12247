"""Give a verdict on a patch: check that one may, and name the patch in the reply. `verdicts` reads them back."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq.base import message
from amq.base.address import Address
from amq.base.errors import AmqError, NotThePerson, UsageError, describe
from amq.base.message import short
from amq.mail import attachments, marking
from amq.queue import layout, worktrees
from amq.requests import store
from amq.requests.correspondence import RECEIVED
from amq.requests.reply_index import IndexedMail

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.send.routing import Route


class Judging:
    """The verdict of a route's sender on the patch of `original`, which is in its mailbox's `box`."""

    def __init__(self, route: Route, original: Message, box: str) -> None:
        self._root, self._me, self._asker = route.source, route.me, route.recipients[0]
        self._original, self._box = original, box
        self._id = short(original.id)
        self._mail = IndexedMail(self._root, self._me)

    def check(self) -> None:
        """Raises AmqError if no verdict can be given."""
        if not self._original.has_patch:
            rounds = self._later_rounds() or self._earlier_rounds()
            step = "reply without a verdict, or ask its sender for a patch"
            if rounds:
                step = f"give your verdict in a reply to {short(rounds[-1].id)}, which has one"
            raise UsageError(f"{self._id} has no patch to judge; {step}", "no_patch")
        if self._is_own_patch():
            raise UsageError(f"{self._id} has your own patch; ask another agent to review it", "own_patch")
        if self._me == layout.HUMAN:
            self._check_is_the_person()
        self._check_is_still_wanted()
        try:
            attachments.verified(self._root.path, self._original.attachments[0])
        except (AmqError, OSError) as error:
            problem = f"no verdict was sent, because of the patch of {self._id}"
            raise AmqError(f"{problem}: {describe(error)}", "bad_attachment") from None

    def _is_own_patch(self) -> bool:
        sender, ctx = self._original.sender, self._root.ctx
        if self._box == "sent":
            return True
        if self._original.header.get("reply_project"):
            return False
        if self._is_of_own_branch():
            return True
        if sender == self._me:  # In another session it is a namesake, but there is only one person.
            return sender == layout.HUMAN or self._asker == Address(sender, session=self._root.session)
        # The patch's sender may have given a command the reviewer's handle.
        return ctx.speaks_for_the_person and ctx.var("AM_ME") == sender and bool(ctx.identity.sign_of_an_agent())

    def _is_of_own_branch(self) -> bool:
        """Whether a teammate has sent the patch of the branch in the reviewer's own worktree."""
        ctx, branch = self._root.ctx, message.patch_facts(self._original.header).get("branch")
        top = ctx.own_reach[-1] if ctx.own_reach else ""  # `git_top` may be the main checkout, which has the queue.
        if not (top and branch and worktrees.lists(top) and worktrees.is_on_branch(top, str(branch))):
            return False
        return ctx.identity.is_given_to(self._root.base, top, self._me)

    def _check_is_the_person(self) -> None:
        ctx = self._root.ctx
        if not ctx.speaks_for_the_person:
            raise NotThePerson("only the person can give a verdict as user, by `amq reply` or on the page")
        ctx.identity.require_person("give a verdict as user", f"amq reply {self._id} --approve")

    def _check_is_still_wanted(self) -> None:
        request = store.of_received(self._root, self._me, self._original)
        if request.allows("judge"):
            return
        if replacement := request.mark.get("replaced_by"):
            problem, step = f"has been replaced by {short(replacement)}", "review that instead"
        elif request.fate == "forwarded":
            problem, step = f"has been forwarded to {request.mark.get('to')}", "leave the verdict to them"
        else:
            problem, step = f"is no longer open ({request.fate})", "a plain reply can still follow it up"
        raise AmqError(f"{self._id} {problem}, so no verdict was sent; {step}", request.fate)

    def _is_a_round(self, mail: Message) -> bool:
        """Whether it is another patch from the same sender."""
        is_from_the_asker = message.author(mail.header) == message.author(self._original.header)
        return is_from_the_asker and mail.has_patch

    def _earlier_rounds(self) -> list[Message]:
        names = (f"{ref}.md" for ref in self._original.refs if message.is_file_id(ref))
        cited = filter(None, (self._mail.find(name, RECEIVED) for name in names))
        return list(filter(self._is_a_round, cited))

    def _later_rounds(self) -> list[Message]:
        return list(filter(self._is_a_round, self._mail.citing(self._original.id, RECEIVED)))

    def newer_patch(self) -> str:
        """The id of the latest round of this review, if that has another patch than the one being judged. Else ""."""
        rounds = self._later_rounds()
        digest = message.patch_facts(self._original.header)["digest"]
        return rounds[-1].id if rounds and message.patch_facts(rounds[-1].header)["digest"] != digest else ""

    def header_keys(self, verdict: str, newer_patch: str) -> Json:
        facts = message.patch_facts(self._original.header)
        reviewed = {key: str(facts[key]) for key in ("digest", "branch", "head") if facts.get(key)}
        if newer_patch:
            reviewed["newer"] = newer_patch
        if "forwards" in self._original.header:
            reviewed["copy"] = self._original.id
        return {"verdict": verdict, "reviewed": reviewed}

    def close_earlier_rounds(self) -> None:
        """After the verdict: nobody waits any more for one on a patch that this one has followed."""
        try:
            for earlier in self._earlier_rounds():
                if earlier.is_request and store.of_received(self._root, self._me, earlier).is_open:
                    marking.mark(self._root, self._me, earlier, {"fate": "answered"})
        except (AmqError, OSError) as error:
            self._root.ctx.warn(f"the verdict was delivered, but an earlier round stays open: {describe(error)}")
