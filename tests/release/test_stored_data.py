"""A queue that the last release wrote opens whole, and the work that was in flight there can be finished."""

import hashlib
import json

import pytest

pytestmark = pytest.mark.slow

OLD_WORK = """
set -e
git init -q; printf old > f; printf new > new
amq init --agents ann,bob,cy
amq audit init
amq install claude --me builder --audit --yes
amq send --me ann --to bob --body archived --attach f; amq recv --me bob; amq archive --older-than 0s --yes
amq send --me ann --to bob --body dead --json > dead; amq recv --me bob --lease 1h
amq nack "$(python -c 'import json; print(json.load(open("dead"))["id"])')" --me bob --dead
amq send --me ann --to bob --body leased --kind question --key k --json > leased; amq recv --me bob --lease 1h
amq decide "Prices stay in usd" --about f --me ann
amq claim take new --intent edit --me ann; amq claim guard install
amq effect init --approver cy --me cy; amq effect target add guarded f --me cy
amq effect propose guarded --file new --pre sha256:DIGEST --request-id r --me ann; amq effect intake
amq audit seal
amq bridge init --server nats://127.0.0.1:1 --json > bridge
"""


def test_the_work_in_a_released_queue_can_be_finished(release, bare):
    bare.sh(f"PATH={release}/bin:$PATH\n" + OLD_WORK.replace("DIGEST", hashlib.sha256(b"old").hexdigest()))
    dead, leased, bridge = (json.loads((bare.path / name).read_text()) for name in ("dead", "leased", "bridge"))

    again = bare.json("send --me ann --to bob --body leased --kind question --key k")
    assert (again["id"], again["replayed"]) == (leased["id"], True)
    assert bare.json(f"reply --me bob --id {leased['id']} --attempt 1 --body done")["acked"]
    assert bare.json(f"ask --me ann --resume {leased['id']}")["replies"][0]["body"] == "done\n"

    bare.json(f"dlq retry --me bob --id {dead['id']}")
    assert [message["body"] for message in bare.json("recv --me bob")["messages"]] == ["dead\n"]

    [archive] = (bare.root / "meta/archive").glob("*.tar")
    bare.json("archive restore", str(archive))
    [hit] = bare.json("search archived")["results"]
    bare.json(f"read --me bob --id {hit['id']} --save out")
    assert (bare.path / "out/f").read_text() == "old"

    assert "Prices stay in usd" in bare.run("decisions --about f").out
    assert bare.run("claim check new --me bob --json", status=1).json["conflicts"][0]["holder"] == "ann"
    bare.json("effect approve r --me cy")
    assert bare.json("effect apply r")["state"] == "completed" and (bare.path / "f").read_text() == "new"
    assert bare.json("bridge status")["code"] == bridge["code"]

    # The hooks that it installed, as they will run once the program has been upgraded.
    hooks = json.loads((bare.path / ".claude/settings.local.json").read_text())["hooks"]
    command = hooks["PostToolUse"][0]["hooks"][0]["command"]
    assert command.startswith("amq hook")
    bare.send(to="builder")
    event = json.dumps({"hook_event_name": "PostToolUse", "session_id": "s1", "tool_name": "Bash"})
    assert "builder has 1 unread" in bare.sh(f"echo '{event}' | {command}").out
    assert len(bare.json("audit list --session-id s1")["receipts"]) == 1
    assert bare.json("audit seal")["sealed"] and bare.json("audit verify")["valid"]
    bare.json("install claude --remove --yes")
    assert not (bare.path / ".mcp.json").exists() and not (bare.path / ".claude").exists()
    assert bare.json("doctor")["summary"]["error"] == 0


@pytest.mark.parametrize("old_init", ["init --agents ann,bob --root $PWD/.agent-mail", "coop init --agents ann,bob"])
def test_a_released_queue_survives_git_after_one_command_and_the_release_still_opens_it(release, bare, old_init):
    old, git = f"{release}/bin/amq", "git -c user.name=t -c user.email=t@example.invalid"
    bare.sh(f"git init -q -b main && {git} commit -q --allow-empty -m first && git branch old")
    bare.sh(f"{old} {old_init} && {old} send --me ann --to bob --body first")
    bare.run("send --me ann --to bob --body second")
    bare.sh(f"git add -A && {git} commit -q --allow-empty -m all && git checkout -q old && git add -A")
    assert bare.sh(f"git status --porcelain && {git} stash -q --all && git clean -qfdx").out == ""
    mail = json.loads(bare.sh(f"{old} recv --me bob --json").out)["messages"]
    assert [message["body"] for message in mail] == ["first\n", "second\n"]
