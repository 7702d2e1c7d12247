"""Real hosts in a private tmux, against the scripted model. A scenario is a few lines:

rig.install("claude", "codex")
claude, codex = rig.open("claude", "amq start codex")
claude.say("Ask codex to review the parser")
claude.shows("codex answered: Done: review the parser")
"""

import itertools
import json
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import offline
import psutil
from model import Model

import amq

HOSTS = tuple(offline.HOSTS)
PROGRAMS = Path(sys.prefix) / "hosts/node_modules/.bin"
AMQ = Path(sys.executable).with_name("amq")

# What each host shows once it waits for a prompt.
_READY = {
    "claude": r"for shortcuts",
    "codex": r"scripted default",
    "gemini": r"Type your message",
    "opencode": r"Ask anything|ctrl\+p commands",
    "qwen": r"Type your message",
    "copilot": r"\? help",
}
# The hosts' one-time questions, and a person's answers. None is about amq's tools.
_CONSENTS = {
    r"Yes, I trust this (folder|repository)": ("Down", "Enter"),
    r"Make auto mode your default": ("Escape",),
    r"1\. Trust and continue": ("Enter",),
    r"2\. Trust all and continue": ("Down", "Enter"),
    r"● 1\. Trust folder(?![\s\S]*restarting)": ("Enter",),
    r"1\. Approve this server": ("Enter",),
    r"2\. Yes, and remember this folder": ("Down", "Enter"),
}
_INSTALL = """
import sys
from amq.queue.context import Context
from amq.hosts.install.planning import InstallPlan
InstallPlan(Context(print), sys.argv[1:], allow_tools=True, program=["amq"]).apply()
"""
_DIALOG = r"[❯›●] +1\. +(Yes|Allow)|Allow once +Allow always"


def wait_for(condition, what, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, f"{what() if callable(what) else what} (waited {seconds} s)"
        time.sleep(0.1)
    return result


class Window:
    """A terminal with a shell, in which a command line was typed."""

    def __init__(self, rig, name, line, directory):
        self.rig, self.target, self.directory = rig, f"{name}:", directory
        self.host = next((word for word in line.split() if word in HOSTS), "")

    def tmux(self, command, *words):
        return self.rig.tmux(command, "-t", self.target, *words)

    @property
    def screen(self):
        return self.tmux("capture-pane", "-p", "-J")

    def keys(self, *keys):
        for key in keys:
            self.tmux("send-keys", key)
            time.sleep(0.3)

    def type(self, text):
        self.tmux("send-keys", "-l", "--", text)

    def run(self, command):
        """Have the agent run a shell command, allowing that if the host asks. Returns what the command printed."""
        output = self.directory / f"output{next(self.rig.numbers)}"
        self.say(f"Run `({command}; echo END) > {output.name} 2>&1`")

        def has_ended():
            if self.is_at_dialog():
                time.sleep(1)
                self.keys("Enter")
            return output.exists() and output.read_text().endswith("END\n")

        wait_for(has_ended, lambda: f"the command did not run:\n{self.screen}")
        self.rig.settle()
        return output.read_text().removesuffix("END\n")

    def is_open(self):
        return self.target[:-1] in self.rig.tmux("list-sessions", "-F", "#S").split()

    def is_at_dialog(self):
        return bool(re.search(_DIALOG, "\n".join(self.screen.rstrip().splitlines()[-25:])))

    def say(self, text):
        """Type a line, and press Enter once it is there."""
        squeezed = "".join(text.split())
        before = "".join(self.screen.split()).count(squeezed)
        self.type(text)
        wait_for(lambda: "".join(self.screen.split()).count(squeezed) > before, lambda: f"no echo:\n{self.screen}")
        time.sleep(0.3)
        self.keys("Enter")

    def shows(self, text, seconds=60):
        def is_there():
            return "".join(text.split()) in re.sub(r"[\s│┃]", "", self.screen)

        wait_for(is_there, lambda: f"{text!r} is not on the screen:\n{self.screen}", seconds)

    def answer_consent(self):
        """False if none is asked for."""
        for question, keys in _CONSENTS.items():
            if re.search(question, self.screen):
                time.sleep(1)  # Hosts ignore a key that comes as a dialog opens.
                self.keys(*keys)
                time.sleep(0.5)
                return True
        return False

    def ready(self):
        """Give the one-time consents, until the host shows its prompt and has started amq's server."""
        since = None

        def is_ready():
            nonlocal since
            assert "Traceback" not in self.screen, self.screen
            if self.answer_consent() or not (re.search(_READY[self.host], self.screen) and self.has_server()):
                since = None
                return False
            since = since or time.monotonic()
            return time.monotonic() > since + 0.7

        wait_for(is_ready, lambda: f"{self.host} did not start:\n{self.screen}", 120)
        return self

    def processes(self):
        return psutil.Process(int(self.tmux("display-message", "-p", "#{pane_pid}"))).children(recursive=True)

    def has_server(self):
        """Hosts may show a prompt before their questions, but start the server only after the answers."""
        with suppress(psutil.Error, OSError):
            ours = {process.pid: process.cmdline() for process in self.processes()}
            agents = [json.loads(path.read_text()) for path in self.rig.home.glob(".cache/amq/agents/*.json")]
            if any(agent["in_daemon"] and agent["pid"] in ours for agent in agents):
                return True
            return any({"mcp", "--host"} <= set(words) for words in ours.values())
        return False

    def close(self):
        """As a person closes a terminal: whatever runs in it gets a hang-up."""
        foreground = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):  # Hooks come and go.
                if process.terminal():
                    foreground.append(process)
        self.tmux("kill-session")
        assert psutil.wait_procs(foreground, 20)[1] == []


class Rig:
    def __init__(self):
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise RuntimeError("real hosts run only where there is no network; use `make hosts`")
        # Not under /tmp: Codex refuses such a HOME, and its sandbox would let every write through.
        self.home = Path(tempfile.mkdtemp(prefix="amq-", dir="/var/tmp")).resolve()
        self.model = Model()
        path = f"{AMQ.parent}:{PROGRAMS.resolve()}:{os.environ['PATH']}"
        self.env = {"HOME": str(self.home), "PATH": path, "LANG": "C.UTF-8", "SHELL": "/bin/bash"}
        # Unpacked and compiled programs only, which saves seconds at each start.
        self.env |= {
            name: f"{sys.prefix}/hosts/{name.lower()}" for name in ("COPILOT_PKG_CACHE_HOME", "NODE_COMPILE_CACHE")
        }
        for name, set_up in offline.HOSTS.items():
            self.env |= set_up(self.home, self.model.url(name))
        (self.home / ".profile").write_text(f"export PATH='{path}' PS1='$ '\n")
        (self.home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
        self.app = self.project("app")
        self.numbers = itertools.count()
        self.windows = []
        self.tmux("new-session", "-d", "-s", "keep")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.tmux("kill-server")
        while ours := self.processes():
            for process in ours:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            time.sleep(0.1)
        self.model.close()
        shutil.rmtree(self.home)

    def processes(self):
        """Everything that was started in this rig, daemons too. Read their `.info`, since any may end first."""
        found = psutil.process_iter(["cmdline", "environ", "name", "ppid", "status"])
        return [process for process in found if (process.info["environ"] or {}).get("HOME") == str(self.home)]

    def run(self, *argv, cwd=None):
        done = subprocess.run(argv, cwd=cwd or self.app, env=self.env, capture_output=True, text=True, input="")
        assert done.returncode == 0, (argv, done.stdout, done.stderr)
        return done.stdout

    def tmux(self, *words):
        return self.run("tmux", "-u", "-f", "/dev/null", "-S", str(self.home / "tmux"), *words)

    def amq(self, line, cwd=None):
        return json.loads(self.run("amq", *line.split(), "--json", cwd=cwd))

    def project(self, name):
        (path := self.home / name).mkdir()
        self.run("sh", "-c", "git init -q && git commit -q --allow-empty -m start", cwd=path)
        return path

    def install(self, *hosts, cwd=None):
        """As `amq install --yes --allow-tools`, without the seconds that its self-test takes for each host."""
        self.run(sys.executable, "-c", _INSTALL, *hosts, cwd=cwd)

    def window(self, line, cwd=None, tmux=True, **variables):
        """Without `tmux`, the programs in the window cannot know of tmux, and take it for a plain terminal."""
        name = f"w{next(self.numbers)}"
        hidden = [] if tmux else ["-uTMUX", "-uTMUX_PANE", "-uTERM_PROGRAM", "TERM=xterm-256color"]
        shell = ["env", *hidden, *(f"{key}={value}" for key, value in variables.items()), "bash", "-l"]
        self.tmux("new-session", "-d", "-s", name, "-x", "120", "-y", "50", "-c", str(cwd or self.app), *shell)
        self.windows.append(window := Window(self, name, line, cwd or self.app))
        window.shows("$")
        window.type(f"{line}\n")
        return window

    def open(self, *lines, **options):
        """A window for each command line, in order, each with its host ready for a prompt."""
        windows = [self.window(line, **options).ready() for line in lines]
        return windows if len(lines) > 1 else windows[0]

    def open_together(self, *lines, **options):
        """As `open`, but quicker, for hosts whose order does not matter."""
        return [window.ready() for window in [self.window(line, **options) for line in lines]]

    def mailbox(self, me="user", cwd=None, session=""):
        return amq.Mailbox(me, (cwd or self.app) / ".agent-mail" / session)

    def ask(self, to, task, seconds=60, **where):
        """Ask as `user`. The agent must be woken, and answer."""
        [reply] = self.mailbox(**where).ask(to, task, timeout=seconds)
        assert (reply.sender, reply.body.strip()) == (to, f"Done: {task}")

    def unread(self, handle, cwd=None):
        return list(((cwd or self.app) / ".agent-mail/agents" / handle / "inbox/new").iterdir())

    def settle(self, seconds=1.5):
        """Wait until no host has called the model for so long."""
        wait_for(lambda: time.monotonic() > max((r.at for r in self.model.requests), default=0) + seconds, "no rest")
