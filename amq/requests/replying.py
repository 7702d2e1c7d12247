"""Answer a message, wherever it came from. Front ends call `reply`, which loads no more than a reply needs."""

from __future__ import annotations

import os

from amq.base import codec, message
from amq.base.errors import AmqError, Option, Step, UsageError, describe
from amq.mail import delivery
from amq.mail.mailbox import attempts, boxes
from amq.mail.send import composing, routing
from amq.mail.send.operations import Delivery
from amq.queue import layout
from amq.queue.context import current_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.mail.caller import Caller
    from amq.mail.draft import Draft
    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.send.composing import Sent
    from amq.mail.send.operations import LastStep
    from amq.queue.context import Context
    from amq.queue.roots import Root
    from amq.requests.judging import Judging
    from amq.requests.model import Action

# A reply without an outcome is an answer. One with an outcome is allowed only if the request's fate allows its action.
_ACTIONS: dict[str, Action] = {"progress": "progress", "question": "ask_back", "declined": "decline"}
_KIND_BY_OUTCOME = {"progress": "status", "question": "question"}
_KIND_BY_ORIGINAL = {"question": "answer", "review_request": "review_response"}
_MOST_UNREAD = 200  # How much of the newest unread mail is searched for any that a reply has crossed.


def _answers_only_its_original(original: Json, draft: Draft) -> bool:
    """Whether the reply must not close the earlier requests that it cites.

    So it is in a side exchange, such as after a question back, and when the original is a request that cites others.
    """
    if original.get("outcome") in ("progress", "question"):
        return True
    if message.is_request(original) and original.get("refs") and "forwards" not in original:
        return True
    return "answers" in original and draft.fyi


def _find(mailbox_dir: str, id: str, hint: boxes.Held | None) -> tuple[str, message.Message, boxes.Held | None]:
    """Its box, the message, and its lease if that was found. Leases are tried first, as there are few of them."""
    name = boxes.file_name(id)
    if hint := hint or boxes.lease_of(mailbox_dir, boxes.expand(mailbox_dir, name, ("held",)) or name):
        try:
            return "held", message.load(hint.path, hint.name), hint
        except (AmqError, OSError):
            pass  # The lease has been renewed, or has ended.
    return *boxes.fetch(mailbox_dir, boxes.resolve(mailbox_dir, id, boxes.ALL), boxes.ALL), None


class _UnreadCounter:
    """Counts the unread mail in a thread, except for the named files. It reads only when called, as that is costly."""

    def __init__(self, mailbox_dir: str, thread: str, *names: str) -> None:
        self._mailbox_dir, self._thread, self._names = mailbox_dir, thread, names

    def _counts(self, name: str, path: str) -> bool:
        try:
            mail = message.load(path, name, body=False)
        except (AmqError, OSError):
            return False  # It has just been read, or `recv` will report it.
        return mail.thread == self._thread and name not in self._names and not message.has_expired(mail.header)

    def __call__(self) -> int:
        try:
            unread = sorted(boxes.files(self._mailbox_dir, "new"))
        except (AmqError, OSError):
            return 0  # The reply has gone, and must not seem to have failed.
        return sum(self._counts(name, path) for name, path in unread[-_MOST_UNREAD:])


class Reply:
    """A reply whose original has been found and whose route is sound.

    An unread original stays unread. A leased one is acked: that of `attempt`, any for 0, and none for None.
    After a progress note or a question back, that lease goes on instead.
    """

    def __init__(
        self,
        root: Root,
        me: str,
        to_id: str,
        *,
        everyone: bool = False,
        attempt: int | None = 0,
        strict: bool = False,
        hint: boxes.Held | None = None,
        inbox: Inbox | None = None,
        fresh_root: Callable[[], Root] | None = None,
    ) -> None:
        """`hint` is where the caller's lease was last, which saves looking for it, and `inbox` the one that gave it.

        `fresh_root` gives `root` with its peers as they are now. It is called only for mail from another root.
        """
        root.require()
        self._mailbox_dir = mailbox_dir = layout.mailbox(root.path, me)
        self.box, self.original, self._hint = _find(mailbox_dir, to_id, hint)
        header = self.original.header
        if self.box == "sent" and header.get("reply_to"):
            raise AmqError(
                f"{self.original.id} is your own message to another session or project",
                remedy=[
                    "follow it up with ",
                    Step("`amq send --thread`", "send in its thread"),
                    ", or reply to their answer",
                ],
            )
        if fresh_root and (header.get("reply_to") or header.get("reply_project")):
            root = fresh_root()
        self.route = routing.for_reply(root, me, header)
        self._to_the_others: routing.Route | None = None
        if everyone and (others := routing.other_recipients(self.route.source, me, header)):
            if not header.get("reply_to"):
                named = dict.fromkeys([*self.route.recipients, *others])
                self.route.recipients = [recipient for recipient in named if recipient.handle != me]
            else:  # The sender may be in another project, or have a namesake among the others.
                others = [other for other in others if other not in self.route.recipients]
                self._to_the_others = routing.locate(routing.Route(self.route.source, me, others)) if others else None
        for route in filter(None, (self.route, self._to_the_others)):
            routing.check_recipients(route, strict=strict, allow_unknown=True)
        self._attempt = attempt if attempt or self._is_leased() else None
        self._inbox = inbox
        self.acked = False
        self.renewed: boxes.Held | None = None
        self.also: Sent | None = None

    def _is_leased(self) -> bool:
        """A lease that has run out counts, as long as nobody else has taken the message."""
        name = self.original._name
        if self.box == "held":
            return bool(self._hint or boxes.lease_of(self._mailbox_dir, name))
        return self.box == "new" and attempts.has_lapsed(attempts.last(self._mailbox_dir, name))

    def _complete(self, draft: Draft, outcome: str) -> None:
        """Fill in what makes the draft a reply to the original."""
        original = self.original
        subject = original.subject.strip() or "(no subject)"
        draft.subject = draft.subject or (subject if subject[:3].lower() == "re:" else f"Re: {subject}")
        draft.more |= {"outcome": outcome, "own_kind": draft.kind == "todo"}
        if self.box != "sent" and _answers_only_its_original(original.header, draft):
            draft.more["answers"] = original.id
        if draft.diff and not outcome:
            draft.kind = draft.kind or "review_request"
            draft.expect_a_reply()
        draft.kind = draft.kind or _KIND_BY_OUTCOME.get(outcome) or _KIND_BY_ORIGINAL.get(original.kind, original.kind)
        draft.fyi = draft.fyi or outcome == "progress"
        draft.thread = original.thread
        draft.refs = message.chain([*original.refs, original.id])
        if outcome == "question":
            draft.as_question()

    def _check_allowed(self, action: Action) -> None:
        from amq.requests import store

        root, me, original = self.route.source, self.route.me, self.original
        if self.box == "sent":
            raise UsageError(f"{original.id} is your own message; follow it up with a plain reply, or cancel it")
        if not original.is_request:
            return
        request = store.of_received(root, me, original)
        if not request.allows(action):
            fate, step = request.fate, "stop any work on it; a plain reply can still follow it up"
            raise AmqError(f"{original.id} is no longer open ({fate}), so nothing was sent; {step}", fate)

    def judging(self) -> Judging:
        """For a verdict on the original's patch. Raises AmqError if none can be given."""
        from amq.requests.judging import Judging

        judging = Judging(self.route, self.original, self.box)
        judging.check()
        return judging

    def send(self, draft: Draft, outcome: str = "") -> Sent:
        """`outcome` is `progress`, `question`, `declined`, or "" for an answer."""
        if outcome:
            self._check_allowed(_ACTIONS[outcome])
        self._complete(draft, outcome)
        if self._attempt is None:
            return self._deliver(draft)
        from amq.mail import leases
        from amq.mail.mailbox.inbox import Inbox

        inbox, name = self._inbox or Inbox(self.route.source, self.route.me), self.original._name
        leases.check(inbox, name, self._attempt, self._hint)
        sent = self._deliver(draft)  # First, so that a crash repeats the job and does not lose its answer.
        ends_the_lease = outcome not in ("progress", "question")
        try:
            if ends_the_lease:
                leases.ack(inbox, name, self._attempt, self._hint)
                self.acked = True
            else:
                self.renewed = leases.renew(inbox, name, self._attempt, None)
        except (AmqError, OSError) as error:
            left = "the original was not acked" if ends_the_lease else "the lease was not renewed"
            inbox.warn(f"the reply was delivered, but {left}: {describe(error)}")
        return sent

    def _deliver(self, draft: Draft) -> Sent:
        sent = composing.send(self.route, draft)
        sent._count_unread = _UnreadCounter(self._mailbox_dir, sent.thread, self.original._name, f"{sent.id}.md")
        if self._to_the_others:
            try:
                self.also = composing.send(self._to_the_others, draft)
            except (AmqError, OSError) as error:
                raise delivery.partial(sent.id, sent.to, self._to_the_others.to, error) from None
        return sent


class Replied(Delivery):
    """A reply that has gone. `also` is the copy for the other recipients, if they are not in the sender's root."""

    def __init__(self, sent: Sent, answer: Reply) -> None:
        super().__init__(sent)
        self.original = answer.original.id
        self.original_name = answer.original._name
        self.original_box = answer.box
        self._original = answer.original
        self.acked = answer.acked
        self.renewed = answer.renewed
        self.also = answer.also

    @property
    def original_body(self) -> str:
        return self._original.body


def source_root(caller: Caller, *, fresh: bool = True) -> Root:
    """The caller's root, if its terminal may send from there. `fresh` reads its peers anew, which takes longer."""
    root = caller.fresh_root() if fresh else caller.root()
    if not caller.has_passed_the_pin:
        routing.guard_source(root, caller.ignores_pin)
    return root


def _check_they_go_together(draft: Draft, outcome: str, verdict: str) -> None:
    if verdict and outcome:
        raise UsageError("a verdict answers a review, so it cannot be a progress note, a question or a decline too")
    if verdict and draft.diff:
        remedy = (Option("diff", "leave out {}"), Option("attach", ", and send a suggested change with {}"))
        raise UsageError("a verdict is on the patch that you got, and cannot bring another", remedy=remedy)
    if draft.diff and (draft.fyi or outcome in ("progress", "declined")):
        problem = "a reply with a patch asks for a review, so it cannot be a progress note, a decline or just news"
        raise UsageError(problem, remedy=[Option("diff", "send it as a plain reply, or leave out {}")])


def _worktree_key(ctx: Context) -> Json:
    """Where the caller's linked worktree stands, so that the reader of "done" can see what is not committed."""
    top = layout.checkout_around(current_directory())  # A root's context may be that of the main checkout.
    if not (top and os.path.isfile(f"{top}/.git")):
        return {}  # Any other reply starts no Git, and loads nothing more.
    from amq.queue import worktrees

    if not worktrees.lists(top):
        return {}  # A submodule, or a `.git` file that only claims a repository.
    from amq.mail.patches.checkout_state import state_of

    try:
        branch, head, uncommitted = state_of(top)
    except AmqError as error:
        ctx.warn(f"the reply cannot say where your worktree stands: {error}")
        return {}
    return {"worktree": {"branch": codec.well_formed(branch), "head": head, "uncommitted": len(uncommitted)}}


def _send_with_a_patch(answer: Reply, draft: Draft, outcome: str, last_step: LastStep | None) -> Replied:
    from amq.mail.patches import patches

    with patches.attached(draft, answer.route.source) as patch:
        if last_step:
            last_step(answer.route.to)
        replied = Replied(answer.send(draft, outcome), answer)
    replied.note_patch(patch)
    return replied


def _send_a_verdict(answer: Reply, draft: Draft, verdict: str, last_step: LastStep | None) -> Replied:
    judging = answer.judging()
    if last_step:
        last_step(answer.route.to)
        judging = answer.judging()  # The request may have been called off while the body was being typed.
    newer_patch = judging.newer_patch()
    draft.kind = draft.kind or "review_response"
    draft.more |= judging.header_keys(verdict, newer_patch)
    replied = Replied(answer.send(draft), answer)
    judging.close_earlier_rounds()
    if newer_patch:
        news = f"{answer.original.sender} has since sent another patch, in {message.short(newer_patch)}"
        replied.warnings.append(f"{news}; your verdict is only on the earlier one, so review that too")
    return replied


def reply(
    caller: Caller,
    id: str,
    draft: Draft,
    *,
    outcome: str = "",
    verdict: str = "",
    shown: str = "",
    everyone: bool = False,
    attempt: int | None = 0,
    hint: boxes.Held | None = None,
    last_step: LastStep | None = None,
) -> Replied:
    """Answer a message, wherever it came from. Its lease is acked: that of `attempt`, any for 0, and none for None.

    With the `outcome` progress or question, the request and its lease go on. With declined, they end.
    A `verdict` is on the message's patch, whose digest must be `shown` if that is given.
    A draft with `diff` asks for a verdict in its turn.
    """
    boxes.file_name(id)  # Refuse a malformed id before anything else.
    outcome = message.check_choice("outcome", outcome, tuple(_ACTIONS))
    verdict = message.check_choice("verdict", verdict, message.VERDICTS)
    _check_they_go_together(draft, outcome, verdict)
    me, root = caller.me(), source_root(caller, fresh=bool(verdict or draft.diff))
    answer = Reply(
        root,
        me,
        id,
        everyone=everyone,
        attempt=attempt,
        strict=caller.strict,
        hint=hint,
        inbox=caller.inbox() if hint else None,
        fresh_root=caller.fresh_root,
    )
    if not outcome and me != layout.HUMAN:
        draft.more |= _worktree_key(caller.ctx)
    if verdict:
        if shown and shown != message.patch_facts(answer.original.header).get("digest"):
            raise AmqError("no verdict was sent, since the patch is not the one that was shown; read it again")
        return _send_a_verdict(answer, draft, verdict, last_step)
    if draft.diff:
        return _send_with_a_patch(answer, draft, outcome, last_step)
    if last_step:
        last_step(answer.route.to)
    return Replied(answer.send(draft, outcome), answer)


def mark_as_read(caller: Caller, replied: Replied) -> None:
    """For the person, whose answer shows that they have read it. The reply has gone, so this must not fail."""
    from amq.mail.mailbox.inbox import Inbox
    from amq.mail.receive import operations as receiving

    try:
        if replied.original_box == "new":
            receiving.mark_as_read(Inbox(replied.source, caller.me()), replied.original_name)
    except (AmqError, OSError) as error:
        caller.ctx.warn(describe(error))
