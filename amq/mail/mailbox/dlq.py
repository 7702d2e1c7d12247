"""Inspect, retry and purge dead letters."""

from __future__ import annotations

import os
import time

from amq.base import clock, codec, fs, message
from amq.base.errors import AmqError, NotFoundError, describe
from amq.base.message import Corrupt, id_of, summary
from amq.mail.mailbox import boxes, dead, marks
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.base.codec import Json
    from amq.mail.mailbox.inbox import Inbox

MAX_RETRIES = 3
BOXES = ("cur", "new")  # If a name is in both, `cur` is the truth.
_TEXTS = ("id", "original_id", "original_file", "failure_reason", "failure_detail", "failure_time", "source_dir")


class DeadLetter:
    """An envelope. Raises Corrupt or OSError."""

    def __init__(self, mailbox_dir: str, box: str, name: str) -> None:
        self.mailbox_dir, self.box, self.name = mailbox_dir, box, name
        data = fs.read(self.path, 2**62, first=1 << 16)
        bare = data.removeprefix(b"\xef\xbb\xbf")
        raw, start = message.split(bare, b"---")
        self.start = start + len(data) - len(bare)
        self.fields: Json = {key.lower(): value for key, value in raw.items() if value is not None}
        count = self.fields.setdefault("retry_count", 0)
        if not all(isinstance(self.fields.setdefault(key, ""), str) for key in _TEXTS) or type(count) is not int:
            raise Corrupt("a key of the envelope has the wrong type")
        flags = [state for state in ("pending", "delivered") if self.fields.get(f"retry_{state}")]
        state = self.fields.get("retry_state") or (flags[0] if flags else "indeterminate" if count else "ready")
        known = state in ("ready", "pending", "delivered", "indeterminate")
        expected_flags = [state] if state in ("pending", "delivered") else []
        if not known or flags != expected_flags or count < (0 if state == "ready" else 1):
            raise Corrupt("the envelope's retry state does not add up")
        self.state: str = state
        self.fields["retry_state"] = state

    @property
    def path(self) -> str:
        return f"{self.mailbox_dir}/dlq/{self.box}/{self.name}"

    def content(self) -> bytes:
        """The original bytes; of an oversized file, as many as a message may have."""
        return fs.read(self.path, 2**62, first=self.start + message.MAX_SIZE)[self.start :]

    def failed_at(self) -> int:
        return clock.instant(self.fields["failure_time"]) or 0

    def row(self) -> Json:
        keys = ("id", "original_id", "original_file", "failure_reason", "failure_time", "retry_count", "retry_state")
        flags = {"retry_pending": self.state == "pending", "retry_delivered": self.state == "delivered"}
        return summary(self.fields, keys, ("failure_detail",)) | flags | {"box": self.box}

    def store(self, state: str) -> None:
        """Write the envelope to `dlq/cur` in a new state. The caller has its lock."""
        fields = {key: value for key, value in self.fields.items() if key not in ("retry_pending", "retry_delivered")}
        fields |= {"retry_state": state, f"retry_{state}": True}
        fs.replace(
            f"{layout.make_box(self.mailbox_dir, 'dlq/cur')}/{self.name}", dead.wrap(fields, self.path, self.start)
        )
        fs.remove(f"{self.mailbox_dir}/dlq/new/{self.name}")
        self.box, self.state, self.fields = "cur", state, fields
        self.start = len(codec.dumps(fields)) + len("---\n\n---\n")


def _files(mailbox_dir: str, wanted: Sequence[str] = BOXES) -> dict[str, str]:
    """Each envelope's name and box."""
    found = {name: box for box in BOXES[::-1] for name, _ in boxes.files(mailbox_dir, f"dlq/{box}")}
    return {name: found[name] for name in sorted(found) if found[name] in wanted}


def letters(mailbox_dir: str, warn: Callable[[str], None], wanted: Sequence[str] = BOXES) -> list[DeadLetter]:
    """The readable envelopes, newest first."""
    found = []
    for name, box in _files(mailbox_dir, wanted).items():
        try:
            found.append(DeadLetter(mailbox_dir, box, name))
        except FileNotFoundError:
            pass
        except (Corrupt, OSError) as error:
            warn(f"skipped {mailbox_dir}/dlq/{box}/{name}: {error}")
    return sorted(found, key=lambda letter: (letter.failed_at(), letter.name), reverse=True)


def resolve(mailbox_dir: str, given: str) -> str:
    """The envelope that an id means: its own id or the message's, whole or short."""
    name = boxes.resolve(mailbox_dir, given, ("dlq/new", "dlq/cur"))
    if boxes.locate(mailbox_dir, name, ("dlq/new", "dlq/cur")):
        return name
    newest = {
        f"{letter.fields['original_id']}.md": letter.name for letter in letters(mailbox_dir, lambda _: None)[::-1]
    }
    return newest.get(boxes.pick(name, newest) if len(name) >= boxes.SHORT + 3 else name, name)


def _lock(mailbox_dir: str, name: str) -> fs.Lock:
    return fs.Lock(f"{layout.make_box(mailbox_dir, 'dlq/locks')}/{name}.lock", file=True)


def _find(mailbox_dir: str, name: str) -> str:
    if not (found := boxes.locate(mailbox_dir, name, ("dlq/cur", "dlq/new", "dlq/cur"))):
        raise NotFoundError(f"dead letter {id_of(name)} not found; `amq dlq list` shows the ids")
    return found[0].removeprefix("dlq/")


def _open(mailbox_dir: str, name: str) -> DeadLetter:
    try:
        return DeadLetter(mailbox_dir, _find(mailbox_dir, name), name)
    except Corrupt as error:
        raise AmqError(f"dead letter {name} is corrupt: {error}; look at it with `cat`", error.code) from None


def read(mailbox_dir: str, name: str, show: Callable[[DeadLetter, bytes], None]) -> None:
    """Show a dead letter, and only then mark it as seen."""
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


def count_waiting(mailbox_dir: str) -> int:
    """The dead letters that have been neither retried nor purged."""
    return sum(letter.state != "delivered" for letter in letters(mailbox_dir, lambda _: None))


def retry(inbox: Inbox, name: str, *, force: bool = False) -> bool:
    """Deliver a dead letter again, at most once. False if that had already been done."""
    mailbox_dir = inbox.mailbox_dir
    _find(mailbox_dir, name)
    with _lock(mailbox_dir, name):
        letter = _open(mailbox_dir, name)
        file = letter.fields["original_file"]
        if letter.state == "delivered":
            fs.remove(f"{mailbox_dir}/dlq/new/{name}") if letter.box == "cur" else letter.store("delivered")
            return False
        if not file.endswith(".md") or file[0] == "." or "/" in file or "\0" in file:
            raise AmqError(f'dead letter {name} names "{file}", which is no message file; correct the envelope')
        fresh = letter.state == "ready"
        if fresh and letter.fields["retry_count"] >= MAX_RETRIES and not force:
            raise AmqError(f"{id_of(name)} has been retried {MAX_RETRIES} times; add --force to try once more")
        # Staged before the envelope says "pending", so that a retry that is cut short can be finished.
        draft = fs.draft_name(tmp := layout.make_box(mailbox_dir, "inbox/tmp"), file)
        fs.create(draft, fs.chunks(letter.path, start=letter.start))
        copies = [draft]
        try:
            fs.sync_dir(tmp)
            with inbox.lock():
                here = boxes.locate(mailbox_dir, file, ("new", "held", "cur", boxes.WITHDRAWN))
                if fresh and here:
                    raise AmqError(f"{file} is already in the inbox ({here[0]}); purge this dead letter instead")
                if fresh:
                    letter.fields["retry_count"] += 1
                    copies.clear()  # From here on the staged copy outlives a failure.
                    letter.store("pending")
                else:
                    others = (f"{tmp}/{other}" for other in os.listdir(tmp))
                    copies += [other for other in others if other != draft and fs.same_bytes(other, draft)]
                    here = here or _died_again(letter)
                    if not here and len(copies) == 1:
                        raise AmqError(
                            f"an earlier retry of {id_of(name)} may or may not have delivered it; "
                            "see it with `amq dlq read`, and send it afresh if it is needed"
                        )
                staged, copies = copies or [draft], []
                is_void = marks.is_called_off(mailbox_dir, file)
                box = layout.make_box(mailbox_dir, boxes.WITHDRAWN) if is_void else inbox.new
                if not here:
                    fs.publish(draft, f"{box}/{file}")
                fs.sync_dir(box)
            letter.store("delivered")
            copies = staged
        finally:
            for copy in copies:
                fs.discard(copy)
    return fresh


def _died_again(letter: DeadLetter) -> tuple[str, str] | None:
    for other in letters(letter.mailbox_dir, lambda _: None):
        same_file = other.fields["original_file"] == letter.fields["original_file"]
        if same_file and (other.failed_at(), other.name) > (letter.failed_at(), letter.name):
            return "dlq", other.path
    return None


def retry_all(inbox: Inbox, *, force: bool = False) -> Json:
    result: Json = {"retried": [], "already_delivered": [], "skipped": []}
    for name in _files(inbox.mailbox_dir):
        try:
            result["retried" if retry(inbox, name, force=force) else "already_delivered"].append(id_of(name))
        except (AmqError, OSError) as error:
            inbox.warn(f"skipped {name}: {describe(error)}")
            result["skipped"].append(name)
    return result | {"count": len(result["retried"])}


def purgeable(mailbox_dir: str, older_than: float | None) -> list[str]:
    """The paths that a purge would delete. An envelope without a usable time goes by its file's."""
    found = []
    for name, box in _files(mailbox_dir).items():
        path = f"{mailbox_dir}/dlq/{box}/{name}"
        try:
            try:
                failed = DeadLetter(mailbox_dir, box, name).failed_at()
            except (Corrupt, PermissionError):
                failed = 0
            if older_than is None or (failed or os.lstat(path).st_mtime_ns) < (time.time() - older_than) * 1e9:
                found.append(path)
        except FileNotFoundError:
            pass
    return found


def purge(mailbox_dir: str, paths: Sequence[str]) -> int:
    removed = 0
    for name in map(os.path.basename, paths):
        with _lock(mailbox_dir, name):
            copies = [path for box in BOXES[::-1] if fs.exists(path := f"{mailbox_dir}/dlq/{box}/{name}")]
            for path in copies:
                fs.remove(path)
            removed += bool(copies)
    return removed
