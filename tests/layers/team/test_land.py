"""`amq land` brings exactly what was judged and checked into the main branch, or changes nothing."""

import json
import signal

import psutil
import pytest
from landing_support import BRANCH, CODER, EXHAUSTIVE, TESTER, Shop, exhaustive
from support import eventually, has_ended, is_gone, need

import amq
from amq import layer
from amq.layers.team import submodules
from amq.layers.team.landing.operations import land


@pytest.fixture
def shop(home):
    need("git")
    with Shop(home / "app") as shop:
        yield shop


@pytest.fixture
def diverged(shop):
    """coder and the person have each committed to a file of their own."""
    shop.commit("echo coder > a.txt")
    shop.commit("echo person > b.txt", cwd=".")
    return shop


def started_by_the_check(shop):
    file = shop.home / "pid"
    return psutil.Process(int(eventually(lambda: file.exists() and file.read_text().strip())))


class TestWhatLands:
    def test_a_branch_that_is_ahead_is_a_fast_forward_and_a_second_try_has_nothing_to_land(self, shop):
        head = shop.commit("echo coder > a.txt")
        result = shop.land()
        assert [result[key] for key in ("landed", "into", "commit", "reason")] == [True, "main", head, None]
        assert (shop.main, shop.text("a.txt"), shop.git("status --porcelain")) == (head, "coder\n", "")
        assert shop.git("worktree list").count("\n") == 1 and "amq land coder" in shop.git("reflog -1 main")
        assert shop.run("land coder").out == f"{BRANCH} has nothing that main lacks.\n"

    def test_it_is_the_commit_that_was_checked_whatever_the_check_edits_and_the_agent_commits(self, diverged):
        judged = diverged.git(f"rev-parse {BRANCH}")
        late = f"cd {diverged.path / CODER} && echo late > late.txt && git add -A && git commit -qm late"
        result = diverged.run("land coder --check", f"echo edited > a.txt; touch made.txt; {late}")
        assert "the check has edited a.txt" in result.err and result.out.startswith(f"Landed {BRANCH} on main")
        assert diverged.git("rev-parse main^2") == judged and diverged.text("a.txt") == "coder\n"
        assert not {"late.txt", "made.txt"} & diverged.own_files().keys()

    def test_a_commit_on_main_during_the_check_is_checked_with_the_branch(self, shop):
        shop.commit("echo coder > a.txt")
        once = f"cd {shop.path} && echo person > b.txt && git commit -qam meanwhile"
        shop.land("--check", f"echo $(cat a.txt b.txt) >> ~/checked; grep -q person b.txt || ({once})")
        assert shop.text("../checked") == "coder b\ncoder person\n"
        assert shop.git("log -1 --format=%s main^") == "meanwhile" and shop.text("a.txt") == "coder\n"

    @exhaustive
    @pytest.mark.parametrize(
        ("meanwhile", "words"),
        [("git commit -q --allow-empty -m more", "moved during each"), ("git switch -qc other", "switched from main")],
    )
    def test_nothing_lands_on_a_checkout_that_does_not_rest(self, diverged, meanwhile, words):
        assert words in str(diverged.land("--check", f"cd {diverged.path} && {meanwhile}", status=1))
        assert diverged.text("a.txt") == "a\n"

    def test_the_page_lands_only_the_commit_that_it_showed(self, shop):
        shown = shop.commit("echo coder > a.txt")
        shop.commit("echo more > a.txt")
        assert land(layer.Queue(shop.root / "collab"), "coder", head=shown).reason == "branch_moved"

    def test_after_a_squash_the_next_piece_lands_cleanly_either_way(self, diverged):
        diverged.git("config merge.ff false")
        head, before = diverged.commit("echo second > a.txt", message="more"), diverged.main
        diverged.land("--squash")
        assert diverged.git("log -1 --format=%P%n%B main") == f"{before}\nwork\n\nmore"
        assert diverged.git(f"rev-parse {BRANCH}") == head and diverged.land()["reason"] == "nothing_to_land"
        diverged.commit("echo third > a.txt", message="next")
        diverged.land("--squash")
        assert diverged.git("log -1 --format=%B main") == "next"
        diverged.commit("echo b > a.txt")
        diverged.land()
        assert (diverged.text("a.txt"), diverged.text("b.txt")) == ("b\n", "person\n")

    def test_the_plans_commands_need_consent_and_run_in_a_worktree_that_is_prepared(self, diverged):
        plan = {"schema": 1, "prepare": ["cp", "key.log", "ready"], "check": ["cp", "ready", str(diverged.home)]}
        (diverged.path / ".amq/team.json").write_text(json.dumps(plan))
        diverged.sh("echo secret > key.log; echo key.log > .worktreeinclude")
        diverged.land(status=6)
        diverged.approve_commands(plan["prepare"], plan["check"])
        diverged.land()
        assert diverged.text("../ready") == "secret\n" and "ready" not in diverged.own_files()


class TestReviews:
    def test_only_the_approved_content_lands_unless_forced(self, shop):
        shop.commit("echo first > a.txt")
        shop.review("request-changes")
        assert shop.refusal()["reason"] == "changes_requested"
        approved = shop.commit("echo second > a.txt")
        shop.review("approve")
        shop.commit("echo unseen > b.txt")
        assert shop.refusal()["reason"] == "other_content_approved"
        shop.git(f"reset -q --hard {approved}", cwd=CODER)
        assert "approved by reviewer" in shop.land()["summary"] and shop.main == approved
        shop.commit("echo next > a.txt")
        assert "not approved" in shop.land()["summary"]

    def test_uncommitted_work_stops_it_and_force_lands_only_the_commits(self, shop):
        shop.commit("echo first > a.txt")
        shop.review("request-changes")
        shop.sh("echo draft > draft.txt", cwd=CODER)
        refusal = shop.refusal()
        assert refusal["reason"] == "uncommitted" and "draft.txt" in refusal["summary"]
        shop.land("--force")
        assert "draft.txt" not in shop.own_files() and shop.text(f"{CODER}/draft.txt") == "draft\n"

    @exhaustive
    def test_a_request_for_changes_that_comes_during_the_check_counts(self, diverged):
        verdict = (
            f"amq reply {diverged.ask_for_review()} No --request-changes --me reviewer --root {diverged.root}/collab"
        )
        assert diverged.refusal("--check", verdict)["reason"] == "changes_requested"


@pytest.mark.slow
class TestTidiedMail:
    @pytest.fixture
    def held(self, shop):
        shop.commit("echo first > a.txt")
        shop.review("request-changes")
        return shop

    def archive(self, shop):
        for handle in ("coder", "reviewer"):
            shop.run(f"drain --me {handle}@collab")
        shop.run("archive --older-than 0s --yes --session collab")
        assert not list(shop.root.glob("collab/agents/*/outbox/sent/*.md"))

    def test_an_archived_request_for_changes_holds_until_the_next_verdict(self, held):
        self.archive(held)
        assert "reviewer asked for changes" in held.refusal()["summary"]
        held.review("approve")
        self.archive(held)
        assert held.land()["landed"]

    @exhaustive
    def test_that_of_a_removed_reviewer_holds_until_anyone_approves(self, held):
        held.run("drain --me reviewer@collab")
        held.run("agent remove reviewer --yes")
        assert held.refusal()["reason"] == "changes_requested"
        line = "send tester Look --diff --head HEAD --me coder@collab --json"
        held.run(f"reply {held.run(line, cwd=CODER).json['id']} Good --approve --me tester@collab")
        assert "approved by tester" in held.land()["summary"]

    @exhaustive
    def test_it_says_nothing_of_a_branch_that_was_begun_anew(self, held):
        self.archive(held)
        (held.root / "meta/objections/damaged.json").write_text("[]")
        held.commit("git reset -q --hard main && echo other > b.txt")
        assert "damaged.json does not count" in held.run("land coder").err


@pytest.mark.slow
class TestSubmodules:
    ADD = "git -c protocol.file.allow=always submodule -q add ~/lib lib"
    EDIT = "echo coder > lib/f && git -C lib commit -qam edit"

    @pytest.fixture(autouse=True)
    def library(self, shop):
        shop.sh("git init -q ../lib && cd ../lib && echo f > f && git add f && git commit -qm f")

    def test_a_commit_that_the_agent_has_made_in_one_comes_along(self, shop):
        shop.commit(self.ADD, cwd=".")
        shop.commit(f"git merge -q main && git -c protocol.file.allow=always submodule -q update && {self.EDIT}")
        assert "push those" in shop.run("land coder --check", "grep coder lib/f").err
        shop.git("submodule update --no-fetch")
        assert shop.text("lib/f") == "coder\n"

    @pytest.mark.release
    def test_nothing_lands_if_it_cannot(self, shop):
        shop.commit(f"{self.ADD} && {self.EDIT}")
        assert "is only in coder's worktree" in shop.refusal()["summary"]
        shop.git("checkout -q HEAD^", cwd=f"{CODER}/lib")
        assert "git submodule update" in shop.refusal()["summary"]

    @pytest.mark.release
    def test_a_server_that_never_answers_is_given_up(self, shop, monkeypatch):
        shop.commit(self.ADD)
        shop.sh("git submodule -q deinit --all && rm -r $(git rev-parse --git-path modules)", cwd=CODER)
        shop.git("config -f .gitmodules submodule.lib.url ssh://localhost/lib", cwd=CODER)
        shop.program("../silent", "exec sleep 600")
        monkeypatch.setenv("GIT_SSH_COMMAND", str(shop.home / "silent"))
        monkeypatch.setattr(submodules, "TIMEOUT", 0.5)
        [problem] = submodules.fill(str(shop.path), str(shop.path / CODER))
        assert "had not ended after" in problem


class TestWhatGoesBack:
    def test_a_conflict_is_one_request_whose_advice_mends_it(self, diverged):
        diverged.commit("echo person > a.txt", cwd=".")
        first, second = diverged.refusal("--force"), diverged.refusal("--me", "tester")
        [request] = diverged.requests()
        assert first["reason"] == "conflict" and first["request"] == second["request"] == request["id"]
        assert request["from"] == "user" and not request.get("by_person")
        assert "a.txt" in request["body"] and "`git merge main`" in request["body"]
        assert [row["id"] for row in diverged.json("status")["requests"]] == [request["id"]]
        diverged.commit("! git merge -q main >/dev/null && echo both > a.txt")
        assert diverged.land()["landed"] and diverged.text("a.txt") == "both\n"

    @exhaustive
    def test_the_answer_reaches_an_agent_that_lands_from_another_root(self, diverged):
        diverged.commit("echo person > a.txt", cwd=".")
        request = diverged.refusal("--me", "tester")["request"]
        diverged.run(f"reply {request} Mended --me coder --root", diverged.root / "collab")
        assert diverged.mailbox("tester").recv().body.strip() == "Mended"

    @exhaustive
    def test_a_check_cannot_wait_for_its_own_landing(self, diverged):
        assert (
            "wait for itself" in diverged.refusal("--check", f"amq land coder@collab --root {diverged.root}")["output"]
        )

    def test_a_check_that_passes_alone_and_fails_once_merged(self, diverged):
        check = "echo run $$; ! grep person b.txt"
        diverged.sh(check, cwd=CODER)
        for _ in range(2):
            assert diverged.refusal("--force", "--check", check)["reason"] == "check_failed"
        [request] = diverged.requests()
        assert request["body"].strip().endswith("> person") and "exited with status 1" in request["body"]

    def test_a_check_that_hangs_is_ended_with_all_that_it_started(self, diverged):
        check = "sleep 600 & echo $! > ~/pid; wait"
        assert "had not ended after" in diverged.refusal("--timeout", "0.2s", "--check", check)["summary"]
        for pid in diverged.sh("cat ~/pid", status=None).out.split():
            assert is_gone(pid)

    @exhaustive
    def test_a_check_that_prints_without_end(self, diverged):
        assert "had printed over" in diverged.refusal("--check", "yes")["summary"]
        assert len(diverged.requests()[0]["body"]) < 10_000

    @pytest.mark.parametrize(
        "check", ["no-such-check", "no-such-check && true", pytest.param("./no", marks=EXHAUSTIVE)]
    )
    def test_a_check_that_does_not_exist_is_not_the_agents_fault(self, diverged, check):
        assert diverged.refusal("--check", check)["error"]["code"] == "check_missing"
        assert diverged.requests() == []

    @exhaustive
    def test_a_check_that_the_branch_has_deleted_is(self, shop):
        shop.program("check", "true")
        shop.commit("true", cwd=".")
        shop.commit("git merge -q main && rm check")
        assert shop.refusal("--check", "./check")["reason"] == "check_failed"


class TestThePersonsFiles:
    def test_none_is_overwritten(self, shop):
        shop.git("config merge.autoStash true")
        shop.commit(
            "mkdir in && touch new.txt out.log in/file folder && echo x | tee a.txt > b.txt && git add -f out.log"
        )
        shop.sh("mkdir folder; echo mine | tee a.txt b.txt new.txt out.log in folder/mine.log; git add b.txt")
        refusal = shop.refusal()
        assert refusal["reason"] == "local_changes" and shop.requests() == []
        assert "to a.txt, b.txt, folder/mine.log, in, new.txt, out.log." in refusal["summary"]

    @exhaustive
    @pytest.mark.parametrize("when", ["during the check", "as Git starts"])
    def test_nor_is_an_edit_at_the_last_moment(self, diverged, when):
        edit = f"echo mine > {diverged.path}/a.txt"
        if when == "during the check":
            diverged.land("--check", edit, status=1)
        else:
            diverged.land(status=1, env=diverged.spy_on_git(f'case "$*" in *--ff-only*) {edit};; esac'))
        assert diverged.text("a.txt") == "mine\n" and diverged.git("status --porcelain") == "M a.txt"

    @exhaustive
    def test_a_lock_of_the_persons_git_is_left_alone(self, diverged):
        (lock := diverged.path / ".git/index.lock").touch()
        assert diverged.refusal()["error"]["code"] == "git_busy" and lock.exists()

    @exhaustive
    def test_a_sparse_checkout_stays_sparse_and_the_check_sees_every_file(self, shop):
        shop.commit("mkdir far && echo far > far/file", cwd=".")
        shop.commit("git merge -q main && echo coder > a.txt && echo new > far/new")
        shop.git("sparse-checkout set near")
        shop.land("--check", "cat far/file far/new")
        assert not (shop.path / "far").exists() and shop.git("show main:far/new") == "new"


class TestHooksAndSettings:
    NAMES = ("pre-merge-commit", "pre-commit", "commit-msg", "post-commit", "post-merge")

    @pytest.mark.parametrize(
        ("flags", "run"),
        [
            ((), ["pre-merge-commit", "commit-msg", "post-merge"]),
            pytest.param(("--squash",), ["pre-commit", "commit-msg", "post-merge"], marks=EXHAUSTIVE),
        ],
    )
    def test_the_persons_hooks_run_once_and_never_the_branchs(self, shop, flags, run):
        for name in self.NAMES:
            shop.program(f"hooks/{name}", f"echo {name} >> ~/ran")
        shop.commit("true", cwd=".")
        shop.commit("git merge -q main && for hook in hooks/*; do echo 'echo planted >> ~/ran' >> $hook; done")
        shop.commit("echo person > b.txt", cwd=".")
        shop.git("config core.hooksPath hooks")
        shop.land(*flags)
        assert shop.text("../ran").split() == run

    @pytest.mark.parametrize(
        ("hook", "script"),
        [
            pytest.param("commit-msg", "echo No ticket; exit 1", marks=EXHAUSTIVE),
            ("pre-commit", "echo formatted > a.txt; git add a.txt"),
            ("reference-transaction", "! grep refs/heads/main"),
        ],
    )
    def test_a_hook_can_refuse_but_not_alter_what_lands(self, diverged, hook, script):
        diverged.program(f".git/hooks/{hook}", script)
        refusal = diverged.refusal("--squash")
        assert refusal["reason"] == "git_refused" and refusal["output"]

    @exhaustive
    @pytest.mark.parametrize("setting", ["merge.ff false", "branch.main.mergeOptions --no-ff"])
    def test_a_repository_that_wants_merge_commits_gets_one(self, shop, setting):
        head = shop.commit("echo coder > a.txt")
        shop.git(f"config {setting}")
        assert shop.land()["commit"] != head == shop.git("rev-parse main^2")

    @exhaustive
    def test_one_that_wants_none_gets_none(self, diverged):
        diverged.git("config merge.ff only")
        assert "--squash" in diverged.refusal()["summary"] and diverged.land("--squash")["landed"]

    @exhaustive
    @pytest.mark.parametrize("flags", [(), ("--squash",)])
    def test_commits_are_signed_and_signatures_verified(self, diverged, flags):
        need("ssh-keygen")
        diverged.sh("""ssh-keygen -q -t ed25519 -N '' -f ~/key && echo "person@example.com $(cat ~/key.pub)" > ~/signers
            git config gpg.format ssh; git config user.signingKey ~/key; git config gpg.ssh.allowedSignersFile ~/signers
            git config commit.gpgSign true; git config merge.verifySignatures true""")
        assert "does not have a GPG signature" in diverged.refusal(*flags)["output"]
        diverged.git("commit -q --amend --no-edit", cwd=CODER)
        diverged.land(*flags)
        assert diverged.git("log -1 --format=%G? main") == "G"


class TestBadInput:
    def test_a_checkout_that_is_not_at_rest_on_a_branch(self, diverged):
        diverged.commit("echo person > a.txt", cwd=".")
        for place, other, own in ((".", BRANCH, "main"), (CODER, "main", BRANCH)):
            for start, words, end in (
                ("switch -q --detach", "HEAD is detached", f"switch -q {own}"),
                ("checkout -q --orphan empty", "has no commit yet", f"switch -q {own}"),
                (f"merge {other}", "a merge is in progress", "merge --abort"),
                (f"rebase {other}", "a rebase is in progress", "rebase --abort"),
            ):
                diverged.sh(f"git {start}", cwd=place, status=None)
                assert words in diverged.run("land coder --force", status=1).err
                diverged.git(end, cwd=place)

    def test_an_unknown_agent_and_a_check_that_is_no_command(self, shop):
        assert "name one of coder@collab" in shop.run("land codr", status=3).err
        assert "needs a command" in shop.run("land coder --check", " ", status=2).err
        assert "mend its quotes" in shop.run("land coder --check", "echo 'a", status=2).err

    def test_a_git_that_is_too_old(self, shop):
        old = shop.spy_on_git('case "$*" in *version) echo git version 2.30.2; exit;; esac')
        assert "2.38" in shop.run("land coder", env=old, status=1).err

    def test_a_scratch_folder_that_leads_elsewhere(self, diverged):
        diverged.sh("mkdir ~/precious; touch ~/precious/file; ln -s ~/precious .amq/worktrees/.landing")
        with pytest.raises(amq.AmqError, match="a symlink leads"):
            land(layer.Queue(diverged.root / "collab"), "coder")
        assert (diverged.home / "precious/file").exists()


class TestTakingTurns:
    def test_two_at_once_both_land_and_the_second_is_checked_with_the_first(self, diverged):
        diverged.add_worktree("tester")
        diverged.commit("echo tester > test.txt", cwd=TESTER)
        first = diverged.start("land coder --check", "echo $$ > ~/pid; until [ -e ~/go ]; do sleep 0.05; done")
        started_by_the_check(diverged)
        others = [diverged.start("land tester --check", "grep coder a.txt"), diverged.start("land coder")]
        assert all(b"Waiting for another landing" in other.stderr.readline() for other in others)
        (diverged.home / "go").touch()
        said = [diverged.finish(process).out.split()[:2] for process in (first, *others)]
        assert said == [["Landed", BRANCH], ["Landed", "amq/collab/tester"], [BRANCH, "has"]]

    @pytest.mark.parametrize("number", [signal.SIGKILL, pytest.param(signal.SIGTERM, marks=EXHAUSTIVE)])
    def test_a_check_does_not_outlast_the_next_landing(self, diverged, number):
        landing = diverged.start(
            "land coder --check", "mkdir -p no/write; chmod 500 no; echo $$ > ~/pid; exec sleep 600"
        )
        check = started_by_the_check(diverged)
        landing.send_signal(number)
        landing.wait()
        assert has_ended(check) == (number == signal.SIGTERM)
        assert diverged.land()["landed"] and has_ended(check)
