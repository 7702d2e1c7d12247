"""What has become of a message for one recipient, where no reply shows it. Changed only under the mailbox lock.

A mark's `fate` is `cancelled`, `forwarded` or, after an ack, `answered`. docs/reference/format.md has the other keys.
"""

from __future__ import annotations

import os

from amq.base import clock, codec, fs, text
from amq.base.address import Address
from amq.base.message import id_of, is_id
from amq.mail.mailbox import boxes
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal, TypedDict, assert_never

    from amq.base.codec import Json

    MarkedFate = Literal["cancelled", "forwarded", "answered"]
    Mark = TypedDict(
        "Mark",
        {
            "fate": MarkedFate,
            "at": str,
            "by": str,
            "reason": str,
            "replaced_by": str,
            "to": str,
            "project": str,
            "session": str,
            "as": str,
            "copies": str,
            "reminded": str,
            "unheeded": str,
        },
        total=False,
    )

BOX = "inbox/marks"
REMOVED = "meta/removed"
KEYS = ("fate", "at", "by", "reason", "replaced_by", "to", "project", "session", "as", "reminded", "unheeded")


class Copy:
    """A forwarded message's copy: its `id`, and who got it. No project means that of the marked mailbox."""

    def __init__(self, id: str, recipient: Address) -> None:
        self.id = id
        self.recipient = recipient

    @property
    def is_usable(self) -> bool:
        """Anyone can write a mark, and these names become parts of a path."""
        session = self.recipient.session
        return is_id(self.id) and text.is_handle(self.recipient.handle) and (not session or text.is_name(session))

    def as_line(self) -> str:
        return "/".join((self.id, self.recipient.handle, self.recipient.session, self.recipient.project))


def moved_to(mark: Mark) -> Copy | None:
    """The copy that has taken the place of the marked message, if it was forwarded."""
    recipient = Address(mark.get("to", ""), session=mark.get("session", ""), project=mark.get("project", ""))
    copy = Copy(mark.get("as", ""), recipient)
    return copy if mark.get("fate") == "forwarded" and copy.is_usable else None


def shared_with(mark: Mark) -> list[Copy]:
    """The copies of mail that is no request. Its forwarder keeps such mail, and may forward it again."""
    copies = []
    for line in mark.get("copies", "").split("\n"):
        if line.count("/") == 3:
            id, handle, session, project = line.split("/")
            copies.append(Copy(id, Address(handle, session=session, project=project)))
    return [copy for copy in copies if copy.is_usable]


def add_shared(mailbox_dir: str, name: str, copy: Copy) -> Mark:
    """Note one more copy for `shared_with`, under the mailbox lock. Returns the mark as it then is."""
    layout.make_box(mailbox_dir, "inbox")  # A sender that has never had mail lacks it.
    with fs.Lock(f"{mailbox_dir}/inbox"):
        lines = [known.as_line() for known in (*shared_with(read(mailbox_dir, name)), copy)]
        return add(mailbox_dir, name, {"copies": "\n".join(dict.fromkeys(lines))})


def path_of(mailbox_dir: str, name: str) -> str:
    return f"{mailbox_dir}/{BOX}/{id_of(name)}.json"


def kept_dirs(mailbox_dir: str) -> tuple[str, str]:
    """Where a mailbox's marks are kept once it is removed: in its root or, if that session goes too, in the base."""
    root, _, handle = mailbox_dir.rpartition("/agents/")
    base, _, session = root.rpartition("/")
    return f"{root}/{REMOVED}/{handle}", f"{base}/{REMOVED}/@{session}/{handle}"


def _is_in_a_session(mailbox_dir: str) -> bool:
    """Whether its root lies in a queue, as a session does. The folder around a base root is none of ours."""
    root = mailbox_dir.rpartition("/agents/")[0]
    return layout.is_initialized(os.path.dirname(root))


def kept_file(mailbox_dir: str, file: str) -> str:
    """The path of a mark or a receipt that was kept when this mailbox was removed, or ""."""
    in_the_root, in_the_base = (f"{directory}/{file}" for directory in kept_dirs(mailbox_dir))
    if os.access(in_the_root, os.F_OK):
        return in_the_root
    return in_the_base if os.access(in_the_base, os.F_OK) and _is_in_a_session(mailbox_dir) else ""


def add_after_removal(mailbox_dir: str, name: str, facts: Mark) -> None:
    """As `add`, for a mailbox that has been removed. Its request can still be cancelled, or forwarded by its asker."""
    in_the_root, in_the_base = kept_dirs(mailbox_dir)
    if os.path.isdir(mailbox_dir.rpartition("/agents/")[0]):
        directory = in_the_root
    elif _is_in_a_session(mailbox_dir):
        directory = in_the_base
    else:
        return  # The whole queue has gone.
    fs.make_dirs(directory)
    with fs.Lock(directory):
        if "fate" not in (old := read(mailbox_dir, name)):
            mark = {key: value for key, value in {**old, "at": clock.stamp(), **facts}.items() if value}
            fs.replace(f"{directory}/{id_of(name)}.json", codec.dumps(mark) + b"\n")


def keep_after_removal(mailbox_dir: str) -> None:
    """Without them, what was cancelled would be open again, and what was forwarded could not be followed."""
    directory = f"{mailbox_dir}/{BOX}"
    if not fs.is_dir(directory):
        return
    for name in os.listdir(directory):
        mark = read(mailbox_dir, f"{name.removesuffix('.json')}.md") if name.endswith(".json") else {}
        if "fate" in mark or "copies" in mark:
            kept, _ = kept_dirs(mailbox_dir)
            fs.make_dirs(kept)
            fs.replace(f"{kept}/{name}", codec.dumps(mark) + b"\n")


def checked(mark: Json) -> Mark:
    """Only the known keys. A fate that this version does not know is kept, so that nothing is written over it."""
    known = {key: mark[key][:2000] for key in KEYS if isinstance(mark.get(key), str)}
    if isinstance(mark.get("copies"), str):
        known["copies"] = mark["copies"]
    return known  # type: ignore[return-value]


def located(mailbox_dir: str, name: str) -> str:
    """The file that has the mark, or ""."""
    path = path_of(mailbox_dir, name)
    return path if os.access(path, os.F_OK) else kept_file(mailbox_dir, f"{id_of(name)}.json")


def read(mailbox_dir: str, name: str) -> Mark:
    """Empty if there is none, or it is damaged. Raises OSError if it cannot be read, since it may then be sound."""
    if not (path := located(mailbox_dir, name)):
        return {}
    try:
        mark = codec.loads(fs.read(path, config.MAX_SIZE))
    except (ValueError, fs.TooLarge):
        return {}
    return checked(mark) if isinstance(mark, dict) else {}


def calls_off(mark: Mark) -> bool:
    """Whether the mark takes the message away from its recipient."""
    match fate := mark.get("fate"):
        case "cancelled" | "forwarded":
            return True
        case "answered" | None:
            return False
        case _:
            if TYPE_CHECKING:  # At run time, a fate that a later version of amq has marked is ignored.
                assert_never(fate)
            return False


def is_called_off(mailbox_dir: str, name: str) -> bool:
    """Whether the recipient no longer owes it, so that it must not be handed to a reader again."""
    return calls_off(read(mailbox_dir, name))


def add(mailbox_dir: str, name: str, facts: Mark) -> Mark:
    """Returns the mark as it then is. The first fate stays.

    A cancel or a forward, of either sort, is synced. The rest, like a receipt, may be lost to a power cut.
    """
    old = read(mailbox_dir, name)
    directory = layout.make_box(mailbox_dir, BOX)
    if "fate" in facts and "fate" in old:
        if calls_off(old):
            fs.sync_dir(directory)  # Whoever wrote it may have died before doing so.
        return old
    mark = old.copy()
    if "fate" in facts:
        mark["at"] = clock.stamp()
    mark.update({key: value for key, value in facts.items() if value})  # type: ignore[typeddict-item]
    must_last = calls_off(mark) or "copies" in mark
    # The sender knows the message by its id, and its reader by its file's name, so each must find the mark.
    for known_as in filter(None, (boxes.other_name(mailbox_dir, name), name)):
        fs.replace(path_of(mailbox_dir, known_as), codec.dumps(mark) + b"\n", sync=must_last)
    return mark
