"""Requests for changes whose mail has been archived or removed. Tidying a queue must not let a branch land.

Each is a file in the base root, with the facts of its review.
"""

from __future__ import annotations

import os
from collections.abc import Iterable

from amq.base import clock, codec, fs, message
from amq.base.address import Address
from amq.base.errors import AmqError, describe
from amq.queue import layout
from amq.queue.roots import Root
from amq.requests.verdicts import Review

_FOLDER = "meta/objections"
_TEXTS = ("id", "at", "request_id", "sent_at", "digest", "branch", "head", "base", "checkout")


def _path(root: Root, review: Review) -> str:
    return f"{root.base}/{_FOLDER}/{review.id}.json"


def keep(root: Root, review: Review) -> None:
    record = {name: getattr(review, name) for name in _TEXTS}
    for name, agent in (("by", review.by), ("sender", review.sender)):
        record[name] = [agent.handle, agent.session, agent.project]
    layout.make_box(root.base, _FOLDER)
    fs.replace(_path(root, review), codec.dumps(record))


def forget(root: Root, review: Review) -> None:
    fs.discard(_path(root, review))


def _address(parts: Iterable[object]) -> Address:
    handle, session, project = map(str, parts)
    return Address(handle, session=session, project=project)


def _read(path: str) -> Review:
    record = codec.loads(fs.read(path, message.MAX_HEADER))
    texts = {name: str(record[name]) for name in _TEXTS}
    if f"{texts['id']}.json" != os.path.basename(path):
        raise ValueError("it has another id than its name")
    by, sender = _address(record["by"]), _address(record["sender"])
    return Review(verdict="changes_requested", by=by, sender=sender, stored_in=(), **texts)


def all_in(root: Root) -> list[Review]:
    folder, reviews = f"{root.base}/{_FOLDER}", []
    names = os.listdir(folder) if fs.is_dir(folder) else []
    for path in (f"{folder}/{name}" for name in names if name.endswith(".json") and not name.startswith(".")):
        try:
            reviews.append(_read(path))
        except (AmqError, OSError, ValueError, KeyError, TypeError) as error:
            cause = describe(error) if isinstance(error, OSError) else "it is damaged"
            root.ctx.warn(f"the request for changes in {path} does not count ({cause}); delete that file")
    return reviews


def is_lifted(kept: Review, reviews: Iterable[Review], root: Root) -> bool:
    """Whether one of these has replaced it: its reviewer's next verdict or, if that agent has gone, any approval."""
    reviewer = kept.by
    reviewers_root = f"{root.base}/{reviewer.session}" if reviewer.session else root.base
    has_gone = not reviewer.project and not fs.is_dir(layout.mailbox(reviewers_root, reviewer.handle))
    for review in reviews:
        is_its_own = (review.by.handle, review.by.project) == (reviewer.handle, reviewer.project)
        is_later = clock.sortable(review.at) > clock.sortable(kept.at)
        if is_later and (is_its_own or (has_gone and review.verdict == "approved")):
            return True
    return False
