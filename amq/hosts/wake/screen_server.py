"""Show an agent's screen to the person's other processes, and press the choice that they name; see `remote`."""

from __future__ import annotations

import hashlib
import os
import re
import socket
import struct
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from amq.base import clock, codec, fs
from amq.base.errors import AmqError, NotThePerson
from amq.hosts import person
from amq.hosts.wake import dialog_reader, remote, screen
from amq.hosts.wake.dialog import Choice, Dialog
from amq.hosts.wake.dialog_reader import Menu
from amq.hosts.wake.keyboard import Key, Keyboard, NotNow
from amq.queue.roots import Root

if TYPE_CHECKING:
    from amq.base.codec import Json

_SOCKET = ".sock"
_REQUEST_NAME = re.compile(rf"[0-9a-f]{{32}}{re.escape(remote.REQUEST)}")
_REQUEST_LASTS = 60  # Seconds. An older one was left by a client that was killed.
_OPENING = 1.0  # Seconds. Hosts ignore a key that comes as a dialog opens.
_PATIENCE = 4.0  # Seconds for a host to show what a key has done, or for a person to stop typing.
_SOL_LOCAL, _LOCAL_PEERPID = 0, 2  # From macOS's <sys/un.h>.


class Answerer:
    """Reads the dialogs on one screen, and answers them. One thread at a time may use it."""

    def __init__(self, keyboard: Keyboard) -> None:
        self._keyboard = keyboard
        # Part of each digest, and new after each answer. So one answer cannot also serve for the same question again.
        self._round = os.urandom(16).hex()
        self._last_digest, self._first_seen = "", 0.0

    def _digest(self, menu: Menu) -> str:
        """White space counts, since one space can make another command. So a resized window changes it too."""
        words = [self._round, menu.text, *menu.labels]
        digest = hashlib.sha256("\0".join(words).encode(errors="replace")).hexdigest()[:16]
        if digest != self._last_digest:
            self._last_digest, self._first_seen = digest, time.monotonic()
        return digest

    def view(self) -> Json:
        capture, cursor_row = self._keyboard.see()
        dialog = None
        if menu := dialog_reader.read(capture, cursor_row):
            choices = [Choice(str(number), label) for number, label in enumerate(menu.labels, 1)]
            dialog = Dialog(menu.text, choices, self._digest(menu)).to_json()
        text = "\n".join(row.rstrip() for row in screen.plain_rows(capture)).strip("\n")
        return {"screen": text, "dialog": dialog, "where": self._keyboard.where()}

    def _menu_if(self, digest: str) -> Menu | None:
        """The dialog on the screen, if it has this digest. Raises NotNow if keys might not reach it alone."""
        menu = dialog_reader.read(*self._keyboard.look())
        return menu if menu and self._digest(menu) == digest else None

    def _require(self, digest: str, *, moved_from: int | None = None) -> Menu:
        """The dialog with this digest, once keys may be sent to it and its highlight has `moved_from` that choice."""
        deadline = time.monotonic() + _PATIENCE
        while True:
            failure: AmqError
            try:
                menu = self._menu_if(digest)
            except NotNow as why:
                failure = AmqError(f"the dialog was not answered, since {why}; try again, or answer at its terminal")
            else:
                if menu and menu.highlighted != moved_from:
                    return menu
                if menu:
                    failure = AmqError("the dialog takes no arrow keys and was not answered; answer at its terminal")
                else:  # It may only be in the middle of being redrawn.
                    failure = remote.DialogChanged("the dialog has changed, and was not answered; look at it again")
            if time.monotonic() > deadline:
                raise failure
            time.sleep(0.05)

    def press(self, key: str, digest: str) -> bool:
        """Move the highlight to the choice, see that it is there, and press Enter. True if the dialog then closes.

        A choice's number would be quicker, but in some dialogs it answers and in others it only moves the highlight.
        """
        menu = dialog_reader.read(*self._keyboard.see())
        if not menu or self._digest(menu) != digest:
            raise remote.DialogChanged("the dialog has changed or closed, so no key was pressed; look at it again")
        keys = [str(number) for number in range(1, len(menu.labels) + 1)]
        if key not in keys:
            step = f"use {', '.join(keys)}" if keys else "it can be answered only at its terminal"
            raise remote.NoSuchChoice(f'the dialog has no choice "{key}", so no key was pressed; {step}')
        time.sleep(max(0.0, self._first_seen + _OPENING - time.monotonic()))
        menu = self._require(digest)
        with self._keyboard.alone():
            self._highlight(keys.index(key), digest)
            self._keyboard.press("Enter")
            self._round = os.urandom(16).hex()
        return clock.wait_until(lambda: self._has_closed(menu), _PATIENCE, 0.05)

    def _highlight(self, wanted: int, digest: str) -> None:
        menu = self._require(digest)
        back: Key = "Left" if menu.is_a_row else "Up"
        forward: Key = "Right" if menu.is_a_row else "Down"
        for _ in menu.labels:
            if menu.highlighted == wanted:
                return
            self._keyboard.press(forward if menu.highlighted < wanted else back)
            menu = self._require(digest, moved_from=menu.highlighted)
        raise AmqError("the highlight does not stop at that choice, so it was not pressed; answer at its terminal")

    def _has_closed(self, answered: Menu) -> bool:
        try:
            menu = dialog_reader.read(*self._keyboard.see())
        except AmqError:
            return True  # The answer has ended the agent.
        return not menu or menu.text != answered.text


def _caller(link: socket.socket) -> int:
    """The process at the other end, or 0 where the system does not say."""
    if sys.platform == "linux":
        credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("iII"))
        return int(struct.unpack("iII", credentials)[0])
    return link.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID) if sys.platform == "darwin" else 0


def _is_too_old(path: str) -> bool:
    return time.time() - os.lstat(path).st_mtime > _REQUEST_LASTS


def _take_request(name: str) -> Json:
    """What the file of this name asks for. Whoever could write it can write the state folder, as no sandbox can."""
    path = f"{remote.folder()}/{name}"
    with suppress(FileNotFoundError):
        if _REQUEST_NAME.fullmatch(name) and not _is_too_old(path):
            request: Json = codec.loads(fs.read(path, 1 << 16))
            fs.remove(path)
            return request
    raise NotThePerson("only the person may see this screen or press its keys; use `amq unblock` in your own terminal")


def _clear_leftovers() -> None:
    """Remove the sockets and requests of processes that were killed."""
    for name in os.listdir(remote.folder()):
        path = f"{remote.folder()}/{name}"
        with suppress(OSError):  # Another process has just removed it, or its server is too busy to be asked.
            if name.endswith(_SOCKET):
                _remove_if_dead(name)
            elif _is_too_old(path):
                fs.discard(path)


def _remove_if_dead(socket_name: str) -> None:
    with socket.socket(socket.AF_UNIX) as link, remote.address_of(socket_name) as address:
        link.settimeout(1)
        try:
            link.connect(address)
        except ConnectionRefusedError:
            fs.discard(f"{remote.folder()}/{socket_name}")


class _Server:
    def __init__(self, keyboard: Keyboard) -> None:
        self._answerer = Answerer(keyboard)
        self._one_at_a_time = threading.Lock()

    def accept_all(self, listener: socket.socket) -> None:
        """Each connection gets a thread, so that one which says nothing holds up no other."""
        with suppress(OSError):  # The listener has been closed.
            while True:
                threading.Thread(target=self._serve, args=(listener.accept()[0],), daemon=True).start()

    def _serve(self, link: socket.socket) -> None:
        # If the connection fails, the client has either gone or reports that itself.
        with suppress(OSError), link, link.makefile("rb") as stream:
            link.settimeout(_PATIENCE)
            name = stream.readline(100).decode(errors="replace").strip()
            try:
                answer = self._answer(name, link)
            except (AmqError, OSError, ValueError) as error:
                answer = {"error": str(error), "code": error.code if isinstance(error, AmqError) else ""}
            link.sendall(codec.dumps(answer))

    def _answer(self, request_name: str, link: socket.socket) -> Json:
        with self._one_at_a_time:
            request = _take_request(request_name)
            if "key" not in request:
                return self._answerer.view()
            if sign := person.sign_in_process(_caller(link)):
                raise NotThePerson(f"only the person may answer a dialog, and this call is an agent's ({sign})")
            return {"has_closed": self._answerer.press(str(request["key"]), str(request.get("digest")))}


@contextmanager
def serving(root: Root, handle: str, keyboard: Keyboard) -> Iterator[None]:
    """Serve the agent's screen from a thread, while the block runs. Raises OSError if the folder cannot be written."""
    fs.make_dirs(remote.folder())
    _clear_leftovers()
    unique = os.urandom(4).hex()
    path = f"{remote.folder()}/{remote.prefix_of(root, handle)}{unique}{_SOCKET}"
    with socket.socket(socket.AF_UNIX) as listener:
        # It gets its name only once it listens, or another process might take it for a leftover.
        with remote.address_of(unique) as address:
            listener.bind(address)
        listener.listen()
        os.rename(f"{remote.folder()}/{unique}", path)
        threading.Thread(target=_Server(keyboard).accept_all, args=(listener,), daemon=True).start()
        try:
            yield
        finally:
            fs.discard(path)
