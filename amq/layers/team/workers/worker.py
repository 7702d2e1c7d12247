"""Serve a handle: choose the next job for each free slot, until the worker is stopped."""

from __future__ import annotations

import threading
import time
from contextlib import closing

import amq
from amq import layer
from amq.layers.team.workers.attempt import TICK, Attempt, Shared
from amq.layers.team.workers.jobs import JobKey
from amq.layers.team.workers.served import ServedRoot, ServedRoots

_WATCH_FOR = 2.0  # Seconds, after which the folders to watch are chosen again. Others are looked at every tick.


class Worker:
    """Each of its `slots` is a thread that runs one job at a time."""

    def __init__(self, roots: ServedRoots, shared: Shared, slots: int) -> None:
        self._roots, self._shared, self._slots = roots, shared, slots
        self._choosing = threading.Lock()  # Held by the one free slot that looks for mail.
        self._running: list[Attempt] = []
        self._turn, self._turn_ends = 0, 0.0  # Which root is looked at first, and until when.
        self._error: BaseException | None = None

    def serve(self) -> None:
        shared = self._shared
        slots = [threading.Thread(target=self._fill_a_slot) for _ in range(self._slots)]
        with closing(shared.folders), closing(shared.runner):
            for slot in slots:
                slot.start()
            for slot in slots:
                while slot.is_alive():
                    slot.join(TICK)
                    self._keep_house()
        if self._error:
            raise self._error

    def _keep_house(self) -> None:
        shared = self._shared
        if shared.log.error:
            shared.stop()
        if not shared.is_stopping:
            self._roots.refresh()
        shared.state.update()

    def _fill_a_slot(self) -> None:
        try:
            while attempt := self._wait_for_a_job():
                try:
                    attempt.carry_out()
                finally:
                    self._running.remove(attempt)
        except BaseException as error:  # noqa: BLE001  `serve` raises it, once the other slots have ended their jobs.
            self._error = self._error or error
            self._shared.stop()

    def _wait_for_a_job(self) -> Attempt | None:
        """None when the slot is to end."""

        def look() -> Attempt | bool:
            return self._shared.is_stopping or self._choose() or self._is_done()

        with self._choosing:
            while True:
                folders = [root.inbox.folder for root in self._roots.all]
                if result := layer.wait_for_files(look, folders, _WATCH_FOR, interval=TICK, due=self._next_due):
                    return result if isinstance(result, Attempt) else None

    def _next_due(self) -> float:
        """Seconds until a rest or a pause ends, which makes no file event."""
        return self._shared.quota.rest_left() or min(self._shared.retries.pausing().values(), default=TICK)

    def _is_done(self) -> bool:
        if not self._shared.rules.once:
            return False
        inboxes = {root.session: root.inbox for root in self._roots.all}
        waiting = (key for key in self._shared.retries.waiting() if key.session in inboxes)
        return not any(inboxes[key.session].is_unread(key.file_name) for key in waiting)

    def _choose(self) -> Attempt | None:
        quota = self._shared.quota
        if quota.rest_left():
            return None
        # A job that has started since the suspect spoke is about to settle the matter. This is noted first, since
        # it may end at any moment.
        suspect = quota.suspect
        is_being_settled = suspect and any(attempt.started >= suspect.since for attempt in self._running.copy())
        attempt = self._lease_next()
        if attempt or not suspect or is_being_settled or quota.suspect is not suspect:
            return attempt
        quota.allow_those_that_have_spoken()
        if not (attempt := self._lease_next()):
            self._shared.rest(suspect)
        return attempt

    def _lease_next(self) -> Attempt | None:
        passed_over = self._shared.retries.pausing().keys() | self._shared.quota.behind_the_others()
        roots = self._roots.all
        # The roots take turns, so that a long queue in one holds up no other. A turn may have several quick jobs.
        first = self._turn if time.monotonic() < self._turn_ends else self._turn + 1
        for number in range(first, first + len(roots)):
            root = roots[number % len(roots)]
            if message := self._lease_in(root, passed_over):
                if number != self._turn:
                    self._turn, self._turn_ends = number, time.monotonic() + TICK
                attempt = Attempt(self._shared, root, message, time.monotonic())
                self._running.append(attempt)
                return attempt
        return None

    def _lease_in(self, root: ServedRoot, passed_over: set[JobKey]) -> amq.Message | None:
        """Trouble in one root, or a full disk, ends no worker that is meant to stay. Losing its own mailbox does."""
        rules = self._shared.rules
        if not (root is self._roots.home or root.is_worth_a_look()):
            return None
        if not root.inbox.is_ours():
            self._roots.look_again()
            return None
        try:
            return root.inbox.take(rules.lease, {key.file_name for key in passed_over if key.session == root.session})
        except amq.AmqError as error:
            if root is self._roots.home and (rules.once or isinstance(error, amq.NotFoundError)):
                raise
            if root.inbox.is_ours():  # Or its session has just been removed.
                self._shared.log.warn(f"no mail can be taken for now: {error}")
            return None
