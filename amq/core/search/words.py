"""What a search query matches. The index only narrows the candidates; these rules decide."""

from __future__ import annotations

from amq import codec
from amq.errors import UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.message import Message

    Span = tuple[int, int]

MAX_QUERY = 1000
_SNIPPET = 160
# Unicode does not take these apart, though people type them plain.
_PLAIN = str.maketrans("łøđħŧ\u2018\u2019\u02bc", "lodht'''")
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


def _is_letter(char: str) -> bool:
    """Whether a character runs on with its neighbours to form a word."""
    return char.isalnum() and not _is_unspaced(char)


class _Folding(dict[int, str]):
    def __missing__(self, code: int) -> str:
        from unicodedata import normalize

        parts = normalize("NFKD", normalize("NFKD", chr(code)).casefold()).translate(_PLAIN)
        self[code] = folded = normalize("NFC", "".join(c for c in parts if not "\u0300" <= c <= "\u036f"))
        return folded


class _Spacing(dict[int, str]):
    def __missing__(self, code: int) -> str:
        char = chr(code)
        self[code] = spaced = char if _is_letter(char) else f" {char} " if char.isalnum() else " "
        return spaced


_FOLDING, _SPACING = _Folding(), _Spacing()


def _tidy(text: str) -> str:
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


def _fields(found: Message) -> list[str]:
    rest = [*found.labels, *(entry["name"] for entry in found.attachments)]
    if found.header.get("context"):
        rest += _leaves(found.header["context"])
    return [_uncoloured(field) for field in (found.body, found.subject, " ".join(rest))]


def indexed_text(found: Message) -> str:
    """For SQLite's `ascii` tokenizer, which splits at ASCII punctuation and nowhere else."""
    text = "\n".join(_fields(found))
    return text if text.isascii() else fold(_tidy(text)).translate(_SPACING)


class Query:
    """Every word and "quoted phrase" must occur, punctuation included, in any case and with any accents.

    A match starts where a word does. An unquoted word that ends in a letter also finds longer words.
    """

    def __init__(self, text: str) -> None:
        if len(text) > MAX_QUERY:
            raise UsageError(f"the query is over the limit of {MAX_QUERY:,} characters; use fewer words", "too_large")
        self.terms: dict[str, bool] = {}  # For each, whether a word may go on after it.
        for index, piece in enumerate(fold(_tidy(_uncoloured(codec.well_formed(text)))).split('"')):
            for term in [piece.strip()] if index % 2 else piece.split():
                if term:
                    self.terms[term] = not index % 2 and term[-1].isalpha()
        if not self.terms:
            raise UsageError("there is nothing to search for; give a word or a phrase")

    def expression(self) -> str:
        """An FTS5 query that finds at least what matches; "" if no term has a word in it."""
        phrases = ((term.translate(_SPACING).strip(), open_ended) for term, open_ended in self.terms.items())
        return " AND ".join(f'"{phrase}"*' if open_ended else f'"{phrase}"' for phrase, open_ended in phrases if phrase)

    def _find(self, term: str, text: str, start: int = 0) -> int:
        while (at := text.find(term, start)) >= 0:
            after = text[at + len(term) : at + len(term) + 1]
            starts = not (at and _is_letter(term[0]) and _is_letter(text[at - 1]))
            if starts and (self.terms[term] or not (_is_letter(term[-1]) and _is_letter(after))):
                return at
            start = at + 1
        return -1

    def excerpt(self, found: Message) -> str | None:
        """A line around the first match, or None if the message does not match."""
        fields = [_tidy(field) for field in _fields(found)]
        folded = [fold(field) for field in fields]
        hits = [[self._find(term, field) for field in folded] for term in self.terms]
        if any(max(row) < 0 for row in hits):
            return None
        body, at = fields[0], min((row[0] for row in hits if row[0] >= 0), default=0)
        if all(row[0] < 0 and row[1] < 0 for row in hits):
            body, at = fields[2], min(row[2] for row in hits)
        start = max(0, _origin(body, at) - _SNIPPET // 4)
        if start:
            start = body.find(" ", start, start + 15) + 1 or start
        before = "…" if start else ""
        after = "…" if start + _SNIPPET < len(body) else ""
        return before + body[start : start + _SNIPPET] + after

    def spans(self, line: str) -> list[Span]:
        """Where the terms occur in a short text."""
        folded, found = fold(line), []
        for term in self.terms:
            at = -1
            while (at := self._find(term, folded, at + 1)) >= 0:
                found.append((_origin(line, at), _origin(line, at + len(term) - 1) + 1))
        return found


def _origin(text: str, at: int) -> int:
    """The position in a text of the character at `at` in its folded form."""
    if text.isascii():
        return at
    for index, char in enumerate(text):
        at -= len(_FOLDING[ord(char)])
        if at < 0:
            return index
    return len(text)
