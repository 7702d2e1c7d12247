"""Inspect, retry and purge dead letters: mail that could not be handled."""

from __future__ import annotations

import os
import time

from amq.base import fs, text
from amq.base.errors import AmqError, NotFoundError, describe
from amq.base.message import Corrupt, has_expired, header_of, id_of, is_id
from amq.mail.mailbox import attempts, boxes, dlq, marks, receipts
from amq.mail.mailbox.dlq import DeadLetter
from amq.queue import layout, text_cache

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox

MAX_RETRIES = 3


class Retried:
    """`is_withdrawn` if nobody will read it after all, since it has been cancelled, passed on or has expired."""

    def __init__(self, id: str, *, was_delivered_before: bool, is_withdrawn: bool) -> None:
        self.id = id
        self.was_delivered_before = was_delivered_before
        self.is_withdrawn = is_withdrawn


class RetriedAll:
    """The ids of the dead letters by what became of them. Those that were skipped are given by file name."""

    def __init__(self) -> None:
        self.retried: list[str] = []
        self.already_delivered: list[str] = []
        self.withdrawn: list[str] = []  # As `Retried.is_withdrawn`.
        self.skipped: list[str] = []

    def to_json(self) -> Json:
        return {
            "retried": self.retried,
            "already_delivered": self.already_delivered,
            "withdrawn": self.withdrawn,
            "skipped": self.skipped,
            "count": len(self.retried),
        }


def listing(inbox: Inbox, box: str = "") -> list[DeadLetter]:
    """Newest first: those in `new` or in `cur`, or by default all."""
    return dlq.letters(inbox.mailbox_dir, inbox.warn, [box] if box else dlq.BOXES)


def _resolve(mailbox_dir: str, given: str) -> str:
    """The envelope that an id means: its own id or the message's, whole or short."""
    name = boxes.resolve(mailbox_dir, given, ("dlq/new", "dlq/cur"))
    if boxes.locate(mailbox_dir, name, ("dlq/new", "dlq/cur")):
        return name
    oldest_first = reversed(dlq.letters(mailbox_dir, lambda _: None))  # `amq dlq list` warns of the unreadable ones.
    newest = {f"{letter.fields['original_id']}.md": letter.name for letter in oldest_first}
    original = boxes.pick(name, newest) if len(id_of(name)) >= boxes.SHORT else name
    return newest.get(original, name)


def _lock(mailbox_dir: str, name: str) -> fs.Lock:
    return fs.Lock(f"{layout.make_box(mailbox_dir, 'dlq/locks')}/{name}.lock", file=True)


def _find(mailbox_dir: str, name: str) -> str:
    if not (located := boxes.locate(mailbox_dir, name, ("dlq/cur", "dlq/new", "dlq/cur"))):
        raise NotFoundError(f"dead letter {id_of(name)} not found; `amq dlq list` shows the ids")
    return located[0].removeprefix("dlq/")


def _open(mailbox_dir: str, name: str) -> DeadLetter:
    try:
        return DeadLetter(mailbox_dir, _find(mailbox_dir, name), name)
    except Corrupt as error:
        raise AmqError(f"dead letter {name} is corrupt: {error}; look at it with `cat`", error.code) from None


def read(inbox: Inbox, id: str, show: Callable[[DeadLetter, bytes], None]) -> None:
    """Show a dead letter, and only then mark it as seen."""
    mailbox_dir = inbox.mailbox_dir
    name = _resolve(mailbox_dir, id)
    _find(mailbox_dir, name)
    with _lock(mailbox_dir, name):
        letter = _open(mailbox_dir, name)
        content = letter.content()
    show(letter, content)
    with _lock(mailbox_dir, name):
        new, cur = f"{mailbox_dir}/dlq/new/{name}", f"{layout.make_box(mailbox_dir, 'dlq/cur')}/{name}"
        if fs.exists(cur):
            fs.remove(new)
        elif fs.exists(new):
            fs.move(new, cur)


def retry(inbox: Inbox, id: str, *, force: bool = False) -> Retried:
    return _deliver_again(inbox, _resolve(inbox.mailbox_dir, id), force=force)


def retry_all(inbox: Inbox, *, force: bool = False) -> RetriedAll:
    result = RetriedAll()
    for name in dlq.envelopes(inbox.mailbox_dir):
        try:
            done = _deliver_again(inbox, name, force=force)
            if done.was_delivered_before:
                result.already_delivered.append(done.id)
            elif done.is_withdrawn:
                result.withdrawn.append(done.id)
            else:
                result.retried.append(done.id)
        except (AmqError, OSError) as error:
            inbox.warn(f"skipped {name}: {describe(error)}")
            result.skipped.append(name)
    return result


def _deliver_again(inbox: Inbox, name: str, *, force: bool) -> Retried:
    """Deliver a dead letter again, at most once."""
    mailbox_dir = inbox.mailbox_dir
    _find(mailbox_dir, name)
    with _lock(mailbox_dir, name):
        letter = _open(mailbox_dir, name)
        file = letter.fields["original_file"]
        if letter.state == "delivered":
            if letter.box == "cur":
                fs.remove(f"{mailbox_dir}/dlq/new/{name}")
            else:
                letter.store("delivered")
            return Retried(id_of(name), was_delivered_before=True, is_withdrawn=False)
        if not file.endswith(".md") or file[0] == "." or "/" in file or "\0" in file:
            raise AmqError(f'dead letter {name} names "{file}", which is no message file; correct the envelope')
        is_first_try = letter.state == "ready"
        if is_first_try and letter.fields["retry_count"] >= MAX_RETRIES and not force:
            raise AmqError(f"{id_of(name)} has been retried {MAX_RETRIES} times; add --force to try once more")
        # Staged before the envelope says "pending", so that a retry that is cut short can be finished.
        draft = fs.draft_name(tmp := layout.make_box(mailbox_dir, "inbox/tmp"), file)
        fs.create(draft, fs.chunks(letter.path, start=letter.start))
        to_discard = [draft]
        earlier_drafts: list[str] = []  # They show that a retry has yet to deliver, so they outlive any failure.
        try:
            fs.sync_dir(tmp)
            with inbox.lock():
                already_there = boxes.locate(mailbox_dir, file, boxes.RECEIVED_AND_WITHDRAWN)
                if is_first_try and already_there:
                    raise AmqError(
                        f"{file} is already in the inbox ({already_there[0]}); purge this dead letter instead"
                    )
                if is_first_try:
                    letter.fields["retry_count"] += 1
                    to_discard.clear()  # From here on the staged copy outlives a failure.
                    letter.store("pending")
                else:
                    others = (f"{tmp}/{other}" for other in os.listdir(tmp))
                    earlier_drafts = [other for other in others if other != draft and fs.same_bytes(other, draft)]
                    already_there = already_there or _died_again(letter)
                    if not already_there and not earlier_drafts:
                        raise AmqError(
                            f"an earlier retry of {id_of(name)} may or may not have delivered it; "
                            "see it with `amq dlq read`, and send it afresh if it is needed"
                        )
                to_discard.clear()
                is_called_off = marks.is_called_off(mailbox_dir, file)
                box = layout.make_box(mailbox_dir, boxes.WITHDRAWN) if is_called_off else inbox.new
                if not already_there:
                    failures = attempts.last(mailbox_dir, file)  # With a new time there, it does not stall at once.
                    attempts.note(mailbox_dir, file, failures.count, failures.how)
                    fs.publish(draft, f"{box}/{file}")
                fs.sync_dir(box)
            letter.store("delivered")
            to_discard = [draft, *earlier_drafts]
        finally:
            for path in to_discard:
                fs.discard(path)
        is_withdrawn = is_called_off or has_expired(header_of(letter.content()))
    return Retried(id_of(name), was_delivered_before=not is_first_try, is_withdrawn=is_withdrawn)


def _died_again(letter: DeadLetter) -> tuple[str, str] | None:
    """Where a later dead letter of the same message is. That shows that an earlier retry did deliver it."""
    for other in dlq.letters(letter.mailbox_dir, lambda _: None):
        same_file = other.fields["original_file"] == letter.fields["original_file"]
        if same_file and (other.failed_at(), other.name) > (letter.failed_at(), letter.name):
            return "dlq", other.path
    return None


def path_of(inbox: Inbox, id: str) -> str:
    """The path of one dead letter, for `purge`. Its envelope may be damaged."""
    name = _resolve(inbox.mailbox_dir, id)
    return f"{inbox.mailbox_dir}/dlq/{_find(inbox.mailbox_dir, name)}/{name}"


def purgeable(inbox: Inbox, older_than: float | None) -> list[str]:
    """The paths that a purge would delete. An envelope without a usable time goes by its file's."""
    mailbox_dir, paths = inbox.mailbox_dir, []
    for name, box in dlq.envelopes(mailbox_dir).items():
        path = f"{mailbox_dir}/dlq/{box}/{name}"
        try:
            try:
                failed = DeadLetter(mailbox_dir, box, name).failed_at()
            except (Corrupt, PermissionError):
                failed = 0
            if older_than is None or (failed or os.lstat(path).st_mtime_ns) < (time.time() - older_than) * 1e9:
                paths.append(path)
        except FileNotFoundError:
            continue  # Another call has retried or purged it meanwhile.
    return paths


def _leave_a_receipt(mailbox_dir: str, path: str) -> None:
    """Once the envelope has gone, only its receipt shows that a request has failed, and is not open."""
    try:
        letter = DeadLetter(mailbox_dir, os.path.basename(os.path.dirname(path)), os.path.basename(path))
    except (Corrupt, PermissionError):
        return  # It told nobody of a fate either.
    id = letter.fields["original_id"]
    if letter.state != "delivered" and is_id(id) and not fs.exists(receipts.path_of(mailbox_dir, id, "dlq")):
        layout.make_box(mailbox_dir, "receipts")
        receipts.write(mailbox_dir, "dlq", id, "", "", letter.fields["failure_detail"])


def _purge_one(mailbox_dir: str, name: str) -> bool:
    """False if it had gone already."""
    with _lock(mailbox_dir, name):
        copies = [path for box in dlq.BOXES[::-1] if fs.exists(path := f"{mailbox_dir}/dlq/{box}/{name}")]
        if copies:
            _leave_a_receipt(mailbox_dir, copies[-1])
        for path in copies:
            fs.remove(path)
    return bool(copies)


def purge(inbox: Inbox, paths: Sequence[str]) -> int:
    """Delete these dead letters for good. Returns how many were still there. One that fails does not stop the rest."""
    removed, failures = 0, []
    for name in map(os.path.basename, paths):
        try:
            removed += _purge_one(inbox.mailbox_dir, name)
        except (AmqError, OSError) as error:
            failures.append(f"{id_of(name)} ({describe(error)})")
    if removed:
        text_cache.forget(inbox.root.base)
    if failures:
        done = f"removed {removed:,} of {text.count(len(paths), 'dead letter')}"
        raise AmqError(
            f"{done}; these stay: {', '.join(failures[:5])}{', and more' if failures[5:] else ''}", "partial"
        )
    return removed
