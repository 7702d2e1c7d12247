"""The ways in which a waker can give an agent the doorbell, and get the person's attention if none works."""

from __future__ import annotations

import os
import shutil
import termios
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress

from amq.base import text
from amq.base.errors import AmqError
from amq.hosts import catalog, state
from amq.hosts.wake import processes
from amq.hosts.wake.checked_wake import CheckedWake
from amq.hosts.wake.dialog import Dialog
from amq.hosts.wake.keyboard import Keyboard, NotNow, reads_whole_lines
from amq.hosts.wake.options import Options
from amq.hosts.wake.screen_server import Answerer
from amq.queue import presence

# The rewake hook frees its lock just as it wakes the agent. For this many seconds after, the mail is still left to it.
_AFTER_REWAKE = 5
_STILL = 3  # Seconds. A working host animates its screen, so one that stands still this long has ended its turn.


class Starting(NotNow):
    """The agent is about to show its prompt, which is no reason to ring the person's bell."""


class WakeRoutes(ABC):
    """How a `Waker` reaches one agent."""

    @abstractmethod
    def host_will_tell(self, has_mail: bool) -> bool:
        """Whether a hook or another waker is going to tell the agent, so that this waker should not."""

    @abstractmethod
    def tell(self, doorbell: str) -> None:
        """Give the agent the doorbell. Raises NotNow to be tried again soon, and AmqError if no route is left."""

    def ring(self, notice: str = "") -> bool:
        """Get the person's attention, giving the agent no input. False if there is no way to."""
        return False


class TerminalRoutes(WakeRoutes):
    """For a waker outside the host. It tries a command of the host's, then the program in --inject-via, then typing.

    `mode` names the usual route, for the waker's record.
    """

    def __init__(
        self, mailbox_dir: str, options: Options, keyboard: Keyboard, log: Callable[[str], None] = lambda _: None
    ) -> None:
        if options.inject_via and not shutil.which(options.inject_via):
            raise AmqError(f'the injector "{options.inject_via}" is not a program; check its path and its mode')
        self._mailbox_dir, self._options, self._keyboard, self._log = mailbox_dir, options, keyboard, log
        self._checked_wake = CheckedWake(mailbox_dir, keyboard)
        self._rewake_seen_at = float("-inf")
        self._served_before = state.served(mailbox_dir) if options.awaits_server else None
        self._prompt_at = float("inf")
        # A waker with an owner starts before its agent does, so a record that is there already is another's.
        self._earlier_agents_record = state.read(mailbox_dir) if options.owner else {}
        typing = ("paste" if options.inject_mode == "paste" else "raw") if self._may_type() else "none"
        self.mode = "inject-via" if options.inject_via else typing

    def _may_type(self) -> bool:
        return self._keyboard.is_there() and self._options.inject_mode != "none"

    def _hook_record(self) -> dict[str, object]:
        """The record of this agent's hooks; empty until one has run."""
        return {} if (record := state.read(self._mailbox_dir)) == self._earlier_agents_record else record

    def _is_loading(self) -> bool:
        """Whether a new host has yet to load amq's tools. It takes prompts before that, but could not read mail."""
        if state.served(self._mailbox_dir) != self._served_before:
            return False
        self._keyboard.typed()  # Raises while there is no prompt.
        self._prompt_at = min(self._prompt_at, time.monotonic())
        return time.monotonic() < self._prompt_at + state.LOADING

    def host_will_tell(self, has_mail: bool) -> bool:
        if not has_mail:
            self._checked_wake.forget()
        with suppress(OSError):  # If the lock cannot be tested, waking twice is better than not at all.
            if state.is_rewake_armed(self._mailbox_dir):
                self._rewake_seen_at = time.monotonic()
        if time.monotonic() < self._rewake_seen_at + _AFTER_REWAKE:
            return True
        record = self._hook_record()
        if not state.is_busy(record):
            return False
        if not (has_mail and self._may_type()):
            return True
        # Some turns end without any hook, as on Esc or on an error from the model. The agent then only seems busy.
        return min(self._keyboard.still_for(), state.age(record)) <= _STILL

    def _hosts_own_command(self, doorbell: str) -> list[str]:
        """The host's command that wakes its agent, or []. It can take seconds, so a waker with an owner types."""
        record = self._hook_record()
        host, conversation, pid = catalog.find(str(record.get("host"))), record.get("session_id"), record.get("pid")
        if not host or not isinstance(conversation, str) or (self._options.owner and self._may_type()):
            return []
        return host.wake_command(conversation, pid if isinstance(pid, int) else 0, doorbell)

    def _close_quota_dialog(self) -> None:
        """A host that waits at its dialog about a quota takes no prompt. Raises NotNow if that has just been closed."""
        host = catalog.find(str(self._hook_record().get("host")))
        if not host or presence.activity(self._mailbox_dir).state != "limited":
            return
        answerer = Answerer(self._keyboard)
        if not (shown := answerer.view()["dialog"]):
            return
        dialog = Dialog.from_json(shown)
        if (index := host.way_out_of_limit([choice.label for choice in dialog.choices])) is not None:
            answerer.press(dialog.choices[index].key, dialog.digest)
            raise Starting("the agent is ending its turn")

    def tell(self, doorbell: str) -> None:
        options, programs = self._options, []
        if command := self._hosts_own_command(doorbell):
            programs.append(command)
        if options.inject_via:
            programs.append([options.inject_via, *options.inject_arg, options.inject_cmd or doorbell])
        failure = AmqError("")
        for argv in programs:
            try:
                processes.run(argv, options.inject_timeout)
                return self._log(f"told the agent through {argv[0]}")
            except AmqError as error:
                failure = error
                self._log(str(error))
        if not self._may_type():
            raise failure
        try:
            if self._is_loading():
                raise Starting("the agent is starting")
            self._close_quota_dialog()
            self._checked_wake.wake(doorbell, self._hook_record())
        except NotNow as error:
            if programs:  # Trying again soon would run the failing program several times a second.
                raise AmqError(f"{failure}, and {error}") from None
            raise
        self._log("told the agent by typing")

    def ring(self, notice: str = "") -> bool:
        notice = text.one_line(notice)
        try:
            with open(os.open("/dev/tty", os.O_WRONLY | os.O_NOCTTY | os.O_NONBLOCK), "wb", buffering=0) as tty:
                if not notice or self._keyboard.show(notice):
                    shown = ""
                elif reads_whole_lines(tty.fileno()):
                    shown = f"\r\n{notice}\r\n"
                else:  # Text would garble a program that draws its own screen: use the title and a notification.
                    shown = f"\x1b]2;{notice}\x1b\\\x1b]9;{notice}\x1b\\"
                tty.write(f"\a{shown}".encode())
        except (OSError, termios.error):
            return False
        return True
