"""A project's Ed25519 key, the address that follows from it, and the code that introduces it."""

from __future__ import annotations

import base64
import hashlib
import re

import amq


def address(key: bytes) -> str:
    """Names the project's stream and subjects. Names of projects are not unique, so they cannot."""
    return hashlib.sha256(key).hexdigest()[:24]


def _check(name: str, key: bytes) -> bytes:
    return hashlib.sha256(name.encode() + key).digest()[:3]


def code(name: str, key: bytes) -> str:
    return f"amq1:{name}:{base64.b32encode(key + _check(name, key)).decode().lower()}"


def read_code(typed: str) -> tuple[str, bytes]:
    """The name and public key in a code, however a chat or a terminal has wrapped and quoted it."""
    found = re.search(r"(?ai)amq1:([\w.-]{1,64}):([a-z2-7]{56})", "".join(typed[:4096].split()))
    if found and (raw := base64.b32decode(found[2].upper()))[32:] == _check(found[1], raw[:32]):
        return found[1], raw[:32]
    problem = "is cut short or mistyped" if "amq1:" in typed.lower() else "does not begin with amq1:"
    raise amq.UsageError(f"the link code {problem}; `amq bridge status` in the other project prints it", "bad_code")
