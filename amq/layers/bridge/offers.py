"""What the bridge adds to `doctor`."""

from __future__ import annotations

from typing import Any

import amq
from amq import layer


def check(queue: layer.Queue) -> dict[str, Any]:
    """A send to another host succeeds with no bridge running, so `doctor` must say when mail is stuck."""
    try:
        from amq.layers.bridge import status

        problems = status.read(queue).obstacles()
    except ModuleNotFoundError as error:
        problems = [str(layer.missing_extra("the bridge", error))]
    except amq.AmqError as error:
        problems = [str(error)]
    if not problems:
        return {"name": "Bridge", "status": "ok", "message": "no mail is stuck"}
    return {"name": "Bridge", "status": "warn", "message": "; ".join(problems), "fix": "amq bridge status"}
