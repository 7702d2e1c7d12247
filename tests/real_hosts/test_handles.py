"""Each agent sends as itself and gets only its own mail, wherever its host runs it."""

import time

import pytest
from rig import wait_for


def check_identity(rig, window, handle, cwd=None, session=""):
    """Its mail wakes this window and no other, and its tools, hooks and shell all go by the handle."""
    task = f"check {handle.replace('-', '')} {next(rig.numbers)}"
    rig.ask(handle, task, cwd=cwd, session=session)
    window.shows(f"I read: {task}")
    assert [other for other in rig.windows if other.is_open() and task in other.screen] == [window]
    rig.settle()
    assert rig.model.requests[-1].handle == handle
    window.run("amq send --to user --body shell")
    message = (user := rig.mailbox(cwd=cwd, session=session)).recv()
    assert (message.sender, message.body.strip()) == (handle, "shell")
    user.ack(message.id)


@pytest.mark.release
def test_two_codexes_and_two_claudes_in_one_project_and_a_codex_in_another(rig):
    other = rig.project("other")
    rig.install("claude", "codex")
    rig.install("codex", cwd=other)
    windows = rig.open("codex", "codex", "claude", "claude")
    elsewhere = rig.open("codex", cwd=other)
    for window, handle in zip(windows, ("codex", "codex-2", "claude", "claude-2"), strict=True):
        check_identity(rig, window, handle)
    check_identity(rig, elsewhere, "codex", cwd=other)
    for host, first in (("codex", windows[0]), ("claude", windows[2])):  # A restart takes its name back.
        first.close()
        rig.ask(f"{host}-2", "carry on")
        again = rig.open(host)
        rig.ask(host, f"restart {host}")
        again.shows(f"I read: restart {host}")


@pytest.mark.release
def test_the_variables_of_the_terminal_that_started_codexs_daemon_do_not_count(rig):
    other = rig.project("other")
    rig.install("codex")
    rig.install("codex", cwd=other)
    first, second, bare = rig.open("amq coop exec codex", "amq coop exec --me reviewer codex", "codex")
    check_identity(rig, second, "reviewer", session="collab")
    check_identity(rig, first, "codex", session="collab")
    check_identity(rig, bare, "codex")
    check_identity(rig, rig.open("codex", cwd=other), "codex", cwd=other)


@pytest.mark.release
def test_coop_exec_keeps_its_session_when_a_bare_codex_started_the_daemon(rig):
    rig.install("codex")
    _, pinned = rig.open("codex", "amq coop exec codex")
    check_identity(rig, pinned, "codex", session="collab")


@pytest.mark.release
def test_after_clear_mail_goes_to_the_thread_on_screen_and_after_closing_to_none(rig):
    rig.install("codex")
    window = rig.open("amq coop exec --root .agent-mail codex")
    rig.ask("codex", "before")
    rig.settle()
    window.say("/clear")
    wait_for(lambda: "I read" not in window.screen, "it was not cleared")
    rig.mailbox().send("codex", "after")
    window.shows("I read: after")
    rig.settle()
    window.close()
    rig.mailbox().send("codex", "too late")
    time.sleep(6)
    assert len(rig.unread("codex")) == 1


@pytest.mark.release
def test_a_codex_without_the_daemon_is_rung_once_and_on_screen_after_clear(rig):
    rig.install("codex")
    window = rig.open("amq start codex", tmux=False)
    rig.ask("codex", "before")
    rig.settle()
    window.say("/clear")
    wait_for(lambda: "I read" not in window.screen, "it was not cleared")
    rig.ask("codex", "after")
    window.shows("I read: after")
    rig.settle(6)
    assert len(rig.model.turns("codex")) == 2


@pytest.mark.release
def test_a_bare_codex_without_the_daemon_wakes_after_a_prompt_but_never_out_of_sight(rig):
    rig.install("codex")
    window = rig.open("codex --no-daemon", tmux=False)
    window.say("Say your name")
    window.shows("I am codex.")
    rig.ask("codex", "wake")
    rig.settle()
    window.say("/clear")
    wait_for(lambda: "I read" not in window.screen, "it was not cleared")
    rig.mailbox().send("codex", "after")
    time.sleep(12)  # It looks into its queue every 10 seconds.
    assert len(rig.unread("codex")) == 1


@pytest.mark.release
def test_a_second_claude_under_one_handle_wakes_once_the_first_has_gone(rig):
    rig.install("claude")
    first, second = rig.open("AM_ME=claude claude", "AM_ME=claude claude")
    first.close()
    rig.ask("claude", "take over")
    second.shows("I read: take over")


def test_start_sets_a_new_worktree_up_as_the_main_checkout_is_with_a_handle_of_its_own(rig):
    rig.install("claude", "codex")
    rig.run("git", "worktree", "add", "-q", "../feature")
    feature = rig.home / "feature"
    rig.open("amq start claude")
    claude, codex = rig.open("amq start claude", "amq start codex --me builder", cwd=feature)
    check_identity(rig, claude, "claude-2")
    check_identity(rig, codex, "builder")


@pytest.mark.release
def test_a_worktree_with_committed_settings_has_the_handle_that_was_recorded_for_it(rig):
    rig.install("codex")
    rig.run("sh", "-c", "git add -A && git commit -qm settings && git worktree add -q ../feature")
    feature = rig.home / "feature"
    rig.amq("install codex --me builder --yes", cwd=feature)
    assert rig.run("git", "status", "--porcelain", cwd=feature) == ""
    main, other = rig.open("codex"), rig.open("codex", cwd=feature)
    check_identity(rig, other, "builder")
    check_identity(rig, main, "codex")


@pytest.mark.release
def test_copilot_neither_hangs_on_claudes_hooks_nor_acts_as_claude(rig):
    rig.install("claude")
    rig.mailbox().send("claude", "for claude")
    window = rig.open("copilot --allow-tool=amq")
    window.shows("1 server connected")
    window.say("Tell user that hello")
    window.shows("I sent")
    assert rig.mailbox().recv().sender == "copilot"
    assert len(rig.unread("claude")) == 1
    assert not any("claude has" in request.text or request.handle == "claude" for request in rig.model.requests)
