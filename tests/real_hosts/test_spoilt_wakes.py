"""A first start that waits at a dialog, and a wake that a stray new line has spoilt."""

import re

import pytest
from rig import wait_for

from amq.hosts import state
from amq.hosts.wake import remote
from amq.queue.context import Context
from amq.queue.roots import Root

CONSENTS = r"Yes, I trust|No, keep manual|Trust and continue|Trust all|Trust folder|Approve this|Yes, and remember"
FIRST_PROMPT = r"for shortcuts|scripted default|Type your message|\? help"


@pytest.fixture
def root(rig, monkeypatch):
    """The queue, for this process as one of the person's."""
    monkeypatch.setenv("HOME", str(rig.home))
    return Root(Context(print), str(rig.app / ".agent-mail"), "flag")


def blocked(rig):
    """What `status` says that the agent needs the person for, or ""."""
    return "".join(need["text"] for need in rig.amq("status")["needs_you"] if need["kind"] == "blocked")


def consent_from_elsewhere(root, window):
    """Answer the dialogs of a first start through amq, until the host has loaded amq's tools."""

    def has_started():
        view = remote.look(root, window.host)
        if not view.dialog or "restarting" in view.screen:
            return re.search(FIRST_PROMPT, view.screen) and state.served(f"{root.path}/agents/{window.host}")
        for choice in view.dialog.choices:
            if re.match(CONSENTS, choice.label):
                remote.press(root, window.host, choice.key, view.dialog.digest)
                break
        return False

    wait_for(has_started, lambda: f"it did not start:\n{window.screen}", 120)


def leave_on_the_input_line(window, *lines):
    for line in lines:
        window.type(line)
        window.shows(line)
        window.keys("", "C-j")  # After a pause, or it would be part of a paste.


def prompts(rig, host):
    return "\n".join(event.text for request in rig.model.turns(host) for event in request.turn)


def hosts(*in_ci):
    names = ("claude", "codex", "gemini", "qwen", "copilot")
    return [pytest.param(name, marks=[] if name in in_ci else pytest.mark.release) for name in names]


@pytest.mark.parametrize("host", hosts("gemini"))
def test_a_trust_dialog_needs_the_person_and_a_spoilt_wake_ends_in_an_answer(rig, root, host):
    rig.install(host)
    window = rig.window(f"amq start {host}", tmux=False)
    assert "a dialog on its screen" in wait_for(lambda: blocked(rig), lambda: window.screen)
    assert "rust" in remote.look(root, host).dialog.text
    consent_from_elsewhere(root, window)
    wait_for(lambda: not blocked(rig), lambda: f"it is still blocked:\n{window.screen}")

    leave_on_the_input_line(window, state.DOORBELL)
    rig.ask(host, "carry on", 90)


@pytest.mark.release
@pytest.mark.parametrize("host", ["claude", "codex", "gemini"])
def test_a_draft_below_a_spoilt_wake_is_kept_and_the_mail_is_answered_or_needs_the_person(rig, host):
    rig.install(host)
    window = rig.open(f"amq start {host}", tmux=False)
    leave_on_the_input_line(window, state.DOORBELL, "", "my private thought")
    user = rig.mailbox()
    asked = user.send(host, "carry on", kind="question")
    if host == "claude":  # It is woken without typing.
        assert user.resume(asked.id, timeout=60)[0].body.strip() == "Done: carry on"
    else:
        wait_for(lambda: "there is a draft" in blocked(rig), lambda: f"{blocked(rig)}\n{window.screen}", 90)
    window.shows("my private thought")
    assert "private thought" not in prompts(rig, host)


@pytest.mark.release
@pytest.mark.parametrize("line", ["claude", "codex", "gemini", "amq start opencode"])
def test_a_dialog_is_answered_from_elsewhere_in_plain_tmux_and_where_choices_are_buttons(rig, root, line):
    host = line.split()[-1]
    rig.install(host)
    window = rig.open(line)
    window.say("Run `touch ran`")
    dialog = wait_for(lambda: (view := remote.look(root, host)) and view.dialog, lambda: window.screen)
    assert "touch ran" in dialog.text
    assert remote.press(root, host, dialog.choices[-1].key, dialog.digest)  # Each host's last choice refuses.
    wait_for(lambda: not blocked(rig), lambda: f"it is still blocked:\n{window.screen}")
    assert not (rig.app / "ran").exists()
