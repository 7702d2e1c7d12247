"""Read the overview that `amq status` shows: what each agent is doing, the open requests, and what needs a person."""

from __future__ import annotations

import time

from amq.base import codec, message, text
from amq.base.address import Address
from amq.base.errors import AmqError, describe
from amq.mail.mailbox import attempts, boxes, dlq
from amq.queue import layout, pin, presence, tree
from amq.queue.layout import HUMAN
from amq.requests import model, store, waits, wording
from amq.requests.correspondence import RECEIVED, Correspondence
from amq.requests.open_requests import OpenRequests
from amq.requests.overview_cache import CachedMailbox, OverviewCache
from amq.requests.records import AgentSummary, Need, Overview, RequestSummary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.open_requests import Evidence
    from amq.requests.store import StoredRequest


def _count_lapsed(mailbox_dir: str, unread: Sequence[str]) -> int:
    """Leases that have run out, and whose mail nobody has taken since. That mail is still held, or unread again."""
    still_held = sum(1 for entry in boxes.held(mailbox_dir) if entry.attempt and entry.expired())
    if not boxes.directory(mailbox_dir, "inbox/attempts"):
        return still_held
    return still_held + sum(1 for name in unread if attempts.has_lapsed(attempts.last(mailbox_dir, name)))


def _may_change_by_itself(mailbox_dir: str, record: presence.Record, activity: presence.Activity) -> bool:
    """Whether the mailbox's summary can change while its files do not: as time passes, or when a process ends."""
    ends_with_a_process = record.holds_lock and activity.state != "gone"
    ends_with_time = record.heard_at or activity.state == "working"
    return bool(ends_with_a_process or ends_with_time or boxes.files(mailbox_dir, "new") or boxes.held(mailbox_dir))


def _own_note(record: presence.Record) -> str:
    """The status and the note that an agent has given in its presence record."""
    parts = (record.status, record.note)
    return ": ".join(part[:200] for part in parts if part not in ("", "active"))


def _id_and_subject(mail: Correspondence, request: Message) -> str:
    return f"{message.short(request.id)} {codec.quote(request.subject[:60] or mail.opening(request, 60))}"


def _subcommand(kind: model.NeedKind, id: str, pause: presence.Pause | None) -> list[str]:
    """The words after `amq` of the command that deals with a need. `id` is that of its message, if it has one."""
    match kind:
        case "mail":
            return ["reply", message.short(id), "TEXT"] if id else ["recv"]
        case "request":
            return ["forward", message.short(id), "--to", "HANDLE"]
        case "circle":
            return ["cancel", message.short(id)]
        case "blocked" | "lease":
            return ["list"]
        case "pause":
            return list(pause.remedy) if pause else []
        case "dead_letter":
            return ["dlq", "list"]
        case _:
            model.unhandled(kind)


class OverviewReader:
    """Reads every mailbox of a base root and its sessions, but for those that `OverviewCache` knows to be unchanged."""

    def __init__(self, root: Root, is_covered: Callable[[Json], bool] | None, seconds: float) -> None:
        self._root = root
        self._is_covered = is_covered
        self._deadline = time.monotonic() + seconds
        self._places = tree.places(root, True)  # The base root, and then its sessions.
        self._cache = OverviewCache(self._places[0])
        self._overview = Overview()

    def read(self) -> Overview:
        overview = self._overview
        for place in self._root.ctx.track(self._places, "Reading mail", len(self._places), lambda _: 1):
            if place.session and self._is_out_of_time():
                break
            for handle, cached in self._cache.mailboxes(place).items():
                self._add_mailbox(place, handle, cached)
        self._cache.save([place.session for place in self._places])
        overview.circles = waits.find_circles(overview.waits)
        for circle in overview.circles:
            self._add_circle(circle)
        overview.needs.sort(key=lambda need: need.kind != "mail")  # The person's own mail comes first.
        overview.requests.sort(key=lambda request: request.message.id)
        return overview

    def _is_out_of_time(self) -> bool:
        if time.monotonic() >= self._deadline:
            self._overview.is_whole = False
        return not self._overview.is_whole

    def _add_mailbox(self, place: Root, handle: str, cached: CachedMailbox) -> None:
        """Whatever the cache does not know is read from the files."""
        rows, evidence = cached.rows, cached.evidence
        if rows is not None and evidence is not None:
            self._overview.agents += map(AgentSummary.from_json, rows)
            return
        try:
            if rows is None or handle == HUMAN:  # The person's open requests are needs, and are found here.
                rows = self._add_agent(place, handle)
            else:
                self._overview.agents += map(AgentSummary.from_json, rows)
            if evidence is None and not self._is_out_of_time():
                evidence = self._add_requests(place, handle)
        except (AmqError, OSError) as error:
            self._root.ctx.warn(describe(error))
        self._cache.update(place, handle, rows, evidence)

    def _add_need(
        self,
        kind: model.NeedKind,
        place: Root,
        handle: str,
        words: str,
        *,
        id: str = "",
        count: int = 0,
        pause: presence.Pause | None = None,
    ) -> None:
        """Its command names the root, unless the terminal that asked for the overview would find that by itself."""
        subcommand, flags = _subcommand(kind, id, pause), ["--me", handle]
        if place.path != self._root.path or self._root.explicit:
            flags += ["--root", place.path]
            if pin.current(place.ctx) and subcommand != ["list"]:  # The pin does not keep anyone from looking.
                flags.append("--ignore-session-pin")
        if place.session:
            words += f" in session {place.session}"
        address, command = Address(handle, session=place.session), text.command("amq", *subcommand, *flags)
        need = Need(kind, address, words, command, id=id, count=count)
        need.name = pause.name if pause else kind
        self._overview.needs.append(need)

    def _unread(self, mailbox_dir: str, handle: str) -> list[str]:
        """File names, less expired mail, and mail to the person for which a layer shows a need of its own."""
        is_covered = self._is_covered if handle == HUMAN else None
        headers = boxes.headers(mailbox_dir, "new", lambda _: None)  # A corrupt file is for `recv` to report.
        return [
            name
            for name, _, header in headers
            if not (message.has_expired(header) or (is_covered and is_covered(header)))
        ]

    def _add_agent(self, place: Root, handle: str) -> list[Json] | None:
        """Add a mailbox's summary and its needs. Returns the rows to cache, or None if it must be read again."""
        mailbox_dir = layout.mailbox(place.path, handle)
        if not boxes.directory(mailbox_dir, "inbox"):
            return None
        needs_before = len(self._overview.needs)
        record = presence.stored(mailbox_dir)
        activity = presence.activity(mailbox_dir, record, identity=place.ctx.identity)
        unread = self._unread(mailbox_dir, handle)
        address = Address(handle, session=place.session)
        agent = AgentSummary(address, activity.state, activity.since, activity.detail, activity.seen)
        agent.note, agent.unread = _own_note(record), len(unread)
        agent.leased, agent.lapsed = boxes.count_leases(mailbox_dir), _count_lapsed(mailbox_dir, unread)
        is_listed = handle != HUMAN or bool(unread)
        if is_listed:
            self._overview.agents.append(agent)
        if handle == HUMAN:
            self._add_persons_mail(place, unread)
        if activity.state == "blocked":
            self._add_need("blocked", place, handle, f"{handle} is {activity}, and waits for you at its terminal")
        if agent.lapsed:
            words = f"{handle} took {text.count(agent.lapsed, 'message')} on lease, and let that run out"
            self._add_need("lease", place, handle, words)
        if (pause := place.ctx.identity.pause_in(record.whole)) and activity.state != "gone":
            self._add_need("pause", place, handle, f"Mail no longer wakes {handle}, which {pause.cause}", pause=pause)
        if dead := dlq.count_waiting(mailbox_dir):
            self._add_need("dead_letter", place, handle, f"{handle} has {text.count(dead, 'dead letter')}", count=dead)
        if len(self._overview.needs) > needs_before or _may_change_by_itself(mailbox_dir, record, activity):
            return None
        return [agent.to_json()] if is_listed else []

    def _add_persons_mail(self, place: Root, unread: list[str]) -> None:
        """Each open request to the person is a need of its own, read or not. Other unread mail is one more."""
        mail = OpenRequests(place, HUMAN)
        owed = store.owed(mail, RECEIVED)
        for request in owed:
            asker = message.byline(request.message.header)
            words = f"{asker} waits for your answer to {_id_and_subject(mail, request.message)}"
            self._add_need("mail", place, HUMAN, words, id=request.id)
        if others := len(set(unread).difference(request.name for request in owed)):
            self._add_need("mail", place, HUMAN, f"You have {text.count(others, 'unread message')}", count=others)

    def _add_requests(self, place: Root, handle: str) -> Evidence | None:
        """Add the open requests that an agent has sent. If all are closed, returns the evidence of that."""
        mail = OpenRequests(place, handle)
        for sent, copies in store.awaited(mail):
            if open_copies := [copy for copy in copies if copy.is_open]:
                self._add_request(mail, sent, open_copies)
        return mail.evidence_that_all_are_closed()

    def _add_request(self, mail: Correspondence, sent: Message, open_copies: list[StoredRequest]) -> None:
        place = mail.root
        summary = RequestSummary(
            sent,
            asker=Address(sent.sender, session=place.session),
            waiting_for=[copy.recipient_name for copy in open_copies],
            about=sent.subject or mail.opening(sent, 100),
            problem="; ".join(filter(None, map(wording.holdup, open_copies))),
        )
        self._overview.requests.append(summary)
        if hopeless := [copy for copy in open_copies if copy.problem in model.CANNOT_ANSWER]:
            reasons = "; ".join(map(wording.holdup, hopeless))
            words = f"{reasons}, and {sent.sender} waits for {_id_and_subject(mail, sent)}"
            self._add_need("request", place, sent.sender, words, id=sent.id)
        self._overview.waits += waits.of_request(place, sent, open_copies)

    def _add_circle(self, circle: tuple[Address, ...]) -> None:
        """The need's command cancels one of the circle's requests."""
        wait = next(wait for wait in self._overview.waits if wait.circle == circle)
        place = self._root.in_session(wait.waiter.session) if wait.waiter.session else self._places[0]
        words = f"{', '.join(map(str, circle))} wait on each other; one of them must answer or cancel"
        self._add_need("circle", place, wait.waiter.handle, words, id=wait.message.id)
