"""`amq.Mailbox`: one agent's mail, for Python programs."""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Iterator, Sequence
from typing import Any, TypedDict, Unpack

from amq import codec
from amq._boundary import as_amq_error, log
from amq.core import boxes, layout, leases, misdirection, pin, routing, sending, tracking
from amq.core.asking import Question
from amq.core.backlog import Backlog
from amq.core.boxes import Held
from amq.core.inbox import Inbox
from amq.core.receiving import Reader
from amq.core.replying import Reply
from amq.core.roots import Context, Root
from amq.core.sending import Draft, Sent
from amq.errors import AmqError, LeaseError, UsageError
from amq.message import Message

_Path = str | os.PathLike[str]
_REMEMBERED = 20_000


class _Content(TypedDict, total=False):
    subject: str
    kind: str
    priority: str
    labels: str | Sequence[str]
    context: dict[str, Any] | None
    attach: _Path | Sequence[_Path]
    allow_empty: bool


class _Sending(_Content, total=False):
    thread: str
    refs: str | Sequence[str]
    key: str
    project: str
    session: str
    allow_self: bool
    allow_unknown: bool


def _words(value: str | Sequence[str]) -> list[str]:
    return value.replace(",", " ").split() if isinstance(value, str) else list(value)


def _draft(body: str | bytes, options: _Sending | _Content, allowed: frozenset[str]) -> Draft:
    if not allowed.issuperset(options):
        raise TypeError(f"unexpected keyword argument {min(options.keys() - allowed)!r}")
    if isinstance(body, str):
        body = codec.well_formed(body).encode()
    elif not isinstance(body, bytes | bytearray):
        raise UsageError(f"a body is str or bytes, not {type(body).__name__}")
    given: dict[str, Any] = {}
    value: Any
    for key, value in options.items():
        if key in ("labels", "refs"):
            value = _words(value)
        elif key == "attach":
            value = [os.fspath(file) for file in ([value] if isinstance(value, str | os.PathLike) else value or ())]
        if key in Draft.FIELDS:
            given[key] = value
    return Draft(**given).with_body(bytes(body), options.get("allow_empty", False))


def _check_times(timeout: float | None = None, lease: float = 1) -> None:
    if not 0 < lease < 1e9 or not (timeout is None or timeout >= 0):
        raise UsageError("lease must be a positive number of seconds, and timeout zero or more")


class _Lease:
    def __init__(self, entry: Held) -> None:
        self.entry = entry
        self.ended = False


class Mailbox:
    """The mail of the agent `me`. Arguments default as in the CLI. Safe to use from several threads.

    Failures are subclasses of `AmqError`. Warnings go to the logger "amq".
    """

    def __init__(self, me: str | None = None, root: _Path | None = None, *, session: str | None = None) -> None:
        with as_amq_error:
            ctx = Context(log)
            given = None if root is None else os.fspath(root)
            self._adopt(ctx.me(me, given), pin.own_root(ctx, given, session))

    def _adopt(self, me: str, root: Root) -> Mailbox:
        self._me, self._root = me, root
        self._lock = threading.Lock()
        self._backlog = Backlog()
        self._opened: Inbox | None = None
        self._written_to: set[tuple[str, ...]] = set()
        self._routes: dict[str, routing.Route] = {}
        self._routes_expire = 0.0
        # By message id and thread, and by id alone. Ended ones stay, so that a stray call cannot end another's.
        self._leases: dict[tuple[str, int], _Lease] = {}
        return self

    @property
    def me(self) -> str:
        return self._me

    @property
    def root(self) -> str:
        return self._root.path

    def __repr__(self) -> str:
        return f"Mailbox({self.me!r}, root={self.root!r})"

    def _inbox(self) -> Inbox:
        self._opened = self._opened or Inbox(self._root, self._me)
        return self._opened

    def _current_root(self) -> Root:
        """The root with its `.amqrc` read again, since peers come and go."""
        old = self._root
        return Root(old.ctx.at(old.ctx.cwd), old.path, old.source, base=old.base)

    def _send(self, to: str | Sequence[str] | None, draft: Draft, options: _Sending) -> Sent:
        recipients = None if to is None else _words(to)
        # Checking a route costs half as much as delivering along it, so a sound one is trusted for a second.
        address = repr((recipients, *map(options.get, ("project", "session", "allow_self", "allow_unknown"))))
        if (now := time.monotonic()) > self._routes_expire:
            self._routes, self._routes_expire = {}, now + 1
        if known := (routes := self._routes).get(address):
            try:
                return sending.send(known, draft)
            except AmqError as error:
                if error.code != "io_error":  # With that code nothing was sent, and a fresh look may mend it.
                    raise
        route = routing.Route(self._root, self._me, recipients, options.get("project", ""), options.get("session", ""))
        if route.project or "@" in "".join(route.to):
            route.source = self._current_root()
        routing.resolve(
            route,
            allow_self=options.get("allow_self", False),
            allow_unknown=options.get("allow_unknown", False),
            guarded=True,
        )
        sent = sending.send(route, draft)
        if recipients and route.sound:
            route.missing, route.own_outbox = [], not sent._outbox_error
            routes[address] = route
        if (target := (route.delivery, *route.to)) not in self._written_to:
            self._written_to.add(target)
            for line in misdirection.advice(route):
                log(line)
        return sent

    def send(self, to: str | Sequence[str], body: str | bytes, **options: Unpack[_Sending]) -> Sent:
        """Deliver a message. Once this returns, it survives a power cut. The options are the flags of `amq send`."""
        with as_amq_error:
            return self._send(to or (), _draft(body, options, _Sending.__optional_keys__), options)

    def broadcast(self, body: str | bytes, **options: Unpack[_Sending]) -> Sent:
        """Send to everyone on the roster but oneself and `user`."""
        with as_amq_error:
            return self._send(None, _draft(body, options, _Sending.__optional_keys__), options)

    def reply(self, id: str, body: str | bytes, *, all: bool = False, **options: Unpack[_Content]) -> Sent:
        """Answer a message, in whichever session or project it came from, and ack it if it is leased."""
        draft = _draft(body, options, _Content.__optional_keys__)
        with as_amq_error:
            agent = layout.mailbox(self.root, self._me)
            lease = self._lease(id) or self._lease(boxes.resolve(agent, id)[:-3])
            name, attempt = (lease.entry.name, None if lease.ended else lease.entry.attempt) if lease else (id, 0)
            answer = Reply(self._current_root(), self._me, name, everyone=all, attempt=attempt)
            sent = answer.send(draft)
        if lease:
            lease.ended = True
        return sent

    def ask(
        self,
        to: str | Sequence[str],
        body: str | bytes,
        *,
        timeout: float | None = 100.0,
        any: bool = False,
        **options: Unpack[_Sending],
    ) -> list[Message]:
        """Send a question, and return each recipient's reply, or with `any` the first. Other mail stays unread.

        Raises TimedOutError, whose `id` is what `resume` takes.
        """
        _check_times(timeout)
        draft = _draft(body, options, _Sending.__optional_keys__).as_question()
        with as_amq_error:
            sent = self._send(to or (), draft, options)
            layout.make_mailbox(self.root, self._me)
            return self._answers(Question.of(self._inbox(), sent), timeout, any)

    def resume(self, id: str, *, timeout: float | None = 100.0, any: bool = False) -> list[Message]:
        """Go on waiting for the replies to a message. Those that were already read are returned too."""
        _check_times(timeout)
        with as_amq_error:
            return self._answers(Question.resume(Inbox(self._current_root(), self._me), id), timeout, any)

    def _answers(self, question: Question, timeout: float | None, any_reply: bool) -> list[Message]:
        with Reader(question.inbox) as reader:
            if not question.wait(reader, timeout, any_reply=any_reply):
                raise question.unanswered(f"call resume({question.id!r})")
            reader.shown()
        return list(question.replies.values())

    def status(self, id: str) -> dict[str, str]:
        """For a message that one sent: by recipient, `queued`, `held`, `done`, `dead` or `missing`."""
        with as_amq_error:
            root = self._current_root()
            return tracking.states(root, tracking.sent_message(root, self._me, id))

    def search(
        self,
        query: str,
        *,
        sender: str = "",
        to: str = "",
        thread: str = "",
        kind: str = "",
        labels: str | Sequence[str] = (),
        since: str | float | None = None,
        limit: int = 20,
        all_sessions: bool = False,
    ) -> list[Message]:
        """Messages in any mailbox that match a query, newest first. Nothing is marked as read."""
        from amq.core import search, words

        criteria = search.Criteria(sender=sender, to=to, thread=thread, kind=kind, labels=_words(labels), since=since)
        with as_amq_error:
            hits = search.search(self._root, words.Query(query), criteria, max(0, limit), all_sessions=all_sessions)
        return [found for hit in hits if (found := hit.entry.load(hit.root))]

    def recv(self, timeout: float | None = 0.0, lease: float = 300.0) -> Message | None:
        """Lease the next message, urgent first, then oldest. Waits `timeout` seconds; None is for ever."""
        _check_times(timeout, lease)
        with as_amq_error, Reader(self._inbox()) as reader:

            def take() -> Message | None:
                with self._lock:
                    found = None
                    while not found and self._backlog.refresh(reader):
                        found = next(self._backlog.receive(reader, lease=lease), None)
                    while self._backlog.rejects:
                        reject = self._backlog.rejects.pop()
                        log(f"{reject._name} is not a usable message ({reject.error}); see `amq dlq list`")
                    return found

            if found := reader.wait(take, timeout):
                if not (entries := reader.shown()):
                    raise LeaseError(f"{found.id} could not be leased and stays unread; see the logged warning")
                self._remember(found.id, _Lease(entries[0]))
            reader.check(only_warn=True)
            return found

    def messages(self, timeout: float | None = None, lease: float = 300.0) -> Iterator[Message]:
        """Lease messages one by one, until none comes for `timeout` seconds.

        Each is acked when the loop asks for the next. Leaving the loop, by an exception or `break`, gives it back.
        """
        while found := self.recv(timeout, lease):
            mine, finished = self._lease(found.id), False
            try:
                yield found
                finished = True
            finally:
                try:
                    if mine and not mine.ended:
                        self._end(mine, finished)
                except LeaseError as error:
                    log(str(error))

    def _end(self, lease: _Lease, finished: bool) -> None:
        entry, lease.ended = lease.entry, True
        with as_amq_error:
            if finished:
                leases.ack(self._inbox(), entry.name, entry.attempt, entry)
            else:
                leases.nack(self._inbox(), entry.name, entry.attempt, reason="the loop was left")

    def _remember(self, id: str, lease: _Lease) -> None:
        with self._lock:
            for key in ((id, threading.get_ident()), (id, 0)):
                self._leases.pop(key, None)
                self._leases[key] = lease
            if len(self._leases) > _REMEMBERED and len(self._leases) % 1000 < 2:
                old = list(self._leases.items())[: _REMEMBERED // 2]
                for key in (key for key, past in old if past.ended or past.entry.expired()):
                    del self._leases[key]

    def _lease(self, id: str) -> _Lease | None:
        """This thread's lease on a message, or else the latest of any thread."""
        return self._leases.get((id, threading.get_ident())) or self._leases.get((id, 0))

    def _named(self, id: str) -> tuple[Inbox, str, int, _Lease | None]:
        inbox = self._inbox()
        if not (lease := self._lease(id)):
            name = leases.resolve(inbox, id)
            if not (lease := self._lease(name[:-3])):
                return inbox, name, 0, None
        return inbox, lease.entry.name, lease.entry.attempt, lease

    def ack(self, id: str) -> None:
        """Say that a leased message is dealt with. Raises LeaseError if it has since gone to another worker."""
        with as_amq_error:
            inbox, name, attempt, lease = self._named(id)
            leases.ack(inbox, name, attempt, lease.entry if lease else None)
        if lease:
            lease.ended = True

    def nack(self, id: str, reason: str = "", *, dead: bool = False) -> None:
        """Give a leased message back. With `dead`, or on its fifth failure, it goes to the dead-letter queue."""
        with as_amq_error:
            inbox, name, attempt, lease = self._named(id)
            leases.nack(inbox, name, attempt, reason=reason, dead=dead)
        if lease:
            lease.ended = True

    def renew(self, id: str, lease: float = 300.0) -> str:
        """Make a lease last this many seconds from now. Returns the new deadline."""
        _check_times(lease=lease)
        with as_amq_error:
            inbox, name, attempt, mine = self._named(id)
            entry = leases.renew(inbox, name, attempt, lease)
        if mine:
            mine.entry = entry
        return entry.expiry()

    def save(self, id: str, directory: _Path) -> list[str]:
        """Copy a message's attachments into a directory, checked and overwriting nothing. Returns their paths."""
        from amq.core import attachments

        with as_amq_error:
            inbox, name, _, _ = self._named(id)
            _, found = boxes.fetch(inbox.agent, name, ("new", "held", "cur"))
            saved, error = attachments.save(inbox.root.ctx, self.root, found, os.fspath(directory))
        if error:
            raise error
        return saved
