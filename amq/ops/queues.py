"""Make queues and sessions, and link projects."""

from __future__ import annotations

from typing import TYPE_CHECKING

from amq.base.errors import AmqError, NotFoundError
from amq.queue import config, coop, layout, peers, roots, setup, trust
from amq.queue.provision import Project as Project
from amq.queue.provision import Step as Step

if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json
    from amq.mail.caller import Caller
    from amq.queue.config import NotTrusted
    from amq.queue.roots import Root


def init(caller: Caller, agents: Sequence[str], *, force: bool = False) -> tuple[str, list[str]]:
    """Create a queue, or with `force` replace its roster. Returns its path and the roster."""
    return setup.init(caller.ctx, caller.given_root, agents, force=force)


def init_project(caller: Caller, agents: Sequence[str], *, force: bool, gitignore: bool) -> Json:
    """A queue, the session `collab`, .amqrc and .gitignore."""
    return coop.init(caller.ctx, caller.given_root, agents, force=force, gitignore=gitignore)


def root_for_agent(caller: Caller, session: str | None, agree: Callable[[str], bool]) -> Root:
    """The root that an agent started here would find by itself, made if the person agrees."""
    found = roots.locate(caller.ctx, caller.given_root)
    place = found.base if found else setup.default_root(caller.ctx)
    if not layout.is_initialized(place):
        if not agree(f"There is no queue at {place}. Create it?"):
            raise NotFoundError(f"there is no queue at {place}, so nothing was started; run `amq init --agents LIST`")
        init(caller, [layout.HUMAN])
    root = caller.own_root(session)
    root.require()
    return root


def session_for_agent(
    caller: Caller, me: str, session: str | None, *, create: bool, gitignore: bool, agree: Callable[[str], bool]
) -> Root:
    """As `root_for_agent`, but as Go AMQ chooses: a session, by default `collab`."""
    root = coop.prepare(caller.ctx, me, caller.given_root, session, create=create, gitignore=gitignore, agree=agree)
    root.protect_now()
    return root


def join(root: Root, handle: str) -> None:
    """Give a handle its mailbox, and a place on the roster."""
    setup.join(root, handle)


def add_agent(root: Root, name: str) -> str:
    """In the base root and in every session. Returns its handle."""
    handle = layout.check_handle(name, "agent")
    root.require()
    if not layout.is_initialized(root.base):
        raise NotFoundError(f"{root.base} is not a queue; check --root, or {root.how_to_create()}")
    for session in layout.sessions(root.base):
        setup.join(root.in_session(session), handle)
    setup.join(root, handle)
    return handle


def create_session(root: Root, name: str) -> Json:
    return setup.create_session(root, name)


def session(root: Root, name: str) -> Root:
    """A session that exists in this root's tree, whatever the terminal is pinned to."""
    layout.session_root(root.base, layout.check_session(name))
    return root.in_session(name)


def session_problem(name: str) -> str:
    """Why no session can have this name, or ""."""
    try:
        layout.check_session(name)
    except AmqError as error:
        return str(error)
    return ""


def list_sessions(root: Root) -> Json:
    return setup.list_sessions(root)


def session_names(base: str) -> list[str]:
    return layout.sessions(base)


def handles(root_path: str) -> list[str]:
    return layout.handles(root_path)


def roster(root: Root) -> list[str]:
    return config.roster(root.base) or []


def awaiting_trust(caller: Caller) -> list[NotTrusted]:
    """The ways out of the project that came with its repository, and that the person has yet to agree to."""
    ctx = caller.ctx
    leads: list[NotTrusted] = []
    for place in (ctx, ctx.main_checkout()):
        if place and (amqrc := place.project_amqrc()):
            leads += amqrc.withheld.values()
    try:
        if not roots.locate(ctx, caller.given_root):
            roots.check_links(setup.default_root(ctx))
    except config.NotTrusted as lead:
        leads.append(lead)
    return list({(lead.repository, lead.peer, lead.target): lead for lead in leads}.values())


def give_trust(caller: Caller, leads: list[NotTrusted], agree: Callable[[], bool]) -> None:
    trust.require_person(caller.ctx.identity)
    if not agree():
        raise AmqError("nothing was trusted; answer y, or add --yes")
    trust.approve(leads)


def add_peer(root: Root, path: str) -> Json:
    return peers.add(root, path)


def list_peers(root: Root) -> list[Json]:
    root.require()
    return peers.listing(root)


def remove_peer(root: Root, name: str) -> Json:
    return peers.remove(root, name)
