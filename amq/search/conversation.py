"""A stretch of one thread as the person sees it: each message, with what has become of it."""

from __future__ import annotations

from dataclasses import dataclass, field

from amq.base import fs, message
from amq.base.cache import TimeBudget
from amq.base.errors import AmqError, NotFoundError, describe
from amq.base.message import Message
from amq.mail import attachments
from amq.mail.mailbox import boxes, tracking
from amq.queue import layout, tree
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.requests import store, wording
from amq.requests.correspondence import Correspondence
from amq.search import operations as searching
from amq.search.entries import Entry

_STATES = {"queued": "unread", "held": "being read", "done": "read", "dead": "failed"}
_MOST_RECIPIENTS = 50
_LARGEST_PREVIEWED = 8 << 20  # A preview needs the digest of the whole file.
_PREVIEW = 100_000
_HASHED_FOR_A_PAGE = 32 << 20
_PREVIEWED_ON_A_PAGE = 1_000_000


@dataclass
class Recipient:
    handle: str
    words: str
    fate: str = ""  # Of a request.
    is_stuck: bool = False


@dataclass
class Preview:
    """`text` is "" for a file that is not text, or is too large."""

    text: str = ""
    is_cut: bool = False
    problem: str = ""


@dataclass
class Letter:
    """`holder` has a copy in `place`. `reply_in` is the session in which `user` can reply, if it can."""

    place: Root
    holder: str
    mail: Message
    recipients: list[Recipient] = field(default_factory=list)
    reply_in: str | None = None
    previews: list[Preview] = field(default_factory=list)
    is_unread: bool = False  # By the person.

    @property
    def is_owed(self) -> bool:
        return self.reply_in is not None and any((r.handle, r.fate) == (HUMAN, "open") for r in self.recipients)


class Reading:
    """Makes the letters of one page, which share the mail that they have read and a budget for previews."""

    def __init__(self, root: Root, since: str) -> None:
        self._sessions = {place.path: place.session for place in tree.places(root, True)}
        self._since = since
        self._mail: dict[tuple[str, str], Correspondence] = {}
        self._may_hash, self._may_show = _HASHED_FOR_A_PAGE, _PREVIEWED_ON_A_PAGE

    def _of(self, place: Root, handle: str) -> Correspondence:
        if (place.path, handle) not in self._mail:
            self._mail[place.path, handle] = Correspondence(place, handle, self._since)
        return self._mail[place.path, handle]

    def _recipient(self, place: Root, there: str, found: Message, handle: str, is_ours: bool) -> Recipient:
        if not (message.is_request(found.header) and (is_ours or there == place.path)):
            if tracking.is_unseen(layout.mailbox(there, handle), found):
                return Recipient(handle, "withdrawn")
            state = tracking.sent_state(there, handle, found._name)
            return Recipient(handle, _STATES.get(state, state), is_stuck=state == "dead")
        mail = self._of(place, found.sender if is_ours else handle)
        one = store.StoredRequest(mail, found, handle, there, as_recipient=not is_ours).follow_forwards()
        return Recipient(handle, wording.explain(one, quotes=False), one.fate, bool(one.last.problem))

    def _preview(self, there: str, entry: dict[str, int]) -> Preview:
        if entry["size"] > min(_LARGEST_PREVIEWED, self._may_hash) or self._may_show <= 0:
            return Preview()
        self._may_hash -= entry["size"]
        try:
            start = fs.read(attachments.verified(there, entry)[1], _LARGEST_PREVIEWED, first=_PREVIEW)[:_PREVIEW]
        except (AmqError, OSError) as error:
            return Preview(problem=describe(error))
        text = start.decode("utf-8-sig", errors="replace")
        if "\0" in text or text.count("\ufffd") > 1 + len(text) // 100:
            return Preview()
        self._may_show -= len(text)
        return Preview(text, entry["size"] > _PREVIEW)

    def letter(self, place: Root, holder: str, box: str, found: Message) -> Letter:
        letter, handles = Letter(place, holder, found), found.to[:_MOST_RECIPIENTS]
        try:
            is_ours = fs.exists(f"{layout.mailbox(place.path, found.sender)}/outbox/sent/{found._name}")
            there = tracking.delivery_root(place, found) if box == "sent" else place.path
            letter.recipients = [self._recipient(place, there, found, handle, is_ours) for handle in handles]
            letter.previews = [self._preview(there, entry) for entry in found.attachments]
        except (AmqError, OSError):
            letter.recipients = [Recipient(handle, "unknown") for handle in handles]
            return letter
        if HUMAN in found.to and there in self._sessions:
            letter.reply_in = self._sessions[there]
            letter.is_unread = fs.exists(f"{layout.mailbox(there, HUMAN)}/inbox/new/{found._name}")
        return letter


class Conversation:
    """At most `limit` messages around `landing`: the message `at`, else the person's first unread, else the newest."""

    def __init__(self, place: Root, name: str, at: str, limit: int, budget: TimeBudget | None = None) -> None:
        criteria = searching.Criteria(thread=name)
        hits = searching.search(place, None, criteria, 0, budget=budget) if criteria.thread else []
        if not hits and budget and not budget.is_complete:
            hits = searching.search(place, None, criteria, 0)
        if not (entries := [hit.entry for hit in reversed(hits)]):
            raise NotFoundError("there is no such thread; it may have been archived")
        index = self._landing(place, entries, at)
        start = max(0, min(index - limit // 2, len(entries) - limit))
        self.landing = entries[index].id
        self.earlier, shown, self.later = entries[:start], entries[start : start + limit], entries[start + limit :]
        self.subject = next(filter(None, (entry.subject for entry in entries)), "")
        reading = Reading(place, shown[0].created)
        # Newest first, since the budget for previews may not reach all.
        loaded = ((entry, mail) for entry in reversed(shown) if (mail := entry.load(place)))
        self.letters = [reading.letter(place, entry.handle, entry.box, mail) for entry, mail in loaded][::-1]
        self._by_id = {letter.mail.id: letter.mail for letter in self.letters}
        named = {handle for entry in entries for handle in (entry.author, *entry.to.split())}
        self.participants = [handle for handle in layout.handles(place.path) if handle in named and handle != HUMAN]

    def answered_by(self, reply: Message) -> Message | None:
        """If that is on this page."""
        return self._by_id.get(reply.refs[-1]) if reply.refs and "forwards" not in reply.header else None

    @staticmethod
    def _landing(place: Root, entries: list[Entry], at: str) -> int:
        try:
            unread = {name for name, _ in boxes.files(layout.mailbox(place.path, HUMAN), "new")}
        except (AmqError, OSError):
            unread = set()
        hits = [index for index, entry in enumerate(entries) if entry.id == at]
        hits += [index for index, entry in enumerate(entries) if entry.name in unread]
        return hits[0] if hits else len(entries) - 1
