"""A local tree in the place of a queue that is out of reach. To routing it is a peer like any other."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from amq.admin import archive
from amq.base import clock, codec, fs, message, text
from amq.base.errors import AmqError, UsageError
from amq.base.message import id_of
from amq.library.boundary import as_amq_error
from amq.mail import arrival, attachments, people, read_receipts
from amq.mail.mailbox import boxes, dlq, marks, receipts
from amq.mail.mailbox.inbox import Inbox
from amq.queue import layout, peers, roots, stand_ins
from amq.queue.context import Context

_MAX_MAILBOXES = 5000
_HEARD_STEP = 20 * clock.SECOND  # So that an unchanged record is not written at every census.
_FOR_EVER = 2**45  # The deadline of a lease whose end we will be told of.


class StandIn:
    """A local tree, at `base`, that takes the mail for a project elsewhere. Get one from `Queue.stand_in`.

    A mailbox is named by its session, "" being the base, and its handle.
    Names are checked here, so they may come from the far side.
    """

    def __init__(self, home: str, project: str, context: Callable[[], Context]) -> None:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}", project):
            step = 'set "project" in its .amqrc to at most 64 letters, digits, ".", "_" and "-"'
            raise UsageError(f'a project on another host cannot be called "{project}"; {step}')
        self._home, self._project, self._context = home, project, context
        self.base = f"{home}/{layout.REMOTE}/{project}"
        self._mirrored: dict[str, object] = {}  # By path, what has been written.

    def _open(self, path: str, base: str) -> roots.Root:
        """Only when needed: this reads .amqrc, which lists every other stand-in too."""
        return roots.Root(self._context(), path, "flag", base=base)

    def attach(self) -> None:
        """Make the tree, and name it among the project's peers."""
        with as_amq_error:
            peers.point_at(self._open(self._home, self._home), self._project, self.base)
            self._make_root("")

    def advise(self, *, to_connect: str, to_inspect: str, to_unlink: str) -> None:
        """Give the next steps that amq's errors are to name, such as "run `amq-mylink up`".

        They are for a project that has not been heard from, for a mailbox that it lacks, and for `peer remove`.
        """
        with as_amq_error:
            base = self._make_root("")
            stand_ins.leave_advice(base, to_connect=to_connect, to_inspect=to_inspect, to_unlink=to_unlink)

    def detach(self) -> None:
        """Take it off the peers. The mail in it stays."""
        with as_amq_error:
            peers.point_at(self._open(self._home, self._home), self._project, None)

    def _root(self, session: str) -> str:
        if session and not (_is_name(session) and session not in layout.RESERVED):
            raise UsageError(f'"{session[:64]}" is not a session name')
        path = self._home
        for part in filter(None, (*layout.REMOTE.split("/"), self._project, session)):
            layout.real_dir(path := f"{path}/{part}")
        return path

    def _mailbox_dir(self, session: str, handle: str) -> str:
        if not _is_name(handle):
            raise UsageError(f'"{handle[:64]}" is not a handle')
        return layout.mailbox(self._root(session), handle)

    def _make_root(self, session: str) -> str:
        if not layout.is_stand_in(root := self._root(session)):
            remote = layout.make_box(self._home, layout.REMOTE)
            fs.replace(f"{remote}/.gitignore", b"*\n")  # Even if the queue itself is tracked.
            for box in ("agents", "meta"):
                layout.make_box(remote, os.path.relpath(f"{root}/{box}", remote))
            fs.replace(f"{root}/{layout.STAND_IN}", b"")
        return root

    def add(self, session: str, handle: str) -> None:
        """Let mail be sent to one mailbox."""
        with as_amq_error:
            self._mailbox_dir(session, handle)
            self._make_root("")
            layout.make_mailbox(self._make_root(session), handle)

    def mirror(self, census: Mapping[str, Any]) -> None:
        """Follow the far side's `Queue.census`. A mailbox that it lacks takes no more mail, and keeps what it has.

        If one mailbox or session fails, the others are still followed, and then its error is raised.
        """
        wanted = _mailboxes_in(census)
        steps: list[Callable[[], None]] = []
        for session, place in census.items():
            steps.append(partial(self._mirror_roster, session, place["roster"]))
            steps += [partial(self._mirror_agent, session, handle, said) for handle, said in place["agents"].items()]
        steps += [partial(self._close_mailbox, *box) for box in set(self.mailboxes()) - wanted]
        failures = []
        for step in steps:
            try:
                with as_amq_error:
                    step()
            except AmqError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    def _mirror_roster(self, session: str, roster: list[str] | None) -> None:
        self._write(f"{self._make_root(session)}/meta/config.json", roster and {"version": 1, "agents": roster})

    def _mirror_agent(self, session: str, handle: str, said: Mapping[str, Any]) -> None:
        root = self._make_root(session)
        layout.make_mailbox(root, handle)
        record = {"schema": 1, "handle": handle} | {key: said[key] for key in people.SHARED if key in said}
        if "state" in said:  # It is believed only while the far side goes on saying so.
            record["heard_at"] = clock.stamp(time.time_ns() // _HEARD_STEP * _HEARD_STEP)
        self._write(f"{layout.mailbox(root, handle)}/presence.json", said and record)

    def _close_mailbox(self, session: str, handle: str) -> None:
        mailbox_dir = self._mailbox_dir(session, handle)
        if inbox := boxes.directory(mailbox_dir, "inbox"):
            self._write(f"{mailbox_dir}/presence.json", None)
            fs.discard_dir(f"{inbox}/tmp")  # Without it the mailbox is incomplete, and senders are refused.

    def _write(self, path: str, value: object) -> None:
        if not value:
            fs.remove(path)
        elif self._mirrored.get(path) != value or not fs.exists(path):
            # Senders fail on a roster that a power cut has emptied; they pass over such a presence.
            fs.replace(path, codec.dumps(value) + b"\n", sync=path.endswith("/config.json"))
        self._mirrored[path] = value

    def mailboxes(self) -> list[tuple[str, str]]:
        """Each by its session and handle."""
        with as_amq_error:
            sessions = ["", *filter(_is_name, layout.sessions(self._root("")))]
            return [(session, handle) for session in sessions for handle in layout.handles(self._root(session))]

    def inbox(self, session: str, handle: str) -> str:
        """The directory in which mail waits, each message as `<id>.md`."""
        with as_amq_error:
            boxes.directory(mailbox_dir := self._mailbox_dir(session, handle), "new")
        return f"{mailbox_dir}/inbox/new"

    def waiting(self, session: str, handle: str) -> list[str]:
        """The ids of that mail, oldest first, except that cancelled mail comes last.

        Carried in this order, a cancel arrives before the mail that it is about, which no reader there then sees.
        """
        with as_amq_error:
            ids = sorted(id_of(name) for name in boxes.names(self.inbox(session, handle)))
            mailbox_dir = self._mailbox_dir(session, handle)
            if len(ids) < 2 or not (folder := boxes.directory(mailbox_dir, marks.BOX)):
                return ids
            marked = {name.removesuffix(".json") for name in os.listdir(folder)}
            return sorted(ids, key=lambda id: id in marked and marks.is_called_off(mailbox_dir, f"{id}.md"))

    def attachment(self, session: str, sha256: str) -> str:
        """Where a file that waiting mail cites should be."""
        if not message.is_digest(sha256):
            raise UsageError(f'"{sha256[:64]}" is not a SHA-256')
        with as_amq_error:
            root = self._root(session)
            layout.real_dir(f"{root}/meta")
            layout.real_dir(store := f"{root}/{attachments.STORE}")
        return f"{store}/{sha256}"

    def remove(self, session: str, handle: str, ids: Sequence[str]) -> None:
        """Let go of mail that is safe on the far side. Its status stays `queued`. A power cut may bring it back."""
        inbox = self.inbox(session, handle)
        with as_amq_error:
            has_receipts = boxes.directory(mailbox_dir := self._mailbox_dir(session, handle), "receipts")
            for id, name in [(id, arrival.file_name(id)) for id in ids]:
                receipt = (
                    has_receipts
                    and fs.exists(path := receipts.path_of(mailbox_dir, id, "dlq"))
                    and read_receipts.read(path)
                )
                if receipt and receipt.was_refused:  # Retried since.
                    fs.remove(path)
                fs.remove(f"{inbox}/{name}")

    def drop_attachments(self) -> None:
        """Delete the files that only mail which has left needed. Waits for sends that are storing some."""
        for session in {session for session, _ in self.mailboxes()}:
            with as_amq_error:
                archive.drop_attachments(self._root(session))

    def refuse(self, session: str, handle: str, id: str, reason: str) -> None:
        """Move mail that cannot be carried to the mailbox's DLQ, so that its sender sees it as `dead`."""
        name, new = f"{id}.md", self.inbox(session, handle)
        if "/" in id or "\0" in id:
            raise UsageError(f'"{id[:128]}" is not the name of a waiting message')
        with as_amq_error:
            inbox = Inbox(self._open(self._root(session), self.base), handle)
            try:
                header = message.load(f"{new}/{name}", name, body=False).header
            except message.Corrupt:
                header = {}
            with inbox.lock():
                dlq.bury(inbox, boxes.Held(new, name), id, header, "refused", read_receipts.REFUSED + reason, "new")

    def refused(self, session: str, handle: str) -> int:
        """How much of that has been neither retried nor purged."""
        with as_amq_error:
            return dlq.count_waiting(self._mailbox_dir(session, handle))

    def relay(self, session: str, handle: str, states: Mapping[str, Mapping[str, str]]) -> None:
        """Write down, durably, what the far side's `Queue.states` says of mail that went there."""
        names = {id: arrival.file_name(id) for id in states}
        with as_amq_error:
            if not layout.real_mailbox(mailbox_dir := self._mailbox_dir(session, handle)):
                return
            written, leased = (layout.make_box(mailbox_dir, box) for box in ("receipts", f"inbox/held/{boxes.LEASED}"))
            for id, facts in states.items():
                state, held = facts.get("state"), boxes.Held(leased, names[id], 1, _FOR_EVER).path
                if state == "held" and not fs.exists(held):
                    fs.create(held, b"", sync=False)
                if facts.get("withdrawn"):
                    fs.replace(f"{layout.make_box(mailbox_dir, boxes.WITHDRAWN)}/{names[id]}", b"")
                elif state in ("queued", "held"):
                    fs.remove(receipts.path_of(mailbox_dir, id, "dlq"))
                elif state in ("done", "dead", "missing"):
                    stage = "drained" if state == "done" else "dlq"
                    fs.replace(
                        receipts.path_of(mailbox_dir, id, stage), _receipt(mailbox_dir, id, stage, facts), batch=True
                    )
                if state != "held":
                    fs.remove(held)
            fs.sync_dir(written, batch=True)
            fs.sync_dir(leased)


def _receipt(mailbox_dir: str, id: str, stage: str, facts: Mapping[str, str]) -> bytes:
    sender, thread, detail, at = (str(facts.get(key, "")) for key in receipts.FACTS)
    if facts.get("state") == "missing":
        detail = "it was delivered, then deleted unread"
    at = at if clock.instant(at) is not None else clock.stamp()
    return receipts.render(mailbox_dir, stage, id, sender if text.is_handle(sender) else "", thread, detail, at)


def _is_name(name: object) -> bool:
    return isinstance(name, str) and len(name) <= 255 and text.is_name(name)


def _mailboxes_in(census: Mapping[str, Any]) -> set[tuple[str, str]]:
    try:
        found = {(session, handle) for session, place in census.items() for handle in place["agents"]}
        sound = all(
            (not session or (_is_name(session) and session not in layout.RESERVED))
            and (place["roster"] is None or isinstance(place["roster"], list))
            and all(map(_is_name, (*(place["roster"] or ()), *place["agents"])))
            and all(isinstance(value, str) for said in place["agents"].values() for value in said.values())
            for session, place in census.items()
        )
    except (AttributeError, KeyError, TypeError):
        sound = False
    if not sound:
        raise UsageError("the list of sessions and agents is malformed")
    if len(found) + len(census) > _MAX_MAILBOXES:
        raise UsageError(f"there are over {_MAX_MAILBOXES:,} sessions and mailboxes; remove old sessions", "too_large")
    return found
