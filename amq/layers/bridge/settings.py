"""A project's key, server and links.

They are kept in the user's config directory. The queue, which sandboxed agents can write, only says which file there is
its own. So an agent cannot read the key from the project, add a link, or send the password to another server.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import platformdirs
from nacl.signing import SigningKey

import amq
from amq import layer
from amq.layers.bridge import keys
from amq.layers.bridge.access import Access

LAYER = "bridge"
_OWNS = ("address", "record.sqlite*", "state.json", "flights.json", "spool/*")


def directory(queue: layer.Queue, *, create: bool = False) -> str:
    return queue.sibling("").extension_dir(LAYER, create=create)


def _address_of(queue: layer.Queue) -> str:
    """The address by which the queue names its settings, or "" if it has no bridge."""
    match = re.search(rb"[0-9a-f]{24}", layer.read_file(f"{directory(queue)}/address", 4096) or b"")
    return match[0].decode() if match else ""


def _path(address: str) -> str:
    return f"{platformdirs.user_config_dir('amq')}/bridge/{address}.json"


def _project_name(queue: layer.Queue) -> str:
    return queue.project or os.path.basename(queue.project_dir)


def _is_base_of(path: str, queue: layer.Queue) -> bool:
    """Not compared as text: letter case on macOS, or a second mount, gives one directory two spellings."""
    return os.path.isdir(path) and os.path.samefile(path, queue.base)


class BridgeSettings:
    def __init__(self, queue: layer.Queue, values: dict[str, Any]) -> None:
        self.queue, self._values = queue.sibling(""), values
        self.name: str = values["name"]
        self.key = SigningKey(bytes.fromhex(values["secret_key"]))
        self.public = bytes(self.key.verify_key)
        self.address = keys.address(self.public)
        self.code = keys.code(self.name, self.public)
        self.path = _path(self.address)
        self.access = Access(**values["access"])
        self.replicas = int(values["replicas"])
        self.links = {name: bytes.fromhex(key) for name, key in values["links"].items()}
        self.owner = str(values.get("queue"))  # The base root of the queue that these were made for.
        self._text = b""  # The file as it was read.

    @classmethod
    def _read(cls, queue: layer.Queue, address: str) -> BridgeSettings:
        path = _path(address)
        data = layer.read_file(path, 16 << 20)
        if not data:
            step = "run this as the user who set it up, or start afresh with `amq bridge init --new-key --server URL`"
            raise amq.AmqError(f"this queue's bridge key, {path}, is missing; {step}", "key_unavailable")
        if os.lstat(path).st_mode & 0o077:
            raise amq.AmqError(f"others can read the bridge key {path}; `chmod 600` it", "key_permissions")
        try:
            loaded = cls(queue, json.loads(data))
        except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
            step = "put it back, or start afresh with `amq bridge init --new-key --server URL`"
            raise amq.AmqError(f"{path} is damaged; {step}", "bad_config") from None
        loaded._text = data
        return loaded

    @classmethod
    def load(cls, queue: layer.Queue) -> BridgeSettings:
        if not (address := _address_of(queue)):
            raise amq.AmqError("this project has no bridge; run `amq bridge init --server URL`", "not_initialized")
        loaded = cls._read(queue, address)
        # A copy with the same key would take its share of the original's mail.
        if not _is_base_of(loaded.owner, queue):
            raise amq.AmqError(
                f"this queue was moved or copied from {loaded.owner}; run `amq bridge init`", "queue_moved"
            )
        name = _project_name(queue)
        if name != loaded.name:
            step = f'correct "project" in .amqrc, or run `amq bridge init` and link "{name}" anew on the other hosts'
            raise amq.AmqError(f'the bridge knows this project as "{loaded.name}"; {step}', "project_renamed")
        return loaded

    def is_current(self) -> bool:
        """Whether the file is unchanged since it was read."""
        return layer.read_file(self.path, 16 << 20) == self._text

    def _save(self) -> None:
        self._values["links"] = {name: key.hex() for name, key in sorted(self.links.items())}
        layer.write_file(self.path, json.dumps(self._values, indent=2).encode() + b"\n")


@contextmanager
def _editing(queue: layer.Queue) -> Iterator[BridgeSettings]:
    with layer.locked(os.path.dirname(BridgeSettings.load(queue).path), 10):
        yield BridgeSettings.load(queue)


def _is_copy(old: BridgeSettings) -> bool:
    """Whether this queue is a copy of one that still uses these settings."""
    try:
        return not _is_base_of(old.owner, old.queue) and _address_of(layer.Queue(old.owner)) == old.address
    except amq.AmqError:
        return False  # The original has gone, so the queue was moved.


def init(
    queue: layer.Queue, access: Access | None, replicas: int | None = None, *, new_key: bool = False
) -> BridgeSettings:
    """Make the key, or keep it and its links. Without `access` or `replicas`, they stay as they are."""
    name, address = _project_name(queue), _address_of(queue)
    queue.stand_in(name)  # Refuses a name that linked projects could not make a stand-in for.
    if replicas and replicas > 5:
        raise amq.UsageError("JetStream keeps at most 5 replicas; lower --replicas")
    old = None
    try:
        old = BridgeSettings._read(queue, address) if address else None
    except amq.AmqError:
        if not new_key:  # Which is the way out of settings that are missing or damaged.
            raise
    if old and old.name.casefold() == name.casefold():  # On a disk that ignores case, a folder can be typed either way.
        name = old.name
    access = access or (old.access if old else Access(()))
    if not access.servers:
        raise amq.UsageError("the bridge needs a server; pass --server nats://host:4222")
    access.options()  # Refuses URLs and files that cannot be used.
    is_copy = old is not None and _is_copy(old)
    if replicas is None:
        replicas = old.replicas if old else 0
    key = old.key if old and not (new_key or is_copy) else SigningKey.generate()
    values = {"version": 1, "name": name, "queue": os.path.realpath(queue.base), "access": access._asdict()}
    new = BridgeSettings(queue, values | {"replicas": replicas, "secret_key": bytes(key).hex(), "links": {}})
    new.links = old.links if old else {}
    new._save()
    new.queue.write_manifest(LAYER, "1.0.0", [f"extensions/{LAYER}/{pattern}" for pattern in _OWNS])
    layer.write_file(f"{directory(queue)}/address", f"{new.address}\n".encode())
    if old and old.path != new.path and not is_copy:
        try:
            layer.remove_file(old.path)
        except amq.AmqError as error:  # The new key is in use, so its link code must be shown.
            layer.warn(f"the old key is no longer used, but could not be deleted: {error}")
    return new


class NewLink(NamedTuple):
    name: str
    root: str  # Of its stand-in.
    known_there_as: str


class RemovedLink(NamedTuple):
    name: str
    root: str
    waiting: int  # Messages that stay in the stand-in.


def link(queue: layer.Queue, code: str) -> NewLink:
    name, key = keys.read_code(code)
    with _editing(queue) as ours:
        if key == ours.public:
            raise amq.UsageError("that is this project's own code; give the other project's, and this one there")
        if name.lower() == ours.name.lower():
            raise amq.AmqError(f'both projects are called "{name}"; set another "project" in one .amqrc')
        for known, known_key in ours.links.items():
            if (known.lower() == name.lower() or known_key == key) and (known, known_key) != (name, key):
                problem = "with another key" if known_key != key else "with this key"
                raise amq.AmqError(f'"{known}" is linked {problem}; to replace it, `amq bridge unlink {known}` first')
        stand_in = queue.stand_in(name)
        is_new = name not in ours.links
        try:
            stand_in.attach()
            stand_in.advise(
                to_connect="link both sides, then `amq bridge run` there and here",
                to_inspect="see `amq bridge status`",
                to_unlink=f"use `amq bridge unlink {name}`",
            )
            ours.links[name] = key
            ours._save()
        except amq.AmqError:
            if is_new and name not in BridgeSettings.load(queue).links:
                stand_in.detach()  # Or mail to it would be accepted, and never carried.
            raise
    return NewLink(name, stand_in.base, ours.name)


def unlink(queue: layer.Queue, name: str) -> RemovedLink:
    """Mail that waits stays in the stand-in, and leaves if a project of that name is linked again."""
    with _editing(queue) as ours:
        if not ours.links.pop(name, None):
            raise amq.NotFoundError(f'"{name}" is not linked; `amq bridge status` shows the links')
        stand_in = queue.stand_in(name)
        stand_in.detach()
        try:
            ours._save()
        except amq.AmqError as error:
            done = f'mail to "{name}" is refused now, but its own mail may still be let in'
            raise amq.AmqError(f"{done}: {error}; then run `amq bridge unlink {name}` again", error.code) from None
    waiting = 0
    try:
        for session, handle in stand_in.mailboxes():
            waiting += len(stand_in.waiting(session, handle))
    except amq.AmqError as error:
        layer.warn(f'"{name}" is unlinked, but not all the mail that waits for it could be counted: {error}')
    return RemovedLink(name, stand_in.base, waiting)
