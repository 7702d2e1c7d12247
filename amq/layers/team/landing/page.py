"""The page's Land button. A check may take half an hour, so a landing runs beside the server."""

from __future__ import annotations

import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import amq
from amq import layer

if TYPE_CHECKING:
    from amq.layers.team.landing.outcome import Outcome

_PATIENCE = 15.0
_OUTPUT_SIGN = "| "  # How a line of progress begins that the check has printed.


@dataclass
class Attempt:
    """A landing of the commit `head` by the page. Once it has ended, it has an `outcome` or a `problem`."""

    handle: str
    session: str
    head: str
    began: float = field(default_factory=time.time)
    ended: float = 0.0
    step: str = "Looking at the branch"
    latest_output: str = ""
    outcome: Outcome | None = None
    problem: str = ""

    def _note(self, line: str) -> None:
        if line.startswith(_OUTPUT_SIGN):
            self.latest_output = line.removeprefix(_OUTPUT_SIGN)
        else:
            self.step, self.latest_output = line, ""

    def run(self, queue: layer.Queue) -> None:
        from amq.layers.team import programs
        from amq.layers.team.landing.operations import land

        try:
            self.outcome = land(queue, self.handle, head=self.head, progress=self._note)
        except (amq.AmqError, OSError) as error:
            self.problem = str(error)
        except programs.Interrupted:
            self.problem = "the page was stopped"
        finally:
            self.ended = time.time()


_attempts: dict[tuple[str, str], Attempt] = {}  # The latest for each handle and session, until it is dismissed.
_lock = threading.Lock()


def _land(queue: layer.Queue, form: Mapping[str, str]) -> str:
    from amq.layers.team.branches.repository import Repository

    handle, session, head = form["handle"], form["session"], form["head"]
    if not (layer.is_handle(handle) and head):
        raise amq.UsageError("a landing must name the agent and the commit that were shown; load the page again")
    queue = queue.sibling(session)
    if Repository(queue).into != form["into"]:
        raise amq.AmqError("Nothing has landed: the main checkout is on another branch than the card showed.")
    with _lock:
        earlier = _attempts.get((handle, session))
        if earlier and not earlier.ended:
            return "already_landing"
        attempt = _attempts[handle, session] = Attempt(handle, session, head)
    # A landing that is cut short can be run again, so the server need not wait long for it when it is stopped.
    threading.Thread(target=attempt.run, args=[queue], daemon=True).start()
    return "landing"


def stop() -> None:
    """End the checks that are running, which would outlast the server. No agent is told that its check has failed."""
    with _lock:
        running = [attempt for attempt in _attempts.values() if not attempt.ended]
    if running:
        from amq.layers.team import programs

        programs.interrupt_all()
        layer.wait_until(lambda: all(attempt.ended for attempt in running), _PATIENCE)


def _dismiss(queue: layer.Queue, form: Mapping[str, str]) -> str:
    agent = (form["handle"], form["session"])
    with _lock:
        if agent not in _attempts or not _attempts[agent].ended:
            raise amq.NotFoundError("that result has been dismissed already, or another landing has begun")
        del _attempts[agent]
    return "landing_dismissed"


def _facts(queue: layer.Queue) -> dict[str, object]:
    with _lock:
        return {"attempts": list(_attempts.values())}


SECTIONS = [layer.Section("needs", _facts, "team/landing/cards.html", need_kind="land")]
ACTIONS = {"land": _land, "dismiss-landing": _dismiss}
