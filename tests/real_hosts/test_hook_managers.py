"""The commit guard beside the real husky, lefthook and pre-commit."""

import os
from pathlib import Path

import pytest
from rig import PROGRAMS
from support import AMQ, need

LEFTHOOK = "pre-commit:\n  jobs:\n    - run: echo theirs\n"
PRE_COMMIT = """repos:
  - repo: local
    hooks:
      - {id: a, name: theirs, entry: "true", language: system}
"""


@pytest.fixture
def repo(app, home):
    need("git")
    (home / ".gitconfig").write_text("[user]\nname = t\nemail = t@example.invalid\n")
    app.env["PATH"] = os.pathsep.join([str(Path(AMQ).parent), str(PROGRAMS), os.environ["PATH"]])
    (app.path / "lefthook.yml").write_text(LEFTHOOK)
    (app.path / ".pre-commit-config.yaml").write_text(PRE_COMMIT)
    app.sh("git init -q . && git add *.yml .*.yaml && git commit -qm x && amq claim take a --intent i --me ann")
    return app


def is_guarded(repo, cwd="."):
    """Also sees that the manager's own hook runs."""
    commit = "date +%N > a && git add a && AM_ME={} git commit -qm x"
    assert "theirs" in repo.sh(commit.format("ann"), cwd=cwd).err
    by_bob = repo.sh(commit.format("bob"), status=None, cwd=cwd)
    assert ("ann holds a" in by_bob.err) == (by_bob.status != 0), by_bob.err
    if by_bob.status != 0:
        refuses_what_it_cannot_check(repo, cwd)
    return by_bob.status != 0


def refuses_what_it_cannot_check(repo, cwd):
    claims = repo.root / "extensions/ledger/claims/ann.json"
    whole = claims.read_bytes()
    claims.write_bytes(whole[:20])
    assert "cannot be checked" in repo.sh("git commit -qm x", status=1, cwd=cwd).err
    claims.write_bytes(whole)
    assert "ann holds a" in repo.sh("git rm -qf a && git commit -qm x", status=1, cwd=cwd).err
    program = repo.sh("git config amq.guard; git config amq.guard /gone/amq").out.strip()
    repo.sh(f"PATH={PROGRAMS}:/usr/bin:/bin; git commit -qm x", status=1, cwd=cwd)
    repo.sh(f"git config amq.guard '{program}' && git checkout -q HEAD a", cwd=cwd)


def finding(repo):
    return next(check for check in repo.json("doctor")["checks"] if check["name"] == "Claim guard")


@pytest.mark.parametrize("steps", ["pre-commit install && {0}", "{0} && pre-commit install"])
def test_pre_commit(repo, steps):
    repo.sh(steps.format("amq claim guard install") + " && pre-commit install")
    assert is_guarded(repo) and finding(repo)["status"] == "ok"
    assert [repo.json(f"claim guard {action}")["changed"] for action in ("install", "remove")] == [False, True]
    assert not is_guarded(repo)
    repo.sh("amq claim guard install && pre-commit install --overwrite")
    assert finding(repo)["status"] == "warn"


def test_lefthook(repo):
    repo.sh("amq claim guard install && lefthook install")
    assert not is_guarded(repo)
    assert finding(repo)["status"] == "warn" and "lefthook" in finding(repo)["message"]
    job = repo.run("claim guard install", status=1).err.split("`")[-2]
    (repo.path / "lefthook.yml").write_text(f"{LEFTHOOK}    {job}\n")
    repo.sh("lefthook install")
    assert is_guarded(repo) and finding(repo)["status"] == "ok"
    assert "lefthook.yml" in repo.run("claim guard remove", status=1).err


def test_husky(repo):
    repo.sh("husky && echo 'echo theirs' > .husky/pre-commit")
    assert "commit .husky/pre-commit" in repo.run("claim guard install").err
    repo.sh("husky && git add .husky/pre-commit && git commit -qm x && git worktree add -q ../w")
    assert is_guarded(repo) and finding(repo)["status"] == "ok"
    assert "npx husky" in repo.run("doctor", cwd="../w").out
    repo.sh("husky", cwd="../w")
    assert is_guarded(repo, "../w")
    repo.run("claim guard remove")
    assert (repo.path / ".husky/pre-commit").read_text() == "echo theirs\n" and not is_guarded(repo)
