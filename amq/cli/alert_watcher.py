"""The program that watches a queue for alerts. `alerts.standby` starts it, with the base root as its argument."""

from __future__ import annotations

import os
import select
import sys

from amq import layers
from amq.alerts import standby
from amq.alerts.watcher import Watcher
from amq.base import fs
from amq.hosts import IDENTITY
from amq.queue.context import Context
from amq.queue.roots import Root


def watcher_of(base: str) -> Watcher:
    def open_base() -> Root:
        """Anew for each look, so that a change of `.amqrc` counts. The starter's pin and handle do not."""
        return Root(Context(lambda _: None, os.path.dirname(base), {}, IDENTITY), base, "flag", base=base)

    return Watcher(open_base, layers.covering, layers.with_needs)


def main(base: str) -> None:
    # The watcher of a process that has just ended may still be sending its last alert.
    with fs.Lock(standby.folder(base), patience=fs.LONG_PATIENCE):
        watcher_of(base).run(has_starter_ended=lambda: bool(select.select([0], [], [], 0)[0]))


if __name__ == "__main__":
    main(sys.argv[1])
