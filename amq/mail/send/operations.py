"""Send mail. Every front end does so through a `Sender`."""

from __future__ import annotations

import time

from amq.base import fs
from amq.base.address import Address
from amq.base.errors import AmqError, UsageError
from amq.mail.draft import Draft
from amq.mail.send import composing, routing
from amq.mail.send.composing import Sent
from amq.queue import layout, roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.mail.caller import Caller
    from amq.mail.patches.patches import Summary

    # Called with the recipients once the route is sound, before anything is written. A front end that has to wait
    # for the body fills it in here, so that no other mistake waits for that.
    LastStep = Callable[[list[str]], None]


class Destination:
    """Where a message is to go, as its sender put it.

    `to` has addresses as they were typed, which routing interprets, or exact ones. None is everyone on the roster.
    """

    def __init__(
        self,
        to: Sequence[str | Address] | None,
        project: str = "",
        session: str = "",
        *,
        from_session: str | None = None,
        allow_self: bool = False,
        allow_unknown: bool = False,
    ) -> None:
        self.to = to
        self.project = project
        self.session = session
        self.from_session = from_session
        self.allow_self = allow_self
        self.allow_unknown = allow_unknown


class Delivery:
    """A message that has gone. `project` and `session` are its target's, and "" if it stayed in the sender's own."""

    def __init__(self, sent: Sent, warnings: Sequence[str] = ()) -> None:
        self.sent = sent
        self.source = sent._route.source
        self.recipients = sent._route.recipients
        self.project = sent._route.project
        self.session = sent._route.session
        self.replaced = sent._replaced
        self.outbox_error = sent._outbox_error
        self.warnings = list(warnings)
        self.patch: Summary | None = None

    def note_patch(self, patch: Summary) -> None:
        self.patch = patch
        self.sent.files, self.sent.uncommitted = patch.files, patch.uncommitted
        self.warnings += patch.warnings

    def stuck(self) -> tuple[dict[str, dict[str, str]], list[str]]:
        """The recipients that are blocked, limited or gone: their agent objects, and a line about each."""
        activities = self.sent._stuck()
        lines = [f"{handle} is {activity}, so the mail may wait unread" for handle, activity in activities.items()]
        return {handle: activity.row() for handle, activity in activities.items()}, lines


def await_first_queue(caller: Caller, destination: Destination) -> None:
    """In a project with no queue, a recipient that was started just before this call may be about to make one."""
    if not destination.to or caller.given_root is not None or caller.ctx.var("AM_ROOT"):
        return
    try:
        root = roots.locate(caller.ctx)
    except AmqError:  # Whoever goes on to look for the root reports that.
        return
    if root and fs.exists(f"{root.base}/meta/config.json"):
        caller.usual_root = root
    else:
        from amq.mail.send import newcomers
        from amq.queue import setup

        newcomers.arrives(root.path if root else setup.default_root(caller.ctx), str(destination.to[0]))


class Sender:
    """Sends as one caller. A checked route is reused for a second, since checking one costs half a delivery.

    A draft that `replaces` earlier mail must also cancel it. That is the business of `amq.requests`, which makes
    a sender with the `replace` function for it.
    """

    def __init__(self, caller: Caller, replace: Callable[[routing.Route, Draft], Sent] | None = None) -> None:
        self._replace = replace
        self.caller = caller
        self._routes: dict[str, routing.Route] = {}
        self._routes_expire = 0.0
        self._written_to: set[tuple[Address, ...]] = set()  # So that the sender is advised of them only once.

    def send(self, destination: Destination, draft: Draft, last_step: LastStep | None = None) -> Delivery:
        """Once this returns, every recipient has the message, and it survives a power cut."""
        if not draft.diff:
            return self._send(destination, draft, last_step)
        from amq.mail.patches import patches

        with patches.attached(draft, self.caller.root()) as patch:
            delivery = self._send(destination, draft, last_step)
        delivery.note_patch(patch)
        return delivery

    def _send(self, destination: Destination, draft: Draft, last_step: LastStep | None) -> Delivery:
        if (now := time.monotonic()) > self._routes_expire:
            self._routes, self._routes_expire = {}, now + 1
        routes, key = self._routes, repr(tuple(vars(destination).values()))
        if not (last_step or draft.replaces) and (known := routes.get(key)):
            try:
                return Delivery(composing.send(known, draft))
            except AmqError as error:
                if error.code != "io_error":  # With that code nothing was sent, and a fresh look may mend it.
                    raise
        route = self.resolve(destination)
        composing.check(route, draft)
        if last_step:
            last_step(route.to)
        if draft.replaces:
            assert self._replace, "this sender cannot replace mail"
            sent = self._replace(route, draft)
        else:
            sent = composing.send(route, draft)
        if destination.to and route.is_reusable:
            route.missing, route.has_outbox = [], not sent._outbox_error
            routes[key] = route
        if (target := tuple(route.recipients)) in self._written_to:
            return Delivery(sent)
        self._written_to.add(target)
        return Delivery(sent, _misdirection_warnings(route))

    def resolve(self, destination: Destination) -> routing.Route:
        """The checked route to a destination. Nothing is written."""
        caller, me = self.caller, self.caller.me()
        to, session = destination.to, destination.session
        has_only_handles = all(map(routing.is_plain_handle, to or ()))
        source = caller.root() if has_only_handles and not destination.project else caller.fresh_root()
        if destination.from_session is not None and not (session or destination.project):
            if has_only_handles:
                raise UsageError("--from-session needs a target; add --session NAME")
            to = [_in_session(name, destination.from_session) for name in to or ()]
        return routing.resolve(
            routing.address(routing.Route(source, me), to, destination.project, session),
            from_session=destination.from_session,
            allow_self=destination.allow_self,
            allow_unknown=destination.allow_unknown,
            strict=caller.strict,
            ignore_pin=caller.ignores_pin,
            guarded=caller.has_passed_the_pin,
        )


def _in_session(name: str | Address, session: str) -> str | Address:
    """A plain handle as that of an agent in this session. Any other address stays as it is."""
    return Address(name.strip(), session=session) if routing.is_plain_handle(name) else name


def _misdirection_warnings(route: routing.Route) -> list[str]:
    """For mail that went to a base root, a line for each recipient that is active only in a session."""
    try:
        sessions = layout.sessions(route.delivery_base) if route.delivery_base in route.roots().values() else []
    except OSError:
        return []  # The mail has gone, and must not seem to have failed for want of advice.
    if not sessions:
        return []
    from amq.mail.send import misdirection

    return misdirection.advice(route, sessions)


def group_thread(names: Sequence[str]) -> str:
    """The name of the thread that these agents share, whichever of them writes and however it addresses the others."""
    return "group/" + "__".join(sorted({Address.parse(name).handle for name in names}))
