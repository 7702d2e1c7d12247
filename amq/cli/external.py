"""Other people's layers: `amq NAME` runs `amq-NAME` from PATH when NAME is no command of ours, as git does."""

from __future__ import annotations

import os
import shutil

from amq.base import text

_PREFIX = "amq-"


def run_if_present(words: list[str]) -> None:
    """Replace this process with the program, if there is one."""
    if text.is_handle(words[0]) and (path := shutil.which(_PREFIX + words[0])):
        from amq.hosts.wake import job

        job.become(path, [_PREFIX + words[0], *words[1:]], os.environ)


def names() -> list[str]:
    files: set[str] = set()
    for directory in os.get_exec_path():
        try:
            files.update(file for file in os.listdir(directory) if file.startswith(_PREFIX))
        except OSError:
            continue  # PATH often names directories that do not exist.
    commands = (file.removeprefix(_PREFIX) for file in files if shutil.which(file))
    return sorted(filter(text.is_handle, commands))
