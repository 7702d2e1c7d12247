"""A review is a verdict on one patch. This module reads one from the files, and says which of several stand.

A verdict is a reply with the header keys `verdict` and `reviewed`. The second names the patch by its digest, so the
verdict says nothing of any other content. It counts only if the files of both sides agree, as `review_of` checks.
"""

from __future__ import annotations

import os
from collections.abc import Iterable
from typing import TYPE_CHECKING, Literal, NamedTuple

from amq.base import clock, message
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail import attachments, outbox
from amq.mail.mailbox import boxes, marks, tracking
from amq.queue import layout

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root


class Review(NamedTuple):
    """The `verdict` of the agent `by` on a patch, given `at` that time in the reply `id`.

    The patch came from `sender`, at the time `sent_at`, in the message `request_id`. `digest` is its SHA-256. `branch`,
    `head`, `base` and `checkout` are what its sender said of it, or "": only the patch itself says what was judged.
    `by` and `sender` have a `handle`, a `session` and a `project`. `stored_in` has the roots that may hold the patch.
    """

    id: str
    verdict: Literal["approved", "changes_requested"]
    by: Address
    at: str
    request_id: str
    sender: Address
    sent_at: str
    digest: str
    branch: str
    head: str
    base: str
    checkout: str
    stored_in: tuple[str, ...]

    def patch_path(self) -> str:
        """The file with the very bytes that were judged. Raises AmqError if it has gone, or has been altered."""
        problem = "it is missing from the queue"
        for root in self.stored_in:
            try:
                size = os.lstat(f"{root}/{attachments.STORE}/{self.digest}").st_size
                _, path = attachments.verified(root, {"name": "", "size": size, "sha256": self.digest})
                return path
            except FileNotFoundError:
                continue
            except (AmqError, OSError):
                problem = "it has been altered, or cannot be read"
        patch = f"the patch of {message.short(self.request_id)}"
        raise AmqError(f"{patch} cannot be checked, since {problem}; send it for review again", "bad_attachment")


def reviewed_key(verdict: Json) -> dict[str, str]:
    """The `digest`, `branch` and `head` of the patch that a verdict is about, and the id of any forwarded `copy`."""
    named = verdict.get("reviewed")
    keys = ("digest", "branch", "head", "copy")
    return {key: str(named.get(key, "")) if isinstance(named, dict) else "" for key in keys}


def _sent_copy(mailbox_dir: str, message_id: str) -> Message | None:
    if not message.is_file_id(message_id):
        return None
    if not (located := boxes.locate(mailbox_dir, f"{message_id}.md", ("sent",))):
        return None
    _, path = located
    try:
        return boxes.load_to_show(path, f"{message_id}.md", body=False)
    except (message.Corrupt, FileNotFoundError):
        return None  # It vouches for nothing. `doctor` reports a corrupt file.


def _request_of(verdict: Message, askers_mailbox: str) -> Message | None:
    """The asker's own copy of the mail with the patch. After a forward, the verdict cites that before the copies."""
    digest = reviewed_key(verdict.header)["digest"]
    for ref in reversed(verdict.refs):
        sent = _sent_copy(askers_mailbox, ref)
        if sent and "forwards" not in sent.header and (facts := message.patch_facts(sent.header)):
            return sent if facts["digest"] == digest else None
    return None


def _root_of(agent: Address, home: Root) -> str:
    """The path of its root. Empty if its project is not linked."""
    base = home.peers.get(agent.project, "") if agent.project else home.base
    return layout.root_in(base, agent.session) if base else ""


def _is_its_writers(verdict: Message, reviewer: Address, reviewers_root: str) -> bool:
    """Whether the reviewer's outbox has the same verdict. Of the person's approval there is also a record."""
    if layout.is_stand_in(reviewers_root):
        return True  # Its outbox is on another host. The bridge checks that host's signature.
    own_copy = _sent_copy(layout.mailbox(reviewers_root, reviewer.handle), verdict.id)
    if not own_copy or own_copy.header != verdict.header:
        return False
    # A request for changes needs no record, so that it also holds for an agent whose sandbox hides the records.
    is_the_persons = reviewer.handle == layout.HUMAN and not reviewer.project
    return own_copy.by_person or not (is_the_persons and verdict.verdict == "approved")


def _has_reached(askers_mailbox: str, verdict: Message) -> bool:
    """Whether the asker has got it, and the reviewer has not taken it back."""
    name = f"{verdict.id}.md"
    return (
        marks.read(askers_mailbox, name).get("fate") != "cancelled"
        and tracking.state(askers_mailbox, name) != "missing"
    )


def review_of(verdict: Message, reviewer: Address, asker: Address, home: Root) -> Review | None:
    """The review that a reply gives, or None if it gives none that counts. The addresses are as seen from `home`.

    A file that was put into just one mailbox does not count, nor does a verdict on one's own patch.
    """
    is_own_patch = reviewer == asker or reviewer.handle == asker.handle == layout.HUMAN
    if not verdict.verdict or "forwards" in verdict.header or verdict.sender != reviewer.handle or is_own_patch:
        return None
    reviewers_root, askers_root = _root_of(reviewer, home), _root_of(asker, home)
    if not (reviewers_root and askers_root and _is_its_writers(verdict, reviewer, reviewers_root)):
        return None
    askers_mailbox = layout.mailbox(askers_root, asker.handle)
    request = _request_of(verdict, askers_mailbox)
    if not (request and _has_reached(askers_mailbox, verdict)):
        return None
    facts = message.patch_facts(request.header)
    return Review(
        id=verdict.id,
        verdict=verdict.verdict,
        by=reviewer,
        at=verdict.created,
        request_id=request.id,
        sender=asker,
        sent_at=request.created,
        digest=facts["digest"],
        branch=str(facts.get("branch") or ""),
        head=str(facts.get("head") or ""),
        base=str(facts.get("base") or ""),
        checkout=str(facts.get("checkout") or ""),
        stored_in=tuple(dict.fromkeys((reviewers_root, askers_root))),
    )


def in_the_order_given(reviews: list[Review], home: Root) -> list[Review]:
    """One reviewer's, oldest first. Its outbox knows their order, even if the clock was set back in between."""
    if len(reviews) < 2:
        return reviews
    reviewer = reviews[0].by
    sent = outbox.names_as_sent(layout.mailbox(_root_of(reviewer, home), reviewer.handle))
    positions = {message.id_of(name): position for position, name in enumerate(sent)}
    if all(review.id in positions for review in reviews):
        return sorted(reviews, key=lambda review: positions[review.id])
    return sorted(reviews, key=lambda review: clock.sortable(review.at))


def was_left_to_its_writer(verdict: Message, reviewer: Address, home: Root) -> bool:
    """Whether `reviewer` has passed the review on, by a forward or a handover, and this verdict has come of it.

    It is not so if the asker took the request away, or an asker could be rid of an objection by asking another.
    """
    mailbox_dir = layout.mailbox(_root_of(reviewer, home), reviewer.handle)
    cited = (ref for ref in verdict.refs if message.is_file_id(ref))
    all_marks = (marks.read(mailbox_dir, f"{ref}.md") for ref in cited)
    return any(mark.get("by") == reviewer.handle and mark.get("as") in verdict.refs for mark in all_marks)


def standing(newest_first: Iterable[Review]) -> list[Review]:
    """Of one reviewer's verdicts on one piece of work, those that no later one has replaced.

    That is the last one. But a late approval of an old patch takes nothing from the approval of a newer one.
    """
    stand: list[Review] = []
    for review in newest_first:
        if stand:
            is_of_a_newer_patch = clock.sortable(review.sent_at) > clock.sortable(stand[-1].sent_at)
            if not (review.verdict == "approved" and is_of_a_newer_patch):
                break
        stand.append(review)
        if review.verdict != "approved":
            break
    return stand
