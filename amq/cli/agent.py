"""`brief`, `hook` and `mcp`: what agents and their hosts call."""

from __future__ import annotations

import os
import sys

from amq import layers
from amq.base import codec
from amq.base.errors import UsageError, missing_extra
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name

_MAX_EVENT = 64 << 20  # An event carries a tool's whole output.


@command(ours=True, checks_pin=True)
def brief(call: Call, *, session: Name | None = None) -> None:
    """Say in a few lines who you are, who else is here, and what is open. Nothing is marked as read.

    It covers unread and leased mail, and the requests of the last seven days that are open or stuck, with their
    latest progress. It ends with the last few that were finished.

    Example:
        amq brief --me bob
    """
    from amq.hosts import brief

    inbox = call.inbox(session)
    summary = brief.Brief(inbox)
    more = layers.brief(inbox)
    call.emit({"schema_version": 1} | summary.to_json() | {"layers": more}, *summary.lines(), *more)


def _read_event() -> Json:
    import select  # So that a hook whose stdin stays open does not wait for ever.

    data = bytearray()
    while sys.__stdin__ and len(data) <= _MAX_EVENT and select.select([0], [], [], 0.5 if data else 2)[0]:
        if not (chunk := os.read(0, 1 << 20)):
            break
        data += chunk
    try:
        event = codec.scan_once(data.decode(errors="replace").lstrip("\ufeff \t\r\n"), 0)[0]
    except (StopIteration, SystemError, ValueError, RecursionError):
        event = None  # Refused below.
    if not isinstance(event, dict):
        raise UsageError("a hook reads its host's event, one JSON object, on stdin; `amq install` sets that up")
    return event


@command(common="root me")
def hook(call: Call, host: str, *, rewake: bool = False, audit: bool = False) -> int:
    """Answer an agent host's hook event, read from stdin. `amq install` sets this up.

    It gives the brief when a session starts, mentions new mail once during a turn, and keeps the agent going if
    mail waits when the turn ends. It reminds the agent of a request that it has not answered, and tells it of its
    own that are stuck. Before an edit, it tells of others' claims and of decisions on the file. It
    marks nothing as read, and exits 0 even if it fails.

    Flags:
        host: claude, codex, gemini, cursor, opencode, qwen or copilot.
        me: The agent's handle. Default: AM_ME, the one that `install --me` recorded, or the host's name.
        rewake: For Claude Code and OpenCode: wait for mail, then exit 2 to wake the agent.
        audit: Also record each tool call in the audit chain, as digests.

    Example:
        amq hook claude --me reviewer
    """
    from amq.hosts import catalog, hooks

    known = catalog.named(host)
    if rewake and not known.wakes_by_hook:
        raise UsageError(f"{host} is not woken by a hook; leave out --rewake")
    event = _read_event()
    sender = hooks.sender_of(known, event)
    if sender is not known and call.given_me != sender.name:
        return 0  # A host that runs another's hooks must not act under that one's handle.
    hook = hooks.Hook(known, sender, event, call.given_me, call.given_root)
    if rewake:
        from amq.hosts.wake import rewake as waiter

        notice = "" if hook.is_in_a_job else waiter.await_mail(hook)
        if not notice:
            return 0
        output.tell(notice)
        return 2
    try:
        if not hook.ends_the_session and (answer := hook.respond(layers.brief, layers.before_edit)):
            output.write_json(answer, indent=False)
        if facts := hook.about_the_conversation():
            layers.call("conversation", hook.inbox.root, hook.inbox.me, facts)
    finally:  # Trouble with the mail must not keep a call out of the audit chain.
        if audit and hook.is_after_a_tool:
            layers.after_tool(hook.inbox, event, sender)
        elif hook.is_between_turns():
            layers.between_turns(hook.inbox)
    return 0


@command(common="root me")
def mcp(call: Call, *, host: Name | None = None, session: Name | None = None) -> None:
    """Serve mail tools to an agent over MCP, on stdin and stdout. `amq install` sets this up.

    Flags:
        host: The agent's host. It gives the handle if nothing else does, and the server wakes that host for mail.

    Example:
        amq mcp --me reviewer
    """
    try:
        from amq.mcp import callers, server
    except ModuleNotFoundError as error:
        raise missing_extra("the MCP server", error) from None
    from amq.hosts import registration

    if host and registration.is_a_job():
        return server.serve_nothing()
    server.serve(callers.of(host, call.given_me, call.given_root, session))
