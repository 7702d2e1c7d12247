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
_CLOCK_SLACK = 3600 * clock.SECOND


class Correspondence:
    """Reads a box when it is first needed, and each header once, however often it is refreshed.

    Read and sent mail from before `since` is left out, and with `most` all but the newest of each box.
    """

    def __init__(
        self, root: Root, me: str, since: str = "", most: int = 0, load: Callable[..., Message] = message.load
    ) -> None:
        self.root, self.me = root, me
        self.mailbox_dir = layout.mailbox(root.path, me)
        self._since, self._most, self._load = since, most, load
        # Ids begin with their time, so old mail is skipped by name.
        self._floor = clock.stamp(max(0, (clock.instant(since) or 0) - _CLOCK_SLACK))[:19].replace(":", "-")
        self._headers: dict[str, dict[str, Message]] = {}  # By box and name.
        self._stamps: dict[str, cache.Stamp] = {}  # Of each box, when it was last read.
        self._was_cut: set[str] = set()
        self.refresh()

    def refresh(self) -> None:
        self._fresh: set[str] = set()
        self._citing: dict[Sequence[str], dict[str, list[Message]]] = {}

    def _has_changed(self, box: str) -> bool:
        if box in ("new", "held") or not (path := boxes.directory(self.mailbox_dir, box)):
            return True
        before, self._stamps[box] = self._stamps.get(box), cache.stamp([path])
        return not cache.holds(before, self._stamps[box])

    def _in_reach(self, names: Iterable[str]) -> list[str]:
        """Those that are not from before `since`, as far as a name tells."""
        floor = self._floor
        return [name for name in names if name >= floor or name[23:28] != message.OWN_ID_MARK]

    def _names(self, box: str) -> list[str]:
        """Of read or sent mail."""
        directory = boxes.directory(self.mailbox_dir, box)
        return boxes.only_mail(directory, self._in_reach(os.listdir(directory))) if directory else []

    def _files(self, box: str) -> list[tuple[str, str]]:
        if box in ("cur", "sent"):
            files = [(name, f"{self.mailbox_dir}/{boxes.PATHS[box]}/{name}") for name in self._names(box)]
        else:
            files = boxes.files(self.mailbox_dir, box)
        if 0 < self._most < len(files):
            self._was_cut.add(box)
            return sorted(files)[-self._most :]
        return files

    def box(self, box: str) -> list[Message]:
        if box not in self._fresh and self._has_changed(box):
            known, found = self._headers.get(box, {}), {}
            for name, path in self._files(box):
                try:
                    found[name] = known.get(name) or self._load(path, name, body=False)
                except (AmqError, FileNotFoundError, PermissionError):
                    continue  # It has moved on, or is not whole yet. Judging it is for `recv`.
            self._headers[box] = found
        self._fresh.add(box)
        return list(self._headers.get(box, {}).values())

    def mail(self, places: Sequence[str]) -> list[Message]:
        """Oldest first."""
        return sorted({found._name: found for box in places for found in self.box(box)}.values(), key=message.order)

    def citing(self, message_id: str, places: Sequence[str]) -> list[Message]:
        if places not in self._citing:
            index = self._citing[places] = {}
            for found in self.mail(places):
                for ref in () if "forwards" in found.header else found.refs:
                    index.setdefault(ref, []).append(found)
        return self._citing[places].get(message_id, [])

    def requests(self, places: Sequence[str], answers_in: Sequence[str]) -> list[Message]:
        """Oldest first, less those that have dropped out with age, and those whose answer may have been left out."""
        found = [
            mail
            for mail in self.mail(places)
            if message.is_request(mail.header) and (mail.header.get("expects_reply") or clock.age(mail.created) < WEEK)
        ]
        starts = [clock.sortable(self._since)] if self._since else [""]
        for box in answers_in if found and self._most else ():
            if (listed := self.box(box)) and box in self._was_cut:
                starts.append(min(map(message.order, listed)))
        return [mail for mail in found if message.order(mail) >= max(starts)]

    def opening(self, found: Message, length: int = 300) -> str:
        """The start of a received message's text, on one line."""
        try:
            body = boxes.fetch(self.mailbox_dir, found._name, boxes.ALL)[1].body_bytes
        except (AmqError, OSError):
            return ""
        words = " ".join(body[: 4 * length].decode(errors="ignore").split())
        return words if len(words) <= length else f"{words[:length]}…"
