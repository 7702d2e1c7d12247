"""`wake`: tell an idle agent that it has mail."""

from __future__ import annotations

import os

from amq.base.errors import UsageError
from amq.toolkit import output
from amq.toolkit.call import Call
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.toolkit.declare import Count, Duration, Name, Period, Repeated, Switch


@command(checks_pin=True)
def wake(
    call: Call,
    action: str | None = None,
    *,
    inject_mode: str = "auto",
    inject_via: str = "",
    inject_arg: Repeated = (),
    inject_cmd: str = "",
    inject_timeout: Period = 5.0,
    retry_until: str = "drained",
    baseline_existing: bool = False,
    bell: bool = False,
    debounce: Duration = 0.25,
    defer_while_input: Switch = True,
    input_quiet_for: Duration = 1.2,
    input_poll_interval: Period = 0.2,
    owner: Count = 0,
    ready_file: str = "",
    accept_existing_wake: bool = False,
    if_generation: str = "",
    debug: bool = False,
    session: Name | None = None,
    json_schema: Count = 0,
    input_max_hold: Duration = 0.0,
    preview_len: Count = 0,
    interrupt: Switch = True,
    interrupt_label: str = "",
    interrupt_priority: str = "",
    interrupt_cmd: str = "",
    interrupt_notice: str = "",
    interrupt_cooldown: Duration = 0.0,
    no_self_upgrade: bool = False,
) -> None:
    """Tell an idle agent of its unread mail, until it reads it.

    `start` and `coop exec` run one for you. It uses the host's own route, else --inject-via, else tmux, else the bell.
    It types one fixed line, only at an empty prompt, and ends with the agent or shell that started it.

    Flags:
        action: Instead of running: `check` for a waker, `retire` it, `recover-owner` to clear a dead one's lock,
            or `resume` to lift the brake that stops an agent which does nothing but mail.
        inject_mode: How to type in tmux: auto or raw (keys), paste, or none (never).
        inject_via: A program that tells the agent. It gets the fixed line as its last argument.
        inject_arg: An earlier argument for that program. Repeat it for several.
        inject_cmd: What that program gets instead of the fixed line. amq itself never types it.
        inject_timeout: How long that program, or `codex queue`, may take.
        retry_until: Repeat until the mail is `drained`, or only until the line was `injected`.
        baseline_existing: Say nothing of mail that is already there.
        bell: Ring even when the agent was told.
        debounce: Wait this long for the rest of a burst.
        defer_while_input: Wait for a pause in a person's typing; on by default. A draft is spared either way.
        input_quiet_for: How long that pause must be.
        input_poll_interval: How often to look again while holding back.
        owner: The agent's process id: end with it, and type only while it is in the foreground.
        ready_file: Create this file once mail is being watched. With -, print `ready` and close the output.
        accept_existing_wake: Succeed at once if the mailbox has a waker.
        if_generation: With `retire`, only if .wake.lock has this generation.
        debug: Say on stderr which route was taken.
        json_schema: 1 or 2; `check` gives schema 1 for both.
        (ignored): input_max_hold preview_len interrupt interrupt_label interrupt_priority interrupt_cmd
            interrupt_notice interrupt_cooldown no_self_upgrade

    Example:
        amq wake check --me bob
        amq wake --me bob &
    """
    from amq.hosts import brake
    from amq.hosts.wake import loop, ownership, processes
    from amq.hosts.wake.options import Options

    if action in ("repair", "restart"):
        raise UsageError(f"`amq wake {action}` is not provided; run `amq wake retire`, then start the agent again")
    if action not in (None, "check", "retire", "recover-owner", "resume"):
        raise UsageError(f'"{action}" is not an action of wake; use check, retire, recover-owner or resume')
    if json_schema > 2:
        raise UsageError(f"there is no JSON schema {json_schema}; use 1 or 2")
    options = Options(
        inject_mode=inject_mode,
        inject_via=inject_via,
        inject_arg=inject_arg,
        inject_cmd=inject_cmd,
        inject_timeout=inject_timeout,
        retry_until=retry_until,
        baseline_existing=baseline_existing,
        bell=bell,
        debounce=debounce,
        input_quiet_for=input_quiet_for if defer_while_input else 0,
        input_poll_interval=input_poll_interval,
        owner=owner,
        awaits_server=processes.AWAITS_SERVER in os.environ,
    )
    inbox = call.inbox(session)
    about: dict[str, object] = {"agent": inbox.me, "root": inbox.root.path}
    if action == "check":
        waker = ownership.Check(inbox)
        verdict = "has a waker" if waker.is_live else "has no live waker; `amq start` runs one"
        line = f"{inbox.me} {verdict} (lock: {waker.status})."
        return call.emit({"schema": 1} | about | waker.to_json(), line)
    if action == "resume":
        call.ctx.identity.require_person("lift the brake", f"amq wake resume --me {inbox.me}")
        was_braked = brake.switch(inbox.mailbox_dir, on=False)
        line = f"Mail wakes {inbox.me} again." if was_braked else f"{inbox.me} was not braked."
        return call.emit({"status": "resumed"} | about | {"was_braked": was_braked}, line)
    if action:
        pid = ownership.retire(inbox, inject_via, if_generation) if action == "retire" else ownership.recover(inbox)
        status = "retired" if action == "retire" else "recovered"
        return call.emit({"status": status} | about | {"pid": pid}, f"{inbox.me} has no waker now.")
    try:
        loop.run(inbox, options, ready_file, lambda line: output.tell(f"amq wake: {line}") if debug else None)
    except ownership.TakenError:
        if not accept_existing_wake:
            raise
        processes.say_ready(ready_file)
