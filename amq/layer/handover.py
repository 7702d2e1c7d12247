"""Giving one agent's open mail to another."""

from __future__ import annotations

from amq.layer.queue import Queue
from amq.queue import addressing, layout
from amq.requests import forwarding, handing_over


class Handover(handing_over.Handover):
    """The open mail of the agent `owner`, which is to go to `heir`. Nothing moves before `pass_on`.

    `heir` may be `handle@session`. A plain handle that has gone or was never seen here means the one that runs in
    another root. `by` is who tells the owner to stop work on the requests that it has seen.
    """

    def __init__(self, queue: Queue, owner: str, heir: str, by: str = layout.HUMAN) -> None:
        root = queue._root
        address = addressing.read(root, heir)
        if "@" not in heir and heir != owner:
            address = forwarding.where_it_is(root, address.handle)
        super().__init__(root, owner, address, by)
