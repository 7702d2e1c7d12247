"""No open request is out of sight, one cause is one need, and the command of a need ends it."""

import json
import shlex
import time

import pytest

import amq
from amq import cli
from amq.hosts import brake


@pytest.fixture
def later(monkeypatch):
    """Moves the clock of this process on by some seconds."""
    real_ns, offset = time.time_ns, [0]
    monkeypatch.setattr(time, "time_ns", lambda: real_ns() + offset[0] * 10**9)
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)

    def move(seconds):
        offset[0] += seconds

    return move


@pytest.fixture
def typed(app, monkeypatch, capfd):
    """Runs a line in the person's plain terminal. That is in this process, which has the test's clock."""
    monkeypatch.chdir(app.path)

    def run(line, status=0):
        capfd.readouterr()
        for command in line.removeprefix("amq ").split(" && amq "):
            assert cli.run(shlex.split(command)) == status, capfd.readouterr()
        return capfd.readouterr().out

    return run


def needs(app):
    return app.mailbox("user").overview()["needs_you"]


def kinds(app):
    return sorted(need["kind"] for need in needs(app))


def follow_the_advice(app, typed):
    for need in needs(app):
        typed(need["command"])
    assert needs(app) == [] and "Nothing needs you." in typed("status")


def test_a_request_stalls_after_five_minutes_and_every_view_says_so(app, later, typed):
    id = app.send(request=True, subject="Review")
    later(290)
    assert needs(app) == [] and "Nothing needs you." in typed("doctor --ops")
    later(20)
    why = "bob has shown no work on it for over 5 minutes"
    [need] = needs(app)
    assert need == {
        "kind": "stalled",
        "text": f'{why}, and ann waits for {id[-8:]} "Review"',
        "command": f"amq cancel {id[-8:]} --me ann",
        "handle": "ann",
        "session": "",
        "id": id,
        "about": {"handle": "bob", "session": "", "project": ""},
    }
    for line in ("status", "doctor --ops", f"status {id} --me ann", "brief --me ann"):
        assert why in typed(line) and "Nothing needs you" not in typed(line)
    assert (
        json.loads(typed("doctor --ops --json"))["ops"]["needs_you"] == json.loads(typed("status --json"))["needs_you"]
    )
    assert app.mailbox("ann").recipients(id)[0]["stalled"] == why
    with pytest.raises(amq.TimedOutError, match=why) as caught:
        app.mailbox("ann").resume(id, timeout=0.01, fail_fast=True)
    assert caught.value.code == "timeout"
    follow_the_advice(app, typed)


@pytest.mark.slow
def test_an_asker_in_a_host_is_told_once(app):
    app.sessions("qa")
    app.mailbox("bob", "qa").set_state("idle")
    id = app.send(request=True)
    stop = json.dumps({"hook_event_name": "Stop"}).encode()
    told = app.run("hook claude --me ann", input=stop).out
    assert f"{id[-8:]} to bob: queued, never read; stalled: bob runs in session qa" in told
    assert "stuck" not in app.run("hook claude --me ann", input=stop).out


@pytest.mark.parametrize("sign", ["progress", "turn", "failed attempt", "retry", "forward", "brake lifted"])
def test_a_sign_of_work_gives_another_five_minutes(app, later, typed, sign):
    id, bob = app.send(request=True), app.mailbox("bob")
    bob.set_state("idle")
    if sign == "retry":
        bob.nack(bob.recv().id, dead=True)
    later(400)
    if sign == "progress":
        typed("recv --me bob"), bob.reply(id, "On it", outcome="progress")
    elif sign == "turn":
        bob.set_state("working"), bob.set_state("idle")
    elif sign == "failed attempt":
        bob.nack(bob.recv().id)
    elif sign == "forward":
        bob.forward(id, "cy")
    else:
        brake.switch(str(app.box("bob", ".")), on=sign == "brake lifted")
        assert kinds(app) == ["dead_letter" if sign == "retry" else "brake"]
        follow_the_advice(app, typed)
    later(290)
    assert needs(app) == []
    later(20)
    assert kinds(app) == ["stalled"]


def test_a_lease_is_work_and_so_is_a_turn_until_it_has_been_silent_for_half_an_hour(app, later):
    app.send(request=True), app.send(to="cy", request=True)
    app.mailbox("bob").recv(lease=7200), app.mailbox("cy").set_state("working")
    later(1700)
    assert needs(app) == []
    later(200)
    assert [(need["kind"], need["about"]["handle"]) for need in needs(app)] == [("stalled", "cy")]


def test_a_request_from_a_wrong_clock_does_not_stay_out_of_sight(app, later):
    later(86_400), app.send(request=True), later(-86_400)
    assert kinds(app) == ["stalled"]


def test_of_a_chain_of_waits_only_the_end_stalls(app, later, typed):
    app.send(request=True)
    passed_on = app.send(me="bob", to="cy", request=True)
    later(400)
    assert [need["id"] for need in needs(app)] == [passed_on]
    app.mailbox("cy").reply(passed_on, "Done")
    assert needs(app) == [], "bob has only just got its answer"
    later(400)
    assert [need["about"]["handle"] for need in needs(app)] == ["bob"]


@pytest.mark.parametrize("asker", ["ann", "user"])
def test_after_a_question_back_it_is_the_asker_who_holds_things_up(app, later, asker):
    question = app.mailbox("bob").reply(app.send(me=asker, request=True), "Which?", outcome="question").id
    later(400)
    assert [(need["kind"], need["id"]) for need in needs(app)] == [("mail" if asker == "user" else "stalled", question)]


@pytest.mark.parametrize(
    ("options", "expected"), [({"request": True}, ["circle"]), ({"kind": "todo"}, ["stalled"] * 5)]
)
def test_a_circle_is_not_in_sight(app, later, typed, options, expected):
    for me, to in (("ann", "bob"), ("bob", "ann")) * 2:
        app.send(me=me, to=to, **options)
    app.send(me="bob", to="ann", **options)
    later(400)
    assert kinds(app) == expected
    for need in needs(app):
        typed(need["command"])
    assert "circle" not in kinds(app)


def test_a_circle_through_another_project_stalls_in_both(app, infra, later):
    app.send(to="dave@infra", request=True), infra.send(me="dave", to="ann@app", request=True)
    later(400)
    assert kinds(app) == kinds(infra) == ["stalled", "stalled"]


def test_a_request_from_another_project_is_moved_by_its_recipient(app, infra, later, typed):
    id = infra.send(me="dave", to="bob@app", request=True)
    app.mailbox("cy").set_state("idle")
    later(400)
    assert kinds(app) == kinds(infra) == ["stalled"]
    follow_the_advice(app, typed)
    app.mailbox("cy").reply(app.mailbox("cy").recv().id, "Done")
    assert infra.mailbox("dave").resume(id, timeout=0.01)[0].body == "Done\n"


@pytest.mark.parametrize(("asked_in", "runs_in"), [("", "qa"), ("dev", ""), ("dev", "qa")])
def test_a_request_stalls_at_once_if_its_recipient_runs_only_elsewhere(app, typed, asked_in, runs_in):
    app.sessions("dev", "qa")
    ann, bob = app.mailbox("ann", asked_in), app.mailbox("bob", runs_in)
    bob.set_state("idle")
    with pytest.raises(amq.TimedOutError, match=f"--to bob@{runs_in or '/'}") as caught:
        ann.ask("bob", "Well?", fail_fast=True, timeout=60)
    assert caught.value.code == "stalled"
    [need] = needs(app)
    assert (need["kind"], need["move_to"]) == ("stalled", {"handle": "bob", "session": runs_in, "project": ""})
    follow_the_advice(app, typed)
    bob.reply(bob.recv().id, "Fine")
    assert ann.resume(caught.value.id, timeout=0.01)[0].body == "Fine\n"


def test_each_of_several_recipients_is_reached_where_it_runs(app, typed):
    app.sessions("qa")
    for handle in ("bob", "cy"):
        app.mailbox(handle, "qa").set_state("idle")
    app.send(to=["bob", "cy"], thread="t", request=True)
    assert kinds(app) == ["stalled", "stalled"]
    follow_the_advice(app, typed)
    assert len(app.files("bob", session="qa")) == len(app.files("cy", session="qa")) == 1


def test_the_advice_leaves_a_request_with_those_who_work_on_it(app, later, typed):
    id = app.send(to=["bob", "cy"], thread="t", request=True)
    app.mailbox("cy").set_state("working")
    later(400)
    follow_the_advice(app, typed)
    assert [row["request"] for row in app.mailbox("ann").recipients(id)] == ["declined", "open"]


@pytest.mark.parametrize(("state", "kind"), [("gone", "request"), ("blocked", "blocked"), ("idle", "lease")])
def test_one_cause_is_one_need(app, later, typed, state, kind):
    app.send(request=True), app.mailbox("bob").recv(lease=7200 if state == "blocked" else 10)
    app.mailbox("bob").set_state(state)
    later(400)
    assert kinds(app) == [kind]
    follow_the_advice(app, typed)


@pytest.mark.parametrize("ending", ["answer", "cancel", "forward", "advice for plain mail"])
def test_the_need_of_a_lapsed_lease_ends_with_the_work(app, later, typed, ending):
    id = app.send(request=ending != "advice for plain mail")
    typed("recv --me bob --lease 10s")
    later(20)
    assert kinds(app) == ["lease"]
    lines = {"answer": f"reply {id} Done --me bob", "cancel": f"cancel {id} --me ann"}
    lines |= {"forward": f"forward {id} --to cy --me ann", "advice for plain mail": needs(app)[0]["command"]}
    typed(lines[ending])
    assert needs(app) == [] and "lapsed" not in typed("status")


def test_what_has_been_called_off_needs_nobody(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    dead, to_the_person = app.send(request=True), app.send(to="user", request=True)
    bob.nack(bob.recv().id, dead=True), app.run("recv --me user")
    assert kinds(app) == ["dead_letter", "mail"]
    ann.cancel(dead), ann.cancel(to_the_person)
    assert needs(app) == []


def test_the_advice_ends_a_long_backlog_and_a_letter_that_is_no_mail(app, typed):
    for _ in range(25):
        app.send(to="user")
    app.put("broken", b"no header"), typed("recv --me bob")
    assert kinds(app) == ["dead_letter", "mail"]
    follow_the_advice(app, typed)


def test_nothing_is_promised_of_mail_that_cannot_be_read(app, infra, typed):
    app.send(to="dave@infra", request=True)
    app.amqrc(root=".agent-mail")
    for line in ("status", "doctor --ops"):
        assert "something may need you" in typed(line)


def test_a_lapsed_lease_is_found_beside_a_long_history(app, later):
    for _ in range(25):
        app.send(me="bob", to="cy")
    app.send(request=True), app.mailbox("bob").recv(lease=10)
    later(20)
    assert kinds(app) == ["lease"]
