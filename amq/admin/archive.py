"""Move old, read mail out of a root into a tar file, and back."""

from __future__ import annotations

import itertools
import os
import re
import stat
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from amq.admin import tarball
from amq.base import clock, fs, message
from amq.base.errors import AmqError, NotFoundError
from amq.base.message import Corrupt, Message, is_request
from amq.mail.attachments import STORE
from amq.mail.mailbox import attempts, boxes, receipts, tracking
from amq.queue import layout, text_cache
from amq.queue.roots import Root
from amq.requests import store as request_store
from amq.requests.correspondence import RECEIVED, SENT, Correspondence

HOME = "meta/archive"
_BATCH = 256  # Files restored for each flush of the drive.


@dataclass(frozen=True)
class Counts:
    """How much an archive holds. `messages` are those that were read, and `bytes` is the size of all its files."""

    messages: int
    sent_copies: int
    attachments: int
    bytes: int


@dataclass
class Restored:
    """Numbers of files."""

    restored: int = 0
    already_present: int = 0


class Plan:
    """What an archive of one root would hold. Paths are relative to the root.

    It holds the read and sent mail that is `older_than` so many seconds, and that no open request needs. If the handles
    of agents who are being removed are given as `whole`, it holds all that they have read or sent, and nothing else.
    """

    def __init__(self, root: Root, older_than: float, whole: Sequence[str] = ()) -> None:
        root.require()
        self.root = root
        self.read: dict[str, list[str]] = {}  # By handle, the names in `cur` and `withdrawn`.
        self.records: list[str] = []  # Receipts and lease counts.
        self.messages: list[str] = []
        self.attachments: set[str] = set()  # Their digests.
        self._cutoff = time.time_ns() - int(older_than * 1e9)
        self._unread: dict[str, set[str]] = {}  # By mailbox, the names in `new` and `held`.
        if whole:
            for handle in whole:
                self._add_all_mail(handle)
        else:
            for handle in layout.handles(root.path):
                self._add_old_mail(handle)
        stored = _stored_attachments(root.path)
        self.attachments &= stored
        # Also what nothing refers to any more: purged mail, failed sends, an archive that was cut short.
        old = {digest for digest in stored if os.lstat(f"{root.path}/{STORE}/{digest}").st_mtime_ns < self._cutoff}
        self.attachments |= _unneeded(root.path, old - self.attachments)

    def _relative(self, path: str) -> str:
        return path[len(self.root.path) + 1 :]

    def _old_mail(self, mailbox_dir: str, box: str) -> Iterator[tuple[str, Message]]:
        for path, mail in boxes.scan(mailbox_dir, box, self.root.ctx.warn):
            if (clock.instant(mail.created) or 0) < self._cutoff:
                yield path, mail

    def _unread_names(self, mailbox_dir: str) -> set[str]:
        if mailbox_dir not in self._unread:
            self._unread[mailbox_dir] = {name for box in ("new", "held") for name, _ in boxes.files(mailbox_dir, box)}
        return self._unread[mailbox_dir]

    def _is_settled(self, history: Correspondence, sent: Message, leaving: set[str]) -> bool:
        """Whether the sender's copy may go. It stays while `ask --resume` or `status` may need it.

        `leaving` are the names of the received mail that may go too.
        """
        try:
            delivered_to = tracking.delivery_roots(self.root, sent)
            if any(sent._name in self._unread_names(layout.mailbox(delivered_to[to], to)) for to in sent.to):
                return False
            copies = request_store.of_sent(history, sent)
            is_awaited = sent.header.get("expects_reply") and "forwards" not in sent.header
            if is_awaited and not leaving.issuperset(reply._name for reply in history.citing(sent.id, RECEIVED)):
                return False
            return all(copy.delivery == "done" and not (is_awaited and copy.last.is_open) for copy in copies)
        except (AmqError, OSError):
            return False  # A recipient is out of reach. Keeping the copy is always safe.

    def _add_old_mail(self, handle: str) -> None:
        mailbox_dir = layout.mailbox(self.root.path, handle)
        # Unread mail stays whatever state it is in, so a corrupt file there needs no warning.
        unread = [mail for box in ("new", "held") for _, mail in boxes.scan(mailbox_dir, box, lambda _: None)]
        self._unread.pop(mailbox_dir, None)  # What stays must be judged by a listing from just now.
        unread_names = self._unread_names(mailbox_dir)
        cited_by_unread = {ref for mail in unread for ref in mail.refs}
        history = Correspondence(self.root, handle)
        old_read = [pair for box in ("cur", boxes.WITHDRAWN) for pair in self._old_mail(mailbox_dir, box)]
        owed = {request.name for request in request_store.owed(history)}
        leaving = {mail._name for _, mail in old_read} - unread_names - owed

        # A request that stays must not lose its answer, or it would be open again. That holds in both directions.
        received_staying = {
            mail.id for mail in history.mail(RECEIVED) if is_request(mail.header) and mail._name not in leaving
        }
        sent_leaving = set()
        for path, mail in self._old_mail(mailbox_dir, "sent"):
            is_needed = mail.id in cited_by_unread or not received_staying.isdisjoint(mail.refs)
            if not is_needed and self._is_settled(history, mail, leaving):
                self.messages.append(self._relative(path))
                sent_leaving.add(mail.id)
        sent_staying = {mail.id for mail in history.mail(SENT) if is_request(mail.header)} - sent_leaving
        for path, mail in old_read:
            if mail._name in leaving and sent_staying.isdisjoint(mail.refs):
                self._add_read(handle, path, mail)

    def _add_all_mail(self, handle: str) -> None:
        mailbox_dir, warn = layout.mailbox(self.root.path, handle), self.root.ctx.warn
        self.messages += [self._relative(path) for path, _ in boxes.scan(mailbox_dir, "sent", warn)]
        for box in ("cur", boxes.WITHDRAWN):
            for path, mail in boxes.scan(mailbox_dir, box, warn):
                self._add_read(handle, path, mail)

    def _add_read(self, handle: str, path: str, mail: Message) -> None:
        """A received message, with its receipts, its count of leases and its attachments."""
        mailbox_dir = layout.mailbox(self.root.path, handle)
        self.read.setdefault(handle, []).append(mail._name)
        self.messages.append(self._relative(path))
        records = [receipts.path_of(mailbox_dir, mail.id, stage) for stage in message.RECEIPT_STAGES]
        records.append(attempts.path_of(mailbox_dir, mail._name))
        self.records += [self._relative(record) for record in records if _is_regular_file(record)]
        self.attachments.update(entry["sha256"] for entry in mail.attachments)

    @property
    def paths(self) -> list[str]:
        """Attachments come first, so that a restored message never lacks one."""
        return [
            *(f"{STORE}/{digest}" for digest in sorted(self.attachments)),
            *self.messages,
            *dict.fromkeys(self.records),
        ]

    def counts(self) -> Counts:
        read = sum(map(len, self.read.values()))
        size = sum(os.lstat(f"{self.root.path}/{path}").st_size for path in self.paths)
        return Counts(read, len(self.messages) - read, len(self.attachments), size)


def _is_regular_file(path: str) -> bool:
    """Neither it nor its directory is a symlink."""
    return fs.is_dir(os.path.dirname(path)) and stat.S_ISREG(fs.mode_of(path))


def _stored_attachments(root: str) -> set[str]:
    if not (layout.real_dir(f"{root}/meta") and layout.real_dir(f"{root}/{STORE}")):
        return set()
    return {name for name in os.listdir(f"{root}/{STORE}") if message.is_digest(name)}


def _attachments_cited_by(path: str) -> set[str]:
    """Every digest near the top of a file, so that corrupt mail and envelopes keep their attachments too."""
    try:
        try:
            return {entry["sha256"] for entry in message.load(path, "", body=False).attachments}
        except Corrupt:
            head = fs.read(path, 2**62, first=2 * message.MAX_HEADER)
            return {digest.decode() for digest in re.findall(rb"[0-9a-f]{64}", head)}
    except FileNotFoundError:
        return set()  # It has moved on to a box that we have yet to read.


def _unneeded(root: str, digests: set[str]) -> set[str]:
    """Those of these attachments that no received mail in the root has."""
    if not digests:
        return set()
    digests = set(digests)
    try:
        for handle in layout.handles(root):
            mailbox_dir = layout.mailbox(root, handle)
            if not layout.real_dir(f"{mailbox_dir}/inbox"):
                continue
            with fs.Lock(f"{mailbox_dir}/inbox"):  # Or mail could slip back from `held` to `new` unseen.
                for box in ("new", "held"):
                    for _, path in boxes.files(mailbox_dir, box):
                        digests -= _attachments_cited_by(path)
            for box in ("cur", boxes.WITHDRAWN, "dlq/new", "dlq/cur"):
                for _, path in boxes.files(mailbox_dir, box):
                    digests -= _attachments_cited_by(path)
    except PermissionError:
        return set()  # Mail that we cannot read may need any of them.
    return digests


def drop_attachments(root: str, digests: set[str] | None = None) -> None:
    """Remove those of these attachments, or of all, that no mail in the root needs."""
    if digests is None:
        digests = _stored_attachments(root)
    if digests:
        with fs.Lock(f"{root}/{STORE}", patience=fs.LONG_PATIENCE):  # Sends may be storing attachments.
            for digest in _unneeded(root, digests):
                fs.remove(f"{root}/{STORE}/{digest}")


def lock(root: Root) -> fs.Lock:
    """Held from planning to the end, so that two archives do not plan the same mail."""
    root.require()
    try:
        return fs.Lock(os.path.realpath(root.path), wait=False)
    except BlockingIOError:
        raise AmqError(f"another archive or restore is running in {root.path}; wait for it to end") from None


def store(plan: Plan) -> str:
    """Write the tar file, read it back, and only then remove the mail. Returns the file's path."""
    root, paths = plan.root, plan.paths
    home = layout.make_box(root.path, HOME)
    file = f"{home}/mail-{clock.whole_stamp().replace(':', '-')}-{os.urandom(4).hex()}.tar"
    draft = fs.draft_name(home, "archive")
    total = plan.counts().bytes + 768 * len(paths)  # Tar adds a header to each file, and pads it.
    fs.create(draft, root.ctx.track(tarball.pack(root.path, root.session, paths), "Archiving", total))
    try:
        stored = tarball.members(root.ctx, draft, root.session, "Verifying")
        for wanted, (path, content) in zip(paths, stored, strict=True):
            if path != wanted or not tarball.same_content(content, f"{root.path}/{path}"):
                raise AmqError(f"{wanted} reads back wrongly from the archive, so nothing was removed; check the disk")
        fs.publish(draft, file)
        fs.sync_dir(home)
    finally:
        fs.discard(draft)
    for handle, names in plan.read.items():  # So that `status` can still say that the mail was read.
        listed = f"{layout.mailbox(root.path, handle)}/{tracking.ARCHIVED}"
        earlier = fs.chunks(listed) if fs.exists(listed) else ()
        fs.replace(listed, itertools.chain(earlier, [b"".join(os.fsencode(name) + b"\n" for name in names)]))
    for path in root.ctx.track([*plan.records, *plan.messages], "Removing", len(paths), lambda _: 1):
        fs.remove(f"{root.path}/{path}")
    if plan.attachments:
        for directory in {os.path.dirname(path) for path in plan.messages}:
            fs.sync_dir(f"{root.path}/{directory}")  # Or a power cut could bring mail back without its files.
        drop_attachments(root.path, plan.attachments)
    text_cache.forget(root.base)
    return file


def restore(root: Root, file: str) -> Restored:
    """Put an archive's files back. Nothing is written unless all of it can be, and nothing is replaced."""
    if not os.path.isfile(file):
        raise NotFoundError(f"{file} is not a file; archives are in {root.path}/{HOME}")
    for path, content in tarball.members(root.ctx, file, root.session, "Checking"):
        target = f"{root.path}/{path}"
        # A receipt that has been written again since is as good as the old one.
        if fs.exists(target) and not path.endswith(".json") and not tarball.same_content(content, target):
            raise AmqError(f"{target} differs from its copy in the archive, so nothing was restored; move it away")
    counts = Restored()
    directories = set()
    drafts: dict[str, str] = {}  # By the path that each is to have.
    with fs.Lock(layout.make_box(root.path, STORE), patience=fs.LONG_PATIENCE, shared=True):
        try:
            for path, content in tarball.members(root.ctx, file, root.session, "Restoring"):
                directories.add(directory := layout.make_box(root.path, os.path.dirname(path)))
                if (target := f"{root.path}/{path}") in drafts or fs.exists(target):
                    counts.already_present += 1
                    continue
                drafts[target] = fs.draft_name(directory, "restored")
                fs.create(drafts[target], tarball.blocks(content), batch=True)
                counts.restored += 1
                if len(drafts) == _BATCH:
                    _publish(root, drafts)
            _publish(root, drafts)
        finally:
            for draft in drafts.values():
                fs.discard(draft)
    for directory in directories:
        fs.sync_dir(directory, batch=True)
    fs.end_batch(root.path)
    return counts


def _publish(root: Root, drafts: dict[str, str]) -> None:
    """Make the drafts durable, give each its name, and empty `drafts`."""
    fs.end_batch(root.path)
    for target in list(drafts):
        fs.publish(drafts[target], target)
        fs.discard(drafts.pop(target))
