"""JSON, with the engine chosen by the size of the job.

Importing `json` costs most of an interpreter start and `orjson` twice that, so small jobs use the C half of
`json` directly. Reading always does: orjson rounds large integers. Numbers keep their digits either way.
"""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any, TypeAlias

    Json: TypeAlias = dict[str, Any]

MAX_DEPTH = 100
BULK = 2000  # Records in one job from which importing orjson pays.
_MARKS = (b"\xef\xbb\xbf", b"\xff\xfe", b"\xfe\xff", b"\0\0\xfe\xff")
_TOO_DEEP = f"JSON is nested more than {MAX_DEPTH} deep"


class Number(float):
    """A float that remembers how it was written."""

    __slots__ = ("digits",)
    digits: str

    def __new__(cls, digits: str) -> Number:
        number = super().__new__(cls, digits)
        number.digits = digits
        return number


def _integer(digits: str) -> float:
    # An int has no negative zero, and Python refuses to convert one of thousands of digits.
    return Number(digits) if digits == "-0" or len(digits) > 4000 else int(digits)


def _refuse(word: str) -> float:
    raise ValueError(f"{word} is not a JSON number")


class _Rules:
    """The settings that the C scanner reads from a `json.JSONDecoder`."""

    strict = True
    object_hook = object_pairs_hook = array_hook = None
    parse_int = staticmethod(_integer)
    parse_float = Number
    parse_constant = staticmethod(_refuse)


try:
    from _json import encode_basestring, make_scanner

    scan_once: Callable[[str, int], tuple[Any, int]] = make_scanner(_Rules)  # type: ignore[arg-type]
except (ImportError, AttributeError, TypeError):  # The module is private, so any Python may change it.
    import json

    encode_basestring = json.JSONEncoder(ensure_ascii=False).encode
    scan_once = json.JSONDecoder(parse_int=_integer, parse_float=Number, parse_constant=_refuse).raw_decode


def to_utf8(data: bytes) -> bytes:
    """Honour a byte-order mark, as editors write one. Other bytes are left alone."""
    if not data.startswith(_MARKS):
        return data
    import json

    try:
        return data.decode(json.detect_encoding(data)).encode()
    except UnicodeError:
        return data.removeprefix(_MARKS[0])


def scan(text: str, start: int = 0) -> tuple[Any, int]:
    """One JSON value from `start` on, and the index after it. Raises ValueError."""
    start = len(text) - len(text[start:].lstrip(" \t\r\n"))
    try:
        try:
            value, end = scan_once(text, start)
        except (StopIteration, SystemError):
            # The C scanner can only word its complaint once `json` is loaded.
            import json

            value, end = json.JSONDecoder(parse_int=_integer).raw_decode(text, start)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    if "\\u" in text or text.count("{") + text.count("[") > MAX_DEPTH:
        value = _checked(value, 1)
    return value, end


def _checked(value: Any, depth: int) -> Any:
    """The value without lone surrogates. Raises ValueError if it is nested too deep."""
    if isinstance(value, str):
        return well_formed(value)
    if not isinstance(value, dict | list):
        return value
    if depth > MAX_DEPTH:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, list):
        return [_checked(item, depth + 1) for item in value]
    return {well_formed(key): _checked(item, depth + 1) for key, item in value.items()}


def loads(data: bytes) -> Any:
    """Parse a whole file, however an editor saved it. Raises ValueError."""
    data = to_utf8(data)
    if b"\0" in data[:2]:
        raise ValueError("it looks like UTF-16 without a byte-order mark; save it as UTF-8")
    try:
        text = data.decode()
    except UnicodeDecodeError as error:
        raise ValueError(f"byte {error.start} is not UTF-8; save it as UTF-8") from None
    value, end = scan(text)
    if text[end:].strip(" \t\r\n"):
        raise ValueError(f"there is more text after the JSON value, from character {end}")
    return value


def well_formed(text: str) -> str:
    """Replace lone surrogates, which stand for bad bytes in argv and file names, with U+FFFD."""
    if text.isascii():
        return text
    try:
        return text.encode(errors="surrogateescape").decode(errors="replace")  # In an ASCII locale they may be UTF-8.
    except UnicodeEncodeError:
        return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def quote(text: str) -> str:
    return encode_basestring(well_formed(text))


def dumps(value: object, *, indent: bool = True, bulk: bool = False) -> bytes:
    """UTF-8 JSON, indented by two spaces or on one line. Raises ValueError for what JSON cannot hold."""
    if bulk:
        import orjson

        try:
            return orjson.dumps(
                value, lambda number: orjson.Fragment(number.digits), orjson.OPT_INDENT_2 if indent else 0
            )
        except TypeError:
            pass  # A lone surrogate, or an integer past 64 bits.
    text = _encode(value, "\n" if indent else "", 1)
    try:
        return text.encode()
    except UnicodeEncodeError:
        return well_formed(text).encode()


def _encode(value: object, margin: str, depth: int) -> str:
    """`margin` is a newline and the indent of this level, or "" to keep all on one line."""
    if isinstance(value, str):
        return encode_basestring(value)
    if isinstance(value, (dict, list, tuple)):
        if depth > MAX_DEPTH + 10:  # Output may wrap a value that is at the limit.
            raise ValueError(_TOO_DEEP)
        inner, items = margin and margin + "  ", []
        if isinstance(value, dict):
            ends, colon = "{}", ": " if margin else ":"
            for key, item in value.items():
                if not isinstance(key, str):
                    raise ValueError("the keys of a JSON object must be strings")
                encoded = encode_basestring(item) if type(item) is str else _encode(item, inner, depth + 1)
                items.append(f"{encode_basestring(key)}{colon}{encoded}")
        else:
            ends = "[]"
            for item in value:
                items.append(encode_basestring(item) if type(item) is str else _encode(item, inner, depth + 1))
        return f"{ends[0]}{inner}{f',{inner}'.join(items)}{margin}{ends[1]}" if items else ends
    if value is None or isinstance(value, bool):
        return "null" if value is None else "true" if value else "false"
    if isinstance(value, int):
        return int.__repr__(value)
    if isinstance(value, Number):
        return value.digits
    if isinstance(value, float) and value - value == 0:  # Neither infinite nor NaN.
        return float.__repr__(value)
    raise ValueError(f"{value!r} cannot be written as JSON")
