"""Who calls an operation, and from where."""

from __future__ import annotations

from amq.queue import config, layout, pin, roots
from amq.queue.roots import Context, Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.mail.mailbox.inbox import Inbox


class Caller:
    """One call, which names its root and handle or leaves them to its surroundings."""

    has_passed_the_pin = False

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
        self.ignores_pin = (
            ignores_pin  # Whether it may act in its given root although the terminal is pinned elsewhere.
        )

    def me(self) -> str:
        return self.ctx.me(self.given_me, self.given_root)

    def me_if_known(self) -> str:
        return self.ctx.me_if_known(self.given_me, self.given_root)

    def me_if_named(self) -> str:
        """The handle from --me or AM_ME, and not one that merely follows from the agent's host."""
        return self.me() if (self.given_me or "").strip() or self.ctx.var("AM_ME") else ""

    def root(self, session: str | None = None) -> Root:
        given = self.given_root
        root = roots.find(self.ctx, given) if session is None else pin.session(self.ctx, session, given)
        root.protect()
        return root

    def fresh_root(self) -> Root:
        """The root with its peers as they are now."""
        return self.root()

    def own_root(self, session: str | None = None, *, look: bool = False) -> Root:
        """The root, if this terminal may act in it. One who only looks is warned of the session pin, not refused."""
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


class Resident(Caller):
    """A caller that stays, such as a `Mailbox` or a server. Its handle, root and session were settled once."""

    has_passed_the_pin = True

    def __init__(self, me: str, root: Root) -> None:
        super().__init__(root.ctx, me=me)
        self._me, self._root = me, root
        self._inbox: Inbox | None = None

    @classmethod
    def service(cls, handle: str, root: Root, warn: Callable[[str], None]) -> Resident:
        """A program's own handle in any root, whatever the terminal is pinned to. Its mailbox is made if need be."""
        layout.make_mailbox(root.path, layout.check_handle(handle))
        return cls(handle, Root(Service(warn, root.ctx.cwd), root.path, "flag", base=root.base))

    def me(self) -> str:
        return self._me

    def root(self, session: str | None = None) -> Root:
        assert session is None
        self._root.protect()  # The project may have become a Git repository meanwhile.
        return self._root

    def fresh_root(self) -> Root:
        old = self._root
        return Root(old.ctx.at(old.ctx.cwd), old.path, old.source, base=old.base)

    def own_root(self, session: str | None = None, *, look: bool = False) -> Root:
        return self.root(session)

    def inbox(self, session: str | None = None) -> Inbox:
        assert session is None
        self._inbox = self._inbox or super().inbox()
        return self._inbox


class Service(Context):
    """A program's handle works in every session, and stays off the roster so that broadcasts pass it by."""

    minds_roster = False

    def __init__(
        self,
        warn: Callable[[str], None],
        cwd: str = "",
        env: dict[str, str] | None = None,
        identity: roots.Identity = roots.NO_IDENTITY,
    ) -> None:
        super().__init__(warn, cwd, {}, identity)


class _InOthersNames(Service):
    shows_presence = False  # An agent that has gone must not seem to be back.


def in_others_names(root: Root) -> Root:
    """The same root, for a person who acts for its agents."""
    return Root(_InOthersNames(root.ctx.warn, root.ctx.cwd), root.path, "flag", base=root.base)
