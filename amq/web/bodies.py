"""A message's text as HTML that stays text: Markdown, with its patches shown as diffs."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterable
from typing import Any

from markdown_it import MarkdownIt
from markdown_it.rules_block import StateBlock
from markdown_it.rules_core import StateCore
from markupsafe import Markup

MAX_SHOWN = 100_000  # Characters of one body.
_MAX_CELLS = 10_000
_MAX_BRACKETS = 1000  # Each [ may start a link, and the parser searches the text for its end.
_DEEPLY_NESTED = re.compile(r"(?m)^(?: {0,8}(?:[-*+] |>|\d{1,9}[.)] )){12}|^[ \t>]{30,}(?:[-*+]|\d{1,9}[.)]) ")
_REFERENCE = re.compile(r"\]:(?:.|\n(?![ \t]*\n))*")  # Its address and title end with the paragraph at the latest.
_HUNK = re.compile(r"@@ -\d+(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@")
_PATCH = re.compile(rf"^(?:diff --git |--- .*\n\+\+\+ |{_HUNK.pattern})", re.MULTILINE)
_ABOUT_A_FILE = (
    "diff ",
    "index ",
    "--- ",
    "+++ ",
    "new ",
    "old ",
    "deleted ",
    "rename ",
    "copy ",
    "similarity ",
    "Binary ",
)
_CLASSES = {"+": "added", "-": "removed", "@": "hunk"}


def is_patch(text: str) -> bool:
    return bool(_PATCH.search(text))


def diff(lines: Iterable[str] | str) -> Markup:
    def kind(line: str) -> str:
        is_heading = line.startswith(("diff --git ", "--- a/", "+++ b/", "--- /dev/null", "+++ /dev/null"))
        return "file" if is_heading else _CLASSES.get(line[:1], "")

    lines = lines.removesuffix("\n").split("\n") if isinstance(lines, str) else lines
    return Markup("").join(Markup('<span class="line {}">{}\n</span>').format(kind(line), line) for line in lines)


def _patch_rule(state: StateBlock, first: int, end: int, silent: bool) -> bool:
    """A patch without a fence. A blank line ends it, unless its hunk has lines to come: editors strip their space."""

    def line(number: int) -> str:
        return state.src[state.bMarks[number] : state.eMarks[number]] if number < end else ""

    if not _PATCH.match(f"{line(first)}\n{line(first + 1)}"):
        return False
    if silent:
        return True
    number = first
    old, new = 0, 0  # How many lines of the old and of the new file the current hunk has still to show.
    while number < end:
        if hunk := _HUNK.match(words := line(number)):
            old, new = (int(count or 1) for count in hunk.groups())
        elif words[:1] in ("", " ", "+", "-") and old + new > 0:
            old, new = max(old - (words[:1] != "+"), 0), max(new - (words[:1] != "-"), 0)
        elif re.match(r"[-+] \S", words) or not (words.strip() and words.startswith((*_ABOUT_A_FILE, *" +-\\"))):
            break
        number += 1
    token = state.push("fence", "code", 0)
    token.info, token.content, state.line = "diff", "\n".join(map(line, range(first, number))).rstrip("\n"), number
    return True


def _fit_to_the_page(state: StateCore) -> None:
    """Turn `style`, which the page's security policy forbids, and headings, which are the page's own, into classes.

    A table may scroll sideways, so a keyboard must be able to focus it.
    """
    for token in state.tokens:
        if style := str(token.attrs.pop("style", "")):
            token.attrs["class"] = style.removeprefix("text-align:")
        elif token.type == "table_open":
            token.attrs["tabindex"] = "0"
        elif token.type in ("heading_open", "heading_close"):
            token.tag, token.attrs = "p", {"class": "heading"} if token.nesting == 1 else {}


def _keep_marks(state: StateCore) -> None:
    """In mail about code, `__init__`, `2*3*4` and `src/**/a/**` mean themselves. Only ** at a word's start is bold."""
    for inline in state.tokens:
        is_bold: list[bool] = []
        before = " "
        for token in inline.children or ():
            if token.type in ("em_open", "strong_open"):
                is_bold.append(token.markup == "**" and before in " \n(")
            if token.tag in ("em", "strong") and not (is_bold[-1] if token.nesting == 1 else is_bold.pop()):
                token.type, token.tag, token.nesting, token.content = "text", "", 0, token.markup
            before = token.content[-1:] or (before if token.type == "text" else " ")


class _Markdown(MarkdownIt):
    def validateLink(self, url: str) -> bool:
        return url.lower().startswith(("http://", "https://", "mailto:"))


def _highlight(code: str, language: str, _: str) -> str:
    return str(diff(code)) if language in ("diff", "patch") or (not language and is_patch(code)) else ""


_markdown = _Markdown("js-default", {"html": False, "breaks": True, "highlight": _highlight})
# An underlined heading is more often a rule or the start of a patch, and a backslash part of a path or a pattern.
_markdown.disable(["image", "lheading", "escape", "entity"])
_options: Any = {"alt": ["paragraph", "reference", "blockquote", "list"]}
_markdown.block.ruler.before("table", "patch", _patch_rule, _options)
_markdown.core.ruler.push("fit_to_the_page", _fit_to_the_page)
_markdown.core.ruler.push("keep_marks", _keep_marks)


def _would_swell(text: str) -> bool:
    """Whether Markdown could make far more of it than it is: short rows are padded, and references are copied."""
    cells = columns = 0
    for line in re.split(r"\r\n?|\n", text):
        columns = max(columns, line.count("|") + 1) if line.strip(" \t") else 0
        cells += columns
    longest_reference = max(map(len, _REFERENCE.findall(text)), default=0)
    return cells > _MAX_CELLS or longest_reference * text.count("]") > 20 * MAX_SHOWN


@functools.lru_cache(256)  # A live page shows the same bodies again and again.
def _html(text: str) -> Markup:
    is_slow = text.count("[") > _MAX_BRACKETS or _DEEPLY_NESTED.search(text)
    is_json = re.match(r'\s*(\[\s*)?\{\s*"', text)
    if is_slow or is_json or _would_swell(text):
        return Markup("<pre><code>{}</code></pre>").format(diff(text) if is_patch(text) else text)
    return Markup(_markdown.render(text))


def body(text: str) -> Markup:
    shown = text[:MAX_SHOWN]
    if shown == text:
        return _html(text)
    note = Markup('<p class="quiet">{:,} more characters are in the raw text.</p>').format(len(text) - len(shown))
    return _html(shown) + note


def excerpt(text: str, length: int = 200) -> str:
    """Its first words on one line, without code."""
    start = text[: 4 * length]
    prose = re.split(rf"(?m)^```|{_PATCH.pattern}", start, maxsplit=1)[0].strip() or start
    words = " ".join(prose.replace("**", "").replace("`", "").split())
    return words if len(words) <= length else f"{words[:length]}…"
