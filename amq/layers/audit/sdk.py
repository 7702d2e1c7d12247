"""The Agent Receipts SDK and its cryptography. Importing this takes a third of a second."""

import amq

try:
    import obsigna
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
    from obsigna.receipt.rotation import verify_rotation_event
    from obsigna.receipt.types import KeyRotation
except ModuleNotFoundError as error:
    _STEP = "install amq again with its extra, such as `uv tool install --force '.[all]'` in its clone"
    raise amq.AmqError(f"auditing needs the package {error.name}; {_STEP}", "audit_dependency_missing") from None

__all__ = [
    "Ed25519PrivateKey",
    "Ed25519PublicKey",
    "InvalidSignature",
    "KeyRotation",
    "UnsupportedAlgorithm",
    "obsigna",
    "serialization",
    "verify_rotation_event",
]
