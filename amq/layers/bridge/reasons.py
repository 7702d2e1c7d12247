"""The NATS client's errors, as a cause and a next step."""

from __future__ import annotations

import ssl

import nats
from nats.js import errors


def is_full(error: BaseException) -> bool:
    """The server's store, the account's share of it, or the room that a new stream would reserve."""
    return getattr(error, "err_code", None) in (10023, 10002, 10047)


def why(error: BaseException) -> str:
    words = str(getattr(error, "description", None) or error).removeprefix("nats: ").strip("'")
    if is_full(error):
        return "its store is full; raise max_file_store there, or let the hosts that are away fetch their mail"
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
        return "it did not answer in time; check the network and the server"
    if isinstance(error, BrokenPipeError | ConnectionResetError) or words in ("", "unexpected EOF"):
        return "it closed the connection; if it wants a client certificate, check --tls-cert, or else see its log"
    if isinstance(error, ConnectionRefusedError) or "Connect call failed" in words:
        return "nothing answers there; check the URL, and that nats-server is running"
    if isinstance(error, OSError) and error.strerror:
        return f"{error.strerror}; check the URL and the network"
    return f"{words}; see the server's log"
