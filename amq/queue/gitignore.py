"""Keep amq's files out of Git, and leave the rest of a `.gitignore` as it is."""

from __future__ import annotations

import os
import stat

from amq.base import codec, fs
from amq.queue import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence


def pattern_for(root: str, directory: str) -> str:
    """The line that ignores a queue, or "" if that lies outside the directory."""
    relative = os.path.relpath(root, directory)
    if relative == "." or relative.startswith("../"):
        return ""
    escaped = "".join(f"\\{c}" if c in "\\*?[#!" else c for c in relative)
    return escaped.replace("\n", "?").replace("\r", "?") + "/"  # A pattern cannot span lines.


def _read(path: str) -> bytes:
    # Git cannot read UTF-16, so such a file was ignoring nothing.
    return codec.to_utf8(fs.read(path, 16 * config.MAX_SIZE) if fs.exists(path) else b"")


def lacking(path: str, patterns: Sequence[str]) -> list[str]:
    present = {line.strip().strip(b"/") for line in _read(path).split(b"\n")}
    return [pattern for pattern in patterns if os.fsencode(pattern).strip(b"/") not in present]


def add(path: str, patterns: Sequence[str]) -> bool:
    """Append those of the patterns that the file lacks. True if it has changed."""
    if not (wanted := lacking(path, patterns)):
        return False
    old = _read(path)
    end = b"\r\n" if b"\r\n" in old else b"\n"
    gap = b""
    if old:  # A blank line goes between the old patterns and ours.
        gap = end if old.endswith(b"\n") else end * 2
    mode = stat.S_IMODE(fs.mode_of(path)) or 0o644
    fs.replace(path, old + gap + end.join((b"# Agent mail (amq)", *map(os.fsencode, wanted), b"")), mode=mode)
    return True
