"""A call should cost what it handles: each here is timed beside much that is none of its business, and without."""

from __future__ import annotations

import time
from pathlib import Path

import corpus
import harness

import amq


def _reply(root: Path, held: int) -> harness.Job:
    corpus.fill(root, held, "new")
    alice, bob = amq.Mailbox("alice", root), amq.Mailbox("bob", root)
    for _ in range(held):
        bob.recv(lease=3600)

    def reply() -> float:
        alice.send("bob", "Ready for review")
        mail, start = bob.recv(lease=3600), time.perf_counter()
        bob.reply(mail.id, "Done")
        return time.perf_counter() - start

    return reply


def _archive(root: Path, program: Path, held: int) -> harness.Job:
    corpus.fill(root, 1000, "cur")
    corpus.fill(root, held, "new", first=1000)
    where = ("--root", str(root))
    harness.run([program, "recv", "--me", "bob", "--lease", "1h", "--limit", "0", "--max-bytes", "0", *where], root)
    return lambda: harness.run([program, "archive", "--older-than", "0", "--dry-run", *where], root)


def times(scratch: Path, program: Path) -> dict[str, dict[str, float]]:
    """For each job, its time with the crowd, and then without."""
    replies = {name: _reply(scratch / f"reply-{held}", held) for name, held in (("full", 3000), ("no others", 0))}
    archives = {name: _archive(scratch / f"archive-{n}", program, n) for name, n in (("full", 1500), ("no others", 0))}
    return {
        "`Mailbox.reply` beside 3,000 leases": harness.medians(replies, 41),
        "`archive --dry-run` of 1,000 beside 1,500 leases": harness.medians(archives, 7),
    }
