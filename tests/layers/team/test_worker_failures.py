"""Whatever goes wrong in one job counts against that job and has an end, and the other jobs are served."""

import fcntl
import json
import os
import resource

import pytest
from support import eventually, linux_only
from worker_support import QUICK, fate, kinds, notes, once, start, state

import amq
from amq.layers.team.workers import quota
from amq.layers.team.workers.retries import Retries

# A body that starts with `bad` fails, and is quoted in the error.
QUOTES_BAD_BODIES = 'read body; case $body in bad*) echo "cannot parse: $body" >&2; exit 1;; esac; echo "$body"'


def ask_all(app, *bodies):
    return [app.send(body, request=True) for body in bodies]


def test_a_failed_job_is_tried_five_times_ever_further_apart_while_those_behind_it_run(app):
    assert [Retries(2).pause_after(failures) for failures in (1, 2, 3, 4)] == [2, 8, 30, 120]
    bad, good = ask_all(app, "bad", "good")
    out = once(app, QUOTES_BAD_BODIES, "--backoff", "10ms").out
    assert (fate(app, bad), fate(app, good)) == ("failed", "answered") and kinds(out).count("failed") == 5
    assert all(f"the next try is in {pause} s" in out for pause in (0.01, 0.04, 0.15, 0.6))


def test_no_worker_tries_a_job_before_its_pause_is_over_and_its_asker_can_read_both_streams(app):
    bad, good = ask_all(app, "bad", "good")
    script = "seq 900; echo 'FAILED test_a.py::test_x'; seq 900 >&2; " + QUOTES_BAD_BODIES
    for _ in range(2):  # The second worker has only the queue to go by.
        worker = start(app, script, "--backoff", "1h")
        app.mailbox("ann").resume(good)
        worker.terminate()
        out = app.finish(worker).out
        good = app.send("good", request=True)
    assert kinds(out) == ["answered"] and fate(app, bad) == "open"
    shown = app.run(f"status {bad} --me ann").out
    assert all(words in shown for words in ("exit status 1", "FAILED test_a.py::test_x", "cannot parse: bad"))
    [note] = notes(app)
    assert "\n800\n801\n" in note.partition("end of stdout")[2].partition("end of stderr")[0]


def test_the_sender_of_plain_mail_is_told_once_of_each_reason_and_of_the_end(app):
    app.send()
    once(app, "echo 'Not logged in'; exit 1")
    assert [note.strip() for note in notes(app)] == [
        "Failed, and will be tried again: exit status 1: Not logged in",
        "Failed 5 times, and is given up: exit status 1: Not logged in",
    ]


def test_only_a_whole_phrase_is_a_quota_error():
    real = ["429 Too Many Requests", "You've hit your usage limit.", "Error: rate limit", "{'errorKind': 'rate_limit'}"]
    real += ["You exceeded your current quota", "Quota exceeded for metric", '"type":"overloaded_error"']
    real += ["You've hit your session limit · resets 4pm", "5-hour limit reached", "Error: rate limit\n  at call()\n"]
    others = ["cat: quota.txt: No such file", "FAILED test_rate_limit", "no rate-limit.py", "Disk quota exceeded"]
    others += ["ambiguous overloaded call", "AssertionError: the rate limit was not applied", "rate limit\na\nb\nc"]
    assert list(filter(quota.is_spoken_of, [*real, *others])) == real


@pytest.mark.parametrize("script", ["exit 75", "echo 'Error: rate limit exceeded' >&2; exit 1"])
def test_a_quota_error_makes_the_worker_limited_and_costs_no_attempt(app, script):
    id = app.send(request=True)
    assert "stays unread" in once(app, script, status=1).err
    app.start("worker --me bob -- sh -c", script)
    eventually(lambda: state(app) == "limited")
    with pytest.raises(amq.TimedOutError, match="bob is limited"):
        app.mailbox("ann").resume(id, fail_fast=True)
    assert eventually(app.mailbox("bob").recv).attempt == 1


@pytest.mark.parametrize("slots", ["1", "3"])
def test_a_quota_uses_up_no_job_however_long_it_lasts(app, slots):
    ids = ask_all(app, "1", "2", "3", "4")
    script = '[ -e back ] || { echo "You\'ve hit your session limit · resets 4pm"; exit 1; }'
    worker = start(app, script, *QUICK, "--jobs", slots)
    rests = 0
    while rests < 6:
        rests += b" limited " in worker.stdout.readline()
    assert [fate(app, id) for id in ids] == ["open"] * 4 and app.files("bob", "inbox/attempts") == []
    assert "resets 4pm" in notes(app)[0] and len(notes(app)) <= 4
    (app.path / "back").touch()
    assert all(app.mailbox("ann").resume(id) for id in ids)


def test_a_job_that_only_speaks_of_a_quota_goes_behind_the_next_and_has_failed_if_that_succeeds(app):
    bad, good = ask_all(app, "bad rate limit", "7")
    assert kinds(once(app, QUOTES_BAD_BODIES).out) == ["postponed", "answered", *["failed"] * 5]
    assert (fate(app, bad), fate(app, good)) == ("failed", "answered")


def test_jobs_that_only_speak_of_a_quota_are_found_out_by_those_that_come_later(app):
    bad = ask_all(app, "bad rate limit", "bad usage limit")
    worker = start(app, QUOTES_BAD_BODIES, *QUICK)
    while b" limited " not in worker.stdout.readline():
        pass
    while any(fate(app, id) != "failed" for id in bad):
        assert app.mailbox("ann").ask("bob", "good")[0].body == "good\n"


@linux_only
def test_a_failure_that_cannot_be_written_down_counts_all_the_same(app):
    worker = start(app, "exit 1", *QUICK)
    unlimited = resource.prlimit(worker.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, (0, unlimited[1]))  # It can rename files, and write none.
    id, seen = app.send(request=True), b""
    while seen.count(b" failed ") < 7:  # After the fifth, it only tries to write the dead letter.
        seen += worker.stdout.readline()
    assert seen.count(b" started ") == 5 and fate(app, id) == "open"
    resource.prlimit(worker.pid, resource.RLIMIT_FSIZE, unlimited)
    eventually(lambda: fate(app, id) == "failed")


def test_output_that_there_is_no_room_for_fails_its_job_and_no_other(app):
    large, small = ask_all(app, "12000000", "2")
    worker = "amq worker --me bob --once --backoff 1ms -- sh -c 'read size; yes | head -c $size'"
    assert "set TMPDIR" in app.sh(f"ulimit -f 2000; {worker}").out
    assert (fate(app, large), fate(app, small)) == ("failed", "answered")


def test_a_stdout_that_nobody_reads_holds_up_no_job_and_no_stop(app):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with pytest.raises(BlockingIOError):
        while True:
            os.write(writer, b"x")
    fcntl.fcntl(writer, fcntl.F_SETFL, 0)
    worker = start(app, "cat", stdout=writer)
    assert [app.mailbox("ann").ask("bob", word)[0].body for word in ("one", "two")] == ["one\n", "two\n"]
    worker.terminate()
    app.finish(worker)
    os.close(reader), os.close(writer)


def test_a_stdout_that_is_closed_ends_the_worker(app):
    worker = start(app, "cat")
    worker.stdout.close()
    app.send()
    assert worker.wait(20) == 1 and b"cannot write to stdout" in worker.stderr.read()


@pytest.mark.parametrize(
    "script", ["exec > >(sleep 0.3; cat); echo the answer", "printf 'the '; (sleep 0.3; echo answer) &"]
)
def test_the_answer_is_the_whole_output_also_if_that_ends_after_the_command(app, script):
    (app.path / "job").write_text(script)
    id = app.send(request=True)
    once(app, "exec bash job")
    assert app.mailbox("ann").resume(id, timeout=0)[0].body == "the answer\n"


@pytest.mark.parametrize(
    ("script", "result", "bodies"),
    [
        ('amq reply --id "$AMQ_ID" --decline --body No', "declined", ["No\n"]),
        ('amq reply --id "$AMQ_ID" --body Yes; exit 1', "answered", ["Yes\n"]),
        ('amq ack "$AMQ_ID" > /dev/null; echo Yes', "answered", ["Yes\n"]),
        (
            'amq ack "$AMQ_ID" > /dev/null; exit 3',
            "declined",
            ["The job acked this message, and then failed: exit status 3\n"],
        ),
    ],
)
def test_a_job_that_closes_its_own_request_is_answered_once(app, script, result, bodies):
    id = app.send(request=True)
    events = [json.loads(line)["event"] for line in once(app, script, "--json").out.splitlines()]
    assert events == ["started", result] and fate(app, id) == result
    assert [mail.body for mail in app.mailbox("ann").peek()] == bodies
