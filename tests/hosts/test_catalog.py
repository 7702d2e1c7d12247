import ast
import pathlib
import subprocess
import sys

import pytest

import amq
from amq import hosts
from amq.hosts import catalog

NAMES = {host.name for host in hosts.LIST}
SOURCE = pathlib.Path(amq.__file__).parent
MAY_NAME_HOSTS = {
    "hosts/__init__.py",  # The list.
    "cli/shell.py",  # Go AMQ's three shell functions, each with a flag of its own.
    "queue/coop.py",  # Go AMQ's default roster, whose handles are the names of hosts.
}


@pytest.mark.slow
def test_only_a_hosts_own_module_has_its_name_as_a_value():
    strays = set()
    for path in SOURCE.rglob("*.py"):
        relative = path.relative_to(SOURCE)
        own_name = relative.parts[1].removesuffix(".py") if relative.parts[0] == "hosts" else ""
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Constant) and node.value in NAMES - {own_name}:
                strays.add((str(relative), node.value))
    # They run the hooks in Claude Code's settings.
    borrowers = {("hosts/copilot.py", "claude"), ("hosts/cursor.py", "claude")}
    assert {stray for stray in strays if stray[0] not in MAY_NAME_HOSTS} == borrowers


def test_each_listed_host_is_described_under_its_name():
    assert [host.name for host in catalog.every()] == [host.name for host in hosts.LIST]
    assert all(host.title for host in catalog.every())


@pytest.mark.parametrize("name", catalog.INSTALLABLE)
def test_a_hook_loads_its_own_hosts_module_and_nothing_slow(name):
    code = (
        f"import sys; sys.path[:0] = [{str(SOURCE.parent)!r}]; from amq.hosts import catalog, hooks;"
        f"before = set(sys.modules); catalog.named({name!r}); print(*set(sys.modules) - before)"
    )
    loaded = subprocess.run([sys.executable, "-S", "-c", code], capture_output=True, text=True, check=True).stdout
    assert loaded.split() == [f"amq.hosts.{name}"]
