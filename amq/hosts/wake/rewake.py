"""The waker that runs as a background hook, `amq hook --rewake`.

The host starts the hook and does not wait for it. When the hook ends with a notice, the host starts a turn with that.
"""

from __future__ import annotations

import os
import select
import time

from amq.base import clock, fs
from amq.hosts import brake, notice, state
from amq.hosts.follow_up import FollowUp
from amq.hosts.wake.resuming import Resumption
from amq.mail.receive.reader import Reader

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

    from amq.hosts.hooks import Hook

_FOR_OTHER_HOOKS = 0.3  # Seconds. amq's ordinary hook runs at the same event, and may tell the agent first.
# Seconds for which new mail is left to a busy agent, since it may be the reply that `ask` is about to take. No longer,
# since a turn that was interrupted runs no hook, and its agent only seems to be busy.
_IN_A_TURN = 2.0


def await_mail(hook: Hook) -> str:
    """Wait until the agent should be woken, and return the notice for it. "" if this hook has nothing to do."""
    if hook.host.is_unattended() or hook.event.get("agent_id"):
        return ""
    try:
        only_waiter = fs.Lock(hook.agent.path.removesuffix(".json") + ".lock", file=True, wait=False)
    except BlockingIOError:  # The host starts this hook at every turn, and an earlier one is still waiting.
        return ""
    except OSError:  # Without that lock, hooks that waited for the handle would pile up, one for each turn.
        return _Waiter(hook).run(stand_by=False)
    with only_waiter:
        return _Waiter(hook).run(stand_by=True)


def _has_more_to_hear(record: Mapping[str, object], news: list[str]) -> bool:
    """Whether an idle agent has news of its requests, or a reminder, for which it has not been woken yet."""
    stored = record.get("news_rung")
    rung = stored if isinstance(stored, list) else []
    is_reminder_due = record.get("reminder_due") and not record.get("reminder_rung")
    return bool(is_reminder_due or set(news).difference(map(str, rung))) and not state.is_busy(record)


class _Waiter:
    """Waits until there is something to wake the agent for, or its host has ended."""

    def __init__(self, hook: Hook) -> None:
        self._hook, self._reader = hook, Reader(hook.inbox)
        self._parent = os.getppid()
        self._pipe = select.poll()
        self._pipe.register(2, 0)  # With no events asked for, it reports only that the host has closed stderr.
        self._waking, self._follow_up = brake.MailThatWakes(self._reader), FollowUp(hook.inbox)
        self._resumption = Resumption(hook.inbox.mailbox_dir, self._follow_up, self._waking)
        self._first_seen: dict[str, float] = {}

    def _host_has_gone(self) -> bool:
        return os.getppid() != self._parent or bool(self._pipe.poll(0))

    def run(self, *, stand_by: bool) -> str:
        """The notice, or "" if the host has ended.

        Of agents that share a handle, only the one whose hook has the lock is woken. With `stand_by`, the others wait
        for that lock, and otherwise they give up.
        """
        mailbox_dir = self._hook.inbox.mailbox_dir
        rewake_lock = clock.wait_until(
            lambda: state.arm_rewake(mailbox_dir) or self._host_has_gone(), None if stand_by else 0, 0.25
        )
        if not isinstance(rewake_lock, fs.Lock):
            return ""
        with rewake_lock:
            time.sleep(_FOR_OTHER_HOOKS)
            self._await_tools()
            if waiting := self._check():
                return waiting[0]
            from amq.alerts import standby  # Only now, so that mail which waits already is not held up by it.

            with standby.beside(self._hook.inbox.root.base):
                return (self._reader.wait(self._check, None) or [""])[0]

    def _await_tools(self) -> None:
        """Wait for a new host to load amq's tools. A model that is woken before that cannot read its mail."""
        hook = self._hook
        project = os.environ.get(f"{hook.host.name.upper()}_PROJECT_DIR")
        if (
            hook.host.moments.get(hook.name) == "start"
            and project
            and os.path.exists(f"{project}/{hook.host.server_file}")
        ):
            clock.wait_until(self._has_tools, state.LOADING, 0.1)
            time.sleep(_FOR_OTHER_HOOKS)

    def _has_tools(self) -> bool:
        return state.seconds_since_served(self._hook.inbox.mailbox_dir, self._hook.agent) is not None

    def _check(self) -> list[str] | None:
        """None to go on waiting; otherwise a list with the notice, which is "" if the host has gone."""
        if self._host_has_gone():
            return [""]
        hook, now = self._hook, time.monotonic()
        unread, news = self._waking.of(notice.waiting(self._reader)), self._follow_up.untold()
        self._first_seen = {name: self._first_seen.get(name, now) for name in unread}
        latest = state.read(hook.inbox.mailbox_dir)
        self._resumption.look(unread)
        has_more = not self._resumption.is_limited and (unread or _has_more_to_hear(latest, news))
        if not (has_more or self._resumption.is_due):
            return None
        # The person's /clear changes the conversation's id while this hook waits, so use the latest id.
        is_ours = (latest.get("host"), latest.get("pid")) == (hook.host.name, hook.agent.pid)
        conversation = str(latest.get("session_id")) if is_ours else hook.conversation
        with state.RecordEdit(hook.inbox, hook.host.name, conversation) as record:
            # A turn of an earlier process has ended with that, whatever its record says.
            is_in_a_turn = state.is_busy(record) and record.get("pid") == hook.agent.pid
            if self._resumption.is_due and not is_in_a_turn:
                record |= {"busy": True, "pid": hook.agent.pid}
                self._resumption.note_wake()
                state.note_interruption(hook.inbox.mailbox_dir)  # For the turn's prompt hook, which gives the list.
                return [state.RESUME_BELL]
            if not has_more:
                return None
            rings = record["rings"] if record["rung"] == unread and isinstance(record.get("rings"), int) else 0
            if not (unread and self._is_due(record, unread, rings)):
                if not _has_more_to_hear(record, news):
                    return None
                record |= {"news_rung": news, "reminder_rung": True, "busy": True, "pid": hook.agent.pid}
                return [state.NEWS_BELL]  # The turn's prompt hook gives the details.
            # Marked as busy, so that no other waker wakes it as well.
            record |= {"told": unread, "rung": unread, "rings": rings + 1, "busy": True, "pid": hook.agent.pid}
        return [notice.wording(self._reader, unread)]

    def _is_due(self, record: state.HookRecord, unread: list[str], rings: int) -> bool:
        """Whether to wake the agent now. It has been woken `rings` times for this very mail."""
        news = [name for name in unread if name not in record["rung"]]
        if state.is_busy(record):
            untold = [name for name in news if name not in record["told"]]
            return any(time.monotonic() - self._first_seen[name] > _IN_A_TURN for name in untold)
        pause: float = min(state.FIRST_REMINDER * 2 ** min(max(rings - 1, 0), 10), state.LAST_REMINDER)
        return bool(news) or state.age(record) > pause
