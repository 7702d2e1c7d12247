"""The audit chain's part of the live page."""

from __future__ import annotations

import os
import threading
import time

import amq
from amq import layer
from amq.layers.audit.frames import Json
from amq.layers.audit.store import Store, available, stored_checkpoints

_PATIENCE = 2.0  # Seconds that a page waits for a verdict.


class _Verifier:
    """The first check of a long chain takes minutes, so this runs beside the page, and at most a tenth of the time."""

    def __init__(self) -> None:
        self._verdict: Json = {}
        self._verified: object = None  # The files as they were then.
        self._not_before = 0.0
        self._thread = threading.Thread()
        self._lock = threading.Lock()

    def _run(self, directory: str, files: object) -> None:
        from amq.layers.audit import soundness

        began = time.monotonic()
        try:
            check = soundness.Check(directory)
            reason, line = check.fault or (None, None)
            self._verdict = {"valid": not check.fault, "length": check.length, "reason": reason, "broken_at": line}
        except amq.AmqError as error:
            self._verdict = {"valid": False, "reason": str(error)}
        took = time.monotonic() - began
        rest = 9 * took if took > _PATIENCE else 0  # A long chain then takes at most a tenth of a core.
        self._verified, self._not_before = files, time.monotonic() + rest

    def verdict(self, directory: str) -> Json:
        """Empty until there is one. It `is_current` unless the chain has changed since."""
        info, checkpoints = os.stat(f"{directory}/receipts.jsonl"), stored_checkpoints(directory)
        files = (directory, info.st_size, info.st_ctime_ns, checkpoints)
        with self._lock:
            if files != self._verified and not self._thread.is_alive() and time.monotonic() >= self._not_before:
                self._thread = threading.Thread(target=self._run, args=(directory, files), daemon=True)
                self._thread.start()
                self._thread.join(_PATIENCE)
        return self._verdict and self._verdict | {"is_current": files == self._verified}


_verifier = _Verifier()


def _status(queue: layer.Queue) -> Json:
    if not os.path.lexists(f"{queue.base}/extensions/audit/config.json"):
        return {}
    from amq.layers.audit import browse

    with available():
        return browse.status(queue, verified=False) | {"verdict": _verifier.verdict(Store.of(queue).chain())}


SECTIONS = [layer.Section("record", _status, aside="audit/chain.html")]
