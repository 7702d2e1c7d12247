"""Ed25519 keys, and the ways that receipts write them."""

from __future__ import annotations

import base64
import hashlib
import os
import shlex

import amq
from amq import layer
from amq.layers.audit import sdk


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def multibase(data: bytes) -> str:
    return "u" + base64.urlsafe_b64encode(data).decode().rstrip("=")


def from_multibase(text: str) -> bytes:
    """Raises ValueError, also for a second spelling of the same bytes."""
    if multibase(data := base64.urlsafe_b64decode(text[1:] + "==")) != text:
        raise ValueError("it is not canonical base64url")
    return data


class Public:
    def __init__(self, raw: bytes) -> None:
        self.raw, self._key = raw, sdk.Ed25519PublicKey.from_public_bytes(raw)
        self.fingerprint = digest(raw)
        self.did: str = sdk.obsigna.did_from_public_key(raw)
        form = sdk.serialization
        self.pem = self._key.public_bytes(form.Encoding.PEM, form.PublicFormat.SubjectPublicKeyInfo).decode()

    @classmethod
    def from_pem(cls, pem: bytes, source: str) -> Public:
        try:
            key = sdk.serialization.load_pem_public_key(pem)
        except (ValueError, sdk.UnsupportedAlgorithm):
            key = None
        if not isinstance(key, sdk.Ed25519PublicKey):
            problem = f"{source} is not an Ed25519 public key in PEM; `amq audit pubkey` prints one"
            raise amq.UsageError(problem, "invalid_public_key")
        return cls(key.public_bytes_raw())

    def signed(self, data: bytes, signature: str) -> bool:
        try:
            self._key.verify(from_multibase(signature), data)
        except (sdk.InvalidSignature, ValueError):
            return False
        return True


def genesis(directory: str) -> Public:
    """A chain's first key, as it is stored beside it."""
    return Public.from_pem(layer.read_file(path := f"{directory}/genesis.pub.pem", 4096) or b"", path)


def path_of(directory: str, public: Public) -> str:
    return f"{directory}/{public.fingerprint.removeprefix('sha256:')}.pem"


class Private:
    """Also a `Signer` of the SDK."""

    def __init__(self, key: sdk.Ed25519PrivateKey) -> None:
        self._key, self.public = key, Public(key.public_key().public_bytes_raw())

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)

    def get_public_key(self) -> bytes:
        return self.public.raw

    @classmethod
    def create(cls, directory: str) -> Private:
        new, form = cls(sdk.Ed25519PrivateKey.generate()), sdk.serialization
        pem = new._key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
        layer.write_file(path_of(directory, new.public), pem)
        return new

    @classmethod
    def load(cls, directory: str, public: Public) -> Private:
        path = path_of(directory, public)
        try:
            key = sdk.serialization.load_pem_private_key(layer.read_file(path, 4096) or b"", None)
        except (amq.AmqError, ValueError, TypeError, sdk.UnsupportedAlgorithm):
            key = None
        if not (isinstance(key, sdk.Ed25519PrivateKey) and key.public_key().public_bytes_raw() == public.raw):
            step = "put it back, or start afresh with `amq audit init --new-chain`"
            raise amq.AmqError(f"the chain's private key, {path}, is missing or unusable; {step}", "key_unavailable")
        if os.lstat(path).st_mode & 0o077:
            raise amq.AmqError(
                f"others can read the private key; run `chmod 600 {shlex.quote(path)}`", "key_permissions"
            )
        return cls(key)
