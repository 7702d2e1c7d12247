"""What a committed plan may ask for. It comes with a clone, so little is allowed; consent guards the rest."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator

from amq import layer
from amq.layers.team.launch.fields import quoted
from amq.layers.team.launch.plan import PlannedAgent, TeamPlan, has_controls
from amq.layers.team.paths import is_within

_WORD = r"[A-Za-z0-9_.@+:][A-Za-z0-9_.@+:-]{0,127}"
_VARIABLES = dict.fromkeys(("TERM", "COLORTERM", "LANG", "LC_ALL"), _WORD) | {"NO_COLOR": "1|true"}
_LONGEST_PROMPT = 100_000  # Bytes. Linux takes no argument of 128 KiB.

_Refusals = Iterator[tuple[str, str]]  # A key, and its problem.


def lies_in(path: str, project: str) -> bool:
    """Whether a program, or the link that leads to it, could have come with the project."""
    return is_within(path, project) or is_within(os.path.dirname(path), project)


def directory_of(agent: PlannedAgent, project: str) -> str:
    return os.path.realpath(os.path.join(project, os.path.expanduser(agent.cwd)))


def _arguments(agent: PlannedAgent, host: layer.Host) -> _Refusals:
    own = f"pass it yourself, as in `amq launch --arg {agent.handle}=WORD`"
    rest = list(enumerate(agent.command[1:], start=1))
    rest.reverse()  # So that `pop` gives the next one.
    seen = set()
    while rest:
        index, word = rest.pop()
        flag, equals, value = word.partition("=") if word.startswith("--") else (word, "", "")
        pattern = host.pattern_of(flag)
        is_switch = pattern == ""
        takes_the_next = not equals and not is_switch and rest and not rest[-1][1].startswith("-")
        value = rest.pop()[1] if takes_the_next else value
        if pattern is None:
            yield f"command[{index}]", f"a plan may not give {host.name} {quoted(word)}; take it out, and {own}"
        elif is_switch and equals:
            yield f"command[{index}]", f"{flag} takes no value; take out the = and what follows it"
        elif flag in seen and flag not in host.repeatable_flags:
            yield f"command[{index}]", f"{flag} is there twice; keep one"
        elif host.reaches_outside_project(flag, value):
            yield f"command[{index}]", f"a plan may not allow a path outside the project; take it out, and {own}"
        elif not re.fullmatch(pattern, value, re.ASCII):
            step = f"use {pattern.replace('|', ', ')}" if re.fullmatch(r"[\w|=()-]+", pattern) else "correct it"
            yield f"command[{index}]", f"a plan may not set {flag} to {quoted(value)}; {step}, or {own}"
        seen.add(flag)


def _surroundings(agent: PlannedAgent, project: str) -> _Refusals:
    for name, value in agent.env.items():
        if name not in _VARIABLES:
            yield "env", f"a plan may not set {quoted(name)}; it may set {', '.join(_VARIABLES)}"
        elif not (isinstance(value, str) and re.fullmatch(_VARIABLES[name], value)):
            yield f"env.{name}", 'it must be "1" or "true"' if name == "NO_COLOR" else "it must be one word of text"
    if has_controls(agent.cwd) or not os.path.isdir(directory := directory_of(agent, project)):
        yield "cwd", f"{quoted(agent.cwd)} is not a directory; create it, or correct the path"
    elif not is_within(directory, project):
        yield "cwd", f"{quoted(agent.cwd)} lies outside the project; name a directory in it"
    elif is_within(directory, f"{project}/.git"):  # An agent may write where it works, and Git runs what is there.
        yield "cwd", f"{quoted(agent.cwd)} is Git's own directory; name another"


def _wrapper(agent: PlannedAgent, project: str) -> _Refusals:
    if any(map(has_controls, agent.wrapper)):
        yield "wrapper", "it has a control character; take that out"
    elif not (os.path.isfile(path := agent.wrapper[0]) and os.access(path, os.X_OK)):
        yield "wrapper.executable", f"{quoted(path)} is not an executable file; install it, or correct the path"
    elif lies_in(path, project):
        yield "wrapper.executable", f"{quoted(path)} lies in the project; use a program from outside it"


def _prompt(agent: PlannedAgent) -> _Refusals:
    data = agent.prompt.encode(errors="replace")
    if agent.prompt.startswith("-") or has_controls(agent.prompt) or len(data) > _LONGEST_PROMPT:
        yield "initial_input.value", f"it must be one line of at most {_LONGEST_PROMPT:,} bytes, with no leading -"
    elif agent.prompt_digest != (digest := f"sha256:{hashlib.sha256(data).hexdigest()}"):
        yield "initial_input.sha256", f"it does not match the value; if that is as you want it, write {digest}"


def refusals(agent: PlannedAgent, project: str) -> list[str]:
    """Why this agent may not be started as the plan has it. Each reason begins with its place in the plan."""
    reasons: list[tuple[str, str]] = []
    if agent.command and (host := agent.host):
        if agent.command[0] not in host.programs:
            reasons.append(("command[0]", f"it must be {' or '.join(host.programs)}, as the adapter says"))
        reasons += _arguments(agent, host)
    reasons += _surroundings(agent, project)
    if any(agent.wrapper[:1]):
        reasons += _wrapper(agent, project)
    if agent.prompt:
        reasons += _prompt(agent)
    return [f"{agent.place}.{key}: {problem}" for key, problem in reasons]


def host_names() -> str:
    return ", ".join(host.name for host in layer.hosts())


def unknown_host(agent: PlannedAgent) -> str:
    return f"{agent.place}: {quoted(agent.adapter)} is not a host that amq knows; use {host_names()}"


def problems(plan: TeamPlan) -> list[str]:
    """All that is wrong with a plan."""
    reasons = list(plan.problems)
    for agent in plan.agents:
        if agent.adapter and not agent.host:
            reasons.append(unknown_host(agent))
        reasons += refusals(agent, plan.project)
    return reasons
