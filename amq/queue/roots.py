"""Find the queue that a call means, and tell whether it is a base or a session."""

from __future__ import annotations

import os
import sys
import time

from amq.base import fs, text
from amq.base.errors import AmqError, ContextError, NotFoundError, Option, UsageError
from amq.queue import config, layout
from amq.queue.config import Amqrc, absolute
from amq.queue.config import ancestors as ancestors
from amq.queue.config import same_dir as same_dir

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any, TypeVar

    T = TypeVar("T")

VARIABLES = ("AM_ME", "AM_ROOT", "AM_BASE_ROOT", "AM_SESSION", "AM_ROOT_ID", "AM_BASE_ROOT_ID", "AMQ_GLOBAL_ROOT")


def own_variables(environment: Mapping[str, str] = os.environ) -> dict[str, str]:
    return {name: environment[name].strip() for name in VARIABLES if name in environment}


class Identity:
    """Which agent a call works for, when neither its arguments nor AM_ME say.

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

    def could_be_an_agent(self) -> bool:
        """A wider and slower test than `is_in_a_host`, for what only a person may do."""
        return False


NO_IDENTITY = Identity()


def user_dir(kind: str) -> str:
    """What platformdirs answers for "config" or "cache", without the cost of importing it."""
    chosen = os.environ.get(f"XDG_{kind.upper()}_HOME", "")
    if not os.path.isabs(chosen):
        mac = {"config": "Library/Application Support", "cache": "Library/Caches"}
        chosen = os.path.expanduser("~/" + (mac[kind] if sys.platform == "darwin" else f".{kind}"))
    return os.path.join(chosen, "amq")


def here() -> str:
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
    return os.access(path, os.F_OK, follow_symlinks=False)


def check_links(root: str) -> None:
    """Refuse a root that a symlink from a clone takes out of its project."""
    meta = f"{root}/meta"  # The roster is written there. A link in place of a queue's other folders is always refused.
    for link in filter(os.path.islink, (*ancestors(root), meta)):
        if top := layout.checkout_around(os.path.dirname(link)):
            from amq.queue import trust

            trust.check_link(top, link, meta if link == meta else root)


def protect_tree(tree: str, warn: Callable[[str], None]) -> None:
    """See to it that Git neither stages nor deletes a queue. `tree` is what `tree_of` gives."""
    if not layout.is_protected(tree, layout.checkout_around(tree)):
        from amq.queue import protection

        if problem := protection.ensure(tree):
            warn(problem)


def _is_git_top(path: str) -> bool:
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


class Context:
    """Where a call is made from: directory and environment, and where its warnings go."""

    minds_roster = True
    shows_presence = True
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
        self.cwd = config.disk_spelling(cwd) or here()
        self.home = absolute("~", "/")
        self.env = identity.variables() if env is None else env
        upward = ancestors(self.cwd) if self.cwd else []
        self.git_top = next(filter(_is_git_top, upward), "")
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

    def main_checkout(self) -> Context | None:
        """From a linked Git worktree, the same place in the main checkout.

        A bare repository has none, so the worktree that has the queue stands in.
        """
        if not os.path.isfile(f"{self.git_top}/.git"):
            return None
        from amq.queue import worktrees

        if top := worktrees.main(self.git_top):
            return self.in_checkout(top)
        if _own_queue(self):
            return None
        return next(filter(_own_queue, map(self.in_checkout, worktrees.others(self.git_top))), None)

    def require_cwd(self) -> str:
        return absolute(".", self.cwd)

    def var(self, name: str) -> str:
        return self.env.get(name, "")

    def me_if_known(self, given: str | None, root: str | None = None) -> str:
        """The given handle, AM_ME, or that of the agent whose command this is, if the root is its own; else ""."""
        if name := (given or "").strip() or self.var("AM_ME"):
            return layout.check_handle(name, "your handle")
        if not self.identity.is_in_a_host():
            return ""
        try:
            found = locate(self, root)
        except AmqError:  # Whoever goes on to look for the root reports that.
            found = None
        return self.identity.handle_in(found.base if found else "", self.own_reach)

    def me(self, given: str | None, root: str | None = None) -> str:
        if not (name := self.me_if_known(given, root)):
            raise UsageError("amq does not know who you are", remedy=[Option("me", "pass {} HANDLE or "), "set AM_ME"])
        return name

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
        """A copy applies while its queue is there, and no other has been made in the usual place."""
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
        """Of each `.amqrc` that this call has read, if it is new or has changed."""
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


class Root:
    """A queue root: a base, or a session directly below one."""

    def __init__(self, ctx: Context, path: str, source: str, *, base: str = "", explicit: bool = False) -> None:
        self.ctx = ctx
        self.path = path
        self.source = source
        self.explicit = explicit  # The caller named this very path.
        self.amqrc = self._owner()
        self.base = base or self._base()
        self.session = "" if self.base == path else os.path.basename(path)
        self.project = self.amqrc.project if self.amqrc else ""
        self.peers = self.amqrc.peers if self.amqrc else {}
        self._tree = ""
        self._protected_at = float("-inf")

    def _owner(self) -> Amqrc | None:
        ctx = self.ctx
        try:
            if path := ctx.first_amqrc(ctx.below_home(ancestors(self.path)), layout.checkout_around(self.path)):
                return ctx.amqrc(path)
            own = ctx.user_amqrc()
        except AmqError as error:
            ctx.warn(str(error))
            return None
        return own if own and own.root in (self.path, os.path.dirname(self.path)) else None

    def _base(self) -> str:
        parent = os.path.dirname(self.path)
        declared = self.ctx.var("AM_BASE_ROOT") and absolute(self.ctx.var("AM_BASE_ROOT"), self.ctx.cwd)
        if self.path == declared:
            return self.path
        owned = self.amqrc is not None and self.amqrc.root == parent
        named = os.path.basename(parent) == layout.DEFAULT_ROOT
        return parent if parent == declared or named or owned else self.path

    @property
    def project_dir(self) -> str:
        return os.path.dirname(self.amqrc.path if self.amqrc and self.amqrc.path.endswith("/.amqrc") else self.base)

    def in_session(self, name: str) -> Root:
        return Root(self.ctx, f"{self.base}/{name}", "flag", base=self.base)

    def same_tree(self, path: str) -> bool:
        return path in (self.path, self.base) or same_dir(Root(self.ctx, path, "").base, self.base)

    def require(self) -> None:
        if not os.path.isdir(self.path):
            raise NotFoundError(f"there is no queue at {self.path}; {self.how_to_create()}")
        layout.real_dir(f"{self.path}/agents")
        self.protect()

    def protect(self) -> None:
        """Have the next write to the queue protect it first. A call that only looks, or is refused, changes nothing."""
        fs.before_next_write(self.base, self.protect_now)

    def protect_now(self) -> None:
        """Keep Git from harming the queue and its `.amqrc`. Once that is done, this only looks at a few files."""
        # A busy program passes here for each message. Git cannot have started and ended within a millisecond.
        if time.monotonic() - self._protected_at < 0.001:
            return
        self._tree = self._tree or layout.tree_of(self.base)
        protect_tree(self._tree, self.ctx.warn)
        self.ctx.keep_copies()
        self._protected_at = time.monotonic()

    def protect_other(self, path: str) -> None:
        """As `protect`, for a root that this one may write to, such as a linked project's."""

        def protect_it() -> None:
            Root(Context(lambda _: None, path, {}), path, "flag").protect_now()  # Its own commands give the warnings.

        if not f"{path}/".startswith(f"{self.base}/"):
            fs.before_next_write(path, protect_it)

    def how_to_create(self) -> str:
        if self.session:
            return f"create it with `{text.command('amq', 'session', 'create', self.session, '--root', self.base)}`"
        return f"create it with `{text.command('amq', 'init', '--root', self.path, '--agents', 'alice,bob')}`"


def project_context(ctx: Context) -> Context:
    """Where the project's queue is looked for: a linked worktree without one of its own uses the main checkout's."""
    if not ctx.git_top or ctx.var("AMQ_GLOBAL_ROOT") or not (main := ctx.main_checkout()):
        return ctx
    own = _nearest(ctx)
    return ctx if own and layout.is_initialized(own.path) else main


def _own_queue(ctx: Context) -> str:
    """The initialized queue that this very checkout has or names, or ""."""
    try:
        root = _nearest(ctx)
    except AmqError:
        return ""
    return root.base if root and layout.is_initialized(root.path) else ""


def rival_queues(ctx: Context, base: str) -> list[str]:
    """If the queue is this repository's, the different ones that its other worktrees have."""
    from amq.queue import worktrees

    places = [ctx, *map(ctx.in_checkout, worktrees.others(ctx.git_top))] if ctx.git_top else []
    queues = list(filter(None, map(_own_queue, places)))
    rivals = [queue for queue in queues if not same_dir(queue, base)]
    return list(dict.fromkeys(rivals)) if len(rivals) < len(queues) else []


def below(directory: str, path: str) -> str | None:
    """An absolute path as one below a directory, however either is spelled and in whichever worktree."""
    path = os.path.normpath(path)
    existing = next(filter(os.path.isdir, ancestors(path)))
    spellings = [path, os.path.realpath(existing) + path[len(existing) :]]
    if twin := _in_the_checkout_of(directory, path):
        spellings.insert(0, twin)
    for spelling in spellings:
        for above in reversed(ancestors(spelling)):
            if same_dir(above, directory):
                return spelling[len(above) :].lstrip("/")
    return None


def _in_the_checkout_of(directory: str, path: str) -> str:
    """The same file in the directory's worktree or, if that is of another repository, in the main checkout."""
    from amq.queue import worktrees

    top, wanted = (next(filter(_is_git_top, ancestors(place)), "") for place in (path, directory))
    if not top or top == wanted:
        return ""
    if not wanted or worktrees.common_dir(wanted) != worktrees.common_dir(top):
        wanted = worktrees.main(top)
    return wanted + path[len(top) :] if wanted else ""


def from_directory(ctx: Context) -> Root | None:
    """The queue that the current directory leads to, whatever AM_ROOT says."""
    place = project_context(ctx)
    return _nearest(place) or (None if place is ctx else _nearest(ctx))


def _nearest(ctx: Context) -> Root | None:
    project = ctx.project_amqrc()
    if project and project.root:
        if None in project.withheld:
            raise project.withheld[None]
        return _found(ctx, project.root, "project_amqrc")
    path = ctx.nearest(layout.DEFAULT_ROOT)
    return _found(ctx, path, "auto_detect") if os.path.isdir(path) else None


def _found(ctx: Context, path: str, source: str, *, explicit: bool = False) -> Root:
    check_links(path)
    return Root(ctx, path, source, explicit=explicit)


def locate(ctx: Context, given: str | None = None) -> Root | None:
    """The root by the usual order of precedence, or None if nothing names one."""
    if given is not None:
        if not given.strip():
            raise UsageError("", remedy=[Option("root", "{}", "the root"), " is empty; give a path or leave it out"])
        return _found(ctx, ctx.resolve(given.strip()), "flag", explicit=True)
    if ctx.var("AM_ROOT"):
        return _found(ctx, ctx.resolve(ctx.var("AM_ROOT")), "env")
    ctx.require_cwd()  # The queue that it led to may be another than the user's default one.
    local = from_directory(ctx)
    if local and local.source == "project_amqrc":
        return local
    if ctx.var("AMQ_GLOBAL_ROOT"):
        return _found(ctx, ctx.resolve(ctx.var("AMQ_GLOBAL_ROOT")), "global_env")
    if not ctx.git_top and (own := ctx.user_amqrc()) and own.root:
        return Root(ctx, own.root, "global_amqrc")
    return local


def find(ctx: Context, given: str | None = None, *, assume: bool = True) -> Root:
    """As `locate`, but outside Git `assume` stands in `./.agent-mail`, and otherwise no root is an error."""
    if root := locate(ctx, given):
        return root
    project = ctx.project_amqrc()
    if assume and not ctx.git_top and not project:
        return Root(ctx, os.path.join(ctx.cwd, layout.DEFAULT_ROOT), "")
    if project:
        reason = f'{project.path} has no "root" key; add "root": "{layout.DEFAULT_ROOT}" to it'
    else:
        reason = f"no queue in or above {ctx.cwd}; create one with `amq init --agents alice,bob`, or pass --root"
    raise (ContextError if ctx.git_top else AmqError)(f"cannot determine root: {reason}", "no_root")
