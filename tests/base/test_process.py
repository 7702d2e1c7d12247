"""Linux is read directly and other systems through psutil. Both ways must tell the same."""

import glob
import os
import pty
import sys
import types
from contextlib import ExitStack
from functools import partial

import psutil
import pytest
from support import eventually

from amq.base import process
from amq.layers.team import processes


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_process_is_found_until_it_ends(app, monkeypatch, platform):
    monkeypatch.setattr(process, "sys", types.SimpleNamespace(platform=platform))
    child = app.popen(["sleep", "100"])
    eventually(lambda: process.command_line(child.pid) == ["sleep", "100"])
    found = process.find(child.pid)
    assert (found.parent, found.name) == (os.getpid(), "sleep")
    child.kill()
    eventually(lambda: process.find(child.pid) is None)  # Nobody has waited for it yet.
    child.wait()
    assert (process.find(child.pid), process.command_line(child.pid), process.environment(child.pid)) == (None, [], {})


@pytest.fixture
def on_macos(monkeypatch):
    monkeypatch.setattr(process, "sys", types.SimpleNamespace(platform="darwin"))


def test_a_running_agent_stays_alive_when_the_clock_is_set(app, monkeypatch, on_macos):
    agent = process.find(app.popen(["sleep", "100"]).pid)
    unshifted = psutil.Process.create_time
    monkeypatch.setattr(psutil.Process, "create_time", lambda self: unshifted(self) + 1)  # As psutil does on macOS.
    assert agent.is_alive()


@pytest.mark.parametrize("error", [SystemError, OSError, psutil.AccessDenied])
def test_a_process_that_cannot_be_read_is_still_alive_and_breaks_nothing(app, monkeypatch, on_macos, error):
    def refuse(*_):
        raise error

    pid = app.popen(["sleep", "100"]).pid
    for question in ("environ", "cmdline", "name", "open_files", "net_connections"):
        monkeypatch.setattr(psutil.Process, question, refuse)
    assert process.find(pid) in process.running()
    for probe in (process.environment, process.command_line, process.open_files, process.listening_ports):
        assert not probe(pid)
    assert processes.by_mark("AMQ_JOB") == {}


@pytest.mark.parametrize("platform", [sys.platform, "darwin"])
def test_a_terminal_that_is_opened_after_the_first_question_is_known(app, monkeypatch, platform):
    monkeypatch.setattr(process, "sys", types.SimpleNamespace(platform=platform))
    without = app.popen(["sleep", "100"], start_new_session=True).pid
    assert not process.has_terminal(without)
    known = set(glob.glob("/dev/pts/*"))
    with ExitStack() as opened:
        terminal = None
        while terminal is None or terminal in known:
            for end in (ends := pty.openpty()):
                opened.callback(os.close, end)
            terminal = os.ttyname(ends[1])
        pid = app.popen(["sleep", "100"], preexec_fn=partial(os.login_tty, ends[1])).pid
        assert process.has_terminal(pid)
        assert process.foreground_group(pid, terminal) == pid
        assert process.foreground_group(pid, os.devnull) == process.foreground_group(pid, "/dev/gone") == 0
        assert process.foreground_group(without, terminal) == 0
    assert not process.has_terminal(2**22 - 1)
