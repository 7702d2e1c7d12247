"""With this folder on PYTHONPATH, amq and its tests take a Linux machine for a Mac. Libraries are not deceived."""

import builtins
import os
import selectors  # noqa: F401  It must choose epoll before it can see the simulated kqueue.
import sys

sys.path.append(os.path.dirname(os.path.dirname(__file__)))
import macos

_import, _REPO = builtins.__import__, os.path.dirname(sys.path.pop())
_DECEIVED = (f"{_REPO}/amq/", f"{_REPO}/tests/")
# Their macOS parts call the C library, which cannot be simulated.
_SPARED = ("amq.layers.effect.executor", "amq.layers.effect.metadata", "amq.layers.audit.signer")


def _importing(name, scope=None, *rest, **more):
    if name == "sys" and scope and scope.get("__name__") not in _SPARED:
        file = scope.get("__file__") or ""
        if file.startswith(_DECEIVED) or "/platformdirs/" in file:
            return macos.SYS
    return _import(name, scope, *rest, **more)


macos.simulate(setattr)
builtins.__import__ = _importing
