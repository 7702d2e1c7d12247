"""File events for the event loop."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress

import amq
from amq import layer


class Events:
    """Calls back when a directory changes. Unless it is `complete`, some are not watched."""

    def __init__(self) -> None:
        self._callbacks: dict[str, Callable[[], None]] = {}
        self._watcher, self.complete = None, False
        with suppress(amq.AmqError):
            self._watcher, self.complete = layer.Watcher(), True
            self._listen(self._watcher)

    def on(self, directory: str, callback: Callable[[], None]) -> None:
        if directory not in self._callbacks:
            self._callbacks[directory] = callback
            self.complete &= bool(self._watcher and self._watcher.add(directory))
            callback()

    def _listen(self, watcher: layer.Watcher) -> None:
        if self._watcher:
            asyncio.get_running_loop().add_reader(watcher.fileno(), self._dispatch, watcher)

    def _dispatch(self, watcher: layer.Watcher) -> None:
        (loop := asyncio.get_running_loop()).remove_reader(watcher.fileno())
        loop.call_later(
            0.01, self._listen, watcher
        )  # Waking for each of a busy sender's files costs more than they do.
        for directory in watcher.wait(0):
            self._callbacks[directory]()

    def close(self) -> None:
        if self._watcher:
            asyncio.get_running_loop().remove_reader(self._watcher.fileno())
            self._watcher.close()
            self._watcher = None
