"""Whole-process time of the everyday commands, against `python -c pass` in the same environment."""

from __future__ import annotations

import argparse
import tempfile
from pathlib import Path

import harness


def measure(bin_dir: Path, scratch: Path, rounds: int) -> list[tuple[str, float, float, float]]:
    """For each command: its name, its seconds, bare Python's seconds, and the target ratio."""
    project = scratch / "startup"
    project.mkdir()
    (project / ".amqrc").write_text('{"root": ".agent-mail"}')
    (project / ".amqrc").chmod(0o644)

    def amq(*words: str) -> float:
        return harness.run([bin_dir / "amq", *words], project)

    amq("init", "--agents", "alice,bob")
    jobs = {
        "python": (0.0, lambda: harness.run([bin_dir / "python", "-c", "pass"], project)),
        "send": (1.8, lambda: amq("send", "--me", "alice", "--to", "bob", "--body", "Ready for review")),
        "recv, one message": (1.8, lambda: amq("recv", "--me", "bob")),
        "env --json": (1.6, lambda: amq("env", "--json")),
        "route explain --json": (1.6, lambda: amq("route", "explain", "--me", "alice", "--to", "bob", "--json")),
    }
    times = harness.medians({name: job for name, (_, job) in jobs.items()}, rounds)
    return [(name, times[name], times["python"], target) for name, (target, _) in jobs.items() if target]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as scratch:
        rows = measure(harness.install(Path(scratch)), Path(scratch), rounds)
    print(f"{harness.machine()}; medians of {rounds}; python -c pass takes {rows[0][2] * 1000:.1f} ms\n")
    print("| Command | ms | Ratio | Target |\n|---|---|---|---|")
    for name, seconds, floor, target in rows:
        verdict = "" if seconds / floor <= target else " (missed)"
        print(f"| `{name}` | {seconds * 1000:.1f} | {seconds / floor:.2f} | {target}{verdict} |")


if __name__ == "__main__":
    main()
