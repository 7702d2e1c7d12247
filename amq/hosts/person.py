"""Whether a call is the person's, and not an agent's or a job's.

This keeps an agent from acting as the person by asking amq to. It cannot stop a program that has all of the user's
rights and means to deceive. What holds against an agent in a sandbox is that it cannot write the state folder.
"""

from __future__ import annotations

import os

from amq import hosts
from amq.base import process, state_folder
from amq.hosts import identity

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping

_PROGRAMS = [host.program for host in hosts.LIST]
_INTERPRETERS = ("node", "bun")


def sign_of_an_agent() -> str:
    """Why this process is taken for an agent's or a job's, in a few words. "" if it is the person's."""
    if name := _marking_variable(os.environ):
        return f"{name} is set"
    return _sign_among(process.ancestors(), os.getpid())


def sign_in_process(pid: int) -> str:
    """The same for another process, such as one that has connected to a socket. "" if it cannot be seen from here."""
    lineage: list[process.Process] = []
    while another := process.find(lineage[-1].parent if lineage else pid):
        lineage.append(another)
    return _sign_among(lineage, pid)


def _sign_among(ancestors: Iterable[process.Process], pid: int) -> str:
    recorded = {(agent.pid, agent.started): agent for agent in identity.records().values()}
    for ancestor in ancestors:
        variables = process.environment(ancestor.pid)
        if _is_apart_from(variables.get("HOME", "")):
            continue
        if name := _marking_variable(variables):
            return f"it runs under process {ancestor.pid}, which has {name} set"
        if program := _host_program(ancestor):
            return f"it runs under {program}, process {ancestor.pid}"
        agent = recorded.get((ancestor.pid, ancestor.started))
        if agent and not _provides_the_terminal(ancestor, pid):
            return f"it runs under the agent {agent.handle}, process {ancestor.pid}"
    return ""


def _marking_variable(variables: Mapping[str, str]) -> str:
    """The first of those that a host or amq sets for an agent or a job. Not AM_ME, which a person may set too."""
    return next((name for name in (*hosts.all_variables(), identity.JOB, identity.SEAT) if variables.get(name)), "")


def _is_apart_from(their_home: str) -> bool:
    """Whether this process has a scratch HOME, which is neither that one nor the account's.

    A test suite gives one to what it runs, whoever has started the suite. Nothing that is recorded there counts
    outside it, and it has none of the person's screens or settings.
    """
    if not (their_home and os.environ.get("HOME")):
        return False
    others = (state_folder.path(home=home) for home in (their_home, state_folder.account_home()) if home)
    return os.path.realpath(state_folder.path()) not in map(os.path.realpath, others)


def _host_program(candidate: process.Process) -> str:
    """The host that a process is, or "". A shell that runs one command leaves no process between the host and it."""
    words = [os.path.basename(word) for word in process.command_line(candidate.pid) if not word.startswith("-")]
    program = words[1:2] if words and words[0] in _INTERPRETERS else words[:1]
    return next((name for name in (candidate.name, *program) if name in _PROGRAMS), "")


def _provides_the_terminal(ancestor: process.Process, pid: int) -> bool:
    """Whether it is a terminal program, a tmux server or an editor, as far as can be told.

    Those get an agent's record by running `amq mcp`, or when the person tries that or a hook by hand.
    """
    return process.has_terminal(pid) and not process.has_terminal(ancestor.pid)
