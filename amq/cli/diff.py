"""`diff`: print a message's patch, or all that an agent has changed."""

from __future__ import annotations

import base64
import signal

from amq import layers
from amq.base import message, text
from amq.base.errors import NotFoundError
from amq.mail.patches import showing
from amq.requests import anyones_mail
from amq.toolkit import output, tables
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.patches.showing import FileChange, Patch
    from amq.toolkit.call import Call


def _of_a_message(call: Call, id: str) -> tuple[Json, Patch]:
    root, mail = anyones_mail.find(call, id)
    return {"id": mail.id}, showing.of_message(root, mail)


def _find(call: Call, name: str) -> tuple[Json, Patch]:
    """Agents come first. Anyone can write a message whose id is an agent's name, to pass a patch off as its work."""
    is_short_id = len(name) == 8 and not name.strip("0123456789abcdef")
    if is_short_id or not text.is_handle(name.partition("@")[0]):
        return _of_a_message(call, name)
    root = call.root()
    root.require()
    step = "give the id of a message with a patch, or an agent that has a worktree of its own"
    failure = NotFoundError(f"{name} is neither a message nor an agent with a worktree; {step}")
    try:
        if place := layers.agent_changes(root, name):
            return {"agent": name}, showing.of_checkout(place["checkout"], place["base"], place["head"], root.base)
    except NotFoundError as error:
        failure = error
    try:
        return _of_a_message(call, name)  # Other programs' ids may look like handles.
    except NotFoundError as error:
        raise (error if error.code == "no_patch" else failure) from None


def _as_json(patch: Patch, *, with_text: bool) -> Json:
    result: Json = {"base": patch.base, "head": patch.head or None, "branch": patch.branch}
    result |= {"files": [change._asdict() for change in patch.files()], "left_out": list(patch.left_out)}
    if with_text:
        result["patch"] = patch.data.decode(errors="replace")
        if result["patch"].encode() != patch.data:
            result["patch_base64"] = base64.b64encode(patch.data).decode()
    return result


def _stat(patch: Patch) -> list[str]:
    def counts(change: FileChange) -> str:
        return "binary" if change.added is None else f"+{change.added} -{change.removed}"

    changes = patch.files()
    width = max(len(counts(change)) for change in changes)
    added, removed = sum(change.added or 0 for change in changes), sum(change.removed or 0 for change in changes)
    total = f"{text.count(len(changes), 'file')}, +{added} -{removed}"
    return [*(f"{counts(change):{width}}  {change.path}" for change in changes), total, *patch.summary()]


def _for_a_terminal(data: bytes) -> str:
    """Each line is escaped by itself, so that a carriage return at its end shows too."""
    lines = data.decode(errors="backslashreplace").removesuffix("\n").split("\n")
    paint = tables.diff_line if tables.has_colour() else str
    return "".join(paint(line if line.isprintable() else text.inert(line)) + "\n" for line in lines)


@command(ours=True)
def diff(call: Call, target: str, *, stat: bool = False) -> None:
    """Print a message's patch, or all that an agent has changed.

    The message may be anyone's, from any session, and is not marked as read. An agent needs a worktree of its own: you
    see its commits and its uncommitted work since it left the main checkout's branch. Through a pipe the patch is
    exact, for `git apply`. On a terminal, control characters are escaped.

    Flags:
        target: A message's id, or an agent's handle.
        stat: List the files, with the lines that each gains and loses.

    Example:
        amq diff 0a1b2c3d
        amq diff coder --stat
        amq diff 0a1b2c3d | git apply
    """
    name = target.strip()
    source, patch = _find(call, name)
    if call.json:
        return call.emit({"schema_version": 1} | source | _as_json(patch, with_text=not stat))
    lines = _stat(patch) if stat and patch.data else []  # First, since Git may close the pipe that amq writes to it.
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # End quietly when `head` or a pager has had enough.
    if not patch.data:
        call.hint(f"{name} has {'no other changes' if patch.left_out else 'changed nothing'}.")
    elif stat:
        call.emit(None, *lines)
    else:
        output.write(_for_a_terminal(patch.data) if output.on_terminal() else patch.data)
    if patch.left_out:
        call.hint(f"Left out of the patch: {message.with_reasons(patch.left_out)}")
