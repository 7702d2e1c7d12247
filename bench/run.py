"""Time amq beside bare loops, `mailbox.Maildir` and grep, and optionally beside another `amq` program or hcom.

Every figure is a median of interleaved runs in one clean install. A ratio is amq's time over the reference's.
"""

from __future__ import annotations

import argparse
import asyncio
import itertools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import ageing
import corpus
import crowds
import harness
import hcom
import idle
import large_repository
import latency
import overhead
import peeking
import requests_at_scale
import worker_memory
from harness import Job, duration

FLOORS = Path(__file__).with_name("floors.py")
SEND = ("send", "--me", "alice", "--to", "bob", "--body", "Ready for review")
WORKER = ("worker", "--me", "bob", "--once", "--json", "--", "cat")


class Bench:
    def __init__(self, scratch: Path, bin_dir: Path, peer: str | None) -> None:
        self.scratch, self.bin, self.peer = scratch, bin_dir, peer
        print("| Job | Messages | amq | Reference | Ratio | Target | Maildir |" + " Peer |" * bool(peer))
        print("|---" * (7 + bool(peer)) + "|")

    def row(self, job: str, size: int, *cells: str, maildir: str = "", peer: str = "") -> None:
        print(
            f"| {job} | {f'{size:,}' if size else ''} | {' | '.join((*cells, maildir, *[peer] * bool(self.peer)))} |",
            flush=True,
        )

    def compare(
        self, job: str, size: int, times: dict[str, float], ours: str, reference: str, target: float = 0
    ) -> None:
        ratio = times[ours] / times[reference]
        verdict = f"{target}{' **missed**' * (ratio > target)}" if target else ""
        maildir = duration(times["maildir"]) if "maildir" in times else ""
        other = times.get(f"peer {ours}")
        peer = f"{duration(other)}; amq has {other / times[ours]:.2g} times its speed" if other else ""
        cells = (duration(times[ours]), f"{reference}: {duration(times[reference])}", f"{ratio:.2f}", verdict)
        self.row(job, size, *cells, maildir=maildir, peer=peer)

    def queue(self, name: str, count: int = 0, box: str = "new") -> Path:
        root = self.scratch / name / ".agent-mail"
        corpus.fill(root, count, box)
        (root.parent / ".amqrc").write_text('{"root": ".agent-mail"}')
        (root.parent / ".amqrc").chmod(0o644)
        os.sync()
        return root

    def amq(self, root: Path, *words: str, program: str | None = None) -> float:
        return harness.run([program or self.bin / "amq", *words], root.parent)

    def both(self, name: str, job: Callable[[str | None], float]) -> dict[str, Job]:
        """A job for amq, and the same for the peer if there is one."""
        return {name: lambda: job(None)} | ({f"peer {name}": lambda: job(self.peer)} if self.peer else {})

    def floor(self, *words: str | Path) -> float:
        return harness.run([self.bin / "python", FLOORS, *words], self.scratch)

    def loop(self, job: str, path: Path, count: int) -> float:
        argv = [self.bin / "python", FLOORS, job, path, str(count)]
        return float(subprocess.check_output(argv, env=harness.environment(self.scratch), cwd=self.scratch))

    def startup(self, rounds: int) -> None:
        root, other = self.queue("startup"), self.queue("peer")

        def on_leased(*words: str) -> float:
            self.amq(root, *SEND)
            self.amq(root, "recv", "--me", "bob", "--lease", "1h")
            [name] = os.listdir(root / "agents/bob/inbox/held/leased")
            return self.amq(root, *words, name.partition(".md")[0], "--me", "bob")

        jobs: dict[str, Job] = {"python -c pass": lambda: harness.run([self.bin / "python", "-c", "pass"], root.parent)}
        jobs |= self.both("`send`", lambda program: self.amq(other if program else root, *SEND, program=program))
        jobs["`recv`, one message"] = lambda: self.amq(root, "recv", "--me", "bob")
        jobs["`reply`, which acks"] = lambda: on_leased("reply", "--body", "Done", "--id")
        jobs["`ack`"] = lambda: on_leased("ack")
        slower = list(jobs)
        jobs["`recv`, no mail"] = lambda: self.amq(root, "recv", "--me", "bob")
        (event := self.scratch / "event").write_text('{"hook_event_name": "PostToolUse", "session_id": "s"}')
        jobs["`hook`"] = lambda: harness.run([self.bin / "amq", "hook", "claude", "--me", "bob"], root.parent, event)
        jobs |= self.both("`env`", lambda program: self.amq(root, "env", "--json", program=program))
        route = ("route", "explain", "--me", "alice", "--to", "bob", "--json")
        jobs |= self.both("`route explain`", lambda program: self.amq(root, *route, program=program))
        times = harness.medians(jobs, rounds)
        for name in (name for name in jobs if name.startswith("`")):
            self.compare(name, 0, times, name, "python -c pass", 1.8 if name in slower else 1.6)
        event.write_text('{"hook_event_name": "Stop", "session_id": "s"}')
        times = harness.medians({name: jobs[name] for name in ("python -c pass", "`hook`")}, rounds)
        self.compare("`hook` at the end of a turn", 300, times, "`hook`", "python -c pass")

    def audited_hook(self) -> None:
        root = self.queue("audited")
        self.amq(root, "audit", "init")
        call = {"tool_name": "Read", "tool_input": {"file_path": "a.py"}, "tool_response": {"text": "line\n" * 2000}}
        (event := self.scratch / "call").write_text(
            json.dumps(call | {"hook_event_name": "PostToolUse", "session_id": "s"})
        )
        hook = [self.bin / "amq", "hook", "claude", "--me", "bob"]
        jobs: dict[str, Job] = {"audit": lambda: harness.run([*hook, "--audit"], root.parent, event)}
        jobs["`hook`"] = lambda: harness.run(hook, root.parent, event)
        self.compare("`hook --audit`", 0, harness.medians(jobs, 100), *jobs, 1.3)
        assert len((root / "extensions/audit/pending/new").read_bytes().split(b'"frame"')) == 102

    def crowds(self) -> None:
        for job, times in crowds.times(self.scratch, self.bin / "amq").items():
            self.compare(job, 0, times, *times)

    def peek(self) -> None:
        for job, times in peeking.times(self.scratch, self.bin / "amq").items():
            self.compare(job, 0, times, "`peek`", "`status`", 2)

    def worktrees(self) -> None:
        times = large_repository.times(self.scratch, self.bin / "amq")
        for reference in ("Git, in turn", "Git, on all cores"):
            self.compare("`peek` of six large worktrees", 0, times, "`peek`", reference, 1.5)
        for job in ("`status`", "`brief`"):
            self.compare(f"{job} beside them", 0, times, job, "one `git status`")

    def requests(self) -> None:
        for job, times in requests_at_scale.times(self.scratch, self.bin / "amq"):
            self.compare(f"{job}, CPU time", requests_at_scale.SIZES[1], times, "amq", "a tenth as many", 12)

    def send_loop(self) -> None:
        roots = {name: self.queue(f"loop-{name}") for name in ("amq", "floor")}
        jobs: dict[str, Job] = {
            "amq": lambda: self.loop("send_amq", roots["amq"], 1000),
            "bare loop": lambda: self.loop("send_floor", roots["floor"], 1000),
            "maildir": lambda: self.loop("send_maildir", self.scratch / "loop-maildir", 1000),
        }
        self.compare("`Mailbox.send` in a loop", 1000, harness.medians(jobs, 9), "amq", "bare loop", 1.3)

    def worker(self, count: int) -> None:
        root, other = self.queue("worker"), self.queue("worker-reference")

        def serve() -> float:
            start_up = self.amq(root, *WORKER)
            self.loop("send_amq", root, count)
            return self.amq(root, *WORKER) - start_up

        jobs: dict[str, Job] = {"worker": serve, "cat": lambda: self.loop("cat_floor", other, count)}
        jobs["send"] = lambda: self.loop("send_amq", other, count)
        times = {name: seconds / count for name, seconds in harness.medians(jobs, 7).items()}
        assert len(os.listdir(root / "agents/alice/inbox/new")) == 8 * count
        times |= {"`cat` and a `send`": times["cat"] + times["send"], "less a send": times["worker"] - times["send"]}
        self.compare("`worker -- cat`, for each job", count, times, "worker", "`cat` and a `send`", 1.5)
        self.compare("the same, less a `send`", count, times, "less a send", "cat", 1.5)

    def waiting(self) -> None:
        root, ours = self.queue("waiting"), self.bin / "amq"
        measures: dict[str, Callable[[str | Path], float]] = {
            "delivery to a waiting reader": lambda program: latency.delivery(
                program, root, ["recv", "--wait"] if program == ours else ["monitor", "--include-body"], 21
            ),
            "receipt to a waiting sender": lambda program: latency.receipt(program, root, 21),
        }
        for name, measure in measures.items():
            seconds, peer = measure(ours), duration(measure(self.peer)) if self.peer else ""
            self.row(name, 0, duration(seconds), "", "", "5 ms" + " **missed**" * (seconds >= 0.005), peer=peer)
        for calls in (1, 1000):
            seconds = asyncio.run(latency.async_delivery(self.queue(f"async-{calls}"), calls, 101))
            name = f"delivery to `AsyncMailbox.recv`, {calls:,} waiting"
            self.row(name, 0, duration(seconds), "", "", "5 ms" + " **missed**" * (seconds >= 0.005))
        seconds = latency.death(ours, self.queue("death"), 9)
        self.row(
            "`ask --fail-fast` learns of a kill, at worst",
            0,
            duration(seconds),
            "",
            "",
            "2 s" + " **missed**" * (seconds >= 2),
        )
        for waiter in (["recv", "--wait"], ["receipts", "wait", "--msg-id", "none"]):
            share = latency.idle_cpu(ours, root, waiter)
            self.row(
                f"CPU of an idle `{' '.join(waiter[:2])}`",
                0,
                f"{share:.2%}",
                "",
                "",
                "0.5%" + " **missed**" * (share >= 0.005),
            )

    def ledger(self) -> None:
        root = self.queue("ledger")
        corpus.decisions(directory := root / "extensions/ledger/decisions", 10_000, 50)
        jobs: dict[str, Job] = {
            "amq": lambda: self.amq(root, "decisions", "--about", "src/area7", "--json"),
            "bare read and parse": lambda: self.floor("decisions_floor", directory),
        }
        self.compare("`decisions --about`, 50 writers", 10_000, harness.medians(jobs, 15), *jobs, 3)

    def audit(self, size: int) -> None:
        """Each message gives two receipts: sent and delivered."""
        root = self.queue("audit", size // 2)
        self.amq(root, "audit", "init")
        first = self.amq(root, "audit", "seal")
        self.amq(root, *SEND)
        times = {"next": self.amq(root, "audit", "seal"), "the first `seal`": first}
        self.compare("`audit seal` of one more message", size, times, *times)
        [file] = root.glob("extensions/audit/chains/*/receipts.jsonl")
        key, tenth = file.with_name("genesis.pub.pem"), root.parent / "tenth.jsonl"
        with open(file, "rb") as lines:
            tenth.write_bytes(b"".join(itertools.islice(lines, size // 10)))
        verify = [self.bin / "amq", "audit", "verify", "--public-key", key, "--file"]
        small, start = harness.peak_memory([*verify, tenth], root.parent), time.perf_counter()
        large = harness.peak_memory([*verify, file], root.parent)
        times = {"amq": time.perf_counter() - start, "bare loop": self.floor("verify_floor", file, key)}
        self.compare("`audit verify`, one run", size, times, *times, 2)
        self.row(
            "memory of `audit verify`",
            size,
            f"{large:.0f} MB",
            f"a tenth as many: {small:.0f} MB",
            f"{large / small:.2f}",
            "",
        )

    def reading(self, root: Path, size: int, rounds: int) -> None:
        agent, maildir = root / "agents/bob", root.parent / "maildir"
        corpus.as_maildir(root, maildir)
        jobs = self.both("list", lambda program: self.amq(root, "list", "--me", "bob", "--json", program=program))
        jobs |= {
            "bare loop": lambda: self.floor("list_floor", agent),
            "maildir": lambda: self.floor("list_maildir", maildir),
        }
        times = harness.medians(jobs, rounds)
        self.compare("`list --json`", size, times, "list", "bare loop", 1.3 * (size == 10_000))
        thread = ("thread", "--id", corpus.THREAD, "--json")
        first = {"thread": self.amq(root, *thread), "search": self.amq(root, "search", corpus.NEEDLE)}
        jobs = {"`list`": jobs["list"]} | self.both("thread", lambda program: self.amq(root, *thread, program=program))
        jobs["search"] = lambda: self.amq(root, "search", corpus.NEEDLE, "--json")
        jobs["common"] = lambda: self.amq(root, "search", corpus.COMMON, "--json")
        jobs["grep -rlF"] = lambda: harness.run(["grep", "-rlF", corpus.NEEDLE, agent / "inbox"], root.parent)
        jobs["threads"] = lambda: self.amq(root, "threads", "--json")
        times = harness.medians(jobs, rounds)
        large = size == 100_000
        self.compare("`thread`, warm", size, times, "thread", "`list`", 0.2 * large)
        self.compare("`threads`, warm", size, times, "threads", "`list`")
        self.compare("`search`, warm, a rare word", size, times, "search", "grep -rlF", 0.25 * large)
        self.compare("`search`, warm, a common word", size, times, "common", "grep -rlF", 0.25 * large)

        def after_mail() -> float:
            self.amq(root, *SEND)
            return jobs["search"]()

        times = harness.medians({"search": after_mail, "grep -rlF": jobs["grep -rlF"]}, rounds)
        self.compare("`search` just after a `send`", size, times, "search", "grep -rlF")
        self.compare(
            "first `thread` and `search`, no cache", size, times | {"first": sum(first.values())}, "first", "grep -rlF"
        )

    def draining(self, root: Path, size: int, rounds: int) -> None:
        drain = ["drain", "--me", "bob", "--limit", "0", "--json"]

        def undone(seconds: float) -> float:
            corpus.unread_again(root)
            return seconds

        jobs = self.both("drain", lambda program: undone(self.amq(root, *drain, program=program)))
        jobs["bare loop"] = lambda: undone(self.floor("drain_floor", root / "agents/bob"))
        self.compare("`drain`", size, harness.medians(jobs, rounds), "drain", "bare loop", 1.5 * (size == 10_000))
        for flags in ([], ["--include-body"]) if size >= 100_000 else ():
            megabytes = undone(harness.peak_memory([self.bin / "amq", *drain, *flags], root.parent))
            name = f"memory of `{' '.join(['drain', *flags])}`"
            self.row(name, size, f"{megabytes:.0f} MB", "", "", "80 MB" + " **missed**" * (megabytes >= 80))

    def one_by_one(self, many: Path, few: Path, size: int, rounds: int) -> None:
        def take(root: Path, count: int) -> float:
            seconds = self.loop("take_amq", root, count)
            corpus.unread_again(root)
            return seconds

        jobs: dict[str, Job] = {"take": lambda: take(many, size), "a tenth as many": lambda: take(few, size // 10)}
        self.compare("`recv` and `ack`, one by one", size, harness.medians(jobs, rounds), "take", "a tenth as many", 12)

    def beside_history(self, size: int) -> None:
        roots = {"full": self.queue(f"history-{size}", size, "cur"), "empty mailbox": self.queue(f"fresh-{size}")}
        jobs: dict[str, Job] = {}
        for name, root in roots.items():
            jobs[f"send {name}"] = lambda root=root: self.amq(root, *SEND)
            jobs[f"recv {name}"] = lambda root=root: self.amq(root, "recv", "--me", "bob")
        times = harness.medians(jobs, 60)
        for job in ("send", "recv"):
            pair = {name: times[f"{job} {name}"] for name in roots}
            self.compare(f"`{job}` beside read mail", size, pair, "full", "empty mailbox", 1.1 * (size == 100_000))


def main() -> None:
    parts = ("startup", "send", "worker", "waiting", "crowds", "requests", "ledger", "audit")
    parts += ("reading", "draining", "history", "year", "idle", "worker-memory", "peek", "worktrees", "overhead")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", metavar="PATH", help="another amq program, such as Go AMQ; or hcom, for its table")
    parser.add_argument("--source", type=Path, default=harness.PROJECT, help="time the amq of this checkout instead")
    parser.add_argument("--sizes", type=int, nargs="+", default=[1000, 10_000, 100_000])
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    options = parser.parse_args()
    if options.peer not in (None, "hcom") and not shutil.which(options.peer):
        parser.error("--peer is not a program")
    with tempfile.TemporaryDirectory() as directory:
        scratch = Path(directory)
        print(f"{harness.machine()}\n", flush=True)
        if options.peer == "hcom":
            bin_dir = harness.install(scratch, f"hcom=={hcom.VERSION}")
            isolated = harness.PROJECT / "tests/real_hosts/isolated"
            sys.exit(subprocess.call([isolated, sys.executable, hcom.__file__, bin_dir, scratch]))
        bin_dir = harness.install(scratch, source=options.source.resolve())
        bench = Bench(scratch, bin_dir, options.peer and os.path.abspath(shutil.which(options.peer)))
        for part, job in (
            ("startup", lambda: bench.startup(100)),
            ("startup", bench.audited_hook),
            ("send", bench.send_loop),
            ("worker", lambda: bench.worker(1000)),
            ("waiting", bench.waiting),
            ("crowds", bench.crowds),
            ("requests", bench.requests),
            ("peek", bench.peek),
            ("worktrees", bench.worktrees),
            ("ledger", bench.ledger),
            ("audit", lambda: bench.audit(max(options.sizes))),
        ):
            if part in options.only:
                job()
        roots: dict[int, Path] = {}
        for size in options.sizes:
            rounds = 9 if size <= 10_000 else 3
            if {"reading", "draining"} & {*options.only}:
                root = bench.queue(f"size-{size}", size)
                time.sleep(2)  # The index checks a file again until it is this old.
            if "reading" in options.only:
                bench.reading(root, size, rounds)
            if "draining" in options.only:
                bench.draining(root, size, rounds if size <= 10_000 else 1)
                roots[size] = root
                if size <= 10_000 and size // 10 in roots:
                    bench.one_by_one(root, roots[size // 10], size, 5)
            if "history" in options.only:
                bench.beside_history(size)
        if "overhead" in options.only:
            print()
            overhead.run(scratch, bin_dir / "amq")
        if "year" in options.only:
            print()
            ageing.run(scratch, bin_dir / "amq")
        if "idle" in options.only:
            print()
            idle.run(scratch)
        if "worker-memory" in options.only:
            print()
            worker_memory.run(scratch)


if __name__ == "__main__":
    main()
