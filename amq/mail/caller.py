"""Who calls an operation, and from where."""

from __future__ import annotations

from amq.base.errors import AmqError, Option, UsageError
from amq.queue import config, layout, pin, roots
from amq.queue.context import Context
from amq.queue.roots import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.mailbox.inbox import Inbox


class Caller:
    """One call, which names its root and handle or leaves them to its surroundings."""

    has_passed_the_pin = False  # Whether its root has already been checked against the terminal's pin.
    # The root that its surroundings lead to, if an operation has found it and the call creates no queue afterwards.
    # Finding it takes some forty system calls.
    usual_root: Root | None = None

    def __init__(
        self,
        ctx: Context,
        root: str | None = None,
        me: str | None = None,
        strict: bool = False,
        *,
        ignores_pin: bool = False,
    ) -> None:
        self.ctx = ctx
        self.given_root = root
        self.given_me = me
        self.strict = strict
        self.ignores_pin = ignores_pin  # It may act in its given root, wherever the terminal is pinned.
        self._own_session: str | None = None  # Set if it has called itself `handle@session`.
        self._bad_address: AmqError | None = None
        if "@" in (typed := (me or "").strip() or ctx.var("AM_ME")):
            try:
                self._move_to(typed)
            except AmqError as error:
                self._bad_address = error  # It must not stop a command that needs no handle.

    def _move_to(self, typed: str) -> None:
        """`handle@session` acts as `--me handle` does in that session's root."""
        from amq.queue import addressing

        usual = roots.find(self.ctx, self.given_root)
        address = addressing.read(usual, typed, "your handle")
        own = addressing.root_of(usual, address)
        if usual.explicit and usual.session and own.session != usual.session:
            raise UsageError(f"{typed} is not in {usual.path}", remedy=[Option("root", "leave out {}")])
        if not usual.explicit and (pinned := pin.current(self.ctx)):
            pinned.verify()
            self.ignores_pin = own.path != usual.path  # Naming a sibling is as deliberate as `--session` is.
        self.given_root, self.given_me, self._own_session = own.path, address.handle, own.session

    def _other_session(self, session: str | None) -> str | None:
        """The session that a call names beside its handle's. It is refused if the two differ."""
        if session is None or self._own_session is None:
            return session
        if session != self._own_session:
            raise UsageError("the session is named twice", remedy=[Option("session", "leave out {}")])
        return None

    def me(self) -> str:
        if not (name := self.me_if_known()):
            raise UsageError("amq does not know who you are", remedy=[Option("me", "pass {} HANDLE or "), "set AM_ME"])
        return name

    def me_if_known(self) -> str:
        """The given handle, AM_ME, or that of the agent whose command this is, if the root is its own; else ""."""
        ctx = self.ctx
        if self._bad_address:
            raise self._bad_address
        if name := (self.given_me or "").strip() or ctx.var("AM_ME"):
            return layout.check_handle(name, "your handle")
        if not ctx.identity.is_in_a_host():
            return ""
        try:
            root = self._known_root() or roots.locate(ctx, self.given_root)
        except AmqError:  # Whoever goes on to look for the root reports that.
            root = None
        return ctx.identity.handle_in(root.base if root else "", ctx.own_reach)

    def me_if_named(self) -> str:
        """The handle from --me or AM_ME, and not one that merely follows from the agent's host."""
        return self.me() if (self.given_me or "").strip() or self.ctx.var("AM_ME") else ""

    def _known_root(self) -> Root | None:
        return self.usual_root if self.given_root is None else None

    def root(self, session: str | None = None) -> Root:
        if (session := self._other_session(session)) is None:
            root = self._known_root() or roots.find(self.ctx, self.given_root)
        else:
            root = pin.session(self.ctx, session, self.given_root)
        root.protect()
        return root

    def fresh_root(self) -> Root:
        """The root with its peers as they are now."""
        return self.root()

    def own_root(self, session: str | None = None, *, look: bool = False) -> Root:
        """The root, if this terminal may act in it. One who only looks is warned of the session pin, not refused."""
        session = self._other_session(session)
        if session is None and not look and (root := self._known_root()):
            pin.guard(root, ignore=self.ignores_pin)
        else:
            root = pin.own_root(self.ctx, self.given_root, session, ignore=self.ignores_pin, look=look)
        root.protect()
        return root

    def inbox(self, session: str | None = None) -> Inbox:
        from amq.mail.mailbox.inbox import Inbox

        me = self.me()
        return Inbox(self.own_root(session), me, strict=self.strict)

    def path(self, typed: str | None) -> str:
        """Absolute, or "" if none was typed."""
        return config.absolute(typed, self.ctx.cwd) if typed else ""
