"""Where this user's alerts go. Only `amq notify` writes that file, and nothing in a project bears on it."""

from __future__ import annotations

import os
from typing import Literal, NamedTuple

from amq.alerts import desktop
from amq.base import codec, fs
from amq.base.errors import AmqError
from amq.queue import config


class Target(NamedTuple):
    """One place for alerts. `words` are a URL alone, or a command. Either may hold a secret, so only `name` is shown.

    `id` stands for it in the state folder. It is random, since a digest of a short secret would give that away.
    """

    id: str
    kind: Literal["url", "command", "desktop"]
    name: str
    words: tuple[str, ...] = ()

    def __repr__(self) -> str:
        return f"Target({self.name})"


DESKTOP = Target("desktop", "desktop", "the desktop")


def path() -> str:
    """Not in the state folder, which holds no secret. By its name, amq's own tools refuse to attach or show it."""
    # Not by XDG_CONFIG_HOME: Codex withholds that from MCP servers, and a project's host settings can set it.
    return os.path.expanduser("~/.config/amq/alerts/secrets.json")


def of_urls(urls: list[str]) -> list[Target]:
    """Only its scheme names a URL, since with some services even the host is the secret."""
    targets = []
    for number, url in enumerate(urls, 1):
        name = f"{url.partition('://')[0].lower()}://..." + (f" (URL {number})" if len(urls) > 1 else "")
        targets.append(Target(os.urandom(8).hex(), "url", name, (url,)))
    return targets


def of_command(argv: list[str]) -> Target:
    return Target(os.urandom(8).hex(), "command", f"the command {os.path.basename(argv[0])}", tuple(argv))


def _from_json(row: codec.Json) -> Target:
    """Raises LookupError, TypeError or ValueError if it is not as `save` writes it."""
    target = Target(row["id"], row["kind"], row["name"], tuple(row["words"]))
    is_all_text = all(isinstance(word, str) for word in (target.id, target.name, *target.words))
    if not (is_all_text and target.id.isalnum() and target.kind in ("url", "command") and target.words):
        raise ValueError
    return target


def chosen() -> list[Target] | None:
    """What the person has set: [] for off, and None if there is no setting."""
    try:
        return [_from_json(row) for row in config.read_object(path(), follow=True)["targets"]]
    except FileNotFoundError:
        return None
    except (AmqError, LookupError, TypeError, ValueError):  # Their own words might quote the file.
        raise config.broken(
            path(), "it is unreadable or damaged; the person sets it again with `amq notify URL`"
        ) from None


def current() -> list[Target]:
    """Where alerts go from this process."""
    targets = chosen()
    if targets is None:
        return [DESKTOP] if desktop.program() else []
    return targets


def chosen_at() -> float:
    """In seconds since 1970; 0 if there is no setting."""
    try:
        return os.stat(path()).st_mtime
    except FileNotFoundError:
        return 0


def save(targets: list[Target]) -> None:
    folder = os.path.dirname(path())
    fs.make_dirs(folder)
    fs.replace(f"{folder}/.gitignore", b"*\n")  # Many people keep ~/.config in a public repository.
    fs.replace(path(), codec.dumps({"targets": [target._asdict() for target in targets]}) + b"\n")
