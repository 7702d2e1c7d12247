"""Gather what the files of a root, or of a whole tree, say about one message, for `amq trace`."""

from __future__ import annotations

import os

from amq.admin import evidence
from amq.admin.evidence import Leg, Location
from amq.base import message
from amq.base.errors import AmqError
from amq.base.message import Corrupt, Message
from amq.mail import locating, read_receipts
from amq.mail.mailbox import boxes, dlq, marks, receipts
from amq.queue import layout
from amq.search import catalog, threads

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.queue.roots import Root
    from amq.search.catalog import FileScan
    from amq.search.entries import Entry
    from amq.search.index import Index


class _Mailbox:
    def __init__(self, root: Root, handle: str) -> None:
        self.root = root
        self.handle = handle
        self.directory = layout.mailbox(root.path, handle)


def _related_mail(places: Sequence[Root], id: str, index: Index) -> list[Entry]:
    """The copies of a message, of those that cite it, and of those that it cites."""
    by_session = {place.session: place for place in places}
    entries = [entry for entry in index.entries(mention=id) if entry.session in by_session]
    copies = (entry.load(by_session[entry.session], body=False) for entry in entries if entry.id == id)
    cited = {ref for copy in copies if copy for ref in copy.refs} - {entry.id for entry in entries}
    return entries + list(index.with_ids(list(cited)))


def _whole_id(source: Index | FileScan, name: str) -> str:
    """The id in the header of the message that a short id, or the name of a file, means. "" if no box has it."""
    if message.is_own_id(message.id_of(name)):
        return message.id_of(name)
    copies = threads.copies_with_id(source, name)
    return copies[0].id if copies else ""


def look_up(places: Sequence[Root], name: str) -> tuple[str, list[Entry] | None]:
    """A message's whole id and, if there is an index, the mail that is related to it."""

    def in_receipts() -> str:
        mailboxes = [layout.mailbox(place.path, handle) for place in places for handle in layout.handles(place.path)]
        return read_receipts.whole_id(mailboxes, name)

    def with_related(index: Index) -> tuple[str, list[Entry]]:
        id = _whole_id(index, name) or in_receipts()
        return id, _related_mail(places, id, index)

    if found := catalog.from_index(places, with_related):
        return found
    return _whole_id(catalog.FileScan(places, warns=False), name) or in_receipts(), None


def home_of(places: Sequence[Root], id: str) -> Root:
    """The root from which a message was sent or, failing that, the first that has it. Else the first of all."""
    if len(places) > 1:
        for wanted in (("sent",), boxes.ALL_AND_WITHDRAWN):
            for place in places:
                if locating.holder(place, id, wanted):
                    return place
    return places[0]


class Tracer:
    """Reads the mailboxes of `places`. Given the `related` mail from an index, it skips the other indexed mail.

    Paths are given relative to `root`, which is one of those places.
    """

    def __init__(self, root: Root, places: Sequence[Root], message_id: str, related: list[Entry] | None) -> None:
        self._root, self._id = root, message_id
        self._places = sorted(places, key=lambda place: place.path != root.path)
        self._related = related
        self._legs = {name: Leg(name) for name in evidence.LEGS}
        self._first_copies: dict[str, tuple[Message, Location]] = {}  # Of every message that was seen, by its id.
        self._routes: list[evidence.Addressing] = []

    def run(self) -> list[Leg]:
        mailboxes = [
            _Mailbox(place, handle) for place in self._likely_places() for handle in layout.handles(place.path)
        ]
        for mailbox in mailboxes:
            for box in boxes.ALL_AND_WITHDRAWN:
                self._noting_errors("message", self._scan_box, mailbox, box)
        for mailbox in mailboxes:
            self._noting_errors("dlq", self._scan_dead_letters, mailbox)
        for mailbox in mailboxes:
            self._noting_errors("receipts", self._scan_receipts, mailbox)
        self._add_relations()
        return list(self._legs.values())

    def _likely_places(self) -> list[Root]:
        """In a large tree, the roots that related mail is in or was sent to. All, if there is no such mail."""
        if not self._related:
            return self._places
        sessions = {self._root.session, *(entry.session for entry in self._related)}
        sessions.update(address.session for entry in self._related for address in entry.recipient_addresses)
        return [place for place in self._places if place.session in sessions]

    def _noting_errors(self, leg: str, scan: Callable[..., None], *arguments: object) -> None:
        try:
            scan(*arguments)
        except (OSError, AmqError) as error:
            self._legs[leg].errors.append(str(error))

    def _add(self, leg: str, entry: evidence.Evidence) -> None:
        self._legs[leg].evidence.append(entry)

    def _location(self, path: str, mailbox: _Mailbox, area: str = "", box: str = "") -> Location:
        other_session = None if mailbox.root.path == self._root.path else mailbox.root.session
        return Location(os.path.relpath(path, self._root.path), mailbox.handle, area, box, other_session)

    def _add_delivery(self, authority: str, mailbox: _Mailbox, where: Location) -> None:
        mark = marks.read(mailbox.directory, f"{self._id}.md")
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

    def _files(self, mailbox: _Mailbox, box: str) -> list[tuple[str, str]]:
        if self._related is None or box in ("held", boxes.WITHDRAWN):
            return boxes.files(mailbox.directory, box)
        # By the name alone, since the index has no entry for a damaged copy, and mail moves on.
        names = {f"{self._id}.md", *(entry.name for entry in self._related if entry.handle == mailbox.handle)}
        directory = boxes.directory(mailbox.directory, box)
        return [(name, f"{directory}/{name}") for name in boxes.only_mail(directory, names)] if directory else []

    def _scan_box(self, mailbox: _Mailbox, box: str) -> None:
        for name, path in sorted(self._files(mailbox, box)):
            where = self._location(path, mailbox, "outbox" if box == "sent" else "inbox", box.removeprefix("inbox/"))
            try:
                mail = message.load(path, name, body=False)
            except FileNotFoundError:
                continue  # It has moved on to another box.
            except (Corrupt, OSError) as error:
                if name == f"{self._id}.md":
                    self._legs["message"].errors.append(f"{where.path}: {error}")
                    if box != "sent":
                        self._add_delivery("filesystem", mailbox, where)
                continue
            self._note_message(mail, "message_file", where)
            if mail.id == self._id and box != "sent":
                self._add_delivery("message_file", mailbox, where)

    def _scan_dead_letters(self, mailbox: _Mailbox) -> None:
        for letter in dlq.letters(mailbox.directory, self._legs["dlq"].errors.append)[::-1]:
            where = self._location(letter.path, mailbox, "dlq", letter.box)
            try:
                self._note_message(
                    message.parse(letter.content(), letter.fields["original_file"]), "dlq_original", where
                )
            except Corrupt:
                pass  # That is usually why it is a dead letter, and its envelope says so.
            if letter.fields["original_id"] == self._id:
                self._add_delivery("dlq_envelope", mailbox, where)
                self._add("dlq", evidence.Envelope("dlq_envelope", where, letter.fields))

    def _scan_receipts(self, mailbox: _Mailbox) -> None:
        for receipt in read_receipts.listing(mailbox.directory, self._id):
            path = receipts.path_of(mailbox.directory, self._id, receipt.stage)
            self._add("receipts", evidence.Receipt("delivery_receipt", self._location(path, mailbox), receipt.stored))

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
