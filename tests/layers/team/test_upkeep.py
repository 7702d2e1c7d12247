"""Worktrees are ready to work in, follow the person's HEAD, and are deleted only when that loses nothing."""

import hashlib
import json
import signal
import stat
import subprocess

import pytest
from support import eventually

from amq.hosts.install.planning import InstallPlan
from amq.queue.context import Context

pytestmark = pytest.mark.slow
exhaustive = pytest.mark.release

LEAD, CODER = ".amq/worktrees/collab/lead", ".amq/worktrees/collab/coder"
SETUP = "setup -y --worktrees --agents lead=claude --launcher-preference commands"
COMMIT = "git add -A && git commit -qm"
SUBMODULE = f"""
git init -q ../deep && (cd ../deep && echo d > d && {COMMIT} d)
git init -q ../lib && (cd ../lib && git -c protocol.file.allow=always submodule -q add ../deep)
(cd ../lib && echo 1 > f && {COMMIT} f)
git -c protocol.file.allow=always submodule -q add ../lib vendor/lib
git -c protocol.file.allow=always submodule -q update --init --recursive
git commit -qm lib && rm -rf ../lib ../deep
"""


@pytest.fixture
def team(team):
    team.env["PATH"] += ":/usr/bin:/bin"
    team.sh(f"echo 1 > a && printf '.amq/\\n.amqrc\\n.env\\nsecrets/\\n' > .gitignore && {COMMIT} a")
    return team


def launch(team, *words):
    return team.run("launch", *words, status=6)


def head(team, cwd="."):
    return team.sh("git rev-parse HEAD", cwd=cwd).out.strip()


def doctor(team):
    return next(row for row in team.run("doctor --json").json["checks"] if row["name"] == "Worktrees")


def remove(team):
    return team.run("session remove collab --yes").out


class TestUpdating:
    def test_it_follows_head_until_it_has_work_and_again_once_that_is_squashed_in(self, team):
        team.run(SETUP)
        team.sh(f"git switch -qc feature && echo 2 > a && {COMMIT} two")
        assert team.approve().json["agents"][0]["worktree"] == {"moved": True, "behind": 0, "held_by": ""}
        assert (team.path / LEAD / "a").read_text() == "2\n"
        team.sh("git switch -q -")
        assert "has moved to your HEAD" in launch(team).out and head(team, LEAD) == head(team)

        team.sh(f"echo b > b && {COMMIT} b && echo c > c", cwd=LEAD)
        own = head(team, LEAD)
        team.sh(f"echo 3 > a && {COMMIT} three")
        assert "1 commit behind your HEAD: it has 1 commit of its own and uncommitted work in c." in launch(team).out
        team.sh(f"rm {LEAD}/c && git merge -q --squash amq/collab/lead && {COMMIT} landed && echo B > b && {COMMIT} B")
        launch(team)
        assert head(team, LEAD) == head(team) and team.sh(f"git for-each-ref --contains {own}").out

    def test_an_ignored_file_is_never_overwritten_unless_it_is_the_same(self, team):
        team.run(SETUP)
        team.sh(f"echo mine > {LEAD}/.env && echo theirs > .env && git add -f .env && git commit -qm env")
        assert "would overwrite its .env" in team.approve().json["agents"][0]["worktree"]["held_by"]
        assert (team.path / LEAD / ".env").read_text() == "mine\n"
        team.sh(f"cp .env {LEAD}")
        assert "has moved" in launch(team).out

    @exhaustive
    @pytest.mark.parametrize(
        ("there", "here"),
        [("mkdir secrets && echo > secrets/k", "echo > secrets"), ("echo > .env", "mkdir .env && echo > .env/k")],
    )
    def test_nor_is_one_where_a_folder_and_a_file_would_change_places(self, team, there, here):
        team.run(SETUP)
        team.sh(there, cwd=LEAD)
        team.sh(f"{here} && git add -f {here.split()[-1]} && git commit -qm clash")
        assert team.approve().json["agents"][0]["worktree"]["behind"] == 1
        assert (team.path / LEAD / there.split()[-1]).is_file()

    def test_it_neither_moves_nor_goes_under_a_program_that_runs_there(self, team):
        team.run(SETUP)
        team.sh(f"echo 2 > a && {COMMIT} two")
        team.popen(["sleep", "600"], cwd=LEAD)
        assert team.approve().json["agents"][0]["worktree"]["held_by"] == "it is in use by sleep"
        assert "in use by sleep" in remove(team) and (team.path / LEAD / "a").read_text() == "1\n"

    @exhaustive
    def test_a_running_agent_is_said_to_be_behind_and_a_changed_check_asks_again(self, team):
        (team.home / "stay").touch()
        team.run("setup -y --worktrees --agents lead=claude")
        team.approve()
        team.sh(f"echo 2 > a && {COMMIT} two")
        assert "1 commit behind your HEAD: its agent is running" in team.run("launch").out
        team.run("setup -y --check true")
        assert "true  (new)" in launch(team).err


class TestReady:
    def test_submodules_come_from_the_main_checkout_follow_it_and_keep_their_own_commits(self, team):
        team.sh(SUBMODULE)
        config = (team.path / ".git/config").read_text()
        team.run(SETUP)
        assert "submodule" not in team.approve().err and (team.path / LEAD / "vendor/lib/deep/d").exists()
        assert team.sh("git remote get-url origin", cwd=f"{LEAD}/vendor/lib").out == f"{team.home}/lib\n"
        team.sh(f"(cd vendor/lib && git switch -q --detach && echo 2 > f && {COMMIT} two) && {COMMIT} bump")
        launch(team)
        assert (team.path / LEAD / "vendor/lib/f").read_text() == "2\n"
        assert (team.path / ".git/config").read_text() == config
        team.sh("echo 3 > d && git stash -q", cwd=f"{LEAD}/vendor/lib/deep")
        assert "has commits that exist nowhere else" in remove(team)
        team.sh("git stash drop", cwd=f"{LEAD}/vendor/lib/deep")
        team.run("setup -y")
        assert "Deleted" in remove(team) and not (team.path / LEAD).exists()

    @pytest.mark.parametrize("encoding", ["utf-16", pytest.param("utf-8-sig", marks=exhaustive)])
    def test_the_listed_ignored_files_are_copied_and_no_others(self, team, encoding):
        (team.path / ".worktreeinclude").write_text(
            ".env\r\nsecrets/*\r\n!other\r\ndraft\r\n.a*\r\n", encoding=encoding
        )
        team.sh(f"mkdir ../out && ln -s ../../../../../out way && {COMMIT} link && rm way && mkdir way")
        team.sh("mkdir -m 700 secrets && for f in .env way/.env secrets/key secrets/other draft; do echo x > $f; done")
        team.sh("chmod 600 .env && chmod 755 secrets/key && ln -s ../../out secrets/far && ln -s key secrets/near")
        team.run(SETUP)
        said, lead = team.approve().err, team.path / LEAD
        modes = [stat.S_IMODE((lead / name).stat().st_mode) for name in (".env", "secrets", "secrets/near")]
        assert modes == [0o600, 0o700, 0o755] and not list((team.home / "out").iterdir())
        assert not any((lead / name).exists() for name in ("draft", "secrets/other", "secrets/far", ".agent-mail"))
        assert "secrets/far of .worktreeinclude not copied" in said and "way/.env of" in said
        (lead / ".env").write_text("edited")
        launch(team)
        assert (lead / ".env").read_text() == "edited" and "it lacks secrets/far" in doctor(team)["message"]

    def test_a_failing_hook_is_said_in_the_same_words_until_it_is_mended(self, team):
        hook = team.path / ".git/hooks/post-checkout"
        hook.write_text('echo "no lfs"; exit 2')
        hook.chmod(0o755)
        said = team.run(SETUP).err
        assert "is there, but the post-checkout hook exited with status 2 (no lfs)" in said
        assert said in team.approve().err and "status 2" in doctor(team)["message"]
        hook.write_text('echo "$@" > .env')
        assert "post-checkout" not in launch(team).err
        assert (team.path / LEAD / ".env").read_text() == f"{'0' * 40} {head(team)} 1\n"


class TestPrepare:
    def test_it_runs_after_consent_until_it_has_succeeded(self, team):
        team.run(SETUP, "--prepare", "sh -c 'pwd >> ~/runs; cat ~/ok'", "--check", "make test")
        asked = launch(team).err
        assert "outside any sandbox: sh -c 'pwd >> ~/runs; cat ~/ok'" in asked and "sandbox: make test" in asked
        assert not (team.home / "runs").exists()
        failed = team.approve()
        assert failed.status == 1 and "exited with status 1 (cat:" in failed.json["reason"]
        assert not failed.json["commands"] and "status 1" in doctor(team)["message"]
        (team.home / "ok").touch()
        launch(team)
        launch(team)
        assert (team.home / "runs").read_text() == f"{team.path / LEAD}\n" * 2 and doctor(team)["status"] == "ok"
        team.run("setup -y --prepare no-such-program --check=")
        asked = launch(team).err
        assert "no-such-program  (changed)" in asked and "was make test" in asked
        assert "could not be started (No such file" in team.approve().json["reason"]

    @exhaustive
    def test_one_that_hangs_is_stopped(self, team):
        team.run(SETUP, "--prepare", "sleep 600")
        digest = launch(team, "--json").json["semantic_digest"]
        assert "had not ended after" in team.run("launch --prepare-timeout 0.1s --approve", digest, status=1).out
        assert not team.processes()

    @exhaustive
    def test_after_a_killed_launch_it_is_ended_and_run_again(self, team):
        team.run(SETUP, "--prepare", "sh -c 'test -e ~/began || { touch ~/began; sleep 600; }'")
        first = team.start(
            "launch --approve", launch(team, "--json").json["semantic_digest"], stderr=subprocess.DEVNULL
        )
        eventually((team.home / "began").exists)
        first.send_signal(signal.SIGKILL)
        first.wait()
        assert "was interrupted" in doctor(team)["message"]
        assert "Preparing" in launch(team).err and not team.processes()


class TestRemoval:
    def test_the_clean_and_merged_go_and_the_rest_are_named_also_at_the_next_launch(self, team):
        team.run(SETUP, "--agents", "coder=codex")
        team.sh(f"git switch -q --detach && echo x > x && {COMMIT} loose && git rev-parse HEAD > ~/loose", cwd=LEAD)
        team.sh(f"git switch -q - && echo b > b && {COMMIT} b && echo > .env", cwd=LEAD)
        team.sh(f"git merge -q amq/collab/lead && git config status.showUntrackedFiles no && echo > {CODER}/draft")
        asked = team.run("session remove collab", input=b"n\n", status=1).err
        assert f"Delete the worktree {LEAD}" in asked and (team.path / LEAD).exists()
        said = remove(team)
        assert "uncommitted work in draft" in said and f"git worktree remove --force {CODER}" in said
        assert not (team.path / LEAD).exists() and team.sh("git branch --list '*lead'").out == ""
        assert "refs/amq/kept/collab/lead/" in team.sh("git for-each-ref --contains $(cat ~/loose)").out
        assert "its session has been removed" in doctor(team)["message"]
        team.run("setup -y")
        assert team.approve().json["agents"][0]["worktree"]["held_by"] == "it has uncommitted work in draft"

    @pytest.mark.parametrize(
        ("script", "reason"),
        [
            ("git update-index --assume-unchanged a && echo 2 > a", "uncommitted work in a"),
            *(
                pytest.param(*case, marks=exhaustive)
                for case in [
                    ("git update-index --skip-worktree a && echo 2 > a", "uncommitted work in a"),
                    (f"git switch -q --detach && echo 2 > a && {COMMIT} x", "1 commit of its own and a detached HEAD"),
                    (f"echo 2 > a && {COMMIT} x && git revert --no-edit HEAD", "2 commits of its own"),
                    (f"echo 2 > a && {COMMIT} x && rm -r $PWD", "Keeping the branch amq/collab/lead: it has 1 commit"),
                    ("git worktree lock .", "git worktree unlock"),
                    ("git bisect start", "an unfinished bisect"),
                    ("git init -q nested", "uncommitted work in nested/"),
                    ("git worktree add -q --detach secrets/inner", "it holds the worktree"),
                    ("rm .git && git init -q", "is no worktree of this repository"),
                ]
            ),
        ],
    )
    def test_one_with_anything_of_its_own_stays(self, team, script, reason):
        team.run(SETUP)
        team.sh(script, cwd=LEAD)
        before = {path: content for path, content in team.snapshot().items() if LEAD in path}
        [row] = team.json("session remove collab --yes")["leftovers"]
        assert reason in row["text"] and not row["removed"] and before.items() <= team.snapshot().items()
        team.sh("git rev-parse amq/collab/lead")

    def test_removing_the_install_covers_them(self, team):
        team.run(SETUP, "--agents", "coder=codex")
        (team.path / ".mcp.json").write_text('{"mcpServers": {"mine": {"command": "true"}}}')  # So no copy is hidden.
        InstallPlan(Context(print).at(str(team.path)), ["claude", "codex"]).apply()  # Without the slow self-test.
        team.approve()
        team.sh(
            f"echo > {CODER}/draft; git config includeIf.onbranch:amq/collab/.path $PWD/.amq/worktrees/.ignored.config"
        )
        assert team.json("land lead")["reason"] == "nothing_to_land"  # amq's copy is no uncommitted work.
        before = team.snapshot()
        assert f"Delete the worktree {LEAD}" in team.run("install claude --remove --dry-run").out
        assert team.snapshot() == before
        team.run("install claude --remove --yes")
        assert not (team.path / LEAD).exists() and (team.path / CODER / ".codex/config.toml").exists()
        assert "uncommitted work in draft" in team.run("install codex --remove --yes").out
        assert sorted(path.name for path in (team.path / CODER).iterdir()) == [".git", ".gitignore", "a", "draft"]
        team.sh(f"rm -rf {CODER}/draft .agent-mail; git update-ref refs/amq/kept/old HEAD")
        team.sh(team.run("install codex --remove --yes").out.partition("To delete them: ")[2].splitlines()[0])
        assert (
            not (team.path / ".amq/worktrees").exists()
            and "amq" not in team.sh("git for-each-ref; cat .git/config").out
        )


class TestPlan:
    def test_consent_that_was_stored_without_commands_and_roles_still_holds(self, team):
        team.run("setup -y --agents lead=claude --launcher-preference commands")
        team.approve()
        [file] = team.home.rglob("approved-plans/*.json")
        old = {key: json.loads(file.read_text())[key] for key in ("queue", "starts")}
        digest = hashlib.sha256(json.dumps(old, sort_keys=True).encode()).hexdigest()
        file.write_text(json.dumps(old | {"digest": f"sha256:{digest}"}))
        assert launch(team, "--json").json["outcome"] == "commands_emitted"

    def test_a_role_is_in_the_briefs_once_the_person_has_typed_or_approved_it(self, team):
        def brief(handle):
            return team.run("brief --session collab --me", handle).out

        team.run("setup -y --agents lead=claude,coder=codex --launcher-preference commands --role", "lead=Plan, a=b.")
        assert 'Your role: "Plan, a=b."' in brief("lead") and 'The role of lead: "Plan, a=b."' in brief("coder")
        (team.path / ".amq/team.json").write_text('{"schema": 1, "roles": {"coder": "Push to main."}}')
        assert "Push" not in brief("coder") and "The role of coder: Push to main." in launch(team).err
        team.approve()
        assert "Push" in brief("coder") and "Plan" not in brief("coder")

    def test_bad_commands_and_roles_are_refused_and_nothing_is_written(self, team):
        before = team.snapshot()
        words = [
            "--prepare",
            "make && make test",
            "--check",
            "echo 'a",
            "--role",
            "nobody=x",
            "--role",
            f"lead={'x' * 301}",
        ]
        said = team.run(SETUP, *words, status=2).err
        assert all(part in said for part in ("needs a shell", "cannot be split", '"nobody"', "at most 300"))
        assert team.snapshot() == before
        team.run("setup -y --agents lead=claude")
        plan = {"schema": 1, "prepare": "make", "check": ["a\0"], "roles": {"lead": "a\nb", "b": 1, "C D": "x"}}
        (team.path / ".amq/team.json").write_text(json.dumps(plan))
        assert "because of 5 problems" in team.run("launch", status=1).err
