"""Tell whether a checkout still matches a patch that was sent from it.

Whoever wrote the message chose what it says, and the check may run outside their sandbox. So it looks only at
checkouts that the caller has to do with anyway, and runs none of their filters.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple
from urllib.parse import quote, unquote_to_bytes

from amq.base import codec, message
from amq.base.errors import AmqError, cause
from amq.base.git import Git, GitError, is_object_id
from amq.mail import attachments
from amq.mail.mailbox import tracking
from amq.mail.patches import covering, stored
from amq.mail.patches.checkouts import MAIN_HEAD, Changes, Checkout, Fingerprint, commit_id, patch_of
from amq.mail.patches.scratch import scratch_folder
from amq.mail.patches.working_trees import WorkingTree, differing
from amq.queue import config, layout, worktrees
from amq.queue.context import current_directory

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root

_HEADER_KEY = "fingerprint"
_FILTER_DOUBT = "a file with a Git filter has been touched, and a check runs no filter"
# The settings that change how a patch is written, though not what it does.
_SPELLING = re.compile(
    r"core\.(bigfilethreshold|compression|loosecompression)"
    r"|diff\.(indentheuristic|renamelimit|suppressblankempty|.+\.(binary|funcname|xfuncname))"
)


class Check(NamedTuple):
    """`changed` is None where amq cannot tell, and `doubt` then says why. `work` is what was compared, in words."""

    changed: bool | None
    doubt: str = ""
    work: str = "checkout"

    @property
    def warning(self) -> str:
        """For whoever is about to rely on an answer; "" if the checkout still matches."""
        if self.changed is None:
            return f"amq cannot tell whether the {self.work} has changed since the patch was sent: {self.doubt}"
        if self.changed:
            return f"the {self.work} has changed since the patch was sent; an answer holds only for what was shown"
        return ""


def header_keys(changes: Changes | None, skipped: Collection[str], included: Collection[str]) -> Json:
    """What a later check needs to know. A patch of commits needs no digests of `changes`.

    Paths are percent-encoded, since JSON cannot hold every file name.
    """
    record: Json = changes.fingerprint(skipped)._asdict() if changes else {}
    for key, paths in (("skipped", skipped), ("included", included)):
        if paths:
            record[key] = sorted(quote(os.fsencode(path)) for path in paths)
    return {_HEADER_KEY: record}


def _paths(record: Json, key: str) -> set[str]:
    listed = record.get(key)
    paths = listed if isinstance(listed, list) else []
    return {os.fsdecode(unquote_to_bytes(str(path))) for path in paths}


def _has_the_change(checkout: Checkout, scratch: str, sent: Message, root: Root, commit: str) -> bool:
    """Whether the commit makes the patch's change and no other, to its base or to what the main checkout has since."""
    base, record = str(message.patch_facts(sent.header).get("base")), sent.header.get(_HEADER_KEY)
    # Only what the reader was told is missing may differ.
    skipped = _paths(record if isinstance(record, dict) else {}, "skipped")
    ignoring = {path for path in skipped if codec.well_formed(path) in sent.left_out}
    roots = (root.path, *tracking.delivery_roots(root, sent).values())
    patch = Path(stored.path_of(attachments.root_with_files(sent, roots), sent)).read_bytes()
    history = covering.History(checkout.top, scratch, is_sha256=len(commit) == 64)
    targets = dict.fromkeys(commit_id(checkout.git, revision) for revision in (base, MAIN_HEAD))
    return any(covering.brings(history, patch, base, commit, into, ignoring) for into in targets if into)


def _by_branch(sent: Message, facts: Json, root: Root, checkouts: list[str]) -> Check:
    """For a patch of commits. Its branch outlasts the worktree that it was sent from, so any of `checkouts` will do."""
    head, branch = str(facts["head"]), str(facts.get("branch") or "")
    checkout = next((each for each in map(Checkout, checkouts) if commit_id(each.git, head)), None)
    if checkout is None:
        return Check(None, f"its commit is not in this project; run `amq status {sent.id}` in {facts.get('checkout')}")
    if not (tip := checkout.tip_of(branch) if branch else commit_id(checkout.git, head)):
        return Check(None, f"the branch {branch} is gone", "branch")
    work = "branch" if branch else "commit"
    if all(map(layout.is_stand_in, tracking.delivery_roots(root, sent).values())):  # Another host keeps the patch.
        tree_now, tree_sent = (checkout.git.line("rev-parse", f"{commit}^{{tree}}") for commit in (tip, head))
        return Check(tree_now != tree_sent, work=work)
    with scratch_folder() as scratch:
        return Check(not _has_the_change(checkout, scratch, sent, root, tip), work=work)


def _by_fingerprint(
    checkout: Checkout, tree: WorkingTree, base: str, record: Json, has_the_change: Callable[[str], bool]
) -> Check:
    included = {path for path in _paths(record, "included") if ".." not in path.split("/")}
    tree.untracked |= included - tree.staged.keys()
    changes = Changes(checkout, tree, tree.committed(base), _paths(record, "skipped"))
    sent, now = Fingerprint(*(str(record.get(field)) for field in Fingerprint._fields)), changes.fingerprint()
    if now.files != sent.files and (now.paths == sent.paths or now.certain != sent.certain):
        # The files also differ once the change is committed, and the branch has caught up with the main checkout.
        head = commit_id(checkout.git, "HEAD")
        is_committed = head not in ("", base) and not differing(changes.after, tree.committed(head))
        return Check(not (is_committed and now.inner == sent.inner != "" and has_the_change(head)))
    if not (now.inner and sent.inner):
        return Check(None, "a submodule or a nested repository could not be read")
    if now.inner != sent.inner:
        return Check(True)
    return Check(False) if now.files == sent.files else Check(None, _FILTER_DOUBT)


def _by_digest(checkout: Checkout, tree: WorkingTree, base: str, digest: str) -> Check:
    """Mail from amq 1.1.0 has no fingerprint, so its patch is made again. That had every file but the marked ones."""
    changes = Changes(checkout, tree, tree.committed(base), ())
    git = tree.index_with((tree.touched | tree.untracked) - tree.marked, {}, with_filters=False)
    own = [f"{name}={value}" for name, value in checkout.config.items() if _SPELLING.fullmatch(name)]
    spellings: tuple[list[str], ...] = ([], [*own, "core.quotepath=true"], [*own, "core.quotepath=false"])
    if not any(hashlib.sha256(patch_of(git, base, settings)).hexdigest() == digest for settings in spellings):
        return Check(None, _FILTER_DOUBT) if changes.filtered & changes.edited else Check(True)
    if unrecorded := (changes.edited & tree.marked).union(changes.inner.digests, changes.inner.unreadable):
        return Check(None, f"{min(unrecorded)} has changes that the patch does not cover")
    return Check(False)


def _own_checkouts(root: Root) -> list[str]:
    """The project's checkout and the caller's."""
    places = (root.project_dir, root.ctx.cwd, current_directory())
    return list(dict.fromkeys(top for place in places if place and (top := root.ctx.at(place).git_top)))


def _is_deleted_worktree(top: str, own_checkouts: list[str]) -> bool:
    """Whether Git still lists it, though its files are gone. Any other missing checkout may just have been moved."""
    if os.path.lexists(top):
        return False
    listings = (Git(own).line("worktree", "list", "--porcelain") for own in own_checkouts)
    return any(f"worktree {top}" in listing.split("\n") for listing in listings)


def _check(sent: Message, facts: Json, root: Root) -> Check:
    top, base, own_checkouts = str(facts.get("checkout")), str(facts.get("base")), _own_checkouts(root)
    # A `.git` file can claim any repository, so only the repository's own list of worktrees counts.
    allowed = [os.path.realpath(each) for own in own_checkouts for each in (own, *worktrees.others(own))]
    is_allowed = os.path.realpath(top) in allowed
    if "head" in facts:
        return _by_branch(sent, facts, root, [top] if is_allowed else own_checkouts)
    if not is_allowed:
        if _is_deleted_worktree(top, own_checkouts):
            return Check(True)
        if not os.path.lexists(top):
            return Check(None, f"there is no checkout at {top} any more")
        return Check(None, f"{top} is not a checkout of this project; run `amq status {sent.id}` there")
    checkout = Checkout(top)
    if not (config.same_dir(checkout.top, top) and is_object_id(base)):
        return Check(None, f"{top} is not the checkout that the patch was made in")
    with scratch_folder() as scratch:
        tree = checkout.working_tree(scratch, root.base)
        if isinstance(record := sent.header.get(_HEADER_KEY), dict):
            has_the_change = partial(_has_the_change, checkout, scratch, sent, root)
            return _by_fingerprint(checkout, tree, base, record, has_the_change)
        if sent.left_out:
            return Check(None, "this is a copy; ask for the status of the original message")
        return _by_digest(checkout, tree, base, facts["digest"])


def check(sent: Message, root: Root) -> Check | None:
    """None if the message has no patch."""
    if not (facts := message.patch_facts(sent.header)):
        return None
    try:
        return _check(sent, facts, root)
    except GitError as error:
        return Check(None, f"git says: {error.said}" if error.said else str(error))
    except OSError as error:
        return Check(None, cause(error))
    except (AmqError, ValueError) as error:  # A path with a NUL is a ValueError.
        return Check(None, str(error))
