"""A team goes on by itself after a power cut and after a quota, and each request is answered once."""

import json
import threading
import time
from contextlib import suppress
from datetime import datetime
from zoneinfo import ZoneInfo

import psutil
import pytest
from rig import wait_for
from test_team import SESSION, amq, launched, windows

TEAM = {"lead": "claude", "coder": "codex", "tester": "gemini"}
OTHER_TEAMS = [
    {"lead": "codex", "coder": "gemini", "tester": "claude"},
    {"lead": "qwen", "coder": "opencode", "tester": "copilot"},
]


def launch(rig, team):
    rig.install(*team.values())
    amq(rig, f"setup -y --worktrees --agents {','.join(map('='.join, team.items()))}")
    amq(rig, f"launch --approve {amq(rig, 'launch', status=6)['semantic_digest']}")
    windows(rig, team)


def interrupt(rig, hosts, instead):
    """From when a host shows the model that it has read a part, `instead(host)` may answer in the model's place."""
    respond, interrupted = rig.model.respond, set()

    def respond_or_not(path, body):
        host, usual = path.split("/")[1], respond(path, body)
        if host in hosts and '"Done: the part of' in usual[2].replace("\\", ""):
            interrupted.add(host)
        return (host in interrupted and instead(host)) or usual

    rig.model.respond = respond_or_not
    return interrupted


def states(rig):
    return {row["handle"]: row["state"] for row in amq(rig, "status")["agents"] if row["session"] == SESSION}


def answers(rig, handle):
    """The bodies of what an agent has sent to close a request."""
    files = sorted((rig.app / ".agent-mail" / SESSION / "agents" / handle / "outbox/sent").iterdir())
    sent = [rig.mailbox(handle, session=SESSION).thread(file.stem) for file in files]
    own = {mail.id: mail for thread in sent for mail in thread if mail.sender == handle}
    return [mail.body.strip() for mail in own.values() if mail.refs and "outcome" not in mail.header]


def is_all_answered(rig):
    wait_for(lambda: not amq(rig, "status")["requests"], lambda: json.dumps(amq(rig, "status"), indent=1), 240)
    rig.settle(3)
    assert [need for need in amq(rig, "status")["needs_you"] if need["kind"] != "mail"] == []


def lists_given(rig, host):
    last = next(request for request in reversed(rig.model.requests) if request.host == host)
    return last.text.count("from before an interruption")


def cut_the_power(rig):
    """Nothing gets the time to tidy up, so tmux's socket, the locks' files and every record stay."""
    for end in (psutil.Process.suspend, psutil.Process.kill):
        for process in rig.processes():
            with suppress(psutil.Error):
                end(process)
    wait_for(lambda: not launched(rig), "some run on")


@pytest.mark.release
@pytest.mark.parametrize("team", [TEAM, *OTHER_TEAMS], ids=lambda team: " ".join(team.values()))
def test_after_a_power_cut_a_launch_is_all_that_a_team_needs(rig, team):
    launch(rig, team)
    is_back, helpers = threading.Event(), {team["coder"], team["tester"]}
    at_work = interrupt(rig, helpers, lambda _: not is_back.wait(600))
    rig.mailbox(session=SESSION).send("lead", "Split it between coder and tester", kind="question")
    wait_for(lambda: at_work == helpers and states(rig)["lead"] == "idle", "they are not at work", 120)
    assert not any("has read and not answered" in request.text for request in rig.model.requests)
    rig.settle()
    cut_the_power(rig)
    is_back.set()

    [need] = [need for need in amq(rig, "status")["needs_you"] if need["kind"] != "mail"]
    assert (need["command"], "3 requests open" in need["text"]) == ("amq launch", True)
    amq(rig, "launch")
    windows(rig, team, is_ready=False)
    is_all_answered(rig)
    for handle in ("coder", "tester"):
        assert answers(rig, handle) == [f"Resumed: the part of {handle}"]
    assert len(answers(rig, "lead")) == 1
    assert [lists_given(rig, host) for host in team.values()] == [1, 1, 1]


def refusal(host, resets_at):
    """A quota's error, as each vendor's API gives it."""
    if host == "codex":
        error = {"type": "usage_limit_reached", "plan_type": "plus", "resets_at": int(resets_at)}
    elif host == "gemini":
        rpc, delay = "type.googleapis.com/google.rpc", f"{resets_at - time.time():.0f}s"
        details = [
            {"@type": f"{rpc}.ErrorInfo", "reason": "QUOTA_EXHAUSTED", "domain": "cloudcode-pa.googleapis.com"},
            {"@type": f"{rpc}.RetryInfo", "retryDelay": delay},
        ]
        error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "Out of quota", "details": details}
    else:  # Claude Code words this itself only for a subscription. With a key, it passes the server's words on.
        clock = datetime.fromtimestamp(resets_at, ZoneInfo("Asia/Kathmandu")).strftime("%-I:%M%p").lower()
        error = {"type": "rate_limit_error", "message": f"You've hit your limit · resets {clock} (Asia/Kathmandu)"}
    return 429, "application/json", json.dumps({"type": "error", "error": error})


@pytest.mark.release
def test_each_agent_goes_on_when_its_quota_resets(rig):
    rig.env["TZ"] = "America/St_Johns"
    launch(rig, TEAM)
    # The start of a minute, since hosts show no seconds, and later than a first try without a known time would be.
    resets_at, refused = (time.time() // 60 + 3) * 60, []

    def refuse(host):
        if time.time() < resets_at:
            refused.append(host)
            return refusal(host, resets_at + 0.5)

    interrupt(rig, set(TEAM.values()), refuse)
    for handle in TEAM:
        rig.mailbox(session=SESSION).send(handle, f"the part of {handle}", kind="question")
    wait_for(lambda: set(states(rig).values()) == {"limited"}, lambda: str(states(rig)), 100)
    rig.settle()
    before = len(refused)
    is_all_answered(rig)
    assert refused[before:] == [], "nobody is tried before the reset"
    assert [answers(rig, handle) for handle in TEAM] == [[f"Resumed: the part of {handle}"] for handle in TEAM]
    assert {states(rig)[handle] for handle in TEAM} == {"idle"}
