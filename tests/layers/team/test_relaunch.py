"""After a crash, `status` advises `launch`, which can also start just the agents that are named."""

from contextlib import suppress

import psutil
import pytest
from support import eventually

import amq

pytestmark = pytest.mark.slow


def mailbox(team, me):
    return amq.Mailbox(me, team.root / "collab")


def needs(team, **options):
    return [(need["kind"], need["command"]) for need in team.json("status", **options)["needs_you"]]


def power_cut(team):
    """Nothing gets the time to tidy up, so tmux's socket and every record stay."""
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in team.processes():
            with suppress(psutil.Error):
                end(process)
    eventually(lambda: not team.processes())


def test_after_a_power_cut_the_one_need_is_a_launch_which_ends_it(running):
    mailbox(running, "user").send("lead", "build it", request=True)
    mailbox(running, "lead").send("coder", "write it", request=True)
    mailbox(running, "coder").recv()
    power_cut(running)
    (running.root / "collab/agents/coder/presence.json").write_text("")  # It is not synced.
    [need] = running.json("status")["needs_you"]
    assert need["text"].startswith("coder, lead are gone in session collab, with 2 requests open")
    assert (need["kind"], need["command"]) == ("launch", "amq launch")
    [(_, from_afar)] = needs(running, cwd=running.home, env={"AM_ROOT": str(running.root)})
    assert from_afar == f"cd {running.path} && amq launch"
    running.run("launch")
    running.starts(4)
    eventually(lambda: needs(running) == [])
    power_cut(running)
    assert needs(running) == [("launch", "amq launch")]
    running.plan({"handle": "lead", "command": ["claude"]})
    assert [kind for kind, _ in needs(running)] == ["request", "launch"]  # Nothing will bring coder back.


def test_an_agent_that_was_stopped_is_missed_only_for_its_work_and_is_launched_by_name(running):
    running.run("stop")
    assert needs(running) == []
    mailbox(running, "user").send("coder", "write it", request=True)
    assert needs(running) == [("launch", "amq launch coder")]
    assert 'no "codr", so nobody was started; name one of coder, lead' in running.run("launch coder codr", status=3).err
    assert [row["handle"] for row in running.run("launch coder@collab --json").json["agents"]] == ["coder"]
    running.starts(3)
    assert running.tmux("list-windows", "-a", "-F", "#W") == "coder\n"
    running.run("launch lead --fresh")
    psutil.Process(running.starts(4)["coder"]["pid"]).kill()
    eventually(lambda: needs(running) == [("launch", "amq launch")])  # And no handover to lead.
    (running.home / "bin/codex").unlink()
    assert "codex is not on PATH" in running.run("launch coder", status=6).out
