"""Turn the needs of `amq status` into the lines of an alert.

An alert leaves the machine, so a line has handles and subjects only. A need's own text will not do: it quotes the start
of a body where there is no subject, and what an agent says of its state.
"""

from __future__ import annotations

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

from amq.base import message, text
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail.mailbox import boxes, dlq
from amq.queue import layout

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root

_LONGEST_SUBJECT = 80
_LONGEST_LINE = 200


class Item(NamedTuple):
    """One thing to tell. Its `key` is a digest, which stays the same for as long as the need lasts."""

    key: str
    line: str

    @classmethod
    def of(cls, line: str, *identity: object) -> Item:
        return cls(hashlib.sha256(ascii(identity).encode()).hexdigest()[:20], text.one_line(line)[:_LONGEST_LINE])


def titled(header: Json) -> str:
    """A message's subject in quotes or, if it has none, its short id."""
    subject = str(header.get("subject") or "")
    if not subject:
        return f"message {message.short(str(header.get('id', '')))}"
    return f'"{subject[:_LONGEST_SUBJECT]}{"..." if len(subject) > _LONGEST_SUBJECT else ""}"'


def _agent(row: Json) -> Address:
    return Address(str(row.get("handle", "")), session=str(row.get("session", "")), project=row.get("project", ""))


class ItemReader:
    """`tree` is as `amq status --json` has it. `is_covered` tells the mail for which a layer has a need of its own."""

    def __init__(self, base: Root, tree: Json, is_covered: Callable[[Json], bool]) -> None:
        self._base, self._is_covered = base, is_covered
        self._with_own_need = {need["id"] for need in tree["needs_you"] if need["kind"] == "mail" and "id" in need}
        self._agents = {_agent(row): row for row in tree["agents"]}
        self._requests = {row["id"]: row for row in tree["requests"]}
        self._seen = Counter[str]()

    def items_of(self, need: Json) -> Iterator[Item]:
        """Two needs that cannot be told apart are numbered, so that the second is sent too."""
        for item in self._of_need(need):
            self._seen[item.key] += 1
            yield Item.of(item.line, item.key, self._seen[item.key])

    def _mailbox(self, agent: Address) -> str:
        return layout.mailbox(layout.root_in(self._base.path, agent.session), agent.handle)

    def _of_need(self, need: Json) -> Iterator[Item]:
        kind, id, about = need["kind"], need.get("id", ""), _agent(need.get("about", need))
        if kind == "mail" and not id:
            yield from self._unread(about)
        elif kind == "dead_letter":
            yield from self._dead_letters(about)
        elif kind == "blocked":  # Its next dialog is a new need, even if it comes before the next look.
            yield Item.of(self._line(need, about), kind, str(about), self._agents.get(about, {}).get("since"))
        elif "agents" in need:  # It is news again when another agent joins these, and not when one leaves them.
            for agent in map(_agent, need["agents"]):
                yield Item.of(self._line(need, agent), kind, str(agent), id)
        elif id or "about" in need:
            yield Item.of(self._line(need, about), kind, str(about), id)
        else:
            yield Item.of(self._line(need, about), kind, need["command"])

    def _line(self, need: Json, about: Address) -> str:
        match need["kind"]:
            case "mail":
                header = self._header(need)
                return f"{message.byline(header)} waits for your answer to {titled(header)}"
            case "blocked":
                return f"{about} is blocked, and waits for you"
            case "request":
                state = self._agents.get(about, {}).get("state", "away")
                return f"{about} is {state}, and owes an answer to {titled(self._header(need))}"
            case "stalled":
                return f"{about} has stalled on {titled(self._header(need))}"
            case "circle":
                return f"{about} and others wait on each other, over {titled(self._header(need))}"
            case "lease":
                return f"{about} has let its lease on {titled(self._header(need))} run out"
            case "brake":
                return f"{about} is braked, so mail no longer wakes it"
            case kind:  # A layer's.
                return str(need.get("alert") or f"{about if about.handle else 'Something'} needs you ({kind})")

    def _header(self, need: Json) -> Json:
        """As much as is known of the header of the message that a need is about."""
        id = str(need.get("id", ""))
        if id in self._requests:
            return {"id": id, "from": self._requests[id]["from"], "subject": self._requests[id]["subject"]}
        try:
            mailbox_dir = self._mailbox(_agent(need))
            name = boxes.resolve(mailbox_dir, id, boxes.ALL)
            return boxes.fetch(mailbox_dir, name, boxes.ALL)[1].header
        except (AmqError, OSError):  # It has just been moved. The need is worth an alert without its subject.
            return {"id": id, "from": "someone"}

    def _unread(self, person: Address) -> Iterator[Item]:
        """One need stands for all the person's unread mail, but each message is news."""
        for name, _, header in boxes.headers(self._mailbox(person), "new", lambda _: None):
            is_void = message.mail_type(header) == "notice" or message.has_expired(header)
            if not (is_void or header.get("id") in self._with_own_need or self._is_covered(header)):
                yield Item.of(f"{message.byline(header)} has sent you {titled(header)}", "mail", str(person), name)

    def _dead_letters(self, agent: Address) -> Iterator[Item]:
        for letter in dlq.letters(self._mailbox(agent), lambda _: None):
            if letter.state != "delivered" and letter.is_waiting():
                line = f"{agent} has a dead letter, message {message.short(letter.fields['original_id'])}"
                yield Item.of(line, "dead_letter", str(agent), letter.name)
