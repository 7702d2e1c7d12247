"""The threads in which every `AsyncMailbox` of a process does its file work.

Four shared threads do nearly all of it. A job may wait many seconds for a mailbox's lock, though, and four such jobs
would hold up everyone. So while all four threads are stuck, each job goes to spare threads that only its lane uses.
"""

from __future__ import annotations

import asyncio
import contextvars
import os
import threading
import time
import weakref
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from functools import cache, partial
from typing import Generic, TypeVar

from amq.base.errors import AmqError
from amq.library.boundary import log

T = TypeVar("T")
Lane = tuple[str, str]  # A mailbox's directory and the kind of call. Such jobs are likely to want the same locks.

_SHARED_THREADS = 4
_MOST_SPARE_THREADS = 32  # For one lane.
_STUCK_AFTER = 0.25  # Seconds.
_task: contextvars.ContextVar[int] = contextvars.ContextVar("amq task", default=0)


class _Pools:
    def __init__(self) -> None:
        self.shared = ThreadPoolExecutor(_SHARED_THREADS, "amq")
        self.busy_since: dict[int, float] = {}  # For each shared thread that has a job.
        # A pool's threads end once no job refers to it.
        self._spare: weakref.WeakValueDictionary[Lane, ThreadPoolExecutor] = weakref.WeakValueDictionary()

    def are_stuck(self) -> bool:
        """Whether every shared thread has been at its job for long."""
        starts = self.busy_since.copy().values()
        return len(starts) == _SHARED_THREADS and time.monotonic() - max(starts) >= _STUCK_AFTER

    def spare(self, lane: Lane) -> ThreadPoolExecutor:
        return self._spare.setdefault(lane, ThreadPoolExecutor(_MOST_SPARE_THREADS, "amq-spare"))


@cache
def _pools(pid: int) -> _Pools:
    """A forked child has none of its parent's threads. The loop's own pool may be busy with the program's work."""
    return _Pools()


def calling_task() -> int:
    """In one of these threads, the number of the task that it works for."""
    return _task.get()


class _Job(Generic[T]):
    """A function that has been handed to a thread. `work` is replaced if it has to move to a spare one."""

    def __init__(self, function: Callable[[], T], lane: Lane) -> None:
        self._function, self._lane, self._pools = function, lane, _pools(os.getpid())
        self._context = contextvars.copy_context()
        self._context.run(_task.set, id(asyncio.current_task()))
        self._spare: ThreadPoolExecutor | None = None
        self._hand_over()

    def _hand_over(self) -> None:
        if self._pools.are_stuck():
            self._spare = self._pools.spare(self._lane)
            self.work: Future[T] = self._spare.submit(self._context.run, self._function)
        else:
            self.work = self._pools.shared.submit(self._run_in_a_shared_thread)
        # The outcome is taken from `work`, and asyncio must not report it as never retrieved.
        self._ending = asyncio.wrap_future(self.work)
        self._ending.add_done_callback(lambda ending: ending.cancelled() or ending.exception())

    def _run_in_a_shared_thread(self) -> T:
        self._pools.busy_since[threading.get_ident()] = time.monotonic()
        try:
            return self._context.run(self._function)
        finally:
            del self._pools.busy_since[threading.get_ident()]

    async def wait(self) -> None:
        """Until it has ended. Cancelling this leaves the job as it is."""
        while not self._ending.done():
            may_move = not (self._spare or self.work.running())
            await asyncio.wait([self._ending], timeout=_STUCK_AFTER / 4 if may_move else None)
            if not self._spare and self._pools.are_stuck() and self.work.cancel():
                self._hand_over()

    async def wait_even_if_cancelled(self) -> None:
        """`asyncio.run` cancels once more as it ends, and clean-up must not overtake the job."""
        while not self._ending.done():
            with suppress(asyncio.CancelledError):
                await self.wait()


async def run(lane: Lane, function: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """A job that has begun cannot be stopped. If the task is cancelled meanwhile, `undo` gets the job's result."""
    job = _Job(function, lane)

    def take_back(undo: Callable[[T], object]) -> None:
        try:
            undo(job.work.result())
        except (AmqError, OSError) as error:
            log(f"a cancelled call could not give back what it had taken: {error}")

    try:
        await job.wait()
    except asyncio.CancelledError:
        if not job.work.cancel():
            await job.wait_even_if_cancelled()
            if undo and not job.work.exception():
                await _Job(partial(take_back, undo), lane).wait_even_if_cancelled()
        raise
    return job.work.result()


async def run_to_its_end(lane: Lane, function: Callable[[], None]) -> None:
    """For clean-up, which must be done even if the task is cancelled before a thread is free."""
    job = _Job(function, lane)
    try:
        await job.wait()
    except asyncio.CancelledError:
        await job.wait_even_if_cancelled()
        raise
    job.work.result()
