"""The errors that are particular to a stand-in (see `layout.is_stand_in`).

Only the layer that keeps a stand-in knows how to mend it, so it leaves its advice in the file that marks the base root.
"""

from __future__ import annotations

import os

from amq.base import codec, fs, text
from amq.base.errors import AmqError, NotFoundError
from amq.queue import config, layout


def leave_advice(base: str, *, to_connect: str, to_inspect: str, to_unlink: str) -> None:
    advice = {"to_connect": to_connect, "to_inspect": to_inspect, "to_unlink": to_unlink}
    fs.replace(f"{base}/{layout.STAND_IN}", codec.dumps(advice))


def _advice(base: str, key: str, default: str) -> str:
    """The default serves where the layer has left none, or the stand-in has yet to be made, as in a fresh clone."""
    advice = config.read_or_empty(f"{base}/{layout.STAND_IN}").get(key)
    return text.one_line(advice[:200]) if advice and isinstance(advice, str) else default


def not_mirrored(base: str, what: str, known: list[str], guess: str = "") -> NotFoundError:
    """The error for a mailbox or session that a stand-in lacks. It cannot be created here, so the advice differs."""
    project = os.path.basename(base)
    if not layout.handles(base):
        step = _advice(base, "to_connect", "start the program that links the two hosts, there and here")
        return NotFoundError(f"{project} has not been heard from yet; {step}")
    step = guess or _advice(base, "to_inspect", "check the link between the two hosts")
    return NotFoundError(f"{project} has no {what} (it has {', '.join(known) or 'none'}); {step}")


def cannot_be_removed(base: str, name: str) -> AmqError:
    step = _advice(base, "to_unlink", "unlink it with the program that linked it")
    return AmqError(f'"{name}" is on another host; {step}')
