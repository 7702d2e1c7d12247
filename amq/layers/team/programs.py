"""Run one of the project's own commands, `prepare` or `check`, with nobody at its keyboard."""

from __future__ import annotations

import os
import select
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

from amq import layer
from amq.layers.team import paths, processes
from amq.layers.team.command_context import unpinned

_MARK = "AMQ_JOB"  # As for a worker's job: what has this variable is never taken for the person.
_KEPT_BYTES = 4000
_MOST_MIB = 256  # A command that prints more is taken to be in a loop.
_BETWEEN_LINES = 0.5
_GRACE = 2.0
_TICK = 0.05
# A hook of Git's may have started amq. These would lead the command's own Git to that hook's checkout.
_OF_A_GIT_HOOK = ("GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_WORK_TREE")

_is_ending = threading.Event()


class Interrupted(BaseException):
    """What Ctrl-C is to the main thread. It is no failure of the command's."""


def interrupt_all() -> None:
    """For a process that is ending: `run` ends its command in every thread, and raises Interrupted."""
    _is_ending.set()


class Failure(NamedTuple):
    """`cause` follows the command's name in a sentence. `output` is the end of both streams, and is not escaped."""

    cause: str
    output: str = ""
    has_started: bool = True
    status: int | None = None

    def in_one_line(self) -> str:
        """The cause, with the last line of the output."""
        lines = self.output.strip().splitlines()
        return f"{self.cause} ({lines[-1].strip()[:200]})" if lines else self.cause


def _end(mark: str, leaders: Sequence[int] = ()) -> None:
    def find() -> set[processes.Process]:
        marked = processes.by_mark(_MARK).get(mark, set())
        return processes.families([*leaders, *(each.pid for each in marked)])

    processes.end(find, _GRACE)


def end_leftovers(directory: str) -> None:
    """End the command that a killed amq has left running in this directory."""
    _end(paths.digest(directory))


def _follow(process: subprocess.Popen[bytes], timeout: float, show: Callable[[str], None] | None) -> tuple[bytes, int]:
    """Wait for its end, or for a limit of time or output. Returns the end of its output, and the size of it all.

    The end of the output is not waited for, since a child in the background may keep the pipe open.
    """
    assert process.stdout
    deadline, tail, pipes = time.monotonic() + timeout, b"", [process.stdout.fileno()]
    size, shown_at = 0, 0.0
    while True:
        if _is_ending.is_set():
            raise Interrupted
        is_last_read = process.poll() is not None or time.monotonic() > deadline or size > _MOST_MIB << 20
        for pipe in select.select(pipes, [], [], 0 if is_last_read else _TICK)[0]:
            if data := os.read(pipe, 1 << 20):
                tail = (tail + data)[-_KEPT_BYTES:]
                size += len(data)
                if show and time.monotonic() > shown_at + _BETWEEN_LINES:
                    shown_at = time.monotonic()
                    show(tail.decode(errors="replace").rstrip().rpartition("\n")[2][-200:])
            else:
                pipes = []
        if is_last_read:
            return tail, size


def run(
    argv: Sequence[str], directory: str, timeout: float, show: Callable[[str], None] | None = None
) -> Failure | None:
    """None if it succeeds. Nothing that it has started outlasts it, nor does an earlier run in this directory.

    `show` is given its latest line of output, at most twice a second.
    """
    mark = paths.digest(directory)
    env = {name: value for name, value in unpinned().items() if name not in _OF_A_GIT_HOOK}
    end_leftovers(directory)
    with processes.mark_file(_MARK, mark) as inherited:
        try:
            process = subprocess.Popen(
                argv,
                cwd=directory,
                env=env | {_MARK: mark, "PWD": directory},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
                pass_fds=[inherited],
            )
        except OSError as error:
            return Failure(f"could not be started ({error.strerror})", has_started=False)
        with process:
            try:
                tail, size = _follow(process, timeout, show)
                status = process.returncode
            finally:
                _end(mark, [process.pid])
    output = tail.decode(errors="replace")
    if status is None and size > _MOST_MIB << 20:
        return Failure(f"had printed over {_MOST_MIB} MiB, and was stopped", output)
    if status is None:
        return Failure(f"had not ended after {layer.format_span(timeout)}, and was stopped", output)
    if status:
        cause = f"exited with status {status}" if status > 0 else f"was killed by signal {-status}"
        return Failure(cause, output, status=status)
    return None
