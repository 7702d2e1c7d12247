"""What one launch means for each agent of the plan: whether it can start, and in which conversation."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from amq import layer
from amq.layers.team.launch import agent_state, probes, rules
from amq.layers.team.launch.agent_state import AgentState
from amq.layers.team.launch.consent import Start
from amq.layers.team.launch.plan import PlannedAgent, TeamPlan
from amq.layers.team.upkeep.updating import Update
from amq.layers.team.worktrees import Worktree

MUST_ACT = 6


@dataclass(frozen=True)
class Wishes:
    resumes_only: bool = False
    fresh: bool = False
    allow_fresh_fallback: bool = False
    arguments: Sequence[tuple[str, str]] = ()  # The person's own, each for a handle or a host.
    handles: Sequence[str] = ()  # The agents to start. With none, all of the plan.


class Member:
    """`start` is None if the agent can never start here. `reason` is for programs, and `words` for people."""

    def __init__(self, agent: PlannedAgent, plan: TeamPlan, queue: layer.Queue) -> None:
        self.agent, self.handle, self.state = agent, agent.handle, AgentState(queue, agent.handle)
        self.code, self.disposition, self.reason, self.words = 0, "unsupported", "", ""
        self.is_wanted = self.is_running = False
        self.can_resume = True
        self.conversation = ""  # The one to resume.
        self.earlier_start: str | None = None  # The `start_id` that it had before this launch opened its window.
        self.worktree = Worktree(plan.project, queue.session, agent.handle) if plan.worktrees else None
        self.update: Update | None = None  # What this launch has done to the worktree, or found there.
        self.start = self._start(plan.project)
        cwd = self.start.cwd if self.start else "."
        self.directory = self.worktree.place_of(cwd) if self.worktree else os.path.normpath(f"{plan.project}/{cwd}")

    def new_terminal(self) -> agent_state.Terminal:
        """Empty until the window that this launch has opened has recorded its start."""
        terminal = self.state.terminal()
        return {} if terminal.get("start_id") == self.earlier_start else terminal

    def hold_back(self, code: int, reason: str, words: str = "", disposition: str = "") -> None:
        self.is_wanted, self.code, self.reason, self.words = False, code, reason, words or reason
        self.disposition = disposition or self.disposition

    def _start(self, project: str) -> Start | None:
        agent = self.agent
        if not agent.host:
            self.hold_back(0, "adapter_not_registered", rules.unknown_host(agent))
        elif refusals := rules.refusals(agent, project):
            self.hold_back(MUST_ACT, ". ".join(refusals), disposition="action_required")
        elif not (path := probes.locate(agent.command[0])):
            self.hold_back(0, "executable_not_found", f"{agent.command[0]} is not on PATH; install it")
        elif rules.lies_in(path, project):
            problem = f"{path} lies in the project; put one from outside it first on PATH"
            self.hold_back(MUST_ACT, problem, disposition="action_required")
        else:
            cwd = os.path.relpath(rules.directory_of(agent, project), os.path.realpath(project))
            argv, prompt = [path, *agent.command[1:]], agent.prompt if agent.host.takes_prompt else ""
            in_worktree = self.worktree is not None
            return Start(agent.host.name, argv, agent.wrapper, agent.env, cwd, in_worktree, agent.resume_policy, prompt)
        return None

    def choose_conversation(self, probe: probes.Probe, wishes: Wishes) -> None:
        assert self.start
        if probe.problem:
            return self.hold_back(0, "executable_not_found", probe.problem)
        self.is_wanted, self.can_resume, self.disposition = True, probe.can_resume, "fresh"
        saved, policy = self.state.conversation(), self.start.resume_policy
        if policy != "resume":
            self.disposition = policy
        elif not saved and wishes.resumes_only:
            words = "it has no saved conversation; start it with `amq launch`"
            self.hold_back(MUST_ACT, "no_saved_conversation", words, "action_required")
        elif saved and not wishes.fresh:
            self._go_on_from(saved, wishes)
        if self.is_wanted and not probe.can_resume:
            self.words = f"this version of {self.start.host} cannot resume a conversation"

    def _go_on_from(self, saved: agent_state.Conversation, wishes: Wishes) -> None:
        assert self.start
        obstacle = ""
        if saved.get("is_printed"):
            self.reason = "prior_launch_not_executed"
            obstacle = "its command was printed, but never run" if wishes.resumes_only else ""
        elif not saved["id"]:
            return  # Nothing was said in it.
        elif saved.get("host") != self.start.host:
            obstacle = f"its conversation was held in {saved.get('host')}"
        elif not agent_state.was_held_in(saved, self.directory):
            obstacle = f"its conversation was held in {saved.get('directory')}"
        elif not self.can_resume:
            obstacle = f"this version of {self.start.host} cannot resume its conversation"
        else:
            self.disposition, self.conversation = "resumed", saved["id"]
        if obstacle and (wishes.allow_fresh_fallback or wishes.fresh):
            self.disposition, self.reason = "fresh_after_stale", ""
        elif obstacle:
            words = f"{obstacle}; for a new one, add --allow-fresh-fallback"
            self.hold_back(MUST_ACT, "stale_conversation", words, "degraded")

    def own_arguments(self, wishes: Wishes) -> list[str]:
        assert self.start
        return [word for whom, word in wishes.arguments if whom in (self.handle, self.start.host)]

    def row(self) -> dict[str, Any]:
        row: dict[str, Any] = {
            "handle": self.handle,
            "code": self.code,
            "conversation_disposition": self.disposition,
            "reason": self.reason,
        }
        if update := self.update:
            row["worktree"] = {"moved": update.has_moved, "behind": update.behind, "held_by": update.held_by}
        return row

    def plan_row(self) -> dict[str, Any]:
        start, host = self.start, self.agent.host
        assert start and host
        arguments = host.resume_arguments(start.argv[1:], self.conversation) if self.conversation else start.argv[1:]
        row = {"handle": self.handle, "argv": [start.argv[0], *arguments], "cwd": self.directory}
        more = {
            "env_overlay": start.env,
            "conversation_id": self.conversation,
            "wrapper": self.agent.entry().get("wrapper"),
        }
        return row | {"resume_policy": start.resume_policy} | {key: value for key, value in more.items() if value}
