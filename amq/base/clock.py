"""RFC 3339 times to the nanosecond, which `datetime` cannot keep; Go's durations; and waiting."""

from __future__ import annotations

import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import TypeVar

    T = TypeVar("T")

SECOND = 1_000_000_000
SORTABLE = 29  # The length of what `sortable` gives.
_UNITS = {"ns": 1, "us": 1000, "µs": 1000, "μs": 1000, "ms": 1_000_000, "s": SECOND, "m": 60 * SECOND}
_UNITS |= {"h": 3600 * SECOND, "d": 86_400 * SECOND, "w": 604_800 * SECOND}
_ZERO_DIGITS = bytes.maketrans(b"123456789", b"000000000")
_YEAR_0, _YEAR_10000 = -62_167_219_200 * SECOND, 253_402_300_800 * SECOND
_last = (0, "1970-01-01T00:00:00")  # The second that `stamp` has formatted last.
_MONTH_DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def stamp(nanoseconds: int | None = None) -> str:
    """A UTC time as Go writes it: no trailing zeros in the fraction."""
    global _last
    seconds, fraction = divmod(time.time_ns() if nanoseconds is None else nanoseconds, SECOND)
    if (last := _last)[0] != seconds:  # A busy reader asks thousands of times in one second.
        _last = last = seconds, "{:04}-{:02}-{:02}T{:02}:{:02}:{:02}".format(*time.gmtime(seconds))
    return f"{last[1]}.{fraction:09d}".rstrip("0").rstrip(".") + "Z"


def whole_stamp() -> str:
    """The time now, in whole seconds."""
    return stamp(int(time.time()) * SECOND)


def instant(text: str) -> int | None:
    """Nanoseconds since 1970, or None if the text is not an RFC 3339 time."""
    if not text:
        return None  # As for most keys that may hold a time.
    # With each digit made a 0, the form can be checked without `re`, which is slow to import.
    shape = text.encode(errors="replace").translate(_ZERO_DIGITS)
    if shape.endswith(b"Z"):
        end, offset = -1, 0
    elif shape.endswith((b"+00:00", b"-00:00")) and text[-5:-3] < "24" and text[-2:] < "60":
        end, offset = -6, int(text[-5:-3]) * 3600 + int(text[-2:]) * 60
        offset *= -1 if text[-6] == "-" else 1
    else:
        return None
    shape, fraction = shape[:end], text[20:end]
    if shape != b"0000-00-00T00:00:00" + (b"." + b"0" * len(fraction) if fraction else b""):
        return None
    day = _day(int(text[:4]), int(text[5:7]), int(text[8:10]))
    hour, minute, second = int(text[11:13]), int(text[14:16]), int(text[17:19])
    if day is None or hour > 23 or minute > 59 or second > 59:
        return None
    seconds = day * 86_400 + hour * 3600 + minute * 60 + second - offset
    return seconds * SECOND + int(fraction[:9].ljust(9, "0"))


def age(text: str) -> float:
    """Seconds since a time; 0 if the text is none."""
    then = instant(text)
    return 0 if then is None else time.time() - then / SECOND


def sortable(text: str) -> str:
    """For a valid time, a text of fixed length that sorts as its instant does."""
    if text[SORTABLE:] == "Z":  # The usual form, with nine digits.
        return text[:SORTABLE]
    if text[-1] != "Z":
        text = stamp(min(max(instant(text) or 0, _YEAR_0), _YEAR_10000 - 1))
    return (text[:-1] + ("000000000" if len(text) > 20 else ".000000000"))[:SORTABLE]


def _day(year: int, month: int, day: int) -> int | None:
    """Days since 1970, or None if there is no such date."""
    leap = year % 4 == 0 and (year % 100 != 0 or year % 400 == 0)
    if not (1 <= month <= 12 and 1 <= day <= _MONTH_DAYS[month - 1] + (leap and month == 2)):
        return None
    past = year - 1
    before_year = past * 365 + past // 4 - past // 100 + past // 400 - 719_162
    return before_year + sum(_MONTH_DAYS[: month - 1]) + (leap and month > 2) + day - 1


def parse_duration(text: str) -> float:
    """Seconds in a duration such as `1m30s`, `1.5h` or `2d`."""
    wrong = ValueError(f"{text!r} is not a duration; write a number and a unit, such as 30s, 5m, 1h30m or 7d")
    rest = text[1:] if text.startswith(("+", "-")) else text
    if rest == "0":
        return 0.0
    if not rest or len(rest) > 100:
        raise wrong
    total = 0
    while rest:
        after_number = rest.lstrip("0123456789.")
        whole, _, fraction = rest[: len(rest) - len(after_number)].partition(".")
        rest = after_number.lstrip("nuµμmshdw")
        unit = _UNITS.get(after_number[: len(after_number) - len(rest)])
        if unit is None or not (whole + fraction).isdigit():
            raise wrong
        total += int(whole + fraction) * unit // 10 ** len(fraction)
    if total >= 2**63:
        raise ValueError(f"{text!r} is too long; a duration is at most 292 years")
    return (-total if text.startswith("-") else total) / SECOND


def format_duration(seconds: float) -> str:
    """As Go prints a duration: `50ms`, `2m0s`, `1h0m0s`."""

    def decimal(value: int, unit: str) -> str:
        whole, part = divmod(value, _UNITS[unit])
        return f"{whole}.{part * SECOND // _UNITS[unit]:09d}".rstrip("0").rstrip(".") + unit

    total = round(seconds * SECOND)
    if 0 < total < SECOND:
        return decimal(total, "ms" if total >= 1_000_000 else "µs" if total >= 1000 else "ns")
    minutes, rest = divmod(total, 60 * SECOND)
    hours = f"{minutes // 60}h" if minutes >= 60 else ""
    return hours + (f"{minutes % 60}m" if minutes else "") + decimal(rest, "s")


def span(seconds: float) -> str:
    """For people: in the largest unit that fits, rounded down."""
    for unit, size in (("d", 86_400), ("h", 3600), ("m", 60)):
        if seconds >= size:
            return f"{int(seconds // size)}{unit}"
    return f"{max(0, int(seconds))}s"


def local_time(text: str, *, with_date: bool = False) -> str:
    """For people: `14:05` for a time of today, and else `2026-01-31 14:05`. Text that is no time is returned as is."""
    then = instant(text)
    if then is None:
        return text
    moment = time.localtime(then // SECOND)
    is_today = moment[:3] == time.localtime()[:3]
    return time.strftime("%H:%M" if is_today and not with_date else "%Y-%m-%d %H:%M", moment)


def ago(text: str) -> str:
    """For people: a time as an age, such as `3m ago`. One that is over a minute ahead is given as a local time."""
    if instant(text) is None or (seconds := age(text)) < -60:
        return local_time(text)
    return f"{span(seconds)} ago"


def wait_until(check: Callable[[], T], timeout: float | None, interval: float = 0.02) -> T:
    """Call `check` every `interval` seconds until its result is true, and return that.

    After `timeout` seconds it returns the last result, which is false. None waits for ever.
    """
    deadline = float("inf") if timeout is None else time.monotonic() + timeout
    while not (result := check()) and time.monotonic() < deadline:
        time.sleep(interval)
    return result
