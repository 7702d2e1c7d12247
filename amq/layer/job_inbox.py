"""An inbox as a worker uses it: it leases mail as jobs, chooses which come later, and answers them."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from amq.base import clock, fs
from amq.base.errors import NotFoundError, UsageError
from amq.base.message import Corrupt, Message
from amq.layer.queue import Queue
from amq.library.boundary import as_amq_error
from amq.mail import leases
from amq.mail.draft import Draft
from amq.mail.mailbox import attempts, boxes
from amq.mail.mailbox.senders import SenderFilter
from amq.queue import guests, last_heard, layout, presence

if TYPE_CHECKING:
    from amq.library.mailbox import Mailbox


class Failures(NamedTuple):
    """A message's failed leases since it was sent or retried: their `number`, and the last one's `reason` and `age`.

    `has_lapsed` says that the last lease ran out, and was not given back.
    """

    number: int
    reason: str
    age: float
    has_lapsed: bool


class JobInbox:
    """The inbox of `handle` in one root. A `guest` serves it only for as long as no other agent has that handle there.

    It has its `queue`, and the `folder` in which unread mail appears. Warnings go to the logger "amq".
    """

    def __init__(self, queue: Queue, handle: str, *, guest: bool = False) -> None:
        self.queue: Queue = queue
        self._handle, self._is_guest = layout.check_handle(handle), guest
        self._mailbox_dir = layout.mailbox(queue.root, handle)
        self.folder: str = f"{self._mailbox_dir}/inbox/new"
        self._alive: fs.Lock | None = None
        self._promise: fs.Lock | None = None
        self._last_words: bytes | None = None  # Its last answer or note of a failure, until that has been kept.

    @cached_property
    def mailbox(self) -> Mailbox:
        """The mailbox, which ends the leases that `take` begins."""
        return self.queue.mailbox(self._handle)

    def arrive(self) -> bool:
        """Count as running here, until `leave`. False for a guest if another agent has, or has had, the handle."""
        with as_amq_error:
            if self._is_guest and not guests.may_serve(self._mailbox_dir):
                return False
            layout.make_mailbox(self.queue.root, self._handle)
            if self._is_guest:
                self._alive = presence.hold_as_guest(self._mailbox_dir)
            else:
                self._alive = presence.hold(self._mailbox_dir, "idle")
        return self._alive is not None

    def is_ours(self) -> bool:
        """False once a guest must leave, because another agent has come or the session has been removed."""
        return not self._is_guest or guests.is_served(self._mailbox_dir)

    def promise_sessions(self, *, on: bool) -> None:
        """At a base root: count as running in each session where nobody has the handle, even before arriving there."""
        if on and not self._promise:
            with as_amq_error:
                self._promise = guests.promise(self._mailbox_dir)
        elif self._promise and not on:
            self._promise.release()
            self._promise = None

    def leave(self) -> None:
        """Stop counting as running here."""
        self._keep_last_words()
        self.promise_sessions(on=False)
        if self._alive:
            self._alive.release()
            self._alive = None

    def set_state(self, state: Literal["working", "idle", "limited"], detail: str) -> None:
        """Say what the worker is doing. A guest never changes the state of an agent that has taken its place."""
        self._keep_last_words()
        with as_amq_error:
            if self._is_guest:
                presence.update_as_guest(self._mailbox_dir, state, detail)
            else:
                presence.update(self._mailbox_dir, {}, state, detail)

    def take(self, lease: float, skip: Collection[str] = ()) -> Message | None:
        """Lease the next message, passing over the file names in `skip`. The lease is renewed until it is ended."""
        mailbox = self.mailbox
        message = mailbox._lease_next(mailbox._all_mail, 0, lease, skip)
        if not message:
            self._keep_last_words()
            return None
        mailbox._begin_job(message, lease, renew=True)
        if not self.is_ours():  # Another agent has come this very moment, and the mail may be meant for it.
            mailbox.release(message.id)
            return None
        return message

    def stop_renewing(self, message: Message) -> None:
        """Let a lease that could not be ended run out."""
        if lease := self.mailbox._leases.get(message.id):
            lease.ended = True

    def is_unread(self, file_name: str) -> bool:
        """Whether this message waits to be taken."""
        return os.path.lexists(f"{self.folder}/{file_name}")

    def failures(self, message: Message) -> Failures:
        """What is on record of a message's failed leases: their `number`, and the last one's `reason` and `age`."""
        last = attempts.last(self._mailbox_dir, message._name)
        if last.count <= last.forgiven:
            return Failures(0, "", 0, has_lapsed=False)
        return Failures(last.count - last.forgiven, last.how, clock.age(last.at), attempts.has_lapsed(last))

    def last_sent_at(self) -> int:
        """When the outbox last changed, in nanoseconds since 1970, or 0 if there is none."""
        with as_amq_error:
            try:
                return os.lstat(f"{self._mailbox_dir}/{boxes.PATHS['sent']}").st_mtime_ns
            except (FileNotFoundError, NotADirectoryError):
                return 0

    def ack_if_answered(self, message: Message) -> None:
        """End the lease if the job has answered by `amq send --refs`, which unlike `amq reply` leaves it running."""
        from amq.requests import store

        with as_amq_error:
            is_leased = boxes.lease_of(self._mailbox_dir, message._name)
            if is_leased and store.of_received(self.queue._root, self._handle, message).reply:
                self.mailbox.ack(message.id)

    def closed_as(self, message: Message) -> Literal["", "read", "answered", "declined"]:
        """How the job itself, by `amq reply` or `amq ack`, has ended its message's lease, or "" if it has not.

        Raises LeaseError if another worker has finished the message.
        """
        if not os.path.lexists(f"{self._mailbox_dir}/inbox/cur/{message._name}"):
            return ""
        from amq.requests import store

        with as_amq_error:
            inbox = self.mailbox._caller.inbox()
            leases.check(inbox, message._name, message.attempt)
            reply = store.of_received(inbox.root, self._handle, message).reply
            if not reply:
                return "read"
            self._last_words = boxes.fetch(self._mailbox_dir, reply._name, ("sent",))[1].body_bytes
        return "declined" if reply.header.get("outcome") == "declined" else "answered"

    def cited(self, message: Message) -> Message | None:
        """The latest of the handle's own messages that this one cites, if any is in its outbox."""
        with as_amq_error:
            for id in reversed(message.refs):
                try:
                    return boxes.fetch(self._mailbox_dir, boxes.file_name(id), ("sent",))[1]
                except (NotFoundError, UsageError, Corrupt):
                    continue  # It is somebody else's, or no id at all.
        return None

    def is_from(self, message: Message, sender: str) -> bool:
        """Whether whoever handed the message over is this `handle`, `handle@project` or `handle@session`."""
        with as_amq_error:
            return SenderFilter(self.queue._root, sender).matches(message.header)

    def reply(
        self,
        message: Message,
        body: bytes,
        outcome: Literal["", "progress", "declined"] = "",
        attach: Sequence[str] = (),
        verdict: Literal["", "approved", "changes_requested"] = "",
    ) -> None:
        """As `Mailbox.reply`, with the header key `by_worker`, which keeps any worker from taking it for a job."""
        with as_amq_error:
            draft = Draft(attach=attach, fyi=bool(message.header.get("fyi"))).with_body(body, True)
        draft.more["by_worker"] = True
        self.mailbox._reply(message.id, draft, all=False, outcome=outcome, verdict=verdict)
        self._last_words = body

    def _keep_last_words(self) -> None:
        """For `amq peek`. It waits for a pause or a report of the state, so that a run of quick jobs costs no more."""
        words, self._last_words = self._last_words, None
        if words is not None:
            last_heard.keep(self._mailbox_dir, "said", words.decode(errors="replace"))
