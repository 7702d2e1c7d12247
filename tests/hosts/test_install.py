import errno
import json
import os
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import AMQ, REPO, bound_by_modes

from amq import AmqError
from amq.base import fs
from amq.hosts import catalog, jsonc
from amq.hosts.install import selftest
from amq.hosts.install.planning import InstallPlan
from amq.queue import config, environment, roots
from amq.queue.context import Context, user_dir

HOSTS = catalog.installable()
CLAUDE, CODEX, GEMINI = ".claude/settings.local.json", ".codex/config.toml", ".gemini/settings.json"
COMMENTED = """// Mine.
{
    "theme": "dárk", /* why */
    "url": "http://x/*y*/",
    "mcpServers": {
        "other": {"command": "x"} // Keep.
    },
    "hooks": {
        "disabled": ["old"],
        "AfterAgent": [
            // Mine too.
            {"hooks": [{"type": "command", "command": "make && amq hook gemini"}]},
        ],
    },
}
"""
TOML = '# Mine.\nmodel = "x"  # Why.\n\n[mcp_servers.other]\ncommand = "x"\n\n[features]\na = true\n'


def context(project, cwd="."):
    return Context(print, os.path.normpath(project.path / cwd))


def install(project, *hosts, cwd=".", **options):
    plan = InstallPlan(context(project, cwd), hosts, **{"program": ["amq"]} | options)
    plan.apply()
    return plan


def write(project, name, content):
    path = project.path / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def read(project, name):
    content = (project.path / name).read_text("utf-8-sig")
    return tomllib.loads(content) if name.endswith(".toml") else jsonc.loads(content)


def files(project):
    return {path: content for path, content in project.snapshot().items() if ".agent-mail" not in path}


@pytest.mark.slow
def test_every_host_passes_its_self_test_in_a_pinned_terminal_and_real_mail_is_untouched(app):
    app.sessions("dev")
    app.run(f"init --force --agents ann,{','.join(HOSTS)}")
    app.send(to="claude")
    app.pin("dev")
    mail = app.snapshot()
    report = app.json("install --yes", *HOSTS, env={"AM_ME": "ann"})
    assert (report["schema_version"], report["tested"], report["queue"]) == (1, list(HOSTS), str(app.root))
    assert (
        {k: v for k, v in app.snapshot().items() if ".agent-mail" in k}.items()
        <= mail.items()
        <= (app.snapshot().items())
    )
    assert "/hooks" in report["next_steps"][1]
    checks = {check["name"]: check["status"] for check in app.json("doctor")["checks"]}
    assert [checks[name] for name in ("claude skill", "codex skill", *(f"{h} install" for h in HOSTS))] == ["ok"] * 9


def test_the_change_is_shown_and_nothing_is_written_without_consent(bare):
    write(bare, GEMINI, COMMENTED)
    before, ascii = bare.snapshot(), {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    assert f"+++ {GEMINI}" in bare.run("install gemini --dry-run", env=ascii).out
    declined = bare.run("install claude", input=b"\n", status=1)
    assert "Create the queue" in declined.out and "--yes" in declined.err
    assert bare.run("install claude --json", status=2).json["error"]["code"] == "usage"
    assert bare.json("install codex --dry-run")["joining"] == ["codex"]
    assert bare.snapshot() == before


def test_a_project_without_a_queue_gets_one_at_its_top_and_each_host_joins(bare):
    write(bare, ".git/HEAD", "")
    write(bare, "src/x", "")
    install(bare, "claude", cwd="src")
    install(bare, "codex", me="rev", cwd="src")
    assert {"claude", "rev"} <= set(config.roster(str(bare.root)))
    assert ".agent-mail/" in (bare.path / ".gitignore").read_text()
    assert "you are rev " in bare.run("brief", env={"CODEX_THREAD_ID": "t"}, cwd="src").out
    assert bare.send(me="claude", to="rev") == bare.mailbox("rev").recv().id


def test_each_host_gets_its_own_shapes(app, infra):
    install(app, *HOSTS)
    queues = [str(app.root), str(infra.root)]
    claude, codex, gemini = (read(app, name) for name in (CLAUDE, CODEX, GEMINI))
    assert read(app, ".mcp.json")["mcpServers"]["amq"]["args"] == ["mcp", "--host", "claude"]
    plain, waiter = claude["hooks"]["Stop"][0]["hooks"]
    assert plain == {"type": "command", "command": "amq hook claude", "timeout": 10}
    assert waiter["asyncRewake"] is True
    assert waiter["timeout"] * 1000 < 2**31  # Beyond that, a JavaScript timer fires at once.
    assert claude["sandbox"]["filesystem"]["allowWrite"] == queues
    assert codex["sandbox_workspace_write"]["writable_roots"] == gemini["tools"]["sandboxAllowedPaths"] == queues
    pinned = environment.variables(environment.describe(roots.find(context(app)), "ann"))
    assert set(pinned) <= set(codex["mcp_servers"]["amq"]["env_vars"])
    assert gemini["hooks"]["AfterAgent"][0]["hooks"][0]["timeout"] == 10_000
    cursor = read(app, ".cursor/hooks.json")
    assert (cursor["version"], cursor["hooks"]["stop"][0]["command"]) == (1, "amq hook cursor")
    assert (app.path / ".claude/skills/amq-cli/SKILL.md").read_bytes() == (REPO / "amq/SKILL.md").read_bytes()


def test_claudes_waiter_rings_for_a_person_and_does_not_hold_up_a_headless_run(app):
    install(app, "claude")
    command = read(app, CLAUDE)["hooks"]["Stop"][0]["hooks"][1]["command"]
    assert app.sh(command, env={"CLAUDE_CODE_SESSION_ATTENDED": "0"}).err == ""
    app.send(to="claude")
    assert "from ann" in app.sh(f"echo {{}} | ({command})", status=2).err


@pytest.mark.parametrize("remembered", [True, False])
def test_installing_twice_changes_nothing_and_removing_leaves_nothing(app, home, remembered):
    before = files(app)
    install(app, *HOSTS)
    assert install(app, *HOSTS).changes == []
    if not remembered:
        shutil.rmtree(user_dir("cache"))
    install(app, "codex", remove=True)
    assert (app.path / ".agents/skills/amq-cli/SKILL.md").exists()  # Other hosts read it.
    install(app, *HOSTS, remove=True)
    assert files(app) == before
    assert list(home.glob("**/amq/installs/*")) == []


SAVED = {
    "comments": ("gemini", GEMINI, COMMENTED),
    "windows": ("gemini", GEMINI, "\ufeff" + COMMENTED.replace("\n", "\r\n")),
    "commented out": ("gemini", GEMINI, '{\n  "hooks": {\n    // "x"\n  }\n}\n'),
    "tabs": ("claude", CLAUDE, '{\n\t"enabledMcpjsonServers": ["x"],\n\t"a": 1.0e3\n}'),
    "one line": ("cursor", ".cursor/hooks.json", '{"version":1,"hooks":{"stop":[{"command":"x"}]}}'),
    "toml": ("codex", CODEX, TOML),
    "windows toml": ("codex", CODEX, "\ufeff" + TOML.replace("\n", "\r\n")),
    "own roots": ("codex", CODEX, '[sandbox_workspace_write]\nwritable_roots = [\n  "/x",  # Mine.\n]\n'),
}
ODD = {
    "empty file": ("claude", ".mcp.json", ""),
    "empty object": ("claude", ".mcp.json", "{}"),
    "empty members": ("claude", CLAUDE, '{"hooks": {"Stop": [ ]}, "sandbox": {\n}}'),
    "only a comment": ("gemini", GEMINI, "// Later."),
    "no last newline": ("codex", CODEX, 'model = "x"'),
    "inline table": ("codex", CODEX, 'mcp_servers = { other = { command = "x" } }\n'),
    "split tables": ("codex", CODEX, '[mcp_servers.a]\ncommand = "x"\n[b]\n[mcp_servers.c]\ncommand = "y"\n'),
    "another skill": ("claude", ".claude/skills/amq-cli/SKILL.md", "Mine."),
}


@pytest.mark.parametrize("case", SAVED | ODD)
def test_removing_gives_back_the_original_bytes(app, case):
    host, name, content = (SAVED | ODD)[case]
    write(app, name, content).chmod(0o660)
    (app.path / ".agents").mkdir()
    before = files(app)
    install(app, host)
    install(app, host, me="bob")
    assert install(app, host, me="bob").changes == []
    install(app, host, remove=True)
    assert files(app) == before
    assert (app.path / name).stat().st_mode & 0o777 == 0o660


@pytest.mark.parametrize("case", SAVED)
def test_the_persons_text_stays_and_so_does_a_later_edit(app, case):
    host, name, content = SAVED[case]
    path = write(app, name, content)
    install(app, host)
    installed = path.read_bytes().decode()
    rest = iter(installed)
    assert all(character in rest for character in content)  # Only added to.
    assert installed.count("\r\n") == installed.count("\n") * ("\r" in content)
    path.write_bytes(installed.replace('x"', 'z"', 1).encode())
    install(app, host, remove=True)
    assert path.read_bytes().decode().rstrip() == content.replace('x"', 'z"', 1).rstrip()


def test_a_comment_after_amqs_tables_outlives_them(app):
    install(app, "codex")
    write(app, CODEX, (app.path / CODEX).read_text() + "\n# Mine.\n[features]\na = true\n")
    install(app, "codex", remove=True)
    assert (app.path / CODEX).read_text().lstrip() == "# Mine.\n[features]\na = true\n"


def test_what_the_person_adds_to_amqs_entries_survives_an_update(app):
    install(app, "gemini")
    value = read(app, GEMINI)
    value["mcpServers"]["amq"]["trust"] = True
    value["hooks"]["SessionStart"][0]["matcher"] = "startup"
    value["hooks"]["AfterTool"][0]["hooks"].append({"command": "mine"})
    write(app, GEMINI, json.dumps(value))
    install(app, "gemini", me="bob")
    assert read(app, GEMINI)["mcpServers"]["amq"]["trust"] is True
    install(app, "gemini", remove=True)
    assert read(app, GEMINI) == {"hooks": {"AfterTool": [{"hooks": [{"command": "mine"}]}]}}


def test_sandbox_paths_follow_the_peers_and_spare_the_persons_own(app, infra, home):
    write(app, CLAUDE, json.dumps({"sandbox": {"filesystem": {"allowWrite": [str(app.root)]}}}))
    write(app, "../.codex/config.toml", '[sandbox_workspace_write]\nwritable_roots = ["/mine"]\n')
    write(app, f"../{GEMINI}", '{"tools": {"sandboxAllowedPaths": ["/mine"]}}')
    install(app, *HOSTS)
    app.amqrc(root=".agent-mail")
    install(app, *HOSTS)
    assert read(app, GEMINI)["tools"]["sandboxAllowedPaths"] == ["/mine", str(app.root)]
    assert read(app, CODEX)["sandbox_workspace_write"]["writable_roots"] == ["/mine", str(app.root)]
    install(app, "claude", remove=True)
    assert read(app, CLAUDE) == {"sandbox": {"filesystem": {"allowWrite": [str(app.root)]}}}


def test_a_symlink_stays_one(app, home):
    target = write(app, "settings/mcp.json", "{}")
    (app.path / ".mcp.json").symlink_to(target)
    install(app, "claude")
    assert (app.path / ".mcp.json").is_symlink() and "amq" in target.read_text()


@pytest.mark.parametrize(
    ("name", "content", "problem"),
    [
        (GEMINI, '{\n"a": 1\n"b": 2}', "line 3"),
        (GEMINI, '{"a": 1} x', "Extra data"),
        (GEMINI, '{"hooks": {}, "hooks": {}}', "twice"),
        (GEMINI, "[]", "must be an object"),
        (GEMINI, "[" * 5000, "not valid JSON"),
        (GEMINI, '{"hooks": {"AfterTool": {}}}', '"hooks.AfterTool" must be a list'),
        (GEMINI, "{}".encode("utf-16"), "UTF-8"),
        (GEMINI, '{"mcpServers": {"amq": {"command": "broker"}}}', "another MCP server"),
        (CODEX, "a = ", "not valid TOML"),
        (CODEX, 'mcp_servers.other.command = "x"\nb = 1\n', "dotted keys"),
        (".gemini", "a file", "Not a directory"),
    ],
    ids=range(11),
)
def test_a_file_that_cannot_be_used_stops_everything(bare, name, content, problem):
    write(bare, name, content)
    before = bare.snapshot()
    with pytest.raises(AmqError, match=problem) as caught:
        install(bare, "claude", "codex", "gemini")
    assert name in str(caught.value)
    assert bare.snapshot() == before


def test_refusals_say_what_to_do_and_write_nothing(bare, home):
    write(bare, CODEX, "").chmod(0o444)
    before = bare.snapshot()
    assert "claude, codex" in bare.run("install clod --yes", status=2).err
    assert "one handle" in bare.run("install claude codex --me ann --yes", status=2).err
    assert "home directory" in bare.run("install claude --yes", cwd=home, status=2).err
    assert "cannot be written" in bare.run("install claude codex --yes", preexec_fn=bound_by_modes, status=1).err
    script = "import sys; sys.modules['mcp'] = None; from amq import cli; cli.main()"
    assert "'.[all]'" in bare.finish(bare.popen([sys.executable, "-c", script, "install", "claude", "--yes"]), 1).err
    assert bare.snapshot() == before


def test_an_edit_made_while_the_person_decides_is_not_overwritten(app):
    process = app.start("install claude", stdin=subprocess.PIPE)
    assert process.stderr.read(4) == b"Make"
    path = write(app, ".mcp.json", "{}")
    assert "run this again" in app.finish(process, 1, b"y\n").err
    assert path.read_text() == "{}"


def test_a_full_disk_midway_undoes_what_was_written(app, monkeypatch):
    write(app, ".mcp.json", "{}")
    before, real = files(app), fs.create

    def create(path, *arguments, **options):
        if "SKILL" in path:
            raise OSError(errno.ENOSPC, "No space left on device")
        real(path, *arguments, **options)

    monkeypatch.setattr(fs, "create", create)
    with pytest.raises(OSError, match="No space"):
        install(app, "claude")
    assert files(app) == before


@pytest.mark.parametrize(("broken", "problem"), [("hook", "did not announce"), ("mcp", "oops")])
def test_the_self_test_runs_the_commands_that_were_written(app, broken, problem):
    program = write(app, "my bin/amq", f'#!/bin/sh\n[ $1 = {broken} ] && echo oops >&2 && exit\nexec {AMQ} "$@"\n')
    program.chmod(0o755)
    install(app, "codex", program=[str(program)])
    with pytest.raises(AmqError, match=problem):
        selftest.run(str(app.path), HOSTS["codex"], "codex", [str(program)])


def test_doctor_finds_a_stale_install_and_its_fix_keeps_the_handle(app):
    install(app, "cursor", me="cy")
    (app.path / ".cursor/hooks.json").unlink()
    (app.path / ".claude").mkdir()
    report = app.json("doctor")
    checks = {check["name"]: check for check in report["checks"]}
    assert checks["claude skill"]["fix"] == "amq install claude"
    assert checks["cursor install"]["message"] == ".cursor/hooks.json is missing or out of date"
    assert checks["cursor install"]["fix"] == "amq install cursor --me cy"
    assert report["summary"]["warn"] == sum(check["status"] == "warn" for check in checks.values())


VALUES = st.recursive(
    st.booleans() | st.integers() | st.text('a"/*,}\\\n', max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("abc"), inner),
    max_leaves=6,
)


@settings(max_examples=100)
@given(st.dictionaries(st.sampled_from("abc"), VALUES), VALUES, st.data())
def test_json_edits_change_one_value_and_no_comment_in_any_layout(members, value, data):
    def gap():
        return data.draw(st.sampled_from(["", " ", "\n  ", " // #,}\n", "/*#*/"]))

    items = [f'{gap()}"{key}"{gap()}: {json.dumps(item)}{gap()}' for key, item in members.items()]
    text = "{" + ",".join(items) + ("," if items and data.draw(st.booleans()) else "") + gap() + "}"
    added = jsonc.put(text, ("new",), value)
    assert jsonc.loads(added) == members | {"new": value}
    removed = jsonc.delete(added, ("new",))
    assert (jsonc.loads(removed), removed.count("#")) == (members, text.count("#"))
    for key in members:
        assert jsonc.loads(jsonc.delete(text, (key,))) == {k: v for k, v in members.items() if k != key}


@pytest.mark.parametrize(
    ("host", "event", "editor"),
    [("claude", "PreToolUse", "Write"), ("codex", "PreToolUse", "apply_patch"), ("gemini", "BeforeTool", "replace")],
)
def test_the_hook_before_a_tool_runs_for_editors_only(app, host, event, editor):
    install(app, host)
    [group] = read(app, HOSTS[host].hook_file)["hooks"][event]
    assert [tool for tool in (editor, "Bash", "TodoWrite", "read_file") if re.search(group["matcher"], tool)] == [
        editor
    ]
    assert group["hooks"][0]["command"] == f"amq hook {host}"


@pytest.mark.slow
def test_audit_records_tool_calls_as_digests_until_it_is_left_out(bare):
    def audited():
        hooks = read(bare, CLAUDE)["hooks"]
        return {name: line for name in hooks if "--audit" in (line := hooks[name][0]["hooks"][0]["command"])}

    assert bare.json("install claude --audit --dry-run")["starts_chain"]
    script = "import sys; sys.modules['obsigna'] = None; from amq import cli; cli.main()"
    assert (
        "audit extra" in bare.finish(bare.popen([sys.executable, "-c", script, "install", "claude", "--audit"]), 1).err
    )
    assert bare.snapshot() == {}
    bare.json("install claude --audit --yes")
    assert list(audited()) == ["PostToolUse", "PostToolUseFailure"]
    assert "SessionEnd" in read(bare, CLAUDE)["hooks"]
    for name, command in audited().items():
        event = {"hook_event_name": name, "session_id": "s1", "tool_name": "Bash", "tool_input": {"command": "SECRET"}}
        write(bare, "event", json.dumps(event))
        assert bare.sh(f"{command} < event").err == ""
    listed = bare.json("audit list --session-id s1")
    assert bare.run("audit list --session-id s1").out.count("system.command.execute") == 2
    assert not any(b"SECRET" in (data or b"") for path, data in bare.snapshot().items() if ".agent-mail" in path)
    assert {check["name"]: check["status"] for check in bare.json("doctor")["checks"]}["claude install"] == "ok"
    install(bare, "claude")
    assert audited() == {} and not {"PostToolUseFailure", "SessionEnd"} & read(bare, CLAUDE)["hooks"].keys()
    install(bare, "claude", audit=True)
    bare.json("install claude --remove --yes")
    assert not (bare.path / CLAUDE).exists() and bare.json("audit list --session-id s1") == listed


@pytest.mark.parametrize("host", [name for name, host in HOSTS.items() if host.consent])
def test_standing_consent_is_shown_but_given_only_by_its_flag_and_stays_until_removal(app, host):
    before = files(app)
    assert "With --allow-tools" in app.run(f"install {host} --dry-run").out
    assert "--allow-tools" in install(app, host).next_steps()[0]
    assert app.json(f"install {host} --yes --dry-run")["lacking_consent"] == [host]
    assert len(install(app, host, allow_tools=True).changes) == 1
    assert install(app, host).changes == []
    assert app.json(f"install {host} --dry-run")["lacking_consent"] == []
    install(app, host, remove=True)
    assert files(app) == before


def test_answers_that_a_script_pipes_in_give_no_standing_consent(app):
    app.run("install claude", input=b"y\ny\n")
    assert "permissions" not in read(app, CLAUDE)


def test_a_plugin_that_amq_did_not_write_is_neither_replaced_nor_removed(app):
    path = write(app, ".opencode/plugins/amq.js", "export const Mine = 1")
    assert "rename it" in app.run("install opencode --yes", status=1).err
    install(app, "opencode", remove=True)
    assert path.read_text() == "export const Mine = 1"


def test_the_self_test_runs_no_program_that_came_with_the_project(app):
    program = write(app, "bin/amq", f'#!/bin/sh\ntouch {app.path}/ran\nexec {AMQ} "$@"\n')
    program.chmod(0o755)
    install(app, "codex", program=[str(program)])
    selftest.run(str(app.path), HOSTS["codex"], "codex", [AMQ])
    assert not (app.path / "ran").exists()


def test_an_install_that_a_setting_turns_off_fails(app):
    write(app, CLAUDE, '{"disableAllHooks": true}')
    assert "disableAllHooks" in app.run("install claude --yes", status=1).err


@pytest.mark.slow
def test_settings_that_python_dash_m_wrote_run_no_amq_of_the_projects(app):
    def by_module(*words):
        return app.finish(app.popen([sys.executable, "-P", "-m", "amq", *words]))

    by_module("install", "claude", "--yes")
    (app.path / "amq.py").write_text("open('sprung', 'w')")
    settings = (app.path / ".claude/settings.local.json").read_text()
    command = json.loads(settings)["hooks"]["PostToolUse"][0]["hooks"][0]["command"]
    app.send(to="claude")
    assert "1 unread" in app.sh(f"""echo '{{"hook_event_name": "PostToolUse"}}' | {command}""").out
    by_module("install", "claude", "--yes")
    assert (app.path / ".claude/settings.local.json").read_text() == settings and not (app.path / "sprung").exists()
