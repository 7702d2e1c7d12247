import fcntl
import json
import subprocess

import pytest
from support import letter, linux_only


def envelope(app, name="d", box="new", content=None, **fields):
    header = {
        "schema": "amq/dlq/v1", "id": name, "original_id": "m", "original_file": "m.md",
        "failure_reason": "parse_error", "failure_time": "2026-01-01T10:00:00Z", "retry_count": 0,
    }  # fmt: skip
    path = app.box("bob", f"dlq/{box}") / f"{name}.md"
    path.write_bytes(f"---\n{json.dumps(header | fields)}\n---\n".encode() + (content or letter("m")))
    return path


def states(app):
    return [(row["box"], row["retry_state"], row["retry_count"]) for row in app.json("dlq list --me bob")]


def test_a_retry_delivers_the_same_bytes_once_even_when_raced(app):
    content = letter("m", body="a\r\nb\r\n")
    envelope(app, content=content, extra="kept")
    racers = [app.start("dlq retry --me bob --id d --json") for _ in range(4)]
    assert sorted(next(iter(app.finish(racer).json)) for racer in racers) == ["already_delivered"] * 3 + ["retried"]
    assert ((app.box("bob") / "m.md").read_bytes(), app.files("bob", "inbox/tmp")) == (content, [])
    assert states(app) == [("cur", "delivered", 1)]
    assert b'"extra": "kept"' in (app.box("bob", "dlq/cur") / "d.md").read_bytes()


@pytest.mark.parametrize(
    ("fields", "state"),
    [({}, "ready"), ({"retry_count": 1}, "indeterminate"), ({"retry_count": 1, "retry_pending": True}, "pending"),
     ({"retry_count": 2, "retry_delivered": True}, "delivered"),
     ({"retry_state": "pending", "retry_count": 1}, None),
     ({"retry_state": "delivered", "retry_delivered": True}, None),
     ({"retry_count": 1, "retry_pending": True, "retry_delivered": True}, None), ({"retry_count": "1"}, None),
     ({"retry_state": "odd", "retry_count": 1}, None)],
)  # fmt: skip
def test_the_retry_state_is_derived_or_found_corrupt(app, fields, state):
    envelope(app, **fields)
    result = app.run("dlq list --me bob --json")
    assert ([row["retry_state"] for row in result.json], "skipped" in result.err) == ([state] * bool(state), not state)


@pytest.mark.parametrize("place", ["inbox/new", "inbox/cur", "inbox/tmp", "held"])
def test_an_interrupted_retry_is_finished_without_a_second_copy(app, place):
    envelope(app, box="cur", retry_count=1, retry_pending=True)
    app.put("m", box="inbox/new" if place == "held" else place)
    if place == "held":
        app.mailbox("bob").recv()
    assert app.json("dlq retry --me bob --id d") == {"already_delivered": "d", "audit_finalized": True}
    assert (len(app.files("bob", "inbox")), app.files("bob", "inbox/tmp")) == (1, [])
    assert states(app) == [("cur", "delivered", 1)]


def test_a_retry_is_refused_while_the_message_is_held(app):
    envelope(app)
    app.put("m")
    app.mailbox("bob").recv()
    assert "already in the inbox" in app.run("dlq retry --me bob --id d --force", status=1).err
    assert (states(app), app.files("bob", "inbox/tmp")) == ([("new", "ready", 0)], [])


@pytest.mark.parametrize("file", ["../../x.md", ".hidden.md", "m", ""])
def test_an_envelope_cannot_name_a_file_outside_the_inbox(app, file):
    envelope(app, original_file=file)
    assert app.run("dlq retry --me bob --all --json", status=1).json["skipped"] == ["d.md"]
    assert app.files("bob", "inbox") == []


def test_cur_is_the_truth_when_a_name_is_in_both_boxes(app):
    envelope(app)
    envelope(app, box="cur", retry_count=1, retry_delivered=True)
    assert states(app) == [("cur", "delivered", 1)]
    assert "already_delivered" in app.json("dlq retry --me bob --id d")
    assert app.files("bob", "dlq/new") == app.files("bob") == []


@linux_only  # For /dev/full.
def test_read_marks_a_dead_letter_only_once_it_is_shown(app):
    envelope(app, content=b"junk\n")
    app.sh("amq dlq read --me bob --id d >/dev/full", status=1)
    assert states(app) == [("new", "ready", 0)]
    assert "junk" in app.run("dlq read --me bob --id d").out
    assert states(app) == [("cur", "ready", 0)]
    app.run("dlq read --me bob --id nope", status=3)
    assert app.files("bob", "dlq/locks") == ["d.md.lock"]


def test_the_envelope_lock_is_the_one_that_go_amq_takes(app):
    envelope(app)
    app.box("bob", "dlq/locks").mkdir()
    with open(app.box("bob", "dlq/locks") / "d.md.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        purge = app.start("dlq purge --me bob --yes --json")
        with pytest.raises(subprocess.TimeoutExpired):
            purge.wait(0.3)
    assert app.finish(purge).json == {"removed": 1}


@pytest.mark.parametrize(("answer", "removed"), [(b"y\n", 1), (b" YES\r\n", 1), (b"no\n", 0), (b"", 0)])
def test_purge_asks_on_stderr_and_goes_by_the_failure_time(app, answer, removed):
    envelope(app)
    envelope(app, "recent", failure_time="2999-01-01T00:00:00Z")
    result = app.run("dlq purge --me bob --older-than 1d --json", input=answer)
    assert (result.json["removed"], "[y/N]" in result.err) == (removed, True)
    assert len(states(app)) == 2 - removed


def test_an_oversized_file_is_dead_lettered_whole(app):
    content = letter("m", body="x" * (11 << 20))
    app.put("m", content)
    assert "10 MiB" in app.json("drain --me bob")["drained"][0]["parse_error"]
    assert next(app.box("bob", "dlq/new").iterdir()).read_bytes().endswith(b"\n---\n" + content)


def test_trace_follows_a_message_through_every_leg(app):
    app.put("first")
    app.put("m", refs=["first", "gone"], **{"from": "zed"})
    app.put("answer", refs=["m"])
    app.run("drain --me bob --strict")
    app.run("dlq retry --me bob --all")
    app.mailbox("bob").recv()
    found = app.json("trace m")
    legs = {name: leg["evidence"] for name, leg in found["legs"].items()}
    assert [(e["authority"], e["box"]) for e in legs["message"]] == [("message_file", "held"), ("dlq_original", "cur")]
    assert [len(legs[name]) for name in ("route", "delivery", "dlq", "receipts", "notification")] == [1, 2, 1, 1, 0]
    assert sorted((e["relation"]["relation"], e["relation"]["message_id"]) for e in legs["thread"]) == [
        ("referenced_by_target", "first"), ("references_target", "answer"),
        ("target_references", "first"), ("target_references", "gone"),
    ]  # fmt: skip
    assert found["status"] == "found"
    assert "zed -> bob" in app.run("trace m").out


def test_trace_of_an_unparsable_file_is_partial(app):
    app.put("bad", b"junk")
    found = app.run("trace --json bad").json
    assert (found["status"], found["legs"]["delivery"]["evidence"][0]["authority"]) == ("partial", "filesystem")
    assert app.run("trace nope --json", status=3).json["status"] == "not_found"


def _dead_request(app):
    id = app.send(request=True)
    app.mailbox("bob").nack(app.mailbox("bob").recv().id, "it always fails", dead=True)
    return id


def test_a_retry_says_so_if_nobody_will_read_the_message(app):
    cancelled = _dead_request(app)
    app.mailbox("ann").cancel(cancelled)
    assert "was not delivered again" in app.run(f"dlq retry --me bob --id {cancelled}").out
    envelope(app, content=letter("m", expires="2020-01-01T00:00:00Z"))
    result = app.json("dlq retry --me bob --all")
    assert (result["retried"], result["withdrawn"], result["count"]) == ([], ["d"], 0)
    assert app.mailbox("bob").recv(timeout=0) is None


def test_one_dead_letter_can_be_purged_by_its_id(app):
    first, second = _dead_request(app), _dead_request(app)
    for words, status in ((["--id", ""], 2), (["--id", "nothing"], 3), (["--id", first, "--older-than", "1d"], 2)):
        app.run("dlq purge --me bob --yes", *words, status=status)
    assert app.json(f"dlq purge --me bob --yes --id {first[-8:]}") == {"removed": 1}
    assert [row["original_id"] for row in app.json("dlq list --me bob")] == [second]
