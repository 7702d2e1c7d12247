"""Choose the hooks that a landing runs: the person's own, as they were before it, and never the branch's.

Git looks for a relative `core.hooksPath` in the checkout where it runs. Left alone, it would run what the agent wrote.
"""

from __future__ import annotations

import os
import shlex
import shutil
from collections.abc import Collection

from amq import layer

# Those that judge a commit. The others act on news, as by deploying or pushing, and a trial merge is no news.
_JUDGES = ("pre-merge-commit", "pre-commit", "prepare-commit-msg", "commit-msg")


def _own_folder(top: str) -> str:
    return os.path.normpath(os.path.join(top, layer.Git(top, hooks=True).line("rev-parse", "--git-path", "hooks")))


def link_judges(top: str, folder: str) -> bool:
    """Fill a folder with hooks that start the main checkout's judges of a commit. False if it has none."""
    own = _own_folder(top)
    names = [name for name in _JUDGES if os.access(f"{own}/{name}", os.X_OK)]
    for name in names:
        # Not a symlink, since a hook finds the files beside it by its own path.
        script = f'#!/bin/sh\nexec {shlex.quote(f"{own}/{name}")} "$@"\n'
        layer.write_file(f"{folder}/{name}", os.fsencode(script), 0o700)
    return bool(names)


def settings_for_move(top: str, changed: Collection[str], spare_folder: str) -> list[str]:
    """Git settings under which a fast-forward that changes these paths runs the hooks as they are now."""
    own = _own_folder(top)
    if not os.path.isdir(own):
        will_come = any(f"{top}/{path}".startswith(f"{own}/") for path in changed)
        return [f"core.hooksPath={os.devnull}"] if will_come else []
    # Husky's hooks lie in `.husky/_`, and start the project's scripts in `.husky`.
    whole = os.path.dirname(own) if os.path.basename(own) == "_" else own
    sources = {os.path.realpath(whole), *(os.path.realpath(entry.path) for entry in os.scandir(whole))}
    prefixes = tuple(f"{source}/" for source in sources)
    if not any(f"{top}/{path}/".startswith(prefixes) for path in changed):
        return []
    not_hooks = shutil.ignore_patterns(".git", ".amq")  # The folder of hooks may be the top of the checkout.
    shutil.copytree(whole, spare_folder, ignore=not_hooks, ignore_dangling_symlinks=True)
    return [f"core.hooksPath={spare_folder}{own.removeprefix(whole)}"]
