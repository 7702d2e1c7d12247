"""What hooks make of an agent's state and its requests: the reminder, the news and the brake."""

import json

import pytest
from support import eventually

from amq.hosts import brake, catalog, state
from amq.hosts.wake import screen
from amq.requests import model

WAKE = {"prompt": state.DOORBELL}


def fire(app, name, me="bob", host="claude", **fields):
    event = {"session_id": "s1", "cwd": str(app.path), "hook_event_name": name} | fields
    result = app.run(f"hook {host} --me {me}", input=json.dumps(event).encode())
    assert result.err == ""
    return result.out and (result.json.get("reason") or result.json["hookSpecificOutput"]["additionalContext"])


def agent(app, handle="bob"):
    row = next(row for row in app.mailbox("cy").overview()["agents"] if row["handle"] == handle)
    return f"{row['state']} {row['detail']}".strip()


def test_events_set_the_state(app):
    steps = [
        ("SessionStart", {}, "idle"),
        ("UserPromptSubmit", {"prompt": "go"}, "working"),
        ("PermissionRequest", {"tool_name": "Bash", "agent_id": "sub"}, "blocked a permission dialog for Bash"),
        ("PostToolUse", {}, "working"),
        ("StopFailure", {"error": "rate_limit"}, "limited rate limit"),
        ("UserPromptSubmit", WAKE, "limited rate limit"),
        ("Stop", {}, "idle"),
        ("StopFailure", {"error": "authentication_failed"}, "blocked a login"),
    ]
    for name, fields, expected in steps:
        assert (bool(fire(app, name, **fields)), agent(app)) == (name == "SessionStart", expected)
    fire(app, "BeforeAgent", host="gemini", prompt="go")
    fire(app, "Notification", host="gemini", notification_type="Other")
    assert agent(app) == "working"


@pytest.mark.parametrize(
    ("host", "error", "expected"),
    [
        ("claude", {"error": "overloaded"}, "limited overloaded"),
        ("claude", {"error": "max_output_tokens"}, "idle its last turn failed: max output tokens"),
        ("claude", {"error": "invalid_request"}, "idle its last turn failed: invalid request"),
        ("claude", {"error": "oauth_org_not_allowed"}, "blocked oauth org not allowed"),
        ("claude", {"error": "verification_required"}, "blocked verification required"),
        ("claude", {"error": "unknown", "last_assistant_message": "It is odd"}, "idle its last turn failed"),
        ("qwen", {"error": "loop_detected"}, "idle its last turn failed: loop detected"),
        ("qwen", {"error": "unknown", "error_details": "Connection error."}, "limited its model does not answer"),
    ],
)
def test_only_a_quota_or_an_outage_makes_an_agent_limited(app, host, error, expected):
    fire(app, "StopFailure", host=host, **error)
    assert agent(app) == expected


@pytest.mark.parametrize(
    ("info", "message", "expected"),
    [
        ("usage_limit_exceeded", "Try again at 5 PM.", ("limited", "Try again at 5 PM.")),
        ({"http_connection_failed": {"http_status_code": None}}, "", ("limited", "http connection failed")),
        ("other", "unexpected status 503", ("limited", "unexpected status 503")),
        ("other", "It is odd", ("idle", "its last turn failed")),
        ("context_window_exceeded", "Too long", ("idle", "its last turn failed: context window exceeded")),
        ("unauthorized", "401", ("blocked", "a login")),
    ],
)
def test_the_same_holds_for_the_errors_in_the_transcript_of_codex(tmp_path, info, message, expected):
    ending = {"type": "task_complete", "error": {"codex_error_info": info, "message": message}}
    (transcript := tmp_path / "transcript").write_text(json.dumps({"type": "event_msg", "payload": ending}) + "\n")
    assert catalog.named("codex").state_in_files(1, str(transcript)) == expected


def test_an_agent_is_reminded_once_and_then_its_asker_is_told_once(app):
    id = app.send("SECRET", subject="SECRET", request=True)
    app.run("recv --me bob")
    reminder = fire(app, "Stop", stop_hook_active=True)
    assert f"not answered {id[-8:]} from ann" in reminder and "SECRET" not in reminder
    assert fire(app, "Stop", me="ann") == ""
    assert fire(app, "Stop", stop_hook_active=True) == fire(app, "Stop") == ""
    assert f"{id[-8:]} to bob: read, not answered, even after a reminder" in fire(app, "UserPromptSubmit", me="ann")
    assert fire(app, "Stop", me="ann") == "" and "even after a reminder" in app.run("brief --me ann").out
    app.mailbox("bob").set_state("gone")
    assert "bob is gone" in fire(app, "Stop", me="ann")


@pytest.mark.parametrize("outcome", ["", "progress", "question", "declined"])
@pytest.mark.slow
def test_any_reply_heeds_the_reminder(app, outcome):
    id = app.send(request=True)
    app.run("recv --me bob")
    assert fire(app, "Stop")
    app.mailbox("bob").reply(id, "x", outcome=outcome)
    assert fire(app, "Stop", stop_hook_active=True) == "" and app.json("brief --me ann")["stuck"]["count"] == 0


def test_news_of_a_failure_or_expiry_wakes_an_idle_asker_once(app):
    injected = app.path / "rung"
    app.start("wake --me ann --inject-via sh --inject-arg=-c", f'--inject-arg=echo "$0" >> {injected}')
    waiter = app.popen(["sh", "-c", """echo '{"hook_event_name": "Stop"}' | amq hook claude --me cy --rewake"""])
    app.send(request=True, expires=0.1)
    app.send(me="cy", request=True)
    bob = app.mailbox("bob")
    bob.nack(bob.recv(sender="cy").id, dead=True)
    assert state.NEWS_BELL in app.finish(waiter, 2).err and "has failed" in fire(app, "UserPromptSubmit", me="cy")
    eventually(lambda: injected.exists() and injected.read_text())
    app.send(me="bob", to="ann")
    eventually(lambda: injected.read_text().count("\n") > 1)
    assert injected.read_text().splitlines()[:2] == [state.NEWS_BELL, state.DOORBELL]


def test_a_note_of_progress_does_not_keep_an_idle_agent_from_being_reported(app, monkeypatch):
    id = app.send(request=True)
    app.mailbox("bob").reply(id, "on it", outcome="progress")
    fire(app, "Stop", stop_hook_active=True)
    assert app.mailbox("ann").overview()["requests"][0]["problem"] == ""
    monkeypatch.setattr(model, "IDLE_FOR", 0)
    assert app.mailbox("ann").overview()["requests"][0]["problem"] == "bob is idle"


def test_news_has_no_words_of_the_other_agent(app):
    id = app.send(request=True)
    app.mailbox("bob").reply(id, "SECRET", outcome="progress")
    app.mailbox("bob").set_state("limited", "SECRET")
    news = fire(app, "Stop", me="ann")
    assert "in progress; bob is limited." in news and "SECRET" not in news
    [quoting] = [line for line in app.run("brief --me ann").out.splitlines() if "SECRET" in line]
    assert quoting.endswith(' ago: "SECRET"') and "bob sent progress" in quoting


@pytest.mark.parametrize(
    ("command", "is_own"),
    [
        ("amq recv | jq .", True),
        ("amq recv && amq reply --id 1 --body 'a; b'", True),
        ("amq send --to bob <<'EOF'\nmake; test\nEOF", True),
        ("amq recv && make test", False),
        ("amq recv\ngit commit", False),
        ("amqp-tool", False),
    ],
)
def test_which_commands_are_only_mail(command, is_own):
    event = {"tool_name": "Bash", "tool_input": {"command": command}}
    assert brake.is_own_tool(event, catalog.named("claude")) == is_own


def test_a_brake_is_news_to_an_asker_and_holds_the_agents_own_news_back(app):
    app.amqrc(root=".agent-mail", hosts={"brake": 1})
    assert not mail_turn(app)
    app.send(request=True), app.send(me="bob", to="cy", request=True, expires=0.001)
    assert "until a person lifts the brake" in fire(app, "Stop", me="ann") and fire(app, "Stop") == ""
    assert "expired" in fire(app, "UserPromptSubmit", prompt="amq: bob is what I call you")


def test_a_mark_that_cannot_be_read_does_not_keep_mail_from_being_announced(app):
    for me, to in (("ann", "bob"), ("bob", "cy")):
        id = app.send(me=me, to=to, request=True)
        app.run(f"recv --me {to}")
        app.box(to, f"inbox/marks/{id}.json").mkdir(parents=True)
    app.send()
    assert "1 unread message" in fire(app, "Stop") and "Unread" in fire(app, "SessionStart")


def test_what_ask_has_said_is_not_told_again(app):
    app.mailbox("bob").set_state("limited")
    app.run("ask --me ann --to bob --body x --fail-fast", status=4)
    assert fire(app, "Stop", me="ann") == ""


def test_fyi_forces_no_turn_and_is_mentioned_at_the_next(app):
    app.send(fyi=True)
    assert fire(app, "Stop") == "" and "1 unread message" in fire(app, "UserPromptSubmit", prompt="go")


def mail_turn(app, tool="mcp__amq__recv", **given):
    """A turn that mail from ann has caused. True if more mail would force another."""
    fire(app, "UserPromptSubmit", **WAKE)
    fire(app, "PostToolUse", tool_name=tool, tool_input=given)
    fire(app, "Stop")
    return not any(need["kind"] == "brake" for need in app.mailbox("cy").overview()["needs_you"])


@pytest.mark.parametrize("lift", ["prompt", "user", "resume"])
def test_the_brake_comes_on_drops_nothing_and_is_lifted(app, lift):
    app.amqrc(root=".agent-mail", Hosts={"Brake": 2})
    assert mail_turn(app) and mail_turn(app, "Edit") and mail_turn(app, "Bash", command="amq recv")
    assert not mail_turn(app)
    app.mailbox("ann").forward(app.send(me="user", to="ann"), "bob")
    assert fire(app, "Stop") == "" and len(app.files("bob")) == 1
    if lift == "prompt":
        fire(app, "UserPromptSubmit", prompt="go on")
    elif lift == "user":
        app.run("send bob Continue --me user")
    else:
        app.sh(app.json("status")["needs_you"][0]["command"])
    assert "unread message" in fire(app, "Stop") and app.json("status")["needs_you"] == []


def test_only_the_persons_own_mail_lifts_the_brake(app):
    app.amqrc(root=".agent-mail", hosts={"brake": 1})
    assert not mail_turn(app)
    app.put("far", **{"from": "user"}, from_project="infra", created="2999-01-01T00:00:00Z")
    assert fire(app, "Stop") == ""
    app.put("near", **{"from": "user"}, created="2999-01-01T00:00:00Z")
    app.run("send bob Continue --me user", env={"CLAUDECODE": "1"})
    app.run("wake resume --me bob", env={"CLAUDECODE": "1"}, status=6)
    assert fire(app, "Stop") == ""
    app.run("send bob Continue --me user")
    assert "4 unread messages from user (your user), user (unverified), user@infra." in fire(app, "Stop")


def test_amqrc_turns_both_off(app):
    app.amqrc(root=".agent-mail", hosts={"brake": 1})
    assert not mail_turn(app)
    app.amqrc(root=".agent-mail", hosts={"remind": False, "brake": 0})
    app.send(request=True), app.run("recv --me bob")
    assert fire(app, "Stop") == "" and mail_turn(app)


@pytest.mark.parametrize("hosts", [[], {"brake": -1}, {"brake": "3"}, {"brake": True}, {"remind": 0}, {"break": 3}])
def test_a_wrong_setting_stops_nothing_and_doctor_names_it(app, hosts):
    app.amqrc(root=".agent-mail", hosts=hosts)
    app.send(request=True), app.run("recv --me bob")
    assert "not answered" in fire(app, "Stop") and '"hosts": {"remind": true' in app.run("doctor", status=None).out


@pytest.mark.parametrize(
    ("host", "row", "limit"),
    [
        ("claude", "✻ 429 Out of quota · retrying in 12s · attempt 6/10", "429 Out of quota"),
        ("claude", "✻ 529 Overloaded · retrying in 1s · attempt 2/10", None),
        ("gemini", "Rate limit reached. Cooling down... (Attempt 4/10)", "Rate limit reached"),
        ("gemini", "Usage limit reached for pro.\n● 1. Keep trying", None),  # Above a prompt, it is no dialog.
        ("gemini", "We are in high demand, the README says.", None),
    ],
)
def test_a_limit_on_the_screen(host, row, limit):
    assert catalog.named(host).limit_on_screen(screen.last_rows(f"> go\n{row}\n\n> ")) == limit
