"""`bridge`: mail between machines."""

from __future__ import annotations

import shlex

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layers.bridge.status import LinkStatus


def _queue(call: layer.Call) -> layer.Queue:
    """The call's queue, once the bridge's packages are known to be there. Import its modules only after this."""
    try:
        import nacl  # noqa: F401
        import nats  # noqa: F401
    except ModuleNotFoundError as error:
        raise layer.missing_extra("the bridge", error) from None
    return call.queue()


@layer.command()
def init(
    call: layer.Call,
    *,
    server: layer.Repeated = (),
    creds: layer.Name | None = None,
    tls_ca: layer.Name | None = None,
    tls_cert: layer.Name | None = None,
    tls_key: layer.Name | None = None,
    replicas: layer.Count | None = None,
    new_key: bool = False,
) -> None:
    """Make this project's key, and print the code that other projects link it by. It opens no connection.

    Run it again to change the server; the key and the links stay.

    Flags:
        server: nats://host:4222, or tls://host:4222 to insist on TLS. Give each server of a cluster.
        creds: A NATS credentials file, an NKey seed, or a file with user:password or a token.
        tls_ca: The PEM file of the authority that signed the server's certificate.
        tls_cert: This host's certificate, if the server asks for one.
        tls_key: That certificate's key.
        replicas: Copies of each new stream. The default, 0, means 3 in a cluster and otherwise 1.
        new_key: Replace the key. The other projects must then link the new code.

    Example:
        amq bridge init --server tls://nats.example.org:4222 --creds ~/app.creds
    """
    queue, files = _queue(call), [call.path(typed) for typed in (creds, tls_ca, tls_cert, tls_key)]
    from amq.layers.bridge import access, settings

    if any(files) and not server:
        raise amq.UsageError("--creds and the TLS options go with the server; give --server too")
    new_access = access.Access(access.urls(server), *files) if server else None
    ours = settings.init(queue, new_access, replicas, new_key=new_key)
    facts = {"name": ours.name, "code": ours.code, "address": ours.address, "servers": ours.access.public_urls()}
    call.emit({"schema_version": 1} | facts, ours.code)
    call.hint(f"That is the link code of {ours.name}; it is no secret. In each project that it should exchange mail")
    call.hint("with, run `amq bridge link CODE`. Link their codes here, then keep `amq bridge run` going on each host.")


@layer.command()
def link(call: layer.Call, code: str) -> None:
    """Exchange mail with a project on another machine. It must link this one too.

    Flags:
        code: What `amq bridge init` or `amq bridge status` prints there.

    Example:
        amq bridge link amq1:infra:w7ku3kqzv2...
    """
    queue = _queue(call)
    from amq.layers.bridge import settings

    linked = settings.link(queue, code)
    line = f"Linked {linked.name}. Once both bridges have run, address mail like this: --to HANDLE@{linked.name}"
    call.emit({"schema_version": 1} | linked._asdict(), line)


@layer.command()
def unlink(call: layer.Call, name: str) -> None:
    """Stop exchanging mail with a project. Mail that has not left stays, and leaves if it is linked again.

    Flags:
        name: As `amq bridge status` shows it.

    Example:
        amq bridge unlink infra
    """
    queue = _queue(call)
    from amq.layers.bridge import settings

    unlinked = settings.unlink(queue, name)
    line = f"Unlinked {name}"
    if unlinked.waiting:
        line += f"; {unlinked.root} keeps {layer.plural(unlinked.waiting, 'message')} that it has not confirmed"
    call.emit({"schema_version": 1} | unlinked._asdict(), line)


@layer.command()
def run(call: layer.Call, *, once: bool = False) -> None:
    """Carry mail both ways until stopped, reconnecting for as long as it takes. Reports go to stderr.

    Flags:
        once: Exchange what is waiting, then exit. The status is 1 if the server cannot be used.

    Example:
        amq bridge run
    """
    import logging
    import signal

    queue = _queue(call)
    from amq.layers.bridge import service

    def stop(*_: object) -> None:
        """Treat the first SIGTERM as Ctrl-C, on which asyncio cancels its tasks cleanly."""
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        signal.raise_signal(signal.SIGINT)

    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, stop)
    logging.getLogger("asyncio").disabled = True  # It prints a traceback if a second Ctrl-C cuts the closing short.
    reports: list[str] = []
    report = reports.append if once and call.json else lambda line: layer.tell(f"amq bridge: {line}")
    with queue.sending_alerts():
        counts = vars(service.run(queue, report, once=once))
    line = ", ".join(f"{number:,} {what}" for what, number in counts.items())
    call.emit({"schema_version": 1} | counts | {"reports": reports}, line)


def _row(link: LinkStatus) -> tuple[str | tuple[str, str], ...]:
    backlog = (f"{link.backlog:,} waiting", "yellow" if link.backlog else "")
    return (link.name, "cyan"), backlog, layer.show_time(link.last_contact) or "never", (link.problem, "red")


@layer.command()
def status(call: layer.Call) -> None:
    """Show the links, the mail that waits for each, the last contact, and whom the bridge has refused.

    Example:
        amq bridge status
    """
    queue = _queue(call)
    from amq.layers.bridge.status import read, timestamp

    bridge = read(queue)
    if call.json:
        call.emit({"schema_version": 1} | bridge.to_json())
        return
    if bridge.connected:
        state = "connected"
    elif bridge.running:
        state = "running, not connected"
    else:
        state = "not running"
    if bridge.problem:
        state += f"; {bridge.problem}"
    elif not bridge.running:
        state += "; start it with `amq bridge run`"
    call.emit(None, f"{bridge.name}: {state}", f"Servers: {', '.join(bridge.servers)}", f"Link code: {bridge.code}")
    if_empty = "No links; add one with `amq bridge link CODE`."
    layer.show_table(("Project", "Backlog", "Last contact", "Problem"), map(_row, bridge.links), if_empty)
    for link in bridge.links:
        for dead in link.dead:
            see = shlex.join(["amq", "dlq", "list", "--root", dead.root, "--me", dead.handle, "--ignore-session-pin"])
            call.emit(None, f"{layer.plural(dead.messages, 'message')} could not reach {link.name}; see `{see}`")
    for refusal in bridge.refused:
        times = f"{layer.plural(refusal.count, 'time')}, last {layer.show_time(timestamp(refusal.last))}"
        call.emit(None, f"Refused {refusal.sender}: {refusal.reason} ({times})")
