"""Hints and results mean what they say, and a result that is cut says so."""

import json
import time

import anyio
import pytest
from test_mcp import anyio_backend, call, connect, raw_session, refusal  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_hints_are_true(app):
    app.run("effect init --approver cy")
    for _ in range(5):
        id = app.files("bob") or app.files("bob", "inbox/held") or app.send()
        app.run("recv --me bob --lease 1ms")
    time.sleep(0.01)
    async with connect(app, "--me", "bob") as bob:
        hints = {tool.name: tool.annotations for tool in (await bob.list_tools()).tools}
        assert {name for name, hint in hints.items() if hint.open_world_hint} == {"send", "reply", "ask", "forward"}
        assert {name for name, hint in hints.items() if hint.destructive_hint} == {"ack", "cancel", "peer_claim"}
        assert not hints["effect_status"].read_only_hint and hints["brief"].read_only_hint
        await call(bob, "brief")
        assert id and app.files("bob", "dlq") == []
        assert "minutes is 2000" in await refusal(bob, "peer_claim", resource="a", intent="i", minutes=2000)


@pytest.mark.slow
async def test_many_replies_fit_in_a_result_and_none_is_lost(bare):
    handles = [f"w{n}" for n in range(25)]
    bare.init("ann", *handles)

    def answer():
        for handle in handles:
            box = bare.mailbox(handle)
            box.reply(box.recv(20).id, f"from {handle}", context={"notes": "x" * 2500})

    async with connect(bare, "--me", "ann") as ann, anyio.create_task_group() as tasks:
        tasks.start_soon(anyio.to_thread.run_sync, answer)
        asked = await call(ann, "ask", to=handles, body="Ready?", thread="t")
        bodies = [reply["body"] for reply in asked["replies"]]
        assert all("attachment with name" in reply["header_cut"] for reply in asked["replies"])
        await call(ann, "recv", id=asked["read_by_id"][0], offset=3)
        await call(ann, "who")  # By now the mail of the earlier answers has been filed.
        assert sorted(f"{id}.md" for id in asked["read_by_id"]) == bare.files("ann")
        for id in asked["read_by_id"]:
            bodies.append((await call(ann, "recv", id=id))["messages"][0]["body"])
    assert sorted(bodies) == sorted(f"from {handle}\n" for handle in handles)


@pytest.mark.slow
async def test_who_keeps_the_active_agents_when_it_must_cut(bare):
    bare.init(*(f"agent-{n}" for n in range(30))).sessions(*(f"session-{n:02}" for n in range(15)))
    for mailbox in bare.root.glob("session-*/agents/agent-*"):  # Only where an agent has been seen is it listed.
        (mailbox / "presence.json").write_text('{"status": "active", "last_seen": "2020-01-01T00:00:00Z"}')
    bare.run("presence set --me agent-9 --status busy --root .agent-mail/session-14")
    async with connect(bare, "--me", "agent-0") as first:
        found = await call(first, "who")
    active = [(agent["handle"], agent["session"]) for agent in found["agents"] if agent["active"]]
    assert ("agent-9", "session-14") in active and found["more"] and "amq who" in found["warnings"][0]


@pytest.mark.slow
def test_a_send_under_the_id_of_a_cancelled_call_is_reported_as_sent(app):
    server, say = raw_session(app)
    say("notifications/cancelled", {"requestId": 7})
    say("tools/call", {"name": "send", "arguments": {"to": ["ann"], "body": "x"}}, id=7)
    result = json.loads(server.stdout.readline())["result"]
    assert app.files("ann") == [f"{result['structuredContent']['id']}.md"]


@pytest.mark.slow
async def test_the_tools_alone_can_read_a_header_that_was_cut(app):
    (app.path / "log").touch()
    context = {"trace": "é" * 15_000}
    app.mailbox("ann").send("bob", "x", context=context, priority="urgent", attach=app.path / "log")
    async with connect(app, "--me", "bob") as bob:
        [shown] = (await call(bob, "recv"))["messages"]
        assert (shown["priority"], shown["attachments"][0]["name"], "context" in shown) == ("urgent", "log", False)
        where = {"id": shown["id"], "name": shown["header_cut"].split('"')[1]}
        first = await call(bob, "attachment", **where)
        rest = await call(bob, "attachment", **where, offset=first["next_offset"])
    assert json.loads(first["text"] + rest["text"])["context"] == context


@pytest.mark.slow
async def test_a_plain_call_is_taken_and_one_that_would_go_wrong_is_refused(app):
    async with connect(app, "--me", "bob") as bob:
        for extra in ({"attachments": ["log"]}, {"project": "infra"}, {"dry_run": True}):
            assert "attach, key" in await refusal(bob, "send", to="ann", body="x", **extra)
        assert app.files("ann") == []
        assert (await call(bob, "send", to="ann, cy", thread="t", body=404, attach=[""]))["to"] == ["ann", "cy"]
        assert len((await call(bob, "search", query=404))["results"]) == 1
        assert "ignored" in (await call(bob, "who", reason="look"))["warnings"][0]
