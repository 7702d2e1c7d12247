"""A project's plan: who is in its team. Two of its files are Go AMQ's, and the third has what those cannot hold."""

from __future__ import annotations

import os
import re
import unicodedata
from dataclasses import dataclass, field
from typing import Any

import amq
from amq import layer
from amq.layers.team import worktrees
from amq.layers.team.launch.fields import Fields, quoted

FILE, LOCAL_FILE, TEAM_FILE = ".amq/launch.json", ".amq/launch.local.json", ".amq/team.json"
LAUNCHERS = ("cmux", "ghostty", "tmux", "commands")
DEFAULT_SESSION = "collab"
MOST_AGENTS = 100
LONGEST_ROLE = 300  # Characters. Every agent reads every role, in each brief.
_TEAM_KEYS = ("worktrees", "agents", "prepare", "check", "roles")
_PLAIN_KEYS = ("handle", "adapter", "command", "resume_policy", "env", "cwd")  # Each is a field of `PlannedAgent`.
_AGENT_KEYS = (*_PLAIN_KEYS, "wrapper", "initial_input")
_MOST_SHOWN = 50


class Problems(amq.AmqError):
    """Several at once, each to be shown on a line of its own."""

    code = "bad_config"

    def __init__(self, problems: list[str], outcome: str, exit_status: int = 1) -> None:
        count = "a problem" if len(problems) == 1 else f"{len(problems)} problems"
        super().__init__(f"{outcome}, because of {count}" + (" above" if len(problems) <= _MOST_SHOWN else ""))
        self.lines, self.exit_status = problems[:_MOST_SHOWN], exit_status


def name_problem(name: str) -> str:
    """For a handle or a session."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_-]{0,99}", name):
        return ""
    return f"{quoted(name)} is not a valid name; use up to 100 of a-z, 0-9, _ and -, and no leading -"


def handle_problem(handle: str) -> str:
    return '"user" is the person; give the agent another handle' if handle == "user" else name_problem(handle)


def has_controls(words: str) -> bool:
    return any(unicodedata.category(letter) in ("Cc", "Cs") for letter in set(words))


def role_problem(role: str) -> str:
    if len(role) > LONGEST_ROLE:
        return f"a role has at most {LONGEST_ROLE} characters, and this has {len(role):,}; shorten it"
    return "a role is one line of text; take out the line break or control character" if has_controls(role) else ""


def command_problem(words: list[str]) -> str:
    """For `prepare` or `check`. A script for `sh -c` may have several lines."""
    if has_controls("".join(words).replace("\n", "").replace("\t", "")):
        return "it has a control character; take that out"
    return ""


def launcher_problems(names: list[str]) -> list[str]:
    problems = [f"{quoted(name)} is no launcher; use tmux or commands" for name in names if name not in LAUNCHERS]
    return problems + [f"{name} is there twice; keep one" for name in LAUNCHERS if names.count(name) > 1]


@dataclass
class PlannedAgent:
    handle: str
    command: list[str]
    adapter: str
    resume_policy: str = "resume"
    env: dict[str, Any] = field(default_factory=dict)
    cwd: str = ""
    wrapper: list[str] = field(default_factory=list)
    prompt: str = ""
    prompt_digest: str = ""
    file: str = ""
    place: str = ""

    @property
    def host(self) -> layer.Host | None:
        return layer.find_host(self.adapter)

    def entry(self) -> dict[str, Any]:
        """As a file has it."""
        entry = {key: getattr(self, key) for key in _PLAIN_KEYS if getattr(self, key)}
        if self.wrapper:
            executable, *arguments = self.wrapper
            entry["wrapper"] = {"executable": executable}
            if arguments:
                entry["wrapper"]["args"] = arguments
        if self.prompt:
            entry["initial_input"] = {"kind": "argument", "value": self.prompt, "sha256": self.prompt_digest}
        return entry


def _agent(entry: Fields, file: str) -> PlannedAgent:
    handle, command = entry.get("handle", "", required=True), entry.words("command", required=True)
    if handle and (problem := handle_problem(handle)):
        entry.complain("handle", problem)
    agent = PlannedAgent(
        handle, command, entry.get("adapter", "") or "".join(command[:1]), file=file, place=entry.place
    )
    agent.resume_policy = entry.choice("resume_policy", ("resume", "fresh", "disabled"))
    agent.env, agent.cwd = entry.get("env", dict[str, Any]()), entry.get("cwd", "")
    if agent.host:
        agent.adapter = agent.host.program
    if wrapper := entry.within("wrapper", ("executable", "args")):
        agent.wrapper = [path := wrapper.get("executable", "", required=True), *wrapper.words("args")]
        if path and not (os.path.isabs(path) and path == os.path.normpath(path)):
            wrapper.complain("executable", f"{quoted(path)} must be an absolute path, without ~, . or ..")
    if first := entry.within("initial_input", ("kind", "value", "sha256")):
        first.choice("kind", ["argument"])
        agent.prompt, agent.prompt_digest = first.get("value", "", required=True), first.get("sha256", "")
    return agent


def _command(file: Fields, key: str) -> list[str]:
    if isinstance(file.values.get(key), str):
        file.complain(key, 'it must be a list of arguments, such as ["make", "test"]')
        return []
    words = file.words(key)
    if problem := command_problem(words):
        file.complain(key, problem)
    return words


class TeamPlan:
    """`problems` has what is wrong with the form of its files. `rules` judges what they ask for."""

    def __init__(self, project: str) -> None:
        self.project = project
        self.problems: list[str] = []
        self.agents: list[PlannedAgent] = []
        self.default_session = DEFAULT_SESSION
        self.launchers: list[str] = []  # Empty without the local file.
        self.worktrees = False
        self.prepare: list[str] = []  # These three are as the file has them. `consent` has those that may be used.
        self.check: list[str] = []
        self.roles: dict[str, str] = {}
        if os.path.islink(f"{project}/.amq"):
            self.problems.append(".amq: it is a symlink; put a real directory in its place")
            return
        if shared := Fields.of_file(project, FILE, ("default_session", "agents", "layout"), self.problems):
            self._read_shared(shared)
        if team := Fields.of_file(project, TEAM_FILE, _TEAM_KEYS, self.problems):
            self._read_team(team)
        if local := Fields.of_file(project, LOCAL_FILE, ["launcher_preference"], self.problems):
            self._read_local(local)

    def _read_shared(self, file: Fields) -> None:
        self.default_session = file.get("default_session", "") or DEFAULT_SESSION
        if problem := name_problem(self.default_session):
            file.complain("default_session", problem)
        if layout := file.within("layout", ["type"]):
            layout.choice("type", ["columns"])
        self._add_agents(file, FILE)

    def _read_team(self, file: Fields) -> None:
        self.worktrees = file.get("worktrees", False)
        self._add_agents(file, TEAM_FILE)
        self.prepare, self.check = _command(file, "prepare"), _command(file, "check")
        for handle, role in file.get("roles", dict[str, Any]()).items():
            if problem := name_problem(handle):
                file.complain("roles", problem)
            elif not isinstance(role, str | None):
                file.complain(f"roles.{handle}", "it must be text in double quotes")
            elif problem := role_problem(role or ""):
                file.complain(f"roles.{handle}", problem)
            elif role and role.strip():
                self.roles[handle] = role.strip()

    def _add_agents(self, file: Fields, name: str) -> None:
        entries = file.get("agents", list[Any](), required=name == FILE)
        if len(self.agents) + len(entries) > MOST_AGENTS:
            return file.complain("agents", f"a team has at most {MOST_AGENTS} agents; take some out")
        for index, value in enumerate(entries):
            entry = Fields(value, file.place_of(f"agents[{index}]"), _AGENT_KEYS, self.problems)
            agent = _agent(entry, name)
            if agent.handle and any(agent.handle == other.handle for other in self.agents):
                entry.complain("handle", f"another agent is called {quoted(agent.handle)}; rename one")
            self.agents.append(agent)

    def _read_local(self, file: Fields) -> None:
        self.launchers = file.words("launcher_preference", required=True)
        for problem in launcher_problems(self.launchers):
            file.complain("launcher_preference", problem)
        if self.launchers and "commands" not in self.launchers:
            file.complain("launcher_preference", 'it must include "commands"; add that at the end')

    def files(self) -> dict[str, dict[str, Any]]:
        """What each file means, with its defaults filled in."""

        def entries(name: str) -> list[dict[str, Any]]:
            return [agent.entry() for agent in self.agents if agent.file == name]

        shared = {"default_session": self.default_session, "agents": entries(FILE), "layout": {"type": "columns"}}
        # Left out while they are empty, so that amq 1.1.0 can read a plan that does not use them.
        optional = {key: getattr(self, key) for key in ("prepare", "check", "roles") if getattr(self, key)}
        return {
            FILE: {"schema": 1, **shared},
            TEAM_FILE: {"schema": 1, "worktrees": self.worktrees, "agents": entries(TEAM_FILE), **optional},
            LOCAL_FILE: {"schema": 1, "launcher_preference": self.launchers},
        }


def project_of(path: str) -> str:
    """From the path of a `launch.json`. An agent's worktree may have a copy of its project's."""
    return worktrees.around(os.path.dirname(os.path.dirname(path)))[0]
