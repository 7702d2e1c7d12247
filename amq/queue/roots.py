"""Find the queue that a call means, and tell whether it is a base or a session."""

from __future__ import annotations

import os
import time

from amq.base import fs, text
from amq.base.errors import AmqError, ContextError, NotFoundError, Option, UsageError
from amq.queue import layout
from amq.queue.config import Amqrc, absolute, ancestors, same_dir
from amq.queue.context import Context

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable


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


class Root:
    """A queue root: a base, or a session directly below one. `source` says what named it, as `env --json` has it."""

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
        """The `.amqrc` that gives this root its project's name and its peers."""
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
        """The parent directory, if something shows that to be a base root; else this root itself."""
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

    def at_base(self) -> Root:
        return Root(self.ctx, self.base, "flag", base=self.base)

    def read_again(self) -> Root:
        """The same root, with its project's name and peers as they are now."""
        return Root(self.ctx.at(self.ctx.cwd), self.path, self.source, base=self.base)

    def as_its_files_show(self) -> Root:
        """The same root, as a session if it lies in a base root, although no variable or `.amqrc` says so."""
        if self.session or layout.is_stand_in(self.path):
            return self
        real, tree = os.path.realpath(self.path), layout.tree_of(self.path)
        return self if tree == real else Root(self.ctx, real, self.source, base=tree, explicit=self.explicit)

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


def main_checkout(ctx: Context) -> Context | None:
    """From a linked Git worktree, the same place in the main checkout.

    A bare repository has none, so the worktree that has the queue stands in.
    """
    if not os.path.isfile(f"{ctx.git_top}/.git"):
        return None
    from amq.queue import worktrees

    if top := worktrees.main(ctx.git_top):
        return ctx.in_checkout(top)
    if own_queue(ctx):
        return None
    return next(filter(own_queue, map(ctx.in_checkout, worktrees.others(ctx.git_top))), None)


def project_context(ctx: Context) -> Context:
    """Where the project's queue is looked for: a linked worktree without one of its own uses the main checkout's."""
    if not ctx.git_top or ctx.var("AMQ_GLOBAL_ROOT") or not (main := main_checkout(ctx)):
        return ctx
    own = _nearest(ctx)
    return ctx if own and layout.is_initialized(own.path) else main


def own_queue(ctx: Context) -> str:
    """The initialized queue that this very checkout has or names, or ""."""
    try:
        root = _nearest(ctx)
    except AmqError:
        return ""  # Commands in that checkout report its broken settings.
    return root.base if root and layout.is_initialized(root.path) else ""


def from_directory(ctx: Context) -> Root | None:
    """The queue that the current directory leads to, whatever AM_ROOT says."""
    place = project_context(ctx)
    return _nearest(place) or (None if place is ctx else _nearest(ctx))


def _nearest(ctx: Context) -> Root | None:
    project = ctx.project_amqrc()
    if project and project.root:
        if None in project.withheld:
            raise project.withheld[None]
        return _checked_root(ctx, project.root, "project_amqrc")
    path = ctx.nearest(layout.DEFAULT_ROOT)
    return _checked_root(ctx, path, "auto_detect") if os.path.isdir(path) else None


def _checked_root(ctx: Context, path: str, source: str, *, explicit: bool = False) -> Root:
    check_links(path)
    return Root(ctx, path, source, explicit=explicit)


def locate(ctx: Context, given: str | None = None) -> Root | None:
    """The root by the usual order of precedence, or None if nothing names one."""
    if given is not None:
        if not given.strip():
            raise UsageError("", remedy=[Option("root", "{}", "the root"), " is empty; give a path or leave it out"])
        return _checked_root(ctx, ctx.resolve(given.strip()), "flag", explicit=True)
    if ctx.var("AM_ROOT"):
        return _checked_root(ctx, ctx.resolve(ctx.var("AM_ROOT")), "env")
    ctx.require_cwd()  # The queue that it led to may be another than the user's default one.
    local = from_directory(ctx)
    if local and local.source == "project_amqrc":
        return local
    if ctx.var("AMQ_GLOBAL_ROOT"):
        return _checked_root(ctx, ctx.resolve(ctx.var("AMQ_GLOBAL_ROOT")), "global_env")
    if not ctx.git_top and (own := ctx.user_amqrc()) and own.root:
        return Root(ctx, own.root, "global_amqrc")
    return local


def find(ctx: Context, given: str | None = None, *, assume: bool = True) -> Root:
    """As `locate`, but no root is an error. With `assume`, outside a Git checkout it is `./.agent-mail`."""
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
