"""How to reach the server: its URLs, credentials and TLS files. No error here repeats a secret."""

from __future__ import annotations

import codecs
import os
import re
import ssl
from collections.abc import Sequence
from typing import Any, NamedTuple
from urllib.parse import unquote

import amq
from amq import layer

_URL = re.compile(r"(?is)(?:(nats|tls)://)?(?:(.*)@)?([a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\])(?::([0-9]{1,5}))?/?", re.A)


def _split(url: str) -> tuple[str, str]:
    """The URL without its user and password, and those."""
    if not (found := _URL.fullmatch(url.strip())) or "://" in (found[2] or "") or int(found[4] or 0) > 65535:
        raise amq.UsageError("--server is not a NATS URL; write nats://host:4222, or tls://host:4222")
    if re.search("@.*,", found[2] or ""):
        raise amq.UsageError("--server is ambiguous; start each URL with nats://, or write a password's @ as %40")
    return f"{(found[1] or 'nats').lower()}://{found[3].lower()}:{found[4] or 4222}", found[2] or ""


def urls(typed: Sequence[str]) -> list[str]:
    """A password may hold a comma, so beside one only a comma before a scheme separates."""
    parts = (re.split(r"(?i),\s*(?=(?:nats|tls)://)" if "@" in text else ",", text) for text in typed)
    return list(dict.fromkeys(url.strip() for part in parts for url in part if url.strip()))


def _text(flag: str, path: str) -> str:
    try:
        data = layer.read_file(os.path.realpath(path), 1 << 20)
    except amq.AmqError as error:
        raise amq.AmqError(f"{flag} cannot be read: {error}", "bad_config") from None
    if data is None:
        raise amq.AmqError(f"{flag} {path} does not exist; give `amq bridge init` the right path", "bad_config")
    try:
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        if "\0" not in (text := data.decode("utf-16" if wide else "utf-8-sig")):
            return "\n".join(line.strip() for line in re.split(r"[\r\n]", text) if line.strip())
    except UnicodeError:
        pass
    raise amq.AmqError(f"{flag} {path} is not UTF-8 text; save it as that", "bad_config")


def _login(secret: str) -> dict[str, Any]:
    user, colon, password = secret.partition(":")
    return {"user": user, "password": password} if colon else {"token": secret}


def _credentials(path: str) -> dict[str, Any]:
    """nats-py reads such files too, but fails on CRLF, and never returns if there is no JWT."""
    from nats.aio.client import RawCredentials

    text = _text("--creds", path)
    jwt, seed = re.search(r"(?m)^eyJ[\w.-]+$", text), re.search(r"(?m)^SU[A-Z2-7]{56}$", text)
    if jwt and seed:
        clean = f"BEGIN NATS USER JWT\n{jwt[0]}\nBEGIN USER NKEY SEED\n{seed[0]}\n"
        return {"user_credentials": RawCredentials(clean)}
    if seed and "NATS USER JWT" not in text:
        return {"nkeys_seed_str": seed[0]}
    if text and "\n" not in text:
        return _login(text)
    forms = "a NATS credentials file, an NKey seed, or one line with user:password or a token"
    raise amq.AmqError(f"--creds {path} cannot be used; it must be {forms}", "bad_config")


class Access(NamedTuple):
    servers: Sequence[str]
    creds: str = ""
    tls_ca: str = ""
    tls_cert: str = ""
    tls_key: str = ""

    def shown(self) -> list[str]:
        return [_split(url)[0] for url in self.servers]

    def options(self) -> list[dict[str, Any]]:
        """For each server, the arguments of `nats.connect`. The files are read anew, so they can be rotated."""
        shared = (_credentials(self.creds) if self.creds else {}) | {"tls": self._tls()}
        parts = [_split(url) for url in self.servers]
        if self.creds and any(secret for _, secret in parts):
            raise amq.UsageError("both --creds and the URL hold a login; keep one")
        # A list of servers usually names the login once.
        first = next((secret for _, secret in parts if secret), "")
        return [
            {"servers": url} | {key: unquote(value) for key, value in _login(secret or first).items() if value} | shared
            for url, secret in parts
        ]

    def _tls(self) -> ssl.SSLContext | None:
        if self.tls_key and not self.tls_cert:
            raise amq.UsageError("--tls-key needs its certificate; add --tls-cert FILE")
        if not (self.tls_ca or self.tls_cert):
            return None
        flag = f"--tls-ca {self.tls_ca}"
        try:
            authorities = _text("--tls-ca", self.tls_ca) or "empty" if self.tls_ca else None
            context = ssl.create_default_context(cadata=authorities and authorities.encode("ascii", "ignore").decode())
            if self.tls_cert:
                flag = f"--tls-cert {self.tls_cert}"
                if self.tls_key:
                    flag += f" with --tls-key {self.tls_key}"
                context.load_cert_chain(self.tls_cert, self.tls_key or None, password=b"")  # Never a prompt.
        except OSError as error:
            step = "give PEM files in plain ASCII, and a key that matches and has no passphrase"
            raise amq.AmqError(f"{flag} cannot be used ({error.strerror}); {step}", "bad_config") from None
        return context
