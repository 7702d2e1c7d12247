import collections
import itertools
import json
import random
import sys
import threading
import time

import pytest
from support import letter, linux_only

import amq
from amq.base import clock


def lease(app, duration="1h"):
    [message] = app.json(f"recv --me bob --lease {duration} --limit 1")["messages"]
    return message


def state(app, id):
    return app.json(f"status {id} --me ann")["recipients"][0]["state"]


def test_a_lease_holds_mail_until_it_is_acked(app):
    id = app.send()
    assert state(app, id) == "queued"
    command = app.run("recv --me bob --lease 1h").out.split("`")[1]
    assert (state(app, id), app.json("recv --me bob")["count"], app.files("bob", "receipts")) == ("held", 0, [])
    app.sh(command)
    assert app.json(f"ack {id[-8:]} --me bob")["acked"] == [{"id": id, "outcome": "repeated"}]
    assert (state(app, id), len(app.files("bob", "receipts"))) == ("done", 1)


@pytest.mark.parametrize("looker", ["recv --wait", "watch", "monitor"])
def test_a_waiter_wakes_for_an_expired_lease(app, looker):
    id = app.send()
    lease(app, "300ms")
    assert id in app.run(f"{looker} --me bob --json").out


@pytest.mark.parametrize("ending", ["expiry", "nack"])
def test_the_fifth_failure_is_a_dead_letter_and_a_retry_gets_five_more(app, ending):
    id = app.send()
    for attempt in range(1, 6):
        assert lease(app, "1ms" if ending == "expiry" else "1h")["attempt"] == attempt
        if ending == "nack":
            assert app.json(f"nack {id} --me bob --reason flaky")["state"] == ("dead" if attempt == 5 else "queued")
    assert app.json("recv --me bob")["count"] == 0
    [letter] = app.json("dlq list --me bob")
    assert (letter["failure_reason"], state(app, id)) == ("max_attempts", "dead")
    assert ("flaky" if ending == "nack" else "expired") in letter["failure_detail"]
    assert "dead letter" in app.run(f"ack {id[-8:]} --me bob", status=1).err
    app.json(f"dlq retry --me bob --id {id[-8:]}")
    bob = app.mailbox("bob")
    for attempt in range(6, 11):
        assert (state(app, id), bob.recv().attempt) == ("queued", attempt)
        app.run(f"ack {id} --me bob --attempt {attempt - 5}", status=1)
        bob.nack(id)
    assert state(app, id) == "dead"


def test_nack_dead_skips_the_retries(app):
    id = app.send()
    lease(app)
    app.json(f"nack --dead --me bob {id}")
    assert [row["failure_reason"] for row in app.json("dlq list --me bob")] == ["rejected"]


@linux_only  # For /dev/full.
def test_a_failed_write_is_no_attempt(app):
    app.send()
    for _ in range(6):
        app.sh("amq recv --me bob --lease 1h >/dev/full", status=1)
    assert lease(app)["attempt"] == 1


def test_a_worker_can_ack_while_recv_is_still_writing(app):
    first = app.send()
    app.send("x" * 300_000)
    reader = app.start("recv --me bob --lease 1h --json")
    reader.stdout.read(1)
    app.json(f"ack {first} --me bob")
    reader.kill()
    reader.wait()
    assert (state(app, first), lease(app)["attempt"]) == ("done", 1)


@pytest.mark.parametrize("returned", [False, True])
def test_a_late_ack_counts_if_nobody_took_the_message(app, returned):
    id = app.send()
    lease(app, "1ms")
    if returned:
        app.run("list --me bob")
    assert "had expired" in app.run(f"ack {id} --me bob --attempt 1").out
    assert "already done" in app.run(f"ack {id} --me bob --attempt 1").out
    assert app.json("recv --me bob")["count"] == 0


@pytest.mark.parametrize("call", ["ack", "nack", "renew", "reply --body done --id"])
def test_a_lease_that_went_to_another_worker_cannot_be_used(app, call):
    id = app.send()
    lease(app, "1ms")
    lease(app)
    for happened in ("another worker has it as attempt 2", "another worker has since finished it"):
        before = app.snapshot()
        problem = app.run(f"{call} {id} --me bob --attempt 1", status=1).err
        assert ("expired at" in problem, happened in problem, app.snapshot() == before) == (True, True, True)
        app.json(f"ack {id} --me bob --attempt 2")


def test_one_bad_id_refuses_the_whole_ack(app):
    first, second = app.send(), app.send()
    lease(app)
    assert app.run(f"ack {first} {second} --me bob --json", status=1).json["error"]["code"] == "lease_lost"
    assert state(app, first) == "held"


def test_renew_moves_the_deadline(app):
    id = app.send()
    before = lease(app, "1ms")["lease_expires"]
    assert app.json(f"renew {id} --me bob --lease 1d")["lease_expires"][:10] > before[:10]
    assert app.json("recv --me bob")["count"] == 0


@pytest.mark.parametrize("duration", ["1h", "1ms"])
def test_a_reply_acks(app, duration):
    id = app.send()
    lease(app, duration)
    app.run("list --me bob")
    assert app.json(f"reply --me bob --id {id[-8:]} --body done")["acked"] is True
    assert state(app, id) == "done"


def test_the_loop_acks_as_it_moves_on_and_gives_back_on_an_exception(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    ids = [ann.send("bob", body).id for body in ("ack", "reply", "nack", "boom")]
    with pytest.raises(ZeroDivisionError):
        for message in bob.messages(timeout=0):
            if message.body == "reply\n":
                bob.reply(message.id, "done")
            elif message.body == "nack\n":
                bob.nack(message.id, dead=True)
                bob.reply(ids[0], "an earlier one")
            elif message.body == "boom\n":
                bob.renew(message.id, 60)
                raise ZeroDivisionError
    assert [ann.status(id)["bob"] for id in ids] == ["done", "done", "dead", "queued"]
    assert bob.recv().attempt == 2


def test_a_thread_cannot_ack_the_lease_that_another_thread_took_over(app):
    id, bob = app.send(), app.mailbox("bob")
    bob.recv(lease=0.001)
    other = threading.Thread(target=bob.recv, args=(20,))
    other.start()
    other.join()
    with pytest.raises(amq.LeaseError, match="attempt 2"):
        bob.ack(id)
    with pytest.raises(amq.LeaseError, match="attempt 2"):
        bob.reply(id[-8:], "done")


def test_a_thread_that_gave_its_lease_back_can_end_the_next_one(app):
    id, bob = app.send(), app.mailbox("bob")
    bob.nack(bob.recv().id)
    other = threading.Thread(target=bob.recv)
    other.start()
    other.join()
    bob.ack(id)
    assert app.mailbox("ann").status(id) == {"bob": "done"}


def test_a_server_ends_its_latest_lease_on_any_thread(app):
    id, bob = app.send(), app.mailbox("bob")._for_a_server()
    bob.recv(lease=0.001)
    other = threading.Thread(target=bob.recv, args=(20,))
    other.start()
    other.join()
    bob.reply(id, "done")
    assert app.mailbox("ann").status(id) == {"bob": "done"}


WORKER = """
import amq, json, os, sys, time
bob = amq.Mailbox("bob")
def log(*event):
    os.write(1, json.dumps([*event, time.time()]).encode() + b"\\n")
while job := bob.recv(timeout=None, lease=0.5):
    log("took", job.id, job.attempt, job.lease_expires)
    if job.body == "poison\\n":
        os.kill(os.getpid(), 9)
    time.sleep(0.004)
    try:
        bob.ack(job.id)
        log("acked", job.id, job.attempt, None)
    except amq.LeaseError:
        pass
"""


@pytest.mark.slow
def test_four_workers_share_a_thousand_jobs_while_they_are_killed(app):
    ann, chance = app.mailbox("ann"), random.Random(4)
    poison = ann.send("bob", "poison").id
    jobs = {ann.send("bob", f"job {n}").id for n in range(999)}
    with open(app.path / "log", "ab") as log:
        workers = [app.popen([sys.executable, "-c", WORKER], stdout=log) for _ in range(4)]
        deadline, kills = time.monotonic() + 120, 0
        while len(app.files("bob", "inbox/cur")) + len(app.files("bob", "dlq/new")) < 1000:
            assert time.monotonic() < deadline
            time.sleep(chance.uniform(0.005, 0.03))
            if len(app.files("bob", "inbox/cur")) > 30 * (kills + 1):  # By progress, to suit any machine.
                chance.choice(workers[:2]).kill()
                kills += 1
            workers = [w for w in workers if w.poll() is None]
            workers += [app.popen([sys.executable, "-c", WORKER], stdout=log) for _ in range(4 - len(workers))]
    states = {id: ann.status(id)["bob"] for id in (*jobs, poison)}
    assert set(states.values()) == {"done", "dead"} and states[poison] == "dead"
    leases, acks = collections.defaultdict(list), collections.Counter()
    for event, id, attempt, expires, at in map(json.loads, (app.path / "log").read_text().splitlines()):
        acks[id] += event == "acked"
        if event == "took":
            leases[id].append((attempt, clock.instant(expires) / 1e9, at))
    assert max(acks.values()) == 1
    assert sum(len(leases[id]) > 1 for id in jobs) > 0  # The kills did hit work in progress.
    for taken in map(sorted, leases.values()):
        for (attempt, expires, _), (later, _, at) in itertools.pairwise(taken):
            assert later > attempt and at >= expires


def test_several_leases_are_acked_in_one_call(app):
    ids = [app.send(), app.send()]
    app.run("recv --me bob --lease 1m")
    app.run("ack --me bob", *ids)
    assert len(app.files("bob", "inbox/cur")) == 2


def test_a_name_too_long_for_a_lease_stays_unread(app):
    app.put("m" * 250, letter("long"))
    assert "too long a name" in app.run("recv --me bob --lease 1m", status=None).err
    assert len(app.files("bob")) == 1
