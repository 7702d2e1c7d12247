"""What a project was like before `install`, kept in the user's cache.

Without it, `--remove` still finds amq's entries. With it, even an empty `{}` comes back as it was.
"""

from __future__ import annotations

import hashlib
import os

import platformdirs

from amq.base import codec, fs
from amq.queue import config


def digest(text: str | None) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest() if text is not None else ""


class Undo:
    def __init__(self, project: str) -> None:
        self._path = f"{platformdirs.user_cache_dir('amq')}/installs/{digest(os.path.realpath(project))[:32]}.json"
        saved = config.read_or_empty(self._path, 64 * config.MAX_SIZE)
        # For each file, its text without amq, and the digest of what amq made of that.
        self.files: dict[str, tuple[str | None, str]] = saved.get("files", {})
        self.granted: dict[str, list[str]] = saved.get("granted", {})  # For each host, the sandbox paths amq added.
        self.empty: list[str] = saved.get("empty", [])  # Directories that were there, with nothing in them.

    def save(self) -> None:
        if not self.files:
            return fs.remove(self._path)
        fs.make_dirs(os.path.dirname(self._path))
        files = {path: list(pair) for path, pair in self.files.items()}
        fs.replace(self._path, codec.dumps({"files": files, "granted": self.granted, "empty": self.empty}))
