"""Move the main checkout's branch, beside whatever the person is working on there."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

import amq
from amq import layer
from amq.layers.team import changes, paths
from amq.layers.team.branches.repository import Repository
from amq.layers.team.changes import Change
from amq.layers.team.landing import hooks
from amq.layers.team.landing.interruption import MoveRecord
from amq.layers.team.landing.outcome import Refusal, last_words

_PATIENCE = 5.0  # For an editor's Git, which takes the index's lock for a moment now and then.
_FAST_FORWARD = ("--ff-only", "--quiet", "--no-autostash", "--no-overwrite-ignore", "--no-verify-signatures")
# With these words Git refuses before it has written anything.
_REFUSED_AT_THE_START = (b"would be overwritten", b"would be removed", b"would lose untracked", b"index.lock")


def _with_parents(path: str) -> list[str]:
    return [path, *map(str, PurePosixPath(path).parents[:-1])]


def _untracked_in_the_way(repository: Repository, changed: Mapping[str, Change]) -> Iterator[str]:
    """Files, ignored ones too, that lie where the landing needs to put a new file or one of its folders."""
    added = [path for path, change in changed.items() if not change.old.exists]
    for path in {needed for name in added for needed in _with_parents(name)}:
        place = f"{repository.top}/{path}"
        if not os.path.lexists(place) or os.path.realpath(os.path.dirname(place)) != os.path.dirname(place):
            continue  # Behind a symlink, it is the link that is in the way.
        if os.path.islink(place) or not os.path.isdir(place):
            if path not in changed or not changed[path].old.exists:
                yield path
        elif path in changed and changed[path].new.is_file:
            yield from repository.git.names("ls-files", "-z", "--others", "--", f":(literal){path}")


def require_room(repository: Repository, changed: Mapping[str, Change]) -> None:
    """Refuse if the person has changed, and not committed, a file that the landing would touch."""
    flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
    edited = [entry[3:] for entry in repository.git.names("status", *flags)]
    touched = {path for path in edited if not changed.keys().isdisjoint(_with_parents(path))}
    if names := sorted(touched.union(_untracked_in_the_way(repository, changed))):
        step = "Commit, stash or move them, and land again."
        raise Refusal("local_changes", f"It would overwrite your own changes to {paths.some_of(names, 10)}. {step}")


def has_moved(repository: Repository) -> bool:
    """Whether the checkout has left the branch or the commit that `repository` found it on."""
    now = Repository(repository.queue)
    return (now.into, now.head, now.unfinished) != (repository.into, repository.head, "")


def fast_forward(repository: Repository, commit: str, name: str, spare_folder: str) -> bool:
    """Move the branch and its files to a commit that descends from it. False if the branch has moved meanwhile.

    `name` is for the reflog. The commit point is Git's update of the branch, which comes after it has written the
    files. If Git stops between the two, the files are put back, now or by the next landing.
    """
    record = MoveRecord(repository)
    if not layer.wait_until(lambda: not os.path.lexists(record.index_lock), _PATIENCE):
        step = "let that Git end, or delete the file if none runs, and land again"
        raise amq.AmqError(f"another Git has locked your checkout with {record.index_lock}; {step}", "git_busy")
    changed = changes.between(repository.git, repository.head, commit)
    settings = [f"branch.{repository.into}.mergeOptions=", "maintenance.auto=false"]
    settings += hooks.settings_for_move(repository.top, changed, spare_folder)
    env = {"GIT_NO_REPLACE_OBJECTS": "1", "GIT_REFLOG_ACTION": f"amq land {name}"}
    if has_moved(repository):
        return False
    require_room(repository, changed)
    record.write(repository.head, commit)
    git = layer.Git(repository.top, hooks=True, env=env, settings=settings)
    try:
        done = git.attempt("merge", *_FAST_FORWARD, commit)
    except KeyboardInterrupt:
        record.undo()
        raise
    was_killed = not 0 <= done.returncode <= 128
    if not done.returncode or (not was_killed and any(words in done.stderr for words in _REFUSED_AT_THE_START)):
        record.remove()
    else:
        record.undo(may_have_left_locks=was_killed)
    # Git may have been killed after the commit point, as in the hook `post-merge`.
    if not repository.git.attempt("merge-base", "--is-ancestor", commit, f"refs/heads/{repository.into}").returncode:
        if said := last_words(done):
            layer.warn(said)
        return True
    if has_moved(repository):
        return False
    cause = "was killed while it updated" if was_killed else "could not update"
    raise Refusal("git_refused", f"Git {cause} your checkout, which is as it was. Land again.", last_words(done))
