"""Attach a Git checkout's changes to a message as a patch, and say what is in it and what is left out."""

from __future__ import annotations

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from amq.base import codec, message, secret_files, text
from amq.base.errors import AmqError, Option, UsageError, cause
from amq.mail.patches import patch_checks
from amq.mail.patches.checkouts import Changes, Checkout, patch_of
from amq.mail.patches.scratch import SCRATCH_PREFIX
from amq.mail.patches.stored import NAME
from amq.mail.patches.working_trees import SUBMODULE, Entry, WorkingTree
from amq.queue.context import current_directory

if TYPE_CHECKING:
    from amq.mail.draft import Draft
    from amq.queue.roots import Root

MAX_NEW = 100 << 20


class Summary(NamedTuple):
    """For the sender. `files` has the new ones first. `includable` has those left out that `include` would send."""

    files: list[str]
    new: set[str]
    includable: list[str]
    warnings: list[str]


def _included(tree: WorkingTree, given: str, repositories: set[str]) -> str:
    """The path from the top of the checkout. It may be given from there too, since results list it so."""
    places = [os.path.join(start, os.path.expanduser(given)) for start in (current_directory(), tree.top)]
    place = next(filter(os.path.lexists, places), "")
    if not place:
        remedy = [Option("include", "give {} the path of a file")]
        raise UsageError(f"there is no file {given}", "bad_include", remedy=remedy)
    folder, name = os.path.split(place)
    path = os.path.relpath(os.path.join(os.path.realpath(folder), name), tree.top)
    parts = path.lower().split("/")
    if not (os.path.islink(place) or os.path.isfile(place)):
        raise UsageError(f"{given} is not a file", "bad_include", remedy=[Option("include", "give {} each file")])
    is_inner = any(path.startswith(f"{repository}/") for repository in repositories)
    if parts[0] == ".." or ".git" in parts or is_inner or tree.is_mail(path):
        remedy = [Option("attach", "send it with {}", "send it as an attachment")]
        raise UsageError(f"{given} is not one of the files of the checkout {tree.top}", "bad_include", remedy=remedy)
    return path


class _Selection:
    """Which changes go into the patch. `left_out` has the reason for each of the others.

    The `private` ones among those appear in no form, not even in the fingerprint.
    """

    def __init__(self, checkout: Checkout, tree: WorkingTree, base: str, draft: Draft) -> None:
        self._checkout, self._tree, self._withhold = checkout, tree, draft.withhold
        self._before = tree.committed(base)
        submodules = {path for path, entry in tree.staged.items() if entry.mode == SUBMODULE}
        self.included = {_included(tree, path, submodules | tree.nested) for path in draft.include}
        tree.untracked |= self.included - tree.staged.keys()
        self.left_out: dict[str, str] = {}
        self.includable: set[str] = set()
        self.new = {path for path in tree.untracked.union(tree.staged) - self._before.keys() if not tree.is_mail(path)}
        self._leave_out_withheld(self.new)
        unseen = self.new - self._moved() - submodules - self.left_out.keys()
        self._check_size(unseen)
        self._leave_out_secrets(unseen - self.included)
        self.changes = Changes(checkout, tree, self._before, set(self.left_out))
        self._leave_out_withheld((self.changes.paths | self.changes.edited) - self.new)
        self._leave_out_pasted_secrets(self.changes.paths - self.new - self.included - self.left_out.keys())
        self.private = set(self.left_out)
        self._as_staged = self._leave_out_edits()
        self._name_what_is_inside()

    def _moved(self) -> set[str]:
        """New paths that `git mv` has made. Their content is in the base commit already."""
        tree = self._tree
        removed = {entry.id for path, entry in self._before.items() if path not in tree.staged}
        return {path for path in self.new - tree.untracked - tree.touched if tree.staged[path].id in removed}

    def _leave_out_withheld(self, paths: set[str]) -> None:
        if self._withhold:
            reasons = {path: self._withhold(f"{self._tree.top}/{path}") for path in paths}
            self.left_out |= {path: reason for path, reason in reasons.items() if reason}

    def _check_size(self, paths: set[str]) -> None:
        # Of a staged file with a filter such as LFS, the patch has only what that has made.
        counted = paths - self._checkout.filtered(paths - self._tree.untracked - self._tree.touched)
        sizes = {path: self._tree.size(path) for path in counted}
        if sum(sizes.values()) > MAX_NEW:
            largest = max(sizes, key=sizes.__getitem__)
            problem = f"the new files are over the limit of 100 MiB for a patch, and {largest} is the largest"
            step = "add those that need no review to .gitignore, and if they are staged, run `git rm --cached` on them"
            raise UsageError(f"{problem}; {step}", "too_large")

    def _leave_out_secrets(self, paths: set[str]) -> None:
        for path in paths:
            place = f"{self._tree.top}/{path}"
            # Of a link, a patch has only the path that it leads to.
            if not os.path.islink(place) and (reason := secret_files.reason(place)):
                self.left_out[path] = reason
                self.includable.add(path)

    def _leave_out_pasted_secrets(self, paths: set[str]) -> None:
        for path in paths:
            place, entry = f"{self._tree.top}/{path}", self._before.get(path)
            if entry is None or entry.mode == SUBMODULE or os.path.islink(place) or not os.path.isfile(place):
                continue
            if reason := secret_files.reason_for_edit(place, partial(self._tree.content_of, entry)):
                self.left_out[path] = reason
                self.includable.add(path)

    def _leave_out_edits(self) -> set[str]:
        """Returns the files of which the patch has only what is staged."""
        edited = self.changes.edited - self.private
        marked = (edited & self._tree.marked) - self.included  # People mark the files that hold their local settings.
        self.left_out |= dict.fromkeys(marked, "it is edited, but marked skip-worktree or assume-unchanged")
        self.includable |= marked
        filtered = edited & self.changes.filtered if self._withhold else set()
        self.left_out |= dict.fromkeys(filtered, "it may have changed, but only the command runs its Git filter")
        return marked | filtered

    def _name_what_is_inside(self) -> None:
        changes, reasons = self.changes, {}
        for path in changes.paths:
            if path in changes.after and changes.after[path].mode == SUBMODULE:
                reasons[path] = "it is a submodule, of which the patch has only the commit's id"
        reasons |= dict.fromkeys(changes.inner.digests, "it is a submodule with changes of its own")
        reasons |= dict.fromkeys(changes.inner.unreadable, "it is a submodule that amq cannot read")
        reasons |= dict.fromkeys(self._tree.nested, "it is a repository of its own")
        reasons |= dict.fromkeys(self._tree.other_queues, "it is another queue")
        self.left_out = reasons | self.left_out

    def patch(self, base: str) -> tuple[bytes, list[str]]:
        """The patch, and the paths in it."""
        tree = self._tree
        from_disk = (tree.touched | tree.untracked) - self.private - self._as_staged
        mail = filter(tree.is_mail, self._before.keys() | tree.staged.keys())
        as_in_base: dict[str, Entry | None] = {path: self._before.get(path) for path in self.private.union(mail)}
        # A front end that withholds files runs outside its caller's sandbox, where a filter must not run either.
        git = tree.index_with(from_disk, as_in_base, with_filters=not self._withhold)
        paths = git.names("diff-index", "--cached", "--name-only", "-z", "--ignore-submodules=dirty", base, "--")
        return patch_of(git, base), paths


def _checkout_here(root: Root) -> Checkout:
    here = current_directory()
    if top := here and root.ctx.at(here).git_top:
        return Checkout(top)
    remedy = ("run this in one", Option("attach", ", or send files with {}"))
    raise UsageError(f"{here or 'this directory'} is not in a Git checkout", "no_checkout", remedy=remedy)


def _nothing_to_send(top: str, revision: str, left_out: dict[str, str], includable: set[str]) -> UsageError:
    remedy: Sequence[str | Option]
    if not left_out:
        remedy = ("change something first", Option("base", ", or for committed work name an earlier commit by {}"))
        return UsageError(f"nothing has changed in {top} since {revision}", "no_changes", remedy=remedy)
    if includable:
        remedy = [Option("include", "to send a file all the same, name it with {}")]
    else:
        remedy = ["send a repository's changes from inside it, and other files with the command `amq send`"]
    problem = f"the patch would be empty, since it leaves out {message.with_reasons(left_out)}"
    return UsageError(problem, "no_changes", remedy=remedy)


def _stale_base(checkout: Checkout, revision: str, base: str) -> list[str]:
    branch = revision.removesuffix("...")
    upstream, commits = checkout.upstream_ahead(branch, base) if branch != "HEAD" else ("", 0)
    if not commits:
        return []
    return [
        f"{branch} is behind {upstream}, so the patch also has {text.count(commits, 'commit')} from there; "
        f"to leave that work out, give {upstream}... as the base"
    ]


def _attach(draft: Draft, root: Root, scratch: str) -> Summary:
    checkout, revision = _checkout_here(root), draft.base or "HEAD"
    # A patch shows a commit's files as deletions, and whoever can write a `.git` chooses the repository.
    if draft.withhold and (elsewhere := checkout.borrowed_history()):
        problem = f"nothing was sent: the Git history of {checkout.top} lies outside it, in {elsewhere}"
        raise UsageError(f"{problem}; run `amq send` with `--diff` in your shell", "withheld")
    base = checkout.commit(revision)
    selection = _Selection(checkout, checkout.working_tree(scratch, root.base), base, draft)
    patch, paths = selection.patch(base)
    left_out = {codec.well_formed(path): reason for path, reason in sorted(selection.left_out.items())}
    if not patch:
        raise _nothing_to_send(checkout.top, revision, left_out, selection.includable)
    Path(scratch, NAME).write_bytes(patch)
    digest = hashlib.sha256(patch).hexdigest()
    facts: codec.Json = {"checkout": checkout.top, "base": base, "branch": checkout.branch(), "digest": digest}
    warnings = _stale_base(checkout, revision, base)
    if left_out:
        facts["left_out"] = left_out
        warnings.append(f"the patch leaves out {message.with_reasons(left_out)}")
    draft.context = (draft.context or {}) | {"git": facts}
    draft.more |= patch_checks.header_keys(selection.changes, selection.private, selection.included)
    draft.attach = [f"{scratch}/{NAME}", *draft.attach]
    return Summary(
        files=[codec.well_formed(path) for path in sorted(paths, key=lambda path: path not in selection.new)],
        new={codec.well_formed(path) for path in selection.new},
        includable=sorted(selection.includable),
        warnings=warnings,
    )


@contextmanager
def attached(draft: Draft, root: Root) -> Iterator[Summary]:
    """Inside the block, the draft has the changes of the current directory's checkout."""
    if "git" in (draft.context or {}):
        raise UsageError('the context has the key "git", which the patch needs for itself; give yours another name')
    with ExitStack() as stack:
        try:
            summary = _attach(draft, root, stack.enter_context(tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX)))
        except OSError as error:
            step = "check that the checkout can be read, and that the temporary folder (TMPDIR) has room"
            raise AmqError(f"no patch was made: {cause(error)}; {step}", "io_error") from None
        yield summary
