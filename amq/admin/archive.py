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

    With `whole`, it is all that those agents have read or sent, and nothing else.
    """

    def __init__(self, root: Root, older_than: float, whole: Sequence[str] = ()) -> None:
        root.require()
        self.root = root
        self.read: dict[str, list[str]] = {}  # By handle, the names in `cur` and `withdrawn`.
        self.records: list[str] = []  # Receipts and lease counts.
        self.messages: list[str] = []
        self.attachments: set[str] = set()
        self._cutoff = time.time_ns() - int(older_than * 1e9)
        self._busy: dict[str, set[str]] = {}
        for handle in whole or layout.handles(root.path):
            self._add_whole(handle) if whole else self._add_mailbox(handle)
        if stored := _stored(root.path):
            # Also what nothing refers to any more: purged mail, failed sends, an archive that was cut short.
            old = {d for d in stored if os.lstat(f"{root.path}/{STORE}/{d}").st_mtime_ns < self._cutoff}
            self.attachments = (self.attachments & stored) | _unneeded(root.path, old - self.attachments)
        else:
            self.attachments.clear()

    def _old(self, mailbox_dir: str, box: str) -> Iterator[tuple[str, Message]]:
        mail = boxes.scan(mailbox_dir, box, self.root.ctx.warn)
        return ((path, found) for path, found in mail if (clock.instant(found.created) or 0) < self._cutoff)

    def _busy_in(self, mailbox_dir: str) -> set[str]:
        if mailbox_dir not in self._busy:
            self._busy[mailbox_dir] = {name for box in ("new", "held") for name, _ in boxes.files(mailbox_dir, box)}
        return self._busy[mailbox_dir]

    def _is_settled(self, mail: Correspondence, sent: Message, leaving: set[str]) -> bool:
        """The sender's copy stays while `ask --resume` or `status` may need it."""
        try:
            there = tracking.delivery_root(self.root, sent)
            if any(sent._name in self._busy_in(layout.mailbox(there, handle)) for handle in sent.to):
                return False
            ends = request_store.of_sent(mail, sent)
            is_awaited = sent.header.get("expects_reply") and "forwards" not in sent.header
            if is_awaited and not leaving.issuperset(reply._name for reply in mail.citing(sent.id, RECEIVED)):
                return False
            return all(found.delivery == "done" and not (is_awaited and found.last.is_open) for found in ends)
        except (AmqError, OSError):
            return False

    def _add_mailbox(self, handle: str) -> None:
        root, mailbox_dir = self.root, layout.mailbox(self.root.path, handle)
        skip = len(root.path) + 1
        unread = [found for box in ("new", "held") for _, found in boxes.scan(mailbox_dir, box, lambda _: None)]
        self._busy.pop(mailbox_dir, None)  # What stays must be judged by a listing from just now.
        busy = self._busy_in(mailbox_dir)
        awaited = {ref for found in unread for ref in found.refs}
        mail = Correspondence(root, handle)
        read = [pair for box in ("cur", boxes.WITHDRAWN) for pair in self._old(mailbox_dir, box)]
        leaving = {found._name for _, found in read} - busy - {found.name for found in request_store.owed(mail)}
        # A request that stays must not lose its answer, or it would be open again.
        owed = {found.id for found in mail.mail(RECEIVED) if is_request(found.header) and found._name not in leaving}
        sent = [
            (path, found)
            for path, found in self._old(mailbox_dir, "sent")
            if found.id not in awaited and owed.isdisjoint(found.refs) and self._is_settled(mail, found, leaving)
        ]
        self.messages += [path[skip:] for path, _ in sent]
        asked = {found.id for found in mail.mail(SENT) if is_request(found.header)} - {found.id for _, found in sent}
        for path, found in read:
            if found._name in leaving and asked.isdisjoint(found.refs):
                self._add_read(handle, path, found)

    def _add_whole(self, handle: str) -> None:
        mailbox_dir, warn = layout.mailbox(self.root.path, handle), self.root.ctx.warn
        self.messages += [path[len(self.root.path) + 1 :] for path, _ in boxes.scan(mailbox_dir, "sent", warn)]
        for box in ("cur", boxes.WITHDRAWN):
            for path, found in boxes.scan(mailbox_dir, box, warn):
                self._add_read(handle, path, found)

    def _add_read(self, handle: str, path: str, found: Message) -> None:
        mailbox_dir, skip = layout.mailbox(self.root.path, handle), len(self.root.path) + 1
        self.read.setdefault(handle, []).append(found._name)
        self.messages.append(path[skip:])
        records = [receipts.path_of(mailbox_dir, found.id, stage) for stage in message.RECEIPT_STAGES]
        records.append(attempts.path_of(mailbox_dir, found._name))
        self.records += [r[skip:] for r in records if _is_plain(r)]
        self.attachments.update(entry["sha256"] for entry in found.attachments)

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


def _is_plain(path: str) -> bool:
    return fs.is_dir(os.path.dirname(path)) and stat.S_ISREG(fs.mode_of(path))


def _stored(root: str) -> set[str]:
    if not (layout.real_dir(f"{root}/meta") and layout.real_dir(f"{root}/{STORE}")):
        return set()
    return {name for name in os.listdir(f"{root}/{STORE}") if message.is_digest(name)}


def _cited(path: str) -> set[str]:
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
    digests = set(digests)
    try:
        for handle in layout.handles(root) if digests else ():
            mailbox_dir = layout.mailbox(root, handle)
            if not layout.real_dir(f"{mailbox_dir}/inbox"):
                continue
            with fs.Lock(f"{mailbox_dir}/inbox"):
                for box in ("new", "held"):
                    for _, path in boxes.files(mailbox_dir, box):
                        digests -= _cited(path)
            for box in ("cur", boxes.WITHDRAWN, "dlq/new", "dlq/cur"):
                for _, path in boxes.files(mailbox_dir, box):
                    digests -= _cited(path)
    except PermissionError:
        return set()  # Mail that we cannot read may need any of them.
    return digests


def drop_attachments(root: str, digests: set[str] | None = None) -> None:
    """Remove those of these attachments, or of all, that no mail in the root needs."""
    if digests := _stored(root) if digests is None else digests:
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
    for handle, names in plan.read.items():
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
    drafts: dict[str, str] = {}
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
    fs.end_batch(root.path)
    for target in list(drafts):
        fs.publish(drafts[target], target)
        fs.discard(drafts.pop(target))
