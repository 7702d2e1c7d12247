"""The audit chain's part of the live page, and the need that a broken one is."""

from __future__ import annotations

import os
import threading
import time
from typing import TYPE_CHECKING, NamedTuple

import amq
from amq import layer
from amq.layers.audit.store import Store, available, stored_checkpoints

if TYPE_CHECKING:
    from amq.layers.audit.soundness import Break

_PATIENCE = 2.0  # Seconds that a page waits for a verdict on a long chain.
_LONG = 1 << 20  # Bytes.
_UNFINISHED = b'"fingerprint": null'  # In the note of a check that has met a break, or has not reached the end.


class _Verdict(NamedTuple):
    """Of the chain in `directory`, when its files had the `stamp`. `fault` is None if its `length` lines are sound."""

    directory: str
    stamp: int | None
    length: int
    fault: Break | None


def _evidence(directory: str) -> list[str]:
    """The files on which a verdict rests."""
    return [f"{directory}/receipts.jsonl", f"{directory}/genesis.pub.pem", *stored_checkpoints(directory)]


class _Verifier:
    """The first check of a long chain takes minutes, so this runs beside the page, and at most a tenth of the time."""

    def __init__(self) -> None:
        self._verdict: _Verdict | None = None
        self._not_before = 0.0
        self._thread = threading.Thread()
        self._lock = threading.Lock()

    def _run(self, directory: str, stamp: int | None, is_long: bool) -> None:
        from amq.layers.audit import soundness

        began = time.monotonic()
        try:
            check = soundness.Check(directory)
            verdict = _Verdict(directory, stamp, check.length, check.fault)
        except amq.AmqError as error:
            verdict = _Verdict(directory, stamp, 0, soundness.Break(str(error)))
        took = time.monotonic() - began
        rest = 9 * took if is_long and took > _PATIENCE else 0
        self._verdict, self._not_before = verdict, time.monotonic() + rest

    def verdict(self, directory: str) -> tuple[_Verdict | None, bool]:
        """The latest verdict, if there is one yet, and whether it is of the chain as it is now."""
        stamp = layer.cache.stamp(_evidence(directory))
        is_long = os.path.getsize(f"{directory}/receipts.jsonl") > _LONG
        with self._lock:
            last = self._verdict
            is_current = bool(last and last.directory == directory and layer.cache.holds(last.stamp, stamp))
            if not is_current and not self._thread.is_alive() and time.monotonic() >= self._not_before:
                self._thread = threading.Thread(target=self._run, args=(directory, stamp, is_long), daemon=True)
                self._thread.start()
                self._thread.join(_PATIENCE if is_long else None)
                is_current = not self._thread.is_alive()
            last = self._verdict
        return (last, is_current) if last and last.directory == directory else (None, False)


_verifier = _Verifier()


def _status(queue: layer.Queue) -> dict[str, object]:
    if not os.path.lexists(f"{queue.base}/extensions/audit/config.json"):
        return {}
    from amq.layers.audit import browse

    with available():
        status = browse.status(queue, verified=False)
        verdict, is_current = _verifier.verdict(Store.of(queue).chain())
    return {"status": status, "verdict": verdict, "is_current": is_current}


def _is_unchanged_since_verified(directory: str) -> bool:
    """Each append and each check writes the note `verified`."""
    try:
        verified_at = os.stat(note := f"{directory}/verified").st_ctime_ns
        if _UNFINISHED in (layer.read_file(note, 1 << 26) or b""):
            return False
        return all(os.stat(path).st_ctime_ns <= verified_at for path in _evidence(directory))
    except OSError:
        return False


def needs_you(queue: layer.Queue) -> list[dict[str, str]]:
    """`status` comes here, so the chain is read only if something other than its writer has touched it."""
    try:
        directory = Store.of(queue).chain()
        if _is_unchanged_since_verified(directory):
            return []
        from amq.layers.audit import soundness  # noqa: F401 - If the extra is missing, fail here and not in a thread.

        verdict, _ = _verifier.verdict(directory)
    except (amq.AmqError, ImportError, OSError):
        return []  # It cannot be checked, which says nothing of the chain. `doctor` and Record say why.
    if not (verdict and verdict.fault):
        return []
    cause = str(verdict.fault).replace("_", " ")
    text = f"The audit chain is broken ({cause}); see `amq audit verify`, and then start a new one"
    return [
        {"kind": "audit", "text": text, "command": "amq audit init --new-chain", "alert": "The audit chain is broken"}
    ]


SECTIONS = [layer.Section("record", _status, aside="audit/chain.html")]
