"""Whether a stored chain verifies, without checking every signature each time.

Beside the chain, `verified` notes how far it has been verified, with a digest of those lines. While they still have
that digest, only later lines need checking. `amq audit verify` never uses the note.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import BinaryIO, NamedTuple

import amq
from amq import layer
from amq.layers.audit import keys, receipts, verify
from amq.layers.audit.store import available, stored_checkpoints

NEW_CHAIN = "see `amq audit verify`, keep the file, and go on with `amq audit init --new-chain`"
_NOTE_EVERY = 2000  # Lines. A hook that its host ends halfway leaves less to do for the next.
_ALWAYS_READ = 1 << 20  # Bytes. A longer chain is not read again for an append, if its file shows no change.


class Break(NamedTuple):
    """`reason` is one of those of `verify`. `line` is None if it is about the whole chain."""

    reason: str
    line: int | None = None

    def __str__(self) -> str:
        return f"{self.reason} at line {self.line}" if self.line else self.reason

    def error(self, way_on: str = "") -> amq.AmqError:
        return amq.AmqError(f"the audit chain is corrupt ({self}); {NEW_CHAIN}{way_on}", "chain_corrupt")


def _fold(digest: bytes, line: bytes) -> bytes:
    """Unlike one hash of the whole file, this can be continued from what was stored."""
    return hashlib.sha256(digest + line).digest()


class Check:
    """Made by looking at the chain. `fault` is None if it is sound. A writer that holds the lock says `to_append`."""

    def __init__(self, directory: str, *, to_append: bool = False) -> None:
        self._path, self._note_path = f"{directory}/receipts.jsonl", f"{directory}/verified"
        self._note = b""
        with available():
            # Before the chain, or a checkpoint made in between would seem to be of lines that are lost.
            stored = [layer.read_file(path, 4096) or b"" for path in stored_checkpoints(directory)]
            self._unchecked = {keys.digest(data): verify.checkpoint_in(data) for data in stored}
            self._first = keys.genesis(directory)
            with open(os.open(self._path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
                # A fingerprint and not a stamp, since a writer must know the file again right after its own append.
                self._fingerprint = layer.cache.fingerprint(os.fstat(file.fileno()))
                if not self._resume(file, to_append):
                    self._restart()
                file.seek(self._end)
                self.fault = self._verify_the_rest(file)
        if not self.fault:
            self._save(self._fingerprint)
            return
        with suppress(OSError):  # Damage by the disk keeps the fingerprint, which the next append would trust.
            os.unlink(self._note_path)
        self._note = b""
        self._save(None)  # The next check begins at the break, and so is quick enough for `status`.

    @property
    def length(self) -> int:
        """The number of lines that hold."""
        return self._walk.length

    def end(self) -> tuple[receipts.Receipt, keys.Public]:
        """The last receipt of a sound chain, and the key that signs the next."""
        assert self._walk.last and not self.fault
        return self._walk.last, self._walk.key

    def _restart(self) -> None:
        self._walk = verify.Walk(self._first)
        self._end, self._last_size = 0, 0
        self._digest = self._first.raw  # So that the note holds for no other key.
        self._witnessed: list[str] = []

    def _resume(self, file: BinaryIO, to_append: bool) -> bool:
        """Go to where the note ends. False if there is none, or it does not hold."""
        self._restart()
        try:
            self._note = layer.read_file(self._note_path, 1 << 26) or b""
            body = layer.cache.unpack(self._note, self._first.raw)
            if not body:
                return False
            note = json.loads(body)
            if to_append and note["fingerprint"] == self._fingerprint and note["end"] > _ALWAYS_READ:
                self._end, self._last_size = note["end"], note["last_size"]
                self._digest = bytes.fromhex(note["digest"])
            else:
                for _ in range(note["length"]):
                    self._take(file.readline(receipts.MAX_LINE))
                if self._digest.hex() != note["digest"]:
                    return False
            last = receipts.Receipt(os.pread(file.fileno(), self._last_size, self._end - self._last_size))
            self._walk.resume(last, keys.Public(bytes.fromhex(note["key"])))
            self._witnessed = note["checkpoints"]
        except (amq.AmqError, ValueError, LookupError, TypeError):
            return False  # The note is only a cache, so the whole chain is checked instead.
        fresh = {name: self._unchecked[name] for name in self._unchecked.keys() - set(self._witnessed)}
        if any(checkpoint and checkpoint["sequence"] < self.length for checkpoint in fresh.values()):
            return False
        self._unchecked = fresh
        return True

    def _take(self, line: bytes) -> None:
        self._digest, self._end, self._last_size = _fold(self._digest, line), self._end + len(line), len(line)

    def _verify_the_rest(self, file: BinaryIO) -> Break | None:
        to_match = sorted(self._unchecked.items(), key=lambda item: item[1]["sequence"] if item[1] else 0)
        lines = iter(verify.lines_of(file))
        while True:
            while to_match and (last := self._walk.last):
                name, checkpoint = to_match[0]
                if checkpoint and checkpoint["sequence"] > self.length:
                    break
                states = {self.length: (last.hash, self._walk.key)}
                if reason := verify.checkpoint_fault(checkpoint, last.link["chain_id"], states):
                    return Break(reason)
                self._witnessed.append(name)
                del to_match[0]
            line = next(lines, b"")
            if verify.is_unfinished(line):
                break
            if reason := self._walk.step(line):
                return Break(reason, self.length + 1)
            self._take(line)
            if self.length % _NOTE_EVERY == 0:
                self._save(None)
        if not self.length:
            return Break("empty_chain")
        return Break("truncated") if to_match else None

    def add_own(self, lines: Sequence[bytes], last: receipts.Receipt) -> None:
        """Take in what the writer has just signed and appended."""
        for line in lines:
            self._take(line)
        self._walk.resume(last, last.key_after(self._walk.key))
        with available():
            self._fingerprint = layer.cache.fingerprint(os.stat(self._path))
        self._save(self._fingerprint)

    def is_current(self) -> bool:
        with available():
            return layer.cache.fingerprint(os.stat(self._path)) == self._fingerprint

    def _save(self, fingerprint: int | None) -> None:
        """`fingerprint` is None unless the whole chain has been found sound."""
        note = {"length": self.length, "end": self._end, "last_size": self._last_size, "digest": self._digest.hex()}
        note |= {"key": self._walk.key.raw.hex(), "checkpoints": self._witnessed, "fingerprint": fingerprint}
        data = layer.cache.pack(json.dumps(note).encode(), self._first.raw)
        if data == self._note:
            return
        # It is only a cache: one who may not write here, or a crash, costs the next check some time.
        draft = f"{self._note_path}.{os.urandom(4).hex()}"
        try:
            with open(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
                os.fchmod(file.fileno(), os.stat(self._path).st_mode & 0o660)  # For all who may read the chain.
                file.write(data)
            os.rename(draft, self._note_path)
            self._note = data
        except OSError:
            with suppress(OSError):
                os.unlink(draft)
