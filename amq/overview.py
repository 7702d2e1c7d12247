"""What the person in charge sees and does, across a whole tree and its layers. Looking marks no mail as read."""

from __future__ import annotations

import functools
import glob
import heapq
import os
import time
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from typing import TYPE_CHECKING

from amq import fs, message
from amq.core import attachments, boxes, catalog, dlq, draining, feed, layout, roll, routing, search, tracking
from amq.core.inbox import Inbox
from amq.core.receiving import Reader
from amq.core.roots import Root
from amq.core.words import Query
from amq.errors import AmqError, NotFoundError, UsageError, describe
from amq.layer import Queue, header_of
from amq.message import Message

if TYPE_CHECKING:
    from amq.codec import Json
    from amq.layers.effect.broker import Broker

HUMAN = layout.HUMAN
PAGE = 50
_WATCHED = ("inbox/new", "inbox/cur", "inbox/held/*", "outbox/sent", "dlq/new", "dlq/cur", "presence.json")


@functools.lru_cache(4096)
def _depth(agent: str, box: str, _stamp: int) -> tuple[int, float]:
    """How many files there are, and when the oldest came. Generated names sort by time."""
    files = boxes.files(agent, box)
    return len(files), min(
        (feed.changed_at(path) or time.time_ns() for _, path in heapq.nsmallest(500, files)), default=0
    ) / 1e9


def depth(agent: str, box: str) -> tuple[int, float]:
    stamp = feed.changed_at(f"{agent}/{boxes.PATHS.get(box, box)}")
    try:
        return _depth(agent, box, stamp if catalog.is_settled(stamp, now := time.time_ns()) else now)
    except (AmqError, OSError):
        return 0, 0  # `doctor` reports a broken mailbox.


class Overview:
    def __init__(self, root: Root) -> None:
        self.root = search.places(root, True)[0]
        self.queue = Queue._of(self.root)

    def place(self, session: str) -> Root:
        if session and session not in layout.sessions(self.root.path):
            raise NotFoundError(f'there is no session "{session}"; it may have been removed')
        return self.root.in_session(session) if session else self.root

    def _mailboxes(self) -> Iterator[tuple[Root, str, str]]:
        for place in search.places(self.root, True):
            yield from ((place, handle, layout.mailbox(place.path, handle)) for handle in layout.handles(place.path))

    def version(self) -> str:
        """Differs whenever a page might."""
        base = glob.escape(self.root.path)
        patterns = [f"{base}/{session}agents/*/{box}" for session in ("", "*/") for box in _WATCHED]
        patterns += [
            f"{base}/extensions/{part}" for part in ("ledger/*/*", "effect/state.sqlite", "audit/chains/*/*.jsonl")
        ]
        return f"{hash(tuple((path, feed.changed_at(path)) for pattern in patterns for path in glob.glob(pattern))):x}"

    def agents(self) -> dict[str, list[Json]]:
        found = {}
        for place in search.places(self.root, True):
            found[place.session] = rows = roll.agents_in(place.path, place.ctx.warn)
            for row in rows:
                row["unread"], row["oldest"] = depth(agent := layout.mailbox(place.path, row["handle"]), "new")
                row["leased"] = sum(bool(entry.attempt) and not entry.expired() for entry in boxes.held(agent))
        return found

    def traffic(self, limit: int = PAGE) -> list[tuple[Root, Message]]:
        entries = reversed(feed.latest(self.root, search.Criteria(), limit, all_sessions=True))
        return [(place, found) for place, entry in entries if (found := entry.load(place))]

    def threads(self, limit: int) -> list[Json]:
        return search.threads(self.root, search.Criteria(), limit, all_sessions=True)

    def search(self, words: str, limit: int) -> list[Json]:
        return [
            hit.row() for hit in search.search(self.root, Query(words), search.Criteria(), limit, all_sessions=True)
        ]

    def _standing(self, place: Root, entry: catalog.Entry, found: Message, sessions: dict[str, str]) -> Json:
        """The state by recipient, and the session in which `user` can reply, if it can."""
        try:
            there = tracking.delivery_root(place, found) if entry.box == "sent" else place.path
            states = {handle: tracking.sent_state(there, handle, entry.name) for handle in found.to[:50]}
        except (AmqError, OSError):
            return {"states": dict.fromkeys(found.to[:50], "unknown")}
        return {"states": states} | ({"reply_in": sessions[there]} if HUMAN in found.to and there in sessions else {})

    def thread(self, session: str, id: str, limit: int) -> list[Json]:
        """Its latest messages in one session, oldest first."""
        entries = feed.latest(self.place(session), search.Criteria(thread=id), limit) if id.strip() else []
        sessions = {at.path: at.session for at in search.places(self.root, True)}
        loaded = ((place, entry, found) for place, entry in entries if (found := entry.load(place)))
        return [
            {"mail": found, "entry": entry} | self._standing(at, entry, found, sessions) for at, entry, found in loaded
        ]

    def attachment(self, session: str, handle: str, id: str, index: int) -> tuple[str, int, Iterator[bytes]]:
        """The name, size and bytes of an attachment, once its digest has been checked."""
        place = self.place(session)
        box, found = boxes.fetch(
            layout.mailbox(place.path, layout.check_handle(handle)), boxes.file_name(id), boxes.ALL
        )
        if not 0 <= index < len(found.attachments):
            raise NotFoundError("the message has no such attachment")
        there = tracking.delivery_root(place, found) if box == "sent" else place.path
        name, path = attachments.verified(there, entry := found.attachments[index])
        return name, entry["size"], fs.chunks(path)

    def mail_for_user(self, limit: int, warn: Callable[[str], None]) -> list[tuple[Root, Message]]:
        found = []
        for place in search.places(self.root, True):
            try:
                for name, path in sorted(boxes.files(layout.mailbox(place.path, HUMAN), "new", warn))[:limit]:
                    if mail := catalog.fetch(place, HUMAN, "new", name):
                        found.append((place, mail))
                    elif fs.exists(path):
                        warn(f"{path} is not a usable message; `amq recv --me user` moves it to the dead letters")
            except (AmqError, OSError) as error:
                warn(describe(error))
        return sorted(found, key=lambda pair: (pair[1].priority != "urgent", message.order(pair[1])))[:limit]

    def dead_letters(self, limit: int, warn: Callable[[str], None]) -> list[Json]:
        found = []
        for place, _, agent in self._mailboxes():
            try:
                found += [(place, letter) for letter in dlq.letters(agent, warn)]
            except (AmqError, OSError) as error:
                warn(describe(error))
        waiting = (pair for pair in found if pair[1].state != "delivered")
        return [
            letter.row()
            | {"session": place.session, "handle": os.path.basename(letter.agent), "name": letter.name}
            | {"subject": header_of(letter.content()).get("subject", "")}
            for place, letter in heapq.nlargest(limit, waiting, key=lambda pair: pair[1].failed_at())
        ]

    def _has(self, layer: str, marker: str = "config.json") -> bool:
        return os.path.lexists(f"{self.root.path}/extensions/{layer}/{marker}") and bool(
            find_spec(f"amq.layers.{layer}")
        )

    def _broker(self) -> Broker:
        from amq.layers.effect.broker import Broker

        return Broker(self.queue)

    def effects(self, *, diffs: bool = True) -> list[Json]:
        """The pending ones. Each has a `diff`, or a `problem` that says why it has none."""
        if not self._has("effect"):
            return []
        with self._broker() as broker:
            pending = broker.listing("pending")
            for view in pending[:PAGE] if diffs else ():
                view["answerable"] = HUMAN in broker.home.approvers and view["writer"].partition("@")[0] != HUMAN
                try:
                    view |= broker.show(view["effect"]["client_request_id"], diff=True, listed=True)
                except AmqError as error:
                    view["problem"] = str(error)
        return pending[:PAGE] if diffs else pending

    def needs(self) -> int:
        count = sum(
            depth(agent, "dlq/new")[0] + (depth(agent, "new")[0] if handle == HUMAN else 0)
            for _, handle, agent in self._mailboxes()
        )
        try:
            return count + len(self.effects(diffs=False))
        except AmqError:
            return count  # The page of effects says what is broken.

    def ledger(self) -> Json:
        if not self._has("ledger", "manifest.json"):
            return {}
        from amq.layers.ledger import claims, decisions, store

        history, held = decisions.read(ledger := store.Store(self.queue)), claims.listing(ledger)
        warnings = [warning["message"] for warning in (*history.warnings, *held["warnings"])]
        return {
            "decisions": history.select(None, superseded=False, limit=200),
            "claims": held["claims"],
            "warnings": warnings,
        }

    def audit(self) -> Json:
        if not self._has("audit"):
            return {}
        from amq.layers.audit import browse

        return browse.status(self.queue)

    def send(self, session: str, to: str, subject: str, body: str) -> str:
        """As `user`, to one handle that is known. Returns the thread."""
        place, to = self.place(session), to.strip()
        known = {*layout.handles(place.path), *(routing.roster_for(place.path, place.base) or ())}
        if to not in (known := known - {HUMAN}):
            raise UsageError(f"write to one of {', '.join(sorted(known)) or 'nobody'}, or pick another session")
        return Queue._of(place).mailbox(HUMAN).send(to, body, subject=subject).thread

    def reply(self, session: str, id: str, body: str) -> None:
        Queue._of(self.place(session)).mailbox(HUMAN).reply(id, body)
        try:
            self.mark_read(session, id)
        except (AmqError, OSError) as error:  # The reply has gone, and must not be offered for sending again.
            self.root.ctx.warn(describe(error))

    def mark_read(self, session: str, id: str) -> None:
        with Reader(Inbox(self.place(session), HUMAN)) as reader:
            draining.read(reader, id)
            reader.shown(touch=False)

    def retry(self, session: str, handle: str, name: str) -> None:
        dlq.retry(Inbox(self.place(session), layout.check_handle(handle)), boxes.file_name(name))

    def answer_effect(self, id: str, digest: str, approve: bool) -> Json:
        """As `user`, for exactly the effect that was shown. An approved one is applied."""
        with self._broker() as broker:
            if not approve:
                return broker.deny(HUMAN, id, expect=digest)
            broker.approve(HUMAN, id, expect=digest)
            return broker.apply(id)


def attempt(look: Callable[[], Json]) -> Json:
    """A broken layer is one line of a page, and not the end of it."""
    try:
        return look()
    except AmqError as error:
        return {"problem": str(error)}
