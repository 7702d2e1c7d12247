"""Guests: workers of the base root that also serve their handle in the sessions.

A guest's presence record in a session says `guest`. An agent that starts there under the same handle, or declares a
state, takes that key out. The guest then leaves, and no guest comes back.
"""

from __future__ import annotations

import os

from amq.base import fs
from amq.queue import layout, notifier, presence

_PROMISE = ".in-sessions"  # A directory in the base root's mailbox, locked by each worker that serves the sessions.


def is_served(mailbox_dir: str) -> bool:
    """Whether this mailbox is a guest's, and no other agent's."""
    return presence.stored(mailbox_dir).is_guest and not notifier.has_record(mailbox_dir)


def may_serve(mailbox_dir: str) -> bool:
    """Whether no agent but a guest has ever been seen in this mailbox."""
    record = presence.stored(mailbox_dir)
    return (record.is_guest or not record.whole) and not notifier.has_record(mailbox_dir)


def promise(base_mailbox_dir: str) -> fs.Lock:
    """Until the lock is released, a guest is expected in every session that it may serve."""
    return fs.Lock(presence.make_shareable(base_mailbox_dir, _PROMISE), shared=True)


def is_promised(base: str, handle: str) -> bool:
    """Whether a worker serves the sessions of this base root under that handle."""
    try:
        return presence.is_shared(layout.mailbox(base, handle), _PROMISE)
    except OSError:
        return False  # It is no base root, or no worker has ever done so.


def is_expected(root: str, handle: str) -> bool:
    """Whether a guest serves this session, or will as soon as it has noticed it."""
    return is_promised(os.path.dirname(root), handle) and may_serve(layout.mailbox(root, handle))
