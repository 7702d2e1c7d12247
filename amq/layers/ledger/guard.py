"""A Git pre-commit check that refuses staged files which someone else has claimed."""

from __future__ import annotations

import os
import re
import shlex
import subprocess

import amq
from amq import layer
from amq.layers.ledger import claims, reports
from amq.layers.ledger.rules import Json
from amq.layers.ledger.store import Store

_MARK = b" # amq claim guard\n"
_SHELL = re.compile(rb"#!\S*/(env )?(ba|da|z)?sh\b[^\n\r]*\n")
_NEW = b"#!/bin/sh\n"
_THEN_THEIRS = b'[ ! -x "$0.before-amq" ] || exec "$0.before-amq" "$@"' + _MARK


def _git(*words: str) -> str:
    try:
        return os.fsdecode(subprocess.run(["git", *words], capture_output=True, check=True).stdout)
    except (OSError, subprocess.CalledProcessError):
        raise amq.AmqError("this is not a Git checkout, or git is missing; run it inside your project") from None


def _hook() -> str:
    return os.path.abspath(_git("rev-parse", "--git-path", "hooks/pre-commit").removesuffix("\n"))


def _script(path: str) -> bytes:
    """The hook, if it is a shell script of its own, which a line can be added to."""
    data = b"" if os.path.islink(path) else layer.read_file(path, 1 << 30) or b""
    return data if _SHELL.match(data) and os.access(path, os.X_OK) else b""


def install(program: str) -> Json:
    """A shell hook gains one line, since some go by their own name. Any other is set aside and run afterwards."""
    path = _hook()
    script, mode = _script(path), 0o755
    if script:
        mode = os.stat(path).st_mode & 0o777
    elif os.path.lexists(path):
        if os.path.lexists(f"{path}.before-amq"):
            raise amq.AmqError(f"both {path} and {path}.before-amq exist; merge them or remove one, and run this again")
        os.rename(path, f"{path}.before-amq")
    amq_, warnings = shlex.quote(program), []
    present = f"[ -x {amq_} ]"
    if (folder := _git("config", "--type=path", "--default=", "core.hooksPath").strip()) and not os.path.isabs(folder):
        # Such a hook is often tracked, so it must hold on other machines.
        amq_, present = "amq", "command -v amq >/dev/null"
        problem = (
            f"core.hooksPath is relative ({folder}), so the guard is in this worktree only, and runs only if amq is on "
            "PATH; commit the hook, or install the guard in each worktree"
        )
        warnings.append({"code": "relative_hooks_path", "message": problem})
    ours = os.fsencode(f"if {present}; then {amq_} claim guard run || exit 1; fi") + _MARK
    first, *rest = _without_ours(script or _NEW).splitlines(keepends=True)
    if os.path.lexists(f"{path}.before-amq"):
        rest.append(_THEN_THEIRS)
    new = b"".join([first, ours, *rest])
    if new != script:
        layer.write_file(path, new, mode)
    return {"hook": path, "changed": new != script, "warnings": warnings}


def _without_ours(script: bytes) -> bytes:
    return b"".join(line for line in script.splitlines(keepends=True) if not line.endswith(_MARK))


def remove() -> Json:
    path = _hook()
    script = _script(path)
    if (rest := _without_ours(script)) == script:
        return {"hook": path, "changed": False}
    if rest != _NEW:
        layer.write_file(path, rest, os.stat(path).st_mode & 0o777)
    elif os.path.lexists(f"{path}.before-amq"):
        os.rename(f"{path}.before-amq", path)
    else:
        layer.remove_file(path)
    return {"hook": path, "changed": True}


def check_staged(store: Store) -> Json:
    top = _git("rev-parse", "--show-toplevel").removesuffix("\n")
    staged = _git("-C", top, "diff", "--cached", "--name-only", "--no-renames", "-z").split("\0")[:-1]
    return claims.check(store, reports.resources(store, [f"{top}/{name}" for name in staged]))
