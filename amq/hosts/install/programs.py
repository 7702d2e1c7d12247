"""The words that start amq, and whether they will still do so in another terminal, tomorrow."""

from __future__ import annotations

import functools
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence

from amq.queue import config
from amq.queue.context import VARIABLES, user_dir

_PATIENCE = 60


def this() -> list[str]:
    """Plain `amq` if that means this one in any terminal, so that the settings hold on other machines too."""
    if os.path.basename(sys.argv[0]) != "amq":
        return [sys.executable, "-P", "-m", "amq"]  # Without -P, a project's own `amq.py` would run instead.
    on_path = shutil.which("amq") or ""
    activated = [os.environ.get(name, "") for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    is_on_path_for_now = any(
        config.same_dir(f"{prefix}/bin", os.path.dirname(on_path)) for prefix in activated if prefix
    )
    return (
        ["amq"] if config.same_dir(on_path, sys.argv[0]) and not is_on_path_for_now else [os.path.abspath(sys.argv[0])]
    )


def is_path_to(one: Sequence[str], other: Sequence[str]) -> bool:
    """Whether the first names, by its path, the program that the second is."""
    if list(one) == list(other):
        return True
    # Every environment's `python` is a link to the same file.
    is_alone = len(one) == len(other) == 1
    return is_alone and os.path.isabs(one[0]) and config.same_dir(one[0], shutil.which(other[0]) or "")


def in_a_cache(program: Sequence[str]) -> str:
    """A warning if the program lies where `uvx` or `pipx run` keep theirs; otherwise ""."""
    if not (path := shutil.which(program[0])):
        return ""
    caches = (os.path.dirname(user_dir("cache")), os.path.expanduser("~/.cache"), os.environ.get("UV_CACHE_DIR"))
    # Not the program's own environment: uv marks each of those as a cache, to keep it out of backups.
    for directory in config.ancestors(os.path.realpath(path) if len(program) == 1 else os.path.abspath(path))[3:]:
        if directory in caches or os.path.exists(f"{directory}/CACHEDIR.TAG"):
            step = "install amq for good, as with `uv tool install`, and run `amq install` again"
            return f"{path} lies in a cache, so it is gone once that is cleaned; {step}"
    return ""


def _lacks_its_interpreter(path: str) -> bool:
    with open(path, "rb") as file:
        first = file.readline(4096)
    return first.startswith(b"#!/") and not os.path.exists(first[2:].split()[0])


@functools.cache
def _failure(*program: str) -> str:
    """Start its MCP server in an empty directory, with nothing to serve."""
    with tempfile.TemporaryDirectory(prefix="amq-") as scratch:
        env = {name: value for name, value in os.environ.items() if name not in VARIABLES}
        env |= {"AM_ROOT": f"{scratch}/queue", "AM_ME": "doctor"}
        try:
            done = subprocess.run(
                [*program, "mcp"], input=b"", capture_output=True, cwd=scratch, env=env, timeout=_PATIENCE
            )
        except subprocess.TimeoutExpired:
            return f"it did not end within {_PATIENCE} seconds"
    said = done.stderr.decode(errors="replace").strip().rpartition("\n")[2][:300]
    return (said or f"it exits with {done.returncode}") if done.returncode else ""


def _path_of(program: Sequence[str], project: str) -> str | None:
    name = os.path.expanduser(program[0])
    return shutil.which(os.path.join(project, name) if "/" in name else name)


def _is_this_one(path: str) -> bool:
    return config.same_dir(path, sys.argv[0]) or path == sys.executable


def _is_users_own(path: str, program: Sequence[str], project: str) -> bool:
    return project not in config.ancestors(os.path.realpath(os.path.dirname(path))) and (
        len(program) == 1 or os.path.basename(path).startswith("python")
    )


def may_be_from_a_clone(program: Sequence[str], project: str) -> bool:
    """Whether running what a project's settings name could run the repository's own code."""
    path = _path_of(program, project)
    return path is not None and not (_is_this_one(path) or _is_users_own(path, program, project))


def problem(program: Sequence[str], project: str) -> str:
    """Why a host could not run it, or "". A program in the project may have come with a clone, so it is not run."""
    if not (path := _path_of(program, project)):
        return f"{program[0]} cannot be run"
    try:
        if _lacks_its_interpreter(path):
            return f"{program[0]} cannot be run, since its Python is gone"
        if (
            _is_users_own(path, program, project)
            and not _is_this_one(path)
            and (reason := _failure(path, *program[1:]))
        ):
            return f"{program[0]} cannot be run: {reason}"
    except OSError as error:
        return f"{program[0]} cannot be run: {error.strerror}"
    return in_a_cache([path, *program[1:]])
