"""`amq.Mailbox`: one agent's mail, for Python programs."""

from __future__ import annotations

import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Literal, TypedDict, Unpack

from amq import codec
from amq._boundary import as_amq_error, log
from amq._leases import Lease, Leases
from amq.errors import LeaseError, UsageError
from amq.message import Message, is_request
from amq.ops import asking, leases, receiving, sending
from amq.ops.caller import Caller, Context, Resident
from amq.ops.receiving import Reader, Reject
from amq.ops.sending import Address, Draft, Sent

_Path = str | os.PathLike[str]


class _Content(TypedDict, total=False):
    subject: str
    kind: str
    priority: str
    labels: str | Sequence[str]
    context: dict[str, Any] | None
    attach: _Path | Sequence[_Path]
    fyi: bool
    allow_empty: bool


class _Sending(_Content, total=False):
    thread: str
    refs: str | Sequence[str]
    key: str
    request: bool | None
    expires: float | None
    replaces: str
    project: str
    session: str
    allow_self: bool
    allow_unknown: bool


class _Filters(TypedDict, total=False):
    sender: str
    thread: str
    kind: str
    labels: str | Sequence[str]


def _words(value: str | Sequence[str]) -> list[str]:
    return value.replace(",", " ").split() if isinstance(value, str) else list(value)


def _labels(value: str | Sequence[str]) -> list[str]:
    if isinstance(value, str):
        return [label.strip() for label in value.split(",") if label.strip()]
    return list(value)


def _check_names(options: Mapping[str, object], allowed: frozenset[str]) -> None:
    if not allowed.issuperset(options):
        raise TypeError(f"unexpected keyword argument {min(options.keys() - allowed)!r}")


def _draft(body: str | bytes, options: _Sending | _Content, allowed: frozenset[str]) -> Draft:
    _check_names(options, allowed)
    if isinstance(body, str):
        body = codec.well_formed(body).encode()
    elif not isinstance(body, bytes | bytearray):
        raise UsageError(f"a body is str or bytes, not {type(body).__name__}")
    given: dict[str, Any] = {}
    value: Any
    for key, value in options.items():
        if key == "labels":
            value = _labels(value)
        elif key == "refs":
            value = _words(value)
        elif key == "attach":
            value = [os.fspath(file) for file in ([value] if isinstance(value, str | os.PathLike) else value or ())]
        if key in Draft.FIELDS:
            given[key] = value
    return Draft(**given).with_body(bytes(body), options.get("allow_empty", False))


def _check_times(timeout: float | None = None, lease: float = 1) -> None:
    if not 0 < lease < 1e9 or not (timeout is None or timeout >= 0):
        raise UsageError("lease must be a positive number of seconds, and timeout zero or more")


def _address(to: str | Sequence[str] | None, options: _Sending) -> Address:
    return Address(
        None if to is None else _words(to),
        options.get("project", ""),
        options.get("session", ""),
        allow_self=options.get("allow_self", False),
        allow_unknown=options.get("allow_unknown", False),
    )


class Mailbox:
    """The mail of the agent `me`. Arguments default as in the CLI. Safe to use from several threads.

    Failures are subclasses of `AmqError`. Warnings go to the logger "amq".
    """

    def __init__(self, me: str | None = None, root: _Path | None = None, *, session: str | None = None) -> None:
        with as_amq_error:
            caller = Caller(Context(log), None if root is None else os.fspath(root), me)
            self._serve(Resident(caller.me(), caller.own_root(session)))

    @classmethod
    def _of(cls, caller: Resident) -> Mailbox:
        mailbox = cls.__new__(cls)
        mailbox._serve(caller)
        return mailbox

    def _for_a_server(self) -> Mailbox:
        self._leases = Leases(by_thread=False)
        return self

    def _serve(self, caller: Resident) -> None:
        self._caller = caller
        self._sender = sending.Sender(caller)
        self._leases = Leases()
        self._forget_the_backlog()

    def _forget_the_backlog(self) -> None:
        self._backlog, self._backlog_lock, self._pid = receiving.unread(), threading.Lock(), os.getpid()

    @property
    def me(self) -> str:
        return self._caller.me()

    @property
    def root(self) -> str:
        return self._caller.root().path

    def __repr__(self) -> str:
        return f"Mailbox({self.me!r}, root={self.root!r})"

    def _send(self, to: str | Sequence[str] | None, body: str | bytes, options: _Sending) -> Sent:
        with as_amq_error:
            delivery = self._sender.send(_address(to, options), _draft(body, options, _Sending.__optional_keys__))
        for line in delivery.warnings:
            log(line)
        return delivery.sent

    def send(self, to: str | Sequence[str], body: str | bytes, **options: Unpack[_Sending]) -> Sent:
        """Deliver a message. Once this returns, it survives a power cut. The options are the flags of `amq send`."""
        return self._send(to or (), body, options)

    def broadcast(self, body: str | bytes, **options: Unpack[_Sending]) -> Sent:
        """Send to everyone on the roster but oneself and `user`."""
        return self._send(None, body, options)

    def reply(
        self,
        id: str,
        body: str | bytes,
        *,
        all: bool = False,
        outcome: Literal["", "progress", "question", "declined"] = "",
        **options: Unpack[_Content],
    ) -> Sent:
        """Answer a message, in whichever session or project it came from, and ack it if it is leased.

        With the `outcome` progress or question, the request stays open and its lease is renewed.
        """
        draft = _draft(body, options, _Content.__optional_keys__)
        with as_amq_error:
            lease = self._leases.get(id) or self._leases.get(leases.received_id(self._caller, id))
            name, attempt = (lease.entry.name, None if lease.ended else lease.entry.attempt) if lease else (id, 0)
            done = sending.reply(self._caller, name, draft, outcome=outcome, everyone=all, attempt=attempt)
        if lease and done.renewed:
            lease.entry = done.renewed
        elif lease and outcome in ("", "declined"):
            lease.ended = True
        return done.sent

    def cancel(self, id: str, reason: str = "") -> dict[str, bool | None]:
        """Call off mail that one sent. By recipient: True if it is withdrawn, False if read, None on another host."""
        with as_amq_error:
            return dict(sending.cancel(self._caller, id, reason).recipients)

    def forward(self, id: str, to: str, note: str = "", *, session: str = "") -> Sent:
        """Pass on mail that one received or sent. The reply goes to its first sender."""
        with as_amq_error:
            address = Address(_words(to), session=session)
            original, done = sending.forward(self._sender, id, address, codec.well_formed(note).encode())
        if (lease := self._leases.get(original)) and is_request(done.sent._header):
            lease.ended = True
        return done.sent

    def ask(
        self,
        to: str | Sequence[str],
        body: str | bytes,
        *,
        timeout: float | None = 100.0,
        any: bool = False,
        fail_fast: bool = False,
        fallback: str = "",
        **options: Unpack[_Sending],
    ) -> list[Message]:
        """Send a question, and return each recipient's reply, or with `any` the first. Other mail stays unread.

        Raises TimedOutError, whose `code` says why there is no answer, and whose `id` is what `resume` takes.
        """
        _check_times(timeout)
        draft = _draft(body, options, _Sending.__optional_keys__)
        with as_amq_error:
            return self._answers(self._ask(_address(to or (), options), draft, fallback), timeout, any, fail_fast)

    def _ask(self, address: Address, draft: Draft, fallback: str) -> asking.Question:
        question, delivery = asking.ask(self._sender, address, draft, fallback=fallback)
        for line in (*delivery.warnings, *delivery.stuck()[1]):
            log(line)
        return question

    def resume(
        self, id: str, *, timeout: float | None = 100.0, any: bool = False, fail_fast: bool = False, fallback: str = ""
    ) -> list[Message]:
        """Go on waiting for the replies to a message. Those that were already read are returned too."""
        _check_times(timeout)
        with as_amq_error:
            return self._answers(asking.resume(self._sender, id, fallback=fallback), timeout, any, fail_fast)

    def _answers(self, question: asking.Question, timeout: float | None, any: bool, fail_fast: bool) -> list[Message]:
        with Reader(question.inbox) as reader:
            to_resume = f"call resume({question.id!r})"
            answers = asking.await_answers(
                question, reader, timeout, any_reply=any, to_resume=to_resume, fail_fast=fail_fast
            )
            if answers.failure:
                raise answers.failure
            reader.shown()
        return answers.replies

    def status(self, id: str) -> dict[str, str]:
        """For a message that one sent: by recipient, `queued`, `held`, `done`, `dead` or `missing`."""
        with as_amq_error:
            return asking.states(self._caller, id)

    def recipients(self, id: str) -> list[dict[str, Any]]:
        """For a message that one sent, each recipient as `amq status ID --json` has it, with a request's fate."""
        with as_amq_error:
            return asking.status(self._caller, id).recipients()

    def overview(self) -> dict[str, list[dict[str, Any]]]:
        """The tree's `agents`, open `requests` and `needs_you`, as in `amq status --json`, less what layers add."""
        from amq.ops import glance

        with as_amq_error:
            return glance.of(self._caller.fresh_root())

    @contextmanager
    def present(self) -> Iterator[None]:
        """Count as alive inside the block. After it, or if this process dies, others see the agent as gone."""
        from amq.ops import people

        with as_amq_error:
            lock = people.be_present(self._caller)
        with lock:
            yield

    def set_state(self, state: Literal["working", "idle", "blocked", "limited", "gone"], detail: str = "") -> None:
        """Say what this agent is doing."""
        from amq.ops import people

        with as_amq_error:
            people.announce(self._caller, "", detail, state)

    def thread(self, name: str) -> list[Message]:
        """A conversation from every mailbox, oldest first. Nothing is marked as read."""
        from amq.ops import finding

        with as_amq_error:
            return finding.thread(self._caller.root(), name)

    def agents(self) -> list[dict[str, Any]]:
        """Each mailbox of the queue: its `session`, `handle`, whether it is `active`, its `status` and `note`."""
        from amq.ops import people

        with as_amq_error:
            sessions = people.who(self._caller.root())
        return [
            {"session": name, "handle": p.handle, "active": p.active, "status": p.status, "note": p.note}
            for name, there in sessions.items()
            for p in there
        ]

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

        from amq.ops import searching

        criteria = searching.Criteria(
            sender=sender, to=to, thread=thread, kind=kind, labels=_labels(labels), since=since
        )
        with as_amq_error:
            root = self._caller.root()
            hits = searching.search(
                root, searching.query(root, query), criteria, max(0, limit), all_sessions=all_sessions
            )
        return [found for hit in hits if (found := hit.entry.load(hit.root))]

    def _warn_of(self, rejects: list[Reject]) -> None:
        for reject in rejects:
            log(f"{reject._name} is not a usable message ({reject.error}); see `amq dlq list`")

    def recv(self, timeout: float | None = 0.0, lease: float = 300.0, **only: Unpack[_Filters]) -> Message | None:
        """Lease the next message, urgent first, then oldest. Waits `timeout` seconds; None is for ever.

        With `sender`, `thread`, `kind` or `labels`, other mail is left alone.
        """
        _check_times(timeout, lease)
        if self._pid != os.getpid():
            self._forget_the_backlog()  # A thread of the parent may have been using it, and has not come along.
        backlog, lock = self._backlog, self._backlog_lock
        if only:
            _check_names(only, _Filters.__optional_keys__)
            filters: dict[str, Any] = {**only, "labels": _labels(only.get("labels", ()))}
            backlog = receiving.unread(**filters)
        with as_amq_error:
            try:
                return self._lease_next(backlog, lock, timeout, lease)
            except BaseException:
                self._forget_the_backlog()  # It may have been left half changed, and would hide mail.
                raise

    def _lease_next(
        self, backlog: receiving.Backlog, lock: threading.Lock, timeout: float | None, lease: float
    ) -> Message | None:
        taken: list[Message] = []
        with Reader(self._caller.inbox()) as reader:
            if receiving.receive(
                reader, backlog, taken.append, self._warn_of, wait=timeout, limit=1, lease=lease, lock=lock
            ):
                if not (entries := reader.shown()):
                    raise LeaseError(f"{taken[0].id} could not be leased and stays unread; see the logged warning")
                self._leases.remember(entries, taken[0].id)
            reader.check(only_warn=True)
        return taken[0] if taken else None

    def messages(
        self, timeout: float | None = None, lease: float = 300.0, **only: Unpack[_Filters]
    ) -> Iterator[Message]:
        """Lease messages one by one, as `recv` does, until none comes for `timeout` seconds.

        Each is acked when the loop asks for the next. Leaving the loop, by an exception or `break`, gives it back.
        """
        while found := self.recv(timeout, lease, **only):
            mine, finished = self._leases.get(found.id), False
            try:
                yield found
                finished = True
            finally:
                try:
                    if mine and not mine.ended:
                        self._end(mine, finished)
                except LeaseError as error:
                    log(str(error))

    def _end(self, lease: Lease, finished: bool) -> None:
        entry, lease.ended = lease.entry, True
        with as_amq_error:
            if finished:
                leases.ack(self._caller.inbox(), [entry], entry.attempt)
            else:
                leases.nack(self._caller.inbox(), entry, entry.attempt, reason="the loop was left")

    def _named(self, id: str) -> tuple[str | leases.Held, int, Lease | None]:
        """What names the lease to `ops`, its attempt, and this mailbox's memory of it."""
        lease = self._leases.get(id) or self._leases.get(id := leases.whole_id(self._caller.inbox(), id))
        return (lease.entry, lease.entry.attempt, lease) if lease else (id, 0, None)

    def ack(self, id: str) -> None:
        """Say that a leased message is dealt with. Raises LeaseError if it has since gone to another worker."""
        with as_amq_error:
            named, attempt, lease = self._named(id)
            leases.ack(self._caller.inbox(), [named], attempt)
        if lease:
            lease.ended = True

    def nack(self, id: str, reason: str = "", *, dead: bool = False) -> None:
        """Give a leased message back. With `dead`, or on its fifth failure, it goes to the dead-letter queue."""
        with as_amq_error:
            named, attempt, lease = self._named(id)
            leases.nack(self._caller.inbox(), named, attempt, reason=reason, dead=dead)
        if lease:
            lease.ended = True

    def renew(self, id: str, lease: float = 300.0) -> str:
        """Make a lease last this many seconds from now. Returns the new deadline."""
        _check_times(lease=lease)
        with as_amq_error:
            named, attempt, mine = self._named(id)
            entry = leases.renew(self._caller.inbox(), named, attempt, lease)
        if mine:
            mine.entry = entry
        return entry.expiry()

    def save(self, id: str, directory: _Path) -> list[str]:
        """Copy a message's attachments into a directory, checked and overwriting nothing. Returns their paths."""
        with as_amq_error:
            inbox, (named, _, _) = self._caller.inbox(), self._named(id)
            found = receiving.fetch(inbox, f"{named}.md" if isinstance(named, str) else named.name)
            saved, error = receiving.save_attachments(inbox, found, os.fspath(directory))
        if error:
            raise error
        return saved
