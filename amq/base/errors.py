"""Failures, each with a stable code for programs and an exit status for shells."""

from __future__ import annotations

import errno

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence


class Option:
    """The part of a remedy that names an option of the call, which each front end spells its own way or lacks.

    `words` has `{}` for the name. `otherwise` stands in for them where there is no such option.
    """

    def __init__(self, name: str, words: str = "{}", otherwise: str = "") -> None:
        self.name = name
        self.words = words
        self.otherwise = otherwise


class Step:
    """A part of an `AmqError`'s `remedy` that names a call: one wording for a shell, and one for an MCP client."""

    def __init__(self, in_a_shell: str, with_tools: str) -> None:
        self.in_a_shell = in_a_shell
        self.with_tools = with_tools


def _as_flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _with_remedy(cause: str, remedy: Sequence[str | Option | Step], spell: Callable[[str], str]) -> str:
    """An error's whole text. `spell` gives the front end's name for an option, or "" if it lacks that option."""
    step = ""
    for part in remedy:
        if isinstance(part, str):
            step += part
        elif isinstance(part, Step):
            step += part.in_a_shell
        elif name := spell(part.name):
            step += part.words.format(name)
        else:
            step += part.otherwise
    return "; ".join(filter(None, (cause, step)))


class AmqError(Exception):
    """Any failure. The message names the cause and the next step. `code` may be more specific than its default."""

    code = "failed"
    exit_status = 1

    def __init__(self, message: str, code: str = "", *, remedy: Sequence[str | Option | Step] = ()) -> None:
        super().__init__(_with_remedy(message, remedy, _as_flag) if remedy else message)
        self._cause, self._remedy = message, remedy
        if code:
            self.code = code


class UsageError(AmqError):
    """The call itself is wrong. Nothing was written."""

    code = "usage"
    exit_status = 2


class NotFoundError(AmqError):
    """A message, mailbox, session or queue does not exist."""

    code = "not_found"
    exit_status = 3


class TimedOutError(AmqError):
    """A wait ended without what it waited for. After `ask`, `id` is the question's, and `code` may say why."""

    code = "timeout"
    exit_status = 4
    id = ""  # The question that went unanswered, if it was one.


class ContextError(AmqError):
    """The terminal belongs to another queue or session than the target."""

    code = "context_conflict"
    exit_status = 5


class NotThePerson(AmqError):
    """An agent or a job has tried what only the person may do. Nothing was changed."""

    code = "action_required"
    exit_status = 6


class LeaseError(AmqError):
    """The lease is no longer the caller's. Nothing was changed."""

    code = "lease_lost"


class DeliveryError(AmqError):
    """Some recipients can already see the message, so sending it again would repeat it, unless under one `key`.

    Message `id` has reached the handles in `delivered`, and not those in `undelivered`.
    """

    code = "partial_delivery"
    id = ""
    delivered: tuple[str, ...] = ()
    undelivered: tuple[str, ...] = ()


_NEXT_STEPS = {
    errno.ENOSPC: "free some space on that disk and try again",
    errno.EDQUOT: "free some of your disk quota and try again",
    errno.EBUSY: "find it with `lsof` on that path; if Ctrl-Z has stopped it, continue it with `fg` or end it",
    errno.EACCES: "check its owner and mode with `ls -ld`, and that your sandbox allows it",  # Landlock's refusal.
    errno.EPERM: "check its owner and mode, and that your sandbox may write there",
    errno.EROFS: "give your sandbox write access to the queue",
    errno.ENAMETOOLONG: "use a shorter name",
}


def cause(error: OSError) -> str:
    """The file and the reason, without Python's `[Errno n]`."""
    reason = error.strerror or str(error)
    return f"{error.filename}: {reason}" if error.filename else reason


def from_os(error: OSError, doing: str = "") -> AmqError:
    step = _NEXT_STEPS.get(error.errno or 0, "run `amq doctor` to check the queue")
    return AmqError(f"{doing}{': ' if doing else ''}{cause(error)}; {step}", "io_error")


def describe(error: Exception, spell: Callable[[str], str] = _as_flag) -> str:
    """The cause and the next step. `spell` gives a front end's name for an option, or "" if it has none."""
    if isinstance(error, AmqError) and error._remedy:
        return _with_remedy(error._cause, error._remedy, spell)
    return str(from_os(error) if isinstance(error, OSError) else error)


def describe_for_a_tool(error: Exception, spell: Callable[[str], str]) -> str:
    """As `describe`, with tools in the place of commands."""
    if not (isinstance(error, AmqError) and error._remedy):
        return describe(error)
    remedy = [part.with_tools if isinstance(part, Step) else part for part in error._remedy]
    return _with_remedy(error._cause, remedy, spell)


def missing_extra(feature: str, error: ModuleNotFoundError) -> AmqError:
    step = "install amq again with its extra, such as `uv tool install --force '.[all]'` in its clone"
    return AmqError(f"{feature} needs the package {error.name}; {step}", "missing_extra")
