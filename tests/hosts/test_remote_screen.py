"""An agent's screen and keys from another process, and wakes that are checked, with a stand-in for a host."""

import os
import shlex
import socket
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import AMQ, eventually, files_with, need
from test_start import Terminal, heard

from amq.base import codec
from amq.base.errors import AmqError
from amq.hosts import state
from amq.hosts.wake import checked_wake, remote
from amq.hosts.wake.checked_wake import CheckedWake
from amq.hosts.wake.keyboard import NotNow
from amq.hosts.wake.options import Options
from amq.hosts.wake.pane import Pane
from amq.queue import presence
from amq.queue.context import Context
from amq.queue.roots import Root

HOST = str(Path(__file__).parents[1] / "dialog_host.py")
# Goes past the checks of the commands, straight to the socket.
PRESSES = """
import sys
from amq.hosts.wake import remote
try:
    remote._ask(sys.argv[1], {"key": "1", "digest": sys.argv[2]}, 20)
except remote.NotThePerson as refusal:
    print(refusal)
"""


@pytest.fixture
def root(app):
    return Root(Context(print), str(app.root), "flag")


@pytest.fixture
def start(app):
    opened = []

    def start(*commands):
        opened.append(Terminal(app, AMQ, "start", sys.executable, "--me", "bob", "--", HOST, *commands))
        return opened[-1]

    yield start
    for each in opened:
        os.close(each.slave)
        os.close(each.master)


@pytest.fixture
def tmux(app):
    need("tmux")
    app.env["SHELL"] = "/bin/sh"
    with tempfile.TemporaryDirectory() as directory:  # The path of a socket must be short.

        def run(*words, status=0):
            return app.finish(app.popen(["tmux", "-u", "-f", "/dev/null", "-S", run.socket, *words]), status).out

        run.socket = f"{directory}/s"
        yield run
        run("kill-server", status=None)


def dialog_of(root, about=""):
    def shown():
        view = remote.look(root, "bob")
        return view and view.dialog and view.dialog.choices and about in view.dialog.text and view.dialog

    return eventually(shown)


def activity(app):
    return str(presence.activity(str(app.box("bob", "."))))


@pytest.mark.slow
def test_a_first_dialog_blocks_the_agent_until_its_named_choice_is_pressed(app, root, start):
    person = start("rm secrets")
    dialog = dialog_of(root)
    assert dialog.text == "Run this command?\n  rm secrets"
    assert [(choice.key, choice.label[:6]) for choice in dialog.choices] == [("1", "Yes"), ("2", "Yes, a"), ("3", "No")]
    assert remote.look(root, "bob").where == f"the terminal {os.ttyname(person.slave)}"
    eventually(lambda: activity(app) == "blocked (a dialog on its screen)")
    assert [need["kind"] for need in app.json("status")["needs_you"]] == ["blocked"]
    assert files_with("rm secrets", app.root) == []

    person.type(b"\x1b[B")
    eventually(lambda: "❯ 2." in remote.look(root, "bob").screen)
    assert dialog_of(root).digest == dialog.digest
    assert remote.press(root, "bob", "1", dialog.digest)
    assert heard(app) == ["rm secrets: Yes"]
    eventually(lambda: activity(app) == "idle")


@pytest.mark.slow
def test_in_plain_tmux_two_at_once_press_one_key_even_if_the_same_is_asked_again(app, root, tmux):
    agent = [AMQ, "coop", "exec", "--root", str(app.root), "--me", "bob", sys.executable, HOST, "make", "make"]
    tmux("new-session", "-d", f"exec {shlex.join(agent)}")
    digest = dialog_of(root).digest
    assert remote.look(root, "bob").where == f"`tmux -S {tmux.socket} attach -t %0`"
    with ThreadPoolExecutor() as pool:
        presses = [pool.submit(remote.press, root, "bob", "3", digest) for _ in range(2)]
    assert {type(press.exception()) for press in presses} == {type(None), remote.DialogChanged}
    assert heard(app) == ["make: No"] and dialog_of(root).digest != digest


def test_a_wrong_key_or_digest_and_a_missing_screen_press_nothing(app, root, start):
    assert remote.look(root, "bob") is None
    person = start("rm /old", "rm / old")
    first = dialog_of(root)
    for key in ("4", "0", "", "Enter", "1\r"):
        with pytest.raises(remote.NoSuchChoice, match="use 1, 2, 3"):
            remote.press(root, "bob", key, first.digest)
    with pytest.raises(remote.NoScreen, match="amq launch"):
        remote.press(root, "ann", "1", first.digest)
    person.type(b"\r")
    dialog_of(root, "rm / old")
    with pytest.raises(remote.DialogChanged):
        remote.press(root, "bob", "1", first.digest)
    assert heard(app) == ["rm /old: Yes"]


def test_the_socket_serves_neither_one_who_cannot_write_the_state_folder_nor_an_agent(app, root, start):
    start("make")
    digest = dialog_of(root).digest
    [name] = os.listdir(remote.folder())
    (forged := app.root / f"{'0' * 32}.request").write_bytes(codec.dumps({"key": "1", "digest": digest}))
    for said in (forged.name, os.path.relpath(forged, remote.folder()), ""):
        with socket.socket(socket.AF_UNIX) as link, remote.address_of(name) as address:
            link.connect(address)
            link.sendall(f"{said}\n".encode())
            assert b"only the person" in link.recv(4096)
    agent = app.popen([sys.executable, "-c", PRESSES, name, digest], env={"CLAUDECODE": "1"})
    assert "which has CLAUDECODE set" in app.finish(agent).out
    assert heard(app) == [] and dialog_of(root).digest == digest


def test_a_link_in_the_queue_leads_to_no_screen(app, root, start):
    start("make")
    dialog_of(root)
    (app.root / "agents/eve").symlink_to("bob")
    (app.root / "other").symlink_to(".")
    assert remote.look(root, "eve") is None and remote.look(root.in_session("other"), "bob") is None


def test_a_long_home_works_and_a_killed_agents_socket_is_cleared_away(app, root, start, monkeypatch):
    (home := Path.home() / ("long" * 40)).mkdir()
    monkeypatch.setenv("HOME", str(home))
    app.env["HOME"] = str(home)
    killed = start("first")
    dialog_of(root)
    killed.process.kill()
    killed.process.wait()
    assert remote.look(root, "bob") is None
    second = start("second")
    dialog_of(root, "second")
    assert len(os.listdir(remote.folder())) == 1
    second.process.terminate()
    second.process.wait(20)
    assert os.listdir(remote.folder()) == []


@pytest.fixture
def wake(app, tmux, monkeypatch):
    """Wakes the stand-in from this process, which like a daemon is outside its pane."""
    monkeypatch.setattr(checked_wake, "_LINE_LEAVES_WITHIN", 0.3)
    tmux("new-session", "-d", "-x", "100", f"exec {shlex.join([sys.executable, HOST])}")
    eventually(lambda: "❯" in tmux("capture-pane", "-p"))
    options = Options(owner=int(tmux("display-message", "-p", "#{pane_pid}")))
    pane = Pane(options, {"TMUX": f"{tmux.socket},1,0", "TMUX_PANE": "%0"}, in_daemon=True)
    return CheckedWake(str(app.box("bob", ".")), pane)


@pytest.mark.slow
def test_a_spoilt_wake_is_taken_back_and_after_three_the_agent_is_blocked(app, tmux, wake):
    (app.path / "spoil").write_text("3")
    with pytest.raises(AmqError, match="started no turn"):
        wake.wake(state.DOORBELL, {})
    assert activity(app) == "blocked (it cannot be woken: 3 tries started no turn)"
    assert heard(app) == [] and "amq" not in tmux("capture-pane", "-p")
    eventually(lambda: wake.wake(state.DOORBELL, {}) or True)
    assert eventually(lambda: heard(app)) == [state.DOORBELL] and "blocked" not in activity(app)


@pytest.mark.slow
def test_a_line_that_is_taken_without_a_hook_is_no_turn_unless_one_is_under_way(app, wake, monkeypatch):
    monkeypatch.setattr(checked_wake, "_HOOK_RUNS_WITHIN", 0.2)
    presence.report(str(app.box("bob", ".")), "working")
    wake.wake(state.DOORBELL, {"busy": True})
    assert (eventually(lambda: heard(app)), activity(app)) == ([state.DOORBELL], "working")
    with pytest.raises(AmqError, match="started no turn"):
        wake.wake(state.DOORBELL, {"busy": False})
    assert activity(app) == "blocked (it cannot be woken: 3 tries started no turn)"


def test_doorbells_that_a_slow_host_has_run_together_are_taken_back(app, tmux, wake):
    tmux("send-keys", "-l", f"{state.DOORBELL}{state.NEWS_BELL}\n")
    eventually(lambda: "brief tool" in tmux("capture-pane", "-p", "-J"))
    wake.wake(state.DOORBELL, {})
    assert eventually(lambda: heard(app)) == [state.DOORBELL]


@pytest.mark.slow
def test_under_start_a_spoilt_wake_is_tried_again(app, start):
    (app.path / "spoil").write_text("1")
    app.send()
    start()
    eventually(lambda: app.files("bob", "inbox/cur"))
    assert heard(app) == [state.DOORBELL]


@pytest.mark.parametrize("draft", ["mine", f"{state.DOORBELL}\n\nmine", f"mine {state.DOORBELL}", ":"])
def test_a_draft_is_neither_erased_nor_submitted_and_one_that_stays_blocks_the_agent(
    app, tmux, wake, monkeypatch, draft
):
    tmux("send-keys", "-l", draft)
    eventually(lambda: "".join(draft.split()) in "".join(tmux("capture-pane", "-p").split()))
    shown = tmux("capture-pane", "-p")
    for patience, after in ((60, "unknown"), (0, "blocked (it cannot be woken: there is a draft on the input line)")):
        monkeypatch.setattr(checked_wake, "_OBSTACLE_LASTS", patience)
        with pytest.raises(NotNow, match="draft"):
            wake.wake(state.DOORBELL, {})
        assert activity(app) == after
    assert (heard(app), tmux("capture-pane", "-p")) == ([], shown)
    wake.forget()
    assert activity(app) == "idle"


@pytest.mark.slow
def test_a_quotas_dialog_is_closed_for_a_try_by_the_choice_that_costs_nothing(app, start):
    app.env["CHOICES"] = "Switch to a small model|Upgrade for higher limits|Stop"
    start("quota")
    mailbox_dir = str(app.box("bob", ""))
    eventually(lambda: presence.is_held(mailbox_dir))
    state.write(mailbox_dir, {"host": "gemini"})
    app.mailbox("bob").set_state("limited", "try again in 1s")
    log = app.path / "heard"
    eventually(lambda: log.exists() and log.read_text().splitlines()[:2] == ["quota: Stop", state.RESUME_BELL])
