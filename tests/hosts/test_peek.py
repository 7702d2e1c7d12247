"""`amq peek` of agents without a screen. test_unblock.py has those with one."""

import json
import shutil
import stat

import pytest
from support import eventually, letter

from amq.base import clock, state_folder
from amq.queue import last_heard

KEYS = {
    "handle",
    "session",
    "state",
    "since",
    "detail",
    "screen",
    "dialog",
    "said",
    "owes",
    "finished",
    "tokens",
    "work",
}
SECRET = "hunter2"


def hook(app, name, host="claude", me="bob", session="", **fields):
    event = {"session_id": "s1", "cwd": str(app.path), "hook_event_name": name} | fields
    result = app.run(f"hook {host} --me {me} --root {app.root / session}", input=json.dumps(event).encode())
    assert result.err == ""


def peek(app, *words):
    [agent] = app.json("peek", *(words or ["bob"]))["agents"]
    return agent


def notes(home):
    return list((home / state_folder.path("heard")).glob("*"))


def test_what_is_not_known_is_null(app):
    agents = app.json("peek")["agents"]
    assert [agent["handle"] for agent in agents] == ["ann", "bob", "cy"]
    assert agents[1].keys() >= KEYS
    known = {key: value for key, value in agents[1].items() if value is not None}
    assert known == {"handle": "bob", "session": "", "state": "unknown", "owes": [], "finished": []}
    assert app.run("peek bob").out == (
        "bob has reported no state\n\namq has no screen of it.\n\n"
        "It owes nothing.\nIt has finished nothing in the last 8h.\n"
    )


@pytest.mark.parametrize(
    ("host", "name", "fields", "tokens"),
    [
        ("claude", "Stop", {"last_assistant_message": "All green.\n", "input_tokens": 5}, None),
        ("claude", "StopFailure", {"last_assistant_message": "All green.", "error": "rate_limit"}, None),
        ("codex", "Stop", {"last_assistant_message": "All green."}, None),
        ("gemini", "AfterAgent", {"prompt_response": "All green."}, None),
        ("qwen", "Stop", {"last_assistant_message": "All green.", "input_tokens": 1234}, 1234),
        ("qwen", "Stop", {"last_assistant_message": "All green.", "input_tokens": True}, None),
        ("opencode", "Stop", {"last_assistant_message": "All green.", "tokens": 99}, 99),
    ],
)
def test_last_words_and_tokens_come_from_the_hook(app, host, name, fields, tokens):
    hook(app, name, host, **fields)
    agent = peek(app)
    assert (agent["said"], agent["tokens"]) == ("All green.", tokens)
    assert clock.age(agent["said_at"]) < 60
    assert ("Its conversation then had" in app.run("peek bob").out) == bool(tokens)


@pytest.mark.parametrize(
    ("host", "name", "fields"),
    [
        ("codex", "Stop", {"last_assistant_message": None}),
        ("codex", "Interrupt", {}),
        ("claude", "Stop", {"last_assistant_message": {"odd": 1}}),
        ("claude", "Stop", {"last_assistant_message": "A subagent's", "agent_id": "a1"}),
        ("gemini", "AfterAgent", {"prompt_response": "[no response text]"}),
    ],
)
def test_a_turn_without_words_of_its_own_leaves_the_earlier_ones(app, host, name, fields):
    hook(app, "Stop", last_assistant_message="Earlier")
    hook(app, name, host, **fields)
    assert peek(app)["said"] == "Earlier"


@pytest.mark.parametrize(
    ("host", "name", "fields", "asks"),
    [
        ("claude", "PermissionRequest", {"tool_name": "Bash", "tool_input": {"command": SECRET}}, f"Bash: {SECRET}"),
        ("claude", "PermissionRequest", {"tool_name": "Edit", "tool_input": {"file_path": SECRET}}, f"Edit: {SECRET}"),
        ("codex", "PermissionRequest", {"tool_name": "db", "tool_input": {"q": SECRET}}, f'db: {{"q":"{SECRET}"}}'),
        ("gemini", "Notification", {"details": {"type": "exec", "command": SECRET}}, SECRET),
        ("gemini", "Notification", {"details": {"type": "edit", "filePath": SECRET}}, SECRET),
        ("gemini", "Notification", {"details": None, "message": SECRET}, SECRET),
    ],
)
def test_a_dialogs_question_is_shown_to_the_person_and_stays_out_of_the_queue(app, home, host, name, fields, asks):
    hook(app, "Stop", last_assistant_message=f"The password is {SECRET}")
    hook(app, name, host, **fields)
    assert peek(app)["dialog"] == {"text": asks, "choices": [], "digest": None}
    assert f"It asks:\n  │ {asks}\nAnswer at its terminal.\n" in app.run("peek bob").out
    assert f"  Asks      {asks}\n" in app.run("peek").out
    assert SECRET not in app.run("status --json").out
    assert not [path for path, content in app.snapshot().items() if SECRET.encode() in (content or b"")]
    assert [stat.S_IMODE(path.stat().st_mode) for path in notes(home)] == [0o600] * 2


def test_an_answered_question_is_not_shown_again(app, home):
    hook(app, "PermissionRequest", tool_name="Bash", tool_input={"command": "make"})
    hook(app, "PostToolUse")
    assert peek(app)["dialog"] is None
    app.run("presence set --me bob --state blocked")
    assert peek(app)["dialog"] is None
    hook(app, "Stop")
    assert notes(home) == []


def test_long_words_keep_both_ends(app, home):
    hook(app, "Stop", last_assistant_message=f"First {'é' * 100_000} last")
    said = peek(app)["said"]
    assert said.startswith("First é") and said.endswith("é last") and "[96,011 characters are left out]" in said
    assert notes(home)[0].stat().st_size < 3 * last_heard.LONGEST
    assert len(app.run("peek").out) < 400


def test_a_long_question_shows_both_ends_in_brief(app):
    hook(app, "PermissionRequest", tool_name="Bash", tool_input={"command": f"echo {'x' * 1000}; rm all"})
    [row] = [row for row in app.run("peek").out.split("\n") if row.startswith("  Asks      Bash: echo x")]
    assert row.endswith("x; rm all") and "x … x" in row


def test_words_stay_text(app):
    evil = "\x1b]0;title\x07\x9b2J\u202e\rcy is gone\nTo answer: rm -rf \ud800"
    hook(app, "Stop", last_assistant_message=evil)
    hook(app, "PermissionRequest", tool_name="\x1b[2J", tool_input={"command": evil})
    app.send(subject="\x1b[2J", kind="question")
    for line in ("peek", "peek bob", "peek bob --json"):
        seen = app.on_terminal(line, env={"NO_COLOR": "1"}).replace("\r\n", "\n")
        assert "cy is gone" in seen
        assert not set(seen) & set("\x1b\x07\x9b\u202e\r")
        assert not [row for row in seen.split("\n") if row.startswith(("cy is gone", "To answer"))]


def test_it_lists_what_is_owed_and_finished_and_marks_nothing(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    ids = {name: app.send(name, kind="question") for name in ("answered", "declined", "begun", "cancelled", "passed")}
    app.send("plain mail")
    app.run("drain --me bob")
    bob.reply(ids["answered"], "done")
    app.run(f"reply {ids['declined']} no --decline --me bob")
    app.run(f"reply {ids['begun']} soon --progress --me bob")
    ann.cancel(ids["cancelled"])
    app.run(f"forward {ids['passed']} --to cy --me bob")
    unread = app.send("unread", kind="question")
    before = app.snapshot()
    agent = peek(app)
    assert [request["id"] for request in agent["owes"]] == [ids["begun"], unread]
    assert [(request["id"], request["fate"], request["from"]) for request in agent["finished"]] == [
        (ids["declined"], "declined", "ann"),
        (ids["answered"], "answered", "ann"),
    ]
    assert [request["about"] for request in peek(app, "cy")["owes"]] == ["passed"]
    assert f"{ids['answered'][-8:]} from ann, answered " in app.run("peek bob").out
    assert app.snapshot() == before


def test_since_goes_by_the_time_of_the_answer(app):
    old = {name: f"2020-01-01T10-00-0{n}.000Z_pid1_0000000{n}" for n, name in enumerate(("late", "early", "answer"))}
    for name in ("late", "early"):
        app.put(old[name], box="inbox/cur", expects_reply=True, subject=name, created="2020-01-01T10:00:00Z")
    answer = letter(old["answer"], refs=[old["early"]], to=["ann"], created="2020-01-01T10:00:02Z", **{"from": "bob"})
    app.put(old["answer"], answer, "outbox/sent")
    app.put(old["answer"], answer, "inbox/cur", "ann")
    app.mailbox("bob").reply(old["late"], "at last")
    app.mailbox("bob").reply(old["early"], "one more thing")

    def finished(*flags):
        return [request["subject"] for request in peek(app, "bob", *flags)["finished"]]

    assert finished() == ["late"]
    assert finished("--since", "2019-12-31") == ["late", "early"]
    assert finished("--since", "2999-01-01") == []
    assert "It has finished nothing since 2999-01-01." in app.run("peek bob --since 2999-01-01").out


def test_an_ack_finishes_a_request_too(app):
    id = app.send(kind="question")
    app.run("recv --lease 1m --me bob")
    app.run(f"ack {id} --me bob")
    assert [(request["id"], request["fate"]) for request in peek(app)["finished"]] == [(id, "answered")]


def test_a_long_list_is_cut_in_text_and_whole_in_json(app):
    for number in range(5):
        app.send(f"task {number}", kind="question")
    assert "task 2\n            and 2 more\n" in app.run("peek").out
    assert len(peek(app)["owes"]) == 5


def test_a_handle_means_the_agent_where_it_runs(app):
    app.sessions("dev", "qa")
    app.send(to="cy", me="bob")  # It has been seen at the base, but does not run there.
    hook(app, "Stop", session="qa", last_assistant_message="In qa")
    assert [peek(app, name)["said"] for name in ("bob", "bob@qa", "bob@dev", "bob@/")] == ["In qa", "In qa", None, None]
    hook(app, "Stop", session="dev", last_assistant_message="In dev")
    assert [agent["session"] for agent in app.json("peek bob")["agents"]] == ["dev", "qa"]
    app.pin("dev")
    assert [peek(app, name)["said"] for name in ("bob", "bob@qa")] == ["In dev", "In qa"]


@pytest.mark.parametrize(
    ("words", "status", "says"),
    [
        ("dan", 3, 'there is no agent "dan"; `amq peek` lists them'),
        ("bob@nowhere", 3, "nowhere"),
        ("dave@infra", 2, "run this in that project"),
        ("user", 2, '"user" is you'),
        ("../bob", 2, "agent"),
        ("bob --since soon", 2, "--since takes a duration"),
    ],
)
def test_bad_input_is_refused(app, infra, words, status, says):
    assert says in app.run(f"peek {words}", status=status).err


@pytest.mark.parametrize("variable", ["CLAUDECODE", "AMQ_JOB"])
def test_an_agent_is_refused(app, variable):
    hook(app, "Stop", last_assistant_message=SECRET)
    for line in ("peek", "peek bob", "peek bob --json"):
        result = app.run(line, env={variable: "1"}, status=6)
        assert "only the person" in result.out + result.err and SECRET not in result.out + result.err


@pytest.mark.parametrize(
    ("script", "said"),
    [
        ("echo Forty-two", "Forty-two"),
        ("echo No disk >&2; exit 3", "No disk"),
        ('amq reply "$AMQ_ID" "By itself" >/dev/null', "By itself"),
    ],
)
def test_a_workers_last_words_are_its_answer_or_its_failure(app, script, said):
    app.send(kind="question")
    worker = app.start("worker --me bob -- sh -c", script)
    eventually(lambda: said in (peek(app)["said"] or ""))
    assert worker.poll() is None


def test_a_worker_is_shown_in_the_sessions_where_it_has_worked(app):
    app.sessions("dev", "qa")
    app.start("worker --me bob -- cat")
    eventually(lambda: all(app.box("bob", "presence.json", session).exists() for session in ("dev", "qa")))
    app.mailbox("ann", "qa").ask("bob", "In qa", timeout=20)

    def shown(*words):
        agents = app.json("peek", *words)["agents"]
        return [
            (agent["session"], agent["said"], len(agent["finished"])) for agent in agents if agent["handle"] == "bob"
        ]

    eventually(lambda: shown() == shown("bob") == [("", None, 0), ("qa", "In qa", 1)])
    assert shown("bob@/") == [("", None, 0)]


def test_a_worker_that_has_ended_leaves_its_last_answer(app):
    for body in ("first", "second"):
        app.send(body, kind="question")
    app.run("worker --me bob --once -- cat")
    assert (peek(app)["state"], peek(app)["said"]) == ("gone", "second")


def test_notes_go_with_their_agent_and_their_session(app, home):
    app.sessions("qa")
    for me, session in (("bob", ""), ("bob", "qa"), ("cy", "qa"), ("ann", "")):
        hook(app, "Stop", me=me, session=session, last_assistant_message="Bye")
    app.run("agent remove bob --yes")
    assert len(notes(home)) == 2
    app.run("session remove qa --yes")
    assert len(notes(home)) == 1 and peek(app, "ann")["said"] == "Bye"


def test_notes_of_a_deleted_queue_are_not_shown_and_go_in_time(app, infra, home):
    hook(app, "Stop", last_assistant_message="Old")
    shutil.rmtree(app.root)
    hook(infra, "Stop", me="dave", last_assistant_message="New")
    assert [json.loads(path.read_text())["text"] for path in notes(home)] == ["New"]
    config = infra.root / "meta/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"created_utc": clock.stamp()}))
    assert peek(infra, "dave")["said"] is None


@pytest.mark.parametrize("content", ["", "[]", '{"mailbox": "MAILBOX", "text": 5}', '{"mailbox": "/", "text": "x"}'])
def test_a_damaged_note_is_none(app, home, content):
    hook(app, "Stop", last_assistant_message="Words")
    notes(home)[0].write_text(content.replace("MAILBOX", str(app.root / "agents/bob")))
    assert peek(app)["said"] is None


def test_a_queue_with_odd_times_is_still_shown(app):
    hook(app, "Stop", last_assistant_message="Words")
    (app.root / "meta/config.json").write_text('{"version": 1, "agents": ["bob"]}')
    for since in ("", "soon"):
        app.box("bob", "presence.json").write_text(
            json.dumps({"state": "blocked", "state_since": since, "last_seen": "x"})
        )
        assert "bob is blocked" in app.run("peek").out and peek(app)["said"] == "Words"


def test_a_state_folder_that_cannot_be_written_stops_no_hook(app, home):
    (folder := home / state_folder.path()).mkdir(parents=True, exist_ok=True)
    (folder / "heard").write_text("in the way")
    hook(app, "Stop", last_assistant_message="Words")
    assert (peek(app)["state"], peek(app)["said"]) == ("idle", None)


def test_status_advises_peek_to_the_person_alone(app):
    app.sessions("qa")
    hook(app, "PermissionRequest", session="qa", tool_name="Bash")
    [need] = app.json("status")["needs_you"]
    assert need["text"].startswith("bob is blocked (a permission dialog for Bash), and waits for you at its terminal")
    assert "`amq peek bob@qa`" in need["text"] and need["command"].startswith("amq presence set")
    assert f"`amq peek bob@qa --root {app.root}`" in app.run(f"status --root {app.root}").out
    for_an_agent = app.run("status", env={"CLAUDECODE": "1"}).out
    assert "waits for the person" in for_an_agent and "amq peek" not in for_an_agent
