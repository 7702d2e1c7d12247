import resource
import shutil
import subprocess
import threading
import time

import pytest

from amq.base import clock, waiting

WAITERS = ["watch", "watch --poll", "monitor", "monitor --peek", "recv --wait"]


def settled(process):
    """Give a waiter time to start, and see that it is still waiting."""
    with pytest.raises(subprocess.TimeoutExpired):
        process.wait(0.3)
    return process


@pytest.mark.parametrize("waiter", WAITERS)
def test_a_waiter_ignores_what_is_not_mail_and_returns_for_mail(app, waiter):
    for name in (".DS_Store", ".a.md.swp", "notes.txt"):
        (app.box("bob") / name).write_text("x")
    (app.box("bob") / "folder.md").mkdir()
    process = settled(app.start(f"{waiter} --me bob --json"))
    sent = app.send()
    assert sent in app.finish(process).out


@pytest.mark.parametrize("waiter", WAITERS)
def test_a_waiter_stops_when_its_inbox_is_deleted(app, waiter):
    process = settled(app.start(f"{waiter} --me bob --timeout 0"))
    shutil.rmtree(app.box("bob", ""))
    assert "not found" in app.finish(process, status=3).err


def test_of_two_monitors_the_loser_keeps_waiting(app):
    monitors = [settled(app.start("monitor --me bob --json --limit 1")) for _ in range(2)]
    sent = {app.send()}
    threading.Event().wait(0.3)
    sent.add(app.send())
    assert {app.finish(monitor).json["drained"][0]["id"] for monitor in monitors} == sent


def test_an_event_wakes_the_waiter_without_any_rescan(tmp_path):
    flag = tmp_path / "flag"
    checks = []

    def check():
        checks.append(flag.exists())
        if len(checks) == 2:  # The watch is in place.
            flag.touch()
        return checks[-1]

    waiter = threading.Thread(target=waiting.until, args=(check, [str(tmp_path)], None), kwargs={"interval": 3600})
    waiter.daemon = True
    waiter.start()
    waiter.join(20)
    assert checks == [False, False, True]


def test_a_change_that_raises_no_event_is_seen_by_the_rescan(tmp_path):
    answers = iter([None, None, None, "found"])
    assert waiting.until(lambda: next(answers), [str(tmp_path)], None, interval=0.01) == "found"


def test_waiting_falls_back_to_polling_when_descriptors_run_out(tmp_path, monkeypatch):
    monkeypatch.setattr(waiting._Inotify, "_idle", [])
    answers = iter([None, None, "found"])
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
    try:
        result = waiting.until(lambda: next(answers), [str(tmp_path)], None, interval=3600)
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert result == "found"


def test_the_last_look_comes_after_the_deadline(tmp_path):
    answers = iter([None, None, "found"])
    assert waiting.until(lambda: next(answers), [str(tmp_path)], 0.05, events=False) == "found"


def test_a_sender_hears_of_the_receipt_in_another_project(app, infra):
    sender = app.start("send --me ann --to dave@infra --body hi --wait-for drained --json")
    infra.run("recv --me dave --wait")
    wait = app.finish(sender).json["wait"]
    assert (wait["event"], wait["stage"], wait["receipt"]["consumer"]) == ("matched", "drained", "dave")


def test_a_wait_that_times_out_leaves_the_mail_and_says_how_to_go_on(app):
    original = app.send(to="ann", me="bob")
    result = app.run(
        f"reply --me ann --id {original} --body hi --wait-for drained --wait-timeout 0.05s --json", status=4
    )
    assert result.json["wait"] == {"event": "timeout", "timeout": "50ms", "stage": "drained"}
    assert (app.files("bob"), "timed out waiting" in result.err) == ([f"{result.json['id']}.md"], True)
    app.run("drain --me bob")
    assert f"drained  {result.json['id'][-8:]}" in app.sh(result.err.split("`")[1]).out


def test_a_wait_for_drained_ends_when_the_message_dies_but_not_after_its_retry(app):
    app.put("m", **{"from": "zed"})
    waiter = settled(app.start("receipts wait --me bob --msg-id m --timeout 0"))
    app.run("drain --me bob --strict")
    assert "DLQ" in app.finish(waiter, status=4).err
    app.run("dlq retry --me bob --all")
    waiter = settled(app.start("receipts wait --me bob --msg-id m --timeout 0"))
    app.run("drain --me bob")
    app.finish(waiter)


def test_receipts_are_listed_by_instant_and_unreadable_ones_skipped(app):
    for name in "ab":
        app.put(name)
        app.run("drain --me bob")
    (app.box("bob", "receipts") / "x__bob__drained.json").write_text("")
    assert [r["msg_id"] for r in app.json("receipts list --me bob")["receipts"]] == ["a", "b"]
    assert app.json("receipts list --me bob --msg-id b --stage drained")["count"] == 1
    assert app.run("receipts list --me zed --json").json == {"count": 0, "receipts": []}


@pytest.mark.parametrize(
    ("typed", "echoed"),
    [("0.05s", "50ms"), ("120s", "2m0s"), ("1.5h", "1h30m0s"), ("1m.5s", "1m0.5s"), ("1500ns", "1.5µs"), ("0", "0s"),
     ("+2us", "2µs"), ("1d", "24h0m0s"), ("1w1h", "169h0m0s"), ("5.s", "5s")],
)  # fmt: skip
def test_durations_are_read_and_echoed_as_go_does(typed, echoed):
    assert clock.format_duration(clock.parse_duration(typed)) == echoed


@pytest.mark.parametrize("typed", ["", "5", "s", ".s", "1x", "1.2.3s", "1 s", "1S", "٣s", "--1s", "9999999h"])
def test_other_durations_are_refused(typed):
    with pytest.raises(ValueError, match="duration"):
        clock.parse_duration(typed)


@pytest.mark.parametrize("waiter", [*WAITERS, "ask --resume question", "receipts wait --msg-id m"])
def test_every_waiter_works_without_file_events(app, home, waiter):
    (home / "ctypes.py").write_text("raise ImportError")  # As in a Python that was built without it.
    app.put("question", box="outbox/sent", to=["ann"])
    process = settled(app.start(f"{waiter} --me bob --json", env={"PYTHONPATH": str(home)}))
    app.put("m", box="inbox/tmp", refs=["question"]).rename(app.box("bob") / "m.md")
    if waiter.startswith("receipts"):
        app.run("drain --me bob")
    assert '"m"' in app.finish(process).out


def test_a_timeout_alone_waits_and_is_no_failure(app):
    started = time.monotonic()
    assert app.json("recv --me bob --timeout 700ms")["count"] == 0
    assert time.monotonic() - started >= 0.7
