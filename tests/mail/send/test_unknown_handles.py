"""Mail goes only to a handle that somebody has, and a slip makes no mailbox or session."""

import asyncio
import json
import subprocess
import sys

import pytest

import amq

# As a worker on a busy machine: it has its command line long before it has its mailbox.
SLOW_TO_JOIN = "import sys; from amq import cli; sys.stdin.read(); cli.run(['agent', 'add', sys.argv[2]])"


@pytest.mark.parametrize(
    "line",
    [
        "send robert hi --me ann",
        "ask --me ann --to robert --body hi --timeout 1s",
        "ask --me ann --to bob --body hi --fallback robert --timeout 1s",
        "ask --me ann --resume ID --fallback robert --timeout 1s",
        "forward ID --me bob --to robert",
        "send --me ann --to robert --body hi --from-session dev --session qa",
        "handover bob --to robert",
    ],
)
def test_every_command_refuses_an_unknown_recipient_and_writes_nothing(app, line):
    app.sessions("dev", "qa")
    line = line.replace("ID", app.send(request=True))
    before = app.snapshot()
    assert "robert" in app.run(line, status=3).err
    assert app.snapshot() == before


def test_the_library_refuses_it_unless_it_is_allowed(app):
    ann, sent = app.mailbox("ann"), app.send(request=True)
    for call in (lambda: ann.send("robert", "x"), lambda: ann.forward(sent, "robert")):
        with pytest.raises(amq.NotFoundError) as refusal:
            call()
        assert refusal.value.code == "unknown_recipient"
    with pytest.raises(amq.NotFoundError):
        asyncio.run(amq.AsyncMailbox("ann", app.root).resume(sent, timeout=0, fallback="robert"))
    assert not (app.root / "agents/robert").exists()
    ann.forward(sent, "robert", allow_unknown=True)
    ann.send("robert", "It has a mailbox now.")
    assert len(app.files("robert")) == 2


def test_route_explain_agrees_and_the_refusals_of_go_amq_keep_their_status(app, infra):
    route = app.json("route explain --me ann --to robert")
    assert not route["routable"] and 'no agent "robert"' in route["error"]
    app.run("send --me ann --to bbo --body x --strict", status=1)
    assert "did you mean dave" in app.run("send --me ann --to dve@infra --body x --allow-unknown", status=1).err


def test_a_mailbox_in_another_session_is_pointed_to(app):
    app.sessions("dev")
    app.run("presence set --root .agent-mail/dev --me dana --status busy")
    assert "only in session dev" in app.run("send --me ann --to dana --body x", status=3).err
    app.run("send --me ann --to dana --body x --root .agent-mail/dev")


def test_a_planned_agent_and_a_script_that_has_written_can_be_written_to(app):
    (app.path / ".amq").mkdir()
    (app.path / ".amq/launch.json").write_text(json.dumps({"agents": [{"handle": "tester"}]}))
    app.send(me="nightly")
    app.send(to=["tester", "nightly"], thread="t")
    assert len(app.files("tester")) == len(app.files("nightly")) == 1


def test_an_agent_on_a_sessions_own_roster_can_be_written_to(app):
    app.sessions("dev")
    (app.root / "dev/meta/config.json").write_text(json.dumps({"agents": ["ann", "tester"]}))
    app.mailbox("ann", "dev").send("tester", "x")
    assert len(app.files("tester", session="dev")) == 1


def test_a_worker_can_be_asked_at_once(app):
    script = "amq worker --me counter -- wc -w > /dev/null 2>&1 & amq ask counter 'a b c' --me ann; kill $!"
    assert "| 3" in " ".join(app.sh(script).out.split())


@pytest.mark.parametrize("prepare", ["true", "git init -q"])
def test_a_worker_that_makes_the_first_queue_can_be_asked_at_once(bare, prepare):
    worker = "amq worker --me counter -- wc -w > /dev/null 2>&1"
    script = f"{prepare}; {worker} & amq ask counter 'a b c' --me user; kill $!"
    assert "| 3" in " ".join(bare.sh(script).out.split())


def test_mail_waits_for_an_agent_that_is_slow_to_start(app):
    agent = app.popen([sys.executable, "-c", SLOW_TO_JOIN, "--me", "latecomer"], stdin=subprocess.PIPE)
    sending = app.start("send --me ann --to latecomer --body x")
    for other in ("nobody", "no-one"):  # Each takes as long as the first would, if it did not wait.
        app.run(f"send --me ann --to {other} --body x", status=3)
    app.finish(agent, input=b"")
    assert app.finish(sending).err == "" and len(app.files("latecomer")) == 1


@pytest.mark.parametrize("line", ["send --me anne --to bob --body x", "presence set --me anne --status busy"])
def test_a_mistyped_sender_is_refused_until_it_is_added(app, line):
    before = app.snapshot()
    error = app.run(line, status=3).err
    assert "did you mean ann" in error and "amq agent add anne" in error and app.snapshot() == before
    app.run("agent add anne")
    app.run(line)


def test_honest_neighbours_may_send(bare):
    bare.init("claude", "worker1", "cto", "bob")
    for me in ("claude-2", "claude2", "worker2", "cpo", "bot", "nightly"):
        bare.send(me=me)
    bare.send(me="cluade", allow_unknown=True)
    assert len(bare.files("bob")) == 7


@pytest.mark.parametrize("place", ["--session colab", "--root .agent-mail/colab"])
def test_a_mistyped_session_is_not_created(app, place):
    app.sessions("collab", "pr-12")
    before = app.snapshot()
    error = app.run(f"coop exec {place} --me ann --no-wake true", status=3).err
    assert "did you mean collab" in error and "session create colab" in error and app.snapshot() == before
    app.run(f"coop exec {place.replace('colab', 'pr-13')} --me ann --no-wake true")
    assert app.box("ann", session="pr-13").is_dir()
