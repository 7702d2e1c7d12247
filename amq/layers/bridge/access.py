"""How to reach the server: its URLs, credentials and TLS files. No error here repeats a secret."""

from __future__ import annotations

import json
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
    """The URL without its login, and that login: `user:password`, a token, or ""."""
    match = _URL.fullmatch(url.strip())
    scheme, login, host, port = match.groups("") if match else ("", "", "", "")
    if not match or "://" in login or int(port or 0) > 65535:
        raise amq.UsageError("--server is not a NATS URL; write nats://host:4222, or tls://host:4222")
    if re.search("@.*,", login):
        raise amq.UsageError("--server is ambiguous; start each URL with nats://, or write a password's @ as %40")
    return f"{scheme.lower() or 'nats'}://{host.lower()}:{port or 4222}", login


def urls(typed: Sequence[str]) -> list[str]:
    """The distinct URLs in the values of --server, which commas separate."""
    parts = []
    for text in typed:
        # A password may hold a comma. So where there is a login, only a comma before a scheme counts.
        parts += re.split(r"(?i),\s*(?=(?:nats|tls)://)" if "@" in text else ",", text)
    return list(dict.fromkeys(url.strip() for url in parts if url.strip()))


def _read_text(flag: str, path: str) -> str:
    """A file that an editor may have saved in any usual way, without its blank lines and indents."""
    try:
        data = layer.read_file(os.path.realpath(path), 1 << 20)
    except amq.AmqError as error:
        raise amq.AmqError(f"{flag} cannot be read: {error}", "bad_config") from None
    if data is None:
        raise amq.AmqError(f"{flag} {path} does not exist; give `amq bridge init` the right path", "bad_config")
    not_text = amq.AmqError(f"{flag} {path} is not UTF-8 text; save it as that", "bad_config")
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError:
        raise not_text from None
    if "\0" in text:
        raise not_text
    return "\n".join(line.strip() for line in re.split(r"[\r\n]", text) if line.strip())


def _login(secret: str) -> dict[str, Any]:
    user, colon, password = secret.partition(":")
    return {"user": user, "password": password} if colon else {"token": secret}


def _credentials(path: str) -> dict[str, Any]:
    """The client's arguments for --creds. It can read such a file itself, but fails on CRLF and hangs without a JWT."""
    from nats.aio.client import RawCredentials

    text = _read_text("--creds", path)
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

    def public_urls(self) -> list[str]:
        """Without their logins."""
        return [_split(url)[0] for url in self.servers]

    def options(self) -> list[dict[str, Any]]:
        """For each server, the arguments of `nats.connect`. The files are read anew, so they can be rotated."""
        shared = (_credentials(self.creds) if self.creds else {}) | {"tls": self._tls()}
        parts = [_split(url) for url in self.servers]
        if self.creds and any(secret for _, secret in parts):
            raise amq.UsageError("both --creds and the URL hold a login; keep one")
        # A list of servers usually names the login once.
        first = next((secret for _, secret in parts if secret), "")
        options = []
        for url, secret in parts:
            login = {key: unquote(value) for key, value in _login(secret or first).items() if value}
            options.append({"servers": url} | login | shared)
        return options

    def _tls(self) -> ssl.SSLContext | None:
        if self.tls_key and not self.tls_cert:
            raise amq.UsageError("--tls-key needs its certificate; add --tls-cert FILE")
        if not (self.tls_ca or self.tls_cert):
            return None
        flag = f"--tls-ca {self.tls_ca}"
        try:
            authorities = None
            if self.tls_ca:
                # Given no text at all, `ssl` would trust the system's authorities. It refuses text that is no PEM.
                authorities = _read_text("--tls-ca", self.tls_ca).encode("ascii", "ignore").decode() or "empty"
            context = ssl.create_default_context(cadata=authorities)
            if self.tls_cert:
                flag = f"--tls-cert {self.tls_cert}"
                if self.tls_key:
                    flag += f" with --tls-key {self.tls_key}"
                context.load_cert_chain(self.tls_cert, self.tls_key or None, password=b"")  # Never a prompt.
        except OSError as error:
            step = "give PEM files in plain ASCII, and a key that matches and has no passphrase"
            raise amq.AmqError(f"{flag} cannot be used ({error.strerror}); {step}", "bad_config") from None
        return context
