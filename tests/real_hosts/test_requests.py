"""No request ends in silence: an idle asker is told why, with nobody at the keyboard."""

import time
from contextlib import suppress

import psutil
import pytest
from rig import wait_for

RECIPIENTS = ("claude", "codex", "gemini")
A_MINUTE = 60


def state_of(rig, handle):
    return next(row for row in rig.mailbox().overview()["agents"] if row["handle"] == handle)["state"]


def becomes(rig, handle, state, seconds=20):
    wait_for(lambda: state_of(rig, handle) == state, lambda: f"{handle} is {state_of(rig, handle)}", seconds)


def kill(window):
    """The host alone, and nothing that it has started."""
    for process in window.processes():
        with suppress(psutil.Error):
            program = " ".join(process.cmdline()[:3])
            if window.host in program and "/amq " not in program and not program.startswith("amq"):
                process.kill()


def is_told(rig, asker, recipient, task, words, record_property, what):
    """The asker's own model has ended its turn long before; only amq can wake it."""
    started = time.monotonic()
    id = rig.mailbox(asker.host).send(recipient, task, kind="question").id
    asker.shows(f"Stuck: {id[-8:]} to {recipient}: {words}", A_MINUTE)
    record_property(what, round(time.monotonic() - started, 1))
    return id


@pytest.mark.release
@pytest.mark.parametrize(
    ("line", "asking"),
    [("claude", "codex"), ("codex", "gemini"), ("amq start codex", "claude"), ("amq start gemini", "claude")],
)
def test_an_idle_asker_is_told_whatever_befalls_the_recipient(rig, line, asking, record_property):
    handle = line.split()[-1]
    rig.install(handle, asking)
    recipient, asker = rig.open_together(line, asking, CLAUDE_CODE_MAX_RETRIES="10")  # Its default, for minutes.
    becomes(rig, handle, "idle")

    rig.model.forgetful.add(handle)
    [reply] = rig.mailbox().ask(handle, "sum it up", timeout=A_MINUTE)
    assert reply.body.strip() == "Sorry, done."
    rig.settle()
    rig.model.stubborn.add(handle)
    forgotten = "read, not answered, even after a reminder"
    id = is_told(rig, asker, handle, "check the parser", forgotten, record_property, "forgets")
    rig.mailbox(handle).reply(id, "closed", fyi=True)
    rig.model.forgetful.clear()
    rig.model.stubborn.clear()

    blocked = f"read, not answered; {handle} is blocked"
    id = is_told(rig, asker, handle, "Run `touch made; sleep 9`", blocked, record_property, "dialog")
    assert recipient.is_at_dialog() and "blocked" in [need["kind"] for need in rig.amq("status")["needs_you"]]
    recipient.keys("Enter")
    becomes(rig, handle, "working", 8)  # No hook says so until the command has ended.
    rig.mailbox(asking).resume(id, timeout=A_MINUTE)
    becomes(rig, handle, "idle")

    rig.model.refused.add(handle)
    id = is_told(rig, asker, handle, "one more", f"queued, never read; {handle} is limited", record_property, "quota")

    kill(recipient)
    becomes(rig, handle, "gone", 2)
    asker.shows(f"{id[-8:]} to {handle}: queued, never read; {handle} is gone", A_MINUTE)
    rig.settle(3)
    told = [turn for turn in rig.model.turns(asking) if any("stuck request" in event.text for event in turn.turn)]
    assert len(told) == 4, "once for each piece of news"


@pytest.mark.parametrize(("first", "second"), [("claude", "codex"), ("codex", "gemini"), ("gemini", "claude")])
@pytest.mark.release
def test_with_a_fallback_another_vendors_agent_answers(rig, first, second):
    rig.install(first, second)
    window, _ = rig.open_together(first, second)
    rig.model.refused.add(first)
    [reply] = rig.mailbox().ask(first, "review it", fallback=second, timeout=A_MINUTE)
    assert (reply.sender, reply.body.strip(), state_of(rig, first)) == (second, "Done: review it", "limited")
    kill(window)
    becomes(rig, first, "gone", 2)
    [reply] = rig.mailbox().ask(first, "and this", fallback=second, timeout=A_MINUTE)
    assert (reply.sender, reply.body.strip(), rig.unread(first)) == (second, "Done: and this", [])


@pytest.mark.parametrize("pair", [("claude", "codex"), ("gemini", "opencode"), ("qwen", "copilot")], ids=" and ".join)
@pytest.mark.release
def test_two_agents_that_thank_each_other_stop_by_themselves(rig, pair):
    rig.install(*pair)
    rig.open_together(*pair)
    rig.model.thankful.update(pair)
    rig.mailbox(pair[0]).send(pair[1], "Thanks!")
    [need] = wait_for(lambda: rig.mailbox().overview()["needs_you"], "they go on", 120)[:1]
    rig.settle(7)  # Longer than the pause before a reminder.
    sent = [len(list((rig.app / ".agent-mail/agents" / handle / "outbox/sent").iterdir())) for handle in pair]
    assert need["kind"] == "brake" and all(12 <= count <= 15 for count in sent), sent
    [waiting] = [handle for handle in pair if rig.unread(handle)]
    rig.model.thankful.clear()
    rig.run("amq", "wake", "resume", "--me", waiting)
    wait_for(lambda: not rig.unread(waiting), "it was not woken again", 20)


@pytest.mark.parametrize("host", ["opencode", "qwen", "copilot"])
@pytest.mark.release
def test_the_other_hosts_are_reminded_and_told_too(rig, host):
    rig.install(host)
    window = rig.open(host)
    rig.model.forgetful.add(host)
    [reply] = rig.mailbox().ask(host, "sum it up", timeout=A_MINUTE)
    assert reply.body.strip() == "Sorry, done."
    rig.settle()
    rig.model.forgetful.clear()
    if host != "copilot":
        rig.mailbox().send(host, "Run `touch made`", kind="question")
        becomes(rig, host, "blocked")
        time.sleep(1)  # Hosts ignore a key that comes as a dialog opens.
        window.keys("Enter")
        becomes(rig, host, "idle")
        rig.settle()
    window.say("Have user do a review")
    window.shows("I sent")
    rig.mailbox().set_state("gone")
    window.shows("queued, never read; user is gone")
