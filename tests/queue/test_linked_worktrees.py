"""All worktrees of a repository are one project, even if it is bare."""

import pytest

GIT = "git -c user.name=t -c user.email=t@example.invalid"


@pytest.fixture
def two(bare):
    bare.sh(f"git init -q seed && {GIT} -C seed commit -q --allow-empty -m x && git clone -q --bare seed r.git")
    bare.sh("git -C r.git worktree add -q ../w1 && git -C r.git worktree add -q ../w2")
    return bare


@pytest.mark.parametrize(("first", "second"), [("w1", "w2"), ("w2", "w1")])
def test_the_worktrees_of_a_bare_repository_share_the_first_queue(two, first, second):
    two.run("init --agents ann,bob", cwd=first)
    assert "already a queue" in two.run("init --agents ann,bob", cwd=second, status=1).err
    two.run("send --me ann --to bob --body crossed", cwd=second)
    assert "crossed" in two.run("recv --me bob", cwd=first).out
    two.run(f"claim take {two.path}/{second}/api --intent i --me ann", cwd=second)
    two.run("claim check api/a.py", cwd=first, status=1)
    assert "Worktrees" not in two.run("doctor", cwd=second).out


def test_a_second_queue_is_never_started_unsaid(two):
    two.run("init --agents ann,bob", cwd="w1")
    assert "w1/.agent-mail" in two.run("init --agents ann,bob --root .agent-mail", cwd="w2").err
    for place, other in (("w1", "w2"), ("w2", "w1")):
        [check] = [check for check in two.json("doctor", cwd=place)["checks"] if check["name"] == "Worktrees"]
        assert check["status"] == "warn" and f"{other}/.agent-mail" in check["message"]
