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
OVERHEAD = 512  # More than an envelope adds to its rows and messages.


class Refused(Exception):
    """Something that will never be accepted. The text completes "refused: ..."."""


class Mail(NamedTuple):
    """A message for one mailbox. It follows the JSON if it is `inline`; all else is in the object store."""

    session: str
    handle: str
    id: str
    sha256: str
    size: int
    inline: bool
    objects: int


class Answer(NamedTuple):
    """What became of a Mail: it is `stored` durably, `refused` for good, or to be sent again `later`."""

    session: str
    handle: str
    id: str
    sha256: str
    verdict: str
    reason: str


class News(NamedTuple):
    """The state that stored mail has reached. It comes back, without `facts`, once it has been noted."""

    session: str
    handle: str
    id: str
    state: str
    facts: dict[str, str]


def seal(key: SigningKey, to: bytes, body: dict[str, Any], blobs: Sequence[bytes] = ()) -> bytes:
    content = b"".join((json.dumps(body, separators=(",", ":")).encode(), b"\n", *blobs))
    content = keys.box(key, to).encrypt(content)
    return _MAGIC + bytes(key.verify_key) + key.sign(_MAGIC + to + content).signature + content


def sender(data: bytes) -> bytes:
    """The key that an envelope claims to be signed with."""
    if data[:4] != _MAGIC or len(data) < 100:
        raise Refused("it was not made by this version of amq")
    return data[4:36]


class Opened:
    """Raises Refused, unless the envelope was signed by its `sender` for `me` and is well made."""

    def __init__(self, data: bytes, me: SigningKey) -> None:
        try:
            VerifyKey(sender(data)).verify(_MAGIC + bytes(me.verify_key) + data[100:], data[36:100])
            line, _, blobs = keys.box(me, sender(data)).decrypt(data[100:]).partition(b"\n")
        except CryptoError:
            raise Refused("its signature is wrong") from None
        try:
            body = json.loads(line)
            self.name, self.serial = _typed(body["from"], str)[:64], _typed(body["serial"], int)
            self.hello, self.unlinked = body.get("hello") is True, body.get("unlinked") is True
            self.census = _typed(body.get("census", {}), dict)
            self.answers = [Answer(*_row(row, str, str, str, str, str, str)) for row in body.get("answers", ())]
            self.news = [News(*_row(row, str, str, str, str, dict)) for row in body.get("news", ())]
            self.noted = [News(*_row(row, str, str, str, str, dict)) for row in body.get("noted", ())]
            listed = [Mail(*_row(row, str, str, str, str, int, bool, int)) for row in body.get("mail", ())]
        except (ValueError, TypeError, KeyError, RecursionError):
            raise Refused("it is malformed") from None
        self.mail: list[tuple[Mail, bytes]] = []
        at = 0
        for mail in listed:
            size = mail.size if mail.inline else 0
            self.mail.append((mail, blobs[at : at + size]))
            at += size


def _typed(value: Any, kind: type) -> Any:
    if type(value) is not kind or (isinstance(value, int) and not 0 <= value < 2**63):
        raise ValueError
    return value


def _row(row: Any, *kinds: type) -> list[Any]:
    """Later versions may add columns."""
    return [_typed(value, kind) for value, kind in zip(row[: len(kinds)], kinds, strict=True)]
