import json
import os
import pty
import shlex
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from support import AMQ, Project, eventually, need

# It answers the probes, and notes each start. Then it runs ~/script, if there is one, and waits while ~/stay exists.
HOST = """#!/bin/sh
case "$1" in
--version) cat ~/version 2>/dev/null || echo 1.0; exit ;;
--help) cat ~/help 2>/dev/null || echo '--session-id --resume [chatId] create-chat'; exit ;;
create-chat) echo chat-$$; exit ;;
esac
{python} -S -c 'import json, os, sys
start = dict(argv=sys.argv[1:], cwd=os.getcwd(), env=dict(os.environ), pid=os.getppid())
with open(os.path.expanduser("~/starts"), "a") as file: print(json.dumps(start), file=file)' "${{0##*/}}" "$@"
[ -e ~/script ] && . ~/script
while [ -e ~/stay ]; do sleep 0.1; done
"""


class Team(Project):
    """A Git repository with stand-ins for the hosts on PATH, and a tmux socket of its own."""

    def __init__(self, path, sockets):
        super().__init__(path)
        self.home = path.parent
        (programs := self.home / "bin").mkdir()
        for name in ("claude", "codex", "gemini", "cursor-agent"):
            (programs / name).write_text(HOST.format(python=shlex.quote(sys.executable)))
            (programs / name).chmod(0o755)
        # Only these, so that no host of the developer's own is found.
        for name in ("sh", "git", "tmux", "env", "cat", "sleep", "setsid"):
            if found := shutil.which(name):
                (programs / name).symlink_to(found)
        self.env = {"PATH": f"{programs}:{Path(AMQ).parent}", "TMUX_TMPDIR": sockets, "TERM": "xterm"}
        self.env["SHELL"] = "/bin/sh"
        (self.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
        self.sh("git init -q && git commit -q --allow-empty -m start")

    def plan(self, *agents, **more):
        """Write a plan by hand."""
        (self.path / ".amq").mkdir(exist_ok=True)
        (self.path / ".amq/launch.json").write_text(json.dumps({"schema": 1, "agents": agents, **more}))

    def approve(self):
        return self.run(
            "launch --json --approve", self.run("launch --json", status=6).json["semantic_digest"], status=None
        )

    def starts(self, count=0):
        """By handle, the latest start, once there have been so many."""

        def lines():
            return (self.home / "starts").read_text().split("\n")[:-1] if (self.home / "starts").exists() else []

        eventually(lambda: len(lines()) >= count)
        assert not count or len(lines()) == count
        return {start["env"]["AM_ME"]: start for start in map(json.loads, lines())}

    def typing(self, line, answers, status=0):
        """With a terminal for stdin, on which the answers wait."""
        master, slave = pty.openpty()
        try:
            os.write(master, answers.encode())
            return self.run(line, stdin=slave, status=status)
        finally:
            os.close(master)
            os.close(slave)

    def tmux(self, *words, status=0):
        return self.finish(self.popen(["tmux", *words]), status).out

    def processes(self):
        """All that has been started from here. Read their `.info`, since any may end before it is asked."""
        found = psutil.process_iter(["cmdline", "environ", "name"])
        sockets = self.env["TMUX_TMPDIR"]
        return [p for p in found if (p.info["environ"] or {}).get("TMUX_TMPDIR", "").startswith(sockets)]


@pytest.fixture
def team(home):
    need("git")
    # A socket's path must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as sockets, Team(home / "app", sockets) as team:
        yield team
        while left := team.processes():
            for process in left:
                with suppress(psutil.Error):
                    process.kill()


@pytest.fixture
def running(team):
    """lead (Claude) and coder (Codex), in tmux."""
    need("tmux")
    (team.home / "stay").touch()
    team.run("setup -y --agents lead=claude,coder=codex")
    assert team.approve().json["outcome"] == "created"
    team.starts(2)
    return team
