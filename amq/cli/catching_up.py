"""On a terminal, show what the newest mail gives while the search cache is still being built."""

from __future__ import annotations

from amq.ops.searching import TimeBudget
from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from amq.toolkit.call import Call

    T = TypeVar("T")

_PATIENCE = 0.7  # Seconds.


def answer(call: Call, find: Callable[[TimeBudget | None], list[T]], show: Callable[[list[T]], None]) -> None:
    """A program gets one answer, and that is whole."""
    budget = TimeBudget(_PATIENCE) if output.on_terminal() and not call.json else None
    found = find(budget)
    if not budget or budget.is_whole:
        return show(found)
    if found:
        show(found)
    lack = "That lacks" if found else "Nothing so far, but that is without"
    output.tell(f"Still catching up. {lack} older mail, which is being read now. After Ctrl-C, the work is kept.")
    whole = find(None)
    output.tell("Caught up. The whole answer:")
    show(whole)
