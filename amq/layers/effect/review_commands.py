"""`effect`: look at proposals, answer them and apply them."""

from __future__ import annotations

import os
import sys

import amq
from amq import layer
from amq.layers.effect import commands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layers.effect.broker import Broker, Inspection
    from amq.layers.effect.requests import EffectRequest

_FILE = {"pre": "the old content", "post": "the new content", "neither": "neither the old nor the new content"}
_OUTCOMES = {
    "replacement_verified": "The file has the approved content.",
    "not_attempted": "The file was not touched. It must be unchanged, yours, and without links. Propose again.",
    "target_unchanged": "The system refused the rename, and the approval is used up; propose the change again.",
    "replacement_may_have_occurred": "The file may have been replaced; check it, and the .amq-bak file beside it.",
}


def _print(inspection: Inspection) -> None:
    stored = inspection.stored
    lines = [
        commands.summary(stored),
        f"From:   {stored.writer} (self-declared)",
        f"Effect: {stored.effect.digest()}",
        f"Target: {stored.request.target_file_id}, which holds {_FILE[inspection.file_matches]}",
    ]
    if inspection.other_workspace:
        lines.append(f"In:     {inspection.other_workspace}, not the project's folder")
    if stored.approver:
        lines.append(f"Approved by {stored.approver} as decision {stored.decision_id}")
    if stored.result:
        lines.append(_OUTCOMES[stored.result.outcome])
    if inspection.other_rejection:
        code = inspection.other_rejection.reason_code
        lines.append(f"Another proposal with this request id was rejected ({code}); send that one under a new id.")
    if stored.state == "claimed":
        lines.append("An apply began and has not finished: its outcome is unknown.")
    shown = [*map(layer.one_line, lines), *map(layer.show_diff_line, inspection.diff or ())]
    layer.write("".join(f"{line}\n" for line in shown))


def _approver(call: layer.Call) -> str:
    """The caller's handle. An agent may answer under its own, but not as `user`."""
    if (me := call.named_me()) == "user":
        call.require_person("answer a proposal as user", "amq effect review --me user")
    return me


def _report(call: layer.Call, stored: EffectRequest) -> int:
    """Print a request's new state, and return the exit status."""
    lines = [commands.summary(stored)]
    if stored.result:
        lines.append(_OUTCOMES[stored.result.outcome])
    call.emit(stored.to_json(), *lines)
    return 1 if stored.state == "failed" else 0


@layer.command()
def list_(call: layer.Call, *, state: layer.Name | None = None) -> None:
    """List the proposals, oldest first.

    Flags:
        state: Only pending, rejected, denied, approving, approved, claimed, completed, failed or expired ones.

    Example:
        amq effect list --state pending
    """
    with commands.open_broker(call) as broker:
        proposals = broker.listing(state or "")
    if call.json:
        layer.write_json({"schema_version": 1, "requests": [proposal.to_json() for proposal in proposals]})
        return
    rows = []
    for proposal in proposals:
        reason = "" if proposal.reason_code == "ok" else proposal.reason_code
        rows.append((proposal.id, proposal.state, proposal.writer, f"{commands.path_of(proposal)} {reason}".strip()))
    layer.show_table(("Request", "State", "From", "File"), rows, "No proposals.")


@layer.command()
def show(call: layer.Call, request: str, *, diff: bool = False) -> None:
    """Show a proposal's state, and what its file holds now.

    Flags:
        request: The request id.
        diff: Also show the change, worked out from verified bytes.

    Example:
        amq effect show raise-replicas --diff
    """
    from amq.layers.effect.requests import Rejection

    with commands.open_broker(call) as broker:
        shown = broker.show(request, diff=diff)
    if call.json:
        layer.write_json(shown.to_json())
    elif isinstance(shown, Rejection):
        call.emit(None, commands.summary(shown))
    else:
        _print(shown)


@layer.command()
def approve(
    call: layer.Call,
    request: str,
    *,
    expect: str | None = None,
    decision: str | None = None,
    ttl: layer.Period = 600.0,
    apply: bool = False,
) -> int:
    """Approve someone else's proposal.

    Flags:
        request: The request id.
        expect: Approve only if this is its effect digest, as `show` gave it.
        decision: An id for this approval, such as that of a ledger decision. The default is a new UUID.
        ttl: How long the approval can be used.
        apply: Also apply the change.

    Example:
        amq effect approve raise-replicas --apply --me user
    """
    with commands.open_broker(call) as broker:
        answer = broker.approve_and_apply if apply else broker.approve
        return _report(call, answer(_approver(call), request, expect=expect, decision=decision, ttl=ttl))


@layer.command()
def deny(call: layer.Call, request: str) -> None:
    """Refuse someone else's proposal for good, and delete its staged bytes.

    Flags:
        request: The request id.

    Example:
        amq effect deny raise-replicas --me user
    """
    with commands.open_broker(call) as broker:
        _report(call, broker.deny(_approver(call), request))


@layer.command()
def apply(call: layer.Call, request: str, stdin: str | None = None, *, file: layer.Name | None = None) -> int:
    """Carry out an approved change, at most once. Exits 0 only if the new content was verified.

    Flags:
        request: The request id.
        stdin: Give - to read unstaged content from stdin.
        file: The file that has the content, if it was not staged.

    Example:
        amq effect apply raise-replicas
    """
    with commands.open_broker(call) as broker:
        return _report(call, broker.apply(request, commands.read_content(file, stdin)))


def _ask(choices: dict[str, str]) -> str:
    """The letter of the choice that the person makes. An empty line skips, and the end of input quits."""
    if os.isatty(0):
        import termios

        termios.tcflush(0, termios.TCIFLUSH)  # Keys pressed before the diff was shown are not an answer to it.
    letters = {"approve": "a", "deny": "d", "skip": "s", "quit": "q", "": "s"}
    while (typed := layer.ask(f"{', '.join(choices.values())}?")) is not None:
        letter = letters.get(typed, typed)
        if letter in choices:
            return letter
    return "q"


def _review(call: layer.Call, broker: Broker, id: str, ttl: float, apply: bool) -> int | None:
    """Show one request, and do as the person says. Returns an exit status, or None if the person quits."""
    choices = {"a": "[a]pprove and apply" if apply else "[a]pprove", "d": "[d]eny", "s": "[s]kip", "q": "[q]uit"}
    stored = broker.reload(id)  # It may have changed while the person looked at those before it.
    try:
        _print(broker.inspect(stored, diff=True))
    except amq.AmqError as error:
        _print(broker.inspect(stored, diff=False))
        layer.tell(f"There is no diff to approve: {error}" if stored.is_staged else "Not staged, so there is no diff.")
        del choices["a"]  # Nobody approves here what they have not seen.
    letter = _ask(choices)
    if letter == "a":
        answer = broker.approve_and_apply if apply else broker.approve
        return _report(call, answer(_approver(call), id, expect=stored.effect.digest(), ttl=ttl))
    if letter == "d":
        return _report(call, broker.deny(_approver(call), id, expect=stored.effect.digest()))
    return None if letter == "q" else 0


@layer.command(common="root me")
def review(call: layer.Call, *, ttl: layer.Period = 600.0, no_apply: bool = False) -> int:
    """Go through the pending proposals: see each diff, then approve, deny or skip it.

    Flags:
        ttl: How long an approval can be used.
        no_apply: Only approve, and leave the change to `apply` or `broker`.

    Example:
        amq effect review --me user
    """
    if sys.__stdin__ is None:
        raise amq.UsageError("review reads answers from stdin; in a script, use `amq effect approve --expect`")
    status = 0
    with commands.open_broker(call) as broker:
        me = _approver(call)
        broker.config.require_approver(me)
        waiting = [stored for stored in broker.pending() if stored.handle != me]
        for number, stored in enumerate(waiting, 1):
            if number > 1:
                layer.write("\n")
            layer.write(f"[{number} of {len(waiting)}] ")
            try:
                its_status = _review(call, broker, stored.id, ttl, apply=not no_apply)
                if its_status is None:
                    break
                status = max(status, its_status)
            except amq.AmqError as error:
                layer.tell(f"amq: {error}")
                status = 1
    if not waiting:
        layer.write("Nothing waits for your approval.\n")
    return status
