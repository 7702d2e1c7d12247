"""Running an agent's host for a layer that launches agents."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence

from amq.hosts import catalog, launch
from amq.hosts.install import installed
from amq.layer.commands import Call
from amq.layer.queue import Queue
from amq.mail.resident import Resident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.hosts.install.planning import InstallPlan


class Installation:
    """What `amq install` has set up for a host, as an agent that starts in a directory will find it."""

    def __init__(self, call: Call, host: str, directory: str) -> None:
        self._name, self._directory = host, directory
        self._context = call._unpinned_context(directory)

    def is_possible(self) -> bool:
        """Whether `amq install` knows this host at all. If not, only `check_handle` and `runs_hooks` may be asked."""
        return self._name in catalog.INSTALLABLE

    def is_there(self, *, allow_tools: bool = False) -> bool:
        """Whether the directory itself has it and, with `allow_tools`, the permission to use amq's tools unasked."""
        host = catalog.installable()[self._name]
        if allow_tools and host.consent and not installed.has_consent(self._directory, host):
            return False
        return installed.is_installed(self._directory, host)

    def complete(self, handle: str) -> bool:
        """Give a linked Git worktree what the main checkout has. Returns whether the host is set up afterwards."""
        return launch.complete_install(self._context, self._name, lambda _: None, handle)

    def _removal(self, spare_tracked: bool) -> InstallPlan:
        from amq.hosts.install.planning import InstallPlan

        return InstallPlan(self._context, [self._name], remove=True, spare_tracked=spare_tracked)

    def is_removable(self, *, spare_tracked: bool = False) -> bool:
        """Whether `remove` would change one of its files, be it only a skill."""
        return any(change.path in self.files() for change in self._removal(spare_tracked).changes)

    def remove(self, *, spare_tracked: bool = False) -> None:
        """Take it out, as `amq install --remove` does. With `spare_tracked`, a linked worktree's tracked files stay."""
        self._removal(spare_tracked).apply()

    def files(self) -> list[str]:
        """The paths of the files that `amq install` writes for it."""
        project = installed.project_of(self._context)
        return [f"{project}/{name}" for name in catalog.installable()[self._name].files]

    def check_handle(self, handle: str) -> None:
        """Raises AmqError if the host's settings force another handle on its agents."""
        launch.fixed_handle(self._context, self._name, handle)

    def runs_hooks(self) -> bool:
        """Whether the host will run amq's hooks there, once the person trusts the folder."""
        return launch.has_hooks(self._name, self._context)


class HostProcess:
    """This process, which is about to run a host as the agent `handle`. Making one reserves the handle for it."""

    def __init__(self, queue: Queue, handle: str, host: str) -> None:
        launch.take_handle(host, queue._root, handle)
        self._agent, self._host = Resident(handle, queue._root), host

    def run_on_terminal(self, argv: Sequence[str], env: Mapping[str, str]) -> int:
        """Run the host, and wake it when mail comes, as `amq start` does. Gives its exit status, or minus a signal."""
        return os.waitstatus_to_exitcode(launch.attend(self._agent.inbox(), self._host, argv[0], argv, env))
