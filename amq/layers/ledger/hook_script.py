"""Put the guard's line into a Git hook and take it out again. The hook that was there runs as before."""

from __future__ import annotations

import os
import re

import amq
from amq import layer

_MARK = b" # amq claim guard\n"
# It names no path, since hooks are often tracked. In a clone where nobody installed it, it is silent without amq.
_GUARD = (
    b'(mine=$(git config --local amq.guard); amq=$mine; [ -x "$amq" ] || amq=$(command -v amq); '
    b'if [ -n "$amq" ]; then "$amq" claim guard run; '
    b'elif [ -n "$mine" ]; then echo "amq refused this commit: $mine is gone, so claims cannot be checked. '
    b'Put amq on PATH, or commit unchecked with --no-verify." >&2; false; fi) || exit 1'
) + _MARK
_THEN_THEIRS = (
    b'theirs="$(CDPATH= cd -P "$(dirname "$0")" && pwd).before-amq/pre-commit"; '
    b'[ ! -x "$theirs" ] || exec "$theirs" "$@"'
) + _MARK
_SHELL = re.compile(rb"#!\S*/(env )?(ba|da|z)?sh\b[^\n\r]*\n")
_NEW = b"#!/bin/sh\n"


def content(path: str) -> bytes:
    if not os.path.isfile(path):
        return b""
    return layer.read_file(os.path.realpath(path), 1 << 30) or b""


def has_our_line(path: str) -> bool:
    return not os.path.islink(path) and _MARK in content(path)


def is_outdated(path: str) -> bool:
    """Whether it has the line of an earlier amq, which lets a commit through once that amq is gone."""
    return has_our_line(path) and _GUARD not in content(path)


def _without_ours(script: bytes) -> bytes:
    return b"".join(line for line in script.splitlines(keepends=True) if not line.endswith(_MARK))


def _aside(hook: str) -> str:
    """Hooks go by their own name and find files from their own place, so both stay the same in a folder next door."""
    return f"{os.path.realpath(os.path.dirname(hook))}.before-amq/pre-commit"


def folders_written(hook: str) -> list[str]:
    return [os.path.dirname(hook), os.path.dirname(_aside(hook))]


def _aside_by_1_0(hook: str) -> str:
    return f"{os.path.dirname(hook)}/pre-commit.before-amq"


def _set_aside(theirs: str) -> None:
    aside = _aside(theirs)
    if os.path.lexists(aside):
        raise amq.AmqError(f"both {theirs} and {aside} exist; merge them or remove one, and run this again")
    os.makedirs(os.path.dirname(aside), exist_ok=True)
    os.rename(theirs, aside)


def _link_neighbours(hook: str) -> None:
    folder, next_door = os.path.realpath(os.path.dirname(hook)), os.path.dirname(_aside(hook))
    for name in os.listdir(folder):
        if not name.endswith(".sample") and not os.path.lexists(f"{next_door}/{name}"):
            os.symlink(f"../{os.path.basename(folder)}/{name}", f"{next_door}/{name}")


def _put_back(hook: str) -> bool:
    for aside in (_aside_by_1_0(hook), _aside(hook)):
        if os.path.lexists(aside):
            os.rename(aside, hook)
            break
    else:
        return False
    if os.path.isdir(next_door := os.path.dirname(_aside(hook))):
        for link in filter(os.path.islink, (f"{next_door}/{name}" for name in os.listdir(next_door))):
            os.unlink(link)
        if not os.listdir(next_door):
            os.rmdir(next_door)
    return True


def add(path: str, *, run_by_sh: bool = False) -> bool:
    """A shell script gains one line. Any other hook is set aside and run afterwards. True if anything changed.

    A hook that is `run_by_sh` needs no first line and no mode.
    """
    old = content(path)
    is_script = (run_by_sh or (_SHELL.match(old) and os.access(path, os.X_OK))) and not os.path.islink(path)
    if old and is_script:
        theirs, mode = _without_ours(old), os.stat(path).st_mode & 0o777
    else:
        theirs, mode = _NEW, 0o755
        if os.path.lexists(path) and not (has_our_line(path) and _without_ours(old) == _NEW):
            _set_aside(path)
    if theirs == _NEW and os.path.lexists(_aside_by_1_0(path)):
        _set_aside(_aside_by_1_0(path))
    calls_theirs = theirs == _NEW and os.path.lexists(_aside(path))
    first = theirs[: theirs.find(b"\n") + 1] if theirs.startswith(b"#!") else b""
    new = first + _GUARD + theirs[len(first) :] + (_THEN_THEIRS if calls_theirs else b"")
    changed = new != old or not is_script
    if changed:
        layer.write_file(path, new, mode)
    if calls_theirs:
        _link_neighbours(path)
    return changed


def renew(path: str) -> None:
    """Replace the guard's line, and leave all else as it is."""
    lines = content(path).splitlines(keepends=True)
    new = [_GUARD if line.endswith(_MARK) and b"claim guard run" in line else line for line in lines]
    layer.write_file(path, b"".join(new), os.stat(path).st_mode & 0o777)


def remove(path: str) -> bool:
    if not has_our_line(path):
        return False
    if (theirs := _without_ours(content(path))) != _NEW:
        layer.write_file(path, theirs, os.stat(path).st_mode & 0o777)
    elif not _put_back(path):
        layer.remove_file(path)
    return True
