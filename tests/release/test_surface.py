"""Whatever a program could use in the last release is still there. Each test runs the release itself to find out."""

import hashlib
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import AMQ, REPO, Project

from amq.mcp import server as mcp_server

pytestmark = pytest.mark.slow


def flags_by_command(top):
    """From the reference page, which a test of each version holds to its commands."""
    page = next((top / "docs").rglob("commands.md")).read_text(encoding="utf-8")
    sections = re.findall(r"^## ([a-z].+)\n((?:(?!## ).*\n)*)", page, re.MULTILINE)
    rows = r"^\| `([^`]+)` \||^Common flags: (.*)"
    return {
        name: {word for own, common in re.findall(rows, body, re.M) for word in [own, *re.findall("`(.*?)`", common)]}
        for name, body in sections
    }


def test_every_command_keeps_its_flags(release):
    then, now = flags_by_command(release), flags_by_command(REPO)
    assert len(then) > 80 and "--me" in then["send"]
    assert {name: lost for name in then if (lost := then[name] - now.get(name, set()))} == {}


def keys(value, path=""):
    """Each place in a JSON value, with the type that is there."""
    if isinstance(value, dict):
        inner = (keys(item, f"{path}.{key}") for key, item in value.items())
    else:
        inner = (keys(item, f"{path}[]") for item in (value if isinstance(value, list) else ()))
    return {f"{path}: {type(value).__name__}"}.union(*inner)


def outcomes(program, top):
    lines = [line for line in Path(__file__).with_name("calls.txt").read_text().splitlines() if line[0] != "#"]
    with Project(top / "app") as app, Project(top / "infra") as infra:
        infra.init("dave")
        app.sh("git init -q; printf old > f; printf new > new; mkdir .claude")  # A host in use gives doctor a finding.
        found, id, digest = [], "", f"sha256:{hashlib.sha256(b'old').hexdigest()}"
        for line in lines:
            words = line.replace("{id}", id).replace("{digest}", digest).split()
            result = app.finish(app.popen([program, *words]), None)
            printed = result.json if "--json" in words else None
            id = printed["id"] if words[0] == "send" and printed else id
            found.append((line, result.status, keys(printed)))
        return found


def test_every_call_keeps_its_exit_status_and_its_json_keys(release, home):
    then, now = outcomes(release / "bin/amq", home / "then"), outcomes(AMQ, home / "now")
    assert {status for _, status, _ in then} == {0, 1, 2, 3, 4}
    assert sum(status == 0 for _, status, _ in then) > 85
    for (line, old_status, old_keys), (_, status, new_keys) in zip(then, now, strict=True):
        assert (line, status, old_keys - new_keys) == (line, old_status, set())


def tools(program, app):
    server = app.popen([program, "mcp", "--me", "ann"], stdin=subprocess.PIPE)
    hello = {"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}}
    for id, (method, params) in enumerate([("initialize", hello), ("tools/list", {})]):
        server.stdin.write(
            json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}).encode() + b"\n"
        )
        server.stdin.flush()
        answer = json.loads(server.stdout.readline())
    return {tool["name"]: tool for tool in answer["result"]["tools"]}


def test_every_mcp_tool_keeps_its_arguments_and_results(release, app):
    then, now = tools(release / "bin/amq", app), tools(AMQ, app)
    assert len(then) == 14
    functions = {function.__name__: inspect.signature(function) for function, _ in mcp_server._all_tools()}
    for name, old in then.items():
        arguments, old_arguments = now[name]["inputSchema"], old["inputSchema"]
        assert set(arguments.get("required", ())) <= set(old_arguments.get("required", ())), name
        for argument, schema in old_arguments["properties"].items():
            kept = arguments["properties"][argument]
            # An empty default is no longer listed, so it is read from the tool's function.
            unsaid = functions[name].parameters[argument].default
            unsaid = None if unsaid is inspect.Parameter.empty else unsaid
            assert (kept.get("type"), kept.get("default", unsaid)) == (schema.get("type"), schema.get("default")), name
            assert set(schema.get("enum", ())) - {""} <= set(kept.get("enum", ())), name
        assert old["outputSchema"]["properties"].keys() <= now[name]["outputSchema"]["properties"].keys(), name


_DESCRIBE = """
import inspect, json, sys, typing
sys.path.insert(0, sys.argv[1])
import amq, amq.layer, amq.layers.audit

def options(method):
    return typing.get_args(typing.get_type_hints(method)["options"])[0].__optional_keys__

def describe(name, value):
    if inspect.isclass(value):
        found[name] = [base.__name__ for base in value.__mro__ if base.__name__ in amq.__all__]
        for member, inner in inspect.getmembers(value):
            is_made_by_users = name.split(".")[-1] in ("Mailbox", "Queue", "Emitter", "AmqError")
            if member[0] != "_" or (member == "__init__" and is_made_by_users):
                describe(f"{name}.{member}", inner)
    elif inspect.isfunction(value):
        found[name] = [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(value).parameters.values()]
    else:
        found[name] = [value] if isinstance(value, str | int) else []

found = {}
for module in (amq, amq.layer, amq.layers.audit):
    for name in module.__all__:
        describe(f"{module.__name__}.{name}", getattr(module, name))
describe("StandIn", type(amq.layer.Queue().stand_in("far")))
found |= {f"option {key}": [] for key in options(amq.Mailbox.send)}
found |= {f"reply option {key}": [] for key in options(amq.Mailbox.reply)}
sent = amq.Mailbox("ann").send("bob", "hello")
for value in (sent, amq.Mailbox("bob").recv()):
    found |= {f"a {type(value).__name__}'s {name}": [] for name in dir(value) if name[0] != "_"}
print(json.dumps(found))
"""


def test_every_public_name_keeps_its_signature(release, app):
    then, now = (app.finish(app.popen([sys.executable, "-c", _DESCRIBE, top])).json for top in (release, REPO))
    assert len(then) > 100
    for name, old in then.items():
        assert [item for item in now[name] if item in old] == old, name
        added = [item for item in now[name] if item not in old and isinstance(item, list)]
        assert all(kind == "VAR_KEYWORD" or (kind == "KEYWORD_ONLY" and "_empty" not in d) for _, kind, d in added), (
            name
        )
