"""Find the replies to one message without reading the rest of a mailbox.

A reply's id and time say nothing of where to look: its writer's clock may be hours behind. So each box has an index of
what its mail cites. The index only names candidates, whose headers are then read. It lasts as long as the process,
and that of a large box is also kept in the queue's cache folder.
"""

from __future__ import annotations

import _thread
import os

from amq.base import cache, codec, message
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.queue import text_cache
from amq.requests.correspondence import Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator, Sequence

    from amq.base.codec import Json
    from amq.base.message import Message

_WORTH_SAVING = 100  # Headers that the next process would have to read again.
_MOST_BOXES = 200
_MOST_SEARCHES = 10_000
_A_VERDICT = "/verdict"  # Indexed like a ref of each message that has a verdict. No id has a slash.
_indexes: dict[str, _BoxIndex] = {}  # By the path of the box.


def _key(message_id: str) -> bytes:
    """Stands for an id in an index. Two ids may share one, which only costs a needless read."""
    return b"/%08x" % cache.checksum(message_id.encode(errors="replace"))


def _cited(header: Json) -> list[str]:
    refs: list[str] = header.get("refs", [])
    return [*refs, _A_VERDICT] if "verdict" in header else refs


def _version(name: str, path: str) -> str:
    """What an index remembers a file by. A name that amq made always means the same message; another may be reused."""
    if message.is_own_id(message.id_of(name)):
        return name
    return f"{name}/{cache.fingerprint(os.lstat(path))}"


class _BoxIndex:
    """What the mail in one box cites. Hold `lock` to use it, since threads share it.

    `_citations` has a record for each message with `refs`: its file's name, a `_key` for each ref, and a zero byte.
    Searching those bytes is quicker than building a dict from them, for a process that looks up one id.
    """

    def __init__(self, base: str, mailbox_dir: str, box: str) -> None:
        self.lock = _thread.allocate_lock()  # `threading` takes too long to import.
        self._base, self._mailbox_dir, self._box = base, mailbox_dir, box
        self._about = os.fsencode(f"{mailbox_dir}/{box}")
        self._file_name = f"replies-{cache.checksum(self._about):08x}"
        self._stamp: cache.Stamp = None
        self._unsaved = 0
        self._start_from(b"")

    def _start_from(self, saved: bytes) -> None:
        versions, _, citations = saved.partition(b"\0\0")
        self._versions = set(os.fsdecode(versions).split("\0")) if versions else set()  # Of the files that it covers.
        self._citations = bytearray(citations)
        self._searches: dict[bytes, tuple[int, list[str]]] = {}  # By key: how far it has got, and the names found.

    def catch_up(self) -> None:
        """Add the mail that has come since the last call. Mail that has left stays in, until that is most of it."""
        is_held = self._box == "held"
        directory = "" if is_held else boxes.directory(self._mailbox_dir, self._box)
        stamp = cache.stamp(boxes.holders(self._mailbox_dir) if is_held else [directory])
        if cache.holds(self._stamp, stamp):
            return
        held_paths = dict(boxes.files(self._mailbox_dir, "held")) if is_held else {}
        listed = set(os.listdir(directory) if directory else held_paths)
        if not self._versions and len(listed) >= _WORTH_SAVING:
            self._start_from(text_cache.load(self._base, self._file_name, self._about) or b"")
        if len(self._versions) > 2 * len(listed) + _WORTH_SAVING:
            self._start_from(b"")
        unknown = listed - self._versions
        if is_held:
            paths = {name: held_paths[name] for name in unknown}
        else:
            paths = {name: f"{directory}/{name}" for name in boxes.only_mail(directory, unknown)}
        self._stamp = stamp if self._add(paths) else None
        if self._unsaved >= _WORTH_SAVING:
            saved = os.fsencode("\0".join(self._versions)) + b"\0\0" + self._citations
            text_cache.save(self._base, self._file_name, self._about, saved)
            self._unsaved = 0

    def _add(self, paths: dict[str, str]) -> bool:
        """Add these files, given by name, unless it has them. False if one could not be read."""
        is_complete, to_read = True, {}
        for name, path in paths.items():
            try:
                if (version := _version(name, path)) not in self._versions:
                    to_read[name] = version
            except FileNotFoundError:
                is_complete = False
        for name, refs in self._read_refs({name: paths[name] for name in to_read}):
            self._versions.add(to_read.pop(name))
            self._unsaved += 1
            if refs:
                self._citations += os.fsencode(name) + b"".join(map(_key, refs)) + b"\0"
        return is_complete and not to_read

    def _read_refs(self, paths: dict[str, str]) -> Iterator[tuple[str, list[str]]]:
        """Files that are no usable messages are left out. `recv` and `doctor` report those."""
        if len(paths) > max(codec.BULK, len(self._versions)) and self._box != "held":  # Most of a large box.
            for name, _, header in boxes.headers(self._mailbox_dir, self._box, lambda _: None):
                if name in paths:
                    yield name, _cited(header)
            return
        for name, path in paths.items():
            try:
                yield name, _cited(message.load(path, name, body=False).header)
            except (AmqError, FileNotFoundError, PermissionError):
                continue

    def candidates(self, message_id: str) -> list[str]:
        """The names of all files that cite a message, and perhaps of some that have left the box or do not."""
        key, citations = _key(message_id), self._citations
        if len(self._searches) > _MOST_SEARCHES:
            self._searches.clear()
        position, names = self._searches.get(key, (0, []))
        while (position := citations.find(key, position)) >= 0:
            start = citations.rfind(b"\0", 0, position) + 1
            names.append(os.fsdecode(bytes(citations[start : citations.index(b"/", start)])))
            position += len(key)
        self._searches[key] = (len(citations), names)
        return list(names)


class IndexedMail(Correspondence):
    """An agent's mail, for a caller who asks about single messages and not about all of them."""

    def refresh(self) -> None:
        super().refresh()
        self._caught_up: dict[str, _BoxIndex] = {}

    def _index(self, box: str) -> _BoxIndex:
        if box not in self._caught_up:
            if len(_indexes) > _MOST_BOXES:
                _indexes.clear()
            index = _indexes.setdefault(f"{self.mailbox_dir}/{box}", _BoxIndex(self.root.base, self.mailbox_dir, box))
            with index.lock:
                index.catch_up()
            self._caught_up[box] = index
        return self._caught_up[box]

    def _candidates(self, ref: str, in_boxes: Sequence[str]) -> set[str]:
        names = set()
        for box in in_boxes:
            index = self._index(box)
            with index.lock:
                names.update(index.candidates(ref))
        return names

    def names_of_verdicts(self, in_boxes: Sequence[str]) -> list[str]:
        """The files that have a verdict, and perhaps some that have left these boxes or have none."""
        return sorted(self._candidates(_A_VERDICT, in_boxes))

    def citing(self, message_id: str, in_boxes: Sequence[str]) -> list[Message]:
        candidates = filter(None, (self.find(name, in_boxes) for name in self._candidates(message_id, in_boxes)))
        replies = [mail for mail in candidates if message_id in mail.refs and "forwards" not in mail.header]
        return sorted(replies, key=message.order)
