"""A tree as a team leaves it after a year, and the same team's tree on its first day.

Half of the mail is in the base root, and the rest is spread over sessions that follow one another. Each session has
a mailbox for the whole roster, as `amq session create` makes it, and five agents that worked there. The team is not
tidy: in the base root and in old sessions alike, a few threads end with mail that nobody read or answered.
"""

from __future__ import annotations

import json
import os
import random
import time
from pathlib import Path

import corpus

from amq.base import clock, message
from amq.mail.mailbox import marks, receipts
from amq.queue import setup

AGENTS = ["alice", "bob", *(f"agent{n}" for n in range(2, 30))]
MESSAGES, SESSIONS, DECISIONS = 100_000, 200, 10_000
THREAD = "topic/traced"
_YEAR = 365 * 86_400 * clock.SECOND
_ABANDONED = 0.005  # The share of exchanges whose last message is left unread, or read and unanswered.


class _Writer:
    """Writes one root's mail as amq does: a copy for each side, a receipt for what was read, and presence."""

    def __init__(self, root: Path, prose: corpus.Prose, agents: list[str]) -> None:
        self.root, self.prose, self.agents, self.chance = root, prose, agents, prose.chance
        self.weights = [3 if name in AGENTS[:2] else 1 for name in agents]
        self.seen: dict[str, int] = {}
        self.count = 0
        setup.make_tree(str(root), [*AGENTS, "user"])

    def letter(self, at: int, sender: str, to: str, thread: str, box: str = "cur", **more: object) -> str:
        created = clock.stamp(at)
        id = message.new_id(created)
        header = {"schema": 1, "id": id, "from": sender, "to": [to], "thread": thread, "created": created}
        path = f"{self.root}/agents/{to}/inbox/{box}/{id}.md"
        body = self.prose.body(has_needle=self.count % 5000 == 5)
        Path(path).write_bytes(message.render(header | {"subject": body[:30].decode()} | more, body))
        os.link(path, f"{self.root}/agents/{sender}/outbox/sent/{id}.md")
        if box == "cur":
            mailbox = f"{self.root}/agents/{to}"
            receipt = receipts.render(mailbox, "drained", id, sender, thread, "", created)
            Path(receipts.path_of(mailbox, id, "drained")).write_bytes(receipt)
        self.seen[sender], self.count = at, self.count + 1
        return id

    def exchange(self, at: int, thread: str = "") -> None:
        """A notice, or one to four requests with their answers. One request in fifty is cancelled instead."""
        asker = other = self.chance.choices(self.agents, self.weights)[0]
        while other == asker:
            other = self.chance.choices(self.agents, self.weights)[0]
        pair = f"p2p/{'__'.join(sorted((asker, other)))}"
        if not thread and self.chance.random() < 0.4:
            self.letter(at, asker, other, pair, kind="status")
            return
        thread, refs = thread or self.chance.choice([pair, f"topic/{self.count}"]), list[str]()
        for turn in range(self.chance.randint(1, 4)):
            moment = at + turn * 20 * clock.SECOND
            kind = self.chance.choice(["question", "review_request", "todo"])
            facts: dict[str, object] = {"expects_reply": True} if kind != "todo" else {}
            refs.append(self.letter(moment, asker, other, thread, kind=kind, **facts, **_citing(refs)))
            if self.chance.random() < 0.02:
                marks.add(f"{self.root}/agents/{other}", f"{refs[-1]}.md", {"fate": "cancelled", "by": asker})
                return
            refs.append(self.letter(moment + 9 * clock.SECOND, other, asker, thread, kind="answer", **_citing(refs)))

    def abandon(self, at: int) -> None:
        """A thread that ends in a notice that is never read, or in a request that is never answered."""
        # None goes to bob, whose `recv` is timed and must find only the message that was just sent.
        to = self.chance.choice([name for name in self.agents if name != "bob"])
        sender = self.chance.choice([name for name in self.agents if name != to])
        thread = f"topic/{self.count}"
        ending = self.chance.choice(["unread notice", "unread request", "unanswered request", "unanswered todo"])
        facts: dict[str, object] = {"kind": "todo" if ending == "unanswered todo" else "status"}
        if ending.endswith("request"):
            facts = {"kind": "question", "expects_reply": True}
        self.letter(at, sender, to, thread, "new" if ending.startswith("unread") else "cur", **facts)

    def fill(self, count: int, start: int, end: int) -> None:
        while self.count < count:
            at = start + (end - start) * self.count // count
            if self.chance.random() < _ABANDONED:
                self.abandon(at)
            else:
                self.exchange(at)

    def leave_loose_ends(self, at: int) -> None:
        """A question that was never answered, and a notice that was never read."""
        first, second = self.agents[-2:]
        self.letter(at, first, second, "topic/open", kind="question", expects_reply=True)
        self.letter(at + 1, second, first, "topic/open", "new", kind="status")

    def note_presence(self, otherwise: int) -> None:
        for handle in self.agents:
            at = self.seen.get(handle, otherwise)
            record = {"schema": 1, "handle": handle, "status": "active", "last_seen": clock.stamp(at)}
            (path := self.root / f"agents/{handle}/presence.json").write_text(json.dumps(record, indent=2))
            os.utime(path, ns=(at, at))


def _citing(refs: list[str]) -> dict[str, object]:
    return {"refs": list(refs)} if refs else {}


def _backdate(root: Path, at: int) -> None:
    for directory, _, _ in os.walk(root):
        os.utime(directory, ns=(at, at))


def grow(base: Path, share: float) -> None:
    """That share of a year, which ended an hour ago. With 0: one exchange, one open question, one decision."""
    prose, end = corpus.Prose(1), time.time_ns() - 3600 * clock.SECOND
    start, sessions = end - int(_YEAR * share), int(SESSIONS * share)
    main = _Writer(base, prose, AGENTS)
    setup.write_roster(str(base), AGENTS)
    main.fill(int(MESSAGES * share) // 2, start, end)
    main.exchange(end, THREAD)
    main.letter(end, "alice", "bob", THREAD, kind="status", subject=corpus.NEEDLE)
    main.leave_loose_ends(end)
    main.note_presence(end)
    for n in range(sessions):
        opened, closed = (start + (end - start) * step // sessions for step in (n, n + 1))
        session = _Writer(base / f"task-{n}", prose, random.Random(n).sample(AGENTS, 5))
        session.fill(MESSAGES // 2 // SESSIONS, opened, closed)
        if n % 10 == 0:
            session.leave_loose_ends(closed)
        session.note_presence(closed)
        _backdate(session.root, closed)
    corpus.decisions(base / "extensions/ledger/decisions", max(1, int(DECISIONS * share)), len(AGENTS))
    (base.parent / ".amqrc").write_text('{"root": ".agent-mail"}')
    (base.parent / ".amqrc").chmod(0o644)
    os.sync()
