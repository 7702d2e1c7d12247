"""For a planted fault, the command that the troubleshooting page names says what the page says it does."""

import json
import re

import pytest
from support import REPO, bound_by_modes
from test_guides import rows

SYMPTOMS = ("My agent does not wake", "It went to another session", "The sandbox refuses", "I get no answer")
ROWS = {says: line for symptom in SYMPTOMS for line, says, _ in rows("troubleshooting", symptom)}
BRAKE = json.dumps({"hook_event_name": "UserPromptSubmit", "prompt": "amq: bob has 1 unread message"})
STOP = json.dumps({"hook_event_name": "Stop"})
FAULTS = {
    "gone": "amq presence set --me bob --state gone",
    "no longer wakes": f"""echo '{{"root": ".agent-mail", "hosts": {{"brake": 1}}}}' > .amqrc; amq recv --me bob
        echo '{BRAKE}' | amq hook claude --me bob; echo '{STOP}' | amq hook claude --me bob""",
    "no live waker": "",
    "unread message in session": "amq session create dev; amq send bob hi --me alice --root .agent-mail/dev",
    "unwritable": "chmod -R a-w .agent-mail",
    "0 errors": "",
    "never read": "",
    "read, not answered": "amq recv --me bob",
    "stalled": "amq session create dev; amq presence set --me bob --state idle --root .agent-mail/dev",
    "failed": "amq recv --me bob --lease 1m; amq nack $ID --me bob --dead",
    "not found": "amq recv --me bob; amq reply $ID no --me bob; amq recv --me alice; amq archive --older-than 0 --yes",
}


@pytest.mark.slow
@pytest.mark.parametrize("says", FAULTS)
def test_the_command_shows_the_cause(bare, says):
    bare.env["ID"] = bare.init("alice", "bob").send(me="alice", request=True)
    bare.sh(f"set -e; {FAULTS[says]}")
    result = bare.sh(ROWS[says].replace(" ID", " $ID"), status=None, preexec_fn=bound_by_modes)
    assert says in result.out + result.err


def test_mail_that_was_left_at_the_base_is_found_and_read(bare):
    bare.init("alice", "bob").send(me="alice")
    bare.run("session create dev")
    bare.pin("dev")
    assert "at the base root" in bare.sh(ROWS["at the base root"]).out
    [fix] = re.findall(r"`(amq recv [^`]*AM_BASE_ROOT[^`]*)`", (REPO / "docs/howto/troubleshooting.md").read_text())
    assert " ago alice" in bare.sh(fix).out
