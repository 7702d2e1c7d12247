"""Linux is read directly and other systems through psutil. Both ways must tell the same."""

import os
import sys
import types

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
    for question in ("environ", "cmdline", "name", "open_files", "net_connections", "terminal"):
        monkeypatch.setattr(psutil.Process, question, refuse)
    assert process.find(pid) in process.running()
    for probe in (process.environment, process.command_line, process.open_files, process.listening_ports):
        assert not probe(pid)
    assert not process.has_terminal(pid)
    assert processes.by_mark("AMQ_JOB") == {}
