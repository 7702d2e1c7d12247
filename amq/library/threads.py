"""The few threads in which every `AsyncMailbox` of a process does its file work."""

from __future__ import annotations

import asyncio
import contextvars
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from typing import TypeVar

from amq.base.errors import AmqError
from amq.library.boundary import log

T = TypeVar("T")
_task: contextvars.ContextVar[int] = contextvars.ContextVar("amq task", default=0)


@cache
def _pool(pid: int) -> ThreadPoolExecutor:
    """A forked child has none of its parent's threads. The loop's own pool may be busy with the program's work."""
    return ThreadPoolExecutor(4, "amq")


def calling_task() -> int:
    """In one of these threads, the number of the task that it works for."""
    return _task.get()


async def run(job: Callable[[], T], undo: Callable[[T], object] | None = None) -> T:
    """A job that has begun cannot be stopped. If the task is cancelled meanwhile, `undo` gets the job's result."""
    context, pool = contextvars.copy_context(), _pool(os.getpid())
    context.run(_task.set, id(asyncio.current_task()))
    work = pool.submit(context.run, job)

    def take_back() -> None:
        try:
            if not work.exception() and undo:
                context.run(undo, work.result())
        except (AmqError, OSError) as error:
            log(f"a cancelled call could not give back what it had taken: {error}")

    try:
        return await asyncio.wrap_future(work)
    except asyncio.CancelledError:
        if not work.cancel():
            taken_back = asyncio.wrap_future(pool.submit(take_back))
            # `asyncio.run` cancels once more as it ends, and clean-up must not overtake the job.
            while not taken_back.done():
                with suppress(asyncio.CancelledError):
                    await asyncio.shield(taken_back)
        raise
