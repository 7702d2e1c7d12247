"""One launch of a plan in a session. It starts the agents that are missing, and leaves the others alone."""

from __future__ import annotations

import shlex
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import amq
from amq import layer
from amq.layers.team import processes
from amq.layers.team.launch import marks, probes, stopping, tmux, window
from amq.layers.team.launch.consent import Team
from amq.layers.team.launch.members import MUST_ACT, Member, Wishes
from amq.layers.team.launch.plan import TeamPlan

_TO_START = 20
_TO_FAIL = 1.0  # How long a host is watched. One that rejects its arguments says so at once.
_FOR_ANOTHER = 120


def _has_run_its_host(member: Member, pid: int) -> bool:
    """Whether the process of a new window has got as far as starting the host, which may have ended again."""
    terminal = member.new_terminal()
    if terminal.get("pid") != pid:
        return False
    return "status" in terminal or ("host_is_starting" in terminal and len(processes.families([pid])) > 1)


class Launch:
    """`program` starts amq, and `env` has the launching terminal's variables, which the agents get."""

    def __init__(
        self, plan: TeamPlan, queue: layer.Queue, wishes: Wishes, program: Sequence[str], env: Mapping[str, str]
    ) -> None:
        self.plan, self.queue, self._wishes, self._program, self._env = plan, queue, wishes, program, env
        self.tmux, self.tmux_session = tmux.Tmux(env), tmux.session_name(plan.project, queue.session)
        planned = [Member(agent, plan, queue) for agent in plan.agents]
        starts = {member.handle: member.start for member in planned if member.start}
        self.team = Team(queue.base, starts, plan.prepare, plan.check, plan.roles)  # Consent is for the whole plan.
        self.members = [member for member in planned if not wishes.handles or member.handle in wishes.handles]
        self._planned = planned
        self.backend = self.outcome = self.reason = ""
        self.commands: list[dict[str, Any]] = []
        self.in_tmux: list[Member] = []  # Of this terminal's server.
        self.in_other_tmux: list[Member] = []
        self._closing: list[Member] = []
        self._code = 0
        launched, missing = self.launched(), []
        for member in self.members:
            if former := launched.former_project(member.handle):
                self._must_be_stopped(member, f"it still runs, and looks for its mail in {former}")
                continue
            if member.state.is_running():
                self._find(member)
            if member.start and not member.is_running:
                missing.append(member)
        for member in planned:
            if member not in self.members and member.state.is_running():
                self._find(member)  # Those that are named must join it in its tmux.
        self._choose_conversations(missing)
        for member in self.members:
            if wishes.handles and not (member.is_wanted or member.is_running or member.code):
                member.code = MUST_ACT  # Its host is missing. Only an agent that was not named may be passed over.

    def launched(self) -> stopping.Launched:
        """What runs at this moment."""
        return stopping.Launched(self.queue.root, self.plan.project)

    def _must_be_stopped(self, member: Member, cause: str) -> None:
        step = f"first run `amq stop {member.handle} --session {self.queue.session}`"
        member.hold_back(MUST_ACT, "already_running", f"{cause}; {step}", "action_required")

    def _find(self, member: Member) -> None:
        """Where a running agent is."""
        terminal = member.state.terminal()
        pid, socket = terminal.get("pid"), str(terminal.get("socket") or "")
        if socket and pid in self.tmux.panes():
            self.in_tmux.append(member)
        elif socket and member.handle in self.launched().handles and pid not in tmux.Tmux(self._env, socket).panes():
            self._closing.append(member)  # Its window has closed, and it is about to end too.
            return
        elif socket:
            self.in_other_tmux.append(member)
        member.is_running = True
        if self._wishes.fresh:
            step = f"for a new conversation, first run `amq stop {member.handle} --session {self.queue.session}`"
            member.hold_back(MUST_ACT, "already_running", f"it is running; {step}", "action_required")
        elif not member.code:
            member.hold_back(0, "already_running", "running already", "resumed")

    def _choose_conversations(self, members: list[Member]) -> None:
        paths = {member: member.start.argv[0] for member in members if member.start}
        probed = probes.probe({path: member.agent.host for member, path in paths.items() if member.agent.host})
        for member, path in paths.items():
            member.choose_conversation(probed[path], self._wishes)

    @property
    def wanted(self) -> list[Member]:
        return [member for member in self.members if member.is_wanted]

    def halt(self, reason: str, words: str = "not started") -> None:
        """Start nobody, until a person has acted."""
        self.outcome, self.reason, self._code = "action_required", reason, MUST_ACT
        for member in self.wanted:
            member.code, member.reason, member.words = MUST_ACT, reason, words

    def choose_launcher(self, named: str) -> bool:
        """False if it is not available."""
        if named == "auto":
            # `git clean -x` deletes the file with the preference. The team then goes on where it last ran.
            has_run_in_tmux = any(member.state.terminal().get("socket") for member in self._planned)
            stays_in_tmux = self.in_tmux or self.in_other_tmux or (has_run_in_tmux and not self.plan.launchers)
            preference = ["tmux"] if stays_in_tmux else self.plan.launchers
            named = "tmux" if self._prefers_tmux(preference) else "commands"
        elif named != "commands" and not (named == "tmux" and self.tmux.is_available()):
            return False
        self.backend = named
        return True

    def _prefers_tmux(self, preference: list[str]) -> bool:
        usable = [name for name in preference if name in ("tmux", "commands")]
        return usable[:1] == ["tmux"] and self.tmux.is_available()

    def out_of_place(self) -> list[Member]:
        """Those that run in a tmux which this launch does not use."""
        return self.in_other_tmux + (self.in_tmux if self.backend != "tmux" else [])

    def move(self, members: list[Member]) -> None:
        """Have these end and start again here, unless they run on another machine."""
        here = self.launched().handles
        moving = [member for member in members if member.handle in here and member.start]
        for member in moving:
            member.is_running, member.code, member.reason, member.words = False, 0, "", ""
        self.members += [member for member in moving if member not in self.members]
        self._choose_conversations(moving)
        self._closing += [member for member in moving if member.is_wanted]

    @contextmanager
    def alone(self) -> Iterator[None]:
        """Wait for any other launch in this project, and leave out the agents that it has started."""
        with layer.locked(f"{self.plan.project}/.amq", _FOR_ANOTHER):
            launched = self.launched()
            for member in self.wanted:
                if member not in self._closing and member.state.is_running():
                    self._find(member)
                elif member.handle in launched.handles and not member.state.has_ever_run():
                    self._must_be_stopped(member, "it still runs, on a queue that has been deleted")
            yield

    def _command(self, member: Member) -> dict[str, Any]:
        assert member.start
        argv = [*self._program, "__agent", self.plan.project, self.queue.session, member.handle]
        argv += ["--fresh"] if self._wishes.fresh or member.disposition == "fresh_after_stale" else []
        argv += [] if member.can_resume else ["--cannot-resume"]
        argv += ["--in-window"] if self.backend == "tmux" else []
        argv += [f"--arg={word}" for word in member.own_arguments(self._wishes)]
        env = member.start.env | {marks.VARIABLE: member.state.mark}
        run = shlex.join(["env", *(f"{name}={value}" for name, value in env.items()), *argv])
        line = f"cd {shlex.quote(member.directory)} && {run}"
        return {"handle": member.handle, "argv": argv, "cwd": member.directory, "env": env, "line": line}

    def start(self) -> None:
        self.launched().stop([member.handle for member in self._closing if member.is_wanted])
        if self.backend == "tmux":
            self._open_windows()
        else:
            self._print_commands()

    def _print_commands(self) -> None:
        self.outcome = self.reason = "commands_emitted"
        for member in self.wanted:
            self.commands.append(self._command(member))
            member.code, member.reason = MUST_ACT, member.reason or "commands_emitted"
            if not member.state.conversation():
                member.state.remember({"is_printed": True})

    def _open_windows(self) -> None:
        opened: dict[int, Member] = {}
        for member in self.wanted:
            member.earlier_start = member.state.terminal().get("start_id")
            command = self._command(member)
            start = window.pack(command["argv"], command["cwd"], {**self._env, **command["env"]})
            try:
                opened[self.tmux.open(self.tmux_session, member.handle, start, self.plan.project)] = member
            except amq.AmqError as error:
                member.hold_back(error.exit_status, str(error))

        def have_all_started() -> bool:
            starting = [pid for pid, member in opened.items() if not _has_run_its_host(member, pid)]
            return not starting or self.tmux.panes().keys().isdisjoint(starting)  # A closed window never will.

        layer.wait_until(have_all_started, _TO_START, 0.05)
        # Give a host that fails at once the time to do so.
        layer.wait_until(lambda: not any(member.state.is_running() for member in opened.values()), _TO_FAIL, 0.05)
        for pid, member in opened.items():
            self._judge_start(member, pid)

    def _judge_start(self, member: Member, pid: int) -> None:
        terminal = member.new_terminal()
        if terminal.get("pid") != pid:
            self.tmux.give_up(pid)
            member.hold_back(1, "it did not come up in its window; to see why, use --launcher commands")
        elif "status" in terminal:
            ending = f"{member.agent.command[0]} ended at once, with status {terminal['status']}"
            has_kept_its_window = terminal["status"] in range(1, 128)
            step = f"run `tmux attach -t {self.tmux_session}`" if has_kept_its_window else "use --launcher commands"
            member.hold_back(1, f"{ending}; to see why, {step}")
        else:
            self.in_tmux.append(member)
            self.outcome = "created"

    def window_session(self) -> str:
        """The tmux session that has the team now, or ""."""
        panes = self.tmux.panes() if self.backend == "tmux" else {}
        return next(filter(None, (panes.get(m.state.terminal().get("pid", 0)) for m in self.in_tmux)), "")

    def start_nobody(self) -> None:
        if self.code:
            self.outcome = "action_required" if self.code == MUST_ACT else ""
        elif not any(member.is_running for member in self.members):
            self.halt("no_agent_launched")
        else:
            self.outcome = "attached" if self.in_tmux and self.backend == "tmux" else "no_action"

    @property
    def code(self) -> int:
        return max(self._code, *(member.code for member in self.members))

    def report(self) -> dict[str, Any]:
        able = [
            member.plan_row() for member in self.members if member.start and (member.is_wanted or member.is_running)
        ]
        return {
            "session": self.queue.session,
            "backend": self.backend,
            "outcome": self.outcome,
            "aggregate_code": self.code,
            "reason": self.reason or next((member.reason for member in self.members if member.code), ""),
            "agents": [member.row() for member in self.members],
            "commands": self.commands,
            "plan": {"version": 1, "agents": able} if able else None,
            "semantic_digest": self.team.digest if able else "",
            "recovery": None,
        }
