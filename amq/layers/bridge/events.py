"""File events for the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

import amq
from amq import layer

_PAUSE = 0.01  # Waking for each of a busy sender's files would cost more than sending them.


class DirectoryEvents:
    """Calls back when a directory gains files. Unless it `sees_everything`, the caller must also look by itself."""

    def __init__(self) -> None:
        self._callbacks: dict[str, Callable[[], None]] = {}
        self._watcher: layer.Watcher | None = None
        self.sees_everything = False
        with suppress(amq.AmqError):  # The system has no watches to spare. Polling is slower, but misses nothing.
            self._watcher = layer.Watcher()
            self.sees_everything = True
            self._listen()

    def watch(self, directory: str, callback: Callable[[], None]) -> None:
        """For a directory that is new here, the callback also runs at once: it may have files already."""
        if directory in self._callbacks:
            return
        self._callbacks[directory] = callback
        if not (self._watcher and self._watcher.add(directory)):
            self.sees_everything = False
        callback()

    def _listen(self) -> None:
        if self._watcher:
            asyncio.get_running_loop().add_reader(self._watcher.fileno(), self._dispatch, self._watcher)

    def _dispatch(self, watcher: layer.Watcher) -> None:
        loop = asyncio.get_running_loop()
        loop.remove_reader(watcher.fileno())
        loop.call_later(_PAUSE, self._listen)
        for directory in watcher.wait(0):
            self._callbacks[directory]()

    def close(self) -> None:
        if self._watcher:
            asyncio.get_running_loop().remove_reader(self._watcher.fileno())
            self._watcher.close()
            self._watcher = None
