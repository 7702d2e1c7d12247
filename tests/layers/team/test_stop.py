"""`amq stop` ends this project's agents, also after the project was moved, copied or cleaned, or else it fails."""

import hashlib
import shutil

import psutil
import pytest
from support import eventually


def survivors(starts):
    alive = {process.pid for process in psutil.process_iter(["status"]) if process.info["status"] != "zombie"}
    return sorted(handle for handle, start in starts.items() if start["pid"] in alive)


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
