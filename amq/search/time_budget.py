"""For a caller who would rather have an answer from the newest mail now than one from all mail later."""

from __future__ import annotations


class TimeBudget:
    """The cache may catch up for `seconds`. If that is not enough, mail up to the time `horizon` may be lacking."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds
        self.horizon = ""  # As `clock.sortable` has it.
        self.has_left_work = False  # Even if the answer is whole.

    @property
    def is_whole(self) -> bool:
        return not self.horizon
