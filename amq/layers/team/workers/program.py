"""Run a command for each job: the body is its stdin, and its stdout is the reply."""

from __future__ import annotations

import os
import select
import subprocess
import time
from collections.abc import Callable, Sequence

from amq.layers.team import processes
from amq.layers.team.workers import children, quota
from amq.layers.team.workers.jobs import Failed, Job, Tail

_TICK = 0.1
# A command may end before its output does, if that goes through a child such as `tee`. But a child that merely runs
# on in the background keeps stdout open too. So the wait for the output's end has these limits, in seconds.
_LAST_WORDS = 1.0  # After a command has failed.
_SILENCE = 2.5  # Since the last output, once there has been some.
_LONGEST_WAIT = 30.0


class Program:
    def __init__(self, argv: Sequence[str]) -> None:
        self._argv = argv

    def run(self, job: Job) -> None:
        mark = children.new_mark()
        with processes.mark_file(children.MARK, mark) as inherited:
            self._run(job, mark, inherited)

    def _run(self, job: Job, mark: str, inherited: int) -> None:
        errors, pipe = Tail(), subprocess.PIPE
        env = {**job.environment, **job.variables(), children.MARK: mark}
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
                    raise Failed(error.cause, str(job.output.tail), str(errors)) from None
                raise
        if status := process.returncode:
            children.end(process.pid, mark, set())  # Or each attempt could leave a daemon.
            cause = f"exit status {status}" if status > 0 else f"killed by signal {-status}"
            stdout, stderr = str(job.output.tail), str(errors)
            speaks_of_quota = status == os.EX_TEMPFAIL or quota.is_spoken_of(stdout) or quota.is_spoken_of(stderr)
            raise Failed(cause, stdout, stderr, speaks_of_quota=speaks_of_quota)

    def close(self) -> None:
        """Nothing outlasts its job."""


class _Exchange:
    """As `Popen.communicate`, but it can be stopped, keeps no more than it must, and waits for no background child."""

    def __init__(self, process: subprocess.Popen[bytes], job: Job, errors: Tail) -> None:
        assert process.stdin and process.stdout and process.stderr
        self._process, self._job, self._stdin = process, job, process.stdin
        self._stdout = process.stdout.fileno()
        self._unsent = memoryview(job.message.body_bytes)
        self._readers: dict[int, Callable[[bytes], None]] = {
            self._stdout: job.output.write,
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
        if self._process.returncode:
            self._read_last_words()
        else:
            self._read_rest_of_output()
        children.end_group(self._process.pid)

    def _read_last_words(self) -> None:
        deadline = time.monotonic() + _LAST_WORDS
        while self._readers and self._pass_data(_TICK) and time.monotonic() < deadline:
            self._job.check()

    def _read_rest_of_output(self) -> None:
        """Raises Failed if the output is known to be incomplete: none has come yet, or it is still coming."""
        output = self._job.output
        ended = last_output = time.monotonic()
        while self._stdout in self._readers:
            self._job.check()
            size = output.size
            self._pass_data(_TICK)
            now = time.monotonic()
            if output.size > size:
                last_output = now
            elif output.size and now > last_output + _SILENCE:
                self._job.remark("a background process kept stdout open")
                return
            if now > ended + _LONGEST_WAIT:
                problem = f"its output had not ended {_LONGEST_WAIT:g} s after the command did"
                raise Failed(f"{problem}; wait for background processes, or send their stdout elsewhere")
