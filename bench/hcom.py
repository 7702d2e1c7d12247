"""amq beside hcom, each through what it offers a program: `python bench/run.py --peer hcom`.

That installs both, and runs this file in a network namespace that has only loopback, with a throwaway HOME.
"""

from __future__ import annotations

import re
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import harness

VERSION = "0.7.31"
_BODY = "Ready for review. " * 55
_BACKLOG = 1000


class Program:
    """Its commands for alice to send, and for bob to take what is there or to wait for mail."""

    def __init__(self, path: Path, home: Path, send: list[str], take: list[str], wait: list[str]) -> None:
        self.path, self.cwd = path, home / "p"
        self.sending, self._take, self._wait = [path, *send, _BODY], [path, *take], [path, *wait]
        self._options = {"cwd": self.cwd, "env": harness.environment(home), "stdin": subprocess.DEVNULL}
        self.cwd.mkdir(parents=True)

    def output(self, *argv: str | Path) -> bytes:
        return subprocess.run(argv, capture_output=True, check=True, **self._options).stdout

    def send(self) -> float:
        return harness.run(self.sending, self.cwd)

    def read(self, count: int) -> float:
        """In as many calls as it needs."""
        start = time.perf_counter()
        while count:
            taken = self.output(*self._take).count(_BODY.strip().encode())
            assert 0 < taken <= count
            count -= taken
        return time.perf_counter() - start

    def send_one(self) -> float:
        seconds = self.send()
        self.read(1)
        return seconds

    def deliver(self) -> float:
        """From the start of `send` to the first byte that a waiting reader prints."""
        with subprocess.Popen(self._wait, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, **self._options) as reader:
            time.sleep(0.3)
            start = time.perf_counter()
            with subprocess.Popen(self.sending, stdout=subprocess.DEVNULL, **self._options):
                first = reader.stdout.read(1)
                seconds = time.perf_counter() - start
            assert _BODY.strip().encode() in first + reader.stdout.read()
        return seconds

    def syncs(self) -> int:
        """In one `send`."""
        self.output(shutil.which("strace"), "-f", "-o", "calls", "-e", "trace=fsync,fdatasync", *self.sending)
        self.read(1)
        return len(re.findall(r"sync\(", (self.cwd / "calls").read_text()))


def _row(job: str, times: dict[str, float]) -> None:
    cells = (job, *map(harness.duration, times.values()), f"{times['amq'] / times['hcom']:.2f}")
    print(f"| {' | '.join(cells)} |", flush=True)


def main(bin_dir: Path, scratch: Path) -> None:
    recv, listen = ["recv", "--me", "bob", "--json"], ["listen", "5", "--name", "bob", "--json"]
    send = ["send", "--me", "alice", "--to", "bob", "--body"]
    amq = Program(
        bin_dir / "amq", scratch / "amq", send, [*recv, "--limit", "0", "--max-bytes", "0"], [*recv, "--wait"]
    )
    hcom = Program(
        bin_dir / "hcom", scratch / "hcom", ["send", "@bob", "--name", "alice", "--quiet", "--"], listen, listen
    )
    amq.output(amq.path, "init", "--agents", "alice,bob")
    for name in ("alice", "bob"):
        hcom.output(hcom.path, "start", "--as", name)
    both = {"amq": amq, "hcom": hcom}

    def compare(job: str, measure: Callable[[Program], float], rounds: int) -> None:
        _row(job, harness.medians({name: lambda one=one: measure(one) for name, one in both.items()}, rounds))

    def fill(program: Program) -> float:
        """hcom has no library, so a program that stays up starts it for each message."""
        if program is hcom:
            return sum(hcom.send() for _ in range(_BACKLOG))
        script = (
            "import amq, sys, time; alice = amq.Mailbox('alice'); start = time.perf_counter()\n"
            f"for _ in range({_BACKLOG}): alice.send('bob', sys.argv[1])\n"
            "print(time.perf_counter() - start)"
        )
        return float(amq.output(bin_dir / "python", "-c", script, _BODY))

    print(f"| Job | amq | hcom {VERSION} | Ratio |\n|---|---|---|---|")
    compare("One `send` from a shell", Program.send_one, 61)
    compare("From the start of `send` to a waiting reader", Program.deliver, 21)
    rounds = [{name: (fill(one), one.read(_BACKLOG)) for name, one in both.items()} for _ in range(3)]
    for part, job in enumerate((f"{_BACKLOG:,} sends from a process that stays up", f"Reading those {_BACKLOG:,}")):
        _row(job, {name: sorted(times[name][part] for times in rounds)[1] for name in both})
    if shutil.which("strace"):
        print(f"| Syncs to disk in one `send` | {amq.syncs()} | {hcom.syncs()} | |")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
