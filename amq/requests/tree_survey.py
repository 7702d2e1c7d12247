"""A survey for a caller who has just looked at every mailbox of a tree, and so knows where not to look again."""

from __future__ import annotations

from amq.base import text
from amq.queue import guests, layout, whereabouts
from amq.requests.stalls import Survey, Waiter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.roots import Root


class TreeSurvey(Survey):
    """Tell it of each root, and of the mailboxes there that may matter, before it judges."""

    def __init__(self, root: Root) -> None:
        super().__init__(root)
        self._known_roots: set[str] = set()
        self._occupied: dict[str, list[Root]] = {}  # By handle.
        self._active: set[str] = set()  # Mailbox directories.

    def add_root(self, place: Root) -> None:
        self._known_roots.add(place.path)

    def add_occupied(self, place: Root, handle: str) -> None:
        """A mailbox where an agent may be running."""
        if not place.session or text.is_name(place.session):
            self._occupied.setdefault(handle, []).append(place)

    def add_active(self, place: Root, handle: str) -> None:
        """A mailbox that may have unread mail, or an open request of the last week in its outbox."""
        self._active.add(layout.mailbox(place.path, handle))

    def _find_sessions(self, base: str, handle: str) -> list[str]:
        if base not in self._known_roots or guests.is_promised(base, handle):
            return super()._find_sessions(base, handle)
        return [place.session for place in self._occupied.get(handle, ()) if whereabouts.runs_in(place.path, handle)]

    def _read_waiter(self, mailbox_dir: str) -> Waiter:
        if mailbox_dir.rpartition("/agents/")[0] in self._known_roots and mailbox_dir not in self._active:
            return Waiter()
        return super()._read_waiter(mailbox_dir)
