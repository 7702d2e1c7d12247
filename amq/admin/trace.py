"""`trace`: everything that a root's files say about one message."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import AmqError
from amq.base.message import Corrupt, Message, summary
from amq.mail import read_receipts
from amq.mail.mailbox import boxes, dlq, marks, receipts
from amq.queue import layout, pin
from amq.search import catalog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root
    from amq.search.entries import Entry
    from amq.search.index import Index

# What each leg says when it has no evidence, and what to do then.
_SILENCE = {
    "message": ("no readable copy in this root", "check the id, or try --root with the other session or project"),
    "route": ("no header to read the addressing from", "find a copy of the message first"),
    "delivery": ("no copy in any inbox or DLQ of this root", "for routed mail, trace it in the delivery root"),
    "dlq": ("it has not been dead-lettered here", "nothing to do"),
    "receipts": ("no reader has filed it", "wait for one with `amq receipts wait`"),
    "thread": ("it cites nothing, and nothing cites it", "see its conversation with `amq thread`"),
    "notification": ("notices to an agent leave no record", "see who is listening with `amq doctor --ops`"),
}


class _Trace:
    """With `related`, it reads no other mail of the boxes that the index covers."""

    def __init__(self, root: str, message_id: str, related: list[Entry] | None) -> None:
        self.root, self.id, self.related = root, message_id, related
        self.evidence: dict[str, list[Json]] = {leg: [] for leg in _SILENCE}
        self.errors: dict[str, list[str]] = {leg: [] for leg in _SILENCE}
        self.others: dict[str, tuple[str, list[str], Json]] = {}  # By id: thread, refs, where.
        self.target: tuple[Message, Json] | None = None

    def add(self, leg: str, authority: str, where: Json, **payload: object) -> None:
        self.evidence[leg].append({"authority": authority} | where | payload)

    def where(self, path: str, handle: str, area: str = "", box: str = "") -> Json:
        place = {"path": path[len(self.root) + 1 :], "agent": handle, "area": area, "box": box}
        return {key: value for key, value in place.items() if value}

    def delivered(self, authority: str, where: Json) -> None:
        limit = "a file that is present now does not show that it was synced"
        mark = marks.read(layout.mailbox(self.root, where["agent"]), f"{self.id}.md")
        where = (
            where | ({"withdrawn": True} if where.get("box") == "withdrawn" else {}) | ({"mark": mark} if mark else {})
        )
        self.add("delivery", authority, where, state="present", durability="no_evidence", limitation=limit)

    def saw(self, found: Message, authority: str, where: Json) -> None:
        self.others.setdefault(found.id, (found.thread, found.refs, where))
        if found.id != self.id:
            return
        self.target = self.target or (found, where)
        fields = summary(found.header, ("id", "from", "to", "thread", "created"), ())
        self.add("message", authority, where, message=fields | {"refs": found.refs})
        route = summary(found.header, ("from", "to", "thread"), ("reply_to", "reply_project", "from_project"))
        if all(entry["route"] != route for entry in self.evidence["route"]):
            self.add("route", "message_header", where, route=route)

    def files(self, handle: str, box: str) -> list[tuple[str, str]]:
        mailbox_dir = layout.mailbox(self.root, handle)
        if self.related is None or box in ("held", boxes.WITHDRAWN):
            return boxes.files(mailbox_dir, box)
        # By the name alone, since the index has no entry for a damaged copy, and mail moves on.
        names = {f"{self.id}.md", *(entry.name for entry in self.related if entry.handle == handle)}
        directory = boxes.directory(mailbox_dir, box)
        return [(name, f"{directory}/{name}") for name in boxes.only_mail(directory, names)] if directory else []

    def scan_box(self, handle: str, box: str) -> None:
        for name, path in sorted(self.files(handle, box)):
            where = self.where(path, handle, "outbox" if box == "sent" else "inbox", box.removeprefix("inbox/"))
            try:
                found = message.load(path, name, body=False)
            except FileNotFoundError:
                continue
            except (Corrupt, OSError) as error:
                if name == f"{self.id}.md":
                    self.errors["message"].append(f"{where['path']}: {error}")
                    if box != "sent":
                        self.delivered("filesystem", where)
                continue
            self.saw(found, "message_file", where)
            if found.id == self.id and box != "sent":
                self.delivered("message_file", where)

    def scan_dead(self, handle: str) -> None:
        for letter in dlq.letters(layout.mailbox(self.root, handle), self.errors["dlq"].append)[::-1]:
            where = self.where(letter.path, handle, "dlq", letter.box)
            try:
                self.saw(message.parse(letter.content(), letter.fields["original_file"]), "dlq_original", where)
            except Corrupt:
                pass  # Usually why it is here.
            if letter.fields["original_id"] == self.id:
                self.delivered("dlq_envelope", where)
                self.add("dlq", "dlq_envelope", where, dlq=letter.fields)

    def scan_receipts(self, handle: str) -> None:
        mailbox_dir = layout.mailbox(self.root, handle)
        for receipt in read_receipts.listing(mailbox_dir, self.id):
            path = receipts.path_of(mailbox_dir, self.id, receipt["stage"])
            self.add("receipts", "delivery_receipt", self.where(path, handle), receipt=receipt)

    def relate(self) -> None:
        def add(other: str, relation: str, thread: str, where: Json) -> None:
            link = {"message_id": other, "relation": relation, "thread": thread}
            self.add("thread", "message_refs", where, relation=link)

        cited = list(dict.fromkeys(self.target[0].refs)) if self.target else []
        if self.target:
            for ref in cited:
                add(ref, "target_references", self.target[0].thread, self.target[1])
        for other, (thread, refs, where) in self.others.items():
            if other in cited:
                add(other, "referenced_by_target", thread, where)
            if self.id in refs and other != self.id:
                add(other, "references_target", thread, where)

    def leg(self, name: str) -> Json:
        evidence = self.evidence[name]
        if self.errors[name]:
            step = "repair or remove the files named, then trace again"
            return {"status": "error", "evidence": evidence, "detail": "; ".join(self.errors[name]), "next_step": step}
        if evidence:
            return {"status": "evidence", "evidence": evidence}
        return {"status": "no_evidence", "evidence": [], "detail": _SILENCE[name][0], "next_step": _SILENCE[name][1]}


def _related(root: Root, name: str, mail: Index) -> list[Entry]:
    """The copies of a message, of those that cite it, and of those that it cites."""
    id = message.id_of(name)
    found = list(mail.entries(mention=id))
    copies = (entry.load(root, body=False) for entry in found if entry.name.endswith(name) or entry.id == id)
    cited = {ref for copy in copies if copy for ref in copy.refs} - {entry.id for entry in found}
    return found + (list(mail.with_ids(list(cited))) if cited else [])


def trace(root: Root, message_id: str) -> Json:
    layout.real_dir(f"{root.path}/agents")
    name, handles = boxes.file_name(message_id), layout.handles(root.path)
    related = catalog.from_index([root], lambda mail: _related(root, name, mail))
    known = len(message.id_of(name)) >= boxes.SHORT and boxes.pick(name, (entry.name for entry in related or ()))
    mailboxes = [layout.mailbox(root.path, handle) for handle in handles]
    found = _Trace(root.path, message.id_of(known) if known else read_receipts.whole_id(mailboxes, name), related)
    steps = [("message", handle, box) for handle in handles for box in (*boxes.ALL, boxes.WITHDRAWN)]
    steps += [(leg, handle, "") for leg in ("dlq", "receipts") for handle in handles]
    for leg, handle, box in steps:
        try:
            if box:
                found.scan_box(handle, box)
            else:
                (found.scan_dead if leg == "dlq" else found.scan_receipts)(handle)
        except (OSError, AmqError) as error:
            found.errors[leg].append(str(error))
    found.relate()
    status = "partial" if any(found.errors.values()) else "found"
    identity = pin.identity(root.path)
    return {
        "schema": "amq/trace/v1",
        "message_id": found.id,
        "status": status if any(found.evidence.values()) else "not_found",
        "root": root.path,
        **({"root_identity": identity} if identity else {}),
        "legs": {name: found.leg(name) for name in _SILENCE},
    }
