"""Gather what the files of a root say about one message, for `amq trace`."""

from __future__ import annotations

from amq.admin import evidence
from amq.admin.evidence import Leg, Location
from amq.base import message
from amq.base.errors import AmqError
from amq.base.message import Corrupt, Message
from amq.mail import read_receipts
from amq.mail.mailbox import boxes, dlq, marks, receipts
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.queue.roots import Root
    from amq.search.entries import Entry
    from amq.search.index import Index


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
        self._legs = {name: Leg(name) for name in evidence.LEGS}
        self._first_copies: dict[str, tuple[Message, Location]] = {}  # Of every message that was seen, by its id.
        self._routes: list[evidence.Addressing] = []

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

    def _add(self, leg: str, entry: evidence.Evidence) -> None:
        self._legs[leg].evidence.append(entry)

    def _location(self, path: str, handle: str, area: str = "", box: str = "") -> Location:
        return Location(path.removeprefix(f"{self._root}/"), handle, area, box)

    def _add_delivery(self, authority: str, where: Location) -> None:
        mark = marks.read(layout.mailbox(self._root, where.agent), f"{self._id}.md")
        self._add("delivery", evidence.Delivery(authority, where, mark))

    def _note_message(self, mail: Message, authority: str, where: Location) -> None:
        self._first_copies.setdefault(mail.id, (mail, where))
        if mail.id != self._id:
            return
        self._add("message", evidence.Copy(authority, where, mail))
        addressing = evidence.Addressing("message_header", where, mail)
        if all(known.route() != addressing.route() for known in self._routes):
            self._routes.append(addressing)
            self._add("route", addressing)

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
                    self._legs["message"].errors.append(f"{where.path}: {error}")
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
                self._add("dlq", evidence.Envelope("dlq_envelope", where, letter.fields))

    def _scan_receipts(self, handle: str) -> None:
        mailbox_dir = layout.mailbox(self._root, handle)
        for receipt in read_receipts.listing(mailbox_dir, self._id):
            path = receipts.path_of(mailbox_dir, self._id, receipt.stage)
            self._add("receipts", evidence.Receipt("delivery_receipt", self._location(path, handle), receipt.stored))

    def _add_relations(self) -> None:
        def add(relation: str, other_id: str, thread: str, where: Location) -> None:
            self._add("thread", evidence.Relation("message_refs", where, relation, other_id, thread))

        cited: list[str] = []
        if self._id in self._first_copies:
            traced, where = self._first_copies[self._id]
            cited = list(dict.fromkeys(traced.refs))
            for ref in cited:
                add("target_references", ref, traced.thread, where)
        for other, where in self._first_copies.values():
            if other.id in cited:
                add("referenced_by_target", other.id, other.thread, where)
            if self._id in other.refs and other.id != self._id:
                add("references_target", other.id, other.thread, where)
