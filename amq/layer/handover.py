"""Giving one agent's open mail to another."""

from __future__ import annotations

from amq.layer.queue import Queue
from amq.requests import handing_over


class Handover(handing_over.Handover):
    """The open mail of the agent `owner`, which is to go to `heir`. Nothing moves before `pass_on`."""

    def __init__(self, queue: Queue, owner: str, heir: str) -> None:
        super().__init__(queue._root, owner, heir)
