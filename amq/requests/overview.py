"""Read the overview that `amq status` shows: what each agent is doing, the open requests, and what needs a person."""

from __future__ import annotations

import time

from amq.base import cache, message
from amq.base.address import Address
from amq.base.errors import AmqError, describe
from amq.mail.mailbox import attempts, boxes, dlq, marks
from amq.queue import layout, notifier, presence, tree, whereabouts
from amq.queue.layout import HUMAN
from amq.requests import store, waits, wording
from amq.requests.correspondence import RECEIVED, SENT, Correspondence
from amq.requests.needs import Needs
from amq.requests.open_requests import LiveMail, OpenRequests
from amq.requests.overview_cache import Findings, OverviewCache
from amq.requests.records import AgentSummary, Overview, RequestSummary
from amq.requests.root_reading import RootReading
from amq.requests.tree_survey import TreeSurvey

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.stalls import Survey
    from amq.requests.store import StoredRequest


def _lapsed_names(mailbox_dir: str, unread: Iterable[str]) -> set[str]:
    """Leases that have run out, and whose mail nobody has taken since. That mail is still held, or unread again."""
    names = {entry.name for entry in boxes.held(mailbox_dir) if entry.attempt and entry.expired()}
    if boxes.directory(mailbox_dir, "inbox/attempts"):
        names.update(name for name in unread if attempts.has_lapsed(attempts.last(mailbox_dir, name)))
    return names


def _still_to_do(mail: Correspondence, names: set[str]) -> list[Message]:
    """Those of these unread or held messages that are work, and have been neither answered nor called off."""
    if not names:
        return []
    owed = {request.name for request in store.owed(mail, ("new", "held"))}

    def is_work(waiting: Message) -> bool:
        if waiting.mail_type == "request":
            return waiting._name in owed
        is_void = message.has_expired(waiting.header) or marks.is_called_off(mail.mailbox_dir, waiting._name)
        return waiting.mail_type != "notice" and not is_void

    return [waiting for waiting in mail.mail(("new", "held")) if waiting._name in names and is_work(waiting)]


def _may_change_by_itself(mailbox_dir: str, record: presence.Record, activity: presence.Activity) -> bool:
    """Whether the mailbox's summary can change while its files do not: as time passes, or when a process ends."""
    ends_with_a_process = record.holds_lock and activity.state != "gone"
    ends_with_time = record.heard_at or activity.state == "working"
    return bool(ends_with_a_process or ends_with_time or boxes.held(mailbox_dir))


def _stamps_of_unread(mailbox_dir: str, unread: dict[str, Json], read_at: int) -> dict[str, int] | None:
    """By path. None if the count of unread mail may change although these files do not."""
    files = boxes.files(mailbox_dir, "new")
    if files and boxes.directory(mailbox_dir, "inbox/attempts"):
        return None
    stamps = {}
    for name, path in files:
        stamp = cache.stamp([path], read_at=read_at)
        if not stamp or name not in unread or "expires" in unread[name]:
            return None
        stamps[path] = stamp
    return stamps


def _is_vacant(place: Root, handle: str) -> bool:
    """Whether no agent but a guest can come to run in this mailbox without changing its directory."""
    return not (notifier.has_record(layout.mailbox(place.path, handle)) or whereabouts.runs_in(place.path, handle))


def _own_note(record: presence.Record) -> str:
    """The status and the note that an agent has given in its presence record."""
    parts = (record.status, record.note)
    return ": ".join(part[:200] for part in parts if part not in ("", "active"))


def _summary(
    mail: Correspondence, request: Message, asker: Address, open_copies: list[StoredRequest]
) -> RequestSummary:
    summary = RequestSummary(
        request,
        asker,
        waiting_for=[copy.recipient_name for copy in open_copies],
        about=request.subject or mail.opening(request, 100),
        problem="; ".join(filter(None, map(wording.holdup, open_copies))),
    )
    summary.recipients = [copy.recipient for copy in open_copies]
    return summary


class OverviewReader:
    """Reads every mailbox of a base root and its sessions, but for those that `OverviewCache` knows to be unchanged."""

    def __init__(self, root: Root, is_covered: Callable[[Json], bool] | None, seconds: float) -> None:
        self._root = root
        self._is_covered = is_covered
        self._seconds_left = seconds
        self._places = tree.places(root)  # The base root, and then its sessions.
        self._cache = OverviewCache(self._places[0])
        self._overview = Overview()
        self._needs = Needs(root, self._overview)
        self._warnings = 0

    def read(self) -> Overview:
        overview, readings = self._overview, []
        for place in self._root.ctx.track(self._places, "Reading mail", len(self._places), lambda _: 1):
            if place.session and self._is_out_of_time():
                break
            readings.append(reading := self._reading_of(place))
            overview.agents += reading.agents
        self._cache.save([place.session for place in self._places])
        self._judge_requests(readings)
        overview.circles = waits.find_circles(overview.waits)
        overview.needs = self._needs.result()
        overview.requests.sort(key=lambda request: request.message.id)
        return overview

    def _is_out_of_time(self) -> bool:
        if self._seconds_left <= 0:
            self._overview.is_whole = False
        return not self._overview.is_whole

    def _reading_of(self, place: Root) -> RootReading:
        kept: dict[str, RootReading] | None = place.ctx.tracker.kept_while_asleep(place.path)
        if kept is None:
            return self._read_root(place)
        key = f"overview {self._places[0].peers}"
        if key in kept and kept[key].still_holds():
            return kept[key]
        kept.pop(key, None)
        warnings_before, reading = self._warnings, self._read_root(place)
        if self._warnings == warnings_before and reading.prepare_to_keep():
            kept[key] = reading
        return reading

    def _read_root(self, place: Root) -> RootReading:
        reading = RootReading(place)
        for handle, known in self._cache.mailboxes(place).items():
            self._add_mailbox(reading, handle, known)
        return reading

    def _add_mailbox(self, reading: RootReading, handle: str, known: Findings | None) -> None:
        if known is None:
            # Only what no cache has counts against the time. Or what must be read each time could use it all up.
            began = time.monotonic()
            known = self._read_mailbox(reading, handle, Findings())
            self._seconds_left -= time.monotonic() - began
        elif known.unread_stamps is None or known.evidence is None or known.live:
            known = self._read_mailbox(reading, handle, known)
        if known.agent:
            reading.agents.append(known.agent)
        if not known.is_vacant:
            reading.occupied.append(handle)
        if known.unread_stamps is None:
            reading.needs_each_look = True
        if known.unread_stamps is None or known.unread_stamps:
            reading.with_unread.add(handle)
        if known.evidence is None:
            reading.skipped.add(handle)
        if known.live:
            reading.with_live_mail.add(handle)

    def _read_mailbox(self, reading: RootReading, handle: str, known: Findings) -> Findings:
        """Read from the files whatever is not `known`."""
        place, findings = reading.place, Findings()
        try:
            if known.unread_stamps is None or handle == HUMAN:  # The person's open requests are needs, found here.
                self._read_agent(place, handle, findings)
            else:
                findings.agent, findings.unread_stamps = known.agent, known.unread_stamps
                findings.is_vacant = known.is_vacant
            live_mail = LiveMail(place, handle, known.live) if known.live else None
            if known.evidence is not None and (not live_mail or live_mail.is_still_whole(known.evidence)):
                if live_mail:
                    self._add_requests(reading, live_mail)
                findings.live, findings.evidence = known.live, known.evidence
            elif self._is_out_of_time():
                return findings
            else:
                self._add_requests(reading, mail := OpenRequests(place, handle))
                # Any other request that the agent has received is found in its asker's outbox.
                in_boxes = (*RECEIVED, *SENT) if place.peers or handle == HUMAN else SENT
                findings.live, findings.evidence = mail.mail_to_watch(in_boxes)
        except (AmqError, OSError) as error:
            self._warn(describe(error))
        self._cache.update(place, handle, findings)
        return findings

    def _warn(self, words: str) -> None:
        self._overview.has_gaps = True
        self._warnings += 1
        self._root.ctx.warn(words)

    def _unread(self, mailbox_dir: str, handle: str) -> dict[str, Json]:
        """Headers by file name, less expired mail, and mail to the person for which a layer shows a need of its own."""
        is_covered = self._is_covered if handle == HUMAN else None
        headers = boxes.headers(mailbox_dir, "new", lambda _: None)  # A corrupt file is for `recv` to report.
        return {
            name: header
            for name, _, header in headers
            if not (message.has_expired(header) or (is_covered and is_covered(header)))
        }

    def _read_agent(self, place: Root, handle: str, findings: Findings) -> None:
        """Put a mailbox's summary into `findings`, and add its needs."""
        mailbox_dir, began = layout.mailbox(place.path, handle), time.time_ns()
        if not boxes.directory(mailbox_dir, "inbox"):
            return
        record = presence.stored(mailbox_dir)
        activity = presence.activity(mailbox_dir, record, identity=place.ctx.identity)
        mail, unread = OpenRequests(place, handle), self._unread(mailbox_dir, handle)
        written = {name for name, header in unread.items() if message.mail_type(header) != "notice"}
        lapsed = _still_to_do(mail, _lapsed_names(mailbox_dir, unread))
        address = Address(handle, session=place.session)
        agent = AgentSummary(address, activity.state, activity.since, activity.detail, activity.seen)
        agent.note, agent.unread, agent.notices = _own_note(record), len(unread), len(unread) - len(written)
        agent.leased, agent.lapsed = boxes.count_leases(mailbox_dir), len(lapsed)
        agent.is_guest = record.is_guest
        if handle != HUMAN or unread:
            findings.agent = agent
        if handle == HUMAN:
            owed = store.owed(mail, RECEIVED)
            self._needs.add_persons_mail(mail, owed, len(written.difference(request.name for request in owed)))
        else:
            owed = []
            for waiting in lapsed:
                self._needs.add_lapsed(mail, waiting)
        # Once its work has been handed over, an agent's dialog holds nothing up until it gets more mail.
        if activity.state == "blocked" and (written or not record.is_handed_over):
            self._needs.add_blocked(place, handle, activity)
        may_need_the_person = self._add_troubles(place, handle, record, activity)
        if not _may_change_by_itself(mailbox_dir, record, activity):
            findings.is_vacant = agent.is_vacant = _is_vacant(place, handle)
            if not (owed or may_need_the_person or (handle == HUMAN and unread)):
                findings.unread_stamps = _stamps_of_unread(mailbox_dir, unread, began)

    def _add_troubles(self, place: Root, handle: str, record: presence.Record, activity: presence.Activity) -> bool:
        """Add the needs of an agent that is paused or has dead letters. True if it is or has any, or is blocked."""
        mailbox_dir = layout.mailbox(place.path, handle)
        if (pause := place.ctx.identity.pause_in(record.whole)) and activity.state != "gone":
            self._needs.add_pause(place, handle, pause)
        readable = dlq.letters(mailbox_dir, lambda _: None)  # `amq dlq list` warns of the others.
        dead = [letter for letter in readable if letter.state != "delivered"]
        if wanted := [letter for letter in dead if letter.is_waiting()]:
            self._needs.add_dead_letters(place, handle, wanted)
        return bool(activity.state == "blocked" or pause or dead)

    def _add_requests(self, reading: RootReading, mail: Correspondence) -> None:
        """Collect the open requests that an agent has sent, or has from another project."""
        place = reading.place
        for sent, copies in store.awaited(mail, self._warn):
            if open_copies := [copy for copy in copies if copy.is_open]:
                reading.awaited.setdefault(mail.me, []).append((mail, sent, open_copies))
        for received in mail.requests(RECEIVED, SENT) if place.peers else ():
            # Its asker's project shows it too, but that may be on another host, and only we can move it here.
            if received.header.get("reply_project") in place.peers:
                reading.received.append(store.StoredRequest(mail, received, mail.me, place.path, as_recipient=True))

    def _judge_requests(self, readings: list[RootReading]) -> None:
        """Only once every mailbox has been read, since a request's stall depends on where its recipient runs."""
        survey = TreeSurvey(self._root, readings)
        for awaited in (one for reading in readings for of_agent in reading.awaited.values() for one in of_agent):
            try:
                self._add_sent(survey, *awaited)
            except (AmqError, OSError) as error:
                self._warn(describe(error))
        for request in (request for reading in readings for request in reading.received):
            try:
                self._add_received(survey, request)
            except (AmqError, OSError) as error:
                self._warn(describe(error))

    def _add_sent(self, survey: Survey, mail: Correspondence, sent: Message, open_copies: list[StoredRequest]) -> None:
        place = mail.root
        survey.judge(open_copies)
        self._overview.requests.append(_summary(mail, sent, Address(sent.sender, session=place.session), open_copies))
        self._needs.add_sent(open_copies)
        self._overview.waits += waits.of_request(place, sent, open_copies)

    def _add_received(self, survey: Survey, request: StoredRequest) -> None:
        survey.judge([request])
        self._needs.add_received(request)
        if request.is_open and (asker := Address.for_reply(request.message.header)):
            self._overview.from_other_projects.append(_summary(request.mail, request.message, asker, [request]))
