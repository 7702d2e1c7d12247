"""What the commit guard asks Git."""

from __future__ import annotations

import os

import amq
from amq.layer import Git, GitError


def has_no_commits_to_guard(error: amq.AmqError) -> bool:
    """Whether that failure means that Git is not installed, or that there is no checkout."""
    if not isinstance(error, GitError):
        return False
    return not error.said or "not a git repository" in error.said or "must be run in a work tree" in error.said


class Checkout:
    """`in_hook` is for the guard itself, which must see the index of the commit in progress."""

    def __init__(self, directory: str = ".", *, in_hook: bool = False) -> None:
        self.top = Git(directory, in_hook=in_hook).line("rev-parse", "--show-toplevel")
        self._git = Git(self.top, hooks=True, in_hook=in_hook)  # No command here runs a hook, but some ask for them.

    def git_path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.top, self._git.line("rev-parse", "--git-path", name)))

    def setting(self, key: str, *flags: str) -> str:
        return self._git.line("config", *flags, "--get", key, allow=(1,))

    def set(self, key: str, value: str) -> None:
        """In this repository alone, for all its worktrees. "" takes it out."""
        if value != self.setting(key, "--local"):
            self._git.output("config", "--local", *((key, value) if value else ("--unset-all", key)))

    def common_dir(self) -> str:
        return os.path.normpath(os.path.join(self.top, self._git.line("rev-parse", "--git-common-dir")))

    def leads_out(self, path: str) -> bool:
        """Whether a path in the checkout ends up outside it through a link, which may have come with a clone."""
        return f"{path}/".startswith(f"{self.top}/") and not self.holds(path)

    def holds(self, path: str) -> bool:
        places = map(os.path.realpath, (self.top, self.common_dir()))
        return any(f"{os.path.realpath(path)}/".startswith(f"{place}/") for place in places)

    def ignores(self, path: str) -> bool:
        return bool(self._git.output("check-ignore", "--", path, allow=(1, 128)))

    def own_changes(self) -> list[str]:
        """The staged files, as absolute paths, without those that a merge or a pick brought in as they are."""
        changed = self._differing_from()
        for source in self._sources():
            changed &= self._differing_from(source)
        return [f"{self.top}/{name}" for name in sorted(changed)]

    def _differing_from(self, *revision: str) -> frozenset[str]:
        options = ("--cached", "--name-only", "--no-renames", "--ignore-submodules=none", "-z")
        return frozenset(self._git.names("diff", *options, *revision, "--"))

    def _sources(self) -> list[str]:
        states = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "SQUASH_MSG", "rebase-merge")
        directory = self._git.line("rev-parse", "--absolute-git-dir")
        under_way = [state for state in states if os.path.exists(f"{directory}/{state}")]
        if not under_way and not self._revision("CHERRY_PICK_HEAD"):  # With reftable, that one is no file.
            return []
        # AUTO_MERGE is what Git made of both sides. It can outlive its merge, so it counts only during one.
        sources = [self._revision("CHERRY_PICK_HEAD"), self._revision("AUTO_MERGE")]
        if "MERGE_HEAD" in under_way:
            with open(f"{directory}/MERGE_HEAD", encoding="ascii") as heads:
                sources += heads.read().split()
        return list(filter(None, sources))

    def _revision(self, name: str) -> str:
        return self._git.line("rev-parse", "--quiet", "--verify", name, allow=(1,))
