"""Requests against a model, under any order of sends, reads, replies, cancels, forwards, expiries and crashes."""

import itertools
import os
import time
import types
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support import Project, with_file_calls

import amq
from amq.mail import dead_letters
from amq.mail.receive import draining
from amq.mail.receive.reader import Reader

pytestmark = pytest.mark.slow

HISTORIES = 100 if os.environ.get("AMQ_TEST_LONG") == "1" else 9  # `make release` sets it. Each takes about 2 s.
AGENTS = ("bob", "cy", "dee")
agents, picks = st.sampled_from(AGENTS), st.integers(0, 50)
crashes = st.one_of(st.just(0), st.integers(1, 30))
FATES = {"open", "answered", "declined", "cancelled", "expired", "forwarded", "failed"}


class Crash(BaseException):
    pass


@dataclass(eq=False)
class Copy:
    """A request in one recipient's mailbox."""

    id: str
    holder: str
    expires: float
    place: str = "new"  # Or leased, cur, dead, withdrawn.
    reply: str = ""
    mark: str = ""
    passed_to: "Copy | None" = None
    deadline: float = 0
    failed: int = 0

    @property
    def last(self):
        return self.passed_to.last if self.passed_to else self


class Requests(RuleBasedStateMachine):
    def __init__(self, path, clock):
        super().__init__()
        self.app, self.clock = Project(path).init("ann", *AGENTS), clock
        self.ann = self.app.mailbox("ann")
        self.asked, self.copies = [], []

    def fate(self, copy):
        expired = "expired" if self.clock.now > copy.expires else ""
        return copy.mark or copy.reply or expired or ("failed" if copy.place == "dead" else "open")

    def crashing(self, step, action):
        """Every change to a file from that step on fails, as after a kill. Then the call is made again."""
        left = step

        def fatal(call):
            def run(*arguments, **options):
                nonlocal left
                if (left := left - 1) <= 0:
                    raise Crash
                return call(*arguments, **options)

            return run

        if step:
            steps = {name: fatal(getattr(os, name)) for name in ("write", "fsync", "link", "rename", "unlink", "mkdir")}
            with pytest.MonkeyPatch.context() as patch:
                with_file_calls(patch, types.SimpleNamespace(**vars(os) | steps))
                try:
                    return action()
                except Crash:
                    pass
            self.each_has_one_fate()
        return action()

    def give_back(self, copy, dead=False):
        copy.failed += 1
        is_dead = dead or copy.failed == 5
        copy.place = "withdrawn" if copy.mark else "dead" if is_dead else "new"

    def unread(self, agent):
        """Looking ends the leases that have run out, and withdraws what has expired."""
        own = [copy for copy in self.copies if copy.holder == agent]
        for copy in own:
            if copy.place == "leased" and copy.deadline <= self.clock.now:
                self.give_back(copy)
            if copy.place == "new" and self.clock.now > copy.expires:
                copy.place = "withdrawn"
        return [copy for copy in own if copy.place == "new"]

    @rule(to=st.lists(agents, min_size=1, max_size=2, unique=True), expires=st.sampled_from([None, 50]), crash=crashes)
    def send(self, to, expires, crash):
        key = f"k{len(self.asked)}"
        sent = self.crashing(
            crash, lambda: self.ann.send(to, key, thread="t", kind="question", request=True, expires=expires, key=key)
        )
        self.asked.append([Copy(sent.id, agent, self.clock.now + (expires or 1e9)) for agent in sent.to])
        self.copies += self.asked[-1]

    @initialize()
    def begin_with_work_in_hand(self):
        for agent in AGENTS:
            self.send([agent], None, 0)
            self.lease(agent, "keep")

    def leased(self):
        return [copy for copy in self.copies if copy.place == "leased"]

    @precondition(leased)
    @rule(pick=picks, dead=st.booleans())
    def nack(self, pick, dead):
        copy = self.leased()[pick % len(self.leased())]
        self.app.mailbox(copy.holder).nack(copy.id, dead=dead)
        self.give_back(copy, dead)

    @rule(seconds=st.sampled_from([11, 51]))
    def wait(self, seconds):
        self.clock.now += seconds
        for agent in AGENTS:
            self.read(agent, "output failed")

    @rule(agent=agents, ending=st.sampled_from(["shown", "output failed", "killed"]))
    def read(self, agent, ending):
        expected, reader = self.unread(agent), Reader(self.app.mailbox(agent)._caller.inbox())
        shown = [mail.id for mail in draining.drain(reader, 0).mail if "cancels" not in mail.header]
        assert sorted(shown) == sorted(copy.id for copy in expected), "withdrawn mail was shown, or other mail lost"
        if ending == "shown":
            reader.shown()
            for copy in expected:
                copy.place = "cur"
        if ending == "killed" and reader._lock:
            reader._lock.release()
            reader = Reader(reader.inbox)
            reader.unread()
        reader.__exit__()

    @rule(agent=agents, then=st.sampled_from(["keep", "keep", "nack", "dead"]))
    def lease(self, agent, then):
        copy, mailbox = next(iter(self.unread(agent)), None), self.app.mailbox(agent)
        mail = mailbox.recv(lease=10, kind="question")
        assert (mail and mail.id) == (copy and copy.id)
        if copy and then == "keep":
            copy.place, copy.deadline = "leased", self.clock.now + 10
        elif copy:
            mailbox.nack(copy.id, dead=then == "dead")
            self.give_back(copy, then == "dead")

    @rule(agent=agents)
    def retry_dead_letters(self, agent):
        dead_letters.retry_all(self.app.mailbox(agent)._caller.inbox())
        for copy in self.copies:
            if (copy.holder, copy.place) == (agent, "dead"):
                copy.place, copy.failed = "withdrawn" if copy.mark else "new", 0

    def in_hand(self):
        return [copy for copy in self.copies if copy.place in ("leased", "cur")]

    @precondition(in_hand)
    @rule(pick=picks, outcome=st.sampled_from(["", "progress", "declined"]))
    def reply(self, pick, outcome):
        copy = self.in_hand()[pick % len(self.in_hand())]
        if outcome and self.fate(copy) != "open":
            with pytest.raises(amq.AmqError, match="no longer open"):
                self.app.mailbox(copy.holder).reply(copy.id, "said", outcome=outcome)
            return
        self.app.mailbox(copy.holder).reply(copy.id, "said", outcome=outcome)
        if outcome == "progress":
            copy.deadline = float("inf") if copy.place == "cur" else self.clock.now + 300
            return
        copy.place = "cur"
        if self.clock.now <= copy.expires:
            copy.reply = copy.reply or outcome or "answered"

    def release(self, copy, mark):
        if self.clock.now <= copy.expires:
            copy.mark = copy.mark or mark
        copy.place = "withdrawn" if copy.place == "new" else copy.place

    @rule(pick=picks, crash=crashes)
    def cancel(self, pick, crash):
        copies = self.asked[pick % len(self.asked)]
        if self.clock.now > copies[0].expires:
            return
        left = [copy.last for copy in copies if self.fate(copy.last) not in ("answered", "declined")]
        if not left:
            with pytest.raises(amq.AmqError, match="has been answered"):
                self.ann.cancel(copies[0].id)
            return
        withdrawn = self.crashing(crash, lambda: self.ann.cancel(copies[0].id))
        for copy in left:
            self.release(copy, "cancelled")
        assert withdrawn == {copy.holder: copy.place in ("withdrawn", "dead") for copy in left}

    @rule(pick=picks, to=agents, by_sender=st.booleans(), crash=crashes)
    def forward(self, pick, to, by_sender, crash):
        copies = self.asked[pick % len(self.asked)]
        ends = list({id(copy.last): copy.last for copy in copies}.values())
        if any(to in (copy.holder, copy.last.holder) for copy in copies) or (by_sender and len(ends) > 1):
            return
        copy = ends[pick % len(ends)]
        if not by_sender and copy.place in ("dead", "withdrawn"):
            return
        actor, named = (self.ann, copies[0].id) if by_sender else (self.app.mailbox(copy.holder), copy.id)
        if self.fate(copy) not in ("open", "declined", "failed"):
            with pytest.raises(amq.AmqError, match="no longer open"):
                actor.forward(named, to)
            return
        sent = self.crashing(crash, lambda: actor.forward(named, to))
        self.release(copy, "forwarded")
        copy.place = "cur" if copy.place == "leased" and not by_sender else copy.place
        copy.passed_to = Copy(sent.id, to, copy.expires)
        self.copies.append(copy.passed_to)

    def each_has_one_fate(self):
        for copies in self.asked:
            rows = self.ann.recipients(copies[0].id)
            assert [row["handle"] for row in rows] == [copy.holder for copy in copies]
            assert all(row["request"] in FATES for row in rows)

    @invariant()
    def the_asker_sees_the_fates_of_the_model(self):
        for copies in self.asked:
            for copy, row in zip(copies, self.ann.recipients(copies[0].id), strict=True):
                end = row.get("forwarded", row)
                assert (row["request"], end["handle"]) == (self.fate(copy), copy.last.holder)
                assert end["request"] == self.fate(copy.last)
        still_open = [c[0].id for c in self.asked if any(self.fate(copy.last) == "open" for copy in c)]
        assert [row["id"] for row in self.ann.overview()["requests"]] == sorted(still_open)

    @invariant()
    def each_copy_is_in_exactly_the_place_of_the_model(self):
        places = {"new": "new", "held": "leased", "cur": "cur", "withdrawn": "withdrawn"}
        for copy in self.copies:
            found = [
                place
                for box, place in places.items()
                for name in self.app.files(copy.holder, f"inbox/{box}")
                if name.startswith(copy.id)
            ]
            assert found == ([] if copy.place == "dead" else [copy.place])


def test_requests_agree_with_the_model(home, monkeypatch):
    class Clock:
        now = time.time()
        ticks = itertools.count()

    monkeypatch.setattr(time, "time", lambda: Clock.now)
    monkeypatch.setattr(time, "time_ns", lambda: int(Clock.now * 1e9) + 1000 * next(Clock.ticks))
    paths = (home / str(n) for n in itertools.count())
    run_state_machine_as_test(
        lambda: Requests(next(paths), Clock), settings=settings(max_examples=HISTORIES, stateful_step_count=30)
    )
