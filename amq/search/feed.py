"""Follow the mail of every mailbox as it arrives, for `amq tail --follow`."""

from __future__ import annotations

import os

from amq.base import cache, waiting
from amq.base.errors import AmqError, describe
from amq.mail.mailbox import boxes
from amq.queue import layout
from amq.search.entries import Entry, columns, fetch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator

    from amq.queue.roots import Root

_WATCH_AFRESH_EVERY = 30  # Seconds. New mailboxes are watched from then on.


class Feed:
    """Gives each message that arrives from now on, once, if `select` lets it through.

    It knows mail by its file name and not by its date, so that a late or back-dated message still counts as new.
    """

    def __init__(self, places: Callable[[], list[Root]], select: Callable[[list[Entry]], Iterable[Entry]]) -> None:
        """`places` gives the roots to follow. It is asked again and again, since a session may be added."""
        self._places, self._select = places, select
        self._stamps: dict[str, cache.Stamp] = {}  # Of each box's directory, when it was last listed.
        self.known_names: set[str] = set()
        self.known_names.update(name for *_, name in self._unknown_files())

    def _unknown_files(self) -> Iterator[tuple[Root, str, str, str]]:
        """The root, handle, box and name of each."""
        for place in self._places():
            for handle in layout.handles(place.path):
                mailbox_dir = layout.mailbox(place.path, handle)
                for box in boxes.ALL:
                    directory = f"{mailbox_dir}/{boxes.PATHS[box]}"
                    stamp = cache.stamp([directory])
                    # Held mail lies in subdirectories, whose changes the stamp does not show.
                    if box != "held" and cache.holds(self._stamps.get(directory), stamp):
                        continue
                    self._stamps[directory] = stamp
                    try:
                        names = [name for name, _ in boxes.files(mailbox_dir, box) if name not in self.known_names]
                    except (AmqError, OSError) as error:
                        place.ctx.warn(f"skipped {describe(error)}")
                        continue
                    yield from ((place, handle, box, name) for name in names)

    def _arrivals(self) -> list[tuple[Root, Entry]]:
        """Oldest first."""
        arrivals = []
        for place, handle, box, name in self._unknown_files():
            if name in self.known_names:
                continue  # By another copy, since its box was listed.
            if mail := fetch(place, handle, box, name, body=False):
                self.known_names.add(name)
                if name != f"{mail.id}.md":  # Its other copies may be named after its id.
                    if f"{mail.id}.md" in self.known_names:
                        continue
                    self.known_names.add(f"{mail.id}.md")
                entry = Entry((*columns(mail.header), place.session, handle, box, name))
                arrivals += [(place, selected) for selected in self._select([entry])]
            else:  # Its writer may not have finished, so list the box again next time.
                self._stamps[f"{layout.mailbox(place.path, handle)}/{boxes.PATHS[box]}"] = None
        return sorted(arrivals, key=lambda pair: (pair[1].at, pair[1].id))

    def __iter__(self) -> Iterator[tuple[Root, Entry]]:
        while True:
            watched = [path for path in self._stamps if path.endswith(("/new", "/sent")) and os.path.isdir(path)]
            yield from waiting.until(self._arrivals, watched, _WATCH_AFRESH_EVERY) or ()
