"""Callers that are no single command: a `Mailbox`, a server, a program's own handle, and the person at the page."""

from __future__ import annotations

from amq.mail.caller import Caller
from amq.queue import layout
from amq.queue.context import NO_IDENTITY, Context, Identity
from amq.queue.roots import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.mail.mailbox.inbox import Inbox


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
        return cls(
            handle, Root(Service(warn, root.ctx.cwd, identity=root.ctx.identity), root.path, "flag", base=root.base)
        )

    def me(self) -> str:
        return self._me

    def root(self, session: str | None = None) -> Root:
        assert session is None
        self._root.protect()  # The project may have become a Git repository meanwhile.
        return self._root

    def fresh_root(self) -> Root:
        return self._root.read_again()

    def own_root(self, session: str | None = None, *, look: bool = False) -> Root:
        return self.root(session)

    def inbox(self, session: str | None = None) -> Inbox:
        assert session is None
        self._inbox = self._inbox or super().inbox()
        return self._inbox


class Service(Context):
    """The context of a program's own handle. That works in every session, and is on no roster, so gets no broadcast."""

    minds_roster = False

    def __init__(
        self,
        warn: Callable[[str], None],
        cwd: str = "",
        env: dict[str, str] | None = None,
        identity: Identity = NO_IDENTITY,
    ) -> None:
        super().__init__(warn, cwd, {}, identity)  # `Context.at` passes an `env`, but a service heeds no variable.


class _InOthersNames(Service):
    shows_presence = False  # An agent that has gone must not seem to be back.


class _PersonsPage(Service):
    speaks_for_the_person = True


def at_the_page(root: Root) -> Resident:
    """The person, who writes from `amq ui` in any root. Their mailbox is made if need be."""
    layout.make_mailbox(root.path, layout.HUMAN)
    ctx = _PersonsPage(root.ctx.warn, root.ctx.cwd, identity=root.ctx.identity)
    return Resident(layout.HUMAN, Root(ctx, root.path, "flag", base=root.base))


def in_others_names(root: Root) -> Root:
    """The same root, for a person who acts for its agents."""
    return Root(_InOthersNames(root.ctx.warn, root.ctx.cwd), root.path, "flag", base=root.base)
