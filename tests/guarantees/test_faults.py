"""Each operation, under an error at every step, a power cut after every step, and a second fault while recovering."""

import errno
import json
import os
import random
import re
import types
from concurrent.futures import ThreadPoolExecutor

import pytest
from disk import Disk, capture, lay_out
from support import with_file_calls

import amq
from amq import cli
from amq.mail.mailbox import boxes
from amq.queue import presence
from amq.toolkit import output

pytestmark = pytest.mark.slow

BODY = "the-whole-body"
FAULTS = [
    pytest.param(errno.ENOSPC, False, id="full once"),
    pytest.param(errno.ENOSPC, True, id="stays full", marks=pytest.mark.release),
    pytest.param(errno.EIO, False, id="I/O error", marks=pytest.mark.release),
]


class Case:
    """`line` runs under a fault. Recovery is running it `again`, if that is safe, and then reading all mail."""

    again = False
    failed_again = False  # So the mail was read although `line` has never run to its end.
    readers = ("bob",)

    def __init__(self, app):
        self.app = app
        self.prepare()

    def prepare(self):
        pass

    def check(self, said, shown):
        """`said` is what `line` printed before the fault; `shown` has the messages of every recovery."""
        [id] = {m["id"] for m in shown["bob"]} or [None]
        assert all(m.get("body") == f"{BODY}\n" for messages in shown.values() for m in messages), "torn mail"
        return id


class Send(Case):
    line = f"send --me ann --to bob --body {BODY}"

    def check(self, said, shown):
        id = super().check(said, shown)
        if said.startswith("Sent"):
            assert all([m["id"] for m in shown[me][:1]] == [said.split()[1]] for me in self.readers), "lost mail"
        if "nothing was sent" in said:
            assert not any(shown.values())
        if told := re.search(r"was delivered to ([a-z, ]+?)(?: but|, but)", said):
            assert {me for me in self.readers if shown[me]} <= set(told[1].split(", "))
        return id


class SendToMany(Send):
    line = f"send --me ann --to bob,cy,zed --thread t --allow-unknown --body {BODY}"  # zed has no mailbox yet.
    readers = ("bob", "cy", "zed")


class SendWithKey(Send):
    line = f"send --me ann --to bob,cy --thread t --key k --body {BODY}"
    readers = ("bob", "cy")
    again = True

    def check(self, said, shown):
        id = super().check(said.replace("nothing was sent", "").replace("was delivered", ""), shown)
        assert [self.app.files(me, "inbox/cur") for me in self.readers] == [[f"{id}.md"]] * 2


class SendWithAttachment(Send):
    line = f"{Send.line} --attach .amqrc"

    def check(self, said, shown):
        if id := super().check(said, shown):
            [path] = self.app.mailbox("bob").save(id, self.app.path / "out")
            os.unlink(path)


def names(said, id):
    """Whether the text of `recv` or `drain` has that message."""
    return any(line.startswith(f"{id} ") or line == f"ID: {id}" for line in said.splitlines())


class Receive(Case):
    line = "recv --me bob"

    def prepare(self):
        self.ids = [self.app.put(name, body=f"{BODY}\n").stem for name in ("first", "second")]

    def check(self, said, shown):
        for id in self.ids:
            assert names(said, id) or f'"{id}"' in said or id in [m["id"] for m in shown["bob"]], "lost mail"
        assert self.app.files("bob", "inbox/cur") == [f"{id}.md" for id in self.ids], "lost mail"
        assert self.app.files("bob", "dlq") == []


class Drain(Receive):
    line = "drain --me bob --json --include-body"


class Lease(Receive):
    line = "recv --me bob --lease 1h"

    def check(self, said, shown):
        super().check("", shown)  # Nobody acks, so all of it must come again.


class Ack(Case):
    line = "ack m --me bob"

    def prepare(self):
        self.app.put("m", body=f"{BODY}\n")
        self.app.mailbox("bob").recv()

    def check(self, said, shown):
        super().check(said, shown)
        assert self.app.files("bob", "inbox/cur") == ["m.md"], "lost mail"


class Nack(Ack):
    line = "nack m --me bob"

    def check(self, said, shown):
        assert Case.check(self, said, shown) == "m", "lost mail"


class NackDead(Ack):
    line = "nack m --me bob --dead"

    def check(self, said, shown):
        letters = [path.read_bytes() for path in self.app.box("bob", "dlq/new").iterdir()]
        assert all(letter.endswith(f"{BODY}\n".encode()) for letter in letters), "torn dead letter"
        assert letters or (super(Ack, self).check(said, shown) == "m" and "Dead-lettered" not in said), "lost mail"


class DeadLetter(Receive):
    def prepare(self):
        super().prepare()
        self.app.put("bad", b"junk\n")

    def check(self, said, shown):
        letters = [path.read_bytes() for path in self.app.box("bob", "dlq/new").iterdir()]
        assert letters and all(letter.endswith(b"\n---\njunk\n") for letter in letters), "lost or torn dead letter"
        assert self.app.files("bob", "inbox/cur") == ["first.md", "second.md"]


class Retry(Ack):
    line = "dlq retry --me bob --id m"
    again = True

    def prepare(self):
        super().prepare()
        self.app.mailbox("bob").nack("m", dead=True)

    def check(self, said, shown):
        assert Case.check(self, said, shown) == "m", "lost mail"
        assert (self.app.files("bob", "inbox/cur"), self.app.files("bob")) == (["m.md"], [])


class Archive(Case):
    line = "archive --older-than 0 --yes"

    def prepare(self):
        bob = self.app.mailbox("bob")
        self.id = self.app.send(BODY, attach=self.app.path / ".amqrc")
        bob.ack(bob.recv().id)
        self.before = {path: data for path, data in capture(self.app.root).items() if "presence" not in path}

    def check(self, said, shown):
        if self.app.files("bob", "inbox/cur"):
            os.unlink(self.app.mailbox("bob").save(self.id, self.app.path / "out")[0])
        for file in self.app.root.glob("meta/archive/*.tar"):
            assert cli.run(["archive", "restore", str(file)]) == 0, "lost mail"
        assert capture(self.app.root).items() >= self.before.items(), "lost mail"


class Cancel(Case):
    """bob has yet to read it, and cy has. Once it has said so, a cancel holds without being run again."""

    readers = ("bob", "cy")

    def prepare(self):
        self.id = self.app.send(BODY, "bob,cy", thread="t", request=True)
        self.app.mailbox("cy").ack(self.app.mailbox("cy").recv().id)
        self.line = f"cancel {self.id} --me ann"

    def check(self, said, shown):
        read_by_bob = {m["id"] for m in shown["bob"]}
        if self.failed_again and not said.startswith("Cancelled") and self.id in read_by_bob:
            assert len(read_by_bob) == 2, "no notice, or two"
            assert {row["request"] for row in self.app.mailbox("ann").recipients(self.id)} == {"cancelled"}
            return
        assert self.app.files("bob", "inbox/cur") + self.app.files("bob", "inbox/withdrawn") == [f"{self.id}.md"]
        if said.startswith("Cancelled") or self.again:
            assert not shown["bob"], "withdrawn mail was shown"
            assert len({m["id"] for m in shown["cy"]}) == 1, "no notice, or two"
            assert {row["request"] for row in self.app.mailbox("ann").recipients(self.id)} == {"cancelled"}


class CancelAgain(Cancel):
    again = True


class Forward(Case):
    """Whatever happens, someone still has the request."""

    readers, by = ("bob", "cy"), "bob"

    def prepare(self):
        self.id = self.app.send(BODY, request=True, attach=self.app.path / ".amqrc")
        self.app.mailbox("bob").recv() if self.by == "bob" else None
        self.line = f"forward {self.id} --me {self.by} --to cy"

    def check(self, said, shown):
        [row], copies = self.app.mailbox("ann").recipients(self.id), {m["id"] for m in shown["cy"]}
        assert all(m["body"] == f"{BODY}\n" for m in shown["cy"]), "torn mail"
        if said.startswith("Forwarded") or self.again:
            assert row["request"] == "forwarded"
        if row["request"] == "forwarded":
            assert len(copies) == 1 and row["forwarded"]["state"] == "done", "lost mail"
            os.unlink(self.app.mailbox("cy").save(copies.pop(), self.app.path / "out")[0])
        else:
            assert row["request"] == "open" and shown["bob"], "lost mail"


class ForwardAgainAsSender(Forward):
    again, by = True, "ann"


class Replace(Case):
    line = f"send --me ann --to bob --replaces last --body {BODY}"

    def prepare(self):
        self.old = self.app.send(BODY)

    def check(self, said, shown):
        ids = {m["id"] for m in shown["bob"]}
        assert ids, "lost mail"
        if said.startswith("Sent"):
            assert ids == {said.split()[1]}, "withdrawn mail was shown"


class Expire(Receive):
    def prepare(self):
        super().prepare()
        self.app.put("stale", body="stale\n", expires="2026-01-01T11:00:00Z")

    def check(self, said, shown):
        super().check(said, shown)
        assert not names(said, "stale") and self.app.files("bob", "inbox/withdrawn") == ["stale.md"]


class AckATodo(Ack):
    def prepare(self):
        self.app.put("m", body=f"{BODY}\n", kind="todo")
        self.app.mailbox("bob").recv()


class Progress(Nack):
    line = "reply --id m --me bob --progress --body soon"


CASES = [Send, SendToMany, SendWithKey, SendWithAttachment, Receive, Drain, Lease, Ack, Nack, NackDead, DeadLetter]
CASES += [Retry, Archive, Cancel, CancelAgain, Forward, ForwardAgainAsSender, Replace, Expire, AckATodo, Progress]


class Rig:
    def __init__(self, case, app, monkeypatch):
        monkeypatch.chdir(app.path)
        monkeypatch.setattr(output, "_write", lambda fd, data: self.disk.log.append(("print", (fd, bytes(data)))))
        self.patch, self.app, self.case = monkeypatch, app, case(app)
        self.start = capture(app.root)

    def run(self, lines, tree=None, **fault):
        """Run commands on a disk. Anything but a clean failure, such as a traceback, fails the test."""
        if tree is not None:
            lay_out(self.app.root, tree)
        self.disk = Disk(self.app.root, **fault)
        with_file_calls(self.patch, self.disk)
        self.statuses = []
        for line in lines:
            output._warned.clear()
            presence._touched.clear()
            self.status = cli.run(line.split())
            self.statuses.append(self.status)
            self.disk.log.append(("print", (0, b"\0")))
        return self.disk

    def printed(self, steps=None, streams=(1, 2)):
        prints = [detail for kind, detail in self.disk.log[:steps] if kind == "print"]
        return b"".join(data for fd in streams for to, data in prints if to == fd).decode()

    def recover(self, tree=None, **fault):
        drains = [f"drain --me {me} --json --include-body" for me in self.case.readers]
        with self.patch.context() as later:
            later.setattr(boxes.Held, "expired", lambda entry: True)
            return self.run([self.case.line] * self.case.again + drains, tree, **fault)

    def shown(self, steps=None):
        prints = [detail for kind, detail in self.disk.log[:steps] if kind == "print"]
        outputs = b"".join(data for fd, data in prints if fd != 2).split(b"\0")[self.case.again :]
        outputs += [b""] * len(self.case.readers)
        return {
            me: json.loads(out or "{}").get("drained", []) for me, out in zip(self.case.readers, outputs, strict=False)
        }

    def verify(self, said, tree=None, earlier=None):
        self.recover(tree)
        shown = self.shown()
        if earlier is None:
            assert all(len({m["id"] for m in mail}) == len(mail) for mail in shown.values()), "a repeat"
        self.case.check(said, {me: (earlier or {}).get(me, []) + mail for me, mail in shown.items()})
        assert [self.app.files(me, "inbox/held") for me in self.case.readers] == [[]] * len(self.case.readers)

    def cuts(self, steps=None):
        """Each distinct tree that a power cut could leave, with the last step at which it could."""
        trees = {}
        for step in steps or range(len(self.disk.log) + 1):
            trees |= {frozenset(tree.items()): step for tree in self.disk.power_cuts(step)}
        return [(dict(tree), step) for tree, step in sorted(trees.items(), key=lambda pair: (pair[1], len(pair[0])))]

    def survive_power_cuts(self, **fault):
        self.run([self.case.line], self.start, **fault)
        assert self.status == 0
        outcomes = [(tree, self.printed(step, [1])) for tree, step in self.cuts()]
        for tree, said in outcomes:
            self.verify(said, tree)
        return len(outcomes)


@pytest.fixture(params=CASES, ids=lambda case: case.__name__)
def rig(request, app, monkeypatch):
    return Rig(request.param, app, monkeypatch)


@pytest.mark.parametrize(("error", "stays_broken"), FAULTS)
def test_an_error_at_any_step_loses_nothing(rig, error, stays_broken, record_property):
    runs = 0
    for step in range(1, rig.run([rig.case.line], rig.start, error=error).count + 1):
        rig.run([rig.case.line], rig.start, fail_at=step, error=error, stays_broken=stays_broken)
        assert rig.status == 0 or rig.printed(streams=[2]), "a failure must say so"
        said, promised = rig.printed(), rig.printed(streams=[1])
        # What was promised in spite of the error must survive the worst power cut, too.
        worst = min(rig.disk.power_cuts(len(rig.disk.log)), key=lambda t: sum(1 + len(d or "") for d in t.values()))
        rig.verify(said)
        if promised:
            rig.verify(promised, worst)
        runs += 1
    assert runs >= 3  # The shortest case, an audit record, changes the disk three times.
    record_property("runs", runs)


def test_a_power_cut_after_any_step_loses_nothing(rig, record_property):
    runs = rig.survive_power_cuts()
    assert runs > 2
    record_property("runs", runs)


@pytest.mark.release
def test_a_second_fault_during_recovery_loses_nothing(rig, pytestconfig, record_property):
    chance, every, runs = random.Random(5), pytestconfig.getoption("--every-second-fault"), 0

    def some(items, count):
        return items if every else chance.sample(items, min(count, len(items)))

    rig.run([rig.case.line], rig.start)
    for tree, said in some([(tree, rig.printed(step, [1])) for tree, step in rig.cuts()], 6):
        steps = rig.recover(tree).count
        second_cuts = [(cut, rig.shown(step)) for cut, step in rig.cuts()]
        for cut, shown in some(second_cuts, 4):
            rig.verify(said, cut, shown)
            runs += 1
        for step in some(range(1, steps + 1), 4):
            rig.recover(tree, fail_at=step)
            rig.case.failed_again = rig.case.again and rig.statuses[0] != 0
            rig.verify(said, None, rig.shown())
            rig.case.failed_again = False
            runs += 1
    assert runs > 10
    record_property("runs", runs)


@pytest.mark.parametrize(
    ("case", "sync"),
    [
        (Send, r"/inbox/tmp/\."),
        (Send, r"/inbox/new$"),
        (SendToMany, r"/agents$"),
        (SendWithKey, r"/keys$"),
        (SendWithAttachment, r"/attachments$"),
        (Receive, r"/inbox/held$"),
        (NackDead, r"/dlq/new$"),
        (Retry, r"/inbox/tmp$"),
        (Archive, r"/archive/\."),
        (Cancel, r"/marks$"),
        (Cancel, r"/inbox/(new|withdrawn)$"),
        (Forward, r"/cy/inbox/new$"),
    ],
)
def test_the_harness_notices_one_missing_sync(app, monkeypatch, case, sync):
    rig = Rig(case, app, monkeypatch)
    with pytest.raises((AssertionError, ValueError, amq.AmqError)):
        rig.survive_power_cuts(ignores_sync=lambda path: re.search(sync, path))


def test_a_first_reader_on_a_full_disk_still_shows_good_mail(app, monkeypatch):
    rig = Rig(DeadLetter, app, monkeypatch)
    rig.run(["drain --me bob --include-body"], fail_at=1, error=errno.ENOSPC, stays_broken=True)
    assert rig.printed(streams=[1]).count(BODY) == 2
    assert ("no receipt" in rig.printed(streams=[2]), "bad.md" in app.files("bob")) == (True, True)


def test_without_hard_links_racing_readers_still_get_each_message_once(app, monkeypatch):
    def link(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    with_file_calls(monkeypatch, types.SimpleNamespace(**vars(os) | {"link": link}))
    sent = sorted(app.send(to="bob,cy", thread="t") for _ in range(60))
    with ThreadPoolExecutor(6) as pool:
        taken = pool.map(lambda _: [message.id for message in app.mailbox("bob").messages(0)], range(6))
        assert sorted(id for ids in taken for id in ids) == sent
    assert len(app.files("cy")) == len(app.files("ann", "outbox/sent")) == 60
