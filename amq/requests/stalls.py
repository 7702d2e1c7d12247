"""Read what `model.Request.find_stall` asks about a recipient: where it runs, and on whom it waits."""

from __future__ import annotations

import os

from amq.base import clock, message
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail.mailbox import attempts
from amq.queue import layout, whereabouts
from amq.queue.context import Context
from amq.queue.roots import Root
from amq.requests import model, store
from amq.requests.open_requests import OpenRequests

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from amq.base.message import Message
    from amq.requests.store import StoredRequest


class Waiter:
    """An agent's own open requests of the last week, and when the newest answer came that it has yet to read."""

    def __init__(self, requests: Iterable[StoredRequest] = (), unread: Iterable[Message] = ()) -> None:
        """`unread` is oldest first."""
        self.awaited = [request for request in requests if request.keeps_the_asker_waiting]
        answers = [reply for reply in unread if reply.mail_type == "reply" and not reply.header.get("fyi")]
        self.answered_at = answers[-1].created if answers else ""


class Survey:
    """One look at the recipients of some requests. Each recipient is read once, so make a new one for each look.

    What cannot be read counts against the recipient: the request then stalls, and so is brought to someone's notice.
    """

    def __init__(self, root: Root) -> None:
        self._root = root
        self._sessions: dict[tuple[str, str], list[str]] = {}  # By base root and handle.
        # Agents are given by their mailbox directories, which tell them apart across sessions and projects.
        self._waiters: dict[str, Waiter] = {}
        # The names of an agent's requests for which it waits itself, in a circle.
        self._awaited_from: dict[str, set[str]] = {}

    def judge(self, requests: Iterable[StoredRequest]) -> None:
        """Set the `stall` of each, and whether it `is_delegated`."""
        for request in requests:
            recipient = _Recipient(self, request)
            request.stall = request.find_stall(recipient)
            request.is_delegated = request.find_delegation(recipient)

    def other_sessions(self, request: StoredRequest) -> list[str]:
        """The sessions in which the recipient runs, unless it runs where the request is."""
        if request.agent.state not in ("unknown", "gone") or request.is_remote:
            return []
        session = request.recipient.session
        agent = (os.path.dirname(request.root_path) if session else request.root_path, request.handle)
        if agent not in self._sessions:
            try:
                self._sessions[agent] = self._find_sessions(*agent)
            except (AmqError, OSError):
                self._sessions[agent] = []
        return [] if session in self._sessions[agent] else self._sessions[agent]

    def _find_sessions(self, base: str, handle: str) -> list[str]:
        return whereabouts.sessions_of(base, handle)

    def _root_at(self, path: str) -> Root:
        own = self._root
        if own.base in (path, os.path.dirname(path)):
            return Root(own.ctx, path, "flag", base=own.base)
        return Root(Context(lambda _: None, path, {}), path, "flag")  # That project's own commands give its warnings.

    def _read_waiter(self, mailbox_dir: str) -> Waiter:
        root_path, _, handle = mailbox_dir.rpartition("/agents/")
        if handle == layout.HUMAN or layout.is_stand_in(root_path):
            return Waiter()  # The person waits for nobody, and what an agent on another host has sent is unknown here.
        mail = OpenRequests.recent(self._root_at(root_path), handle)
        requests = [copy for _, copies in store.awaited(mail, warn=lambda _: None) for copy in copies]
        return Waiter(requests, mail.mail(("new", "held")))

    def waiter(self, mailbox_dir: str) -> Waiter:
        if mailbox_dir not in self._waiters:
            try:
                self._waiters[mailbox_dir] = self._read_waiter(mailbox_dir)
            except (AmqError, OSError):
                self._waiters[mailbox_dir] = Waiter()
        return self._waiters[mailbox_dir]

    def _waits_on(self, mailbox_dir: str) -> set[str]:
        return {copy.mailbox_dir for copy in self.waiter(mailbox_dir).awaited}

    def is_in_a_circle(self, request: StoredRequest) -> bool:
        """Whether the recipient waits, directly or through others, on the agent that waits for this request."""
        recipient = request.mailbox_dir
        if recipient not in self._awaited_from:
            waiters = map(self.waiter, model.reachable(recipient, self._waits_on))
            copies = (copy for waiter in waiters for copy in waiter.awaited)
            self._awaited_from[recipient] = {copy.name for copy in copies if copy.mailbox_dir == recipient}
        return request.name in self._awaited_from[recipient]


class _Recipient:
    """The `model.Recipient` of one request."""

    def __init__(self, survey: Survey, request: StoredRequest) -> None:
        self._survey = survey
        self._request = request

    def is_the_person(self) -> bool:
        return self._request.handle == layout.HUMAN

    def runs_only_as(self) -> list[Address]:
        request, sessions = self._request, self._survey.other_sessions(self._request)
        return [Address(request.handle, session=session, project=request.recipient.project) for session in sessions]

    def got_it_at(self) -> str:
        """A forwarded copy is younger than the message, and its id begins with its time."""
        request = self._request
        if request.is_copy and message.is_own_id(request.id):
            day, _, time_of_day = request.id.partition("_")[0].partition("T")
            if clock.instant(sent_at := f"{day}T{time_of_day.replace('-', ':')}"):
                return sent_at
        return request.message.created

    def last_tried_at(self) -> str:
        return attempts.last(self._request.mailbox_dir, self._request.name).at

    def last_answered_at(self) -> str:
        return self._survey.waiter(self._request.mailbox_dir).answered_at

    def waits_on_others(self) -> bool:
        return bool(self._survey.waiter(self._request.mailbox_dir).awaited)

    def waits_on_the_asker(self) -> bool:
        return self._survey.is_in_a_circle(self._request)
