"""A team gets the environment of the terminal that launched it, whatever tmux server and settings it meets."""

import os
import shutil

import pytest
from support import eventually, files_with, need

pytestmark = pytest.mark.slow

OF_THE_PANE = {"TMUX", "TMUX_PANE", "TERM", "TERM_PROGRAM", "TERM_PROGRAM_VERSION"}


@pytest.fixture
def planned(team):
    need("tmux")
    (team.home / "stay").touch()
    team.run("setup -y --agents lead=claude")
    digest = team.run("launch --json", status=6).json["semantic_digest"]
    team.run("launch --launcher commands --approve", digest, status=6)
    return team


def traces(team, secret):
    """The files, command lines and parts of the tmux server that have a value."""
    tops = (team.home, team.home.parent / "tmp")
    found = (path for top in tops for path in files_with(secret, top))
    files = [str(path) for path in found if path.name != "starts" and not path.is_symlink()]
    places = {}
    for process in team.processes():
        places[f"command line {process.pid}"] = " ".join(process.info["cmdline"] or [])
        if process.info["name"].startswith("tmux"):
            places["server"] = str(process.info["environ"])
    for command in ("show-environment -g", "show-environment", "list-panes -a -F #{pane_start_command}"):
        places[command] = team.tmux(*command.split(), status=None)
    buffers = team.tmux("list-buffers", "-F", "#{buffer_name}", status=None).split()
    return files + [place for place, content in places.items() if secret in content] + buffers


def wrap_tmux(team, script):
    (wrapper := team.home / "bin/tmux").unlink()
    wrapper.write_text(f"#!/bin/sh\ntmux={shutil.which('tmux')}\n{script}\n")
    wrapper.chmod(0o755)


def test_an_agent_has_this_terminals_variables_and_its_panes_and_none_of_the_servers(planned):
    old = {"SHOP_KEY": "old", "ONLY_THERE": "1", "PYTHONHOME": "/nowhere"}
    planned.finish(planned.popen(["tmux", "new-session", "-d", "sleep 600"], env=old))
    terminal = {"SHOP_KEY": "new", "ODD": "a\nb ; $(c) #{d} \udcff;", "EMPTY": "", "LONG": "x" * 50_000}
    terminal |= {"TMUX_PANE": "%99", "TERM_PROGRAM": "other", "COLUMNS": "33"}
    planned.run("launch", env=terminal)
    env = planned.starts(1)["lead"]["env"]

    launched_with = os.environ | planned.env | terminal
    ours = {name for name in env if name.startswith(("AM_", "AMQ_"))}
    own_to_each_process = {"PWD", "OLDPWD", "SHLVL", "_", "LC_CTYPE", "LINES", "COLUMNS", *OF_THE_PANE, *ours}
    differing = {name for name in {*env, *launched_with} if env.get(name) != launched_with.get(name)}
    assert differing <= own_to_each_process and "COLUMNS" not in env
    panes = planned.tmux("list-panes", "-a", "-F", "#W #{pane_id} #{default-terminal} #{socket_path}").splitlines()
    assert f"lead {env['TMUX_PANE']} {env['TERM']} {env['TMUX'].partition(',')[0]}" in panes
    assert (env["TERM_PROGRAM"], env["PWD"]) == ("tmux", str(planned.path))


def test_no_value_stays_behind_and_each_later_start_has_its_own_terminals(planned):
    (scratch := planned.home.parent / "tmp").mkdir()
    planned.env["TMPDIR"] = str(scratch)
    planned.run("launch", env={"DEPLOY_KEY": "first-secret", "ONLY_FIRST": "1"})
    assert planned.starts(1)["lead"]["env"]["DEPLOY_KEY"] == "first-secret"
    assert traces(planned, "first-secret") == []
    planned.sessions("qa")
    planned.run("launch --session qa", env={"DEPLOY_KEY": "second"})
    env = planned.starts(2)["lead"]["env"]
    assert env["DEPLOY_KEY"] == "second" and "ONLY_FIRST" not in env
    planned.run("stop --session collab")
    planned.run("launch")
    assert "DEPLOY_KEY" not in planned.starts(3)["lead"]["env"]


def test_nor_does_one_when_launch_is_killed_or_the_window_never_comes_up(planned):
    env = {"DEPLOY_KEY": "a-secret"}
    wrap_tmux(planned, '$tmux "$@" || exit; case "$1" in new-*) kill -9 $PPID; esac')
    planned.run("launch", env=env, status=-9)
    planned.starts(1)
    assert traces(planned, "a-secret") == []
    planned.tmux("run-shell", f"{shutil.which('tmux')} new-session -d 'sleep 600'")
    planned.run("stop")
    wrap_tmux(planned, 'case "$1" in set-option) kill -9 $PPID; exit; esac; exec $tmux "$@"')
    assert "did not come up" in planned.run("launch", env=env, status=1).out
    assert traces(planned, "a-secret") == []


def test_the_persons_settings_and_long_or_odd_arguments_do_not_stop_it(planned):
    (planned.home / ".tmux.conf").write_text(
        "set -g destroy-unattached on\nset -s exit-unattached on\nset -g remain-on-exit on\n"
        "set -g base-index 7\nset -g pane-base-index 3\nset -g renumber-windows on\nset -g detach-on-destroy off\n"
        f"set -g default-shell {shutil.which('false')}\nset -g default-command 'exit 1'\n"
        "set -g update-environment '*'\nset -g automatic-rename on\nset -g automatic-rename-format other\n"
        "set-hook -g after-new-session 'display-message -p hello'\nset -g no-such-option on\n"
    )
    words = ["--append-system-prompt", "x" * 20_000, "ends in;", ";", "\\;", "#{pane_id}"]
    arguments = [f"--arg=lead={word}" for word in words]
    assert "exit-unattached" in planned.run("launch", *arguments, env={"DEPLOY_KEY": "a-secret"}).err
    first = planned.starts(1)["lead"]
    assert first["argv"][1:7] == words and traces(planned, "a-secret") == []
    assert planned.tmux("show-options", "-gv", "destroy-unattached") == "on\n"
    planned.run("stop")
    eventually(lambda: not planned.tmux("list-windows", "-a", status=None))
    planned.run("launch")
    assert planned.tmux("list-windows", "-a", "-F", "#W") == "lead\n"


def test_a_tmux_conf_that_cannot_be_parsed_and_a_dead_pane_without_a_process_id_do_not_stop_it(planned):
    (planned.home / ".tmux.conf").write_text("no-such-command {\n")
    wrap_tmux(planned, """[ "$1" = list-panes ] && echo ' $0 1'; exec $tmux "$@\"""")
    assert planned.run("launch --json").json["outcome"] == "created"
    assert planned.json("launch")["outcome"] == "attached"


@pytest.mark.slow
def test_a_window_that_the_person_opens_beside_the_team_is_theirs(running):
    running.tmux("new-window", "-c", str(running.path), "amq wake resume --me lead > ~/said 2>&1; echo $? >> ~/said")
    said = running.home / "said"
    eventually(lambda: said.exists() and said.read_text()[-2:-1].isdigit())
    assert said.read_text() == "lead was not braked.\n0\n"
