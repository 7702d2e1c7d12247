"""The effect layer's tools. An agent can propose and look; approving is not offered."""

from __future__ import annotations

from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from amq import layer
from amq.layers.effect import proposing, requests, targets
from amq.layers.effect.broker import Broker
from amq.layers.effect.config import EffectConfig

_PROPOSALS_ROOM = 2000  # Bytes of a result. The targets get the rest.


class Target(TypedDict):
    target_file_id: str
    canonical_relpath: str
    current_digest: str


class Proposal(TypedDict):
    request_id: str
    state: str
    reason_code: str
    other_proposal_rejected: NotRequired[str]


class EffectStatus(TypedDict):
    targets: list[Target]
    proposals: list[Proposal]


def _summary(proposal: requests.Proposal) -> Proposal:
    return {"request_id": proposal.id, "state": proposal.state, "reason_code": proposal.reason_code}


def _status_of(broker: Broker, request_id: str) -> Proposal:
    shown = broker.show(request_id)
    if isinstance(shown, requests.Rejection):
        return _summary(shown)
    summary = _summary(shown.stored)
    if shown.other_rejection:
        summary["other_proposal_rejected"] = shown.other_rejection.reason_code
    return summary


def _targets(call: layer.ToolCall, config: EffectConfig) -> list[dict[str, Any]]:
    """The targets, with digests only for the files that the agent may read.

    An agent can make any file a target, and its digest would confirm a guess at its content.
    """
    rows = []
    for state in targets.states(config):
        path = f"{config.workspace}/{state.descriptor.canonical_relpath}"
        reason = "it lies outside the project" if config.base.relative(path) is None else call.why_denied(path)
        if reason:
            state = targets.TargetState(state.descriptor, "", "withheld")
            step = "run `amq effect target list` in your shell"
            call.warn(f"this tool gives no digest of {state.descriptor.target_file_id}, as {reason}; {step}")
        rows.append(state.to_json())
    return rows


def effect_status(
    call: layer.ToolCall, request_id: Annotated[str, Field(description="From effect_propose")] = ""
) -> EffectStatus:
    """Check on a proposed file change. With no id, list the guarded files and their digests, and your proposals."""
    with Broker(call.queue) as broker:
        if request_id:
            return {"targets": [], "proposals": [_status_of(broker, request_id)]}
        mine = [proposal for proposal in broker.listing() if proposal.writer.partition("@")[0] == call.me]
        newest = call.fit([_summary(proposal) for proposal in reversed(mine)], "effect list", _PROPOSALS_ROOM)
        rows = call.fit(_targets(call, broker.config), "effect target list", call.room - _PROPOSALS_ROOM)
        return {"targets": rows, "proposals": newest[::-1]}


def effect_propose(
    call: layer.ToolCall,
    target: Annotated[str, Field(description="Its target_file_id from effect_status")],
    content: Annotated[str, Field(description="The whole new file")],
    pre: Annotated[str, Field(description="Its digest from effect_status, taken before you read the file")],
    request_id: Annotated[str, Field(description="Any word; makes a retry safe")] = "",
) -> Proposal:
    """Propose new content for a guarded file instead of editing it. The answer comes as mail."""
    config, data = EffectConfig(call.queue), content.encode(errors="surrogatepass")
    sent = proposing.propose(config, call.me, target, data, pre, request_id=request_id or None)
    return {"request_id": sent.request_id, "state": "sent", "reason_code": "ok"}


# Not even effect_status is read-only: it takes in the proposals that wait, and answers them by mail.
ALL = [layer.tool(effect_status), layer.tool(effect_propose)]
