"""A Git checkout's commits and settings, and how its files differ from a commit."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from amq.base.errors import AmqError, Option, UsageError
from amq.base.git import NO_FETCHING, NO_SUCH_THING, Git
from amq.mail.patches.scratch import settings_of
from amq.mail.patches.working_trees import SUBMODULE, Entries, WorkingTree, as_input, differing
from amq.queue import worktrees

# For `diff-index` and `diff-tree`. Unlike `git diff`, they heed no setting for colour, prefixes or external tools.
PATCH_FLAGS = ("--patch", "--binary", "--full-index", "--find-renames", "--ignore-submodules=dirty")
MAIN_HEAD = "main-worktree/HEAD"  # Git's name, in any worktree, for the HEAD of the main checkout.
_LENDER = "alternate: "
# What Git keeps in its directory while each command is unfinished. A rebase comes first, since it picks and merges.
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply/applying": "am",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
}


def commit_id(git: Git, revision: str) -> str:
    """The commit that someone's text names, or "" if it names none. The text is never taken for an option."""
    if not revision.isprintable() or revision.startswith(("-", "^")):
        return ""
    return git.line("rev-parse", "--verify", f"{revision}^{{commit}}", allow=NO_SUCH_THING)


class Checkout:
    """The repository around a directory. Nothing that is asked of it here reads a file of the working tree."""

    def __init__(self, directory: str) -> None:
        self.git = Git(directory, env=NO_FETCHING)
        self.top = self.git.line("rev-parse", "--show-toplevel")
        self.git.directory = self.top
        self.config = settings_of(self.git)

    def working_tree(self, scratch: str, queue: str) -> WorkingTree:
        return WorkingTree(self.top, self.git.line("rev-parse", "--absolute-git-dir"), self.config, scratch, queue)

    def borrowed_history(self) -> str:
        """Where its commits come from, if that is a repository which does not name this checkout as its own; or ""."""
        common = worktrees.common_dir(self.top)
        is_submodule = "core.worktree" in self.config and common == os.path.realpath(worktrees.git_dir(self.top))
        if not (common == f"{self.top}/.git" or is_submodule or worktrees.lists(self.top)):
            return common
        if lenders := [line for line in self.git.line("count-objects", "-v").split("\n") if line.startswith(_LENDER)]:
            return lenders[0].removeprefix(_LENDER)
        objects = Path(common, "objects")
        links = (path for path in (objects, *objects.glob("*"), *objects.glob("pack/*")) if path.is_symlink())
        return next(map(os.path.realpath, links), "")

    def branch_named(self, revision: str) -> str:
        """The branch, local or remote, that a revision names, or "". `HEAD` names the one that is checked out."""
        if revision == "HEAD":  # Its branch may have no commit yet.
            name = self.git.line("symbolic-ref", "--quiet", "HEAD", allow=NO_SUCH_THING)
        else:
            name = self.git.line("rev-parse", "--verify", "--symbolic-full-name", revision, allow=NO_SUCH_THING)
        return name.split("/", 2)[2] if name.startswith(("refs/heads/", "refs/remotes/")) else ""

    def tip_of(self, branch: str) -> str:
        """The commit of what `branch_named` has given, or "" if that is gone."""
        return commit_id(self.git, f"refs/heads/{branch}") or commit_id(self.git, f"refs/remotes/{branch}")

    def in_progress(self) -> str:
        """The Git command that has stopped halfway here, such as "merge" or "rebase", or ""."""
        git_dir = worktrees.git_dir(self.top)
        return next((command for name, command in _UNFINISHED.items() if os.path.exists(f"{git_dir}/{name}")), "")

    def no_commit(self, revision: str, option: str) -> UsageError:
        remedy: list[str | Option] = [Option(option, "give {} a branch, a tag or a commit")]
        # An agent's branch ends with its handle, which is a natural thing to try.
        branches = self.git.line("for-each-ref", "--format=%(refname:short)", "refs/heads").split("\n")
        if alike := [branch for branch in branches if branch.endswith(f"/{revision}")]:
            remedy.append(f", such as the branch {' or '.join(alike[:3])}")
        return UsageError(f'"{revision}" is no commit of {self.top}', f"bad_{option}", remedy=remedy)

    def fork(self, one: str, other: str) -> str:
        """The latest commit that both have, also by way of a squash that amq has noted. "" if there is none."""
        git = Git(self.top, env={**NO_FETCHING, **Git.SQUASHES_AS_MERGES})
        return git.line("merge-base", one, other, allow=NO_SUCH_THING)

    def commit(self, revision: str) -> str:
        """Its id. `REV...` is where HEAD forked from REV. Before the first commit, HEAD is the empty tree."""
        name = revision.removesuffix("...")
        id = commit_id(self.git, name)
        if id and name != revision:
            id = self.fork(id, "HEAD")
        if id:
            return id
        if revision == "HEAD":
            return self.empty_tree()
        raise self.no_commit(revision, "base")

    def empty_tree(self) -> str:
        return self.git.line("hash-object", "-t", "tree", "--stdin")

    def upstream_ahead(self, branch: str, base: str, head: str) -> tuple[str, int]:
        """The branch's upstream, and how many of its commits `head` has and `base` lacks."""
        upstream = self.git.line("rev-parse", "--abbrev-ref", f"{branch}@{{upstream}}", allow=NO_SUCH_THING)
        fork = upstream and self.fork(f"{branch}@{{upstream}}", head)
        return upstream, int(self.git.line("rev-list", "--count", f"{base}..{fork}")) if fork else 0

    def tracked(self) -> set[str]:
        return set(self.git.names("ls-files", "-z"))

    def filtered(self, paths: Collection[str]) -> set[str]:
        """Those of the files that Git passes through a program, such as LFS, when it stages them."""
        settings = (name for name, value in self.config.items() if value and name.endswith((".clean", ".process")))
        drivers = {name.removeprefix("filter.").rpartition(".")[0] for name in settings if name.startswith("filter.")}
        if not (drivers and paths):
            return set()
        listed = self.git.names("check-attr", "-z", "--stdin", "filter", input=as_input(paths))
        return {path for path, driver in zip(listed[::3], listed[2::3], strict=True) if driver in drivers}


class Fingerprint(NamedTuple):
    """Digests of a checkout's changes, which depend neither on Git's settings nor on what has been committed.

    A file with a filter seems changed as soon as it is touched, since the filter is not run. `paths` and `certain` tell
    that case from a real change. `inner` is for submodules and nested repositories, and "" if one could not be read.
    """

    files: str
    paths: str
    certain: str
    inner: str


def _digest(items: Iterable[object]) -> str:
    return hashlib.sha256(as_input(map(ascii, items))).hexdigest()[:32]


def _files_digest(paths: Iterable[str], entries: Entries) -> str:
    return _digest((path, *entries.get(path, ())) for path in sorted(paths))


class InnerChanges:
    """What differs in the repositories inside a working tree: `digests` by path, or for the `unreadable` the reason."""

    def __init__(self, tree: WorkingTree, entries: Entries) -> None:
        self.digests: dict[str, str] = {}
        self.unreadable: dict[str, str] = {}
        commits = {path: entry.id for path, entry in entries.items() if entry.mode == SUBMODULE}
        for path in sorted(tree.nested.union(commits)):
            if tree.is_mail(f"{path}/") or not os.path.lexists(f"{tree.top}/{path}/.git"):
                continue
            try:
                self._read(path, tree.inner(path), commits.get(path))
            except (AmqError, OSError) as error:
                self.unreadable[path] = str(error)

    def _read(self, path: str, tree: WorkingTree, commit: str | None) -> None:
        entries = tree.contents()
        deeper = InnerChanges(tree, entries)
        if deeper.unreadable:
            self.unreadable[path] = min(deeper.unreadable.values())
        elif commit is None or deeper.digests or entries != tree.committed(commit):
            self.digests[path] = _digest([_files_digest(entries, entries), *deeper.digests.items()])


class Changes:
    """How a working tree differs from `before`, the files of a commit. The `skipped` files are not read.

    `paths` are the files that differ, `edited` those that differ from the index, and `filtered` those of either that
    have a filter.
    """

    def __init__(self, checkout: Checkout, tree: WorkingTree, before: Entries, skipped: Collection[str]) -> None:
        self.before = before
        candidates = differing(before, tree.staged).union(tree.touched, tree.untracked).difference(skipped)
        self.filtered = {path for path in checkout.filtered(candidates) if os.path.isfile(f"{tree.top}/{path}")}
        self.after = tree.contents(skipped, self.filtered)
        self.paths = {path for path in differing(before, self.after) & candidates if not tree.is_mail(path)}
        self.edited = differing(tree.staged, self.after) & (tree.touched | tree.untracked)
        self.inner = InnerChanges(tree, self.after)

    def fingerprint(self, skipped: Collection[str] = ()) -> Fingerprint:
        paths = self.paths.difference(skipped)
        doubtful = self.filtered.intersection(self.before)
        return Fingerprint(
            files=_files_digest(paths, self.after),
            paths=_digest(sorted(paths)),
            certain=_files_digest(paths - doubtful, self.after),
            inner="" if self.inner.unreadable else _digest(self.inner.digests.items()),
        )


def changed_paths(git: Git, commit: str) -> list[str]:
    """The paths at which the index of `git` differs from a commit."""
    return git.names("diff-index", "--cached", "--name-only", "-z", "--ignore-submodules=dirty", commit, "--")


def patch_of(git: Git, base: str, settings: Iterable[str] = ()) -> bytes:
    """How the index of `git` differs from a commit."""
    options = [word for setting in settings for word in ("-c", setting)]
    return git.output(*options, "diff-index", "--cached", *PATCH_FLAGS, base, "--")
