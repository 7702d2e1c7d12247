"""A message's text as HTML that stays text.

Mail mixes Markdown with tracebacks, YAML and patches, which a Markdown renderer would change. So it is shown as it was
written, line for line, and only styled. All that is left out is colour codes, fences, and the rules of a table.
"""

from __future__ import annotations

import functools
import html
import re
from collections.abc import Callable, Iterable, Iterator

from markupsafe import Markup, escape

from amq.base import text
from amq.web import diffs

MAX_SHOWN = 100_000  # Characters of one body.
_COLOUR_CODE = re.compile(r"\x1b(\[[0-9;:]*[mK]|\(B)")
_FENCE = re.compile(r" *(`{3,})([^`]*)")  # Not ~~~, with which Python underlines a line of a traceback.
_TABLE_RULE = re.compile(r":?-+:?")
_CELL_PART = re.compile(r"`[^`]+`|\\\||.")  # A | in code, or after a backslash, ends no cell.
_HEADING = re.compile(r"#{2,6} \S")  # A single # more often starts a comment.
_COLUMNS = re.compile(r"\S( {3,}|\t+)\S|^ *[|│┃║]", re.MULTILINE)
_INDENTED = re.compile(r"^[ \t]", re.MULTILINE)
# Brackets belong to an address only in pairs, and punctuation at its end belongs to the sentence.
_URL = r"""\b(?:https?://|mailto:)(?:[^\s<>"`()\[\]]|\([^\s<>"`()]*\)|\[[^\s<>"`\[\]]*\])+(?<![.,;:!?'*])"""
_INLINE = re.compile(
    rf"(?P<url>{_URL})|`(?P<code>[^`\n]+)`|(?<![^\s(])\*\*(?P<strong>[^\s*][^*\n]*)(?<!\s)\*\*", re.IGNORECASE
)
_ONLY_URLS = re.compile(rf"(?P<url>{_URL})", re.IGNORECASE)


def plain(words: str) -> str:
    """Without colour codes, and with other control characters spelled out."""
    return text.inert(_COLOUR_CODE.sub("", words))


def _styled(words: str, pattern: re.Pattern[str] = _INLINE) -> Markup:
    parts, done = [], 0
    for match in pattern.finditer(words):
        parts.append(escape(words[done : match.start()]))
        if match.lastgroup == "url":
            parts.append(Markup('<a href="{0}">{0}</a>').format(match[0]))
        elif match.lastgroup == "code":
            parts.append(Markup("<i>`</i><code>{}</code><i>`</i>").format(_styled(match["code"], _ONLY_URLS)))
        else:
            parts.append(Markup("<i>**</i><strong>{}</strong><i>**</i>").format(_styled(match["strong"])))
        done = match.end()
    return Markup("").join([*parts, words[done:]])


def _block(code: str) -> Markup:
    """Its lines are not wrapped, so a keyboard must be able to focus it and scroll."""
    return Markup('<pre class="unwrapped" tabindex="0"><code>{}</code></pre>').format(_styled(code, _ONLY_URLS))


def _patch(lines: list[str]) -> Markup:
    return Markup("<pre><code>{}</code></pre>").format(diffs.diff("\n".join(lines).rstrip("\n")))


def _fenced(lines: list[str], first: int, fence: str, label: str) -> tuple[Markup, int]:
    """The block that opens at `first`, and the number of the line after it."""
    end = first + 1
    while end < len(lines) and not (lines[end].strip().startswith(fence) and not lines[end].strip(" \t`")):
        end += 1
    indent = lines[first].partition("`")[0]
    code = [line.removeprefix(indent) for line in lines[first + 1 : end]]
    if label in ("diff", "patch") or (not label and diffs.is_patch("\n".join(code))):
        return _patch(code), end + 1
    caption = Markup('<p class="caption">{}</p>').format(label) if label else Markup()
    return caption + _block("\n".join(code)), end + 1


def _cells(row: str) -> list[str]:
    cells: list[list[str]] = [[]]
    for part in _CELL_PART.findall(row.strip().removeprefix("|")):
        if part == "|":
            cells.append([])
        else:
            cells[-1].append(part)
    return ["".join(cell).strip() for cell in (cells if cells[-1] else cells[:-1])]


def _starts_a_table(lines: list[str], number: int) -> bool:
    if "|" not in lines[number] or number + 1 == len(lines) or "|" not in lines[number + 1]:
        return False
    rules = _cells(lines[number + 1])
    return bool(rules) and all(map(_TABLE_RULE.fullmatch, rules))


def _alignment(rule: str) -> str:
    """Of a table's column, by the colons in the rule under its heading."""
    if not rule.endswith(":"):
        return "left"
    return "center" if rule.startswith(":") else "right"


def _table(lines: list[str]) -> Markup:
    """If its rows differ in length, nobody can tell which cell is in which column, and it is shown as it is."""
    head, rules, *rows = map(_cells, lines)
    if any(len(row) != len(rules) for row in (head, *rows)):
        return _block("\n".join(lines))
    sides = list(map(_alignment, rules))

    def tr(tag: str, cells: list[str]) -> Markup:
        cell = Markup('<{0} class="{1}">{2}</{0}>')
        shown = (cell.format(tag, side, _styled(words)) for side, words in zip(sides, cells, strict=True))
        return Markup("<tr>{}</tr>").format(Markup("").join(shown))

    table = Markup('<table tabindex="0"><thead>{}</thead><tbody>{}</tbody></table>')
    return table.format(tr("th", head), Markup("").join(tr("td", row) for row in rows))


def _paragraph(lines: list[str]) -> Markup:
    """Where spaces line things up, the font has a fixed width. Columns are also kept from wrapping."""
    words = "\n".join(lines)
    if len(_COLUMNS.findall(words)) > 1:
        return _block(words)
    style = "words fixed" if _INDENTED.search(words) else "words"
    if len(lines) == 1 and _HEADING.match(words):
        style = "words heading"
    return Markup('<p class="{}">{}</p>').format(style, _styled(words))


def _blocks(lines: list[str]) -> Iterator[Markup]:
    number = 0
    while number < len(lines):
        first, number = number, number + 1
        if fence := _FENCE.fullmatch(lines[first]):
            block, number = _fenced(lines, first, fence[1], fence[2].strip())
            yield block
        elif diffs.starts_at(lines, first):
            number = diffs.end_of(lines, first)
            yield _patch(lines[first:number])
        elif _starts_a_table(lines, first):
            while number < len(lines) and "|" in lines[number]:
                number += 1
            yield _table(lines[first:number])
        elif lines[first].strip():
            while number < len(lines) and not _ends_a_paragraph(lines, number):
                number += 1
            yield _paragraph(lines[first:number])


def _ends_a_paragraph(lines: list[str], number: int) -> bool:
    line = lines[number]
    return bool(
        not line.strip() or _FENCE.fullmatch(line) or diffs.starts_at(lines, number) or _starts_a_table(lines, number)
    )


@functools.lru_cache(256)  # A live page shows the same bodies again and again.
def _html(words: str) -> Markup:
    return Markup("\n").join(_blocks(plain(words).split("\n")))


def body(words: str) -> Markup:
    shown = words[:MAX_SHOWN]
    if shown == words:
        return _html(words)
    note = Markup('<p class="quiet">{:,} more characters are in the raw text.</p>').format(len(words) - len(shown))
    return _html(shown) + note


def marked(shown: str, find: Callable[[str], Iterable[tuple[int, int]]] | None) -> Markup:
    """Text, or the HTML that this module has made of it, with a mark on each span that `find` gives for a line."""
    if not find:
        return escape(shown)
    parts = []
    for part in re.split(r"(<[^>]*>|\n)", str(escape(shown))):
        if part.startswith("<"):
            parts.append(Markup(part))
            continue
        line, done = html.unescape(part), 0
        for start, end in sorted(find(line)):
            if start >= done:
                parts.append(Markup("{}<mark>{}</mark>").format(line[done:start], line[start:end]))
                done = end
        parts.append(escape(line[done:]))
    return Markup("").join(parts)


def excerpt(words: str, length: int = 200) -> str:
    """Its first words on one line, without code."""
    start = plain(words[: 4 * length])
    prose = re.split(rf"(?m)^```|{diffs.START.pattern}", start, maxsplit=1)[0].strip() or start
    unmarked = _INLINE.sub(lambda match: match["code"] or match["strong"] or match[0], prose)
    line = " ".join(unmarked.split())
    return line if len(line) <= length else f"{line[:length]}…"
