"""What a landing sends back, an agent can mend inside its host's default sandbox."""

import re

import pytest
from rig import wait_for
from test_team import amq, conversation, windows


@pytest.mark.release
def test_codex_is_woken_by_a_conflict_and_resolves_it_as_advised(rig):
    rig.install("codex")
    amq(rig, "setup -y --worktrees --agents coder=codex")
    amq(rig, f"launch --approve {amq(rig, 'launch', status=6)['semantic_digest']}")
    coder = windows(rig, {"coder": "codex"})["coder"]
    for checkout, text in ((coder.directory, "theirs"), (rig.app, "ours")):
        rig.run("sh", "-c", f"echo {text} > port && git add port && git commit -qm {text}", cwd=checkout)

    assert amq(rig, "land coder", status=1)["reason"] == "conflict"
    advice = wait_for(
        lambda: re.search(r"run `(git merge \w+)`", conversation(rig, "codex")) if rig.model.requests else None,
        "no request",
    )
    rig.settle()
    mend = f"{advice[1]}; echo both > port && git commit -qam Resolve && git log -1 --format=%s"
    said = coder.run(mend)
    assert "CONFLICT" in said and said.endswith("Resolve\n") and "error" not in said, said
    assert amq(rig, "land coder", status=1)["reason"] == "uncommitted"  # The file that has that output.
    assert amq(rig, "land coder --force")["landed"] and (rig.app / "port").read_text() == "both\n"
