"""The library against a simple model of a mailbox, under any order of calls."""

import itertools
import time
from dataclasses import dataclass

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule, run_state_machine_as_test
from support import Project

import amq
from amq.admin import archive, restoring
from amq.mail import dead_letters
from amq.mail.receive import draining
from amq.mail.receive.reader import Reader

pytestmark = pytest.mark.slow

WORKERS = st.sampled_from([0, 1])


@dataclass
class Mail:
    id: str
    body: str
    urgent: bool
    state: str = "queued"
    failed: int = 0
    forgiven: int = 0
    lease: tuple | None = None  # The latest: its worker, and a token that no other lease has.
    deadline: float = 0
    lapsed: bool = False  # The latest lease ran out, and nobody has taken the message since.


class Mailboxes(RuleBasedStateMachine):
    def __init__(self, path, clock):
        super().__init__()
        self.app, self.clock = Project(path).init("ann", "bob"), clock
        self.ann, self.workers = self.app.mailbox("ann"), [self.app.mailbox("bob") for _ in range(2)]
        self.inbox = self.workers[0]._caller.inbox()
        self.mail, self.keys, self.leases = [], {}, {}

    def fail(self, mail, dead=False):
        mail.failed += 1
        mail.state = "dead" if dead or mail.failed - mail.forgiven == 5 else "queued"

    def unread(self):
        """Looking for mail ends the leases that have run out."""
        for mail in self.mail:
            if mail.state == "held" and mail.deadline <= self.clock.now:
                self.fail(mail)
                mail.lapsed = mail.state == "queued"
        return [mail for mail in self.mail if mail.state == "queued"]

    @rule(body=st.sampled_from(["a", "b"]), urgent=st.booleans(), key=st.sampled_from(["", "", "k", "l"]))
    def send(self, body, urgent, key):
        first = self.keys.get(key)
        options = {"key": key, "priority": "urgent" * urgent}
        if first and (first.body, first.urgent) != (body, urgent):
            with pytest.raises(amq.AmqError, match="another message"):
                self.ann.send("bob", body, **options)
            return
        sent = self.ann.send("bob", body, **options)
        assert sent.replayed == bool(first) and (not first or first.id == sent.id)
        if not first:
            self.mail.append(Mail(sent.id, body, urgent))
            self.keys |= {key: self.mail[-1]} if key else {}

    @rule(worker=WORKERS, seconds=st.sampled_from([10, 100]))
    def recv(self, worker, seconds):
        mail = min(self.unread(), key=lambda mail: not mail.urgent, default=None)
        message = self.workers[worker].recv(lease=seconds)
        assert (message and (message.id, message.body, message.attempt)) == (
            mail and (mail.id, f"{mail.body}\n", mail.failed + 1)
        )
        if mail:
            mail.state, mail.deadline, mail.lapsed = "held", self.clock.now + seconds, False
            mail.lease = self.leases[worker, mail.id] = (worker, object())

    @rule(seconds=st.sampled_from([11, 101]))
    def wait(self, seconds):
        self.clock.now += seconds

    @precondition(lambda self: self.leases)
    @rule(data=st.data(), call=st.sampled_from(["ack", "nack", "nack", "dead", "renew"]))
    def use_a_lease(self, data, call):
        worker, id = list(self.leases)[data.draw(st.integers(0, len(self.leases) - 1))]
        mail, bob = next(mail for mail in self.mail if mail.id == id), self.workers[worker]
        action = {"dead": lambda id: bob.nack(id, dead=True), "renew": lambda id: bob.renew(id, 50)}.get(call)
        action = action or getattr(bob, call)
        latest = mail.lease == self.leases[worker, id]
        if latest and (mail.state == "held" or mail.lapsed):
            action(id)
            mail.failed, mail.lapsed = mail.failed - mail.lapsed, False
            if call in ("nack", "dead"):
                self.fail(mail, call == "dead")
            else:
                mail.state, mail.deadline = "done" if call == "ack" else "held", self.clock.now + 50
            mail.lease = None if call in ("nack", "dead") else mail.lease
        elif latest and (mail.state, call) == ("done", "ack"):
            action(id)
        else:
            with pytest.raises(amq.LeaseError):
                action(id)

    @rule(limit=st.sampled_from([1, 0]), ending=st.sampled_from(["shown", "output failed", "killed"]))
    def drain(self, limit, ending):
        expected = sorted(self.unread(), key=lambda mail: mail.id)[: limit or None]
        reader = Reader(self.inbox)
        assert {message.id for message in draining.drain(reader, limit).mail} == {mail.id for mail in expected}
        if ending == "shown":
            reader.shown()
            for mail in expected:
                mail.state, mail.lease, mail.lapsed = "done", None, False
        if ending == "killed" and reader._lock:
            reader._lock.release()
        else:
            reader.__exit__()

    @rule()
    def retry_dead_letters(self):
        dead = [mail for mail in self.mail if mail.state == "dead"]
        result = dead_letters.retry_all(self.inbox)
        assert (len(result.retried), result.skipped) == (len(dead), [])
        for mail in dead:
            mail.state, mail.lease, mail.forgiven = "queued", None, mail.failed

    @rule()
    def archive_and_restore(self):
        plan = archive.Plan(self.inbox.root, 0)
        assert sorted(plan.read.get("bob", [])) == sorted(f"{m.id}.md" for m in self.mail if m.state == "done")
        restoring.restore(self.inbox.root, archive.store(plan))

    @invariant()
    def the_sender_sees_the_state_of_the_model(self):
        for mail in self.mail:
            expired = mail.state == "held" and mail.deadline <= self.clock.now
            assert self.ann.status(mail.id) == {"bob": "queued" if expired else mail.state}

    @invariant()
    def each_message_is_in_one_place_and_has_a_receipt_once_done(self):
        files = [
            name.partition(".md")[0] for box in ("new", "held", "cur") for name in self.app.files("bob", f"inbox/{box}")
        ]
        assert sorted(files) == sorted(mail.id for mail in self.mail if mail.state != "dead")
        receipts = [name.partition("__")[0] for name in self.app.files("bob", "receipts") if "drained" in name]
        assert receipts == sorted(mail.id for mail in self.mail if mail.state == "done")


def test_the_library_agrees_with_the_model(home, monkeypatch):
    class Clock:
        now = time.time()

    monkeypatch.setattr(time, "time", lambda: Clock.now)
    paths = (home / str(n) for n in itertools.count())
    run_state_machine_as_test(
        lambda: Mailboxes(next(paths), Clock), settings=settings(max_examples=120, stateful_step_count=40)
    )
