"""The waker, with real processes and a real tmux on a private socket."""

import json
import os
import shlex
import signal
import subprocess
import sys
import tempfile
import time

import psutil
import pytest
from support import AMQ, eventually, is_gone, need

from amq.hosts import state
from amq.hosts.wake import screen
from amq.hosts.wake.loop import Schedule

# Shows a prompt, logs each line that is submitted, and reads its mail when the doorbell rings.
AGENT = """
import readline, subprocess, sys
while True:
    line = input("> ")
    with open("heard", "a") as log:
        print(line, file=log)
    if line.startswith(": amq"):
        subprocess.run([sys.argv[1], "drain"], stdout=subprocess.DEVNULL)
    if line == "ask":
        answer = input("Delete everything? [y/n]\\n> ")
        with open("heard", "a") as log:
            print("answer", answer, file=log)
"""
QUICK = "wake --me bob --debounce 0 --ready-file ready"


def lines(app, name="heard"):
    return path.read_text().splitlines() if (path := app.path / name).exists() else []


def record(app):
    path = app.box("bob", ".wake.lock")
    eventually(path.exists)
    return json.loads(path.read_text())


def script(app, name, body):
    (path := app.path / name).write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return str(path)


def waker(app, *words, **options):
    """It logs to `heard` through an injector, and has no terminal to ring."""
    injector = script(app, "inject", 'echo "$*" >> heard')
    process = app.start(QUICK, "--inject-via", injector, *words, start_new_session=True, **options)
    eventually((app.path / "ready").exists)
    return process


def says(process, words):
    """Wait for a line of the log that --debug gives."""
    assert any(line.decode().strip() == f"amq wake: {words}" for line in process.stderr)


class Tmux:
    def __init__(self, app, socket):
        self.app, self.socket = app, socket
        (app.path / "agent.py").write_text(AGENT)
        self.agent = shlex.join([sys.executable, "agent.py", AMQ])

    def __call__(self, *words):
        return self.app.finish(self.app.popen(["tmux", "-f", "/dev/null", "-S", self.socket, *words])).out

    def start(self, flags="", program=None):
        line = f"exec {AMQ} coop exec --root {self.app.root} --me bob --require-wake {flags} {program or self.agent}"
        self("new-session", "-d", "-x", "60", "-y", "20", line)  # Narrow enough to wrap the doorbell.
        self.shows(">")

    def shows(self, text):
        eventually(lambda: text in self("capture-pane", "-p", "-J"))

    def rings(self):
        eventually(lambda: self("display-message", "-p", "#{window_bell_flag}") == "1\n")


@pytest.fixture
def tmux(app):
    need("tmux")
    app.env["SHELL"] = "/bin/sh"
    with tempfile.TemporaryDirectory() as directory:  # The path of a socket must be short.
        yield (server := Tmux(app, f"{directory}/s"))
        app.finish(app.popen(["tmux", "-S", server.socket, "kill-server"]), None)


@pytest.mark.parametrize("mode", ["auto", "paste"])
def test_an_agent_is_woken_for_its_backlog_and_for_new_mail_and_leaves_no_waker(app, tmux, mode):
    app.send("rm -rf $HOME", subject="reboot")
    tmux.start(f"--wake-inject-mode {mode}")
    eventually(lambda: len(app.files("bob", "inbox/cur")) == 1)
    app.send()
    eventually(lambda: len(app.files("bob", "inbox/cur")) == 2)
    assert lines(app) == [state.DOORBELL] * 2
    lock = record(app)
    assert tmux("display-message", "-p", "#{pane_pid} #{pane_tty}") == f"{lock['owner_pid']} {lock['tty']}\n"
    os.kill(lock["owner_pid"], signal.SIGKILL)
    eventually(lambda: is_gone(lock["pid"]))
    assert app.json("wake check --me bob")["wake_status"] == "missing"


def test_a_draft_is_not_submitted_and_the_bell_rings_instead(app, tmux):
    tmux.start()
    tmux("send-keys", "-l", "half a thought", ";", "send-keys", "C-a")
    tmux.shows("half a thought")
    app.send()
    tmux.rings()
    assert (lines(app), tmux("capture-pane", "-p").strip()) == ([], "> half a thought")
    tmux("send-keys", "Enter")
    eventually(lambda: lines(app) == ["half a thought", state.DOORBELL])


def test_keys_that_arrive_with_the_doorbell_withhold_the_enter(app, tmux):
    tmux.start(program=shlex.join([sys.executable, "-c", INTERLOPER]))
    app.send()
    tmux.rings()
    assert "\r" not in "".join(map(json.loads, lines(app))) and lines(app)


# Echoes keys, and adds a person's own as soon as the first arrive.
INTERLOPER = """
import json, os, tty
tty.setraw(0)
os.write(1, b"> ")
while keys := os.read(0, 999):
    print(json.dumps(keys.decode()), file=open("heard", "a"), flush=True)
    os.write(1, keys + b"mine")
"""


def test_the_pause_before_enter_counts_from_when_a_busy_agent_took_the_keys(app, tmux):
    tmux.start(program=shlex.join([sys.executable, "-c", LAGGARD]))
    app.send()
    assert float(eventually(lambda: lines(app))[0]) >= 0.15


# Echoes keys late, and logs how long after that the Enter came. Gemini CLI takes an early one for a new line.
LAGGARD = """
import os, time, tty
tty.setraw(0)
os.write(1, b"> ")
keys = os.read(0, 999)
time.sleep(0.28)
took = time.monotonic()
while keys != b"\\r":
    os.write(1, keys)
    keys = os.read(0, 999)
print(time.monotonic() - took, file=open("heard", "a"), flush=True)
time.sleep(60)
"""


def test_copy_mode_holds_the_doorbell_back(app, tmux):
    tmux.start()
    tmux("copy-mode")
    app.send()
    tmux.rings()
    assert (lines(app), tmux("display-message", "-p", "#{pane_in_mode}")) == ([], "1\n")
    tmux("send-keys", "-X", "cancel")
    eventually(lambda: lines(app) == [state.DOORBELL])


def test_a_dialog_is_not_answered(app, tmux):
    tmux.start()
    tmux("send-keys", "ask", "Enter")
    tmux.shows("[y/n]")
    app.send()
    tmux.rings()
    tmux("send-keys", "n", "Enter", "1", "Enter", "2", "Enter")  # The question scrolls away from the prompt.
    eventually(lambda: lines(app) == ["ask", "answer n", "1", "2", state.DOORBELL])


def test_the_doorbell_waits_for_a_person_to_stop_typing(app, tmux):
    tmux.start()
    keyboard, terminal = os.openpty()
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)
    app.popen(["tmux", "-S", tmux.socket, "attach"], env={"TERM": "xterm"}, start_new_session=True, **streams)
    eventually(lambda: tmux("list-clients"))
    app.send()
    for _ in range(5):
        os.write(keyboard, b"\x01")  # Ctrl-A leaves the line empty.
        time.sleep(0.2)
    assert lines(app) == []
    eventually(lambda: lines(app) == [state.DOORBELL])
    os.close(keyboard)
    os.close(terminal)


def test_a_waker_started_by_a_shell_types_for_the_agent_only_and_ends_with_the_shell(app, tmux):
    tmux("new-session", "-d", "PS1='> ' exec sh -i")
    tmux("send-keys", f'eval "$({AMQ} env --me bob --wake)"', "Enter")
    pid = record(app)["pid"]
    app.send()
    tmux.rings()
    assert "new mail" not in tmux("capture-pane", "-p", "-J")
    tmux("send-keys", tmux.agent, "Enter")
    eventually(lambda: lines(app) == [state.DOORBELL])
    os.kill(int(tmux("display-message", "-p", "#{pane_pid}")), signal.SIGKILL)
    eventually(lambda: is_gone(pid))


def test_an_inherited_pane_is_not_typed_into(app, tmux):
    tmux("new-session", "-d", tmux.agent)
    tmux.shows(">")
    app.send()
    process = app.start(QUICK, env={"TMUX": f"{tmux.socket},1,0", "TMUX_PANE": "%0"}, start_new_session=True)
    assert b"bob has 1 unread message" in process.stderr.readline()
    assert tmux("capture-pane", "-p").strip() == ">"


def test_without_tmux_the_terminal_gets_a_bell_and_a_notice(app):
    app.send()
    master, terminal = os.openpty()
    app.start(QUICK, stdin=terminal, preexec_fn=lambda: os.login_tty(os.dup(terminal)))
    seen = b""
    while b"recv" not in seen:
        seen += os.read(master, 999)
    assert b"\a" in seen and b"bob has 1 unread message" in seen
    os.close(master)
    os.close(terminal)


def test_coop_exec_execs_with_a_waker_that_launchers_recognise_and_a_second_agent_is_told(app):
    start = f"coop exec --root {app.root} --me bob"
    agent = app.start(f"{start} --require-wake sh -c", "wait; echo $$; cat", stdin=subprocess.PIPE)
    assert int(agent.stdout.readline()) == agent.pid
    lock = record(app)
    assert f"amq wake --me bob --root {app.root} " in " ".join(psutil.Process(lock["pid"]).cmdline())
    second, third = app.start(f"{start} echo ran"), app.start(f"{start} --require-wake echo ran")
    fourth = app.start(f"{QUICK} --accept-existing-wake")
    warned, refused = app.finish(second), app.finish(third, status=1)
    assert (warned.out, refused.out) == ("ran\n", "")
    assert "another agent is using this handle" in warned.err and "another agent" in refused.err
    assert app.finish(fourth).err == "" and (app.path / "ready").exists()
    assert app.finish(agent).err == ""  # It returns, so the waker holds neither stream.
    assert app.run(f"{start} --require-wake true").err == ""


def test_a_hung_injector_ends_with_the_agent(app):
    injector = script(app, "inject", "sleep 100 & echo $! >> pids; echo $$ >> pids; wait")
    app.send()
    agent = app.start(
        f"coop exec --root {app.root} --me bob --wake-inject-via {injector} sleep 100", start_new_session=True
    )
    eventually(lambda: len(lines(app, "pids")) == 2)
    pids = [record(app)["pid"], *lines(app, "pids")]
    agent.kill()
    agent.wait()
    eventually(lambda: all(map(is_gone, pids)), 4)


def test_the_lock_says_who_is_alive_and_the_pid_does_not(app):
    process = waker(app)
    path, lock = app.box("bob", ".wake.lock"), record(app)
    assert app.json("wake check --me bob --json-schema 1") == {
        "schema": 1,
        "agent": "bob",
        "root": str(app.root),
        "live_wake": True,
        "wake_status": "valid",
        "wake_pid": process.pid,
    }
    assert app.json("doctor --ops --fix-wake-locks")["ops"]["agents"][1]["presence_source"] == "notifier_live"
    process.kill()
    process.wait()
    namesake = app.popen([sys.executable, "-c", "input()", "amq", "wake"], stdin=subprocess.PIPE)
    path.write_text(json.dumps(lock | {"pid": namesake.pid}))
    assert app.json("doctor --ops")["ops"]["wake_locks"][0]["status"] == "stale"
    assert app.json("wake recover-owner --me bob")["status"] == "recovered" and not path.exists()
    path.write_text(json.dumps({"pid": namesake.pid}))  # As Go AMQ would.
    assert "already has a waker" in app.run(QUICK, status=1).err
    assert "Go AMQ" in app.run("wake retire --me bob", status=1).err and namesake.poll() is None


def test_a_launcher_can_skip_the_backlog_and_retire_its_waker(app):
    app.send()
    flags = "--baseline-existing --retry-until injected --inject-arg a --inject-cmd look --interrupt=false"
    process = waker(app, "--debug", *flags.split())
    says(process, "0 to announce")
    assert lines(app) == []
    app.send()
    eventually(lambda: lines(app) == ["a look"])
    for other in ("retire --if-generation x", "retire --inject-via /bin/true", "recover-owner"):
        app.run(f"wake {other} --me bob", status=1)
    retired = {"status": "retired", "agent": "bob", "root": str(app.root), "pid": process.pid}
    for _ in range(2):
        assert app.json("wake retire --me bob --retry-until injected --inject-via inject") == retired
    assert all(line.startswith("amq wake: ") for line in app.finish(process).err.splitlines())
    assert len(app.files("bob")) == 2


def test_an_expired_lease_is_announced(app):
    app.send()
    app.mailbox("bob").recv(lease=0.5)
    waker(app)
    eventually(lambda: lines(app) == [state.DOORBELL])


def test_codex_is_told_by_its_own_route_once_idle_and_the_injector_stands_in(app):
    agent = str(app.box("bob", "."))
    script(app, "codex", 'echo "codex $*" >> heard; exit 1')
    state.write(agent, {"host": "codex", "session_id": "s1", "busy": True})
    app.send()
    says(waker(app, "--debug", env={"PATH": str(app.path)}), "1 to announce, left to the host")
    assert lines(app) == []
    state.write(agent, {"host": "codex", "session_id": "s1", "busy": False})
    eventually(lambda: lines(app) == [f"codex queue --thread s1 --message {state.DOORBELL}", state.DOORBELL])


def test_an_armed_rewake_hook_is_left_to_do_the_waking(app):
    with state.arm_rewake(str(app.box("bob", "."))):
        process = waker(app, "--debug")
        app.send()
        says(process, "1 to announce, left to the host")
    app.send()  # The hook lets go of its lock in the act of waking.
    says(process, "2 to announce, left to the host")
    assert lines(app) == []


def test_the_record_of_an_earlier_agent_is_ignored(app):
    state.write(str(app.box("bob", ".")), {"host": "claude", "busy": True})
    app.send()
    waker(app, f"--owner={os.getpid()}")
    eventually(lambda: lines(app) == [state.DOORBELL])


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("restart", 2, "amq wake retire"),
        ("chek", 2, "use check"),
        ("--retry-until never", 2, "drained or injected"),
        ("--inject-via nowhere", 1, "not a program"),
        ("--owner 99999999", 1, "no process"),
    ],
)
def test_refusals(app, words, status, said):
    assert said in app.run(f"wake --me bob {words}", status=status).err
    assert not app.box("bob", ".wake.lock").exists()


def test_reminders_back_off_and_start_afresh_when_the_inbox_moves():
    schedule, times = Schedule(1), []
    schedule.see({"a"}, 0)
    for _ in range(8):
        times.append(schedule.due)
        schedule.told(schedule.due)
    assert times == [1, 6, 16, 36, 76, 156, 276, 396]
    for unread, now, due in (("ab", 397, 401), ("b", 399, 404), ("c", 400, 401), ("", 401, float("inf"))):
        schedule.see(set(unread), now)
        assert schedule.due == due


RULE = "─" * 20


@pytest.mark.parametrize(
    ("capture", "cursor", "typed"),
    [
        ("> old\nanswer\n> \n", 2, ""),
        ("> \nworking\n\n", 2, None),
        ("\n\n", 0, None),
        ("$ \n", 0, None),
        ("Password:\n", 0, None),
        ("> \n", None, None),
        ("\x1b[1m›\x1b[0m \x1b[2mExplain this code\x1b[0m\n\n  ? for shortcuts\n", 0, ""),
        ("› \x1b[38;2;2;2;2mdark\x1b[0m\n", 0, "dark"),
        ("› \n  second line\n", 0, "secondline"),
        ("Run it?\n› 1. Yes\n  2. No\n", 1, None),
        (f'{RULE}\n❯\xa0\x1b[7mT\x1b[0;2mry "this"\x1b[0m\n{RULE}\n  ? for shortcuts\n', None, ""),
        (f"{RULE}\n❯ \x1b[7mx\x1b[0m\n{RULE}\n", None, "x"),
        (f"{RULE}\n❯ \n\n  third line\n{RULE}\n", None, "thirdline"),
        (f"{RULE}\n❯ \n{RULE}\nEnter to confirm\n", None, None),
        (f"╭{RULE}╮\n│ >   Type your message or @path/to/file │\n╰{RULE}╯\n", None, ""),
    ],
)
def test_the_input_line_is_read_from_the_screen(capture, cursor, typed):
    assert screen.input_line(capture, cursor) == typed
