"""Run Git so that neither a surrounding Git command nor the user's display settings change what amq sees."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from amq.base.errors import AmqError

TYPE_CHECKING = False
if TYPE_CHECKING:
    import subprocess

# Variables with which a partial clone cannot start a program to fetch an object that it lacks.
NO_FETCHING = {"GIT_ALLOW_PROTOCOL": "none"}
NO_SUCH_THING = (1, 128)  # The exit statuses by which a command says that a revision or a setting does not exist.
# Git gives these to its hooks. They would lead it to the hook's repository, whatever the directory.
_REPOSITORY_VARIABLES = (
    "GIT_ALTERNATE_OBJECT_DIRECTORIES",
    "GIT_COMMON_DIR",
    "GIT_DIR",
    "GIT_IMPLICIT_WORK_TREE",
    "GIT_INDEX_FILE",
    "GIT_OBJECT_DIRECTORY",
    "GIT_PREFIX",
    "GIT_WORK_TREE",
)
# These change how a path is matched, or how a diff is written.
_DISPLAY_VARIABLES = (
    "GIT_DIFF_OPTS",
    "GIT_EXTERNAL_DIFF",
    "GIT_GLOB_PATHSPECS",
    "GIT_ICASE_PATHSPECS",
    "GIT_LITERAL_PATHSPECS",
    "GIT_NOGLOB_PATHSPECS",
)
# Git's own defaults for the settings that hide files or reshape its output. A setting of one submodule
# (`submodule.NAME.ignore`) outranks `diff.ignoreSubmodules`, so callers also pass `--ignore-submodules=none`.
_DISPLAY_SETTINGS = (
    "color.ui=false",
    "core.quotePath=true",
    "diff.ignoreSubmodules=none",
    "diff.indentHeuristic=true",
    "diff.orderFile=/dev/null",
    "diff.relative=false",
    "diff.suppressBlankEmpty=false",
    "log.showSignature=false",
    "status.branch=false",
    "status.showUntrackedFiles=normal",
)


class GitError(AmqError):
    """Git could not be run, or it failed. `said` is the start of what it wrote on stderr, in English."""

    said = ""


class Git:
    """Git, run in one directory. Nothing is started until a method is called.

    `hooks` lets the repository's hooks run, and lets `core.hooksPath` be read. `in_hook` is for a caller that Git
    itself has started, and that must see the same index as the command in progress. `env` adds variables, and
    `settings` adds Git settings, each as `NAME=VALUE`.
    """

    # A squash commit does not name the commits that it stands for. Under these refs it may have a replacement that
    # does (see git-replace(1)). With these variables, Git takes it for a merge.
    SQUASH_REFS = "refs/amq/squashed/"
    SQUASHES_AS_MERGES: Mapping[str, str] = {"GIT_REPLACE_REF_BASE": SQUASH_REFS}

    def __init__(
        self,
        directory: str,
        *,
        hooks: bool = False,
        in_hook: bool = False,
        env: Mapping[str, str] | None = None,
        settings: Sequence[str] = (),
    ) -> None:
        self.directory = directory
        # The file-system monitor is a program that the repository names, and amq has no need of it.
        self._settings = [*_DISPLAY_SETTINGS, "core.fsmonitor=", *settings]
        if not hooks:
            self._settings.append("core.hooksPath=/dev/null")
        dropped = _DISPLAY_VARIABLES if in_hook else _DISPLAY_VARIABLES + _REPOSITORY_VARIABLES
        self._env = {name: value for name, value in os.environ.items() if name not in dropped}
        # English messages can be recognised. Without optional locks, looking never gets in the way of the user's Git.
        self._env |= {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0", **(env or {})}

    def attempt(self, *words: str, input: bytes = b"") -> subprocess.CompletedProcess[bytes]:
        """Run a command whose exit status the caller judges. Raises GitError only if Git cannot be started."""
        import subprocess

        argv = ["git", "-C", self.directory]
        for setting in self._settings:
            argv += ["-c", setting]
        try:
            return subprocess.run([*argv, *words], input=input, capture_output=True, env=self._env, check=False)
        except OSError as error:
            raise GitError(f"git cannot be run ({error.strerror}); install it, or put it on PATH") from None

    def output(self, *words: str, input: bytes = b"", allow: tuple[int, ...] = ()) -> bytes:
        """What a command prints. `allow` has the exit statuses by which it says "there is none", which give b""."""
        done = self.attempt(*words, input=input)
        if done.returncode in allow:
            return b""
        if done.returncode:
            said = " ".join(os.fsdecode(done.stderr).split())[:500]
            step = "run this inside your project" if "not a git repository" in said else "mend that, and try again"
            error = GitError(f"git says: {said}; {step}")
            error.said = said
            raise error
        return done.stdout

    def line(self, *words: str, allow: tuple[int, ...] = ()) -> str:
        """What a command prints, as text without its last newline."""
        return os.fsdecode(self.output(*words, allow=allow)).removesuffix("\n")

    def names(self, *words: str, input: bytes = b"", allow: tuple[int, ...] = ()) -> list[str]:
        """The items that a command prints when it is given `-z`."""
        return os.fsdecode(self.output(*words, input=input, allow=allow)).split("\0")[:-1]


def version() -> tuple[int, int]:
    """The first two numbers of the installed Git's version, such as (2, 39)."""
    major, minor = Git("/").line("version").split()[2].split(".")[:2]
    return int(major), int(minor)


def is_object_id(text: str) -> bool:
    """Whether this is the whole id of a commit or another object, in a repository of either hash."""
    return len(text) in (40, 64) and not text.strip("0123456789abcdef")


def require_version(least: tuple[int, int], purpose: str) -> None:
    """Raise a GitError, which names the `purpose`, if the installed Git is older than this."""
    if (installed := version()) < least:
        needed, has = (f"{major}.{minor}" for major, minor in (least, installed))
        raise GitError(f"{purpose} needs Git {needed} or later, and this is {has}; install a newer Git", "old_git")
