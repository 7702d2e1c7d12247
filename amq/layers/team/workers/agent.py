"""Run a headless agent for each job, with one conversation for each thread.

An agent that can load a conversation is started for the job and ended after it, so that it takes no memory while the
worker is idle, and any worker on the handle can go on with the thread. Any other is kept running.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import amq
from amq import layer
from amq.layers.team.workers import prompt
from amq.layers.team.workers.confinement import Confinement
from amq.layers.team.workers.connection import Connection, DidNotStart
from amq.layers.team.workers.jobs import Failed, Job
from amq.layers.team.workers.turn import Turn

_KEPT_RUNNING = 8
_NUDGES = 3
_WITHOUT_FILES = "the agent did not connect to the tools that read files, so it saw only the message"


def _try_to_lock(path: str, held: ExitStack) -> bool:
    try:
        held.enter_context(layer.locked(path, 0, quick=True))
    except amq.TimedOutError:
        return False
    return True


class AgentRunner:
    """Without a `confinement`, the agent runs in the worker's directory."""

    def __init__(self, adapter: layer.acp.Adapter, confinement: Confinement | None, *, may_write: bool) -> None:
        self._adapter, self._confinement, self._may_write = adapter, confinement, may_write
        self._has_started = False  # For any job so far.
        self._running: dict[str, Connection] = {}  # By record, the longest idle first.
        self._waiting: list[tuple[str, Job]] = []  # Each with its record.
        self._lock = threading.Lock()

    def _record_of(self, job: Job) -> str:
        """The file that has the agent's session id for the job's thread.

        Such an id means something only to one agent, and to some only in one directory. So a confined agent never
        goes on with a conversation in which an unconfined one has read what it may not.
        """
        directory = self._confinement.folder if self._confinement else os.getcwd()
        key = json.dumps([job.message.thread, self._adapter.argv, directory])
        folder = f"{job.queue.extension_dir('team', job.me)}/conversations"
        return f"{folder}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"

    def _is_next(self, record: str, job: Job) -> bool:
        rivals = [other for others_record, other in self._waiting.copy() if others_record == record]
        return job is min(rivals, key=lambda other: other.message.id)

    @contextmanager
    def _alone_in(self, record: str, job: Job) -> Iterator[None]:
        """A conversation takes one prompt at a time, the oldest first. Waiting for that uses up no timeout."""
        with ExitStack() as held:
            self._waiting.append((record, job))
            held.callback(self._waiting.remove, (record, job))

            def take_turn() -> bool:
                job.started = time.monotonic()
                job.check()
                return self._is_next(record, job) and _try_to_lock(f"{record}.lock", held)

            layer.wait_until(take_turn, None, 0.05)
            yield

    def _connection_for(self, record: str, job: Job) -> Connection:
        with self._lock:
            kept = self._running.pop(record, None)
        if kept and kept.is_running():
            return kept
        if kept:
            kept.close()
        adapter = self._adapter
        if adapter.folder_flag and job.files:
            adapter = replace(adapter, argv=[*adapter.argv, adapter.folder_flag, job.folder])
        options = adapter.writing if self._may_write else adapter.unconfined
        return Connection(adapter, job.environment, options, os.getcwd())

    def _open(self, connection: Connection, record: str, job: Job) -> None:
        earlier = (layer.read_file(record, 1 << 16) or b"").decode(errors="replace")
        try:
            connection.open(job, earlier)
        except DidNotStart as error:
            if self._has_started:  # So it is set up, and this is an outage, or a fault of this one job's.
                raise Failed(str(error)) from None
            raise
        self._has_started = True
        if connection.session != earlier:
            layer.write_file(record, connection.session.encode())
            if earlier:
                job.remark("in a new conversation, since the agent no longer has this thread's")

    def _converse(self, connection: Connection, job: Job) -> None:
        turn = Turn(job, may_write=self._may_write)
        stop_reason = connection.prompt(
            job, turn, prompt.of(job, may_write=self._may_write, is_confined=bool(self._confinement))
        )
        for _ in range(_NUDGES):
            if turn.was_just_refused:  # Some agents then end their turn, to hear from their person.
                stop_reason = connection.prompt(job, turn, prompt.AFTER_A_REFUSAL)
        turn.finish(stop_reason, connection.stderr)

    def _run_confined(self, confinement: Confinement, record: str, job: Job) -> None:
        """The agent is never kept running, since the tools that it was given end with the job."""
        with closing(confinement.serve_files(job)) as server:
            adapter, env = replace(self._adapter, argv=confinement.argv), confinement.environment(job)
            options = confinement.prepare(env, server.endpoint)
            with closing(Connection(adapter, env, options, confinement.folder)) as connection:
                self._open(connection, record, job)
                self._converse(connection, job)
        if not server.was_reached:
            job.remark(_WITHOUT_FILES)
            job.output.write(f"\n\n(From amq: {_WITHOUT_FILES}.)".encode())

    def run(self, job: Job) -> None:
        record = self._record_of(job)
        with self._alone_in(record, job), ExitStack() as ending:
            if self._confinement:
                return self._run_confined(self._confinement, record, job)
            connection = self._connection_for(record, job)
            ending.callback(connection.close)
            if not connection.session:
                self._open(connection, record, job)
            self._converse(connection, job)
            if not connection.can_load:
                ending.pop_all()
                self._keep(record, connection)

    def _keep(self, record: str, connection: Connection) -> None:
        with self._lock:
            self._running[record] = connection
            surplus = [self._running.pop(key) for key in list(self._running)[:-_KEPT_RUNNING]]
        for oldest in surplus:
            oldest.close()

    def close(self) -> None:
        while self._running:
            self._running.popitem()[1].close()
