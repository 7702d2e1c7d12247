"""Run a headless agent for each job, with one conversation for each thread.

An agent that can load a conversation is started for the job and ended after it, so that it takes no memory while the
worker is idle, and any worker on the handle can go on with the thread. Any other is kept running.
"""

from __future__ import annotations

import hashlib
import json
import os
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress

import amq
from amq import layer
from amq.layers.team import prompt
from amq.layers.team.adapters import Access, Adapter
from amq.layers.team.connection import Connection
from amq.layers.team.jobs import Job
from amq.layers.team.turn import Turn

_KEPT_RUNNING = 8


@contextmanager
def _alone_in(record: str, job: Job) -> Iterator[None]:
    """A conversation takes one prompt at a time."""
    with ExitStack() as lock:
        while True:
            with suppress(amq.TimedOutError):
                lock.enter_context(layer.locked(f"{record}.lock", 0.1))
                break
            job.check()
        yield


class Agent:
    """`records` is the directory that has the agent's session id for each thread."""

    def __init__(self, adapter: Adapter, env: Mapping[str, str], records: str, *, may_write: bool) -> None:
        self._adapter, self._env, self._records, self._may_write = adapter, env, records, may_write
        self._running: dict[str, Connection] = {}  # By record, the longest idle first.
        self._lock = threading.Lock()

    def _record_of(self, thread: str) -> str:
        """A session id means something only to one agent, and to some only in one directory."""
        key = json.dumps([thread, self._adapter.argv, os.getcwd()])
        return f"{self._records}/{hashlib.sha256(key.encode()).hexdigest()[:32]}"

    def _connection_for(self, job: Job) -> Connection:
        adapter = self._adapter
        argv = [*adapter.argv, adapter.folder_flag, job.folder] if adapter.folder_flag and job.files else adapter.argv
        return Connection(argv, self._env, adapter.writing if self._may_write else adapter.reading or Access())

    def run(self, job: Job) -> None:
        record = self._record_of(job.message.thread)
        with _alone_in(record, job), ExitStack() as ending:
            earlier = (layer.read_file(record, 1 << 16) or b"").decode(errors="replace")
            with self._lock:
                connection = self._running.pop(record, None) or self._connection_for(job)
            ending.callback(connection.close)
            if not connection.session:
                connection.open(job, earlier)
            if earlier not in ("", connection.session):
                job.remarks.append("in a new conversation, since the agent no longer has this thread's")
            connection.prompt(job, Turn(job, may_write=self._may_write), prompt.of(job, may_write=self._may_write))
            if connection.session != earlier:
                layer.write_file(record, connection.session.encode())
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
