"""What a model is told by the tools' list, by their errors and by the skill."""

import ast
import json
import os
import re
import shlex
from contextlib import AsyncExitStack

import anyio
import pytest
from mcp import Client, StdioServerParameters
from support import AMQ, REPO
from test_mcp import anyio_backend, call, connect, refusal  # noqa: F401

from amq.mcp import server

pytestmark = pytest.mark.anyio

PLAIN_NAMES = {
    *("id", "to", "body", "subject", "kind", "priority", "labels", "sender", "limit", "reason", "query"),
    *("all_sessions", "statement", "why", "action", "include_superseded"),
}


def test_every_argument_whose_name_is_not_plain_has_a_description_with_its_unit():
    for name, tool in server._usable_tools().items():
        for argument, schema in tool.listing.input_schema["properties"].items():
            assert argument in PLAIN_NAMES or schema.get("description"), (name, argument)
            if schema["type"] == "number" and argument != "minutes":
                assert schema["description"].startswith("Seconds"), (name, argument)


@pytest.mark.parametrize("mode", ["legacy", "auto"])
@pytest.mark.slow
async def test_a_layers_tools_are_listed_once_it_is_set_up_and_the_client_is_told(app, mode):
    told = anyio.Event()

    async def on_message(message):
        if getattr(message, "method", "") == "notifications/tools/list_changed":
            told.set()

    async def names():
        return {tool.name for tool in (await ann.list_tools()).tools}

    async def set_up():
        app.run("effect init --approver cy")
        await call(ann, "who")

    program = StdioServerParameters(command=AMQ, args=["mcp", "--me", "ann"], cwd=app.path, env=dict(os.environ))
    async with Client(program, mode=mode, message_handler=on_message) as ann:
        before = await names()
        assert "amq effect init" in await refusal(ann, "effect_status")
        with anyio.fail_after(60):
            if mode == "legacy":
                await set_up()
                await told.wait()
            else:
                async with ann.listen(tools_list_changed=True) as changes:
                    await set_up()
                    await anext(aiter(changes))
        assert await names() - before == {"effect_status", "effect_propose"}


@pytest.mark.slow
async def test_guesses_work_and_refusals_name_tools(app):
    bob, cy = app.mailbox("bob"), app.mailbox("cy")
    others = bob.send("cy", "x").id
    app.run("claim take a.py --me bob --intent edit")
    async with connect(app, "--me", "ann") as ann:
        assert "call ask with" in await refusal(ann, "ask", resume="last")
        mine = (await call(ann, "send", to="bob", message="x", request=True, expires="1h"))["id"]
        bob.reply(mine, "done")
        job = bob.send("ann", "job", request=True).id
        assert len((await call(ann, "recv", wait=True, timeout="30s", **{"from": "bob"}))["messages"]) == 2
        await call(ann, "reply", message_id=job[-8:], text="started", progress=True, approve=False)
        assert list(iter(bob.recv, None))[-1].header["outcome"] == "progress"
        assert len((await call(ann, "thread", thread=job[-8:]))["messages"]) == 4
        refused = [
            ("recv", {"id": "0a1b2c3d"}, "brief and search"),
            ("recv", {"id": mine}, "status(id="),
            ("reply", {"id": " ", "body": "x"}, "brief"),
            ("reply", {"id": job}, "pass body"),
            ("reply", {"id": job, "body": "x", "outcome": "declined", "progress": True}, "progress"),
            ("reply", {"id": job, "verdict": "approve"}, "patch"),
            ("reply", {"id": others, "body": "x"}, "not"),
            ("cancel", {"id": job}, "recv(id="),
            ("cancel", {"id": mine}, "with send"),
            ("forward", {"id": job, "to": ["bob"]}, 'outcome="question"'),
            ("status", {"id": "0a1b2c3d"}, "search finds"),
            ("ack", {"id": "0a1b2c3d"}, "not found"),
            ("renew", {"id": job}, "lease"),
            ("recv", {"lease": True}, "lease"),
            ("thread", {"id": " "}, "give id"),
            ("send", {"to": "ann", "body": "x"}, "another recipient"),
            ("send", {"to": "bob", "body": "x", "head": "HEAD"}, "add diff"),
            ("diff", {"id": job}, "attachment"),
            ("peer_claim", {"resource": "a.py", "intent": "x"}, 'ask(to="bob"'),
            ("peer_claim", {"resource": "b.py", "action": "release"}, 'action="list"'),
            ("peer_decide", {"statement": "x", "supersedes": ["0a1b2c3d"]}, "peer_decisions"),
        ]
        for tool, arguments, advice in refused:
            said = await refusal(ann, tool, **arguments)
            assert advice in said and not re.search(r"--[a-z]|`amq (?!archive)", said), (tool, arguments, said)
        await call(ann, "forward", id=job, to=["cy"])
        assert [mail.body for mail in iter(cy.recv, None)] == ["x\n", "job\n"]


# Commands that a tool can stand in for, and the modules that only a command or the page reaches, or that mean it.
HAS_A_TOOL = r"`amq (send|reply|ask|recv|read|list|status|thread|threads|search|who|cancel|forward|diff|ack|nack)\b"
NEEDS_A_SHELL = {
    "mail/patches/patches.py",  # The tools withhold what the host denies; the shell is the way round.
    "mail/patches/patch_checks.py",  # In another checkout.
    "mail/patches/showing.py",
    "mail/receive/reader.py",
    "requests/judging.py",  # For the person.
    "search/operations.py",  # The tool cannot search by recipient.
    "search/tree_view.py",
}


def test_no_error_of_the_mail_code_names_only_a_command_where_there_is_a_tool():
    wrong = []
    for folder in ("base", "mail", "requests", "search", "mcp"):
        for file in (REPO / "amq" / folder).rglob("*.py"):
            if str(file.relative_to(REPO / "amq")) in NEEDS_A_SHELL:
                continue
            nodes = list(ast.walk(ast.parse(file.read_text())))
            steps = [node for node in nodes if isinstance(node, ast.Call) and getattr(node.func, "id", "") == "Step"]
            allowed = {id(part) for step in steps for part in ast.walk(step.args[0])}
            allowed |= {id(node.value) for node in nodes if isinstance(node, ast.Expr)}  # Docstrings.
            texts = [node for node in nodes if isinstance(node, ast.Constant) and id(node) not in allowed]
            wrong += [(file.name, text.value) for text in texts if re.search(HAS_A_TOOL, str(text.value))]
    assert wrong == []


def examples(column):
    """The calls in one column of the skill's tables, with the job of their row."""
    rows = [line.split(" | ") for line in (REPO / "amq/SKILL.md").read_text().splitlines() if line.startswith("| ")]
    return [(row[0][2:], example) for row in rows for example in re.findall("`([^`]+)`", row[column])]


@pytest.mark.slow
@pytest.mark.parametrize("column", [1, 2], ids=["tools", "commands"])
async def test_every_example_in_the_skill_works(bare, column):
    app = bare.init("ann", "bob", "carol")
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    commit = "git add -A && git -c user.name=a -c user.email=a@example.com commit -qm work"
    app.sh(f"git init -qb main && touch pay.py && {commit}")

    async def run(me, example, id):
        if column == 2:
            words = [id[-8:] if word == "ID" else word for word in shlex.split(example)[1:]]
            # Nobody answers an `ask` here, and one that is resumed has had its answer.
            waits = words[0] == "ask" and "--resume" not in words
            result = app.run(
                "", *words, *["--timeout=1ms"] * waits, env={"AM_ME": me}, status=4 if waits else 0, cwd=cwd
            )
            return result.out
        node = ast.parse(example.replace("=ID", f"={id[-8:]!r}"), mode="eval").body
        arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in node.keywords}
        if node.func.id == "ask" and "resume" not in arguments:
            arguments["timeout"] = 0
        return json.dumps(await call(clients[me], node.func.id, **arguments))

    app.sh("git worktree add -qb work ../work")
    cwd = app.path.parent / "work"
    program = {"command": AMQ, "cwd": cwd, "env": dict(os.environ)}
    servers = {me: Client(StdioServerParameters(args=["mcp", "--me", me], **program)) for me in ("ann", "bob")}
    async with AsyncExitStack() as stack:
        clients = {me: await stack.enter_async_context(client) for me, client in servers.items() if column == 1}
        id = ""
        for job, example in examples(column):
            if not job.startswith("The "):
                if "last" in example:
                    bob.reply(list(iter(bob.recv, None))[-1].id, "8443")
                sender, to = (ann, "bob") if "cancel" in example else (bob, "ann")
                await run("ann", example, sender.send(to, "port of staging?", request=True).id)
                continue
            me, other = ("ann", bob) if job.startswith("The author") else ("bob", ann)
            list(iter(other.recv, None))  # So that the next message is the one that this step sends.
            if me == "ann":
                app.sh(f"echo more >> pay.py && {commit}", cwd=cwd)
            said = await run(me, example, id)
            if "reads" in job:
                assert "+more" in said
            else:
                last = other.recv()
                id = last.id
        assert last.verdict == "approved"
