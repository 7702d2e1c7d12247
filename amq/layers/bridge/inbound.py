"""Let in the mail of a linked project, exactly once.

The record notes the intent, the mailbox gets the message, the record notes that, and only then is it confirmed.
After a crash between the two notes, the mailbox itself says whether the message got there.
"""

from __future__ import annotations

import asyncio
import hashlib
import re
import shutil
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import amq
from amq import layer
from amq.layers.bridge import objects
from amq.layers.bridge.envelope import Answer, Mail, News, Refused
from amq.layers.bridge.journal import Journal
from amq.layers.bridge.progress import Progress
from amq.layers.bridge.record import PENDING, Record

_SESSION = re.compile(r"[a-z0-9_-]{0,255}")
_HANDLE = re.compile(r"[a-z0-9_][a-z0-9_-]{0,254}")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_TAKEN = "other mail in that mailbox has its id"


def _check_listing(mail: Mail) -> None:
    if not (_SESSION.fullmatch(mail.session) and _HANDLE.fullmatch(mail.handle) and _DIGEST.fullmatch(mail.sha256)):
        raise Refused("it is not addressed to a mailbox")
    if not mail.id.isprintable() or mail.id != mail.id.strip() or len(mail.id.encode()) > 128:
        raise Refused("its id is over 128 bytes, padded with spaces, or not printable")
    if mail.size > objects.MAX_MESSAGE:
        raise Refused("it is over the limit of 10 MiB")


def _check_header(project: str, mail: Mail, data: bytes) -> dict[str, Any]:
    """The bytes are delivered as they are, so they must themselves say truly where they come from."""
    header = layer.header_of(data)
    if hashlib.sha256(data).hexdigest() != mail.sha256 or header.get("id") != mail.id:
        raise Refused("it is not a valid message, or its file is not named by its id")
    if header["to"] != [mail.handle]:
        raise Refused(f"it is not addressed to {mail.handle} alone")
    sender, at, session = header.get("reply_to", "").partition("@")
    honest = header.get("from_project") == project == header.get("reply_project") and sender == header["from"]
    if not (honest and _HANDLE.fullmatch(sender) and _SESSION.fullmatch(session) and bool(at) == bool(session)):
        raise Refused(f'its header does not give "{project}" and its own sender as its origin')
    if forwarder := str(header.get("forwarded_by") or ""):
        # 1.1.0 gives only a handle. Its `to_project` then keeps readers from taking that for a local one.
        is_theirs = forwarder.partition("@")[2] == project if "@" in forwarder else header.get("to_project")
        if not is_theirs:
            raise Refused(f'its header says that it was forwarded by someone outside "{project}"')
    return header


class Inbound:
    def __init__(self, queue: layer.Queue, project: str, record: Record, progress: Progress, journal: Journal) -> None:
        self._queue, self._project, self._stand_in = queue, project, queue.stand_in(project)
        self._record, self._progress, self._journal = record, progress, journal
        self.new_senders = False  # Whether the stand-in has gained mailboxes.
        self.senders: set[str] = set()  # Return addresses that are known to work.

    def _answer(self, mail: Mail, error: Refused | amq.AmqError | None = None) -> Answer:
        if isinstance(error, Refused):
            self._journal.refuse(self._project, str(error))
        elif error:
            self._journal.say(f"mail from {self._project} waits: {error}")
        verdict = "refused" if isinstance(error, Refused) else "later" if error else "stored"
        return Answer(
            mail.session[:255], mail.handle[:255], mail.id[:255], mail.sha256[:64], verdict, str(error or "")[:500]
        )

    def _is_repeat(self, mail: Mail) -> bool:
        _check_listing(mail)
        if not (known := self._record.find(mail)):
            return False
        if known[:2] != (self._project, mail.sha256):
            raise Refused(_TAKEN)
        if known[2] != PENDING:
            return True
        try:
            place = self._progress.place(mail.session)
        except amq.NotFoundError:
            return False
        if place.states(mail.handle, [mail.id])[mail.id]["state"] == "missing":
            return False
        place.deliver(mail.handle, {})  # The try that delivered it may have died before its sync.
        self._stored([mail])
        return True

    def _admit(self, mail: Mail, data: bytes) -> dict[str, Any]:
        header = _check_header(self._project, mail, data)
        if mail.objects != objects.count(mail.size, mail.inline, objects.attachments(header)):
            raise Refused("its attachments did not come with it")
        if header["reply_to"] not in self.senders:  # Mail from a new session can outrun the news of it.
            try:
                self._stand_in.add(header["reply_to"].partition("@")[2], header["from"])
            except amq.UsageError as error:
                raise Refused(str(error)) from None
            self.senders.add(header["reply_to"])
            self.new_senders = True
        return header

    def _stored(self, batch: Sequence[Mail]) -> None:
        self._record.tell([News(*mail[:3], "queued", {}) for mail in batch])
        self._progress.follow(self._project, batch)
        self._journal.counts["received"] += len(batch)

    async def _store(self, batch: dict[Mail, bytes], files: Sequence[str] = ()) -> list[Answer]:
        """Mail for one mailbox."""
        session, handle = next(iter(batch))[:2]
        by_id = {mail.id: data for mail, data in batch.items()}
        try:
            try:
                place = self._progress.place(session)
                self._record.begin(self._project, list(batch))
                if files:
                    taken = await asyncio.to_thread(place.deliver, handle, by_id, files)
                else:
                    taken = place.deliver(handle, by_id)
            except amq.NotFoundError:
                self._record.forget(list(batch))
                where = f' in session "{session}"' if session else ""
                raise Refused(f'there is no mailbox "{handle}"{where}') from None
            self._record.forget([mail for mail in batch if mail.id in taken])
            self._stored([mail for mail in batch if mail.id not in taken])
        except (Refused, amq.AmqError) as error:
            return [self._answer(mail, error) for mail in batch]
        return [self._answer(mail, Refused(_TAKEN) if mail.id in taken else None) for mail in batch]

    async def take(self, letters: Sequence[tuple[Mail, bytes]]) -> list[Answer]:
        """Mail that is wholly in its envelope."""
        answers = []
        by_mailbox: dict[tuple[str, str], dict[Mail, bytes]] = defaultdict(dict)
        for mail, data in {letter[0][:3]: letter for letter in letters}.values():
            try:
                if self._is_repeat(mail):
                    answers.append(self._answer(mail))
                else:
                    self._admit(mail, data)
                    by_mailbox[mail[:2]][mail] = data
            except (Refused, amq.AmqError) as error:
                answers.append(self._answer(mail, error))
        for batch in by_mailbox.values():
            answers += await self._store(batch)
        return answers

    async def fetch(self, transfer: objects.Transfer, mail: Mail, data: bytes, spool: str) -> Answer:
        """A message that has parts in the object store, or attachments. What has come of those waits in `spool`."""
        resumable = False
        try:
            if self._is_repeat(mail):
                answer = self._answer(mail)
            else:
                files = []
                data = data if mail.inline else await transfer.download(mail.size, mail.sha256)
                for digest, size in objects.attachments(self._admit(mail, data)).items():
                    files.append(f"{spool}/{digest}")
                    await transfer.download(size, digest, files[-1])
                [answer] = await self._store({mail: data}, files)
        except (Refused, amq.AmqError) as error:
            answer = self._answer(mail, error)
            resumable = isinstance(error, amq.AmqError) and error.code in ("server_unavailable", "object_lost")
        if not resumable:
            shutil.rmtree(spool, ignore_errors=True)
        if answer.verdict != "later":
            await transfer.delete()
        return answer
