"""These tests know amq only as its users do: by its commands, its MCP server, its public names and its files."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from support import AMQ, REPO, Project

COMMITS = {"1.0.0": "9449f4a", "1.1.0": "8800553"}
LATEST = "1.1.0"

# Stands in for an agent host. It answers the probes of `launch`, and otherwise notes its arguments and ends.
_HOST = """#!/bin/sh
case "$1" in
--version) echo 1.0 ;;
--help) echo --session-id --resume ;;
*) echo "$@" > ~/started ;;
esac
"""
_TOOLS = ("sh", "git", "cat", "env", "false", "mkdir", "wc", "dirname", "basename", "sed", "uname")


@pytest.fixture(scope="session")
def released(tmp_path_factory):
    """Gives the source of a version, from Git, with a program that runs it in `bin/amq`."""

    def unpack(version):
        top = tmp_path_factory.getbasetemp() / f"amq-{version}"
        if top.exists():
            return top
        tar = subprocess.run(["git", "-C", REPO, "archive", COMMITS[version], "amq", "docs"], capture_output=True)
        if tar.returncode:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"this clone lacks the commit of {version}")
        (top / "bin").mkdir(parents=True)
        subprocess.run(["tar", "-x", "-C", top], input=tar.stdout, check=True)
        (top / "bin/amq").write_text(
            f"#!{sys.executable}\nimport sys\nsys.path.insert(0, {str(top)!r})\nfrom amq.cli import main\nmain()\n"
        )
        (top / "bin/amq").chmod(0o755)
        return top

    return unpack


@pytest.fixture(scope="session")
def release(released):
    return released(LATEST)


class Machine(Project):
    """A Git repository whose user has a home of their own, and on PATH one version of amq and a stand-in for Claude."""

    def __init__(self, path, program, sockets):
        super().__init__(path)
        home = path.parent
        self.home, self.program = home, home / "bin/amq"
        self.program.parent.mkdir()
        self.program.symlink_to(program)
        for tool in _TOOLS:  # Only these, so that no host of the developer's own is found.
            (home / "bin" / tool).symlink_to(shutil.which(tool))
        (home / "bin/claude").write_text(_HOST)
        (home / "bin/claude").chmod(0o755)
        (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.invalid\n")
        self.env = {"HOME": str(home), "PATH": str(home / "bin"), "TMUX_TMPDIR": sockets}
        self.sh("git init -q -b main && printf old > f && printf new > new && git add f new && git commit -qm first")

    def start(self, line, *words, **options):
        return self.popen([self.program, *line.split(), *words], **options)

    def run(self, line, *words, status=0, **options):
        if self.program.readlink() == Path(AMQ):
            return super().run(line, *words, status=status, **options)  # Which is quicker than a real start.
        return self.finish(self.start(line, *words, **options), status)

    def upgrade(self):
        """Replace the program where it lies, as pip would: installed hooks may name it by its path."""
        self.program.unlink()
        self.program.symlink_to(AMQ)


@pytest.fixture
def machine(home):
    """Makes a `Machine` that runs the given program."""
    made = []

    def make(program, name="app"):
        made.append(Machine(home / f"user{len(made)}" / name, program, sockets))
        return made[-1]

    with tempfile.TemporaryDirectory(dir="/tmp") as sockets:  # A socket's path must be short.
        yield make
        for project in made:
            project.__exit__()
