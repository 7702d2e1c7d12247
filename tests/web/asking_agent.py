"""A stand-in for a host under `amq start`, whose dialog a test can replace at any moment. Run it to be that host."""

import os
import select
import sys
import termios
import threading
import tty
from contextlib import suppress
from pathlib import Path

CHOICES = ["Yes", "Yes, and don't ask again for <b>this</b> command in this project", "No, and say what to do instead"]


class AskingAgent:
    """The test's side. The host runs on a pseudo-terminal, and the two talk through files."""

    def __init__(self, project, handle, session=""):
        self._project, self._name = project, f"{handle}@/{session}"
        self._folder = project.path.with_name(f"{handle}-{session}")
        self._folder.mkdir()
        for name in ("question", "keys", "answers"):
            (self._folder / name).touch()
        self._master, slave = os.openpty()
        termios.tcsetwinsize(self._master, (30, 100))
        line = f"start {sys.executable} --me {handle} {f'--session {session}' if session else ''} --"
        self._process = project.start(
            line, __file__, self._folder, env={"TERM": "xterm-256color"}, preexec_fn=lambda: os.login_tty(slave)
        )
        os.close(slave)
        self._reader = threading.Thread(target=self._read_its_output)
        self._reader.start()

    def _read_its_output(self):
        with suppress(OSError):  # On Linux, that is how a terminal ends.
            while os.read(self._master, 1 << 16):
                pass

    def ask(self, command):
        """Returns once amq sees the dialog."""
        from support import eventually  # The host itself cannot import that.

        (self._folder / "next").write_text(command)
        (self._folder / "next").replace(self._folder / "question")

        def is_seen():
            [agent] = self._project.json("peek", self._name)["agents"]
            return agent["dialog"] and command in agent["dialog"]["text"]

        eventually(is_seen, 60)

    def withdraw(self):
        """Close the dialog, as an answer at the terminal would."""
        (self._folder / "question").write_text("")

    def keys(self):
        return (self._folder / "keys").read_bytes()

    def answers(self):
        return (self._folder / "answers").read_text().splitlines()

    def close(self):
        self._process.terminate()
        self._process.wait(20)
        self._reader.join()
        os.close(self._master)


def _draw(command, highlighted):
    rows = ["", "● At work", "", "> "]
    if command:
        choices = [f" {'❯' if n == highlighted else ' '} {n + 1}. {label}" for n, label in enumerate(CHOICES)]
        rows = ["─" * 90, " Run this command?", "", f"   {command}", "", *choices, "", " Esc to cancel"]
    os.write(1, ("\x1b[H\x1b[2J" + "\r\n".join(rows)).encode())


def _be_the_host(folder):
    tty.setraw(0)
    asked, command, highlighted = "", "", 0
    _draw(command, highlighted)
    with open(folder / "keys", "ab", 0) as keys, open(folder / "answers", "ab", 0) as answers:
        while True:
            if select.select([0], [], [], 0.05)[0]:
                keys.write(key := os.read(0, 100))
                highlighted += key.endswith(b"B") - key.endswith(b"A")
                if key == b"\r":
                    answers.write(f"{highlighted + 1}: {command}\n".encode())
                    command = ""
            elif (question := (folder / "question").read_text()) != asked:
                asked, command, highlighted = question, question, 0
            else:
                continue
            _draw(command, highlighted)


if __name__ == "__main__":
    _be_the_host(Path(sys.argv[1]))
