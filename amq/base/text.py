"""Keep other people's text inert in a path, on a terminal and in a shell."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

HUMAN = "user"  # The person's handle. Anyone can send under it: see `Message.by_person`.
_SHELL_SAFE = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_@%+=:,./-"
_NAME_CHARS = "abcdefghijklmnopqrstuvwxyz0123456789_-"
# Besides the C0 controls: DEL and C1 controls, line and paragraph separators, direction overrides.
UNSAFE = ((0x7F, 0xA0), (0x2028, 0x202F), (0x2066, 0x206A))


def is_name(name: str) -> bool:
    return name != "" and not name.strip(_NAME_CHARS)


def is_handle(name: str) -> bool:
    return name != "" and not name.strip(_NAME_CHARS) and name[0] != "-"


def _escape(text: str, keep: str) -> str:
    spans = ((0, 0x20), *UNSAFE, (0xD800, 0xE000))  # Lone surrogates: undecodable bytes, or half a pair from JSON.
    table = {n: ascii(chr(n))[1:-1] for span in spans for n in range(*span) if chr(n) not in keep}
    return text.translate(table)


def one_line(text: str) -> str:
    """For a header field or a name: no control character survives."""
    return text if text.isprintable() else _escape(text, "")


def inert(text: str) -> str:
    """For a body on a terminal: lines and tabs survive, other control characters do not."""
    if text.replace("\n", "").replace("\t", "").isprintable():
        return text
    return _escape(text.replace("\r\n", "\n"), "\n\t")


def quote(word: str) -> str:
    """Quote for sh. `shlex.quote` does the same, but imports `re`."""
    if word and not word.strip(_SHELL_SAFE):
        return word
    return "'" + word.replace("'", "'\"'\"'") + "'"


def command(*words: str) -> str:
    return " ".join(map(quote, words))


def edit_command(path: str) -> str:
    """A line of shell that opens a file in the user's editor."""
    return f"${{EDITOR:-vi}} {quote(path)}"


def first_few(items: Sequence[str], most: int) -> str:
    """Such as "a, b and 3 more"."""
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
