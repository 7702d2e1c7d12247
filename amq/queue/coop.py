"""`coop`: set a project up in one step, and prepare the root that an agent is started in."""

from __future__ import annotations

import os

from amq.base import fs, text
from amq.base.errors import AmqError, ContextError, NotFoundError
from amq.queue import amqrc_edit, config, layout, pin, roots, setup, spelling
from amq.queue import operations as queues
from amq.queue.context import Context
from amq.queue.roots import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json

# Go AMQ's default roster, which its users' scripts rely on. These are only handles: any host can have them.
DEFAULT_AGENTS = ("claude", "codex", layout.HUMAN)
DEFAULT_SESSION = "collab"


class NewProject:
    """What `init` has done. `root` is the queue's path as it was typed."""

    def __init__(
        self, root: str, agents: list[str], *, amqrc_written: bool, config_written: bool, gitignore_updated: bool
    ) -> None:
        self.root = root
        self.agents = agents
        self.amqrc_written = amqrc_written
        self.config_written = config_written
        self.gitignore_updated = gitignore_updated

    def to_json(self) -> Json:
        """As Go AMQ's `coop init --json` has it."""
        return dict(vars(self))


def init(ctx: Context, given: str | None, agents: Sequence[str], *, force: bool, gitignore: bool) -> NewProject:
    """Make a queue, the session `collab`, .amqrc and .gitignore."""
    wanted = setup.check_roster(agents or DEFAULT_AGENTS)
    ctx = ctx if given else roots.project_context(ctx)
    typed = (given or layout.DEFAULT_ROOT).strip()
    nearest = ctx.nearest(".amqrc")
    directory = ctx.require_cwd() if given or nearest else setup.project_top(ctx)
    path, amqrc = config.absolute(typed, directory), os.path.join(directory, ".amqrc")
    named = ""
    try:
        named = ctx.amqrc(nearest).root if nearest else ""
    except AmqError as error:
        if not force:
            raise AmqError(f"{error}, or add --force to replace it", error.code) from None
    if not force and nearest and nearest != amqrc:
        raise AmqError(f"{nearest} already covers this directory; run this there, or add --force for a second queue")
    if not force and named not in ("", path):
        raise AmqError(f"{amqrc} names another root, {named}; pass that as --root, or add --force to replace it")
    roster = None if force else config.roster(path)
    if roster is not None and agents and sorted(roster) != wanted:
        ctx.warn(f"the roster stays {', '.join(roster)}; add --force to replace it")
    members = wanted if roster is None else roster
    setup.make_tree(path, members)
    if roster is None:
        setup.write_roster(path, members)
    if fs.exists(f"{path}/{DEFAULT_SESSION}"):
        layout.session_root(path, DEFAULT_SESSION)
    setup.make_tree(f"{path}/{DEFAULT_SESSION}", members)
    if rewrite := (nearest, named) != (amqrc, path):
        amqrc_edit.edit(path, amqrc, "root", lambda _: typed, overwrite_broken=True)
    is_relative = not typed.startswith(("/", "~"))
    return NewProject(
        typed,
        members,
        amqrc_written=rewrite,
        config_written=roster is None,
        gitignore_updated=gitignore and is_relative and setup.ignore_queue(ctx, directory, path),
    )


def _exact_root(ctx: Context, given: str, me: str, *, create: bool, gitignore: bool) -> Root:
    root = roots.find(ctx, given)
    if not os.path.isdir(f"{root.path}/agents"):
        existed = os.path.isdir(root.path)
        if existed and not all(map(layout.is_litter, os.listdir(root.path))):
            raise NotFoundError(f"{root.path} has files in it but is not a queue; check --root, or run `amq init`")
        if not create:
            raise AmqError(f"there is no queue at {root.path}; leave out --no-init, or {root.how_to_create()}")
        if root.session and not existed:
            spelling.check_new_session(root.base, root.session)
        setup.make_tree(root.path, [me])
        if not (root.session and config.roster(root.base) is not None):
            setup.write_roster(root.path, sorted({*DEFAULT_AGENTS, me}))
        if gitignore and not existed and not root.session and not given.startswith(("/", "~")):
            setup.ignore_queue(ctx, ctx.cwd, root.path)
    return root


def _base(ctx: Context, me: str, unusual: str, *, create: bool, gitignore: bool, agree: Callable[[str], bool]) -> str:
    """`unusual` is the session that was typed, unless it is the default one."""
    if pinned := pin.current(ctx):
        pinned.verify()
        base = pinned.base
    else:
        root = roots.locate(ctx)
        base = root.base if root else ""
    if base and layout.is_initialized(base):
        if unusual and create:
            spelling.check_new_session(base, unusual)
        return base
    if not create:
        raise AmqError("there is no queue here; run `amq coop init`, or leave out --no-init")
    place = base or setup.default_root(ctx)
    if not agree(f"There is no queue at {place}. Create it?"):
        raise AmqError("nothing was created; run `amq coop init` when you want a queue")
    members = sorted({*DEFAULT_AGENTS, me})
    if base:
        setup.make_tree(base, members)
        setup.write_roster(base, members)
    else:
        top = Context(ctx.warn, os.path.dirname(place), identity=ctx.identity)
        init(top, None, members, force=False, gitignore=gitignore)
    return place


def prepare(
    ctx: Context,
    me: str,
    given: str | None,
    session: str | None,
    *,
    create: bool,
    gitignore: bool,
    agree: Callable[[str], bool],
) -> Root:
    """The root that `coop exec` starts an agent in, with that agent's mailbox in place."""
    if given is not None:
        root = _exact_root(ctx, given, me, create=create, gitignore=gitignore)
    else:
        name = layout.check_session(session or setup.launch_plan(ctx)[1] or DEFAULT_SESSION)
        unusual = name if session and name != DEFAULT_SESSION else ""
        base = _base(ctx, me, unusual, create=create, gitignore=gitignore, agree=agree)
        root = Root(Context(ctx.warn, identity=ctx.identity), f"{base}/{name}", "flag", base=base)
        if not fs.exists(root.path):
            explicit = text.command("amq", "session", "create", name)
            if session and not create:
                raise AmqError(f'session "{name}" not found; run `{explicit}`, or leave out --no-init')
            if name != DEFAULT_SESSION:
                ctx.warn(f'creating session "{name}"; this is deprecated: use `{explicit}`')
            try:
                queues.create_session(root, name)
            except AmqError as error:
                if error.code != "exists":  # Another agent was started at the same moment.
                    raise
        if not fs.is_dir(root.path):
            raise ContextError(f"{root.path} is a symlink or a file, not a session; remove it or use another name")
    layout.make_mailbox(root.path, me)
    root.protect_now()
    return root
