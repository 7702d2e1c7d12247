"""The steps by which queues and sessions are made: their directories, the roster, and the project's `.gitignore`."""

from __future__ import annotations

import os

from amq.base import clock, codec, fs, text
from amq.base.errors import AmqError, ContextError, UsageError
from amq.queue import config, gitignore, layout, protection, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.queue.context import Context


def make_tree(root: str, handles: Sequence[str]) -> None:
    roots.check_links(root)
    everyone = dict.fromkeys((*handles, layout.HUMAN))
    for handle in everyone:
        layout.missing_dirs(root, handle)  # Refuse before anything is written.
    if not os.path.isdir(root):
        protection.forget_copies(root)
    for name in ("agents", "threads", "meta"):
        fs.make_dirs(f"{root}/{name}", batch=True)
    for handle in everyone:
        layout.make_mailbox(root, handle, batch=True)
    fs.end_batch(root)
    protection.ensure(layout.tree_of(root))  # What fails here is tried again, and reported, at the next write.


def ignore_queue(ctx: Context, directory: str, root: str) -> bool:
    """Add the queue and `.amqrc` to the directory's `.gitignore`. True if it has changed."""
    path = f"{directory}/.gitignore"
    # Git does not read a `.gitignore` that is a link, and the link may lead anywhere.
    if not (pattern := gitignore.pattern_for(root, directory)) or os.path.islink(path):
        return False
    if protection.is_shared(os.path.realpath(root)):
        return False  # The line would hide the user's own files too.
    try:
        changed = gitignore.add(path, [pattern, ".amqrc"])
    except OSError as error:
        ctx.warn(f"could not update {path} ({error.strerror}); add {pattern} to it by hand")
        return False
    roots.protect_tree(layout.tree_of(root), ctx.warn)  # That rests on this file, among others.
    return changed


def check_roster(agents: Sequence[str]) -> list[str]:
    if not agents:
        raise UsageError("a queue needs a roster; pass --agents alice,bob")
    return sorted({layout.check_handle(name, "agent") for name in agents})


def write_roster(root: str, roster: list[str]) -> None:
    path = f"{root}/meta/config.json"
    try:
        old = config.folded(config.read_object(path), path)
    except (FileNotFoundError, AmqError):
        old = {}
    record = {"version": 1, "created_utc": clock.whole_stamp()} | old | {"agents": roster}
    fs.replace(path, codec.dumps(record) + b"\n")


def default_root(ctx: Context) -> str:
    """Where a project's queue goes if nothing names a place."""
    return os.path.join(project_top(roots.project_context(ctx)), layout.DEFAULT_ROOT)


def project_top(ctx: Context) -> str:
    if ctx.git_top and not fs.exists(f"{ctx.git_top}/.git"):
        raise ContextError(f"{ctx.git_top} is a bare repository; run this in a worktree, or pass --root")
    return ctx.git_top or ctx.require_cwd()


def launch_plan(ctx: Context) -> tuple[list[str], str]:
    """The handles and default session in the nearest `.amq/launch.json`, which Go AMQ's `setup` writes."""
    if not (path := ctx.nearest(".amq/launch.json")):
        return [], ""
    plan = config.folded(config.read_object(path), path)
    agents, session = plan.get("agents", []), plan.get("default_session", "")
    if not (isinstance(agents, list) and all(isinstance(agent, dict) for agent in agents)):
        raise config.broken(path, '"agents" must be a list of objects; correct the file')
    handles = [config.folded(agent, path).get("handle") for agent in agents]
    valid = [handle for handle in handles if isinstance(handle, str) and text.is_handle(handle)]
    if valid != handles or not (isinstance(session, str) and text.is_name(session or "collab")):
        raise config.broken(path, "a handle or the default session is not a valid name; correct the file")
    return list(dict.fromkeys(valid)), session
