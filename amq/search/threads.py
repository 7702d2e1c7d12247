"""A conversation, summed up in one line."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from amq.base.codec import Json
    from amq.search.entries import Entry


class Thread:
    def __init__(self, last: Entry, count: int, subject: str, authors: set[str], recipients: set[str]) -> None:
        self.last, self.count, self.subject, self.authors, self.recipients = last, count, subject, authors, recipients

    def row(self, project: str) -> Json:
        authors = {author.removesuffix(f"@{project}") for author in self.authors}
        return {
            "thread": self.last.thread,
            "subject": self.subject,
            "participants": sorted(authors | self.recipients),
            "messages": self.count,
            "last_id": self.last.id,
            **self.last.origin("last_"),
            "last_created": self.last.created,
            "session": self.last.session,
        }


def summed_up(entries: Iterable[Entry]) -> list[Thread]:
    """Of entries that come newest first, and in that order."""
    threads: dict[tuple[str, str], Thread] = {}
    counted = set()
    for entry in entries:
        if (key := (entry.session, entry.thread)) not in threads:
            threads[key] = Thread(entry, 0, "", set(), set())
        if (key, entry.id) not in counted:
            counted.add((key, entry.id))
            thread = threads[key]
            thread.count += 1
            thread.subject = entry.subject or thread.subject  # The earliest one stays.
            thread.authors.update(filter(None, (entry.author, entry.forwarder)))
            thread.recipients.update(entry.to.split())
    return list(threads.values())
