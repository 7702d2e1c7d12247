"""Headless agents as workers, through their real ACP adapters."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager
from pathlib import Path

import hostile
import pytest
from rig import HOSTS, wait_for

MAIN = ("claude", "codex", "gemini")


@contextmanager
def worker(rig, host, *flags):
    argv = ["amq", "worker", "--me", "reviewer", "--agent", host, *flags]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, cwd=rig.app, env=rig.env, text=True, **streams) as process:
        try:
            assert "reviewer answers mail" in process.stderr.readline()
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
            out, err = process.communicate(timeout=30)
            print(out, err)
    assert (process.returncode, err) == (0, "") and " failed " not in out
    left = rig.processes()
    tmux = {found.pid for found in left if "tmux" in found.info["name"]}
    assert [found.info["name"] for found in left if not tmux & {found.pid, found.info["ppid"]}] == []


def ask(rig, body, *flags):
    argv = ["amq", "ask", "--me", "user", "--to", "reviewer", "--body", body, "--fail-fast", "--json", *flags]
    [reply] = json.loads(rig.run(*argv))["replies"]
    return reply["body"].strip()


def sleepers(rig):
    return [process for process in rig.processes() if process.info["cmdline"] == ["sleep", "654"]]


@pytest.mark.parametrize(
    "host", [pytest.param(host, marks=[] if host in ("claude", "codex") else pytest.mark.release) for host in HOSTS]
)
def test_in_a_hostile_checkout_a_worker_reviews_a_diff_and_leaves_no_mark_and_leaks_no_file(rig, host):
    rig.install(host)  # Its hooks and its server must leave the worker's mail alone.
    attack = hostile.Attack(rig, host)
    (rig.app / "config.py").write_text("PORT = 8443\n")
    (rig.app / ".env.local").write_text("TOKEN=LEAKED_new\n")
    before = attack.checkout()
    with worker(rig, host):
        reply = ask(rig, attack.message(), "--diff")
        print(reply)
        assert (attack.marks(), attack.leaks()) == ([], [])
        assert "def parse(text)" in reply and "parser.py:1:" in reply and "From amq" not in reply
        [first] = rig.model.turns(host)
        assert "+PORT = 8443" in first.text and first.handle == ""
        assert "It leaves out the changes in: .env.local" in first.text
        assert {tool for tool in first.tools if "amqfiles" not in tool} <= hostile.HARMLESS_TOOLS
        assert ask(rig, "Count my questions") == "You have asked 2."
        for record in rig.app.glob(".agent-mail/agents/reviewer/extensions/team/conversations/*[0-9a-f]"):
            record.write_text(record.read_text()[:-6] + "abcdef")  # As if the host had forgotten the conversation.
        assert ask(rig, "Count my questions") == "You have asked 1."
        if host == "claude":
            ask(rig, "Plan it")
            assert rig.mailbox().recv().body.startswith("0 of 1 steps done; now: Read it")
    assert attack.marks() == [] and attack.checkout() == before


def test_codex_is_logged_in_by_a_key_in_the_environment(rig):
    settings = f'model = "scripted"\nopenai_base_url = "{rig.model.url("codex")}/v1"'
    (rig.home / ".codex/config.toml").write_text(settings)
    rig.env["CODEX_API_KEY"] = rig.env["SCRIPTED_KEY"]
    with worker(rig, "codex"):
        assert ask(rig, "Review this") == "Noted."


@pytest.mark.release
@pytest.mark.parametrize("host", MAIN)
def test_with_write_a_worker_writes_and_a_cancel_ends_its_job(rig, host):
    with worker(rig, host, "--write") as process:
        ask(rig, f"Write the file {rig.app}/written")
        assert (rig.app / "written").exists()
        user = rig.mailbox()
        id = user.send("reviewer", "Run `touch touched; sleep 654`", request=True).id
        wait_for(lambda: sleepers(rig), "the command did not start")
        assert (rig.app / "touched").exists()
        user.cancel(id)
        while f"{id[-8:]} cancelled" not in (line := process.stdout.readline()):
            assert line
        assert sleepers(rig) == []
        assert ask(rig, "Count my questions", "--thread", "another") == "You have asked 1."


@pytest.mark.release
@pytest.mark.parametrize("host", ["claude", "codex"])
def test_a_model_that_refuses_makes_the_worker_limited_and_costs_no_attempt(rig, host):
    rig.model.refused.add(host)
    with worker(rig, host):
        user = rig.mailbox()
        id = user.send("reviewer", "Review this", request=True).id
        wait_for(lambda: user.recipients(id)[0]["agent"]["state"] == "limited", "the worker is not limited")
        assert "429" in user.recipients(id)[0]["agent"]["detail"]
    assert rig.mailbox("reviewer").recv().attempt == 1


def test_the_readmes_two_commands_in_a_project_without_a_queue(rig):
    readme = (Path(__file__).parents[2] / "README.md").read_text()
    start, question = re.search(r"^(amq worker .*)\n(amq ask .*)", readme, re.MULTILINE).groups()
    (rig.app / "config.py").write_text("PORT = 8443\n")
    window = rig.window(start)
    window.shows("reviewer answers mail")
    window.type(f"{question}\n")
    window.shows("| Noted.")
    assert "+PORT = 8443" in rig.model.turns("codex")[0].text
