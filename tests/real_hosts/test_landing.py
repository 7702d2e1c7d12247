"""What a landing sends back, an agent can mend."""

import re

import pytest
from rig import wait_for
from test_team import allow, amq, conversation, windows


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
    coder.say(f"Run `{advice[1]}; echo both > port && git commit -qam Resolve`")
    allow(rig, "coder", "git merge")
    coder.shows("It printed:")
    assert "CONFLICT" in conversation(rig, "codex")
    assert amq(rig, "land coder")["landed"] and (rig.app / "port").read_text() == "both\n"
