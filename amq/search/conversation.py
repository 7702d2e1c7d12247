"""A stretch of one thread as the person sees it: each message, with what has become of it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from amq.base import fs, message, text
from amq.base.address import Address
from amq.base.cache import TimeBudget
from amq.base.errors import AmqError, NotFoundError, describe
from amq.base.message import Message
from amq.mail import attachments
from amq.mail.mailbox import boxes, tracking
from amq.queue import layout, tree
from amq.queue.layout import HUMAN
from amq.queue.roots import Root
from amq.requests import model, store, wording
from amq.requests.reply_index import IndexedMail
from amq.requests.stalls import Survey
from amq.search import operations as searching
from amq.search.entries import Entry

if TYPE_CHECKING:
    from amq.mail.mailbox.tracking import DeliveryState

_STATES: dict[DeliveryState, str] = {"queued": "unread", "held": "being read", "done": "read", "dead": "failed"}
_MOST_RECIPIENTS = 50
_LARGEST_PREVIEWED = 8 << 20  # A preview needs the digest of the whole file.
_PREVIEW = 100_000
_HASHED_FOR_A_PAGE = 32 << 20
_PREVIEWED_ON_A_PAGE = 1_000_000


@dataclass
class Recipient:
    """What has become of a message for one of its recipients."""

    handle: str
    words: str  # For people, such as "unread".
    fate: model.Fate | None = None  # None unless the message is a request.
    is_stuck: bool = False

    @property
    def tone(self) -> Literal["good", "warn", "bad", ""]:
        """How the page colours it."""
        if self.is_stuck:
            return "bad"
        match self.fate:
            case "answered":
                return "good"
            case "open" | "declined":
                return "warn"
            case "cancelled" | "forwarded" | "expired" | "failed" | None:
                return ""
            case _:
                model.unhandled(self.fate)


@dataclass
class Preview:
    """`text` is "" for a file that is not text, or is too large."""

    text: str = ""
    is_cut: bool = False
    problem: str = ""


@dataclass
class Letter:
    """A message with all that the page shows of it. The copy is in the mailbox of `holder`."""

    holder: Address
    mail: Message
    recipients: list[Recipient] = field(default_factory=list)
    reply_in: str | None = None  # The session in which the person can reply, if it was sent to them.
    previews: list[Preview] = field(default_factory=list)
    is_unread: bool = False  # By the person.
    stored_in: str = ""  # The root that has its attachments.

    @property
    def answers(self) -> int:
        """How many of its recipients have answered it."""
        return sum(to.fate == "answered" for to in self.recipients)

    @property
    def is_owed(self) -> bool:
        """Whether it is a request that waits for the person's answer."""
        persons_fates = [to.fate for to in self.recipients if to.handle == HUMAN and to.fate]
        return self.reply_in is not None and any(map(model.is_open, persons_fates))

    @property
    def can_be_judged(self) -> bool:
        """Whether it has a patch on which the person may give a verdict."""
        persons_fates = [to.fate for to in self.recipients if to.handle == HUMAN and to.fate]
        is_wanted = all("judge" in model.allowed_actions(fate) for fate in persons_fates)
        return self.mail.has_patch and self.reply_in is not None and self.mail.origin != HUMAN and is_wanted

    @property
    def previews_its_whole_patch(self) -> bool:
        return bool(self.mail.has_patch and self.previews and self.previews[0].text and not self.previews[0].is_cut)


class LetterReader:
    """Makes the letters of one page. They share the headers read, and a limit on previews."""

    def __init__(self, root: Root) -> None:
        self._sessions = {place.path: place.session for place in tree.places(root)}
        self._survey = Survey(root)
        self._histories: dict[tuple[str, str], IndexedMail] = {}
        self._bytes_to_hash, self._characters_to_show = _HASHED_FOR_A_PAGE, _PREVIEWED_ON_A_PAGE

    def _history(self, place: Root, handle: str) -> IndexedMail:
        if (place.path, handle) not in self._histories:
            self._histories[place.path, handle] = IndexedMail(place, handle)
        return self._histories[place.path, handle]

    def _recipient(
        self, place: Root, delivered_to: str, mail: Message, handle: str, has_senders_copy: bool
    ) -> Recipient:
        if not (message.is_request(mail.header) and (has_senders_copy or delivered_to == place.path)):
            if tracking.is_unseen(layout.mailbox(delivered_to, handle), mail):
                return Recipient(handle, "withdrawn")
            state = tracking.sent_state(delivered_to, handle, mail._name)
            return Recipient(handle, _STATES.get(state, state), is_stuck=state == "dead")
        history = self._history(place, mail.sender if has_senders_copy else handle)
        request = store.StoredRequest(
            history, mail, handle, delivered_to, as_recipient=not has_senders_copy
        ).follow_forwards()
        self._survey.judge([request.last])
        return Recipient(handle, wording.explain(request, quotes=False), request.fate, bool(request.last.problem))

    def _preview(self, delivered_to: str, entry: dict[str, int]) -> Preview:
        if entry["size"] > min(_LARGEST_PREVIEWED, self._bytes_to_hash) or self._characters_to_show <= 0:
            return Preview()
        self._bytes_to_hash -= entry["size"]
        try:
            start = fs.read(attachments.verified(delivered_to, entry)[1], _LARGEST_PREVIEWED, first=_PREVIEW)[:_PREVIEW]
        except (AmqError, OSError) as error:
            return Preview(problem=describe(error))
        shown = start.decode("utf-8-sig", errors="replace")
        if "\0" in shown or shown.count("\ufffd") > 1 + len(shown) // 100:  # It is binary.
            return Preview()
        self._characters_to_show -= len(shown)
        return Preview(shown, entry["size"] > _PREVIEW)

    def letter(self, place: Root, holder: str, box: str, mail: Message) -> Letter:
        letter, handles = Letter(Address(holder, session=place.session), mail), mail.to[:_MOST_RECIPIENTS]
        try:
            has_senders_copy = fs.exists(f"{layout.mailbox(place.path, mail.sender)}/outbox/sent/{mail._name}")
            delivered_to = tracking.delivery_root(place, mail) if box == "sent" else place.path
            roots = tracking.delivery_roots(place, mail) if "to_sessions" in mail.header else {}
            letter.recipients = [
                self._recipient(place, roots.get(handle, delivered_to), mail, handle, has_senders_copy)
                for handle in handles
            ]
            letter.stored_in = delivered_to
            letter.previews = [self._preview(delivered_to, entry) for entry in mail.attachments]
        except (AmqError, OSError):  # A recipient's project is out of reach. The message can still be shown.
            letter.recipients = [Recipient(handle, "unknown") for handle in handles]
            return letter
        delivered_to = roots.get(HUMAN, delivered_to)
        if HUMAN in mail.to and delivered_to in self._sessions:
            letter.reply_in = self._sessions[delivered_to]
            letter.is_unread = fs.exists(f"{layout.mailbox(delivered_to, HUMAN)}/inbox/new/{mail._name}")
        return letter


class Conversation:
    """The conversation that the root `place` has in a thread, with its mail in other roots.

    Its `letters` are at most `limit` around `landing`. That is the message `at`, or else the newest. With `first`,
    they start at that message.
    """

    def __init__(
        self, place: Root, name: str, at: str, limit: int, budget: TimeBudget | None = None, *, first: str = ""
    ) -> None:
        name = name.strip()
        hits = searching.thread_hits(place, name, budget) if name else []
        if name and not hits and budget and not budget.is_complete:
            hits = searching.thread_hits(place, name)
        if not hits:
            raise NotFoundError("there is no such thread; it may have been archived")
        hits.reverse()
        entries = [hit.entry for hit in hits]
        positions = {entry.id: position for position, entry in enumerate(entries)}
        index = positions.get(at, len(entries) - 1)
        start = positions.get(first, max(0, min(index - limit // 2, len(entries) - limit)))
        self.landing, self.first = entries[index].id, entries[start].id
        shown = hits[start : start + limit]
        self.earlier, self.later = entries[:start], entries[start + limit :]
        self.earlier_unread = _unread_by_the_person(place, self.earlier)
        # Two agents have one thread for all their topics, so this is the subject that is current at the landing.
        self.subject = next(filter(None, (entry.subject for entry in (*entries[index::-1], *entries))), "")
        reader = LetterReader(place)
        # Newest first, since the budget for previews may not reach all.
        loaded = ((hit, mail) for hit in reversed(shown) if (mail := hit.load()))
        self.letters = [reader.letter(hit.root, hit.entry.handle, hit.entry.box, mail) for hit, mail in loaded][::-1]
        self._by_id = {letter.mail.id: letter.mail for letter in self.letters}
        self.entry_of = {entry.id: entry for entry in entries}
        named = (address for entry in entries for address in _addresses_in(entry, place.project))
        self.participants = sorted({address for address in named if address.handle != HUMAN}, key=str)

    def original_of(self, reply: Message) -> Message | None:
        """The message that a reply answers, if that is on this page."""
        return self._by_id.get(reply.refs[-1]) if reply.refs and "forwards" not in reply.header else None


def _unread_by_the_person(place: Root, entries: list[Entry]) -> list[Entry]:
    unread: set[str] = set()
    named = (address for entry in entries for address in _addresses_in(entry, ""))
    for session in {address.session for address in named if address.handle == HUMAN}:
        try:
            mailbox_dir = layout.mailbox(layout.root_in(place.base, session), HUMAN)
            unread.update(name for name, _ in boxes.files(mailbox_dir, "new"))
        except (AmqError, OSError):
            continue  # The search has warned of the mailbox.
    return [entry for entry in entries if entry.name in unread]


def _addresses_in(entry: Entry, own_project: str) -> Iterator[Address]:
    """Its author and recipients. Headers are other agents' text, so an address with an impossible name is left out."""
    for address in (entry.author_address, *entry.recipient_addresses):
        if text.is_handle(address.handle) and (not address.session or text.is_name(address.session)):
            is_ours = address.project == own_project  # As in a forward to another project, which names us.
            yield Address(address.handle, session=address.session) if is_ours else address
