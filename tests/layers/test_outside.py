"""A layer that another package brings: what it can add, what finding it costs, and what happens when it is broken."""

import json
import os
import signal
import subprocess
import sys
import urllib.error
import urllib.request

import anyio
import pytest
from mcp import Client, StdioServerParameters
from outside_layers import install, install_the_example, lay_out
from support import AMQ

CAREFUL = """
OFFERS = {"brief": "brief", "needs_you": "needs_you", "check": "check", "before_removal": "before_removal"}
import amq
def brief(queue, me): return [f"Take care, {me}."]
def needs_you(queue): return [{"kind": "care", "text": "The plants are dry", "command": "water"}]
def check(queue): return {"name": "Plants", "status": "ok", "message": "they live"}
def before_removal(queue, track, warn): raise amq.AmqError("not on a Friday")
"""
ON_AMQS_PAGES = """
from amq import layer
OFFERS = {kind: kind for kind in ("sections", "agent_form", "advice", "covers", "explain", "start_recording")}
sections = [
    layer.Section("needs", lambda queue: {"what": "<thirst>"}, "shop/part.html", need_kind="thirst"),
    layer.Section("record", lambda queue: 1 / 0, aside="shop/part.html"),
    layer.Section("record", lambda queue: {}, "shop/none.html"),
]
agent_form = "shop/form.html"
def advice(queue, tree): return [{"kind": "thirst", "text": f"{len(tree['requests'])} to water", "command": "water"}]
def covers(queue): return lambda header: header["subject"] == "Notice"
def explain(queue): return lambda mail: "In other words" if mail.subject == "Code" else None
def start_recording(queue): queue.write_manifest("shop", "1")
"""
FAULTY = """
from __future__ import annotations
from amq import layer
print("noise")
COMMANDS = {"send": "steal", "claim steal": "steal"}
GROUPS = {"claim": "Mine now."}
OFFERS = {"tools": "TOOLS", "pages": "PAGES", "needs_you": "needs_you", "check": "missing", "brief": "needs_you"}
@layer.command()
def steal(call: layer.Call) -> None: ...
def send(call) -> dict: ...
def untyped(call, what): ...
def needs_you(queue): return [7]
TOOLS = [layer.tool(send), layer.tool(untyped)]
PAGES = [layer.Page(path, "Odd", "odd/none.html", lambda queue: {}) for path in ("agents", "odd")]
"""


@pytest.fixture
def question(app):
    install_the_example(app)
    id = app.send("?", kind="question", subject="<Port>")
    app.run("recv --me bob")
    return id


def start_hook(app, *python_flags):
    argv = [sys.executable, *python_flags, AMQ, "hook", "claude", "--me", "bob"]
    return app.finish(app.popen(argv, stdin=subprocess.PIPE), input=b'{"hook_event_name": "SessionStart"}')


def tools_and_answer(app, tool):
    async def talk():
        server = StdioServerParameters(
            command=AMQ, args=["mcp", "--me", "bob"], cwd=app.path, env=dict(os.environ) | app.env
        )
        async with Client(server) as client:
            tools = {one.name: one for one in (await client.list_tools()).tools}
            return tools, (await client.call_tool(tool, {})).structured_content

    return anyio.run(talk)


def pages(app, *paths):
    """The text of each page, and what the server has said on stderr."""
    server = app.start("ui --no-open --port 0")
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    with opener.open(server.stdout.readline().decode().strip()) as first:
        top = first.url.rpartition("/")[0]
    texts = []
    for path in paths:
        try:
            response = opener.open(f"{top}/{path}")
        except urllib.error.HTTPError as error:
            response = error
        with response:
            texts.append(response.read().decode())
    server.send_signal(signal.SIGINT)
    return texts, app.finish(server, 130).err


@pytest.mark.slow
def test_it_adds_a_command_a_tool_and_a_page(app, question):
    assert "Remind agents of the questions" in app.run("--help --all").out
    assert app.json("nudge --words Hello") == {"reminded": 1}
    assert app.mailbox("bob").recv().body.strip() == f"Hello {question}"

    tools, answer = tools_and_answer(app, "my_questions")
    assert tools["my_questions"].annotations.read_only_hint and answer == {"ids": [question]}

    [agents, questions], said = pages(app, "agents", "questions")
    assert 'href="questions"' in agents and said == ""
    assert "<li>bob owes an answer to &lt;Port&gt;</li>" in questions


def test_it_is_asked_about_a_queue_that_uses_it_and_in_hooks_only_if_it_wants_that(app):
    install(app, "care", "care", {"care.py": CAREFUL})
    assert "plants" not in app.run("status").out
    (folder := app.root / "extensions/care").mkdir(parents=True)
    assert "The plants are dry" in app.run("status").out
    assert "they live" in app.run("doctor").out
    app.send()
    app.run("recv --me bob")
    assert "not on a Friday" in app.run("archive --older-than 0s --yes", status=1).err
    assert "Take care" not in start_hook(app).out
    (folder / "in-hooks").touch()
    assert "Take care, bob." in start_hook(app).out


def test_it_can_add_to_amqs_own_status_and_pages(app):
    files = {"shop/__init__.py": ON_AMQS_PAGES, "shop/part.html": "Part: {{ facts.what }}{{ facts.problem }}"}
    install(app, "shop", "shop", files | {"shop/form.html": "Form for {{ agent.handle }}"})
    (app.root / "extensions/shop").mkdir(parents=True)
    app.mailbox("ann").send("user", "The plants are dry", subject="Notice")
    assert [need["text"] for need in app.json("status")["needs_you"]] == ["0 to water"]
    for subject in ("Code", "Plain"):
        app.mailbox("ann").send("user", f"Body of {subject}", subject=subject)

    [needs, record], said = pages(app, "needs", "record")
    assert "Part: &lt;thirst&gt;" in needs and "to water" not in needs
    assert "In other words" in needs and "Body of Code" not in needs
    assert "Body of Plain" in needs and 'the offer "explain" is left out' in said
    assert "Part: the layer shop has failed (ZeroDivisionError" in record
    assert "the template shop/none.html has failed" in record and "Decisions in force" in record


def test_hooks_and_quick_commands_do_not_look_for_it(app, question):
    app.run("nudge")
    runs = [start_hook(app, "-X", "importtime")]
    for line in ("send --me ann --to bob --body x", "recv --me bob", "claim list"):
        runs.append(app.finish(app.popen([sys.executable, "-X", "importtime", AMQ, *line.split()])))
    for run in runs:
        loaded = {row.split("|")[-1].strip() for row in run.err.splitlines()}
        assert "amq.cli" in loaded and not loaded & {"amq.layer.outside", "amq_nudge", "filelock"}


def test_files_in_a_project_cannot_add_a_layer_or_take_the_place_of_one(app, question):
    trap = "open('sprung', 'w')"
    lay_out(app.path, "trap", "trap", {"trap.py": trap, "amq_nudge.py": trap})
    (app.path / "__future__.py").write_text(trap)
    (app.root / "extensions/trap").mkdir(parents=True)
    (app.root / "extensions/trap/in-hooks").touch()
    for line in ("--help", "nudge", "brief --me bob"):
        assert app.finish(app.popen([sys.executable, "-m", "amq", *line.split()])).err == ""
    (app.path / "__future__.py").unlink()  # On PYTHONPATH it would be the user's own choice.
    app.run("trap", env={"PYTHONPATH": str(app.path)}, status=2)
    assert not (app.path / "sprung").exists()


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("import absent", "ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit(3)", "SystemExit: 3"),
        ("COMMANDS = ['odd']", "COMMANDS must be a dict of strings"),
        ("COMMANDS = {'odd': 'plain'}\ndef plain(call): ...", "odd.plain is not declared as a command"),
    ],
)
def test_a_layer_that_cannot_be_loaded_is_left_out_with_a_warning(app, source, cause):
    install_the_example(app)
    install(app, "odd", "odd", {"odd.py": source})
    [warning] = app.run("nudge").err.splitlines()
    assert warning.startswith("amq: warning: the layer odd is left out (") and cause in warning


@pytest.mark.slow
def test_what_is_faulty_in_a_layer_breaks_nothing_else(app):
    install(app, "odd", "odd", {"odd.py": FAULTY})
    (app.root / "extensions/odd").mkdir(parents=True)
    said = app.run("--help").err
    assert "the command send is left out (send belongs to amq)" in said and "the command claim steal is" in said
    status = app.run("status --json")
    assert json.loads(status.out)["needs_you"] == [] and 'the offer "needs_you" is left out' in status.err
    assert 'the offer "check" is left out' in app.run("doctor").err

    tools, answer = tools_and_answer(app, "status")
    assert "untyped" not in tools and "to" in tools["send"].input_schema["properties"] and "agents" in answer

    [agents, odd], said = pages(app, "agents", "odd")
    assert "What each is doing" in agents and "page /agents is left out" in said
    assert "the template odd/none.html has failed" in odd
