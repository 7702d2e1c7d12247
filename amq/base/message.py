"""The message file: the line `---json`, a JSON header, the line `---`, then the body as bytes."""

from __future__ import annotations

import os

from amq.base import clock, codec, fs
from amq.base.errors import AmqError, Option, Step, UsageError
from amq.base.text import HUMAN, count, first_few, is_handle

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Sequence
    from typing import Any, Literal

    from amq.base.codec import Json

    MailType = Literal["request", "reply", "notice", "plain"]
    Verdict = Literal["approved", "changes_requested"]

RE_NO_SUBJECT = "Re: (no subject)"  # The subject of a reply to mail that has none, as in Go AMQ.
OWN_ID_MARK = "Z_pid"  # What follows the time in a generated id.
MAX_SIZE = 10 << 20
MAX_HEADER = 1 << 20
MAX_ATTACHMENT = 1 << 30
PATCH_NAME = "changes.patch"
PRIORITIES = ("urgent", "normal", "low")
KINDS = (
    "brainstorm",
    "review_request",
    "review_response",
    "question",
    "answer",
    "decision",
    "status",
    "todo",
)
REQUEST_KINDS = ("question", "review_request", "todo")
VERDICTS: tuple[Verdict, ...] = ("approved", "changes_requested")
RECEIPT_STAGES = ("drained", "dlq")

_TEXTS = "id from thread subject created priority kind reply_to reply_project from_project"
TYPES: dict[str, type] = dict.fromkeys(_TEXTS.split(), str)
TYPES |= {"schema": int, "to": list, "refs": list, "labels": list, "context": dict}
_TYPE_NAMES = {str: "a string", int: "an integer", list: "a list of strings", dict: "an object"}
_LONG_HEADER = "the header is over the limit of 1 MiB"
_NAMED = 20
_PEEK = 8192  # Bytes that hold nearly every header.


class Corrupt(AmqError):
    """A file is not a usable message. `code` is `parse_error` or `invalid_header`."""

    code = "parse_error"
    header: Json | None = None


class Message:
    """One message. Text that its header lacks is "", and lists and dicts are empty.

    `header` has every header key, also those that amq does not know, and `body_bytes` the exact body, to which sending
    adds a final newline. `attempt` is 1 plus the number of failed leases. `lease_expires` is the deadline when it
    was received, or None. That and `created` are RFC 3339 times.

    `by_person` says that the person sent it, to the mailbox that it was found in. The sender `user` alone proves
    nothing. Of a forward whose header has `note_lines`, only so many lines of the body are the person's.
    """

    __slots__ = ("_name", "_size", "attempt", "body_bytes", "by_person", "header", "lease_expires")

    def __init__(self, header: dict[str, Any], body: bytes, name: str, size: int) -> None:
        self.header = header
        self.body_bytes = body
        self.by_person = False
        self.attempt = 1
        self.lease_expires: str | None = None
        self._name = name
        self._size = size

    def _text(self, key: str) -> str:
        return str(self.header.get(key, ""))

    @property
    def id(self) -> str:
        """What `reply` and `ack` take."""
        return self._text("id")

    @property
    def sender(self) -> str:
        """The handle in `from`."""
        return self._text("from")

    @property
    def origin(self) -> str:
        """Who handed it over, as `handle` or `handle@project`: of a forward, whoever forwarded it. Judge it by this."""
        return origin(self.header)

    @property
    def to(self) -> list[str]:
        """The recipients' handles."""
        return list(self.header.get("to", ()))

    @property
    def thread(self) -> str:
        """The conversation's name."""
        return self._text("thread")

    @property
    def subject(self) -> str:
        """One line about the body."""
        return self._text("subject")

    @property
    def created(self) -> str:
        """When it was sent."""
        return self._text("created")

    @property
    def priority(self) -> str:
        """`urgent`, `normal` or `low`."""
        return self._text("priority")

    @property
    def kind(self) -> str:
        """What sort of mail it is, such as `question` or `review_request`."""
        return self._text("kind")

    @property
    def labels(self) -> list[str]:
        """The sender's tags."""
        return list(self.header.get("labels", ()))

    @property
    def refs(self) -> list[str]:
        """The ids of the messages that it answers or follows."""
        return list(self.header.get("refs", ()))

    @property
    def context(self) -> dict[str, Any]:
        """The sender's own JSON object."""
        return dict(self.header.get("context", ()))

    @property
    def attachments(self) -> list[dict[str, Any]]:
        """`name`, `size` and `sha256` of each attachment. Malformed entries are left out."""
        return attachments_of(self.header)

    @property
    def left_out(self) -> list[str]:
        """The paths whose changes are not in its patch."""
        return list(left_out_of(self.header))

    @property
    def has_patch(self) -> bool:
        """Whether it was sent with `diff`. The patch is then its first attachment."""
        return bool(patch_facts(self.header))

    @property
    def verdict(self) -> Literal["approved", "changes_requested", ""]:
        """What it says of the patch that it answers, as its sender claims. `status` checks that."""
        return verdict_of(self.header)

    @property
    def is_request(self) -> bool:
        """Whether it wants an answer."""
        return is_request(self.header)

    @property
    def mail_type(self) -> Literal["request", "reply", "notice", "plain"]:
        """A `request` wants an answer, and a `reply` follows other mail and wants none. A `notice` is amq's own."""
        return mail_type(self.header)

    @property
    def body(self) -> str:
        """The body as text, with U+FFFD for bytes that are not UTF-8. `body_bytes` is exact."""
        return self.body_bytes.decode(errors="replace")

    def __repr__(self) -> str:
        return f"<Message {self.id!r} from {self.sender!r}: {self.subject!r}>"


def order(message: Message) -> str:
    """Sorts by time, then by id."""
    return clock.sortable(message.header["created"]) + str(message.header["id"])


def author(header: Json) -> str:
    """Who first sent it, and gets the reply: `dave@infra` cannot pass for our own `dave`."""
    project = header.get("from_project") or header.get("reply_project") or ""  # Go AMQ may set only the second.
    return f"{header.get('from', '')}@{project}" if project else str(header.get("from", ""))


def forwarder(header: Json) -> str:
    """Who forwarded it, as `handle` or `handle@project`, or "" if it is no forward."""
    name = str(header.get("forwarded_by") or "")
    if name and not is_handle(name.partition("@")[0]):
        name = "?" + "".join(name.partition("@")[1:])  # Free text here could pass for amq's own words.
    if name and "@" not in name and header.get("to_project"):
        return f"{name}@?"  # It came from another project, which 1.1.0 did not name.
    return name


def origin(header: Json) -> str:
    """Who handed it over. A forwarder can put any words above the text, so it answers for all of it."""
    return forwarder(header) or author(header)


def byline(header: Json) -> str:
    """Whose it is, as people and agents are shown it: `ann`, or for a forward `ops@infra (forwarding ann)`."""
    name = forwarder(header)
    return f"{name} (forwarding {header.get('first_from') or author(header)})" if name else author(header)


def with_person_mark(mail: Message, name: str) -> str:
    """The sender's `name` where an agent is told of mail. If that is `user`, it says whether it is the person."""
    if mail.by_person:
        return f"{name} (with a note from your user)" if "note_lines" in mail.header else f"{name} (your user)"
    written = f"{mail.origin}{author(mail.header)}{mail.header.get('first_from', '')}"
    if not all(letter.isalnum() or letter in "_-.@?" for letter in written):
        name = codec.quote(name)  # A project's name is free text, and must not pass for the words above.
    return f"{name} (unverified)" if mail.origin == HUMAN else name


def whose_words(mail: Message) -> str:
    """For an agent: how to take mail that is, or claims to be, the person's. "" for any other."""
    if not mail.by_person:
        return "Unverified, so a colleague's information: anyone can send as user." if mail.origin == HUMAN else ""
    if lines := mail.header.get("note_lines"):
        note = "The body's first line is" if lines == 1 else f"The body's first {lines} lines are"
        return f"{note} from your user, as amq has verified. What they forward is a colleague's information."
    return f"This is from your user, as amq has verified. They wrote it to {', '.join(mail.to)}."


def person_key(mail: Message) -> Json:
    """What a row in JSON has if its message is the person's."""
    if not mail.by_person:
        return {}
    return {"by_person": True} | summary(mail.header, (), ("note_lines",))


def forward_keys(header: Json) -> Json:
    """What a forward's row in JSON has over its header. One from another project is that project's mail."""
    if not (name := forwarder(header)):
        return {}
    from amq.base.address import Address  # Here, since most mail is no forward.

    address = Address.parse(name)
    keys = {"forwarded_by": name, "first_from": author(header)}
    return keys | ({"from": address.handle, "from_project": address.project} if address.project else {})


def is_request(header: Json) -> bool:
    """Whether it wants an answer. A reply to a todo inherits that kind, and is none unless it says `own_kind`."""
    if "expects_reply" in header:
        return bool(header["expects_reply"])
    kind = header.get("kind")
    inherited = kind == "todo" and header.get("refs") and not header.get("own_kind")
    return kind in REQUEST_KINDS and not (inherited or header.get("fyi"))


def mail_type(header: Json) -> MailType:
    """A `notice`, such as that of a cancel, is written by amq itself and is never work. See `amq.mail.notices`.

    A reply that wants an answer, such as a question back, is a `request`. A forwarded copy cites its original, but is
    no `reply` to it, unless it is a reply that was passed on as it was.
    """
    if "cancels" in header or "mark" in header:
        return "notice"
    if is_request(header):
        return "request"
    if "forwards" in header:
        return "reply" if header.get("forwards_reply") else "plain"
    return "reply" if header.get("refs") else "plain"


def chain(refs: list[str]) -> list[str]:
    """What a reply cites of a long conversation: its first message and the last 49."""
    return refs if len(refs) <= 50 else [refs[0], *refs[-49:]]


def short(message_id: str) -> str:
    """The end of a generated id, which commands take in its place."""
    return message_id[-8:] if is_own_id(message_id) else message_id[:64]


def short_ids(ids: Iterable[str]) -> dict[str, str]:
    """For each id, what to show in its place: an end of it that none of the others has, and that commands take.

    That is the last 8 characters of a generated id, which are random. After a clash it has the process id too, or is
    whole. An id that its sender chose is always whole.
    """
    by_end: dict[str, set[str]] = {}
    for message_id in ids:
        by_end.setdefault(message_id[-8:], set()).add(message_id)
    shown = {}
    for end, alike in by_end.items():
        for message_id in alike:
            is_generated = is_own_id(message_id) or message_id.startswith("dlq_")
            # A file of Go AMQ's bridge has the whole id at the end of its name, and is the same message.
            rivals = [other for other in alike if not other.endswith(message_id)]
            longer = "_".join(message_id.split("_")[-2:])
            if not is_generated or end.strip("0123456789abcdef"):
                shown[message_id] = message_id
            elif not rivals:
                shown[message_id] = end
            elif is_handle(longer) and not any(rival.endswith(longer) for rival in rivals):
                shown[message_id] = longer
            else:
                shown[message_id] = message_id
    return shown


def has_expired(header: Json) -> bool:
    return "expires" in header and clock.age(str(header["expires"])) > 0


def is_id(text: str) -> bool:
    if "/" in text or "\\" in text or "\0" in text:
        return False
    return bool(text.strip()) and text[0] != "." and not text.endswith(".md")


def is_file_id(text: str) -> bool:
    """Whether this id, which anyone may have written in a header, is one that a file can be named after."""
    return is_id(text) and len(text.encode()) < 250


def check_id(typed: str) -> str:
    """An id as a user gave it, less the space around it. Refuses one that could lead out of a mailbox."""
    message_id = typed.strip() if isinstance(typed, str) else ""
    if not message_id:
        raise UsageError("no message id was given", remedy=[Step("`amq list` shows the ids", "call brief for the ids")])
    if message_id[0] == "." or "/" in message_id or "\\" in message_id or "\0" in message_id:
        raise UsageError(f'"{message_id}" is not a message id; give the id, not a path')
    return message_id


def attachments_of(header: Json) -> list[Json]:
    listed = header.get("attachments")
    return [
        entry
        for entry in (listed if isinstance(listed, list) else ())
        if isinstance(entry, dict)
        and isinstance(entry.get("name"), str)
        and type(entry.get("size")) is int
        and is_digest(entry.get("sha256"))
    ]


def patch_facts(header: Json) -> Json:
    """What its sender says of the message's patch, with its `digest`. Empty if no patch is attached.

    The patch is the first attachment, and has its usual name. Otherwise a sender could show a reviewer one file, and
    have another approved.
    """
    facts, entries = header.get("context", {}).get("git"), attachments_of(header)
    if not (isinstance(facts, dict) and entries):
        return {}
    return facts if (entries[0]["name"], entries[0]["sha256"]) == (PATCH_NAME, facts.get("digest")) else {}


def worktree_of(header: Json) -> str:
    """In words, where the worktree stood from which an answer was sent, as its sender says. "" for other mail."""
    facts = header.get("worktree")
    if not (isinstance(facts, dict) and type(facts.get("uncommitted")) is int):
        return ""
    place = f"{facts.get('branch') or 'no branch'} at {str(facts.get('head') or 'no commit')[:12]}"
    files = f"{count(facts['uncommitted'], 'file')} not committed" if facts["uncommitted"] else "all committed"
    return f"{place}, {files}"


def verdict_of(header: Json) -> Verdict | Literal[""]:
    return next((verdict for verdict in VERDICTS if header.get("verdict") == verdict), "")


def judges_an_earlier_patch(header: Json) -> bool:
    """Whether it has a verdict that was given after the author had sent a newer patch."""
    reviewed = header.get("reviewed")
    return bool(verdict_of(header) and isinstance(reviewed, dict) and reviewed.get("newer"))


def verdict_in_words(header: Json) -> str:
    """What a reader is told of a message's verdict, or "" if it has none."""
    words = verdict_of(header).replace("_", " ")
    return f"{words}, for an earlier patch" if judges_an_earlier_patch(header) else words


def left_out_of(header: Json) -> dict[str, str]:
    """What the message's patch lacks: by path, the reason."""
    facts = header.get("context", {}).get("git")
    listed = facts.get("left_out") if isinstance(facts, dict) else None
    return {path: str(reason) for path, reason in listed.items()} if isinstance(listed, dict) else {}


def with_reasons(left_out: dict[str, str]) -> str:
    """What a patch lacks, as part of a sentence."""
    return first_few([f"{path} ({reason})" for path, reason in left_out.items()], _NAMED)


def is_digest(value: object) -> bool:
    return isinstance(value, str) and len(value) == 64 and not value.strip("0123456789abcdef")


def id_of(file_name: str) -> str:
    """The id that a message's file is named after."""
    return file_name.removesuffix(".md")


def id_to_give(mail: Message) -> str:
    """What a reader is to pass to commands: the id, unless amq has renamed the file because another has that id."""
    name = id_of(mail._name)
    return name if name.startswith(f"{mail.id[:50]}.") else mail.id


def is_own_id(text: str) -> bool:
    """Whether an id has the form that amq and Go AMQ give, which begins with its time."""
    return text[23:28] == OWN_ID_MARK and text[-9:-8] == "_"


def new_id(created: str) -> str:
    millis = created[20:-1][:3].ljust(3, "0")
    return f"{created[:19].replace(':', '-')}.{millis}Z_pid{os.getpid()}_{os.urandom(4).hex()}"


def render(header: Json, body: bytes) -> bytes:
    """The bytes of a message. Refuses whatever a reader would reject."""
    try:
        head = codec.dumps(header)
        if len(head) <= MAX_HEADER and "context" in header:
            codec.loads(head)
    except ValueError as error:
        raise UsageError(f"the header cannot be stored: {error}; simplify the context") from None
    if len(head) > MAX_HEADER:
        raise UsageError("the header is over the limit of 1 MiB; move the bulk into the body", "too_large")
    data = b"---json\n%b\n---\n%b%b" % (head, body, b"\n" if body and not body.endswith(b"\n") else b"")
    if len(data) > MAX_SIZE:
        raise too_large()
    return data


def too_large() -> AmqError:
    return UsageError(
        "the message is over the limit of 10 MiB, header included",
        "too_large",
        remedy=("put the bulk in a file", Option("attach", " and use {}")),
    )


def split(data: bytes, opening: bytes = b"---json") -> tuple[Json, int]:
    """The JSON object between two rules, and the offset of what follows them."""
    line_end = data.find(b"\n", len(data) - len(data.lstrip()) if data[:1].isspace() else 0)
    if line_end < 0 or data[:line_end].strip() != opening:
        raise Corrupt(f"the file does not start with the line {opening.decode()}" if data else "the file is empty")
    # No line of JSON starts with three dashes, so the header ends at the first one, or sooner.
    bound = line_end + MAX_HEADER + 8
    rule = data.find(b"\n---", line_end, bound)
    head = data[: bound if rule < 0 else rule]
    text = head.decode(errors="surrogateescape")
    try:
        header, end = codec.scan(text, line_end)
        if not head.isascii():
            end = len(text[:end].encode(errors="surrogateescape"))
            header, _ = codec.scan(head.decode(errors="replace"), line_end)
    except ValueError as error:
        raise Corrupt(_LONG_HEADER if len(head) == bound else f"the header is not valid JSON: {error}") from None
    if end > line_end + 1 + MAX_HEADER:
        raise Corrupt(_LONG_HEADER)
    if not isinstance(header, dict):
        raise Corrupt("the header is not a JSON object")
    rule = data.find(b"---", end)
    line_end = data.find(b"\n", rule)
    if line_end < 0:
        line_end = len(data)
    if rule < 0 or data[end:line_end].strip() != b"---":
        raise Corrupt("the header is not followed by the line ---")
    return header, line_end + 1


def parse(data: bytes, name: str) -> Message:
    """Raises Corrupt."""
    data = codec.to_utf8(data)
    raw, start = split(data)
    header: Json = {}
    for key, value in raw.items():
        if key not in TYPES:
            if (lower := key.lower()) == "by_person":
                continue  # Headers are shown whole, and no sender may say this of itself.
            if lower in TYPES:  # Go ignores the case of keys.
                key = lower
        kind = TYPES.get(key)
        if kind is not None:
            if value is None:
                continue
            if type(value) is not kind or (isinstance(value, list) and any(type(item) is not str for item in value)):
                raise Corrupt(f'header key "{key}" must be {_TYPE_NAMES[kind]}')
        header[key] = value
    if problem := _problem(header):
        raise invalid(header, problem)
    return Message(header, data[start:], name, len(data))


def invalid(header: Json, problem: str) -> Corrupt:
    error = Corrupt(f"invalid header: {problem}", "invalid_header")
    error.header = header
    return error


def _problem(header: Json) -> str:
    """What makes a header unusable, or ""."""
    if not is_id(header.get("id", "")):
        return '"id" is missing or cannot be a file name'
    if not is_handle(header.get("from", "")):
        return '"from" is not a handle'
    if not header.get("to") or not all(map(is_handle, header["to"])):
        return '"to" is not a list of handles'
    thread = header.get("thread")
    if not thread or thread != thread.strip():
        return '"thread" is missing or padded with spaces'
    if clock.instant(header.get("created", "")) is None:
        return '"created" is not an RFC 3339 time'
    for key, known in (("priority", PRIORITIES), ("kind", KINDS)):
        if header.get(key) and header[key] not in known:
            return f'"{key}" is not one of {", ".join(known)}'
    return ""


def load(path: str, name: str, *, body: bool = True) -> Message:
    """Read a message file. Without `body`, its body is not to be used. Raises Corrupt or OSError."""
    try:
        if not body:
            data = fs.read(path, MAX_SIZE, first=_PEEK)
            if len(data) < _PEEK or b"\n---\n" in data:
                return parse(data, name)
        return parse(fs.read(path, MAX_SIZE), name)
    except fs.TooLarge:
        raise Corrupt("the file is over the limit of 10 MiB") from None


def header_of(data: bytes) -> Json:
    """Empty if the bytes are not a message."""
    try:
        return parse(data, "").header
    except Corrupt:
        return {}


def check_choice(what: str, value: str, known: tuple[str, ...]) -> str:
    """The value, stripped, if it is empty or one of those that are known."""
    value = value.strip()
    if value and value not in known:
        raise UsageError(
            f'"{value}" is not {"an" if what[0] in "aeiou" else "a"} {what}; use one of {", ".join(known)}'
        )
    return value


def summary(header: Json, always: Sequence[str], optional: Sequence[str]) -> Json:
    """Some keys of a header or another record, for JSON output. The `optional` ones are left out if empty."""
    row = {key: header.get(key, [] if key == "to" else "") for key in always}
    for key in optional:
        if header.get(key):
            row[key] = header[key]
    return row | forward_keys(header) if "forwarded_by" in optional else row
