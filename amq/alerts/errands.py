"""Follow the work that the person has asked for, to tell them when all requests are answered."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from amq.alerts.items import Item
from amq.base import clock, message, text
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes
from amq.queue import layout, tree
from amq.queue.layout import HUMAN
from amq.requests import finding

if TYPE_CHECKING:
    from amq.queue.roots import Root
    from amq.requests.records import Overview


@dataclass
class Errands:
    """What the person has set going since the last such alert. It holds only plain types, since it is kept as JSON.

    The person's outbox is read, and not only the open requests, since a worker may answer between two looks.
    """

    read_until: str = ""  # The name of the newest file of the person's outboxes that has been taken in.
    requests: list[str] = field(default_factory=list)  # By id.
    has_written: bool = False  # The person has sent mail that wants no answer, such as "go on".
    has_led_to_requests: bool = False  # Agents have had requests open since that mail.
    outcome: str = ""  # The line of the alert, until the person asks for more.
    ended_at: float = 0

    def update(self, base: Root, overview: Overview, not_before: float, now: float) -> list[Item]:
        """The alert's item, if the work is done. What happened before the time `not_before` is no news."""
        floor = message.new_id(clock.stamp(int(not_before * clock.SECOND))).partition("_")[0]
        self._read_outboxes(base, max(self.read_until, floor), now)
        for request in overview.requests:
            # It may be older than the floor.
            if request.asker.handle == HUMAN and request.message.id not in self.requests:
                place = base.in_session(request.asker.session) if request.asker.session else base
                self._take_in(layout.mailbox(place.path, HUMAN), request.message._name)
        if overview.requests:
            self.has_led_to_requests = self.has_written
        elif not overview.has_gaps and self._is_over(overview):
            self.outcome, self.ended_at = self._outcome(base), now
            self.requests, self.has_written, self.has_led_to_requests = [], False, False
        return [Item.of(self.outcome, "answered", self.ended_at)] if self.outcome and self.ended_at > not_before else []

    def _read_outboxes(self, base: Root, floor: str, now: float) -> None:
        # A file that an agent has named for the far future must not hide the person's mail until then.
        ceiling = message.new_id(clock.stamp(int((now + 1) * clock.SECOND)))
        for place in tree.places(base):
            mailbox_dir = layout.mailbox(place.path, HUMAN)
            for name, _ in boxes.files(mailbox_dir, "sent"):
                if floor < name < ceiling:
                    self.read_until = max(self.read_until, name)
                    self._take_in(mailbox_dir, name)

    def _take_in(self, mailbox_dir: str, name: str) -> None:
        try:
            _, sent = boxes.fetch(mailbox_dir, name, ("sent",))
        except (AmqError, OSError):
            return  # It is no message, and so none that the person has sent.
        if not sent.by_person:
            return
        if sent.is_request and sent.id not in self.requests:
            self.requests.append(sent.id)
            self.outcome = ""
        elif sent.mail_type in ("plain", "reply"):
            self.has_written = True

    def _is_over(self, overview: Overview) -> bool:
        """For a tree without open requests. An agent that is at work on plain mail may be about to ask the next."""
        if self.requests:
            return True
        return self.has_led_to_requests and not any(agent.state in ("working", "blocked") for agent in overview.agents)

    def _outcome(self, base: Root) -> str:
        """Empty if the person has only called their requests off."""
        fates = [_fates(base, id) - {"cancelled"} for id in self.requests]
        if unanswered := sum(bool(each - {"answered"}) for each in fates):
            return f"No request is open, but {text.count(unanswered, 'request')} of yours ended without an answer"
        return "All requests are answered" if any(fates) or not fates else ""


def _fates(base: Root, id: str) -> set[str]:
    try:
        return {copy.last.fate for copy in finding.copies_of(base, HUMAN, id, whole_tree=True)}
    except AmqError:  # It has been archived, or its session removed, which the person has done themselves.
        return set()
