"""Run a program on a pseudo-terminal with job control, as a shell would: Ctrl-Z suspends it, and signals reach it."""

from __future__ import annotations

import os
import resource
import signal
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NoReturn

# The signals that amq forwards to the program, rather than acting on them itself.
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
    """Replace this process with the program."""
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these, and exec would pass that on.
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(path, list(argv), env)


def end_like(status: int) -> NoReturn:
    """End this process as a child ended, given its wait status: with the same exit status, or by the same signal."""
    if os.WIFSIGNALED(status):
        number = os.WTERMSIG(status)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # Our core dump would overwrite the child's.
        if number != signal.SIGKILL:
            signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    os._exit(os.WEXITSTATUS(status))


def start(master: int, terminal: int, path: str, argv: Sequence[str], env: Mapping[str, str]) -> int:
    """Start the program on the pseudo-terminal whose two ends are `master` and `terminal`. Returns a process id.

    That id is not the program's, but that of its parent, which leads the terminal's session. It stops and ends when the
    program does, and forwards signals to it. The program cannot lead it, since the kernel would ignore its Ctrl-Z.
    """
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, PASSED_ON)  # Until there is a program to pass them to.
    if leader := os.fork():
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return leader
    try:  # From here on, this is the leader.
        os.close(master)
        redirected_stderr = None if os.isatty(2) else os.dup(2)
        os.login_tty(terminal)
        if redirected_stderr is not None:
            os.dup2(redirected_stderr, 2)
        program = os.fork()
        if program == 0:
            # Take the terminal's foreground. That raises SIGTTOU in a background group, which would stop us.
            os.setpgid(0, 0)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTTOU])
            os.tcsetpgrp(0, os.getpid())
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
            become(path, argv, env)
        # Parent and child both make the group, so that it exists before any signal is sent to it.
        with suppress(OSError):  # The child was first, and has already started the program or ended.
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
    """Stop whenever the program stops, continue it when we are continued, and end as it ends."""
    while os.WIFSTOPPED(status := os.waitpid(program, os.WUNTRACED)[1]):
        os.kill(os.getpid(), signal.SIGSTOP)
        _signal_group(program, signal.SIGCONT)
    end_like(status)
