"""The files of a host that has plugins in place of hooks. Each is a template with amq's hook command filled in."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Sequence

from amq import hosts
from amq.hosts import settings, state


def render(template: str, command: Sequence[str]) -> str:
    code = settings.read(os.path.join(hosts.__path__[0], template)) or ""
    code = code.replace('const DOORBELL = ""', f"const DOORBELL = {json.dumps(state.DOORBELL)}")
    return code.replace("const HOOK = []", f"const HOOK = {json.dumps(list(command))}")


def command_in(code: str | None) -> list[str]:
    """The hook command of a plugin that amq wrote; empty for any other file."""
    line = re.search(r"^const HOOK = (\[.*\])\r?$", code or "", re.MULTILINE)
    try:
        return [str(word) for word in json.loads(line[1])] if line else []
    except ValueError:
        return []
