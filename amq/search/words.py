"""What a search query matches. The index only narrows the candidates; these rules decide."""

from __future__ import annotations

from amq.base import codec
from amq.base.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.message import Message

    Span = tuple[int, int]

MAX_QUERY = 1000
_SNIPPET = 160
# Unicode does not take these apart, though people type them plain.
_PLAIN = str.maketrans("łøđħŧ\u2018\u2019\u02bc", "lodht'''")
# Marks that people leave out: accents, Hebrew and Arabic vowels, and what only changes how a character is drawn.
_OPTIONAL_MARKS = ((0x300, 0x36F), (0x591, 0x5C7), (0x610, 0x6ED), (0x8CA, 0x8FF), (0x20D0, 0x20FF), (0xFE00, 0xFE0F))
_TATWEEL = "\u0640"
# Where a part of an identifier starts: refresh|Access|Token, HTTP|Retry, but not UR|Ls.
_HUMPS = ("aA", "0A", "AAaa")
_PART = 12  # Of what follows a hump, the index keeps this many characters.
# Scripts that do not put spaces between words: Thai to Myanmar, Khmer, CJK with kana, and Hangul.
_UNSPACED = (
    (0xE00, 0x11FF),
    (0x1780, 0x17FF),
    (0x2E80, 0xA4CF),
    (0xAC00, 0xD7FF),
    (0xF900, 0xFAFF),
    (0x20000, 0x3FFFF),
)


def _is_unspaced(char: str) -> bool:
    return char > "\u0dff" and any(low <= ord(char) <= high for low, high in _UNSPACED)


def _is_mark(char: str) -> bool:
    if char < "\u0300":
        return False
    from unicodedata import category

    return category(char)[0] == "M"


def _is_letter(char: str) -> bool:
    """Whether a character runs on with its neighbours to form a word."""
    return (char.isalnum() or _is_mark(char)) and not _is_unspaced(char)


def _is_optional(char: str) -> bool:
    return char == _TATWEEL or (_is_mark(char) and any(low <= ord(char) <= high for low, high in _OPTIONAL_MARKS))


class _Folding(dict[int, str]):
    """A table for `str.translate`, filled as it is used: each character without its case and accents."""

    def __missing__(self, code: int) -> str:
        from unicodedata import normalize

        parts = normalize("NFKD", normalize("NFKD", chr(code)).casefold()).translate(_PLAIN)
        self[code] = folded = normalize("NFC", "".join(part for part in parts if not _is_optional(part)))
        return folded


class _Shaping(dict[int, str]):
    """Each character as an ASCII one of its case, as long as its folded form."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        shape = "A" if char.isupper() else "a" if char.islower() else "0" if char.isdigit() else " "
        self[code] = shaped = shape.ljust(length := len(fold(char)), shape.lower())[:length]
        return shaped


class _Spacing(dict[int, str]):
    """Punctuation becomes a space, and a character of a script without spaces becomes a word of its own."""

    def __missing__(self, code: int) -> str:
        char = chr(code)
        self[code] = spaced = char if _is_letter(char) else f" {char} " if char.isalnum() else " "
        return spaced


_FOLDING, _SHAPING, _SPACING = _Folding(), _Shaping(), _Spacing()


def _normalized(text: str) -> str:
    if not text.isascii():
        from unicodedata import normalize

        text = normalize("NFC", text)
    return " ".join(text.split())


def fold(text: str) -> str:
    """Without case or accents. Each character is folded alone, so that positions can be traced back."""
    return text.lower() if text.isascii() else text.translate(_FOLDING)


def _leaves(value: object) -> list[str]:
    """Keys and values as they were written, without JSON's escapes."""
    if isinstance(value, dict):
        value = list(value.items())
    if isinstance(value, (list, tuple)):
        return [leaf for item in value for leaf in _leaves(item)]
    return [codec.well_formed(value) if isinstance(value, str) else codec.dumps(value).decode()]


def _uncoloured(text: str) -> str:
    """A colour code ends in a letter, which would run on into the next word."""
    if "\x1b" not in text:
        return text
    import re

    return re.sub(r"\x1b(\[[0-9;:]*[mK]|\(B)", "", text)


def _fields(mail: Message) -> list[str]:
    rest = [*mail.labels, *(entry["name"] for entry in mail.attachments)]
    if mail.header.get("context"):
        rest += _leaves(mail.header["context"])
    return [_uncoloured(field) for field in (mail.body, mail.subject, " ".join(rest))]


def _humps(text: str) -> list[int]:
    """Where the parts of identifiers start, as positions in the folded text."""
    shape, positions = text.translate(_SHAPING), []
    for hump in _HUMPS:
        at = -1
        while (at := shape.find(hump, at + 1)) >= 0:
            positions.append(at + 1)
    return positions


def indexed_text(mail: Message) -> str:
    """For SQLite's `ascii` tokenizer, which splits at ASCII punctuation and nowhere else."""
    text = "\n".join(_fields(mail))
    if not (is_ascii := text.isascii()):
        text = _normalized(text)
    folded = fold(text)
    folded = " ".join([folded, *dict.fromkeys(folded[at : at + _PART] for at in _humps(text))])
    return folded if is_ascii else folded.translate(_SPACING)


def _is_open_ended(word: str) -> bool:
    """Whether a word also matches longer ones. A number does not, unless it looks like part of a hash or a UUID."""
    if _is_mark(word[-1]) or word[-1].isalpha() or (word[8:9] == "-" and not word.strip("-0123456789abcdef")):
        return True
    last = "".join(word.translate(_SPACING).split()[-1:]) if word[-1].isalnum() else ""
    return not last.strip("0123456789abcdef") and len(last) >= (7 if last.isdigit() else 4)


def _as_cited(word: str, in_project: Callable[[str], str | None]) -> str:
    """A path as mail would cite it: relative to the project. Any other word stays as it is."""
    if word[0] == "/" and word.isprintable():
        return in_project(word) or word
    return word.removeprefix("./") or word


class _Text:
    """A text as it is searched."""

    def __init__(self, text: str) -> None:
        self.shown, self.folded = text, fold(text)
        self._humps: set[int] | None = None

    def has_hump(self, at: int) -> bool:
        if self._humps is None:
            self._humps = set(_humps(self.shown))
        return at in self._humps


class _Term:
    def __init__(self, text: str, is_quoted: bool) -> None:
        self.text = text
        self.is_quoted = is_quoted
        self.is_open_ended = not is_quoted and _is_open_ended(text)

    def phrases(self) -> list[str]:
        """For FTS5. A first word that may start at a hump is looked up alone, as far as the index has it."""
        words = self.text.translate(_SPACING).split()
        phrases = []
        if not self.is_quoted and _is_letter(self.text[0]):
            first = words.pop(0)
            may_go_on = len(first) >= _PART or (self.is_open_ended and not words)
            phrases.append(f'"{first[:_PART]}"*' if may_go_on else f'"{first}"')
        if words:
            phrases.append(f'"{" ".join(words)}"{"*" if self.is_open_ended else ""}')
        return phrases

    def find(self, text: _Text, start: int = 0) -> int:
        term, folded = self.text, text.folded
        while (at := folded.find(term, start)) >= 0:
            after = folded[at + len(term) : at + len(term) + 1]
            ends = self.is_open_ended or not (_is_letter(term[-1]) and _is_letter(after))
            starts = not (at and _is_letter(term[0]) and _is_letter(folded[at - 1]))
            if ends and (starts or (not self.is_quoted and text.has_hump(at))):
                return at
            start = at + 1
        return -1


class Query:
    """Every word and "quoted phrase" must occur, punctuation included, in any case and with any accents.

    A match starts where a word does, or if unquoted also where a part of an identifier does. An unquoted word also
    finds longer words. `in_project` turns an absolute path into the one by which mail would cite it.
    """

    def __init__(self, text: str, in_project: Callable[[str], str | None] = lambda _: None) -> None:
        if len(text) > MAX_QUERY:
            raise UsageError(f"the query is over the limit of {MAX_QUERY:,} characters; use fewer words", "too_large")
        self._terms: list[_Term] = []
        for index, piece in enumerate(_normalized(_uncoloured(codec.well_formed(text))).split('"')):
            if is_quoted := index % 2 == 1:
                terms = [fold(piece).strip()]
            else:
                terms = fold(" ".join(_as_cited(word, in_project) for word in piece.split())).split()
            self._terms += [_Term(term, is_quoted) for term in dict.fromkeys(terms) if term]
        if not self._terms:
            raise UsageError("there is nothing to search for; give a word or a phrase")

    def expression(self) -> str:
        """An FTS5 query that finds at least what matches; "" if no term has a word in it."""
        return " AND ".join(phrase for term in self._terms for phrase in term.phrases())

    def excerpt(self, mail: Message) -> str | None:
        """A line around the first match, or None if the message does not match."""
        fields = [_normalized(field) for field in _fields(mail)]
        texts = [_Text(field) for field in fields]
        hits = [[term.find(text) for text in texts] for term in self._terms]
        if any(max(row) < 0 for row in hits):
            return None
        body, at = fields[0], min((row[0] for row in hits if row[0] >= 0), default=0)
        if all(row[0] < 0 and row[1] < 0 for row in hits):
            body, at = fields[2], min(row[2] for row in hits)
        start = max(0, _unfolded_position(body, at) - _SNIPPET // 4)
        if start:
            start = body.find(" ", start, start + 15) + 1 or start
        before = "…" if start else ""
        after = "…" if start + _SNIPPET < len(body) else ""
        return before + body[start : start + _SNIPPET] + after

    def spans(self, line: str) -> list[Span]:
        """Where the terms occur in a short text."""
        text, spans = _Text(line), []
        for term in self._terms:
            at = -1
            while (at := term.find(text, at + 1)) >= 0:
                spans.append((_unfolded_position(line, at), _unfolded_position(line, at + len(term.text) - 1) + 1))
        return spans


def _unfolded_position(text: str, at: int) -> int:
    """The position in a text of the character at `at` in its folded form."""
    if text.isascii():
        return at
    for index, char in enumerate(text):
        at -= len(_FOLDING[ord(char)])
        if at < 0:
            return index
    return len(text)
