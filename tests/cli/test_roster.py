"""`agent add`, `agent remove` and `session remove`."""

import pytest
from support import eventually, killed_at_each_step

from amq.admin import archive, removing
from amq.base.errors import AmqError
from amq.queue import roots
from amq.queue.context import Context


def roster(app):
    return next(check["message"] for check in app.json("doctor")["checks"] if check["name"] == "Config")


def test_an_added_agent_is_on_the_roster_and_in_every_session(app):
    app.sessions("dev")
    for _ in range(2):
        assert app.json("agent add dee")["added"] == "dee"
    assert roster(app) == "agents: ann, bob, cy, dee" and app.box("dee", session="dev").is_dir()
    assert app.run("send dee hello --me ann").err == ""
    assert 'try "eve"' in app.run("agent add Eve", status=2).err


def test_a_removed_agents_mail_is_archived_and_can_be_restored(app):
    app.sessions("dev")
    (app.path / "notes").write_text("attached")
    ids = [app.send(attach=app.path / "notes"), app.mailbox("ann", "dev").send("bob", "hello").id]
    app.run("drain --me bob"), app.run("drain --me bob --session dev")
    (app.box("bob", "extensions/theirs")).mkdir(parents=True)
    (app.box("bob", "extensions/theirs") / "data").write_text("a layer's")
    before = app.snapshot()
    assert "archive 2 read messages" in app.run("agent remove bob", input=b"\n", status=1).err
    assert app.snapshot() == before
    base, dev = app.run("agent remove bob --json", input=b"y\n").json["archives"]
    assert roster(app) == "agents: ann, cy" and not list(app.root.glob("**/agents/bob"))
    assert [path.read_text() for path in app.root.rglob("data")] == ["a layer's"]
    assert app.json("doctor")["summary"] | {"ok": 0} == {"ok": 0, "warn": 0, "error": 0}
    app.run("agent remove bob --yes", status=3), app.run("agent remove user --yes", status=2)
    app.run("agent add bob"), app.run("archive restore", base), app.run("archive restore --session dev", dev)
    assert app.json(f"read {ids[0]} --me bob --save out")["saved"] and app.run(f"read {ids[1]} --me bob").out


@pytest.mark.parametrize("line", ["agent remove bob", "session remove dev"])
def test_nothing_goes_while_there_is_unread_held_or_dead_mail_or_an_agent(app, line):
    def refusal():
        return app.run(f"{line} --yes", status=1).err

    app.sessions("dev")
    id = app.mailbox("ann", "dev").send("bob", "hello").id
    assert "bob@dev has 1 unread message" in refusal()
    app.run("recv --me bob --session dev --lease 1h")
    assert "1 held message" in refusal()
    app.run(f"nack {id} --dead --me bob")
    assert "1 dead letter" in refusal()
    app.run("dlq purge --me bob --session dev --yes")
    worker = app.start("worker --me bob --session dev -- cat")
    worker.stderr.readline()
    eventually(
        lambda: {"bob": "idle"}.items() <= {a["handle"]: a["state"] for a in app.json("status")["agents"]}.items()
    )
    assert "bob@dev is running" in refusal()
    worker.kill(), worker.wait()
    app.run(f"{line} --yes")


def test_nobody_is_left_waiting_for_a_removed_agent_and_nothing_closed_opens_again(app):
    owed, cancelled, forwarded = (app.send(words, request=True) for words in ("owed", "cancelled", "forwarded"))
    app.mailbox("ann").cancel(cancelled)
    app.mailbox("bob").forward(forwarded, "cy")
    its_own = app.send("mine", "ann", "bob", request=True)
    app.run("drain --me bob")
    app.run("agent remove bob --yes")
    assert "declined" in app.run(f"status {owed} --me ann").out and f"{its_own}.md" not in app.files("ann")
    assert [(row["id"], row["to"]) for row in app.json("status")["requests"]] == [(forwarded, ["cy"])]
    app.mailbox("cy").reply(app.mailbox("cy").recv().id, "done")
    assert app.mailbox("ann").resume(forwarded, timeout=0)[0].sender == "cy"


def test_a_removed_session_keeps_its_archives_and_lets_other_sessions_know(app):
    app.sessions("dev", "qa")
    outsider = app.mailbox("cy", "qa")
    owed, cancelled = (outsider.send("bob", "hello", session="dev", request=True).id for _ in range(2))
    outsider.cancel(cancelled)
    app.mailbox("ann", "dev").send("bob", "within", request=True)
    app.run("drain --me bob --session dev")
    [file] = app.json("session remove dev --yes")["archives"]
    assert [session["name"] for session in app.json("session list")["sessions"]] == ["qa"]
    assert app.json("status")["requests"] == [] and outsider.recv(timeout=0).refs == [owed]
    app.run("session remove dev --yes", status=3)
    app.run("session create dev"), app.run("archive restore --session dev", file)
    assert len(app.files("bob", "inbox/cur", "dev")) == 2


@pytest.mark.parametrize("handle", ["bob", ""])
def test_mail_that_comes_at_the_last_moment_keeps_its_mailbox(app, monkeypatch, handle):
    app.sessions("dev")
    root = roots.find(Context(print, str(app.path))).in_session("dev")
    plan = archive.Plan
    late = app.mailbox("ann", "" if handle else "dev")
    monkeypatch.setattr(archive, "Plan", lambda *words, **more: (plan(*words, **more), late.send("bob", "late"))[0])
    with pytest.raises(AmqError, match="mail has just come"):
        removing.Departure(root, handle).carry_out()
    assert app.mailbox("bob", "" if handle else "dev").recv(timeout=0).body == "late\n" and "bob" in roster(app)


@pytest.mark.slow
def test_a_removal_that_is_killed_at_any_step_loses_nothing_and_can_be_run_again(app):
    id = app.send("keep me", request=True)
    app.run("drain --me bob")
    for _ in killed_at_each_step(app, "agent remove bob --yes"):
        assert app.run("agent remove bob --yes", status=None).status in (0, 3)
        assert not app.box("bob").exists() and '"bob"' not in (app.root / "meta/config.json").read_text()
        assert any(b"keep me" in path.read_bytes() for path in app.root.glob("meta/archive/*.tar"))
        assert app.mailbox("ann").recipients(id)[0]["request"] == "declined" and len(app.files("ann")) == 1
