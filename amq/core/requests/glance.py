"""A whole tree at a glance: what each agent is doing, the open requests, and what only a person can mend."""

from __future__ import annotations

from amq import codec, message, text
from amq.core.mailbox import boxes, dlq, presence
from amq.core.requests import standing, waits
from amq.core.requests.correspondence import Correspondence
from amq.core.search import search
from amq.core.tree import layout, pin
from amq.errors import AmqError, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json
    from amq.core.requests.standing import Standing
    from amq.core.tree.roots import Root
    from amq.message import Message


def _unread(mailbox_dir: str) -> int:
    return sum(not message.has_expired(header) for _, _, header in boxes.headers(mailbox_dir, "new", lambda _: None))


def _holdup(found: Standing) -> str:
    if found.question:
        return f"{found.address} has asked a question back"
    if found.problem == "unheeded":
        return f"{found.address} has read it and not answered, even after a reminder"
    return f"{found.address} is {found.agent}" if found.problem else ""


class Glance:
    """Each list holds the rows of `amq status --json`."""

    def __init__(self, root: Root) -> None:
        root.require()
        self._root = root
        self.agents: list[Json] = []
        self.requests: list[Json] = []
        self.needs_you: list[Json] = []
        self._waits: list[Json] = []
        for place in search.places(root, True):
            for handle in layout.handles(place.path):
                try:
                    self._add_agent(place, handle)
                    self._add_requests(place, handle)
                except (AmqError, OSError) as error:
                    root.ctx.warn(describe(error))
        self._add_circles()
        self.requests.sort(key=lambda row: row["id"])

    def _need(self, kind: str, words: str, place: Root, handle: str, *command: str) -> None:
        flags = ["--me", handle]
        if place.path != self._root.path or self._root.explicit:
            flags += ["--root", place.path]
            flags += ["--ignore-session-pin"] if pin.current(place.ctx) and command[0] != "list" else []
        where = f" in session {place.session}" if place.session else ""
        self.needs_you.append({"kind": kind, "text": words + where, "command": text.command("amq", *command, *flags)})

    def _add_agent(self, place: Root, handle: str) -> None:
        if not boxes.directory(mailbox_dir := layout.mailbox(place.path, handle), "inbox"):
            return
        record = presence.stored(mailbox_dir)
        activity, unread = presence.activity(mailbox_dir, record), _unread(mailbox_dir)
        leased = boxes.count_leases(mailbox_dir)
        if handle != layout.HUMAN or unread:
            row = {"handle": handle, "session": place.session} | activity.row()
            self.agents.append(row | {"unread": unread, "leased": leased})
        if handle == layout.HUMAN and unread:
            self._need("mail", f"You have {text.count(unread, 'unread message')}", place, handle, "recv")
        if activity.state == "blocked":
            self._need("blocked", f"{handle} is {activity}, and waits for you at its terminal", place, handle, "list")
        if record.get("braked") and activity.state != "gone":
            words = f"Mail no longer wakes {handle}, which did nothing but mail for many turns"
            self._need("brake", words, place, handle, "wake", "resume")
        if dead := dlq.count_waiting(mailbox_dir):
            self._need("dead_letter", f"{handle} has {text.count(dead, 'dead letter')}", place, handle, "dlq", "list")

    def _add_requests(self, place: Root, handle: str) -> None:
        mail = Correspondence(place, handle)
        for request, ends in standing.awaited(mail):
            if ends := [end for end in ends if end.fate == "open"]:
                self._add_request(place, request, ends)
                self._waits += waits.rows(place, request, ends)
        for found in standing.owed(mail) if handle == layout.HUMAN else ():
            words = f"{message.author(found.request.header)} waits for your answer to {_named(found.request)}"
            self._need("mail", words, place, handle, "reply", "--id", message.short(found.id), "--body", "TEXT")

    def _add_request(self, place: Root, request: Message, ends: list[Standing]) -> None:
        row = {"id": request.id, "from": request.sender, "to": [end.address for end in ends], "session": place.session}
        row |= {"subject": request.subject, "created": request.created}
        self.requests.append(row | {"problem": "; ".join(filter(None, map(_holdup, ends)))})
        if stuck := [end for end in ends if end.problem in standing.CANNOT_ANSWER]:
            words = f"{'; '.join(map(_holdup, stuck))}, and {request.sender} waits for {_named(request)}"
            self._need("request", words, place, request.sender, "forward", message.short(request.id), "--to", "HANDLE")

    def _add_circles(self) -> None:
        for circle in waits.circles(waits.with_circles(self._waits)):
            first = next(wait for wait in self._waits if tuple(wait["circle"]) == circle)
            place = self._root.in_session(first["session"]) if first["session"] else search.places(self._root, True)[0]
            words = f"{', '.join(circle)} wait on each other; one of them must answer or cancel"
            self._need("circle", words, place, first["waiter"].partition("@")[0], "cancel", message.short(first["id"]))


def _named(request: Message) -> str:
    short = message.short(request.id)
    return f"{short} {codec.quote(request.subject[:60])}" if request.subject else short
