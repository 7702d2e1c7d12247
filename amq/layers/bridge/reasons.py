"""The NATS client's errors, as a cause and a next step."""

from __future__ import annotations

import ssl

import nats
from nats.js import api, errors

SILENT = "it did not answer in time"
_ACCOUNT_IS_FULL, _NO_RESOURCES, _STORAGE_IS_FULL, _STORE_FAILED = 10002, 10023, 10047, 10077  # JetStream's codes.
_ACCOUNT_LIMITS = {
    10026: "the account may have no more consumers; raise its max_consumers, since each project needs one",
    10027: "the account may have no more streams; raise its max_streams, since each project needs two",
    10039: "JetStream is off for this account; set `jetstream: enabled` in the account",
    10122: "the account allows only smaller streams; raise its disk_max_stream_bytes, or let this login ask for it",
}


def is_full(error: BaseException) -> bool:
    """Whether the server's store, or the account's share of it, has no room for a write or for a new stream."""
    return getattr(error, "err_code", None) in (_NO_RESOURCES, _ACCOUNT_IS_FULL, _STORAGE_IS_FULL)


def is_at_its_size(error: errors.APIError) -> bool:
    """Whether one stream has reached its own max_bytes."""
    return error.err_code == _STORE_FAILED and "maximum bytes" in str(error.description)


def bucket_is_full(address: str) -> str:
    step = f"let the host fetch its mail, or raise max_bytes of the stream OBJ_amq_{address}"
    return f"the object store is full, at the size that the account's limits left for it; {step}"


def vagueness(error: Exception) -> tuple[bool, bool, str]:
    """A sort key. When every server has failed, the first failure in this order tells a person most."""
    return "nothing answers" in str(error), SILENT in str(error), str(error)


def why(error: BaseException, limits: api.AccountLimits | None) -> str:
    """The cause and the next step, in words that follow "cannot use URL: "."""
    words = str(getattr(error, "description", None) or error).removeprefix("nats: ").strip("'")
    code = getattr(error, "err_code", None) or 0
    if is_full(error):
        is_accounts_limit = code == _ACCOUNT_IS_FULL or (limits and limits.max_storage > 0)
        setting = "the account's max_file" if is_accounts_limit else "max_file_store"
        if limits and limits.storage_max_stream_bytes > 0:  # The server reports that limit by the same code.
            setting = f"{setting} or disk_max_stream_bytes" if limits.max_storage > 0 else "disk_max_stream_bytes"
        return f"its store is full; raise {setting} there, or let the hosts that are away fetch their mail"
    if code in _ACCOUNT_LIMITS:
        return _ACCOUNT_LIMITS[code]
    if "connections exceeded" in words.lower():
        return "it takes no more connections; raise max_connections, of the server or of the account"
    if "authorization violation" in words.lower():
        return "it refused the login; correct the password or --creds with `amq bridge init`"
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"its certificate is not trusted ({error.verify_message}); give `amq bridge init` its --tls-ca"
    if isinstance(error, ssl.SSLError):
        return f"TLS failed ({error.reason}); check --tls-cert and --tls-key"
    if isinstance(error, nats.errors.SecureConnWantedError):
        return "it does not offer TLS; turn that on there, or use nats:// and no TLS options"
    if isinstance(error, errors.NoStreamResponseError | errors.ServiceUnavailableError) and "maximum" not in words:
        return "JetStream is not answering; check that it is enabled, and that most of a cluster is up"
    if isinstance(error, TimeoutError):
        return f"{SILENT}; check the network and the server, and use tls:// if it has handshake_first"
    if isinstance(error, BrokenPipeError | ConnectionResetError) or words in ("", "unexpected EOF"):
        return "it closed the connection; if it wants a client certificate, check --tls-cert, or else see its log"
    if isinstance(error, ConnectionRefusedError) or "Connect call failed" in words:
        return "nothing answers there; check the URL, and that nats-server is running"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; check the URL and the network"
    return f"{words}; see the server's log"
