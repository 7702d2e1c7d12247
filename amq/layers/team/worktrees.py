"""A Git worktree and branch for each agent. amq makes them, and never removes one."""

from __future__ import annotations

import os
import subprocess

import amq
from amq import layer

FOLDER = ".amq/worktrees"


def _git(directory: str, *words: str) -> subprocess.CompletedProcess[str]:
    # A Git hook's variables would lead it to another checkout.
    env = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    }
    argv = ["git", "-C", directory, *words]
    try:
        return subprocess.run(argv, env=env, input="", capture_output=True, text=True, errors="surrogateescape")
    except OSError as error:
        return subprocess.CompletedProcess(argv, 127, "", f"git cannot be run: {error.strerror}")


def problem(project: str) -> str:
    """Why the project can have none, or ""."""
    if (found := _git(project, "rev-parse", "--show-toplevel")).returncode:
        return f"worktrees need Git, which says: {found.stderr.strip()}; run `git init`, and make a first commit"
    if _git(project, "rev-parse", "--verify", "HEAD").returncode:
        return "worktrees need a commit to start from, and this repository has none; make one first"
    return ""


class Worktree:
    def __init__(self, project: str, session: str, handle: str) -> None:
        self._project = project
        self.path = f"{project}/{FOLDER}/{session}/{handle}"
        self.branch = f"amq/{session}/{handle}"

    def exists(self) -> bool:
        return os.path.isfile(f"{self.path}/.git")

    def place_of(self, cwd: str) -> str:
        """A directory of the project, as the worktree has it."""
        prefix = _git(self._project, "rev-parse", "--show-prefix").stdout.rstrip("\n")
        return os.path.normpath(f"{self.path}/{prefix}{cwd}")

    def make(self) -> None:
        """On its branch if that is there from before, else on a new one from the project's HEAD."""
        if os.path.realpath(self.path) != os.path.realpath(self._project) + self.path.removeprefix(self._project):
            raise amq.AmqError(f"a symlink leads {self.path} elsewhere; remove that link")
        if self.exists():
            return
        if reason := problem(self._project):
            raise amq.AmqError(reason)
        layer.write_file(f"{self._project}/{FOLDER}/.gitignore", b"*\n", 0o644)
        if not os.path.lexists(self.path):
            _git(self._project, "worktree", "remove", self.path)  # Git may remember one that was deleted by hand.
        is_new = _git(self._project, "show-ref", "--verify", f"refs/heads/{self.branch}").returncode
        done = _git(self._project, "worktree", "add", "--quiet", self.path, *(["-b"] if is_new else []), self.branch)
        if done.returncode:
            raise amq.AmqError(f"Git could not make {self.path} ({done.stderr.strip()}); mend that, and try again")


def describe(checkout: str) -> str:
    """For whoever takes the work over. "" outside Git."""
    status = _git(checkout, "--no-optional-locks", "-c", "core.fsmonitor=", "status", "--porcelain")
    if status.returncode:
        return ""
    branch = _git(checkout, "branch", "--show-current").stdout.strip()
    commit = _git(checkout, "log", "-1", "--no-show-signature", "--format=%h %s").stdout.strip()[:100]
    files = [line[3:] for line in status.stdout.splitlines()]
    changes = ", ".join(files[:10]) + (f" and {len(files) - 10} more" if files[10:] else "")
    place = f"{checkout}, on {f'the branch {branch}' if branch else 'no branch'}, at {commit or 'no commit'}"
    return f"{place}. Not committed there: {changes or 'nothing'}."
