"""Read a checkout's files as Git sees them, without running any program that the checkout names.

Whoever may write in a sandbox can write the config of a submodule or a nested repository. So Git is given a scratch
repository, with a copy of the real one's index.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from amq.base.errors import AmqError
from amq.base.git import Git, GitError
from amq.mail.patches.scratch import SCRATCH_PREFIX, ScratchRepository, copy_if_there
from amq.queue import layout, worktrees

SUBMODULE = "160000"
# A scratch index must be one whole file, and a line ending that Git dislikes must not stop it.
INDEX_SETTINGS = ("core.splitIndex=false", "index.sparse=false", "core.ignoreStat=false", "core.safecrlf=false")
_MAX_UNTRACKED = 1 << 30
_STAGING_TRIES = 10


class Entry(NamedTuple):
    """A file as Git records it."""

    mode: str
    id: str


Entries = dict[str, Entry]  # By path from the top of the checkout.


def as_input(items: Iterable[str]) -> bytes:
    """For a Git command with `-z --stdin`."""
    return b"".join(os.fsencode(item) + b"\0" for item in items)


def differing(one: Entries, other: Entries) -> set[str]:
    return {path for path, _ in one.items() ^ other.items()}


def set_entries(git: Git, entries: Mapping[str, Entry | None]) -> None:
    """Put these files into the index. None takes one out."""
    if absent := [path for path, entry in entries.items() if entry is None]:
        git.output("update-index", "--force-remove", "-z", "--stdin", input=as_input(absent))
    if lines := [f"{entry.mode} {entry.id}\t{path}" for path, entry in entries.items() if entry]:
        git.output("update-index", "-z", "--index-info", input=as_input(lines))


def _is_queue(directory: str) -> bool:
    mailboxes = (layout.mailbox(directory, handle) for handle in layout.handles(directory))
    has_inbox = any(os.path.isdir(f"{mailbox}/inbox/new") for mailbox in mailboxes)
    return has_inbox or os.path.basename(directory) == layout.DEFAULT_ROOT


class WorkingTree:
    """The checkout at `top`, as it is now. Its files in `queue`, which are mail, are passed over.

    `staged` is its index. `touched` has the tracked files that may differ from that, and `marked` those that Git has
    been told not to look at. `untracked` has no ignored files, nor those of `nested` repositories or `other_queues`.
    """

    def __init__(self, top: str, git_dir: str, config: Mapping[str, str], scratch: str, queue: str) -> None:
        self.top = top
        self._config, self._queue = config, os.path.realpath(queue)
        self._mail_prefix = os.path.relpath(self._queue, top) + "/"
        self._repository = ScratchRepository(top, scratch, git_dir=git_dir, config=config)
        self._scratch = self._repository.path
        self._git = self._git_with(self._repository.copy_index())
        self.staged: Entries = {}
        self.marked: set[str] = set()
        self._read_index()
        # With `dirty`, Git compares a submodule's commit, but does not start another Git inside it.
        listed = self._git.names("diff-files", "--name-status", "-z", "--ignore-submodules=dirty")
        statuses = dict(zip(listed[1::2], listed[::2], strict=True))
        self.touched = {path for path in statuses if not self.is_mail(path)}
        self._deleted = {path for path, status in statuses.items() if status == "D"}
        self.untracked: set[str] = set()
        self.nested: set[str] = set()
        self.other_queues: set[str] = set()
        self._read_untracked()

    def _git_with(self, index: str, *, with_filters: bool = False) -> Git:
        env = {"GIT_INDEX_FILE": index, "GIT_OBJECT_DIRECTORY": f"{self._scratch}/objects"}
        if with_filters:
            return Git(self.top, env=env, settings=INDEX_SETTINGS)
        return self._repository.git(env=env, settings=INDEX_SETTINGS)

    def _read_index(self) -> None:
        for line in self._git.names("ls-files", "--stage", "-v", "-z"):
            facts, _, path = line.partition("\t")
            tag, mode, id, _ = facts.split()
            self.staged[path] = Entry(mode, id)
            # S is skip-worktree, which a sparse checkout sets on the files it lacks. Lower case is assume-unchanged.
            if tag == "h" or (tag in "Ss" and os.path.lexists(f"{self.top}/{path}")):
                self.marked.add(path)
        # The second call also makes a split index whole, so that it can be copied.
        for flags in (("--no-skip-worktree",), ("--no-assume-unchanged", "--no-split-index")):
            if self.staged:
                self._git.output("update-index", *flags, "-z", "--stdin", input=as_input(self.marked))

    def _read_untracked(self) -> None:
        scratch_prefix = os.path.relpath(f"{os.path.realpath(tempfile.gettempdir())}/{SCRATCH_PREFIX}", self.top)
        own_worktrees = worktrees.others(self.top)
        queue_around = {"": ""}  # By folder.

        def queue_of(folder: str) -> str:
            if folder not in queue_around:
                above = queue_of(os.path.dirname(folder))
                queue_around[folder] = above or (folder if _is_queue(f"{self.top}/{folder}") else "")
            return queue_around[folder]

        for path in self._git.names("ls-files", "--others", "--exclude-standard", "-z"):
            if self.is_mail(path) or path.startswith(scratch_prefix):
                continue
            is_repository, folder = path.endswith("/"), os.path.dirname(path)
            if queue := queue_of(folder):
                if not is_repository:
                    self.other_queues.add(queue)
            elif not is_repository:
                self.untracked.add(path)
            elif f"{self.top}/{folder}" not in own_worktrees:
                self.nested.add(folder)

    def is_mail(self, path: str) -> bool:
        return path.startswith(self._mail_prefix)

    def size(self, path: str) -> int:
        try:
            return os.lstat(f"{self.top}/{path}").st_size
        except (FileNotFoundError, NotADirectoryError):
            return 0  # A build has removed it since it was listed.

    def content_of(self, entry: Entry) -> bytes:
        return self._git.output("cat-file", "blob", entry.id)

    def committed(self, commit: str) -> Entries:
        entries = {}
        for line in self._git.names("ls-tree", "-r", "-z", commit):
            facts, _, path = line.partition("\t")
            mode, _, id = facts.split()
            entries[path] = Entry(mode, id)
        return entries

    def inner(self, path: str) -> WorkingTree:
        """A submodule or a nested repository. Its own config is never read."""
        git_dir = self._git.line("rev-parse", "--resolve-git-dir", f"{self.top}/{path}/.git")
        return WorkingTree(f"{self.top}/{path}", git_dir, self._config, self._scratch, self._queue)

    def _fresh_index(self, *, with_filters: bool = False) -> Git:
        index = f"{tempfile.mkdtemp(dir=self._scratch)}/index"
        copy_if_there(f"{self._scratch}/index", index)
        return self._git_with(index, with_filters=with_filters)

    def _stage(self, git: Git, paths: Collection[str], *flags: str) -> None:
        """Git gives up if a file goes while it is being read, as happens during a build, so it is tried again."""
        for tries_left in reversed(range(_STAGING_TRIES)):
            present = {path for path in paths if path not in self._deleted and os.path.lexists(f"{self.top}/{path}")}
            if gone := set(paths) - present:
                git.output("update-index", "--force-remove", "-z", "--stdin", input=as_input(gone))
            paths, words = present, ("update-index", "--add", "--remove", "--replace", *flags, "-z", "--stdin")
            try:
                git.output(*words, input=as_input(sorted(paths)))
                return
            except GitError:
                if not tries_left:
                    raise

    def contents(self, skipped: Collection[str] = (), unfiltered: Collection[str] = ()) -> Entries:
        """Every file as it is on disk. Those in `skipped` are not read.

        The index has what a filter made of a file. Those in `unfiltered` are read even if they are untouched.
        """
        if sum(map(self.size, self.untracked.difference(skipped))) > _MAX_UNTRACKED:
            raise AmqError(f"the untracked files in {self.top} are over 1 GiB")
        git = self._fresh_index()
        if unfiltered:
            git.output("update-index", "--force-remove", "-z", "--stdin", input=as_input(unfiltered))
        self._stage(git, self.touched.union(self.untracked, unfiltered).difference(skipped), "--info-only")
        entries = {}
        for line in git.names("ls-files", "--stage", "-z"):
            facts, _, path = line.partition("\t")
            mode, id, _ = facts.split()
            entries[path] = Entry(mode, id)
        return entries

    def index_with(self, from_disk: Collection[str], fixed: Mapping[str, Entry | None], *, with_filters: bool) -> Git:
        """Git with a copy of the index, in which some files are as on disk, and others `fixed` (None is absent).

        `with_filters` uses the real repository's config, and so runs the programs that it names.
        """
        git = self._fresh_index(with_filters=with_filters)
        self._stage(git, from_disk)
        set_entries(git, fixed)
        return git
