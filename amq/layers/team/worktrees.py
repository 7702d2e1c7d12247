"""A Git worktree and branch for each agent: where they are, and how their links are made and mended."""

from __future__ import annotations

import glob
import os

import amq
from amq import layer
from amq.layers.team import paths

FOLDER = ".amq/worktrees"
# Variables with which a partial clone cannot start a program to fetch an object that it lacks.
NO_FETCHING = {"GIT_ALLOW_PROTOCOL": "none"}


def problem(project: str) -> str:
    """Why the project can have none, or ""."""
    git = layer.Git(project)
    try:
        git.output("rev-parse", "--show-toplevel")
    except layer.GitError as error:
        if not error.said:
            return str(error)
        return f"worktrees need Git, which says: {error.said}; run `git init`, and make a first commit"
    if git.attempt("rev-parse", "--verify", "HEAD").returncode:
        return "worktrees need a commit to start from, and this repository has none; make one first"
    return ""


def around(directory: str) -> tuple[str, str]:
    """The project and the session, if this lies in an agent's worktree. Otherwise the directory itself, and ""."""
    project, _, rest = directory.partition(f"/{FOLDER}/")
    return project, rest.partition("/")[0]


def top_of(directory: str) -> str:
    """The top of the checkout around a directory. Raises GitError outside Git."""
    return layer.Git(directory).line("rev-parse", "--show-toplevel")


def prefix_of(project: str) -> str:
    """The project's place in its checkout, such as "services/api/", or "" at the top. Raises GitError outside Git."""
    return layer.Git(project).line("rev-parse", "--show-prefix")


def common_dir(project: str) -> str:
    """The Git directory that the project shares with its worktrees, or "" outside Git."""
    common = layer.Git(project).line("rev-parse", "--git-common-dir", allow=(128,))
    return os.path.realpath(os.path.join(project, common)) if common else ""


def _target_of(file: str) -> str:
    """The path in one of the files by which Git links a checkout and its Git directory. "" if it is no such file."""
    try:
        target = os.fsdecode(layer.read_file(file, 8192) or b"").strip().removeprefix("gitdir: ")
    except amq.AmqError:  # A directory, or a symlink.
        return ""
    return os.path.realpath(os.path.join(os.path.dirname(file), target)) if target and "\0" not in target else ""


def git_dir_of(checkout: str) -> str:
    """The Git directory that the `.git` file of a worktree or a submodule names, or ""."""
    return _target_of(f"{checkout}/.git")


def checkout_of(git_dir: str) -> str:
    """The linked worktree that a Git directory names, or ""."""
    return os.path.dirname(_target_of(f"{git_dir}/gitdir"))


def _repository_of(checkout: str) -> str:
    """The common Git directory of a linked worktree, if the two name each other. Otherwise ""."""
    git_dir = git_dir_of(checkout)
    if git_dir and (named := checkout_of(git_dir)) and paths.same(named, checkout):
        return os.path.dirname(os.path.dirname(git_dir))
    return ""


def belongs_to(checkout: str, common: str) -> bool:
    """Whether it is a checkout of this repository. Only files are read, since Git would obey a stranger's settings."""
    if not common:
        return False
    return paths.same(_repository_of(checkout) or f"{checkout}/.git", common)


class Worktree:
    def __init__(self, project: str, session: str, handle: str) -> None:
        self.project, self.session, self.handle = project, session, handle
        self._below_project = f"/{FOLDER}/{session}/{handle}"
        self.path = project + self._below_project
        self.branch = f"amq/{session}/{handle}"
        self._git = layer.Git(project)

    def _is_behind_a_link(self) -> bool:
        return os.path.realpath(self.path) != os.path.realpath(self.project) + self._below_project

    def has_files(self) -> bool:
        return os.path.lexists(self.path) and not (os.path.isdir(self.path) and not os.listdir(self.path))

    def is_sound(self) -> bool:
        """Whether it is there, and is this repository's. After a move or a copy of the project it is not."""
        if self._is_behind_a_link() or not git_dir_of(self.path):
            return False
        return belongs_to(self.path, common_dir(self.project))

    def place_of(self, cwd: str) -> str:
        """A directory of the project, as the worktree has it."""
        prefix = self._git.line("rev-parse", "--show-prefix", allow=(128,))  # `make` reports the lack of a repository.
        return os.path.normpath(f"{self.path}/{prefix}{cwd}")

    def git_dir(self) -> str:
        """Where this repository keeps the worktree's index and HEAD, also from before a move or a copy. Or ""."""
        if not (common := common_dir(self.project)):
            return ""
        former = ""
        for git_dir in sorted(glob.glob(f"{glob.escape(common)}/worktrees/*")):
            checkout = checkout_of(git_dir)
            if checkout and paths.same(checkout, self.path):
                return git_dir
            if checkout.endswith(self._below_project) and not belongs_to(checkout, common):
                former = git_dir
        return former

    def obstacle(self) -> str:
        """For one that is not sound: what keeps `make` from making or mending it, or ""."""
        if self._is_behind_a_link():
            return f"a symlink leads {self.path} elsewhere; remove that link"
        git_dir = self.git_dir()
        if self.has_files():
            is_anothers = os.path.isdir(f"{self.path}/.git") or _repository_of(self.path)
            if git_dir and os.path.isdir(self.path) and not is_anothers:
                return ""
            return f"{self.path} is no worktree of this repository; move it aside, and amq makes a new one"
        own_places = [self.path, checkout_of(git_dir)] if git_dir else [self.path]
        listed = self._git.line("for-each-ref", "--format=%(refname) %(worktreepath)", "refs/heads/amq", allow=(128,))
        for name, _, checkout in (line.removeprefix("refs/heads/").partition(" ") for line in listed.splitlines()):
            if self.branch.startswith(f"{name}/") or name.startswith(f"{self.branch}/"):
                return f"the branch {name} is in the way of {self.branch}; rename it with `git branch -m`"
            if name == self.branch and checkout and not any(paths.same(checkout, own) for own in own_places):
                return f"{name} is checked out in {checkout}; switch branches there, or use another session"
        return ""

    def make(self) -> None:
        """Make it sound, and keep any files that it has. No hook runs.

        A new one is on its branch if that is there from before, and else on a new branch from the project's HEAD.
        """
        if self.is_sound():
            return
        if reason := problem(self.project) or self.obstacle():
            raise amq.AmqError(reason)
        layer.write_file(f"{self.project}/{FOLDER}/.gitignore", b"*\n", 0o644)
        # Not by `git worktree repair`, which in a copy follows the old links, and takes the original's worktree away.
        if self.has_files():
            git_dir = self.git_dir()
            self._tell_git_its_place(git_dir)
            layer.write_file(f"{self.path}/.git", os.fsencode(f"gitdir: {git_dir}\n"), 0o644)
        else:
            self._add()

    def _tell_git_its_place(self, git_dir: str) -> None:
        layer.write_file(f"{git_dir}/gitdir", os.fsencode(f"{os.path.realpath(self.path)}/.git\n"), 0o644)

    def has_branch(self) -> bool:
        return not self._git.attempt("show-ref", "--verify", f"refs/heads/{self.branch}").returncode

    def remove(self) -> None:
        """Delete it with whatever it holds, and have Git forget it. The branch stays."""
        if not (git_dir := self.git_dir()):
            return
        if not self.has_files():
            self._tell_git_its_place(git_dir)
            os.makedirs(self.path, exist_ok=True)  # Git finds it only if its parent is there, and it is not.
            os.rmdir(self.path)
        self._git.output("worktree", "remove", "--force", self.path)  # Without --force, any submodule stops Git.

    def _add(self) -> None:
        """Git remembers a worktree that was deleted by hand, and makes none in its place until it is told to forget."""
        try:
            self.remove()
            branch = [self.branch] if self.has_branch() else ["-b", self.branch]
            self._git.output("worktree", "add", "--quiet", self.path, *branch)
        except layer.GitError as error:
            raise amq.AmqError(f"Git could not make {self.path} ({error.said}); mend that, and try again") from None


def present(project: str) -> list[Worktree]:
    """Those of any session that have, or once had, a link to a repository."""
    links = sorted(glob.glob("*/*/.git", root_dir=f"{project}/{FOLDER}"))
    return [Worktree(project, *link.split("/")[:2]) for link in links]
