"""Read requests from the files of a queue, for `model` to judge."""

from __future__ import annotations

import os
import time

from amq.base.errors import AmqError, describe
from amq.base.message import id_of, is_file_id, short
from amq.base.text import first_few
from amq.mail.mailbox import marks, receipts, tracking
from amq.queue import layout, presence
from amq.queue.roots import Root
from amq.requests import model
from amq.requests.correspondence import RECEIVED, SENT, Correspondence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.address import Address
    from amq.base.message import Message

_NAMED_IN_A_WARNING = 5


class StoredRequest(model.Request):
    """A message and its recipient `handle`, whose mailbox is in the root at `root_path`.

    The replies are looked for in `mail`. That is the asker's mail or, with `as_recipient`, the recipient's.
    `copy_name` is the name of the recipient's file, if the message was forwarded to it.
    """

    def __init__(
        self,
        mail: Correspondence,
        message: Message,
        handle: str,
        root_path: str,
        copy_name: str = "",
        *,
        as_recipient: bool = False,
    ) -> None:
        self.mail = mail
        self.message = message
        self.handle = handle
        self.root_path = root_path
        self.mailbox_dir = layout.mailbox(root_path, handle)
        # The asker knows the recipient's file only by the id, whatever its own copy is called.
        self._first_name = message._name if as_recipient else f"{message.id}.md"
        self.name = copy_name or self._first_name
        self.forwarded: StoredRequest | None = None  # The next recipient's copy; see `follow_forwards`.
        self.as_recipient = as_recipient
        self._home = mail.root  # The root from which its recipient is named.
        self._delivery: tracking.DeliveryState | None = None
        self._agent: presence.Activity | None = None
        self._recipient: Address | None = None
        id = id_of(copy_name) if copy_name else message.id
        mark = marks.read(self.mailbox_dir, self.name)
        if as_recipient:
            replies = [reply for reply in mail.citing(id, SENT) if self._reaches_the_asker(reply)]
        else:
            replies = [reply for reply in mail.citing(id, RECEIVED) if self._is_from_the_recipient(reply)]
        replies = [reply for reply in replies if not self._follows_another_request(reply, id, mark)]
        super().__init__(message, id, mark, replies, time.time())

    def _follows_another_request(self, mail: Message, id: str, mark: marks.Mark) -> bool:
        """Whether mail cites this request only because a later request, or the forwarded copy, does.

        A reply cites all that its original cited, and then the original.
        """
        refs = mail.refs
        askers_boxes = RECEIVED if self.as_recipient else SENT
        for ref in refs[refs.index(id) + 1 :]:
            if ref == mark.get("as") and ref != id:
                return True
            cited = self.mail.find(f"{ref}.md", askers_boxes) if is_file_id(ref) else None
            if cited and model.is_a_separate_request(cited, id):
                return True
        return False

    def _reaches_the_asker(self, reply: Message) -> bool:
        """A reply that was cancelled, or expired, before the asker read it has answered nothing."""
        asker = self.message.sender
        try:
            askers_mailbox = layout.mailbox(tracking.delivery_root(self.mail.root, reply, asker), asker)
        except (AmqError, OSError):
            return asker in reply.to  # The asker's project is out of reach, so take it that the reply arrived.
        return asker in reply.to and not tracking.is_unseen(askers_mailbox, reply)

    def _is_from_the_recipient(self, reply: Message) -> bool:
        """An agent on another host must not answer for its namesake here, or on a third host."""
        if reply.sender != self.handle:
            return False
        project = reply.header.get("from_project")
        origin = self.mail.root.peers.get(project, "") if project else ""
        if self.is_remote or (origin and layout.is_stand_in(origin)):
            return bool(origin) and f"{self.root_path}/".startswith(f"{origin}/")
        return True

    @property
    def delivery(self) -> tracking.DeliveryState:
        if self._delivery is None:
            self._delivery = tracking.sent_state(self.root_path, self.handle, self.name)
        return self._delivery

    @property
    def agent(self) -> presence.Activity:
        if self._agent is None:
            self._agent = presence.activity(self.mailbox_dir, identity=self.mail.root.ctx.identity)
        return self._agent

    def is_dealt_with(self, question: Message) -> bool:
        if marks.read(self.mail.mailbox_dir, question._name).get("fate"):
            return True
        answers = self.mail.citing(question.id, RECEIVED if self.as_recipient else SENT)
        return any(model.closes(answer, question.id) for answer in answers)

    def read_ahead(self) -> None:
        """Read now what its fate and its problem depend on, so that a file that cannot be read raises its error now."""
        _ = self.problem

    def failure_reason(self) -> str:
        """Why it is in the dead-letter queue, on one line. "" if nobody said."""
        from amq.mail import read_receipts

        receipt = read_receipts.read(receipts.path_of(self.mailbox_dir, self.id, "dlq"))
        return " ".join(receipt.detail.split()) if receipt else ""

    @property
    def has_a_fate(self) -> bool:
        """Whether it is a request whose replies are in `mail`. Those to a forward do not come to its forwarder."""
        return self.message.is_request and (self.as_recipient or self.message.sender == self.mail.me)

    def follow_ups(self) -> list[Message]:
        """What the asker has added to the exchange, such as its answer to a question back."""
        cited_by = self.mail.citing(self.id, RECEIVED if self.as_recipient else SENT)
        return [
            mail
            for mail in cited_by
            if mail.sender == self.message.sender
            and not model.is_a_separate_request(mail, self.id)
            and not self._follows_another_request(mail, self.id, self.mark)
        ]

    @property
    def is_copy(self) -> bool:
        """Whether this recipient got it by a forward."""
        return self.name != self._first_name

    @property
    def is_remote(self) -> bool:
        """Whether the recipient is on another host, so that its mailbox here only stands in for the real one."""
        return self.root_path != self._home.path and layout.is_stand_in(self.root_path)

    @property
    def is_in_a_removed_session(self) -> bool:
        own, path = self.mail.root, self.root_path
        return path != own.path and os.path.dirname(path) == own.base and not os.path.isdir(path)

    @property
    def recipient(self) -> Address:
        """Its project is "" if that is also the project of whoever looks at the request."""
        if self._recipient is None:
            self._recipient = self._find_recipient()
        return self._recipient

    def _find_recipient(self) -> Address:
        from amq.base.address import Address

        own, path = self._home, self.root_path
        if path == own.path:
            return Address(self.handle, session=own.session)
        project_at = {base: name for name, base in own.peers.items()} | {own.base: ""}
        if path in project_at:
            return Address(self.handle, project=project_at[path])
        base, session = os.path.split(path)
        return Address(self.handle, session=session, project=project_at.get(base, ""))

    @property
    def recipient_name(self) -> str:
        """`handle` or `handle@project`, as text and JSON name the recipient."""
        project = self.recipient.project
        return f"{self.handle}@{project}" if project else self.handle

    @property
    def chain(self) -> list[StoredRequest]:
        """This recipient's copy, and then that of each agent to whom it was forwarded."""
        copies = [self]
        while next_copy := copies[-1].forwarded:
            copies.append(next_copy)
        return copies

    @property
    def last(self) -> StoredRequest:
        """The copy of whoever has it now, after any forwards."""
        return self.chain[-1]

    @property
    def place(self) -> tuple[str, str]:
        """The mailbox and the file's name, which tell this copy from all others."""
        return self.mailbox_dir, self.name

    def copy_at(self, copy: marks.Copy, marked_in: str) -> StoredRequest | None:
        """The copy that a mark in the project `marked_in` names. None if that is in a project which is not linked."""
        home, recipient = self._home, copy.recipient
        project = recipient.project or marked_in
        base = home.base if project in ("", home.project) else home.peers.get(project)
        if not base:
            return None
        root_path = layout.root_in(base, recipient.session)
        mail = self.mail
        if self.as_recipient:  # Each recipient's replies are in its own outbox.
            from amq.requests.reply_index import IndexedMail

            mail = IndexedMail(Root(home.ctx, root_path, "flag", base=base), recipient.handle)
        request = StoredRequest(
            mail, self.message, recipient.handle, root_path, f"{copy.id}.md", as_recipient=self.as_recipient
        )
        request._home = home
        return request

    def follow_forwards(self) -> StoredRequest:
        """Fill in `forwarded`, all along the chain, and return self.

        Anyone can write a mark, so one may lead nowhere or round in a circle. It then ends the chain.
        """
        current, visited = self, {self.place}
        while (copy := marks.moved_to(current.mark)) and current.fate == "forwarded":
            next_copy = current.copy_at(copy, current.recipient.project)
            if next_copy is None or next_copy.place in visited:
                break
            visited.add(next_copy.place)
            current.forwarded = next_copy
            current = next_copy
        return self

    def reloaded(self) -> StoredRequest:
        """The same request, with its mark as it is now."""
        copy_name = self.name if self.is_copy else ""
        fresh = StoredRequest(
            self.mail, self.message, self.handle, self.root_path, copy_name, as_recipient=self.as_recipient
        )
        fresh._home = self._home
        return fresh.follow_forwards()


def of_sent(mail: Correspondence, sent: Message, root_path: str = "") -> list[StoredRequest]:
    """One for each recipient. `root_path` is the root that it was delivered to, if the caller knows that."""
    is_known = root_path and "to_sessions" not in sent.header
    roots = dict.fromkeys(sent.to, root_path) if is_known else tracking.delivery_roots(mail.root, sent)
    return [StoredRequest(mail, sent, handle, roots[handle]).follow_forwards() for handle in sent.to]


def of_received(root: Root, me: str, received: Message) -> StoredRequest:
    from amq.requests.reply_index import IndexedMail

    return StoredRequest(IndexedMail(root, me), received, me, root.path, as_recipient=True)


def _current_copies(mail: Correspondence, sent: Message) -> list[StoredRequest]:
    """The copy of each agent that has it now. Two recipients may have forwarded it to the same one."""
    last_copies = (request.last for request in of_sent(mail, sent))
    copies = {(copy.mailbox_dir, copy.name): copy for copy in last_copies if not copy.is_in_a_removed_session}
    for copy in copies.values():
        copy.read_ahead()
    return list(copies.values())


def _has_all_its_answers(mail: Correspondence, sent: Message) -> bool:
    """Judged by the asker's mailbox alone."""
    answerers = {reply.sender for reply in mail.citing(sent.id, RECEIVED) if model.closes(reply, sent.id)}
    return answerers.issuperset(sent.to)


def awaited(
    mail: Correspondence, warn: Callable[[str], None] | None = None
) -> list[tuple[Message, list[StoredRequest]]]:
    """The requests that the agent has sent, open or not, oldest first. Each has the copies of those who have it now.

    A request is left out if its recipient's project is no longer linked, or a mailbox cannot be read. Unless it has
    been answered, a warning says so, through `warn` if that is given.
    """
    requests = []
    unknown: dict[str, list[str]] = {}  # Short ids, by the reason.
    for sent in mail.requests(SENT, RECEIVED):
        if "forwards" in sent.header:
            continue  # The request that it is a copy of leads to it.
        try:
            requests.append((sent, _current_copies(mail, sent)))
        except (AmqError, OSError) as error:
            if not _has_all_its_answers(mail, sent):
                unknown.setdefault(describe(error), []).append(short(sent.id))
    for reason, ids in unknown.items():
        named = first_few(ids, _NAMED_IN_A_WARNING)
        (warn or mail.root.ctx.warn)(f"the fate of {named} from {mail.me} is not known: {reason}")
    return requests


def owed(mail: Correspondence, boxes: Sequence[str] = ("held", "cur")) -> list[StoredRequest]:
    """The open requests in these boxes, by default those that the agent has read or leased. Oldest first."""
    requests = []
    for received in mail.requests(boxes, SENT):
        try:
            request = StoredRequest(mail, received, mail.me, mail.root.path, as_recipient=True)
            if request.is_open:
                requests.append(request)
        except (AmqError, OSError) as error:
            mail.root.ctx.warn(f"the fate of {received.id} is not known: {describe(error)}")
    return requests
