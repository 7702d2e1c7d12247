"""All that is sent to one linked project. Each link has its own tasks, so one in trouble holds up no other."""

from __future__ import annotations

import asyncio
import itertools
import json
import time
from collections import deque
from collections.abc import Iterable, Sequence
from typing import Any

import amq
from amq.layers.bridge import envelope, keys, objects
from amq.layers.bridge.envelope import MAIL, Answer, ItemKey, News, Refused
from amq.layers.bridge.journal import Journal
from amq.layers.bridge.outbox import Outbox, Outgoing
from amq.layers.bridge.progress import ProgressTracker
from amq.layers.bridge.server import Server
from amq.layers.bridge.settings import BridgeSettings
from amq.layers.bridge.unanswered import Unanswered

_MAX_MESSAGES = 200  # In one envelope.
_MAX_ROWS = 1000  # Of answers, news or echoes in one envelope.
_MAIL_ROW_BYTES = 8192  # More than the JSON of any Mail.
_HEARTBEAT = 30.0  # Seconds after which the census is sent even if it has not changed.
_SLOWEST_HEARTBEAT = 600.0  # To a project that is away.
_PRESENCE_INTERVAL = 5.0  # The least time between two censuses that differ only in presence.
_DOWNLOAD_RATE = 100_000  # Bytes a second that we expect of the far host before sending again.


class Link:
    def __init__(
        self,
        settings: BridgeSettings,
        name: str,
        server: Server,
        journal: Journal,
        progress: ProgressTracker,
        unanswered: Unanswered,
    ) -> None:
        self._settings = settings
        self._server = server
        self._journal = journal
        self._progress = progress
        self.name = name
        self.key = settings.links[name]
        self.address = keys.address(self.key)
        self.state = journal.link(self.address)
        self.state.problem = ""  # If it lasts, it will show again.
        self.unanswered = unanswered
        self.outbox = Outbox(settings.queue, name, unanswered, journal)

        # What waits to be sent, besides the outbox's mail.
        self.has_work = asyncio.Event()
        self.answers: deque[Answer] = deque()
        self.echoes: deque[News] = deque()
        self._news: dict[ItemKey, News] = {}
        self._large_mail: asyncio.Queue[ItemKey] = asyncio.Queue()

        self._unfinished_uploads = 0
        self._is_sending = False
        self.failures = 0  # In a row.
        self.last_active = time.monotonic()  # When anything but a census was last published.
        self._last_contact = self.last_active
        self._was_heard = False  # On this connection.
        self._census: dict[str, Any] = {}
        self._census_sent: dict[str, Any] = {}
        self._census_sent_at = 0.0

    def is_idle(self) -> bool:
        """Whether `run --once` need not wait for this link. It does not wait for one that keeps failing."""
        if self._unfinished_uploads:
            return False
        return self.failures > 2 or not (self._is_sending or self.has_work.is_set())

    def set_problem(self, problem: str) -> None:
        """For `status`. An empty one clears it, and a new one is reported."""
        if problem and problem != self.state.problem:
            self._journal.warn(f"{self.name}: {problem}")
        self.state.problem = problem

    def note_contact(self, is_hello: bool) -> None:
        """A hello means that the far bridge has just started, or has not heard from us for long."""
        self.state.heard = time.time()
        self._last_contact = time.monotonic()
        self._was_heard = True
        if is_hello:
            self._census_sent = {}
            self.unanswered.make_all_due()
        self.has_work.set()

    def queue_news(self, updates: Iterable[News]) -> None:
        for news in updates:
            if news.key not in self.unanswered:
                self._news[news.key] = news
                self.has_work.set()

    def tick(self, census: dict[str, Any]) -> None:
        """Take the project's current census, and start whatever has become due with time."""
        self._census = census
        if self._is_census_due() or self.unanswered.due() or self.outbox.to_scan:
            self.has_work.set()

    def _seconds_away(self) -> float:
        """0 if the far bridge seems to be running. Otherwise how long it has been silent, and at least 2."""
        silence = time.monotonic() - self._last_contact
        return 0 if self._was_heard and silence < 3 * _HEARTBEAT else silence + 2

    def _is_census_due(self) -> bool:
        age, away = time.monotonic() - self._census_sent_at, self._seconds_away()
        heartbeat = min(_SLOWEST_HEARTBEAT, away * 2 / 3) if away else _HEARTBEAT
        if age > heartbeat:
            return bool(self._census)
        if self._census == self._census_sent:
            return False
        if age > _PRESENCE_INTERVAL and not away:
            return True
        return _without_presence(self._census) != _without_presence(self._census_sent)

    async def _publish(self, body: dict[str, Any], messages: Sequence[bytes] = ()) -> int:
        """Returns the envelope's sequence number in the far project's stream."""
        body = {"from": self._settings.name, "serial": self._journal.next_serial()} | body
        seq = await self._server.publish(self.address, envelope.seal(self._settings.key, self.key, body, messages))
        if "census" not in body:
            self.last_active = time.monotonic()
        if self.failures:
            self.failures = 0
            self.set_problem("")
        return seq

    async def keep_sending(self) -> None:
        while not self._server.closed.is_set():
            await self.has_work.wait()
            self.has_work.clear()
            self._is_sending = True
            try:
                pause = await self._send_round()
            except amq.AmqError as error:
                self.set_problem(str(error))
                self.failures += 1
                pause = min(10, 0.1 * 2 ** min(10, self.failures))
                self.has_work.set()
            self._is_sending = False
            await asyncio.sleep(pause)

    async def _send_round(self) -> float:
        """Publish at most one envelope of each kind. Returns how long to pause."""
        if self._is_census_due():
            await self._send_census()
        if self._server.caught_up:  # Otherwise the answers may just be waiting for us.
            await self._requeue_what_is_lost()
        started = time.monotonic()
        if not (self.outbox.to_send or self.state.unlinked):
            self.outbox.scan()
        scan_seconds = time.monotonic() - started
        await self._send_mail()
        await self._send_rows("answers", self.answers)
        await self._send_rows("noted", self.echoes)
        await self._send_news()
        if self.outbox.to_send or self.answers or self.echoes or self._news:
            self.has_work.set()
            return 0
        if self.outbox.to_scan and not self.state.unlinked:
            self.has_work.set()
        pause = self._server.pause() if self.last_active > started else 0
        # Listing a deep backlog for each new message would be quadratic. This bounds it to a fifth of the time.
        return max(pause, 4 * scan_seconds)

    async def _requeue_what_is_lost(self) -> None:
        due = self.unanswered.due()
        if not due:
            return
        on_server = await self._server.waiting_for(self.address)
        for key in self.unanswered.lost(due, on_server, self.state.heard):
            if key.about == MAIL:
                self.outbox.to_scan.add(key.mailbox)
            elif news := self._progress.latest(self.name, key.mailbox, key.id):
                self.queue_news([news])

    async def _send_census(self) -> None:
        census = fitting = self._census
        is_hello = bool(self._seconds_away()) or not self._census_sent_at
        if len(json.dumps(fitting)) > self._server.room:
            fitting = _without_presence(census)
        if fitting and len(json.dumps(fitting)) <= self._server.room:
            await self._publish({"census": fitting, "hello": is_hello})
        else:
            self.set_problem("our sessions and rosters are too many for one envelope; remove old sessions")
        self._census_sent, self._census_sent_at = census, time.monotonic()

    def _first_that_fit(self, rows: Iterable[Any]) -> list[Any]:
        """As many rows as one envelope takes."""
        batch, room = [], self._server.room
        for row in itertools.islice(rows, _MAX_ROWS):
            room -= len(json.dumps(row)) + 1
            if room < 0:
                break
            batch.append(row)
        return batch

    async def _send_rows(self, kind: str, rows: deque[Any]) -> None:
        """For what gets no answer itself. If it is lost, the far bridge repeats what it was the answer to."""
        if batch := self._first_that_fit(rows):
            await self._publish({kind: batch})
            for _ in batch:
                rows.popleft()

    async def _send_news(self) -> None:
        if batch := self._first_that_fit(self._news.values()):
            seq = await self._publish({"news": batch})
            self.unanswered.add([news.key for news in batch], seq)
            for news in batch:
                del self._news[news.key]

    def _load(self, key: ItemKey) -> Outgoing | None:
        return self.outbox.load(key, max_inline=self._server.room - _MAIL_ROW_BYTES)

    async def _send_mail(self) -> None:
        """Publish one envelope of small messages. Large ones that it comes across go to `keep_uploading`."""
        batch: list[Outgoing] = []
        waiting, room = self.outbox.to_send, self._server.room
        while waiting and len(batch) < _MAX_MESSAGES:
            key = waiting.popleft()
            outgoing = self._load(key)
            if outgoing is None:
                continue
            if outgoing.files or not outgoing.mail.inline:
                self._unfinished_uploads += 1
                self._large_mail.put_nowait(key)
                continue
            room -= len(outgoing.data) + len(json.dumps(outgoing.mail)) + 1
            if room < 0:
                waiting.appendleft(key)
                break
            batch.append(outgoing)
        if not batch:
            return
        try:
            await self._publish_mail(batch)
        except amq.AmqError:
            waiting.extendleft(outgoing.mail.key for outgoing in reversed(batch))
            raise

    async def _publish_mail(self, batch: Sequence[Outgoing], download_seconds: float = 0) -> None:
        inline = [outgoing.data for outgoing in batch if outgoing.mail.inline]
        seq = await self._publish({"mail": [outgoing.mail for outgoing in batch]}, inline)
        self.outbox.mark_published([outgoing.mail.key for outgoing in batch], seq, download_seconds)
        self._journal.counts.sent += len(batch)

    async def keep_uploading(self) -> None:
        """Send each large message: its objects, then the envelope that names them. Small mail passes meanwhile."""
        while not self._server.closed.is_set():
            key = await self._large_mail.get()
            try:
                if outgoing := self._load(key):
                    transfer = objects.Transfer(self._server, self._settings, self.key, outgoing.mail)
                    await transfer.upload(outgoing.data, outgoing.files)
                    size = len(outgoing.data) + sum(outgoing.files.values())
                    await self._publish_mail([outgoing], size / _DOWNLOAD_RATE)
            except Refused as refusal:
                self.outbox.give_up(key, refusal)
            except amq.AmqError as error:
                self.outbox.retry_later(key)
                self.set_problem(str(error))
                self.failures += 1
            self._unfinished_uploads -= 1


def _without_presence(census: dict[str, Any]) -> dict[str, Any]:
    return {session: root | {"agents": {handle: {} for handle in root["agents"]}} for session, root in census.items()}
