"""The effect layer's tools. An agent can propose and look; approving is not offered."""

from __future__ import annotations

from typing import Annotated, Any, NotRequired

from pydantic import Field
from typing_extensions import TypedDict

from amq import layer
from amq.layers.effect import proposing
from amq.layers.effect.broker import Broker
from amq.layers.effect.home import Home

_PROPOSALS_ROOM = 2000


class Target(TypedDict):
    target_file_id: str
    canonical_relpath: str
    current_digest: str


class Proposal(TypedDict):
    request_id: str
    state: str
    reason_code: str
    other_proposal_rejected: NotRequired[str]


class Standing(TypedDict):
    targets: list[Target]
    proposals: list[Proposal]


def _proposal(view: dict[str, Any]) -> Proposal:
    id = view.get("effect", view)["client_request_id"]
    found: Proposal = {"request_id": id, "state": view["state"], "reason_code": view["reason_code"]}
    if "other_proposal_rejected" in view:
        found["other_proposal_rejected"] = view["other_proposal_rejected"]
    return found


def _targets(call: layer.ToolCall, home: Home) -> list[dict[str, Any]]:
    """An agent can register any file, and a digest confirms a guess. So it gets those of files that it may read."""
    targets = home.targets()
    for target in targets:
        path = f"{home.workspace}/{target['canonical_relpath']}"
        reason = "it lies outside the project" if home.base.relative(path) is None else call.why_denied(path)
        if reason:
            target |= {"current_digest": "", "reason_code": "withheld"}
            step = "run `amq effect target list` in your shell"
            call.warn(f"this tool gives no digest of {target['target_file_id']}, as {reason}; {step}")
    return targets


def effect_status(call: layer.ToolCall, request_id: str = "") -> Standing:
    """Check on a proposed file change. With no id, list the guarded files and their digests, and your proposals."""
    with Broker(call.queue) as broker:
        if request_id:
            return {"targets": [], "proposals": [_proposal(broker.show(request_id))]}
        mine = [view for view in broker.listing() if view["writer"].partition("@")[0] == call.me]
        newest = call.fit([_proposal(view) for view in reversed(mine)], "effect list", _PROPOSALS_ROOM)
        targets = call.fit(_targets(call, broker.home), "effect target list", call.room - _PROPOSALS_ROOM)
        return {"targets": targets, "proposals": newest[::-1]}


def effect_propose(
    call: layer.ToolCall,
    target: str,
    content: Annotated[str, Field(description="The whole new file")],
    pre: Annotated[str, Field(description="Its digest from effect_status, taken before you read the file")],
    request_id: str = "",
) -> Proposal:
    """Propose new content for a guarded file instead of editing it. The answer comes as mail."""
    home, data = Home(call.queue), content.encode(errors="surrogatepass")
    sent = proposing.propose(home, call.me, target, data, pre, request_id=request_id or None)
    return {"request_id": sent["client_request_id"], "state": sent["state"], "reason_code": "ok"}


# Looking takes in the proposals that wait, and answers them by mail.
ALL = [layer.tool(effect_status), layer.tool(effect_propose)]
