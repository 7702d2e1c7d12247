"""What a patch is to be made of, and the patch that comes of it."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from amq.base import codec
from amq.base.errors import Option, UsageError
from amq.queue.context import current_directory

MAX_NEW = 100 << 20
ONLY_AN_ID = "it is a submodule, of which the patch has only the commit's id"


class Rules(NamedTuple):
    """What may go into a patch. `queue` is the base root, whose files never do. See `Draft` for `withhold`."""

    queue: str
    include: Sequence[str] = ()
    withhold: Callable[[str], str] | None = None
    runs_filters: bool = False


class Made(NamedTuple):
    """A patch, with the `paths` in it. `left_out` has the reason for each change that it lacks.

    `includable` has those that `include` would send. `header_keys` is what a later check needs to know.
    """

    data: bytes
    paths: list[str]
    new: set[str]
    left_out: dict[str, str]
    includable: set[str]
    header_keys: codec.Json

    def reasons(self) -> dict[str, str]:
        """`left_out` in order, with paths that JSON can hold."""
        return {codec.well_formed(path): reason for path, reason in sorted(self.left_out.items())}


def places_of(given: str, top: str) -> list[str]:
    """Where a path to include may be. It can be given from the top of the checkout too, since results list it so."""
    return [os.path.join(start, os.path.expanduser(given)) for start in (current_directory(), top)]


def from_the_top(place: str, top: str) -> str:
    """A file's path as Git has it. Symlinks to its folder are followed, but a file that is a link stays one."""
    folder, name = os.path.split(place)
    return os.path.relpath(os.path.join(os.path.realpath(folder), name), top)


def bad_include(problem: str, step: str) -> UsageError:
    return UsageError(problem, "bad_include", remedy=[Option("include", step)])


def check_size(sizes: Mapping[str, int], step: str) -> None:
    """`sizes` are those of the new files, by path."""
    if sum(sizes.values()) > MAX_NEW:
        largest = max(sizes, key=sizes.__getitem__)
        problem = f"the new files are over the limit of 100 MiB for a patch, and {largest} is the largest"
        raise UsageError(f"{problem}; {step}", "too_large")
