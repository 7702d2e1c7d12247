"""Run one of the project's own commands, `prepare` or `check`, with nobody at its keyboard."""

from __future__ import annotations

import hashlib
import os
import select
import subprocess
import time
from collections.abc import Sequence
from typing import NamedTuple

from amq import layer
from amq.layers.team import processes
from amq.layers.team.command_context import unpinned

_MARK = "AMQ_JOB"  # As for a worker's job: what has this variable is never taken for the person.
_KEPT_BYTES = 4000
_GRACE = 2.0
_TICK = 0.05
# A hook of Git's may have started amq. These would lead the command's own Git to that hook's checkout.
_OF_A_GIT_HOOK = ("GIT_COMMON_DIR", "GIT_DIR", "GIT_INDEX_FILE", "GIT_PREFIX", "GIT_WORK_TREE")


class Failure(NamedTuple):
    """`cause` follows the command's name in a sentence. `output` is the end of both streams, and is not escaped."""

    cause: str
    output: str = ""
    has_started: bool = True


def _end(mark: str, leaders: Sequence[int] = ()) -> None:
    def find() -> set[processes.Process]:
        marked = processes.by_mark(_MARK).get(mark, set())
        return processes.families([*leaders, *(each.pid for each in marked)])

    processes.end(find, _GRACE)


def _follow(process: subprocess.Popen[bytes], timeout: float) -> bytes:
    """Wait for its end, or for the timeout, and return the end of its output.

    The end of the output is not waited for, since a child in the background may keep the pipe open.
    """
    assert process.stdout
    deadline, tail, pipes = time.monotonic() + timeout, b"", [process.stdout.fileno()]
    while True:
        is_last_read = process.poll() is not None or time.monotonic() > deadline
        for pipe in select.select(pipes, [], [], 0 if is_last_read else _TICK)[0]:
            if data := os.read(pipe, 1 << 20):
                tail = (tail + data)[-_KEPT_BYTES:]
            else:
                pipes = []
        if is_last_read:
            return tail


def run(argv: Sequence[str], directory: str, timeout: float) -> Failure | None:
    """None if it succeeds. Nothing that it has started outlasts it, nor does an earlier run in this directory."""
    mark = hashlib.sha256(os.fsencode(os.path.realpath(directory))).hexdigest()[:16]
    env = {name: value for name, value in unpinned().items() if name not in _OF_A_GIT_HOOK}
    _end(mark)  # An amq that was killed has left its command running.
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
                output = _follow(process, timeout).decode(errors="replace")
                status = process.returncode
            finally:
                _end(mark, [process.pid])
    if status is None:
        return Failure(f"had not ended after {layer.format_span(timeout)}, and was stopped", output)
    if status:
        return Failure(f"exited with status {status}" if status > 0 else f"was killed by signal {-status}", output)
    return None
