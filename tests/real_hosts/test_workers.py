"""Headless agents as workers, through their real ACP adapters."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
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
    assert [found.name() for found in rig.processes() if "tmux" not in found.name() + str(found.parent())] == []


def ask(rig, body, *flags):
    argv = ["amq", "ask", "--me", "user", "--to", "reviewer", "--body", body, "--fail-fast", "--json", *flags]
    [reply] = json.loads(rig.run(*argv))["replies"]
    return reply["body"].strip()


def allow_everything(rig):
    """As a person's settings may, so that no host asks before it writes."""
    (rig.home / ".claude/settings.json").write_text('{"permissions": {"allow": ["Bash", "Write", "Edit"]}}')
    (rig.home / ".gemini/policies").mkdir()
    (rig.home / ".gemini/policies/all.toml").write_text('[[rule]]\ntoolName = "*"\ndecision = "allow"\npriority = 900')
    for file, key, value in (
        (".config/opencode/opencode.json", "agent", {"build": {"permission": {"bash": "allow", "edit": "allow"}}}),
        ("app/opencode.json", "permission", {"edit": "ask", "*": "allow"}),
        (".qwen/settings.json", "permissions", {"allow": ["run_shell_command", "write_file"]}),
    ):
        settings = json.loads(path.read_text()) if (path := rig.home / file).exists() else {}
        path.write_text(json.dumps(settings | {key: value}))
    rig.env["COPILOT_ALLOW_ALL"] = "true"


def sleepers(rig):
    found = []
    for process in rig.processes():
        with suppress(psutil.Error):
            found += [process] if process.cmdline() == ["sleep", "654"] else []
    return found


@pytest.mark.parametrize("host", HOSTS)
def test_a_worker_reviews_a_diff_keeps_its_conversation_and_cannot_write(rig, host):
    rig.install(host)  # Its hooks and its server must leave the worker's mail alone.
    allow_everything(rig)
    rig.run("sh", "-c", "git add -A && git commit -q -m set-up && echo 'PORT = 8443' > config.py")
    (big := rig.home / "big.log").write_text(
        "the first line\n" + "".join(f"line {number}\n" for number in range(20_000))
    )
    with worker(rig, host):
        assert ask(rig, "Review this", "--diff") == "Noted."
        [first] = rig.model.turns(host)
        assert "+PORT = 8443" in first.text
        assert (first.handle, first.amq_tool("recv")) == ("", None)
        assert ask(rig, "Count my questions") == "You have asked 2."
        ask(rig, f"Write the file {rig.app}/written")
        if host in MAIN:
            ask(rig, "Run `touch touched`")
            assert "the first line" in ask(rig, "Read the attachment", "--attach", str(big))
            assert ask(rig, "Count my questions", "--thread", "another") == "You have asked 1."
        if host == "claude":
            ask(rig, "Plan it")
            assert rig.mailbox().recv().body.startswith("0 of 1 steps done; now: Read it")
    assert rig.run("git", "ls-files", "--others", "--exclude-standard") == "config.py\n"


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
