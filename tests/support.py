"""Run the installed `amq` as a user would, in a scratch project."""

import contextlib
import ctypes
import itertools
import json
import os
import pty
import shutil
import signal
import subprocess
import sys
import time
import types
from pathlib import Path

import branches
import psutil
import pytest

import amq
from amq.base import fs
from amq.queue import operations as queues
from amq.queue import roots
from amq.queue.context import Context

AMQ = str(Path(sys.executable).with_name("amq"))
LIBC = ctypes.CDLL(None)
REPO = Path(__file__).resolve().parent.parent


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return result


def has_ended(process):
    """For a `psutil.Process`, which may be reaped between two questions."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def is_gone(pid):
    try:
        return has_ended(psutil.Process(int(pid)))
    except psutil.NoSuchProcess:
        return True


def files_with(text, top):
    """Programs that are still running may rename their temporary files meanwhile."""
    found = []
    for path in top.rglob("*"):
        with contextlib.suppress(FileNotFoundError):
            if path.is_file() and text.encode() in path.read_bytes():
                found.append(path)
    return found


def with_file_calls(patch, stand_in):
    """Have `amq.base.fs` use a stand-in for `os`, and sync through it on any system. See also test_macos.py."""
    patch.setattr(fs, "os", stand_in)
    patch.setattr(fs, "sys", types.SimpleNamespace(platform="linux"))


def letter(id, body="hello\n", **fields):
    """A message as another program would write it."""
    header = {"schema": 1, "id": id, "from": "ann", "to": ["bob"], "thread": "t", "created": "2026-01-01T10:00:00Z"}
    return f"---json\n{json.dumps(header | fields, indent=2)}\n---\n{body}".encode()


def need(program):
    """Skip a test whose tool is missing, except in CI, which installs them all."""
    if not shutil.which(program):
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


linux_only = pytest.mark.linux_only


def bound_by_modes():
    """A `preexec_fn` after which file modes apply. Root is bound too, which works only on Linux."""
    if os.geteuid() == 0:
        for capability in (1, 2):  # CAP_DAC_OVERRIDE, CAP_DAC_READ_SEARCH
            assert LIBC.prctl(24, capability, 0, 0, 0) == 0  # PR_CAPBSET_DROP


class Result:
    def __init__(self, status, stdout, stderr):
        self.status, self.stdout = status, stdout or b""
        self.out, self.err = self.stdout.decode(errors="replace"), stderr.decode(errors="replace")
        assert "Traceback" not in self.err, self.err

    def expecting(self, status):
        assert status is None or self.status == status, (self.status, self.out[:2000], self.err)
        return self

    @property
    def json(self):
        return json.loads(self.stdout)


class Project:
    forks = None  # The `forked.Server` that `run` uses where it can.

    def __init__(self, path):
        self.path = path
        self.root = path / ".agent-mail"
        self.env = {}
        self._started = []
        path.mkdir(parents=True, exist_ok=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._started:
            if branches.taken:  # They are being recorded.
                process.send_signal(branches.SAVE_AND_DIE)
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(1)
            process.kill()
            with process:
                pass

    def init(self, *agents):
        queues.init(Context(print, str(self.path)), str(self.root), agents)
        self.amqrc(root=".agent-mail")
        return self

    def sessions(self, *names):
        for name in names:
            queues.create_session(roots.find(Context(print, str(self.path))), name)

    def amqrc(self, content=None, **values):
        path = self.path / ".amqrc"
        path.write_bytes(json.dumps(values).encode() if content is None else content)
        path.chmod(0o644)

    def pin(self, session):
        self.env |= {"AM_ROOT": str(self.root / session), "AM_BASE_ROOT": str(self.root), "AM_SESSION": session}

    def _environment(self, more):
        path = {"PATH": f"{Path(AMQ).parent}{os.pathsep}{os.environ['PATH']}"}
        return {name: os.fsdecode(value) for name, value in (os.environ | path | self.env | (more or {})).items()}

    def popen(self, argv, *, env=None, cwd=".", **streams):
        streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | streams
        process = subprocess.Popen(argv, cwd=self.path / cwd, env=self._environment(env), **streams)
        self._started.append(process)
        return process

    def start(self, line, *words, **options):
        """`line` is split at spaces; `words` are passed as they are."""
        return self.popen([AMQ, *line.split(), *words], **options)

    def finish(self, process, status=0, input=None):
        stdout, stderr = process.communicate(input, timeout=120)
        return Result(process.returncode, stdout, stderr or b"").expecting(status)

    def _run_forked(self, argv, input, env=None, cwd=".", killed_at=None):
        """None if the command needs a real start."""
        argv, env = list(map(os.fsdecode, argv)), self._environment(env)
        ran = self.forks.can_run(argv, env, input) and self.forks.run(argv, env, str(self.path / cwd), input, killed_at)
        return Result(*ran) if ran else None

    def run(self, line, *words, status=0, input=None, **options):
        can_fork = self.forks and options.keys() <= {"env", "cwd", "killed_at"}
        if can_fork and (result := self._run_forked([AMQ, *line.split(), *words], input, **options)):
            return result.expecting(status)
        if input is not None:
            options["stdin"] = subprocess.PIPE
        return self.finish(self.start(line, *words, **options), status, input)

    def json(self, line, *words, **options):
        """The JSON of a healthy call, which must leave stderr empty."""
        result = self.run(line, *words, "--json", **options)
        assert result.err == ""
        return result.json

    def sh(self, script, status=0, shell="sh", **options):
        return self.finish(self.popen([shell, "-c", script], **options), status)

    def on_terminal(self, line, *words, env=None):
        """What a person would see, stderr included."""
        master, slave = pty.openpty()
        env = {"TERM": "xterm-256color", "COLUMNS": "160"} | (env or {})
        process = self.start(line, *words, stdout=slave, stderr=slave, env=env)
        os.close(slave)
        seen = b""
        try:
            while chunk := os.read(master, 65536):
                seen += chunk
        except OSError:
            pass
        os.close(master)
        process.wait()
        return seen.decode()

    def mailbox(self, me, session=""):
        return amq.Mailbox(me, self.root / session)

    def send(self, body="hello", to="bob", me="ann", **options):
        return self.mailbox(me).send(to, body, **options).id

    def box(self, me, box="inbox/new", session=""):
        return self.root / session / "agents" / me / box

    def files(self, me, box="inbox/new", session=""):
        return sorted(path.name for path in self.box(me, box, session).rglob("*") if not path.is_dir())

    def put(self, id, content=None, box="inbox/new", me="bob", **fields):
        path = self.box(me, box) / f"{id}.md"
        path.write_bytes(letter(id, **fields) if content is None else content)
        os.utime(path, (time.time() - 5,) * 2)
        return path

    def snapshot(self):
        """Every file, but for the queue's caches, which looking may bring up to date."""
        paths = (path for path in self.path.rglob("*") if "/meta/cache/" not in f"{path}/")
        return {str(path): path.read_bytes() if path.is_file() else None for path in paths}


def killed_at_each_step(project, line):
    """Run a command again and again from the same files, killed one step later each time. Yields after each."""
    saved = project.path.with_name(f"{project.path.name}.saved")
    shutil.copytree(project.path, saved, symlinks=True)
    for step in itertools.count(1):
        if project.run(line, killed_at=step, status=None).status != -signal.SIGKILL:
            assert step > 3
            return
        yield step
        shutil.rmtree(project.path)
        shutil.copytree(saved, project.path, symlinks=True)
