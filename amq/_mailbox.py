"""`amq.Mailbox`: one agent's mail, for Python programs."""

from __future__ import annotations

import os
import threading
from collections.abc import Sequence
from typing import Any

from amq import codec
from amq.core import boxes, leases, pin, routing, sending
from amq.core.backlog import Backlog
from amq.core.inbox import Inbox
from amq.core.receiving import Reader
from amq.core.replying import Reply
from amq.core.roots import Context, Root
from amq.core.sending import Draft, Sent
from amq.errors import UsageError, from_os
from amq.message import Message


def _log(warning: str) -> None:
    import logging

    logging.getLogger("amq").warning("%s", warning)


class _AsAmqError:
    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, OSError):
            raise from_os(error) from error


_as_amq_error = _AsAmqError()


def _words(value: str | Sequence[str]) -> list[str]:
    return value.replace(",", " ").split() if isinstance(value, str) else list(value)


def _bytes(body: str | bytes) -> bytes:
    if not isinstance(body, str | bytes | bytearray):
        raise UsageError(f"a body is str or bytes, not {type(body).__name__}")
    return codec.well_formed(body).encode() if isinstance(body, str) else bytes(body)


class Mailbox:
    """The mail of the agent `me`. Arguments default as in the CLI. Safe to use from several threads.

    Failures are subclasses of `AmqError`. Warnings go to the logger "amq".
    """

    def __init__(
        self, me: str | None = None, root: str | os.PathLike[str] | None = None, *, session: str | None = None
    ) -> None:
        with _as_amq_error:
            ctx = Context(_log)
            self._me = ctx.me(me)
            self._root = pin.own_root(ctx, None if root is None else os.fspath(root), session)
        self._lock = threading.Lock()
        self._backlog = Backlog()
        self._opened: Inbox | None = None
        self._files: dict[str, str] = {}  # Of messages that other programs did not name by their id.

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
        return Root(Context(_log, old.ctx.cwd), old.path, old.source, base=old.base)

    def send(
        self,
        to: str | Sequence[str],
        body: str | bytes,
        *,
        subject: str = "",
        thread: str = "",
        kind: str = "",
        priority: str = "",
        labels: str | Sequence[str] = (),
        refs: str | Sequence[str] = (),
        context: dict[str, Any] | None = None,
        project: str = "",
        session: str = "",
        allow_self: bool = False,
        allow_unknown: bool = False,
        allow_empty: bool = False,
    ) -> Sent:
        """Deliver a message. Once this returns, it survives a power cut."""
        draft = Draft(
            subject=subject,
            thread=thread,
            kind=kind,
            priority=priority,
            labels=_words(labels),
            refs=_words(refs),
            context=context,
        ).with_body(_bytes(body), allow_empty)
        with _as_amq_error:
            route = routing.Route(self._root, self._me, _words(to), project, session)
            if project or "@" in "".join(route.to):
                route.source = self._current_root()
            routing.resolve(route, allow_self=allow_self, allow_unknown=allow_unknown, guarded=True)
            return sending.send(route, draft)

    def reply(
        self,
        id: str,
        body: str | bytes,
        *,
        subject: str = "",
        kind: str = "",
        priority: str = "",
        labels: str | Sequence[str] = (),
        context: dict[str, Any] | None = None,
        allow_empty: bool = False,
    ) -> Sent:
        """Answer a message, in whichever session or project it came from."""
        draft = Draft(
            subject=subject,
            kind=kind,
            priority=priority,
            labels=_words(labels),
            context=context,
        ).with_body(_bytes(body), allow_empty)
        with _as_amq_error:
            return Reply(self._current_root(), self._me, self._files.get(id, id)).send(draft)

    def recv(self, timeout: float | None = 0.0, lease: float = 300.0) -> Message | None:
        """Lease the next message, urgent first, then oldest. Waits `timeout` seconds; None is for ever."""
        if not 0 < lease < 1e9 or not (timeout is None or timeout >= 0):
            raise UsageError("lease must be a positive number of seconds, and timeout zero or more")
        with _as_amq_error, Reader(self._inbox()) as reader:

            def take() -> Message | None:
                with self._lock:
                    found = None
                    while not found and self._backlog.refresh(reader):
                        found = next(self._backlog.receive(reader, lease=lease), None)
                    while self._backlog.rejects:
                        reject = self._backlog.rejects.pop()
                        _log(f"{reject._name} is not a usable message ({reject.error}); see `amq dlq list`")
                    return found

            found = reader.wait(take, timeout)
            reader.shown()
            if found and found._name != f"{found.id}.md":
                self._files[found.id] = found._name
            if reader.clashes:
                _log(str(reader.clash_error()))
            return found

    def ack(self, id: str) -> None:
        """Say that a leased message is dealt with. Its sender gets the `drained` receipt."""
        with _as_amq_error:
            leases.ack(self._inbox(), boxes.file_name(self._files.get(id, id)))
