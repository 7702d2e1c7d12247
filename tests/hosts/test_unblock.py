"""`amq unblock`, and `amq peek` of an agent with a screen. The host is a stand-in, unlike in tests/real_hosts."""

import os

import pytest
from support import eventually
from test_peek import hook, peek
from test_remote_screen import start  # noqa: F401
from test_start import heard

pytestmark = pytest.mark.slow
# ruff: noqa: F811


@pytest.fixture
def terminal():
    """The person's keyboard, and the terminal that a command gets as its stdin."""
    master, slave = os.openpty()
    yield master, slave
    os.close(slave)
    os.close(master)


@pytest.fixture
def unblock(app, terminal):
    def unblock(line, typed="", **options):
        os.write(terminal[0], typed.encode())
        return app.run(f"unblock {line}", stdin=terminal[1], **options)

    return unblock


def dialog_about(app, command):
    def shown():
        dialog = peek(app)["dialog"]
        return dialog if dialog and dialog["digest"] and command in dialog["text"] else None

    return eventually(shown)


def test_peek_shows_the_screen_and_status_advises_the_command_that_answers(app, start, unblock):
    start("make one")
    dialog = dialog_about(app, "make one")
    assert dialog["choices"][2] == {"key": "3", "label": "No"}
    hook(app, "PermissionRequest", tool_name="Bash", tool_input={"command": "queued behind it"})
    agent, text = peek(app), app.run("peek bob").out
    assert "❯ 1. Yes" in agent["screen"] and agent["dialog"] == dialog and agent["terminal"] in text
    assert "It asks:\n  │ Run this command?\n  │   make one\n  1  Yes\n" in text and "queued" not in text
    assert "To answer: amq unblock bob KEY" in text
    assert "  Asks      Run this command? make one\n            To answer: amq unblock bob\n" in app.run("peek").out

    [need] = app.json("status")["needs_you"]
    assert need["command"] == "amq unblock bob" and "make one" not in need["text"]
    assert "amq unblock" not in app.run("status", env={"CLAUDECODE": "1"}).out
    assert unblock("bob", "\n").out.endswith("  3  No\nNo key was pressed.\n") and heard(app) == []
    assert unblock("bob", "3\n").out.endswith("Pressed 3: No\n") and heard(app) == ["make one: No"]
    assert "bob shows no dialog" in unblock("bob 1", status=1).err


def test_a_key_is_pressed_only_on_the_dialog_that_was_shown(app, start, unblock):
    start("make one", "make two", "make three")
    first = dialog_about(app, "make one")
    pressed = unblock("bob 2 --json").json["pressed"]
    assert pressed == {"key": "2", "label": "Yes, and do not ask again", "has_closed": True}

    assert "shows another dialog" in unblock(f"bob 1 --digest {first['digest']}", status=1).err
    assert unblock("bob 1 --json", status=1).json["error"]["code"] == "dialog_changed"
    asked = unblock("bob 1", "\n")
    assert "make two" in asked.out and "not the dialog that amq last showed you" in asked.err
    assert heard(app) == ["make one: Yes, and do not ask again"]

    assert "make two" in unblock("bob 1").out  # By now it has been shown.
    third = unblock("bob --json").json
    assert third["pressed"] is None and "make three" in third["dialog"]["text"]
    unblock(f"bob 3 --digest {third['dialog']['digest']}")
    assert heard(app)[1:] == ["make two: Yes", "make three: No"]


def test_a_dialog_that_changes_while_the_person_thinks_is_not_answered(app, start, terminal):
    agents_terminal = start("make one", "rm everything")
    dialog_about(app, "make one")
    asking = app.start("unblock bob", stdin=terminal[1])
    assert asking.stderr.read(13) == b"Which choice?"
    agents_terminal.type(b"\r")
    dialog_about(app, "rm everything")
    os.write(terminal[0], b"1\n")
    assert "no key was pressed" in app.finish(asking, 1).err and heard(app) == ["make one: Yes"]


def test_bad_input_an_agent_and_a_pipe_press_nothing(app, start, unblock):
    start("make one")
    digest = dialog_about(app, "make one")["digest"]
    for key in ("4", "Enter", "1\x1b[B"):
        assert "; name one of 1, 2, 3" in unblock(f"bob {key}", status=2).err
    assert "name one of" in unblock("bob", "yes\n", status=2).err
    assert "stdin is no terminal" in app.run(f"unblock bob 1 --digest {digest}", input=b"1\n", status=6).err
    refused = unblock(f"bob 1 --digest {digest}", env={"CLAUDECODE": "1"}, status=6)
    assert "only the person" in refused.err and refused.out == ""
    assert heard(app) == [] and peek(app)["dialog"]["digest"] == digest


def test_an_agent_without_a_screen_or_a_clear_name_gets_an_error(app, unblock):
    app.sessions("dev", "qa")
    assert "amq has no screen of bob; answer at its terminal" in unblock("bob 1", status=3).err
    assert 'there is no agent "dan"' in unblock("dan 1", status=3).err
    app.run("presence set --me cy --state gone")
    assert "cy is not running" in unblock("cy 1", status=3).err
    for session in ("dev", "qa"):
        hook(app, "PermissionRequest", session=session, tool_name="Bash")
    assert "name one, as bob@dev or bob@qa" in unblock("bob 1", status=2).err
    assert "no screen of bob@qa" in unblock("bob@qa 1", status=3).err
