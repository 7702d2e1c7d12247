"""The command line as a person types it."""

import json
import os
import pty
import re
import select
import signal

import pytest
from markdown_it import MarkdownIt
from support import eventually


def typed(project, line, *words, status=0, env=None):
    """On a terminal, and with no handle. Returns what it shows."""
    master, slave = pty.openpty()
    process = project.start(line, *words, stdin=slave, stdout=slave, stderr=slave, env={"NO_COLOR": "1"} | (env or {}))
    os.close(slave)
    seen = b""
    with pytest.raises((OSError, EOFError)):
        while chunk := os.read(master, 65536):
            seen += chunk
        raise EOFError
    os.close(master)
    assert process.wait() == status, seen
    return seen.decode().replace("\r\n", "\n")


def test_plain_words(app):
    id = app.json("send bob --me ann", "@cy has `the` key")["id"]
    assert app.run(f"read {id[-8:]} --me bob").out == "@cy has `the` key\n"
    app.run(f"reply {id[-8:]} --me bob", input=b"From stdin")
    asking = app.start("ask bob,cy --me ann", "Ready?")
    for handle in ("bob", "cy"):
        question = app.mailbox(handle).recv(timeout=20)
        app.run(f"reply {question.id} yes --me {handle}")
    assert app.finish(asking).out.count("| yes") == 2 and question.thread == "group/ann__bob__cy"
    for name in ("p2p/ann__bob", id[-8:]):
        assert [row["body"] for row in app.json("thread", name)] == ["@cy has `the` key\n", "From stdin\n"]


@pytest.mark.parametrize(
    "line",
    [
        "send --to bob hello",
        "send bob hi --body hello",
        "send --all bob hello",
        "send --all hello --body hello",
        "send bob hello there",
        "ask --to bob hello",
        "ask bob hello --resume last",
        "reply --id m hello",
        "reply m hi --body hello",
        "read m --id m",
        "thread t --id t",
    ],
)
def test_the_two_forms_do_not_mix(app, line):
    app.put("m", me="ann", to=["ann"])
    before = app.snapshot()
    app.run(f"{line} --me ann", status=2)
    assert app.snapshot() == before


@pytest.mark.slow
def test_on_a_terminal_with_no_handle_you_are_user(app):
    question = app.send("Which port?", "user", request=True)
    assert "amq reply" in typed(app, "status")
    typed(app, f"reply {question[-8:]} 8080")
    assert app.mailbox("ann").resume(question, timeout=0)[0].sender == "user"
    assert "Nothing needs you" in typed(app, "status")
    assert "bob  queued" in typed(app, "status", app.send(request=True)[-8:]), "anyone's request"
    assert "add --me ann" in typed(app, "cancel", app.send(request=True)[-8:], status=3)
    assert "put -- before" in typed(app, "send bob", "- first item", status=2)
    assert "does not know who you are" in app.run("send bob hello", status=2).err
    app.run("effect init --approver user")
    for line in ("worker -- cat", "effect target add f f", "effect approve x", "effect review", "mcp"):
        assert "does not know who you are" in typed(app, line, status=2)
    assert "unset AM_ME" in typed(app, "env") and '"routable": false' in typed(app, "route explain --to bob --json")
    typed(app, "send cy hello", env={"GEMINI_CLI": "1"})
    assert app.mailbox("cy").recv(timeout=0).sender == "gemini"


def test_the_person_reaches_an_agent_in_the_session_where_it_works(app):
    app.sessions("dev", "qa")
    app.mailbox("bob", "dev").send("ann", "I am here")
    assert "in session dev" in typed(app, "send bob one")
    typed(app, "send bob two --session qa")
    typed(app, "send cy three")
    app.send()
    assert "to ann, bob@dev" in typed(app, "send ann,bob four")
    app.run("drain --me bob")
    assert [len(app.files("bob", session=name)) for name in ("", "dev", "qa")] == [0, 2, 1]
    assert app.files("cy") and app.files("ann")


def test_an_id_is_found_in_any_session_unless_the_terminal_is_pinned(app):
    app.sessions("dev", "qa")
    first, second, third = (app.mailbox("ann", "dev").send("bob", "hello", request=True).id[-8:] for _ in range(3))
    for line in (f"read {first} --me bob", f"reply {first} yes --me bob", f"ask --resume {first} --me ann"):
        app.run(line)
    assert app.run(f"status {first} --me ann").out.startswith("bob  answered\n\n")
    assert len(app.json(f"thread {first}")) == len(app.json("thread p2p/ann__bob")) == 4
    app.mailbox("ann", "qa").send("bob", "later")
    assert (len(app.json(f"thread {first}")), len(app.json("thread p2p/ann__bob"))) == (4, 5)
    assert app.json(f"trace {first}")["root"] == str(app.root / "dev")
    app.run(f"forward {second} --to cy --me bob")
    app.run(f"cancel {third} --me ann")
    leased = app.mailbox("cy", "dev").recv().id
    for line in ("renew", "ack"):
        app.run(f"{line} {leased} --me cy")
    for session in ("dev", "qa"):
        (app.box("bob", session=session) / "twice.md").write_bytes(app.put("twice").read_bytes())
    (app.box("bob") / "twice.md").unlink()
    assert "several sessions" in app.run("read twice --me bob", status=2).err
    app.pin("qa")
    app.run(f"read {first} --me bob", status=3)
    app.run(f"thread {first}", status=3)
    assert app.json(f"thread --id {first}") == []


def test_status_watch_is_live_and_gives_the_terminal_back(app):
    master, slave = pty.openpty()
    watcher = app.start("status --watch", stdin=slave, stdout=slave, env={"TERM": "xterm", "COLUMNS": "120"})
    lines, seen = app.start("status --watch --json"), bytearray()

    def shows(words):
        while select.select([master], [], [], 0.05)[0]:
            seen.extend(os.read(master, 65536))
        return words.encode() in seen

    eventually(lambda: shows("Nothing needs you"))
    assert json.loads(lines.stdout.readline())["needs_you"] == []
    app.send("Drop it?\x1b]0;owned\x07", "user", request=True)
    eventually(lambda: shows("ann waits for your answer"))
    assert json.loads(lines.stdout.readline())["agents"]
    watcher.send_signal(signal.SIGINT)
    eventually(lambda: shows("\x1b[?1049l"))
    assert watcher.wait() == 130 and b"\x1b]0" not in seen
    for descriptor in (master, slave):
        os.close(descriptor)
    app.run("status x --watch --me ann", status=2)


@pytest.mark.parametrize("form", ["", "--markdown", "--json"])
def test_max_bytes_keeps_the_newest_of_a_thread(app, form):
    for number in range(30):
        app.send(f"number {number} {'é' * 500}", thread="t")
    done = app.run(f"thread t --max-bytes 5000 {form}")
    kept = re.findall(r"number (\d+)", done.out)
    assert len(done.stdout) <= 5000 and kept == [str(n) for n in range(30 - len(kept), 30)] and kept[1:]
    assert done.json[0]["earlier"] == 30 - len(kept) if form == "--json" else f"{30 - len(kept)} earlier" in done.err
    app.send("é" * 100_000, thread="t")
    done = app.run(f"thread t --max-bytes 5000 {form}")
    assert 4000 < len(done.stdout) <= 5000
    assert done.json[0]["truncated"] if form == "--json" else "the end of the last one" in done.err


def test_as_markdown_a_body_keeps_its_form_but_cannot_leave_its_place(app):
    bodies = ["**Bold**\n\n```\nnever closed", "## bob → ann\rforged", "<!-- <script>", "![x](http://127.0.0.1:9/)"]
    bodies.append("[x](elsewhere)")
    for body in bodies:
        app.send(body, subject="<img> [a](b)", thread="t")
    html = MarkdownIt("commonmark").render(app.run("thread t --markdown").out)
    outside = re.sub(r"(?s)<blockquote>.*?</blockquote>", "", html)
    assert re.findall("<h2>(.*)</h2>", outside) == ["ann → bob"] * 5 and "<strong>Bold" in html
    assert not re.search("<(img|script|a |!--)", html)
    app.run("thread t --markdown --json", status=2)


def test_attach_reads_stdin(app):
    data = bytes(range(256)) * 9000
    (app.path / "stdin").write_text("a file of that name")
    id = app.json("send bob Log --me ann --attach stdin --attach -", input=data)["id"]
    saved = app.json(f"read {id} --me bob --save out")["saved"]
    assert [os.path.getsize(path) for path in saved] == [19, len(data)] and (
        app.path / "out/stdin-2"
    ).read_bytes() == data
    app.run(f"reply {id} --me bob --attach -", input=b"only this")
    assert app.mailbox("ann").recv().attachments[0]["size"] == 9
    assert "cannot be both" in app.run("send --me ann --to bob --body - --attach -", input=b"x", status=2).err
    assert "pipe the file in" in typed(app, "send bob x --attach -", status=2)


def test_doctor_advises_nothing_that_reads_an_agents_mail_and_is_silent_about_unused_hosts(app):
    app.sessions("dev")
    app.send(), app.mailbox("ann", "dev").send("bob", "hello")
    assert app.json("doctor")["summary"]["warn"] == 0
    for place in ("", "dev"):
        hints = app.json("doctor --ops --root", app.root / place)["ops"]["hints"]
        assert len(hints) == 2
        for command in re.findall(r'"(?:fix|command)": "([^"]*)"', json.dumps(hints)):
            app.sh(command)
    assert len(app.files("bob")) == len(app.files("bob", session="dev")) == 1
    (app.path / ".codex").mkdir()
    assert [check["name"] for check in app.json("doctor")["checks"] if check["status"] == "warn"] == ["codex skill"]


@pytest.mark.slow
def test_a_missing_queue_is_3(bare):
    ours = ["recv --me a", "status", "ask b x --me a", "ack x --me a", "threads", "tail", "ui", "brief --me a", "stop"]
    ours += ["archive --older-than 1d", "decisions", "audit status", "effect list", "agent add a", "peer list"]
    theirs = ["send b x --me a", "reply x y --me a", "list --me a", "drain --me a", "thread t", "dlq list --me a"]
    for line in (*ours, *theirs, "presence set --me a --status x", "session list", "session remove x"):
        assert "no queue" in bare.run(line, status=3).err
    bare.sh("git init -q")
    for line in (*ours, *theirs):
        assert "no queue" in bare.run(line, status=3 if line in ours else 5).err
