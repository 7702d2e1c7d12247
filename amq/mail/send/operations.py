"""Send mail. Every front end does so through a `Sender`."""

from __future__ import annotations

import time

from amq.base import fs
from amq.base.errors import AmqError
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
    """Where a message is to go, as its sender put it. A `to` of None is everyone on the roster."""

    def __init__(
        self,
        to: Sequence[str] | None,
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
        self.project = sent._route.project
        self.session = sent._route.session
        self.replaced = sent._replaced
        self.outbox_error = sent._outbox_error
        self.warnings = list(warnings)
        self.patch: Summary | None = None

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
    if not (root and fs.exists(f"{root.base}/meta/config.json")):
        from amq.mail.send import newcomers
        from amq.queue import setup

        newcomers.arrives(root.path if root else setup.default_root(caller.ctx), destination.to[0])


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
        self._written_to: set[tuple[str, ...]] = (
            set()
        )  # Each root and its recipients, so that they are advised of once.

    def send(self, destination: Destination, draft: Draft, last_step: LastStep | None = None) -> Delivery:
        """Once this returns, every recipient has the message, and it survives a power cut."""
        if not draft.diff:
            return self._send(destination, draft, last_step)
        from amq.mail.patches import patches

        with patches.attached(draft, self.caller.root()) as patch:
            delivery = self._send(destination, draft, last_step)
        delivery.patch, delivery.sent.files = patch, patch.files
        delivery.warnings += patch.warnings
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
        if (target := (route.delivery, *route.to)) in self._written_to:
            return Delivery(sent)
        self._written_to.add(target)
        return Delivery(sent, _misdirection_warnings(route))

    def resolve(self, destination: Destination) -> routing.Route:
        """The checked route to a destination. Nothing is written."""
        caller, me = self.caller, self.caller.me()
        to_a_peer = destination.project or any("@" in str(name) for name in destination.to or ())
        source = caller.fresh_root() if to_a_peer else caller.root()
        return routing.resolve(
            routing.Route(source, me, destination.to, destination.project, destination.session),
            from_session=destination.from_session,
            allow_self=destination.allow_self,
            allow_unknown=destination.allow_unknown,
            strict=caller.strict,
            ignore_pin=caller.ignores_pin,
            guarded=caller.has_passed_the_pin,
        )


def _misdirection_warnings(route: routing.Route) -> list[str]:
    """For mail that went to a base root, a line for each recipient that is active only in a session."""
    try:
        sessions = layout.sessions(route.delivery) if route.delivery == route.delivery_base else []
    except OSError:
        return []  # The mail has gone, and must not seem to have failed for want of advice.
    if not sessions:
        return []
    from amq.mail.send import misdirection

    return misdirection.advice(route, sessions)


def group_thread(handles: Sequence[str]) -> str:
    """The name of the thread that these handles share, whichever of them writes."""
    return "group/" + "__".join(sorted(set(handles)))
