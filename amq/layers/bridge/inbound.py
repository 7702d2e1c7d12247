"""Let in the mail of a linked project, exactly once.

A message is first recorded as pending, then delivered, then recorded as delivered, and only then confirmed to its
sender. If a crash leaves it pending, the mailbox itself shows whether it got there.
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
from amq.layers.bridge.envelope import Answer, Incoming, Mail, MailboxId, News, Refused
from amq.layers.bridge.journal import Journal
from amq.layers.bridge.progress import ProgressTracker
from amq.layers.bridge.record import PENDING, MailRecord

_SESSION = re.compile(r"[a-z0-9_-]{0,255}")
_HANDLE = re.compile(r"[a-z0-9_][a-z0-9_-]{0,254}")
_DIGEST = re.compile(r"[0-9a-f]{64}")
_ID_IS_TAKEN = "other mail in that mailbox has its id"


def _check_listing(mail: Mail) -> None:
    if not (_SESSION.fullmatch(mail.session) and _HANDLE.fullmatch(mail.handle) and _DIGEST.fullmatch(mail.sha256)):
        raise Refused("it is not addressed to a mailbox")
    if not mail.id.isprintable() or mail.id != mail.id.strip() or len(mail.id.encode()) > 128:
        raise Refused("its id is over 128 bytes, padded with spaces, or not printable")
    if mail.size > objects.MAX_MESSAGE:
        raise Refused("it is over the limit of 10 MiB")


def _check_header(project: str, mail: Mail, data: bytes) -> dict[str, Any]:
    """Returns the header. A message is delivered unchanged, so its own header must name the project that signed it."""
    header = layer.header_of(data)
    if hashlib.sha256(data).hexdigest() != mail.sha256 or header.get("id") != mail.id:
        raise Refused("it is not a valid message, or its file is not named by its id")
    if header["to"] != [mail.handle]:
        raise Refused(f"it is not addressed to {mail.handle} alone")
    sender, at, session = header.get("reply_to", "").partition("@")
    names_its_origin = header.get("from_project") == project == header.get("reply_project") and sender == header["from"]
    has_return_address = _HANDLE.fullmatch(sender) and _SESSION.fullmatch(session) and bool(at) == bool(session)
    if not (names_its_origin and has_return_address):
        raise Refused(f'its header does not give "{project}" and its own sender as its origin')
    if forwarder := str(header.get("forwarded_by") or ""):
        # A forward by amq 1.1.0 has only a handle here. Its `to_project` keeps readers from taking that for ours.
        is_theirs = forwarder.partition("@")[2] == project if "@" in forwarder else header.get("to_project")
        if not is_theirs:
            raise Refused(f'its header says that it was forwarded by someone outside "{project}"')
    return header


class Inbound:
    def __init__(
        self, queue: layer.Queue, project: str, record: MailRecord, progress: ProgressTracker, journal: Journal
    ) -> None:
        self._project = project
        self._stand_in = queue.stand_in(project)
        self._record = record
        self._progress = progress
        self._journal = journal
        self.known_senders: set[str] = set()  # Return addresses that have a mailbox in the stand-in.
        self.has_added_mailboxes = False

    def _answer(self, mail: Mail, error: Refused | amq.AmqError | None = None) -> Answer:
        """The answer for the sender. An error is also reported here."""
        verdict = "stored"
        if isinstance(error, Refused):
            verdict = "refused"
            self._journal.note_refusal(self._project, str(error))
        elif error:
            verdict = "later"
            self._journal.warn(f"mail from {self._project} waits: {error}")
        # The fields may be any length that the sender chose, and the answer must fit in an envelope.
        reason = str(error or "")[:500]
        return Answer(mail.session[:255], mail.handle[:255], mail.id[:255], mail.sha256[:64], verdict, reason)

    def _is_repeat(self, mail: Mail) -> bool:
        """Whether this message has been delivered before. Raises Refused if another one with its id has."""
        _check_listing(mail)
        known = self._record.find(mail)
        if known is None:
            return False
        if (known.project, known.sha256) != (self._project, mail.sha256):
            raise Refused(_ID_IS_TAKEN)
        if known.noted_state != PENDING:
            return True
        try:
            root = self._progress.root_of(mail.session)
        except amq.NotFoundError:
            return False  # Delivery will fail in the same way, and refuse it.
        if root.states(mail.handle, [mail.id])[mail.id]["state"] == "missing":
            return False
        root.deliver(mail.handle, {})  # This only syncs the inbox. The earlier try may have died before doing so.
        self._note_delivered([mail])
        return True

    def _admit(self, mail: Mail, data: bytes) -> dict[str, Any]:
        """Check a message, see to it that it can be replied to, and return its header."""
        header = _check_header(self._project, mail, data)
        if mail.objects != objects.count(mail.size, mail.inline, objects.attachments(header)):
            raise Refused("its attachments did not come with it")
        if header["reply_to"] not in self.known_senders:  # Mail from a new session can come before the census does.
            try:
                self._stand_in.add(header["reply_to"].partition("@")[2], header["from"])
            except amq.UsageError as error:
                raise Refused(str(error)) from None
            self.known_senders.add(header["reply_to"])
            self.has_added_mailboxes = True
        return header

    def _note_delivered(self, batch: Sequence[Mail]) -> None:
        self._record.set_noted([News(mail.session, mail.handle, mail.id, "queued", {}) for mail in batch])
        self._progress.follow(self._project, batch)
        self._journal.counts.received += len(batch)

    async def _deliver(self, mailbox: MailboxId, batch: Sequence[Incoming], files: Sequence[str]) -> list[str]:
        """Record the mail as pending and deliver it. Returns the ids that other mail in the mailbox has taken."""
        listed = [mail for mail, _ in batch]
        by_id = {mail.id: data for mail, data in batch}
        try:
            root = self._progress.root_of(mailbox.session)
            self._record.add_pending(self._project, listed)
            if files:  # Copying those can take long.
                return await asyncio.to_thread(root.deliver, mailbox.handle, by_id, files)
            return root.deliver(mailbox.handle, by_id)
        except amq.NotFoundError:
            self._record.remove(listed)
            where = f' in session "{mailbox.session}"' if mailbox.session else ""
            raise Refused(f'there is no mailbox "{mailbox.handle}"{where}') from None

    async def _store(self, mailbox: MailboxId, batch: Sequence[Incoming], files: Sequence[str] = ()) -> list[Answer]:
        try:
            taken_ids = await self._deliver(mailbox, batch, files)
            self._record.remove([mail for mail, _ in batch if mail.id in taken_ids])
            self._note_delivered([mail for mail, _ in batch if mail.id not in taken_ids])
        except (Refused, amq.AmqError) as error:
            return [self._answer(mail, error) for mail, _ in batch]
        return [self._answer(mail, Refused(_ID_IS_TAKEN) if mail.id in taken_ids else None) for mail, _ in batch]

    async def take(self, batch: Sequence[Incoming]) -> list[Answer]:
        """Deliver mail that is wholly in its envelope."""
        answers = []
        by_mailbox: dict[MailboxId, list[Incoming]] = defaultdict(list)
        without_doubles = {incoming.mail.key: incoming for incoming in batch}
        for incoming in without_doubles.values():
            mail = incoming.mail
            try:
                if self._is_repeat(mail):
                    answers.append(self._answer(mail))
                else:
                    self._admit(mail, incoming.data)
                    by_mailbox[mail.mailbox].append(incoming)
            except (Refused, amq.AmqError) as error:
                answers.append(self._answer(mail, error))
        for mailbox, its_mail in by_mailbox.items():
            answers += await self._store(mailbox, its_mail)
        return answers

    async def download(self, transfer: objects.Transfer, incoming: Incoming, spool: str) -> Answer:
        """Deliver a message that is large or has attachments. Those are kept in `spool` while they come."""
        mail, data = incoming
        can_resume = False
        try:
            if self._is_repeat(mail):
                answer = self._answer(mail)
            else:
                if not mail.inline:
                    data = await transfer.download(mail.size, mail.sha256)
                files = []
                for digest, size in objects.attachments(self._admit(mail, data)).items():
                    path = f"{spool}/{digest}"
                    await transfer.download(size, digest, path)
                    files.append(path)
                [answer] = await self._store(mail.mailbox, [Incoming(mail, data)], files)
        except (Refused, amq.AmqError) as error:
            answer = self._answer(mail, error)
            can_resume = isinstance(error, amq.AmqError) and error.code in ("server_unavailable", "object_lost")
        if not can_resume:
            shutil.rmtree(spool, ignore_errors=True)  # There may be none. Any that is left is deleted after a week.
        if answer.verdict != "later":
            await transfer.delete()
        return answer
