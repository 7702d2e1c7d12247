"""A real NATS server on loopback, and projects that are bridged through it."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
from unittest import mock

import nats
from support import eventually, need

from amq import layer
from amq.layers.bridge import envelope, exchange, keys, service, settings
from amq.layers.bridge.access import Access

if "/usr/sbin" not in os.environ["PATH"].split(":"):
    os.environ["PATH"] += ":/usr/sbin"  # Where Debian puts nats-server.


class Nats:
    def __init__(self, path, config=""):
        need("nats-server")
        self.path, self.config, self.port, self._process = path, config, -1, None
        path.mkdir()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        (self.path / "nats.conf").write_text(self.config)
        where = ["-a", "127.0.0.1", "-p", str(self.port), "--ports_file_dir", self.path]
        store = [] if "jetstream" in self.config else ["-js", "-sd", self.path / "store"]
        command = ["nats-server", "-c", self.path / "nats.conf", *where, *store]
        self._process = subprocess.Popen(command, stderr=subprocess.DEVNULL)
        ports = self.path / f"nats-server_{self._process.pid}.ports"
        eventually(lambda: ports.exists() and ports.read_text().endswith("}"))
        self.port = int(json.loads(ports.read_text())["nats"][0].rpartition(":")[2])
        self.url = f"nats://127.0.0.1:{self.port}"
        socket.create_connection(("127.0.0.1", self.port)).close()

    def kill(self):
        self._process.kill()
        self._process.wait()

    def wipe(self):
        self.kill()
        shutil.rmtree(self.path / "store")
        self.start()

    def call(self, job):
        """What `job` does with JetStream, as the server's operator."""

        async def connected():
            client = await nats.connect(self.url)
            try:
                return await job(client.jetstream())
            finally:
                await client.close()

        return asyncio.run(connected())

    def stored(self, project, stream="AMQ_{}"):
        name = stream.format(of(project).address)
        return self.call(lambda js: js.stream_info(name)).state

    def envelopes(self, project):
        """What waits for a project."""

        async def read(js):
            state = (await js.stream_info(name := f"AMQ_{of(project).address}")).state
            numbers = range(state.first_seq, state.last_seq + 1) if state.messages else ()
            return [(await js.get_msg(name, number)).data for number in numbers]

        return self.call(read)

    def publish(self, project, *envelopes):
        async def publish(js):
            for data in envelopes:
                await js.publish(f"amq.{of(project).address}.x", data)

        self.call(publish)


def of(project):
    return settings.BridgeSettings.load(layer.Queue(project.root))


def set_up(project, url):
    return settings.init(layer.Queue(project.root), Access([url])).code


def link(one, other):
    """Both ways, and as if they had already heard of each other."""
    for here, there in ((one, other), (other, one)):
        settings.link(queue := layer.Queue(here.root), of(there).code)
        queue.stand_in(there.path.name).mirror(layer.Queue(there.root).census())


def stand_in(project, name):
    return project.root / "meta/remote" / name


def backlog(project, name):
    return sorted(path.stem for path in stand_in(project, name).rglob("inbox/new/*.md"))


def sealed(sender, receiver, body, *blobs, serial=1):
    """An envelope as a linked project with its own idea of a bridge would make it."""
    body = {"from": sender.path.name, "serial": serial} | body
    return envelope.seal(of(sender).key, keys.read_code(of(receiver).code)[1], body, blobs)


def running(project):
    """A bridge, once it has connected."""
    process = project.start("bridge run")
    assert b"connected to" in (line := process.stderr.readline()), line
    return process


def once(*projects):
    """Each in turn, with no wait for more mail. Returns what the last one reported."""
    with mock.patch.object(exchange, "_QUIET", 0.05):
        for project in projects:
            reports = []
            counts = service.run(layer.Queue(project.root), reports.append, once=True)
    return vars(counts) | {"reports": reports}
