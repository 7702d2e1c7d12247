"""Decide where a message goes. `send`, `reply` and `route explain` share this resolver; it writes nothing."""

from __future__ import annotations

from amq.base import fs, text
from amq.base.address import BASE, Address
from amq.base.errors import AmqError, ContextError, NotFoundError, Option, Step, UsageError
from amq.queue import config, layout, pin
from amq.queue.roots import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import TypeGuard

    from amq.base.codec import Json

MAX_RECIPIENTS = 1000


class Route:
    """From `me` in `source` to some `recipients`, which are all of one project but may be in several of its roots."""

    def __init__(self, source: Root, me: str, recipients: Sequence[Address] = ()) -> None:
        self.source = source
        self.me = me
        self.recipients = list(recipients)
        self.everyone = False  # Whether the sender meant everyone on the roster.
        self.names_a_session = False  # Then the header has a return address, even if that is the sender's session.
        self.delivery_base = source.base
        self.missing: list[str] = []  # Directories to create before delivering.
        self.has_outbox = False  # Whether the sender's outbox is known to exist.
        self.is_reusable = True  # False if it gave cause for a warning, which each send must then repeat.

    @classmethod
    def within(cls, source: Root, me: str, handles: Sequence[str]) -> Route:
        """To agents in the sender's own root."""
        return cls(source, me, [Address(handle, session=source.session) for handle in handles])

    @property
    def to(self) -> list[str]:
        return [recipient.handle for recipient in self.recipients]

    @property
    def project(self) -> str:
        """The recipients' project, or "" if it is the sender's."""
        return self.recipients[0].project if self.recipients else ""

    @property
    def session(self) -> str:
        """The first recipient's session, or "" if the message stays in its own root."""
        return self.recipients[0].session if self.leaves_its_root else ""

    @property
    def delivery(self) -> str:
        """The first recipient's root."""
        return self.root_of(self.recipients[0])

    def root_of(self, recipient: Address) -> str:
        return layout.root_in(self.delivery_base, recipient.session)

    def roots(self) -> dict[str, str]:
        """Each recipient's root, by its handle."""
        return {recipient.handle: self.root_of(recipient) for recipient in self.recipients}

    def mailboxes(self, handles: Sequence[str]) -> dict[str, str]:
        """The directories of these recipients. A repeated broadcast may name one that has left the roster since."""
        roots = self.roots()
        return {handle: layout.mailbox(roots.get(handle) or self.delivery, handle) for handle in handles}

    @property
    def leaves_its_root(self) -> bool:
        own = self.source.session
        return self.names_a_session or any(other.project or other.session != own for other in self.recipients)

    def sender(self) -> Address:
        """The sender as the recipients must address it. It names its project only to another project."""
        return Address(self.me, session=self.source.session, project=self.source.project if self.project else "")

    def thread(self) -> str:
        """The name of the thread of a conversation between two."""
        if not self.leaves_its_root:
            return "p2p/" + "__".join(sorted((self.me, self.recipients[0].handle)))
        ends = (self.sender(), self.recipients[0])
        return "p2p/" + "__".join(":".join(filter(None, (end.project, end.session, end.handle))) for end in ends)

    def header_keys(self) -> Json:
        """The keys that tell a reply the way back, and tell the sender later where the message went."""
        if not self.leaves_its_root:
            return {}
        keys: Json = {**self.sender().reply_keys(), "to_project": self.project}
        keys["to_session"] = self.session or ("" if self.project else BASE)
        if len({recipient.session for recipient in self.recipients}) > 1:
            keys["to_sessions"] = {recipient.handle: recipient.session or BASE for recipient in self.recipients}
        return keys


def is_plain_handle(name: str | Address) -> TypeGuard[str]:
    """Whether a recipient was typed without a session or a project."""
    return isinstance(name, str) and "@" not in name


def address(route: Route, to: Sequence[str | Address] | None, project: str = "", session: str = "") -> Route:
    """Give a route the recipients that its sender has named. A `to` of None is everyone on the roster.

    `project` and `session` say where the plain handles are. An `Address` is taken as it is.
    """
    project = project.strip()
    if to is None:
        route.everyone, to = True, _everyone(route, project)
    named = list(dict.fromkeys(name if isinstance(name, Address) else str(name).strip() for name in to))
    if not named:
        raise UsageError("there is no recipient", remedy=[Option("to", "pass {} HANDLE")])
    route.recipients = list(dict.fromkeys(_recipient(route.source, name, project, session) for name in named))
    route.names_a_session = bool(session)
    # The sender's own handle means the sender, who stays where it is.
    plain = [name for name in named if is_plain_handle(name) and name != route.me]
    if plain and not (project or session) and pin.is_free(route.source) and _has_sessions(route.source):
        route.recipients = _where_they_run(route, plain)
    if len(route.recipients) > 1:
        _check_they_go_together(route.recipients)
    return route


def _where_they_run(route: Route, handles: Sequence[str]) -> list[Address]:
    """The recipients, with those that were named by these plain handles moved to the sessions in which they run."""
    from amq.queue import whereabouts

    moved = {Address(handle): whereabouts.where_it_runs(route.source, handle) for handle in handles}
    return list(dict.fromkeys(moved.get(recipient, recipient) for recipient in route.recipients))


def _everyone(route: Route, project: str) -> list[str]:
    source = route.source
    if project:
        raise UsageError("mail to another project takes one recipient", remedy=[Option("to", "name it with {}")])
    source.require()
    handles = [name for name in roster_for(source.path, source.base) or () if name not in (route.me, layout.HUMAN)]
    if not handles:
        raise NotFoundError("nobody else is on the roster; `amq init --force --agents LIST` sets it")
    return handles


def _recipient(source: Root, name: str | Address, project: str, session: str) -> Address:
    if isinstance(name, Address):
        layout.check_handle(name.handle, "recipient")
        if name.session:
            layout.check_session(name.session)
        return name
    if "@" not in name:
        handle = layout.check_handle(name, "recipient")
        return Address(handle, session=layout.check_session(session) if session else source.session, project=project)
    from amq.queue import addressing

    typed = addressing.read(source, name, "recipient")
    if project:
        remedy = ("keep one of them: handle@project", Option("project", " or {}"))
        raise UsageError("the project is named twice", remedy=remedy)
    if not session:
        return typed
    session = layout.check_session(session)
    if not typed.project and typed.session != session:
        raise UsageError(
            "the session is named twice", remedy=(f"keep one of them: {name}", Option("session", " or {}"))
        )
    return Address(typed.handle, session=session, project=typed.project)


def _has_sessions(base: Root) -> bool:
    try:
        return layout.has_sessions(base.path)
    except OSError:
        return False  # A sandbox may let a sender write to a mailbox, and not list the queue.


def _check_they_go_together(recipients: list[Address]) -> None:
    """A header names its recipients by their handles, and has room for one project."""
    if any(recipient.project for recipient in recipients):
        raise UsageError("mail to another project takes one recipient; send it once for each")
    by_handle: dict[str, Address] = {}
    for recipient in recipients:
        first = by_handle.setdefault(recipient.handle, recipient)
        if first != recipient:
            raise UsageError(f"one message cannot go to both {first} and {recipient}; send it once for each")


def resolve(
    route: Route,
    *,
    from_session: str | None = None,
    allow_self: bool = False,
    allow_unknown: bool = False,
    strict: bool = False,
    ignore_pin: bool = False,
    guarded: bool = False,
) -> Route:
    """Complete the route of a new message to its recipients, or refuse it.

    `guarded` says that the source root has already passed the session pin.
    """
    source = route.source
    if from_session is not None:
        if route.project or ignore_pin:
            raise UsageError("--from-session goes with neither --project nor --ignore-session-pin; leave those out")
        act_from(route, from_session)
    elif not guarded:
        if source.explicit and not route.leaves_its_root and (home := pin.other_tree(source)):
            raise UsageError(
                f"{source.path} is another queue than this terminal's ({home}), so nobody could reply; "
                "use --project NAME or --session NAME instead of --root"
            )
        guard_source(source, ignore_pin, cross_project=bool(route.project))
    if route.names_a_session and not (route.project or route.source.session):
        source.require()
        first = route.recipients[0].written_in("", source.peers)
        ways = (f"write to {first}", Option("from_session", ", or add {} NAME", ""))
        raise AmqError(f"{source.path} is not a session, so it has no sibling sessions", remedy=ways)
    locate(route)
    if route.me in route.to and not allow_self and config.same_dir(route.roots()[route.me], route.source.path):
        ways = ("name another recipient", Option("allow_self", ", or pass {}"))
        raise UsageError(f'"{route.me}" is you', remedy=ways)
    check_recipients(route, strict=strict, allow_unknown=allow_unknown)
    return route


def guard_source(source: Root, ignore_pin: bool, *, cross_project: bool = False) -> None:
    """Refuse to send from a root that the terminal does not belong to."""
    pin.guard(source, ignore=ignore_pin, cross_project=cross_project)
    if ignore_pin:
        pin.current(source.ctx)  # An invalid pin would be stamped into the message.


def for_reply(source: Root, me: str, header: Json) -> Route:
    """Where the answer to a message goes. Its recipients are yet to be checked."""
    asker = Address.for_reply(header)
    if asker is None:
        is_own_message = header["from"] == me
        return Route.within(source, me, [header["to"][0] if is_own_message else header["from"]])
    written = header.get("reply_to", "").strip()
    if written == f"{asker.handle}@{BASE}" and not asker.project:
        has_place, source = True, source.as_its_files_show()
    elif "@" in written:
        has_place = text.is_name(asker.session) and asker.session not in layout.RESERVED and BASE not in written
    else:
        has_place = bool(asker.project)
    if not (text.is_handle(asker.handle) and has_place):
        step = Step("answer with `amq send`", "answer with send")
        raise AmqError(f'the message has the unusable return address "{written}"', remedy=[step])
    route = Route(source, me, [asker])
    route.names_a_session = bool(asker.session)
    return locate(route)


def other_recipients(source: Root, me: str, header: Json) -> list[Address]:
    """Who else got a message that `me` has. They are in the same root, unless the header says otherwise."""
    by_handle = header.get("to_sessions")
    others = []
    for handle in dict.fromkeys(header["to"]):
        session = by_handle.get(handle) if isinstance(by_handle, dict) else None
        if not isinstance(session, str):
            session = source.session
        elif session != BASE:
            session = layout.check_session(session)
        if handle != me:
            others.append(Address(handle, session=session.removeprefix(BASE)))
    return others


def act_from(route: Route, name: str) -> None:
    """Move the source of a route from a base root into one of its sessions."""
    base = route.source
    name = layout.check_session(name)
    if base.session:
        raise UsageError(f"--from-session starts from a base root; add --root {text.quote(base.base)}")
    pinned = pin.current(base.ctx)
    home = pinned.base if pinned else pin.other_tree(base)
    if home and not (pinned and pinned.is_base(base.path)):
        raise ContextError(f"this terminal belongs to {home}; --from-session works only within that queue")
    if not base.explicit:
        pin.guard(base)
    elif pinned:
        pinned.verify()
    layout.session_root(base.path, name)
    route.source = base.in_session(name)
    if not fs.is_dir(layout.mailbox(route.source.path, route.me)):
        raise AmqError(f'"{route.me}" has no mailbox in session "{name}"; check --me with `amq session list`')


def locate(route: Route) -> Route:
    """Find the recipients' base root, and refuse a session that it lacks."""
    source = route.source
    source.require()
    if route.project:
        from amq.mail.send import other_projects

        route.delivery_base = other_projects.base_root(source, route.project)
        source.protect_other(route.delivery_base)
        if route.session:
            other_projects.session_root(route.delivery_base, route.session)
    elif route.leaves_its_root:
        for session in {recipient.session for recipient in route.recipients} - {""}:
            layout.session_root(source.base, session)
    return route


def roster_for(root: str, base: str) -> list[str] | None:
    """The roster that applies in a root: that of its base, or else its own. None if neither has one."""
    names = config.roster(base)
    return config.roster(root) if names is None and root != base else names


def check_recipients(route: Route, *, strict: bool, allow_unknown: bool) -> None:
    """Refuse handles that nobody has, warn of others that are off the roster, and note which mailboxes to make."""
    if len(route.recipients) > MAX_RECIPIENTS:
        count = len(route.recipients)
        raise UsageError(f"{count:,} recipients are over the limit of 1,000; split the list", "too_large")
    by_root: dict[str, list[str]] = {}
    for handle, root in route.roots().items():
        by_root.setdefault(root, []).append(handle)
    for root, handles in by_root.items():
        _check_recipients_in(route, root, handles, strict=strict, allow_unknown=allow_unknown)


def _check_recipients_in(route: Route, root: str, handles: list[str], *, strict: bool, allow_unknown: bool) -> None:
    source, base = route.source, route.delivery_base
    roster = roster_for(root, base)
    if roster is None and not route.project:
        fix = text.command("amq", "init", "--root", base, "--agents", ",".join([route.me, *handles]))
        raise NotFoundError(f"{base} has no meta/config.json; make it a queue with `{fix}`")
    if route.project:
        from amq.mail.send import other_projects

        other_projects.require_mailboxes(root, base, handles)
    else:
        route.missing += [path for name in handles for path in layout.missing_dirs(root, name)]
    own_roster = roster_for(source.path, source.base) if route.project else roster
    strangers = _off_the_roster(handles, roster)
    sender_is_a_stranger = source.ctx.minds_roster and bool(_off_the_roster([route.me], own_roster))
    if not (strangers or sender_is_a_stranger):
        return
    from amq.mail.send import typos

    is_refused_below = strict and source.ctx.minds_roster  # That refusal has Go AMQ's exit status.
    if not (allow_unknown or is_refused_below):
        if sender_is_a_stranger:
            typos.check_sender(source, route.me)
        strangers = typos.check_recipients(source, route.me, root, base, strangers, roster or [])
    is_ours = not (route.project and strangers)
    if sender_is_a_stranger:
        strangers.insert(0, route.me)
    if strangers and source.ctx.minds_roster:
        route.is_reusable = False
        named_roster = own_roster if is_ours else roster
        typos.tell_of(source, list(dict.fromkeys(strangers)), named_roster or [], strict=strict, is_ours=is_ours)


def _off_the_roster(handles: list[str], roster: list[str] | None) -> list[str]:
    return [] if roster is None else [name for name in handles if name not in roster and name != layout.HUMAN]
