"""Finding an agent's open mail, and giving it to another."""

from __future__ import annotations

from typing import NamedTuple

from amq.layer.queue import Queue
from amq.library.boundary import as_amq_error
from amq.queue import addressing, layout, tree
from amq.queue.whereabouts import has_been_seen_in, runs_in, where_it_runs
from amq.requests import handing_over


class Whereabouts(NamedTuple):
    """An agent's mailbox in the root `queue`: whether it `runs` or `has_been_seen` there, and `has_open_mail`."""

    queue: Queue
    runs: bool
    has_been_seen: bool
    has_open_mail: bool


def whereabouts(queue: Queue, handle: str) -> list[Whereabouts]:
    """For each root of the tree in which the agent has a mailbox, the base root first."""
    with as_amq_error:
        return [
            Whereabouts(
                Queue._of(root),
                runs=runs_in(root.path, handle),
                has_been_seen=has_been_seen_in(root.path, handle),
                has_open_mail=bool(handing_over.open_mail_of(root, handle)),
            )
            for root in tree.places(queue._root)
            if handle in layout.handles(root.path)
        ]


class Handover(handing_over.Handover):
    """The open mail of the agent `owner`, which is to go to `heir`. Nothing moves before `pass_on`.

    `heir` may be `handle@session`. A plain handle that runs only in another root means the agent there.
    `by` is who tells the owner to stop work on the requests that it has seen.
    """

    def __init__(self, queue: Queue, owner: str, heir: str, by: str = layout.HUMAN) -> None:
        root = queue._root
        address = addressing.read(root, heir)
        if "@" not in heir and heir != owner:
            address = where_it_runs(root, address.handle)
        super().__init__(root, owner, address, by)
