"""Which mail a worker runs, which it only reads, and which it declines."""

from __future__ import annotations

from collections.abc import Sequence

import amq
from amq import layer
from amq.layers.team.workers.jobs import Declined

_ASK_ANEW = "if you want it done, send it with `amq ask`"


def why_only_read(inbox: layer.JobInbox, message: amq.Message) -> str:
    """Or "". Were an answer a job, two workers would answer each other for ever."""
    if message.mail_type == "notice":
        return "a notice from amq"
    if "handover_of" in message.header:
        return "the note of a handover"
    if message.mail_type != "reply":
        return ""
    if message.header.keys() & {"by_worker", "outcome", "forwards"}:
        return "an answer"
    # A reply to the worker's own reply is a follow-up, and one that cites only other people's mail is new work.
    own = inbox.cited(message)
    return "an answer" if own and own.mail_type != "reply" else ""


def check_is_work(inbox: layer.JobInbox, message: amq.Message) -> None:
    """Raises Declined for mail that is no answer, and yet must not be run."""
    me = inbox.mailbox.me
    if message.header.get("fyi") and not message.is_request:
        raise Declined(f"{me} is a worker, and runs nothing that is for information only; {_ASK_ANEW}")
    # Replies that jobs send by themselves lack `by_worker`, so two such workers could go on for ever.
    own = inbox.cited(message) if message.mail_type == "reply" else None
    if own and not own.header.get("by_worker"):
        raise Declined(f"{me} is a worker, and has not run this follow-up; {_ASK_ANEW}")


def check_sender(inbox: layer.JobInbox, message: amq.Message, allowed: Sequence[str]) -> None:
    """Raises Declined. If nobody is named as `allowed`, everyone in this project is."""
    sender = message.origin
    is_allowed = any(inbox.is_from(message, name) for name in allowed) if allowed else "@" not in sender
    if not is_allowed:
        raise Declined(f"{inbox.mailbox.me} takes no work from {sender}; its owner can allow that by --from")
    if allowed and sender == "user" and not message.by_person:  # Anyone can send under that handle.
        step = "the person sends by `amq send`, `amq ask` or the page"
        raise Declined(f"{inbox.mailbox.me} takes work from user only if it is verified as the person's; {step}")
