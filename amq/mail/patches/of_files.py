"""Make a patch of a checkout's files as they are on disk, whether they are committed or not."""

from __future__ import annotations

import os
from functools import partial

from amq.base import secret_files
from amq.base.errors import Option, UsageError
from amq.base.git import Git
from amq.mail.patches import making, patch_checks
from amq.mail.patches.checkouts import Changes, Checkout, changed_paths, patch_of
from amq.mail.patches.making import Made, Rules
from amq.mail.patches.working_trees import SUBMODULE, Entry, WorkingTree


def _included(tree: WorkingTree, given: str, repositories: set[str]) -> str:
    """The path from the top of the checkout."""
    place = next(filter(os.path.lexists, making.places_of(given, tree.top)), "")
    if not place:
        raise making.bad_include(f"there is no file {given}", "give {} the path of a file")
    path = making.from_the_top(place, tree.top)
    parts = path.lower().split("/")
    if not (os.path.islink(place) or os.path.isfile(place)):
        raise making.bad_include(f"{given} is not a file", "give {} each file")
    is_inner = any(path.startswith(f"{repository}/") for repository in repositories)
    if parts[0] == ".." or ".git" in parts or is_inner or tree.is_mail(path):
        remedy = [Option("attach", "send it with {}", "send it as an attachment")]
        raise UsageError(f"{given} is not one of the files of the checkout {tree.top}", "bad_include", remedy=remedy)
    return path


class _Selection:
    """Which changes go into the patch. `left_out` has the reason for each of the others.

    The `private` ones among those appear in no form, not even in the fingerprint.
    """

    def __init__(self, checkout: Checkout, tree: WorkingTree, base: str, rules: Rules) -> None:
        self._checkout, self._tree, self._withhold = checkout, tree, rules.withhold
        self._runs_filters = rules.runs_filters
        self._before = tree.committed(base)
        submodules = {path for path, entry in tree.staged.items() if entry.mode == SUBMODULE}
        self.included = {_included(tree, path, submodules | tree.nested) for path in rules.include}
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
        step = "add those that need no review to .gitignore, and if they are staged, run `git rm --cached` on them"
        making.check_size({path: self._tree.size(path) for path in counted}, step)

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
        filtered = set() if self._runs_filters else edited & self.changes.filtered
        why_not = "only the command runs its Git filter" if self._withhold else "its Git filter is not run"
        self.left_out |= dict.fromkeys(filtered, f"it may have changed, but {why_not}")
        return marked | filtered

    def _name_what_is_inside(self) -> None:
        changes, reasons = self.changes, {}
        for path in changes.paths:
            if path in changes.after and changes.after[path].mode == SUBMODULE:
                reasons[path] = making.ONLY_AN_ID
        reasons |= dict.fromkeys(changes.inner.digests, "it is a submodule with changes of its own")
        reasons |= dict.fromkeys(changes.inner.unreadable, "it is a submodule that amq cannot read")
        reasons |= dict.fromkeys(self._tree.nested, "it is a repository of its own")
        reasons |= dict.fromkeys(self._tree.other_queues, "it is another queue")
        self.left_out = reasons | self.left_out

    def index(self) -> Git:
        """Git with an index that has the chosen changes."""
        tree = self._tree
        from_disk = (tree.touched | tree.untracked) - self.private - self._as_staged
        mail = filter(tree.is_mail, self._before.keys() | tree.staged.keys())
        as_in_base: dict[str, Entry | None] = {path: self._before.get(path) for path in self.private.union(mail)}
        return tree.index_with(from_disk, as_in_base, with_filters=self._runs_filters)


def make(checkout: Checkout, scratch: str, base: str, rules: Rules) -> tuple[Made, list[str]]:
    """The patch against a commit's id, and the paths whose changes in it are not committed."""
    tree = checkout.working_tree(scratch, rules.queue)
    selection = _Selection(checkout, tree, base, rules)
    git, head = selection.index(), checkout.commit("HEAD")
    paths = changed_paths(git, base)
    since_head = paths if head == base else changed_paths(git, head)
    uncommitted = [path for path in since_head if not (path in selection.private or tree.is_mail(path))]
    header_keys = patch_checks.header_keys(selection.changes, selection.private, selection.included)
    made = Made(patch_of(git, base), paths, selection.new, selection.left_out, selection.includable, header_keys)
    return made, uncommitted
