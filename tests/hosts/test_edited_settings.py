"""What the person has changed stays, and `doctor` says ok only to what can work."""

import json
import os
import re
import sys

import pytest
from support import AMQ
from test_install import CLAUDE, CODEX, GEMINI, files, install, read, write

from amq.hosts.install import blockers


def finding(app, host):
    return next(check for check in app.json("doctor")["checks"] if check["name"] == f"{host} install")


def edit(app, name, change):
    if name.endswith(".toml"):
        old, new = change
        content = (app.path / name).read_text()
        assert old in content
        return write(app, name, content.replace(old, new))
    change(content := read(app, name))
    return write(app, name, json.dumps(content, indent=2))


def server(content):
    return content["mcpServers"]["amq"]


def wrap(content):
    handler = content["hooks"]["Stop"][0]["hooks"][0]
    handler["command"] = f"nice {handler['command']}"


@pytest.mark.parametrize(
    ("host", "name", "change"),
    [
        ("codex", CODEX, ("tool_timeout_sec = 120", "tool_timeout_sec = 900")),
        ("claude", ".mcp.json", lambda content: server(content)["args"].extend(["--session", "dev"])),
        ("gemini", GEMINI, lambda content: server(content).update(timeout=5)),
        ("cursor", ".cursor/hooks.json", lambda content: content["hooks"]["stop"][0].update(loop_limit=1)),
        ("claude", CLAUDE, wrap),
    ],
)
def test_an_edit_to_our_entry_stays_and_is_not_out_of_date(app, host, name, change):
    app.sessions("dev")
    install(app, host)
    edit(app, name, change)
    before = files(app)
    assert (install(app, host).changes, files(app), finding(app, host)["status"]) == ([], before, "ok")


def test_a_server_that_was_turned_off_stays_off(app):
    install(app, "claude")
    edit(app, CLAUDE, lambda content: content.update(disabledMcpjsonServers=content.pop("enabledMcpjsonServers")))
    install(app, "claude")
    assert "enabledMcpjsonServers" not in read(app, CLAUDE)
    assert "disabledMcpjsonServers" in finding(app, "claude")["message"]


@pytest.mark.parametrize(
    ("host", "name", "change", "words"),
    [
        ("claude", CLAUDE, lambda content: content.update(disableAllHooks=True), "disableAllHooks"),
        ("codex", CODEX, ("tool_timeout_sec", "enabled = false\ntool_timeout_sec"), "enabled"),
        ("gemini", GEMINI, lambda content: content.update(mcp={"excluded": ["amq"]}), "mcp.excluded"),
        ("gemini", GEMINI, lambda content: content.update(mcp={"allowed": ["other"]}), "mcp.allowed"),
        ("claude", ".mcp.json", lambda content: server(content).update(env={"AM_ROOT": "/nowhere"}), "/nowhere"),
        ("claude", ".mcp.json", lambda content: server(content)["args"].extend(["--session", "gone"]), "gone"),
        ("claude", ".mcp.json", lambda content: server(content)["args"].extend(["--sesion", "dev"]), "--sesion"),
        ("claude", ".mcp.json", lambda content: server(content).update(command="no-uv", args=["amq", "mcp"]), "no-uv"),
        ("claude", CLAUDE, lambda content: content.update(env={"AM_ROOT": "/nowhere"}), "/nowhere"),
        ("claude", CLAUDE, lambda content: content.update(permissions={"deny": ["mcp__amq__*"]}), "permissions.deny"),
        ("codex", CODEX, ("tool_timeout_sec", 'cwd = "/nowhere"\ntool_timeout_sec'), "/nowhere"),
    ],
)
def test_doctor_names_what_keeps_a_host_from_using_amq(app, host, name, change, words):
    install(app, host)
    edit(app, name, change)
    found = finding(app, host)
    assert found["status"] == "warn" and words in found["message"] and name in found["fix"]


def test_doctor_looks_in_the_users_own_settings_too(app, home):
    install(app, "claude")
    write(app, home / ".claude/settings.json", '{"disableAllHooks": true}')
    assert "disableAllHooks" in finding(app, "claude")["message"]


def test_doctor_runs_the_program_that_the_settings_name(app, home):
    write(app, home / "bin/amq", "#!/bin/sh\necho No module named amq >&2; exit 1\n").chmod(0o755)
    install(app, "gemini", program=[str(home / "bin/amq")])
    assert "No module named amq" in finding(app, "gemini")["message"]


def test_install_from_a_cache_warns(app, home):
    write(app, home / "uv/CACHEDIR.TAG", "")
    with open(AMQ) as launcher:
        program = write(app, home / "uv/archive-v0/x/bin/amq", f"#!{sys.executable}\n{launcher.read()}")
    program.chmod(0o755)
    said = app.sh("amq install codex --yes", env={"PATH": f"{program.parent}:{os.environ['PATH']}"})
    assert "lies in a cache" in said.out + said.err


def test_doctor_knows_each_flag_of_the_server(bare):
    options = bare.run("mcp --help").out.partition("Options:")[2]
    assert set(re.findall(r"^ +(?:-h, )?--([a-z-]+)", options, re.M)) - {"help"} == set(blockers.SERVER_FLAGS)
