"""Which mail is the person's own. Senders name themselves, so the handle `user` proves nothing.

When the person sends, each copy gets a record in the state folder: a digest of its bytes, its file's name and its
mailbox. The header has the attachments' digests, so it covers those too. A record moves from `unread` to `read` once
its message has been read or called off, and then no longer vouches for a copy that comes as new mail.
"""

from __future__ import annotations

import os
import time
import zlib

from amq.base import fs, message, state_folder
from amq.mail.mailbox import receipts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Iterator

    from amq.base.message import Message

_FOLDER = "mail"
_DAY = 24 * 3600
_KEPT_FOR = 366 * _DAY  # Long, since mail may come back from an archive.
_DIGEST_SIZE = 64


def _records_of(mailbox_dir: str, home: str = "") -> str:
    """The folder for one mailbox. Two may share it, since each digest covers the mailbox's whole path."""
    checksum = zlib.crc32(os.fsencode(os.path.realpath(mailbox_dir)))
    return state_folder.path(_FOLDER, f"{os.path.basename(mailbox_dir)[:100]}-{checksum:08x}", home=home)


def _in_each_home(mailbox_dir: str) -> Iterator[str]:
    """A reader may have been given a HOME of its own, while the person has the account's."""
    yield (own := _records_of(mailbox_dir))
    if (home := state_folder.account_home()) and (accounts := _records_of(mailbox_dir, home)) != own:
        yield accounts


def _digest(mailbox_dir: str, name: str, data: bytes) -> bytes:
    import hashlib  # It is slow to load, and most mail has no record to compare.

    place = os.fsencode(f"{os.path.realpath(mailbox_dir)}\0{name}\0")
    return hashlib.sha256(place + data).hexdigest().encode()


def record(own_mailbox: str, recipients: Iterable[str], name: str, data: bytes) -> None:
    """Before the person's message is delivered to these mailboxes. Raises OSError."""
    for mailbox_dir, stage in [*((recipient, "unread") for recipient in recipients), (own_mailbox, "sent")]:
        fs.make_dirs(folder := f"{_records_of(mailbox_dir)}/{stage}")
        fs.replace(f"{folder}/{name}", _digest(mailbox_dir, name, data))
    _forget_the_old()


def _forget_the_old() -> None:
    """At most once a day."""
    top, now = state_folder.path(_FOLDER), time.time()
    stamp = f"{top}/cleaned"
    if fs.exists(stamp) and 0 <= now - os.lstat(stamp).st_mtime < _DAY:
        return
    fs.replace(stamp, b"", sync=False)
    for folder, _, names in os.walk(top, topdown=False):
        try:
            for name in names:
                if now - os.lstat(f"{folder}/{name}").st_mtime > _KEPT_FOR:
                    fs.discard(f"{folder}/{name}")
            if now - os.lstat(folder).st_mtime > _DAY:  # A newer one may be about to get its first record.
                fs.discard_dir(folder)
        except FileNotFoundError:
            continue  # A reader has just moved a record. The rest can wait for a day.


def _place_of(path: str, mail: Message) -> tuple[str, tuple[str, ...]]:
    """The mailbox that a file is in, and the stages whose records may vouch for it there."""
    folder = os.path.dirname(path)
    if folder.endswith("/outbox/sent"):
        return folder.removesuffix("/outbox/sent"), ("sent",)
    mailbox_dir, _, box = folder.rpartition("/inbox/")
    if box in ("cur", "withdrawn"):
        return mailbox_dir, ("unread", "read")  # In the order in which a record moves.
    # A reader in a sandbox cannot move the record, but it leaves a receipt.
    return mailbox_dir, () if fs.exists(receipts.path_of(mailbox_dir, mail.id, "drained")) else ("unread",)


def _recorded_digests(mailbox_dir: str, stages: Iterable[str], name: str) -> Iterator[bytes]:
    for records in _in_each_home(mailbox_dir):
        for stage in stages:
            try:
                yield fs.read(f"{records}/{stage}/{name}", _DIGEST_SIZE)
            except OSError:
                continue  # There is none, or a sandbox hides it. Either way it vouches for nothing.


def checked(path: str, mail: Message) -> Message:
    """A message that was just loaded from this file, with `by_person` set if a record vouches for it.

    It is then made anew from the very bytes that were compared, since the file may be changed at any moment.
    """
    name = mail._name
    if not message.is_own_id(mail.id) or name != f"{mail.id}.md":
        return mail
    mailbox_dir, stages = _place_of(path, mail)
    if not (digests := list(_recorded_digests(mailbox_dir, stages, name))):
        return mail
    data = fs.read(path, message.MAX_SIZE)
    if _digest(mailbox_dir, name, data) not in digests:
        return mail
    persons = message.parse(data, name)
    persons.by_person = True
    return persons


def _move(mailbox_dir: str, name: str, source: str, target: str) -> None:
    for records in _in_each_home(mailbox_dir):
        try:
            if fs.exists(f"{records}/{source}/{name}"):
                fs.make_dirs(f"{records}/{target}")
                fs.move(f"{records}/{source}/{name}", f"{records}/{target}/{name}")
        except OSError:
            continue  # This is a sandbox. The agent's hooks run outside it, and call `catch_up`.


def note_as_read(mailbox_dir: str, name: str) -> None:
    """From here on, this message is not the person's if it comes as new mail again."""
    _move(mailbox_dir, name, "unread", "read")


def note_as_unread(mailbox_dir: str, name: str) -> None:
    """For mail that amq itself puts back, because its reader never got it."""
    _move(mailbox_dir, name, "read", "unread")


def catch_up(mailbox_dir: str) -> None:
    """Note what has been read from inside a sandbox."""
    for records in _in_each_home(mailbox_dir):
        if not os.access(f"{records}/unread", os.R_OK):
            continue
        for name in os.listdir(f"{records}/unread"):
            if fs.exists(f"{mailbox_dir}/inbox/cur/{name}"):
                note_as_read(mailbox_dir, name)
