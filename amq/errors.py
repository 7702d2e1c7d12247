"""Failures, each with a stable code for programs and an exit status for shells."""

import errno


class AmqError(Exception):
    """Any failure. The message names the cause and the next step."""

    code = "failed"
    exit_status = 1

    def __init__(self, message: str, code: str = "") -> None:
        super().__init__(message)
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
    """A wait ended without what it waited for."""

    code = "timeout"
    exit_status = 4
    id = ""  # The question that went unanswered, if it was one.


class ContextError(AmqError):
    """The terminal belongs to another queue or session than the target."""

    code = "context_conflict"
    exit_status = 5


class LeaseError(AmqError):
    """The lease is no longer the caller's. Nothing was changed."""

    code = "lease_lost"


class DeliveryError(AmqError):
    """Some recipients can already see the message, so sending it again would repeat it."""

    code = "partial_delivery"
    id = ""
    delivered: tuple[str, ...] = ()
    undelivered: tuple[str, ...] = ()


_NEXT_STEPS = {
    errno.ENOSPC: "free some space on that disk and try again",
    errno.EDQUOT: "free some of your disk quota and try again",
    errno.EACCES: "check its owner and mode with `ls -ld`",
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


def describe(error: Exception) -> str:
    """The cause and the next step, for a warning."""
    return str(from_os(error) if isinstance(error, OSError) else error)


def missing_extra(feature: str, error: ModuleNotFoundError) -> AmqError:
    step = "install amq again with its extra, such as `uv tool install --force '.[all]'` in its clone"
    return AmqError(f"{feature} needs the package {error.name}; {step}", "missing_extra")
