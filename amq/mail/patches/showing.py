"""A patch for someone to read: that of a message, or one made of another checkout."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from amq.base import codec, message
from amq.base.errors import AmqError, NotFoundError
from amq.base.git import Git, GitError
from amq.mail.patches import stored

if TYPE_CHECKING:
    from amq.base.message import Message


class FileChange(NamedTuple):
    """How many lines a file gains and loses. Both are None for a binary file."""

    path: str
    added: int | None
    removed: int | None


class Patch(NamedTuple):
    """`base`, `head` and `branch` say what it was made of, or are "". `left_out` has the reason by path."""

    data: bytes
    base: str
    head: str
    branch: str
    left_out: dict[str, str]

    def _describe(self, *flags: str) -> bytes:
        """Only the patch is read. In a repository, Git would pass over the files outside the current directory."""
        if not self.data:
            return b""
        try:
            git = Git("/", env={"GIT_DIR": os.devnull})
            return git.output("apply", "--whitespace=nowarn", *flags, input=self.data)
        except GitError as error:
            if not error.said:
                raise
            raise AmqError(f"Git cannot read this patch ({error.said}); ask for it again", "bad_patch") from None

    def files(self) -> list[FileChange]:
        changes = []
        for line in os.fsdecode(self._describe("--numstat", "-z")).split("\0")[:-1]:
            added, removed, path = line.split("\t", 2)
            counts = (None, None) if added == "-" else (int(added), int(removed))
            changes.append(FileChange(codec.well_formed(path), *counts))
        return changes

    def summary(self) -> list[str]:
        """Git's lines about the files that are created, deleted or renamed, or whose mode changes."""
        return [line.strip() for line in self._describe("--summary").decode(errors="replace").split("\n")[:-1]]


def of_message(root: str, mail: Message) -> Patch:
    """`root` is one that has the message's files."""
    if not (facts := message.patch_facts(mail.header)):
        id = message.short(mail.id)
        step = f"`amq read {id} --save DIR` saves its attachments" if mail.attachments else "ask for one with --diff"
        raise NotFoundError(f"{id} has no patch; {step}", "no_patch")
    base, head, branch = (str(facts.get(key) or "") for key in ("base", "head", "branch"))
    return Patch(Path(stored.path_of(root, mail)).read_bytes(), base, head, branch, message.left_out_of(mail.header))


def of_checkout(top: str, base: str, head: str, queue: str) -> Patch:
    """From the commit `base` to the commit `head` or, for "", to the files. Without `base`, all files are new.

    The checkout is someone else's, so none of its filters is run, and what looks like a secret is left out.
    """
    from amq.mail.patches import of_commits, of_files
    from amq.mail.patches.checkouts import Checkout
    from amq.mail.patches.making import Rules
    from amq.mail.patches.scratch import io_failure, scratch_folder

    checkout = Checkout(top)
    base = base or checkout.empty_tree()
    try:
        with scratch_folder() as scratch:
            if head:
                made = of_commits.make(checkout, scratch, base, head, Rules(queue))
            else:
                made, _ = of_files.make(checkout, scratch, base, Rules(queue))
    except OSError as error:
        raise io_failure("no patch was made", error) from None
    return Patch(made.data, base, head, "" if head else checkout.branch_named("HEAD"), made.reasons())
