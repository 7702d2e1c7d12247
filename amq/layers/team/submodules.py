"""Check out a worktree's submodules, from the main checkout's copies where it has them."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence

from amq import layer
from amq.layers.team import paths, programs, worktrees

MODE = "160000"  # Of a submodule, in a tree or an index.
TIMEOUT = 15 * 60.0  # For one download.
_KEPT = "refs/amq/landed"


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


def _download(directory: str, words: Sequence[str], settings: Sequence[str] = ()) -> None:
    """Run a Git that may wait for a server. It has no terminal and a time limit, and runs no hook."""
    argv = ["env", "GIT_TERMINAL_PROMPT=0", "git"]
    for setting in ("core.hooksPath=/dev/null", "core.fsmonitor=", *settings):
        argv += ["-c", setting]
    if failure := programs.run([*argv, *words], directory, TIMEOUT):
        raise layer.GitError(f"Git {failure.in_one_line()}")


def _move(own: str, original: str, commit: str) -> None:
    """Not by `git submodule update`, which would overwrite ignored files."""
    git = layer.Git(own)
    if not _has(own, commit):
        words = ["fetch", "--quiet", "--no-recurse-submodules"]
        if _has(original, commit):
            git.output(*words, _repository_at(original), commit)
        else:
            _download(own, [*words, "origin", commit])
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
    words += ["--", f":(literal){path}"]
    if not is_at_hand:
        _download(checkout, words, settings)
        return
    layer.Git(checkout, settings=settings).output(*words)
    if url := layer.Git(original).line("config", "remote.origin.url", allow=(1,)):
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


def unpushed(checkout: str, commits: Mapping[str, str]) -> dict[str, str]:
    """Those of these submodules' commits, by path, that were made in this worktree. Nested ones are added."""
    own: dict[str, str] = {}
    for path, commit in commits.items():
        if not (is_checked_out_by_git(checkout, path) and _has(f"{checkout}/{path}", commit)):
            continue
        git = layer.Git(f"{checkout}/{path}")
        if git.line("rev-list", "--max-count=1", commit, "--not", "--remotes", "--tags", "--"):
            entries = (entry.partition("\t") for entry in git.names("ls-tree", "-r", "-z", commit))
            nested = {f"{path}/{name}": facts.split()[2] for facts, _, name in entries if facts.startswith(MODE)}
            own |= {path: commit} | unpushed(checkout, nested)
    return own


def copy_commit(checkout: str, main: str, path: str, commit: str) -> bool:
    """Give the main checkout's submodule a commit of the worktree's. False if it is not checked out there."""
    if not _repository_at(f"{main}/{path}"):
        return False
    if not _has(f"{main}/{path}", commit):
        flags = ("--quiet", "--no-tags", "--no-recurse-submodules", "--no-write-fetch-head")
        source = _repository_at(f"{checkout}/{path}")
        layer.Git(f"{main}/{path}").output("fetch", *flags, source, f"{commit}:{_KEPT}/{commit[:12]}")
    return True
