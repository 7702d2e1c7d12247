"""Eight senders and eight readers under random SIGKILLs. Counts lost, repeated and unexpected messages.

Half of the senders use keys, and repeat the send that a kill interrupted; the others go on to the next, so that
send may or may not arrive. Half of the readers are `amq recv --follow`; the others lease and ack through the library.
"""

from __future__ import annotations

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import harness

import amq

MAILBOXES = ("left", "right")
SENDERS = READERS = 8


def body_of(tag: str) -> str:
    return f"{tag} {'.' * 1000}\n"


def send(number: int, first: int, count: int) -> None:
    mailbox = amq.Mailbox("source")
    for n in range(first, count):
        tag = f"{number}-{n}"
        os.write(1, f"try {tag}\n".encode())
        mailbox.send(MAILBOXES[n % 2], body_of(tag), key=tag if number % 2 else "")
        os.write(1, f"sent {tag}\n".encode())


def work(me: str) -> None:
    for message in amq.Mailbox(me).messages(lease=20.0):
        os.write(1, json.dumps({"id": message.id, "to": message.to, "body": message.body}).encode() + b"\n")


def whole_lines(path: Path) -> list[str]:
    return path.read_text().split("\n")[:-1]


class Run:
    def __init__(self, scratch: Path, each: int) -> None:
        self.scratch, self.each = scratch, each
        self.env = harness.environment(scratch) | {"AM_ROOT": str(scratch / "queue")}
        self.logs: dict[str, list[Path]] = defaultdict(list)
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self.resume_at = [0] * SENDERS
        self.killed: set[Path] = set()

    def start(self, name: str) -> None:
        number = int(name[1:])
        argv = [__file__, "--work", MAILBOXES[number % 2]]
        if name[0] == "s":
            if self.logs[name] and (lines := whole_lines(self.logs[name][-1])):
                event, tag = lines[-1].split()
                self.resume_at[number] = int(tag.split("-")[1]) + (event == "sent" or number % 2 == 0)
            argv = [__file__, "--send", str(number), str(self.resume_at[number]), str(self.each)]
        elif number < READERS // 2:
            argv = ["-m", "amq", "recv", "--follow", "--json", "--me", MAILBOXES[number % 2]]
        self.logs[name].append(log := self.scratch / f"{name}.{len(self.logs[name])}")
        with log.open("wb") as out:
            self.running[name] = subprocess.Popen([sys.executable, *argv], stdout=out, env=self.env, cwd=self.scratch)

    def files(self, *boxes: str) -> int:
        tops = (self.scratch / "queue/agents" / me / box for me in MAILBOXES for box in boxes)
        return sum(len(names) for top in tops for _, _, names in os.walk(top))

    def go(self, chance: random.Random, deadline: float) -> None:
        init = [sys.executable, "-m", "amq", "init", "--agents", ",".join(("source", *MAILBOXES))]
        subprocess.run(init, env=self.env, cwd=self.scratch, check=True, stdout=subprocess.DEVNULL)
        for name in [f"s{n}" for n in range(SENDERS)] + [f"r{n}" for n in range(READERS)]:
            self.start(name)
        while any(name[0] == "s" for name in self.running) and time.monotonic() < deadline:
            time.sleep(chance.uniform(0.02, 0.4))
            victim = self.running[name := chance.choice(sorted(self.running))]
            victim.kill()
            if victim.wait() == 0:
                del self.running[name]
            elif victim.returncode == -9:
                self.killed.add(self.logs[name][-1])
                self.start(name)
            else:
                sys.exit(f"{name} failed by itself, with status {victim.returncode}")
        quiet = 0
        while quiet < 3 and time.monotonic() < deadline:
            time.sleep(0.2)
            quiet = 0 if self.files("inbox/new", "inbox/held") else quiet + 1

    def stop(self) -> None:
        for process in self.running.values():
            process.kill()
            process.wait()

    def counts(self) -> dict[str, int]:
        events: dict[str, set[str]] = defaultdict(set)
        showings: dict[str, list[tuple[str, bool]]] = defaultdict(list)  # The id, and whether a kill came next.
        unexpected = 0
        for name, logs in sorted(self.logs.items(), reverse=True):
            for log in logs:
                for index, line in enumerate(lines := whole_lines(log), 1):
                    if name[0] == "s":
                        events[line.split()[0]].add(line.split()[1])
                        continue
                    message = json.loads(line)
                    tag = message["body"].split()[0]
                    right_place = message["to"] == [MAILBOXES[int(name[1:]) % 2]]
                    unexpected += not (tag in events["try"] and message["body"] == body_of(tag) and right_place)
                    showings[tag].append((message["id"], log in self.killed and index == len(lines)))
        return {
            "tried": len(events["try"]),
            "confirmed": len(events["sent"]),
            "kills": len(self.killed),
            "shown": len(showings),
            "lost": len(events["sent"] - showings.keys()),
            "unexpected": unexpected,
            "delivered twice": sum(len({id for id, _ in seen}) > 1 for seen in showings.values()),
            "dead-lettered": self.files("dlq"),
            "repeated": sum(len(seen) - 1 for seen in showings.values()),
            "repeated without a kill": sum(max(0, sum(not kill for _, kill in seen) - 1) for seen in showings.values()),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=100_000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--send", nargs=3, type=int, help=argparse.SUPPRESS)
    parser.add_argument("--work", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.send or options.work:
        send(*options.send) if options.send else work(options.work)
        return 0
    started = time.monotonic()
    with tempfile.TemporaryDirectory() as scratch:
        run = Run(Path(scratch), options.messages // SENDERS)
        try:
            run.go(random.Random(options.seed), started + 120 + options.messages / 100)
        finally:
            run.stop()
        counts = run.counts()
    print(f"{harness.machine()}; {time.monotonic() - started:.0f} s")
    for name, count in counts.items():
        print(f"{name:24}{count:>8,}")
    faults = ("lost", "unexpected", "delivered twice", "dead-lettered", "repeated without a kill")
    return int(any(counts[name] for name in faults) or counts["tried"] < run.each * SENDERS)


if __name__ == "__main__":
    sys.exit(main())
