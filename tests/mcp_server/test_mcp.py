"""The SDK's own client against `amq mcp`, over stdio."""

import base64
import json
import os
import subprocess

import anyio
import pytest
from mcp import Client, StdioServerParameters
from support import AMQ, eventually

pytestmark = pytest.mark.anyio


@pytest.fixture
def anyio_backend():
    return "asyncio"


def connect(app, *flags):
    return Client(StdioServerParameters(command=AMQ, args=["mcp", *flags], cwd=app.path, env=dict(os.environ)))


async def call(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    [content] = result.content
    assert not result.is_error, content.text
    assert json.loads(content.text) == result.structured_content and len(content.text.encode()) <= 24_000
    return result.structured_content


async def refusal(client, tool, **arguments):
    result = await client.call_tool(tool, arguments)
    assert result.is_error
    return result.content[0].text


@pytest.mark.slow
async def test_the_advice_of_ask_names_tools(app):
    app.mailbox("bob").set_state("gone")
    async with connect(app, "--me", "ann") as ann:
        assert (await call(ann, "send", to=["bob"], body="x"))["agents"]["bob"]["state"] == "gone"
        asked = await call(ann, "ask", to=["bob"], body="x", fail_fast=True)
        assert f'forward(id="{asked["id"]}", to="HANDLE")' in asked["next"]
        back = app.mailbox("bob").reply(asked["id"], "what?", outcome="question").id
        assert f'reply(id="{back}", body="TEXT")' in (await call(ann, "ask", resume="last"))["next"]


async def test_a_review_of_a_diff(app):
    bob = app.mailbox("bob")
    async with connect(app, "--me", "ann") as ann:
        assert "not in a Git checkout" in await refusal(ann, "send", to=["bob"], body="Review", diff=True)
        app.sh("git init -q; echo first > file")
        assert "give base a branch" in await refusal(ann, "send", to=["bob"], body="Review", diff=True, base="no")
        id = (await call(ann, "ask", to=["bob"], body="Review", diff=True, timeout=0))["id"]
        assert bob.recv().attachments[0]["name"] == "changes.patch"
        assert (await call(ann, "status", id=id))["changed_since"] is False
        app.sh("echo other > file")
        bob.reply(id, "Approved")
        assert (await call(ann, "ask", resume=id))["changed_since"] is True


@pytest.mark.slow
async def test_both_sides_are_told_what_a_patch_lacks(app):
    app.sh("git init -q; touch .env; git init -q nested; echo x > nested/x")
    async with connect(app, "--me", "ann") as ann, connect(app, "--me", "bob") as bob:
        sent = await call(ann, "send", to=["bob"], body="Review", diff=True)
        asked = await call(ann, "ask", to=["bob"], body="Review", diff=True, timeout=0)
        assert sent["files"] == asked["files"] == [".amqrc"]
        for result in (sent, asked, (await call(bob, "recv"))["messages"][0]):
            assert result["left_out"] == [".env", "nested"]
        elsewhere = app.json("send --me ann --to bob --body x --diff --root", str(app.root), cwd="nested")
        status = await call(ann, "status", id=elsewhere["id"])
        assert status["changed_since"] is None and "cannot tell" in status["warnings"][0]


@pytest.mark.slow
async def test_the_server_of_a_workers_agent_has_no_tools(app, monkeypatch):
    monkeypatch.setenv("AMQ_JOB", "1")
    async with connect(app, "--host", "claude") as claude, connect(app, "--me", "ann") as ann:
        assert (await claude.list_tools()).tools == [] != (await ann.list_tools()).tools


async def test_every_tool(app):
    (app.path / "log").write_text("x")
    async with connect(app, "--me", "ann") as ann, connect(app, "--host", "bob") as bob:
        tools = (await ann.list_tools()).tools
        read_only = {tool.name: tool.annotations.read_only_hint for tool in tools}
        assert read_only.items() >= (
            dict.fromkeys(["send", "recv", "reply", "ask", "ack"], False)
            | dict.fromkeys(["thread", "search", "who", "brief"], True)
        ).items()  # fmt: skip
        assert all(tool.output_schema["properties"] and len(tool.description) < 250 for tool in tools)
        # Every agent pays for these on every turn.
        listed = [{"name": t.name, "description": t.description, "inputSchema": t.input_schema} for t in tools]
        assert len(json.dumps(listed).encode()) < 9000
        sent = await call(ann, "send", to=["bob"], body="Scope by tenant_id", kind="todo", attach=["log"], key="k")
        assert "Unread, which" in (await call(bob, "brief"))["brief"]
        for outcome in ("retry", "done"):
            mail = await call(bob, "recv", lease=60)
            assert ([m["id"] for m in mail["messages"]], "not an order" in mail["notice"]) == ([sent["id"]], True)
            await call(bob, "ack", id=sent["id"][-8:], outcome=outcome)
        assert (mail["messages"][0]["attempt"], mail["messages"][0]["attachments"][0]["name"]) == (2, "log")
        await call(bob, "reply", id=sent["id"], body="Done")
        assert [m["body"] for m in (await call(ann, "recv"))["messages"]] == ["Done\n"]
        assert [m["from"] for m in (await call(ann, "thread", id=sent["thread"]))["messages"]] == ["ann", "bob"]
        assert [r["id"] for r in (await call(ann, "search", query="tenant_id"))["results"]] == [sent["id"]]
        assert [a["handle"] for a in (await call(ann, "who"))["agents"] if a["active"]] == ["ann", "bob"]
        assert len(app.files("ann", "receipts")) == len(app.files("bob", "receipts")) == 1

        async def answer():
            [question] = (await call(bob, "recv", wait=30))["messages"]
            await call(bob, "reply", id=question["id"], body="8443")

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(answer)
            answers = await call(ann, "ask", to=["bob"], body="Which port?")
        assert ([r["body"] for r in answers["replies"]], answers["waiting_for"]) == (["8443\n"], [])
        late = await call(ann, "ask", to=["bob"], body="And now?", timeout=0)
        assert f'resume="{late["id"]}"' in late["next"]
        await answer()
        assert len((await call(ann, "ask", resume=late["id"]))["replies"]) == 1


async def test_errors_say_what_to_do_next(bare):
    async with connect(bare, "--me", "ann") as ann:
        assert "amq init" in await refusal(ann, "recv")
        bare.run("init --agents ann,bob,cy")
        assert "did you mean bob" in await refusal(ann, "send", to=["bbo"], body="x")
        assert "add thread" in await refusal(ann, "send", to=["bob", "cy"], body="x")
        assert "to: Input should be a valid list" in await refusal(ann, "send", to=7, body="x")
        assert "subjcet" in await refusal(ann, "send", to=["bob"], body="x", subjcet="s")
        assert "leave out" in await refusal(ann, "ask", resume="last", body="x")
        assert "the tools are" in await refusal(ann, "shout")
        assert bare.files("bob") == []
        assert "allow_unknown" in await refusal(ann, "send", to=["zed"], body="x")
        assert "allow_unknown" in await refusal(ann, "ask", to=["zed"], body="x")
        sent = await call(ann, "send", to=["zed"], body="x", allow_unknown=True)
        assert "not on the roster" in sent["warnings"][0]
        assert "allow_unknown" in await refusal(ann, "forward", id=sent["id"], to="yan")
        await call(ann, "forward", id=sent["id"], to="yan", allow_unknown=True)


async def test_output_keeps_to_its_budget_and_a_cut_body_can_be_read_on(app):
    body = 'é"\n' * 20_000
    big = app.send(body, subject="s" * 100_000, context={"n": 1.5})
    app.send("next")
    app.put("junk", b"junk")
    async with connect(app, "--me", "bob") as bob:
        mail = await call(bob, "recv")
        assert (mail["remaining"], len(app.files("bob")), "junk" in mail["warnings"][0]) == (1, 1, True)
        parts = mail["messages"]
        while "next_offset" in parts[-1]:
            parts += (await call(bob, "recv", id=big, offset=parts[-1]["next_offset"]))["messages"]
        assert "".join(part["body"] for part in parts) == body
        assert (await call(bob, "thread", id="p2p/ann__bob"))["remaining"] == 1


async def test_waiting_calls_block_no_other_and_cancelled_ones_lose_no_mail(app):
    async with connect(app, "--me", "bob") as bob:
        async with anyio.create_task_group() as tasks:
            for _ in range(45):  # More than the SDK has threads.
                tasks.start_soon(bob.call_tool, "recv", {"wait": 600})
            tasks.start_soon(bob.call_tool, "ask", {"to": ["ann"], "body": "x", "timeout": 600})
            question = await anyio.to_thread.run_sync(app.mailbox("ann").recv, 20)
            with anyio.fail_after(20):
                await call(bob, "who")
            tasks.cancel_scope.cancel()
        sent = [app.send(), app.mailbox("ann").reply(question.id, "y").id]
        got = []
        while len(got) < 2:
            got += [m["id"] for m in (await call(bob, "recv", wait=20))["messages"]] or pytest.fail("mail was lost")
        assert sorted(got) == sorted(sent)


def raw_session(app):
    server = app.start("mcp --me bob", stdin=subprocess.PIPE, bufsize=0)

    def say(method, params, **more):
        server.stdin.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode() + b"\n")

    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    say("initialize", hello, id=0)
    assert b"You are bob" in server.stdout.readline()
    say("notifications/initialized", {})
    return server, say


@pytest.mark.parametrize("arguments", [{}, {"lease": 600}])
@pytest.mark.slow
def test_a_cancellation_that_crosses_the_answer_gives_the_mail_back(app, arguments):
    id = app.send()
    server, say = raw_session(app)
    say("tools/call", {"name": "recv", "arguments": arguments}, id=1)
    assert id.encode() in server.stdout.readline()
    say("notifications/cancelled", {"requestId": 1})
    eventually(lambda: app.files("bob"))
    assert (app.files("bob", "receipts"), app.mailbox("bob").recv().attempt) == ([], 1)
    assert app.finish(server).err == ""


def test_a_cancellation_that_the_sdk_does_not_act_on_takes_no_mail(app):
    id = app.send()
    server, say = raw_session(app)
    say("notifications/cancelled", {"requestId": 1})  # As early as can be, to stand for any time before the answer.
    say("tools/call", {"name": "recv", "arguments": {}}, id=1)
    assert id.encode() not in server.stdout.readline()
    assert (app.files("bob", "receipts"), app.mailbox("bob").recv(5).id) == ([], id)


def test_mail_whose_answer_cannot_be_written_stays_unread(app):
    id = app.send()
    server, say = raw_session(app)
    server.stdout.close()
    say("tools/call", {"name": "recv", "arguments": {}}, id=1)
    eventually(lambda: app.box("bob", "inbox/held").exists())
    server.stdin.close()
    assert (server.wait(20), server.stderr.read()) == (0, b"")
    assert app.json("recv --me bob")["messages"][0]["id"] == id


def test_a_missing_extra_gives_the_install_command(app, home):
    (home / "mcp.py").write_text("raise ModuleNotFoundError(name='mcp')")
    assert ".[all]" in app.run("mcp --me bob", env={"PYTHONPATH": str(home)}, status=1).err


@pytest.mark.slow
async def test_a_server_that_names_no_root_looks_in_every_session(app):
    app.sessions("dev")
    id = app.mailbox("ann", "dev").send("cy", "needle", thread="t").id
    async with connect(app, "--me", "bob") as bob:
        [hit] = (await call(bob, "search", query="needle", sender="ann@dev"))["results"]
        [shown] = (await call(bob, "thread", id="t"))["messages"]
    assert {(row["id"], row["sender_address"]) for row in (hit, shown)} == {(id, "ann@dev")}


@pytest.mark.slow
async def test_what_thread_and_search_give_can_be_used(app):
    body, name = "needle " * 5000 + "\n", "t" * 300
    ids = [app.send(body, me="bob", to="ann", thread=name), app.send(body, to="cy", thread="theirs")]
    app.put("huge", body="needle", thread="h" * 30_000, created="2999-01-01T00:00:00Z", me="cy")
    mine = app.send()
    async with connect(app, "--me", "bob") as bob:
        assert "lease" in await refusal(bob, "recv", id=mine, lease=60)
        for id, thread in zip(ids, (name, "theirs"), strict=True):
            [cut] = (await call(bob, "thread", id=thread))["messages"]
            [rest] = (await call(bob, "recv", id=id, offset=cut["next_offset"]))["messages"]
            assert cut["body"] + rest["body"] == body
        hits = await call(bob, "search", query="needle")
        assert ([(r["thread"], r["session"]) for r in hits["results"]], hits["more"]) == (
            [("theirs", ""), (name, "")],
            True,
        )
    assert [len(app.files(me)) for me in ("ann", "bob", "cy")] == [1, 1, 2]


async def test_calls_are_taken_as_clients_send_them(app):
    async with connect(app, "--me", "bob") as bob:
        schemas = [
            field for tool in (await bob.list_tools()).tools for field in tool.input_schema["properties"].values()
        ]
        assert [field for field in schemas if "" in field.get("enum", ())] == []
        assert (await call(bob, "send", to="ann", body='["text"]', kind="", attach=None))["to"] == ["ann"]
        assert app.mailbox("ann").recv().body == '["text"]\n'
        assert (await call(bob, "send", to='["ann", "cy"]', body="x", thread="t"))["to"] == ["ann", "cy"]
        await call(bob, "peer_decide", statement="Tabs", about="b.py", evidence="b.py:1")
        assert "wait_for_previous" in (await call(bob, "brief", wait_for_previous=True))["warnings"][0]
        id = app.send()
        for near_miss in ("peek", "waits", "Sender"):
            assert near_miss in await refusal(bob, "recv", **{near_miss: "cy"})
        assert len((await call(bob, "recv", wait="", lease=60))["messages"]) == 1
        assert (await call(bob, "ack", id=id, outcome=""))["outcome"] == "done"


async def test_the_tools_alone_can_read_attachments(app):
    files = {"t.log": "é\x01€\n".encode() * 9000, "b.bin": bytes(range(256)) * 100, "empty": b""}
    for name, data in files.items():
        (app.path / name).write_bytes(data)
    id = app.send(attach=[app.path / name for name in files])
    async with connect(app, "--me", "bob") as bob:
        assert "t.log, b.bin, empty" in await refusal(bob, "attachment", id=id)
        for name, data in files.items():
            parts = [await call(bob, "attachment", id=id[-8:], name=name)]
            while offset := parts[-1].get("next_offset"):
                parts.append(await call(bob, "attachment", id=id, name=name, offset=offset))
            read = [base64.b64decode(part["base64"]) if name == "b.bin" else part["text"].encode() for part in parts]
            assert b"".join(read) == data


async def test_a_todo_is_shown_as_a_request_although_its_header_does_not_say_so(app):
    app.put("job", kind="todo"), app.put("news", kind="status")
    async with connect(app, "--me", "bob") as bob:
        shown = (await call(bob, "recv"))["messages"]
    assert {letter["id"]: letter.get("expects_reply") for letter in shown} == {"job": True, "news": None}
