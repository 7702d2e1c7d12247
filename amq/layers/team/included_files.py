"""Copy the ignored files that the main checkout's `.worktreeinclude` lists into another worktree."""

from __future__ import annotations

import json
import os
import shutil
import tempfile
from collections.abc import Sequence

import amq
from amq import layer
from amq.layers.team import paths
from amq.layers.team.worktrees import FOLDER

LIST = ".worktreeinclude"
_LONGEST_LIST = 1 << 20
_MOST_NAMED = 5


def _patterns(main: str) -> bytes:
    """The list in UTF-8, which is all that Git reads. Empty if there is none."""
    path = f"{main}/{LIST}"
    if not paths.is_within(path, main):
        raise amq.AmqError(f"{LIST} is a symlink that leaves the project; put a real file in its place")
    data = layer.read_file(os.path.realpath(path), _LONGEST_LIST) or b""
    try:
        text = data.decode(json.detect_encoding(data), "surrogateescape")
    except UnicodeDecodeError:
        raise amq.AmqError(f"{LIST} is not in UTF-8; save it as that") from None
    return b"".join(line + b"\n" for line in text.encode(errors="surrogateescape").splitlines())


def _ignored(checkout: str, names: Sequence[str]) -> list[str]:
    # With ./ before it, a name that starts with a colon is still a name.
    asked = b"".join(os.fsencode(f"./{name}\0") for name in names)
    ignored = layer.Git(checkout).names("check-ignore", "--no-index", "-z", "--stdin", input=asked, allow=(1,))
    return [name.removeprefix("./") for name in ignored]


def listed(main: str, queue: str) -> list[str]:
    """The files that the list names and Git ignores, as paths from the top. The queue and worktrees are left out."""
    if not (patterns := _patterns(main)):
        return []
    with tempfile.NamedTemporaryFile() as file:
        file.write(patterns)
        file.flush()
        names = layer.Git(main).names("ls-files", "-z", "--others", "--ignored", f"--exclude-from={file.name}")
    folders = {os.path.dirname(name) for name in names}
    in_queue = {folder for folder in folders if paths.is_within(f"{main}/{folder}", queue)}
    names = [name for name in names if os.path.dirname(name) not in in_queue and f"/{FOLDER}/" not in f"/{name}"]
    return _ignored(main, names) if names else []


def _obstacle(main: str, checkout: str, name: str) -> str:
    """Why this file is not to be copied, or ""."""
    source, folder = f"{main}/{name}", os.path.dirname(f"{checkout}/{name}")
    if name.endswith("/"):
        return "it is a repository of its own"
    if os.path.realpath(folder) != folder:
        return "a symlink is in its way"
    if os.path.islink(source):
        target = os.path.normpath(os.path.join(os.path.dirname(name), os.readlink(source)))
        if target.split("/")[0] in ("", "..") or not paths.is_within(f"{checkout}/{target}", checkout):
            return "it is a symlink that would lead out of the worktree"
    return ""


def _make_folder(main: str, checkout: str, folder: str) -> None:
    """With the modes of the main checkout's, so that a private folder stays private."""
    if folder and not os.path.isdir(f"{checkout}/{folder}"):
        _make_folder(main, checkout, os.path.dirname(folder))
        os.mkdir(f"{checkout}/{folder}", 0o700)
        os.chmod(f"{checkout}/{folder}", os.stat(f"{main}/{folder}").st_mode | 0o700)


def copy(main: str, checkout: str, queue: str) -> list[str]:
    """Copy those that the checkout lacks. Returns a line for each reason for which some were left out."""
    checkout = os.path.realpath(checkout)
    lacking = [name for name in listed(main, queue) if not os.path.lexists(f"{checkout}/{name}")]
    if not lacking:
        return []
    obstacles = {name: _obstacle(main, checkout, name) for name in lacking}
    ignored = set(_ignored(checkout, [name for name in lacking if not obstacles[name]]))
    left_out: dict[str, list[str]] = {}
    # Each is written outside the worktree first, so that a crash leaves no half of a file there.
    with tempfile.TemporaryDirectory(prefix=".copying-", dir=os.path.dirname(checkout)) as staging:
        for name in lacking:
            reason = obstacles[name]
            if not reason and name not in ignored:
                reason = "Git would not ignore it there; commit the .gitignore that names it"
            if not reason:
                try:
                    _make_folder(main, checkout, os.path.dirname(name))
                    staged = shutil.copy2(f"{main}/{name}", f"{staging}/file", follow_symlinks=False)
                    os.rename(staged, f"{checkout}/{name}")
                except OSError as error:
                    layer.remove_file(f"{staging}/file")
                    reason = error.strerror or str(error)
            if reason:
                left_out.setdefault(reason, []).append(name)
    return [f"{paths.some_of(names, _MOST_NAMED)} of {LIST} not copied: {why}" for why, names in left_out.items()]
