"""The verdicts that reviewers have given on the patches of a tree."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from amq.library.boundary import as_amq_error
from amq.requests import verdict_index
from amq.requests.verdicts import Review

if TYPE_CHECKING:
    from amq.layer.queue import Queue


def reviews_of(queue: Queue, branches: Mapping[str, Collection[str]]) -> dict[str, list[Review]]:
    """For each Git branch, the reviews in the whole tree that no later verdict of the same reviewer has replaced.

    `branches` has, by name, the ids of any commits by which a patch may name the branch instead. It runs no Git.
    """
    with as_amq_error:
        return verdict_index.of_branches(queue._root, branches)
