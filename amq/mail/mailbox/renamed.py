"""Mail whose file is not named after the id in its header, such as Go AMQ's `xfer-HOST-ID.md`.

Everything looks for `<id>.md` first, and comes here only if that is missing. A file whose name has the form of a
generated id is taken at its word, so that only the few others need to be opened.
"""

from __future__ import annotations

from amq.base import cache, message
from amq.base.message import id_of
from amq.mail.mailbox import boxes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

RECEIVED = ("new", "held", "cur", boxes.WITHDRAWN)
_MOST_REMEMBERED = 1000
_remembered: dict[str, tuple[cache.Stamp, dict[str, str]]] = {}  # By directory.


def _usual_name(path: str, name: str) -> str:
    """The name that a file would have if it were named after its id."""
    if message.is_own_id(id_of(name)):
        return name
    try:
        return f"{message.load(path, name, body=False).id}.md"
    except (message.Corrupt, OSError):
        return name  # It has moved on, or has no id to be found by. Readers report a damaged file.


def _read_box(mailbox_dir: str, box: str) -> dict[str, str]:
    usual_names = {name: _usual_name(path, name) for name, path in sorted(boxes.files(mailbox_dir, box))}
    return {usual: name for name, usual in usual_names.items() if usual != name}


def _in_box(mailbox_dir: str, box: str) -> dict[str, str]:
    """The answer is remembered, or many look-ups in a large box would take quadratic time."""
    directory = f"{mailbox_dir}/{boxes.PATHS.get(box, box)}"
    stamp = cache.stamp(boxes.holders(mailbox_dir) if box == "held" else [directory])
    kept_stamp, names = _remembered.get(directory, (None, {}))
    if not cache.holds(kept_stamp, stamp):
        names = _read_box(mailbox_dir, box)
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[directory] = (stamp, names)
    return names


def actual_name(mailbox_dir: str, name: str, places: Sequence[str] = RECEIVED) -> str:
    """The file, in the first of these boxes to have one, that holds the message `<id>.md` under another name; or ""."""
    return next(filter(None, (_in_box(mailbox_dir, box).get(name) for box in places)), "")


def by_short_id(mailbox_dir: str, name: str, places: Sequence[str]) -> str:
    """As `actual_name`, for an id of which only the end may be given."""
    if len(id_of(name)) < boxes.SHORT:
        return actual_name(mailbox_dir, name, places)
    usual = boxes.pick(name, (usual for box in places for usual in _in_box(mailbox_dir, box)))
    return usual and actual_name(mailbox_dir, usual, places)


def by_their_ids(mailbox_dir: str, box: str) -> set[str]:
    """The names that the files of a box would have if each were named after its id."""
    misnamed = _in_box(mailbox_dir, box)
    return {name for name, _ in boxes.files(mailbox_dir, box)}.difference(misnamed.values()).union(misnamed)


def other_name(mailbox_dir: str, name: str) -> str:
    """For received mail that has two names, its file's and `<id>.md`: given one, the other. Else ""."""
    if not (located := boxes.locate(mailbox_dir, name, RECEIVED)):
        return actual_name(mailbox_dir, name)
    _, path = located
    usual = _usual_name(path, name)
    # If another file has the usual name, that name means the other file.
    return "" if usual == name or boxes.locate(mailbox_dir, usual, RECEIVED) else usual
