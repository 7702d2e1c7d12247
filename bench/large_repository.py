"""`peek`, `status` and `brief` on a repository of 50,000 files, in which six agents each have a worktree.

`python bench/large_repository.py` runs this alone, with the amq of that Python. It writes 300,000 files to TMPDIR.
"""

from __future__ import annotations

import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness

import amq
from amq import layer

FILES, FILES_IN_A_FOLDER = 50_000, 100
AGENTS = [f"agent{number}" for number in range(6)]
SESSION = "team"
ROUNDS = 9


def _file(number: int) -> str:
    return f"src/{number // FILES_IN_A_FOLDER}/{number}.py"


def _branch(handle: str) -> str:
    return f"amq/{SESSION}/{handle}"


def _worktree(handle: str) -> str:
    return f".amq/worktrees/{SESSION}/{handle}"


def _commit(branch: str, files: dict[str, str], parent: str = "") -> str:
    """In the language of git-fast-import(1)."""
    head = f"commit refs/heads/{branch}\ncommitter A <a@example.com> 1700000000 +0000\ndata 4\nwork\n"
    changes = (f"M 644 inline {name}\ndata {len(content)}\n{content}\n" for name, content in files.items())
    return head + (f"from refs/heads/{parent}\n" if parent else "") + "".join(changes)


def _history() -> str:
    """Each agent has changed ten files, and main has moved on. The first two agents conflict."""
    files = {_file(number): f"VALUE = {number % FILES_IN_A_FOLDER}\n" for number in range(FILES)}
    commits = [_commit("main", files | {".gitignore": ".amq\n"})]
    for index, handle in enumerate(AGENTS):
        numbers = [*range(10 + index, FILES, FILES // 10), *([0] if index < 2 else [])]
        commits.append(_commit(_branch(handle), {_file(number): f"{handle}\n" for number in numbers}, "main"))
    return "".join([*commits, _commit("main", {_file(1): "newer\n"})])


def _build(project: Path, program: Path) -> None:
    def output(*argv: str | Path, input: str = "", cwd: str = ".") -> str:
        env = harness.environment(project.parent)
        return subprocess.check_output(argv, cwd=project / cwd, env=env, input=input, text=True)

    output("git", "init", "--quiet", "--initial-branch=main")
    output("git", "fast-import", "--quiet", input=_history())
    harness.run([program, "init", "--root", ".agent-mail", "--agents", ",".join(AGENTS)], project)
    harness.run([program, "session", "create", SESSION], project)
    layer.Queue(project / ".agent-mail").write_manifest("team", amq.__version__, [])
    for handle in AGENTS:
        output("git", "worktree", "add", "--quiet", _worktree(handle), _branch(handle))
        output(program, "presence", "set", "--me", f"{handle}@{SESSION}", "--state", "idle")
    review = ("send", "--me", f"agent2@{SESSION}", "--to", "agent3", "--body", "Ready", "--diff", "--base", "main...")
    request = json.loads(output(program, *review, "--json", cwd=_worktree("agent2")))
    amq.Mailbox("agent3", project / ".agent-mail" / SESSION).reply(request["id"], "Good", verdict="approved")
    time.sleep(2)  # Git reads a file again while it is no older than the index, and amq's caches are as wary.
    for handle in AGENTS:
        output("git", "update-index", "--refresh", "--force-write-index", cwd=_worktree(handle))
        (project / _worktree(handle) / _file(2)).write_text("edited\n")
    works = [agent["work"] for agent in json.loads(output(program, "peek", "--json"))["agents"]]
    assert [work["uncommitted"] for work in works] == [[_file(2)]] * len(AGENTS)
    assert [len(work["conflicts"]) for work in works] == [1, 1, 0, 0, 0, 0] and works[2]["approved_by"] == ["agent3"]


def _git_commands() -> list[str]:
    """The least that tells each agent's work, less its approval."""
    branches = [_branch(handle) for handle in AGENTS]
    status = "--no-optional-locks status --porcelain --untracked-files=all"
    return [
        "worktree list --porcelain",
        *(f"-C {_worktree(handle)} {status}" for handle in AGENTS),
        *(f"rev-list --left-right --count {branch}...main" for branch in branches),
        *(f"merge-tree --write-tree {one} {other}" for one, other in itertools.combinations(["main", *branches], 2)),
    ]


def _measure(project: Path, program: Path) -> dict[str, float]:
    (commands := project.parent / "git-commands").write_text("".join(f"{line}\n" for line in _git_commands()))

    def git(at_once: int) -> harness.Job:
        # Status 123 is that of xargs after the one merge that conflicts.
        return lambda: harness.run(["xargs", "-L1", f"-P{at_once}", "git"], project, commands, status=123)

    def job(line: str) -> harness.Job:
        return lambda: harness.run([program, *shlex.split(line)], project)

    jobs = {"`peek`": job("peek"), "Git, in turn": git(1), "Git, on all cores": git(os.cpu_count() or 1)}
    jobs |= {"`status`": job("status"), "`brief`": job(f"brief --me agent0@{SESSION}")}
    jobs["one `git status`"] = lambda: harness.run(["git", "-C", _worktree("agent0"), "status", "-s"], project)
    return harness.medians(jobs, ROUNDS)


def times(scratch: Path, program: Path) -> dict[str, float]:
    (project := scratch / "large").mkdir()
    try:
        _build(project, program)
        return _measure(project, program)
    finally:
        shutil.rmtree(project)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name, seconds in times(Path(directory), Path(sys.executable).with_name("amq")).items():
            print(f"{name}: {harness.duration(seconds)}")
