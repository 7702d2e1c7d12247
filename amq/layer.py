"""For Python programs that build on amq: what `Mailbox` does not offer.

The names in ``__all__`` are public. Failures of a queue are `AmqError`; warnings go to the logger "amq".
"""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from amq import codec, fs, message
from amq._mailbox import _as_amq_error, _log
from amq.core import boxes, extensions, layout, roots
from amq.errors import UsageError
from amq.message import Message

__all__ = ["Queue", "locked", "write_file"]


class Queue:
    """Any root of a tree, found as the CLI finds it, whatever the terminal is pinned to."""

    def __init__(self, root: str | os.PathLike[str] | None = None) -> None:
        with _as_amq_error:
            found = roots.find(roots.Context(_log), None if root is None else os.fspath(root))
            found.require()
        self.root: str = found.path
        self.base: str = found.base
        self.session: str = found.session
        self.project: str = found.project

    def sessions(self) -> list[str]:
        """The names of the sessions of this tree. Each is a root directly below `base`."""
        with _as_amq_error:
            return layout.sessions(self.base)

    def handles(self) -> list[str]:
        """Everyone who has a mailbox in this root."""
        with _as_amq_error:
            return layout.handles(self.root)

    def scan(self, handle: str, box: str) -> Iterator[Message]:
        """The good messages in `new`, `held`, `cur` or `sent`, in no order. Nothing is marked as read."""
        agent = layout.mailbox(self.root, layout.check_handle(handle))
        box = message.check_choice("box", box or "?", tuple(boxes.PATHS))
        with _as_amq_error:
            yield from (found for _, found in boxes.scan(agent, box, _log, body=True))

    def extension_dir(self, layer: str, handle: str | None = None) -> str:
        """The layer's directory in this root, or in one agent's mailbox. It is created if need be."""
        if not extensions.is_layer_name(layer):
            raise UsageError(f'"{layer}" is not a layer name; use a-z, 0-9, ".", "_" and "-"')
        above = "" if handle is None else f"agents/{layout.check_handle(handle)}/"
        with _as_amq_error:
            return layout.make_box(self.root, f"{above}extensions/{layer}")

    def write_manifest(self, layer: str, version: str, owns: Sequence[str]) -> None:
        """Describe the layer to `amq doctor`. `owns` are patterns relative to the root."""
        manifest = {"schema_version": 1, "layer": layer, "version": version, "owns": list(owns)}
        write_file(f"{self.extension_dir(layer)}/manifest.json", codec.dumps(manifest) + b"\n")


def write_file(path: str | os.PathLike[str], data: bytes) -> None:
    """Replace a file with a private one. After any crash it is wholly old or wholly new."""
    with _as_amq_error:
        fs.replace(os.path.abspath(path), data)


@contextmanager
def locked(directory: str | os.PathLike[str]) -> Iterator[None]:
    """Exclude other processes and threads that lock this directory. A holder's death releases it."""
    with _as_amq_error:
        lock = fs.Lock(os.fspath(directory))
    with lock:
        yield
