"""The layer's small files, in each agent's extension directory."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping
from typing import Any

import amq
from amq import layer

NAME = "team"


def path_in(root: str, handle: str, name: str) -> str:
    """For a root that may no longer exist."""
    return f"{root}/agents/{handle}/extensions/{NAME}/{name}"


def path(queue: layer.Queue, handle: str, name: str) -> str:
    return f"{queue.extension_dir(NAME, handle, create=False)}/{name}"


def read(queue: layer.Queue, handle: str, name: str) -> dict[str, Any]:
    return load(path(queue, handle, name))


def load(file: str) -> dict[str, Any]:
    """Empty if it is missing or damaged: any agent can write here, and the next start writes a record anew."""
    try:
        record = json.loads(layer.read_file(file, 1 << 20) or b"{}")
    except (ValueError, RecursionError):
        return {}
    return record if isinstance(record, dict) else {}


def mark_in_use(queue: layer.Queue) -> None:
    """The brief and `status` ask a layer only where the base root has its folder."""
    base = queue.sibling("")
    if not os.path.exists(f"{base.extension_dir(NAME)}/manifest.json"):
        base.write_manifest(NAME, amq.__version__, [f"agents/*/extensions/{NAME}"])


def write(queue: layer.Queue, handle: str, name: str, record: Mapping[str, Any]) -> None:
    mark_in_use(queue)
    layer.write_file(f"{queue.extension_dir(NAME, handle)}/{name}", json.dumps(record, indent=2).encode() + b"\n")
