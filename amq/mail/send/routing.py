"""Decide where a message goes. `send`, `reply` and `route explain` share this resolver; it writes nothing."""

from __future__ import annotations

from amq.base import fs, text
from amq.base.errors import AmqError, ContextError, NotFoundError, Option, UsageError
from amq.queue import config, layout, pin
from amq.queue.roots import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.address import Address  # Imported where it is used: mail within one root needs none.
    from amq.base.codec import Json

MAX_RECIPIENTS = 1000


class Route:
    """From `me` in `source` to the handles `to` in the root `delivery`.

    `project` and `session` name the target, and are "" when the message stays in its own. A `to` of None is
    everyone on the roster.
    """

    def __init__(self, source: Root, me: str, to: Sequence[str] | None, project: str = "", session: str = "") -> None:
        self.source = source
        self.me = me
        self.to = list(dict.fromkeys(str(name).strip() for name in to or ()))
        self.everyone = to is None
        self.project = project.strip()
        self.session = session
        self.delivery = source.path
        self.delivery_base = source.base
        self.missing: list[str] = []  # Directories to create before delivering.
        self.has_outbox = False  # Whether the sender's outbox is known to exist.
        self.is_reusable = True  # False if it gave cause for a warning, which each send must then repeat.

    @classmethod
    def toward(cls, source: Root, me: str, recipient: Address) -> Route:
        return cls(source, me, [recipient.handle], recipient.project, recipient.session)

    @property
    def leaves_its_root(self) -> bool:
        return bool(self.project or self.session)

    def sender(self) -> Address:
        """The sender as the recipients must address it. It names its project only to another project."""
        from amq.base.address import Address

        return Address(self.me, session=self.source.session, project=self.source.project if self.project else "")

    def recipients(self) -> list[Address]:
        """As the sender addresses them, so with no session or project if they are in the sender's own root."""
        from amq.base.address import Address

        return [Address(handle, session=self.session, project=self.project) for handle in self.to]

    def thread(self) -> str:
        """The name of the thread of a conversation between two."""
        if not self.leaves_its_root:
            return "p2p/" + "__".join(sorted((self.me, self.to[0])))
        ends = (self.sender(), self.recipients()[0])
        return "p2p/" + "__".join(":".join(filter(None, (end.project, end.session, end.handle))) for end in ends)

    def header_keys(self) -> Json:
        """The keys that tell a reply the way back, and tell the sender later where the message went."""
        if not self.leaves_its_root:
            return {}
        return self.sender().reply_keys() | {"to_project": self.project, "to_session": self.session}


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
    """Complete a route for a new message, or refuse it. What was learnt before a refusal stays in it.

    `guarded` says that the source root has already passed the session pin.
    """
    if route.everyone:
        _address_everyone(route)
    _parse_recipients(route)
    source = route.source
    if route.project:
        route.session = route.session or source.session
    if from_session is not None:
        if route.project or ignore_pin:
            raise UsageError("--from-session goes with neither --project nor --ignore-session-pin; leave those out")
        if not route.session:
            raise UsageError("--from-session needs a target; add --session NAME")
        act_from(route, from_session)
    elif not guarded:
        if source.explicit and not (route.project or route.session) and (home := pin.other_tree(source)):
            raise UsageError(
                f"{source.path} is another queue than this terminal's ({home}), so nobody could reply; "
                "use --project NAME or --session NAME instead of --root"
            )
        guard_source(source, ignore_pin, cross_project=bool(route.project))
    locate(route)
    if route.me in route.to and not allow_self and config.same_dir(route.delivery, route.source.path):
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
    from amq.base.address import Address

    address = Address.for_reply(header)
    if address is None:
        is_own_message = header["from"] == me
        return Route(source, me, [header["to"][0] if is_own_message else header["from"]])
    written = header.get("reply_to", "").strip()
    if "@" in written:
        has_place = text.is_name(address.session) and address.session not in layout.RESERVED
    else:
        has_place = bool(address.project)
    if not (text.is_handle(address.handle) and has_place):
        raise AmqError(f'the message has the unusable return address "{written}"; answer with `amq send`')
    return locate(Route.toward(source, me, address))


def _address_everyone(route: Route) -> None:
    source = route.source
    if route.project:
        raise UsageError("mail to another project takes one recipient", remedy=[Option("to", "name it with {}")])
    source.require()
    roster = roster_for(source.path, source.base) or ()
    route.to = [name for name in dict.fromkeys(roster) if name not in (route.me, layout.HUMAN)]
    if not route.to:
        raise NotFoundError("nobody else is on the roster; `amq init --force --agents LIST` sets it")


def _parse_recipients(route: Route) -> None:
    """Check the names, and take the project and session out of a recipient that has them."""
    if not route.to:
        raise UsageError("there is no recipient", remedy=[Option("to", "pass {} HANDLE")])
    for name in route.to:
        if name.strip().startswith("@"):
            raise UsageError(f'"{name}" is not an address; leave out the first @, as in bob or bob@project')
    if len(route.to) > 1 and (route.project or any("@" in name for name in route.to)):
        raise UsageError("mail to another project takes one recipient; send it once for each")
    if "@" in route.to[0]:
        if route.project:
            remedy = ("keep one of them: handle@project", Option("project", " or {}"))
            raise UsageError("the project is named twice", remedy=remedy)
        from amq.base.address import Address

        typed = route.to[0]
        address = Address.parse(typed)
        route.to, route.project = [address.handle], address.project
        if not address.project or typed.count("@") > 1 or str(address) != typed:
            raise UsageError(f'"{typed}" is not an address; write handle@project[:session]')
        route.session = route.session or address.session
    for name in route.to:
        layout.check_handle(name, "recipient")
    if route.session:
        route.session = layout.check_session(route.session)


def act_from(route: Route, name: str) -> None:
    """Move the source of a route from a base root into one of its sessions."""
    base = route.source
    name = layout.check_session(name)
    if base.session:
        raise UsageError(f"--from-session starts from a base root; add --root {text.quote(base.base)}")
    pinned = pin.current(base.ctx)
    if home := (pinned.base if not pinned.is_base(base.path) else "") if pinned else pin.other_tree(base):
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
    """Fill in the root to deliver to."""
    source = route.source
    source.require()
    if route.project:
        from amq.mail.send import other_projects

        route.delivery_base = other_projects.base_root(source, route.project)
        source.protect_other(route.delivery_base)
    elif route.session and not source.session:
        raise AmqError(
            f"{source.path} is not a session, so a reply could not find its way back; add --from-session NAME, "
            f"or write inside the session with --root {text.quote(f'{source.path}/{route.session}')}"
        )
    if route.session and route.project:
        route.delivery = other_projects.session_root(route.delivery_base, route.session)
    elif route.session:
        route.delivery = layout.session_root(route.delivery_base, route.session)
    elif route.project:
        route.delivery = route.delivery_base
    return route


def roster_for(root: str, base: str) -> list[str] | None:
    """The roster that applies in a root: that of its base, or else its own. None if neither has one."""
    names = config.roster(base)
    return config.roster(root) if names is None and root != base else names


def check_recipients(route: Route, *, strict: bool, allow_unknown: bool) -> None:
    """Refuse handles that nobody has, warn of others that are off the roster, and note which mailboxes to make."""
    if len(route.to) > MAX_RECIPIENTS:
        raise UsageError(f"{len(route.to):,} recipients are over the limit of 1,000; split the list", "too_large")
    source = route.source
    roster = roster_for(route.delivery, route.delivery_base)
    if roster is None and not route.project:
        fix = text.command("amq", "init", "--root", route.delivery_base, "--agents", ",".join([route.me, *route.to]))
        raise NotFoundError(f"{route.delivery_base} has no meta/config.json; make it a queue with `{fix}`")
    if route.project:
        from amq.mail.send import other_projects

        other_projects.require_mailboxes(route.delivery, route.delivery_base, route.to)
    else:
        route.missing += [path for name in route.to for path in layout.missing_dirs(route.delivery, name)]
    own_roster = roster_for(source.path, source.base) if route.project else roster
    strangers = _off_the_roster(route.to, roster)
    sender_is_a_stranger = source.ctx.minds_roster and bool(_off_the_roster([route.me], own_roster))
    if not (strangers or sender_is_a_stranger):
        return
    from amq.mail.send import typos

    is_refused_below = strict and source.ctx.minds_roster  # That refusal has Go AMQ's exit status.
    if not (allow_unknown or is_refused_below):
        if sender_is_a_stranger:
            typos.check_sender(source, route.me)
        strangers = typos.check_recipients(
            source, route.me, route.delivery, route.delivery_base, strangers, roster or []
        )
    if sender_is_a_stranger:
        strangers.insert(0, route.me)
    if strangers and source.ctx.minds_roster:
        route.is_reusable = False
        typos.tell_of(source, list(dict.fromkeys(strangers)), roster or [], strict=strict, is_ours=not route.project)


def _off_the_roster(handles: list[str], roster: list[str] | None) -> list[str]:
    return [] if roster is None else [name for name in handles if name not in roster and name != layout.HUMAN]
