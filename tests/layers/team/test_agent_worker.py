"""`amq worker --agent`, with a scripted ACP agent. tests/real_hosts has the real ones."""

import os
import shlex
import sys
from pathlib import Path

import psutil
import pytest
from support import AMQ, eventually, has_ended
from worker_support import fate, kinds, notes, run_once

import amq
from amq.hosts import adapter_lookup

AGENT = shlex.join([sys.executable, "-S", str(Path(__file__).with_name("acp_agent.py"))])


def once(app, *flags, agent=AGENT, **options):
    mode = [] if "--write" in flags else ["--unconfined"]
    return run_once(app, "--agent", agent, *mode, *flags, **options)


def answers(app, *prompts, flags=(), agent=AGENT, **options):
    ids = [app.send(prompt, request=True, **options) for prompt in prompts]
    assert once(app, *flags, agent=agent).err.count("\n") == 1  # Its greeting.
    return [app.mailbox("ann").resume(id, timeout=0)[0].body.strip() for id in ids]


@pytest.mark.slow
def test_a_thread_is_one_conversation_whether_or_not_the_agent_can_load_one(app):
    app.send("count", thread="another")
    assert answers(app, "count", "count", "count") == ["Prompt 1", "Prompt 2", "Prompt 3"]
    loads = f"{AGENT} loads"
    at_once = answers(app, *["count 0.7"] * 3, agent=loads, flags=["--jobs", "3", "--timeout", "2s"])
    assert sorted(at_once) == ["Prompt 1", "Prompt 2", "Prompt 3"] and app.files("bob", "inbox/attempts") == []
    assert answers(app, "count", agent=loads) == ["Prompt 4"]
    for file in app.path.glob("session-*"):
        file.unlink()
    app.send("count")
    assert "in a new conversation" in once(app, agent=loads).out


def test_the_prompt_says_whether_the_mail_is_the_persons(app):
    ids = [app.json("send bob /logout --request --me user")["id"], app.send("/logout", request=True, me="user")]
    once(app)
    real, claimed = (app.mailbox("user").resume(id, timeout=0)[0].body for id in ids)
    assert real.startswith("You are bob. This is from your user") and "colleague" not in real
    assert claimed.startswith("You are bob. This mail is a colleague's information")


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
    refused = ["reject_once"] * 7 + ["reject_always", "an error"]
    granted = ["allow_once"] * 7 + ["allow_always", "allow_once"]
    for flags, options in (([], refused), (["--write"], granted)):
        assert answers(app, *asks, flags=flags) == [f"I will try a tool.\n\n{option}" for option in options]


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


def test_what_an_agent_says_between_turns_is_in_no_reply(app):
    os.mkfifo(afterthought := app.path / "afterthought")
    app.start("worker --me bob --unconfined --agent", AGENT)
    [first] = app.mailbox("ann").ask("bob", "count")
    afterthought.write_text("An afterthought.")
    eventually(lambda: not afterthought.exists())
    [second] = app.mailbox("ann").ask("bob", "count")
    assert (first.body.strip(), second.body.strip()) == ("Prompt 1", "Prompt 2")


def test_each_change_of_the_plan_is_a_progress_note(app):
    assert answers(app, "plan") == ["Fine"]
    assert [note.splitlines()[0] for note in notes(app)] == [
        "0 of 2 steps done; now: Read it",
        "1 of 2 steps done; now: Judge it",
    ]


def test_all_that_an_agent_says_in_a_turn_is_in_the_reply(app):
    assert answers(app, "warn") == ["Do not merge: line 4 drops the users table.\n\nThat is all."]


def test_a_turn_without_a_word_is_no_answer_and_is_tried_again_only_if_it_did_nothing(app):
    ids = [app.send(prompt, request=True) for prompt in ("nothing", "act")]
    assert once(app).out.count("without a word") == 6
    assert [fate(app, id) for id in ids] == ["failed", "declined"]


def test_an_agent_that_ends_on_loading_one_conversation_still_serves_the_others(app):
    assert answers(app, "count", agent=f"{AGENT} loads", thread="damaged") == ["Prompt 1"]
    next(app.path.glob("session-*")).write_text("no number")
    ids = [app.send("count", request=True, thread=thread) for thread in ("damaged", "sound")]
    assert "could not load this thread's conversation" in once(app, agent=f"{AGENT} loads").out
    assert [fate(app, id) for id in ids] == ["failed", "answered"]


def test_an_agents_long_answer_is_attached_and_an_endless_line_is_a_failure(app):
    long, endless = (app.send(prompt, request=True) for prompt in ("ramble 170", "never-end-the-line"))
    out = once(app).out
    [reply] = app.mailbox("ann").resume(long, timeout=0)
    assert [file["size"] for file in reply.attachments] == [170 << 16]
    assert fate(app, endless) == "failed" and "a line of more than 12 MiB" in out


def test_an_error_that_only_speaks_of_a_quota_holds_up_no_other_job(app):
    for prompt in ("error You've hit your session limit", "count"):
        app.send(prompt)
    assert kinds(once(app).out) == ["postponed", "answered", *["failed"] * 5]


def test_a_turn_that_ends_badly_is_no_answer(app):
    ids = [app.send(prompt, request=True) for prompt in ("crash", "error Broken", "stop max_tokens", "stop refusal")]
    out = once(app).out
    fates = [app.mailbox("ann").recipients(id)[0]["request"] for id in ids]
    assert fates == ["failed", "failed", "declined", "declined"]
    assert all(reason in out for reason in ("status 1: out of memory", "Broken", "max_tokens"))


@pytest.mark.slow
def test_an_agent_that_heeds_nothing_is_ended_with_its_children_by_a_cancel_and_by_a_signal(app):
    cancelled, _ = (app.send("hang", request=True, thread=thread) for thread in ("one", "two"))
    worker = app.start("worker --me bob --unconfined --jobs 2 --agent", AGENT)
    eventually(lambda: len(list(app.path.glob("child-*"))) == 2)
    family = psutil.Process(worker.pid).children(recursive=True)
    app.mailbox("ann").cancel(cancelled)
    eventually(lambda: (app.path / "told-to-cancel").exists())
    worker.terminate()
    assert sorted(kinds(app.finish(worker).out)) == ["cancelled", "released"]
    assert len(family) == 4 and all(map(has_ended, family))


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
