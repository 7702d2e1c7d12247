"""The hooks at the two ends of a turn, which follow up on requests and work the brake."""

from __future__ import annotations

from amq.base.errors import AmqError
from amq.hosts import brake, notice, policy, state
from amq.hosts.follow_up import FollowUp
from amq.mail.mailbox import by_person
from amq.mail.receive.reader import Reader
from amq.queue import presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Protocol

    from amq.base.codec import Json
    from amq.hosts.catalog import Host
    from amq.hosts.state import HookRecord, RecordEdit
    from amq.mail.mailbox.inbox import Inbox

    class HookCall(Protocol):
        """What this module needs of the `hooks.Hook` that calls it."""

        host: Host
        name: str
        event: Json
        inbox: Inbox

        def edit_record(self) -> RecordEdit: ...
        def note_activity(self, record: HookRecord, *, busy: bool) -> None: ...
        def report(self, doing: str, detail: str = "", *, unless: str = "") -> None: ...


def _try_to_switch_brake(hook: HookCall, *, on: bool) -> None:
    try:
        brake.switch(hook.inbox.mailbox_dir, on=on)
    except OSError:
        return  # The hook's words matter more.


def begin(hook: HookCall) -> list[str]:
    """At a prompt: lift the brake if the person has typed it, and return what there is to say of requests."""
    reader = Reader(hook.inbox)
    prompt = str(hook.event.get("prompt", ""))
    is_a_wake = brake.is_own_prompt(prompt, hook.inbox.me)
    was_interrupted = state.is_interrupted(hook.inbox.mailbox_dir)
    if was_interrupted:
        state.clear_interruption(hook.inbox.mailbox_dir)
    is_resuming = was_interrupted or state.RESUME_BELL in prompt
    # A wake does not end `limited`: wakes go on while the model refuses, and each would make the agent look well.
    hook.report("working", unless="limited" if is_a_wake else "")
    if not is_a_wake:
        _try_to_switch_brake(hook, on=False)
    by_mail = is_a_wake and not brake.MailThatWakes(reader).has_the_persons_mail(notice.waiting(reader))
    with hook.edit_record() as record:
        brake.note_turn(record, by_mail=by_mail)
        is_reminder_due = record.pop("reminder_due", False)
    follow_up = FollowUp(hook.inbox)
    unfinished = follow_up.what_to_resume() if is_resuming else ""
    return list(filter(None, (unfinished, follow_up.news(), follow_up.reminder() if is_reminder_due else "")))


def _keep_last_words(hook: HookCall) -> None:
    """For `amq peek`. A turn that ends without words leaves those of the turn before."""
    from amq.queue import last_heard

    last_heard.forget(hook.inbox.mailbox_dir, "asks")
    if words := hook.host.last_words(hook.event).strip():
        last_heard.keep(hook.inbox.mailbox_dir, "said", words, hook.host.tokens_in_context(hook.event))


def cut_short(hook: HookCall) -> None:
    """For a turn that an error or the person has ended: report why the agent has stopped."""
    _keep_last_words(hook)
    is_a_failure = hook.name == "StopFailure" and hook.event.get("error")
    with hook.edit_record() as record:
        hook.note_activity(record, busy=False)
        record.pop("by_mail", None)
    if is_a_failure:
        message = f"{hook.event.get('last_assistant_message') or ''}\n{hook.event.get('error_details') or ''}"
        hook.report(*hook.host.state_after_error(str(hook.event["error"]), message))
    else:
        hook.report("idle", unless="limited")


def _was_cut(hook: HookCall) -> bool:
    """Whether a turn was cut short although its host, which has no event for that, reports an ordinary end."""
    if hook.host.ends_without_answer(hook.event):
        return presence.activity(hook.inbox.mailbox_dir).state == "limited"
    return hook.event.get("status") in ("aborted", "error")


def _policy(hook: HookCall) -> policy.Policy:
    try:
        return policy.of(hook.inbox.root)
    except AmqError:
        return policy.Policy()  # `doctor` says what is wrong with it.


def end(hook: HookCall) -> str:
    """At a turn's end: the words that keep the agent going, about mail, unanswered requests or stuck ones, or ""."""
    by_person.catch_up(hook.inbox.mailbox_dir)
    if _was_cut(hook):
        cut_short(hook)
        return ""
    _keep_last_words(hook)
    reader, rules, follow_up = Reader(hook.inbox), _policy(hook), FollowUp(hook.inbox)
    with hook.edit_record() as record:
        must_brake = brake.count_turn(record, rules.brake)
    if must_brake or not rules.brake:
        _try_to_switch_brake(hook, on=must_brake)

    was_kept_going = hook.event.get("stop_hook_active") or hook.event.get("loop_count")
    unread = [] if was_kept_going else notice.waiting(reader)  # Mail keeps a turn going only once.
    waking = brake.MailThatWakes(reader)
    worth_a_turn = waking.of(unread)
    if rules.remind:
        follow_up.note_the_unheeded()
    reminder = follow_up.reminder() if rules.remind and hook.host.can_go_on else ""
    news = follow_up.news() if hook.host.can_go_on and not follow_up.is_braked() else ""
    mail = notice.wording(reader, unread) if worth_a_turn else ""
    said = "\n".join(filter(None, (mail, reminder, news)))
    is_left_to_the_waker = rules.remind and not hook.host.can_go_on and bool(follow_up.needing_a_reminder())
    is_put_off = rules.remind and bool(follow_up.delegated())

    with hook.edit_record() as record:
        hook.note_activity(record, busy=bool(said))
        record["reminder_put_off"] = is_put_off
        if is_left_to_the_waker:
            record |= {"reminder_due": True, "reminder_rung": False}
        if worth_a_turn:
            record |= {"told": unread, "rung": worth_a_turn}
        if worth_a_turn or news:
            brake.note_turn(record, by_mail=not waking.has_the_persons_mail(worth_a_turn))
    hook.report("working" if said else "idle")
    return said
