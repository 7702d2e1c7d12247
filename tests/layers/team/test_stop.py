"""`amq stop` ends this project's agents, also after the project was moved, copied or cleaned, or else it fails."""

import hashlib
import shutil

import pytest
from support import eventually, is_gone, need

pytestmark = pytest.mark.slow


def survivors(starts):
    return sorted(handle for handle, start in starts.items() if not is_gone(start["pid"]))


@pytest.mark.parametrize("move", ["rename", "copy and delete"])
def test_a_team_whose_project_has_moved_is_not_taken_for_sound_and_is_stopped_from_the_new_place(running, move):
    starts, moved = running.starts(2), running.home / "moved"
    if move == "rename":
        running.path.rename(moved)
    else:  # As to another disk.
        shutil.copytree(running.path, moved, symlinks=True)
        eventually(lambda: shutil.rmtree(running.path, ignore_errors=True) or not running.path.exists())
    running.path = moved
    assert running.run("launch", status=6).out.count("it still runs, and looks for its mail in") == 2
    assert running.json("stop")["stopped"] == ["coder", "lead"] and survivors(starts) == []


def test_a_copy_at_the_old_place_has_a_team_of_its_own(running):
    first, moved = running.starts(2), running.home / "moved"
    running.path.rename(moved)
    shutil.copytree(moved, running.path, symlinks=True)
    assert running.json("stop")["stopped"] == []
    assert running.approve().json["outcome"] == "created"
    second = running.starts(4)
    assert running.json("stop", cwd=moved)["stopped"] == ["coder", "lead"]
    assert (survivors(first), survivors(second)) == ([], ["coder", "lead"])


def test_an_agent_is_stopped_by_the_name_that_status_prints(running):
    starts = running.starts(2)
    assert "collab and qa" in running.run("stop coder@collab lead@qa", status=2).err
    assert running.json("stop coder@collab")["stopped"] == ["coder"] and survivors(starts) == ["lead"]


def test_what_an_earlier_release_marked_is_found(team):
    team.run("setup -y --agents lead=claude")
    mark = f"lead@{hashlib.sha256(bytes(team.root / 'collab')).hexdigest()[:16]}"
    left_behind = team.popen(["sleep", "600"], env={"AMQ_SEAT": mark}, cwd="/")
    assert team.json("stop")["stopped"] == ["lead"] and left_behind.wait(20)


def test_it_fails_if_it_ends_nobody_while_the_team_runs_and_needs_no_queue_to_end_it(running):
    starts = running.starts(2)
    shutil.rmtree(running.path / ".amq")
    assert "amq stop --session collab" in running.run("stop", status=1).out
    shutil.rmtree(running.root, ignore_errors=True)
    assert running.json("stop --session collab")["stopped"] == ["coder", "lead"] and survivors(starts) == []


def test_it_fails_for_an_agent_that_runs_but_was_not_launched(app):
    app.start("worker --me bob -- cat")
    eventually(lambda: any(row["state"] == "idle" for row in app.json("status")["agents"]))
    assert "did not start it" in app.run("stop bob", status=1).err
    app.run("stop cy")


# As a disk that ignores letter case: a link with a name in capitals passes for the folder itself, and is not listed.
_IGNORING_CASE = """
import os

lstat, listdir = os.lstat, os.listdir
ALIASES = ("APP", "SERVER")
os.lstat = lambda path, **more: (os.stat if os.path.basename(path) in ALIASES else lstat)(path, **more)
os.listdir = lambda path=".": [name for name in listdir(path) if name not in ALIASES]
"""


def test_the_letter_case_of_a_path_does_not_matter_where_the_disk_ignores_it(team):
    need("tmux")
    (team.home / "stay").touch()
    (team.home / "sitecustomize.py").write_text(_IGNORING_CASE)
    (team.path / "server").mkdir()
    (team.path / "SERVER").symlink_to("server")
    (alias := team.home / "APP").symlink_to("app")
    team.plan({"handle": "lead", "command": ["claude"], "cwd": "SERVER"})
    team.run("setup -y")
    team.env |= {"PYTHONPATH": str(team.home), "PWD": str(alias)}
    team.approve()
    first = team.starts(1)
    on_disk = {"PWD": str(team.path)}
    assert team.json("launch", env=on_disk)["outcome"] == "attached"
    assert team.json("stop", env=on_disk)["stopped"] == ["lead"] and survivors(first) == []
    assert team.run("launch --json").json["agents"][0]["conversation_disposition"] == "resumed"
    assert team.starts(2)["lead"]["argv"][1:] == ["--resume", first["lead"]["argv"][-1]]
    team.run("stop")

    shutil.copy(team.home / "bin/claude", team.path)
    assert "lies in the project" in team.run("launch", env={"PATH": f"{alias}:{team.env['PATH']}"}, status=6).out


def test_git_clean_takes_nothing_that_a_team_needs(team):
    need("tmux")
    (team.home / "stay").touch()
    team.run("setup -y --worktrees --install --agents lead=claude")
    team.sh("git add .amq && git commit -qm plan")
    team.approve()
    starts, lead = team.starts(1), team.path / ".amq/worktrees/collab/lead"
    (lead / "draft").touch()
    team.sh("git clean -qfdx && git add -A")
    assert team.sh("git status --porcelain").out == ""
    assert team.sh("git status --porcelain", cwd=lead).out == "?? draft\n"
    assert team.json("launch")["outcome"] == "attached"
    assert team.json("stop")["stopped"] == ["lead"] and survivors(starts) == []
    assert team.json("launch")["outcome"] == "created"
