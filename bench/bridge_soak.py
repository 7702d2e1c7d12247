"""Three hosts exchange mail while bridges and servers are killed and links are cut. Counts what is lost or repeated."""

from __future__ import annotations

import argparse
import collections
import hashlib
import itertools
import random
import shutil
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from network import Network, isolate, wait_for

import amq
from amq.layer import header_of

HOSTS = range(3)


class Soak:
    def __init__(self, network: Network, options: argparse.Namespace) -> None:
        self.network, self.options = network, options
        self.boxes = [amq.Mailbox("bot", project / ".agent-mail") for project in network.projects]
        self.sent: dict[str, tuple[int, int, str]] = {}  # By id: from, to, digest.
        self.received: list[tuple[str, int, str]] = []
        self.faults: collections.Counter[str] = collections.Counter()
        self.over = threading.Event()

    def send(self) -> None:
        """One message in a hundred has an attachment, and one is too large for an envelope."""
        chance, started, total = random.Random(self.options.seed), time.monotonic(), self.options.messages
        attachment = self.network.projects[0] / "attachment"
        for number in range(total):
            time.sleep(max(0, started + number / total * self.options.seconds - time.monotonic()))
            source, target = chance.sample(HOSTS, 2)
            body = chance.randbytes(200_000 if number % 100 == 50 else 200).hex() + "\n"
            attachment.write_bytes(extra := chance.randbytes(300_000 if number % 100 == 0 else 0))
            sent = self.boxes[source].send(f"bot@p{target}", body, attach=[attachment] if extra else [])
            self.sent[sent.id] = source, target, hashlib.sha256(body.encode() + extra).hexdigest()

    def receive(self, host: int) -> None:
        """By hand, because amq's own readers would pass over a second copy of what they have read."""
        root = self.network.projects[host] / ".agent-mail"
        while not self.over.wait(0.02):
            for path in list((root / "agents/bot/inbox/new").iterdir()):
                data = path.rename(root / "agents/bot/inbox/cur" / path.name).read_bytes()
                files = (root / "meta/attachments" / file["sha256"] for file in header_of(data).get("attachments", ()))
                content = data.partition(b"\n---\n")[2] + b"".join(file.read_bytes() for file in files)
                self.received.append((path.stem, host, hashlib.sha256(content).hexdigest()))

    def wipe(self) -> None:
        """At the worst time: the store holds mail that was never fetched, and confirmations of mail that was read."""
        (bridge, other, _), server = self.network.bridges, self.network.servers[0]
        other.kill()
        time.sleep(1.5)
        bridge.kill()
        other.start()
        time.sleep(2.5)
        server.kill()
        shutil.rmtree(self.network.store(0))
        server.start()
        bridge.start()
        self.faults["stores wiped"] += 1

    def disturb(self) -> None:
        network, chance = self.network, random.Random(self.options.seed)
        for fault in itertools.cycle(("bridges killed", "servers killed", "bridges killed", "links cut")):
            time.sleep(chance.uniform(0.5, 3))
            if died := [daemon for daemon in network.bridges if daemon.has_died()]:
                sys.exit(f"A bridge ended by itself:\n{died[0].log.read_text()[-3000:]}")
            if self.options.wipe and len(self.sent) > self.options.messages / 2 and not self.faults["stores wiped"]:
                self.wipe()
            if len(self.sent) == self.options.messages:
                return
            self.faults[fault] += 1
            if fault == "links cut":
                network.cut(machine := chance.choice(HOSTS))
                time.sleep(chance.uniform(1, self.options.seconds / 8))
                network.cut(machine, mended=True)
            else:
                (victim := chance.choice(network.bridges if "bridges" in fault else network.servers)).kill()
                time.sleep(chance.uniform(0, 1))
                victim.start()

    def run(self) -> bool:
        unsettled: set[str] = set()

        def settled() -> bool:
            """Each sender has its receipts, and has let go of its mail."""
            for server in self.network.servers:
                if server.has_died():
                    self.faults["servers that crashed"] += 1
                    server.kill()
                    server.start()
            unsettled.difference_update(
                [id for id in unsettled if self.boxes[self.sent[id][0]].status(id) == {"bot": "done"}]
            )
            return not unsettled

        with ThreadPoolExecutor(4) as pool:
            jobs = [pool.submit(self.send), *(pool.submit(self.receive, host) for host in HOSTS)]
            try:
                self.disturb()
                calm = time.monotonic()
                unsettled.update(self.sent)
                wait_for(settled, 300, 1)
                calm = time.monotonic() - calm
                time.sleep(2)  # For stragglers.
            finally:
                self.over.set()
            for job in jobs:
                job.result()
        expected = {(id, target, digest) for id, (_, target, digest) in self.sent.items()}
        counts = {
            "lost": len(expected.difference(self.received)),
            "delivered twice": len(self.received) - len(set(self.received)),
            "altered or misdelivered": len(set(self.received) - expected),
            "without a receipt": len(unsettled),
        }
        print(f"{len(self.sent):,} messages; " + ", ".join(f"{n} {what}" for what, n in self.faults.items() if n))
        print(", ".join(f"{n} {what}" for what, n in counts.items()) + f"; settled {calm:.0f} s after the last fault")
        return not any(counts.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--messages", type=int, default=10_000)
    parser.add_argument("--seconds", type=float, default=160, help="over which they are sent")
    parser.add_argument("--servers", type=int, default=3, choices=(1, 3))
    parser.add_argument("--wipe", action="store_true", help="delete one server's whole store midway")
    parser.add_argument("--loopback", action="store_true", help="use no network namespaces, and so no root")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as directory:
        isolate(scratch := Path(directory).resolve())
        with Network(scratch, len(HOSTS), options.servers, namespaces=not options.loopback) as network:
            network.start_projects(list(itertools.combinations(HOSTS, 2)))
            if not Soak(network, options).run():
                for daemon in (*network.bridges, *network.servers):
                    print(f"--- {daemon.log}", *daemon.log.read_text().splitlines()[-25:], sep="\n")
                sys.exit(1)


if __name__ == "__main__":
    main()
