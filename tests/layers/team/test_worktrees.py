"""The agents' worktrees are this project's own, and Git ignores there what it ignores for the person."""

import shutil

import pytest

pytestmark = pytest.mark.slow

LEAD = ".amq/worktrees/collab/lead"
SETUP = "setup -y --worktrees --agents lead=claude --launcher-preference commands"


def status(team, cwd="."):
    return team.sh("git status --porcelain -uall", cwd=cwd).out


def ignore_everywhere(team, pattern):
    (team.home / ".config/git").mkdir(parents=True, exist_ok=True)
    (team.home / ".config/git/ignore").write_text(f"{pattern}\n")


def plan_check(team):
    return next(row for row in team.run("doctor --json").json["checks"] if row["name"] == "Team plan")


class TestIgnoring:
    def test_a_later_line_in_the_persons_list_holds_at_once_and_so_do_amqs_own(self, team):
        team.sh("echo build > .gitignore && git add -A && git commit -qm ignore")
        team.run(SETUP, "--install")
        assert "git add -f .mcp.json" in team.approve().err
        ignore_everywhere(team, ".env")
        (team.path / LEAD / ".env").touch()
        assert (team.path / LEAD / ".mcp.json").exists() and status(team, LEAD) == ""
        assert ".claude/skills/amq-cli/SKILL.md" in status(team)

    def test_a_file_with_the_persons_own_settings_is_never_hidden(self, team):
        team.sh("echo build > .gitignore && git add -A && git commit -qm ignore")
        (team.path / ".mcp.json").write_text('{"mcpServers": {"mine": {"command": "true"}}}')
        team.run(SETUP, "--install")
        assert "commit yours, or have Git ignore it" in team.approve().err
        assert "?? .mcp.json" in status(team)

    @pytest.mark.parametrize("line", ["launch --launcher commands", "setup -y"])
    def test_the_copy_of_the_list_that_an_earlier_release_made_is_removed(self, team, line):
        team.run(SETUP)
        team.approve()
        frozen = team.path / ".amq/worktrees/.ignored"
        frozen.write_text("*.old\n/.mcp.json\n")
        team.sh(f"git config --file {frozen}.config core.excludesFile {frozen}")
        team.sh(f"git config includeIf.onbranch:amq/collab/.path {frozen}.config")
        ignore_everywhere(team, ".env")
        team.sh("echo {} > .mcp.json && echo > .env && echo > a.old && echo > opencode.json", cwd=LEAD)
        assert status(team, LEAD) == "?? .env\n?? opencode.json\n" and "old copy" in plan_check(team)["message"]
        team.run(line, status=None)
        assert status(team, LEAD) == "?? a.old\n?? opencode.json\n" and plan_check(team)["status"] == "ok"
        assert "includeIf" not in (team.path / ".git/config").read_text() and not frozen.exists()


class TestWhoseItIs:
    @pytest.mark.parametrize("how", ["move", "copy"])
    def test_after_a_move_or_a_copy_it_is_the_new_places_and_keeps_its_files(self, team, how):
        team.run(SETUP)
        team.sh("echo staged > draft && git add draft", cwd=LEAD)
        original, team.path = team.path, team.home / "other"
        shutil.copytree(original, team.path, symlinks=True) if how == "copy" else original.rename(team.path)
        assert "amq setup -y" in plan_check(team)["fix"]
        assert team.approve().json["outcome"] == "commands_emitted"
        team.sh("git commit -qm work", cwd=LEAD)
        assert team.sh("git show amq/collab/lead:draft").out == "staged\n"
        assert team.json("env", cwd=LEAD)["root"] == str(team.path / ".agent-mail")
        if how == "copy":
            assert status(team, original / LEAD) == "A  draft\n"
            assert str(team.path) not in team.sh("git worktree list", cwd=original).out

    def test_setup_mends_those_of_every_session_and_makes_again_one_that_was_deleted(self, team):
        team.run(SETUP, "--default-session=qa")
        team.run(SETUP, "--default-session=collab")
        shutil.rmtree(team.path / ".amq/worktrees/collab")
        team.path = team.path.rename(team.home / "other")
        team.run("setup -y")
        assert status(team, LEAD) == status(team, ".amq/worktrees/qa/lead") == ""

    @pytest.mark.parametrize(
        "script",
        [
            "rm -r .git/worktrees",
            f"rm {LEAD}/.git && git init -q {LEAD}",
            f"rm -r {LEAD} && git clone -q . ../b && git -C ../b worktree add -q $PWD/{LEAD} && echo > {LEAD}/draft",
        ],
        ids=["pruned", "a repository of its own", "another repository's"],
    )
    def test_one_that_cannot_be_mended_is_refused_and_left_as_it_is(self, team, script):
        team.env["PATH"] += ":/usr/bin:/bin"
        team.run(SETUP)
        (team.path / LEAD / "draft").write_text("not committed")
        team.sh(script)
        before = {path: content for path, content in team.snapshot().items() if LEAD in path}
        assert "move it aside" in team.run("setup -y", status=1).err
        done = team.approve()
        assert done.status == 1 and "move it aside" in done.json["reason"] and not done.json["commands"]
        assert before.items() <= team.snapshot().items()


@pytest.mark.parametrize("link", [".amq/worktrees", ".amq/worktrees/collab", LEAD])
def test_a_committed_link_leads_neither_a_worktree_nor_an_agent_out_of_the_project(team, link):
    team.run("setup -y --agents lead=claude --launcher-preference commands")
    (team.path / ".amq/team.json").write_text('{"schema": 1, "worktrees": true}')
    (outside := team.home / "outside").mkdir()
    (team.path / link).parent.mkdir(parents=True, exist_ok=True)
    (team.path / link).symlink_to(outside)
    before = team.snapshot()
    assert "symlink" in team.run("setup -y --default-session collab --agents lead,b=codex", status=1).err
    assert team.snapshot() == before
    assert "symlink" in team.approve().json["reason"] and not list(outside.iterdir())
