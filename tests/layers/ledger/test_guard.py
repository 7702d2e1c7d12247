"""The commit guard, with real Git. `make hosts` tries it beside the real hook managers."""

import sys

import pytest
from support import Project


@pytest.fixture(autouse=True)
def _author(home):
    (home / ".gitconfig").write_text("[user]\nname = t\nemail = t@example.invalid\n[init]\ndefaultBranch = main\n")


@pytest.fixture
def repo(app):
    """Guarded, and ann holds api."""
    app.sh("git init -q . && mkdir api && seq 20 > api/a && echo .a* > .gitignore && git add api && git commit -qm x")
    app.sh("amq claim guard install && amq claim take api --intent i --me ann")
    return app


def finding(project):
    return next((check for check in project.json("doctor")["checks"] if check["name"] == "Claim guard"), None)


@pytest.mark.parametrize("bring", ["merge --no-commit", "merge --squash"])
def test_a_merge_is_judged_by_what_the_committer_added_to_it(repo, bring):
    repo.sh("git switch -qc side && sed -i.old 1d api/a && AM_ME=ann git commit -qam x && git switch -q main")
    repo.sh(
        "echo 21 >> api/a && echo new > api/b && git add api/b && AM_ME=ann git commit -qam x && git switch -q side"
    )
    repo.sh(f"git {bring} main && AM_ME=bob git commit -qm merged && git reset -q --hard HEAD~ && git {bring} main")
    assert "ann holds api" in repo.sh("echo mine >> api/b && AM_ME=bob git commit -qam x", status=1).err


@pytest.mark.slow
def test_the_committer_is_the_handle_that_install_recorded(repo):
    repo.run("install codex --me builder --yes")
    repo.sh("amq claim take own --intent i --me builder && amq claim take other --intent i --me codex")
    commit = "touch {0} && git add {0} && CODEX_THREAD_ID=t git commit -qm x"
    repo.sh(commit.format("own"))
    assert "codex holds other" in repo.sh(commit.format("other"), status=1).err


def test_each_file_is_judged_by_the_queue_of_its_own_project(bare):
    bare.sh("git init -q . && mkdir -p svc/api web && git commit -q --allow-empty -m x && git worktree add -q ../w")
    for name in ("svc", "web"):
        Project(bare.path / name).init("ann", "bob")
        bare.run("claim take api --intent i --me ann", cwd=name)
    bare.run("claim guard install", cwd="svc")
    for place in (".", "../w"):
        assert bare.sh("mkdir -p api && touch api/a && git add api && git commit -qm x", cwd=place).err == ""
        for name in ("svc", "web"):
            script = f"mkdir -p {name}/api && touch {name}/api/a && git add {name}/api && AM_ME=bob git commit -qm x"
            assert "ann holds api" in bare.sh(script, cwd=place, status=1).err
            bare.sh("git reset -q", cwd=place)


COMMIT = "git commit -qam x"
WITHOUT_AMQ = "git config amq.guard /gone/amq; PATH=/usr/bin:/bin"


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        ("export AM_ME=Bob", "ann holds api"),
        (WITHOUT_AMQ, "/gone/amq is gone"),
        ('printf \'{"v": 1, "cl\' > .agent-mail/extensions/ledger/claims/ann.json', "claims/ann.json"),
        ("mv .agent-mail away", ".agent-mail is gone"),
        ("echo '{' > .amqrc", ".amqrc"),
    ],
)
def test_a_guard_that_cannot_check_refuses_the_commit(repo, harm, cause):
    said = repo.sh(f"echo more >> api/a; {harm}; {COMMIT}", status=1).err
    assert cause in said and ("--no-verify" in said or "AM_ME=" in said)
    repo.sh(f"{COMMIT} --no-verify")


def test_doctor_names_a_guard_whose_amq_is_gone(repo):
    repo.sh("git config amq.guard /gone/amq")
    assert "/gone/amq" in finding(repo)["message"]


@pytest.mark.parametrize("handle", ["", "AM_ME=Bob"])
def test_unclaimed_files_need_no_handle(repo, handle):
    repo.sh(f"touch free && git add free && {handle} {COMMIT}")


def test_a_clone_has_no_claims_to_check(repo):
    repo.sh("git config core.hooksPath hooks && amq claim guard install && git add -f hooks .amqrc && git commit -qm x")
    repo.sh("git clone -q . ../clone && git -C ../clone config core.hooksPath hooks")
    for path in ("$PATH", "/usr/bin:/bin"):
        assert repo.sh(f"echo more >> api/a; PATH={path}; {COMMIT}", cwd="../clone").err == ""


OLD_LINES = [
    'if [ -x "$(command -v amq)" ]; then amq claim guard run || exit 1; fi',
    '(mine=$(git config --local amq.guard); amq=$mine; [ -x "$amq" ] || amq=$(command -v amq); '
    'if [ -n "$amq" ]; then "$amq" claim guard run; '
    'elif [ -n "$mine" ]; then echo "amq: warning: claims were not checked: $mine is gone" >&2; fi) || exit 1',
]


@pytest.mark.parametrize("line", OLD_LINES)
@pytest.mark.parametrize("use", ["git commit -q --allow-empty -m x", "amq claim take b --intent i --me ann"])
def test_the_line_of_an_earlier_amq_is_renewed_at_its_next_use(repo, line, use):
    hook = repo.path / ".git/hooks/pre-commit"
    hook.write_text(f"#!/bin/sh\n{line} # amq claim guard\necho theirs\n")
    assert finding(repo)["status"] == "warn"
    repo.sh(use)
    assert finding(repo)["status"] == "ok" and hook.read_text().endswith("\necho theirs\n")
    assert "is gone" in repo.sh(f"echo more >> api/a; {WITHOUT_AMQ}; {COMMIT}", status=1).err


@pytest.mark.parametrize("setting", ["diff.ignoreSubmodules", "submodule.lib.ignore"])
def test_no_setting_hides_a_staged_submodule(repo, setting):
    repo.sh("git init -q lib && git -C lib commit -q --allow-empty -m x && git submodule -q add ./lib lib")
    repo.sh(f"{COMMIT} && amq claim take lib --intent i --me ann && git config {setting} all")
    script = "git -C lib commit -q --allow-empty -m y && touch free && git add -f lib free && git commit -qm x"
    assert "ann holds lib" in repo.sh(script, status=1).err


def test_a_commit_of_named_files_is_judged_by_those_alone(repo):
    repo.sh("echo more | tee -a api/a > free && git add api free && git commit -qm x free && git reset -q")
    assert "ann holds api" in repo.sh("git commit -qm x api/a", status=1).err


@pytest.mark.parametrize(
    ("hooks_path", "setup"),
    [
        ("hooks", "ln -s ~/outside hooks"),
        ("tools/hooks", "ln -s ~/outside tools"),
        (".husky/_", "ln -s ~/outside .husky"),
        ("hooks", "mkdir hooks && echo '#!/usr/bin/perl' > hooks/pre-commit && ln -s ~/outside hooks.before-amq"),
    ],
)
def test_nothing_is_written_through_a_link_that_leaves_the_project(app, home, hooks_path, setup):
    app.sh(f"git init -q . && mkdir ~/outside && {setup} && git config core.hooksPath {hooks_path}")
    assert "outside this repository" in app.run("claim guard install", status=1).err
    assert list((home / "outside").iterdir()) == []


@pytest.mark.parametrize("is_link", [False, True])
def test_another_hook_runs_under_its_own_name_beside_its_own_files(app, is_link):
    app.sh("git init -q . && mkdir scripts && echo 'helper' > .git/hooks/helper.txt")
    hook = app.path / ".git/hooks/pre-commit"
    script = app.path / "scripts/dispatch" if is_link else hook
    code = "import sys, pathlib; me = pathlib.Path(sys.argv[0]); print(me.name, me.with_name('helper.txt').read_text())"
    script.write_text(f"#!{sys.executable}\n{code}\n")
    script.chmod(0o755)
    if is_link:
        hook.symlink_to("../../scripts/dispatch")
    before = sorted(app.path.glob(".git/hooks*/*"))
    app.run("claim guard install")
    assert app.sh("git commit -q --allow-empty -m x").err.split() == ["pre-commit", "helper"]
    app.run("claim guard remove")
    assert (sorted(app.path.glob(".git/hooks*/*")), hook.is_symlink(), finding(app)) == (before, is_link, None)


def test_a_hook_that_1_0_0_set_aside_gets_its_name_back(app):
    app.sh("git init -q .")
    line = '[ ! -x "$0.before-amq" ] || exec "$0.before-amq" "$@" # amq claim guard\n'
    (app.path / ".git/hooks/pre-commit").write_text(f"#!/bin/sh\namq claim guard run # amq claim guard\n{line}")
    (app.path / ".git/hooks/pre-commit.before-amq").write_text('#!/usr/bin/perl\nprint $0 =~ s|.*/||r, "\\n"')
    app.sh("chmod +x .git/hooks/pre-commit* && amq claim guard install")
    assert app.sh("git commit -q --allow-empty -m x").err == "pre-commit\n"


def test_hooks_that_all_repositories_share_are_left_alone(app, home):
    app.sh("git init -q . && git init -q ../other && mkdir ~/hooks && git config --global core.hooksPath '~/hooks'")
    advice = app.run("claim guard install", status=1).err
    assert list((home / "hooks").iterdir()) == []
    (home / "hooks/pre-commit").write_text(f"#!/bin/sh\n{advice.split('`')[1]}\n")
    app.sh("chmod +x ~/hooks/pre-commit && amq claim guard install && amq claim take a --intent i --me ann")
    commit = "touch a && git add a && git commit -qm x"
    assert "ann holds a" in app.sh(commit, status=1).err
    assert app.sh(commit, cwd="../other").err == ""
    assert "other repositories" in app.run("claim guard remove", status=1).err
    assert finding(app)["status"] == "ok"


@pytest.mark.parametrize("change", ["printf '#!/bin/sh\\ntrue\\n' >", "sed -i.old '2s/^/# /'", "chmod -x"])
def test_doctor_says_when_the_hook_has_been_written_over_or_turned_off(repo, change):
    assert finding(repo)["status"] == "ok"
    repo.sh(f"{change} .git/hooks/pre-commit")
    assert "commits are not checked" in finding(repo)["message"]
    repo.sh(finding(repo)["fix"])
    assert finding(repo)["status"] == "ok"


def test_what_git_says_is_passed_on(app):
    assert "not a git repository" in app.run("claim guard install", status=1).err
    app.sh("git init -q . && echo '[broken' >> .git/config")
    assert "bad config line" in app.run("claim guard install", status=1).err


def test_hooks_outside_the_repository(app):
    app.sh("git init -q . && git config core.hooksPath /dev/null")
    assert "Git runs no hooks here" in app.run("claim guard install", status=1).err
    app.sh("mkdir ~/hooks && git config core.hooksPath ~/hooks && amq claim guard install")
    assert "has lost its guard too" in app.run("claim guard remove").err
