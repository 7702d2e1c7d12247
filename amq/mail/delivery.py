"""Put bytes into mailboxes: write in `tmp`, sync, link into `new`, sync the directory."""

from __future__ import annotations

from amq.base import fs
from amq.base.errors import AmqError, DeliveryError, cause, describe, from_os
from amq.base.message import id_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping

ORDER = "order"  # In an outbox: the names of its mail as it was sent, one a line. `outbox.newest_first` reads it.


def _publish(draft: str, final: str) -> None:
    """Make a draft visible. Finding the same bytes there already is a success, so a delivery can be repeated."""
    try:
        fs.publish(draft, final)  # The commit point.
    except FileExistsError:
        if not fs.same_bytes(draft, final):
            raise


def put(box: str, name: str, data: bytes | Iterable[bytes]) -> None:
    """Deliver one file into an `inbox` or a `dlq`. Once this returns, it survives a power cut."""
    draft = fs.draft_name(f"{box}/tmp", name)
    fs.create(draft, data)
    try:
        _publish(draft, f"{box}/new/{name}")
        fs.sync_dir(f"{box}/new")
    finally:
        fs.discard(draft)


def put_many(inbox: str, files: Mapping[str, bytes], admit: Callable[[], Iterable[str]]) -> None:
    """As `put`, with one sync of the directory. `admit` names those to deliver, under the mailbox lock."""
    drafts = {name: fs.draft_name(f"{inbox}/tmp", name) for name in files}
    try:
        for name, draft in drafts.items():
            fs.create(draft, files[name], batch=True)
        fs.end_batch(inbox)
        with fs.Lock(inbox):
            for name in admit():
                _publish(drafts[name], f"{inbox}/new/{name}")
        fs.sync_dir(f"{inbox}/new")
    finally:
        for draft in drafts.values():
            fs.discard(draft)


def deliver(inboxes: dict[str, str], name: str, data: bytes, copy: str = "") -> str:
    """Deliver a message to each handle's inbox, and leave a `copy`. Returns why the copy failed, or "".

    Every copy is staged before any is published, so most failures reach nobody. Raises DeliveryError once
    someone can see the message; what is published is never taken back.
    """
    drafts: list[str] = []
    try:
        try:
            for inbox in inboxes.values():
                drafts.append(draft := fs.draft_name(f"{inbox}/tmp", name))
                if len(drafts) == 1 or not fs.link(drafts[0], draft):
                    fs.create(draft, data)
        except OSError as error:
            raise from_os(error, "nothing was sent") from None
        reached, problems = [], []
        for (handle, inbox), draft in zip(inboxes.items(), drafts, strict=True):
            try:
                _publish(draft, f"{inbox}/new/{name}")
                reached.append(handle)
                fs.sync_dir(f"{inbox}/new")
            except OSError as error:
                if not reached:
                    raise from_os(error, "nothing was sent") from None
                problems.append(error)
        copy_error = _keep_copy(drafts, data, copy) if copy else ""
        if copy and not copy_error:
            _note_in_order(copy)
        if problems:
            raise partial(id_of(name), reached, [h for h in inboxes if h not in reached], problems[0])
        return copy_error
    finally:
        for draft in drafts:
            fs.discard(draft)


def _keep_copy(drafts: list[str], data: bytes, copy: str) -> str:
    """Leave the sender's copy, by renaming the last draft if that works. Returns why it failed, or ""."""
    try:
        if drafts:
            try:
                fs.move(drafts[-1], copy)
                drafts.pop()
                return ""
            except OSError:
                pass  # Another file system, or one without hard links, where publishing used the draft up.
        fs.replace(copy, data)
    except OSError as error:
        return cause(error)
    return ""


def _note_in_order(copy: str) -> None:
    """Write down that this is the sender's latest message. Its id does not say so if the clock has been set back."""
    sent_box, _, name = copy.rpartition("/")
    try:
        fs.append(f"{sent_box.rpartition('/')[0]}/{ORDER}", f"{name}\n".encode(), sync=False)
    except OSError:
        pass  # It is then placed by its id, like the mail that other programs have sent.


def partial(message_id: str, reached: list[str], missed: list[str], error: Exception) -> AmqError:
    """The error for a delivery that failed after some recipients could see the message."""
    done = f"message {message_id} was delivered to {', '.join(reached)}"
    if missed:
        failure = DeliveryError(f"{done} but not to {', '.join(missed)}, so resend only to them: {describe(error)}")
    else:
        failure = DeliveryError(
            f"{done}, but may not survive a power cut ({describe(error)}); do not resend it",
            "durability_unknown",
        )
    failure.id, failure.delivered, failure.undelivered = message_id, tuple(reached), tuple(missed)
    return failure
