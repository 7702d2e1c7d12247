"""The headers of one agent's mail, from which the fate of its requests is worked out."""

from __future__ import annotations

import os

from amq.base import cache, clock, message
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from amq.base.message import Message
    from amq.queue.roots import Root

RECEIVED = ("new", "held", "cur")
SENT = ("sent",)
WEEK = 7 * 86_400
_CLOCK_SLACK = 3600 * clock.SECOND  # How far the clock of an agent that replies may be behind the asker's.
_OPENING = 300  # Characters.


def _name_at(instant: int) -> str:
    """The start of the name of mail that is sent then."""
    return clock.stamp(instant)[:19].replace(":", "-")


class Correspondence:
    """Reads a box when it is first needed, and each header once, however often it is refreshed.

    Read and sent mail from before the time `since` is left out. With `most`, only that many of the newest messages in
    each box are read.
    """

    def __init__(
        self, root: Root, me: str, since: str = "", most: int = 0, load: Callable[..., Message] = message.load
    ) -> None:
        self.root, self.me = root, me
        self.mailbox_dir = layout.mailbox(root.path, me)
        self._since, self._most, self._load = since, most, load
        # amq's ids begin with their time, so old mail can be skipped by name: whatever sorts before this.
        self._floor = since and _name_at(max(0, (clock.instant(since) or 0) - _CLOCK_SLACK))
        self._headers: dict[str, dict[str, Message]] = {}  # By box and name.
        self._stamps: dict[str, cache.Stamp] = {}  # Of each box, when it was last read.
        self._was_cut: set[str] = set()  # The boxes that had more than `most`.
        self._read_by_name: dict[str, Message] = {}  # The headers that `find` has read.
        self.refresh()

    def refresh(self) -> None:
        """Look at each box again when it is next needed."""
        self._fresh: set[str] = set()  # The boxes that have been looked at since.
        self._citing: dict[Sequence[str], dict[str, list[Message]]] = {}
        self._found: dict[tuple[str, Sequence[str]], Message | None] = {}

    def _has_changed(self, box: str) -> bool:
        if box in ("new", "held") or not (path := boxes.directory(self.mailbox_dir, box)):
            return True
        before, self._stamps[box] = self._stamps.get(box), cache.stamp([path])
        return not cache.holds(before, self._stamps[box])

    def _in_reach(self, names: Iterable[str]) -> list[str]:
        """Those that are not from before `since`, as far as a name tells."""
        if not self._since:
            return list(names)
        floor = self._floor
        return [name for name in names if name >= floor or name[23:28] != message.OWN_ID_MARK]

    def _names(self, box: str) -> list[str]:
        """The file names in `cur` or `sent`. A subclass may leave out more."""
        directory = boxes.directory(self.mailbox_dir, box)
        return boxes.only_mail(directory, self._in_reach(os.listdir(directory))) if directory else []

    def _files(self, box: str) -> list[tuple[str, str]]:
        """The name and the path of each message to read."""
        if box in ("cur", "sent"):
            files = [(name, f"{self.mailbox_dir}/{boxes.PATHS[box]}/{name}") for name in self._names(box)]
        else:
            files = boxes.files(self.mailbox_dir, box)
        if 0 < self._most < len(files):
            self._was_cut.add(box)
            return sorted(files)[-self._most :]
        return files

    def box(self, box: str) -> list[Message]:
        """The mail in one box, without bodies and in no particular order."""
        if box not in self._fresh and self._has_changed(box):
            known, headers = self._headers.get(box, {}), {}
            for name, path in self._files(box):
                try:
                    headers[name] = known.get(name) or self._load(path, name, body=False)
                except (AmqError, FileNotFoundError, PermissionError):
                    continue  # It has moved on, or is not whole yet. If it is corrupt, `recv` reports that.
            self._headers[box] = headers
        self._fresh.add(box)
        return list(self._headers.get(box, {}).values())

    def mail(self, in_boxes: Sequence[str]) -> list[Message]:
        """Oldest first. A message that moved from one box to the next while they were read is there only once."""
        by_name = {mail._name: mail for box in in_boxes for mail in self.box(box)}
        return sorted(by_name.values(), key=message.order)

    def find(self, name: str, in_boxes: Sequence[str]) -> Message | None:
        """One message by its file's name, without its body, however old it is. None if these boxes lack it."""
        if (name, in_boxes) not in self._found:
            self._found[name, in_boxes] = self._find(name, in_boxes)
        return self._found[name, in_boxes]

    def _find(self, name: str, in_boxes: Sequence[str]) -> Message | None:
        for _try in range(3):
            if not (located := boxes.locate(self.mailbox_dir, name, in_boxes)):
                return None
            _, path = located
            try:
                if name not in self._read_by_name:
                    self._read_by_name[name] = self._load(path, name, body=False)
                return self._read_by_name[name]
            except FileNotFoundError:
                continue  # It has just moved to the next box.
            except (AmqError, PermissionError):
                return None  # `recv` and `doctor` report it.
        return None

    def citing(self, message_id: str, in_boxes: Sequence[str]) -> list[Message]:
        """The replies that have a message among their `refs`, oldest first."""
        if in_boxes not in self._citing:
            index: dict[str, list[Message]] = {}
            for mail in self.mail(in_boxes):
                if "forwards" in mail.header:
                    continue  # A forwarded copy cites its original, but is no reply to it.
                for ref in mail.refs:
                    index.setdefault(ref, []).append(mail)
            self._citing[in_boxes] = index  # Only now, since a subclass may refresh while it reads a box.
        return self._citing[in_boxes].get(message_id, [])

    def requests(self, in_boxes: Sequence[str], answers_in: Sequence[str]) -> list[Message]:
        """The requests in these boxes, oldest first, whose answers would be in the boxes `answers_in`.

        Mail of kind `question`, `todo` or `review_request` counts as a request even without `expects_reply`, but only
        for a week. A request is left out if its answer may have been left out, since it would seem to be open.
        """
        requests = [
            mail
            for mail in self.mail(in_boxes)
            if message.is_request(mail.header) and (mail.header.get("expects_reply") or clock.age(mail.created) < WEEK)
        ]
        earliest = clock.sortable(self._since) if self._since else ""
        if requests and self._most:
            for box in answers_in:
                answers = self.box(box)
                if answers and box in self._was_cut:
                    earliest = max(earliest, min(map(message.order, answers)))
        return [mail for mail in requests if message.order(mail) >= earliest]

    def whole(self, mail: Message) -> Message:
        """The message with its body, read anew."""
        try:
            return boxes.fetch(self.mailbox_dir, mail._name, boxes.ALL_AND_WITHDRAWN)[1]
        except (AmqError, OSError):
            # It has just been archived. What its text was to go with still stands.
            return message.Message(mail.header, b"", mail._name, 0)

    def opening(self, mail: Message, length: int = _OPENING) -> str:
        return start_of(self.whole(mail), length)


def start_of(mail: Message, length: int = _OPENING) -> str:
    """The start of a message's text, on one line."""
    words = " ".join(mail.body_bytes[: 4 * length].decode(errors="ignore").split())  # A character has at most 4 bytes.
    return words if len(words) <= length else f"{words[:length]}…"
