"""A survey for a caller who has just read every mailbox of a tree, and so knows where not to look again."""

from __future__ import annotations

from amq.base import clock, text
from amq.queue import guests, layout, whereabouts
from amq.requests.correspondence import WEEK
from amq.requests.stalls import Survey, Waiter

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.queue.roots import Root
    from amq.requests.root_reading import RootReading


class TreeSurvey(Survey):
    def __init__(self, root: Root, readings: Sequence[RootReading]) -> None:
        super().__init__(root)
        self._readings = {reading.place.path: reading for reading in readings}
        self._occupied: dict[str, list[Root]] = {}  # By handle.
        for reading in readings:
            for handle in reading.occupied:
                if not reading.place.session or text.is_name(reading.place.session):
                    self._occupied.setdefault(handle, []).append(reading.place)

    def _find_sessions(self, base: str, handle: str) -> list[str]:
        if base not in self._readings or guests.is_promised(base, handle):
            return super()._find_sessions(base, handle)
        return [place.session for place in self._occupied.get(handle, ()) if whereabouts.runs_in(place.path, handle)]

    def _read_waiter(self, mailbox_dir: str) -> Waiter:
        root_path, _, handle = mailbox_dir.rpartition("/agents/")
        reading = self._readings.get(root_path)
        if not reading or handle in reading.skipped or handle == layout.HUMAN:
            return super()._read_waiter(mailbox_dir)
        awaited = reading.awaited.get(handle, ())
        requests = [copy for _, sent, copies in awaited if clock.age(sent.created) < WEEK for copy in copies]
        return Waiter(requests, reading.unread(handle))
