"""Edit JSON text in place, so that its comments, trailing commas and layout stay as they are."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, field
from typing import Any

Path = tuple[str | int, ...]

_GAP = re.compile(r"(?:[ \t\r\n]+|//[^\r\n]*|/\*.*?\*/)*", re.DOTALL)
_scalar = json.JSONDecoder().raw_decode


@dataclass
class _Node:
    start: int  # Of its key, if it has one.
    end: int
    value: Any
    comma: int = 0  # Where the comma after it is, if there is one.
    children: dict[str | int, _Node] = field(default_factory=dict)


def _skip(text: str, at: int) -> int:
    gap = _GAP.match(text, at)
    return gap.end() if gap else at


def _node(text: str, start: int) -> _Node:
    close = {"{": "}", "[": "]"}.get(text[start : start + 1])
    if not close:
        value, end = _scalar(text, start)
        return _Node(start, end, value)
    children: dict[str | int, _Node] = {}
    at = _skip(text, start + 1)
    while not text.startswith(close, at):
        first, key = at, len(children)
        if close == "}":
            key, at = _scalar(text, at)
            if not isinstance(key, str) or not text.startswith(":", at := _skip(text, at)):
                raise json.JSONDecodeError('Expecting "key":', text, first)
            if key in children and key != "//":  # That one is a way to write comments.
                raise json.JSONDecodeError(f'"{key}" appears twice', text, first)
            at = _skip(text, at + 1)
        children.pop(key, None)
        child = children[key] = _node(text, at)
        child.start, at = first, _skip(text, child.end)
        if text.startswith(",", at):
            child.comma, at = at, _skip(text, at + 1)
        elif not text.startswith(close, at):
            raise json.JSONDecodeError(f"Expecting ',' or '{close}'", text, at)
    values = {key: child.value for key, child in children.items()}
    return _Node(start, at + 1, values if close == "}" else list(values.values()), children=children)


def _find(text: str, path: Path) -> _Node:
    node = _node(text, _skip(text, 0))
    if (rest := _skip(text, node.end)) < len(text):
        raise json.JSONDecodeError("Extra data", text, rest)
    for key in path:
        node = node.children[key]
    return node


def _margin(text: str, at: int) -> str:
    line = text[text.rfind("\n", 0, at) + 1 : at]
    return line[: len(line) - len(line.lstrip(" \t"))]


def loads(text: str) -> Any:
    """Raises ValueError. A text with nothing but comments is an empty object."""
    return _find(text, ()).value if _skip(text, 0) < len(text) else {}


def is_bare(text: str, path: Path) -> bool:
    """Whether an object or list holds nothing, not even a comment."""
    node = _find(text, path)
    return bool(re.fullmatch(r'("[^"]*"\s*:\s*)?[{\[]\s*[}\]]', text[node.start : node.end]))


def put(text: str, path: Path, value: object) -> str:
    """Set a key, or append to a list. The parent must exist."""
    if _skip(text, 0) == len(text):
        text += "{}\n" if text[-1:] in "\n" else "\n{}\n"
    parent, key = _find(text, path[:-1]), path[-1]
    label = f"{json.dumps(key)}: " if isinstance(key, str) else ""
    unit = next((_margin(text, child.start) for child in _find(text, ()).children.values()), "") or "  "
    inline = label + json.dumps(value, ensure_ascii=False)
    block = label + json.dumps(value, ensure_ascii=False, indent=unit)
    if old := parent.children.get(key):
        return text[: old.start] + inline + text[old.end :]
    # After any comment that belongs to the last member.
    at = len(text[: parent.end - 1].rstrip())
    outer = _margin(text, parent.start)
    if not parent.children:
        closing = "" if "\n" in text[at : parent.end] else f"\n{outer}"
        return text[:at] + f"\n{block}".replace("\n", f"\n{outer}{unit}") + closing + text[at:]
    last = [*parent.children.values()][-1]
    if "\n" not in text[parent.start : last.start]:
        return f"{text[: last.end]}, {inline}{text[last.end :]}"
    added = f"\n{block}".replace("\n", f"\n{_margin(text, last.start)}")
    if last.comma:
        return f"{text[:at]}{added},{text[at:]}"
    return f"{text[: last.end]},{text[last.end : at]}{added}{text[at:]}"


def delete(text: str, path: Path) -> str:
    parent = _find(text, path[:-1])
    node = parent.children.pop(path[-1])
    before, after = text[: node.start], text[node.end :]
    if node.comma:
        after = text[node.end : node.comma] + text[node.comma + 1 :]
    elif parent.children:
        comma = [*parent.children.values()][-1].comma
        before = before[:comma] + before[comma + 1 :]
    # The line break before it may end a comment, so it can go only if another follows.
    if after.startswith(("\n", "\r")) or "\n" not in before[len(before.rstrip()) :]:
        before = before.rstrip()
    return before + after
