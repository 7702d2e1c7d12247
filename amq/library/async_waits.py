"""Let asyncio calls wait for mail without a thread each.

An event loop has one file watcher, and one task for each inbox that calls are waiting on. The task looks at the
inbox whenever it may have changed, and wakes only the calls that can go on.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from amq.base import waiting
from amq.library import threads
from amq.library.boundary import as_amq_error
from amq.requests.dispatching import Dispatcher

if TYPE_CHECKING:
    from amq.mail.mailbox.inbox import Inbox
    from amq.requests.dispatching import Wait


class Waiter:
    """One waiting call. While it holds `lock`, the task of its inbox does not look at the inbox."""

    def __init__(self, watch: _InboxWatch) -> None:
        self._watch = watch
        self.lock = watch.dispatcher.lock
        self.woken = asyncio.Event()
        self.error: Exception | None = None

    def ask_for_a_look(self) -> None:
        """Have the inbox looked at now, without waiting for a file event."""
        self._watch.needs_a_look.set()

    async def is_woken_by(self, deadline: float | None) -> bool:
        """Wait until there is reason to go on. False if that time of the monotonic clock comes first."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
                await self.woken.wait()
        if self.error:
            raise self.error
        was_woken = self.woken.is_set()
        self.woken.clear()
        return was_woken


class _InboxWatch:
    """The task that looks at one inbox: when told to, when a lease runs out, and at least every `interval` seconds."""

    def __init__(self, inbox: Inbox, interval: float) -> None:
        self.dispatcher = Dispatcher(inbox)
        self._lane = (inbox.mailbox_dir, "look")
        self.waiters: dict[Wait, Waiter] = {}
        self.needs_a_look = asyncio.Event()
        self.task = asyncio.create_task(self._run(interval))

    async def _run(self, interval: float) -> None:
        rescan_at = time.monotonic() + interval
        while True:
            seconds = min(rescan_at - time.monotonic(), self.dispatcher.due())
            timer = asyncio.get_running_loop().call_later(seconds, self.needs_a_look.set)
            await self.needs_a_look.wait()
            timer.cancel()
            self.needs_a_look.clear()
            rescan = time.monotonic() >= rescan_at
            await self._look_and_wake(dict(self.waiters), rescan)
            if rescan:
                rescan_at = time.monotonic() + interval

    async def _look_and_wake(self, waiters: dict[Wait, Waiter], rescan: bool) -> None:
        def look() -> list[Wait]:
            with self.dispatcher.lock, as_amq_error:
                return self.dispatcher.look(list(waiters), rescan=rescan)

        try:
            for wait in await threads.run(self._lane, look):
                waiters[wait].woken.set()
        except Exception as error:  # noqa: BLE001  Each waiting call raises it.
            for waiter in waiters.values():
                waiter.error = error
                waiter.woken.set()


class _LoopWatch:
    """The file watcher of one event loop, and the inboxes that it serves, each by its directory of unread mail."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._watcher = waiting.watch(())
        self._with_events: set[str] = set()  # The other directories have to be polled.
        self.inboxes: dict[str, _InboxWatch] = {}
        if self._watcher:
            loop.add_reader(self._watcher.fileno(), self._on_file_events)

    def _on_file_events(self) -> None:
        assert self._watcher
        for directory in self._watcher.wait(0) & self.inboxes.keys():
            self.inboxes[directory].needs_a_look.set()

    def watch(self, inbox: Inbox) -> _InboxWatch:
        if inbox.new not in self._with_events and self._watcher and self._watcher.add(inbox.new):
            self._with_events.add(inbox.new)
        if inbox.new not in self.inboxes:
            interval = waiting.RESCAN if inbox.new in self._with_events else waiting.POLL
            self.inboxes[inbox.new] = _InboxWatch(inbox, interval)
        return self.inboxes[inbox.new]

    def close(self) -> None:
        if self._watcher:
            self._loop.remove_reader(self._watcher.fileno())
            self._watcher.close()


_loops: dict[asyncio.AbstractEventLoop, _LoopWatch] = {}


@contextmanager
def waiter(inbox: Inbox, wait: Wait) -> Iterator[Waiter]:
    """Wait on an inbox for the length of the block. The last call to leave ends the task and closes the watcher."""
    loop = asyncio.get_running_loop()
    if loop not in _loops:
        _loops[loop] = _LoopWatch(loop)
    loop_watch = _loops[loop]
    watch = loop_watch.watch(inbox)
    watch.waiters[wait] = Waiter(watch)
    watch.needs_a_look.set()  # Mail may have come since this call last looked.
    try:
        yield watch.waiters[wait]
    finally:
        del watch.waiters[wait]
        watch.needs_a_look.set()  # This call may have been woken for mail that it has not taken.
        if not watch.waiters:
            loop_watch.inboxes.pop(inbox.new).task.cancel()
        if not loop_watch.inboxes:
            _loops.pop(loop).close()
