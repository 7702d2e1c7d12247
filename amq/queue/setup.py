"""Create queues and sessions."""

from __future__ import annotations

import os

from amq.base import clock, codec, fs, text
from amq.base.errors import AmqError, ContextError, NotFoundError, UsageError
from amq.queue import config, gitignore, layout, protection, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.queue.roots import Context, Root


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


def join(root: Root, handle: str) -> None:
    """Give a handle its mailbox in a root, and a place on the rosters that apply there."""
    root.protect()
    for path in dict.fromkeys((root.path, root.base)):
        layout.make_mailbox(path, handle)
        if handle == layout.HUMAN or not fs.exists(f"{path}/meta/config.json"):
            continue
        if handle not in (config.roster(path) or ()):
            with fs.settings_lock(root.base):
                write_roster(path, sorted({*(config.roster(path) or ()), handle}))


def init(ctx: Context, given: str | None, agents: Sequence[str], *, force: bool = False) -> tuple[str, list[str]]:
    """Create a queue, or with `force` replace its roster. Returns its path and the roster."""
    roster = check_roster(agents)
    root = roots.locate(ctx, given)
    if given is None and not ctx.var("AM_ROOT"):
        ctx = roots.project_context(ctx)
    path = root.path if root else os.path.join(project_top(ctx), layout.DEFAULT_ROOT)
    if fs.exists(f"{path}/meta/config.json") and not force:
        step = "add --force to replace its roster and keep its mail"
        if (amqrc := ctx.project_amqrc()) and amqrc.source != amqrc.path:
            step += f", or delete {amqrc.source}, the copy of a deleted .amqrc that names it"
        raise AmqError(f"{path} is already a queue; {step}")
    created = not os.path.isdir(path)
    make_tree(path, roster)
    write_roster(path, roster)
    typed = (given or ctx.var("AM_ROOT")).strip()
    if created and typed and not typed.startswith(("/", "~")):
        ignore_queue(ctx, ctx.cwd, path)
    elif created and not typed and ctx.git_top:
        ignore_queue(ctx, ctx.git_top, path)
    roots.protect_tree(layout.tree_of(path), ctx.warn)
    ctx.keep_copies()
    if created and (rivals := roots.rival_queues(ctx, path)):
        ctx.warn(
            f"another worktree of this repository has its own queue, {rivals[0]}; mail does not cross between them"
        )
    return path, roster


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


def _require_base(root: Root) -> None:
    if not os.path.isdir(root.base):
        fix = text.command("amq", "init", "--root", root.base, "--agents", "alice,bob")
        raise NotFoundError(f"there is no queue at {root.base}; create it with `{fix}`")


def create_session(root: Root, name: str) -> Json:
    import hashlib

    name, base = layout.check_session(name), root.base
    if not (root.amqrc and root.amqrc.root == base) and root.source != "project_amqrc":
        _require_base(root)
    handles = launch_plan(root.ctx)[0] or config.roster(base) or []
    path = f"{base}/{name}"
    if fs.exists(path) and not fs.is_dir(path):
        raise AmqError(f"{path} exists and is not a session; remove it or use another name")
    fs.make_dirs(f"{base}/meta")
    layout.make_box(f"{base}/meta", "launch")
    with fs.FileLock(f"{base}/meta/launch/create-{hashlib.sha256(name.encode()).hexdigest()[:24]}.lock"):
        try:
            fs.make_dir(path)
        except FileExistsError:
            raise AmqError(
                f'session "{name}" already exists; join it with `eval "$(amq env --session {name})"`',
                "exists",
            ) from None
        make_tree(path, handles)
    root.protect_now()
    return {"name": name, "path": path, "agents": handles}


def list_sessions(root: Root) -> Json:
    _require_base(root)
    found, skipped = [], []
    for name in sorted(os.listdir(root.base), key=os.fsencode):
        if layout.is_litter(name):
            continue
        entry = {"name": name, "path": (path := f"{root.base}/{name}")}
        try:
            reason = _not_a_session(name, path)
            agents = [] if reason else layout.subdirectories(f"{path}/agents")
        except OSError:
            reason = "unreadable"
        if reason:
            skipped.append(entry | {"reason": reason})
        elif text.is_name(name):
            found.append({**entry, "kind": "canonical", "agents": agents, "hint": ""})
        else:
            hint = text.command("amq", "list", "--root", path, "--me", agents[0] if agents else layout.HUMAN)
            found.append({**entry, "kind": "legacy_name", "agents": agents, "hint": hint})
    return {"sessions": found} | ({"skipped": skipped} if skipped else {})


def _not_a_session(name: str, path: str) -> str:
    if not fs.is_dir(path):
        return "symlink" if os.path.islink(path) else "not_a_directory"
    if name in layout.RESERVED or not fs.is_dir(f"{path}/agents"):
        return "not_a_session"
    legacy = name.isascii() and name[0] != "." and text.is_name(name.lower().replace(".", "_"))
    return "" if legacy else "non_canonical_name"
