"""How the bridge is doing, from its files alone. This opens no connection."""

from __future__ import annotations

import os
from datetime import UTC, datetime
from typing import Any, NamedTuple

import amq
from amq import layer
from amq.layers.bridge import keys, settings
from amq.layers.bridge.exchange import UNLINKED
from amq.layers.bridge.journal import Journal, RefusalEntry
from amq.layers.bridge.settings import BridgeSettings


def timestamp(seconds: float) -> str:
    """In UTC, or "" for never. A damaged file may hold any number."""
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if 0 < seconds < 2**34 else ""


class DeadMail(NamedTuple):
    """The mail to one mailbox of a linked project that could not be carried."""

    root: str
    handle: str
    messages: int


class LinkStatus(NamedTuple):
    name: str
    address: str
    root: str
    backlog: int
    dead: list[DeadMail]
    last_contact: str
    problem: str

    def to_json(self) -> dict[str, Any]:
        dead = [{"root": root, "handle": handle, "count": count} for root, handle, count in self.dead]
        return self._asdict() | {"dead": dead}


class BridgeStatus(NamedTuple):
    name: str
    code: str
    address: str
    servers: list[str]
    running: bool
    connected: bool
    problem: str
    links: list[LinkStatus]
    refused: list[RefusalEntry]

    def to_json(self) -> dict[str, Any]:
        refused = [refusal.to_json() | {"last": timestamp(refusal.last)} for refusal in self.refused]
        return self._asdict() | {"links": [link.to_json() for link in self.links], "refused": refused}

    def obstacles(self) -> list[str]:
        """What keeps mail from moving."""
        lines = []
        waiting = sum(link.backlog for link in self.links)
        if self.running and self.problem:
            lines.append(self.problem)
        if waiting and not self.running:
            lines.append(f"mail waits for other hosts ({waiting:,} in all), but `amq bridge run` is not running")
        for link in self.links:
            if link.problem:
                lines.append(f"{link.name}: {link.problem}")
            if link.dead:
                lines.append(f"some mail could not reach {link.name}")
        return lines


def _is_running(directory: str) -> bool:
    """A running bridge keeps its directory locked."""
    if not os.path.isdir(directory):
        return False
    try:
        with layer.locked(directory, timeout=0.05):  # Another `status` holds the lock for less time than that.
            return False
    except amq.TimedOutError:
        return True


def _link_status(ours: BridgeSettings, name: str, journal: Journal) -> LinkStatus:
    stand_in, address = ours.queue.stand_in(name), keys.address(ours.links[name])
    backlog, dead = 0, []
    for session, handle in stand_in.mailboxes():
        backlog += len(stand_in.waiting(session, handle))
        if count := stand_in.refused(session, handle):
            dead.append(DeadMail(f"{stand_in.base}/{session}".rstrip("/"), handle, count))
    state = journal.link(address)
    problem = UNLINKED if state.unlinked else state.problem
    return LinkStatus(name, address, stand_in.base, backlog, dead, timestamp(state.heard), problem)


def read(queue: layer.Queue) -> BridgeStatus:
    ours, directory = BridgeSettings.load(queue), settings.directory(queue)
    journal, is_running = Journal(directory), _is_running(directory)
    return BridgeStatus(
        name=ours.name,
        code=ours.code,
        address=ours.address,
        servers=ours.access.public_urls(),
        running=is_running,
        connected=is_running and bool(journal.server),
        problem=journal.problem,
        links=[_link_status(ours, name, journal) for name in ours.links],
        refused=journal.refusals,
    )
