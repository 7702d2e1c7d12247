"""What may be recorded, and when two resources overlap. Pure: no file and no clock."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import amq
from amq.layers.ledger.records import Evidence, Resource

Json = dict[str, Any]
MAX_TTL = 86_400
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_EVIDENCE = {"locator": 512, "at": 64, "note": 280}


def stamp(milliseconds: int) -> str:
    return (_EPOCH + timedelta(milliseconds=milliseconds)).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def milliseconds(time: str) -> int:
    """Raises ValueError or TypeError for what is not a time with a zone."""
    return (datetime.fromisoformat(time) - _EPOCH) // timedelta(milliseconds=1)


def words(value: object, what: str, limit: int, code: str = "", *, required: bool = True) -> str:
    """Trimmed text. Too much is refused, never cut."""
    code = code or f"invalid_{what}"
    if not isinstance(value, str):
        raise amq.UsageError(f"the {what} must be text", code)
    try:
        value = value.strip().encode(errors="surrogateescape").decode()
    except UnicodeError:
        raise amq.UsageError(f"the {what} is not valid UTF-8; type it again", code) from None
    if required and not value:
        raise amq.UsageError(f"the {what} is empty; give it in a few words", code)
    if len(value) > limit:
        raise amq.UsageError(f"the {what} has {len(value):,} characters; shorten it to {limit:,}", code)
    return value


def bad_resource(name: str, problem: str) -> amq.AmqError:
    return amq.UsageError(f'"{name[:80]}" {problem}', "invalid_resource")


def check_characters(name: str) -> None:
    if any(char < " " or "\x7f" <= char <= "\x9f" for char in name):
        raise bad_resource(name, "has a control character; leave it out")


def resource(label: str, *, topic: bool = False) -> Resource:
    """A path must already be the label that `paths` gives."""
    if topic:
        label = " ".join(label.lower().split())
    check_characters(label)
    return {"scope": "topic" if topic else "path", "resource": words(label, "resource", 512)}


def composed(name: str) -> str:
    """é is one character or two, depending on the keyboard and the disk."""
    if name.isascii():
        return name
    import unicodedata

    return unicodedata.normalize("NFC", name)


def same(one: Resource, other: Resource) -> bool:
    return one["scope"] == other["scope"] and composed(one["resource"]) == composed(other["resource"])


def is_resource(value: object) -> bool:
    return isinstance(value, dict) and value.get("scope") in ("path", "topic") and type(value.get("resource")) is str


def overlap(one: Resource, other: Resource) -> bool:
    """Paths overlap when one lies in the other; topics only when they are equal."""
    a, b = composed(one["resource"]), composed(other["resource"])
    if one["scope"] != other["scope"]:
        return False
    return bool(a == b or (one["scope"] == "path" and (a.startswith(f"{b}/") or b.startswith(f"{a}/"))))


def evidence(items: Sequence[object]) -> list[Evidence]:
    """Where a reader can check. Each is `{locator, at?, note?}`, or text such as `src/a.py:40-52`."""
    if len(items) > 10:
        raise amq.UsageError(f"there are {len(items)} pieces of evidence; keep the best 10", "invalid_evidence")
    pieces: list[Evidence] = []
    for item in items:
        if isinstance(item, str):
            locator, _, at = item.strip().rpartition(":")
            lines = locator and at.isascii() and all(part.isdigit() for part in at.split("-", 1)) and "://" not in item
            item = {"locator": locator, "at": at} if lines else {"locator": item}
        if not (isinstance(item, dict) and item.keys() <= _EVIDENCE.keys()):
            raise amq.UsageError(
                'evidence is an object with "locator", and perhaps "at" and "note"', "invalid_evidence"
            )
        fields = {
            key: words(item.get(key, ""), f"evidence's {key}", limit, "invalid_evidence", required=key == "locator")
            for key, limit in _EVIDENCE.items()
        }
        piece: Evidence = {"locator": fields["locator"]}
        if fields["at"]:
            piece["at"] = fields["at"]
        if fields["note"]:
            piece["note"] = fields["note"]
        pieces.append(piece)
    return pieces


def is_decision(record: Json) -> bool:
    """Whether a line that was read is a whole `StoredDecision`."""
    try:
        for key in ("id", "writer", "statement"):
            if not (record[key] and type(record[key]) is str):
                return False
        targets, proofs = record["supersedes"], record["evidence"]
        return (
            datetime.fromisoformat(record["decided_at"]).tzinfo is not None
            and type(targets) is type(proofs) is list
            and type(record.get("rationale", "")) is str
            and ("about" not in record or is_resource(record["about"]))
            and not (targets and (record["id"] in targets or any(type(target) is not str for target in targets)))
            and not (proofs and any(type(proof["locator"]) is not str for proof in proofs))
        )
    except (KeyError, TypeError, ValueError):
        return False


def is_claim(claim: Any) -> bool:
    try:
        return is_resource(claim) and type(claim["intent"]) is str and milliseconds(claim["expires_at"]) > 0
    except (KeyError, TypeError, ValueError):
        return False
