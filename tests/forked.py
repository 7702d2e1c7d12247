"""Run an `amq` command in a fork of a process that has imported amq already.

Starting Python and importing amq takes longer than most commands do, and more so while branches are recorded. A fork
is still a process of its own, with its own directory, variables, streams and locks. Whatever depends on how the
program was started gets a real start: see `can_run`.
"""

import gc
import importlib
import itertools
import marshal
import os
import pkgutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import traceback
import types

import branches

# These stay running, replace themselves, or are found by their command line or the variables that they started with.
_NEED_A_REAL_START = {"coop", "launch", "mcp", "start", "stop", "ui", "wake", "worker"}
# Python reads these as it starts.
_READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")
_LEFT_TO_THE_COMMAND = ("amq.mcp", "amq.web", ".tools", ".pages", ".__main__")
_LIBRARIES = ("filelock", "orjson", "platformdirs", "psutil", "rich.console", "rich.table", "tomlkit")
_CHANGES = ("write", "fsync", "link", "rename", "unlink", "mkdir")
_PATIENCE = 120
_PIPE_HOLDS = 16_384  # On macOS; more on Linux.


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(_READ_AT_START)}


def _scratch():
    return tempfile.TemporaryFile(dir="/tmp")  # Some tests give TMPDIR a full disk.


def _stdin(input):
    if input is None:
        return open(os.devnull, "rb")
    reading, writing = os.pipe()
    os.write(writing, input)
    os.close(writing)
    return open(reading, "rb")


def _content(descriptor):
    return os.pread(descriptor, os.fstat(descriptor).st_size, 0)


class Server:
    """Runs one command at a time."""

    def __init__(self):
        self._socket, theirs = socket.socketpair()
        self._variables = _read_at_start(os.environ)
        self._lock = threading.Lock()
        with theirs:
            argv = [sys.executable, __file__, str(theirs.fileno())]
            self._process = subprocess.Popen(argv, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], cwd="/")

    def close(self):
        self._socket.close()
        self._process.wait()

    def can_run(self, argv, env, input=None):
        starts_alike = _NEED_A_REAL_START.isdisjoint(argv[1:3]) and _read_at_start(env) == self._variables
        return starts_alike and len(input or b"") <= _PIPE_HOLDS

    def run(self, argv, env, cwd, input=None, killed_at=None):
        """The exit status, stdout and stderr. None if another thread's command is running.

        With `killed_at`, the command dies by SIGKILL just before that change to a file, counted from 1.
        """
        if not self._lock.acquire(blocking=False):
            return None
        try:
            with _scratch() as call, _stdin(input) as stdin, _scratch() as stdout, _scratch() as stderr:
                os.umask(umask := os.umask(0o077))
                os.write(call.fileno(), marshal.dumps((argv, env, cwd, umask, killed_at)))
                socket.send_fds(self._socket, [b"!"], [file.fileno() for file in (call, stdin, stdout, stderr)])
                return int(self._socket.recv(100)), _content(stdout.fileno()), _content(stderr.fileno())
        finally:
            self._lock.release()


def _import_amq():
    import amq

    for module in pkgutil.walk_packages(amq.__path__, "amq."):
        if not any(part in module.name for part in _LEFT_TO_THE_COMMAND):
            importlib.import_module(module.name)
    for library in (*_LIBRARIES, "typer.rich_utils"):
        importlib.import_module(library)


def _die_before_change(number):
    from amq.base import fs

    changes = itertools.count(1)

    def fatal(call):
        def change(*arguments):
            if next(changes) == number:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments)

        return change

    fs.os = types.SimpleNamespace(**vars(os) | {name: fatal(getattr(os, name)) for name in _CHANGES})


def _be_the_command(argv, env, cwd, umask, killed_at, streams, report):
    from amq import cli

    status = 1
    try:
        for descriptor, stream in enumerate(streams):
            os.dup2(stream, descriptor)
            os.close(stream)
        os.chdir(cwd)
        os.umask(umask)
        os.environ.clear()
        os.environ.update(env)
        sys.argv = argv
        signal.alarm(_PATIENCE)
        if killed_at:
            _die_before_change(killed_at)
        status = cli.run(argv[1:])
    except SystemExit as exit:
        status = exit.code or 0
    except BaseException:  # noqa: BLE001  As Python itself would report it.
        traceback.print_exc()
    finally:
        # The server saves these with its own. A data file for each command would cost more than the command.
        if measured := branches.taken:
            os.pwrite(report, marshal.dumps({file: lines for file, lines in measured.items() if lines}), 0)
        sys.modules["posix"]._exit(status)  # `branches` has replaced `os._exit` with one that saves.


def _serve(connection, report):
    del sys.path[0]  # This folder, which the real command does not have.
    _import_amq()
    # What has run is set aside, so that each fork reports only its own.
    taken = {file: set(steps) for file, steps in branches.taken.items()}
    for steps in branches.taken.values():
        steps.clear()
    gc.freeze()  # Or each fork's first collection would copy every page.
    while descriptors := socket.recv_fds(connection, 1, 4)[1]:
        call, *streams = descriptors
        arguments = marshal.loads(_content(call))
        os.close(call)
        os.ftruncate(report, 0)
        if not (child := os.fork()):
            connection.close()
            _be_the_command(*arguments, streams, report)
        for stream in streams:
            os.close(stream)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        connection.send(str(status).encode())
        if measured := _content(report):
            for file, lines in marshal.loads(measured).items():
                taken.setdefault(file, set()).update(lines)
    branches.taken.update(taken)


if __name__ == "__main__":
    with socket.socket(fileno=int(sys.argv[1])) as connection, _scratch() as report:
        _serve(connection, report.fileno())
