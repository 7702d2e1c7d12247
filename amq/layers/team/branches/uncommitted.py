"""What a checkout has that is not committed. Looking takes no lock, and runs no program that the checkout names."""

from __future__ import annotations

import hashlib
import os
import re
import time
from pathlib import Path

from amq import layer
from amq.layers.team import paths, worktrees

_SUBMODULE = b"160000 "
_SUBMODULE_IN_INDEX = (0o160000).to_bytes(4)
# With `dirty`, Git compares a submodule's commit, but starts no Git inside it, which would obey its config.
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--untracked-files=all", "--ignore-submodules=dirty")
_EDITED = " M"
_LFS_POINTER = re.compile(rb"version \S+\noid sha256:([0-9a-f]{64})\nsize ([0-9]+)\n")
_LARGEST_POINTER = 1024


def _filtered(scratch: layer.ScratchRepository, names: list[str]) -> list[str]:
    """Those of the files that Git would pass through a program, such as LFS, to compare them."""
    programs = (name for name, value in scratch.config.items() if value and name.endswith((".clean", ".process")))
    drivers = {name.removeprefix("filter.").rpartition(".")[0] for name in programs if name.startswith("filter.")}
    if not (drivers and names):
        return []
    git = layer.Git(scratch.top, env=worktrees.NO_FETCHING)
    listed = git.names("check-attr", "-z", "--stdin", "filter", input=os.fsencode("\0".join(names) + "\0"))
    return [name for name, driver in zip(listed[::3], listed[2::3], strict=True) if driver in drivers]


def _untouched(scratch: layer.ScratchRepository, index: str, names: list[str]) -> set[str]:
    """Those of the files that have the size and times which the index has recorded.

    Git reads a file again if it is no older than the index. Without its filter, such a file would always seem edited.
    """
    if not names:
        return set()
    recorded = os.stat(index).st_mtime_ns
    tomorrow = time.time() + 86_400
    os.utime(index, (tomorrow, tomorrow))
    alike = set(names).difference(scratch.git().names("diff-files", "--name-only", "-z", "--ignore-submodules=dirty"))
    # Git compares whole seconds, and would miss an edit in the second of the checkout.
    return {name for name in alike if os.lstat(f"{scratch.top}/{name}").st_mtime_ns <= recorded}


def _is_as_in_lfs(git: layer.Git, checkout: str, name: str) -> bool:
    """Whether the index has an LFS pointer to the file's very content. That can be told without the filter."""
    path, entry = f"{checkout}/{name}", f":0:{name}"
    if os.path.islink(path) or not os.path.isfile(path) or int(git.line("cat-file", "-s", entry)) > _LARGEST_POINTER:
        return False
    pointer = _LFS_POINTER.fullmatch(git.output("cat-file", "blob", entry))
    if not pointer or int(pointer[2]) != os.path.getsize(path):
        return False
    if git.line("diff-files", "--summary", "--", f":(literal){name}"):  # Its mode has changed.
        return False
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest() == pointer[1].decode()


def _submodules(git: layer.Git, scratch: layer.ScratchRepository) -> list[str]:
    # Listing a large index is slow. It stores each mode as four bytes (gitformat-index(5)), so look for those first.
    if not any(_SUBMODULE_IN_INDEX in file.read_bytes() for file in Path(scratch.path).glob("*index*")):
        return []
    listed = git.output("ls-files", "-z", "--stage")
    return [os.fsdecode(entry.partition(b"\t")[2]) for entry in listed.split(b"\0") if entry.startswith(_SUBMODULE)]


def _is_the_projects(submodule: str, common: str) -> bool:
    """A link, or a `.git` file, could lead to any repository on this machine."""
    if os.path.islink(submodule) or os.path.islink(f"{submodule}/.git"):
        return False
    git_dir = worktrees.git_dir_of(submodule)
    return paths.is_within(git_dir, common) if git_dir else os.path.isfile(f"{submodule}/.git/HEAD")


def _read(checkout: str, common: str, folder: str) -> list[str]:
    head = layer.Git(checkout).line("rev-parse", "--quiet", "--verify", "HEAD", allow=(1,))
    scratch = layer.ScratchRepository(checkout, folder, head=head)
    index = scratch.copy_index()
    git = scratch.git(settings=["core.untrackedCache=false"])
    entries = git.names(*_STATUS)
    edited = [entry[3:] for entry in entries if entry.startswith(_EDITED)]
    filtered = _filtered(scratch, edited)
    unchanged = _untouched(scratch, index, filtered)
    unchanged |= {name for name in filtered if name not in unchanged and _is_as_in_lfs(git, checkout, name)}
    names = {entry[3:] for entry in entries} - unchanged
    for name in _submodules(git, scratch):
        if _is_the_projects(f"{checkout}/{name}", common):
            names.update(f"{name}/{inner}" for inner in _read(f"{checkout}/{name}", common, folder))
        elif os.path.lexists(f"{checkout}/{name}/.git"):
            names.add(f"{name}/")
    return sorted(names)


def paths_in(checkout: str, common: str) -> list[str]:
    """The staged, edited and untracked files, from the top of a checkout of the repository `common`.

    Those in submodules count too. Any other repository is not looked into, and is listed as `FOLDER/`. A file with a
    filter other than LFS counts as soon as it has been touched. Raises AmqError if they cannot be read.
    """
    with layer.scratch_folder() as folder:
        return _read(checkout, common, folder)
