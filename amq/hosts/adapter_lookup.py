"""Which ACP adapter a worker's --agent means."""

from __future__ import annotations

import functools
import os
import shlex
from collections.abc import Sequence
from dataclasses import replace

from amq.base.errors import UsageError
from amq.hosts import catalog
from amq.hosts.adapters import Adapter

# These find a package and run it with the arguments and variables that they were given.
_LAUNCHERS = ("npx", "bunx", "pnpx")


@functools.cache
def known() -> dict[str, Adapter]:
    """The ACP adapter of each host that has one, by the host's name. Those that can be confined come first."""
    adapters = [adapter for host in catalog.every() if (adapter := host.acp_adapter())]
    return {adapter.host: adapter for adapter in sorted(adapters, key=lambda adapter: not adapter.confined)}


def _name(word: str) -> str:
    return os.path.basename(word).partition("@")[0]


def _is_run_directly(argv: Sequence[str], standard: Adapter) -> bool:
    """Any other wrapper, such as a script or a container, may drop what confines the host, or run something else."""
    if _name(argv[0]) == standard.argv[0]:
        return True
    package = next((word for word in argv[1:] if word not in ("-y", "--yes")), "")
    return _name(argv[0]) in _LAUNCHERS and f"{package}@".startswith(f"{standard.package}@")


def find(typed: str) -> Adapter:
    """The adapter for a host's name, or for a command line.

    A line that runs a known adapter, as by `npx`, gets what is known of that one. Raises UsageError for a bad line.
    """
    if typed.strip().lower() in known():
        return known()[typed.strip().lower()]
    try:
        program, *arguments = shlex.split(typed)
    except ValueError as error:
        raise UsageError(f"--agent is no command line ({error}); check its quotes") from None
    argv = [os.path.expanduser(program), *arguments]
    names = [_name(word) for word in argv]
    for host, standard in known().items():
        adapter, *switches = standard.argv
        # Further on in a line, a host's name could be any program's argument, unless its switch for ACP is there too.
        is_named = any(name in (adapter, os.path.basename(standard.package)) for name in names if name)
        if names[0] == adapter or (is_named and set(switches) <= set(argv)):
            confined = standard.confined if _is_run_directly(argv, standard) else None
            return replace(standard, argv=argv + [word for word in switches if word not in argv], confined=confined)
        if names[0] == host:
            raise UsageError(f"{host} itself is no ACP agent; give just its name, or a command line of {adapter}")
    return Adapter(argv)
