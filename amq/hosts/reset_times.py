"""Read, from a host's error message, when its quota will be back.

Claude Code   resets 3pm (Europe/Berlin)    resets Sep 15 at 7:30pm (Asia/Tokyo)
Codex         try again at 3:45 PM          try again at Feb 22nd, 2027 12:00 AM
Gemini CLI    resets at 3:45 PM PST         resets at 3:45 PM GMT+2
Their APIs    try again in 1m30s            retry in 34.5s
"""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from zoneinfo import ZoneInfo

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_UNITS = {"ms": 0.001, "d": 86_400, "h": 3600, "m": 60, "s": 1}  # By how their names begin.
_AMOUNT = r"(\d{1,6}(?:\.\d+)?) ?(ms|d(?:ays?)?|h(?:ours?|rs?)?|m(?:inutes?|ins?)?|s(?:econds?|ecs?)?)(?![a-z])"
_RESET = re.compile(
    rf"""\b(?:resets?|try\ again|retry)\ (?:
        (?:in|after)\ (?P<wait>(?:,?\ ?{_AMOUNT.replace(" ", "[ ]")})+)
    |
        (?:at\ |on\ )?
        (?:(?P<month>{"|".join(_MONTHS)})\ (?P<day>\d\d?)(?:st|nd|rd|th)?(?:,\ (?P<year>\d{{4}}))?,?\ (?:at\ )?)?
        (?P<hour>1[0-2]|0?[1-9])(?::(?P<minute>[0-5]\d))?\ ?(?P<half>[ap]m)\b
        (?:\ \((?P<place>[\w/+-]+)\)|\ (?P<utc>UTC|GMT)(?P<offset>[+-]\d\d?(?::\d\d)?)?)?
    )""",
    re.IGNORECASE | re.VERBOSE,
)
# A time with no date that has only just passed is that of a limit which lifts late, and not tomorrow's.
_JUST_PASSED = timedelta(hours=1)


def _search(message: str) -> re.Match[str] | None:
    """A screen wraps lines, and JavaScript puts a narrow space before "PM"."""
    return _RESET.search(" ".join(message.split()))


def with_reset(cause: str, message: str) -> str:
    """The cause of a limit, with the words of the host's message that say when it ends."""
    reset = _search(message)
    return f"{cause}; {reset[0]}" if reset else cause


def _zone(reset: re.Match[str]) -> tzinfo | None:
    """None is this machine's zone. A host prints times in that, so it is also what one such as "PST" means."""
    if reset["place"]:
        try:
            return ZoneInfo(reset["place"])
        except (LookupError, ValueError, OSError):
            return None  # This machine has no table of zones.
    if reset["offset"]:
        hours, _, minutes = reset["offset"][1:].partition(":")
        offset = timedelta(hours=int(hours), minutes=int(minutes or 0))
        return timezone(-offset if reset["offset"].startswith("-") else offset)
    return UTC if reset["utc"] else None


def _on_the_clock(reset: re.Match[str], said_at: float) -> datetime:
    said = datetime.fromtimestamp(said_at, _zone(reset))
    hour = int(reset["hour"]) % 12 + (12 if reset["half"].lower() == "pm" else 0)
    today = said.replace(hour=hour, minute=int(reset["minute"] or 0), second=0, microsecond=0)
    if not reset["month"]:
        days = (today + timedelta(days=offset) for offset in (-1, 0, 1))
        return next(moment for moment in days if moment > said - _JUST_PASSED)
    month = _MONTHS.index(reset["month"].lower()) + 1
    is_next_year = said.month - month > 6
    year = int(reset["year"] or (said.year + 1 if is_next_year else said.year))
    return today.replace(year=year, month=month, day=int(reset["day"]))


def read(message: str, said_at: float) -> float | None:
    """When the limit ends, or None if the message does not say. Both times are in seconds since 1970."""
    if not (reset := _search(message)):
        return None
    if reset["wait"]:
        amounts = re.findall(_AMOUNT, reset["wait"].lower())
        return said_at + sum(float(number) * (_UNITS.get(unit) or _UNITS[unit[0]]) for number, unit in amounts)
    try:
        return _on_the_clock(reset, said_at).timestamp()
    except (ValueError, OverflowError):
        return None  # There is no such day, or no such zone.
