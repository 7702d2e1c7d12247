"""A Git worktree and branch for each agent. amq makes them, and never removes one."""

from __future__ import annotations

import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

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


def around(directory: str) -> tuple[str, str]:
    """The project and the session, if this lies in an agent's worktree. Otherwise the directory itself, and ""."""
    project, _, rest = directory.partition(f"/{FOLDER}/")
    return project, rest.partition("/")[0]


def _lines(path: str) -> list[bytes]:
    return (layer.read_file(os.path.realpath(path), 1 << 20) or b"").splitlines()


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

    def obstacle(self) -> str:
        """What would keep Git from making it, or ""."""
        listed = _git(self._project, "for-each-ref", "--format=%(refname) %(worktreepath)", "refs/heads/amq").stdout
        for name, _, checkout in (line.removeprefix("refs/heads/").partition(" ") for line in listed.splitlines()):
            if self.branch.startswith(f"{name}/") or name.startswith(f"{self.branch}/"):
                return f"the branch {name} is in the way of {self.branch}; rename it with `git branch -m`"
            if name == self.branch and checkout and os.path.realpath(checkout) != os.path.realpath(self.path):
                return f"{name} is checked out in {checkout}; switch branches there, or use another session"
        return ""

    def make(self) -> None:
        """On its branch if that is there from before, else on a new one from the project's HEAD."""
        if os.path.realpath(self.path) != os.path.realpath(self._project) + self.path.removeprefix(self._project):
            raise amq.AmqError(f"a symlink leads {self.path} elsewhere; remove that link")
        if self.exists():
            return
        if reason := problem(self._project) or self.obstacle():
            raise amq.AmqError(reason)
        layer.write_file(f"{self._project}/{FOLDER}/.gitignore", b"*\n", 0o644)
        if not os.path.lexists(self.path):
            _git(self._project, "worktree", "remove", self.path)  # Git may remember one that was deleted by hand.
        is_new = _git(self._project, "show-ref", "--verify", f"refs/heads/{self.branch}").returncode
        done = _git(self._project, "worktree", "add", "--quiet", self.path, *(["-b"] if is_new else []), self.branch)
        if done.returncode:
            raise amq.AmqError(f"Git could not make {self.path} ({done.stderr.strip()}); mend that, and try again")

    def _untracked(self) -> set[str]:
        return set(_git(self.path, "ls-files", "-z", "--others", "--exclude-standard").stdout.split("\0"))

    @contextmanager
    def ignoring_new_files(self) -> Iterator[None]:
        """amq's copies of settings would be committed by the agent, and would block a merge or a removal."""
        before = self._untracked()
        yield
        if not (new := self._untracked() - before):
            return
        # Git's `info/exclude` would also hide the originals. It takes one more list only, so this has the user's too.
        default = f"{os.environ.get('XDG_CONFIG_HOME') or os.path.expanduser('~/.config')}/git/ignore"
        theirs = _git(self._project, "config", "--path", "core.excludesFile").stdout.rstrip("\n") or default
        ours = f"{self._project}/{FOLDER}/.ignored"
        patterns = [os.fsencode("/" + re.sub(r"([*?[\\])", r"\\\1", name)) for name in sorted(new)]
        layer.write_file(ours, b"\n".join(dict.fromkeys([*_lines(ours), *_lines(theirs), *patterns])) + b"\n", 0o644)
        _git(self._project, "config", "--file", f"{ours}.config", "core.excludesFile", ours)
        _git(self._project, "config", f"includeIf.onbranch:{self.branch.rpartition('/')[0]}/.path", f"{ours}.config")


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
