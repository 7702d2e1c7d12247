"""The plan that `setup` would leave: the present one, with what the person has chosen."""

from __future__ import annotations

import copy
import re
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from amq import layer
from amq.layers.team import worktrees
from amq.layers.team.launch import plan, probes, rules
from amq.layers.team.launch.fields import quoted
from amq.layers.team.launch.plan import PlannedAgent, TeamPlan

_QUOTED = re.compile(r"""\\.|"(\\.|[^"\\])*"|'[^']*'""")
_FOR_A_SHELL = re.compile(r"[|&;<>$`\n]|(^|\s)~|^\w+=")  # Operators, expansions, and a variable before the program.


class Proposal:
    """Whatever is wrong is collected, so that it can all be reported at once."""

    def __init__(self, present: TeamPlan) -> None:
        self._present = present
        self.plan = copy.deepcopy(present)
        self.problems: list[str] = []
        self.is_misuse = False
        self._detected: dict[str, str] = {}
        self._probed: set[str] = set()

    def refuse(self, flag: str, problem: str, *, is_misuse: bool = False) -> None:
        if problem:
            self.problems.append(f"{flag}: {problem}")
            self.is_misuse |= is_misuse

    def _detect(self, wanted: Sequence[layer.Host]) -> None:
        self._detected |= probes.detect([host for host in wanted if host.name not in self._probed], self.plan.project)
        self._probed |= {host.name for host in wanted}

    def default_agents(self) -> list[str]:
        if self._present.agents:
            return [a.handle if a.handle == a.adapter else f"{a.handle}={a.adapter}" for a in self._present.agents]
        self._detect(layer.hosts())
        return [host.program for host in layer.hosts() if host.name in self._detected]

    def dropped_handles(self) -> list[str]:
        """The agents of the present plan that the proposed one lacks."""
        kept = {agent.handle for agent in self.plan.agents}
        return [agent.handle for agent in self._present.agents if agent.handle not in kept]

    def _kept(self, handle: str, host_word: str) -> PlannedAgent | None:
        """A handle keeps its whole entry, unless it is given another host."""
        same = (agent for agent in self._present.agents if agent.handle == handle)
        return next((agent for agent in same if not host_word or agent.host == layer.find_host(host_word)), None)

    def _new(self, handle: str, host_word: str) -> PlannedAgent | None:
        if not (host := layer.find_host(host_word or handle)):
            step = f"use one of {rules.host_names()}" if host_word else f"give it one, as in {handle}=claude"
            self.refuse("--agents", f"{quoted(host_word or handle)} is not a host; {step}", is_misuse=True)
        elif host.name not in self._detected:
            problem = f"{host.program} is not on PATH outside the project, or its --version fails; install it first"
            self.refuse("--agents", problem, is_misuse=True)
        else:
            return PlannedAgent(handle, [self._detected[host.name]], host.program)
        return None

    def choose_agents(self, words: Sequence[str]) -> None:
        """Each is HOST, HANDLE=HOST, or a handle that the plan has."""
        wanted: dict[str, str] = {}
        for handle, _, host_word in (word.partition("=") for word in words[: plan.MOST_AGENTS]):
            if problem := plan.handle_problem(handle):
                self.refuse("--agents", problem)
            elif wanted.setdefault(handle, host_word) != host_word:
                self.refuse("--agents", f"{handle} has two hosts; give each agent its own handle", is_misuse=True)
        if len(words) > plan.MOST_AGENTS:
            self.refuse("--agents", f"a team has at most {plan.MOST_AGENTS} agents; name fewer", is_misuse=True)
        new = (layer.find_host(word or handle) for handle, word in wanted.items() if not self._kept(handle, word))
        self._detect(list(filter(None, new)))
        chosen = (self._kept(handle, word) or self._new(handle, word) for handle, word in sorted(wanted.items()))
        self.plan.agents = copy.deepcopy(list(filter(None, chosen)))
        self._assign_files()

    def _assign_files(self) -> None:
        """Go AMQ refuses a plan with a host that it does not know, and one with no agent."""
        for agent in self.plan.agents:
            agent.file = plan.FILE if agent.host and agent.host.is_known_to_go else plan.TEAM_FILE
        if all(agent.file == plan.TEAM_FILE for agent in self.plan.agents):
            for agent in self.plan.agents:
                agent.file = plan.FILE

    def choose_session(self, name: str, check: Callable[[str], str]) -> None:
        self.plan.default_session = name
        self.refuse("--default-session", plan.name_problem(name) or check(name), is_misuse=True)

    def choose_launchers(self, names: Sequence[str]) -> None:
        self.plan.launchers = [*names, *([] if "commands" in names else ["commands"])]
        for problem in plan.launcher_problems(self.plan.launchers):
            self.refuse("--launcher-preference", problem)

    def _command(self, flag: str, typed: str) -> list[str]:
        """A command line as a shell would split it. No shell runs it, so what only a shell can do is refused."""
        try:
            words = shlex.split(typed)
        except ValueError as error:
            self.refuse(flag, f"{quoted(typed)} cannot be split into arguments ({error}); correct it", is_misuse=True)
            return []
        unquoted = _QUOTED.sub("", typed)
        if _FOR_A_SHELL.search(unquoted.strip()):
            step = f"write {flag} {shlex.quote(shlex.join(['sh', '-c', typed]))}"
            self.refuse(flag, f"it needs a shell, and amq runs it without one; {step}", is_misuse=True)
        self.refuse(
            flag, "an argument is empty; take it out" if "" in words else plan.command_problem(words), is_misuse=True
        )
        return words

    def choose_commands(self, prepare: str | None, check: str | None) -> None:
        """None keeps the plan's, and "" takes it out."""
        if prepare is not None:
            self.plan.prepare = self._command("--prepare", prepare)
        if check is not None:
            self.plan.check = self._command("--check", check)

    def choose_roles(self, typed: Sequence[str]) -> dict[str, str]:
        """Each is HANDLE=TEXT. Returns them by handle. An empty text takes the role away, as leaving the team does."""
        handles = [agent.handle for agent in self.plan.agents]
        given: dict[str, str] = {}
        for handle, equals, role in (word.partition("=") for word in typed):
            if not equals or handle not in (*handles, *self.plan.roles):
                step = f"write HANDLE=TEXT, with one of {', '.join(handles)}"
                self.refuse(
                    "--role", f"{quoted(handle)} is no agent of the plan with a role after it; {step}", is_misuse=True
                )
            elif given.setdefault(handle, role.strip()) != role.strip():
                self.refuse("--role", f"{handle} has two roles; give it one", is_misuse=True)
            self.refuse("--role", plan.role_problem(role.strip()), is_misuse=True)
        roles, dropped = self.plan.roles | given, self.dropped_handles()
        self.plan.roles = {handle: role for handle, role in roles.items() if role and handle not in dropped}
        return given

    def all_problems(self) -> list[str]:
        all_problems = rules.problems(self.plan) + self.problems
        if self.plan.worktrees:
            project, session = self.plan.project, self.plan.default_session
            trees = (worktrees.Worktree(project, session, agent.handle) for agent in self.plan.agents)
            problems = [worktrees.problem(project), *(tree.obstacle() for tree in trees if not tree.is_sound())]
            all_problems += [f"--worktrees: {problem}" for problem in problems if problem]
        if not (all_problems or self.plan.agents):
            all_problems.append(f"no host was found on PATH; install one of {rules.host_names()}")
        return all_problems

    def changed_files(self) -> dict[str, dict[str, Any]]:
        """A file that means the same stays as it was typed."""
        before = self._present.files()
        return {name: content for name, content in self.plan.files().items() if content != before[name]}
