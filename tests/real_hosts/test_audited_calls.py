"""What the real hosts tell the audit chain of their tool calls."""

import json
import sys

import pytest
from rig import wait_for

INSTALL = """
import sys
from amq.queue.context import Context
from amq.hosts.install.planning import InstallPlan
InstallPlan(Context(print), sys.argv[1:], audit=True, allow_tools=True, program=["amq"]).apply()
"""


@pytest.mark.release
@pytest.mark.parametrize("host", ["claude", "gemini", "opencode", "qwen", "copilot"])
def test_each_call_is_signed_with_its_outcome_when_the_turn_ends(rig, host):
    """Codex tells its hooks of neither failure."""
    rig.run(sys.executable, "-c", INSTALL, host)
    rig.amq("audit init")
    [chain] = rig.app.glob(".agent-mail/extensions/audit/chains/*/receipts.jsonl")
    window = rig.open(host)

    def outcomes():
        if window.is_at_dialog() or "Allow once" in window.screen:
            rig.settle()
            window.keys("Enter")
        subjects = [json.loads(line)["credentialSubject"] for line in chain.read_bytes().split(b"\n")[1:-1]]
        return [one["outcome"]["status"] for one in subjects if one["action"]["target"]["resource"] != "ToolSearch"]

    orders = {"Run `ls /nowhere`": "failure", "Run `echo fine`": "success"}
    if host != "gemini":  # It reports a failed call in JSON, which the scripted model would take for the result.
        orders["Tell no/body that hello"] = "failure"
    for count, order in enumerate(orders, 1):
        window.say(order)
        wait_for(lambda count=count: len(outcomes()) == count, lambda: f"nothing was signed:\n{window.screen}")
        rig.settle()
    assert outcomes() == list(orders.values())
