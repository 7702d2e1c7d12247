"""Whatever stays running for a queue sends its alerts. These are real processes, on the real clock."""

import subprocess

import psutil
import pytest
from support import eventually, has_ended

from amq.alerts import targets

pytestmark = pytest.mark.slow


def watchers(app):
    wanted = ["amq.cli.alert_watcher", str(app.root)]
    return [each for each in psutil.process_iter(["cmdline"]) if (each.info["cmdline"] or [])[-2:] == wanted]


@pytest.fixture
def alerts(app, home):
    """The file that alerts are added to."""
    targets.save([targets.of_command(["tee", "-a", "alerts"])])
    (home / "alerts").touch()
    yield home / "alerts"
    targets.save([])  # On which a watcher ends.


@pytest.mark.parametrize(
    "line",
    ["wake --me bob", "worker --me bob -- cat", "ui --no-open", "mcp --me bob", "mcp --me bob --host claude"],
)
def test_each_starts_a_watcher(app, alerts, line):
    app.start(line, stdin=subprocess.PIPE)
    eventually(lambda: watchers(app), 60)


def test_the_hook_that_wakes_an_agent_starts_a_watcher(app, alerts, home):
    (home / "event").write_text('{"hook_event_name": "Stop", "session_id": "s"}')
    with open(home / "event") as event:
        app.start("hook claude --me bob --rewake", stdin=event)
    eventually(lambda: watchers(app), 60)


def test_one_of_two_sends_and_the_other_takes_over_and_tells_of_its_own_end(app, alerts):
    app.send(to="user", subject="first")
    first = app.start("status --watch")
    [watcher] = eventually(lambda: watchers(app), 60)
    second = app.start("wake --me bob --ready-file ready")
    eventually((app.path / "ready").exists, 60)
    app.run("presence set --me bob --state working")
    app.run("send --me ann --to bob --request --subject Build --body secret")
    eventually(lambda: "first" in alerts.read_text(), 60)
    first.kill()
    eventually(lambda: has_ended(watcher) and watchers(app), 60)
    second.kill()
    eventually(lambda: not watchers(app), 60)
    assert alerts.read_text().splitlines() == [
        *("amq: app", 'ann has sent you "first"'),
        *("amq: app", 'bob is gone, and owes an answer to "Build"'),
    ]
