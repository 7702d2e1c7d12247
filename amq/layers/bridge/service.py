"""Run the bridge: connect, exchange mail, and connect again whenever that ends."""

from __future__ import annotations

import asyncio
import os
import random
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import amq
from amq import layer
from amq.layers.bridge import settings
from amq.layers.bridge.exchange import Exchange
from amq.layers.bridge.journal import Journal, RunCounts
from amq.layers.bridge.record import MailRecord
from amq.layers.bridge.server import RETENTION, Server
from amq.layers.bridge.settings import BridgeSettings

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 5.0  # Seconds before connecting again.
_STABLE = 30.0  # After a connection that lasted this long, the pauses start short again.


def _drop_old_downloads(spool: str) -> None:
    """Delete the partial downloads whose other parts the server no longer keeps."""
    if os.path.islink(spool):
        return
    # There is no spool until the first download. What cannot be deleted now is tried at the next connection.
    with suppress(OSError), os.scandir(spool) as entries:
        for entry in entries:
            if entry.stat(follow_symlinks=False).st_mtime < time.time() - RETENTION:
                shutil.rmtree(entry.path, ignore_errors=True)


async def _use_one_connection(
    ours: BridgeSettings, record: MailRecord, journal: Journal, directory: str, once: bool
) -> bool:
    """True if a run with `once` has finished. False if the settings have changed, and must be read again."""
    server = await Server.connect(ours)
    try:
        journal.server, journal.problem = server.url, ""
        if not once:
            journal.report(f"connected to {server.url} as {ours.name}; linked: {', '.join(ours.links) or 'nobody yet'}")
        _drop_old_downloads(f"{directory}/spool")
        exchange = Exchange(ours, server, record, journal, directory)
        has_finished = await exchange.run(once)
    finally:
        journal.server = ""
        await server.close()
    for link in exchange.links.values():
        if has_finished and link.failures:
            raise amq.AmqError(f"{link.name}: {link.state.problem}", "server_unavailable")
    return has_finished


def _keep_connecting(queue: layer.Queue, record: MailRecord, journal: Journal, directory: str, once: bool) -> None:
    pause = _FIRST_PAUSE
    while True:
        started = time.monotonic()
        try:
            ours = BridgeSettings.load(layer.Queue(queue.base))
            if asyncio.run(_use_one_connection(ours, record, journal, directory, once)):
                return
        except amq.AmqError as error:
            is_new = str(error) != journal.problem
            journal.problem = str(error)
            if once:
                raise
            if is_new:
                journal.warn(journal.problem)
            journal.save()
            pause = _FIRST_PAUSE if time.monotonic() - started > _STABLE else min(_LONGEST_PAUSE, pause * 2)
            time.sleep(pause * random.uniform(0.5, 1))  # A thousand hosts must not come back in step.


def run(queue: layer.Queue, report: Callable[[str], None], *, once: bool = False) -> RunCounts:
    """Carry mail until interrupted, or with `once` until there is no more."""
    BridgeSettings.load(queue).access.options()  # Fail now if a credential is unusable: retrying would not mend it.
    directory = settings.directory(queue, create=True)
    with ExitStack() as stack:
        try:
            stack.enter_context(layer.locked(directory, timeout=0.5))
        except amq.TimedOutError:
            raise amq.AmqError("a bridge already runs for this queue; see `amq bridge status`", "running") from None
        record = stack.enter_context(closing(MailRecord(directory)))
        journal = Journal(directory, report)
        journal.server = journal.problem = ""
        stack.callback(journal.save)
        try:
            _keep_connecting(queue, record, journal, directory, once)
        except KeyboardInterrupt:
            if once:  # Otherwise this is how the bridge is meant to be stopped.
                raise
    return journal.counts
