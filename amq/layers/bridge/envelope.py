"""What crosses the server: `amq1`, the sender's public key, a signature, then the content in a NaCl box.

The content is a line of JSON, then raw messages. The signature covers the box and the recipient's key, so that an
envelope can be neither passed on to a third project nor turned back on its sender.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

from amq.layers.bridge import keys

_MAGIC = b"amq1"
_KEY_END = len(_MAGIC) + 32
_SIGNATURE_END = _KEY_END + 64
OVERHEAD = 512  # More than an envelope adds to its rows and messages.
MAIL = "mail"


class Refused(Exception):
    """Something that will never be accepted. The text completes "refused: ..."."""


class MailboxId(NamedTuple):
    session: str  # "" for the base root.
    handle: str


class ItemKey(NamedTuple):
    """Names something that is sent until it is answered: a message, or the news that it has reached a state."""

    session: str
    handle: str
    id: str
    about: str  # MAIL, or that state.

    @property
    def mailbox(self) -> MailboxId:
        return MailboxId(self.session, self.handle)


# Mail, Answer and News cross as JSON arrays, so the order of their fields is part of the protocol.


class Mail(NamedTuple):
    """Describes a message for one mailbox."""

    session: str
    handle: str
    id: str
    sha256: str
    size: int
    inline: bool  # Whether its bytes follow the envelope's JSON. Otherwise they are in the object store.
    objects: int  # How many it has there, with its attachments.

    @property
    def mailbox(self) -> MailboxId:
        return MailboxId(self.session, self.handle)

    @property
    def key(self) -> ItemKey:
        return ItemKey(self.session, self.handle, self.id, MAIL)


class Answer(NamedTuple):
    """What became of a Mail. The verdict is `stored` durably, `refused` for good, or to be sent again `later`."""

    session: str
    handle: str
    id: str
    sha256: str
    verdict: str
    reason: str


class News(NamedTuple):
    """The state that stored mail has reached. Its sender's bridge echoes it, without `facts`, once it has noted it."""

    session: str
    handle: str
    id: str
    state: str
    facts: dict[str, str]

    @property
    def mailbox(self) -> MailboxId:
        return MailboxId(self.session, self.handle)

    @property
    def key(self) -> ItemKey:
        return ItemKey(self.session, self.handle, self.id, self.state)


class Incoming(NamedTuple):
    mail: Mail
    data: bytes  # Empty unless it is inline.


def seal(key: SigningKey, to: bytes, body: dict[str, Any], messages: Sequence[bytes] = ()) -> bytes:
    """An envelope from the owner of `key` for the project whose public key is `to`."""
    content = b"".join((json.dumps(body, separators=(",", ":")).encode(), b"\n", *messages))
    encrypted = keys.box(key, to).encrypt(content)
    return _MAGIC + bytes(key.verify_key) + key.sign(_MAGIC + to + encrypted).signature + encrypted


def sender(data: bytes) -> bytes:
    """The key that an envelope claims to be signed with."""
    if not data.startswith(_MAGIC) or len(data) < _SIGNATURE_END:
        raise Refused("it was not made by this version of amq")
    return data[len(_MAGIC) : _KEY_END]


class OpenedEnvelope:
    """Raises Refused, unless the envelope was signed by its `sender` for `me` and is well made."""

    def __init__(self, data: bytes, me: SigningKey) -> None:
        signature, encrypted = data[_KEY_END:_SIGNATURE_END], data[_SIGNATURE_END:]
        try:
            VerifyKey(sender(data)).verify(_MAGIC + bytes(me.verify_key) + encrypted, signature)
            line, _, messages = keys.box(me, sender(data)).decrypt(encrypted).partition(b"\n")
        except CryptoError:
            raise Refused("its signature is wrong") from None
        try:
            body = json.loads(line)
            self.name: str = _checked(body["from"], str)[:64]
            self.serial: int = _checked(body["serial"], int)  # It grows with each envelope of one sender.
            self.hello = body.get("hello") is True  # The sender asks for our census, and for what it has missed.
            self.unlinked = body.get("unlinked") is True  # The sender has not linked us.
            self.census: dict[str, Any] = _checked(body.get("census", {}), dict)
            self.answers = [Answer(*_row(row, str, str, str, str, str, str)) for row in body.get("answers", ())]
            self.news = [News(*_row(row, str, str, str, str, dict)) for row in body.get("news", ())]
            self.echoes = [News(*_row(row, str, str, str, str, dict)) for row in body.get("noted", ())]
            listed = [Mail(*_row(row, str, str, str, str, int, bool, int)) for row in body.get("mail", ())]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Refused("it is malformed") from None
        self.mail: list[Incoming] = []
        start = 0
        for mail in listed:
            end = start + mail.size if mail.inline else start
            self.mail.append(Incoming(mail, messages[start:end]))
            start = end


def _checked(value: Any, kind: type) -> Any:
    """Raises ValueError unless it has that type. A number must also be one that SQLite can hold, and not negative."""
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**63):
        raise ValueError
    return value


def _row(row: Any, *kinds: type) -> list[Any]:
    """The first columns of a row, checked. Later versions may add more."""
    return [_checked(value, kind) for value, kind in zip(row[: len(kinds)], kinds, strict=True)]
