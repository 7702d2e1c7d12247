"""A project's Ed25519 key, the address that follows from it, and the code that introduces it."""

from __future__ import annotations

import base64
import hashlib
import re
from functools import lru_cache

from nacl.exceptions import CryptoError
from nacl.public import Box
from nacl.signing import SigningKey, VerifyKey

import amq


def address(key: bytes) -> str:
    """What a project's stream and subjects are named after. Its own name would not do, since that is not unique."""
    return hashlib.sha256(key).hexdigest()[:24]


@lru_cache(maxsize=2048)
def box(ours: SigningKey, theirs: bytes) -> Box:
    """Encrypts between two projects, with a random nonce each time. Raises CryptoError for what is no key."""
    return Box(ours.to_curve25519_private_key(), VerifyKey(theirs).to_curve25519_public_key())


def _is_key(key: bytes) -> bool:
    try:
        return bool(VerifyKey(key).to_curve25519_public_key())
    except CryptoError:
        return False


def _checksum(name: str, key: bytes) -> bytes:
    return hashlib.sha256(name.encode() + key).digest()[:3]


def code(name: str, key: bytes) -> str:
    """The link code: a project's name and public key, with a checksum against typos."""
    return f"amq1:{name}:{base64.b32encode(key + _checksum(name, key)).decode().lower()}"


def read_code(typed: str) -> tuple[str, bytes]:
    """The name and public key in a code, however a chat or a terminal has wrapped and quoted it."""
    match = re.search(r"(?ai)amq1:([\w.-]{1,64}):([a-z2-7]{56})", "".join(typed[:4096].split()))
    if match:
        name, decoded = match[1], base64.b32decode(match[2].upper())
        key, checksum = decoded[:32], decoded[32:]
        if checksum == _checksum(name, key) and _is_key(key):
            return name, key
    problem = "is cut short or mistyped" if "amq1:" in typed.lower() else "does not begin with amq1:"
    raise amq.UsageError(f"the link code {problem}; `amq bridge status` in the other project prints it", "bad_code")
