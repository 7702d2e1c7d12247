"""`amq diff AGENT`."""

import pytest
from test_agents_work import CODER, commit, repo  # noqa: F401

pytestmark = pytest.mark.slow


def test_diff_prints_all_that_an_agent_has_changed(repo, home):  # noqa: F811
    assert repo.run("diff coder").err == "coder has changed nothing.\n"
    commit(repo, CODER), commit(repo, ".", file="b")
    repo.sh(f"git config filter.x.clean 'touch {home}/ran; cat'; echo 'b filter=x' > .gitattributes", cwd=CODER)
    repo.sh("echo KEY=1 > .env; echo more >> b", cwd=CODER)
    repo.put("coder", me="lead")  # A message with that id must not pass for the agent's work.
    shown = repo.json("diff coder --stat", cwd="sub")
    assert ([file["path"] for file in shown["files"]], shown["left_out"]) == ([".gitattributes", "a"], [".env", "b"])
    assert not (home / "ran").exists() and "coder@dev" in repo.run("diff lead", status=3).err
    repo.sh(f"git worktree remove --force {CODER}")
    assert repo.run("diff coder@dev --stat").out == "+1 -1  a\n1 file, +1 -1\n"
