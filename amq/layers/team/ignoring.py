"""Have Git ignore amq's copies of the hosts' settings in an agent's worktree.

The agent would commit them, and they would block a merge or a removal. Git has no list for one worktree alone:
`core.excludesFile` would displace the user's own, and `info/exclude` holds in the main checkout too. So a copy is
named in a `.gitignore` beside it, which also names itself, and only where that name is taken in `info/exclude`.
"""

from __future__ import annotations

import filecmp
import os
import re
from collections.abc import Collection, Sequence

from amq import layer
from amq.layers.team import paths, worktrees
from amq.layers.team.worktrees import FOLDER, Worktree

_HEADING = b"# amq's copies of settings, in this worktree. To commit this file, take these lines out.\n/.gitignore\n"
_FROZEN_LIST = r"/\.amq/worktrees/\.ignored\.config$"
_LONGEST_LIST = 16 << 20


def _pattern(name: str) -> bytes:
    return os.fsencode("/" + re.sub(r"([*?[\\])", r"\\\1", name))


def _add(path: str, names: Sequence[str]) -> None:
    old = layer.read_file(path, _LONGEST_LIST) or b""
    if lacking := [pattern for pattern in map(_pattern, names) if pattern not in old.splitlines()]:
        separator = b"\n" if old and not old.endswith(b"\n") else b""
        layer.write_file(path, old + separator + b"\n".join(lacking) + b"\n", 0o644)


def _add_for_all_worktrees(project: str, name: str) -> None:
    _add(os.path.realpath(f"{worktrees.common_dir(project)}/info/exclude"), [name])


def _untracked(checkout: str, names: Collection[str]) -> list[str]:
    """Those of these files that `git add -A` would add."""
    pathspecs = [f":(literal){name}" for name in names]
    return layer.Git(checkout).names("ls-files", "-z", "--others", "--exclude-standard", "--", *pathspecs)


def _has_own_list(folder: str) -> bool:
    """Whether the folder's `.gitignore` is amq's. One is made if there is none."""
    path = f"{folder}/.gitignore"
    if layer.Git(folder).output("ls-files", "--", ".gitignore") or os.path.islink(path):
        return False
    if (content := layer.read_file(path, _LONGEST_LIST)) is not None:
        return content.startswith(_HEADING)
    layer.write_file(path, _HEADING, 0o644)
    # A host has Git ignore what it generates only if the folder has no .gitignore yet.
    _add(path, [name for host in layer.hosts() for name in host.generated_files.get(os.path.basename(folder), ())])
    return True


def hide_folder(project: str) -> None:
    """From the main checkout. The folder has a `.gitignore` too, but `git clean -x` deletes that."""
    _add_for_all_worktrees(project, f"{worktrees.prefix_of(project)}{FOLDER}/")


def remove_empty_folder(project: str) -> None:
    """Once the last worktree has gone, so do their folder and its line in `info/exclude`."""
    folder = f"{project}/{FOLDER}"
    if os.path.islink(folder) or not os.path.isdir(folder) or set(os.listdir(folder)) - {".gitignore"}:
        return
    layer.remove_file(f"{folder}/.gitignore")
    os.rmdir(folder)
    path = os.path.realpath(f"{worktrees.common_dir(project)}/info/exclude")
    own = _pattern(f"{worktrees.prefix_of(project)}{FOLDER}/")
    lines = (layer.read_file(path, _LONGEST_LIST) or b"").splitlines(keepends=True)
    layer.write_file(path, b"".join(line for line in lines if line.rstrip() != own), 0o644)


def forget_copies(tree: Worktree, files: Collection[str]) -> None:
    """After these files have gone, delete amq's `.gitignore` from each folder that has nothing else."""
    for folder in sorted({os.path.dirname(file) for file in files}, reverse=True):  # The inner ones first.
        is_spent = os.path.isdir(folder) and os.listdir(folder) == [".gitignore"] and paths.is_within(folder, tree.path)
        if is_spent and (layer.read_file(f"{folder}/.gitignore", _LONGEST_LIST) or b"").startswith(_HEADING):
            layer.remove_file(f"{folder}/.gitignore")
            os.removedirs(folder)


def hide_copies(tree: Worktree, files: Collection[str]) -> list[str]:
    """`files` are absolute paths in the worktree. Returns what the person should know."""
    top = worktrees.top_of(tree.project)
    worktree = os.path.realpath(tree.path)
    names = [name for file in files if not (name := os.path.relpath(file, worktree)).startswith("../")]
    if not names:
        return []
    notes = []
    for name in _untracked(worktree, names):
        folder, base_name = os.path.split(copy := f"{worktree}/{name}")
        if _has_own_list(folder):
            _add(f"{folder}/.gitignore", [base_name])
        elif not _untracked(top, [name]):
            _add_for_all_worktrees(tree.project, name)
        elif filecmp.cmp(copy, f"{top}/{name}", shallow=False):  # The original has nothing of the person's.
            _add_for_all_worktrees(tree.project, name)
            notes.append(f"Git ignores {name} from here on, so that no agent commits it; `git add -f {name}` adds it")
        else:
            notes.append(f"an agent could commit amq's {name} in {tree.path}; commit yours, or have Git ignore it")
    return notes


def frozen_lists(project: str) -> list[str]:
    """The settings by which amq 1.1.0 gave the worktrees a copy of the user's ignore list, in place of the list."""
    if not os.path.isdir(f"{project}/{FOLDER}"):
        return []
    words = ["config", "--local", "-z", "--name-only", "--get-regexp", r"^includeif\.onbranch:amq/", _FROZEN_LIST]
    return sorted(set(layer.Git(project).names(*words, allow=(1, 128))))  # There is none, or no repository.


def remove_frozen_lists(project: str, names: Collection[str]) -> list[str]:
    """Those of the hosts' files, by `names`, that the lists hid stay hidden. Returns as `hide_copies` does."""
    if not (settings := frozen_lists(project)):
        return []
    trees = [tree for tree in worktrees.present(project) if tree.is_sound()]
    were_hidden = {}
    for tree in trees:
        place = os.path.realpath(tree.place_of("."))
        shown = _untracked(place, names) if os.path.isdir(place) else names
        were_hidden[tree] = [f"{place}/{name}" for name in names if name not in shown]
    for setting in settings:
        layer.Git(project).output("config", "--local", "--unset-all", setting, _FROZEN_LIST)
    if not os.path.islink(f"{project}/{FOLDER}"):
        layer.remove_file(f"{project}/{FOLDER}/.ignored")
        layer.remove_file(f"{project}/{FOLDER}/.ignored.config")
    return [note for tree, files in were_hidden.items() for note in hide_copies(tree, files)]
