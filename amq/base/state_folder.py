"""The per-user state folder: what only the person may write, since neither a repository nor a sandbox can.

A sandbox may well read it, so a record here is a digest and never a secret.
"""

from __future__ import annotations

import os
import sys

_IN_HOME = "Library/Application Support/amq" if sys.platform == "darwin" else ".local/state/amq"


def path(*names: str, home: str = "") -> str:
    """The folder, or something in it. Nothing is created: see `fs.make_dirs`."""
    # Not by XDG_STATE_HOME: Codex withholds that from MCP servers, and a project's host settings can set it.
    return os.path.join(home or os.path.expanduser("~"), _IN_HOME, *names)


def account_home() -> str:
    """The home folder by the system's list of users, whatever HOME says. "" for a user who is not on that list."""
    import pwd

    try:
        return pwd.getpwuid(os.getuid()).pw_dir
    except KeyError:
        return ""
