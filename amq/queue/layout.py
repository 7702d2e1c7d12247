"""What a queue looks like on disk, and which names may appear in its paths."""

from __future__ import annotations

import os
import stat

from amq.base import fs, text
from amq.base.errors import AmqError, ContextError, NotFoundError, UsageError
from amq.base.text import is_handle, is_name
from amq.queue import config

DEFAULT_ROOT = ".agent-mail"
HUMAN = text.HUMAN
RESERVED = ("agents", "extensions", "meta", "threads")
REMOTE = "meta/remote"  # Holds the stand-ins for projects on other hosts. See `is_stand_in`.
STAND_IN = "meta/stand-in"  # This file marks the base root, and each session, of a stand-in.
PROTECTED = "meta/protected"  # Says when the queue was last found safe from Git.
EMPTY_REPOSITORY = "amq/empty.git"  # In the Git directory of the repository around a queue.
BOXES = ("inbox/tmp", "inbox/new", "inbox/cur", "outbox/sent", "dlq/tmp", "dlq/new", "dlq/cur", "receipts")


def check_handle(name: str, role: str = "handle") -> str:
    name = name.strip()
    if not is_handle(name):
        likely = name.lower().removeprefix("@")
        step = f'try "{likely}"' if is_handle(likely) else "use a-z, 0-9, _ and -, and no leading -"
        raise UsageError(f'{role} "{name}" is not a valid handle; {step}')
    return name


def rest_of_tree(root: str) -> list[str]:
    """The base and the sessions other than this root, as far as the directories alone tell."""
    parent = os.path.dirname(root)
    base = parent if os.path.basename(parent) == DEFAULT_ROOT or is_initialized(parent) else root
    try:
        return [other for other in (base, *(f"{base}/{name}" for name in sessions(base))) if other != root]
    except (AmqError, OSError):
        return []  # This only improves the advice in an error.


def check_session(name: str) -> str:
    name = name.strip()
    if not is_name(name):
        raise UsageError(f'"{name}" is not a valid session name; use a-z, 0-9, _ and -')
    if name in RESERVED:
        raise UsageError(f'"{name}" is a directory of the queue itself; choose another session name')
    return name


def root_in(base: str, session: str) -> str:
    """The path of a session, which need not exist. The session "" is the base root."""
    return f"{base}/{session}" if session else base


def mailbox(root: str, handle: str) -> str:
    return f"{root}/agents/{handle}"


def is_initialized(root: str) -> bool:
    return os.path.isdir(f"{root}/agents") or os.path.exists(f"{root}/meta/config.json")


def mailboxes(root: str) -> list[str]:
    """The handles whose directories have an inbox, and so are no folders of someone's source code."""
    return [handle for handle in handles(root) if fs.is_dir(f"{mailbox(root, handle)}/inbox/new")]


def is_queue(root: str) -> bool:
    """Stricter than `is_initialized`, which any folder with an `agents` directory passes."""
    if mailboxes(root):
        return True
    is_base = os.path.basename(root) == DEFAULT_ROOT or fs.is_dir(f"{root}/meta/launch")  # With only sessions so far.
    return is_base and any(mailboxes(f"{root}/{name}") for name in sessions(root))


def has_queues_git_file(path: str) -> bool:
    """Whether the directory's `.git` is the one that keeps `git clean` out of a queue."""
    try:
        return fs.read(f"{path}/.git", 8192).endswith(f"/{EMPTY_REPOSITORY}\n".encode())
    except OSError:
        return False


def is_checkout(path: str) -> bool:
    """Whether it is the top of a Git checkout. A queue only passes for one."""
    if not os.access(f"{path}/.git", os.F_OK, follow_symlinks=False):
        return False
    if not fs.is_dir(f"{path}/.git"):
        return not has_queues_git_file(path)
    if os.path.lexists(f"{path}/.git/HEAD"):
        return True
    # A sandbox may mount something on an empty `.git` in each folder that it lets an agent write, such as a queue
    # or /tmp. The sticky bit marks a folder that all users share.
    return not (os.path.lexists(f"{path}/meta/config.json") or os.stat(path).st_mode & stat.S_ISVTX)


def checkout_around(path: str) -> str:
    """The top of the Git checkout that a path lies in, or ""."""
    return next(filter(is_checkout, config.ancestors(path)), "")


def checkouts_around(path: str) -> list[str]:
    """The tops of all the Git checkouts that an absolute path lies in, the nearest first."""
    return list(filter(is_checkout, config.ancestors(path)))


def copy_path(top: str, path: str) -> str:
    """Where a file of a checkout has its copy: in the Git directory, which no clone brings and no `clean` touches."""
    git_dir = f"{top}/.git"
    if not os.path.isdir(git_dir):
        from amq.queue import worktrees

        git_dir = worktrees.git_dir(top) or git_dir
    return f"{git_dir}/amq/kept/{path[len(top) :].lstrip('/')}"


def tree_of(root: str) -> str:
    """The directory that holds all of a root's tree, without symlinks, also if nothing names it as the base."""
    real = os.path.realpath(root).partition(f"/{REMOTE}/")[0]
    parent, name = os.path.split(real)
    is_session = name != DEFAULT_ROOT and os.path.lexists(f"{parent}/meta/config.json") and is_queue(parent)
    return parent if is_session and not is_checkout(real) else real


def protection_record(base: str, top: str, watched: list[str]) -> bytes:
    """Where the queue and its checkout are, then each file that its protection rests on, with its time of change."""
    fields = [base, top]
    for path in watched:
        try:
            changed = os.lstat(path).st_ctime_ns
        except OSError:
            changed = 0
        fields += [path, str(changed)]
    return os.fsencode("\0".join(fields))


def is_protected(base: str, top: str) -> bool:
    """Whether nothing has changed since the queue was protected from Git. `top` is "" outside a checkout."""
    if not top:
        return os.access(f"{base}/.gitignore", os.F_OK) or os.access(f"{base}/meta/.gitignore", os.F_OK)
    try:
        record = fs.read(f"{base}/{PROTECTED}", 1 << 16)
    except OSError:
        return False
    watched = os.fsdecode(record).split("\0")[2::2]
    return bool(watched) and record == protection_record(base, top, watched)


def is_stand_in(root: str) -> bool:
    """Whether a root stands in for one on another host.

    Mail to that host is delivered here as to any peer. A layer carries it over, and copies back the mailboxes,
    receipts and presence of the real root. So mail that has left a stand-in is not lost, and nothing that is written
    into one reaches the recipient, except mail.
    """
    return fs.exists(f"{root}/{STAND_IN}")


def subdirectories(path: str) -> list[str]:
    """Sorted names of the real directories in `path`, if it is one."""
    try:
        with os.scandir(path) as entries:
            return sorted(entry.name for entry in entries if entry.is_dir(follow_symlinks=False))
    except (FileNotFoundError, NotADirectoryError):
        return []


def handles(root: str) -> list[str]:
    return [name for name in subdirectories(f"{root}/agents") if is_name(name)] if fs.is_dir(f"{root}/agents") else []


def _is_session(base: str, name: str) -> bool:
    return name not in RESERVED and name[0] != "." and os.access(f"{base}/{name}/agents", os.F_OK)


def sessions(base: str) -> list[str]:
    return [name for name in subdirectories(base) if _is_session(base, name)]


def has_sessions(base: str) -> bool:
    return any(_is_session(base, name) for name in subdirectories(base))


def session_root(base: str, name: str) -> str:
    """The path of a session that exists. Routing never creates one."""
    path = f"{base}/{name}"
    mode = fs.mode_of(path)
    if not mode:
        known = ", ".join(sessions(base)) or "none"
        fix = text.command("amq", "session", "create", name, "--root", base)
        raise NotFoundError(f'session "{name}" not found (sessions there: {known}); create it with `{fix}`')
    if not stat.S_ISDIR(mode):
        raise ContextError(f"{path} is a symlink or a file, not a session; remove it or use another name")
    return path


def real_dir(path: str) -> bool:
    """Whether a directory of a mailbox exists. Anything else in its place, a symlink too, is an error."""
    mode = fs.mode_of(path)
    if mode and not stat.S_ISDIR(mode):
        what = "a symlink" if stat.S_ISLNK(mode) else "not a directory"
        raise AmqError(f"{path} is {what}; move it away, then run `amq doctor --fix-mailboxes`", "bad_mailbox")
    return mode != 0


def real_mailbox(mailbox_dir: str) -> bool:
    """As `real_dir`, for a mailbox and the `agents` directory that it lies in."""
    return real_dir(os.path.dirname(mailbox_dir)) and real_dir(mailbox_dir)


def missing_dirs(root: str, handle: str) -> list[str]:
    """The directories that a mailbox lacks, parents first."""
    path = mailbox(root, handle)
    parents = (f"{root}/agents", path, f"{path}/inbox", f"{path}/outbox", f"{path}/dlq")
    return [name for name in (*parents, *(f"{path}/{box}" for box in BOXES)) if not real_dir(name)]


def reachable(root: str) -> list[str]:
    """The handles whose mailboxes are complete, as mail from another project requires."""
    complete = []
    for handle in handles(root):
        try:
            if not missing_dirs(root, handle):
                complete.append(handle)
        except (AmqError, OSError):
            continue  # A damaged mailbox cannot be reached either. `amq doctor` reports it.
    return complete


def make_mailbox(root: str, handle: str, *, batch: bool = False) -> list[str]:
    """Create the directories that a mailbox lacks, and return them. With `batch`, the caller ends the batch."""
    made = [each for path in missing_dirs(root, handle) for each in fs.make_dirs(path, batch=True, inside=root)]
    if made and not batch:
        fs.end_batch(root)
    return made


def is_litter(name: str) -> bool:
    """Whether it is a file that macOS leaves in any folder that it shows, or one that keeps Git out of a queue."""
    return name in (".DS_Store", ".localized", "Icon\r", ".git", ".gitignore") or name.startswith("._")


def make_box(mailbox_dir: str, box: str) -> str:
    """Create a directory such as `dlq/new` inside a mailbox, never through a symlink. The mailbox itself must exist."""
    path = mailbox_dir
    for part in box.split("/"):
        path = f"{path}/{part}"
        if not real_dir(path):
            fs.make_dirs(path, inside=mailbox_dir)
    return path
