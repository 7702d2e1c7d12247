"""A scratch repository, which borrows a real one's objects and has none of its config.

A repository's config can name programs: filters, merge drivers, hooks, a command that fetches missing objects. Whoever
may write in a sandbox can edit the scripts that it names. Git finds none of them here, and writes only here.
"""

from __future__ import annotations

import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from amq.base.git import Git

SCRATCH_PREFIX = "amq-patch-"
# For Git in the real repository: with no protocol allowed, a partial clone cannot start a program to fetch an object.
NO_FETCHING = {"GIT_ALLOW_PROTOCOL": "none"}
# The settings that say which files count, and what their content is. None of them names a program.
_BORROWED_SETTINGS = (
    *("core.attributesfile", "core.autocrlf", "core.checkstat", "core.eol", "core.excludesfile", "core.filemode"),
    *("core.ignorecase", "core.precomposeunicode", "core.symlinks", "core.trustctime"),
)


def read_config(git: Git) -> dict[str, str]:
    """The settings of the real repository and of the user, by name."""
    config = {}
    listed = git.names("config", "--list", "--show-scope", "-z")
    for scope, setting in zip(listed[::2], listed[1::2], strict=True):
        name, has_value, value = setting.partition("\n")
        if scope != "command":  # Those are amq's own.
            config[name] = value if has_value else "true"
    return config


def borrowed_settings(config: Mapping[str, str]) -> list[str]:
    """Those that a scratch repository needs in order to see a working tree as the real one does."""
    return [f"{name}={config[name]}" for name in _BORROWED_SETTINGS if name in config]


def copy_if_there(source: str, target: str) -> None:
    if os.path.isfile(source):
        shutil.copy2(source, target)  # With its time, by which Git knows which files of an index to look at again.


def make_repository(directory: str, common_dir: str, *, is_sha256: bool, merges_as_text: bool = True) -> None:
    """As gitrepository-layout(5) describes one. `common_dir` is the Git directory of the real repository.

    Without `merges_as_text`, attributes such as `merge=union` hold, and so do the user's global merge drivers.
    """
    scratch = Path(directory)
    for folder in ("refs", "info", "objects/info"):
        (scratch / folder).mkdir(parents=True)
    (scratch / "HEAD").write_text("ref: refs/heads/none\n")
    if is_sha256:
        (scratch / "config").write_text("[core]\nrepositoryFormatVersion = 1\n[extensions]\nobjectFormat = sha256\n")
    (scratch / "objects/info/alternates").write_bytes(os.fsencode(f"{common_dir}/objects\n"))
    for name in ("info/exclude", "shallow"):
        copy_if_there(f"{common_dir}/{name}", f"{scratch}/{name}")
    attributes = Path(common_dir, "info/attributes")
    # The last line of this file outranks all other attributes, so the user's global filters and drivers are off too.
    own_lines = attributes.read_bytes() if attributes.is_file() else b""
    last_line = b"* -filter merge=text" if merges_as_text else b"* -filter"
    (scratch / "info/attributes").write_bytes(own_lines + b"\n" + last_line + b"\n")
