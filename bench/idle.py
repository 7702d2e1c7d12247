"""The processor time of an idle team of six, with alerts on. It needs tmux, and the extra `mcp`.

The hosts are stand-ins, since their own time is not amq's. Each runs all that Claude Code would: amq's MCP server and
the hook that waits for mail, beside the waker of `amq launch`. With an argument, this file is that stand-in.
"""

from __future__ import annotations

import json
import os
import shlex
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
import psutil

AGENTS = 6
TARGET = 1.0  # Per cent of a core, for each agent.
SECONDS = 60
AMQ = Path(sys.executable).with_name("amq")


def be_the_host(arguments: list[str]) -> None:
    if arguments[:1] in (["--version"], ["--help"]):
        return print("2.1.0 --session-id --resume")
    os.environ["CLAUDECODE"] = "1"
    quiet = {"stdin": subprocess.PIPE, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    event = json.dumps({"hook_event_name": "SessionStart", "session_id": f"idle-{os.getpid()}"}).encode()
    server = subprocess.Popen([AMQ, "mcp", "--host", "claude"], **quiet)
    subprocess.run([AMQ, "hook", "claude"], input=event, stdout=subprocess.DEVNULL, check=True)
    hook = subprocess.Popen([AMQ, "hook", "claude", "--rewake"], **quiet)
    hook.stdin.write(event)
    hook.stdin.close()
    print("> ", end="", flush=True)
    server.wait()


def _part(process: psutil.Process) -> str:
    words = process.cmdline()
    titles = {"__agent": "Wakers", "mcp": "MCP servers", "--rewake": "Hooks", "amq.cli.alert_watcher": "Alerts"}
    return next((title for word, title in titles.items() if word in words), "tmux and the stand-ins")


def _seconds(processes: list[psutil.Process]) -> dict[str, float]:
    """By part. It includes the programs that each has run, such as tmux to read a screen."""
    seconds: dict[str, float] = {}
    for process in processes:
        seconds[_part(process)] = seconds.get(_part(process), 0) + sum(process.cpu_times()[:4])
    return seconds


def _lasting(server: psutil.Process) -> list[psutil.Process]:
    """tmux and all that stays running below it, once every agent's parts have started."""
    for _ in range(60):
        before = server.children(recursive=True)
        time.sleep(5)
        processes = [server, *(process for process in before if process.is_running())]
        parts = list(map(_part, processes))
        if parts.count("Alerts") == 1 and parts.count("Hooks") == parts.count("MCP servers") == AGENTS:
            time.sleep(15)  # The servers are still importing.
            return processes
    raise AssertionError(f"the team has not started: {parts}")


def measure(home: Path, sockets: str) -> dict[str, float]:
    """Per cent of a core, by part."""
    project, host = home / "app", home / "bin/claude"
    for folder in (project, host.parent):
        folder.mkdir(parents=True)
    host.write_text(f'#!/bin/sh\nexec {shlex.join([sys.executable, os.path.abspath(__file__), "host"])} "$@"\n')
    host.chmod(0o755)
    path = os.pathsep.join((str(host.parent), str(AMQ.parent), os.environ["PATH"]))
    env = harness.environment(home) | {"PATH": path, "TMUX_TMPDIR": sockets, "TERM": "xterm"}

    def run(*argv: str | Path, check: bool = True) -> str:
        quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE}
        return subprocess.run(argv, cwd=project, env=env, check=check, text=True, **quiet).stdout

    run(AMQ, "setup", "-y", "--install", "--agents", ",".join(f"agent{number}=claude" for number in range(AGENTS)))
    run(AMQ, "notify", "--", "tee", "-a", "alerts")
    digest = json.loads(run(AMQ, "launch", "--launcher", "commands", "--json", check=False))["semantic_digest"]
    try:
        run(AMQ, "launch", "--approve", digest)
        [socket] = Path(sockets).glob("*/*")
        processes = _lasting(psutil.Process(int(run("tmux", "-S", socket, "display-message", "-p", "#{pid}"))))
        before = _seconds(processes)
        time.sleep(SECONDS)
        after = _seconds(processes)
        states = [agent["state"] for agent in json.loads(run(AMQ, "status", "--json"))["agents"]]
        assert states.count("idle") == AGENTS, states
        return {part: 100 * (after[part] - before[part]) / SECONDS for part in sorted(after)}
    finally:
        run(AMQ, "notify", "--off")
        run(AMQ, "stop", check=False)


def run(scratch: Path) -> None:
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # A socket's path must be short.
        shares = measure(scratch / "idle", sockets)
    print("| An idle team of six | Of a core, for each agent | Target |\n|---|---|---|")
    for part, share in shares.items():
        print(f"| {part} | {share / AGENTS:.2f}% | |")
    total = sum(shares.values()) / AGENTS
    print(f"| In all | {total:.2f}% | {TARGET:.0f}%{' **missed**' if total >= TARGET else ''} |", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        be_the_host(sys.argv[2:])
    else:
        with tempfile.TemporaryDirectory() as directory:
            run(Path(directory))
