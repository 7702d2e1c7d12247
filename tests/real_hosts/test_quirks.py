"""What each host does at the edges of a turn."""

import json
import time

import pytest
from rig import wait_for

from amq.hosts.wake import resuming


@pytest.mark.release
def test_claude_wakes_again_after_an_error_from_its_model(rig):
    rig.install("claude")
    window = rig.open("claude")
    rig.model.refused.add("claude")
    rig.mailbox().send("claude", "first")
    window.shows("429")
    rig.model.refused.clear()
    rig.ask("claude", "second", resuming.FIRST_PAUSE + 20)  # A limited agent is left alone for that long.


def test_claudes_first_wake_has_the_tools_and_no_stale_or_alarming_words(rig):
    rig.install("claude")
    rig.open("claude")
    rig.ask("claude", "wake")
    first = rig.model.requests[0]
    assert first.amq_tool("recv") and first.handle == "claude"
    assert "No unread mail" not in first.text and "blocking error" not in first.text


@pytest.mark.release
def test_claude_is_woken_for_its_backlog_and_reminded_of_mail_that_it_leaves_unread(rig):
    rig.install("claude")
    rig.model.deaf.add("claude")
    rig.mailbox().send("claude", "early")
    window = rig.open("claude")
    wait_for(lambda: len(rig.model.turns("claude")) >= 2, "no reminder", 20)
    rig.model.deaf.clear()
    window.shows("I read: early", 30)


@pytest.mark.release
def test_claude_wakes_for_each_of_many_questions_once(rig):
    rig.install("claude")
    rig.open("claude")
    for number in range(12):
        rig.ask("claude", f"task {number}", 20)
        rig.settle(0.6)
    assert len(rig.model.turns("claude")) == 12


def test_the_reply_that_ask_takes_wakes_nobody(rig):
    rig.install("claude")
    window = rig.open("claude")
    window.say("Ask user to decide")
    user = rig.mailbox()
    user.reply(user.recv(timeout=30).id, "yes")
    window.shows("user answered: yes")
    rig.settle(5)
    assert not any("unread message" in request.text for request in rig.model.requests)


@pytest.mark.release
def test_codex_wakes_after_esc_at_a_dialog(rig):
    rig.install("codex")
    for handle, line in (("codex", "codex"), ("second", "amq start codex --me second")):
        window = rig.open(line)
        window.say("Run `touch ran`")
        wait_for(window.is_at_dialog, "no dialog")
        time.sleep(1)
        window.keys("Escape")
        rig.ask(handle, "carry on", 10)


@pytest.mark.release
def test_gemini_keeps_a_headless_prompt_for_a_resume_and_has_the_brief_after_clear(rig):
    rig.install("gemini")
    window = rig.open("gemini")
    window.say("Say your name")
    window.shows("I am gemini.")
    rig.settle()
    window.say("/clear")
    wait_for(lambda: "I am gemini." not in window.screen, "it did not clear")  # It does so after its hooks have run.
    window.say("Say your name")
    window.shows("I am gemini.")
    window.close()
    session = json.loads(rig.run("gemini", "-p", "Remember the apple", "-o", "json"))["session_id"]
    assert rig.model.requests[-1].handle == "gemini"
    rig.run("gemini", "--resume", session, "-p", "And now")
    assert "Remember the apple" in rig.model.requests[-1].text
