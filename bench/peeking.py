"""`peek` beside `status`, on six agents that run under `amq start` and have a morning's work behind them."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import termios
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import harness

import amq

AGENTS = [f"agent{number}" for number in range(6)]
FINISHED, OWED = 10, 2  # Requests of each agent.
# Fills its screen, and waits at a prompt. It is woken once, for the requests that it owes.
_AGENT = """
print("A line of its conversation, as long as such lines are.\\n" * 40)
while True:
    input("> ")
"""


def _work(project: Path, program: Path) -> None:
    harness.run([program, "init", "--root", ".agent-mail", "--agents", ",".join(AGENTS)], project)
    event = {"hook_event_name": "Stop", "session_id": "s", "last_assistant_message": "The work is done. " * 40}
    (project / "event").write_text(json.dumps(event))
    for index, handle in enumerate(AGENTS):
        harness.run([program, "hook", "claude", "--me", handle], project, project / "event")
        asker, agent = (amq.Mailbox(name, project / ".agent-mail") for name in (AGENTS[index - 1], handle))
        for number in range(FINISHED + OWED):
            request = asker.send(handle, "Please see to this", subject=f"Task {number}", kind="question")
            if number < FINISHED:
                agent.reply(request.id, "Done")
    for handle in AGENTS:
        harness.run([program, "drain", "--me", handle, "--limit", "0"], project)


@contextmanager
def _running(project: Path, program: Path, handle: str) -> Iterator[None]:
    master, terminal = os.openpty()
    termios.tcsetwinsize(master, (50, 120))
    argv = [program, "start", sys.executable, "--me", handle, "--", "-c", _AGENT]
    env = harness.environment(project.parent) | {"TERM": "xterm-256color"}
    with subprocess.Popen(argv, cwd=project, env=env, preexec_fn=lambda: os.login_tty(terminal)) as process:
        os.close(terminal)
        try:
            shown = b""
            while b"\n> " not in shown:
                shown += os.read(master, 1 << 16)
            yield
        finally:
            os.close(master)
            process.terminate()


def times(scratch: Path, program: Path) -> dict[str, dict[str, float]]:
    """For text and for JSON, the time of `peek` and then that of `status`."""
    (project := scratch / "peek").mkdir()
    _work(project, program)

    def job(*words: str) -> harness.Job:
        return lambda: harness.run([program, *words], project)

    with ExitStack() as team:
        for handle in AGENTS:
            team.enter_context(_running(project, program, handle))
        time.sleep(3)  # No cache trusts a file that has only just changed.
        peeked = subprocess.check_output([program, "peek", "--json"], cwd=project, env=harness.environment(scratch))
        agents = json.loads(peeked)["agents"]
        assert [(len(agent["finished"]), len(agent["owes"])) for agent in agents] == [(FINISHED, OWED)] * len(AGENTS)
        assert all(agent["screen"] and agent["said"] for agent in agents)
        return {
            f"`{' '.join(['peek', *flags])}` of six agents": harness.medians(
                {"`peek`": job("peek", *flags), "`status`": job("status", *flags)}, 41
            )
            for flags in ([], ["--json"])
        }
