"""The peak memory of a worker whose agent, or command, writes without end. It needs the extra `acp`.

With an argument, this file is that agent, and the argument says what it writes.
"""

from __future__ import annotations

import itertools
import json
import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import harness

TARGET = 150  # Megabytes.
SECONDS = 15  # For each job, unless it meets one of the worker's limits first.
FLOODS = {
    "chunks": "Text, in chunks of 1 kB",
    "large": "Text, in chunks of 11 MiB",
    "line": "One line",
    "tools": "Tool calls",
    "plans": "Plans",
    "requests": "Requests for permission, whose answers it does not read",
    "stderr": "Its stderr",
}


def _write(**message: object) -> None:
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def _update(kind: str, **fields: object) -> None:
    _write(method="session/update", params={"sessionId": "s", "update": {"sessionUpdate": kind} | fields})


def _flood(kind: str) -> None:
    text = "x" * (11 << 20 if kind == "large" else 1000)
    for number in itertools.count():
        name = f"{number} {text}"
        if kind in ("chunks", "large"):
            _update("agent_message_chunk", content={"type": "text", "text": text})
        elif kind == "tools":
            _update("tool_call", toolCallId=name, title=name)
        elif kind == "plans":
            _update("plan", entries=[{"content": name, "status": "pending", "priority": "low"}])
        elif kind == "requests":
            options = [{"optionId": "no", "name": "No", "kind": "reject_once"}]
            call = {"sessionId": "s", "toolCall": {"toolCallId": name, "title": name}, "options": options}
            _write(id=number, method="session/request_permission", params=call)
        else:
            (sys.stdout if kind == "line" else sys.stderr).write(text)


def be_the_agent(kind: str) -> None:
    results = {"initialize": {"protocolVersion": 1}, "session/new": {"sessionId": "s"}}
    for request in map(json.loads, sys.stdin):
        if request["method"] == "session/prompt":
            _flood(kind)
        _write(id=request["id"], result=results[request["method"]])


def measure(project: Path, *runner: str) -> tuple[float, str]:
    """The worker's peak in megabytes, and how its first try of the job ended."""
    program = Path(sys.executable).with_name("amq")
    project.mkdir()
    harness.run([program, "init", "--agents", "ann,bob"], project)
    harness.run([program, "send", "bob", "Go on", "--me", "ann"], project)
    argv = [program, "worker", "--me", "bob", "--json", "--timeout", f"{SECONDS}s", "--backoff", "1h", *runner]
    with subprocess.Popen(argv, cwd=project, env=harness.environment(project.parent), stdout=subprocess.PIPE) as worker:
        assert worker.stdout
        ending = next(event for event in map(json.loads, worker.stdout) if event["event"] != "started")
        worker.terminate()
        peak = os.wait4(worker.pid, 0)[2].ru_maxrss  # Or the agent's, should that be higher.
        worker.returncode = 0
    assert ending["event"] == "failed", ending
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6, ending["detail"].split(": ")[1].partition(";")[0]


def run(scratch: Path) -> None:
    runners = {"A command's stdout": ("--", "yes")}
    for kind, title in FLOODS.items():
        runners[title] = ("--unconfined", "--agent", shlex.join([sys.executable, os.path.abspath(__file__), kind]))
    print("| Written without end | The worker's memory | Target | The job's end |\n|---|---|---|---|")
    for number, (title, runner) in enumerate(runners.items()):
        peak, ending = measure(scratch / f"flood-{number}", *runner)
        missed = " **missed**" if peak >= TARGET else ""
        print(f"| {title} | {peak:.0f} MB | {TARGET} MB{missed} | {ending} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        be_the_agent(sys.argv[1])
    else:
        with tempfile.TemporaryDirectory() as directory:
            run(Path(directory))
