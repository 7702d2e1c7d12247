"""`effect`: look at proposals, answer them and apply them."""

from __future__ import annotations

import os
import sys

import amq
from amq import layer
from amq.layers.effect import commands

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layers.effect.broker import Broker
    from amq.layers.effect.contract import Json

_FILE = {"pre": "the old content", "post": "the new content", "neither": "neither the old nor the new content"}
_OUTCOMES = {
    "replacement_verified": "The file has the approved content.",
    "not_attempted": "The file was not touched. It must be unchanged, yours, and without links. Propose again.",
    "target_unchanged": "The system refused the rename, and the approval is used up; propose the change again.",
    "replacement_may_have_occurred": "The file may have been replaced; check it, and the .amq-bak file beside it.",
}


def _print(view: Json) -> None:
    lines = [commands.summary(view)]
    if change := view.get("effect"):
        lines += [f"From:   {view['writer']} (self-declared)", f"Effect: {change['effect_digest']}"]
        lines.append(f"Target: {change['target_file_id']}, which holds {_FILE[view['file_matches']]}")
    lines += [f"In:     {view['workspace']}, not the project's folder"] if "workspace" in view else []
    lines += [f"Approved by {view['approver']} as decision {view['decision_id']}"] if "approver" in view else []
    lines += [_OUTCOMES[view["result"]["outcome"]]] if "result" in view else []
    if code := view.get("other_proposal_rejected"):
        lines.append(f"Another proposal with this request id was rejected ({code}); send that one under a new id.")
    if "outcome" in view:
        lines.append("An apply began and has not finished: its outcome is unknown.")
    shown = [*map(layer.one_line, lines), *map(layer.show_diff_line, view.get("diff", ()))]
    layer.write("".join(f"{line}\n" for line in shown))


def _report(call: layer.Call, view: Json) -> int:
    call.emit(view, commands.summary(view), *([_OUTCOMES[view["result"]["outcome"]]] if "result" in view else []))
    return int(view["state"] == "failed")


@layer.command()
def list_(call: layer.Call, *, state: layer.Name | None = None) -> None:
    """List the proposals, oldest first.

    Flags:
        state: Only pending, rejected, denied, approving, approved, claimed, completed, failed or expired ones.

    Example:
        amq effect list --state pending
    """
    with commands.broker_of(call) as broker:
        views = broker.listing(state or "")
    if call.json:
        return layer.write_json({"schema_version": 1, "requests": views})
    rows = [
        (
            *(commands.request_id(view), view["state"], view["writer"]),
            f"{view.get('effect', {}).get('canonical_relpath', '')} {view['reason_code']}".removesuffix(" ok").strip(),
        )
        for view in views
    ]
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
    with commands.broker_of(call) as broker:
        view = broker.show(request, diff=diff)
    layer.write_json(view) if call.json else _print(view)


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
    with commands.broker_of(call) as broker:
        view = broker.approve(call.named_me(), request, expect=expect, decision=decision, ttl=ttl)
        return _report(call, broker.apply(request) if apply else view)


@layer.command()
def deny(call: layer.Call, request: str) -> None:
    """Refuse someone else's proposal for good, and delete its staged bytes.

    Flags:
        request: The request id.

    Example:
        amq effect deny raise-replicas --me user
    """
    with commands.broker_of(call) as broker:
        _report(call, broker.deny(call.named_me(), request))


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
    with commands.broker_of(call) as broker:
        return _report(call, broker.apply(request, commands.exact_bytes(file, stdin)))


def _review(call: layer.Call, broker: Broker, id: str, ttl: float, apply: bool) -> int | None:
    """The exit status that this request earns, or None to stop."""
    choices = {"a": "[a]pprove and apply" if apply else "[a]pprove", "d": "[d]eny", "s": "[s]kip", "q": "[q]uit"}
    try:
        _print(view := broker.show(id, diff=True))
    except amq.AmqError as error:
        _print(view := broker.show(id))
        layer.tell(f"There is no diff to approve: {error}" if view["staged"] else "Not staged, so there is no diff.")
        del choices["a"]  # Nobody approves here what they have not seen.
    if os.isatty(0):
        import termios

        termios.tcflush(0, termios.TCIFLUSH)  # Keys pressed before the diff was shown are not an answer to it.
    words = {"approve": "a", "deny": "d", "skip": "s", "quit": "q", "": "s"}
    while (typed := layer.ask(f"{', '.join(choices.values())}?")) is not None:
        if (answer := words.get(typed, typed)) in choices:
            break
    if typed is None or answer == "q":
        return None
    digest = view["effect"]["effect_digest"]
    if answer == "a":
        view = broker.approve(call.named_me(), id, expect=digest, ttl=ttl)
        return _report(call, broker.apply(id) if apply else view)
    return _report(call, broker.deny(call.named_me(), id, expect=digest)) if answer == "d" else 0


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
    with commands.broker_of(call) as broker:
        broker.home.require_approver(me := call.named_me())
        waiting = [view for view in broker.listing("pending") if view["writer"].partition("@")[0] != me]
        for number, view in enumerate(waiting, 1):
            if number > 1:
                layer.write("\n")
            layer.write(f"[{number} of {len(waiting)}] ")
            try:
                if (earned := _review(call, broker, commands.request_id(view), ttl, not no_apply)) is None:
                    break
                status |= earned
            except amq.AmqError as error:
                layer.tell(f"amq: {error}")
                status = 1
    if not waiting:
        layer.write("Nothing waits for your approval.\n")
    return status
