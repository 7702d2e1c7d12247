"""Confine a read-only worker's agent: it runs in a folder of amq's, and sees the checkout only through amq's tools."""

from __future__ import annotations

import hashlib
import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import platformdirs

from amq import layer
from amq.layers.team.workers.files import Files
from amq.layers.team.workers.jobs import Job

if TYPE_CHECKING:
    from amq.layers.team.workers.file_server import FileServer


def _folder_for(adapter: layer.acp.Adapter) -> str:
    """The same at each start, since hosts keep conversations by folder.

    It is not in /tmp: hosts look for settings in the folders above theirs, and anyone could put some there.
    """
    key = hashlib.sha256(json.dumps([adapter.host, os.getcwd()]).encode()).hexdigest()[:32]
    return os.path.realpath(f"{platformdirs.user_state_dir('amq')}/workers/{key}")


def _start_options(adapter: layer.acp.Adapter, setting: layer.acp.Confinement) -> layer.acp.StartOptions:
    if not adapter.confined:
        raise layer.acp.cannot_confine(
            f'"{adapter.argv[0]}"', "it has not been tested with this agent, or this way to start it"
        )
    return adapter.confined(setting)


def check(adapter: layer.acp.Adapter) -> None:
    """Raises CannotConfine if the agent cannot be confined. It writes nothing."""
    folder, home = _folder_for(adapter), os.path.realpath(os.path.expanduser("~"))
    _start_options(adapter, layer.acp.Confinement(folder, os.environ, layer.acp.Endpoint("", "")))
    for top in (os.getcwd(), *layer.checkouts_around(os.getcwd())):
        if Path(folder).is_relative_to(top) and not Path(home).is_relative_to(top):
            raise layer.acp.cannot_confine(adapter.host, f"amq's folder for it, {folder}, lies in the checkout")


class Confinement:
    """The `folder` and `argv` to start the agent with, and the tools through which it reads."""

    def __init__(self, adapter: layer.acp.Adapter) -> None:
        self._adapter = adapter
        self.folder = _folder_for(adapter)
        program, *arguments = adapter.argv
        self.argv = [os.path.abspath(shutil.which(program) or program), *arguments]

    def environment(self, job: Job) -> dict[str, str]:
        env = dict(job.environment)
        # Some hosts take their directory from PWD. A proxy must not get the calls to amq's tools.
        direct = ",".join(filter(None, (env.get("no_proxy") or env.get("NO_PROXY"), "127.0.0.1")))
        env |= {"PWD": self.folder, "OLDPWD": self.folder, "no_proxy": direct, "NO_PROXY": direct}
        # Hosts tell their model of the repository around them, and the home folder may be one.
        env["GIT_CEILING_DIRECTORIES"] = os.path.dirname(self.folder)
        return env

    def serve_files(self, job: Job) -> FileServer:
        from amq.layers.team.workers.file_server import FileServer

        # The rules are made for each job, so that a change of the user's settings holds from the next one.
        directory, host, argv = os.getcwd(), self._adapter.host, self._adapter.argv
        rules = layer.ReadRules(directory, job.queue.base, host, argv, os.environ, given=job.files)
        return FileServer(Files(directory, rules))

    def prepare(self, env: Mapping[str, str], endpoint: layer.acp.Endpoint) -> layer.acp.StartOptions:
        """Make the folder ready, and say how to start the agent in it."""
        options = _start_options(self._adapter, layer.acp.Confinement(self.folder, env, endpoint))
        os.makedirs(self.folder, 0o700, exist_ok=True)
        for name, content in options.files.items():
            layer.write_file(f"{self.folder}/{name}", content.encode())
        return options
