"""The session pin: a terminal that was set up for one root may not act in another by accident."""

from __future__ import annotations

import os
import sys

from amq.base import text
from amq.base.errors import AmqError, ContextError, Option, UsageError
from amq.queue import config, layout, roots
from amq.queue.config import absolute
from amq.queue.context import Context
from amq.queue.roots import Root

TYING_VARIABLES = ("AM_ROOT", "AM_SESSION", "AM_ROOT_ID")  # Each of these ties a terminal to one root.
_OTHER_ROOT = "use --session NAME to reach a sibling session, or add --ignore-session-pin to an explicit --root"
_REPIN = 're-pin this terminal with `eval "$(amq env --root ROOT)"`'


def identity(path: str) -> str:
    """A token that changes when a directory is replaced; "" if there is no directory."""
    if not os.path.isdir(path):
        return ""
    info = os.stat(path)
    return f"v1:{sys.platform}:{info.st_dev % 2**64:x}:{info.st_ino:x}"


def _is_token(token: str) -> bool:
    parts = token.split(":")
    if len(parts) != 4 or parts[0] != "v1" or parts[1] not in ("linux", "darwin"):
        return False
    return all(part and not part.strip("0123456789abcdef") for part in parts[2:])


class Pin:
    """What the environment pins. Raises ContextError if the variables do not add up."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.session = ctx.var("AM_SESSION")
        self.root_id, self.base_id = ctx.var("AM_ROOT_ID"), ctx.var("AM_BASE_ROOT_ID")
        self.has_tokens = "AM_ROOT_ID" in ctx.env or "AM_BASE_ROOT_ID" in ctx.env
        problem = ""
        if not os.path.isabs(ctx.var("AM_BASE_ROOT")):
            problem = "AM_BASE_ROOT is missing or not an absolute path"
        elif self.session and not text.is_name(self.session):
            problem = f'AM_SESSION "{self.session}" is not a session name'
        elif self.has_tokens and not (_is_token(self.root_id) and _is_token(self.base_id)):
            problem = "AM_ROOT_ID and AM_BASE_ROOT_ID must both be identity tokens"
        if problem:
            raise ContextError(f"the session pin is invalid: {problem}; {_REPIN}")
        self.base = absolute(ctx.var("AM_BASE_ROOT"), "/")
        self.root = layout.root_in(self.base, self.session)

    def check(self, target: str, step: str = _OTHER_ROOT) -> None:
        """Raise ContextError, with `step` as its advice, unless `target` is the pinned root."""
        if self.has_tokens:
            swapped = self.session and os.path.islink(self.root)
            if swapped or identity(self.base) != self.base_id or identity(self.root) != self.root_id:
                raise ContextError(f"{self.root} is not the directory that this terminal was pinned to; {_REPIN}")
            matches = identity(target) == self.root_id
        else:
            ambient = self.ctx.var("AM_ROOT")
            if ambient and self.ctx.resolve(ambient) != self.root:
                raise ContextError(f"AM_ROOT is {ambient}, but this terminal is pinned to {self.root}; {_REPIN}")
            matches = target == self.root
        if not matches:
            raise ContextError(f"this terminal is pinned to {self.root}, not {target}; {step}")

    def verify(self) -> None:
        """Check the pin against the terminal's own root."""
        self.check(self.ctx.resolve(self.ctx.var("AM_ROOT") or self.root), _REPIN)

    def is_base(self, path: str) -> bool:
        return identity(path) == self.base_id if self.has_tokens else path == self.base


def current(ctx: Context) -> Pin | None:
    """The terminal's pin, or None if it has none."""
    env = ctx.env
    return Pin(ctx) if "AM_SESSION" in env or "AM_ROOT_ID" in env or "AM_BASE_ROOT_ID" in env else None


def is_free(root: Root) -> bool:
    """Whether it is a base root that neither a flag, AM_ROOT nor a pin has named. Its caller means the whole tree."""
    if root.session or root.source in ("flag", "env"):
        return False
    return not any(name in root.ctx.env for name in TYING_VARIABLES)


def other_tree(root: Root) -> str:
    """The root in AM_ROOT or AM_BASE_ROOT, if that lies in another tree."""
    for name in ("AM_ROOT", "AM_BASE_ROOT"):
        if (value := root.ctx.var(name)) and not root.same_tree(path := root.ctx.resolve(value)):
            return path
    return ""


def guard(root: Root, *, ignore: bool = False, cross_project: bool = False) -> None:
    """Refuse a root that this terminal does not belong to."""
    if ignore:
        if not root.explicit:
            raise UsageError("--ignore-session-pin needs an explicit --root, so that the target is deliberate")
        return
    pin = current(root.ctx)
    if pin is None:
        if home := other_tree(root):
            raise ContextError(
                f"this terminal belongs to {home}, and {root.path} is another queue; "
                "add --ignore-session-pin to an explicit --root if you mean it"
            )
        return
    pin.check(root.path)
    if root.explicit or cross_project or (pin.has_tokens and not pin.session):
        return
    try:
        local = roots.from_directory(root.ctx)
    except AmqError:
        return  # A broken .amqrc leads nowhere.
    if local and layout.is_initialized(local.path) and not config.same_dir(local.base, root.base):
        raise ContextError(
            f"this terminal is pinned to {root.path}, but the current directory belongs to {local.path}; "
            f"pass --root to say which you mean, or {_REPIN}"
        )


def session(ctx: Context, name: str, given_root: str | None, *, must_exist: bool = True) -> Root:
    """The root that `--session NAME` means: a child of the pinned base, or else of the usual one."""
    if given_root is not None:
        both = (Option("session"), " and ", Option("root"), " both name the target; use one of them")
        raise UsageError("", remedy=both)
    name = layout.check_session(name)
    pin = current(ctx)
    if pin:
        pin.verify()
    base = pin.base if pin else roots.find(ctx, assume=must_exist).base
    if pin and pin.has_tokens and not os.path.lexists(f"{base}/{name}"):
        raise ContextError(f'the pinned queue has no session "{name}"; create it with `amq session create {name}`')
    if must_exist or os.path.lexists(f"{base}/{name}"):
        layout.session_root(base, name)
    return Root(ctx, f"{base}/{name}", "flag", base=base)


def own_root(ctx: Context, given: str | None, name: str | None, *, ignore: bool = False, look: bool = False) -> Root:
    """The root whose mail a reader means: the session `name`, or else the usual one if the pin allows it.

    One who only wants to `look` is warned of the pin, and not refused.
    """
    if name is not None:
        if ignore:
            raise UsageError("--ignore-session-pin goes with --root; --session does not need it")
        return session(ctx, name, given)
    root = roots.find(ctx, given)
    try:
        guard(root, ignore=ignore)
    except ContextError as error:
        if not look:
            raise
        if not (root.explicit and is_pinned_base(root)):
            ctx.warn(str(error))
    return root


def is_pinned_base(root: Root) -> bool:
    try:
        pin = current(root.ctx)
    except ContextError:
        return False  # An invalid pin names no base. `guard` reports it.
    return pin is not None and pin.is_base(root.path)
