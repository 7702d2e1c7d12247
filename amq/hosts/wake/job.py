"""Run a program on a pseudo-terminal as a shell would, so that it can be suspended and gets its signals."""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGTSTP,
    signal.SIGUSR1,
    signal.SIGUSR2,
)


def become(path: str, argv: Sequence[str], env: Mapping[str, str]) -> NoReturn:
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on.
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(path, list(argv), env)


def end_like(status: int) -> NoReturn:
    """End as the child with this wait status did, by the same signal if it was one."""
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # The child's core is the one that matters.
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


def start(master: int, terminal: int, path: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Returns the id of a child that stops and ends when the program does, and passes signals on to it.

    That child leads the terminal's session. The program could not: the kernel ignores Ctrl-Z for a session's leader.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)  # Until there is a program to pass them to.
    if leader := os.fork():
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return leader
    try:
        os.close(master)
        errors = None if os.isatty(2) else os.dup(2)
        os.login_tty(terminal)
        if errors is not None:
            os.dup2(errors, 2)
        if not (program := os.fork()):
            os.setpgid(0, 0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            os.tcsetpgrp(0, os.getpid())
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            become(path, argv, env)
        with suppress(OSError):  # The program has just ended.  # Whichever of the two comes first does it.
            os.setpgid(program, program)
        for number in PASSED_ON:
            signal.signal(number, lambda number, _: _signal_group(program, number))
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        _follow(program)
    except OSError as error:
        os.write(2, f"amq: {argv[0]} could not be run ({error.strerror}); check that it is a program\n".encode())
    finally:
        os._exit(126)


def _signal_group(program: int, number: int) -> None:
    with suppress(OSError):  # The program has just ended.
        os.killpg(program, number)


def _follow(program: int) -> NoReturn:
    while os.WIFSTOPPED(status := os.waitpid(program, os.WUNTRACED)[1]):
        os.kill(os.getpid(), signal.SIGSTOP)
        _signal_group(program, signal.SIGCONT)
    end_like(status)
