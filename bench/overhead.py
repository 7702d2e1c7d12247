"""How many bytes `recv` and `thread` print around a short message, and how many the list of MCP tools takes."""

from __future__ import annotations

import json
import subprocess
from pathlib import Path

import harness

TARGET = 50
TOOLS_TARGET = 9000
ONE_LINE = "Which port does staging use?\n"
# For each row: the subject, the body, and more flags of `send`.
_MESSAGES = {
    "Plain mail": ("", ONE_LINE, []),
    "A request": ("", ONE_LINE, ["--request"]),
    "A request with a subject": ("Staging", ONE_LINE, ["--request"]),
    "Plain mail of three lines": ("", "Run this:\n    make test\nIt passes here.\n", []),
}


def _listed_tools(program: Path, project: Path, env: dict[str, str]) -> list[dict[str, object]]:
    hello = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "bench", "version": "1"}}
    command = [str(program), "mcp", "--me", "alice"]
    with subprocess.Popen(command, cwd=project, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdin and server.stdout
        for request in (
            {"id": 1, "method": "initialize", "params": hello},
            {"method": "notifications/initialized"},
            {"id": 2, "method": "tools/list"},
        ):
            server.stdin.write(json.dumps({"jsonrpc": "2.0"} | request).encode() + b"\n")
            server.stdin.flush()
            if "id" in request:
                answer = json.loads(server.stdout.readline())
        server.stdin.close()
    tools: list[dict[str, object]] = answer["result"]["tools"]
    return tools


def run(scratch: Path, program: Path) -> None:
    project = scratch / "overhead"
    project.mkdir()

    def amq(*words: str) -> bytes:
        env = harness.environment(scratch)
        done = subprocess.run([program, *words], cwd=project, env=env, capture_output=True, check=True)
        return done.stdout + done.stderr

    def row(title: str, in_recv: float, in_thread: float) -> None:
        missed = " **missed**" if max(in_recv, in_thread) > TARGET else ""
        print(f"| {title} | {in_recv:.0f} | {in_thread:.0f} | {TARGET}{missed} |", flush=True)

    amq("init", "--agents", "alice,bob")
    print("| Bytes added to | `recv` | `thread` | Target |\n|---|---|---|---|")
    for number, (title, (subject, body, flags)) in enumerate(_MESSAGES.items()):
        thread, written = f"topic-{number}", len(subject) + len(body)
        amq("send", "bob", body, "--me", "alice", "--subject", subject, "--thread", thread, *flags)
        row(title, len(amq("recv", "--me", "bob")) - written, len(amq("thread", thread)) - written)

    received, answer = 0, "8443\n"
    for _ in range(4):
        id = amq("send", "bob", ONE_LINE, "--me", "alice", "--request").split()[1].decode()
        received += len(amq("recv", "--me", "bob"))
        amq("reply", id, answer, "--me", "bob")
        received += len(amq("recv", "--me", "alice"))
    written = 4 * len(ONE_LINE + answer)
    row("Each of four requests and their answers", (received - written) / 8, (len(amq("thread", id)) - written) / 8)

    tools = _listed_tools(program, project, harness.environment(scratch))
    for_the_model = [{key: tool[key] for key in ("name", "description", "inputSchema")} for tool in tools]
    size, whole = (len(json.dumps(listed, separators=(",", ":"))) for listed in (for_the_model, tools))
    print(
        f"\nThe {len(tools)} MCP tools of a fresh install: {size:,} bytes of names, descriptions and input schemas "
        f"(target: under {TOOLS_TARGET:,}{', **missed**' if size >= TOOLS_TARGET else ''}); "
        f"{whole:,} with their output schemas and hints."
    )
