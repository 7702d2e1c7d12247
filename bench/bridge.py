"""The bridge against local sends, on loopback: throughput, added delay, and cost with 2, 20 and 1,000 links."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import tempfile
import threading
import time
from contextlib import ExitStack
from pathlib import Path

from harness import machine, medians
from nacl.signing import SigningKey
from network import AMQ, NATS, Network, isolate, wait_for

import amq
from amq import layer
from amq.layers.bridge import keys, settings

BODY = "x" * 1000


def hub(stack: ExitStack, scratch: Path, links: int) -> Network:
    """Project p0, linked with `links` others."""
    (scratch := scratch / str(links)).mkdir()
    network = stack.enter_context(Network(scratch, links + 1, 1))
    network.start_projects([(0, other) for other in range(1, links + 1)])
    return network


def mailbox(network: Network, project: int, me: str = "bot") -> amq.Mailbox:
    return amq.Mailbox(me, network.projects[project] / ".agent-mail")


def clear(network: Network) -> None:
    """Read everything, and let the receipts come home."""
    for project in network.projects:
        for me in (
            ("bot", "user") if os.listdir(project / ".agent-mail/agents/bot/inbox/new") or project.name == "p0" else ()
        ):
            subprocess.run(
                [AMQ, "drain", "--me", me, "--limit", "0"], cwd=project, stdout=subprocess.DEVNULL, check=True
            )
    used = -1.0
    while abs(used - (used := network.bridges[0].processor_time())) > 0.05:
        time.sleep(0.5)


def burst(network: Network, messages: int, targets: int) -> tuple[float, float]:
    """Seconds until all are confirmed, and the processor time of the sender's bridge. No targets means local."""
    clear(network)
    sender, to = mailbox(network, 0), [f"bot@p{n + 1}" for n in range(targets)] or ["user"]
    waiting = [network.stand_in(0, n + 1) / "agents/bot/inbox/new" for n in range(targets)]
    started, used = time.perf_counter(), network.bridges[0].processor_time()
    for number in range(messages):
        sender.send(to[number % len(to)], BODY)
    assert wait_for(lambda: not any(map(os.listdir, waiting)), 600, 0.005)
    return time.perf_counter() - started, network.bridges[0].processor_time() - used


def delay(network: Network, to: str, reader: amq.Mailbox) -> float:
    """From the call of `send` until a waiting reader has the message."""
    arrived = []
    waiter = threading.Thread(target=lambda: arrived.append((reader.recv(timeout=30), time.perf_counter())))
    waiter.start()
    time.sleep(0.05)
    started = time.perf_counter()
    mailbox(network, 0).send(to, BODY)
    waiter.join()
    reader.ack(arrived[0][0].id)
    return arrived[0][1] - started


def attachment(network: Network, megabytes: int) -> str:
    with (file := network.projects[0] / "attachment").open("wb") as out:
        for _ in range(megabytes):
            out.write(os.urandom(10**6))
    mailbox(network, 0).send("bot@p1", "attached", attach=[file])
    started = time.perf_counter()
    assert wait_for(lambda: not os.listdir(network.stand_in(0, 1) / "agents/bot/inbox/new"), 900)
    seconds = time.perf_counter() - started
    peak = max(bridge.peak_megabytes() for bridge in network.bridges[:2])
    return f"{megabytes:,} MB attachment: {seconds:.1f} s; the larger bridge's peak memory is {peak:.0f} MB"


def idle(network: Network) -> str:
    clear(network)
    daemons = {"the bridge": network.bridges[0], "the server": network.servers[0]}
    used = {name: daemon.processor_time() for name, daemon in daemons.items()}
    time.sleep(30)
    return "; ".join(
        f"{name} {(daemon.processor_time() - used[name]) / 30:.2%} of a core, peak {daemon.peak_megabytes():.0f} MB"
        for name, daemon in daemons.items()
    )


def link_absent_hosts(network: Network, count: int) -> None:
    """Each gets its stand-in and its stream, but has no bridge."""
    network.bridges[0].kill()
    queue = layer.Queue(network.projects[0] / ".agent-mail")
    for number in range(count):
        settings.link(queue, keys.code(f"away{number}", bytes(SigningKey.generate().verify_key)))
    network.bridges[0].start()
    assert wait_for(lambda: len(list(network.store(0).glob("jetstream/*/streams/AMQ_*"))) > count + 2, 120, 1)
    time.sleep(30)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    count = options.messages
    print(machine(), subprocess.check_output([NATS, "--version"], text=True).strip(), sep="; ")
    with tempfile.TemporaryDirectory() as directory, ExitStack() as stack:
        isolate(scratch := Path(directory).resolve())
        few = hub(stack, scratch, 2)
        took = medians(
            {"local": lambda: burst(few, count, 0)[0], "far": lambda: burst(few, count, 1)[0]}, options.rounds
        )
        print(f"Throughput: {count / took['local']:,.0f} a second locally, {count / took['far']:,.0f} across", end="; ")
        print(f"ratio {took['local'] / took['far']:.2f} (target: 0.5 or more)")
        print(f"Ten times as many: {10 * count / burst(few, 10 * count, 1)[0]:,.0f} a second across")

        clear(few)
        here, there = mailbox(few, 0, "user"), mailbox(few, 1)
        took = medians({"local": lambda: delay(few, "user", here), "far": lambda: delay(few, "bot@p1", there)}, 100)
        print(f"Median delay: {took['local'] * 1e3:.1f} ms locally, {took['far'] * 1e3:.1f} ms across", end="; ")
        print(f"added {(took['far'] - took['local']) * 1e3:.1f} ms (target: under 50)")

        many = hub(stack, scratch, 20)
        cases = {"2 links, mail to 2": (few, 2), "20 links, mail to 2": (many, 2), "20 links, mail to 20": (many, 20)}
        rounds = [{name: burst(net, count, n) for name, (net, n) in cases.items()} for _ in range(options.rounds)]
        costs = {name: [statistics.median(r[name][i] for r in rounds) / count * 1e6 for i in (0, 1)] for name in cases}
        base = costs["2 links, mail to 2"]
        for name, (wall, used) in costs.items():
            print(f"{name}: {wall:.0f} µs a message ({wall / base[0]:.2f})", end="; ")
            print(f"processor time of the sender's bridge {used:.0f} µs ({used / base[1]:.2f})")
        print(f"Idle with 20 links: {idle(many)}")
        for megabytes in (100, 1000):
            print(attachment(many, megabytes))

        link_absent_hosts(few, 998)
        print(f"Idle with 1,000 links, of which 998 are away: {idle(few)}")
        took = medians(
            {"20": lambda: burst(many, count, 2)[0], "1000": lambda: burst(few, count, 2)[0]}, options.rounds
        )
        print(f"1,000 links, mail to 2: {took['1000'] / took['20']:.2f} times the cost with 20 links")


if __name__ == "__main__":
    main()
