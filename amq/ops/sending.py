"""Send."""

from __future__ import annotations

import time

from amq.base import fs
from amq.base.errors import AmqError
from amq.mail.send import misdirection, routing, sending
from amq.mail.send.draft import Draft as Draft
from amq.mail.send.sending import Sent as Sent
from amq.queue import roots

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.mail.caller import Caller
    from amq.mail.patches.patches import Summary

    # Called with the recipients once the route is sound, before anything is written. A front end that has to wait
    # for the body fills it in here, so that no other mistake waits for that.
    LastStep = Callable[[list[str]], None]


class Address:
    """Where a message is to go. A `to` of None is everyone on the roster."""

    def __init__(
        self,
        to: Sequence[str] | None,
        project: str = "",
        session: str = "",
        *,
        from_session: str | None = None,
        allow_self: bool = False,
        allow_unknown: bool = False,
        ignore_pin: bool = False,
    ) -> None:
        self.to = to
        self.project = project
        self.session = session
        self.from_session = from_session
        self.allow_self = allow_self
        self.allow_unknown = allow_unknown
        self.ignore_pin = ignore_pin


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
        found = self.sent._stuck()
        lines = [f"{handle} is {activity}, so the mail may wait unread" for handle, activity in found.items()]
        return {handle: activity.row() for handle, activity in found.items()}, lines


def await_first_queue(caller: Caller, address: Address) -> None:
    """In a project with no queue, a recipient that was started just before this call may be about to make one."""
    if not address.to or caller.given_root is not None or caller.ctx.var("AM_ROOT"):
        return
    try:
        root = roots.locate(caller.ctx)
    except AmqError:  # Whoever goes on to look for the root reports that.
        return
    if not (root and fs.exists(f"{root.base}/meta/config.json")):
        from amq.mail.send import newcomers
        from amq.queue import setup

        newcomers.arrives(root.path if root else setup.default_root(caller.ctx), address.to[0])


class Sender:
    """Sends as one caller. A sound route is trusted for a second: checking one costs half a delivery."""

    def __init__(self, caller: Caller) -> None:
        self.caller = caller
        self._routes: dict[str, routing.Route] = {}
        self._routes_expire = 0.0
        self._written_to: set[tuple[str, ...]] = set()

    def send(self, address: Address, draft: Draft, last_step: LastStep | None = None) -> Delivery:
        """Once this returns, every recipient has the message, and it survives a power cut."""
        if not draft.diff:
            return self._send(address, draft, last_step)
        from amq.mail.patches import patches

        with patches.attached(draft, self.caller.root()) as patch:
            delivery = self._send(address, draft, last_step)
        delivery.patch, delivery.sent.files = patch, patch.files
        delivery.warnings += patch.warnings
        return delivery

    def _send(self, address: Address, draft: Draft, last_step: LastStep | None) -> Delivery:
        if (now := time.monotonic()) > self._routes_expire:
            self._routes, self._routes_expire = {}, now + 1
        routes, key = self._routes, repr(tuple(vars(address).values()))
        if not (last_step or draft.replaces) and (known := routes.get(key)):
            try:
                return Delivery(sending.send(known, draft))
            except AmqError as error:
                if error.code != "io_error":  # With that code nothing was sent, and a fresh look may mend it.
                    raise
        route = self.resolve(address)
        sending.check(route, draft)
        if last_step:
            last_step(route.to)
        if draft.replaces:
            from amq.requests import replacing

            sent = replacing.send(route, draft)
        else:
            sent = sending.send(route, draft)
        if address.to and route.sound:
            route.missing, route.own_outbox = [], not sent._outbox_error
            routes[key] = route
        if (target := (route.delivery, *route.to)) in self._written_to:
            return Delivery(sent)
        self._written_to.add(target)
        return Delivery(sent, misdirection.advice(route))

    def resolve(self, address: Address) -> routing.Route:
        caller, me = self.caller, self.caller.me()
        to_a_peer = address.project or any("@" in str(name) for name in address.to or ())
        source = caller.fresh_root() if to_a_peer else caller.root()
        return routing.resolve(
            routing.Route(source, me, address.to, address.project, address.session),
            from_session=address.from_session,
            allow_self=address.allow_self,
            allow_unknown=address.allow_unknown,
            strict=caller.strict,
            ignore_pin=address.ignore_pin,
            guarded=caller.has_passed_the_pin,
        )


def group_thread(handles: Sequence[str]) -> str:
    """The thread of a conversation among these, as two have theirs."""
    return "group/" + "__".join(sorted(set(handles)))
