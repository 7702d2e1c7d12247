"""Check out a worktree's submodules, from the main checkout's copies where it has them."""

from __future__ import annotations

import os
from collections.abc import Iterator

from amq import layer
from amq.layers.team import paths, worktrees

MODE = "160000"  # Of a submodule, in a tree or an index.
_NO_QUESTIONS = {"GIT_TERMINAL_PROMPT": "0"}


def recorded(checkout: str) -> dict[str, str]:
    """The commit that the index has for each submodule, by its path."""
    entries = (entry.partition("\t") for entry in layer.Git(checkout).names("ls-files", "-z", "--stage"))
    return {path: facts.split()[1] for facts, _, path in entries if facts.startswith(MODE)}


def _declared(checkout: str) -> dict[str, str]:
    """Each submodule's name, by its path. Those that ask to be left empty are not among them."""
    if not os.path.isfile(f"{checkout}/.gitmodules"):
        return {}
    entries = layer.Git(checkout).names("config", "-z", "--file", ".gitmodules", "--list")
    settings = {key: value for key, _, value in (entry.partition("\n") for entry in entries)}
    names = [key.removeprefix("submodule.").removesuffix(".path") for key in settings if key.endswith(".path")]
    return {
        settings.get(f"submodule.{name}.path", ""): name
        for name in names
        if settings.get(f"submodule.{name}.update") != "none"
    }


def _repository_at(path: str) -> str:
    """The Git directory of a submodule that is checked out, or ""."""
    return f"{path}/.git" if os.path.isdir(f"{path}/.git") else worktrees.git_dir_of(path)


def is_checked_out_by_git(checkout: str, path: str) -> bool:
    """Whether its repository is where Git keeps submodules. Any other is one whose settings an agent can write."""
    git_dir = worktrees.git_dir_of(f"{checkout}/{path}")
    return bool(git_dir) and paths.is_within(git_dir, worktrees.common_dir(checkout))


def repositories(checkout: str) -> Iterator[str]:
    """The Git directories of the person's submodules, at any depth."""
    for path in recorded(checkout):
        if git_dir := _repository_at(f"{checkout}/{path}"):
            yield git_dir
            yield from repositories(f"{checkout}/{path}")


def empty(checkout: str) -> list[str]:
    """The paths of those that should be checked out, and are not."""
    names = _declared(checkout)
    return [
        path
        for path in (recorded(checkout) if names else ())
        if path in names and not _repository_at(f"{checkout}/{path}")
    ]


def _has(checkout: str, commit: str) -> bool:
    return bool(_repository_at(checkout)) and not layer.Git(checkout).attempt("cat-file", "-e", commit).returncode


def _move(own: str, original: str, commit: str) -> None:
    """Not by `git submodule update`, which would overwrite ignored files."""
    git = layer.Git(own, env=_NO_QUESTIONS)
    if not _has(own, commit):
        source = _repository_at(original) if _has(original, commit) else "origin"
        git.output("fetch", "--quiet", "--no-recurse-submodules", source, commit)
    git.output("checkout", "--quiet", "--no-overwrite-ignore", "--no-recurse-submodules", "--detach", commit)


def _clone(main: str, checkout: str, path: str, name: str, commit: str) -> None:
    own, original = f"{checkout}/{path}", f"{main}/{path}"
    is_at_hand = _has(original, commit)
    # Set for this command alone, since the repository's settings are the main checkout's too.
    settings = [f"submodule.{name}.active=true"]
    if is_at_hand:
        settings += [f"submodule.{name}.url={_repository_at(original)}", "protocol.file.allow=always"]
    words = ["submodule", "--quiet", "update", "--checkout"]
    if not is_at_hand and _has_same_list(main, checkout):
        words.append("--init")  # It stores the URL, which must not be one that only a branch has chosen.
    layer.Git(checkout, env=_NO_QUESTIONS, settings=settings).output(*words, "--", f":(literal){path}")
    if is_at_hand and (url := layer.Git(original).line("config", "remote.origin.url", allow=(1,))):
        layer.Git(own).output("config", "remote.origin.url", url)


def _has_same_list(main: str, checkout: str) -> bool:
    return layer.read_file(f"{main}/.gitmodules", 1 << 20) == layer.read_file(f"{checkout}/.gitmodules", 1 << 20)


def fill(main: str, checkout: str, *, also_filled: bool = False) -> Iterator[str]:
    """Check out the empty ones, at any depth. With `also_filled`, the others go to their recorded commits too.

    Gives a line for each that fails.
    """
    names = _declared(checkout)
    commits = recorded(checkout) if names else {}
    for path in (path for path in names if path in commits):
        own = f"{checkout}/{path}"
        if _repository_at(own) and not is_checked_out_by_git(checkout, path):
            continue
        try:
            if not _repository_at(own):
                _clone(main, checkout, path, names[path], commits[path])
            elif also_filled:
                _move(own, f"{main}/{path}", commits[path])
            yield from fill(f"{main}/{path}", own, also_filled=also_filled)
        except layer.GitError as error:
            step = "run `git submodule update --init --recursive` there"
            yield f"the submodule {path} is not checked out ({error.said or error}); {step}"
