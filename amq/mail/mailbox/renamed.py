"""Mail whose file is not named after the id in its header, such as Go AMQ's `xfer-HOST-ID.md`.

Everything looks for `<id>.md` first, and comes here only if that is missing. A file whose name has the form of a
generated id is taken at its word, so that only the few others need to be opened.
"""

from __future__ import annotations

from amq.base import cache, message
from amq.base.message import id_of

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

_MOST_REMEMBERED = 1000
_remembered: dict[str, tuple[cache.Stamp, dict[str, str]]] = {}  # By box.


def usual_name(path: str, name: str) -> str:
    """The name that a file would have if it were named after its id."""
    if message.is_own_id(id_of(name)):
        return name
    try:
        return f"{message.load(path, name, body=False).id}.md"
    except (message.Corrupt, OSError):
        return name  # It has moved on, or has no id to be found by. Readers report a damaged file.


def in_box(box_dir: str, directories: list[str], list_files: Callable[[], list[tuple[str, str]]]) -> dict[str, str]:
    """Such files of one box, by their usual names. `list_files` gives the name and path of each in its `directories`.

    The answer is remembered, or many look-ups in a large box would take quadratic time.
    """
    stamp = cache.stamp(directories)
    kept_stamp, renamed = _remembered.get(box_dir, (None, {}))
    if not cache.holds(kept_stamp, stamp):
        usual_names = {name: usual_name(path, name) for name, path in sorted(list_files())}
        renamed = {usual: name for name, usual in usual_names.items() if usual != name}
        if len(_remembered) > _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[box_dir] = (stamp, renamed)
    return renamed
