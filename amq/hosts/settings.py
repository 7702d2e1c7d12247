"""One of a host's settings files, JSON or TOML, edited in memory without disturbing the rest of it."""

from __future__ import annotations

import difflib
import tomllib
from typing import Any, TypeVar

from amq.base import fs
from amq.base.errors import from_os
from amq.hosts import jsonc
from amq.hosts.jsonc import Path
from amq.queue import config

T = TypeVar("T")


def at(content: Any, *keys: str) -> Any:
    """The value below these keys, or None."""
    for key in keys:
        content = content.get(key) if isinstance(content, dict) else None
    return content


def read(path: str) -> str | None:
    """The text exactly as it is, or None if there is no such file."""
    try:
        return fs.read(path, config.MAX_SIZE, follow=True).decode()
    except FileNotFoundError:
        return None
    except fs.TooLarge:
        raise config.broken(path, "it is over the limit of 1 MiB; shorten it") from None
    except OSError as error:
        raise from_os(error) from None
    except UnicodeError:
        raise config.broken(path, "it is not UTF-8; save it in that encoding") from None


class SettingsFile:
    def __init__(self, path: str, text: str | None, *, toml: bool) -> None:
        self._path, self._toml, self._original = path, toml, text
        text = text or ""
        self._mark = "\ufeff" if text.startswith("\ufeff") else ""
        self._newline = "\r\n" if 0 < text.count("\r\n") == text.count("\n") else "\n"
        self._text = self._unedited = text.removeprefix("\ufeff").replace(self._newline, "\n")
        try:
            self._value = self._parse()
        except (ValueError, RecursionError) as error:
            problem = f"it is not valid {'TOML' if toml else 'JSON'} ({error}); correct the file"
            raise config.broken(path, problem) from None

    def _parse(self) -> Any:
        return tomllib.loads(self._text) if self._toml else jsonc.loads(self._text)

    @property
    def text(self) -> str | None:
        """None if there was no file, or if the edits have left nothing in it."""
        if self._text == self._unedited:
            return self._original
        if "".join(self._text.split()) in ("", "{}"):
            return None
        return self._mark + self._text.replace("\n", self._newline)

    def get(self, path: Path, empty: T) -> T:
        """The value at `path`, which must be of the type of `empty`; that, if there is none."""
        value = _member(self._parent(path), path[-1]) if path else self._value
        if value is None and path:
            return empty
        if not isinstance(value, type(empty)):
            name = f'"{".".join(map(str, path))}"' if path else "its content"
            kind = {"dict": "a table" if self._toml else "an object", "list": "a list", "str": "a string"}
            raise config.broken(self._path, f"{name} must be {kind[type(empty).__name__]}; correct the file")
        return value

    def put(self, path: Path, value: object) -> None:
        """Set a key or the next index of a list, and make the parents that it lacks."""
        parent = self._parent(path)
        if len(path) > 1 and _member(self._parent(path[:-1]), path[-2]) is None:
            self.put(path[:-1], {path[-1]: value} if isinstance(path[-1], str) else [value])
        elif _member(parent, path[-1]) != value:
            self._edit(parent, path, value)

    def append(self, path: Path, value: object) -> None:
        self.put((*path, len(self.get(path, []))), value)

    def delete(self, path: Path) -> None:
        """Remove a value, and the parents that held nothing else."""
        parent = self._parent(path)
        alone = len(parent) == 1 and len(path) > 1
        if alone and (self._toml or jsonc.is_bare(jsonc.delete(self._text, path), path[:-1])):
            self.delete(path[:-1])
        else:
            self._edit(parent, path, None)

    def _parent(self, path: Path) -> Any:
        return self.get(path[:-1], {} if isinstance(path[-1], str) else [])

    def _edit(self, parent: Any, path: Path, value: object) -> None:
        _change(parent, path[-1], value)
        try:
            if self._toml:
                self._text = _edit_toml(self._text, path, value)
            else:
                self._text = jsonc.delete(self._text, path) if value is None else jsonc.put(self._text, path, value)
            # A second reading proves that this value changed, and no other.
            if self._parse() == self._value:
                return
        except ValueError:
            pass  # The edit has broken the text, which the error below covers too.
        problem = f'amq cannot change "{path[0]}" without harm; write it as a [table], without dotted keys'
        raise config.broken(self._path, problem)


def _member(parent: Any, key: str | int) -> Any:
    if isinstance(key, str):
        return parent.get(key)
    return parent[key] if key < len(parent) else None


def _change(parent: Any, key: str | int, value: object) -> None:
    if value is None:
        del parent[key]
    elif isinstance(key, int):
        parent.append(value)
    else:
        parent[key] = value


def _edit_toml(text: str, path: Path, value: object) -> str:
    import tomlkit

    parent: Any
    document = parent = tomlkit.parse(text)
    for key in path[:-1]:
        parent = parent[key]
    _change(parent, path[-1], value)
    # tomlkit counts the comment above a table as part of the table before it, and would delete it with that.
    old, new = (version.splitlines(keepends=True) for version in (text, tomlkit.dumps(document)))
    lines = []
    for verb, start, end, new_start, new_end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        lines += [line for line in old[start:end] if verb == "delete" and line.lstrip().startswith("#")]
        lines += new[new_start:new_end]
    return "".join(lines)
