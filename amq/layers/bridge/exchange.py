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
from amq.layers.bridge import envelope, keys, objects
from amq.layers.bridge.envelope import Answer, Incoming, MailboxId, OpenedEnvelope, Refused
from amq.layers.bridge.events import DirectoryEvents
from amq.layers.bridge.inbound import Inbound
from amq.layers.bridge.journal import Journal, read_object
from amq.layers.bridge.link import Link
from amq.layers.bridge.progress import ProgressTracker
from amq.layers.bridge.record import DONE, MailRecord
from amq.layers.bridge.server import ACK_WAIT, Server
from amq.layers.bridge.settings import BridgeSettings
from amq.layers.bridge.unanswered import Unanswered

UNLINKED = "it has not linked this project; run `amq bridge link` there with our code"
_RESCAN = 5.0  # Seconds between looks into every outbox, in case a file event was missed.
_QUIET = 1.0  # `run --once` ends when nothing has been sent for this long,
_LONGEST = 30.0  # or, after this long, as soon as it has nothing in hand.


class Exchange:
    def __init__(
        self, settings: BridgeSettings, server: Server, record: MailRecord, journal: Journal, directory: str
    ) -> None:
        self._settings = settings
        self._server = server
        self._journal = journal
        self._directory = directory
        self._events = DirectoryEvents()
        self._inboxes_to_check: set[MailboxId] = set()  # Our own, in which a reader may have taken mail.
        self._has_inboxes_to_check = asyncio.Event()
        self._progress = ProgressTracker(settings.queue, record, settings.links, self._watch_inbox)
        saved = read_object(f"{directory}/flights.json")
        self.links = {
            name: Link(settings, name, server, journal, self._progress, _restore(saved.get(keys.address(key))))
            for name, key in settings.links.items()
        }
        self._links_by_key = {link.key: link for link in self.links.values()}
        self._inbound = {name: Inbound(settings.queue, name, record, self._progress, journal) for name in self.links}
        self._downloads: dict[str, asyncio.Queue[tuple[Msg, list[Incoming]]]] = defaultdict(asyncio.Queue)
        self._unacked: dict[int, Msg] = {}  # Envelopes whose downloads are not done, by their `id()`.

    async def run(self, once: bool) -> bool:
        """Work until the settings change, which gives False, or with `once` until all is quiet, which gives True."""
        jobs: list[Coroutine[Any, Any, Any]] = [
            self._server.closed.wait(),
            self._keep_ticking(),
            self._keep_receiving(),
            self._keep_reporting_progress(),
            self._keep_house(),
        ]
        for link in self.links.values():
            jobs += [link.keep_sending(), link.keep_uploading(), self._keep_downloading(link)]
        if once:
            jobs.append(self._until_quiet())
        tasks = [asyncio.create_task(job) for job in jobs]
        try:
            ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            if self._server.closed.is_set():
                problem = f"lost the connection to {self._server.url}; check the network and the server"
                raise amq.AmqError(problem, "server_unavailable")
            results = [task.result() for task in ended]  # This raises whatever a task has raised.
            return any(results)
        finally:
            for task in tasks:
                task.cancel()
            self._events.close()
            unanswered = {link.address: link.unanswered.to_json() for link in self.links.values()}
            with suppress(amq.AmqError):  # Without the file, the next connection only sends some mail again.
                layer.write_file(f"{self._directory}/flights.json", json.dumps(unanswered).encode())
            await self._server.close()  # The client can swallow a cancellation, but each task also ends on this.
            await asyncio.gather(*tasks, return_exceptions=True)

    def _watch_inbox(self, directory: str, mailbox: MailboxId) -> None:
        def changed() -> None:
            self._inboxes_to_check.add(mailbox)
            self._has_inboxes_to_check.set()

        self._events.watch(directory, changed)

    def _watch_outbox(self, link: Link) -> None:
        """Watch each mailbox of the link's stand-in for new mail, and have it scanned once now."""

        def changed(mailbox: MailboxId) -> None:
            link.outbox.to_scan.add(mailbox)
            link.has_work.set()

        for session, handle in link.outbox.stand_in.mailboxes():
            mailbox = MailboxId(session, handle)
            try:
                self._events.watch(link.outbox.stand_in.inbox(session, handle), partial(changed, mailbox))
                link.outbox.to_scan.add(mailbox)
            except amq.AmqError as error:
                self._journal.warn(str(error))

    async def _keep_ticking(self) -> None:
        """About once a second, look for what no file event announces. Ends when the settings have changed."""
        next_rescan = 0.0
        while self._settings.is_current():
            started = time.monotonic()
            census = self._settings.queue.census()
            rescans = started > next_rescan or not self._events.sees_everything
            for link in self.links.values():
                if rescans:
                    try:
                        self._watch_outbox(link)
                    except amq.AmqError as error:
                        link.set_problem(str(error))
                link.tick(census)
            if rescans:
                next_rescan = started + _RESCAN
            self._inboxes_to_check.update(self._progress.mailboxes())
            self._has_inboxes_to_check.set()
            self._journal.save()
            await asyncio.sleep(max(1, 20 * (time.monotonic() - started)))  # At most a twentieth of the time.

    async def _keep_house(self) -> None:
        """Keep the server from redelivering envelopes that are being downloaded, and delete sent attachments."""
        deleting: asyncio.Future[None] | None = None
        while True:
            for message in list(self._unacked.values()):
                await self._server.send_unconfirmed(message.in_progress())
            if not deleting or deleting.done():
                deleting = asyncio.ensure_future(self._delete_sent_attachments())  # It can wait long for a lock.
            await asyncio.sleep(ACK_WAIT / 4)

    async def _delete_sent_attachments(self) -> None:
        for link in self.links.values():
            if link.outbox.may_have_unneeded_attachments:
                link.outbox.may_have_unneeded_attachments = False
                try:
                    await asyncio.to_thread(link.outbox.stand_in.drop_attachments)
                except amq.AmqError as error:
                    self._journal.warn(str(error))

    async def _keep_reporting_progress(self) -> None:
        """Tell each project what our agents do with its mail."""
        while True:
            await self._has_inboxes_to_check.wait()
            self._has_inboxes_to_check.clear()
            started = time.monotonic()
            while self._inboxes_to_check:
                try:
                    for project, news in self._progress.changes(self._inboxes_to_check.pop()):
                        self.links[project].queue_news([news])
                except amq.AmqError as error:
                    self._journal.warn(str(error))
            await asyncio.sleep(max(0.01, 4 * (time.monotonic() - started)))  # At most a fifth of the time.

    async def _until_quiet(self) -> bool:
        started = time.monotonic()
        while True:
            await asyncio.sleep(0.05)
            links, now = self.links.values(), time.monotonic()
            if self._unacked or not self._server.caught_up or not all(link.is_idle() for link in links):
                continue
            last_active = max([started, *(link.last_active for link in links)])
            if now - last_active < _QUIET and now - started < _LONGEST:
                continue
            # If a killed run left envelopes unacked, the server delivers them again only after ACK_WAIT.
            if now - started > ACK_WAIT + 2 or not await self._server.waiting_for(self._settings.address):
                await self._delete_sent_attachments()
                return True

    async def _keep_receiving(self) -> None:
        while not self._server.closed.is_set():
            messages = await self._server.fetch(has_unacked=lambda: bool(self._unacked))
            if not self._settings.is_current():  # A project that has just been unlinked is shut out at once.
                for message in messages:
                    await self._server.send_unconfirmed(message.nak())
                return
            for message in messages:
                await self._take_envelope(message)
                if id(message) not in self._unacked:
                    await self._server.send_unconfirmed(message.ack())

    async def _take_envelope(self, message: Msg) -> None:
        """Whatever fails here is acked all the same: its sender has it, and will send it again."""
        link = None
        try:
            key = envelope.sender(message.data)
            link = self._links_by_key.get(key)
            opened = OpenedEnvelope(message.data, self._settings.key)
        except Refused as refusal:
            what = f"an envelope in the name of {link.name}" if link else "an envelope"
            self._journal.note_refusal(what, str(refusal))
            return
        if link is None:
            await self._refuse_stranger(key, opened)
            return
        for take in (self._take_census, self._take_answers, self._take_news):
            try:
                take(link, opened)
            except (Refused, amq.AmqError) as error:
                link.set_problem(str(error))
        if opened.mail:
            await self._take_mail(link, message, opened)

    async def _refuse_stranger(self, key: bytes, opened: OpenedEnvelope) -> None:
        """Tell a project that it is not linked here, at most as often as that is reported."""
        if opened.unlinked:
            return  # It is telling us the same. An answer would go back and forth.
        reason = "another key is linked under that name" if opened.name in self.links else "it is not linked"
        if self._journal.note_refusal(f'"{opened.name}" ({keys.address(key)})', reason):
            body = {"from": self._settings.name, "serial": self._journal.next_serial(), "unlinked": True}
            await self._server.notify(keys.address(key), envelope.seal(self._settings.key, key, body))

    def _take_census(self, link: Link, opened: OpenedEnvelope) -> None:
        """Mirror the project's sessions and agents, or note that it has not linked us."""
        # An old envelope may come late, or be replayed. It must not undo a newer one.
        is_newest = bool(opened.census or opened.unlinked) and opened.serial > link.state.census
        if not opened.unlinked:
            link.note_contact(is_hello=opened.hello and is_newest)
        if not is_newest:
            return
        link.state.census = opened.serial
        if opened.unlinked and not link.state.unlinked:
            self._journal.warn(f"{link.name}: {UNLINKED}")
        link.state.unlinked = opened.unlinked
        if opened.census:
            self._inbound[link.name].known_senders.clear()
            try:
                link.outbox.stand_in.mirror(opened.census)
            finally:  # One mailbox may have failed, and others have been made.
                self._watch_outbox(link)

    def _take_answers(self, link: Link, opened: OpenedEnvelope) -> None:
        """Take the project's answers to our mail, and its echoes of our news."""
        answers = opened.answers
        if opened.serial <= link.state.answers:  # An old refusal must not kill mail that has been retried since.
            answers = [answer for answer in answers if answer.verdict == "stored"]
        elif answers:
            link.state.answers = opened.serial
        link.outbox.take_answers(answers, link.set_problem)
        for echo in opened.echoes:
            link.unanswered.remove(echo.key)
        link.queue_news(self._progress.take_echoes(link.name, opened.echoes))

    def _take_news(self, link: Link, opened: OpenedEnvelope) -> None:
        """Write down what has become of our mail there, and echo it. Of late news only `done` holds, being final."""
        is_newest = opened.serial > link.state.news
        if opened.news and is_newest:
            link.state.news = opened.serial
        by_mailbox = defaultdict(list)
        for news in opened.news:
            if is_newest or news.state == DONE:
                by_mailbox[news.mailbox].append(news)
        for (session, handle), updates in by_mailbox.items():
            states = {news.id: news.facts | {"state": news.state} for news in updates}
            try:
                link.outbox.stand_in.relay(session, handle, states)
            except amq.AmqError as error:  # Without an echo this news comes again. That of other mailboxes counts now.
                link.set_problem(str(error))
                continue
            link.echoes += [news._replace(state=news.state[:16], facts={}) for news in updates]

    async def _take_mail(self, link: Link, message: Msg, opened: OpenedEnvelope) -> None:
        """Deliver the mail that is wholly in the envelope, and leave the rest to `_keep_downloading`."""
        complete, to_download = [], []
        for incoming in opened.mail:
            if incoming.mail.inline and not incoming.mail.objects:
                complete.append(incoming)
            else:
                to_download.append(incoming)
        if to_download:
            self._unacked[id(message)] = message
            self._downloads[link.name].put_nowait((message, to_download))
        self._queue_answers(link, await self._inbound[link.name].take(complete))

    def _queue_answers(self, link: Link, answers: list[Answer]) -> None:
        link.answers += answers
        link.has_work.set()
        inbound = self._inbound[link.name]
        if inbound.has_added_mailboxes:  # A reply to the new sender should leave at once.
            inbound.has_added_mailboxes = False
            with suppress(amq.AmqError):  # The next rescan tries again, and reports it.
                self._watch_outbox(link)

    async def _keep_downloading(self, link: Link) -> None:
        while not self._server.closed.is_set():
            message, batch = await self._downloads[link.name].get()
            for incoming in batch:
                transfer = objects.Transfer(self._server, self._settings, link.key, incoming.mail)
                spool = f"{self._directory}/spool/{transfer.name}"
                self._queue_answers(link, [await self._inbound[link.name].download(transfer, incoming, spool)])
            await self._server.send_unconfirmed(message.ack())
            del self._unacked[id(message)]


def _restore(saved: Any) -> Unanswered:
    try:
        return Unanswered(saved or ())
    except (TypeError, ValueError, OverflowError):
        return Unanswered()  # The file is damaged, so what it listed is sent again.
