"""The time from `send` to the woken agent's first request, in the real hosts. Run it by `make bench-wake`.

The reference is the host's own part: the time from a person's Enter to that request.
"""

import sys
import time

import harness

sys.path.insert(0, str(harness.PROJECT / "tests/real_hosts"))
from rig import HOSTS, Rig, Window, wait_for

ROUNDS = 7
TARGET = 2.0


def first_request(rig: Rig, since: float) -> float:
    request = wait_for(lambda: next((r for r in rig.model.requests if r.at > since), None), "no request came")
    rig.settle(2.5)
    return float(request.at - since)


def by_mail(rig: Rig, host: str) -> float:
    start = time.monotonic()
    rig.mailbox().send(host, "wake up")
    return first_request(rig, start)


def by_hand(rig: Rig, window: Window) -> float:
    window.type("Say your name")
    time.sleep(0.5)
    start = time.monotonic()
    window.tmux("send-keys", "Enter")
    return first_request(rig, start)


def main() -> None:
    print(f"{harness.machine()}\n\n| Host | First wake | Median wake | Typed prompt | Ratio |\n|---|---|---|---|---|")
    for host in sys.argv[1:] or HOSTS:
        with Rig() as rig:
            rig.install(host)
            window = rig.open(f"amq start {host}", tmux=False)
            time.sleep(5)  # Idle, not still loading.
            first = by_mail(rig, host)
            jobs = {"mail": lambda: by_mail(rig, host), "hand": lambda: by_hand(rig, window)}  # noqa: B023
            mail, hand = harness.medians(jobs, ROUNDS).values()
        missed = " **missed**" if mail >= TARGET else ""
        print(f"| `{host}` | {first:.2f} s | {mail:.2f} s{missed} | {hand:.2f} s | {mail / hand:.1f} |", flush=True)


if __name__ == "__main__":
    main()
