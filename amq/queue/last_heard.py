"""An agent's last words and the question of its dialog, kept for the person in the per-user state folder.

Either may hold a secret, so neither goes into the queue, which every agent reads. An agent has one small file for each
topic, which the next note replaces.
"""

from __future__ import annotations

import os

from amq.base import clock, codec, fs, state_folder
from amq.queue import config

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Literal

    # Its last words; what its dialog asks, by its host's hook; the digest of the dialog that a command last showed.
    Topic = Literal["said", "asks", "shown"]

LONGEST = 4000  # Characters.
_FOLDER = "heard"


class Note:
    """`at` is when it was kept. `tokens` is the size of the agent's context then, if its host has said."""

    def __init__(self, text: str, at: str, tokens: int | None) -> None:
        self.text = text
        self.at = at
        self.tokens = tokens


def _path(mailbox_dir: str, topic: str) -> str:
    """By the inode, since a mailbox's path has many spellings, and may be too long for a file's name."""
    return state_folder.path(_FOLDER, f"{os.stat(mailbox_dir).st_ino}.{topic}")


def _shortened(words: str) -> str:
    """Keeps both ends: an answer's conclusion, and the last part of a command, matter as much as the start."""
    if len(words) <= LONGEST:
        return words
    half = LONGEST // 2
    return f"{words[:half]}\n[{len(words) - LONGEST:,} characters are left out]\n{words[-half:]}"


def keep(mailbox_dir: str, topic: Topic, words: str, tokens: int | None = None) -> None:
    """A note that cannot be written is lost, since no hook or job may fail for want of it."""
    record = {"mailbox": mailbox_dir, "text": _shortened(words.strip()), "at": clock.stamp(), "tokens": tokens}
    try:
        path = _path(mailbox_dir, topic)
        if fs.exists(path):
            # The old note must not pass for the latest if the write fails. And on ext4, a rename over a file first
            # writes the new one out, which takes three times as long.
            fs.discard(path)
        else:
            fs.make_dirs(os.path.dirname(path))
            sweep()  # Queues are also deleted without amq.
        fs.replace(path, codec.dumps(record), sync=False)
    except OSError:
        return


def forget(mailbox_dir: str, topic: Topic) -> None:
    try:
        fs.discard(_path(mailbox_dir, topic))
    except OSError:
        return  # The mailbox has gone, and `sweep` takes its notes.


def read(mailbox_dir: str, topic: Topic) -> Note | None:
    """None if there is no such note, or it is damaged, or of a mailbox on another disk that has the same inode."""
    try:
        record = config.read_or_empty(_path(mailbox_dir, topic))
        if not os.path.samefile(str(record.get("mailbox", "")), mailbox_dir):
            return None
    except FileNotFoundError:
        return None
    words, at, tokens = record.get("text"), record.get("at"), record.get("tokens")
    if not (isinstance(words, str) and isinstance(at, str)):
        return None
    return Note(words, at, tokens if isinstance(tokens, int) else None)


def _has_lost_its_mailbox(path: str) -> bool:
    mailbox_dir = str(config.read_or_empty(path).get("mailbox", ""))
    if not mailbox_dir:
        return False  # Another process is replacing it.
    return not (os.path.isdir(mailbox_dir) and _path(mailbox_dir, path.rpartition(".")[2]) == path)


def sweep() -> None:
    """Delete the notes of every mailbox that has gone."""
    folder = state_folder.path(_FOLDER)
    if not os.path.isdir(folder):
        return
    for name in os.listdir(folder):
        is_a_draft = name.startswith(".")  # Another process is writing it.
        if not is_a_draft and _has_lost_its_mailbox(f"{folder}/{name}"):
            fs.discard(f"{folder}/{name}")
