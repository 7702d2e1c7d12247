"""What front ends do with requests: ask, wait for answers, cancel, forward, and see how things stand.

`reply` is in `replying`, since it must start quickly and so cannot afford to load this module.
"""

from __future__ import annotations

import time

from amq.base import clock, text
from amq.base.address import BASE
from amq.base.errors import NotFoundError, UsageError
from amq.mail.mailbox import tracking
from amq.mail.mailbox.inbox import Inbox
from amq.mail.send import routing
from amq.mail.send.operations import Delivery, Destination, Sender, group_thread
from amq.queue import layout, pin, whereabouts
from amq.requests import exchange, finding, wording
from amq.requests.asking import Question, as_command
from amq.requests.records import Cancelled, RecipientStatus
from amq.requests.stalls import Survey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.base.errors import TimedOutError
    from amq.base.message import Message
    from amq.mail.caller import Caller
    from amq.mail.draft import Draft
    from amq.mail.patches.patch_checks import Check
    from amq.mail.receive.reader import Reader
    from amq.mail.send.operations import LastStep
    from amq.queue.roots import Root
    from amq.requests.records import AgentSummary, Forwarded, Overview, Remark
    from amq.requests.review_status import ReviewStatus
    from amq.requests.store import StoredRequest


def _check_patch(root: Root, me: str, sent: Message) -> Check | None:
    """None unless the mail has a patch of the sender's own. A forwarded patch is of another agent's checkout."""
    if "git" not in sent.context or sent.sender != me:
        return None
    from amq.mail.patches import patch_checks

    return patch_checks.check(sent, root)


def _recipient_status(request: StoredRequest) -> RecipientStatus:
    status = RecipientStatus(request.handle, request.delivery, request.agent)
    if request.forwarded:
        status.forwarded_to, status.forwarded = request.last.recipient_name, _recipient_status(request.last)
    if not request.has_a_fate:
        return status
    status.fate = request.fate
    if note := request.progress:
        status.progress = request.mail.opening(note)
    if request.stall:
        status.stalled = wording.holdup(request)
    if answer := request.late_answer:
        status.late_answer = request.mail.opening(answer)
    return status


class Answers:
    """Each recipient's first reply. `failure` says who has not answered and why, unless the answer is complete.

    For the replies to a patch, `patch` says whether the checkout has changed since the recipients were shown it.
    """

    def __init__(self, question: Question, failure: TimedOutError | None) -> None:
        self.id = question.id
        self.replies = question.replies
        self.waiting_for = question.waiting_for
        self.recipients = [_recipient_status(copy) for copy in question.copies]
        self.failure = failure
        inbox = question.inbox
        self.patch = _check_patch(inbox.root, inbox.me, question.request) if self.replies else None
        self.warning = self.patch.warning if self.patch else ""
        self.declines = [f"{reply.origin} declined: {' '.join(reply.body.split())}" for reply in question.declines]


class Status:
    """What has become of a message, by the copies of its recipients. Each method reads only what it needs."""

    def __init__(self, copies: list[StoredRequest]) -> None:
        self._copies = copies
        self._mail, self._message = copies[0].mail, copies[0].message
        self.id = self._message.id
        self.left_out = self._message.left_out
        Survey(self._mail.root).judge(copy.last for copy in copies if copy.has_a_fate)

    def check_patch(self) -> Check | None:
        """Whether the checkout still matches its patch, if it has one and was sent from this tree. This runs Git."""
        if self._copies[0].as_recipient:  # The sender's checkout is not known.
            return None
        return _check_patch(self._mail.root, self._mail.me, self._message)

    def review(self) -> ReviewStatus | None:
        """The verdicts on its patch. None if it has no patch."""
        if not self._message.has_patch:
            return None
        from amq.requests.review_status import ReviewStatus

        return ReviewStatus(self._copies)

    def recipients(self) -> list[RecipientStatus]:
        return [_recipient_status(copy) for copy in self._copies]

    def exchange(self) -> list[Remark]:
        """The message and its own replies."""
        return exchange.of(self._copies)

    def fates_in_words(self) -> list[tuple[str, str]]:
        """Each recipient's handle, and what has become of its copy."""
        return [
            (copy.handle, wording.explain(copy) if copy.has_a_fate else wording.explain_plain_mail(copy))
            for copy in self._copies
        ]


def replacing_sender(caller: Caller) -> Sender:
    """A sender that can also send a draft in the place of an earlier message, which it then cancels."""
    from amq.requests import replacing

    return Sender(caller, replace=replacing.send)


def _route_for_a_forward(sender: Sender, destination: Destination) -> routing.Route:
    """A plain handle means the agent where it runs, even for a caller that is pinned or has named its root.

    Such a root says whose mail is passed on. A copy in a mailbox that nobody reads would only stall.
    """
    name = destination.to[0] if destination.to else ""
    names_a_place = destination.project or destination.session
    if isinstance(name, str) and text.is_handle(name) and name != sender.caller.me() and not names_a_place:
        destination.to = [whereabouts.where_it_runs(sender.caller.root(), name)]
    return sender.resolve(destination)


def _fallback_route(sender: Sender, handle: str, like: Destination, asked: dict[str, str]) -> routing.Route:
    """The route to the fallback agent of a question that went to `like`. `asked` has its recipients' roots."""
    from amq.requests import forwarding

    destination = Destination([handle], from_session=like.from_session, allow_unknown=like.allow_unknown)
    if "@" not in handle:  # Look for it in the first recipient's session.
        destination.session = ("" if like.project else like.session) or like.from_session or ""
    route = _route_for_a_forward(sender, destination)
    forwarding.check_fallback(route, asked)
    return route


def ask(
    sender: Sender, destination: Destination, draft: Draft, last_step: LastStep | None = None, fallback: str = ""
) -> tuple[Question, Delivery]:
    """Send a question, whose answers `await_answers` can then wait for.

    `fallback` is who gets it if a recipient declines, or is limited or gone, while the answer is awaited.
    """
    draft.as_question()
    if not draft.thread and len(set(destination.to or ())) > 1:
        draft.thread = group_thread([sender.caller.me(), *map(str, destination.to or ())])
    fallback_route = None
    if fallback:
        first = sender.resolve(destination)
        like = Destination((), first.project, first.session if first.source.session else "")
        like.from_session, like.allow_unknown = destination.from_session, destination.allow_unknown
        fallback_route = _fallback_route(sender, fallback, like, first.roots())
    delivery, me = sender.send(destination, draft, last_step), sender.caller.me()
    layout.make_mailbox(delivery.source.path, me)
    question = Question.of(Inbox(delivery.source, me), delivery.sent)
    question.fallback = fallback_route
    return question, delivery


def resume(
    sender: Sender,
    id: str,
    *,
    from_session: str | None = None,
    fallback: str = "",
    allow_unknown: bool = False,
) -> Question:
    """A question that was sent earlier; "last" is the latest."""
    caller = sender.caller
    route = routing.Route(caller.fresh_root(), caller.me())
    if from_session is not None:
        routing.act_from(route, from_session)
    elif not caller.has_passed_the_pin:
        pin.guard(route.source, ignore=caller.ignores_pin)
    question = Question.resume(Inbox(route.source, route.me, strict=caller.strict), id)
    if fallback:
        header = question.request.header
        session = header.get("to_session", "").removeprefix(BASE) if route.source.session else ""
        like = Destination((), header.get("to_project", ""), session)
        like.from_session, like.allow_unknown = from_session, allow_unknown
        asked = tracking.delivery_roots(route.source, question.request)
        question.fallback = _fallback_route(sender, fallback, like, asked)
    return question


def await_answers(
    question: Question,
    reader: Reader,
    timeout: float | None,
    *,
    any_reply: bool,
    to_resume: str,
    fail_fast: bool = False,
    command: Callable[..., str] = as_command,
    give_up: Callable[[], bool] | None = None,
    on_progress: Callable[[str], None] | None = None,
) -> Answers:
    """Wait until there is nothing more to wait for, the time is up, or `give_up` says to. Then `collect`."""
    question.any_reply, question.fail_fast = any_reply, fail_fast
    question.wait(reader, timeout, give_up=give_up, on_progress=on_progress)
    return collect(question, reader, to_resume, command)


def collect(question: Question, reader: Reader, to_resume: str, command: Callable[..., str] = as_command) -> Answers:
    """End a wait. The reader then holds the replies, until it is told that they have been shown.

    `to_resume` and `command` are how the front end names the next steps, should an answer be missing.
    """
    question.take_replies(reader)
    if question.is_answered:
        return Answers(question, None)
    from amq.requests import stuck

    # The failure names each problem, so a hook need not tell the asker again.
    stuck.note_as_told(question.inbox.mailbox_dir, [copy.last for copy in question.copies])
    return Answers(question, question.failure(to_resume, command))


def status(caller: Caller, id: str, session: str | None = None) -> Status:
    """What has become of anyone's message in the caller's tree or, with `session`, in that session."""
    me = caller.me_if_known()
    root = caller.fresh_root() if session is None else caller.root(session)
    return Status(finding.copies_of(root, me, id, whole_tree=session is None))


def states(caller: Caller, id: str) -> dict[str, tracking.DeliveryState]:
    """By recipient: `queued`, `held`, `done`, `dead` or `missing`. Of the caller's own mail it reads no replies."""
    root, me = caller.fresh_root(), caller.me()
    try:
        return tracking.states(root, tracking.sent_message(root, me, id))
    except NotFoundError:
        return {copy.handle: copy.delivery for copy in finding.copies_of(root, me, id, whole_tree=True)}


def cancel(caller: Caller, id: str, reason: str = "", *, session: str | None = None) -> Cancelled:
    """Call off a message that the caller has sent, for those who have not answered it."""
    from amq.requests import cancelling, replying

    me = caller.me()
    root = replying.source_root(caller) if session is None else caller.own_root(session)
    sent = cancelling.own_message(root, me, id)
    return Cancelled(sent.id, cancelling.cancel(root, me, sent, reason))


def forward(sender: Sender, id: str, destination: Destination, note: bytes = b"") -> Forwarded:
    """Pass on mail that one has received or sent."""
    from amq.mail.mailbox import boxes
    from amq.requests import forwarding

    boxes.file_name(id)  # Refuse a malformed id before anything else.
    if destination.to is None or len(destination.to) > 1:
        raise UsageError("a message is forwarded to one agent; name just one")
    destination.allow_self = True  # `forwarding` refuses that itself, without the advice to add --allow-self.
    return forwarding.forward(_route_for_a_forward(sender, destination), id, note)


def overview(root: Root, is_covered: Callable[[Json], bool] | None = None, seconds: float = float("inf")) -> Overview:
    """What goes on in the base root of `root`, and in all its sessions. Nothing is marked as read.

    `is_covered` says, by its header, whether a layer shows a message to the person as a need of its own. After
    `seconds` no more old mail is read, and the result is not `is_whole`. The next call then gets further.
    """
    from amq.requests.overview import OverviewReader

    root.require()
    return OverviewReader(root, is_covered, seconds).read()


def _has_mail(agent: AgentSummary) -> bool:
    return bool(agent.unread or agent.leased or agent.lapsed)


def _has_been_used(agent: AgentSummary) -> bool:
    return bool(agent.seen or agent.state != "unknown" or _has_mail(agent))


def _less_repeats_of_workers(agents: list[AgentSummary]) -> list[AgentSummary]:
    """A worker that serves the sessions has one state in all. Show it where it has mail, or else at the base root."""
    with_mail = {agent.address.handle for agent in agents if agent.is_guest and _has_mail(agent)}

    def is_a_repeat(agent: AgentSummary) -> bool:
        is_at_base = not agent.address.session
        return not _has_mail(agent) and (agent.is_guest or (is_at_base and agent.address.handle in with_mail))

    return [agent for agent in agents if not is_a_repeat(agent)]


def agents_worth_showing(agents: list[AgentSummary]) -> tuple[list[AgentSummary], int]:
    """The agents for a person's table, and how many were left out because they left their session over a week ago.

    Every root has a mailbox for each agent. One that was never used is shown only if the agent has used no other.
    """
    from amq.mail import people

    long_ago = clock.stamp(time.time_ns() - people.SILENT_AFTER * clock.SECOND)

    def has_left(agent: AgentSummary) -> bool:
        is_absent = agent.state in ("unknown", "gone") and not agent.leased
        return bool(agent.address.session and is_absent and agent.seen and agent.seen < long_ago)

    listed = [agent for agent in agents if _has_been_used(agent)]
    used_handles = {agent.address.handle for agent in listed}
    if unused := [agent.address for agent in agents if agent.address.handle not in used_handles]:
        in_every_root = {layout.HUMAN, *(agent.address.handle for agent in agents if agent.is_guest)}
        sessions_in_use = {agent.address.session for agent in listed if agent.address.handle not in in_every_root}
        chosen = people.one_mailbox_each(unused, sessions_in_use)
        listed = [agent for agent in agents if _has_been_used(agent) or agent.address in chosen]
    distinct = _less_repeats_of_workers(listed)
    staying = [agent for agent in distinct if not has_left(agent)]
    return staying, len(distinct) - len(staying)
