"""Attach a Git checkout's changes to a message as a patch, and say what is in it and what is left out."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from amq.base import codec, message, text
from amq.base.errors import Option, UsageError
from amq.mail.patches import of_commits, of_files
from amq.mail.patches.checkout_state import state_of
from amq.mail.patches.checkouts import MAIN_HEAD, Checkout, commit_id
from amq.mail.patches.making import Made, Rules
from amq.mail.patches.scratch import io_failure, scratch_folder
from amq.queue.context import current_directory

if TYPE_CHECKING:
    from amq.mail.draft import Draft
    from amq.queue.roots import Root


class Summary(NamedTuple):
    """For the sender. `files` has the new ones first. `includable` has those left out that `include` would send.

    `uncommitted` has the sender's files that are not committed. The patch has those too, unless it has `only_commits`.
    """

    files: list[str]
    new: set[str]
    includable: list[str]
    warnings: list[str]
    uncommitted: list[str]
    only_commits: bool


class _Source(NamedTuple):
    """A patch, with the `facts` for the message's context that say what it was made of."""

    made: Made
    facts: codec.Json
    uncommitted: list[str]
    warnings: list[str]


def _checkout_here(root: Root) -> Checkout:
    here = current_directory()
    if top := here and root.ctx.at(here).git_top:
        return Checkout(top)
    remedy = ("run this in one", Option("attach", ", or send files with {}"))
    raise UsageError(f"{here or 'this directory'} is not in a Git checkout", "no_checkout", remedy=remedy)


def _all_left_out(made: Made) -> UsageError:
    remedy: Sequence[str | Option]
    if made.includable:
        remedy = [Option("include", "to send a file all the same, name it with {}")]
    else:
        remedy = ["send a repository's changes from inside it, and other files with the command `amq send`"]
    problem = f"the patch would be empty, since it leaves out {message.with_reasons(made.reasons())}"
    return UsageError(problem, "no_changes", remedy=remedy)


def _stale_base(checkout: Checkout, revision: str, base: str, head: str) -> list[str]:
    branch = revision.removesuffix("...")
    upstream, commits = checkout.upstream_ahead(branch, base, head) if branch not in ("", "HEAD") else ("", 0)
    if not commits:
        return []
    return [
        f"{branch} is behind {upstream}, so the patch also has {text.count(commits, 'commit')} from there; "
        f"to leave that work out, give {upstream}... as the base"
    ]


def _from_files(checkout: Checkout, scratch: str, revision: str, rules: Rules) -> _Source:
    base = checkout.commit(revision)
    made, uncommitted = of_files.make(checkout, scratch, base, rules)
    if not (made.data or made.left_out):
        remedy = (
            "change something first",
            Option("base", ", or for committed work name an earlier commit by {}"),
            Option("head", ", or a branch by {}"),
        )
        raise UsageError(f"nothing has changed in {checkout.top} since {revision}", "no_changes", remedy=remedy)
    warnings = _stale_base(checkout, revision, base, "HEAD")
    if operation := checkout.in_progress():
        warnings.append(
            f"`git {operation}` is not finished, so the patch may have conflict markers and others' changes"
        )
    return _Source(made, {"base": base, "branch": checkout.branch_named("HEAD")}, uncommitted, warnings)


def _fork(checkout: Checkout, revision: str, head: str, head_name: str) -> str:
    """Where the commits of `head` that `revision` lacks begin, so that nothing which that has gained shows reversed."""
    name = revision.removesuffix("...")
    if revision and not commit_id(checkout.git, name):
        raise checkout.no_commit(revision, "base")
    if fork := checkout.fork(commit_id(checkout.git, name or MAIN_HEAD), head):
        return fork
    remedy = [Option("base", "give {} the commit that the work starts from")]
    problem = f"{head_name} has no history in common with {name or 'the main checkout'}"
    raise UsageError(problem, "bad_base", remedy=remedy)


def _head_to_send(checkout: Checkout, revision: str) -> str:
    if head := commit_id(checkout.git, revision):
        return head
    if revision in ("HEAD", "@", checkout.branch_named("HEAD")):
        remedy = ("commit first", Option("head", ", or leave out {}"))
        raise UsageError(f"{revision} has no commit yet in {checkout.top}", "bad_head", remedy=remedy)
    raise checkout.no_commit(revision, "head")


def _from_commits(checkout: Checkout, scratch: str, draft: Draft, rules: Rules) -> _Source:
    head, branch = _head_to_send(checkout, draft.head), checkout.branch_named(draft.head)
    is_own = head == commit_id(checkout.git, "HEAD") and branch == checkout.branch_named("HEAD")
    if is_own and (operation := checkout.in_progress()):
        step = f"finish it with `git {operation} --continue`, or undo it with `git {operation} --abort`"
        problem = f"`git {operation}` is in progress in {checkout.top}, so {draft.head} has only part of the work"
        raise UsageError(f"{problem}; {step}", "in_progress")
    base = _fork(checkout, draft.base, head, draft.head)
    made = of_commits.make(checkout, scratch, base, head, rules)
    if not (made.data or made.left_out):
        remedy = ("commit first", Option("base", ", or name an earlier commit or another branch by {}"))
        lacking = draft.base.removesuffix("...") or "the main checkout"
        raise UsageError(f"{draft.head} has no committed change that {lacking} lacks", "no_changes", remedy=remedy)
    uncommitted = state_of(checkout.top).uncommitted if is_own else []
    facts: codec.Json = {"base": base, "head": head, "branch": branch}
    return _Source(made, facts, uncommitted, _stale_base(checkout, draft.base, base, head))


def _attach(draft: Draft, root: Root, scratch: str) -> Summary:
    checkout = _checkout_here(root)
    # A patch shows a commit's files as deletions, and whoever can write a `.git` chooses the repository.
    if draft.withhold and (elsewhere := checkout.borrowed_history()):
        problem = f"nothing was sent: the Git history of {checkout.top} lies outside it, in {elsewhere}"
        raise UsageError(f"{problem}; run `amq send` with `--diff` in your shell", "withheld")
    # A front end that withholds files runs outside its caller's sandbox, where a filter must not run either.
    rules = Rules(root.base, draft.include, draft.withhold, runs_filters=not draft.withhold)
    if draft.head:
        made, facts, uncommitted, warnings = _from_commits(checkout, scratch, draft, rules)
    else:
        made, facts, uncommitted, warnings = _from_files(checkout, scratch, draft.base or "HEAD", rules)
    if not made.data:
        raise _all_left_out(made)
    Path(scratch, message.PATCH_NAME).write_bytes(made.data)
    facts = {"checkout": checkout.top} | facts | {"digest": hashlib.sha256(made.data).hexdigest()}
    if left_out := made.reasons():
        facts["left_out"] = left_out
        warnings.append(f"the patch leaves out {message.with_reasons(left_out)}")
    draft.context = (draft.context or {}) | {"git": facts}
    draft.more |= made.header_keys
    draft.attach = [f"{scratch}/{message.PATCH_NAME}", *draft.attach]
    return Summary(
        files=[codec.well_formed(path) for path in sorted(made.paths, key=lambda path: path not in made.new)],
        new={codec.well_formed(path) for path in made.new},
        includable=sorted(made.includable),
        warnings=warnings,
        uncommitted=[codec.well_formed(path) for path in uncommitted],
        only_commits=bool(draft.head),
    )


@contextmanager
def attached(draft: Draft, root: Root) -> Iterator[Summary]:
    """Inside the block, the draft has the changes of the current directory's checkout."""
    if "git" in (draft.context or {}):
        raise UsageError('the context has the key "git", which the patch needs for itself; give yours another name')
    with ExitStack() as stack:
        try:
            summary = _attach(draft, root, stack.enter_context(scratch_folder()))
        except OSError as error:
            raise io_failure("no patch was made", error) from None
        yield summary
