"""One handle for an agent's hooks, server, commands and guard. These hosts are stand-ins: see tests/real_hosts."""

import json
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import eventually

from amq.base import fs
from amq.hosts import identity, state
from amq.queue import config

# Runs each line that it is given, as a host runs hooks and commands.
HOST = """
import json, subprocess, sys
for line in sys.stdin:
    done = subprocess.run(line, shell=True, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    print(json.dumps(done.stdout + done.stderr), flush=True)
"""


class Host:
    def __init__(self, project, name, conversation, cwd=".", **env):
        self.name, self.conversation = name, conversation
        self.process = project.popen(["python", "-c", HOST], stdin=subprocess.PIPE, cwd=cwd, env=env)

    def run(self, line):
        self.process.stdin.write(f"{line}\n".encode())
        self.process.stdin.flush()
        return json.loads(self.process.stdout.readline())

    def hook(self, name="SessionStart", flags="", env="", **fields):
        event = json.dumps({"hook_event_name": name, "session_id": self.conversation} | fields)
        return self.run(f"echo '{event}' | {env} amq hook {self.name} {flags}")

    def shell(self, line="amq brief"):
        mark = {"claude": f"CLAUDE_CODE_SESSION_ID={self.conversation}", "gemini": "GEMINI_CLI=1"}[self.name]
        return self.run(f"export {mark}; {line}")

    def end(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture
def app(bare):
    return bare.init("ann", "claude", "gemini")


@pytest.mark.parametrize("name", ["claude", "gemini"])
def test_a_second_agent_of_a_host_gets_a_free_handle_everywhere_and_a_restart_takes_its_name_back(app, name):
    first, second = Host(app, name, "s1"), Host(app, name, "s2")
    assert f"you are {name} " in first.hook() and f"you are {name}-2 " in second.hook()
    assert f"you are {name} " in first.shell() and f"you are {name}-2 " in second.shell()
    assert f"{name}-2" in config.roster(str(app.root))
    first.end()
    second.conversation = "cleared"
    assert f"you are {name}-2 " in second.hook() and f"you are {name}-2 " in second.shell()
    assert f"you are {name} " in Host(app, name, "s3").hook()
    assert len(identity.records()) == 2


def test_agents_that_start_at_once_get_different_handles(app):
    hosts = [Host(app, "claude", f"s{n}") for n in range(5)]
    for host in hosts:
        host.process.stdin.write(b"echo {} | amq hook claude\n")
        host.process.stdin.flush()
    for host in hosts:
        host.process.stdout.readline()
    assert len({agent.handle for agent in identity.records().values()}) == 5


def test_an_agent_that_cannot_be_recorded_never_acts_under_the_handle_of_another(app):
    first, second, third = (Host(app, "claude", f"s{n}") for n in range(3))
    assert "you are claude " in first.hook() and "you are claude-2 " in second.hook()
    second.conversation = "cleared"
    with fs.Lock(identity.directory()), ThreadPoolExecutor() as pool:
        known, new = pool.submit(second.hook), pool.submit(third.hook)
        named = pool.submit(Host(app, "claude", "s4", AM_ME="ann").hook)
        assert "keeps it locked" in app.run("start true", status=1).err
        assert "you are claude-2 " in known.result() and "you are ann " in named.result()
        assert "keeps it locked" in new.result() and "you are" not in new.result()
    app.box("claude-3", "").touch()  # Its mailbox cannot be made.
    assert "you are" not in third.hook()
    app.box("claude-3", "").unlink()
    assert "you are claude-3 " in third.hook()


def test_an_only_agent_that_cannot_be_recorded_has_the_name_of_its_host(app, home):
    (home / ".cache").touch()
    assert "you are claude " in Host(app, "claude", "s1").hook()


def test_every_agent_is_told_that_there_is_no_queue(bare):
    assert all("there is no queue" in Host(bare, "claude", f"s{n}").hook() for n in range(2))


def test_a_sandboxed_command_finds_its_agent_by_the_conversation_alone(app):
    Host(app, "claude", "s1").hook(), Host(app, "claude", "s2").hook()
    assert "you are claude-2 " in app.run("brief", env={"CLAUDE_CODE_SESSION_ID": "s2"}).out
    assert "--me" in app.run("brief", env={"CLAUDECODE": "1"}, status=2).err  # It could be either.
    assert "--me" in app.run("brief", status=2).err


def test_a_handle_that_was_given_may_be_shared_and_is_not_taken_by_name(app):
    hosts = [Host(app, "claude", f"s{n}", AM_ME="claude") for n in range(2)]
    assert all("you are claude " in host.hook() for host in hosts)
    assert "you are claude-2 " in Host(app, "claude", "s3").hook()


def test_in_another_project_an_agent_is_nobody_and_its_hooks_stay_at_home(app, home):
    (other := home / "other").mkdir()
    app.run("init --agents claude", cwd=other)
    host = Host(app, "claude", "s1", CLAUDE_PROJECT_DIR=str(app.path))
    assert "project app" in host.hook(cwd=str(other))
    assert "does not know who you are" in host.shell("cd ../other; amq recv")
    assert "does not know who you are" in host.shell("amq recv --root ../other/.agent-mail")


def test_a_nested_agent_is_itself(app):
    outer = Host(app, "claude", "s1")
    outer.hook()
    inner = Host(app, "gemini", "s2", CLAUDE_CODE_SESSION_ID="s1")
    assert "you are gemini " in inner.hook() and "you are gemini " in inner.shell()


@pytest.mark.slow
def test_the_recorded_handle_holds_for_the_checkout_and_its_guard_and_yields_to_am_me(app):
    app.sh("git init -q && touch a b && git add a b && amq claim guard install")
    app.json("install claude --me builder --yes")
    host = Host(app, "claude", "s1")
    assert "you are builder " in host.hook()
    other = Host(app, "claude", "s2", AM_ME="ann")
    assert "you are ann " in other.hook()
    other.end()
    host.shell("amq claim take a --intent mine")
    app.run("claim take b --intent theirs --me claude")
    commit = "git -c user.name=t -c user.email=t@t commit -qm m"
    assert host.shell(f"{commit} a") == "" and "refused" in host.shell(f"{commit} b")
    assert app.json("install claude --yes")["handles"] == {"claude": "builder"}
    app.json("install claude --remove --yes")
    assert "you are claude " in app.run("brief", env={"CLAUDECODE": "1"}).out


@pytest.mark.slow
def test_a_worktree_has_its_own_recorded_handle_and_keeps_its_tracked_files(app):
    app.json("install claude --me lead --yes")
    mcp = app.path / ".mcp.json"
    mcp.write_text(mcp.read_text().replace('"alwaysLoad": true', '"older": true'))
    app.sh("git init -q; git add .mcp.json; git -c user.name=t -c user.email=t@t commit -qm m; git worktree add ../w")
    assert app.json("install claude --me builder --yes", cwd="../w")["handles"] == {"claude": "builder"}
    assert app.sh("git status --porcelain -uno", cwd="../w").out == ""
    assert "you are builder " in Host(app, "claude", "s1", cwd="../w").hook()
    assert "you are lead " in Host(app, "claude", "s2").hook()


@pytest.mark.slow
def test_doctor_says_what_a_new_worktree_lacks_and_start_mends_it(app, home):
    app.sh("git init -q; git -c user.name=t -c user.email=t@t commit -qm m --allow-empty; git worktree add ../w")
    app.json("install gemini --yes --allow-tools")

    def check():
        return next(c for c in app.json("doctor", cwd="../w")["checks"] if c["name"] == "gemini install")

    assert (check()["status"], check()["fix"]) == ("warn", "amq install gemini")
    shutil.copy(shutil.which("true"), home / "gemini")
    assert "now set up in this worktree" in app.run("start", str(home / "gemini"), cwd="../w").err
    assert check()["status"] == "ok" and "`amq start gemini` always works" in check()["message"]
    assert json.loads((home / "w/.gemini/settings.json").read_text())["mcpServers"]["amq"]["trust"] is True


@pytest.mark.slow
def test_a_handle_that_1_0_0_wrote_into_the_settings_holds_and_moves_to_the_record(app, home):
    server = {"command": "amq", "args": ["mcp", "--me", "ann", "--host", "gemini"]}
    (app.path / ".gemini").mkdir()
    (app.path / ".gemini/settings.json").write_text(json.dumps({"mcpServers": {"amq": server}}))
    (program := home / "gemini").symlink_to(shutil.which("printenv"))
    assert app.run("start", str(program), "AM_ME").out == "ann\n"
    assert "amq install gemini" in app.run("start --me bob", str(program), "AM_ME", status=1).err
    assert app.json("install gemini --yes")["handles"] == {"gemini": "ann"}
    assert app.run("start --me bob", str(program), "AM_ME").out == "bob\n"


def test_under_codexs_daemon_a_command_has_its_own_terminals_variables_unless_it_sets_others(app):
    app.sessions("dev")
    pinned = {"AM_ME": "ann", "AM_ROOT": f"{app.root}/dev", "AM_BASE_ROOT": str(app.root), "AM_SESSION": "dev"}
    agent = identity.AgentRecord("codex", 0, 0)
    agent.root, agent.handle, agent.conversations = str(app.root), "gemini", ["t1"]
    agent.in_daemon, agent.daemon_variables = True, pinned
    Host(app, "claude", "s1").hook()
    agent.save()
    env = pinned | {"CODEX_THREAD_ID": "t1"}
    assert "you are gemini (project app)" in app.run("brief", env=env).out
    assert "you are claude (project app)" in app.run("brief", env=env | {"AM_ME": "claude"}).out
    assert "you are ann (project app, session dev)" in app.run("brief", env=env | {"CODEX_THREAD_ID": "t2"}).out


@pytest.mark.parametrize("flags", ["", "--rewake", "--me claude"])
def test_claudes_hooks_do_nothing_for_a_host_that_borrows_them(app, flags):
    app.send(to="claude")
    before, host = app.snapshot(), Host(app, "claude", "s1")
    assert host.hook("Stop", flags, env="COPILOT_CLI=1") == ""
    assert host.hook("stop", flags, cursor_version="2.0") == ""
    assert app.snapshot() == before


def test_claude_started_from_copilots_shell_is_still_claude(app):
    assert "you are claude " in Host(app, "claude", "s1", COPILOT_CLI="1").hook()


def test_a_damaged_record_or_a_home_that_cannot_be_written_stops_no_mail(app, home):
    host = Host(app, "claude", "s1")
    host.hook()
    for path in identity.records():
        with open(path, "w") as file:
            file.write('{"handle": "ann"}')
    assert "you are claude " in host.shell() and "you are claude " in host.hook()
    shutil.rmtree(home / ".cache")
    (home / ".cache").touch()
    assert "you are claude " in host.hook() and "you are claude " in host.shell()


def test_of_two_claudes_with_one_handle_the_second_is_woken_once_the_first_has_gone(app):
    first, second = (Host(app, "claude", f"s{n}", AM_ME="claude") for n in range(2))
    for host in (first, second):
        host.process.stdin.write(b"echo {} | amq hook claude --rewake\n")
        host.process.stdin.flush()
        eventually(lambda: state.is_rewake_armed(str(app.box("claude", ""))))
    first.end()
    app.send(to="claude")
    assert b"1 unread" in second.process.stdout.readline()


def test_coop_exec_puts_its_handle_on_the_roster(app):
    app.run("coop exec --no-wake --me new true")
    assert app.run("send --me ann --to new --root .agent-mail/collab --body hi").err == ""


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.slow
def test_start_completes_a_worktree_or_says_which_tracked_file_is_in_the_way(app, home, committed):
    (app.path / ".mcp.json").write_text("{}")
    commit = "git add .mcp.json; git -c user.name=t -c user.email=t@t commit -qm m"
    install = "amq install claude --yes"
    app.sh(f"git init -q; {install}; {commit}" if committed else f"git init -q; {commit}; {install}")
    app.sh("git worktree add ../w")
    shutil.copy(shutil.which("true"), home / "claude")
    said = app.run("start", str(home / "claude"), cwd="../w").err
    assert ("now set up" if committed else "Git tracks .mcp.json") in said
    assert (home / "w/.claude/settings.local.json").exists() == committed
