"""Where a call is made from: its directory, its variables, and the `.amqrc` files that apply there."""

from __future__ import annotations

import os
import sys

from amq.base import fs
from amq.base.errors import NotThePerson, UsageError
from amq.queue import config, layout
from amq.queue.config import Amqrc, absolute, ancestors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, TypeVar

    from amq.base.address import Address
    from amq.base.codec import Json

    T = TypeVar("T")

PIN_VARIABLES = ("AM_ME", "AM_ROOT", "AM_BASE_ROOT", "AM_SESSION", "AM_ROOT_ID", "AM_BASE_ROOT_ID")
VARIABLES = (*PIN_VARIABLES, "AMQ_GLOBAL_ROOT")


def own_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: environment[name].strip() for name in VARIABLES if name in environment}


class Pause:
    """Something outside the queue keeps mail from waking an agent, until a person runs `amq` with the words `remedy`.

    `name` is the kind of that need in JSON. `cause` completes "the agent, which ...", and `detail` describes its state.
    """

    def __init__(self, name: str, cause: str, detail: str, remedy: tuple[str, ...]) -> None:
        self.name = name
        self.cause = cause
        self.detail = detail
        self.remedy = remedy


class Identity:
    """What only the agents' hosts know: whom a call works for, when neither its arguments nor AM_ME say, and whether
    mail wakes an agent.

    The queue cannot tell, so this one knows of no agent. An entry point gives its `Context` one that does.
    """

    def variables(self) -> dict[str, str]:
        """amq's variables, as the caller means them."""
        return own_variables()

    def is_in_a_host(self) -> bool:
        """Whether an agent's program runs this call."""
        return False

    def handle_in(self, base: str, directories: list[str]) -> str:
        """That agent's handle in the queue `base`, or "". `directories` lead from the caller's up to its checkout."""
        return ""

    def is_given_to(self, base: str, checkout: str, handle: str) -> bool:
        """Whether that agent of the queue `base`, and no other, has been set up to work in this checkout."""
        return False

    def sign_of_an_agent(self) -> str:
        """Why the call is taken for an agent's or a job's, or "" for the person's. Slower than `is_in_a_host`."""
        return "it comes from a program"

    def require_person(self, action: str, command: str) -> None:
        """Refuse an agent or a job. `action` completes "only the person can", and `command` is what they would run."""
        if sign := self.sign_of_an_agent():
            raise NotThePerson(
                f"only the person can {action}, and this call is taken for an agent's or a job's ({sign}); "
                f"ask them to run `{command}` in a terminal of their own"
            )

    def can_unblock(self, ctx: Context, base: str, agent: Address) -> bool:
        """For the person: whether an agent in the queue `base` shows a dialog that `amq unblock` can answer."""
        return False

    def pause_in(self, record: Json) -> Pause | None:
        """What keeps mail from waking the agent whose presence record this is, if anything does."""
        return None


NO_IDENTITY = Identity()


def user_dir(kind: str) -> str:
    """What platformdirs answers for "config" or "cache", without the cost of importing it."""
    chosen = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
    if not os.path.isabs(chosen):
        mac = {"config": "Library/Application Support", "cache": "Library/Caches"}
        chosen = os.path.expanduser("~/" + (mac[kind] if sys.platform == "darwin" else f".{kind}"))
    return os.path.join(chosen, "amq")


def current_directory() -> str:
    """The current directory, or "" if it has been deleted."""
    try:
        real = os.getcwd()
    except FileNotFoundError:
        return ""
    shown = os.environ.get("PWD", "")  # The shell's spelling, with symlinks unresolved.
    real = absolute(real, "/")
    if shown == real or not shown.startswith("/"):
        return real
    shown = absolute(shown, "/")
    return shown if absolute(os.path.realpath(shown), "/") == real else real


def _has(path: str) -> bool:
    """As `os.path.lexists`, but without the cost of an exception for each miss."""
    return os.access(path, os.F_OK, follow_symlinks=False)


def is_git_top(path: str) -> bool:
    """Whether it is the top of a checkout, or a bare repository."""
    if layout.is_checkout(path):
        return True
    refs = ("refs", "packed-refs", "reftable")
    return _has(f"{path}/HEAD") and os.path.isdir(f"{path}/objects") and any(_has(f"{path}/{r}") for r in refs)


class NoTracker:
    """What a caller remembers of a tree from one look to the next: nothing, unless it keeps a `ChangeTracker`."""

    def sessions(self, base: str) -> list[str]:
        return layout.sessions(base)

    def recall(self, root: str, key: str, work_out: Callable[[], T], *, lasting: bool = False) -> T:
        """What `work_out` says of a root. That may be kept while the root is unchanged or, if `lasting`, for good."""
        return work_out()

    def kept_while_asleep(self, root: str) -> dict[str, Any] | None:
        """Where to keep what holds of a long unchanged root until it is next checked. None for any other root."""
        return None


class Context:
    """Where a call is made from: directory and environment, and where its warnings go."""

    minds_roster = True  # Whether a handle that is off the roster is worth a warning or an error.
    shows_presence = True  # Whether sending shows that the sender is there.
    speaks_for_the_person = False  # Whether its mail as `user` may be the person's: a command's, or the page's.
    tracker = NoTracker()

    def __init__(
        self,
        warn: Callable[[str], None],
        cwd: str = "",
        env: dict[str, str] | None = None,
        identity: Identity = NO_IDENTITY,
    ) -> None:
        self.warn = warn
        self.identity = identity
        self.cwd = config.disk_spelling(cwd) or current_directory()
        self.home = absolute("~", "/")
        self.env = identity.variables() if env is None else env
        upward = ancestors(self.cwd) if self.cwd else []
        self.git_top = next(filter(is_git_top, upward), "")
        # The directories in which a queue is looked for: this one, and those above it up to the checkout's top.
        self.reach = upward[: upward.index(self.git_top) + 1] if self.git_top else upward
        self.own_reach = self.reach  # The caller's, also where a worktree's queue is looked for in the main checkout.
        self._files: dict[str, Amqrc] = {}

    def track(self, items: Iterable[T], label: str, total: int, weigh: Callable[[Any], int] = len) -> Iterable[T]:
        """Pass long work through, item by item. A front end may show its progress."""
        return items

    def at(self, cwd: str) -> Context:
        """The same caller in a directory, with nothing remembered."""
        return type(self)(self.warn, cwd, self.env, self.identity)

    def in_checkout(self, top: str) -> Context:
        """The same place in another worktree, or as near to it as there is one."""
        there = self.at(next(filter(os.path.isdir, ancestors(top + self.cwd[len(self.git_top) :]))))
        there = there if there.git_top == top else self.at(top)
        there.own_reach = self.own_reach
        return there

    def require_cwd(self) -> str:
        return absolute(".", self.cwd)

    def var(self, name: str) -> str:
        return self.env.get(name, "")

    def below_home(self, directories: list[str]) -> list[str]:
        return directories[: directories.index(self.home)] if self.home in directories else directories

    def nearest(self, name: str) -> str:
        """The closest entry of this name, up to the top of the worktree or to just below home."""
        directories = self.reach if self.git_top else self.below_home(self.reach)
        if name == ".amqrc":
            return self.first_amqrc(directories, self.git_top)
        return next((path for d in directories if _has(path := os.path.join(d, name))), "")

    def first_amqrc(self, directories: list[str], top: str) -> str:
        """The first `.amqrc` in these directories. In the checkout `top`, one that Git has cleaned away counts."""
        for directory in directories:
            path = os.path.join(directory, ".amqrc")
            if _has(path) or (top and len(directory) >= len(top) and self._adopt_copy(top, path)):
                return path
        return ""

    def _adopt_copy(self, top: str, path: str) -> bool:
        """Use the kept copy of a deleted `.amqrc`, if its queue is there and no other is in the usual place."""
        if not _has(source := layout.copy_path(top, path)):
            return False
        copy = Amqrc(path, source=source)
        usual = os.path.join(os.path.dirname(path), layout.DEFAULT_ROOT)
        if not layout.is_initialized(copy.root or usual) or (copy.root not in ("", usual) and _has(usual)):
            return False
        self._files[path] = copy
        return True

    def amqrc(self, path: str, home: str = "") -> Amqrc:
        if path not in self._files:
            amqrc = Amqrc(path, home=home)
            if not home and (top := layout.checkout_around(os.path.dirname(path))):
                _vet(top, amqrc)
            self._files[path] = amqrc
        return self._files[path]

    def keep_copies(self) -> None:
        """Copy each new or changed `.amqrc` that this call has read to where `git clean` does not reach."""
        for amqrc in [amqrc for amqrc in self._files.values() if amqrc.copy_path]:
            from amq.queue import protection

            if problem := protection.keep_copy(amqrc):
                self.warn(problem)
            amqrc.copy_path = ""

    def project_amqrc(self) -> Amqrc | None:
        path = self.nearest(".amqrc")
        return self.amqrc(path) if path else None

    def user_amqrc(self) -> Amqrc | None:
        for path in (os.path.join(self.home, ".amqrc"), f"{user_dir('config')}/config.json"):
            if _has(path):
                return self.amqrc(path, self.home)
        return None

    def resolve(self, path: str) -> str:
        """A root from a flag or a variable. A relative one may lie in a directory above."""
        if "\0" in path:
            raise UsageError("a root cannot contain a NUL character")
        candidates = (absolute(path, directory) for directory in self.reach)
        return next(filter(os.path.isdir, candidates), absolute(path, self.cwd))


def _vet(top: str, amqrc: Amqrc) -> None:
    """Withhold what a tracked file may not say. Only a harmless file or the person's own gets a copy."""
    copy = layout.copy_path(top, amqrc.path)
    if fs.same_bytes(amqrc.path, copy):
        return
    stays_inside = not amqrc.root or (amqrc.root.startswith(f"{top}/") and "/.git/" not in f"{amqrc.root.lower()}/")
    if amqrc.peers or not stays_inside:
        from amq.queue import trust

        if not trust.vet(top, amqrc):
            return
    amqrc.copy_path = copy
