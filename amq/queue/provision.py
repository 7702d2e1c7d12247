"""What a project lacks of its queue, a session, `.amqrc` and `.gitignore`, as steps that can be shown first."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from amq.base import file_lock, fs
from amq.base.errors import AmqError
from amq.queue import amqrc_edit, config, gitignore, layout, protection, roots, setup
from amq.queue.context import Context


@dataclass
class SetupStep:
    """One change: its `name` for programs, the `path` that it writes, its `action` in words. `take()` makes it."""

    name: str
    path: str
    action: str
    take: Callable[[], object]


class Project:
    """The top of the Git worktree, or else the current directory. `typed` is its queue as `.amqrc` has it."""

    def __init__(self, ctx: Context, given: str | None) -> None:
        self.path = setup.project_top(ctx)
        if config.same_dir(self.path, ctx.home):
            raise AmqError("settings in your home directory would apply to every project; run this in one of them")
        ctx = ctx.at(self.path)
        self._amqrc = f"{self.path}/.amqrc"
        named = self._named_root(ctx)
        self._lacks_amqrc = not named
        self.typed = given.strip() if given else named or layout.DEFAULT_ROOT
        self.queue = config.absolute(self.typed, self.path)
        if named and self.queue != config.absolute(named, self.path):
            raise AmqError(f"{self._amqrc} names another root, {named}; leave out --root, or change that file")
        if not given and (main := roots.project_context(ctx)) is not ctx and (shared := roots.from_directory(main)):
            self.queue, self._lacks_amqrc = shared.base, False  # All worktrees of a repository have one queue.
        roots.check_links(self.queue)

    def _named_root(self, ctx: Context) -> str:
        if not (nearest := ctx.nearest(".amqrc")):
            return ""
        if nearest != self._amqrc:
            raise AmqError(f"{nearest} already covers this directory; run this there")
        amqrc = ctx.amqrc(nearest)
        if None in amqrc.withheld:
            raise amqrc.withheld[None]
        values = config.folded(config.read_object(amqrc.source), nearest)
        if "default_session" in values:
            raise config.broken(nearest, 'it cannot have "default_session"; take that out, and pass --default-session')
        return str(values.get("root", "")).strip()

    def queue_steps(self, session: str, handles: Sequence[str], dropped: Sequence[str] = ()) -> list[SetupStep]:
        """For the queue, a session, and mailboxes for these agents, who join the roster.

        Those that are `dropped` leave it, and everyone else stays. No mailbox is ever removed.
        """
        steps, team, old_roster = [], sorted(handles), config.roster(self.queue) or []
        roster = sorted({*team, *(handle for handle in old_roster if handle not in dropped)})
        if fs.exists(place := f"{self.queue}/{layout.check_session(session)}"):
            layout.session_root(self.queue, session)
        for root in (self.queue, place):
            if lacking := [handle for handle in (*team, layout.HUMAN) if layout.missing_dirs(root, handle)]:
                action = f"make mailboxes for {', '.join(lacking)}"
                steps.append(SetupStep("provision", root, action, partial(setup.make_tree, root, team)))
        if sorted(old_roster) != roster:
            path, action = f"{self.queue}/meta/config.json", f"make the roster {', '.join(roster)}"
            steps.append(SetupStep("roster_final", path, action, lambda: self._write_roster(roster)))
        return steps

    def _write_roster(self, roster: list[str]) -> None:
        with file_lock.settings_lock(self.queue):
            setup.write_roster(self.queue, roster)

    def ignore_steps(self, more: Sequence[str]) -> list[SetupStep]:
        """For a `.gitignore` that has the queue, and `more` patterns."""
        if os.path.islink(path := f"{self.path}/.gitignore"):
            raise AmqError(f"{path} is a symlink; put a real file in its place, or add --no-gitignore")
        queue = "" if self.typed.startswith(("/", "~")) else gitignore.pattern_for(self.queue, self.path)
        if queue and os.path.isdir(self.queue) and protection.is_shared(os.path.realpath(self.queue)):
            queue = ""  # The line would hide the user's own files too.
        lacking = gitignore.lacking(path, list(filter(None, (queue, *more))))
        step = SetupStep("gitignore", path, f"add {' and '.join(lacking)}", lambda: gitignore.add(path, lacking))
        return [step] if lacking else []

    def amqrc_steps(self) -> list[SetupStep]:
        """For an `.amqrc` that names the queue."""

        def write() -> None:
            amqrc_edit.edit(self.queue, self._amqrc, "root", lambda _: self.typed)

        return [SetupStep("amqrc", self._amqrc, f"name the queue {self.typed}", write)] if self._lacks_amqrc else []
