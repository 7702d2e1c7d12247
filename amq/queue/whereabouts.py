"""Where in a tree an agent runs, which is where its mail must go if it is to be read.

An agent runs in a root if it has a live process there, be it only a command that waits for its mail, or has declared a
state there other than `gone`. Having sent or read mail is not enough. The person runs nowhere, and sees the whole tree.
A worker that serves the sessions runs in each from the moment that it is made.

Roots are given by their paths. In the results, the session "" is the base root.
"""

from __future__ import annotations

import os

from amq.base import text
from amq.base.address import Address
from amq.base.errors import UsageError
from amq.queue import guests, layout, notifier, presence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.roots import Root


def runs_in(root: str, handle: str) -> bool:
    if handle == layout.HUMAN:
        return False
    return _is_present(root, handle) or presence.is_waiting_for_mail(layout.mailbox(root, handle))


def _is_present(root: str, handle: str) -> bool:
    mailbox_dir = layout.mailbox(root, handle)
    if os.access(presence.path_of(mailbox_dir), os.F_OK):
        state = presence.activity(mailbox_dir).state
        if state == "gone":
            return guests.is_expected(root, handle)
        if state != "unknown" or presence.is_held(mailbox_dir):
            return True
    if notifier.has_record(mailbox_dir):
        return notifier.inspect(mailbox_dir).status == "valid"
    return guests.is_expected(root, handle)


def has_been_seen_in(root: str, handle: str) -> bool:
    """Whether it runs there, has run there, or has sent or read mail there. Having a mailbox is not enough."""
    return os.access(presence.path_of(layout.mailbox(root, handle)), os.F_OK) or runs_in(root, handle)


def _roots(base: str) -> dict[str, str]:
    """By session, the base root first. A session whose name no address can hold is left out."""
    return {"": base} | {name: f"{base}/{name}" for name in layout.sessions(base) if text.is_name(name)}


def sessions_of(base: str, handle: str) -> list[str]:
    """The sessions in which the agent runs, the base root first."""
    return [session for session, root in _roots(base).items() if runs_in(root, handle)]


def where_it_runs(root: Root, handle: str) -> Address:
    """The agent in this root, unless it runs only in another of the tree. Raises UsageError if in several of those."""
    here = Address(handle, session=root.session)
    if runs_in(root.path, handle):
        return here
    places = [Address(handle, session=session) for session in sessions_of(root.base, handle)]
    if len(places) > 1:
        names = " or ".join(place.written_in(root.session, root.peers) for place in places)
        raise UsageError(f"{handle} runs in several sessions; write to {names}", "ambiguous_recipient")
    return places[0] if places else here


def running(base: str) -> list[Address]:
    """Every agent that runs in the tree, once for each root in which it does."""
    return [
        Address(handle, session=session)
        for session, root in _roots(base).items()
        for handle in layout.handles(root)
        if runs_in(root, handle)
    ]
