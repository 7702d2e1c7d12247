"""Keep Git from staging or deleting a queue.

- A `.gitignore` of `*` in the root hides the mail from any repository, also from one that is made later.
- A line in the repository's `info/exclude` hides the root itself, on every branch.
- A `.git` file in the root makes it a repository of its own, which `git clean` and `git stash --all` leave alone.
- A lock on a linked worktree makes `git worktree remove` refuse it.

`git add -A` fails on an empty repository that is not ignored. So that repository lies in the enclosing one's Git
directory, beside the exclude line: wherever the queue goes without the line, its `.git` file leads nowhere.
"""

from __future__ import annotations

import _thread
import errno
import os

from amq.base import fs
from amq.base.errors import AmqError
from amq.queue import config, gitignore, layout, tracked, worktrees

_IGNORE_ALL = b"# Agent mail (amq)\n*\n"
_GIT_ENTRIES = (".git", ".gitignore")
# A sandbox, a queue of someone else's, or a full disk. The next command that can write there finishes the job.
_CANNOT_WRITE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOSPC, errno.EDQUOT)
_under_way: set[tuple[int, str]] = set()  # Each a thread, and the base root that it is protecting.


def ensure(base: str) -> str:
    """Add whatever protection is missing. `base` has no symlinks. Returns what went wrong unexpectedly, or ""."""
    # Its own writes may set off `Root.protect`, which would wait here for the lock that this thread holds.
    if (call := (_thread.get_ident(), base)) in _under_way:
        return ""
    _under_way.add(call)
    try:
        if layout.is_queue(base):
            _protect(base)
    except (OSError, AmqError) as error:
        if getattr(error, "errno", None) not in _CANNOT_WRITE:
            return f"{base} could not be protected from Git ({error}); `amq doctor` has more"
    finally:
        _under_way.discard(call)
    return ""


def _repository_of(top: str) -> str:
    """The common Git directory of a checkout. "" outside one, and where its `.git` leads to no repository."""
    common = worktrees.common_dir(top) if top else ""
    return common if common and fs.exists(f"{common}/HEAD") else ""


def _protect(base: str) -> None:
    top = layout.checkout_around(base)
    if top == base and _read(f"{base}/.gitignore") == _IGNORE_ALL:
        fs.remove(f"{base}/.gitignore")  # `git init` has made the root a project, all of whose files this would hide.
    common = _repository_of(top)
    folders = own_folders(base)
    for folder in folders:
        if not fs.exists(f"{folder}/.gitignore"):
            fs.make_dirs(folder, inside=base)
            fs.replace(f"{folder}/.gitignore", _IGNORE_ALL, batch=True)
    # Codex fails a command that makes a `.git` in its sandbox, so a sandboxed one must not get that far.
    if not common or not os.access(common, os.W_OK):
        return
    home = layout.make_box(common, "amq")
    with fs.Lock(home):
        exclude = _exclude(common, top, base, folders)
        watched = [exclude, f"{top}/.gitignore", _make_empty_repository(common), *_lock_worktrees(base)]
        shielded = _to_shield(top, folders)
        for folder in shielded:
            _shield(folder, common)
        if shielded == [base]:  # Not the root itself, which Codex's sandbox changes at each command.
            watched += [f"{base}/{name}" for name in _GIT_ENTRIES]
        else:  # A new session or mailbox needs a shield of its own.
            watched += [base, f"{base}/agents"]
        _record(base, top, watched)


def _read(path: str) -> bytes:
    return fs.read(path, config.MAX_SIZE) if os.path.isfile(path) and not os.path.islink(path) else b""


def is_shared(base: str) -> bool:
    """Whether the root is also a folder of the user's, such as the top of the project."""
    if layout.is_checkout(base):
        return True
    if os.path.basename(base) == layout.DEFAULT_ROOT or _read(f"{base}/.gitignore") == _IGNORE_ALL:
        return False
    # A folder that someone works in will get their files, even if it has none yet.
    if config.same_dir(base, ".") or fs.exists(f"{base}/agents/.gitignore"):
        return True
    return bool(_others_entries(base, [*layout.RESERVED, *_sessions(base)]))


def _is_placeholder(path: str) -> bool:
    """Codex's sandbox puts empty folders such as `.codex` in each folder that it lets an agent write."""
    return os.path.basename(path).startswith(".") and fs.is_dir(path) and not os.listdir(path)


def _others_entries(directory: str, ours: list[str]) -> list[str]:
    names = os.listdir(directory) if os.path.isdir(directory) else []
    names = [name for name in names if not name.startswith("..git")]  # Drafts of `.git` and `.gitignore`.
    names = [name for name in names if not _is_placeholder(f"{directory}/{name}")]
    return [name for name in names if name not in ours and not layout.is_litter(name)]


def _sessions(base: str) -> list[str]:
    return [name for name in layout.sessions(base) if layout.mailboxes(f"{base}/{name}")]


def own_folders(base: str) -> list[str]:
    """The folders that hold the queue and nothing of the user's: as a rule, just its root."""
    if not is_shared(base):
        return [base]
    mailboxes = layout.mailboxes(base)
    names = _sessions(base)
    if _others_entries(f"{base}/agents", mailboxes):
        names += [f"agents/{handle}" for handle in mailboxes]
    else:
        names.append("agents")
    top = layout.checkout_around(base)
    names += [name for name in ("meta", "threads", "extensions") if not tracked.below(top, f"{base}/{name}")]
    folders = [f"{base}/{name}" for name in names]
    return [folder for folder in folders if fs.is_dir(folder) or not fs.exists(folder)]


def _exclude(common: str, top: str, base: str, folders: list[str]) -> str:
    """Returns the path of the list."""
    patterns = []
    for folder in folders:
        # The usual name is excluded at any depth, so that it still is once its project has been renamed.
        is_usual = os.path.basename(folder) == layout.DEFAULT_ROOT
        patterns.append(f"{layout.DEFAULT_ROOT}/" if is_usual else f"/{gitignore.pattern_for(folder, top)}")
    # An `.amqrc` that is ignored on this branch is a personal one, and must not be committed on another.
    if b".amqrc" in _read(f"{os.path.dirname(base)}/.gitignore").split() and top != base:
        patterns.append("/" + gitignore.pattern_for(f"{os.path.dirname(base)}/.amqrc", top).removesuffix("/"))
    path = f"{layout.make_box(common, 'info')}/exclude"
    if top != base:  # There, whoever may write to the queue could have made the link.
        path = os.path.realpath(path)
    gitignore.add(path, patterns)
    return path


def _make_empty_repository(common: str) -> str:
    """Returns its HEAD, without which Git does not take it for one."""
    for name in ("objects", "refs"):
        layout.make_box(common, f"{layout.EMPTY_REPOSITORY}/{name}")
    head = f"{common}/{layout.EMPTY_REPOSITORY}/HEAD"
    if not fs.exists(head):
        fs.replace(head, b"ref: refs/heads/main\n", mode=0o644)
    return head


def _worktree_locks(base: str) -> list[str]:
    """Where Git looks for the lock of each linked worktree that holds the queue."""
    git_dirs = (worktrees.git_dir(top) for top in config.ancestors(base) if layout.is_checkout(top))
    return [f"{git_dir}/locked" for git_dir in git_dirs if git_dir and fs.exists(f"{git_dir}/commondir")]


def _lock_worktrees(base: str) -> list[str]:
    locks = _worktree_locks(base)
    for lock in locks:
        if not fs.exists(lock):
            fs.replace(lock, b"it holds amq's queue, whose mail would be deleted with it\n", mode=0o644)
    return locks


def _to_shield(top: str, folders: list[str], depth: int = 2) -> list[str]:
    """The folders that can pass for repositories.

    Git walks into a folder in which it tracks a file, and a pattern such as `!*/` can outrank the exclude line.
    The folders inside such a one are shielded instead.
    """
    shielded = []
    for folder in folders:
        if not tracked.below(top, folder) and tracked.is_ignored(top, folder):
            shielded.append(folder)
        elif depth:
            if layout.has_queues_git_file(folder):
                fs.remove(f"{folder}/.git")
            inside = [f"{folder}/{name}" for name in layout.subdirectories(folder) if name not in _GIT_ENTRIES]
            shielded += _to_shield(top, inside, depth - 1)
    return shielded


def _git_file(folder: str, common: str) -> bytes:
    return b"gitdir: " + os.fsencode(os.path.relpath(f"{common}/{layout.EMPTY_REPOSITORY}", folder)) + b"\n"


def _shield(folder: str, common: str) -> None:
    path, wanted = f"{folder}/.git", _git_file(folder, common)
    fs.discard_dir(path)  # A sandbox may have left an empty one, on which it had mounted something.
    if not layout.is_checkout(folder) and _read(path) != wanted:
        fs.replace(path, wanted)


def _record(base: str, top: str, watched: list[str]) -> None:
    """Tell later commands which files to look at, so that they need not do all this again."""
    if layout.real_dir(f"{base}/meta") or fs.make_dirs(f"{base}/meta", inside=base):
        fs.replace(f"{base}/{layout.PROTECTED}", layout.protection_record(base, top, watched), sync=False)


def gaps(base: str) -> list[str]:
    """For `doctor`: what Git could still do to the queue. Writes nothing."""
    top = layout.checkout_around(base)
    if not (common := _repository_of(top)):
        return []
    problems = []
    folders = own_folders(base)
    if not all(fs.exists(f"{folder}/.gitignore") for folder in folders):
        problems.append("`git add` could stage it")
    has_repository = fs.exists(f"{common}/{layout.EMPTY_REPOSITORY}/HEAD")
    if not (has_repository and all(_is_shielded(folder, common) for folder in folders)):
        problems.append("`git clean -fdx` would delete it")
    if not all(map(fs.exists, _worktree_locks(base))):
        problems.append("`git worktree remove` would delete it")
    return problems


def _is_shielded(folder: str, common: str) -> bool:
    if _read(f"{folder}/.git") == _git_file(folder, common):
        return True
    inside = [f"{folder}/{name}" for name in layout.subdirectories(folder)]
    return bool(inside) and all(_is_shielded(path, common) for path in inside)


def keep_copy(amqrc: config.Amqrc) -> str:
    """Copy an `.amqrc` to where `git clean` does not reach. Returns what went wrong unexpectedly, or ""."""
    git_dir = amqrc.copy_path.partition("/amq/kept/")[0]
    if not os.path.lexists(f"{git_dir}/HEAD"):
        return ""  # It is a sandbox's empty placeholder, which the sandbox could not remove with a file in it.
    try:
        fs.make_dirs(os.path.dirname(amqrc.copy_path))
        fs.replace(amqrc.copy_path, amqrc.content)
    except OSError as error:
        if error.errno not in _CANNOT_WRITE:
            return f"no copy of {amqrc.path} could be kept ({error.strerror}); `git clean -fdx` would delete it"
    return ""


def forget_copies(base: str) -> None:
    """For a new queue: the copy of an `.amqrc` that was deleted together with an earlier one must not apply to it."""
    if not (top := layout.checkout_around(base)):
        return
    for directory in config.ancestors(os.path.dirname(base)):
        path = os.path.join(directory, ".amqrc")
        if len(directory) < len(top) or fs.exists(path):
            continue
        copy = layout.copy_path(top, path)
        if fs.exists(copy) and config.Amqrc(path, source=copy).root == base:
            fs.remove(copy)
