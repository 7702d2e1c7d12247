"""On a terminal, show what the newest mail gives while the search cache is still being built."""

from __future__ import annotations

from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    from amq.base.cache import TimeBudget
    from amq.toolkit.call import Call

    T = TypeVar("T")

_PATIENCE = 0.7  # Seconds.


def answer(call: Call, find: Callable[[TimeBudget | None], list[T]], show: Callable[[list[T]], None]) -> None:
    """Show what `find` gives. If that takes long on a terminal, first show what it gives within a time budget."""
    if call.json or not output.on_terminal():
        return show(find(None))  # A program gets one answer, and that is complete.
    from amq.base.cache import TimeBudget

    budget = TimeBudget(_PATIENCE)
    so_far = find(budget)
    if budget.is_complete:
        return show(so_far)
    if so_far:
        show(so_far)
    lack = "That lacks" if so_far else "Nothing so far, but that is without"
    output.tell(f"Still catching up. {lack} older mail, which is being read now. After Ctrl-C, the work is kept.")
    whole = find(None)
    output.tell("Caught up. The whole answer:")
    show(whole)
