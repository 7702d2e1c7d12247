"""How soon a waiting process hears, and what it costs while nothing happens."""

from __future__ import annotations

import asyncio
import os
import resource
import statistics
import subprocess
import time
from pathlib import Path

import harness

import amq

_SETTLE = 0.15  # For a process to start and begin waiting.


def _start(program: str | Path, root: Path, *words: str) -> subprocess.Popen[bytes]:
    argv = [program, *words, "--root", root, "--json"]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, env=harness.environment(root.parent), cwd=root.parent)


def _heard(process: subprocess.Popen[bytes], since: float, status: int = 0) -> float:
    assert process.stdout
    process.stdout.read(1)
    seconds = time.perf_counter() - since
    process.communicate()
    assert process.returncode == status
    return seconds


def delivery(program: str | Path, root: Path, reader: list[str], rounds: int) -> float:
    """From the link into `new` to the first byte that the waiting reader prints."""
    samples, inbox = [], root / "agents/bob/inbox"
    for _ in range(rounds):
        name = f"{amq.Mailbox('alice', root).send('bob', 'ping').id}.md"
        os.rename(inbox / "new" / name, inbox / "tmp" / name)
        process = _start(program, root, *reader, "--me", "bob")
        time.sleep(_SETTLE)
        start = time.perf_counter()
        os.link(inbox / "tmp" / name, inbox / "new" / name)
        samples.append(_heard(process, start))
    return statistics.median(samples)


async def async_delivery(root: Path, calls: int, rounds: int) -> float:
    """From the link into `new` until one of so many waiting calls has the message."""
    samples, inbox, bob = [], root / "agents/bob/inbox", amq.AsyncMailbox("bob", root)
    heard: asyncio.Queue[tuple[float, str]] = asyncio.Queue()

    async def listen() -> None:
        async for message in bob.messages():
            heard.put_nowait((time.perf_counter(), message.id))

    names = [f"{amq.Mailbox('alice', root).send('bob', 'ping').id}.md" for _ in range(rounds)]
    for name in names:
        os.rename(inbox / "new" / name, inbox / "tmp" / name)
    listeners = [asyncio.create_task(listen()) for _ in range(calls)]
    await asyncio.sleep(1)
    for name in names:
        await asyncio.sleep(0.02)
        start = time.perf_counter()
        os.link(inbox / "tmp" / name, inbox / "new" / name)
        at, id = await heard.get()
        assert name == f"{id}.md"
        samples.append(at - start)
    for listener in listeners:
        listener.cancel()
    return statistics.median(samples)


def receipt(program: str | Path, root: Path, rounds: int) -> float:
    """From the start of the reader's `ack` to the first byte that the waiting sender prints."""
    samples, bob = [], amq.Mailbox("bob", root)
    for _ in range(rounds):
        process = _start(program, root, "send", "--me", "alice", "--to", "bob", "--body", "x", "--wait-for", "drained")
        message = bob.recv(timeout=30)
        assert message
        time.sleep(_SETTLE)
        start = time.perf_counter()
        bob.ack(message.id)
        samples.append(_heard(process, start))
    return statistics.median(samples)


def death(program: str | Path, root: Path, rounds: int) -> float:
    """From `kill -9` of an agent's waker to the first byte that the asker prints. The longest of all rounds."""
    samples, alice = [], amq.Mailbox("alice", root)
    for number in range(rounds):
        amq.Mailbox("bob", root).set_state("idle")
        argv, env = (
            [program, "wake", "--inject-via", "true", "--me", "bob", "--root", root],
            harness.environment(root.parent),
        )
        with subprocess.Popen(argv, stdin=subprocess.PIPE, env=env, cwd=root.parent) as agent:
            while b"holds_lock" not in (root / "agents/bob/presence.json").read_bytes():
                assert agent.poll() is None
                time.sleep(0.01)
            process = _start(program, root, "ask", "--me", "alice", "--to", "bob", "--body", "x", "--fail-fast")
            time.sleep(_SETTLE + number / rounds)  # At each point between two of its looks.
            start = time.perf_counter()
            agent.kill()
            samples.append(_heard(process, start, status=4))
        assert [row["state"] for row in alice.overview()["agents"] if row["handle"] == "bob"] == ["gone"]
    return max(samples)


def idle_cpu(program: str | Path, root: Path, waiter: list[str], seconds: int = 10) -> float:
    """The share of one core that a wait uses, beyond starting up."""

    def used(timeout: str) -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        argv = [program, *waiter, "--me", "bob", "--root", root, "--json", "--timeout", timeout]
        assert subprocess.run(argv, env=harness.environment(root.parent), capture_output=True).returncode == 4
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return max(0.0, used(f"{seconds}s") - min(used("1ms") for _ in range(3))) / seconds


def cpu_seconds(pid: int) -> float:
    """Of a running process, with all its threads. Linux only."""
    fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")
