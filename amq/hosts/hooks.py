"""Answer an agent host's hook events. A hook tells of mail; it never takes any."""

from __future__ import annotations

import os
import time

from amq import message, text
from amq.core import pin, presence
from amq.core.inbox import Inbox
from amq.core.receiving import Reader
from amq.core.roots import Context
from amq.hosts import state
from amq.message import author

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence

    from amq.codec import Json

_CLAUDE = {"SessionStart": "start", "UserPromptSubmit": "working", "PostToolUse": "working", "Stop": "end"}
MOMENTS = {
    "claude": _CLAUDE,
    "codex": _CLAUDE,
    "gemini": {"SessionStart": "start", "BeforeAgent": "working", "AfterTool": "working", "AfterAgent": "end"},
    "cursor": {"sessionStart": "start", "postToolUse": "working", "stop": "end"},
}
AFTER_TOOL = ("PostToolUse", "PostToolUseFailure", "AfterTool", "postToolUse", "postToolUseFailure")
EDITORS = {
    "claude": ("Edit", "MultiEdit", "Write", "NotebookEdit"),
    "codex": ("apply_patch",),
    "gemini": ("write_file", "replace"),
}
_REMEMBERED = 200
_EARLIER_SESSIONS = 7


def open_inbox(host: str, event: Json, me: str | None, root: str | None) -> Inbox:
    """The handle is the one given, else AM_ME, else the host's name. The place is where the agent works."""
    workspace = event.get("workspace_roots")
    places = [event.get("cwd"), *(workspace if isinstance(workspace, list) else ())]
    cwd = next(
        (place for place in places if isinstance(place, str) and os.path.isabs(place) and os.path.isdir(place)), ""
    )
    ctx = Context(lambda _: None, cwd and os.path.normpath(cwd))
    if not (root or ctx.var("AM_ROOT") or ctx.nearest(".amqrc") or ctx.nearest(".agent-mail") or ctx.main_checkout()):
        # The agent has wandered out of its project, which the host remembers.
        ctx = Context(ctx.warn, os.environ.get(f"{host.upper()}_PROJECT_DIR", ""))
    elif root is None and ctx.var("AM_ROOT"):
        root = ctx.var("AM_ROOT")  # A pinned agent keeps its mailbox in another project's directory.
    return Inbox(pin.own_root(ctx, root, None), ctx.me(me or ctx.var("AM_ME") or host))


def _waiting(reader: Reader) -> list[str]:
    """The newest unread files, less those that no reader can take: they would nag for ever."""
    inbox = reader.inbox
    return [
        name
        for name in sorted(reader.unread())[-_REMEMBERED:]
        if os.access(f"{inbox.new}/{name}", os.R_OK) and not os.access(f"{inbox.cur}/{name}", os.F_OK)
    ]


def _notice(reader: Reader, names: list[str]) -> str:
    """Says who wrote, and nothing of what they wrote."""
    mail = [found for name in names[-20:] if isinstance(found := reader.look(name, body=False), message.Message)]
    senders = ", ".join(sorted({author(found.header)[:40] for found in mail})[:5])
    amount = text.count(len(names), "unread message") + " or more" * (len(names) == _REMEMBERED)
    about = f" from {senders}" * bool(senders) + ", some urgent" * any(found.priority == "urgent" for found in mail)
    me = reader.inbox.me
    return f"amq: {me} has {amount}{about}. The amq recv tool or `amq recv --me {me}` shows mail."


class _Memory:
    """The record in `state`, changed under the mailbox lock because hooks run side by side.

    `told` has the mail that the agent has heard of, and `rung` that for which it was made to go on. Sessions may
    share a handle, so the latest is at the top, where the waker looks, and the others wait under `earlier`.
    """

    def __init__(self, inbox: Inbox, host: str, event: Json) -> None:
        self._inbox = inbox
        self._who = {
            "host": host,
            "session_id": str(event.get("session_id") or event.get("conversation_id") or "")[:200],
        }

    def __enter__(self) -> Json:
        self._lock = self._inbox.lock()
        old = state.read(self._inbox.agent)
        self._before = dict(old)
        earlier = old.pop("earlier", None)
        known = [
            record
            for record in (old, *(earlier if isinstance(earlier, list) else ()))
            if isinstance(record, dict) and all(isinstance(record.get(key), list) for key in ("told", "rung"))
        ]
        fresh = self._who | {"busy": False, "told": [], "rung": []}
        mine = next((record for record in known if record.items() >= self._who.items()), fresh)
        self._record: Json = mine | {"earlier": [record for record in known if record is not mine][:_EARLIER_SESSIONS]}
        return self._record

    def __exit__(self, *_: object) -> None:
        try:
            if self._record != self._before:
                state.write(self._inbox.agent, self._record)
        finally:
            self._lock.release()


def respond(
    host: str,
    event: Json,
    inbox: Inbox,
    more_brief: Callable[[Inbox], list[str]],
    edit_notes: Callable[[Inbox, Sequence[str]], dict[str, str]],
) -> Json | None:
    """What to print for one event, or None. The two functions bring in what layers have to say."""
    name = str(event.get("hook_event_name"))
    presence.touch(inbox.agent)
    said = []
    # Gemini passes no words to its model before a tool unless it stops the tool, which only a claim is worth.
    if name in ("PreToolUse", "BeforeTool", "AfterTool") and (paths := _edited(event)):
        notes = {k: v for k, v in edit_notes(inbox, paths).items() if name != "BeforeTool" or k.startswith("claim ")}
        said = _once(inbox, host, event, notes)
    if name == "BeforeTool" and said:
        return {
            "decision": "deny",
            "reason": "\n".join([*said, "A claim is advice: the same edit will now go through."]),
        }
    if name == "PreToolUse" and said:
        return _context(host, name, "\n".join(said))
    if not (moment := MOMENTS[host].get(name)) or event.get("agent_id"):  # A subagent's mail is its parent's.
        return None
    reader = Reader(inbox)
    unread = _waiting(reader)
    again = event.get("stop_hook_active") or event.get("loop_count") or event.get("status") in ("aborted", "error")
    go_on = moment == "end" and bool(unread) and not again
    with _Memory(inbox, host, event) as record:
        news = [file for file in unread if file not in record["told"]]
        compacted = moment == "start" and event.get("source") == "compact"
        record |= {"busy": moment == "working" or go_on or (compacted and record.get("busy")), "at": int(time.time())}
        if moment != "end" or go_on:
            record["told"] = unread
        if moment == "start":
            record["noted"] = []
        if go_on:
            record["rung"] = unread
    if moment == "start":
        from amq.hosts import brief

        return _context(host, name, "\n".join(brief.lines(brief.gather(inbox)) + more_brief(inbox)))
    if go_on:
        notice = _notice(reader, unread)
        return {"followup_message": notice} if host == "cursor" else {"decision": "block", "reason": notice}
    said += [_notice(reader, unread)] if news and moment == "working" else []
    return _context(host, name, "\n".join(said)) if said else None


def _edited(event: Json) -> list[str]:
    """The files that a tool changes."""
    given = event.get("tool_input")
    if not any(event.get("tool_name") in tools for tools in EDITORS.values()) or not isinstance(given, dict):
        return []
    paths = [given.get("file_path"), given.get("notebook_path")]
    for line in str(given.get("command", "")).split("\n"):
        if line.startswith(("*** Add File: ", "*** Update File: ", "*** Delete File: ", "*** Move to: ")):
            paths.append(line.partition(": ")[2].strip())
    here = str(event.get("cwd") or os.getcwd())
    return [os.path.normpath(os.path.join(here, path)) for path in paths if path and isinstance(path, str)][:100]


def _once(inbox: Inbox, host: str, event: Json, notes: dict[str, str]) -> list[str]:
    """The notes that this agent has not had since it started or last compacted."""
    if not notes:
        return []
    with _Memory(inbox, host, event) as record:
        noted = record["noted"] if isinstance(record.get("noted"), list) else []
        fresh = {
            key: line for name, line in notes.items() if (key := f"{name} {event.get('agent_id', '')}") not in noted
        }
        record["noted"] = [*noted, *fresh][-_REMEMBERED:]
    return [f"amq ledger: {line}" for line in fresh.values()]


def _context(host: str, event_name: str, words: str) -> Json:
    if host == "cursor":
        return {"additional_context": words}
    return {"hookSpecificOutput": {"hookEventName": event_name, "additionalContext": words}}


def await_mail(event: Json, inbox: Inbox) -> str:
    """Wait as Claude Code's background hook. Returns the notice that wakes it, or "" if there is no need to.

    It rings once for each message, so an agent that leaves its mail unread is not woken in a loop.
    """
    import select

    # With nobody at it, Claude Code waits for this hook, and so would hang until mail comes.
    if event.get("agent_id") or os.environ.get("CLAUDE_CODE_SESSION_ATTENDED") == "0":
        return ""
    for _ in range(3):  # The waker tests this lock, and so has it for a moment.
        try:
            armed = state.arm_rewake(inbox.agent)
            break
        except BlockingIOError:
            time.sleep(0.02)
    else:
        return ""
    reader, parent, host = Reader(inbox), os.getppid(), select.poll()
    host.register(2, 0)  # Reports only that the other end has gone.
    time.sleep(0.3)  # The hook that runs beside this one may be about to keep the agent going.

    def check() -> list[str] | None:
        if os.getppid() != parent or host.poll(0):
            return [""]
        if not (unread := _waiting(reader)):
            return None
        # A running waiter outlives /clear, which changes the session's id.
        current = state.read(inbox.agent)
        with _Memory(inbox, "claude", current if current.get("host") == "claude" else event) as record:
            heard = record["rung"] + record["told"] * bool(record.get("busy"))
            if all(name in heard for name in unread):
                return None
            record |= {"told": unread, "rung": unread, "busy": True}  # Busy, or the waker would ring as well.
        return [_notice(reader, unread)]

    with armed:
        return (reader.wait(check, None) or [""])[0]
