"""The waker's loop: watch an inbox, and remind its agent until the mail is read. The waker itself takes no mail."""

from __future__ import annotations

import os
import time
from collections.abc import Callable
from contextlib import suppress

from amq.alerts import standby
from amq.base import text
from amq.base.errors import AmqError
from amq.hosts import state
from amq.hosts.brake import MailThatWakes
from amq.hosts.follow_up import FollowUp
from amq.hosts.state import DOORBELL, FIRST_REMINDER, LAST_REMINDER, NEWS_BELL, RESUME_BELL
from amq.hosts.wake import ownership, processes
from amq.hosts.wake.keyboard import NotNow
from amq.hosts.wake.options import Options
from amq.hosts.wake.pane import Pane
from amq.hosts.wake.resuming import Resumption
from amq.hosts.wake.routes import Starting, TerminalRoutes, WakeRoutes
from amq.hosts.wake.state_watcher import StateWatcher
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.reader import Reader

# Seconds for which a doorbell may be held back before the person is told. Most obstacles pass sooner.
_RING_AFTER = 2.0
_SLOW_DOWN_AFTER = 15  # Seconds. Each try at a tmux pane starts a process, so then there is only one a second.
_STUCK = "a stuck request; have it run `amq brief`"
_INTERRUPTED = "interrupted work; have it run `amq brief`"
_RESUME = "/resume"  # Stands for interrupted work among the names of what is waiting. No file can be called so.
_NEVER = float("inf")


class Schedule:
    """When the next reminder is `due`, for the files that are `waiting`. It does no I/O, and is given the time."""

    def __init__(self, debounce: float) -> None:
        self._debounce = debounce
        self._last_reminder = -_NEVER
        self._pause = FIRST_REMINDER
        self.waiting: set[str] = set()
        self.due = _NEVER

    def see(self, unread: set[str], now: float) -> None:
        """Update the schedule for what is unread now. New mail waits for `debounce`, so that a burst wakes once."""
        if not unread & self.waiting:  # All that was waiting has been read, so start afresh.
            self._last_reminder, self._pause, self.due = -_NEVER, FIRST_REMINDER, _NEVER
        elif self.waiting - unread:  # Some has been read, so give the agent time for the rest.
            self._pause, self.due = FIRST_REMINDER, now + FIRST_REMINDER
        if unread - self.waiting:  # New mail. Even so, doorbells stay at least FIRST_REMINDER apart.
            self.due = min(self.due, max(now + self._debounce, self._last_reminder + FIRST_REMINDER))
        self.waiting = unread

    def told(self, now: float) -> None:
        """A reminder has been given. The pause before the next one doubles."""
        self._last_reminder, self.due = now, now + self._pause
        self._pause = min(2 * self._pause, LAST_REMINDER)


class Waker:
    """Gives an agent the doorbell while it has unread mail, and rings the person's bell when that cannot be done."""

    def __init__(
        self, reader: Reader, routes: WakeRoutes, options: Options, log: Callable[[str], None] = lambda _: None
    ) -> None:
        self._log, self._logged = log, ""
        self._reader, self._routes, self._options = reader, routes, options
        # Unread mail that gets no doorbell: it was there before the waker, or one doorbell was to be enough.
        self._ignored = set(reader.unread() if options.baseline_existing else ())
        self._doorbells = Schedule(options.debounce)
        self._persons_bell = Schedule(options.debounce + _RING_AFTER)  # For the person, while doorbells are held back.
        self._left_to_host = False
        self._waking, self._follow_up = MailThatWakes(reader), FollowUp(reader.inbox)
        self._news: set[str] = set()  # The agent's own requests that are stuck. Each gets one doorbell.
        self._news_rung = set(self._follow_up.untold() if options.baseline_existing else ())
        self._resumption = Resumption(reader.inbox.mailbox_dir, self._follow_up, self._waking)

    def _look(self) -> bool:
        """Read the inbox, and update both schedules. True if what is waiting has changed."""
        names, before = self._reader.unread(), self._doorbells.waiting
        self._ignored.intersection_update(names)
        unread = set(self._waking.of(names))
        self._news = set(self._follow_up.untold()) - self._news_rung
        self._resumption.look(unread)
        if self._resumption.is_limited:
            unread, self._news = set(), set()
        resume = {_RESUME} if self._resumption.is_due else set()
        for schedule in (self._doorbells, self._persons_bell):
            schedule.see((unread - self._ignored) | self._news | resume, time.monotonic())
        # Ask even without mail. The rewake hook frees its lock as soon as mail comes, so it must be seen before.
        self._left_to_host = self._routes.host_will_tell(bool(unread or self._news or resume))
        count = len(self._doorbells.waiting)
        if (seen := f"{count} to announce{', left to the host' if self._left_to_host else ''}") != self._logged:
            self._log(seen)
            self._logged = seen
        return self._doorbells.waiting != before

    def _ring(self, why: AmqError) -> None:
        """Tell the person what waits, and why the agent could not be told."""
        inbox, count = self._reader.inbox, len(self._doorbells.waiting - self._news - {_RESUME})
        other = _INTERRUPTED if self._resumption.is_due else _STUCK
        what = f"{text.count(count, 'unread message')}; have it run `amq recv`" if count else other
        notice = f"{inbox.me} has {what}" + (f" ({why})" if str(why) else "")
        if not self._routes.ring(f"amq: {notice}"):
            inbox.warn(notice)

    def _remind(self) -> None:
        """Give the doorbell. If an obstacle may pass soon, the doorbell stays due, and is tried again."""
        has_mail = bool(self._doorbells.waiting - self._news)
        is_resuming = self._resumption.is_due
        doorbell = DOORBELL if has_mail else NEWS_BELL
        try:
            self._routes.tell(RESUME_BELL if is_resuming else doorbell)
        except NotNow as why:
            if time.monotonic() >= self._persons_bell.due and not isinstance(why, Starting):
                self._ring(why)
                self._persons_bell.told(time.monotonic())
            return
        except AmqError as why:
            self._ring(why)
        else:
            if is_resuming:
                self._resumption.note_wake()
                state.clear_interruption(self._reader.inbox.mailbox_dir)  # A host without hooks would leave it.
            if self._options.bell:
                self._routes.ring()
            if self._options.retry_until == "injected" and not is_resuming:
                self._ignored |= self._doorbells.waiting
        if not has_mail:
            self._news_rung |= self._news
        self._doorbells.told(time.monotonic())

    def run(self, is_wanted: Callable[[], bool] = lambda: True) -> None:
        """Remind the agent whenever that is due, until the waker `is_wanted` no more."""
        while is_wanted():
            self._look()
            if time.monotonic() >= self._doorbells.due and not self._left_to_host:
                self._remind()
            pause = self._doorbells.due - time.monotonic()
            if pause <= 0:  # The doorbell is overdue, because something holds it back.
                pause = max(self._options.input_poll_interval, 1.0 if -pause > _SLOW_DOWN_AFTER else 0.02)
            self._reader.wait(lambda: self._look() or not is_wanted(), None if pause == _NEVER else pause)


def _terminal() -> str:
    """The name of the waker's terminal, for its record, or ""."""
    for stream in (0, 1, 2):
        with suppress(OSError):  # This stream is no terminal.
            return os.ttyname(stream)
    return os.environ.get("AMQ_WAKE_TTY", "")


def run(inbox: Inbox, options: Options, ready_file: str = "", log: Callable[[str], None] = lambda _: None) -> None:
    """Be the inbox's waker until its agent ends or it is retired. Raises TakenError if it already has one."""
    owner = options.owner or processes.default_owner(launched=bool(ready_file))
    routes = TerminalRoutes(inbox.mailbox_dir, options, Pane(options, os.environ), log)
    details = {"tty": _terminal(), "wake_mode": routes.mode, "owner_pid": owner, "inject_via": options.inject_via}
    if not options.baseline_existing:
        state.note_start(inbox.mailbox_dir)
    with (
        ownership.hold(inbox, details) as record,
        StateWatcher(inbox, Pane(options, os.environ)).beside(),
        standby.beside(inbox.root.base),
        processes.tied_to(owner, lambda: ownership.is_mine(inbox.mailbox_dir, record)),
        Reader(inbox) as reader,
    ):
        waker = Waker(reader, routes, options, log)
        processes.say_ready(ready_file)
        log(f"watching {inbox.new}")
        waker.run()
