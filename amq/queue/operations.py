"""Create queues and sessions, add agents to them, and trust what came with a clone."""

from __future__ import annotations

import os

from amq.base import file_lock, fs, text
from amq.base.errors import AmqError, NotFoundError
from amq.queue import across_worktrees, addressing, config, layout, roots, setup, trust
from amq.queue.not_trusted import NotTrusted

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json
    from amq.queue.context import Context
    from amq.queue.roots import Root


def join(root: Root, handle: str) -> None:
    """Give a handle its mailbox in a root, and a place on the rosters that apply there."""
    root.protect()
    for path in dict.fromkeys((root.path, root.base)):
        layout.make_mailbox(path, handle)
        if handle == layout.HUMAN or not fs.exists(f"{path}/meta/config.json"):
            continue
        if handle not in (config.roster(path) or ()):
            with file_lock.settings_lock(root.base):
                setup.write_roster(path, sorted({*(config.roster(path) or ()), handle}))


def init(ctx: Context, given: str | None, agents: Sequence[str], *, force: bool = False) -> tuple[str, list[str]]:
    """Create a queue, or with `force` replace its roster. Returns its path and the roster."""
    roster = setup.check_roster(agents)
    root = roots.locate(ctx, given)
    if given is None and not ctx.var("AM_ROOT"):
        ctx = roots.project_context(ctx)
    path = root.path if root else os.path.join(setup.project_top(ctx), layout.DEFAULT_ROOT)
    if fs.exists(f"{path}/meta/config.json") and not force:
        step = "add --force to replace its roster and keep its mail"
        if (amqrc := ctx.project_amqrc()) and amqrc.source != amqrc.path:
            step += f", or delete {amqrc.source}, the copy of a deleted .amqrc that names it"
        raise AmqError(f"{path} is already a queue; {step}")
    created = not os.path.isdir(path)
    setup.make_tree(path, roster)
    setup.write_roster(path, roster)
    typed = (given or ctx.var("AM_ROOT")).strip()
    if created and typed and not typed.startswith(("/", "~")):
        setup.ignore_queue(ctx, ctx.cwd, path)
    elif created and not typed and ctx.git_top:
        setup.ignore_queue(ctx, ctx.git_top, path)
    roots.protect_tree(layout.tree_of(path), ctx.warn)
    ctx.keep_copies()
    if created and (rivals := across_worktrees.rival_queues(ctx, path)):
        ctx.warn(
            f"another worktree of this repository has its own queue, {rivals[0]}; mail does not cross between them"
        )
    return path, roster


def _require_base(root: Root) -> None:
    if not os.path.isdir(root.base):
        fix = text.command("amq", "init", "--root", root.base, "--agents", "alice,bob")
        raise NotFoundError(f"there is no queue at {root.base}; create it with `{fix}`")


class NewSession:
    def __init__(self, name: str, path: str, agents: list[str]) -> None:
        self.name = name
        self.path = path
        self.agents = agents

    def to_json(self) -> Json:
        return {"name": self.name, "path": self.path, "agents": self.agents}


def create_session(root: Root, name: str) -> NewSession:
    import hashlib

    name, base = layout.check_session(name), root.base
    if not (root.amqrc and root.amqrc.root == base) and root.source != "project_amqrc":
        _require_base(root)
    handles = setup.launch_plan(root.ctx)[0] or config.roster(base) or []
    path = f"{base}/{name}"
    if fs.exists(path) and not fs.is_dir(path):
        raise AmqError(f"{path} exists and is not a session; remove it or use another name")
    fs.make_dirs(f"{base}/meta")
    layout.make_box(f"{base}/meta", "launch")
    with file_lock.FileLock(f"{base}/meta/launch/create-{hashlib.sha256(name.encode()).hexdigest()[:24]}.lock"):
        try:
            fs.make_dir(path)
        except FileExistsError:
            raise AmqError(
                f'session "{name}" already exists; join it with `eval "$(amq env --session {name})"`',
                "exists",
            ) from None
        setup.make_tree(path, handles)
    root.protect_now()
    return NewSession(name, path, handles)


class ListedSession:
    """If no command takes its name any more, `hint` is a command that reads it by its path."""

    def __init__(self, name: str, path: str, agents: list[str]) -> None:
        self.name = name
        self.path = path
        self.agents = agents
        self.hint = ""
        if not text.is_name(name):
            self.hint = text.command("amq", "list", "--root", path, "--me", agents[0] if agents else layout.HUMAN)

    def to_json(self) -> Json:
        kind = "legacy_name" if self.hint else "canonical"
        return {"name": self.name, "path": self.path, "kind": kind, "agents": self.agents, "hint": self.hint}


class SkippedEntry:
    """Something in a base root that is no session, and the `reason` why not."""

    def __init__(self, name: str, path: str, reason: str) -> None:
        self.name = name
        self.path = path
        self.reason = reason


class SessionList:
    def __init__(self) -> None:
        self.sessions: list[ListedSession] = []
        self.skipped: list[SkippedEntry] = []

    def to_json(self) -> Json:
        """As Go AMQ's `session list --json` has it."""
        listing: Json = {"sessions": [session.to_json() for session in self.sessions]}
        if self.skipped:
            listing["skipped"] = [dict(vars(entry)) for entry in self.skipped]
        return listing


def list_sessions(root: Root) -> SessionList:
    _require_base(root)
    listing = SessionList()
    for name in sorted(os.listdir(root.base), key=os.fsencode):
        if layout.is_litter(name):
            continue
        path = f"{root.base}/{name}"
        try:
            reason = _not_a_session(name, path)
            agents = [] if reason else layout.subdirectories(f"{path}/agents")
        except OSError:
            reason = "unreadable"
        if reason:
            listing.skipped.append(SkippedEntry(name, path, reason))
        else:
            listing.sessions.append(ListedSession(name, path, agents))
    return listing


def _not_a_session(name: str, path: str) -> str:
    if not fs.is_dir(path):
        return "symlink" if os.path.islink(path) else "not_a_directory"
    if name in layout.RESERVED or not fs.is_dir(f"{path}/agents"):
        return "not_a_session"
    legacy = name.isascii() and name[0] != "." and text.is_name(name.lower().replace(".", "_"))
    return "" if legacy else "non_canonical_name"


def add_agent(root: Root, name: str) -> str:
    """Have an agent join the base root and every session, or for `handle@session` that one. Returns its handle."""
    address = addressing.read(root, name, "agent")
    root.require()
    if not layout.is_initialized(root.base):
        raise NotFoundError(f"{root.base} is not a queue; check --root, or {root.how_to_create()}")
    if "@" in name:
        places = [addressing.root_of(root, address)]
    else:
        places = [*map(root.in_session, layout.sessions(root.base)), root]
    for place in places:
        join(place, address.handle)
    return address.handle


def existing_session(root: Root, name: str) -> Root:
    """A session that exists in this root's tree, whatever the terminal is pinned to."""
    layout.session_root(root.base, layout.check_session(name))
    return root.in_session(name)


def awaiting_trust(ctx: Context, given: str | None) -> list[NotTrusted]:
    """The ways out of the project that came with its repository, and that the person has yet to agree to."""
    leads: list[NotTrusted] = []
    for place in (ctx, roots.main_checkout(ctx)):
        if place and (amqrc := place.project_amqrc()):
            leads += amqrc.withheld.values()
    try:
        if not roots.locate(ctx, given):
            roots.check_links(setup.default_root(ctx))
    except NotTrusted as lead:
        leads.append(lead)
    return list({(lead.repository, lead.peer, lead.target): lead for lead in leads}.values())


def give_trust(ctx: Context, leads: list[NotTrusted], agree: Callable[[], bool]) -> None:
    """Record the person's yes. A call that may come from an agent or a job is refused."""
    ctx.identity.require_person("agree to this", "amq trust")
    if not agree():
        raise AmqError("nothing was trusted; answer y, or add --yes")
    trust.approve(leads)
