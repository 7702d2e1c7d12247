"""The JSON files that people edit: `.amqrc`, `meta/config.json` and their kin."""

from __future__ import annotations

import os
import stat
import sys

from amq.base import codec, fs, text
from amq.base.errors import AmqError, describe

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.not_trusted import NotTrusted

MAX_SIZE = 1 << 20


def broken(path: str, problem: str) -> AmqError:
    return AmqError(f"{path} cannot be used: {problem}", "bad_config")


def read_object(path: str, limit: int = MAX_SIZE, *, follow: bool = False) -> Json:
    """A JSON object, with its keys as written. FileNotFoundError passes through."""
    return _parse(path, _read(path, limit, follow=follow))


def _read(path: str, limit: int = MAX_SIZE, *, follow: bool = False) -> bytes:
    try:
        return fs.read(path, limit, follow=follow)
    except (FileNotFoundError, NotADirectoryError):
        raise FileNotFoundError(path) from None
    except fs.TooLarge:
        raise broken(path, f"it is over the limit of {limit:,} bytes; shorten it") from None
    except OSError as error:
        raise AmqError(describe(error), "bad_config") from None


def _parse(path: str, content: bytes) -> Json:
    try:
        value = codec.loads(content)
    except ValueError as error:
        raise broken(path, f"it is not valid JSON ({error}); correct the file") from None
    if not isinstance(value, dict):
        raise broken(path, "it must hold one JSON object; correct the file")
    return value


def read_or_empty(path: str, limit: int = MAX_SIZE) -> Json:
    """For amq's own records, of which a missing or damaged one is as good as none."""
    try:
        return read_object(path, limit)
    except (FileNotFoundError, AmqError):
        return {}


def folded(value: Json, path: str) -> Json:
    """Keys in lower case, because Go reads them in any case; null counts as absent."""
    result: Json = {}
    for key, item in value.items():
        if item is not None and result.setdefault(key.lower(), item) != item:
            raise broken(path, f'"{key.lower()}" appears twice in different letter case; keep one')
    return result


def absolute(path: str, start: str) -> str:
    """A clean absolute path. A leading `~` means home; symlinks stay as they are; letter case is the disk's.

    `start` is "" for a current directory that has been deleted, which only a relative path minds.
    """
    if path == "~" or path.startswith("~/"):
        path = os.path.expanduser(path)
    if not (start or path.startswith("/")):
        raise AmqError("the current directory no longer exists; change to one that does")
    path = os.path.normpath(os.path.join(start, path))
    return disk_spelling(path[1:] if path.startswith("//") else path)


def ancestors(path: str) -> list[str]:
    """`path` and each directory above it."""
    upward = [path]
    while path != "/":
        path = path.rpartition("/")[0] or "/"
        upward.append(path)
    return upward


def same_dir(one: str, other: str) -> bool:
    try:
        return one == other or os.path.samefile(one, other)
    except OSError:
        return False


def disk_spelling(path: str) -> str:
    """A clean absolute path, with each name in the letter case that it has on a disk that ignores case.

    Paths are compared and hashed as text, and `realpath` leaves their case as it was typed.
    """
    parent, _, name = path.rpartition("/")
    if not name or "\0" in path:
        return path
    if name.swapcase() != name and os.access(path, os.F_OK):
        if not os.access(f"{parent}/{name.swapcase()}", os.F_OK):
            return path  # This disk heeds case.
        if sys.platform == "darwin" and _is_in_current_path(path):
            return path
        name = _listed_name(parent or "/", name)
    return f"{disk_spelling(parent)}/{name}"


def _is_in_current_path(path: str) -> bool:
    """macOS gives the current directory in the disk's spelling, which saves listing the folders above it."""
    try:
        return f"{os.getcwd()}/".startswith(f"{path}/")
    except FileNotFoundError:
        return False


def _listed_name(directory: str, name: str) -> str:
    try:
        names = os.listdir(directory)
    except OSError:  # A folder that may be entered but not read.
        return name
    return name if name in names else next((other for other in names if other.casefold() == name.casefold()), name)


def roster(root: str) -> list[str] | None:
    """The handles in a root's own config, or None if it has no config."""
    path = f"{root}/meta/config.json"
    try:
        agents = folded(read_object(path, follow=True), path).get("agents", [])
    except FileNotFoundError:
        return None
    if not isinstance(agents, list) or not all(isinstance(name, str) for name in agents):
        raise broken(path, '"agents" must be a list of handles; correct the file')
    names = [name.strip() for name in agents]
    for name in names:
        if not text.is_name(name):
            raise broken(path, f'"{name}" in "agents" is not a handle; use only a-z, 0-9, _ and -')
    return names


class Amqrc:
    """A `.amqrc`, with its paths made absolute. `root` is "" if the file names none."""

    def __init__(self, path: str, *, home: str = "", source: str = "") -> None:
        """`home` marks the user's own file, which names no project unless it says so.

        `source` is a copy to read instead, if the file itself is gone.
        """
        self.path = path
        self.source = source or path
        _check_trust(self.source)
        self.content = _read(self.source)
        self.copy_path = ""  # Where a copy is yet to be kept.
        # What a tracked file may not say until the person agrees: by the peer's name, or under None the root.
        self.withheld: dict[str | None, NotTrusted] = {}
        values = folded(_parse(self.source, self.content), path)
        directory = home or os.path.dirname(path)
        root, project, peers = values.get("root", ""), values.get("project", ""), values.get("peers", {})
        if not (isinstance(root, str) and isinstance(project, str)) or "\0" in root:
            raise broken(path, '"root" and "project" must be strings; correct the file')
        if not isinstance(peers, dict) or not all(isinstance(p, str) and "\0" not in p for p in peers.values()):
            raise broken(path, '"peers" must map project names to paths; correct the file')
        self.root = _named(root, directory) if root.strip() else ""
        self.project: str = project.strip() or ("" if home else os.path.basename(directory))
        self.hosts: object = values.get("hosts")  # Checked by those who use it.
        self.peers: dict[str, str] = {name: _named(p, directory) for name, p in peers.items()}


def _named(path: str, directory: str) -> str:
    # The file is UTF-8, so it means the same directory in every locale.
    return absolute(os.fsdecode(path.strip().encode()), directory)


def _check_trust(path: str) -> None:
    # This file decides where mail goes, so nobody else may be able to change it.
    info = os.lstat(path)
    if not stat.S_ISREG(info.st_mode):
        raise broken(path, "it is a symlink or not a regular file; put a real file in its place")
    if info.st_uid != os.geteuid():
        take_over = text.command("chown", str(os.geteuid()), path)
        raise broken(path, f"another user owns it; run amq as that user or, if it should be yours, run `{take_over}`")
    if info.st_mode & 0o022:
        raise broken(path, f"others may write to it; run `{text.command('chmod', 'go-w', path)}`")
