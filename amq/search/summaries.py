"""Sum up each conversation, for a list of them.

A conversation is a thread in one root, together with that thread in each root that its mail has gone to or come from.
Two sessions that merely use the same name for a thread, as they do for `p2p/ann__bob`, have a conversation each.
"""

from __future__ import annotations

from amq.base import codec
from amq.base.address import Address
from amq.search.entries import Entry, name_in

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Sequence

    from amq.base.codec import Json
    from amq.queue.roots import Root


class Conversations:
    """Tells which sessions share a conversation. `linked` gives those with copies of a session's mail in a thread."""

    def __init__(self, linked: Callable[[str, str], Iterable[str]]) -> None:
        self._linked = linked
        self._known: dict[tuple[str, str], tuple[str, ...]] = {}

    def sessions(self, thread: str, session: str) -> tuple[str, ...]:
        """All the sessions of the conversation that this session has in this thread, sorted."""
        if (thread, session) not in self._known:
            reached, to_visit = {session}, [session]
            while to_visit:
                others = set(self._linked(thread, to_visit.pop())) - reached
                reached |= others
                to_visit += others
            self._known |= dict.fromkeys(((thread, member) for member in reached), tuple(sorted(reached)))
        return self._known[thread, session]


class ThreadSummary:
    """`last` is the conversation's newest message, and `subject` the first subject that it had."""

    def __init__(self, last: Entry, sessions: Sequence[str]) -> None:
        self.last = last
        self.sessions = list(sessions)
        self.count = 0
        self.subject = ""
        self.subject_order = ""  # The time and id of the message that has that subject.
        self.authors: set[str] = set()  # As `handle` or `handle@project`.
        self.recipients: set[str] = set()  # Their handles.
        self.addresses: set[Address] = set()  # Of both.

    @classmethod
    def joined(cls, parts: Sequence[ThreadSummary], count: int) -> ThreadSummary:
        """From the summary of each session's part. Mail between them is in two parts, so the `count` is given."""
        last = max((part.last for part in parts), key=lambda entry: (entry.at, entry.id, entry.session))
        whole = cls(last, sorted(part.last.session for part in parts))
        whole.count = count
        subjects = [(part.subject_order, part.subject) for part in parts if part.subject]
        whole.subject_order, whole.subject = min(subjects, default=("", ""))
        for part in parts:
            whole.authors |= part.authors
            whole.recipients |= part.recipients
            whole.addresses |= part.addresses
        return whole

    def to_bytes(self) -> bytes:
        """For the index to store. The file's name is left out: it is not needed, and may not be text."""
        addresses = [[address.handle, address.session, address.project] for address in self.addresses]
        people = [sorted(self.authors), sorted(self.recipients), addresses]
        facts = [[*self.last.row[:-1], ""], self.count, self.subject, self.subject_order, *people]
        return codec.dumps(facts, indent=False)

    @classmethod
    def from_bytes(cls, stored: bytes) -> ThreadSummary:
        row, count, subject, subject_order, authors, recipients, addresses = codec.loads(stored)
        last = Entry(row)
        summary = cls(last, [last.session])
        summary.count, summary.subject, summary.subject_order = count, subject, subject_order
        summary.authors, summary.recipients = set(authors), set(recipients)
        summary.addresses = {
            Address(handle, session=session, project=project) for handle, session, project in addresses
        }
        return summary

    def participants(self, own_project: str) -> list[str]:
        authors = {author.removesuffix(f"@{own_project}") for author in self.authors}
        return sorted(authors | self.recipients)

    def to_json(self, viewer: Root) -> Json:
        row: Json = {
            "thread": self.last.thread,
            "subject": self.subject,
            "participants": self.participants(viewer.project),
            "messages": self.count,
            "last_id": self.last.id,
            **self.last.origin("last_"),
            "last_created": self.last.created,
            "session": self.last.session,
        }
        if len(self.sessions) > 1:
            row["sessions"] = self.sessions
        addresses = sorted({name_in(viewer, address) for address in self.addresses})
        if addresses != row["participants"]:
            row["addresses"] = addresses
        return row


def summarize(newest_first: Iterable[Entry], conversations: Conversations | None = None) -> list[ThreadSummary]:
    """The conversations of these entries, the latest to be active first. By default each session is on its own."""
    summaries: dict[tuple[str, tuple[str, ...]], ThreadSummary] = {}
    counted, routes_seen = set(), set()
    for entry in newest_first:
        sessions = conversations.sessions(entry.thread, entry.session) if conversations else (entry.session,)
        key = (entry.thread, sessions)
        if key not in summaries:
            summaries[key] = ThreadSummary(entry, sessions)
        summary = summaries[key]
        if (key, entry.id) not in counted:
            counted.add((key, entry.id))
            summary.count += 1
            if entry.subject:  # The earliest one stays.
                summary.subject, summary.subject_order = entry.subject, entry.at + entry.id
        # Working out addresses is slow, and most of a thread's mail is between the same few agents.
        route = (key, entry.author, entry.forwarder, entry.to, entry.route, entry.session, entry.box == "sent")
        if route not in routes_seen:
            routes_seen.add(route)
            summary.authors.update(filter(None, (entry.author, entry.forwarder)))
            summary.recipients.update(entry.to.split())
            summary.addresses.update(filter(None, (entry.author_address, entry.sender_address)))
            summary.addresses.update(entry.recipient_addresses)
    return list(summaries.values())
