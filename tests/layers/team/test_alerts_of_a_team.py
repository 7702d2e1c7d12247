import os
import shutil
import signal

import pytest
from support import eventually


@pytest.mark.slow
def test_the_death_of_a_whole_team_is_an_alert(running):
    alerts = running.home / "alerts"
    running.run("notify --", shutil.which("tee"), "-a", "alerts")
    running.run("send --me lead --to user@collab --subject Started --body x")
    eventually(lambda: "Started" in alerts.read_text(), 60)
    for start in running.starts().values():
        os.kill(start["pid"], signal.SIGKILL)
    eventually(lambda: "coder, lead are gone in session collab" in alerts.read_text(), 60)
