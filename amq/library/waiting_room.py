"""Where asyncio calls wait. An event loop has one file watcher, and one task for each inbox that has waiting calls."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from amq.library import threads
from amq.library.boundary import as_amq_error
from amq.requests import dispatching

if TYPE_CHECKING:
    from amq.mail.mailbox.inbox import Inbox
    from amq.requests.dispatching import Wait


class Seat:
    """One waiting call's place in a room. `ring` has the room look again, and `lock` keeps it from looking."""

    def __init__(self, room: _Room) -> None:
        self.ring, self.lock = room.bell.set, room.dispatcher.lock
        self.called = asyncio.Event()
        self.error: Exception | None = None

    async def is_called_by(self, deadline: float | None) -> bool:
        """Wait until there is reason to go on, or until that time of the monotonic clock."""
        with suppress(TimeoutError):
            async with asyncio.timeout(None if deadline is None else deadline - time.monotonic()):
                await self.called.wait()
        if self.error:
            raise self.error
        was_called = self.called.is_set()
        self.called.clear()
        return was_called


class _Room:
    def __init__(self, inbox: Inbox, pause: float) -> None:
        self.dispatcher = dispatching.Dispatcher(inbox)
        self.seats: dict[Wait, Seat] = {}
        self.bell = asyncio.Event()
        self.task = asyncio.create_task(self._serve(pause))

    async def _serve(self, pause: float) -> None:
        rescan_at = time.monotonic() + pause
        while True:
            left = min(rescan_at - time.monotonic(), self.dispatcher.due())
            alarm = asyncio.get_running_loop().call_later(left, self.bell.set)
            await self.bell.wait()
            alarm.cancel()
            self.bell.clear()
            rescan = time.monotonic() >= rescan_at
            await self._call(dict(self.seats), rescan)
            if rescan:
                rescan_at = time.monotonic() + pause

    async def _call(self, seats: dict[Wait, Seat], rescan: bool) -> None:
        def look() -> list[Wait]:
            with self.dispatcher.lock, as_amq_error:
                return self.dispatcher.look(list(seats), rescan=rescan)

        try:
            for wait in await threads.run(look):
                seats[wait].called.set()
        except Exception as error:  # noqa: BLE001  Each waiting call raises it.
            for one in seats.values():
                one.error = error
                one.called.set()


class _House:
    """The rooms of one event loop, by the directory that each watches."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        self._watcher = dispatching.watch(())
        self._watched: set[str] = set()
        self.rooms: dict[str, _Room] = {}
        if self._watcher:
            loop.add_reader(self._watcher.fileno(), self._ring)

    def _ring(self) -> None:
        assert self._watcher
        for directory in self._watcher.wait(0) & self.rooms.keys():
            self.rooms[directory].bell.set()

    def room(self, inbox: Inbox) -> _Room:
        if inbox.new not in self._watched and self._watcher and self._watcher.add(inbox.new):
            self._watched.add(inbox.new)
        if inbox.new not in self.rooms:
            self.rooms[inbox.new] = _Room(inbox, dispatching.RESCAN if inbox.new in self._watched else dispatching.POLL)
        return self.rooms[inbox.new]

    def close(self) -> None:
        if self._watcher:
            self._loop.remove_reader(self._watcher.fileno())
            self._watcher.close()


_houses: dict[asyncio.AbstractEventLoop, _House] = {}


@contextmanager
def seat(inbox: Inbox, wait: Wait) -> Iterator[Seat]:
    loop = asyncio.get_running_loop()
    house = _houses[loop] = _houses.get(loop) or _House(loop)
    room = house.room(inbox)
    room.seats[wait] = Seat(room)
    room.bell.set()  # Mail may have come since this call last looked.
    try:
        yield room.seats[wait]
    finally:
        del room.seats[wait]
        room.bell.set()  # It may have been called for mail that it has not taken.
        if not room.seats:
            house.rooms.pop(inbox.new).task.cancel()
        if not house.rooms:
            _houses.pop(loop).close()
