"""A Git checkout's changes as a patch to send along, and whether the checkout still matches one that was sent."""

from __future__ import annotations

import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from amq.core.tree import roots
from amq.errors import AmqError, Option, UsageError

if TYPE_CHECKING:
    from amq.core.send.draft import Draft
    from amq.message import Message

NAME = "changes.patch"
MAX_NEW = 100 << 20
# A Git hook that runs amq passes these down, and they would lead git to that repository whatever the directory.
_NOT_INHERITED = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_DIFF_OPTS")
# Writing an index must start no hook or daemon, and leave no shared part of it in the repository.
_SETTINGS = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "core.safecrlf=false")


class _Checkout:
    def __init__(self, directory: str) -> None:
        self._env = {name: value for name, value in os.environ.items() if name not in _NOT_INHERITED}
        self._env |= {"LC_ALL": "C", "GIT_LITERAL_PATHSPECS": "0"}
        self.top = directory
        self.top = self._line("rev-parse", "--show-toplevel")

    def _run(self, *words: str, input: bytes = b"", may_fail: bool = False) -> bytes:
        argv = ["git", *(word for setting in _SETTINGS for word in ("-c", setting)), "-C", self.top, *words]
        try:
            done = subprocess.run(argv, input=input, capture_output=True, env=self._env, check=False)
        except OSError as error:
            raise AmqError(f"git cannot be run ({error.strerror}); install it, or put it on PATH") from None
        said = " ".join(os.fsdecode(done.stderr).split())[:500]
        if done.returncode and "not a git repository" in said:
            remedy = ("run this in one", Option("attach", ", or send files with {}"))
            raise UsageError(f"{self.top} is not in a Git checkout", "no_checkout", remedy=remedy)
        if done.returncode and not may_fail:
            raise AmqError(f"no patch was made, since git says: {said}; mend that, and try again")
        return b"" if done.returncode else done.stdout

    def _line(self, *words: str, may_fail: bool = False) -> str:
        return os.fsdecode(self._run(*words, may_fail=may_fail)).removesuffix("\n")

    def branch(self) -> str:
        return self._line("symbolic-ref", "--quiet", "--short", "HEAD", may_fail=True)

    def commit(self, revision: str) -> str:
        """Its id. `REV...` is where HEAD forked from REV. Before the first commit, HEAD is the empty tree."""
        name = revision.removesuffix("...")
        if name.isprintable() and not name.startswith(("-", "^")):
            found = self._line("rev-parse", "--verify", f"{name}^{{commit}}", may_fail=True)
            if found and name != revision:
                found = self._line("merge-base", found, "HEAD", may_fail=True)
            if found:
                return found
        if revision == "HEAD":
            return self._line("hash-object", "-t", "tree", "--stdin")
        remedy = [Option("base", "give {} a branch, a tag or a commit")]
        raise UsageError(f'"{revision}" is no commit of {self.top}', "bad_base", remedy=remedy)

    def _new_files(self, paths: list[str]) -> list[bytes]:
        listed = self._run("ls-files", "--others", "--exclude-standard", "-z", "--", *paths).split(b"\0")[:-1]
        names = [name for name in listed if not name.endswith(b"/")]  # Those are other repositories.
        sizes = {name: os.lstat(os.path.join(os.fsencode(self.top), name)).st_size for name in names}
        if sum(sizes.values()) > MAX_NEW:
            largest = os.fsdecode(max(sizes, key=sizes.__getitem__))
            problem = f"the new files are over the limit of 100 MiB for a patch, and {largest} is the largest"
            raise UsageError(f"{problem}; add those that need no review to .gitignore", "too_large")
        return names

    def write_patch(self, base: str, scratch: str, queue: str) -> str:
        """Returns its path. All is staged in an index and an object store under `scratch`, so nothing else changes."""
        index, objects = (
            os.path.join(self.top, self._line("rev-parse", "--git-path", name)) for name in ("index", "objects")
        )
        with suppress(FileNotFoundError):
            shutil.copy2(index, f"{scratch}/index")  # With its time, by which git knows which files to look at again.
        os.makedirs(f"{scratch}/objects/info")
        with open(f"{scratch}/objects/info/alternates", "wb") as alternates:
            alternates.write(os.fsencode(objects) + b"\n")
        self._env |= {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_OBJECT_DIRECTORY": f"{scratch}/objects"}
        mail = os.path.relpath(os.path.realpath(queue), self.top)
        paths = [".", f":(exclude,literal){mail}"] if mail.split("/")[0] not in (".", "..") else ["."]
        self._run("add", "--update")
        self._run("update-index", "--add", "--replace", "-z", "--stdin", input=b"\0".join(self._new_files(paths)))
        # Unlike `git diff`, this heeds none of the person's settings for colour, prefixes or external tools.
        patch = f"{scratch}/{NAME}"
        flags = ("--cached", "--patch", "--binary", "--full-index", "--find-renames", f"--output={patch}")
        self._run("diff-index", *flags, base, "--", *paths)
        return patch


def _digest(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def attached(draft: Draft, queue: str) -> Iterator[None]:
    """Inside the block, the draft has the current directory's changes. Those in `queue`, which is mail, are none."""
    if "git" in (draft.context or {}):
        raise UsageError('the context has the key "git", which the patch needs for itself; give yours another name')
    checkout, revision = _Checkout(roots.here()), draft.base or "HEAD"
    base = checkout.commit(revision)
    with tempfile.TemporaryDirectory(prefix="amq-") as scratch:
        patch = checkout.write_patch(base, scratch, queue)
        if not os.path.getsize(patch):
            remedy = ("change something first", Option("base", ", or for committed work name an earlier commit by {}"))
            raise UsageError(f"nothing has changed in {checkout.top} since {revision}", "no_changes", remedy=remedy)
        facts = {"checkout": checkout.top, "base": base, "branch": checkout.branch(), "digest": _digest(patch)}
        draft.context = (draft.context or {}) | {"git": facts}
        draft.attach = [patch, *draft.attach]
        yield


def has_changed(sent: Message, queue: str) -> bool | None:
    """None if it has no patch. A checkout that is gone, or that git cannot read, no longer matches."""
    facts = sent.context["git"]
    if not (isinstance(facts, dict) and facts.get("digest") in [entry["sha256"] for entry in sent.attachments]):
        return None
    top, base = str(facts.get("checkout")), str(facts.get("base"))
    try:
        with tempfile.TemporaryDirectory(prefix="amq-") as scratch:
            return not base.isalnum() or _digest(_Checkout(top).write_patch(base, scratch, queue)) != facts["digest"]
    except (AmqError, OSError, ValueError):
        return True
