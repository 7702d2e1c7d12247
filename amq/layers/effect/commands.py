"""`effect`: set the layer up, propose changes, and run the broker."""

from __future__ import annotations

import os
import time

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layers.effect.broker import Broker
    from amq.layers.effect.contract import Json


def _queue(call: layer.Call) -> layer.Queue:
    import logging

    class Warn(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            layer.warn(record.getMessage())

    logging.lastResort = Warn(logging.WARNING)
    return call.queue()


def broker_of(call: layer.Call) -> Broker:
    from amq.layers.effect.broker import Broker

    return Broker(_queue(call))


def request_id(view: Json) -> str:
    return str(view.get("effect", view).get("client_request_id", "-"))


def summary(view: Json) -> str:
    line: str = f"{request_id(view)}: {view['state']}"
    if view["reason_code"] != "ok":
        line += f" ({view['reason_code']})"
    return line + (f", {view['effect']['canonical_relpath']}" if "effect" in view else "")


def exact_bytes(file: str | None, dash: str | None) -> bytes | None:
    from amq.layers.effect.home import MAX_SIZE

    if dash not in (None, "-") or (dash and file):
        raise amq.UsageError("give the content in one way: --file FILE, or - for stdin")
    if "-" in (file, dash):
        if os.isatty(0):
            raise amq.UsageError("- reads the content from stdin; pipe it in, or use --file FILE")
        return layer.read_input("--file", "-", MAX_SIZE)
    return layer.read_input("--file", file, MAX_SIZE, exact=True) if file else None


@layer.command()
def init(
    call: layer.Call,
    *,
    approver: layer.Words = (),
    broker: layer.Name | None = None,
    workspace: layer.Name | None = None,
) -> None:
    """Set up approved file changes. An approver can run it again to change the approvers.

    Flags:
        approver: Who may approve changes and list targets. Repeat it for several.
        broker: The handle that proposals go to. The default is effect-broker.
        workspace: The directory that targets lie in. The default is the project's.

    Example:
        amq effect init --approver user
    """
    from amq.layers.effect import home

    me = call.me_if_known()
    done = home.init(_queue(call), me, list(approver), broker or "", call.path(workspace))
    call.emit({"schema_version": 1} | done, f"{' or '.join(done['approvers'])} approves changes in {done['workspace']}")
    for handle in sorted({*approver} - {"user", *call.queue().roster()}):
        call.hint(
            f'amq: warning: "{handle}" is not on the roster; if it is mistyped, run this again with --me {handle}'
        )
    call.hint(f"Next: amq effect target add ID PATH --me {done['approvers'][0]}")


@layer.command()
def target(
    call: layer.Call, action: str, id: str | None = None, path: str | None = None, *, max_size: layer.Count = 1 << 20
) -> None:
    """Add, remove or list the files that may be changed. The list has each file's digest, for --pre.

    Flags:
        action: add, remove or list. Only approvers add and remove.
        id: The name by which proposals select the file.
        path: The file, relative to the workspace.
        max_size: The most bytes that the file may hold, before and after.

    Example:
        amq effect target add deploy config/deploy.yml --me user
    """
    from amq.layers.effect.home import Home

    if (action, id is None, path is None) not in (("add", False, False), ("remove", False, True), ("list", True, True)):
        raise amq.UsageError(
            "use `amq effect target add ID PATH`, `amq effect target remove ID` or `amq effect target list`"
        )
    home = Home(_queue(call))
    if id is not None and path is not None:
        added = home.add_target(call.named_me(), id, path, max_size)
        call.emit({"schema_version": 1, "target": added}, f"Added {id}: {path} {added['current_digest']}")
    elif id is not None:
        home.remove_target(call.named_me(), id)
        call.emit({"schema_version": 1, "removed": id}, f"Removed {id}")
    elif call.json:
        layer.write_json({"schema_version": 1, "targets": home.targets()})
    else:
        rows = [
            (t["target_file_id"], t["current_digest"] or t["reason_code"], t["canonical_relpath"])
            for t in home.targets()
        ]
        layer.show_table(
            ("Id", "Digest", "Path"), rows, "No targets. An approver adds one with `amq effect target add`."
        )


@layer.command()
def propose(
    call: layer.Call,
    id: str,
    stdin: str | None = None,
    *,
    file: layer.Name | None = None,
    pre: str | None = None,
    request_id: str | None = None,
    task: str | None = None,
    no_stage: bool = False,
    wait: layer.Duration | None = None,
) -> int:
    """Propose that a target's content be replaced by exactly these bytes.

    Flags:
        id: The target, from `amq effect target list`.
        stdin: Give - to read the new content from stdin.
        file: The file that has the new content.
        pre: The digest of the content that you started from.
        request_id: Makes a retry safe. The default is a new UUID.
        task: The work that this belongs to. The default is the request id.
        no_stage: Keep the bytes off the queue's disk. `apply` must then be given them.
        wait: Wait this long for the outcome. Exits 1 if that is a refusal or a failure.

    Example:
        amq effect propose deploy --file new.yml --pre "$DIGEST" --wait 10m
    """
    from amq.layers.effect import home, proposing

    if pre is None or (data := exact_bytes(file, stdin)) is None:
        raise amq.UsageError("give --file FILE or -, and as --pre the file's digest from `amq effect target list`")
    effects = home.Home(_queue(call))
    call.named_me()
    call.check_mailbox()
    sent = proposing.propose(
        effects, call.named_me(), id, data, pre, request_id=request_id, task=task, stage=not no_stage
    )
    if wait is None:
        call.emit(sent, f"Proposed {sent['client_request_id']}")
        call.hint(f"Check on it with: {call.again('effect', 'show', sent['client_request_id'])}")
        return 0
    with broker_of(call) as broker:
        try:
            view = broker.wait(sent, wait)
        except amq.AmqError as error:
            error.details = sent  # type: ignore[attr-defined]
            raise
    call.emit(view, summary(view))
    return int(view["state"] not in ("completed", "approved"))


@layer.command()
def intake(call: layer.Call) -> None:
    """Check and answer the proposals that have arrived. The other commands do this themselves.

    Example:
        amq effect intake
    """
    with broker_of(call) as broker:
        answers = broker.intake()
    call.emit({"schema_version": 1, "requests": answers}, *map(summary, answers))


@layer.command()
def broker(call: layer.Call, *, interval: layer.Period = 2.0) -> None:
    """Take in proposals, apply those that are approved, and tidy up, until stopped. It never approves.

    Flags:
        interval: The pause between rounds.

    Example:
        amq effect broker --interval 5s
    """
    import signal

    broker_of(call).__exit__()  # A queue that is not set up is an error; later trouble is outlasted.
    stops = {signal.SIGINT, signal.SIGTERM}
    for number in stops:
        signal.signal(number, signal.default_int_handler)
    try:
        while True:
            signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # Stopping amid an apply would waste its approval.
            try:
                with broker_of(call) as one:
                    done = one.work()
            except amq.AmqError as error:
                layer.warn(str(error))
                done = []
            for view in done:
                layer.write_json(view, indent=False) if call.json else call.emit(None, summary(view))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
            time.sleep(interval)
    except KeyboardInterrupt:
        pass


@layer.command()
def disconnect(call: layer.Call, writer: str) -> None:
    """End a proposer's connection. Nothing that it has proposed can then be approved or applied.

    Flags:
        writer: A handle, or handle@session.

    Example:
        amq effect disconnect codex@collab
    """
    with broker_of(call) as broker:
        ended = broker.disconnect(writer)
    said = f"Disconnected {writer}" if ended else f"{writer} has no connection; `amq effect list` names the writers"
    call.emit({"schema_version": 1, "writer": writer, "disconnected": ended}, said)


@layer.command()
def gc(call: layer.Call) -> None:
    """Delete the staged bytes of requests that can no longer run.

    Example:
        amq effect gc
    """
    with broker_of(call) as broker:
        done = broker.gc()
    expired, removed = layer.plural(len(done["expired"]), "request"), layer.plural(done["payloads_removed"], "payload")
    call.emit(done, f"Expired {expired}; removed {removed}")
