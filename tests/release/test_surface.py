"""Whatever a program could use in the last release is still there. Each test runs the release itself to find out."""

import hashlib
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import AMQ, REPO

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent

# What the changelog lists as changed since the release: the call, its exit status then and now, and the reason.
CHANGED_CALLS = {
    "send --me alice --to zed --body stranger --json": (0, 3, "nobody would read mail to an unknown recipient"),
    "send --me alice --to robret --body typo --strict": (3, 1, "--strict treats all unknown recipients alike"),
    "send --me alcie --to robert --body typo --json": (0, 3, "replies to a mistyped sender would go astray"),
    "archive --older-than 0s": (0, 1, "nobody answered its question, so nothing was archived"),
    "receipts list --me robert --root nowhere --json": (0, 3, "an empty list hid that there is no queue"),
    "audit record --type financial.payment.initiate --risk medium --json": (0, 2, "a risk cannot be lowered"),
}
# Programs branch on the values of these keys, so the values must stay too.
WORDS = {"code", "request", "problem", "state", "outcome", "stage", "kind", "status", "event", "action", "root_source"}


def flags_by_command(top):
    """From the reference page, which a test of each version holds to its commands."""
    page = (top / "docs/reference/commands.md").read_text(encoding="utf-8")
    sections = re.findall(r"^## ([a-z].+)\n((?:(?!## ).*\n)*)", page, re.MULTILINE)
    rows = r"^\| `([^`]+)` \||^Common flags: (.*)"
    return {
        name: {word for own, common in re.findall(rows, body, re.M) for word in [own, *re.findall("`(.*?)`", common)]}
        for name, body in sections
    }


def test_every_command_keeps_its_flags(release):
    then, now = flags_by_command(release), flags_by_command(REPO)
    assert len(then) > 90 and "--me" in then["send"]
    # A common flag is listed without its value. It may have gained a description of its own.
    now = {name: flags | {flag.split()[0] for flag in flags if flag} for name, flags in now.items()}
    assert {name: lost for name in then if (lost := then[name] - now.get(name, set()))} == {}


def shape(value, path=""):
    """Each place in a JSON value, with the type that is there or, for one of `WORDS`, the word."""
    places = {f"{path}: {type(value).__name__}"}
    if isinstance(value, dict):
        for key, item in value.items():
            places |= shape(item, f"{path}.{key}")
            if key in WORDS and isinstance(item, str) and re.fullmatch("[a-z_]+", item):
                places.add(f"{path}.{key} = {item}")
    elif isinstance(value, list):
        for item in value:
            places |= shape(item, f"{path}[]")
    return places


def json_values(text):
    """Most commands print one value, and those that stream print several."""
    values, rest = [], text.strip()
    while rest:
        value, end = json.JSONDecoder().raw_decode(rest)
        values.append(value)
        rest = rest[end:].lstrip()
    return values


def scripts():
    """The lines of calls.txt, by the name in brackets above them."""
    by_name = {}
    for line in (HERE / "calls.txt").read_text().splitlines():
        if line.startswith("["):
            lines = by_name[line.strip("[]")] = []
        elif line and not line.startswith("#"):
            lines.append(line)
    return by_name


def outcomes(app, lines, no_pauses):
    """For each call: its line, its exit status and the shape of what it printed.

    `no_pauses` has the flags with which a worker tries a failed job again at once.
    """
    results = []
    known = {"{digest}": f"sha256:{hashlib.sha256(b'old').hexdigest()}"}
    for line in lines:
        if line.startswith("$"):
            app.sh(line.removeprefix("$"))
            continue
        words = [known.get(word, word) for word in line.replace("{no-pauses}", no_pauses).split()]
        result = app.run("", *words, status=None)
        printed = json_values(result.out) if "--json" in words else []
        if words[0] == "send" and result.status == 0 and printed:
            known["{id}"] = printed[0]["id"]
        if words[0] == "forward" and result.status == 0:
            known["{forward}"] = printed[0]["id"]
        if words[0] == "launch" and printed:
            known["{plan}"] = printed[0].get("semantic_digest", "")
        results.append((line, result.status, shape(printed)))
    return results


@pytest.mark.parametrize("script", scripts())
def test_every_call_keeps_its_exit_status_and_its_json(release, machine, script):
    lines = scripts()[script]
    then, now = outcomes(machine(release / "bin/amq"), lines, ""), outcomes(machine(AMQ), lines, "--backoff 1ms")
    assert sum(status == 0 for _, status, _ in then) > len(then) * 0.6  # Calls that all fail alike would prove nothing.
    broken = []
    for (line, old_status, old_shape), (_, status, new_shape) in zip(then, now, strict=True):
        if line in CHANGED_CALLS:
            assert (old_status, status) == CHANGED_CALLS[line][:2], line
        elif status != old_status or old_shape - new_shape:
            broken.append(f"{line}: exit {old_status}, now {status}; lost {sorted(old_shape - new_shape)}")
    assert not broken, "\n".join(broken)


class McpClient:
    def __init__(self, app, me):
        self._server = app.start(f"mcp --me {me}", stdin=subprocess.PIPE)
        self._requests = 0
        client = {"name": "test", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)

    def request(self, method, **params):
        self._requests += 1
        request = {"jsonrpc": "2.0", "id": self._requests, "method": method, "params": params}
        self._server.stdin.write(json.dumps(request).encode() + b"\n")
        self._server.stdin.flush()
        return json.loads(self._server.stdout.readline())["result"]


def use_every_tool(app):
    """The tools as they are listed, and for each call the tool's name and its result."""
    app.run("init --agents ann,bob,cy")
    app.run("effect init --approver cy --me cy")
    app.run("effect target add guarded f --me cy")
    client, results = McpClient(app, "ann"), []

    def call(tool, **arguments):
        result = client.request("tools/call", name=tool, arguments=arguments)
        assert not result.get("isError"), (tool, result)
        results.append((tool, result["structuredContent"]))
        return result["structuredContent"]

    def incoming(flags=""):
        return app.json(f"send --me bob --to ann --body port? --request {flags}")["id"]

    sent = call("send", to=["bob"], body="hello", subject="s", kind="question", attach=["f"], key="k", expires=3600)
    call("status", id=sent["id"])
    call("cancel", id=sent["id"], reason="solved")
    asked = call("ask", to=["bob"], body="port?", timeout=0)
    app.run(f"reply {asked['id']} 8443 --me bob")
    call("ask", resume="last")
    call("status", id=asked["id"])
    first = incoming("--attach f")
    call("brief")
    call("status")
    call("recv", lease=300)
    call("attachment", id=first)
    call("renew", id=first)
    call("reply", id=first, body="started", outcome="progress")
    call("ack", id=first, outcome="retry")
    call("recv", lease=300, sender="bob")
    call("reply", id=first, body="8443")
    call("forward", id=incoming(), to="cy", body="yours")
    call("recv", id=first)
    call("thread", id=sent["thread"])
    call("search", query="port")
    call("who")
    call("peer_decide", statement="usd", why="law", about="f")
    call("peer_claim", resource="f", intent="edit")
    call("peer_decisions", about="f")
    call("peer_claim", action="release")
    call("effect_propose", target="guarded", content="new", pre=f"sha256:{hashlib.sha256(b'old').hexdigest()}")
    call("effect_status")
    return {tool["name"]: tool for tool in client.request("tools/list")["tools"]}, results


def test_every_mcp_tool_keeps_its_arguments_and_results(release, machine):
    (old_tools, old_results), (tools, results) = map(use_every_tool, (machine(release / "bin/amq"), machine(AMQ)))
    assert len(old_tools) == 19 and {name for name, _ in old_results} == old_tools.keys()
    for name, old in old_tools.items():
        arguments, old_arguments = tools[name]["inputSchema"], old["inputSchema"]
        assert set(arguments.get("required", ())) <= set(old_arguments.get("required", ())), name
        for argument, schema in old_arguments["properties"].items():
            kept = arguments["properties"][argument]
            assert (kept.get("type"), kept.get("default")) == (schema.get("type"), schema.get("default")), name
            assert set(schema.get("enum", ())) <= set(kept.get("enum", ())), name
        assert old["outputSchema"]["properties"].keys() <= tools[name]["outputSchema"]["properties"].keys(), name
        assert old["annotations"] == tools[name]["annotations"], name
    for (name, old), (_, new) in zip(old_results, results, strict=True):
        assert (name, shape(old) - shape(new)) == (name, set())


def test_every_public_name_keeps_its_signature_and_its_results(release, machine):
    def describe(top):
        app = machine(AMQ)
        app.run("init --agents ann,bob,cy")
        app.run("audit init")
        return app.finish(app.popen([sys.executable, HERE / "describe_library.py", top])).json

    then, now = describe(release), describe(REPO)
    assert len(then["names"]) > 200 and len(then["results"]) > 30
    for name, old in then["names"].items():
        assert [item for item in now["names"][name] if item in old] == old, name
        for _, kind, default in (item for item in now["names"][name] if item not in old and isinstance(item, list)):
            assert kind == "VAR_KEYWORD" or (kind == "KEYWORD_ONLY" and "_empty" not in default), name
    assert shape(then["results"]) - shape(now["results"]) == set()
