"""A look for branches that can land starts no Git while nothing has changed, and never gives an old answer."""

import os
import subprocess

import pytest
from support import eventually, need

from amq import layer
from amq.layers.team.branches import ready

pytestmark = pytest.mark.slow
CODER = ".amq/worktrees/dev/coder"


def test_each_change_is_seen_and_no_change_costs_no_git(bare, home, monkeypatch):
    need("git")
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
    bare.sh("git init -q -b main && printf '.amq\\n.amqrc\\n' > .gitignore && git add -A && git commit -qm start")
    bare.init("coder", "lead").sessions("dev")
    bare.sh(f"git worktree add -q {CODER} -b amq/dev/coder && cd {CODER} && echo > a && git add a && git commit -qm a")
    id = bare.run("send --me coder@dev --to lead --body Look --json --diff --base main...", cwd=CODER).json["id"]
    queue, started, start = layer.Queue(bare.root), [], subprocess.Popen.__init__
    monkeypatch.setattr(subprocess.Popen, "__init__", lambda *call, **how: started.append(call) or start(*call, **how))

    def can_land():
        """The answer, which must stay the same until a look needs no Git."""
        answers = []

        def is_quiet():
            started.clear()
            answers.append([agent.handle for agent in ready.to_land(queue).branches])
            return not started

        eventually(is_quiet)
        assert all(answer == answers[0] for answer in answers)
        return answers[0]

    assert can_land() == []
    bare.mailbox("lead", "dev").reply(id, "Good", verdict="approved")
    started.clear()
    assert ready.to_land(queue).branches and started and can_land() == ["coder"]
    bare.sh("git update-ref MERGE_HEAD main", cwd=CODER)
    assert can_land() == []
    bare.sh("git update-ref -d MERGE_HEAD && git pack-refs --all", cwd=CODER)
    assert can_land() == ["coder"]
    bare.sh("git merge -q --ff-only amq/dev/coder")
    assert can_land() == []
    bare.sh("git reset -q --hard HEAD~")
    assert can_land() == ["coder"]
    os.remove(layer.reviews_of(queue, {"amq/dev/coder": ()})["amq/dev/coder"][0].patch_path())
    assert not ready.to_land(queue).branches
