"""The work of one connection: take envelopes in, and wake the links when files change."""

from __future__ import annotations

import asyncio
import json
import time
from collections import defaultdict
from collections.abc import Coroutine
from contextlib import suppress
from functools import partial
from typing import Any

from nats.aio.msg import Msg

import amq
from amq import layer
from amq.layers.bridge import envelope, journal, keys, objects
from amq.layers.bridge.envelope import Mail, Opened, Refused
from amq.layers.bridge.events import Events
from amq.layers.bridge.inbound import Inbound
from amq.layers.bridge.link import Link
from amq.layers.bridge.progress import Box, Progress
from amq.layers.bridge.record import DONE, Record
from amq.layers.bridge.server import ACK_WAIT, Server
from amq.layers.bridge.settings import Settings
from amq.layers.bridge.unanswered import Unanswered

UNLINKED = "it has not linked this project; run `amq bridge link` there with our code"
_RESCAN = 5.0
_QUIET = 1.0  # How long a single run waits for more.
_LONGEST = 30.0  # After which it no longer does.


class Exchange:
    def __init__(self, settings: Settings, server: Server, record: Record, log: journal.Journal, home: str) -> None:
        self._settings, self._server, self._log, self._home = settings, server, log, home
        self._events, self._read = Events(), asyncio.Event()
        self._reading: set[Box] = set()  # Our own mailboxes in which mail may have moved.
        self._progress = Progress(settings.queue, record, settings.links, self._watch_reading)
        saved = journal.read(f"{home}/flights.json")
        self.links = {
            name: Link(settings, name, server, log, self._progress, _unanswered(saved.get(keys.address(key))))
            for name, key in settings.links.items()
        }
        self._by_key = {link.key: link for link in self.links.values()}
        self._inbound = {name: Inbound(settings.queue, name, record, self._progress, log) for name in self.links}
        self._heavy: dict[str, asyncio.Queue[tuple[Msg, list[tuple[Mail, bytes]]]]] = defaultdict(asyncio.Queue)
        self._holding: dict[int, Msg] = {}  # Not acked until their downloads are done.

    async def run(self, once: bool) -> bool:
        """Until the settings change, which gives False, or with `once` until all is quiet."""
        jobs: list[Coroutine[Any, Any, Any]] = [self._tick(), self._receive(), self._follow(), self._tidy()]
        for link in self.links.values():
            jobs += [link.run(), link.upload(), self._download(link)]
        jobs += [self._until_quiet()] if once else []
        tasks = [asyncio.create_task(job) for job in (self._server.closed.wait(), *jobs)]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if self._server.closed.is_set():
                raise amq.AmqError(
                    f"lost the connection to {self._server.url}; check the network and the server", "server_unavailable"
                )
            results = [task.result() for task in done]
            return any(results)
        finally:
            for task in tasks:
                task.cancel()
            self._events.close()
            unanswered = {link.address: link.unanswered.saved() for link in self.links.values()}
            with suppress(amq.AmqError):
                layer.write_file(f"{self._home}/flights.json", json.dumps(unanswered).encode())
            await self._server.close()  # The client can swallow a cancellation, but each task also ends on this.
            await asyncio.gather(*tasks, return_exceptions=True)

    def _watch_reading(self, directory: str, box: Box) -> None:
        self._events.on(directory, partial(self._was_read, box))

    def _was_read(self, box: Box) -> None:
        self._reading.add(box)
        self._read.set()

    def _watch_sending(self, link: Link) -> None:
        def changed(box: Box) -> None:
            link.outbox.changed.add(box)
            link.wake.set()

        for box in link.outbox.stand_in.mailboxes():
            try:
                self._events.on(link.outbox.stand_in.inbox(*box), partial(changed, box))
                link.outbox.changed.add(box)
            except amq.AmqError as error:
                self._log.say(str(error))

    async def _tick(self) -> None:
        """What no event announces, and a net under the events."""
        rescan = 0.0
        while self._settings.is_current():
            started, census = time.monotonic(), self._settings.queue.census()
            everything = started > rescan or not self._events.complete
            for link in self.links.values():
                try:
                    if everything:
                        self._watch_sending(link)
                except amq.AmqError as error:
                    link.problem(str(error))
                link.tick(census)
            rescan = started + _RESCAN if everything else rescan
            self._reading.update(self._progress.mailboxes())
            self._read.set()
            self._log.save()
            await asyncio.sleep(max(1, 20 * (time.monotonic() - started)))

    async def _tidy(self) -> None:
        sweeping: asyncio.Future[Any] | None = None
        while True:
            for message in list(self._holding.values()):
                await self._server.answer(message.in_progress())
            if not sweeping or sweeping.done():
                sweeping = asyncio.ensure_future(self._sweep())
            await asyncio.sleep(ACK_WAIT / 4)

    async def _sweep(self) -> None:
        for link in self.links.values():
            if link.outbox.has_spare_files:
                link.outbox.has_spare_files = False
                try:
                    await asyncio.to_thread(link.outbox.stand_in.drop_attachments)
                except amq.AmqError as error:
                    self._log.say(str(error))

    async def _follow(self) -> None:
        while await self._read.wait():
            self._read.clear()
            started = time.monotonic()
            while self._reading:
                try:
                    for project, news in self._progress.look(self._reading.pop()):
                        self.links[project].tell([news])
                except amq.AmqError as error:
                    self._log.say(str(error))
            await asyncio.sleep(max(0.01, 4 * (time.monotonic() - started)))

    async def _until_quiet(self) -> bool:
        started = time.monotonic()
        while True:
            await asyncio.sleep(0.05)
            links, now = self.links.values(), time.monotonic()
            if self._holding or not self._server.caught_up or not all(link.is_idle() for link in links):
                continue
            if now - max([started, *(link.active for link in links)]) < _QUIET and now - started < _LONGEST:
                continue
            # What a killed run left without an ack comes again only after a while.
            if now - started > ACK_WAIT + 2 or not await self._server.span(self._settings.address):
                await self._sweep()
                return True

    async def _receive(self) -> None:
        while not self._server.closed.is_set():
            messages = await self._server.fetch(lambda: bool(self._holding))
            if not self._settings.is_current():  # An unlinked project is shut out at once.
                for message in messages:
                    await self._server.answer(message.nak())
                return
            for message in messages:
                await self._open(message)
                if id(message) not in self._holding:
                    await self._server.answer(message.ack())

    async def _open(self, message: Msg) -> None:
        """Whatever fails here is acked all the same: its sender has it, and will send it again."""
        who = "an envelope"
        try:
            link = self._by_key.get(key := envelope.sender(message.data))
            who = f"an envelope in the name of {link.name}" if link else who
            opened = Opened(message.data, self._settings.key)
        except Refused as error:
            self._log.refuse(who, str(error))
            return
        if not link:
            return await self._turn_away(key, opened)
        for step in (self._take_census, self._take_answers, self._take_news):
            try:
                step(link, opened)
            except (Refused, amq.AmqError) as error:
                link.problem(str(error))
        if opened.mail:
            await self._take_mail(link, message, opened)

    async def _turn_away(self, key: bytes, opened: Opened) -> None:
        why = "another key is linked under that name" if opened.name in self.links else "it is not linked"
        if not opened.unlinked and self._log.refuse(f'"{opened.name}" ({keys.address(key)})', why):
            body = {"from": self._settings.name, "serial": self._log.serial(), "unlinked": True}
            await self._server.notify(keys.address(key), envelope.seal(self._settings.key, key, body))

    def _take_census(self, link: Link, opened: Opened) -> None:
        """An old envelope may come late, or be replayed. It must not undo a newer one."""
        fresh = (opened.census or opened.unlinked) and opened.serial > link.facts["census"]
        if not opened.unlinked:
            link.heard(opened.hello and bool(fresh))
        if not fresh:
            return
        link.facts["census"] = opened.serial
        if opened.unlinked and not link.facts["unlinked"]:
            self._log.say(f"{link.name}: {UNLINKED}")
        link.facts["unlinked"] = opened.unlinked
        if opened.census:
            self._inbound[link.name].senders.clear()
            link.outbox.stand_in.mirror(opened.census)
            self._watch_sending(link)

    def _take_answers(self, link: Link, opened: Opened) -> None:
        fresh = opened.serial > link.facts["answers"]  # An old refusal must not bury what has been retried since.
        if opened.answers and fresh:
            link.facts["answers"] = opened.serial
        link.outbox.settle([answer for answer in opened.answers if fresh or answer.verdict == "stored"], link.problem)
        for echo in opened.noted:
            link.unanswered.settle(echo[:4])
        link.tell(self._progress.noted(link.name, opened.noted))

    def _take_news(self, link: Link, opened: Opened) -> None:
        fresh = opened.serial > link.facts["news"]
        by_mailbox = defaultdict(list)
        for news in opened.news:
            link.facts["news"] = max(link.facts["news"], opened.serial)
            if fresh or news.state == DONE:
                by_mailbox[news[:2]].append(news)
        for box, group in by_mailbox.items():
            link.outbox.stand_in.relay(*box, {news.id: news.facts | {"state": news.state} for news in group})
            link.noted += [news._replace(state=news.state[:16], facts={}) for news in group]

    async def _take_mail(self, link: Link, message: Msg, opened: Opened) -> None:
        light: list[tuple[Mail, bytes]] = []
        heavy: list[tuple[Mail, bytes]] = []
        for mail, data in opened.mail:
            (light if mail.inline and not mail.objects else heavy).append((mail, data))
        if heavy:
            self._holding[id(message)] = message
            self._heavy[link.name].put_nowait((message, heavy))
        self._answer(link, await self._inbound[link.name].take(light))

    def _answer(self, link: Link, answers: list[envelope.Answer]) -> None:
        link.answers += answers
        link.wake.set()
        if (inbound := self._inbound[link.name]).new_senders:
            inbound.new_senders = False
            with suppress(amq.AmqError):
                self._watch_sending(link)

    async def _download(self, link: Link) -> None:
        while not self._server.closed.is_set():
            message, letters = await self._heavy[link.name].get()
            for mail, data in letters:
                transfer = objects.Transfer(self._server, self._settings, link.key, mail)
                spool = f"{self._home}/spool/{transfer.stem}"
                self._answer(link, [await self._inbound[link.name].fetch(transfer, mail, data, spool)])
            await self._server.answer(message.ack())
            del self._holding[id(message)]


def _unanswered(saved: Any) -> Unanswered:
    try:
        return Unanswered(saved or ())
    except (TypeError, ValueError, OverflowError):
        return Unanswered()
