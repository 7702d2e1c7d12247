"""Read the person's mail in the base root and in every session as one inbox.

An agent's mail to `user` stays in the agent's session, and the person should not have to know which that is.
"""

from __future__ import annotations

from amq.base import fs
from amq.base.errors import AmqError, describe
from amq.mail.mailbox.inbox import Inbox
from amq.mail.receive.backlog import Backlog
from amq.mail.receive.reader import Reader
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from amq.base.message import Message
    from amq.mail.mailbox.boxes import Held
    from amq.queue.roots import Root

    T = TypeVar("T")


def _warn_of(session: str, error: AmqError | OSError, base: Root) -> None:
    base.ctx.warn(f"the mail in session {session} cannot be read: {describe(error)}")


def inboxes_in_sessions(at_base: Inbox) -> Iterator[Inbox]:
    """The same handle's other inboxes. One that is broken gets a warning, and hides no other."""
    base = at_base.root
    for session in layout.sessions(base.path):
        try:
            if fs.exists(f"{layout.mailbox(f'{base.path}/{session}', at_base.me)}/inbox/new"):
                yield Inbox(base.in_session(session), at_base.me, strict=at_base.strict)
        except (AmqError, OSError) as error:
            _warn_of(session, error, base)


class TreeReader(Reader):
    """The reader of the base root's inbox. It has another for each session, and acts on them all."""

    def __init__(self, at_base: Inbox) -> None:
        super().__init__(at_base)
        self._in_sessions: dict[str, Reader] = {}

    def __exit__(self, *_: object) -> None:
        for reader in self._in_sessions.values():
            reader.__exit__()
        super().__exit__()

    def for_each_root(self) -> list[Reader]:
        """This one first. Sessions may come and go while the person waits for mail."""
        present = {inbox.root.session: inbox for inbox in inboxes_in_sessions(self.inbox)}
        for session in self._in_sessions.keys() - present.keys():
            self._in_sessions.pop(session).__exit__()
        for session, inbox in present.items():
            self._in_sessions.setdefault(session, Reader(inbox))
        return [self, *self._in_sessions.values()]

    def wait(self, check: Callable[[], T | None], timeout: float | None, *, events: bool = True) -> T | None:
        from amq.base import waiting

        folders = [reader.inbox.new for reader in self.for_each_root()]
        return waiting.until(check, folders, timeout, events=events, due=self.due)

    def shown(self, *, touch: bool = True) -> list[Held]:
        leases = super().shown(touch=touch)
        for reader in self._in_sessions.values():
            leases += reader.shown(touch=False)  # The person has not joined that session.
        return leases

    def check(self, *, only_warn: bool = False) -> None:
        for reader in self._in_sessions.values():
            reader.check(only_warn=only_warn)
        super().check(only_warn=only_warn)


class TreeBacklog(Backlog):
    """The backlogs of all the roots that a `TreeReader` reads, merged. `backlog_in` makes that of one root."""

    def __init__(self, backlog_in: Callable[[Root], Backlog]) -> None:
        super().__init__()
        self._backlog_in = backlog_in
        self._by_reader: dict[Reader, Backlog] = {}

    def __len__(self) -> int:
        return sum(map(len, self._by_reader.values()))

    def refresh(self, reader: Reader) -> bool:
        assert isinstance(reader, TreeReader)
        known = self._by_reader
        self._by_reader = {
            one: known[one] if one in known else self._backlog_in(one.inbox.root) for one in reader.for_each_root()
        }
        for one, backlog in list(self._by_reader.items()):
            backlog.rejects = self.rejects  # They all add to the one list that is reported.
            try:
                backlog.refresh(one)
            except (AmqError, OSError) as error:  # The session may have been removed just now.
                if one is reader:
                    raise
                _warn_of(one.inbox.root.session, error, reader.inbox.root)
                del self._by_reader[one]
        return bool(len(self))

    def receive(
        self,
        reader: Reader,
        *,
        limit: int = 0,
        lease: float = 0,
        fits: Callable[[Message], bool] | None = None,
    ) -> Iterator[Message]:
        given = 0
        while len(self) and not (limit and given >= limit):
            waiting = [one for one, backlog in self._by_reader.items() if len(backlog)]
            first = min(waiting, key=lambda one: self._by_reader[one].next_in_line())
            backlog, self.session = self._by_reader[first], first.inbox.root.session
            if mail := next(backlog.receive(first, lease=lease, fits=fits), None):
                given += 1
                yield mail
            elif len(backlog):
                return  # Its next message does not fit.
