"""In odd surroundings amq works if that is possible, and otherwise refuses before it changes anything."""

import os
import resource
import shutil
import signal
import sys

import pytest
from support import REPO, need
from test_hooks import event


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
def test_what_root_writes_in_a_users_queue_is_that_users(app):
    (app.path / "log").touch()
    app.sh("chown -R 1234:1234 .")
    assert "run amq as that user" in app.run("who", status=1).err
    (app.path / ".amqrc").unlink()
    app.sh("amq send --me ann --to bob --body x --attach log --key k && amq recv --me bob --lease 1h")
    app.sh("amq session create dev && amq decide s --me ann && amq claim take a --intent i --me ann")
    app.run("hook claude --me cy", input=event(app, "SessionStart"))
    assert [path for path in app.root.rglob("*") if path.lstat().st_uid != 1234] == []


def full_disk():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))


@pytest.mark.parametrize("moment", ["SessionStart", "PostToolUse", "Stop"])
def test_a_hook_tells_of_mail_although_nothing_can_be_written(app, moment):
    app.send()
    quiet = {"RECORD_BRANCHES_IN": ""}  # It could not write either.
    said = app.run("hook claude --me bob", input=event(app, moment), preexec_fn=full_disk, env=quiet)
    assert "unread" in said.out.lower()


def test_an_edit_is_not_stopped_for_good_although_nothing_can_be_written(app):
    app.run("claim take api --intent i --me ann")
    edit = {"tool_name": "replace", "tool_input": {"file_path": "api/a.py"}}
    options = {"preexec_fn": full_disk, "env": {"RECORD_BRANCHES_IN": ""}}
    assert "deny" not in app.run("hook gemini --me bob", input=event(app, "BeforeTool", **edit), **options).out
    assert "ann holds api" in app.run("hook gemini --me bob", input=event(app, "AfterTool", **edit), **options).out


def test_an_absolute_root_needs_no_current_directory(app):
    gone = "unset RECORD_BRANCHES_IN; mkdir gone && cd gone && rmdir ../gone && "
    app.sh(f"{gone} amq send --me ann --to bob --body x --root {app.root}")
    assert "x" in app.sh(f"{gone} AM_ROOT={app.root} amq recv --me bob").out
    app.sh(f"{gone} amq claim take a --intent i --me ann --root {app.root}")
    assert "no longer exists" in app.sh(f"{gone} amq send --me ann --to bob --body x", status=1).err


def test_amq_works_without_the_private_modules_that_it_prefers(app):
    script = "import sys; sys.modules.update(_json=None); from amq import cli; sys.exit(cli.run(sys.argv[1:]))"
    for line in ("send --me ann --to bob --body é", "recv --me bob --json"):
        shown = app.finish(app.popen([sys.executable, "-c", script, *line.split()]))
    assert shown.json["messages"][0]["body"] == "é\n"


def test_make_names_a_python_that_is_too_old_and_leaves_nothing(bare):
    need("make")
    for name in ("Makefile", "pyproject.toml"):
        shutil.copy(REPO / name, bare.path)
    (old := bare.path / "python").write_text(
        f'#!/bin/sh\nexec {sys.executable} -c "import sys; sys.version_info = (3, 9); $2"'
    )
    old.chmod(0o755)
    said = bare.sh("MAKEFLAGS= make demo PYTHON=./python VENV=.venv", status=2).err
    assert "needs Python 3.11" in said and not (bare.path / ".venv").exists()
