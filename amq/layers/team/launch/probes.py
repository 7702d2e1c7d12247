"""Find a host's program, and ask it what it can do. Nothing else runs before the person has approved a plan."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from amq import layer
from amq.layers.team.launch.rules import lies_in

_PATIENCE = 120  # Hosts in Node take seconds, and far longer side by side on a machine that is just starting up.


@dataclass(frozen=True)
class Probe:
    problem: str = ""
    can_resume: bool = False


def locate(program: str) -> str:
    path = shutil.which(program)
    return os.path.abspath(path) if path else ""


def output_of(argv: Sequence[str], directory: str) -> str | None:
    """None if it fails. OpenCode prints its help on stderr."""
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    try:
        done = subprocess.run(argv, cwd=directory, timeout=_PATIENCE, check=True, **streams)  # type: ignore[call-overload]
    except (OSError, subprocess.SubprocessError):
        return None
    return str(done.stdout.decode(errors="replace"))


def _judge(host: layer.Host, path: str, version: str | None, usage: str | None) -> Probe:
    if not re.search(r"\d+\.\d+", version or ""):
        return Probe(f"`{path} --version` gives no version; check that it runs")
    can_resume = all(words in (usage or "") for words in host.can_resume_if)
    if not can_resume and os.path.basename(path) == host.ambiguous_program:
        return Probe(f"{path} is not {host.title}'s agent; name {host.program} instead")
    return Probe(can_resume=can_resume)


def probe(programs: dict[str, layer.Host]) -> dict[str, Probe]:
    """By path. They run outside the project, whose settings may name other programs."""
    home = os.path.expanduser("~")
    directory = home if os.path.isdir(home) else "/"
    with ThreadPoolExecutor(16) as pool:
        asked = {
            path: [pool.submit(output_of, [path, flag], directory) for flag in ("--version", "--help")]
            for path in programs
        }
    return {path: _judge(programs[path], path, *(one.result() for one in both)) for path, both in asked.items()}


def detect(hosts: Sequence[layer.Host], project: str) -> dict[str, str]:
    """For each of these hosts that works here, the name of its program."""
    paths = ((locate(program), host) for host in hosts for program in host.programs)
    hosts_by_path = {path: host for path, host in paths if path and not lies_in(path, project)}
    # If a host has several programs here, the last wins, as with Go AMQ.
    return {
        hosts_by_path[path].name: os.path.basename(path)
        for path, result in probe(hosts_by_path).items()
        if not result.problem
    }
