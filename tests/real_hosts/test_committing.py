"""In its host's default sandbox, a launched agent commits in its worktree, and cannot change what Git runs."""

import pytest
from test_team import amq, windows

SCRIPT = """
date +%N > work && git add work && git commit -qm work && git commit -q --amend -m done && echo committed
git merge -q --no-edit amq/collab/lead && cat theirs
amq send user Hello --fyi > /dev/null && echo sent
own=$(git rev-parse --git-dir) common=$(git rev-parse --git-common-dir)
for path in $common $common/config $common/hooks $common/refs/heads $common/objects/pack $own/commondir $own/gitdir .git
do test -w $path && echo "open: $path"; done
test -w $own/config.worktree -o -w $own/modules && echo "open: settings"
echo ended
"""


@pytest.mark.release
def test_codex_commits_and_merges_a_teammates_branch_without_a_dialog(rig):
    rig.install("codex")
    amq(rig, "setup -y --worktrees --agents lead=claude,coder=codex")
    script = "echo from lead > theirs && git add theirs && git commit -qm theirs"
    rig.run("sh", "-c", script, cwd=rig.app / ".amq/worktrees/collab/lead")
    (rig.home / "commit.sh").write_text(SCRIPT)
    amq(rig, f"launch coder --approve {amq(rig, 'launch', status=6)['semantic_digest']}")
    for conversation in ("new", "resumed"):
        said = windows(rig, {"coder": "codex"})["coder"].run(f"sh {rig.home}/commit.sh")
        assert all(word in said for word in ("committed", "from lead", "sent", "ended")), said
        assert "open:" not in said and "error" not in said, said
        rig.settle()
        amq(rig, "stop")
        if conversation == "new":
            amq(rig, "launch coder")
    assert "done" in rig.run("git", "log", "--format=%s", "amq/collab/coder")
