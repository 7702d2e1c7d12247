"""One agent's place in a session: whether it runs there, and which conversation is its own."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import amq
from amq import layer
from amq.layers.team import records

MARK = "AMQ_SEAT"
_ID = r"\w[\w-]{0,127}"  # It goes on a command line, and any agent can write to the queue.
_CONVERSATION, _TERMINAL, _LOCK = "conversation.json", "terminal.json", "running.lock"


def is_id(word: object) -> bool:
    return isinstance(word, str) and bool(re.fullmatch(_ID, word, re.ASCII))


class Seat:
    def __init__(self, queue: layer.Queue, handle: str) -> None:
        self.queue, self.handle = queue, handle

    @property
    def _lock(self) -> str:
        return records.path(self.queue, self.handle, _LOCK)

    @property
    def mark(self) -> str:
        """In the environment of all that is started for it. It needs no file, so no file can point it at others."""
        return f"{self.handle}@{hashlib.sha256(os.fsencode(os.path.realpath(self.queue.root))).hexdigest()[:16]}"

    def was_ever_taken(self) -> bool:
        return os.path.exists(self._lock)

    def is_taken(self) -> bool:
        try:
            if self.was_ever_taken():
                with layer.locked(self._lock, 0.05):  # Another who only looks holds it for a moment.
                    pass
        except amq.TimedOutError:
            return True
        return False

    @contextmanager
    def taken(self, terminal: Mapping[str, Any]) -> Iterator[None]:
        with ExitStack() as stack:
            try:
                stack.enter_context(layer.locked(self._lock, 1))
            except amq.TimedOutError:
                step = f"end it with `amq stop {self.handle} --session {self.queue.session}`"
                raise amq.AmqError(f"{self.handle} is running already; use that one, or {step}") from None
            records.write(self.queue, self.handle, _TERMINAL, terminal)
            yield

    def terminal(self) -> dict[str, Any]:
        """Of its last start: the `machine`, the `pid`, and for tmux the `socket`."""
        return records.read(self.queue, self.handle, _TERMINAL)

    def conversation(self) -> dict[str, Any]:
        """Its `host` and `directory`, and an `id` once there is something to resume. Before a start, `is_printed`."""
        record = records.read(self.queue, self.handle, _CONVERSATION)
        return record | {"id": record["id"] if is_id(record.get("id")) else ""} if record else {}

    def remember(self, conversation: Mapping[str, Any]) -> None:
        records.write(self.queue, self.handle, _CONVERSATION, conversation)


def _is_alive(pid: object) -> bool:
    return isinstance(pid, int) and layer.process.find(pid) is not None


def learn_from_hook(queue: layer.Queue, me: str, facts: Mapping[str, Any]) -> None:
    """Follow the agent into each new conversation, as after /clear. Hosts cannot resume one that is still empty."""
    seat = Seat(queue, me)
    if os.environ.get(MARK) != seat.mark or not is_id(facts["id"]):
        return
    old = seat.conversation()
    # The first process to run a hook is the agent. Any other is a host that the agent has run in its shell.
    is_nested = old.get("pid", facts["pid"]) != facts["pid"] and _is_alive(old["pid"])
    if old.get("host") != facts["host"] or is_nested:
        return
    new = old | {"pid": facts["pid"], "id": "" if facts["is_empty"] and old["id"] != facts["id"] else facts["id"]}
    if new != old:
        seat.remember(new)


def learn_from_codex(seat: Seat, thread: object) -> None:
    """Only the first, since its subagents' turns end in the same way. Hooks, where they run, know better."""
    old = seat.conversation()
    if old.get("host") == "codex" and not old["id"] and is_id(thread):
        seat.remember(old | {"id": thread})
