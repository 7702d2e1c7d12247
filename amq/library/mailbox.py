"""`amq.Mailbox`: one agent's mail, for Python programs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal, Unpack

from amq.base import codec
from amq.base.message import Message, is_request
from amq.hosts import IDENTITY
from amq.library.boundary import as_amq_error, log
from amq.library.leases import Leases
from amq.library.options import Content, Path, Sending, as_destination, as_draft, as_labels, check_text, check_times
from amq.library.receiver import Receiver
from amq.library.replies import Replies
from amq.mail import leases
from amq.mail.caller import Caller
from amq.mail.draft import Draft
from amq.mail.mailbox.boxes import Held
from amq.mail.receive.reader import Reader
from amq.mail.resident import Resident
from amq.mail.send.composing import Sent
from amq.mail.send.operations import Destination
from amq.queue.context import Context
from amq.requests import anyones_mail, replying
from amq.requests import operations as requests
from amq.requests.asking import Question

State = Literal["working", "idle", "blocked", "limited", "gone"]


class Mailbox(Receiver):
    """The mail of the agent `me`. Arguments default as in the CLI. Safe to use from several threads.

    Times are in seconds; a `timeout` of None waits for ever, and 0 looks once. An `id` may be its last 8 characters.
    Failures are subclasses of `AmqError`. Warnings go to the logger "amq".
    """

    def __init__(self, me: str | None = None, root: Path | None = None, *, session: str | None = None) -> None:
        with as_amq_error:
            caller = Caller(Context(log, identity=IDENTITY), None if root is None else os.fspath(root), me)
            self._serve(Resident(caller.me(), caller.own_root(session)))

    @classmethod
    def _of(cls, caller: Resident) -> Mailbox:
        mailbox = cls.__new__(cls)
        mailbox._serve(caller)
        return mailbox

    def _for_a_server(self) -> Mailbox:
        self._leases = Leases(worker=lambda: 0)  # Any of its threads may run the next call.
        return self

    def _serve(self, caller: Resident) -> None:
        super().__init__(caller)
        self._sender = requests.replacing_sender(caller)

    @property
    def me(self) -> str:
        """The handle."""
        return self._caller.me()

    @property
    def root(self) -> str:
        """The root's absolute path."""
        return self._caller.root().path

    def __repr__(self) -> str:
        return f"Mailbox({self.me!r}, root={self.root!r})"

    def _send(self, to: str | Sequence[str] | None, body: str | bytes, options: Sending) -> Sent:
        with as_amq_error:
            destination, draft = as_destination(to, options), as_draft(body, options, Sending.__optional_keys__)
        return self._deliver(destination, draft)

    def _deliver(self, destination: Destination, draft: Draft) -> Sent:
        with as_amq_error:
            delivery = self._sender.send(destination, draft)
        for line in delivery.warnings:
            log(line)
        return delivery.sent

    def send(self, to: str | Sequence[str], body: str | bytes, **options: Unpack[Sending]) -> Sent:
        """Deliver a message. Once this returns, it survives a power cut. Options act as the flags of their names.

        It may take up to a second to notice that a peer or a handle has been removed.
        """
        return self._send(to or (), body, options)

    def broadcast(self, body: str | bytes, **options: Unpack[Sending]) -> Sent:
        """Send to everyone on the roster but oneself and `user`."""
        return self._send(None, body, options)

    def reply(
        self,
        id: str,
        body: str | bytes,
        *,
        all: bool = False,
        outcome: Literal["", "progress", "question", "declined"] = "",
        verdict: Literal["", "approved", "changes_requested"] = "",
        **options: Unpack[Content],
    ) -> Sent:
        """Answer a message, in whichever session or project it came from, and ack it if it is leased.

        The `outcome` may be declined; or progress or question, which keep the request open and renew its lease.
        A `verdict` is on the message's patch. With `diff`, the reply has a patch of its own, and asks for a review.
        """
        check_text(verdict=verdict)
        if verdict == "approved":
            options.setdefault("allow_empty", True)
        draft = as_draft(body, options, Content.__optional_keys__)
        return self._reply(id, draft, all=all, outcome=outcome, verdict=verdict)

    def _reply(self, id: str, draft: Draft, *, all: bool, outcome: str, verdict: str = "") -> Sent:
        with as_amq_error:
            lease = self._leases.get(id) or self._leases.get(leases.received_id(self._caller, id))
            name = lease.entry.name if lease else id
            attempt: int | None = 0
            if lease:
                attempt = None if lease.ended else lease.entry.attempt
            hint = lease.entry if lease and attempt else None
            done = replying.reply(
                self._caller, name, draft, outcome=outcome, verdict=verdict, everyone=all, attempt=attempt, hint=hint
            )
        for line in done.warnings:
            log(line)
        if lease and done.renewed:
            lease.entry = done.renewed
        elif lease and outcome in ("", "declined"):
            lease.ended = True
        return done.sent

    def cancel(self, id: str, reason: str = "") -> dict[str, bool | None]:
        """Call off mail that one sent. By recipient: True if it is withdrawn, False if read, None if it is remote."""
        with as_amq_error:
            cancelled = requests.cancel(self._caller, id, reason)
        return {recipient.handle: recipient.withdrawn for recipient in cancelled.recipients}

    def forward(self, id: str, to: str, note: str = "", *, session: str = "", allow_unknown: bool = False) -> Sent:
        """Pass on mail that one received or sent. The reply goes to its first sender."""
        with as_amq_error:
            destination = as_destination(to or (), {"session": session, "allow_unknown": allow_unknown})
            forwarded = requests.forward(self._sender, id, destination, codec.well_formed(note).encode())
        copy = forwarded.delivery.sent
        if (lease := self._leases.get(forwarded.original_id)) and is_request(copy._header):
            lease.ended = True
        return copy

    def ask(
        self,
        to: str | Sequence[str],
        body: str | bytes,
        *,
        timeout: float | None = 100.0,
        any: bool = False,
        fail_fast: bool = False,
        fallback: str = "",
        **options: Unpack[Sending],
    ) -> Replies:
        """Send a question, and return each recipient's reply, or with `any` the first. Other mail stays unread.

        Raises TimedOutError, whose `code` says why there is no answer, and whose `id` is what `resume` takes.
        """
        check_times(timeout)
        question = self._question(to, body, fallback, options)
        replies = self._await(question, timeout, any, fail_fast)
        return Replies(replies, question.files, question.request.left_out, question.uncommitted)

    def _question(self, to: str | Sequence[str], body: str | bytes, fallback: str, options: Sending) -> Question:
        draft = as_draft(body, options, Sending.__optional_keys__)
        with as_amq_error:
            return self._ask(as_destination(to or (), options), draft, fallback)

    def _ask(self, destination: Destination, draft: Draft, fallback: str) -> Question:
        question, delivery = requests.ask(self._sender, destination, draft, fallback=fallback)
        for line in (*delivery.warnings, *delivery.stuck()[1]):
            log(line)
        return question

    def resume(
        self,
        id: str,
        *,
        timeout: float | None = 100.0,
        any: bool = False,
        fail_fast: bool = False,
        fallback: str = "",
        allow_unknown: bool = False,
    ) -> list[Message]:
        """Go on waiting for the replies to a message. Those that were already read are returned too."""
        check_times(timeout)
        return self._await(self._earlier_question(id, fallback, allow_unknown), timeout, any, fail_fast)

    def _earlier_question(self, id: str, fallback: str, allow_unknown: bool) -> Question:
        with as_amq_error:
            return requests.resume(self._sender, id, fallback=fallback, allow_unknown=allow_unknown)

    def _await(self, question: Question, timeout: float | None, any: bool, fail_fast: bool) -> list[Message]:
        question.any_reply, question.fail_fast = any, fail_fast
        with as_amq_error, Reader(question.inbox) as reader:
            question.wait(reader, timeout)
        return self._replies(question)[0]

    def _replies(self, question: Question) -> tuple[list[Message], list[Held]]:
        """When the wait is over: the replies, and those of them that this call has filed as read."""
        with as_amq_error, Reader(question.inbox) as reader:
            answers = requests.collect(question, reader, f"call resume({question.id!r})")
            if answers.failure:
                raise answers.failure
            for line in filter(None, (*answers.declines, answers.warning)):
                log(line)
            filed = reader.handed_out()
            reader.shown()
        return answers.replies, filed

    def status(self, id: str) -> dict[str, str]:
        """For any message of the tree: by recipient, `queued`, `held`, `done`, `dead` or `missing`.

        Mail is `done` once it has been read or withdrawn; `recipients` tells the two apart.
        """
        with as_amq_error:
            return dict(requests.states(self._caller, id))

    def recipients(self, id: str) -> list[dict[str, Any]]:
        """For any message of the tree, each recipient as `amq status ID --json` has it, with a request's fate."""
        with as_amq_error:
            return [recipient.to_json() for recipient in requests.status(self._caller, id).recipients()]

    def exchange(self, id: str) -> list[dict[str, Any]]:
        """Any message of the tree and then its own replies, as `exchange` in `amq status ID --json` has them."""
        with as_amq_error:
            return [remark.to_json() for remark in requests.status(self._caller, id).exchange()]

    def diff(self, id: str) -> bytes:
        """The patch of any message of the tree, as `git apply` takes it. Nothing is marked as read."""
        from amq.mail.patches import showing

        with as_amq_error:
            return showing.of_message(*anyones_mail.find(self._caller, id)).data

    def changed_since(self, id: str) -> bool | None:
        """For mail that was sent with `diff`: whether the checkout no longer matches the patch.

        None for other mail, and where amq cannot tell; a warning then says why.
        """
        with as_amq_error:
            check = requests.status(self._caller, id).check_patch()
        if check and check.changed is None:
            log(check.warning)
        return check.changed if check else None

    def review(self, id: str) -> dict[str, Any] | None:
        """For mail with a patch: the `verdict`, who it is `by` and the patch's `head`. None until there is one.

        An approval holds for as long as `changed_since` is False.
        """
        with as_amq_error:
            review = requests.status(self._caller, id).review()
        return review.to_json() if review else None

    def requests(self) -> list[dict[str, Any]]:
        """The open requests of the whole tree, oldest first, as `amq status --json` has them."""
        return self.overview()["requests"]

    def overview(self) -> dict[str, list[dict[str, Any]]]:
        """The tree's `agents`, open `requests` and `needs_you`, as in `amq status --json`, less what layers add."""
        with as_amq_error:
            return requests.overview(self._caller.fresh_root()).to_json()

    @contextmanager
    def present(self) -> Iterator[None]:
        """Count as alive inside the block. After it, or if this process dies, others see the agent as gone."""
        from amq.mail import people

        with as_amq_error:
            lock = people.be_present(self._caller)
        with lock:
            yield

    def set_state(self, state: State, detail: str = "") -> None:
        """Say that this agent is working, idle, blocked, limited or gone."""
        from amq.mail import people

        with as_amq_error:
            people.announce(self._caller, "", detail, state)

    def thread(self, name: str) -> list[Message]:
        """A conversation from every mailbox, oldest first. Nothing is marked as read."""
        from amq.search import operations as searching

        check_text(name=name)
        with as_amq_error:
            return searching.thread(self._caller.root(), name)

    def agents(self) -> list[dict[str, Any]]:
        """Each mailbox of the queue: `session`, `handle`, `active`, `status`, `note`, `state`, `since` and `detail`."""
        from amq.mail import people

        with as_amq_error:
            sessions = people.who(self._caller.root())
        return [
            {"session": name, "handle": p.handle, "active": p.active, "status": p.status, "note": p.note}
            | p.activity.row()
            for name, there in sessions.items()
            for p in there
        ]

    def search(
        self,
        query: str,
        *,
        sender: str = "",
        to: str = "",
        thread: str = "",
        kind: str = "",
        labels: str | Sequence[str] = (),
        since: str | float | None = None,
        limit: int = 20,
        all_sessions: bool = False,
    ) -> list[Message]:
        """Messages in any mailbox that match a query, newest first. Nothing is marked as read.

        `since` is a number of seconds ago, or text as for `--since`. A mailbox that was given no root or session, in a
        terminal that is not pinned, searches the whole tree, and so does its `thread`.
        """
        from amq.search import operations as searching

        check_text(query=query, sender=sender, to=to, thread=thread, kind=kind)
        with as_amq_error:
            root = self._caller.root()
            criteria = searching.Criteria(
                root, sender=sender, to=to, thread=thread, kind=kind, labels=as_labels(labels), since=since
            )
            hits = searching.search(
                root, searching.parse_query(root, query), criteria, max(0, limit), all_sessions=all_sessions
            )
        return [message for hit in hits if (message := hit.load())]
