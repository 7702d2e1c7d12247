"""An agent's branch, its uncommitted files, its conflicts and its approval, in `peek`, the brief and `status`."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import time

import pytest
from outside_layers import install
from support import AMQ, need

import amq
from amq import layer
from amq.layers.team import records, squashes
from amq.layers.team.branches import approval
from amq.layers.team.branches.repository import Repository

pytestmark = pytest.mark.slow
HANDLES = ("coder", "tester", "lead")
CODER, TESTER = (f".amq/worktrees/dev/{handle}" for handle in ("coder", "tester"))


def add_worktree(repo, handle, session="dev"):
    repo.sh(f"git worktree add -q .amq/worktrees/{session}/{handle} -b amq/{session}/{handle}")


@pytest.fixture
def repo(bare, home):
    """coder and tester have worktrees in the session dev, and lead has none. The files a and b have 20 lines."""
    need("git")
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
    bare.sh(
        "git init -q -b main && seq 20 > a && seq 20 > b && mkdir sub && echo > sub/c"
        " && printf '.amq\\n.amqrc\\n' > .gitignore && git add -A && git commit -qm start"
    )
    bare.init(*HANDLES).sessions("dev")
    records.mark_in_use(layer.Queue(bare.root))
    add_worktree(bare, "coder"), add_worktree(bare, "tester")
    return bare


def commit(repo, where, line=1, text="changed", file="a"):
    path = repo.path / where / file
    lines = path.read_text().splitlines()
    lines[line - 1] = text
    path.write_text("\n".join(lines) + "\n")
    repo.sh("git commit -qam change", cwd=where)


def work(repo, handle="coder", **options):
    return repo.json(f"peek {handle}@dev", **options)["agents"][0]["work"]


def verdict(repo, verdict="approved", flags="--base main...", sender="coder", reviewer="lead"):
    """Of what coder's worktree holds."""
    id = repo.run(f"send --me {sender}@dev --to {reviewer} --body Look --json --diff {flags}", cwd=CODER).json["id"]
    repo.mailbox(reviewer, "dev").reply(id, "Seen", verdict=verdict)


def review(repo):
    repository = Repository(layer.Queue(repo.root))
    return approval.review_of(repository, repository.find("coder"))[:2]


def landings(repo, **options):
    return [need for need in repo.json("status", **options)["needs_you"] if need["kind"] == "land"]


def git_in_front(repo, script):
    """Variables with which each Git runs these lines of shell first."""
    (folder := repo.path.parent / "in-front").mkdir()
    (folder / "git").write_text(f'#!/bin/sh\n{script}\nexec {shlex.quote(shutil.which("git"))} "$@"\n')
    (folder / "git").chmod(0o755)
    return {"PATH": f"{folder}:{os.environ['PATH']}"}


class TestFinding:
    def test_a_plain_handle_means_the_only_one_or_the_one_of_the_callers_session(self, repo):
        def find(typed, cwd=".", session=""):
            return Repository(layer.Queue(repo.root / session)).find(typed, str(repo.path / cwd)).branch

        assert find("coder", "sub") == "amq/dev/coder"
        repo.sessions("qa")
        add_worktree(repo, "coder", "qa")
        with pytest.raises(amq.UsageError, match="name coder@dev or coder@qa"):
            find("coder")
        assert find("coder", f"{TESTER}/sub") == "amq/dev/coder"
        assert find("coder@qa", TESTER) == find("coder", session="qa") == "amq/qa/coder"
        repo.run("presence set --me coder@qa --state idle")
        assert find("coder") == "amq/qa/coder"
        with pytest.raises(amq.NotFoundError, match="lead has no worktree and no branch; name one of coder@dev"):
            find("lead")

    def test_a_worktree_that_the_person_has_made_and_installed_counts_too(self, repo, home):
        shutil.rmtree(repo.root / "extensions/team")  # As if `amq setup` had never run.
        repo.sh("git worktree add -q ../own -b feature")
        repo.run("install claude --me lead --yes", cwd=home / "own")
        commit(repo, home / "own")
        for cwd in (".", home / "own"):
            [agent] = repo.json("peek lead", cwd=cwd)["agents"]
            assert (agent["work"]["branch"], agent["work"]["ahead"], agent["work"]["into"]) == ("feature", 1, "main")
        sent = repo.run("send --me lead --to tester --body Look --json --diff --head HEAD", cwd=home / "own").json
        repo.mailbox("tester").reply(sent["id"], "Good", verdict="approved")
        assert [need["handle"] for need in landings(repo)] == ["lead"]


class TestPeek:
    def test_it_has_the_branch_what_is_not_committed_and_only_real_conflicts(self, repo):
        commit(repo, CODER, 1), commit(repo, CODER, 1, file="b")
        commit(repo, TESTER, 20, file="b"), commit(repo, ".", 10)
        repo.sh("echo > 'new file' && echo > staged && git add staged && echo 2 > sub/c", cwd=CODER)
        assert (
            work(repo).items()
            >= {
                "branch": "amq/dev/coder",
                "head": repo.sh("git rev-parse amq/dev/coder").out.strip(),
                "ahead": 2,
                "behind": 1,
                "uncommitted": ["new file", "staged", "sub/c"],
                "conflicts": [],
                "approved_by": [],
            }.items()
        )
        commit(repo, TESTER, 1, "other", "b"), commit(repo, ".", 1, "main's")
        repo.sh("git merge -q main", cwd=TESTER)  # What tester has from main is no conflict of tester's.
        conflicts = [(conflict["with"], conflict["files"]) for conflict in work(repo, cwd=TESTER)["conflicts"]]
        assert conflicts == [("main", ["a"]), ("amq/dev/tester", ["b"])]
        assert work(repo, "lead") is None
        repo.run("presence set --me coder@dev --state idle"), repo.run("presence set --me tester@dev --state idle")
        shown = repo.run("peek").out
        assert "Work      amq/dev/coder, 2 ahead of main and 2 behind\n" in shown
        assert "Not committed: new file, staged, sub/c\n" in shown and "Conflicts with coder: b\n" in shown

    @pytest.mark.release
    def test_a_file_that_merges_by_union_has_no_conflict(self, repo):
        commit(repo, CODER), commit(repo, ".", 1, "main's")
        repo.sh("echo 'a merge=union' > .gitattributes && git add .gitattributes && git commit -qm union")
        assert work(repo)["conflicts"] == []

    def test_looking_runs_no_configured_program_takes_no_lock_and_writes_nothing(self, repo, home):
        repo.sh("echo '* filter=x merge=x diff=x' > .gitattributes && git add .gitattributes && git commit -qm x")
        repo.sh("git merge -q main", cwd=CODER)
        commit(repo, CODER), commit(repo, ".", 1, "main's")
        verdict(repo)
        (trap := home / "trap").write_text(f"#!/bin/sh\ntouch {home}/ran\n")
        trap.chmod(0o755)
        shutil.copy(trap, repo.path / ".git/hooks/post-index-change")
        programs = ("filter.x.clean", "merge.x.driver", "diff.x.textconv", "diff.external", "core.fsmonitor")
        repo.sh("git config extensions.worktreeConfig true")
        scopes = ("--local", "--worktree", "--global")
        repo.sh(" && ".join(f"git config {scope} {name} {trap}" for scope in scopes for name in programs), cwd=CODER)
        (repo.path / CODER / "b").write_text((repo.path / CODER / "b").read_text().replace("5", "6"))
        (repo.path / ".git/worktrees/coder/index.lock").touch()

        def in_git():
            return {path: content for path, content in repo.snapshot().items() if "/app/.git/" in path}

        before, seen = in_git(), work(repo)
        assert (seen["uncommitted"], seen["conflicts"][0]["files"], seen["approved_by"]) == (["b"], ["a"], ["lead"])
        assert landings(repo) and "amq/dev/coder" in repo.run("brief --me coder@dev").out
        assert not (home / "ran").exists() and in_git() == before
        repo.sh("git status", cwd=CODER)
        assert (home / "ran").exists()

    def test_a_file_with_a_filter_counts_only_once_it_is_touched(self, repo):
        repo.sh("git config filter.caps.clean 'tr a-z A-Z'")
        repo.sh(
            "echo 'big filter=caps' > .gitattributes && echo text > big && git add -A && git commit -qm x", cwd=CODER
        )
        written = (repo.path / CODER / "big").stat().st_mtime_ns
        os.utime(repo.path / ".git/worktrees/coder/index", ns=(written, written))  # So that Git reads it again.
        assert work(repo)["uncommitted"] == []
        (repo.path / CODER / "big").write_text("other text\n")
        assert work(repo)["uncommitted"] == ["big"]

    def test_an_edit_of_a_filtered_file_counts_in_the_second_of_its_commit(self, repo):
        repo.sh("git config filter.caps.clean 'tr a-z A-Z' && git config core.trustctime false")
        second = (int(time.time()) - 10) * 10**9
        (file := repo.path / CODER / "big").write_text("text\n")
        os.utime(file, ns=(second, second))
        repo.sh("echo 'big filter=caps' > .gitattributes && git add -A && git commit -qm x", cwd=CODER)
        os.utime(repo.path / ".git/worktrees/coder/index", ns=(second + 1000, second + 1000))
        file.write_text("next\n")
        os.utime(file, ns=(second + 2000, second + 2000))
        assert work(repo)["uncommitted"] == ["big"]

    def test_an_lfs_file_counts_only_once_it_differs(self, repo, home):
        pointer = r"printf 'version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 5\n'"
        (home / "clean").write_text(f"cat > /dev/null; {pointer} {hashlib.sha256(b'large').hexdigest()}")
        repo.sh(f"git config filter.lfs.clean 'sh {home}/clean'")
        add = "echo 'big* filter=lfs' > .gitattributes && printf large | tee big big2 > big3 && git add -A"
        repo.sh(f"{add} && git commit -qm x && touch -t 200101010000 big", cwd=CODER)
        repo.sh("printf other > big2 && touch -t 200101010000 big2 && chmod +x big3", cwd=CODER)
        assert work(repo)["uncommitted"] == ["big2", "big3"]

    def test_files_in_submodules_count_but_no_other_repository_is_looked_into(self, repo, home):
        repo.sh("git init -q lib && cd lib && echo > f && git add f && git commit -qm f", cwd=home)
        add = f"git -c protocol.file.allow=always submodule -q add {home}/lib"
        repo.sh(f"{add} one && {add} two && git commit -qm lib && git update-index --split-index", cwd=CODER)
        assert work(repo)["uncommitted"] == []
        repo.sh(f"echo 1 > one/f && echo 1 > two/f && echo 'gitdir: {home}/lib/.git' > two/.git", cwd=CODER)
        assert work(repo)["uncommitted"] == ["one/f", "two/"]

    def test_a_worktree_in_an_unusual_state_is_described(self, repo):
        def shown():
            return repo.run("peek coder@dev").out.partition("Work:\n")[2]

        commit(repo, CODER), commit(repo, ".", 1, "main's")
        repo.sh("git rebase main", cwd=CODER, status=1)
        assert shown().startswith("  amq/dev/coder, 1 ahead of main and 1 behind\n  A rebase is in progress\n")
        repo.sh("git rebase --abort && git checkout -q --detach && git -C ../../../.. checkout -q --detach", cwd=CODER)
        assert "no branch (detached at " in shown() and "Conflicts with the main checkout: a" in shown()
        repo.sh("git checkout -q --orphan fresh", cwd=CODER)
        assert shown().startswith("  fresh, no commit yet\n  Not committed: ")
        (repo.path / ".git/worktrees/coder/index").write_text("damaged")
        assert "Not known: git says: " in shown() and work(repo)["uncommitted"] is None
        shutil.rmtree(repo.path / CODER)
        repo.sh("git checkout -q --orphan again")
        assert shown().startswith("  amq/dev/coder, 2 ahead of again\n  Its worktree is missing")

    def test_an_old_git_leaves_the_conflicts_unknown(self, repo):
        commit(repo, CODER), commit(repo, TESTER, 1, "other")
        old = 'case "$*" in *merge-tree*) exit 129;; *version) echo git version 2.34.1; exit;; esac'
        seen = work(repo, env=git_in_front(repo, old))
        assert (seen["ahead"], seen["uncommitted"], seen["conflicts"]) == (1, [], None)
        assert "needs Git 2.38 or later, and this is 2.34" in seen["problems"][0]


def test_diff_has_all_that_an_agent_has_changed_since_it_left_main(repo):
    def files(**options):
        return [change["path"] for change in repo.run("diff coder --stat --json", **options).json["files"]]

    commit(repo, CODER), commit(repo, ".", 1, "main's"), commit(repo, ".", file="b")
    (repo.path / CODER / "new").write_text("text\n")
    assert files(cwd=f"{TESTER}/sub") == ["a", "new"]
    repo.sh("git rebase main", cwd=CODER, status=1)
    assert files() == ["a"] and "a rebase is in progress" in repo.run("diff coder").err
    repo.sh("git rebase --abort && git checkout -q --orphan apart && git commit -qm apart", cwd=CODER)
    assert "shares no commit with the main checkout" in repo.run("diff coder", status=1).err
    shutil.rmtree(repo.path / CODER)
    assert files() == ["a"]
    assert "name one of coder@dev, tester@dev" in repo.run("diff lead", status=3).err


def test_an_outside_layer_can_give_work_and_a_malformed_answer_is_left_out(app):
    row = '{"handle": handle, "session": session, "work": {"branch": "b"}, "lines": ["On b\\x1b"]}'
    source = f'OFFERS = {{"work": "work"}}\ndef work(queue, agents): return [{row} for handle, session in agents]\n'
    install(app, "other-vcs", "other_vcs", {"other_vcs/__init__.py": source})
    (app.root / "extensions/other-vcs").mkdir(parents=True)
    assert app.run("peek bob").out.endswith("Work:\n  On b\\x1b\n")
    install(app, "other-vcs", "other_vcs", {"other_vcs/__init__.py": source.replace('"lines"', '"words amiss"')})
    result = app.run("peek bob --json")
    assert result.json["agents"][0]["work"] is None and 'the offer "work" is left out' in result.err


class TestApproval:
    def test_it_is_bound_to_the_content(self, repo):
        commit(repo, CODER)
        assert review(repo) == ("unreviewed", ())
        verdict(repo, "changes_requested")
        assert "Changes requested by lead" in repo.run("peek coder@dev").out
        (repo.path / CODER / "new").write_text("text\n")
        verdict(repo)
        assert review(repo) == ("other_content", ["lead"]) and landings(repo) == []
        repo.sh("git add new && git commit -q --amend -m reworded", cwd=CODER)
        commit(repo, ".", 20)
        assert work(repo)["approved_by"] == ["lead"]
        [need] = landings(repo)
        assert (need["command"], need["approved_by"]) == ("amq land coder@dev", ["lead"])
        assert need["alert"] == "coder's branch in session dev is approved by lead, and can land"
        [need] = landings(repo, cwd="..", env={"AM_ROOT": str(repo.root)})
        assert need["command"] == f"cd {repo.path} && amq land coder@dev"
        commit(repo, CODER, 5)
        assert landings(repo) == [] and "lead approved other content" in repo.run("peek coder@dev").out

    def test_neither_the_owners_approval_nor_one_of_the_last_commit_counts(self, repo):
        commit(repo, CODER, 1), commit(repo, CODER, 20)
        verdict(repo, sender="tester", reviewer="coder")
        assert review(repo) == ("unreviewed", ())
        verdict(repo, flags="--base HEAD~")
        assert review(repo) == ("other_content", ["lead"])

    @pytest.mark.parametrize("taking", ["merge -q", pytest.param("cherry-pick -x", marks=pytest.mark.release)])
    def test_nor_does_an_authors_approval_of_a_branch_that_has_taken_its_commits_over(self, repo, taking):
        commit(repo, TESTER)
        repo.sh(f"git {taking} amq/dev/tester", cwd=CODER)
        verdict(repo, reviewer="tester")
        assert review(repo) == ("unreviewed", ())

    def test_a_reviewer_that_has_merged_the_branch_to_try_it_is_no_author(self, repo):
        commit(repo, CODER), commit(repo, TESTER, file="b")
        repo.sh("git merge -q --no-edit amq/dev/coder", cwd=TESTER)
        verdict(repo, reviewer="tester")
        assert review(repo) == ("approved", ["tester"])

    def test_after_a_squash_the_patch_is_what_would_land_next(self, repo):
        commit(repo, CODER)
        start = repo.sh("git rev-parse main").out.strip()
        repo.run("land coder --squash")
        repo.sh(f"git checkout -q {start} a", cwd=CODER)  # That takes back what has landed.
        commit(repo, CODER, file="b")
        verdict(repo, flags=f"--base {start}")
        assert review(repo) == ("other_content", ["lead"])
        sent = repo.run("send --me coder@dev --to lead --body Look --json --diff --head HEAD", cwd=CODER).json
        assert sent["files"] == ["a", "b"]
        repo.mailbox("lead", "dev").reply(sent["id"], "Good", verdict="approved")
        assert review(repo) == ("approved", ["lead"])

    def test_a_squash_that_equals_the_agents_only_commit_keeps_its_history(self, repo):
        repo.env |= dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2026-01-01T10:00:00Z")
        commit(repo, CODER)
        repo.run("land coder --squash")
        assert len(set(repo.sh("git rev-parse main amq/dev/coder").out.split())) == 1
        commit(repo, CODER, file="b")
        sent = repo.run("send --me coder@dev --to lead --body Look --json --diff --head HEAD", cwd=CODER).json
        assert sent["files"] == ["b"]

    def test_a_request_for_changes_outweighs_an_approval_and_a_lost_patch_proves_nothing(self, repo):
        commit(repo, CODER)
        verdict(repo, "changes_requested", reviewer="tester"), verdict(repo)
        assert review(repo) == ("changes_requested", ["tester"]) and landings(repo) == []
        verdict(repo, reviewer="tester")
        assert review(repo) == ("approved", ["lead", "tester"])
        os.remove(layer.reviews_of(layer.Queue(repo.root), {"amq/dev/coder": ()})["amq/dev/coder"][0].patch_path())
        seen = work(repo)
        assert seen["approved_by"] == [] and "missing from the queue" in seen["problems"][0]

    @pytest.mark.parametrize("how", [pytest.param("merge", marks=pytest.mark.release), "squash by hand", "squash"])
    def test_once_landed_it_is_no_need_and_says_nothing_of_the_next_work(self, repo, how):
        commit(repo, CODER), commit(repo, ".", 20)
        verdict(repo)
        assert landings(repo)
        repo.sh(f"git merge -q --{'no-commit' if how == 'merge' else 'squash'} amq/dev/coder && git commit -qm land")
        if how == "squash":
            squashes.record(str(repo.path), *repo.sh("git rev-parse main amq/dev/coder").out.split())
        commit(repo, ".", 1, "changed again")
        assert landings(repo) == [] and work(repo)["conflicts"] == []
        commit(repo, CODER, file="b")
        assert review(repo) == ("unreviewed", ())
        if how != "squash by hand":  # Git would bring the first commit again.
            verdict(repo, flags="--base HEAD~")
            assert work(repo)["conflicts"] == [] and landings(repo)

    def test_a_verdict_on_an_earlier_round_ends_with_the_landing(self, repo):
        commit(repo, CODER, 1, "first round")
        verdict(repo, reviewer="tester")
        (repo.path / CODER / "a").write_text("second round\n")
        later = {"GIT_COMMITTER_DATE": f"{int(time.time()) + 100} +0000"}
        repo.sh("git commit -qa --amend -m again", cwd=CODER, env=later)
        assert review(repo) == ("other_content", ["tester"])
        repo.run("land coder --force", env=later)
        commit(repo, CODER, file="b")
        assert review(repo) == ("unreviewed", ())

    @pytest.mark.release
    def test_a_teammate_can_send_the_branch_for_review(self, repo):
        repo.sh("echo > b && git commit -qam future", cwd=CODER, env={"GIT_COMMITTER_DATE": "2099-01-01T00:00:00"})
        repo.run("land coder")  # That date must not end the verdicts to come.
        commit(repo, CODER)
        line = "send --me tester@dev --to lead --body Look --diff --base main... --head amq/dev/coder"
        repo.mailbox("lead", "dev").reply(repo.run(line, "--json", cwd=TESTER).json["id"], "Good", verdict="approved")
        assert [need["handle"] for need in landings(repo)] == ["coder"]
        repo.run("land coder --squash")
        assert landings(repo) == [] and work(repo)["ahead"] == 0


class TestWhatAgentsCallOften:
    CALLS = ("status", "brief --me coder@dev", "hook claude --me coder@dev")
    EVENT = b'{"hook_event_name": "SessionStart", "session_id": "s"}'

    def test_the_brief_has_the_branches(self, repo):
        commit(repo, CODER), commit(repo, ".", 20)
        own = "You work on amq/dev/coder, 1 ahead of main and 1 behind.\n"
        assert f"{own}Teammates: tester on amq/dev/tester.\n" in repo.run("brief --me coder@dev").out
        assert f"{own}Teammates: tester@dev on amq/dev/tester.\n" in repo.run("brief --me coder", cwd=CODER).out
        assert "You work on" not in repo.run("brief --me lead@dev").out

    def test_a_repository_that_cannot_be_read_is_said_and_hides_nothing_else(self, repo):
        (repo.path / ".git/config").write_text("[damaged")
        assert "The branches cannot be read: git says: " in repo.run("brief --me coder@dev").out
        assert "cannot tell whether a branch is ready to land" in repo.run("status").err
        result = repo.run("peek coder@dev")
        assert "It owes nothing" in result.out and "branches cannot be read" in result.err

    def test_they_never_scan_a_worktree(self, repo, home):
        commit(repo, CODER), commit(repo, ".", 20)
        verdict(repo)
        env = {"GIT_TRACE2_PERF": str(trace := home / "trace")}
        said = [repo.run(line, input=self.EVENT, env=env, cwd=CODER).out for line in self.CALLS]
        assert "amq land" in said[0] and "1 ahead" in said[1] and "1 ahead" in said[2]
        # Git traces each time that it compares an index with the files, and each walk through folders.
        scans = ("label:refresh", "label:preload", "label:read_directory", "diff-files", "ls-files")
        assert [scan for scan in scans if scan in trace.read_text()] == []
        work(repo, env=env)
        assert "label:refresh" in trace.read_text() and "label:read_directory" in trace.read_text()

    @pytest.mark.parametrize("line", CALLS)
    def test_with_no_team_they_load_nothing_of_branches_and_start_no_git(self, repo, home, line):
        shutil.rmtree(repo.root / "extensions/team")
        env = git_in_front(repo, f"touch {home}/ran") | {"PYTHONVERBOSE": "1"}
        process = repo.popen([sys.executable, AMQ, *line.split()], env=env, stdin=subprocess.PIPE)
        loaded = repo.finish(process, input=self.EVENT).err
        assert "import 'amq.layers'" in loaded and not (home / "ran").exists()
        assert [
            name for name in ("team.branches", "team.worktrees", "base.git", "verdict") if f".{name}" in loaded
        ] == []
