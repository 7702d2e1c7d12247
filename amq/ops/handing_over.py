"""Give one agent's open mail to another."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from amq.base import message
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.base.message import Message
from amq.mail.caller import in_others_names
from amq.mail.mailbox import boxes
from amq.mail.send import composing, routing
from amq.mail.send.draft import Draft
from amq.queue import layout
from amq.queue.roots import Root
from amq.requests import handing_over, standing
from amq.requests.correspondence import SENT, Correspondence

if TYPE_CHECKING:
    from amq.base.codec import Json


class Estate:
    """What the agent `owner` has open, which is to go to `heir`."""

    def __init__(self, root: Root, owner: str, heir: str) -> None:
        if layout.check_handle(owner) == layout.check_handle(heir):
            raise UsageError(f"{owner} cannot hand over to itself; name another agent")
        self._root = in_others_names(root)
        handles = layout.handles(root.path)
        for name in (owner, heir):
            if name not in handles:
                raise NotFoundError(f"there is no {name} in {root.path}; name two of {', '.join(handles[:20])}")
        self._route = routing.resolve(routing.Route(self._root, owner, [heir]), guarded=True)
        self._letters = Correspondence(self._root, owner)
        self.owner, self.heir = owner, heir

    def open_mail(self) -> list[Message]:
        return handing_over.open_mail(self._root, self.owner)

    def _about(self, found: Message) -> str:
        try:
            whole = boxes.fetch(self._letters.mailbox_dir, found._name, boxes.ALL)[1]
        except (AmqError, OSError):
            return found.subject[:100]
        return " ".join(f"{found.subject[:100]} {whole.body[:400]}".split())[:200]

    def owed(self) -> Iterator[Json]:
        """Each request that the heir will owe, with the last word that its asker has had of it."""
        for found in self.open_mail():
            if message.is_request(found.header) and message.author(found.header) != self.heir:
                said = self._letters.citing(found.id, SENT)
                last = self._about(said[-1]) if said else ""
                yield {"from": message.byline(found.header), "about": self._about(found), "reported": last}

    def awaited(self) -> Iterator[Json]:
        for request, ends in standing.awaited(self._letters):
            if to := [end.address for end in ends if end.fate == "open"]:
                yield {"id": request.id, "to": to, "about": self._about(request)}

    def reported(self, most: int) -> list[Json]:
        """The last that it sent, oldest first."""
        sent = [found for found in self._letters.mail(SENT) if "forwards" not in found.header]
        return [{"to": found.to, "about": self._about(found)} for found in sent[-most:]]

    def announce(self, sender: str, note: str, key: str) -> str:
        """Send the heir a note that is read before the rest, and only once for each key. Returns its id."""
        route = routing.Route(self._root, layout.check_handle(sender), [self.heir])
        draft = Draft(subject=f"Handover from {self.owner}", kind="status", priority="urgent", key=f"handover {key}")
        draft.with_body(note.encode(errors="replace"))
        return composing.send(routing.resolve(route, allow_self=True, guarded=True), draft).id

    def pass_on(self, mail: list[Message]) -> list[Json]:
        """For each message its `id`, whether it is a `request`, and the `problem` that has kept it back, if any."""
        rows = []
        for found in mail:
            rows.append({"id": found.id, "request": message.is_request(found.header), "problem": ""})
            try:
                handing_over.pass_on(self._route, found)
            except (AmqError, OSError) as error:
                rows[-1]["problem"] = describe(error)
        return rows
