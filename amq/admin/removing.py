"""Take an agent or a session out of a queue. No mail is deleted, and nobody is left waiting for it."""

from __future__ import annotations

import os
from collections.abc import Iterator

from amq.admin import archive
from amq.base import clock, fs, message, text
from amq.base.address import Address
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.mail.draft import Draft
from amq.mail.mailbox import boxes, dlq, marks
from amq.queue import config, layout, presence, setup, tree
from amq.queue.roots import Root
from amq.requests import cancelling, replying, store
from amq.requests.correspondence import Correspondence


def _waiting_mail(mailbox_dir: str) -> list[str]:
    """Phrases such as "2 unread messages". Expired mail does not count, and corrupt mail does."""
    expired = sum(message.has_expired(header) for _, _, header in boxes.headers(mailbox_dir, "new", lambda _: None))
    counts = {
        "unread message": len(boxes.files(mailbox_dir, "new")) - expired,
        "held message": len(boxes.held(mailbox_dir)),
        "dead letter": dlq.count_waiting(mailbox_dir),
    }
    return [text.count(number, noun) for noun, number in counts.items() if number]


class Departure:
    """The steps of removing the agent `handle` from the whole tree or, without a handle, the session `root`."""

    def __init__(self, root: Root, handle: str = "") -> None:
        if handle == layout.HUMAN:
            raise UsageError('"user" is the person, whom every queue has; name an agent')
        self._root, self._handle = root, handle
        self._places = tree.places(root, bool(handle))
        if handle:
            rosters = (config.roster(place.path) or () for place in self._places)
            is_listed = any(handle in roster for roster in rosters)
            self._places = [place for place in self._places if handle in layout.handles(place.path)]
            if not (is_listed or self._places):
                raise NotFoundError(f'there is no agent "{handle}"; `amq who` lists them')

    def _handles(self, place: Root) -> list[str]:
        return [self._handle] if self._handle else layout.handles(place.path)

    def _mailboxes(self) -> Iterator[tuple[Root, str, str]]:
        """The root, handle and directory of each mailbox that goes."""
        for place in self._places:
            yield from ((place, handle, layout.mailbox(place.path, handle)) for handle in self._handles(place))

    def check(self) -> None:
        """Raises AmqError with all that stands in the way."""
        obstacles = []
        for place, handle, mailbox_dir in self._mailboxes():
            name = str(Address(handle, session=place.session))
            if presence.is_held(mailbox_dir) and not presence.stored(mailbox_dir).is_guest:  # A guest just leaves.
                obstacles.append(f"{name} is running")
            obstacles += [f"{name} has {what}" for what in _waiting_mail(mailbox_dir)]
        if obstacles:
            shown = ", ".join(obstacles[:10]) + (f" and {len(obstacles) - 10} more" if len(obstacles) > 10 else "")
            step = "end what runs, and have the mail read, handed over or purged; `amq status` shows it"
            raise AmqError(f"nothing was removed, because {shown}; {step}", "in_use")

    def count_read(self) -> int:
        return sum(len(boxes.files(mailbox_dir, "cur")) for _, _, mailbox_dir in self._mailboxes())

    def close_requests(self) -> None:
        """Decline what it owes, and cancel what it awaits, unless the other side goes too."""
        for place, handle, _ in self._mailboxes():
            mail, words = Correspondence(place, handle), f"{handle} has been removed from the queue."
            try:
                for owed in store.owed(mail):
                    # Only a request from outside the session has `reply_to`.
                    if self._handle or owed.message.header.get("reply_to"):
                        draft = Draft(key=f"remove {owed.id}").with_body(words.encode())
                        replying.Reply(place, handle, owed.name).send(draft, "declined")
                for request, copies in store.awaited(mail):
                    if any(copy.is_open and (self._handle or copy.root_path != place.path) for copy in copies):
                        cancelling.cancel(place, handle, request, words)
            except (AmqError, OSError) as error:
                place.ctx.warn(f"not every request of {handle} could be closed: {describe(error)}")

    def carry_out(self) -> list[str]:
        """Returns the archives that were written. The roster comes last, so that a second try finds the rest."""
        files = []
        for place in self._places:
            with archive.lock(place):
                plan = archive.Plan(place, 0, whole=self._handles(place))
                file = archive.store(plan) if plan.paths else ""
                kept = self._set_aside(place)
            if file:  # A session's archive lay inside the session, and has moved with it.
                files.append(file if self._handle else file.replace(place.path, kept, 1))
        if self._handle:
            self._take_off_the_rosters()
        return files

    def _take_off_the_rosters(self) -> None:
        with fs.settings_lock(self._root.base):
            for place in tree.places(self._root, True):
                roster = config.roster(place.path) or []
                if self._handle in roster:
                    setup.write_roster(place.path, [name for name in roster if name != self._handle])

    def _set_aside(self, place: Root) -> str:
        """Move the mailbox or session to `meta/archive`, and return its new path.

        It is one rename, after which nothing can arrive. Layers' files, and whatever else is left, are kept.
        """
        source = layout.mailbox(place.path, self._handle) if self._handle else place.path
        if self._handle:
            marks.keep_after_removal(source)
        home = layout.make_box(place.path if self._handle else place.base, archive.HOME)
        stamp = clock.whole_stamp().replace(":", "-")
        target = f"{home}/{os.path.basename(source)}-removed-{stamp}-{os.urandom(4).hex()}"
        fs.move(source, target)
        moved = [target] if self._handle else [layout.mailbox(target, handle) for handle in layout.handles(target)]
        if any(map(_waiting_mail, moved)):
            fs.move(target, source)
            step = "its read mail is archived; have the new mail read, and try again"
            raise AmqError(f"mail has just come for {os.path.basename(source)}, so it stays; {step}", "in_use")
        for directory in (os.path.dirname(source), home):
            fs.sync_dir(directory)
        for directory, _, _ in os.walk(target, topdown=False):
            fs.discard_dir(directory)
        return target
