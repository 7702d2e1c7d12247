"""`effect`: set the layer up, propose changes, and run the broker."""

from __future__ import annotations

import os
import time

import amq
from amq import layer

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.layers.effect.broker import Broker
    from amq.layers.effect.requests import Proposal


def _queue(call: layer.Call) -> layer.Queue:
    """The call's queue. From here on, what the layer logs is printed as the command's own warnings."""
    import logging

    class Warn(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            layer.warn(record.getMessage())

    logging.lastResort = Warn(logging.WARNING)
    return call.queue()


def open_broker(call: layer.Call) -> Broker:
    from amq.layers.effect.broker import Broker

    return Broker(_queue(call))


def path_of(proposal: Proposal) -> str:
    """The file that it would change, or "" for a rejection."""
    from amq.layers.effect.requests import Rejection

    return "" if isinstance(proposal, Rejection) else proposal.request.canonical_relpath


def summary(proposal: Proposal) -> str:
    line = f"{proposal.id or '-'}: {proposal.state}"
    if proposal.reason_code != "ok":
        line += f" ({proposal.reason_code})"
    if path := path_of(proposal):
        line += f", {path}"
    return line


def read_content(file: str | None, dash: str | None) -> bytes | None:
    """The exact bytes of --file or of stdin. None if the command names neither."""
    from amq.layers.effect.targets import MAX_SIZE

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
        approver: Who may approve changes and list targets: a handle, or handle@session. Repeat it for several.
        broker: The handle that proposals go to. The default is effect-broker.
        workspace: The directory that targets lie in. The default is the project's.

    Example:
        amq effect init --approver user
    """
    from amq.layers.effect.config import set_up

    me = call.me_if_known()
    config, is_new = set_up(_queue(call), me, list(approver), broker or "", call.path(workspace))
    settings = {"approvers": config.approvers, "broker": config.broker, "workspace": config.workspace}
    line = f"{' or '.join(config.approvers)} approves changes in {config.workspace}"
    call.emit({"schema_version": 1, "created": is_new} | settings, line)
    for name in config.approvers:
        if name.partition("@")[0] not in ("user", *call.queue().roster()):
            step = f"if it is mistyped, run this again with --me {name}"
            call.hint(f'amq: warning: "{name}" is not on the roster; {step}')
    approver_name = me if me in config.approvers else config.approvers[0]
    who = "" if me in ("", approver_name) else f", for {approver_name} to run"
    call.hint(f"Next{who}: amq effect target add ID PATH --me {approver_name}")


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
    from amq.layers.effect import targets
    from amq.layers.effect.config import EffectConfig

    arguments = [argument for argument in (id, path) if argument is not None]
    if len(arguments) != {"add": 2, "remove": 1, "list": 0}.get(action):
        raise amq.UsageError(
            "use `amq effect target add ID PATH`, `amq effect target remove ID` or `amq effect target list`"
        )
    config = EffectConfig(_queue(call))
    if id is not None and path is not None:
        added = targets.add(config, call.named_me(), id, path, max_size)
        call.emit({"schema_version": 1, "target": added.to_json()}, f"Added {id}: {path} {added.current_digest}")
    elif id is not None:
        targets.remove(config, call.named_me(), id)
        call.emit({"schema_version": 1, "removed": id}, f"Removed {id}")
    elif call.json:
        layer.write_json({"schema_version": 1, "targets": [state.to_json() for state in targets.states(config)]})
    else:
        rows = [
            (descriptor.target_file_id, digest or reason_code, descriptor.canonical_relpath)
            for descriptor, digest, reason_code in targets.states(config)
        ]
        if_empty = "No targets. An approver adds one with `amq effect target add`."
        if os.isatty(1):
            layer.show_table(("ID", "Digest", "Path"), rows, if_empty)
        elif rows:  # Scripts cut the digest out of these lines, so they have no heading and no padding.
            call.emit(None, *("  ".join(row) for row in rows))
        else:
            call.hint(if_empty)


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
    from amq.layers.effect import proposing
    from amq.layers.effect.config import EffectConfig
    from amq.layers.effect.errors import half_done

    if pre is None or (data := read_content(file, stdin)) is None:
        raise amq.UsageError("give --file FILE or -, and as --pre the file's digest from `amq effect target list`")
    config = EffectConfig(_queue(call))
    me = call.named_me()
    call.check_mailbox()
    sent = proposing.propose(config, me, id, data, pre, request_id=request_id, task=task, stage=not no_stage)
    if wait is None:
        call.emit(sent.to_json(), f"Proposed {sent.request_id}")
        call.hint(f"Check on it with: {call.again('effect', 'show', sent.request_id)}")
        return 0
    try:
        with open_broker(call) as broker:
            proposal = broker.wait(sent, wait)
    except amq.AmqError as error:
        if error.code == "wait_timeout":
            error.details = sent.to_json()  # type: ignore[attr-defined]
            raise
        done = f"request {sent.request_id} is proposed, but its outcome is not known"
        raise half_done(done, error, sent.to_json()) from None
    call.emit(proposal.to_json(), summary(proposal))
    return 0 if proposal.state in ("completed", "approved") else 1


@layer.command()
def intake(call: layer.Call) -> int:
    """Check and answer the proposals that have arrived. The other commands do this themselves.

    It exits 1 if one of them cannot be read.

    Example:
        amq effect intake
    """
    with open_broker(call) as broker:
        proposals = broker.intake()
    shown = [proposal.to_json() for proposal in proposals]
    call.emit({"schema_version": 1, "requests": shown}, *map(summary, proposals))
    return 1 if broker.stuck_sessions else 0


@layer.command()
def broker(call: layer.Call, *, interval: layer.Period = 2.0) -> None:
    """Take in proposals, apply those that are approved, and tidy up, until stopped. It never approves.

    Flags:
        interval: The pause between rounds.

    Example:
        amq effect broker --interval 5s
    """
    import signal

    with open_broker(call):
        pass  # Fail now if the layer is not set up. Trouble in a later round is only a warning.
    stops = {signal.SIGINT, signal.SIGTERM}
    for number in stops:
        signal.signal(number, signal.default_int_handler)
    try:
        while True:
            signal.pthread_sigmask(signal.SIG_BLOCK, stops)  # Stopping amid an apply would waste its approval.
            try:
                with open_broker(call) as opened:
                    handled = opened.work()
            except amq.AmqError as error:
                layer.warn(str(error))
                handled = []
            for proposal in handled:
                if call.json:
                    layer.write_json(proposal.to_json(), indent=False)
                else:
                    call.emit(None, summary(proposal))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, stops)
            time.sleep(interval)
    except KeyboardInterrupt:
        pass  # That is how it is meant to be stopped.


@layer.command()
def disconnect(call: layer.Call, writer: str) -> None:
    """End a proposer's connection. Nothing that it has proposed can then be approved or applied.

    Flags:
        writer: A handle, or handle@session.

    Example:
        amq effect disconnect codex@collab
    """
    with open_broker(call) as broker:
        ended = broker.disconnect(writer)
    said = f"Disconnected {writer}" if ended else f"{writer} has no connection; `amq effect list` names the writers"
    call.emit({"schema_version": 1, "writer": writer, "disconnected": ended}, said)


@layer.command()
def gc(call: layer.Call) -> None:
    """Delete the staged bytes of requests that can no longer run.

    Example:
        amq effect gc
    """
    with open_broker(call) as broker:
        expired, removed = broker.gc()
    line = f"Expired {layer.plural(len(expired), 'request')}; removed {layer.plural(removed, 'payload')}"
    call.emit({"schema_version": 1, "expired": expired, "payloads_removed": removed}, line)
