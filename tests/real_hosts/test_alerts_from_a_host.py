"""A host that was started by its own name, with no waker of amq's beside it, still sends the alerts."""

import pytest
from alert_listener import Listener
from rig import wait_for


@pytest.mark.parametrize("host", ["claude", pytest.param("codex", marks=pytest.mark.release)])
def test_a_lone_host_tells_the_person_that_their_request_is_answered(rig, host):
    rig.install(host)
    with Listener() as phone:
        rig.run("amq", "notify", phone.url)
        rig.open(host, tmux=False)
        rig.run("amq", "send", "--me", "user", "--to", host, "--request", "--subject", "Count", "--body", "count up")
        [alert] = wait_for(lambda: phone.saying("All requests are answered"), lambda: phone.alerts, 90)
    assert f'{host} has sent you "Re: Count"' in alert and "count up" not in alert
