"""Open more folders to Codex's default sandbox, by a permission profile.

`writable_roots` would not do, since it cannot keep a file in such a folder read-only.
"""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from amq.base.errors import AmqError
from amq.hosts.deny_rules.sources import files_in, load, strings_at
from amq.hosts.settings import at
from amq.queue import config

_OLDEST = (0, 177)  # The first version in which such a profile has been tried.
# With any of these the user has chosen a sandbox, or may have, and a profile would displace their choice.
_CHOOSING_FLAGS = re.compile(r"-[spPcC]|--(sandbox|profile|permission|config|cd|add-dir|full-auto|yolo|dangerously)")
_CHOOSING_KEYS = ("sandbox_mode", "default_permissions", "permissions", "profile", "allowed_sandbox_modes")
_LEGACY_TABLE = "sandbox_workspace_write"


def _settings(directory: str) -> dict[str, dict[str, Any]]:
    """By their paths. A later file outranks an earlier one."""
    home = os.environ.get("CODEX_HOME") or os.path.expanduser("~/.codex")
    in_project: list[str] = []
    for folder in config.ancestors(directory):
        in_project.insert(0, f"{folder}/.codex/config.toml")
        if os.path.lexists(f"{folder}/.git"):
            break
    return load([*files_in("/etc/codex", ".toml"), f"{home}/config.toml", *in_project])


def _chooses_a_sandbox(content: dict[str, Any]) -> bool:
    legacy, projects = content.get(_LEGACY_TABLE, {}), content.get("projects", {})
    if not (isinstance(legacy, dict) and isinstance(projects, dict)):
        return True  # Codex will complain of that itself.
    is_wary = any(at(project, "trust_level") == "untrusted" for project in projects.values())
    return is_wary or bool(legacy.keys() - {"writable_roots"}) or any(key in content for key in _CHOOSING_KEYS)


def _is_new_enough(version: str) -> bool:
    number = re.search(r"codex-cli (\d+)\.(\d+)", version)
    return number is not None and (int(number[1]), int(number[2])) >= _OLDEST


def profile_arguments(
    arguments: Sequence[str], access: Mapping[str, bool], read_version: Callable[[], str]
) -> list[str]:
    """As `Host.sandbox_arguments`."""
    # A plan may set the effort by -c, which says nothing of the sandbox.
    others = " ".join(arguments).replace("-c model_reasoning_effort=", "").split()
    try:
        files = _settings(os.getcwd())
    except AmqError:
        return []  # Codex itself reports a settings file that is broken.
    if any(map(_CHOOSING_FLAGS.match, others)) or any(map(_chooses_a_sandbox, files.values())):
        return []
    if not _is_new_enough(read_version()):
        return []
    roots: list[str] = []  # A profile displaces these too, and the queue is among them.
    for path, content in files.items():
        if at(content, _LEGACY_TABLE, "writable_roots") is not None:
            listed = strings_at(content, _LEGACY_TABLE, "writable_roots")
            roots = [config.absolute(root, os.path.dirname(path)) for root in listed]
    entries = [
        f'{json.dumps(path, ensure_ascii=False)}="{"write" if is_writable else "read"}"'
        for path, is_writable in {**dict.fromkeys(roots, True), **access}.items()
    ]
    profile = f'{{extends=":workspace",filesystem={{{",".join(entries)}}}}}'
    return ["-c", 'default_permissions="amq-worktree"', "-c", f"permissions.amq-worktree={profile}"]
