"""The layer's refusals: each code with its exit status, cause and next step."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

import amq
from amq.layer import Step
from amq.layers.effect import contract

_AGAIN = "propose it again under a new request id"
_CUT_SHORT = f"an approval or denial of it was cut short; {_AGAIN}"
_ADVICE = {
    "effect_not_initialized": "this queue has no effect layer; run `amq effect init --approver HANDLE`",
    "request_not_found": "no proposal has that request id",
    "target_id_unknown": "no target has that id",
    "self_approval": "a proposer cannot answer its own proposal; ask another approver",
    "not_approved": "the request is not approved; see its state with `amq effect show`",
    "approved_in_sandbox": (
        "it was approved in a sandbox or for another workspace; apply it there, or look at it with "
        "`amq effect show --diff` and approve it here"
    ),
    "request_expired": f"the request has expired; {_AGAIN}",
    "request_cancelled": "its proposer has cancelled it",
    "effect_digest_mismatch": "the request is not the effect that you expected; look again with `amq effect show`",
    "connection_closed": f"the proposer's connection has ended; {_AGAIN}",
    "payload_missing": "the proposed bytes are not staged; give them to `amq effect apply` with --file",
    "request_id_reuse_mismatch": f"that request id stands for another proposal or connection; {_AGAIN}",
    "reservation_unbound": _CUT_SHORT,
    "reservation_already_issuing": _CUT_SHORT,
    "reservation_already_bound": "the request is already approved; to stop it, use `amq effect disconnect`",
    "reservation_denied": f"the request was denied; {_AGAIN}",
    "reservation_store_busy": "another program keeps state.sqlite locked; try again",
    "capability_expired": f"the approval has expired; {_AGAIN}",
    "capability_already_claimed": "an earlier apply was cut short, and is never repeated; see `amq effect show`",
}
_WHERE_TO_LOOK = {
    "request_not_found": Step("see `amq effect list`", "effect_status with no id lists yours"),
    "target_id_unknown": Step("see `amq effect target list`", "effect_status lists them"),
}
_ERROR_CLASSES: dict[str, type[amq.AmqError]] = {
    "effect_not_initialized": amq.NotFoundError,
    "request_not_found": amq.NotFoundError,
    "invalid_target_path": amq.UsageError,
    "target_exists": amq.UsageError,
    "wait_timeout": amq.TimedOutError,
}


def warn(problem: str) -> None:
    """Report trouble that need not stop the work. Commands and tools both show what this logger gets."""
    logging.getLogger("amq").warning("%s", problem)


def refusal(code: str, problem: str = "") -> amq.AmqError:
    """The error for a code. Without `problem`, it has the code's usual words."""
    remedy = [_WHERE_TO_LOOK[code]] if code in _WHERE_TO_LOOK and not problem else []
    problem = problem or _ADVICE.get(code, f"the store refused the step ({code}); {_AGAIN}")
    return _ERROR_CLASSES.get(code, amq.AmqError)(problem, code, remedy=remedy)


def half_done(done: str, cause: amq.AmqError, details: contract.Json) -> amq.AmqError:
    """The error of a step that has failed after an earlier one took effect. It keeps the cause's code and status."""
    error = amq.AmqError(f"{done}: {cause}", cause.code)
    error.exit_status = cause.exit_status
    error.details = details  # type: ignore[attr-defined]
    return error


@contextmanager
def as_usage_error() -> Iterator[None]:
    """Report input that breaks the contract as the caller's mistake."""
    try:
        yield
    except contract.Invalid as error:
        raise amq.UsageError(f"{error}; correct it and try again", error.code) from None
