"""`amq setup`, and the files of a plan."""

import codecs
import json

import pytest
from support import killed_at_each_step

from amq.layers.team.launch import rules
from amq.layers.team.launch.plan import TeamPlan


def read(team, name):
    return json.loads((team.path / ".amq" / name).read_text())


def handles(team, name="launch.json"):
    return {agent["handle"]: agent["command"] for agent in read(team, name)["agents"]}


def test_the_defaults_are_every_host_on_path_and_go_amqs_file_names_only_those_that_it_knows(team):
    done = team.json("setup -y")
    assert handles(team) == {name: [name] for name in ("claude", "codex", "cursor-agent")}
    assert handles(team, "team.json") == {"gemini": ["gemini"]}
    assert set(read(team, "launch.json")) == {"schema", "default_session", "agents", "layout"}
    assert (done["status"], done["preview"]["default_session"]) == ("configured", "collab")
    assert team.box("gemini", session="collab").is_dir()
    assert not (team.path / ".mcp.json").exists()
    before = team.snapshot()
    assert team.json("setup -y")["status"] == "unchanged" and team.snapshot() == before


def test_a_role_keeps_its_entry_until_it_is_given_another_host(team):
    team.plan(
        {"handle": "lead", "command": ["claude", "--model=opus", "--allowedTools", "Bash(git:*)"]},
        {"handle": "old", "command": ["codex"]},
    )
    team.run("setup -y")
    team.run("setup -y --agents lead,coder=codex")
    assert handles(team) == {"coder": ["codex"], "lead": ["claude", "--model=opus", "--allowedTools", "Bash(git:*)"]}
    assert team.box("old", session="collab").is_dir()
    team.run("setup -y --agents lead=codex")
    assert handles(team) == {"lead": ["codex"]}


def test_on_a_terminal_it_asks_and_no_answer_installs_nothing(team):
    before = team.snapshot()
    assert "Nothing was written" in team.typing("setup", "lead=claude\n\n\nn\n").out
    team.typing("setup", "lead=claude\n\x04", status=1)
    assert team.snapshot() == before
    done = team.typing("setup", "lead=claude\nDev\ncommands\n\n\n")
    assert "amq install lead=claude" in done.out and not (team.path / ".mcp.json").exists()
    assert (read(team, "launch.json")["default_session"], handles(team)) == ("dev", {"lead": ["claude"]})


@pytest.mark.slow
def test_with_install_each_host_is_connected_under_its_role(team):
    done = team.run("setup -y --json --install --agents lead=claude")
    assert done.json["status"] == "configured" and "amq" in (team.path / ".mcp.json").read_text()
    team.run("send --to user --body hello", env={"CLAUDECODE": "1"})
    assert team.mailbox("user").recv(timeout=0).sender == "lead" and not team.box("claude").exists()


@pytest.mark.slow
def test_allow_tools_also_holds_for_a_host_that_is_connected_already(team):
    team.run("setup -y --install --agents lead=claude")
    team.run("setup -y --install --allow-tools")
    assert "mcp__amq" in json.loads((team.path / ".claude/settings.local.json").read_text())["permissions"]["allow"]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("codex --ask-for-approval untrusted", "use on-request, or"),
        ("codex --ask-for-approval never", "use on-request, or"),
        ("codex --sandbox read-only --sandbox workspace-write", "twice"),
        ("claude --verbose=", "takes no value"),
        ("grok --sandbox devbox", "use read-only, strict, workspace"),
        *((f"claude --allowedTools {rule}", "outside") for rule in ("Edit(~/**)", "Read,Edit(//etc)", "Edit(a/../..)")),
        ("claude --allowedTools Edit(/src/**),Bash(../make:*) --allowedTools Read", ""),
    ],
)
def test_a_plan_passes_only_what_the_host_takes_and_opens_nothing_outside_the_project(bare, command, cause):
    (bare.path / ".amq").mkdir()
    agents = [{"handle": "a", "command": command.split()}]
    (bare.path / ".amq/launch.json").write_text(json.dumps({"schema": 1, "agents": agents}))
    problems = rules.problems(TeamPlan(str(bare.path)))
    assert [cause in problem for problem in problems] == ([True] if cause else [])


def test_no_agent_works_in_gits_own_directory(team):
    team.plan({"handle": "a", "command": ["codex"], "cwd": ".git/hooks"})
    (team.path / ".git/hooks").mkdir(exist_ok=True)
    assert "Git's own directory" in team.run("setup -y", status=1).err


def test_apply_writes_only_what_was_previewed(team):
    before = team.snapshot()
    digest = team.json("setup --preview --worktrees --agents claude")["preview"]["digest"]
    team.run(f"setup --apply {digest} --agents claude", status=6)
    assert team.snapshot() == before
    assert "worktrees" in team.json(f"setup --apply {digest} --worktrees --agents claude")["written"]


def test_worktrees_have_a_branch_each_share_the_queue_and_are_never_removed(team):
    team.run("setup -y --worktrees --agents lead=claude,coder=codex")
    coder = team.path / ".amq/worktrees/collab/coder"
    assert team.sh("git branch --show-current", cwd=coder).out == "amq/collab/coder\n"
    assert team.json("env", cwd=coder)["root"] == str(team.root)
    assert "worktrees" not in team.sh("git status --porcelain -uall").out
    (coder / "draft").write_text("not committed")
    team.run("setup -y --worktrees=false --agents lead")
    team.run("stop")
    assert (coder / "draft").read_text() == "not committed"


@pytest.mark.parametrize(
    ("script", "step"),
    [
        ("git update-ref -d HEAD", "make one first"),
        ("git branch amq", "git branch -m"),
        ("git switch -qc amq/collab/codex", "use another session"),
    ],
)
def test_what_would_stop_git_is_found_before_anything_is_written(team, script, step):
    team.sh(script)
    before = team.snapshot()
    assert step in team.run("setup -y --worktrees", status=1).err
    assert team.snapshot() == before


@pytest.mark.slow
def test_an_agents_worktree_counts_as_its_project_and_amqs_copies_there_are_in_nobodys_way(team):
    (team.home / ".config/git").mkdir(parents=True)
    (team.home / ".config/git/ignore").write_text("*.swp\n")
    team.run("setup -y --worktrees --install --agents lead=claude --launcher-preference commands")
    team.approve()
    lead = team.path / ".amq/worktrees/collab/lead"
    assert team.json("setup -y", cwd=lead)["status"] == "unchanged"
    assert team.run("launch --json", cwd=lead, status=6).json["outcome"] == "commands_emitted"
    assert team.json("stop", cwd=lead)["session"] == "collab"
    (lead / "notes.swp").touch()
    assert (lead / ".mcp.json").exists() and team.sh("git status --porcelain", cwd=lead).out == ""
    assert ".mcp.json" in team.sh("git status --porcelain").out
    team.sh(f"git add -A && git commit -qm team && git -C {lead} merge -q $(git rev-parse HEAD)")
    team.sh(f"git worktree remove {lead}")


def test_all_wrong_flags_are_named_at_once(team):
    before = team.snapshot()
    done = team.run("setup -y --agents lead,a=vim,user=claude,b=qwen --default-session A/B", status=2)
    for words in ("lead=claude", '"vim" is not a host', '"user" is the person', "qwen is not on PATH", '"A/B"'):
        assert words in done.err
    assert team.snapshot() == before


@pytest.mark.parametrize("line", ["setup -y", "launch", "doctor"])
def test_every_problem_of_a_plan_comes_with_its_place_and_nothing_is_written(team, line):
    team.run("setup -y --agents claude")
    team.plan(
        {"handle": "Lead", "command": ["claude", "--dangerously-skip-permissions"], "colour": "\x1b[2J"},
        {"handle": "b", "command": ["codex", "--sandbox", "danger-full-access"], "env": {"PATH": "."}, "cwd": ".."},
        {"handle": "b", "command": "codex", "cwd": "nowhere"},
        {"handle": "c", "command": ["gemini"], "initial_input": {"kind": "argument", "value": "hi", "sha256": "0"}},
        layout={"type": "rows"},
    )
    before = team.snapshot()
    done = team.run(line, status=1)
    said = " ".join((done.out + done.err).split())
    places = ["layout.type", "agents[0].handle", "agents[0].command[1]", "agents[1].command[1]", "agents[1].env"]
    for place in (
        *places,
        "agents[0]",
        "agents[1].cwd",
        "agents[2].command",
        "agents[2].cwd",
        "agents[3].initial_input.sha256",
    ):
        assert f".amq/launch.json: {place}: " in said
    assert team.snapshot() == before and not team.starts()


@pytest.mark.parametrize(
    "saved",
    [
        lambda text: codecs.BOM_UTF8 + text.replace("\n", "\r\n").encode(),
        lambda text: f"\n\n{text}\n\n".encode("utf-16"),
        lambda text: text.replace('"agents"', '"Agents"').replace('"schema"', '"SCHEMA"').encode(),
    ],
    ids=["BOM and CRLF", "UTF-16", "letter case"],
)
def test_a_plan_as_people_save_it_reads_as_a_clean_one(team, saved):
    team.run("setup -y --agents lead=claude,tester=gemini --launcher-preference commands")
    clean = team.run("launch --json", status=6).json
    for path in (team.path / ".amq").glob("*.json"):
        path.write_bytes(saved(path.read_text()))
    assert team.run("launch --json", status=6).json == clean
    assert team.json("setup -y")["status"] == "unchanged"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not valid JSON"),
        ("[" * 100_000, "nested too deeply"),
        ('{"schema": 1, "schema": 2}', "appears twice"),
        (" " * (2 << 20), "larger than"),
        (json.dumps({"schema": 1, "agents": [{}] * 101}), "at most 100"),
    ],
    ids=["empty", "nested", "repeated key", "large", "many"],
)
def test_a_file_that_is_no_plan_is_refused_with_its_cause(team, content, cause):
    team.plan()
    (team.path / ".amq/launch.json").write_text(content)
    assert cause in team.run("setup -y", status=1).err


def test_doctor_names_the_team_and_a_host_that_is_missing(team):
    def check():
        return next(row for row in team.run("doctor --json", status=None).json["checks"] if row["name"] == "Team plan")

    team.run("setup -y --agents lead=claude")
    assert (check()["status"], check()["message"]) == ("ok", "lead (claude)")
    (team.home / "bin/claude").unlink()
    assert check()["status"] == "warn" and "lead needs claude" in check()["message"]


@pytest.mark.slow
def test_a_setup_that_is_killed_at_any_step_can_be_run_again(team):
    team.init("lead", "tester").sessions("collab")
    line = "setup -y --agents lead=claude,tester=gemini --launcher-preference commands"
    for _ in killed_at_each_step(team, line):
        team.run(line)
        assert [row["handle"] for row in team.run("launch --json", status=6).json["agents"]] == ["lead", "tester"]
