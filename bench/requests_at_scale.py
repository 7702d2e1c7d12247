"""Ten times the requests should cost about ten times as much. Times here are CPU time, which the disk does not blur."""

from __future__ import annotations

import resource
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import harness

import amq
from amq.queue import setup

SIZES = (300, 3000)
_ROUNDS = 3


def _fill(root: Path, program: Path, count: int, *, is_leased: bool) -> list[str]:
    """Open requests from alice to bob, who has leased all of them or read none."""
    setup.make_tree(str(root), ["alice", "bob", "carol"])
    setup.write_roster(str(root), ["alice", "bob", "carol"])
    alice = amq.Mailbox("alice", root)
    ids = [alice.send("bob", f"Task {number}", request=True).id for number in range(count)]
    if is_leased:
        everything = ("--limit", "0", "--max-bytes", "0")
        harness.run([program, "recv", "--me", "bob", "--lease", "24h", *everything, "--root", root], root.parent)
    return ids


def _command(program: Path, root: Path, *words: str) -> float:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    harness.run([program, *words, "--root", root], root.parent)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def _for_each(ids: list[str], call: Callable[[str], object]) -> float:
    start = time.process_time()
    for id in ids:
        call(id)
    return time.process_time() - start


def _jobs(scratch: Path, program: Path, count: int, *, is_leased: bool) -> dict[str, harness.Job]:
    """Each job deals with all the requests, in a fresh copy of the queue."""
    original = scratch / f"requests-{count}-{is_leased}" / "original"
    ids = _fill(original, program, count, is_leased=is_leased)

    def fresh() -> Path:
        root = original.with_name(".agent-mail")
        if root.exists():  # Set aside, not deleted: ext4 is slow to find inodes for a while after many are freed.
            root.rename(root.with_name(f"used-{time.time_ns()}"))
        return Path(shutil.copytree(original, root, symlinks=True))

    def reply() -> float:
        bob = amq.Mailbox("bob", fresh())
        return _for_each(ids, lambda id: bob.reply(id, "Done"))

    return {
        "`status`": lambda: _command(program, fresh(), "status", "--json"),
        "`handover`": lambda: _command(program, fresh(), "handover", "bob", "--to", "carol", "--force"),
        "`Mailbox.cancel` of each": lambda: _for_each(ids, amq.Mailbox("alice", fresh()).cancel),
        "`Mailbox.reply` to each": reply,
    }


def times(scratch: Path, program: Path, rounds: int = _ROUNDS) -> Iterator[tuple[str, dict[str, float]]]:
    """For each job, its least time with the many requests, and then with a tenth as many."""
    for is_leased in (False, True):
        few, many = (_jobs(scratch, program, count, is_leased=is_leased) for count in SIZES)
        for name in many:
            samples = [(many[name](), few[name]()) for _ in range(rounds)]
            best_many, best_few = map(min, zip(*samples, strict=True))
            yield (
                f"{name}, {'leased' if is_leased else 'unread'} requests",
                {"amq": best_many, "a tenth as many": best_few},
            )
