"""The pseudo-terminal that `amq start` puts between the person's terminal and an agent.

It passes keys, output, the window's size and signals through unchanged. Because it sees all of them, a waker can read
the agent's screen and type into it without tmux.
"""

from __future__ import annotations

import fcntl
import os
import re
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

from amq.hosts.wake import job, pane
from amq.hosts.wake.keyboard import Key, Keyboard, NotNow, PersonIsTyping, require_echo
from amq.hosts.wake.mirror import Mirror
from amq.hosts.wake.options import Options

# Input that is no key press: the terminal's answers to queries, and its reports of focus and the mouse.
_NOT_KEYS = re.compile(rb"\x1b\[([?>][\d;]*\$?[a-z]|<[\d;]*[Mm]|[\d;]*[Rnt]|[IO])|\x1b[P\]_][^\x07\x1b]*(\x07|\x1b\\)")
_CHUNK = 1 << 16
_KEY_BYTES: dict[Key, bytes] = {
    "Enter": b"\r",
    "BSpace": b"\x7f",
    "Up": b"\x1b[A",
    "Down": b"\x1b[B",
    "Right": b"\x1b[C",
    "Left": b"\x1b[D",
}


def _is_in_foreground() -> bool:
    """Whether we are in the terminal's foreground. In the background, reading or setting it would suspend us."""
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so there is no background.
        return True


class Terminal(Keyboard):
    """The main thread runs `relay`, while the waker's thread uses the methods of `Keyboard`."""

    own_screen = True

    def __init__(self, path: str, argv: Sequence[str], env: Mapping[str, str]) -> None:
        """Starts the program. Make it before any thread, since it forks."""
        self._modes = termios.tcgetattr(0)
        self._master, terminal = os.openpty()
        termios.tcsetattr(terminal, termios.TCSANOW, self._modes)
        self._mirror = Mirror(24, 80)
        self._lock = threading.Lock()  # For the mirror and the keys, which the waker's thread uses too.
        self._keys = bytearray()  # What the person has typed, and the program has not been given yet.
        self._last_key = float("-inf")
        self._is_typing = False  # amq is in the middle of a sequence of keys.
        self._where = ""
        self._resize()
        self._leader = job.start(self._master, terminal, path, argv, env)
        # We keep `terminal` open too. Otherwise reading the master would fail once the program has closed it.
        os.set_blocking(self._master, False)

    def is_there(self) -> bool:
        return True

    def _is_person_typing(self) -> bool:
        return bool(self._keys) or time.monotonic() < self._last_key + Options.input_quiet_for

    def where(self) -> str:
        self._where = self._where or pane.way_to(os.ttyname(0), os.environ)
        return self._where

    def see(self) -> tuple[str, int | None]:
        with self._lock:
            if self._mirror.is_flooded:
                raise NotNow("the screen is scrolling too fast to be read")
            return self._mirror.capture()

    def look(self) -> tuple[str, int | None]:
        with self._lock:
            if not self._is_typing and self._is_person_typing():
                raise PersonIsTyping
            require_echo(self._master)
            return self._mirror.capture()

    @contextmanager
    def alone(self) -> Iterator[None]:
        """The person's keys wait meanwhile, so that they cannot mix with ours."""
        with self._lock:
            if self._is_typing or self._is_person_typing():
                raise PersonIsTyping
            self._is_typing = True
        try:
            yield
        finally:
            self._is_typing = False

    def type(self, words: str) -> None:
        with self._lock:
            # As a paste if possible. A dialog that opens just now ignores that, but may take a letter for an answer.
            os.write(self._master, (f"\x1b[200~{words}\x1b[201~" if self._mirror.takes_pastes else words).encode())

    def press(self, key: Key, times: int = 1) -> None:
        os.write(self._master, _KEY_BYTES[key] * times)

    def relay(self) -> int:
        """Pass bytes, size and signals through until the program ends. Returns its wait status."""
        # Python writes each signal's number to this pipe, so that one `select` waits for signals and bytes alike.
        signals, wakeup = os.pipe()
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup)
        for number in (*job.PASSED_ON, signal.SIGCHLD, signal.SIGCONT, signal.SIGWINCH):
            signal.signal(number, lambda *_: None)
        self._inputs = [signals, self._master, 0]
        self._enter_raw_mode()
        try:
            while (status := self._wait_status()) is None:
                while signals not in self._relay_once():
                    pass
                for caught in os.read(signals, 256):
                    self._on_signal(caught)
            return status
        finally:
            self._restore_terminal()

    def _enter_raw_mode(self) -> None:
        """Have the person's terminal give us every key as it is, unless we are in the background."""
        self._is_reading_keys = _is_in_foreground()
        if not self._is_reading_keys:
            return
        with suppress(termios.error, OSError):  # The terminal has gone, which reading the keys will find too.
            tty.setraw(0, termios.TCSADRAIN)  # Without flushing what was typed ahead.
            self._resize()

    def _restore_terminal(self) -> None:
        """Show what the program wrote last, and put the person's terminal back into its earlier mode."""
        for _ in range(64):  # With a limit, since something that the program left running may write for ever.
            if not self._show_output():
                break
        if not self._is_reading_keys:
            return
        with suppress(termios.error):  # The terminal has gone, so there is nothing to restore.
            termios.tcsetattr(0, termios.TCSADRAIN, self._modes)

    def _resize(self) -> None:
        """Give the pseudo-terminal and the mirror the size of the person's terminal."""
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8)))
        rows, columns = termios.tcgetwinsize(self._master)
        with self._lock:
            self._mirror.resize(rows or 24, columns or 80)

    def _wait_status(self) -> int | None:
        """None while the program runs. If it is suspended, so are we, and the person has their shell back."""
        pid, status = os.waitpid(self._leader, os.WNOHANG | os.WUNTRACED)
        if not pid:
            return None
        if not os.WIFSTOPPED(status):
            return status
        self._restore_terminal()
        handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
        os.kill(0, signal.SIGTSTP)
        signal.signal(signal.SIGTSTP, handler)
        self._enter_raw_mode()
        os.kill(self._leader, signal.SIGCONT)
        return None

    def _on_signal(self, number: int) -> None:
        if number == signal.SIGCONT:
            self._enter_raw_mode()
        elif number == signal.SIGWINCH:
            with suppress(OSError):  # The terminal has gone.
                self._resize()
        elif number != signal.SIGCHLD:
            os.kill(self._leader, number)

    def _relay_once(self) -> list[int]:
        """Wait until there is output, a key or a signal, and pass bytes on. Returns the descriptors that were ready."""
        if not self._is_reading_keys:
            self._enter_raw_mode()  # `fg` sends no signal to a job that is running.
        wants_keys = self._is_reading_keys and len(self._keys) < _CHUNK
        reading = [fd for fd in self._inputs if fd != 0 or wants_keys]
        writing = [self._master] if self._keys and not self._is_typing else []
        pause = None if self._is_reading_keys else 0.1
        if self._mirror.is_behind or (self._keys and not writing):
            pause = 0.005
        readable, writable, _ = select.select(reading, writing, [], pause)
        if self._master in readable:
            self._show_output()
        if 0 in readable:
            self._read_keys()
        with self._lock:
            if writable and not self._is_typing:
                with suppress(BlockingIOError):  # It is full, so the next round tries again.
                    del self._keys[: os.write(self._master, self._keys)]
            if not (readable or writable):  # Only when idle, so that emulating never slows the real screen.
                self._mirror.catch_up(4096)
        return readable

    def _show_output(self) -> bool:
        """Copy one chunk of the program's output to the person's terminal and the mirror. False if there was none."""
        try:
            output = os.read(self._master, _CHUNK)
        except OSError:
            return False
        with self._lock:
            self._mirror.add(output)
        rest = memoryview(output)
        with suppress(OSError):  # The terminal has gone, which reading the keys will find too.
            while rest:
                select.select([], [1], [])
                with suppress(BlockingIOError):  # It is full, so the next round tries again.
                    rest = rest[os.write(1, rest) :]
        return bool(output)

    def _read_keys(self) -> None:
        try:
            keys = os.read(0, _CHUNK)
        except BlockingIOError:
            return
        except OSError:
            keys = b""
        if not keys:  # A hang-up.
            self._inputs.remove(0)
            os.kill(self._leader, signal.SIGHUP)
        with self._lock:
            self._keys += keys
            if _NOT_KEYS.sub(b"", keys):
                self._last_key = time.monotonic()
