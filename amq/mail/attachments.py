"""Files that travel beside a message. A root stores each once, under its SHA-256."""

from __future__ import annotations

import hashlib
import os

from amq.base import codec, fs, message
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.mail.mailbox import attachment_names
from amq.queue import config, layout
from amq.queue.context import Context, current_directory

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from amq.base.codec import Json
    from amq.base.message import Message

MAX_SIZE = message.MAX_ATTACHMENT
STORE = "meta/attachments"
HEADER = "/header"  # Asked for in place of an attachment, whose name never has a slash.
_ALTERED = "it has been altered since it was sent; ask for it again"


def _too_large(path: str) -> AmqError:
    return UsageError(f"{path} is over the limit of 1 GiB for an attachment; send its path instead", "too_large")


def _copy(ctx: Context, source: str, draft: str, name: str, size: int, *, follow: bool = False) -> tuple[int, str]:
    """Stream a file into a synced draft. Returns its size and digest."""
    digest, copied = hashlib.sha256(), 0

    def chunks() -> Iterator[bytes]:
        nonlocal copied
        for chunk in ctx.track(fs.chunks(source, follow=follow), name, size):
            digest.update(chunk)
            copied += len(chunk)
            if copied > MAX_SIZE:
                raise _too_large(source)
            yield chunk

    fs.create(draft, chunks())
    return copied, digest.hexdigest()


def check(paths: Sequence[str]) -> dict[str, tuple[str, int]]:
    """By name, each file's path and size."""
    files = []
    for path in dict.fromkeys(config.absolute(typed, current_directory()) for typed in paths):
        try:
            fd, size = fs.open_regular(path, follow=True)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise AmqError(
                f"cannot attach {path} ({reason}); name a readable file, or pack a folder with tar"
            ) from None
        os.close(fd)
        if size > MAX_SIZE:
            raise _too_large(path)
        files.append((path, size))
    names = attachment_names.distinct([codec.well_formed(os.path.basename(path)) for path, _ in files])
    return dict(zip(names, files, strict=True))


class Parcel:
    """Attachments on their way into a root. While it is open, `archive` removes none there.

    The files in `paths` travel under their own names, and those in `named` under the names that it gives.
    """

    def __init__(self, ctx: Context, root: str, paths: Sequence[str], named: dict[str, str] | None = None) -> None:
        files = list(check(paths).items())
        for name, path in (named or {}).items():
            files.append((name, (path, os.stat(path).st_size)))
        names = [name for name, _ in files]
        if paths and named:  # Each of the two has distinct names by itself.
            names = attachment_names.distinct(names)
        self._ctx = ctx
        self._files = dict(zip(names, (file for _, file in files), strict=True))
        self._store = layout.make_box(root, STORE)
        self._drafts: dict[str, str] = {}  # By path, the digest of each staged copy.

    def __enter__(self) -> Parcel:
        self._lock = fs.Lock(self._store, patience=fs.LONG_PATIENCE, shared=True)
        return self

    def __exit__(self, *_: object) -> None:
        for draft in self._drafts:
            fs.discard(draft)
        self._lock.release()

    def stage(self) -> list[Json]:
        """Copy the files in, unseen. Returns their entries for the header."""
        entries = []
        for name, (path, size) in self._files.items():
            draft = fs.draft_name(self._store, "attachment")
            size, self._drafts[draft] = _copy(self._ctx, path, draft, name, size, follow=True)
            entries.append({"name": name, "size": size, "sha256": self._drafts[draft]})
        return entries

    def commit(self) -> None:
        for draft, digest in self._drafts.items():
            fs.move(draft, f"{self._store}/{digest}")  # A namesake has the same bytes, or needs replacing.
        fs.sync_dir(self._store)


def _safe_name(entry: Json) -> str:
    return attachment_names.safe(str(entry["name"]), str(entry["sha256"]))


def _stored(root: str, entry: Json) -> str:
    source = f"{root}/{STORE}/{entry['sha256']}"
    if not (layout.real_dir(f"{root}/meta") and layout.real_dir(f"{root}/{STORE}") and fs.exists(source)):
        if layout.is_stand_in(root):
            raise AmqError("it has gone to another host, which alone keeps it; use the file that you sent")
        raise AmqError("it is missing from the queue; ask for it again, or use `amq archive restore`")
    return source


def root_with_files(mail: Message, roots: Sequence[str]) -> str:
    """The first of these roots that has the message's attachments, or else the last. A sender's own may have none."""
    for root in roots:
        if all(fs.exists(f"{root}/{STORE}/{entry['sha256']}") for entry in mail.attachments):
            return root
    return roots[-1]


def verified(root: str, entry: Json) -> tuple[str, str]:
    """A name that is safe to save it under, and the path of its checked bytes."""
    digest = hashlib.sha256()
    for chunk in fs.chunks(source := _stored(root, entry)):
        digest.update(chunk)
    if (os.lstat(source).st_size, digest.hexdigest()) != (entry["size"], entry["sha256"]):
        raise AmqError(_ALTERED)
    return _safe_name(entry), source


def _publish(draft: str, directory: str, name: str) -> str:
    """Give the draft this name or, if other content has that, the first free numbered one. Returns its path."""
    target, number = f"{directory}/{name}", 1
    while True:
        try:
            fs.publish(draft, target)
            return target
        except FileExistsError:
            if fs.same_bytes(draft, target):
                return target  # It has been saved before.
        number += 1
        target = f"{directory}/{attachment_names.numbered(name, number)}"


def _save_one(ctx: Context, root: str, entry: Json, directory: str, name: str) -> str:
    source, draft = _stored(root, entry), fs.draft_name(directory, "attachment")
    try:
        if _copy(ctx, source, draft, entry["name"], entry["size"]) != (entry["size"], entry["sha256"]):
            raise AmqError(_ALTERED)
        target = _publish(draft, directory, name)
        fs.sync_dir(directory)
    finally:
        fs.discard(draft)
    return target


def save(ctx: Context, root: str, mail: Message, directory: str) -> tuple[list[str], AmqError | None]:
    """Copy a message's attachments out of a root, checked. Returns their paths, and an error for any that failed."""
    directory = config.absolute(directory, current_directory())
    if os.path.lexists(directory) and not os.path.isdir(directory):
        return [], AmqError(f"{directory} is not a directory; name one to save into", "bad_attachment")
    entries = mail.attachments
    saved, problems = [], []
    if (listed := mail.header.get("attachments")) and listed != entries:
        problems.append("the header has a malformed attachment entry; ask for the message again")
    for entry, name in zip(entries, attachment_names.distinct([*map(_safe_name, entries)]), strict=True):
        try:
            fs.make_dirs(directory)
            saved.append(_save_one(ctx, root, entry, directory, name))
        except (OSError, AmqError) as error:
            problems.append(f'attachment "{entry["name"]}" was not saved: {describe(error)}')
    return saved, AmqError("; ".join(problems), "bad_attachment") if problems else None


def read_part(root: str, mail: Message, name: str, offset: int, length: int) -> tuple[bytes, int]:
    """Some checked bytes of an attachment, and its whole size. A patch, or an only attachment, needs no name."""
    if name == HEADER:
        header = codec.dumps(mail.header, indent=False)
        return header[offset : offset + length], len(header)
    entries = mail.attachments
    means_the_first = not name and (len(entries) == 1 or message.patch_facts(mail.header))
    named = entries if means_the_first else [entry for entry in entries if entry["name"] == name]
    if not named:
        id, names = message.short(mail.id), ", ".join(entry["name"] for entry in entries)
        raise NotFoundError(f"name one of the attachments of {id}: {names}" if names else f"{id} has no attachments")
    _, path = verified(root, named[0])
    size = named[0]["size"]
    return next(fs.chunks(path, start=min(offset, size)), b"")[:length], size
