"""`amq worker -- COMMAND`."""

import json
import os
import random
import signal
import subprocess
import sys
import time
from functools import partial

import psutil
import pytest
from support import eventually, has_ended, is_gone
from worker_support import fate, kinds, once, state

# It starts a child that ignores SIGTERM and a daemon that has left its session and its parent.
FAMILY = """
(trap '' TERM; exec sleep 600) & echo $! >> pids
"$0" -c 'import subprocess; print(subprocess.Popen(["sleep", "600"], start_new_session=True).pid)' >> pids
echo $$ >> pids; echo 'half done' >&2; wait
"""


def start_family(app, *flags):
    pids = app.path / "pids"
    pids.unlink(missing_ok=True)
    worker = app.start("worker --me bob", *flags, "--", "sh", "-c", FAMILY, sys.executable)
    eventually(lambda: pids.exists() and len(pids.read_text().split()) >= 3)
    return worker, [psutil.Process(int(pid)) for pid in pids.read_text().split()]


def are_gone(processes):
    return all(map(has_ended, processes))


def test_a_command_gets_the_message_and_its_output_is_the_reply(app):
    (app.path / "notes").write_text("attached\n")
    hostile = "$(touch owned); `touch owned` \x1b[2J"
    id = app.send(hostile, subject=hostile, thread="t", attach=app.path / "notes", request=True)
    script = 'cat; printf "%s\\n" "$AMQ_ID $AMQ_FROM $AMQ_THREAD $AM_ME" "$AMQ_SUBJECT"; cat "$AMQ_FILES/notes"'
    started, ended = once(app, f'{script}; echo "$AMQ_FILES" > folder; echo last > /dev/stdout').out.splitlines()
    [reply] = app.mailbox("ann").resume(id, timeout=0)
    assert reply.body == f"{hostile}\n{id} ann t bob\n{hostile}\nattached\nlast\n"
    assert f"{id[-8:]} started from ann: $(touch" in started and "\x1b" not in started
    assert f"{id[-8:]} answered after" in ended
    assert not (app.path / "owned").exists()
    assert not (app.path / (app.path / "folder").read_text().strip()).exists()


def test_a_command_is_told_whether_its_job_is_the_persons_and_from_user_takes_no_other(app):
    def answers(*flags):
        ids = [app.json("send bob Go --request --me user")["id"], app.send(request=True, me="user")]
        once(app, 'echo "[$AMQ_BY_PERSON]"', *flags, env={"AMQ_BY_PERSON": "1"})
        replies = {mail.refs[-1]: mail.body for mail in app.mailbox("user").peek()}
        return [replies[id] for id in ids]

    assert answers() == ["[1]\n", "[]\n"]
    real, claimed = answers("--from", "user")
    assert real == "[1]\n" and "only if it is verified as the person's" in claimed


def test_a_worker_joins_the_queue_and_says_what_it_is_doing(bare):
    worker = bare.start("worker --me bob --json -- sh -c", "while [ ! -e go ]; do sleep 0.02; done")
    eventually(lambda: (bare.root / "agents/bob/presence.json").exists() and state(bare) == "idle")
    id = bare.send(request=True, me="user")
    eventually(lambda: state(bare) == "working")
    (bare.path / "go").touch()
    assert bare.mailbox("user").resume(id)[0].body == ""
    eventually(lambda: state(bare) == "idle")
    worker.terminate()
    done = bare.finish(worker)
    assert [json.loads(line)["event"] for line in done.out.splitlines()] == ["started", "answered"]
    assert (done.err, state(bare)) == ("", "gone")


def test_a_worker_finds_a_queue_in_the_home_directory_and_makes_none_at_a_named_root(bare):
    bare.run("init --agents ann", cwd="..")
    bare.run("worker --me bob --once cat", cwd="..")
    assert "no queue" in bare.run("worker --me bob --once --root typo cat", status=3).err


def test_no_header_and_no_unread_input_keeps_a_command_from_running(app):
    app.send("x" * 3_000_000, subject="a\0b" + "y" * 500_000)
    once(app, 'echo "${#AMQ_SUBJECT}"')
    assert app.mailbox("ann").recv().body == "4095\n"


@pytest.mark.parametrize("size", [(10 << 20) - 2000, (10 << 20) - 20, 25 << 20])
def test_output_past_the_message_limit_is_attached(app, size):
    id, ann = app.send(request=True), app.mailbox("ann")
    once(app, f"yes | head -c {size}")
    [reply] = ann.resume(id, timeout=0)
    assert [file["size"] for file in reply.attachments] == ([] if size < (10 << 20) - 1000 else [size])
    saved = [app.path / path for path in ann.save(reply.id, app.path / "saved")]
    assert (saved[0].read_bytes() if saved else reply.body_bytes) == b"y\n" * (size // 2)


def test_a_job_that_keeps_failing_becomes_a_dead_letter_with_the_end_of_stderr(app):
    id = app.send(request=True)
    assert once(app, "seq 100000 >&2; echo 'no such table' >&2; exit 3").out.count("failed after") == 5
    assert fate(app, id) == "failed"
    [dead] = app.json("dlq list --me bob")
    assert "exit status 3" in dead["failure_detail"] and dead["failure_detail"].endswith("100000\nno such table)")
    told = app.run(f"ask --me ann --resume {id}", status=4).err
    assert "exit status 3" in told and "no such table" in told and len(told.replace(str(app.root), "")) < 1000


@pytest.mark.slow
def test_a_signal_gives_the_job_back_uncounted_and_leaves_no_child(app):
    ids, started = set(), {}
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        ids.add(app.send())
        started[number] = start_family(app)
    for number, (worker, _) in started.items():  # All at once, since each waits two seconds for a child.
        worker.send_signal(number)
    for worker, family in started.values():
        assert "released" in app.finish(worker).out and are_gone(family)
    assert {(again.id, again.attempt) for again in app.mailbox("bob").peek()} == {(id, 1) for id in ids}


def test_a_cancel_ends_the_job_even_if_another_reader_takes_the_notice(app):
    id = app.send(request=True)
    worker, family = start_family(app)
    app.mailbox("ann").cancel(id)
    app.run("drain --me bob")
    assert [worker.stdout.readline().split()[2] for _ in range(2)] == [b"started", b"cancelled"]
    assert are_gone(family) and app.files("ann") == app.files("bob", "inbox/held") == []


def test_a_job_that_times_out_has_failed(app):
    app.send()
    worker, family = start_family(app, "--timeout", "1s")
    worker.stdout.readline()
    assert b"attempt 1: timed out after 1 s: half done" in worker.stdout.readline() and are_gone(family)
    worker.terminate()
    app.finish(worker)


@pytest.mark.slow
def test_a_background_child_neither_holds_a_job_up_nor_outlives_it(app):
    app.send()
    once(app, "(while :; do echo tick >&2; sleep 0.02; done) & echo $!")
    pid = int(app.mailbox("ann").recv().body)
    eventually(lambda: is_gone(pid))


# Without its variables, a program looks as a system program does on macOS, which hides them.
@pytest.mark.parametrize(
    "how",
    ["start_new_session=True", "env={}, process_group=0", "env={}, start_new_session=True, close_fds=False"],
    ids=["known by its variable", "known by its Unix session", "known by its open file"],
)
def test_a_failed_job_leaves_no_daemon(app, how):
    app.send()
    daemon = f'import subprocess; print(subprocess.Popen(["sleep", "600"], {how}).pid)'
    once(app, f"[ -e pid ] || {{ {sys.executable} -c '{daemon}' > pid 2>&1; exit 1; }}")
    assert is_gone((app.path / "pid").read_text())


def test_a_worker_that_wakes_to_find_its_job_taken_stops_it(app):
    id = app.send()
    worker, family = start_family(app, "--lease", "1s")
    worker.send_signal(signal.SIGSTOP)
    eventually(lambda: psutil.Process(worker.pid).status() == psutil.STATUS_STOPPED)
    rival = app.mailbox("bob")
    assert rival.recv(timeout=10).attempt == 2
    worker.send_signal(signal.SIGCONT)
    assert [worker.stdout.readline().split()[2] for _ in range(2)] == [b"started", b"lost"] and are_gone(family)
    rival.ack(id)


def test_a_worker_takes_no_persons_or_agents_handle_unawares(app):
    assert "of its own" in app.run("worker --me user --once cat", status=2).err
    assert "of its own" in app.run("worker --once cat", status=2, env={"AM_ME": "bob", "CLAUDECODE": "1"}).err
    app.run("worker --once cat", env={"AM_ME": "bob"})


def test_a_job_outlasts_its_lease_and_jobs_run_side_by_side(app):
    for _ in range(2):
        app.send()
    both = "echo >> runs; while [ $(wc -l < runs) -lt 2 ]; do sleep 0.02; done; sleep 1.5"
    once(app, both, "--lease", "1s", "--jobs", "3")
    assert [message.attempt for message in app.mailbox("ann").peek()] == [1, 1]
    assert (app.path / "runs").read_text() == "\n\n" and app.files("bob", "inbox/attempts") == []


def test_only_allowed_senders_get_work_done(app, infra):
    def served(*flags):
        asked = {"ann": app.mailbox("ann"), "cy": app.mailbox("cy"), "dave": infra.mailbox("dave")}
        ids = {"ann": app.send(request=True), "dave": asked["dave"].send("bob@app", "x", request=True).id}
        ids["cy"] = app.send(me="cy", request=True)
        once(app, 'echo "$AMQ_FROM"', *flags)
        fates = {name: asked[name].recipients(id)[0]["request"] for name, id in ids.items()}
        assert set(fates.values()) <= {"answered", "declined"}
        return [asked[name].resume(ids[name])[0].body.strip() for name in sorted(ids) if fates[name] == "answered"]

    assert served() == ["ann", "cy"]
    assert served("--from", "cy,dave") == ["cy"]
    assert served("--from", "dave@infra") == ["dave@infra"]


def test_replies_notices_and_fyi_run_nothing_so_two_workers_cannot_loop(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    read = app.send(request=True)
    bob.read(read)
    ann.cancel(read)
    app.send(fyi=True)
    ann.reply(bob.send("ann", "Build it", kind="todo").id, "Built")
    assert sorted(kinds(once(app, "touch ran").out)) == ["declined", "skipped", "skipped"]
    assert not (app.path / "ran").exists() and "for information only" in ann.peek()[-1].body
    app.mailbox("cy").forward(app.send("plain", to="cy"), "bob")
    assert "answered" in once(app, "cat").out
    assert once(app, "cat", me="ann").out.count("answered") == 1  # The todo.
    assert "answered" not in once(app, "cat").out and app.files("ann") == app.files("bob") == []


def test_a_follow_up_to_an_answer_is_run_and_the_answer_to_that_is_not(app):
    ann = app.mailbox("ann")
    app.send("one", request=True)
    once(app, "cat")
    ann.reply(ann.recv().id, "now check two")
    ann.send("bob", "see above", refs=[app.send(to="cy")])
    assert kinds(once(app, "cat").out) == ["answered"] * 2
    assert [mail.body for mail in ann.peek()] == ["now check two\n", "see above\n"]
    assert kinds(once(app, "cat", me="ann").out) == ["skipped"] * 2


def test_of_a_handover_a_worker_runs_the_work_and_no_note_notice_or_answer(app):
    ann, cy = app.mailbox("ann"), app.mailbox("cy")
    cancelled = app.send("cancelled", to="cy", request=True)
    cy.read(cancelled)
    ann.cancel(cancelled)
    ann.reply(cy.send("ann", "Port?", request=True).id, "8443")
    app.send("the work", to="cy", request=True)
    app.run("handover cy --to bob")
    once(app, "cat >> ran")
    assert (app.path / "ran").read_text() == "the work\n"


def test_workers_whose_jobs_reply_by_themselves_cannot_loop(app):
    ann, script = app.mailbox("ann"), 'amq reply --id "$AMQ_ID" --body Done'
    app.send("one", request=True)
    once(app, script)
    ann.reply(ann.recv().id, "now check two")
    assert kinds(once(app, script).out) == ["declined"] and "has not run this follow-up" in ann.peek()[0].body
    assert kinds(once(app, script, me="ann").out) == ["skipped"]


def test_a_command_that_cannot_start_leaves_the_mail_unread(app):
    app.send()
    (script := app.path / "script").write_text("#!/no/such/shell\n")
    assert "was not found" in app.run("worker --me bob -- no-such-program", status=1).err
    assert "check its mode" in app.run("worker --me bob -- ./script", status=1).err
    script.chmod(0o755)
    assert "#! line" in app.run("worker --me bob -- ./script", status=1).err
    assert app.mailbox("bob").recv().attempt == 1


@pytest.mark.parametrize(
    "flags",
    [
        "",
        "--agent codex -- cat",
        "--write -- cat",
        "--jobs 0 cat",
        "--lease 1ms cat",
        "--backoff 0 cat",
        "--from Ann cat",
        "--from= cat",
        "--agent '",
    ],
)
def test_a_wrong_call_starts_nothing(bare, flags):
    bare.run(f"worker --me bob {flags}", status=2)
    assert not bare.root.exists()


def test_the_hooks_of_a_jobs_agent_leave_mail_and_state_alone(app):
    app.send()
    app.send()
    event = json.dumps({"hook_event_name": "Stop", "session_id": "s"})
    assert "unread" in app.run("hook claude --me bob", input=event.encode()).out
    once(app, f"for flag in '' --rewake; do echo '{event}' | amq hook claude $flag; done; amq status --json")
    agents = json.loads(app.mailbox("ann").recv().body)["agents"]
    assert [agent["state"] for agent in agents if agent["handle"] == "bob"] == ["working"]


@pytest.mark.slow
@pytest.mark.release
def test_four_workers_that_are_killed_at_random_lose_no_request(app):
    chance, ann, ids = random.Random(20), app.mailbox("ann"), {}
    script = 'read n; : > "at-work-$PPID"; sleep 0.05; case $n in 7|[1-4]07) exit 1;; esac; echo "$n"'
    line = ("worker --me bob --lease 1s --backoff 1ms -- sh -c", script)

    def ask():
        number = len(ids)
        ids[ann.send("bob", str(number), request=True).id] = number

    def is_at_work(worker):
        """However busy the machine is, there is mail left, and each worker lives to take some."""
        if len(os.listdir(app.box("bob"))) < 8:
            ask()
        return (app.path / f"at-work-{worker.pid}").exists()

    workers = [app.start(*line, stdout=subprocess.DEVNULL) for _ in range(4)]
    for _ in range(28):
        victim = workers.pop(0)
        eventually(partial(is_at_work, victim), 60)
        for _ in range(8):
            ask()
        time.sleep(chance.uniform(0, 0.06))
        victim.kill()
        workers.append(app.start(*line, stdout=subprocess.DEVNULL))
    while len(ids) < 500:
        ask()
    eventually(lambda: not os.listdir(app.box("bob")) and not ann.requests(), 120)
    replies = [reply for reply in ann.peek() if "outcome" not in reply.header]
    answers = {(reply.refs[-1], reply.body) for reply in replies}
    failed = {id for id in ids if ann.status(id) == {"bob": "dead"}}
    assert answers >= {(id, f"{number}\n") for id, number in ids.items() if id not in failed}
    assert {ids[id] for id in failed} >= {7, 107, 207, 307, 407} and len(failed) < 10
    assert len(app.files("bob", "inbox/attempts")) > 10
