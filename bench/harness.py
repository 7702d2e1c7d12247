"""What the benchmarks share: a clean install, a scratch queue, and interleaved timing."""

from __future__ import annotations

import os
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

PROJECT = Path(__file__).resolve().parent.parent
Job = Callable[[], float]


def install(scratch: Path, *others: str, source: Path = PROJECT) -> Path:
    """Install amq as a user would, with no editable hook and no test tools. Returns the `bin` directory."""
    venv = scratch / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", str(venv / "bin/python")]
    subprocess.run([*pip, "install", "-qq", f"{source}[audit,mcp,web]", *others], check=True)
    return venv / "bin"


def environment(home: Path) -> dict[str, str]:
    return {"HOME": str(home), "PATH": os.defpath, "LANG": "C.UTF-8"}


def run(argv: Sequence[str | Path], cwd: Path, stdin: Path | str = os.devnull, status: int = 0) -> float:
    """Seconds that a whole process takes. Another exit status stops the benchmark."""
    with open(stdin, "rb") as source:
        start = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
        done = subprocess.run(argv, cwd=cwd, env=environment(cwd.parent), stdin=source, **quiet)
        seconds = time.perf_counter() - start
    assert done.returncode == status, (argv, done.stderr)
    return seconds


def duration(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 1 else f"{seconds * 1000:.3g} ms"


def medians(jobs: dict[str, Job], rounds: int) -> dict[str, float]:
    """Each job in turn, round after round, so that the machine's moods hit all alike. One round warms up."""
    samples = [{name: job() for name, job in jobs.items()} for _ in range(rounds + 1)][1:]
    return {name: statistics.median(sample[name] for sample in samples) for name in jobs}


def machine() -> str:
    return f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}"


def peak_memory(argv: Sequence[str | Path], cwd: Path) -> float:
    """Megabytes of resident memory. A fresh, small parent measures it, since a child inherits its parent's peak."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    peak = int(subprocess.check_output([sys.executable, "-c", script, *argv], cwd=cwd, env=environment(cwd.parent)))
    return peak * (1 if sys.platform == "darwin" else 1024) / 1e6
