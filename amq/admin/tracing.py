"""Gather what the files of a root say about one message, for `amq trace`."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError
from amq.base.message import Corrupt, Message, summary
from amq.mail import read_receipts
from amq.mail.mailbox import boxes, dlq, marks, receipts
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.codec import Json
    from amq.queue.roots import Root
    from amq.search.entries import Entry
    from amq.search.index import Index

# The legs of a trace: what each says when it has no evidence, and what to do then.
_WITHOUT_EVIDENCE = {
    "message": ("no readable copy in this root", "check the id, or try --root with the other session or project"),
    "route": ("no header to read the addressing from", "find a copy of the message first"),
    "delivery": ("no copy in any inbox or DLQ of this root", "for routed mail, trace it in the delivery root"),
    "dlq": ("it has not been dead-lettered here", "nothing to do"),
    "receipts": ("no reader has filed it", "wait for one with `amq receipts wait`"),
    "thread": ("it cites nothing, and nothing cites it", "see its conversation with `amq thread`"),
    "notification": ("notices to an agent leave no record", "see who is listening with `amq doctor --ops`"),
}


class Leg:
    """One part of a trace, such as its receipts. The evidence is in the form that Go AMQ's JSON gives it."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.evidence: list[Json] = []
        self.errors: list[str] = []

    @property
    def detail(self) -> str:
        """What went wrong, or why there is no evidence."""
        if self.errors:
            return "; ".join(self.errors)
        return "" if self.evidence else _WITHOUT_EVIDENCE[self.name][0]

    def to_json(self) -> Json:
        if self.errors:
            status, step = "error", "repair or remove the files named, then trace again"
        elif not self.evidence:
            status, step = "no_evidence", _WITHOUT_EVIDENCE[self.name][1]
        else:
            return {"status": "evidence", "evidence": self.evidence}
        return {"status": status, "evidence": self.evidence, "detail": self.detail, "next_step": step}


class Trace:
    def __init__(self, message_id: str, root: str, root_identity: str, legs: list[Leg]) -> None:
        self.message_id = message_id
        self.root = root
        self.root_identity = root_identity
        self.legs = legs

    @property
    def status(self) -> str:
        if not any(leg.evidence for leg in self.legs):
            return "not_found"
        return "partial" if any(leg.errors for leg in self.legs) else "found"

    def to_json(self) -> Json:
        trace: Json = {
            "schema": "amq/trace/v1",
            "message_id": self.message_id,
            "status": self.status,
            "root": self.root,
        }
        if self.root_identity:
            trace["root_identity"] = self.root_identity
        return trace | {"legs": {leg.name: leg.to_json() for leg in self.legs}}


def related_mail(root: Root, name: str, index: Index) -> list[Entry]:
    """The copies of a message, of those that cite it, and of those that it cites."""
    id = message.id_of(name)
    entries = list(index.entries(mention=id))
    copies = (entry.load(root, body=False) for entry in entries if entry.name.endswith(name) or entry.id == id)
    cited = {ref for copy in copies if copy for ref in copy.refs} - {entry.id for entry in entries}
    return entries + list(index.with_ids(list(cited)))


class Tracer:
    """Reads the mailboxes of a root. If the index has named the `related` mail, it skips other indexed mail."""

    def __init__(self, root: str, message_id: str, related: list[Entry] | None) -> None:
        self._root, self._id, self._related = root, message_id, related
        self._legs = {name: Leg(name) for name in _WITHOUT_EVIDENCE}
        self._seen: dict[str, tuple[str, list[str], Json]] = {}  # By id: a message's thread, refs and location.
        self._target: tuple[Message, Json] | None = None  # The first copy of the traced message, and its location.

    def run(self, handles: list[str]) -> list[Leg]:
        for handle in handles:
            for box in (*boxes.ALL, boxes.WITHDRAWN):
                self._noting_errors("message", self._scan_box, handle, box)
        for handle in handles:
            self._noting_errors("dlq", self._scan_dead_letters, handle)
        for handle in handles:
            self._noting_errors("receipts", self._scan_receipts, handle)
        self._add_relations()
        return list(self._legs.values())

    def _noting_errors(self, leg: str, scan: Callable[..., None], *arguments: str) -> None:
        try:
            scan(*arguments)
        except (OSError, AmqError) as error:
            self._legs[leg].errors.append(str(error))

    def _add(self, leg: str, authority: str, where: Json, **facts: object) -> None:
        """`authority` names the kind of file that the evidence comes from."""
        self._legs[leg].evidence.append({"authority": authority} | where | facts)

    def _location(self, path: str, handle: str, area: str = "", box: str = "") -> Json:
        place = {"path": path[len(self._root) + 1 :], "agent": handle, "area": area, "box": box}
        return {key: value for key, value in place.items() if value}

    def _add_delivery(self, authority: str, where: Json) -> None:
        limit = "a file that is present now does not show that it was synced"
        mark = marks.read(layout.mailbox(self._root, where["agent"]), f"{self._id}.md")
        if where.get("box") == "withdrawn":
            where = where | {"withdrawn": True}
        if mark:
            where = where | {"mark": mark}
        self._add("delivery", authority, where, state="present", durability="no_evidence", limitation=limit)

    def _note_message(self, mail: Message, authority: str, where: Json) -> None:
        self._seen.setdefault(mail.id, (mail.thread, mail.refs, where))
        if mail.id != self._id:
            return
        self._target = self._target or (mail, where)
        fields = summary(mail.header, ("id", "from", "to", "thread", "created"), ())
        self._add("message", authority, where, message=fields | {"refs": mail.refs})
        route = summary(mail.header, ("from", "to", "thread"), ("reply_to", "reply_project", "from_project"))
        if all(entry["route"] != route for entry in self._legs["route"].evidence):
            self._add("route", "message_header", where, route=route)

    def _files(self, handle: str, box: str) -> list[tuple[str, str]]:
        mailbox_dir = layout.mailbox(self._root, handle)
        if self._related is None or box in ("held", boxes.WITHDRAWN):
            return boxes.files(mailbox_dir, box)
        # By the name alone, since the index has no entry for a damaged copy, and mail moves on.
        names = {f"{self._id}.md", *(entry.name for entry in self._related if entry.handle == handle)}
        directory = boxes.directory(mailbox_dir, box)
        return [(name, f"{directory}/{name}") for name in boxes.only_mail(directory, names)] if directory else []

    def _scan_box(self, handle: str, box: str) -> None:
        for name, path in sorted(self._files(handle, box)):
            where = self._location(path, handle, "outbox" if box == "sent" else "inbox", box.removeprefix("inbox/"))
            try:
                mail = message.load(path, name, body=False)
            except FileNotFoundError:
                continue  # It has moved on to another box.
            except (Corrupt, OSError) as error:
                if name == f"{self._id}.md":
                    self._legs["message"].errors.append(f"{where['path']}: {error}")
                    if box != "sent":
                        self._add_delivery("filesystem", where)
                continue
            self._note_message(mail, "message_file", where)
            if mail.id == self._id and box != "sent":
                self._add_delivery("message_file", where)

    def _scan_dead_letters(self, handle: str) -> None:
        for letter in dlq.letters(layout.mailbox(self._root, handle), self._legs["dlq"].errors.append)[::-1]:
            where = self._location(letter.path, handle, "dlq", letter.box)
            try:
                self._note_message(
                    message.parse(letter.content(), letter.fields["original_file"]), "dlq_original", where
                )
            except Corrupt:
                pass  # That is usually why it is a dead letter, and its envelope says so.
            if letter.fields["original_id"] == self._id:
                self._add_delivery("dlq_envelope", where)
                self._add("dlq", "dlq_envelope", where, dlq=letter.fields)

    def _scan_receipts(self, handle: str) -> None:
        mailbox_dir = layout.mailbox(self._root, handle)
        for receipt in read_receipts.listing(mailbox_dir, self._id):
            path = receipts.path_of(mailbox_dir, self._id, receipt["stage"])
            self._add("receipts", "delivery_receipt", self._location(path, handle), receipt=receipt)

    def _add_relations(self) -> None:
        def add(other: str, relation: str, thread: str, where: Json) -> None:
            link = {"message_id": other, "relation": relation, "thread": thread}
            self._add("thread", "message_refs", where, relation=link)

        cited = list(dict.fromkeys(self._target[0].refs)) if self._target else []
        if self._target:
            for ref in cited:
                add(ref, "target_references", self._target[0].thread, self._target[1])
        for other, (thread, refs, where) in self._seen.items():
            if other in cited:
                add(other, "referenced_by_target", thread, where)
            if self._id in refs and other != self._id:
                add(other, "references_target", thread, where)
