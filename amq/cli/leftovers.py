"""The layers' part in `session remove` and `install --remove`."""

from __future__ import annotations

from amq.base.errors import AmqError, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.layer.leftovers import Leftover


def planned(leftovers: Sequence[Leftover]) -> list[Json]:
    """Before anything is done. `removed` says whether it would be."""
    return [{"path": each.path, "removed": each.remove is not None, "text": each.text} for each in leftovers]


def clear(leftovers: Sequence[Leftover]) -> list[Json]:
    """Remove those that can go. One that fails is named, and does not stop the others."""
    rows = planned(leftovers)
    for leftover, row in zip(leftovers, rows, strict=True):
        try:
            if leftover.remove:
                row["text"] = leftover.remove()
        except (AmqError, OSError) as error:
            row.update(removed=False, text=f"Keeping {leftover.path}: {describe(error)}")
    return rows
