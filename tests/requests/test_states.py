"""What an agent is doing, and what `status` with no id makes of it."""

import json
import subprocess
import sys
import time

import pytest
from support import eventually

import amq

_STAY = "import amq, time\nwith amq.Mailbox('bob').present():\n    time.sleep(600)"


def state(app, handle="bob"):
    return next(row for row in app.mailbox("ann").overview()["agents"] if row["handle"] == handle)["state"]


def backdate(app, handle, key, seconds):
    path = app.box(handle, "presence.json")
    then = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - seconds))
    path.write_text(json.dumps(json.loads(path.read_text()) | {key: then}))


@pytest.mark.parametrize("holder", ["library", "mcp", "wake"])
@pytest.mark.slow
def test_an_agent_is_gone_once_the_last_that_lives_with_it_is_killed(app, holder):
    first = app.popen([sys.executable, "-c", _STAY])
    eventually(lambda: state(app) == "idle")
    written = app.box("bob", "presence.json").read_bytes()
    if holder == "library":
        second = app.popen([sys.executable, "-c", _STAY])
    else:
        second = app.start(f"{holder} --me bob", stdin=subprocess.PIPE)
    eventually(lambda: app.box("bob", "presence.json").read_bytes() != written)
    asker = app.start("ask --me ann --to bob --body x --fail-fast --json")
    eventually(lambda: app.files("bob"))
    first.kill(), first.wait()
    assert state(app) == "idle"
    second.kill(), second.wait()
    assert state(app) == "gone" and not next(a for a in app.mailbox("ann").agents() if a["handle"] == "bob")["active"]
    ended = app.finish(asker, 4).json
    assert (ended["error"]["code"], ended["recipients"][0]["agent"]["state"]) == ("gone", "gone")
    assert "never read; bob is gone" in ended["error"]["message"] and ended["resume"].count("--fail-fast") == 1


def test_a_retired_waker_leaves_its_agent_alive(app):
    waker = app.start("wake --me bob")
    eventually(lambda: app.box("bob", "presence.json").exists())
    app.run("wake retire --me bob")
    app.finish(waker, None)
    assert state(app) == "unknown"


@pytest.mark.parametrize("stuck", ["blocked", "limited", "gone"])
@pytest.mark.parametrize("sign_of_life", ["send --me bob --to cy --body x", "recv --me bob"])
def test_senders_are_told_of_a_stuck_agent_until_it_sends_or_takes_mail(app, stuck, sign_of_life):
    from_bob = app.send(me="bob", to="ann")
    app.run(f"presence set --me bob --state {stuck} --note why")
    assert app.run("send --me ann --to bob --body x").err.startswith(f"amq: warning: bob is {stuck} (why)")
    for line in ("send --to bob", f"reply --id {from_bob}", "ask --to bob --timeout 1ms"):
        [(handle, agent)] = app.json(f"{line} --me ann --body x", status=None)["agents"].items()
        assert (handle, agent["state"], agent["detail"], agent["since"] > "2026") == ("bob", stuck, "why", True)
    assert len(app.files("bob")) == 4 and stuck in app.run("who").out
    app.run(sign_of_life)
    assert "agents" not in app.json("send --me ann --to bob --body x") and state(app) == "unknown"


def test_fail_fast_gives_a_person_thirty_seconds(app):
    ann, id = app.mailbox("ann"), app.send(request=True)
    app.mailbox("bob").set_state("blocked")
    for seconds, fail_fast, code in ((25, True, "timeout"), (35, False, "timeout"), (35, True, "blocked")):
        backdate(app, "bob", "state_since", seconds)
        with pytest.raises(amq.TimedOutError, match="bob is blocked") as caught:
            ann.resume(id, timeout=0.01, fail_fast=fail_fast)
        assert caught.value.code == code


def test_a_turn_without_activity_is_reported_as_just_that(app):
    id = app.send(request=True)
    app.mailbox("bob").set_state("working")
    backdate(app, "bob", "last_seen", 250)
    assert app.run(f"status {id} --me ann").out == "bob  queued, never read; bob is working (no activity for 4m)\n"


def test_the_overview_of_the_whole_tree_and_each_command_works(app):
    app.sessions("dev")
    lost = app.mailbox("ann", "dev").send("bob", "x", subject="Parser\x1b[2J", request=True).id
    app.mailbox("bob", "dev").set_state("gone")
    for me, to in (("ann", "bob"), ("bob", "ann")):
        app.send(me=me, to=to, request=True)
    app.send(to="user", kind="question"), app.run("recv --me user"), app.send(to="user")
    cy = app.mailbox("cy")
    app.send(to="cy"), cy.nack(cy.recv().id, dead=True), app.send(to="cy"), cy.recv()
    cy.set_state("blocked", "a login")
    before, found = app.snapshot(), app.json("status")
    assert (
        app.snapshot() == before and "\x1b" not in app.run("status").out and "\x1b[2J" not in app.on_terminal("status")
    )
    row = next(row for row in found["agents"] if (row["handle"], row["session"]) == ("cy", ""))
    assert " ".join(row) == "handle session state since detail unread leased lapsed seen note notices"
    assert (row["state"], row["detail"], row["unread"], row["leased"]) == ("blocked", "a login", 0, 1)
    request = next(row for row in found["requests"] if row["id"] == lost)
    assert request.items() >= {"from": "ann", "to": ["bob"], "session": "dev", "problem": "bob is gone"}.items()
    kinds = sorted(need["kind"] for need in found["needs_you"])
    assert (len(found["requests"]), kinds) == (4, ["blocked", "circle", "dead_letter", "mail", "mail", "request"])
    app.pin("dev")
    for need in app.json("status")["needs_you"]:
        app.sh(need["command"])
    assert app.json("status")["needs_you"] == []


def test_a_claim_of_a_gone_agent_holds_and_says_how_to_take_it_over(app):
    app.run("claim take a.py --me bob --intent edit")
    app.mailbox("bob").set_state("gone")
    assert "bob is gone, so take it over" in app.run("claim take a.py --me ann --intent edit", status=1).err
    app.run("claim take a.py --me ann --intent edit --force")


def test_the_audit_chain_records_cancels_and_forwards(app):
    app.run("audit init")
    app.mailbox("ann").cancel(app.send(), "SECRET")
    app.mailbox("bob").forward(app.send(request=True), "cy")
    sealed = app.json("audit seal")["by_type"]
    assert [sealed[f"local.amq.message.{kind}"] for kind in ("cancelled", "forwarded", "delivered")] == [1, 1, 3]
    assert app.json("audit seal")["sealed"] == 0 and app.run("audit verify")
    assert not any(b"SECRET" in path.read_bytes() for path in app.root.glob("extensions/audit/**/*") if path.is_file())
