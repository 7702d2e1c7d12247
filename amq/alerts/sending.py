"""Send one alert to one target, and keep a note of a failure for `doctor`."""

from __future__ import annotations

import os
import subprocess
import sys
from contextlib import suppress
from typing import NamedTuple

from amq.alerts import desktop
from amq.alerts.targets import Target
from amq.base import clock, codec, fs, process, state_folder
from amq.base.errors import AmqError
from amq.queue import config

TIMEOUT = 20  # Seconds. Apprise allows a service 4 to connect and 4 to answer, and some take several calls.


class Alert(NamedTuple):
    title: str
    body: str


class Failure(NamedTuple):
    """`reason` is in amq's own words, and so holds no secret."""

    at: str
    reason: str


def _run(argv: list[str], stdin: bytes, *, says_why: bool = False) -> None:
    """Raises AmqError unless the program succeeds. One that `says_why` prints a reason that is safe to show."""
    try:
        ended = process.run(
            argv,
            TIMEOUT,
            input=stdin,
            stdout=subprocess.PIPE if says_why else subprocess.DEVNULL,
            cwd=os.path.expanduser("~"),  # Where no project's file can stand in for one of the person's.
            env=desktop.environment(),
        )
    except OSError as error:
        raise AmqError(f"it could not be started ({error.strerror})") from None
    except subprocess.TimeoutExpired:
        raise AmqError(f"it took more than {TIMEOUT} seconds") from None
    if ended.returncode:
        reason = (ended.stdout or b"").decode(errors="replace").strip()
        raise AmqError(reason or f"it ended with status {ended.returncode}")


def _deliver(target: Target, alert: Alert) -> None:
    match target.kind:
        case "url":
            job = codec.dumps({"url": target.words[0]} | alert._asdict())
            _run([sys.executable, "-P", "-m", "amq.alerts.via_apprise"], job, says_why=True)
        case "command":
            _run(list(target.words), f"{alert.title}\n{alert.body}\n".encode())
        case "desktop":
            _run(desktop.command(desktop.program(), alert.title, alert.body), b"")


def _failure_path(target: Target) -> str:
    return state_folder.path("alerts", "failures", f"{target.id}.json")


def send(target: Target, alert: Alert) -> Failure | None:
    """None if the target has taken it."""
    path, failure = _failure_path(target), None
    try:
        _deliver(target, alert)
    except AmqError as error:
        failure = Failure(clock.stamp(), str(error))
    with suppress(OSError):  # On a full disk alerts must still go, and the caller is told of a failure anyway.
        if failure:
            fs.make_dirs(os.path.dirname(path))
            fs.replace(path, codec.dumps(failure._asdict()), sync=False)
        else:
            fs.remove(path)
    return failure


def last_failure(target: Target) -> Failure | None:
    """None if the last alert to it has succeeded, or there has been none."""
    record = config.read_or_empty(_failure_path(target))
    return Failure(str(record.get("at", "")), str(record["reason"])) if "reason" in record else None
