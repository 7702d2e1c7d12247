"""The whole tree at a glance, whoever asks."""

from __future__ import annotations

from amq.core.requests.glance import Glance

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.codec import Json
    from amq.core.tree.roots import Root


def of(root: Root) -> Json:
    """Its `agents`, its open `requests`, and what `needs_you`. Nothing is marked as read."""
    found = Glance(root)
    return {"agents": found.agents, "requests": found.requests, "needs_you": found.needs_you}
