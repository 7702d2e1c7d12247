"""Watch one queue, and send each new need to each target once."""

from __future__ import annotations

import os
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
from dataclasses import asdict
from typing import TYPE_CHECKING

from amq.alerts import sending, standby, targets
from amq.alerts.errands import Errands
from amq.alerts.items import Item, ItemReader
from amq.alerts.schedule import Schedule
from amq.alerts.sending import Alert, Failure
from amq.base import codec, fs
from amq.queue import config
from amq.requests import operations as requests

if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root

_LOOK_EVERY = 2.0  # Seconds. The queue is read again whether or not it has changed, since needs arise by the clock too.
_LONGEST_PAUSE = 10.0
_LINGER = 3.0  # Seconds for which it goes on looking after its starter has ended, as that may be a need itself.
_NEWS_LASTS = 3600  # Seconds. The end of work that is older is not worth an alert.
_MOST_LINES = 10
_UNREADABLE = Item.of("Some mail cannot be read, so something may need you; run amq doctor", "unreadable")


def compose(project: str, items: list[Item]) -> Alert:
    lines = list(dict.fromkeys(item.line for item in items))
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES:] = [f"and {len(lines) - _MOST_LINES:,} more; amq status has all"]
    # Apprise escapes no title, and an agent may be able to rename the project.
    name = re.sub(r"[^\w. -]", "", project)[:40]
    return Alert(f"amq: {name}", "\n".join(lines))


@contextmanager
def _noted_in(faults: list[Exception]) -> Iterator[None]:
    """Whatever an agent writes into the queue, and however amq then fails, the alerts go on and say so."""
    try:
        yield
    except Exception as fault:  # noqa: BLE001
        faults.append(fault)


def _is_never_covered(header: Json) -> bool:
    return False


class Watcher:
    """`covering` and `with_needs` are those of `amq.layers`, which the core may not import."""

    def __init__(
        self,
        open_base: Callable[[], Root],
        covering: Callable[[Root], Callable[[Json], bool]],
        with_needs: Callable[[Root, Json], Json],
    ) -> None:
        self._open_base, self._covering, self._with_needs = open_base, covering, with_needs
        base = open_base()
        self._base_path, self._project = base.path, base.project or os.path.basename(base.project_dir)
        self._memory_path = f"{standby.folder(base.path)}/memory.json"
        self._saved = config.read_or_empty(self._memory_path)
        try:
            self._errands = Errands(**self._saved["errands"])
            self._schedules = {id: Schedule(keys) for id, keys in self._saved["sent"].items()}
        except (KeyError, TypeError, AttributeError):  # There is no memory yet, or it is damaged.
            self._errands, self._schedules = Errands(), {}
        self._senders = ThreadPoolExecutor(max_workers=32)
        self._under_way: dict[str, tuple[list[Item], Future[Failure | None]]] = {}  # By the target's id.

    def _read(self) -> tuple[list[Item], bool]:
        """What there is to tell, and whether that is all. A part that fails must not hide the others."""
        faults: list[Exception] = []
        items: list[Item] = []
        with _noted_in(faults):
            base, now = self._open_base(), time.time()
            is_covered: Callable[[Json], bool] = _is_never_covered
            with _noted_in(faults):
                is_covered = self._covering(base)
            overview = requests.overview(base, is_covered)
            tree: Json = overview.to_json()
            with _noted_in(faults):
                tree = self._with_needs(base, tree)
            reader = ItemReader(base, tree, is_covered)
            for need in tree["needs_you"]:
                with _noted_in(faults):
                    items += reader.items_of(need)
            items += self._errands.update(base, overview, max(now - _NEWS_LASTS, targets.chosen_at()), now)
            if not (faults or overview.has_gaps):
                return items, True
        return [*items, _UNREADABLE], not faults

    def look(self, now: float) -> bool:
        """Read the queue, and start the alerts that are due at this time. False if there is nothing to watch for."""
        current = targets.current()
        if not (current and os.path.isdir(self._base_path)):
            return False
        self.collect()
        items, is_whole = self._read()
        self._schedules = {target.id: self._schedules.get(target.id) or Schedule() for target in current}
        for target in current:
            schedule = self._schedules[target.id]
            schedule.see(items, now, is_whole=is_whole)
            if now >= schedule.due and target.id not in self._under_way:
                taken = schedule.take(now)
                sent = self._senders.submit(sending.send, target, compose(self._project, taken))
                self._under_way[target.id] = taken, sent
        self._save()
        return True

    def collect(self, *, to_the_end: bool = False) -> None:
        """Note how the alerts that were under way have fared. With `to_the_end`, wait for them all."""
        for id, (items, sent) in list(self._under_way.items()):
            if to_the_end or sent.done():
                del self._under_way[id]
                has_arrived = sent.result() is None
                if id in self._schedules:
                    self._schedules[id].note(items, has_arrived=has_arrived)
        self._save()

    def _save(self) -> None:
        sent = {id: sorted(schedule.sent) for id, schedule in self._schedules.items()}
        memory: Json = {"errands": asdict(self._errands), "sent": sent}
        if memory != self._saved:
            with suppress(OSError):  # On a full disk alerts must still go. The next watcher may repeat some.
                fs.replace(self._memory_path, codec.dumps(memory), sync=False)
                self._saved = memory

    def run(self, has_starter_ended: Callable[[], bool]) -> None:
        """Watch until the starter has ended, and what was new by then has been tried."""
        ended_at = float("inf")
        try:
            while self.look(began := time.monotonic()):
                if has_starter_ended():
                    ended_at = min(ended_at, began)
                has_news = any(schedule.has_untried for schedule in self._schedules.values())
                if began >= ended_at + (sending.TIMEOUT if has_news else _LINGER):
                    break
                # A large tree takes at most a twentieth of a core, unless alerts would then be late.
                self._pause(min(max(_LOOK_EVERY, 20 * (time.monotonic() - began)), _LONGEST_PAUSE))
        finally:
            self.collect(to_the_end=True)

    def _pause(self, seconds: float) -> None:
        """A success is noted at once, so that a watcher which is killed does not leave it to be sent again."""
        until = time.monotonic() + seconds
        wait([sent for _, sent in self._under_way.values()], seconds)
        self.collect()
        time.sleep(max(0, until - time.monotonic()))
