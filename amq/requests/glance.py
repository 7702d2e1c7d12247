"""A whole tree at a glance: what each agent is doing, the open requests, and what only a person can mend."""

from __future__ import annotations

import time

from amq.base import codec, message, text
from amq.base.errors import AmqError, describe
from amq.mail.mailbox import attempts, boxes, dlq
from amq.queue import layout, pin, presence, tree
from amq.requests import model, store, waits, wording
from amq.requests.correspondence import RECEIVED, Correspondence
from amq.requests.open_requests import OpenRequests
from amq.requests.overview_cache import OverviewCache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.requests.store import StoredRequest


def _lapsed(mailbox_dir: str, unread: Sequence[str]) -> int:
    """Leases that have run out, and whose mail nobody has taken since."""
    held = sum(bool(entry.attempt) and entry.expired() for entry in boxes.held(mailbox_dir))
    if not boxes.directory(mailbox_dir, "inbox/attempts"):
        return held
    return held + sum(attempts.has_lapsed(attempts.last(mailbox_dir, name)) for name in unread)


def _is_at_rest(mailbox_dir: str, record: Json, activity: presence.Activity) -> bool:
    """Whether it has no mail on its way, and no state that ends with a process or with time."""
    may_end = (record.get("holds_lock") and activity.state != "gone") or "heard_at" in record
    return not (may_end or activity.state == "working" or boxes.files(mailbox_dir, "new") or boxes.held(mailbox_dir))


class Glance:
    """Each list holds the rows of `amq status --json`. Mail to `user` that `is_covered` has a need of another kind.

    With `seconds`, it stops reading old mail after that long, and is then not `is_whole`. The next one gets further.
    """

    def __init__(self, root: Root, is_covered: Callable[[Json], bool], seconds: float = float("inf")) -> None:
        root.require()
        self._root, self._is_covered = root, is_covered
        self._deadline, self.is_whole = time.monotonic() + seconds, True
        self.agents: list[Json] = []
        self.requests: list[Json] = []
        self.needs_you: list[Json] = []
        self.waits: list[Json] = []
        places = tree.places(root, True)
        self._cache = OverviewCache(places[0])
        for place in root.ctx.track(places, "Reading mail", len(places), lambda _: 1):
            if place.session and self._is_out_of_time():
                break
            for handle, (_, rows, marks) in self._cache.of(place).items():
                if rows is not None and marks is not None:
                    self.agents += rows
                else:
                    self._add_mailbox(place, handle, rows, marks)
        self._cache.keep([place.session for place in places])
        self.circles = waits.circles(waits.with_circles(self.waits))
        self._add_circles()
        self.needs_you.sort(key=lambda need: need["kind"] != "mail")
        self.requests.sort(key=lambda row: row["id"])

    def _is_out_of_time(self) -> bool:
        self.is_whole = self.is_whole and time.monotonic() < self._deadline
        return not self.is_whole

    def _add_mailbox(self, place: Root, handle: str, rows: list[Json] | None, marks: list[str] | None) -> None:
        """`rows` and `marks` are as `OverviewCache` has them."""
        try:
            if rows is None or handle == layout.HUMAN:  # What the person owes is a need too.
                rows = self._add_agent(place, handle)
            else:
                self.agents += rows
            if marks is None and not self._is_out_of_time():
                marks = self._add_requests(place, handle)
        except (AmqError, OSError) as error:
            self._root.ctx.warn(describe(error))
        self._cache.note(place, handle, rows, marks)

    def _need(self, kind: str, words: str, place: Root, handle: str, *command: str, **facts: object) -> None:
        flags = ["--me", handle]
        if place.path != self._root.path or self._root.explicit:
            flags += ["--root", place.path]
            flags += ["--ignore-session-pin"] if pin.current(place.ctx) and command[0] != "list" else []
        where = f" in session {place.session}" if place.session else ""
        need = {"kind": kind, "text": words + where, "command": text.command("amq", *command, *flags)}
        self.needs_you.append(need | {"handle": handle, "session": place.session} | facts)

    def _add_agent(self, place: Root, handle: str) -> list[Json] | None:
        """Returns the rows that it added, if only a change to the mailbox can change what it has to say."""
        if not boxes.directory(mailbox_dir := layout.mailbox(place.path, handle), "inbox"):
            return None
        first, needs = len(self.agents), len(self.needs_you)
        record = presence.stored(mailbox_dir)
        activity, headers = presence.activity(mailbox_dir, record), boxes.headers(mailbox_dir, "new", lambda _: None)
        names = [
            name
            for name, _, header in headers
            if not (message.has_expired(header) or (handle == layout.HUMAN and self._is_covered(header)))
        ]
        unread, leased, lapsed = len(names), boxes.count_leases(mailbox_dir), _lapsed(mailbox_dir, names)
        if handle != layout.HUMAN or unread:
            said = (record.get("status"), record.get("note"))
            note = ": ".join(words[:200] for words in said if isinstance(words, str) and words not in ("", "active"))
            row = {"handle": handle, "session": place.session} | activity.row()
            self.agents.append(
                row | {"unread": unread, "leased": leased, "lapsed": lapsed, "seen": activity.seen, "note": note}
            )
        if handle == layout.HUMAN:
            self._add_own_mail(place, names)
        if activity.state == "blocked":
            self._need("blocked", f"{handle} is {activity}, and waits for you at its terminal", place, handle, "list")
        if lapsed:
            words = f"{handle} took {text.count(lapsed, 'message')} on lease, and let that run out"
            self._need("lease", words, place, handle, "list")
        if record.get("braked") and activity.state != "gone":
            words = f"Mail no longer wakes {handle}, which did nothing but mail for many turns"
            self._need("brake", words, place, handle, "wake", "resume")
        if dead := dlq.count_waiting(mailbox_dir):
            self._need(
                "dead_letter",
                f"{handle} has {text.count(dead, 'dead letter')}",
                place,
                handle,
                "dlq",
                "list",
                count=dead,
            )
        is_calm = needs == len(self.needs_you) and _is_at_rest(mailbox_dir, record, activity)
        return self.agents[first:] if is_calm else None

    def _add_requests(self, place: Root, handle: str) -> list[str] | None:
        """Returns the marks that closed them, if all are closed for good."""
        mail = OpenRequests(place, handle)
        for request, ends in store.awaited(mail):
            if ends := [end for end in ends if end.is_open]:
                self._add_request(mail, request, ends)
                self.waits += waits.rows(place, request, ends)
        return mail.all_settled_by()

    def _add_own_mail(self, place: Root, unread: list[str]) -> None:
        """Each question is a need of its own, read or not."""
        mail = OpenRequests(place, layout.HUMAN)
        owed = store.owed(mail, RECEIVED)
        for found in owed:
            words = f"{message.byline(found.message.header)} waits for your answer to {_named(mail, found.message)}"
            self._need("mail", words, place, layout.HUMAN, "reply", message.short(found.id), "TEXT", id=found.id)
        if rest := len(set(unread).difference(found.name for found in owed)):
            self._need(
                "mail", f"You have {text.count(rest, 'unread message')}", place, layout.HUMAN, "recv", count=rest
            )

    def _add_request(self, mail: Correspondence, request: Message, ends: list[StoredRequest]) -> None:
        place = mail.root
        row = {
            "id": request.id,
            "from": request.sender,
            "to": [end.recipient_name for end in ends],
            "session": place.session,
        }
        row |= {"subject": request.subject, "created": request.created, "thread": request.thread}
        row |= {"asked": request.to, "about": request.subject or mail.opening(request, 100)}
        self.requests.append(row | {"problem": "; ".join(filter(None, map(wording.holdup, ends)))})
        if stuck := [end for end in ends if end.problem in model.CANNOT_ANSWER]:
            words = f"{'; '.join(map(wording.holdup, stuck))}, and {request.sender} waits for {_named(mail, request)}"
            self._need(
                "request",
                words,
                place,
                request.sender,
                "forward",
                message.short(request.id),
                "--to",
                "HANDLE",
                id=request.id,
            )

    def _add_circles(self) -> None:
        for circle in self.circles:
            first = next(wait for wait in self.waits if tuple(wait["circle"]) == circle)
            place = self._root.in_session(first["session"]) if first["session"] else tree.places(self._root, True)[0]
            words = f"{', '.join(circle)} wait on each other; one of them must answer or cancel"
            self._need(
                "circle",
                words,
                place,
                first["waiter"].partition("@")[0],
                "cancel",
                message.short(first["id"]),
                id=first["id"],
            )


def _named(mail: Correspondence, request: Message) -> str:
    return f"{message.short(request.id)} {codec.quote(request.subject[:60] or mail.opening(request, 60))}"
