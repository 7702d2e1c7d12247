"""`amq notify`: choosing where alerts go, the test that it sends, and what `doctor` says."""

import base64
import json
import os
import stat
import sys
import types

import pytest
from alert_listener import Listener
from support import AMQ, files_with

from amq.alerts import desktop, sending, targets, via_apprise
from amq.base import secret_files, state_folder
from amq.base.errors import AmqError

pytestmark = pytest.mark.filterwarnings(
    "ignore:'imghdr' is deprecated"
)  # Apprise imports it where Python still has it.
SETTING = ".config/amq/alerts/secrets.json"


@pytest.fixture
def listener():
    with Listener() as listener:
        yield listener


def alert_checks(project):
    checks = project.run("doctor --json").json["checks"]
    return [(check["status"], check["message"]) for check in checks if check["name"] == "Alerts"]


def program(home, name, script):
    (home / "bin").mkdir(exist_ok=True)
    (path := home / "bin" / name).write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)
    return {"PATH": f"{path.parent}:{os.environ['PATH']}"}


@pytest.mark.slow
def test_a_url_gets_a_test_and_its_secret_is_in_one_private_file(app, home, listener):
    result = app.run("notify -", input=f"\ufeff{listener.url}\r\n".encode())
    assert (result.out, result.err) == ("Alerts go to json://..., and a test has been sent.\n", "")
    assert [alert["title"] for alert in listener.alerts] == ["amq: test"]
    assert alert_checks(app) == [("ok", "they go to json://...")]

    listener.status = 500
    failed = app.run("notify --json", status=1)
    [row] = failed.json["targets"]
    assert row == {"kind": "url", "name": "json://...", "sent": False, "error": "the service answered with error 500"}
    [(status, words)] = alert_checks(app)
    assert status == "warn" and "json://..." in words and "error 500" in words
    assert listener.secret not in failed.out + failed.err + words

    holders = files_with(listener.secret, home)
    assert holders == [home / SETTING]
    assert [stat.S_IMODE(path.stat().st_mode) for path in (holders[0], holders[0].parent)] == [0o600, 0o700]
    assert secret_files.reason(str(holders[0]))


@pytest.mark.parametrize(
    "words",
    [
        ["ntfy.sh/hunter2"],
        ["test"],
        ["json://127.0.0.1:1/a hunter2"],
        ["--off", "json://127.0.0.1:1/hunter2"],
        ["--", "no-such-program", "hunter2"],
        ["--", "json://127.0.0.1:1/hunter2"],
        ["-"],
        pytest.param(["nonesuch://hunter2"], marks=pytest.mark.slow),
        pytest.param(["json://127.0.0.1:1/a", "tgram://hunter2"], marks=pytest.mark.slow),
        pytest.param(["json://127.0.0.1:1/hunter2", "--", "cat"], marks=pytest.mark.slow),
    ],
)
def test_a_mistake_changes_nothing_and_is_not_quoted(bare, home, words):
    bare.run("notify -- true")
    before = (home / SETTING).read_bytes()
    result = bare.run("notify", *words, status=2)
    assert result.err.count("\n") == 1 and "hunter2" not in result.out + result.err
    assert (home / SETTING).read_bytes() == before


@pytest.mark.parametrize("variable", ["CLAUDECODE", "AMQ_JOB"])
@pytest.mark.parametrize("line", ["notify", "notify --off", "notify -- touch ran", "notify nonsense"])
def test_an_agent_is_refused(bare, home, line, variable):
    assert "only the person" in bare.run(line, env={variable: "1"}, status=6).err
    assert not (home / ".config").exists() and not (home / "ran").exists()


def test_a_command_gets_the_text_on_stdin_and_runs_at_home(app, home):
    assert "the command sh" in app.run("notify -- sh -c", "cat >> alerts", env={"XDG_CONFIG_HOME": str(app.path)}).out
    assert (home / "alerts").read_text() == "amq: test\nAlerts from amq will arrive here.\n"
    assert (home / SETTING).exists()


def test_doctor_names_a_failing_command_until_it_works(app, home):
    assert alert_checks(app) == []
    assert "it ended with status 1" in app.run("notify -- test -e mended", status=1).out
    assert [(status, "the command test" in words) for status, words in alert_checks(app)] == [("warn", True)]
    (home / "mended").touch()
    app.run("notify")
    assert alert_checks(app) == [("ok", "they go to the command test")]
    app.run("notify --off")
    assert alert_checks(app) == [("ok", "they are off")]
    assert "nowhere" in app.run("notify").out


@pytest.mark.parametrize(
    "content", ["hunter2", "{}", '{"targets": [{"id": "../x", "kind": "url", "name": "", "words": []}]}']
)
def test_a_damaged_setting_is_reported_and_can_be_replaced(app, home, content):
    app.run("notify --off")
    (home / SETTING).write_text(content)
    [(status, words)] = alert_checks(app)
    assert status == "error" and "amq notify URL" in words and "hunter2" not in words
    assert "damaged" in app.run("notify", status=1).err
    app.run("notify -- true")


def test_a_command_that_hangs_or_has_gone_is_a_failure(monkeypatch):
    monkeypatch.setattr(sending, "TIMEOUT", 0.05)
    alert = sending.Alert("title", "body")
    assert "took more than" in sending.send(targets.of_command(["sleep", "600"]), alert).reason
    assert "could not be started" in sending.send(targets.of_command(["/no/such/program"]), alert).reason


@pytest.mark.slow
def test_a_subject_stays_text_in_any_format(listener):
    for form in ("text", "html", "markdown"):
        via_apprise.send(f"{listener.url}?format={form}", "title", "<b>*x*</b> <!channel> @everyone bob@qa")
    text, html, markdown = listener.saying("")
    assert text == "<b>*x*</b> <\u200b!channel> @\u200beveryone bob@qa"
    assert "<b>" not in html and "&lt;b&gt;" in html
    assert "\\*x\\*" in markdown


@pytest.mark.slow
def test_a_service_that_is_down_is_named_without_its_url(capfd):
    with Listener() as listener:
        pass
    with pytest.raises(AmqError, match=r"^the service could not be reached in time$"):
        via_apprise.send(listener.url, "title", "body")
    assert capfd.readouterr() == ("", "")


@pytest.mark.slow
def test_mistakes_that_apprise_lets_pass_are_refused():
    good = ["ntfys://ntfy.sh/topic", "ntfy://topic", "ntfy://me:word@127.0.0.1:80/topic", "tgram://1:token/2"]
    bad = ["ntfys://ntfy.sh/", "ntfy://127.0.0.1:8O/topic", "json://127.0.0.1:99999"]
    assert [url for url in good + bad if via_apprise.service_of(url) is None] == bad  # Nothing is sent.


def test_without_apprise_a_url_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "apprise", None)
    with pytest.raises(AmqError, match="needs the package apprise"):
        via_apprise.service_of("json://127.0.0.1")


@pytest.mark.linux_only
def test_the_desktop_is_the_default_where_there_is_one(app, home):
    app.env = program(home, "notify-send", 'printf "%s\\n" "$@" >> shown')
    assert "nowhere" in app.run("notify").out  # No test has a display, so none can reach its developer's.
    app.env["DISPLAY"] = ":77"
    app.run("notify --off")
    assert not (home / "shown").exists()
    assert "the desktop" in app.run("notify").out
    assert (home / "shown").read_text() == "--app-name=amq\n--\namq: test\nAlerts from amq will arrive here.\n"


@pytest.mark.linux_only
def test_the_desktop_is_found_although_a_host_withholds_its_variables(app, home):
    app.env = program(home, "notify-send", "echo $DISPLAY > shown") | {"DISPLAY": ":77"}
    app.sh(f"env -u DISPLAY {AMQ} notify; true")
    assert (home / "shown").read_text() == ":77\n"


@pytest.mark.linux_only
def test_wsl_uses_powershell(app, home):
    app.env = program(home, "powershell.exe", 'printf %s "$4" > shown') | {"WSL_DISTRO_NAME": "Debian"}
    app.run("notify")
    assert base64.b64encode(b"amq: test").decode() in base64.b64decode((home / "shown").read_text()).decode("utf-16-le")


def test_a_mac_shows_alerts_only_under_the_accounts_own_home(home, monkeypatch):
    monkeypatch.setenv("PATH", program(home, "osascript", "")["PATH"])
    monkeypatch.setattr(desktop, "sys", types.SimpleNamespace(platform="darwin"))
    assert desktop.program() == ""
    monkeypatch.setattr(state_folder, "account_home", lambda: str(home))
    assert desktop.program() == str(home / "bin/osascript")


def test_the_desktops_programs_get_a_subject_as_data():
    subject = '<a href=\'x\'>\\n" & do shell script "id" $(id)'
    assert desktop.command("/bin/notify-send", "t", subject)[-1].startswith("&lt;a href='x'&gt;\\\\n\" &amp;")
    *script, title, body = desktop.command("/bin/osascript", "t", subject)
    assert (title, body) == ("t", subject) and "shell" not in json.dumps(script)
    assert "$(id)" not in base64.b64decode(desktop.command("/powershell.exe", "t", subject)[-1]).decode("utf-16-le")
