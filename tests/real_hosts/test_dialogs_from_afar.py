"""An agent stops at a real permission dialog. The person is alerted, looks, and answers from somewhere else."""

import json
import re
import shlex
import time

import browser
import pytest
from alert_listener import Listener
from rig import Window, wait_for

release = pytest.mark.release
ALLOW = re.compile(r"^(Yes|Allow once)")


def peek(rig, name):
    [agent] = rig.amq(f"peek {name}")["agents"]
    return agent


def launched(rig, host):
    rig.run("amq", "setup", "--agents", f"{host}={host}", "-y")
    person = rig.window("amq launch")
    person.shows("Allow this")
    person.type("y\n")
    person.shows("The team runs in tmux")
    listed = rig.tmux("list-windows", "-a", "-F", "#{window_name} #{window_id}")
    rig.windows.append(window := Window(rig, host, host, rig.app))
    window.target = dict(line.split() for line in listed.splitlines())[host]
    return window.ready()


def start(rig, host, way):
    """Returns the agent's session."""
    rig.install(host)
    if way == "launch":
        launched(rig, host)
        return "collab"
    if way == "start":
        rig.open(f"amq start {host}", tmux=False)
    else:
        rig.open(host)
    return ""


def stop_at_a_dialog(rig, person, host, file):
    """Ask for a command that needs permission. Returns the request's id, and the dialog as `peek` has it."""
    id = person.send(host, f"Run `touch {file}`", kind="question", subject="A chore").id

    def shown():
        dialog = peek(rig, host)["dialog"]
        return dialog if dialog and dialog["digest"] and f"touch {file}" in dialog["text"] else None

    dialog = wait_for(shown, lambda: f"peek shows no such dialog: {peek(rig, host)}", 120)
    assert not (rig.app / file).exists()
    return id, dialog


def finishes(rig, person, id, file):
    [reply] = person.resume(id, timeout=60)
    assert reply.body.strip() == f"Done: Run `touch {file}`" and (rig.app / file).exists()


@pytest.mark.parametrize(
    ("host", "way"),
    [
        ("claude", "start"),
        pytest.param("codex", "launch", marks=release),
        pytest.param("gemini", "tmux", marks=release),
        pytest.param("claude", "tmux", marks=release),
        pytest.param("codex", "start", marks=release),
        pytest.param("qwen", "launch", marks=release),
        pytest.param("opencode", "start", marks=release),
        pytest.param("copilot", "tmux", marks=release),
    ],
)
def test_the_person_is_alerted_sees_the_command_and_lets_the_work_finish(rig, host, way):
    with Listener() as listener:
        rig.run("amq", "notify", listener.url)
        person = rig.mailbox(session=(session := start(rig, host, way)))
        name = f"{host}@{session}" if session else host
        id, dialog = stop_at_a_dialog(rig, person, host, "first")
        stopped = rig.model.requests[-1].at  # The answer to that request has opened the dialog.
        wait_for(lambda: listener.saying(f"{name} is blocked"), lambda: f"no alert: {listener.alerts}", 30)
        assert time.monotonic() - stopped < 30
        assert not listener.saying("touch")

    assert "touch first" in rig.run("amq", "peek") and [owed["id"] for owed in peek(rig, host)["owes"]] == [id]
    by_hook = [json.loads(note.read_text())["text"] for note in rig.home.glob(".local/state/amq/heard/*.asks")]
    assert ["touch first" in text for text in by_hook] == ([] if host == "copilot" else [True])  # For want of a screen.
    [need] = rig.amq("status")["needs_you"]
    assert need["kind"] == "blocked" and "touch" not in need["text"]
    terminal = rig.window(need["command"])
    terminal.shows("touch first")
    terminal.shows("Which choice?")
    key = next(choice["key"] for choice in dialog["choices"] if ALLOW.match(choice["label"]))
    terminal.type(f"{key}\n")
    terminal.shows(f"Pressed {key}")
    finishes(rig, person, id, "first")
    wait_for(lambda: peek(rig, host)["state"] == "idle", lambda: peek(rig, host))
    agent = peek(rig, host)
    assert (agent["dialog"], agent["owes"], [done["id"] for done in agent["finished"]]) == (None, [], [id])
    assert agent["said"] == (None if host == "copilot" else "I read: Run `touch first`.")
    assert bool(agent["tokens"]) == (host in ("qwen", "opencode"))

    id, _ = stop_at_a_dialog(rig, person, host, "second")
    terminal.type(f"clear; {shlex.join(['amq', 'unblock', host, key, '--digest', dialog['digest']])}\n")
    terminal.shows("no key was pressed")
    assert not (rig.app / "second").exists()
    terminal.type("clear; amq ui --no-open --port 0\n")
    url = wait_for(lambda: re.search(r"http://\S+", terminal.screen), lambda: terminal.screen)[0]
    assert "touch second" in browser.answer_dialog(url, host, ALLOW)
    finishes(rig, person, id, "second")
