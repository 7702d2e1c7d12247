"""A progress bar on stderr, for work that turns out to be long."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from amq.base import text
from amq.toolkit import tables

T = TypeVar("T")
_SHOW_AFTER = 0.2  # Seconds. Quicker work gets no bar, and does not pay for importing rich.


def track(items: Iterable[T], label: str, total: int, weigh: Callable[[T], int]) -> Iterator[T]:
    """Yield the items. `weigh` gives each one's share of `total`, by which the bar advances."""
    rest, done, deadline = iter(items), 0, time.monotonic() + _SHOW_AFTER
    for item in rest:
        yield item
        done += weigh(item)
        if time.monotonic() > deadline:
            break
    else:
        return
    from rich import progress

    title = progress.TextColumn("{task.description}", markup=False)
    columns = (title, progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn())
    screen = tables.console(stderr=True)
    with progress.Progress(*columns, console=screen, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(text.one_line(label), total=total, completed=done)
        for item in rest:
            yield item
            bar.advance(task, weigh(item))
