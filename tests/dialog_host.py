"""A stand-in for a host, to run under `amq start` or in tmux: `python dialog_host.py COMMAND...`.

It asks for permission to run each command in turn, and then shows an input box. What is chosen, and each line that is
submitted, is a line of the file `heard`. While the file `spoil` holds a number above 0, Enter counts that down and
makes a new line, as it does in a host that takes it for part of a paste.
"""

import os
import re
import subprocess
import sys
import tty
from pathlib import Path

CHOICES = os.environ.get("CHOICES", "Yes|Yes, and do not ask again|No").split("|")
RULE = "─" * 50


def keys():
    """Text and backspaces come in runs, so that a test need not read a redrawn screen for each."""
    while data := os.read(0, 4096):
        yield from re.findall(r"\x1b[\[O][A-D]|\x7f+|[ -~]+|.", data.decode(), re.DOTALL)
    sys.exit()


def draw(*rows):
    os.write(1, ("\x1b[?25l\x1b[H\x1b[2J" + "\n".join(rows).replace("\n", "\r\n")).encode())


def log(line):
    with open("heard", "a") as heard:
        print(line, file=heard)


def ask(command, pressed):
    at = 0
    while True:
        choices = [f" {'❯' if index == at else ' '} {index + 1}. {label}" for index, label in enumerate(CHOICES)]
        draw(RULE, " Run this command?", f"   {command}", "", *choices, "", " esc to cancel")
        if (key := next(pressed)) == "\r":
            return log(f"{command}: {CHOICES[at]}")
        at = (at + {"\x1b[A": -1, "\x1b[B": 1}.get(key, 0)) % len(CHOICES)


def is_spoilt():
    left = int(Path("spoil").read_text()) if Path("spoil").exists() else 0
    if left:
        Path("spoil").write_text(str(left - 1))
    return left > 0


def prompt(pressed):
    line = ""
    while True:
        draw("● 1. The flag takes yes/no.", RULE, "❯ " + line.replace("\n", "\n  "), RULE)
        if (key := next(pressed)).startswith("\x7f"):
            line = line[: -len(key)]
        elif key != "\r":
            line += key
        elif is_spoilt():
            line += "\n"
        else:
            return line


def main():
    tty.setraw(0)
    pressed = keys()
    for command in sys.argv[1:]:
        ask(command, pressed)
    while True:
        log(line := prompt(pressed))
        if line.startswith(": amq"):
            draw(RULE, "❯ ", RULE)
            subprocess.run(["amq", "drain"], stdout=subprocess.DEVNULL)


if __name__ == "__main__":
    main()
