"""Real NATS servers and bridges for the bridge's benchmark and soak: on loopback, or in network namespaces."""

from __future__ import annotations

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path

AMQ = str(Path(sys.executable).with_name("amq"))
NATS = shutil.which("nats-server", path=f"{os.environ['PATH']}:/usr/sbin") or "nats-server"


def wait_for(condition: Callable[[], object], seconds: float, pause: float = 0.02) -> bool:
    deadline = time.monotonic() + seconds
    while not condition():
        if time.monotonic() > deadline:
            return False
        time.sleep(pause)
    return True


class Daemon:
    """A program that can be killed and started again. Its output goes to a log."""

    def __init__(self, argv: Sequence[str], cwd: Path) -> None:
        self._argv, self._cwd, self.log = argv, cwd, cwd / "log"
        self.process: subprocess.Popen[bytes] | None = None

    def start(self) -> None:
        if not self.process:
            with self.log.open("ab") as log:
                self.process = subprocess.Popen(self._argv, cwd=self._cwd, stdout=log, stderr=log)

    def kill(self) -> None:
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None

    def has_died(self) -> bool:
        return bool(self.process and self.process.poll() is not None)

    def processor_time(self) -> float:
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def peak_megabytes(self) -> float:
        return int(Path(f"/proc/{self.process.pid}/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6

    def signal(self, number: int) -> None:
        if self.process:
            self.process.send_signal(number)


class Network(ExitStack):
    """Machines 0, 1, ... With `namespaces`, each has its own, on a switch in one more; that needs root."""

    def __init__(self, scratch: Path, machines: int, servers: int, namespaces: bool = False) -> None:
        super().__init__()
        self._scratch, self._machines, self._count = scratch, machines, servers
        self._prefix = f"amq{os.getpid()}" if namespaces else ""
        self.bridges: list[Daemon] = []
        self.projects: list[Path] = []

    def __enter__(self) -> Network:
        try:
            if self._prefix:
                self._wire()
            self._ports = [(self._address(n), self._address(n, 6222)) for n in range(self._count)]
            self.servers = [self._server(n) for n in range(self._count)]
        except BaseException:
            self.close()
            raise
        return self

    def _wire(self) -> None:
        def ip(namespace: str, line: str) -> None:
            subprocess.run(["ip", "-n", f"{self._prefix}-{namespace}", *line.split()], check=True)

        for name in ("switch", *map(str, range(self._machines))):
            subprocess.run(["ip", "netns", "add", f"{self._prefix}-{name}"], check=True)
            self.callback(subprocess.run, ["ip", "netns", "delete", f"{self._prefix}-{name}"])
        ip("switch", "link add switch up type bridge")
        for n in range(self._machines):
            ip("switch", f"link add port{n} up master switch type veth peer name eth0 netns {self._prefix}-{n}")
            for line in (f"address add 192.0.2.{n + 1}/24 dev eth0", "link set eth0 up", "link set lo up"):
                ip(str(n), line)

    def _address(self, machine: int, port: int = 4222) -> str:
        if self._prefix:
            return f"192.0.2.{machine + 1}:{port}"
        # Below the ephemeral range, so that no client takes the port while its server is down.
        while True:
            with socket.socket() as probe:
                try:
                    probe.bind(("127.0.0.1", port := 10000 + int.from_bytes(os.urandom(2)) % 20000))
                    return f"127.0.0.1:{port}"
                except OSError:
                    continue

    def _daemon(self, machine: int, argv: Sequence[str], cwd: Path) -> Daemon:
        inside = ["ip", "netns", "exec", f"{self._prefix}-{machine}"] if self._prefix else []
        daemon = Daemon([*inside, *argv], cwd)
        self.callback(daemon.kill)
        return daemon

    def store(self, server: int) -> Path:
        return self._scratch / f"server{server}/store"

    def _server(self, n: int) -> Daemon:
        (home := self.store(n).parent).mkdir()
        store = {"store_dir": str(self.store(n)), "max_file_store": 100 << 30}  # What 1,000 streams reserve, and more.
        config = {"server_name": f"n{n}", "listen": self._ports[n][0], "jetstream": store}
        if self._count > 1:
            routes = [f"nats://{route}" for _, route in self._ports]
            config["cluster"] = {"name": "amq", "listen": self._ports[n][1], "routes": routes}
        (home / "nats.conf").write_text(json.dumps(config, indent=2))
        (server := self._daemon(n, [NATS, "-c", "nats.conf"], home)).start()
        return server

    def cut(self, machine: int, mended: bool = False) -> None:
        """Pull a machine's cable. On loopback its server is frozen instead, which to the others looks the same."""
        if self._prefix:
            state = "up" if mended else "down"
            subprocess.run(["ip", "-n", f"{self._prefix}-switch", "link", "set", f"port{machine}", state], check=True)
        else:
            self.servers[machine % self._count].signal(signal.SIGCONT if mended else signal.SIGSTOP)

    def start_projects(self, pairs: Sequence[tuple[int, int]]) -> None:
        """Projects p0, p1, ... with the agent `bot`. Returns once each pair has heard of each other."""

        def amq(n: int, *words: str) -> str:
            return subprocess.check_output([AMQ, *words, "--json"], cwd=self.projects[n], text=True)

        codes = []
        for n in range(self._machines):
            self.projects.append(self._scratch / f"p{n}")
            self.projects[n].mkdir()
            subprocess.check_output([AMQ, "init", "--agents", "bot", "--root", self.projects[n] / ".agent-mail"])
            servers = ",".join(listen for listen, _ in self._ports)
            codes.append(json.loads(amq(n, "bridge", "init", "--server", servers))["code"])
            self.bridges.append(self._daemon(n, [AMQ, "bridge", "run"], self.projects[n]))
        both_ways = [*pairs, *(pair[::-1] for pair in pairs)]
        for one, other in both_ways:
            amq(one, "bridge", "link", codes[other])
        for bridge in self.bridges:
            bridge.start()
        if not wait_for(lambda: all((self.stand_in(*pair) / "agents/bot/receipts").is_dir() for pair in both_ways), 90):
            sys.exit(f"The bridges did not meet:\n{self.bridges[0].log.read_text()}")

    def stand_in(self, at: int, of: int) -> Path:
        return self.projects[at] / f".agent-mail/meta/remote/p{of}"


def isolate(scratch: Path) -> None:
    """Keys go into a throwaway HOME, and a SIGTERM still cleans up."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    for name in [name for name in os.environ if name.startswith(("AM_", "AMQ_", "XDG_"))]:
        del os.environ[name]
    os.environ["HOME"] = str(scratch / "home")
