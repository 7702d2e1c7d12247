"""Take an agent or a session out of a queue. No mail is deleted, and nobody is left waiting for it."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import ExitStack

from amq.admin import archive, keeping
from amq.admin.closing import Closing
from amq.base import clock, file_lock, fs, message, text
from amq.base.address import Address
from amq.base.errors import AmqError, NotFoundError, UsageError, describe
from amq.mail.attachments import STORE
from amq.mail.mailbox import boxes, dlq, marks, tracking
from amq.queue import config, layout, presence, setup, tree, whereabouts
from amq.queue.roots import Root


def _waiting_mail(mailbox_dir: str) -> list[str]:
    """Phrases such as "2 unread messages". Corrupt mail counts. Expired mail and amq's own notices do not."""
    headers = (header for _, _, header in boxes.headers(mailbox_dir, "new", lambda _: None))
    moot = sum(message.has_expired(header) or message.mail_type(header) == "notice" for header in headers)
    counts = {
        "unread message": len(boxes.files(mailbox_dir, "new")) - moot,
        "held message": len(boxes.held(mailbox_dir)),
        "dead letter": dlq.count_waiting(mailbox_dir),
    }
    return [text.count(number, noun) for noun, number in counts.items() if number]


def _keep_dead_letter_receipts(mailbox_dir: str, kept_dir: str) -> None:
    """They are all that is left of purged mail. Without them, a request that had failed would be open again."""
    directory, ending = boxes.directory(mailbox_dir, "receipts"), f"__{os.path.basename(mailbox_dir)}__dlq.json"
    if not directory:
        return
    files = {f"{file.removesuffix(ending)}.md": file for file in os.listdir(directory) if file.endswith(ending)}
    for name, state in tracking.states_in(mailbox_dir, list(files)).items():
        if state == "dead":
            fs.make_dirs(kept_dir)
            fs.replace(f"{kept_dir}/{files[name]}", fs.chunks(f"{directory}/{files[name]}"))


def _keep_fates_of_session(session: Root) -> None:
    """Copy what a session keeps of its removed agents into the base root, where it outlasts the session."""
    for handle in layout.subdirectories(f"{session.path}/{marks.REMOVED}"):
        source, target = marks.kept_dirs(layout.mailbox(session.path, handle))
        for name in os.listdir(source):
            if name.endswith(".json"):
                fs.make_dirs(target)
                fs.replace(f"{target}/{name}", fs.chunks(f"{source}/{name}"))


def _return_attachments(session: Root) -> None:
    """Give each asker outside the session the files of its requests, so that it can forward them to someone else."""
    for place, digests in keeping.needed_from_elsewhere(session, archive.stored_attachments(session.path)):
        store = layout.make_box(place.path, STORE)
        with fs.Lock(store, patience=fs.LONG_PATIENCE, shared=True):
            for digest in digests:
                if not fs.exists(f"{store}/{digest}"):
                    fs.replace(f"{store}/{digest}", fs.chunks(f"{session.path}/{STORE}/{digest}"))


class Departure:
    """The steps of removing the agent `handle` or, without a handle, the session `root`.

    An agent goes from the whole tree. With `only_here` it goes only from `root`, if it has been seen in another too.
    """

    def __init__(self, root: Root, handle: str = "", *, only_here: bool = False) -> None:
        if handle == layout.HUMAN:
            raise UsageError('"user" is the person, whom every queue has; name an agent')
        self._root, self._handle = root, handle
        self._places = tree.places(root, all_sessions=bool(handle))
        others = [place for place in self._places if place.path != root.path]
        self.stays_elsewhere = only_here and any(whereabouts.has_been_seen_in(other.path, handle) for other in others)
        if self.stays_elsewhere:
            self._places = [root]
        if handle:
            rosters = (config.roster(place.path) or () for place in self._places)
            is_listed = any(handle in roster for roster in rosters)
            self._places = [place for place in self._places if handle in layout.handles(place.path)]
            if not (is_listed or self._places):
                raise NotFoundError(f'there is no agent "{handle}"; `amq who` lists them')

    def locks(self) -> ExitStack:
        """Hold them from the first change to the last. Raises AmqError if an archive is running in one of the roots."""
        with ExitStack() as held:
            for place in self._places:
                held.enter_context(archive.lock(place))
            return held.pop_all()

    def _goes_too(self, agent: Address) -> bool:
        is_in_its_roots = not agent.project and any(agent.session == place.session for place in self._places)
        return is_in_its_roots and self._handle in ("", agent.handle)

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
            shown = text.first_few(obstacles, 10)
            step = "end what runs, and have the mail read, handed over or purged; `amq status` shows it"
            raise AmqError(f"nothing was removed, because {shown}; {step}", "in_use")

    def count_read(self) -> int:
        return sum(len(boxes.files(mailbox_dir, "cur")) for _, _, mailbox_dir in self._mailboxes())

    def close_requests(self) -> None:
        """Raises AmqError, after closing all that it can, if one stays open."""
        closing = Closing(self._goes_too)
        for place, handle, _ in self._mailboxes():
            closing.close_all_of(place, handle)
        closing.check()

    def carry_out(self) -> list[str]:
        """Returns the archives that were written. The roster comes last, so that a second try finds the rest."""
        files: list[str] = []
        failures: list[AmqError | OSError] = []
        for place in self._places:
            try:
                self._empty(place, files)
            except (AmqError, OSError) as error:
                failures.append(error)  # The agent still goes from the other roots.
        if failures:
            done = f". What has been archived is in {', '.join(files)}" if files else ""
            raise AmqError("; ".join(map(describe, failures)) + done, getattr(failures[0], "code", "io_error"))
        if self.stays_elsewhere:
            self._renew_mailbox()
        elif self._handle:
            self._take_off_the_rosters()
        return files

    def _empty(self, place: Root, files: list[str]) -> None:
        """Take the mailbox or the session out of one root, and add the archive of its mail to `files`."""
        if not self._handle:
            _return_attachments(place)
        plan = archive.Plan(place, 0, whole=self._handles(place))
        if has_mail := bool(plan.paths):
            files.append(archive.store(plan))
        kept = self._set_aside(place)
        if has_mail and not self._handle:  # A session's archive lay inside the session, and has moved with it.
            files[-1] = files[-1].replace(place.path, kept, 1)

    def _renew_mailbox(self) -> None:
        """An agent that stays on the roster has a mailbox in every root."""
        if self._handle in (config.roster(self._root.path) or config.roster(self._root.base) or ()):
            layout.make_mailbox(self._root.path, self._handle)

    def _take_off_the_rosters(self) -> None:
        with file_lock.settings_lock(self._root.base):
            for place in tree.places(self._root):
                roster = config.roster(place.path) or []
                if self._handle in roster:
                    setup.write_roster(place.path, [name for name in roster if name != self._handle])

    def _set_aside(self, place: Root) -> str:
        """Move the mailbox or session to `meta/archive`, and return its new path.

        It is one rename, after which nothing can arrive. Layers' files, and whatever else is left, are kept.
        """
        source = layout.mailbox(place.path, self._handle) if self._handle else place.path
        for handle in self._handles(place):
            mailbox_dir = layout.mailbox(place.path, handle)
            marks.keep_after_removal(mailbox_dir)
            kept_in_the_root, _ = marks.kept_dirs(mailbox_dir)
            _keep_dead_letter_receipts(mailbox_dir, kept_in_the_root)
        if not self._handle:
            _keep_fates_of_session(place)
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
