"""Move old, read mail out of a root into a tar file."""

from __future__ import annotations

import itertools
import os
import re
import stat
import time
from collections.abc import Sequence
from dataclasses import dataclass

from amq.admin import keeping, tarball
from amq.base import clock, fs, message, text
from amq.base.errors import AmqError, describe
from amq.base.message import Corrupt, Message
from amq.mail.attachments import STORE
from amq.mail.mailbox import attempts, boxes, receipts, tracking
from amq.queue import layout, text_cache
from amq.queue.roots import Root
from amq.requests import verdict_index

HOME = "meta/archive"


@dataclass(frozen=True)
class Counts:
    """How much an archive holds. `messages` are those that were read, and `bytes` is the size of all its files."""

    messages: int
    sent_copies: int
    attachments: int
    bytes: int


class Plan:
    """What an archive of one root would hold. Paths are relative to the root.

    It holds the read and sent mail that is `older_than` so many seconds, and that no request needs. If the handles
    of agents who are being removed are given as `whole`, it holds all that they have read or sent, and nothing else.
    """

    def __init__(self, root: Root, older_than: float, whole: Sequence[str] = ()) -> None:
        root.require()
        self.root = root
        self.read: dict[str, list[str]] = {}  # By handle, the names in `cur` and `withdrawn`.
        self.names: dict[str, list[str]] = {}  # The same, and the names that their senders know them by.
        self.records: list[str] = []  # Receipts and lease counts.
        self.requests: list[str] = []
        self.other_messages: list[str] = []
        self.attachments: set[str] = set()  # Their digests.
        self.of_reviews: set[str] = set()  # The ids of the verdicts and the patches.
        cutoff = time.time_ns() - int(older_than * 1e9)
        for handle in whole:
            self._add_all_mail(handle)
        if not whole:
            self._add_old_mail(cutoff)
        stored = stored_attachments(root.path)
        self.attachments &= stored
        # Also what nothing refers to any more: purged mail, failed sends, an archive that was cut short.
        old = {digest for digest in stored if os.lstat(f"{root.path}/{STORE}/{digest}").st_mtime_ns < cutoff}
        unreferenced = _unneeded(root.path, old - self.attachments)
        self.attachments_to_keep = self._needed_by_senders(self.attachments | unreferenced)
        self.attachments |= unreferenced - self.attachments_to_keep

    def _relative(self, path: str) -> str:
        return path[len(self.root.path) + 1 :]

    def _needed_by_senders(self, digests: set[str]) -> set[str]:
        """A sender can forward its copy that stays, and the attachments are then taken from the recipient's root."""
        if not digests:
            return set()
        leaving, needed = {*self.requests, *self.other_messages}, set()
        for handle in layout.handles(self.root.path):
            sent = boxes.scan(layout.mailbox(self.root.path, handle), "sent", lambda _: None)  # Reported already.
            needed |= keeping.digests_of(mail for path, mail in sent if self._relative(path) not in leaving)
        for _, cited in keeping.needed_from_elsewhere(self.root, digests - needed):
            needed |= cited
        return needed

    def _add_old_mail(self, cutoff: int) -> None:
        old_mail = keeping.OldMail(self.root, cutoff)
        for handle in layout.handles(self.root.path):
            sent, read = old_mail.that_may_go(handle)
            for path, mail in sent:
                self._add(path, mail)
            for path, mail in read:
                self._add_read(handle, path, mail)

    def _add(self, path: str, mail: Message) -> None:
        (self.requests if mail.is_request else self.other_messages).append(self._relative(path))
        self.attachments |= keeping.digests_of([mail])
        if mail.verdict or mail.has_patch:
            self.of_reviews.add(mail.id)

    def _add_all_mail(self, handle: str) -> None:
        mailbox_dir, warn = layout.mailbox(self.root.path, handle), self.root.ctx.warn
        for path, mail in boxes.scan(mailbox_dir, "sent", warn):
            self._add(path, mail)
        for box in ("cur", boxes.WITHDRAWN):
            for path, mail in boxes.scan(mailbox_dir, box, warn):
                self._add_read(handle, path, mail)

    def _add_read(self, handle: str, path: str, mail: Message) -> None:
        """A received message, with its receipts, its count of leases and its attachments."""
        mailbox_dir = layout.mailbox(self.root.path, handle)
        self.read.setdefault(handle, []).append(mail._name)
        self.names.setdefault(handle, []).extend({mail._name, f"{mail.id}.md"})
        self._add(path, mail)
        records = [receipts.path_of(mailbox_dir, mail.id, stage) for stage in message.RECEIPT_STAGES]
        records.append(attempts.path_of(mailbox_dir, mail._name))
        self.records += [self._relative(record) for record in records if _is_regular_file(record)]

    @property
    def paths(self) -> list[str]:
        """In the order in which they are restored: no message before its attachments, no request before its answer."""
        return [
            *(f"{STORE}/{digest}" for digest in sorted(self.attachments)),
            *self.other_messages,
            *_newest_first(self.requests),
            *dict.fromkeys(self.records),
        ]

    def counts(self) -> Counts:
        read = sum(map(len, self.read.values()))
        size = sum(os.lstat(f"{self.root.path}/{path}").st_size for path in self.paths)
        return Counts(read, len(self.requests) + len(self.other_messages) - read, len(self.attachments), size)


def _newest_first(paths: list[str]) -> list[str]:
    """By name, which begins with the time. A request may itself be the answer to an earlier one."""
    return sorted(paths, key=os.path.basename, reverse=True)


def _is_regular_file(path: str) -> bool:
    """Neither it nor its directory is a symlink."""
    return fs.is_dir(os.path.dirname(path)) and stat.S_ISREG(fs.mode_of(path))


def stored_attachments(root: str) -> set[str]:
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
        digests = stored_attachments(root)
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
    if plan.of_reviews:
        verdict_index.keep_objections(root, plan.of_reviews)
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
    try:
        _remove_archived(plan)
    except (AmqError, OSError) as error:
        raise AmqError(
            f"all the mail is in {file}, but some of it is still in the queue too: {describe(error)}", "partial"
        ) from None
    finally:
        text_cache.forget(root.base)
    return file


def _remove_files(root: Root, paths: Sequence[str], *, sync: bool) -> list[OSError]:
    """One that cannot be removed does not stop the others. Returns the failures."""
    failures = []
    for path in root.ctx.track(paths, "Removing", len(paths), lambda _: 1):
        try:
            fs.remove(f"{root.path}/{path}")
        except OSError as error:
            failures.append(error)
    if sync:
        for directory in {os.path.dirname(path) for path in paths}:
            fs.sync_dir(f"{root.path}/{directory}")
    return failures


def _remove_archived(plan: Plan) -> None:
    root = plan.root
    for handle, names in plan.names.items():  # So that `status` can still say that the mail was read.
        listed = f"{layout.mailbox(root.path, handle)}/{tracking.ARCHIVED}"
        earlier = fs.chunks(listed) if fs.exists(listed) else ()
        fs.replace(listed, itertools.chain(earlier, [b"".join(os.fsencode(name) + b"\n" for name in names)]))
    # Requests go first, and for good, since one that is left without its answer is open again.
    failures = _remove_files(root, _newest_first(plan.requests)[::-1], sync=True)
    mailboxes_with_requests_left = tuple(_mailbox_of(root, str(failure.filename)) for failure in failures)
    rest = [path for path in (*plan.records, *plan.other_messages) if not path.startswith(mailboxes_with_requests_left)]
    # Synced, or a power cut could bring mail back without its attachments.
    failures += _remove_files(root, rest, sync=bool(plan.attachments))
    if failures:
        others = f" (and {text.count(len(failures) - 1, 'other file')})" if failures[1:] else ""
        raise AmqError(describe(failures[0]) + others)
    drop_attachments(root.path, plan.attachments - plan.attachments_to_keep)


def _mailbox_of(root: Root, file: str) -> str:
    """Such as `agents/bob/`, for a file anywhere in bob's mailbox."""
    handle = file.removeprefix(f"{root.path}/agents/").partition("/")[0]
    return f"agents/{handle}/"
