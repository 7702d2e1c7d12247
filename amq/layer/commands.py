"""How a layer declares a command, and what the command is told about its call."""

from __future__ import annotations

import os

from amq.base import codec
from amq.mail.caller import Caller
from amq.queue import layout, pin, roots
from amq.queue.context import PIN_VARIABLES, Context
from amq.toolkit import declare, output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable
    from typing import Any, TypeVar

    from amq.layer.queue import Queue
    from amq.toolkit.call import Call as CoreCall

    T = TypeVar("T")
    Function = TypeVar("Function", bound=Callable[..., int | None])


def command(
    *,
    common: str = "root me json strict",
    errors_as_json: bool = True,
    checks_pin: bool = False,
    runs_program: bool = False,
    first: type | None = None,
) -> Callable[[Function], Function]:
    """Declare a command: a function that takes a `Call`, then its words, and after `*` its flags.

    It may return an exit status. `common` names the common flags that it takes. With `errors_as_json`, a failure
    under --json is JSON on stdout. With `checks_pin`, it takes --ignore-session-pin. With `runs_program`, the first
    word ends the flags. `first` is a class whose keyword arguments are flags that several commands share; it is made
    from the `Call`, and passed in its place.
    """
    return declare.command(
        common=common, ours=errors_as_json, checks_pin=checks_pin, runs_program=runs_program, first=first, wrap=Call
    )


class Place:
    """Where a root is, or would be. It has `root`, `base`, `session` and `project_dir`, as a `Queue` does."""

    def __init__(self, root: roots.Root) -> None:
        self._root = root
        self.root: str = root.path
        self.base: str = root.base
        self.session: str = root.session

    @property
    def project_dir(self) -> str:
        """The directory of the project's `.amqrc`, or else the one that holds the base root."""
        return self._root.project_dir


class Call:
    """One call of a layer's command.

    `json` says whether it has --json. `given_root` and `given_me` are --root and --me, or None. `cwd` is its directory.
    """

    def __init__(self, call: CoreCall, caller: Caller | None = None) -> None:
        self._call = call  # For output.
        self._caller = caller or call  # For finding the queue and the handle.
        self.json: bool = call.json
        self.given_root: str | None = self._caller.given_root
        self.given_me: str | None = self._caller.given_me
        self.cwd: str = self._caller.ctx.cwd

    def me(self) -> str:
        """The caller's handle. A person at a terminal who names none is `user`. Otherwise none is a UsageError."""
        return self._caller.me()

    def named_me(self) -> str:
        """As `me`, but a person too must name a handle. For what must never happen as `user` by accident."""
        return self._call.named_me()

    def require_person(self, action: str, command: str) -> None:
        """Refuse an agent or a job, with exit status 6: only the person can `action`, by running `command`."""
        self._call.ctx.identity.require_person(action, command)

    def me_if_known(self) -> str:
        """As `named_me`, but "" if there is no handle."""
        return self._caller.me_if_known()

    def queue(self) -> Queue:
        """The root that --root, the terminal or the directory leads to. It must exist."""
        from amq.layer.queue import Queue

        return Queue._of(self._caller.root())

    def own_queue(self, session: str | None = None) -> Queue:
        """As `queue`, or one of its sessions, but a ContextError if the terminal is pinned elsewhere."""
        from amq.layer.queue import Queue

        return Queue._of(self._caller.own_root(session))

    def check_mailbox(self) -> None:
        """Check the caller as `amq recv` does: the terminal's pin, and that the handle is on the roster."""
        self._caller.inbox()

    def session(self, name: str) -> Queue:
        """A session of the tree that `queue` belongs to, whatever the terminal is pinned to. It must exist."""
        from amq.layer.queue import Queue

        root = self._caller.root()
        layout.session_root(root.base, layout.check_session(name))
        return Queue._of(root.in_session(name))

    def queue_for_agent(self, session: str | None = None) -> Queue:
        """As `own_queue`, but a project that has no queue gets one, unless the call names a root or a session."""
        from amq.layer.queue import Queue
        from amq.mail.locating import root_for_agent

        may_create = not (self.names_a_root() or session)
        return Queue._of(root_for_agent(self._caller, session, lambda _: may_create))

    def place(self, session: str | None = None) -> Place:
        """Where `queue`, or a session of its tree, would be, even if that does not exist."""
        root = self._caller.root()
        return Place(root if session is None else root.in_session(session))

    def own_place(self) -> Place:
        """As `place`, but a ContextError if the terminal is pinned elsewhere."""
        return Place(self._caller.own_root())

    def names_a_root(self) -> bool:
        """Whether the root comes from --root or AM_ROOT, and not from the directory."""
        return bool(self.given_root or self._caller.ctx.var("AM_ROOT"))

    def sees_the_whole_tree(self) -> bool:
        """Whether the call is at a base root that no flag, variable or pin has named, and so means all its sessions."""
        return pin.is_free(self._caller.root())

    def has_root(self) -> bool:
        """Whether --root, the terminal or the directory leads to a root, even one that does not exist."""
        return roots.locate(self._caller.ctx, self.given_root) is not None

    def at_root(self, root: str, *, unpinned: bool = False) -> Call:
        """The same call, as if it had this --root. With `unpinned`, also as if it came from a new terminal."""
        context = self._unpinned_context(self.cwd) if unpinned else self._caller.ctx
        return Call(self._call, Caller(context, root, self.given_me))

    def _unpinned_context(self, directory: str) -> Context:
        context = self._caller.ctx.at(directory)
        context.env = {name: value for name, value in context.env.items() if name not in PIN_VARIABLES}
        return context

    def in_project_of(self, directory: str) -> Call | None:
        """The same call, at the root that a directory leads to, whatever the terminal's is. None if there is none."""
        context = self._caller.ctx.at(directory)
        root = roots.from_directory(context)
        return Call(self._call, Caller(context, root.path, self.given_me)) if root else None

    def nearest(self, name: str, directory: str) -> str:
        """The closest file of this name from a directory upwards, looked for as `.amqrc` is. "" if there is none."""
        return self._caller.ctx.at(directory).nearest(name)

    def path(self, typed: str | None) -> str:
        """A path that was typed, made absolute and with `~` expanded. "" if none was typed."""
        return self._caller.path(typed)

    def emit(self, value: object, *lines: str) -> None:
        """Print the value under --json, and otherwise the lines, with control characters escaped."""
        self._call.emit(value, *lines)

    def hint(self, line: str) -> None:
        """Print advice on stderr, except under --json."""
        self._call.hint(line)

    def again(self, *words: str) -> str:
        """The command line `amq WORDS...`, with this call's --me and --root, for a hint."""
        return self._call.again(*words)

    def track(self, items: Iterable[T], label: str, total: int, weigh: Callable[[Any], int] = len) -> Iterable[T]:
        """The items, with a progress bar on a terminal if they take long. Their weights add up to `total`."""
        return self._call.ctx.track(items, label, total, weigh)


def split_address(typed: str) -> tuple[str, str | None]:
    """The handle and the session in `bob@qa`. The session is "" for the base root, `bob@/`, and None if none is named.

    Raises UsageError if either cannot be a name. The session need not exist.
    """
    if "@" not in typed:
        return layout.check_handle(typed), None
    from amq.base.address import Address

    address = Address.parse(typed.strip(), project="")
    is_at_base = typed.strip() == f"{address.handle}@/"
    return layout.check_handle(address.handle), "" if is_at_base else layout.check_session(address.session)


def unpinned_environment() -> dict[str, str]:
    """This process's variables, less those that say whose terminal it is: amq's pin, and those that hosts set."""
    from amq.hosts import all_variables

    personal = (*PIN_VARIABLES, *all_variables())
    return {name: value for name, value in os.environ.items() if name not in personal}


def write_json(value: object, *, indent: bool = True, records: int = 0) -> None:
    """Print JSON, or without `indent` one line of it. If there are thousands of `records`, say so: it is faster."""
    output.write_json(value, indent=indent, bulk=records > codec.BULK)


def read_input(flag: str, path: str, limit: int, *, exact: bool = False) -> bytes:
    """The file that a flag names, or stdin for `-`. It stops after `limit` + 1 bytes, so check the length.

    Unless `exact`, a file with a byte order mark is turned into plain UTF-8.
    """
    from amq.toolkit import inputs

    if path == "-":
        return inputs.stdin(limit, patient=True)
    read = inputs.exact if exact else inputs.file
    return read(flag, path, limit)
