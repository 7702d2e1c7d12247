"""A directory of chains: the layer's own, or a signer's. This module needs no SDK."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal, NamedTuple

import amq
from amq import layer

NAME = "audit"
_CHAIN_ID = re.compile(r"chain_[0-9a-f-]{36}")


@contextmanager
def available() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise amq.AmqError(f"{error.filename}: {error.strerror}; check it with `ls -ld`", "store_unavailable") from None
    except amq.AmqError as error:
        if error.code in ("io_error", "bad_mailbox"):
            error.code = "store_unavailable"
        raise


def stored_checkpoints(directory: str) -> list[str]:
    names = os.listdir(top) if os.path.isdir(top := f"{directory}/checkpoints") else []
    return [f"{top}/{name}" for name in sorted(names) if name.endswith(".json") and name[:-5].isdecimal()]


Mode = Literal["local", "signer", "socket"]


class Config(NamedTuple):
    """A store's `config.json`.

    A queue's own store (`local`) and a signer's (`signer`) hold chains. They name the current one, on whose behalf it
    is signed, and the folder of its key if that is elsewhere. A queue that sends its events to a signer (`socket`)
    names only the signer's socket and store.
    """

    mode: Mode
    principal: str = ""
    key_dir: str = ""
    chain_id: str = ""
    socket: str = ""
    store: str = ""


class Store:
    """A directory with a config, and the chains that have been written under it."""

    def __init__(self, directory: str) -> None:
        self.directory = directory

    @classmethod
    def of(cls, queue: layer.Queue) -> Store:
        return cls(queue.sibling("").extension_dir(NAME, create=False))

    def config(self) -> Config | None:
        with available():
            data = layer.read_file(path := f"{self.directory}/config.json", 1 << 20)
        if data is None:
            return None
        try:
            config = json.loads(data)
            needed = ("socket", "store") if config["mode"] == "socket" else ("chain_id", "principal")
            if config["version"] == 1 and all(isinstance(config[key], str) for key in needed):
                return Config(config["mode"], *(str(config.get(key) or "") for key in Config._fields[1:]))
        except (ValueError, LookupError, TypeError, RecursionError):
            pass  # Reported below, like a file with the wrong content.
        step = "correct it, or remove it and run `amq audit init`, which starts a new chain"
        raise amq.AmqError(f"{path} is damaged or of a later version; {step}", "store_unavailable")

    def required_config(self) -> Config:
        if config := self.config():
            return config
        raise amq.NotFoundError(
            f"there is no audit chain in {self.directory}; run `amq audit init`", "audit_not_initialized"
        )

    def save_config(self, config: Config) -> None:
        settings = {key: value for key, value in config._asdict().items() if value}
        data = json.dumps({"version": 1} | settings, indent=2).encode() + b"\n"
        layer.write_file(f"{self.directory}/config.json", data, 0o600)
        self.share(config, f"{self.directory}/config.json")

    @staticmethod
    def share(config: Config, *paths: str) -> None:
        """In a signer's store, let the group read: it has the auditors."""
        if config.mode != "signer":
            return
        for path in paths:
            os.chmod(path, 0o750 if os.path.isdir(path) else 0o644 if path.endswith(".pub.pem") else 0o640)

    def current(self) -> Store:
        """Where the chain that is being written lies."""
        config = self.required_config()
        return Store(config.store) if config.mode == "socket" else self

    def chains(self) -> dict[str, str]:
        """By id, the directory of every chain here and in the signer's store."""
        directories: dict[str, str] = {}
        for store in (self, self.current()):
            with available():
                names = os.listdir(top) if os.path.lexists(top := f"{store.directory}/chains") else []
            directories |= {
                name: f"{top}/{name}"
                for name in sorted(names)
                if _CHAIN_ID.fullmatch(name) and os.path.lexists(f"{top}/{name}/receipts.jsonl")
            }
        return directories

    def chain(self, chain_id: str | None = None) -> str:
        """The directory of a chain; by default, of the current one."""
        chain_id = chain_id or self.current().required_config().chain_id
        if not (directory := self.chains().get(chain_id)):
            raise amq.NotFoundError(f"there is no chain {chain_id}; `amq audit chains` lists them", "chain_not_found")
        return directory

    @contextmanager
    def locked(self, timeout: float = 10) -> Iterator[None]:
        with available(), layer.locked(f"{self.directory}/lock", timeout):
            yield
