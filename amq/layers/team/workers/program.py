"""Run a command for each job: the body is its stdin, and its stdout is the reply."""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence

from amq.layers.team import processes
from amq.layers.team.workers import children
from amq.layers.team.workers.jobs import Failed, Job, Limited, Tail, is_about_quota

_TICK = 0.1
_LAST_WORDS = 1.0  # For a child that still writes after the command has ended, such as a `tee`.


class Program:
    def __init__(self, argv: Sequence[str], env: Mapping[str, str]) -> None:
        self._argv, self._env = argv, dict(env)

    def run(self, job: Job) -> None:
        mark = children.new_mark()
        with processes.mark_file(children.MARK, mark) as inherited:
            self._run(job, mark, inherited)

    def _run(self, job: Job, mark: str, inherited: int) -> None:
        errors, pipe = Tail(), subprocess.PIPE
        env = self._env | job.variables() | {children.MARK: mark}
        try:
            process = subprocess.Popen(
                self._argv,
                bufsize=0,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                env=env,
                start_new_session=True,
                pass_fds=[inherited],
            )
        except OSError as error:
            raise children.cannot_start(self._argv[0], error) from None
        with process:
            try:
                _Exchange(process, job, errors).run()
            except BaseException as error:
                children.end(process.pid, mark, processes.families([process.pid]))
                if isinstance(error, Failed):
                    raise Failed(errors.after(str(error))) from None
                raise
        if status := process.returncode:
            children.end(process.pid, mark, set())  # Or each attempt could leave a daemon.
            reason = errors.after(f"exit status {status}" if status > 0 else f"killed by signal {-status}")
            is_limited = status == os.EX_TEMPFAIL or is_about_quota(str(errors).rpartition("\n")[2])
            raise (Limited if is_limited else Failed)(reason)

    def close(self) -> None:
        """Nothing outlasts its job."""


class _Exchange:
    """As `Popen.communicate`, but it can be stopped, keeps no more than it must, and waits for no background child."""

    def __init__(self, process: subprocess.Popen[bytes], job: Job, errors: Tail) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._job, self._stdin = process, job, process.stdin
        self._unsent = memoryview(job.message.body_bytes)
        self._readers: dict[int, Callable[[bytes], None]] = {
            process.stdout.fileno(): job.output.write,
            process.stderr.fileno(): errors.write,
        }
        self._poll = select.poll()
        os.set_blocking(self._stdin.fileno(), False)
        self._poll.register(self._stdin, select.POLLOUT)
        for fd in self._readers:
            self._poll.register(fd, select.POLLIN)

    def _feed(self) -> None:
        try:
            self._unsent = self._unsent[self._stdin.write(self._unsent) or 0 :]
        except BrokenPipeError:
            self._unsent = self._unsent[:0]  # A program need not read its input.
        if not self._unsent:
            self._poll.unregister(self._stdin)
            self._stdin.close()

    def _pass_data(self, seconds: float) -> bool:
        """False if no pipe was ready in that time."""
        ready = self._poll.poll(seconds * 1000)
        for fd, _ in ready:
            if fd not in self._readers:
                self._feed()
            elif data := os.read(fd, 1 << 16):
                self._readers[fd](data)
            else:
                self._poll.unregister(fd)
                del self._readers[fd]
        return bool(ready)

    def run(self) -> None:
        pause = 0.00002  # A program mostly ends a moment after it has closed its output.
        while self._process.poll() is None:
            self._job.check()
            if self._readers or not self._stdin.closed:
                self._pass_data(_TICK)
            else:
                time.sleep(pause)
                pause = min(2 * pause, _TICK)
        deadline = time.monotonic() + _LAST_WORDS
        while self._readers and self._pass_data(_TICK) and time.monotonic() < deadline:
            self._job.check()
        children.end_group(self._process.pid)
