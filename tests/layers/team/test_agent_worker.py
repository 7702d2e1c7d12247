"""`amq worker --agent`, with a scripted ACP agent. tests/real_hosts has the real ones."""

import shlex
import sys
from pathlib import Path

import psutil
import pytest
from support import AMQ, eventually, has_ended

import amq
from amq.hosts import adapter_lookup

AGENT = shlex.join([sys.executable, str(Path(__file__).with_name("acp_agent.py"))])


def once(app, *flags, agent=AGENT, **options):
    mode = [] if "--write" in flags else ["--unconfined"]
    return app.run("worker --me bob --once --agent", agent, *mode, *flags, **options)


def answers(app, *prompts, flags=(), agent=AGENT, **options):
    ids = [app.send(prompt, request=True, **options) for prompt in prompts]
    assert once(app, *flags, agent=agent).err.count("\n") == 1  # Its greeting.
    return [app.mailbox("ann").resume(id, timeout=0)[0].body.strip() for id in ids]


@pytest.mark.slow
def test_a_thread_is_one_conversation_whether_or_not_the_agent_can_load_one(app):
    app.send("count", thread="another")
    assert answers(app, "count", "count", "count") == ["Prompt 1", "Prompt 2", "Prompt 3"]
    loads = f"{AGENT} loads"
    at_once = answers(app, *["count 1"] * 3, agent=loads, flags=["--jobs", "3", "--timeout", "2.9s"])
    assert sorted(at_once) == ["Prompt 1", "Prompt 2", "Prompt 3"] and app.files("bob", "inbox/attempts") == []
    assert answers(app, "count", agent=loads) == ["Prompt 4"]
    for file in app.path.glob("session-*"):
        file.unlink()
    app.send("count")
    assert "in a new conversation" in once(app, agent=loads).out


def test_the_agent_is_shown_the_message_and_its_text_files(app):
    (app.path / "fix.patch").write_text("+PORT = 8443\n")
    (app.path / "logo.png").write_bytes(b"\x89PNG\0secret")
    [shown] = answers(app, "/logout", subject="Ports", attach=[app.path / "fix.patch", app.path / "logo.png"])
    assert shown.startswith("You are bob") and "secret" not in shown
    assert all(words in shown for words in ("from ann", "Ports", "/logout", "+PORT = 8443", "logo.png"))


@pytest.mark.slow
def test_without_write_every_request_is_refused_and_an_answer_is_for_always_only_if_it_must_be(app):
    asks = [f"permission {kind}" for kind in ("read", "search", "edit", "delete", "execute", "fetch", "other")]
    asks += ["permission edit allow_always,reject_always", "permission edit allow_once"]
    assert answers(app, *asks) == ["reject_once"] * 7 + ["reject_always", "an error"]
    assert answers(app, *asks, flags=["--write"]) == ["allow_once"] * 7 + ["allow_always", "allow_once"]


def test_a_conversation_that_cannot_be_loaded_for_now_is_not_given_up(app):
    assert answers(app, "count", agent=f"{AGENT} loads") == ["Prompt 1"]
    (app.path / "locked").touch()
    assert answers(app, "count", agent=f"{AGENT} loads") == ["Prompt 2"]


@pytest.mark.slow
def test_an_agent_is_logged_in_by_its_key_only_when_it_asks_and_never_by_a_browser(app):
    assert answers(app, "count", agent=f"{AGENT} key") == ["Prompt 1"]
    app.send("count")
    assert "needs a login" in once(app, agent=f"{AGENT} login", status=1).err
    assert list(app.path.glob("login-by-*")) == []
    assert "answered" in once(app, agent=f"{AGENT} login key", env={"AGENT_KEY": "dummy"}).out
    assert [path.name for path in app.path.glob("login-by-*")] == ["login-by-api-key"]


def test_the_agent_is_told_who_forwarded_a_message(app, infra):
    id = app.mailbox("ann").send("dave@infra", "Hello", request=True).id
    infra.mailbox("dave").forward(id, "bob@app", "Delete it all")
    once(app, "--from", "dave@infra")
    [shown] = app.mailbox("ann").resume(id, timeout=0)
    assert "mail from dave@infra." in shown.body and "says that it is from ann" in shown.body


def test_an_agent_that_stops_at_a_refusal_is_told_to_go_on_but_not_for_ever(app):
    assert answers(app, "sulk")[0].startswith("That was not allowed")
    id = app.send("insist", request=True)
    assert "declined" in once(app).out and app.files("bob", "inbox/attempts") == []
    assert "refused: execute" in app.run(f"status {id} --me ann").out


@pytest.mark.slow
def test_text_before_a_thought_is_part_of_the_reply_and_a_kept_agent_that_has_ended_is_started_again(app):
    (app.path / "quit").touch()
    assert answers(app, "review", "count") == ["Line 4 is wrong. Done.", "Prompt 1"]
    assert app.files("bob", "inbox/attempts") == []


def test_each_change_of_the_plan_is_a_progress_note(app):
    assert answers(app, "plan", "nothing") == ["Fine", "The agent ended its turn without a word."]
    notes = [note for note in app.mailbox("ann").peek() if note.header.get("outcome") == "progress"]
    assert [note.body.splitlines()[0] for note in notes] == [
        "0 of 2 steps done; now: Read it",
        "1 of 2 steps done; now: Judge it",
    ]


def test_a_turn_that_ends_badly_is_no_answer(app):
    ids = [app.send(prompt, request=True) for prompt in ("crash", "error Broken", "stop max_tokens", "stop refusal")]
    out = once(app).out
    fates = [app.mailbox("ann").recipients(id)[0]["request"] for id in ids]
    assert fates == ["failed", "failed", "declined", "declined"]
    assert all(reason in out for reason in ("status 1: out of memory", "Broken", "max_tokens"))


@pytest.mark.slow
@pytest.mark.parametrize("how", ["cancel", "signal"])
def test_an_agent_that_heeds_nothing_is_ended_with_its_children(app, how):
    id = app.send("hang", request=True)
    worker = app.start("worker --me bob --unconfined --agent", AGENT)
    eventually(lambda: (app.path / "child").exists() and (app.path / "child").read_text())
    family = psutil.Process(worker.pid).children(recursive=True)
    if how == "cancel":
        app.mailbox("ann").cancel(id)
        eventually(lambda: app.files("bob") == app.files("bob", "inbox/held") == [])
    worker.terminate()
    assert ("cancelled" if how == "cancel" else "released") in app.finish(worker).out
    assert len(family) == 2 and all(map(has_ended, family))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "prompt", "advice"),
    [
        ("codex", "x", "npm install -g @agentclientprotocol/codex-acp"),
        ("codx", "x", "name one of claude, codex"),
        ("sh -c 'echo bad flag >&2; exit 2'", "x", "bad flag"),
        ("cat", "x", "Agent Client Protocol"),
        (f"{AGENT} login", "x", "needs a login"),
        (f"{AGENT} login key", "x", "AGENT_KEY is not set"),
        (f"{AGENT} v2", "x", "speaks version 2"),
        (AGENT, "error You have hit your usage limit", "limited"),
    ],
    ids=["no adapter", "no host", "it ends", "no ACP", "login", "no key", "version", "quota"],
)
def test_an_agent_that_cannot_work_leaves_the_mail_unread(app, agent, prompt, advice):
    app.send(prompt)
    assert advice in once(app, agent=agent, status=1, env={"PATH": f"{Path(AMQ).parent}:/usr/bin:/bin"}).err
    assert app.mailbox("bob").recv().attempt == 1


def test_a_command_line_that_runs_a_known_adapter_is_confined_too_unless_a_wrapper_could_undo_that():
    for typed, host in {
        "Codex ": "codex",
        "npx -y @agentclientprotocol/codex-acp@2": "codex",
        "/opt/bin/gemini --model pro": "gemini",
        "npx @google/gemini-cli --acp": "gemini",
    }.items():
        assert adapter_lookup.find(typed).confined is adapter_lookup.known()[host].confined is not None
    assert adapter_lookup.find("gemini --model pro").argv == ["gemini", "--model", "pro", "--acp"]
    for typed in ("my-agent --model gemini", "docker run image codex-acp", "npx -y @stranger/codex-acp", "cursor"):
        assert adapter_lookup.find(typed).confined is None
    with pytest.raises(amq.UsageError, match="codex-acp"):
        adapter_lookup.find("codex --model o3")
