"""What the commit guard asks Git."""

from __future__ import annotations

import os
import subprocess

import amq


class Checkout:
    def __init__(self, directory: str = ".") -> None:
        self.top = directory
        self.top = self.run("rev-parse", "--show-toplevel")

    def run(self, *words: str, may_fail: tuple[int, ...] = ()) -> str:
        """`may_fail` are the exit codes by which this command says "there is none"."""
        try:
            done = subprocess.run(["git", "-C", self.top, *words], capture_output=True, check=False)
        except OSError as error:
            raise amq.AmqError(f"git cannot be run ({error.strerror}); install it, or put it on PATH") from None
        if done.returncode not in (0, *may_fail):
            said = " ".join(os.fsdecode(done.stderr).split())[:500]
            step = "run this inside your project" if "not a git repository" in said else "mend that, and run this again"
            raise amq.AmqError(f"git says: {said}; {step}")
        return os.fsdecode(done.stdout).removesuffix("\n")

    def git_path(self, name: str) -> str:
        return os.path.normpath(os.path.join(self.top, self.run("rev-parse", "--git-path", name)))

    def setting(self, key: str, *flags: str) -> str:
        return self.run("config", *flags, "--get", key, may_fail=(1,))

    def set(self, key: str, value: str) -> None:
        """In this repository alone, for all its worktrees. "" takes it out."""
        if value != self.setting(key, "--local"):
            self.run("config", "--local", *((key, value) if value else ("--unset-all", key)))

    def common_dir(self) -> str:
        return os.path.normpath(os.path.join(self.top, self.run("rev-parse", "--git-common-dir")))

    def holds(self, path: str) -> bool:
        places = map(os.path.realpath, (self.top, self.common_dir()))
        return any(f"{os.path.realpath(path)}/".startswith(f"{place}/") for place in places)

    def ignores(self, path: str) -> bool:
        return bool(self.run("check-ignore", "--", path, may_fail=(1, 128)))

    def own_changes(self) -> list[str]:
        """The staged files, as absolute paths, without those that a merge or a pick brought in as they are."""
        changed = self._differing_from()
        for source in self._sources():
            changed &= self._differing_from(source)
        return [f"{self.top}/{name}" for name in sorted(changed)]

    def _differing_from(self, *revision: str) -> frozenset[str]:
        names = self.run("diff", "--cached", "--name-only", "--no-renames", "-z", *revision, "--")
        return frozenset(names.split("\0")[:-1])

    def _sources(self) -> list[str]:
        states = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "SQUASH_MSG", "rebase-merge")
        directory = self.run("rev-parse", "--absolute-git-dir")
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
        return self.run("rev-parse", "--quiet", "--verify", name, may_fail=(1,))
