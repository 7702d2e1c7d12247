"""How many bytes `recv` and `thread` print around a short message: all but its subject and its body."""

from __future__ import annotations

import subprocess
from pathlib import Path

import harness

TARGET = 50
ONE_LINE = "Which port does staging use?\n"
# For each row: the subject, the body, and more flags of `send`.
_MESSAGES = {
    "Plain mail": ("", ONE_LINE, []),
    "A request": ("", ONE_LINE, ["--request"]),
    "A request with a subject": ("Staging", ONE_LINE, ["--request"]),
    "Plain mail of three lines": ("", "Run this:\n    make test\nIt passes here.\n", []),
}


def run(scratch: Path, program: Path) -> None:
    project = scratch / "overhead"
    project.mkdir()

    def amq(*words: str) -> bytes:
        env = harness.environment(scratch)
        done = subprocess.run([program, *words], cwd=project, env=env, capture_output=True, check=True)
        return done.stdout + done.stderr

    def row(title: str, in_recv: float, in_thread: float) -> None:
        missed = " **missed**" if max(in_recv, in_thread) > TARGET else ""
        print(f"| {title} | {in_recv:.0f} | {in_thread:.0f} | {TARGET}{missed} |", flush=True)

    amq("init", "--agents", "alice,bob")
    print("| Bytes added to | `recv` | `thread` | Target |\n|---|---|---|---|")
    for number, (title, (subject, body, flags)) in enumerate(_MESSAGES.items()):
        thread, written = f"topic-{number}", len(subject) + len(body)
        amq("send", "bob", body, "--me", "alice", "--subject", subject, "--thread", thread, *flags)
        row(title, len(amq("recv", "--me", "bob")) - written, len(amq("thread", thread)) - written)

    received, answer = 0, "8443\n"
    for _ in range(4):
        id = amq("send", "bob", ONE_LINE, "--me", "alice", "--request").split()[1].decode()
        received += len(amq("recv", "--me", "bob"))
        amq("reply", id, answer, "--me", "bob")
        received += len(amq("recv", "--me", "alice"))
    written = 4 * len(ONE_LINE + answer)
    row("Each of four requests and their answers", (received - written) / 8, (len(amq("thread", id)) - written) / 8)
