"""Report events: to the local chain, or to the signer."""

from __future__ import annotations

import functools
import os
import socket
import uuid
from contextlib import suppress
from typing import Any

import amq
from amq import layer
from amq.layers.audit import frames
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Store

_ERRORS = {error.exit_status: error for error in (amq.UsageError, amq.NotFoundError, amq.TimedOutError)}


@functools.cache
def _generated(process: int) -> str:
    return str(uuid.uuid4())


def session_id(given: str | None = None) -> str:
    """The host's, unchanged, or else one UUID for this process."""
    # Our own variable comes first. A nested host inherits its parent's, so a launcher should set ours.
    return given or os.environ.get("AMQ_AUDIT_SESSION_ID") or layer.host_conversation() or _generated(os.getpid())


def ask_signer(path: str, frame: Json, timeout: float) -> Json:
    data = frames.encode(frame)
    try:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(timeout)
            connection.connect(path)
            connection.sendall(data)
            answer = frames.receive(connection)
    except (OSError, ValueError) as error:
        problem = f"the signer at {path} does not answer ({error}); start `amq audit signer`, and try again"
        raise amq.AmqError(problem, "signer_unavailable") from None
    if failure := answer.get("error"):
        raise _ERRORS.get(answer.get("exit_status", 1), amq.AmqError)(str(failure["message"]), str(failure["code"]))
    return answer


class Sender:
    """Sends frames to whichever holds the chain: the local store, or the signer. `channel` says who is asking."""

    def __init__(
        self, queue: layer.Queue, me: str = "", session: str | None = None, *, channel: str = "sdk", block: bool = True
    ) -> None:
        self.queue = queue
        self.store = Store.of(queue)
        self.session_id = session_id(session)
        self._me, self._block, self._channel = me, block, channel
        self._drops: list[int] = []  # No lock: a forked child could inherit it held.

    def send(self, fields: Json) -> Json:
        frame = {"v": 1, "ts_emit": frames.stamp(), "session_id": self.session_id, "channel": self._channel} | fields
        config = self.store.required_config()  # Each time: `init` switches every sender at once.
        if config.mode == "socket":
            return ask_signer(config.socket, frame, 2 if self._block else 0.05)
        from amq.layers.audit import chain

        return chain.handle(self.store, frame, timeout=10 if self._block else 0)

    def _take_drop_count(self) -> int:
        dropped = 0
        with suppress(IndexError):  # The list is empty, perhaps because another thread has just taken the last.
            while True:
                dropped += self._drops.pop()
        return dropped

    def record(self, type: str, **fields: Any) -> Json | None:
        """Send one event. Returns the answer, or None if the event was dropped so as not to wait."""
        event = {"type": type, "agent_id": self._me, "queue_session": self.queue.session, **fields}
        if dropped := self._take_drop_count():
            event["drop_count"] = dropped
        try:
            return self.send(event)
        except amq.AmqError as error:
            if self._block or error.code not in ("signer_unavailable", "lock_timeout"):
                self._drops.append(dropped)
                raise
            self._drops.append(dropped + 1)
            return None


class Emitter:
    """Records events in a queue's audit chain, as the agent `me`. Safe to use from several threads.

    Without `block`, an event that cannot be recorded at once is dropped, and the next receipt counts the drops.
    Drops just before the process dies are not recorded.
    """

    def __init__(
        self, queue: layer.Queue | None = None, me: str = "", *, session_id: str | None = None, block: bool = True
    ) -> None:
        self._sender = Sender(queue or layer.Queue(), me, session_id, block=block)
        self.session_id = self._sender.session_id

    def record(self, type: str, **fields: Any) -> Json | None:
        """Append a receipt. Returns what `amq audit record --json` prints, or None if the event was dropped.

        The fields are the flags of `amq audit record`. `input` and `output` are JSON values, kept only as digests.
        """
        self._sender.session_id = self.session_id  # A program may have changed it.
        return self._sender.record(type, **fields)
