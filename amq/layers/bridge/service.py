"""Run the bridge, and say how it is doing."""

from __future__ import annotations

import asyncio
import os
import random
import shutil
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from datetime import UTC, datetime
from typing import Any

import amq
from amq import layer
from amq.layers.bridge import keys, settings
from amq.layers.bridge.exchange import UNLINKED, Exchange
from amq.layers.bridge.journal import Journal
from amq.layers.bridge.record import Record
from amq.layers.bridge.server import KEEP, Server
from amq.layers.bridge.settings import Settings


def _drop_old_downloads(spool: str) -> None:
    """Those whose senders have given up."""
    with suppress(OSError), os.scandir(spool) as entries:
        for entry in entries:
            if entry.stat(follow_symlinks=False).st_mtime < time.time() - KEEP and not os.path.islink(spool):
                shutil.rmtree(entry.path, ignore_errors=True)


async def _connection(ours: Settings, record: Record, journal: Journal, home: str, once: bool) -> bool:
    server = await Server.connect(ours)
    try:
        journal.facts |= {"server": server.url, "problem": ""}
        if not once:
            journal.report(f"connected to {server.url} as {ours.name}; linked: {', '.join(ours.links) or 'nobody yet'}")
        _drop_old_downloads(f"{home}/spool")
        exchange = Exchange(ours, server, record, journal, home)
        finished = await exchange.run(once)
    finally:
        journal.facts["server"] = ""
        await server.close()
    for link in exchange.links.values():
        if finished and link.failures:
            raise amq.AmqError(f"{link.name}: {link.facts['problem']}", "server_unavailable")
    return finished


def run(queue: layer.Queue, report: Callable[[str], None], *, once: bool = False) -> dict[str, int]:
    """Carry mail until interrupted, or with `once` until there is no more. Returns what was counted."""
    Settings.load(queue).access.options()  # Waiting does not mend these.
    home, pause = settings.directory(queue, create=True), 0.1
    with ExitStack() as stack:
        try:
            stack.enter_context(layer.locked(home, timeout=0.5))
        except amq.TimedOutError:
            raise amq.AmqError("a bridge already runs for this queue; see `amq bridge status`", "running") from None
        record, journal = stack.enter_context(closing(Record(home))), Journal(home, report)
        journal.facts |= {"server": "", "problem": ""}
        stack.callback(journal.save)
        try:
            while True:
                started = time.monotonic()
                try:
                    ours = Settings.load(layer.Queue(queue.base))
                    if asyncio.run(_connection(ours, record, journal, home, once)):
                        break
                except amq.AmqError as error:
                    if once:
                        journal.facts["problem"] = str(error)
                        raise
                    journal.problem(journal.facts, str(error))
                    journal.save()
                    pause = 0.1 if time.monotonic() - started > 30 else min(5, pause * 2)
                    time.sleep(pause * random.uniform(0.5, 1))  # A thousand hosts must not come back in step.
        except KeyboardInterrupt:
            if once:
                raise
    return journal.counts


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ") if 0 < seconds < 2**34 else ""


def _is_running(home: str) -> bool:
    try:
        with layer.locked(home, timeout=0.05):  # Another `status` has it for less.
            return False
    except amq.TimedOutError:
        return True


def _link(ours: Settings, name: str, journal: Journal) -> dict[str, Any]:
    stand_in, address = ours.queue.stand_in(name), keys.address(ours.links[name])
    facts, boxes = journal.link(address), stand_in.mailboxes()
    roots = [f"{stand_in.base}/{session}".rstrip("/") for session, _ in boxes]
    dead = [(root, handle, stand_in.refused(s, handle)) for root, (s, handle) in zip(roots, boxes, strict=True)]
    return {
        "name": name,
        "address": address,
        "root": stand_in.base,
        "backlog": sum(len(stand_in.waiting(*box)) for box in boxes),
        "dead": [{"root": root, "handle": handle, "count": count} for root, handle, count in dead if count],
        "last_contact": _time(facts["heard"]),
        "problem": UNLINKED if facts["unlinked"] else facts["problem"],
    }


def status(queue: layer.Queue) -> dict[str, Any]:
    """From files alone: it opens no connection."""
    ours, home = Settings.load(queue), settings.directory(queue)
    journal, running = Journal(home), os.path.isdir(home) and _is_running(home)
    return {
        "name": ours.name,
        "code": ours.code,
        "address": ours.address,
        "servers": ours.access.shown(),
        "running": running,
        "connected": running and bool(journal.facts["server"]),
        "problem": journal.facts["problem"],
        "links": [_link(ours, name, journal) for name in ours.links],
        "refused": [entry | {"last": _time(entry["last"])} for entry in journal.facts["refused"]],
    }


def problems(found: dict[str, Any]) -> list[str]:
    """What in a `status` keeps mail from moving."""
    lines = [found["problem"]] if found["problem"] and found["running"] else []
    if (waiting := sum(link["backlog"] for link in found["links"])) and not found["running"]:
        lines.append(f"mail waits for other hosts ({waiting:,} in all), but `amq bridge run` is not running")
    for link in found["links"]:
        if link["problem"]:
            lines.append(f"{link['name']}: {link['problem']}")
        if link["dead"]:
            lines.append(f"some mail could not reach {link['name']}")
    return lines
