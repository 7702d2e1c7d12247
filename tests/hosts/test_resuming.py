"""Interrupted work resumes: after a start, after a quota, and when an agent's delegates have done."""

import json
import time
from datetime import datetime

import pytest
from support import eventually
from test_follow_up import fire

from amq.hosts import catalog, reset_times, state
from amq.hosts.brake import MailThatWakes
from amq.hosts.follow_up import FollowUp
from amq.hosts.wake.resuming import Limit, Resumption
from amq.mail.receive.reader import Reader
from amq.queue import presence
from amq.requests import model

SAID = "2026-12-31T22:40:20+00:00"


def seconds(moment):
    return datetime.fromisoformat(moment).timestamp()


@pytest.fixture
def in_new_york(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "EST5EDT,M3.2.0,M11.1.0")
        time.tzset()
        yield
    time.tzset()


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("You've hit your session limit · resets 3am (Europe/Berlin)", "2027-01-01T03:00+01:00"),
        ("You've hit your limit · resets 12:50pm (Asia/Tokyo)", "2027-01-01T12:50+09:00"),
        ("You've hit your limit · resets 12am (Europe/Berlin)", "2027-01-01T00:00+01:00"),
        ("You've hit your weekly limit · resets Jan 3 at 7pm (America/Bogota)", "2027-01-03T19:00-05:00"),
        ("Weekly limit reached · resets Mar 20, 2027, 10am (America/Los_Angeles)", "2027-03-20T10:00-07:00"),
        ("resets 6pm (No/Where)", "2026-12-31T18:00-05:00"),
        ("You’ve hit your usage limit. Try again at 5:40 PM.", "2026-12-31T17:40-05:00"),
        ("Upgrade to Pro, or try again at Mar 22nd, 2027 12:05 AM.", "2027-03-22T00:05-04:00"),
        ("Access resets at 9:15\u202fAM EST.", "2027-01-01T09:15-05:00"),
        ("Access resets\n  at 4:30 AM GMT+5:30.", "2027-01-01T04:30+05:30"),
        ("Access resets at 7:00 PM GMT-4.", "2026-12-31T19:00-04:00"),
        ("Access resets at 10:30 PM UTC.", "2026-12-31T22:30+00:00"),
        ("Please try again in 1m30s.", "2026-12-31T22:41:50+00:00"),
        ("Please retry in 500ms", "2026-12-31T22:40:20.5+00:00"),
        ("Try again in 2 days 3 hours 5 minutes.", "2027-01-03T01:45:20+00:00"),
        ("Try again later.", None),
        ("Try again in 5 months", None),
        ("resets Feb 30 at 1pm", None),
        ("resets 13pm", None),
    ],
)
def test_a_reset_time_is_read_as_hosts_print_it(in_new_york, message, expected):
    kept = reset_times.with_reset("rate limit", message)
    assert reset_times.read(kept, seconds(SAID)) == (expected and seconds(expected))


def test_each_host_keeps_the_reset_time_in_the_state(app, tmp_path):
    said = "You've hit your limit · resets 3pm (Europe/Berlin)"
    fire(app, "StopFailure", error="rate_limit", error_details="429 {}", last_assistant_message=said)
    assert presence.activity(str(app.box("bob", ""))).detail == "rate limit; resets 3pm (Europe/Berlin)"
    error = {"codex_error_info": "usage_limit_exceeded", "message": "Upgrade now. " * 20 + "Try again at 5:40 PM."}
    ending = {"type": "event_msg", "payload": {"type": "task_complete", "error": error}}
    (transcript := tmp_path / "transcript").write_text(json.dumps(ending) + "\n")
    assert catalog.named("codex").state_in_files(1, str(transcript))[1].endswith("; Try again at 5:40 PM")


def tries(detail, count):
    """The minutes after the refusal at which an agent is tried, if each try fails. Each has a new waker."""
    limit, times = Limit({}), []
    limit.learn(presence.Activity("limited", "then", detail))
    began = limit.refused_at
    for _ in range(count):
        limit = Limit(json.loads(json.dumps(vars(limit))))
        assert not limit.learn(presence.Activity("limited", "then", detail))
        times.append(round((limit.next_try - began) / 60))
        limit.note_try(limit.next_try)
    return times


def test_a_limited_agent_is_tried_at_its_reset_or_else_at_doubling_intervals():
    assert tries("overloaded", 8) == [1, 3, 7, 15, 31, 61, 91, 121]
    assert tries("try again in 2h", 5) == [120, 121, 122, 124, 128]


class Watch:
    """What a waker for bob would do."""

    def __init__(self, app):
        self.reader = Reader(app.mailbox("bob")._caller.inbox())
        self.waking = MailThatWakes(self.reader)
        self.resumption = Resumption(self.reader.inbox.mailbox_dir, FollowUp(self.reader.inbox), self.waking)

    def is_due(self):
        self.resumption.look(self.waking.of(self.reader.unread()))
        return self.resumption.is_due


def test_only_the_persons_mail_has_a_limited_agent_tried_early(app):
    app.mailbox("bob").set_state("limited", "try again in 3 days")
    app.box("bob", ".wake.limit").write_text('{"refused_at": "x", "pause": -1, "resets_at": []}')
    watch = Watch(app)
    assert not watch.is_due()
    app.send()
    assert not watch.is_due() and watch.resumption.is_limited
    app.run("send bob go --me user")
    assert watch.is_due() and watch.is_due()
    watch.resumption.note_wake()
    assert not watch.is_due() and not Watch(app).is_due()


def test_the_first_prompt_after_a_start_lists_what_is_owed_once_and_quotes_nobody(app):
    answered, read = app.send(request=True), app.send("SECRET", subject="SECRET", request=True)
    app.run("recv --me bob")
    app.mailbox("bob").reply(answered, "done")
    leased = app.send(me="cy", request=True)
    app.run("recv --me bob --lease 1h")
    own = app.send(me="bob", to="cy", request=True)
    fire(app, "SessionStart", source="resume")
    assert Watch(app).is_due()
    words = fire(app, "UserPromptSubmit", prompt="hello")
    assert f"2 unfinished requests from before an interruption: {read[-8:]} from ann, {leased[-8:]} from cy." in words
    assert f"need not be sent again: {own[-8:]} to cy." in words and "SECRET" not in words
    for source in ("clear", "compact"):
        fire(app, "SessionStart", source=source)
        assert not Watch(app).is_due() and fire(app, "UserPromptSubmit", prompt="hello") == ""


def test_what_is_read_after_a_start_was_not_interrupted(app):
    app.send(request=True)
    fire(app, "SessionStart", source="startup")
    assert not Watch(app).is_due()
    app.run("recv --me bob")
    assert not Watch(app).is_due()


def rewake(app):
    waiter = app.popen(["sh", "-c", """echo '{"hook_event_name": "Stop"}' | amq hook claude --me bob --rewake"""])
    return app.finish(waiter, 2).err.strip()


@pytest.mark.slow
@pytest.mark.parametrize("cause", ["start", "quota"])
def test_the_rewake_hook_wakes_for_interrupted_work(app, cause):
    id = app.send(request=True)
    app.run("recv --me bob")
    if cause == "start":
        fire(app, "SessionStart", source="startup")
    else:
        app.send()
        fire(app, "StopFailure", error="rate_limit", last_assistant_message="Try again in 0.5s")
    assert rewake(app) == state.RESUME_BELL
    assert id[-8:] in fire(app, "UserPromptSubmit", prompt=state.DOORBELL)  # As OpenCode's plugin words any wake.


@pytest.mark.slow
def test_a_waker_wakes_a_program_without_hooks_once_for_each_interruption(app):
    app.send(request=True)
    app.run("recv --me bob")
    (rung := app.path / "rung").touch()
    app.start("wake --me bob --debounce 0 --inject-via sh --inject-arg=-c", f'--inject-arg=echo "$0" >> {rung}')
    eventually(lambda: rung.read_text() and not app.box("bob", ".wake.interrupted").exists())
    app.mailbox("bob").set_state("limited", "try again in 1s")
    app.send()
    eventually(lambda: rung.read_text().count("\n") == 2 and not app.box("bob", ".wake.interrupted").exists())
    app.mailbox("bob").set_state("idle")
    eventually(lambda: rung.read_text().count("\n") == 3)
    assert rung.read_text().splitlines() == [state.RESUME_BELL, state.RESUME_BELL, state.DOORBELL]


def test_an_agent_that_is_back_has_time_before_its_requests_stall(app):
    mailbox_dir = str(app.box("bob", ""))
    presence.hold(mailbox_dir, "idle").release()
    assert presence.activity(mailbox_dir).busy_until == []
    with presence.hold(mailbox_dir, "idle"):
        [back_at] = presence.activity(mailbox_dir).busy_until
        assert time.time() - seconds(back_at) < model.STALLS_AFTER


@pytest.fixture
def delegated(app, monkeypatch):
    """bob has sent ann progress, has asked cy, and has ended its turn long ago. Gives the ids of both requests."""
    monkeypatch.setattr(model, "IDLE_FOR", 0)
    owed = app.send(request=True)
    app.run("recv --me bob")
    app.mailbox("bob").reply(owed, "cy is on it", outcome="progress")
    own = app.send(me="bob", to="cy", request=True)
    assert fire(app, "Stop") == fire(app, "Stop") == ""
    return owed, own


def news_for(app, handle):
    return FollowUp(app.mailbox(handle)._caller.inbox()).untold()


def test_an_agent_that_awaits_its_delegate_is_left_in_peace_until_that_answers(app, delegated):
    owed, own = delegated
    overview = app.mailbox("ann").overview()
    assert [request["problem"] for request in overview["requests"]] == ["", ""] and overview["needs_you"] == []
    assert news_for(app, "ann") == news_for(app, "bob") == []
    app.mailbox("cy").reply(own, "done")
    assert news_for(app, "ann") == news_for(app, "bob") == []  # The answer itself wakes bob.
    app.run("recv --me bob")
    assert f"not answered {owed[-8:]}" in fire(app, "Stop")


def test_it_is_woken_when_its_delegate_is_stuck(app, delegated):
    app.mailbox("cy").set_state("gone")
    assert news_for(app, "bob") and not news_for(app, "ann")
    assert "cy is gone" in fire(app, "UserPromptSubmit", prompt=state.NEWS_BELL)


def test_it_is_woken_when_its_wait_ends_without_mail(app, delegated):
    owed, own = delegated
    app.mailbox("bob").cancel(own)  # As the person does from the page.
    assert news_for(app, "bob") and f"not answered {owed[-8:]}" in fire(app, "Stop")
    assert news_for(app, "bob") == []


def test_without_progress_it_is_reminded_and_delegating_afterwards_clears_its_name(app):
    owed = app.send(request=True)
    app.run("recv --me bob")
    app.mailbox("bob").reply(owed, "on it", outcome="progress")
    assert fire(app, "Stop") and fire(app, "Stop") == ""
    assert "even after a reminder" in app.run("brief --me ann").out
    app.send(me="bob", to="cy", request=True)
    assert "even after a reminder" not in app.run("brief --me ann").out
    silent = app.send(request=True)
    app.run("recv --me bob")
    assert f"not answered {silent[-8:]} from ann." in fire(app, "Stop")


@pytest.mark.parametrize("labels", [["Allow once", "Stop"], ["Keep trying", "Switch to flash"], ["Stop"], []])
def test_no_other_dialog_is_taken_for_that_of_a_quota(labels):
    assert all(host.way_out_of_limit(labels) is None for host in catalog.every())
