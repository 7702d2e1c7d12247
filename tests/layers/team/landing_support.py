"""A repository in which coder and tester have worktrees, and the means to stop a landing at a chosen moment."""

import os
import shlex
import shutil
import subprocess

import pytest
from support import Project

from amq.layers.team.launch import consent

CODER, TESTER = ".amq/worktrees/collab/coder", ".amq/worktrees/collab/tester"
BRANCH = "amq/collab/coder"
EXHAUSTIVE = (pytest.mark.slow, pytest.mark.release)
_START = """
git init -q -b main .
for name in a b gone staged unstaged; do echo $name > $name.txt; done
printf '.amq/\\n.amqrc\\n*.log\\n' > .gitignore
git add -A && git commit -qm start
"""
# It counts its calls. ~/before and ~/after run around each, with $n and amq's id in $PPID.
_GIT = """#!/bin/sh
read n < ~/calls; n=$((n + 1)); echo $n > ~/calls
[ -e ~/before ] && . ~/before
[ -e ~/after ] || exec {git} "$@"
{git} "$@"
status=$?
. ~/after
exit $status
"""


def exhaustive(test):
    return pytest.mark.slow(pytest.mark.release(test))


class Shop(Project):
    def __init__(self, path):
        super().__init__(path)
        self.home = path.parent
        (self.home / ".gitconfig").write_text("[user]\nname = person\nemail = person@example.com\n")
        self.sh(_START)
        self.init("coder", "tester", "reviewer").sessions("collab")
        self.add_worktree("coder")

    def add_worktree(self, handle):
        self.git(f"worktree add -q -b amq/collab/{handle} .amq/worktrees/collab/{handle}")

    def git(self, line, cwd="."):
        done = subprocess.run(["git", *shlex.split(line)], cwd=self.path / cwd, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout.strip()

    def commit(self, script, cwd=CODER, message="work"):
        """Returns the commit."""
        commit = f"git add -A && git commit -q --no-verify -m {shlex.quote(message)} && git rev-parse HEAD"
        return self.sh(f"{script} && {commit}", cwd=cwd).out.strip()

    @property
    def main(self):
        return self.git("rev-parse main")

    def text(self, name):
        return (self.path / name).read_text()

    def program(self, path, script):
        (file := self.path / path).parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"#!/bin/sh\n{script}\n")
        file.chmod(0o755)

    def land(self, *words, status=0, **options):
        return self.run("land coder --json", *words, status=status, **options).json

    def refusal(self, *words):
        """The result of a landing that must fail, and change nothing."""
        before = self.state()
        result = self.land(*words, status=1)
        assert self.state() == before and not result.get("landed")
        return result

    def state(self):
        """All that the person and coder have: branches, worktrees, the index and the files."""
        script = "git for-each-ref refs/heads refs/stash; git worktree list; git ls-files --stage"
        return self.sh(script).out, self.own_files()

    def own_files(self):
        files = {}
        for folder, folders, names in os.walk(self.path):
            folders[:] = [name for name in folders if name not in (".git", ".amq", ".agent-mail")]
            for file in (self.path / folder / name for name in names):
                content = os.readlink(file) if file.is_symlink() else (file.read_bytes(), file.stat().st_mode)
                files[str(file.relative_to(self.path))] = content
        return files

    def requests(self):
        """What coder has been sent, as coder sees it."""
        return self.json("drain --me coder --root", self.root / "collab", "--include-body")["drained"]

    def ask_for_review(self):
        line = "send reviewer Look --diff --head HEAD --me coder --root"
        return self.run(line, self.root / "collab", "--json", cwd=CODER).json["id"]

    def review(self, verdict):
        self.run(f"reply {self.ask_for_review()} Seen --{verdict} --me reviewer --root", self.root / "collab")

    def spy_on_git(self, before="", after=""):
        """Returns the variables under which amq runs this shell code around each call of Git."""
        self.program("../spy/git", _GIT.format(git=shlex.quote(shutil.which("git"))))
        (self.home / "calls").write_text("0\n")
        for name, code in (("before", before), ("after", after)):
            (self.home / name).unlink(missing_ok=True)
            if code:
                (self.home / name).write_text(f"{code}\n")
        return {"PATH": f"{self.home}/spy:{self._environment({})['PATH']}"}

    def approve_commands(self, prepare, check):
        consent.approve(str(self.path), consent.Team("", {}, prepare=prepare, check=check))
