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
from amq.layers.bridge.envelope import Answer, News, Refused
from amq.layers.bridge.journal import Journal
from amq.layers.bridge.outbox import Outbox, Outgoing
from amq.layers.bridge.progress import Progress
from amq.layers.bridge.server import Server
from amq.layers.bridge.settings import Settings
from amq.layers.bridge.unanswered import MAIL, Key, Unanswered

_BATCH = 200
_ROW = 8192  # More than the JSON of any Mail.
_HEARTBEAT = 30.0
_PRESENCE = 5.0
_DOWNLOAD = 100_000  # Bytes a second that we expect of the far host before sending again.


class Link:
    def __init__(
        self,
        settings: Settings,
        name: str,
        server: Server,
        journal: Journal,
        progress: Progress,
        unanswered: Unanswered,
    ) -> None:
        self.name, self.key = name, settings.links[name]
        self.address = keys.address(self.key)
        self.facts, self.unanswered = journal.link(self.address), unanswered
        self.facts["problem"] = ""  # If it lasts, it will show again.
        self.outbox = Outbox(settings.queue, name, unanswered, journal)
        self._settings, self._server, self._journal, self._progress = settings, server, journal, progress
        self.wake = asyncio.Event()
        self.answers: deque[Answer] = deque()
        self.noted: deque[News] = deque()
        self._news: dict[Key, News] = {}
        self._heavy: asyncio.Queue[Key] = asyncio.Queue()
        self._uploads = 0
        self._working = False
        self.failures = 0
        self.active = self._contact = time.monotonic()
        self._heard = False  # On this connection.
        self._census: dict[str, Any] = {}
        self._census_sent: dict[str, Any] = {}
        self._census_at = 0.0

    def is_idle(self) -> bool:
        return not self._uploads and (self.failures > 2 or not (self._working or self.wake.is_set()))

    def problem(self, problem: str) -> None:
        self._journal.problem(self.facts, problem, f"{self.name}: ")

    def heard(self, hello: bool) -> None:
        self.facts["heard"], self._contact, self._heard = time.time(), time.monotonic(), True
        if hello:  # It has just started, or has lost sight of us.
            self._census_sent = {}
            self.unanswered.hurry()
        self.wake.set()

    def tell(self, news: Iterable[News]) -> None:
        for item in news:
            if item[:4] not in self.unanswered:
                self._news[item[:4]] = item
                self.wake.set()

    def tick(self, census: dict[str, Any]) -> None:
        self._census = census
        if self._census_due() or self.unanswered.due() or self.outbox.changed:
            self.wake.set()

    def _silence(self) -> float:
        """Seconds without a word from a project that may be away; 0 while it is there."""
        silence = time.monotonic() - self._contact
        return 0 if self._heard and silence < 3 * _HEARTBEAT else silence + 2

    def _census_due(self) -> bool:
        age, silence = time.monotonic() - self._census_at, self._silence()
        if age > (min(600, silence * 2 / 3) if silence else _HEARTBEAT):
            return bool(self._census)
        if self._census == self._census_sent:
            return False
        return (age > _PRESENCE and not silence) or _shape(self._census) != _shape(self._census_sent)

    async def _publish(self, body: dict[str, Any], blobs: Sequence[bytes] = ()) -> int:
        body = {"from": self._settings.name, "serial": self._journal.serial()} | body
        seq = await self._server.publish(self.address, envelope.seal(self._settings.key, self.key, body, blobs))
        if "census" not in body:
            self.active = time.monotonic()
        if self.failures:
            self.failures = 0
            self.problem("")
        return seq

    async def run(self) -> None:
        while not self._server.closed.is_set():
            await self.wake.wait()
            self.wake.clear()
            self._working = True
            try:
                pause = await self._turn()
            except amq.AmqError as error:
                self.problem(str(error))
                self.failures += 1
                pause = min(10, 0.1 * 2 ** min(10, self.failures))
                self.wake.set()
            self._working = False
            await asyncio.sleep(pause)

    async def _turn(self) -> float:
        """At most one envelope of each kind. Returns how long to pause."""
        if self._census_due():
            await self._send_census()
        if self._server.caught_up and (due := self.unanswered.due()):  # Or their answers may just be waiting for us.
            lost = self.unanswered.lost(due, await self._server.span(self.address), self.facts["heard"])
            self.outbox.changed.update(key[:2] for key in lost if key[3] == MAIL)
            self.tell(filter(None, (self._progress.latest(self.name, *key[:3]) for key in lost if key[3] != MAIL)))
        started = time.monotonic()
        if not (self.outbox.next or self.facts["unlinked"]):
            self.outbox.scan()
        scanning = time.monotonic() - started
        await self._send_mail()
        await self._send_rows("answers", self.answers)
        await self._send_rows("noted", self.noted)
        await self._send_news()
        if self.outbox.next or self.answers or self.noted or self._news:
            self.wake.set()
            return 0
        if self.outbox.changed and not self.facts["unlinked"]:
            self.wake.set()
        # Listing a deep backlog for each new message would be quadratic. This bounds it to a fifth of the time.
        return max(self._server.pause() if self.active > started else 0, 4 * scanning)

    async def _send_census(self) -> None:
        census, hello = self._census, bool(self._silence()) or not self._census_at
        fitting = (form for form in (census, _shape(census)) if len(json.dumps(form)) <= self._server.room)
        if form := next(fitting, None):
            await self._publish({"census": form, "hello": hello})
        else:
            self.problem("our sessions and rosters are too many for one envelope; remove old sessions")
        self._census_sent, self._census_at = census, time.monotonic()

    def _fitting(self, rows: Iterable[Any]) -> list[Any]:
        batch, room = [], self._server.room
        for row in itertools.islice(rows, 5 * _BATCH):
            if (room := room - len(json.dumps(row)) - 1) < 0:
                break
            batch.append(row)
        return batch

    async def _send_rows(self, kind: str, rows: deque[Any]) -> None:
        if batch := self._fitting(rows):
            await self._publish({kind: batch})
            for _ in batch:
                rows.popleft()

    async def _send_news(self) -> None:
        if batch := self._fitting(self._news.values()):
            self.unanswered.add([news[:4] for news in batch], await self._publish({"news": batch}))
            for news in batch:
                del self._news[news[:4]]

    async def _send_mail(self) -> None:
        letters: list[Outgoing] = []
        waiting, room = self.outbox.next, self._server.room
        while waiting and len(letters) < _BATCH:
            if not (letter := self.outbox.load(key := waiting.popleft(), self._server.room - _ROW)):
                continue
            if letter.files or not letter.mail.inline:
                self._uploads += 1
                self._heavy.put_nowait(key)
            elif (room := room - len(letter.data) - len(json.dumps(letter.mail)) - 1) >= 0:
                letters.append(letter)
            else:
                waiting.appendleft(key)
                break
        try:
            await self._send_letters(letters)
        except amq.AmqError:
            waiting.extendleft((*letter.mail[:3], MAIL) for letter in reversed(letters))
            raise

    async def _send_letters(self, letters: Sequence[Outgoing], extra: float = 0) -> None:
        if letters:
            blobs = [letter.data for letter in letters if letter.mail.inline]
            seq = await self._publish({"mail": [letter.mail for letter in letters]}, blobs)
            self.outbox.published([(*letter.mail[:3], MAIL) for letter in letters], seq, extra)
            self._journal.counts["sent"] += len(letters)

    async def upload(self) -> None:
        """Objects first, then the envelope that names them. Small mail passes meanwhile."""
        while not self._server.closed.is_set():
            key = await self._heavy.get()
            try:
                if letter := self.outbox.load(key, self._server.room - _ROW):
                    transfer = objects.Transfer(self._server, self._settings, self.key, letter.mail)
                    await transfer.upload(letter.data, letter.files)
                    await self._send_letters([letter], (len(letter.data) + sum(letter.files.values())) / _DOWNLOAD)
            except Refused as error:
                self.outbox.give_up(key, error)
            except amq.AmqError as error:
                self.outbox.published([key])
                self.problem(str(error))
                self.failures += 1
            self._uploads -= 1


def _shape(census: dict[str, Any]) -> dict[str, Any]:
    """Without the presence."""
    return {name: place | {"agents": {handle: {} for handle in place["agents"]}} for name, place in census.items()}
