"""The few facts about a message that lists need. The index or a scan of the files gives them."""

from __future__ import annotations

from amq.base import clock, codec, message, text
from amq.base.address import BASE, Address
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root

COLUMNS = "at, id, thread, sender, subject, created, kind, recipients, labels, route"
_ROUTE_KEYS = ("reply_to", "to_project", "to_session", "to_sessions")
ADDRESS_KEYS = ("sender_address", "to_addresses")  # See `Entry.address_keys`.


def columns(header: Json) -> tuple[str, ...]:
    """The values for `COLUMNS`. `at` is the time in a form that sorts. `route` is "" if the mail kept to a root."""
    sender = message.author(header)
    if forwarder := message.forwarder(header):
        sender = f"{forwarder}\0{sender}"
    route = ""
    if "reply_to" in header or "to_session" in header:
        route = codec.dumps({key: header[key] for key in _ROUTE_KEYS if key in header}, indent=False).decode()
    return (
        clock.sortable(header["created"]),
        header["id"],
        header["thread"],
        sender,
        header.get("subject", ""),
        header["created"],
        header.get("kind", ""),
        " ".join(header["to"]),
        "\0".join(header.get("labels", ())),
        route,
    )


class Entry:
    """One copy of a message. `row` has its `COLUMNS`, and then the copy's session, handle, box and file name."""

    def __init__(self, row: tuple[str, ...]) -> None:
        self.row = row
        self.at, self.id, self.thread, senders, self.subject, self.created, self.kind = row[:7]
        self.forwarder, _, self.author = senders.rpartition("\0")
        self.to, self.labels, self.route, self.session, self.handle, self.box, self.name = row[7:14]

    def origin(self, prefix: str = "") -> Json:
        """The JSON keys that say who wrote it."""
        author = Address.parse(self.author)
        header = {"from": author.handle, "from_project": author.project, "forwarded_by": self.forwarder}
        keys = message.summary(header, ("from",), ("from_project", "forwarded_by"))
        return {f"{prefix}{key}": value for key, value in keys.items()}

    def is_from(self, wanted: str) -> bool:
        return wanted == (self.forwarder or self.author)

    def _route_keys(self) -> Json:
        keys: Json = codec.loads(self.route.encode()) if self.route else {}
        return keys

    @property
    def author_address(self) -> Address:
        """Who first sent it, and gets the reply."""
        author = Address.parse(self.author)
        if self.box == "sent" and not self.forwarder:
            return Address(author.handle, session=self.session)  # Its header may name our own project.
        reply_to = self._route_keys().get("reply_to")
        session = Address.parse(reply_to, project="").session if reply_to else self.session
        return Address(author.handle, session=session if reply_to or not author.project else "", project=author.project)

    @property
    def sender_address(self) -> Address | None:
        """Who handed it over. None for a forward from another root, since only its sender's copy shows which."""
        if not self.forwarder:
            return self.author_address
        if self.box == "sent":
            return Address(self.handle, session=self.session)
        is_local = "@" not in self.forwarder and "to_session" not in self._route_keys()
        return Address(self.forwarder, session=self.session) if is_local else None

    @property
    def recipient_addresses(self) -> list[Address]:
        """Empty for the sender's copy of mail that Go AMQ sent to another root, since it does not record which."""
        keys, handles = self._route_keys(), self.to.split()
        project, session, by_handle = keys.get("to_project"), keys.get("to_session"), keys.get("to_sessions")
        if self.box == "sent" and project:
            return [Address(handle, session=str(session or ""), project=str(project)) for handle in handles]
        if self.box == "sent" and keys and not session and not self.forwarder:
            return []
        if self.box != "sent" or not session:
            session = self.session
        sessions = by_handle if isinstance(by_handle, dict) else {}
        return [Address(to, session=str(sessions.get(to, session)).removeprefix(BASE)) for to in handles]

    def address_keys(self, viewer: Root) -> Json:
        """JSON keys that name its sender and recipients, where their handles alone would mean others in `viewer`."""
        keys: Json = {}
        sender = self.sender_address
        if sender and not sender.project and (name := name_in(viewer, sender)) != sender.handle:
            keys["sender_address"] = name
        recipients = [name_in(viewer, address) for address in self.recipient_addresses]
        if recipients and recipients != self.to.split():
            keys["to_addresses"] = recipients
        return keys

    def load_for(self, viewer: Root, root: Root, *, body: bool = True) -> Message | None:
        """As `load`, with the `address_keys` in its header."""
        if mail := self.load(root, body=body):
            set_address_keys(mail, self.address_keys(viewer))
        return mail

    def load(self, root: Root, *, body: bool = True) -> Message | None:
        return fetch(root, self.handle, self.box, self.name, body=body)


def name_in(viewer: Root, address: Address) -> str:
    """What someone in that root calls an agent. The person is one and the same in every session."""
    if address.handle == layout.HUMAN and not address.project:
        return address.handle
    return address.written_in(viewer.session, viewer.peers)


def set_address_keys(mail: Message, keys: Json) -> None:
    for key in ADDRESS_KEYS:
        mail.header.pop(key, None)  # A sender must not be able to say so.
    mail.header.update(keys)


def fetch(root: Root, handle: str, box: str, name: str, *, body: bool = True) -> Message | None:
    """A message that was in this box a moment ago. None if it has gone or gone bad since."""
    if not text.is_name(handle) or box not in boxes.PATHS or "/" in name or "\0" in name:
        return None  # A forged index must not lead out of the queue.
    mailbox_dir = layout.mailbox(root.path, handle)
    try:
        try:
            return boxes.load_to_show(f"{mailbox_dir}/{boxes.PATHS[box]}/{name}", name, body=body)
        except FileNotFoundError:  # A reader has moved it on.
            return boxes.fetch(mailbox_dir, name, ("new", "held", "cur"))[1]
    except (AmqError, OSError):
        return None  # Whoever listed the box has warned of files that cannot be read.
