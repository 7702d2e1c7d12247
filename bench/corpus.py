"""A queue full of seeded mail from alice to bob, 1 kB each, written as amq writes it."""

from __future__ import annotations

import itertools
import json
import os
import random
import time
import uuid
from pathlib import Path

from amq.base import clock, message
from amq.queue import setup

NEEDLE = "tenant_id"  # In ten messages.
COMMON = "the"  # In nearly all.
THREAD = "topic/7"  # Twenty messages, like every thread.


class Prose:
    """Words from a vocabulary of 20,000, with the skew of natural text."""

    def __init__(self, seed: int) -> None:
        chance = self.chance = random.Random(seed)
        self._words = [COMMON] + [
            "".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=chance.randint(3, 9))) for _ in range(20_000)
        ]
        self._weights = list(itertools.accumulate(1 / rank for rank in range(1, len(self._words) + 1)))

    def body(self, *, has_needle: bool) -> bytes:
        words = [NEEDLE] * has_needle + self.chance.choices(self._words, cum_weights=self._weights, k=140)
        return " ".join(words)[:750].encode()


def fill(root: Path, count: int, box: str, first: int = 0) -> None:
    """`cur` mail has its receipts."""
    prose = Prose(count)
    setup.make_tree(str(root), ["alice", "bob"])
    setup.write_roster(str(root), ["alice", "bob"])
    for n in range(first, first + count):
        created = clock.stamp(1_767_225_600 * clock.SECOND + n * 300_123_456_789)
        header = {"schema": 1, "id": message.new_id(created), "from": "alice", "to": ["bob"]}
        header |= {"thread": f"topic/{n % max(1, count // 20)}", "subject": f"Report {n}", "created": created}
        path = root / f"agents/bob/inbox/{box}/{header['id']}.md"
        path.write_bytes(message.render(header, prose.body(has_needle=n % max(1, count // 10) == 5)))
        os.link(path, root / "agents/alice/outbox/sent" / path.name)
        if box == "cur":
            (root / f"agents/bob/receipts/{header['id']}__bob__drained.json").write_text("{}")


def decisions(directory: Path, count: int, writers: int) -> None:
    """On 2,000 files in 100 folders. Every fifth supersedes the one before."""
    chance, previous = random.Random(count), ""
    directory.mkdir(parents=True)
    for n in range(count):
        record = {"v": 1, "id": str(uuid.UUID(int=chance.getrandbits(128))), "writer": f"agent{n % writers}"}
        record |= {"statement": f"Decision {n} " * 6, "rationale": "Because it was measured. " * 5}
        record |= {"about": {"scope": "path", "resource": f"src/area{n % 100}/file{n % 2000}.py"}}
        record |= {"evidence": [{"locator": "docs/notes.md", "at": "4-9"}], "supersedes": [previous] * (n % 5 == 4)}
        record |= {"decided_at": f"2026-01-01T00:00:{n // 1000:02}.{n % 1000:03}Z"}
        with open(directory / f"{record['writer']}.jsonl", "a") as file:
            print(json.dumps(record), file=file)
        previous = str(record["id"])


def move_all(root: Path, source: str, target: str) -> None:
    inbox = root / "agents/bob/inbox"
    for name in os.listdir(inbox / source):
        os.rename(inbox / source / name, inbox / target / name)


def unread_again(root: Path) -> None:
    """Undo a drain, and let the disk settle so that the next job does not pay for it."""
    move_all(root, "cur", "new")
    # Set aside, not deleted: ext4 is slow to find inodes for a while after many are freed.
    os.rename(root / "agents/bob/receipts", root.parent / f"receipts-{time.time_ns()}")
    os.mkdir(root / "agents/bob/receipts")
    os.sync()


def as_maildir(root: Path, path: Path) -> None:
    for name in ("new", "cur", "tmp"):
        (path / name).mkdir(parents=True)
    for n, entry in enumerate(os.scandir(root / "agents/bob/inbox/new")):
        (path / "new" / f"{n}.bench").write_bytes(
            b"From: alice\nSubject: Report\n\n" + Path(entry.path).read_bytes()[30:]
        )
