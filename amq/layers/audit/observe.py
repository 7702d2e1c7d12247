"""Find the events that a queue's files show. Nothing is moved or marked."""

from __future__ import annotations

import errno
import hashlib
import json
import os
from collections.abc import Callable, Iterator
from datetime import datetime

import amq
from amq import layer
from amq.layers.audit import frames
from amq.layers.audit.frames import Json

# Mail moves through these in this order, so a scan cannot miss it.
_KINDS = {
    "sent": "sent",
    "new": "delivered",
    "held": "delivered",
    "cur": "delivered",
    "withdrawn": "delivered",
    "marks": "marked",
    "receipts": "drained",
    "dlq": "dlq",
}
_MAX_FILE = 11 << 20
_NO_FILE = (errno.ELOOP, errno.EISDIR, errno.ENXIO)  # What has a message's name is something else.
DIGEST_SIZE = 8


def _short(value: object) -> str:
    """Text that fits in a receipt: itself, or if it is too long its digest. "" for what is not text."""
    text = value.encode(errors="replace").decode() if isinstance(value, str) else ""
    return text if len(text.encode()) <= 1024 else f"sha256:{hashlib.sha256(text.encode()).hexdigest()}"


def _time(value: object) -> str:
    try:
        return frames.stamp(datetime.fromisoformat(str(value)))
    except (ValueError, OverflowError):
        return frames.stamp()  # An event whose file has no valid time is still sealed, with the present one.


def _event(kind: str, session: str, handle: str, id: str, time: object, facts: Json, **more: object) -> Json:
    event = {"type": kind, "queue_session": _short(session), "agent_id": _short(handle), "id": _short(id)}
    return event | {"time": _time(time), "facts": {key: value for key, value in facts.items() if value != ""}} | more


def _read_mark(session: str, handle: str, id: str, mark: Json) -> Json | None:
    if not layer.calls_off(mark):
        return None
    facts = {"msg_id": id, "by": _short(mark.get("by")), "forwarded_to": _short(mark.get("to"))}
    facts |= {"forwarded_as": _short(mark.get("as")), "replaced_by": _short(mark.get("replaced_by"))}
    return _event(f"message.{mark['fate']}", session, handle, id, mark.get("at"), facts)


def _event_in_file(kind: str, session: str, handle: str, name: str, data: bytes) -> Json | None:
    facts: Json
    id = _short(name.removesuffix(".md"))
    if kind == "drained":
        receipt = json.loads(data)
        if receipt["stage"] != "drained":
            return None
        facts = {"msg_id": (id := _short(receipt["msg_id"])), "from": _short(receipt.get("sender"))}
        thread = _short(receipt.get("thread"))
        return _event("message.drained", session, handle, id or name, receipt.get("emitted_at"), facts, thread=thread)
    if kind == "marked":
        return _read_mark(session, handle, _short(name.removesuffix(".json")), json.loads(data))
    header = layer.header_of(data, envelope=kind == "dlq")
    if kind == "dlq":
        reason = str(header.get("failure_reason"))
        facts = {"dlq_id": id, "msg_id": _short(header.get("original_id"))}
        facts["reason"] = reason if reason.isidentifier() and len(reason) < 40 else "unknown"
        return _event("message.dlq", session, handle, id, header.get("failure_time"), facts, status="failure")
    facts = {"msg_id": id, "message_sha256": f"sha256:{hashlib.sha256(data).hexdigest()}"}
    if "from" not in header:  # Not a message, unless it was one when it was sealed.
        return _event(f"message.{kind}", session, handle, id, None, facts, if_changed=True)
    facts |= {"from": _short(header["from"]), "to": [name[:255] for name in header["to"][:1000]]}
    facts |= {key: _short(header.get(key)) for key in ("from_project", "forwarded_by")}
    return _event(f"message.{kind}", session, handle, id, header["created"], facts, thread=_short(header["thread"]))


def _delivery_in_dead_letter(session: str, handle: str, data: bytes) -> Json | None:
    """The delivery of the message in a dead letter, which may have died before any pass saw it in the inbox."""
    name = layer.header_of(data, envelope=True).get("original_file")
    _, rule, message = data.partition(b"\n---\n")
    if not (rule and name and isinstance(name, str)):
        return None
    return _event_in_file("delivered", session, handle, name, message)


def _file_state(path: str) -> bytes:
    """A digest that changes whenever the file does. One that changed too lately to tell matches no later state."""
    stamp = layer.cache.stamp([path])
    return _digest(stamp) if stamp else os.urandom(DIGEST_SIZE)


def _digest(*facts: object) -> bytes:
    """A short digest, so that the list of all that has been sealed stays small."""
    return hashlib.blake2b(repr(facts).encode(), digest_size=DIGEST_SIZE).digest()


class Scan:
    """For each file that an earlier pass dealt with, `seen` has a digest of its name, and one of its state.

    Only what is new or has changed is read. `warnings` name what was left out; `unread` has those of them that a later
    pass can seal, once the cause is mended.
    """

    def __init__(self, queue: layer.Queue, seen: dict[bytes, bytes]) -> None:
        self._base, self._seen = queue.sibling(""), seen
        self.digests: dict[bytes, bytes] = {}
        self.warnings: list[str] = []
        self.unread: list[str] = []

    def _leave_out(self, problem: str, *, is_unread: bool) -> None:
        self.warnings.append(problem)
        if is_unread:
            self.unread.append(problem)

    def _failed(self, error: amq.AmqError) -> None:
        self._leave_out(str(error), is_unread=error.code in ("io_error", "store_unavailable"))

    def _is_new(self, name_digest: bytes, state: bytes = bytes(DIGEST_SIZE)) -> bool:
        self.digests[name_digest] = state
        return self._seen.get(name_digest) != state

    def _has_changed(self, name_digest: bytes, kind: str, path: str) -> bool:
        if kind == "drained":  # A delivery receipt holds no mail.
            return self._is_new(name_digest)
        return self._is_new(name_digest, _file_state(path))

    def _box(self, queue: layer.Queue, handle: str, box: str) -> Iterator[Json]:
        kind = _KINDS[box]
        for name, path in queue.files(handle, box):
            name_digest = _digest(queue.session, handle, kind, name)
            try:
                if not self._has_changed(name_digest, kind, path):
                    continue
                with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                    data = file.read(min(_MAX_FILE, os.fstat(file.fileno()).st_size))
                if event := _event_in_file(kind, queue.session, handle, name, data):
                    yield event
                if kind == "dlq" and (event := _delivery_in_dead_letter(queue.session, handle, data)):
                    yield event
            except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
                self.digests.pop(name_digest, None)
                if not isinstance(error, FileNotFoundError):
                    problem = f"{path} was not sealed: {getattr(error, 'strerror', 'it is damaged')}"
                    self._leave_out(problem, is_unread=isinstance(error, OSError) and error.errno not in _NO_FILE)

    def _of_a_layer(self, events_of: Callable[[layer.Queue, Callable[[str], None]], Iterator[Json]]) -> Iterator[Json]:
        for offered in events_of(self._base, self.warnings.append):
            if self._is_new(_digest(offered["type"].partition(".")[0], offered["id"]), _digest(offered["digests"])):
                from amq.layers.audit import events

                handle, _, session = offered["writer"].partition("@")
                facts = {key: _short(value) if type(value) is str else value for key, value in offered["facts"].items()}
                facts |= {key: events.digest_of(value) for key, value in offered["digests"].items()}
                yield _event(offered["type"], session, handle, offered["id"], offered["at"], facts, **offered["more"])

    def events(self) -> Iterator[Json]:
        sources = [self._of_a_layer(events_of) for events_of in layer.offers("audit_events")]
        for session in ("", *self._base.sessions()):
            try:
                queue = self._base.sibling(session)
                sources += [self._box(queue, handle, box) for handle in queue.handles() for box in _KINDS]
            except amq.AmqError as error:
                self._failed(error)
        for source in sources:
            try:
                yield from source
            except amq.AmqError as error:
                self._failed(error)
