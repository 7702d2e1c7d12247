"""The plan that the person has approved. It is kept outside the checkout, and agents are started from it alone."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
import stat
from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple

import amq
from amq import layer
from amq.layers.team.launch.plan import TEAM_FILE, TeamPlan
from amq.layers.team.paths import is_within


class ActionNeeded(amq.AmqError):
    code = "action_required"
    exit_status = 6


def digest_of(value: object) -> str:
    return f"sha256:{hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()}"


def check_digest(typed: str, flag: str) -> None:
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", typed):
        raise amq.UsageError(f"{flag} takes a digest, sha256: and 64 hex digits; copy the whole of it")


@dataclass
class Start:
    """All that decides what runs for one agent. `cwd` starts at the project, or at the same place in a worktree."""

    host: str
    argv: list[str]
    wrapper: list[str]
    env: dict[str, str]
    cwd: str
    in_worktree: bool
    resume_policy: str
    prompt: str

    def __str__(self) -> str:
        words = [*(f"{name}={value}" for name, value in self.env.items()), *self.wrapper, *self.argv]
        parts = [shlex.join(words)]
        parts += [f"in {shlex.quote(self.cwd)}"] if self.cwd != "." else []
        parts += ["in its own worktree"] if self.in_worktree else []
        parts += ["never resumed"] if self.resume_policy != "resume" else []
        parts += [f"first prompt {json.dumps(self.prompt, ensure_ascii=False)}"] if self.prompt else []
        return ", ".join(parts)


class Commands(NamedTuple):
    """The project's own commands, as argument lists. One that the plan lacks is empty."""

    prepare: list[str]
    check: list[str]

    def in_words(self, earlier: Commands | None) -> Iterator[str]:
        before = earlier or self
        where = "outside any sandbox"
        yield from _entry(f"To prepare each worktree, {where}", shlex.join(self.prepare), shlex.join(before.prepare))
        yield from _entry(f"To check what lands, {where}", shlex.join(self.check), shlex.join(before.check))


def _news(now: object, before: object) -> str:
    """What follows a line of the plan that the person has not agreed to as it is."""
    if now == before:
        return ""
    return "  (changed)" if before else "  (new)"


def _entry(title: str, now: str, before: str) -> Iterator[str]:
    """One thing that is asked for, with what it was when the person last agreed."""
    if now or before:
        yield f"  {title}: {now or 'nothing'}{_news(now, before)}"
    if before and before != now:
        yield f"    was {before}"


@dataclass
class Team:
    queue: str
    starts: dict[str, Start]  # By handle.
    prepare: list[str] = field(default_factory=list)
    check: list[str] = field(default_factory=list)
    roles: dict[str, str] = field(default_factory=dict)

    @property
    def commands(self) -> Commands:
        return Commands(self.prepare, self.check)

    @property
    def digest(self) -> str:
        """What is empty is left out, so that the consent which amq 1.1.0 has stored still holds."""
        return digest_of({key: value for key, value in asdict(self).items() if value}) if self.starts else ""

    def in_words(self, earlier: Team | None) -> Iterator[str]:
        width = max(map(len, self.starts))
        for handle, start in self.starts.items():
            before = earlier.starts.get(handle) if earlier else start
            yield f"  {handle:{width}}  {start}{_news(start, before)}"
            if before and before != start:
                yield f"  {'':{width}}  was {before}"
        if earlier and (left := [handle for handle in earlier.starts if handle not in self.starts]):
            yield f"  No longer: {', '.join(left)}"
        yield from self.commands.in_words(earlier.commands if earlier else None)
        roles_before = (earlier or self).roles
        for handle in self.roles | roles_before:
            yield from _entry(f"The role of {handle}", self.roles.get(handle, ""), roles_before.get(handle, ""))
        if earlier and earlier.queue != self.queue:
            yield f"  The queue is now {self.queue}, and was {earlier.queue}"


def _path(project: str) -> str:
    directory = layer.state_path()
    if is_within(directory, project):
        step = "move the project into a folder of its own"
        raise ActionNeeded(f"your consent would be kept in {directory}, which lies in the project; {step}")
    # Not by the device, whose number may change at a reboot.
    checkout = digest_of([os.path.realpath(project), os.stat(project).st_ino])
    return f"{directory}/approved-plans/{checkout[-32:]}.json"


def approved(project: str) -> Team | None:
    """A record that is damaged, or that others could have written, counts as none."""
    path = _path(project)
    try:
        info = os.lstat(path)
        if stat.S_IMODE(info.st_mode) != 0o600 or info.st_uid != os.geteuid():
            return None
        record = json.loads(layer.read_file(path, 16 << 20) or b"")
        starts = {handle: Start(**start) for handle, start in record["starts"].items()}
        team = Team(
            record["queue"], starts, record.get("prepare", []), record.get("check", []), record.get("roles", {})
        )
        return team if team.digest == record["digest"] else None
    except (OSError, amq.AmqError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None  # A record that is missing or damaged is no consent, so the person is asked again.


def approve(project: str, team: Team) -> None:
    record = {"project": project, "digest": team.digest, **asdict(team)}
    layer.write_file(_path(project), json.dumps(record, indent=2).encode() + b"\n")


def approve_roles(project: str, roles: dict[str, str]) -> None:
    """Those that the person has typed. An empty one is taken away. The rest of the plan needs its own consent."""
    earlier = approved(project) or Team("", {})
    approve(project, replace(earlier, roles={handle: role for handle, role in (earlier.roles | roles).items() if role}))


def approved_commands(project: str, call: layer.Call | None = None) -> Commands:
    """The plan's `prepare` and `check`. Raises ActionNeeded unless they are those that the person has approved.

    A command that has been taken out of the plan is a change too. With a `call`, the person at its terminal is asked.
    """
    if (plan := TeamPlan(project)).problems:
        raise amq.AmqError(f"the plan cannot be read: {plan.problems[0]}", "bad_config")
    wanted = Commands(plan.prepare, plan.check)
    earlier = approved(project) or Team("", {})
    if wanted == earlier.commands:
        return wanted
    if call and os.isatty(0) and not call.json:
        call.require_person("approve a plan", "amq launch")
        for line in (f"{TEAM_FILE} would run:", *wanted.in_words(earlier.commands)):
            layer.tell(line)
        if layer.confirm("Allow this, until the plan changes?"):
            approve(project, replace(earlier, prepare=wanted.prepare, check=wanted.check))
            return wanted
    raise ActionNeeded(f"the commands in {TEAM_FILE} are not those that you have approved; see them with `amq launch`")
