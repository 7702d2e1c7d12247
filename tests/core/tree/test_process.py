"""Linux is read directly and other systems through psutil. Both ways must tell the same."""

import os
import sys
import types

import pytest
from support import eventually

from amq.core.tree import process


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
