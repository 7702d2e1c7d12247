"""See an agent's screen, and answer its dialog, from another process of the person's.

Whatever can see the screen listens on a socket in the per-user state folder; see `screen_server`. A sandbox cannot
write that folder, but some let a process connect to a socket there. So a request is a file beside the socket, and the
connection carries only that file's name. Nothing in the queue has a say in any of this.
"""

from __future__ import annotations

import hashlib
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import chdir, contextmanager

from amq.base import codec, fs, state_folder
from amq.base.errors import AmqError, NotFoundError, NotThePerson, UsageError
from amq.hosts.wake.dialog import Dialog

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root

REQUEST = ".request"  # How the name of a request's file ends.
_LONGEST_ADDRESS = 103  # Bytes in the path of a socket. That is the limit on macOS, and Linux allows four more.
_TO_LOOK, _TO_PRESS = 5, 30  # Seconds to wait for an answer.


class NoScreen(NotFoundError):
    """amq cannot see the agent's screen. No key was pressed."""

    code = "no_screen"


class DialogChanged(AmqError):
    """The screen shows another dialog than the one that was named, or none. It was not answered."""

    code = "dialog_changed"


class NoSuchChoice(UsageError):
    """The dialog has no choice with that key. No key was pressed."""

    code = "no_such_choice"


class View:
    """An agent's `screen` as plain text, the `dialog` on it, and in words `where` its terminal is."""

    def __init__(self, screen: str, dialog: Dialog | None, where: str) -> None:
        self.screen = screen
        self.dialog = dialog
        self.where = where


def folder() -> str:
    return state_folder.path("screens")


def prefix_of(root: Root, handle: str) -> str:
    """How the names of an agent's sockets begin. No link inside the queue is followed, since agents can make one."""
    agent = os.path.join(os.path.realpath(root.base), root.session, handle)
    return f"{hashlib.sha256(os.fsencode(agent)).hexdigest()[:16]}-"


@contextmanager
def address_of(name: str) -> Iterator[str]:
    """A path for a socket in the folder that is short enough to bind or connect to, while the block runs."""
    path = f"{folder()}/{name}"
    if len(os.fsencode(path)) <= _LONGEST_ADDRESS:
        yield path
    elif sys.platform == "linux":
        descriptor = os.open(folder(), os.O_RDONLY | os.O_DIRECTORY)
        try:
            yield f"/proc/self/fd/{descriptor}/{name}"
        finally:
            os.close(descriptor)
    else:
        with chdir(folder()):
            yield name


def _sockets(root: Root, handle: str) -> list[str]:
    """Their names. Two processes may see one screen, and two agents may share a handle."""
    prefix = prefix_of(root, handle)
    try:
        return sorted(name for name in os.listdir(folder()) if name.startswith(prefix))
    except FileNotFoundError:
        return []


def _ask(socket_name: str, request: Json, timeout: float) -> Json:
    """The server's answer. Raises NoScreen if it has ended, and whatever error it reports."""
    request_name = os.urandom(16).hex() + REQUEST
    fs.create(f"{folder()}/{request_name}", codec.dumps(request), sync=False)
    try:
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(timeout)
            with address_of(socket_name) as address:
                link.connect(address)
            link.sendall(f"{request_name}\n".encode())
            with link.makefile("rb") as stream:
                answer: Json = codec.loads(stream.read())
    except (ConnectionRefusedError, FileNotFoundError):
        raise NoScreen("the agent has ended") from None
    except (OSError, ValueError):
        raise AmqError("the agent's terminal gave no answer; if it is suspended, resume it there") from None
    finally:
        fs.discard(f"{folder()}/{request_name}")  # So a server that was suspended cannot act on it later.
    if "error" in answer:
        kinds = {kind.code: kind for kind in (NoScreen, DialogChanged, NoSuchChoice, NotThePerson)}
        raise kinds.get(answer["code"], AmqError)(answer["error"])
    return answer


def _views(root: Root, handle: str) -> Iterator[tuple[str, View]]:
    """Each socket that gives the agent's screen, with what it gives."""
    for name in _sockets(root, handle):
        try:
            answer = _ask(name, {}, _TO_LOOK)
        except NotThePerson:
            raise
        except AmqError:
            continue  # Its agent has ended, is suspended, or does not run in the pane that it was told of.
        dialog = Dialog.from_json(answer["dialog"]) if answer["dialog"] else None
        yield name, View(answer["screen"], dialog, answer["where"])


def look(root: Root, handle: str) -> View | None:
    """What the agent's screen shows, or None if amq cannot see it. Of several screens, one with a dialog."""
    views = [view for _, view in _views(root, handle)]
    return next((view for view in views if view.dialog), views[0] if views else None)


def press(root: Root, handle: str, key: str, digest: str) -> bool:
    """Answer the dialog that has this digest with the choice that has this key. True if it was then seen to close.

    Raises NoScreen, DialogChanged, NoSuchChoice or another AmqError if the dialog was not answered.
    """
    views = dict(_views(root, handle))
    if not views:
        step = "answer at its terminal, and next time start it with `amq launch` or `amq start`, or in tmux"
        raise NoScreen(f"amq cannot see the screen of {handle}, so no key was pressed; {step}")
    for name, view in views.items():
        if view.dialog and view.dialog.digest == digest:
            return bool(_ask(name, {"key": key, "digest": digest}, _TO_PRESS)["has_closed"])
    raise DialogChanged(f"{handle} no longer shows that dialog, so no key was pressed; look at its screen again")
