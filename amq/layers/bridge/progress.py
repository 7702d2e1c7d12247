"""Follow what the readers do with mail that has come in, until its sender's bridge has noted that it is done."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field

import amq
from amq import layer
from amq.layers.bridge.envelope import Mail, MailboxId, News
from amq.layers.bridge.record import DONE, MailRecord

_SEARCH_INTERVAL = 10.0  # Seconds between searches for mail that has gone missing, which are costly.


@dataclass(slots=True)
class _Followed:
    project: str
    state: str
    facts: dict[str, str] = field(default_factory=dict)


class ProgressTracker:
    def __init__(
        self,
        queue: layer.Queue,
        record: MailRecord,
        projects: Collection[str],
        watch: Callable[[str, MailboxId], None],
    ) -> None:
        """`watch` is given a directory for each mailbox. When that changes, the caller should ask for `changes`."""
        self._queue = queue
        self._record = record
        self._watch = watch
        self._followed: dict[MailboxId, dict[str, _Followed]] = defaultdict(dict)
        self._next_search: dict[MailboxId, float] = {}
        self._roots = {"": queue}
        for project, noted in record.unfinished():
            if project in projects:
                self._followed_in(noted.mailbox)[noted.id] = _Followed(project, noted.state)

    def root_of(self, session: str) -> layer.Queue:
        """Raises NotFoundError for what is not a session, such as `meta` or a symlink."""
        if session and session not in self._queue.sessions():
            raise amq.NotFoundError(session)
        if session not in self._roots:
            self._roots[session] = self._queue.sibling(session)
        return self._roots[session]

    def _followed_in(self, mailbox: MailboxId) -> dict[str, _Followed]:
        if mailbox not in self._followed:
            self._watch(f"{self._queue.base}/{mailbox.session}/agents/{mailbox.handle}/inbox/cur", mailbox)
        return self._followed[mailbox]

    def follow(self, project: str, batch: Sequence[Mail]) -> None:
        for mail in batch:
            self._followed_in(mail.mailbox)[mail.id] = _Followed(project, "queued")

    def mailboxes(self) -> list[MailboxId]:
        return [mailbox for mailbox, followed in self._followed.items() if followed]

    def _read_states(self, mailbox: MailboxId, followed: dict[str, _Followed]) -> dict[str, dict[str, str]]:
        """As `Queue.states`, but only for the messages whose state may have changed."""
        root = self.root_of(mailbox.session)
        if not followed:
            return {}
        unread = {name.removesuffix(".md") for name, _ in root.files(mailbox.handle, "new")}
        # Missing mail can come back, as when its session was only moved away for a while.
        is_time_to_search = time.monotonic() > self._next_search.get(mailbox, 0)
        if is_time_to_search:
            self._next_search[mailbox] = time.monotonic() + _SEARCH_INTERVAL
        ids = []
        for id, message in followed.items():
            if id in unread:
                may_have_changed = message.state != "queued"
            else:
                may_have_changed = message.state != "missing" or is_time_to_search
            if may_have_changed:
                ids.append(id)
        return root.states(mailbox.handle, ids) if ids else {}

    def changes(self, mailbox: MailboxId) -> Iterator[tuple[str, News]]:
        """Each change of state in a mailbox since the last call, with the project that should be told."""
        followed = {id: message for id, message in self._followed[mailbox].items() if message.state != DONE}
        try:
            states = self._read_states(mailbox, followed)
        except amq.NotFoundError:  # The mailbox or its session has gone.
            states = {id: {"state": "missing"} for id in followed}
        for id, facts in states.items():
            message, state = followed[id], facts.pop("state")
            if state != message.state:
                message.state, message.facts = state, facts
                yield message.project, News(mailbox.session, mailbox.handle, id, state, facts)

    def latest(self, project: str, mailbox: MailboxId, id: str) -> News | None:
        """None unless that project sent the message, and it is still followed."""
        message = self._followed.get(mailbox, {}).get(id)
        if message is None or message.project != project:
            return None
        return News(mailbox.session, mailbox.handle, id, message.state, message.facts)

    def take_echoes(self, project: str, echoes: Sequence[News]) -> list[News]:
        """Record the states that a project has noted. Where it has noted an outdated one, return the current one."""
        agreed, to_tell_again = [], []
        for echo in echoes:
            current = self.latest(project, echo.mailbox, echo.id)
            if current is None:
                continue
            if current.state == echo.state:
                agreed.append(current)
            else:
                to_tell_again.append(current)
        self._record.set_noted(agreed)
        for news in agreed:
            if news.state == DONE:
                self._followed[news.mailbox].pop(news.id, None)
        return to_tell_again
