"""`peek` and `unblock`: the person looks at the agents, and answers their hosts' dialogs."""

from __future__ import annotations

import os

from amq import layers
from amq.base import clock, message, text
from amq.base.errors import NotThePerson
from amq.hosts import peeking, unblocking
from amq.toolkit import output, tables
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.hosts.peeking import AgentView
    from amq.hosts.wake.dialog import Dialog
    from amq.requests.records import Finished, RequestSummary
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Name

_COLOURS = {"working": 32, "blocked": 33, "limited": 33, "gone": 31}  # Green, yellow and red.
_EXCERPT = 160  # Characters.
_FEW = 3
_MANY = 20


def _excerpt(words: str) -> str:
    line = " ".join(words.split())
    return line if len(line) <= _EXCERPT else f"{line[:_EXCERPT]}…"


def _both_ends(question: str) -> str:
    """On one line. A dialog on a screen may begin with rows of the conversation, and then has the command last."""
    line = " ".join(question.split())
    return line if len(line) <= 2 * _EXCERPT else f"{line[:_EXCERPT]} … {line[-_EXCERPT:]}"


def _quoted(words: str) -> list[str]:
    """With a bar before each line, so that none can pass for one of amq's."""
    return [f"  │ {line}".rstrip() for line in words.expandtabs().replace("\r\n", "\n").strip("\n").split("\n")]


def _write(lines: list[str]) -> None:
    output.write("".join(f"{text.one_line(line)}\n" for line in lines))


def _write_head(view: AgentView, name: str) -> None:
    words = f"{name} is {view.state}" if view.state != "unknown" else f"{name} has reported no state"
    if view.detail:
        words += f" ({view.detail})"
    if view.since:
        words += f", for {clock.span(clock.age(view.since))}"
    output.write(f"{tables.paint(text.one_line(words), _COLOURS.get(view.state, 0))}\n")


def _id_and_asker(asked: message.Message) -> str:
    return f"{message.short(asked.id)} from {message.byline(asked.header)}"


def _owed(request: RequestSummary) -> str:
    return f"{_id_and_asker(request.message)}, {clock.ago(request.message.created)}: {request.about[:80]}"


def _finished(request: Finished) -> str:
    return f"{_id_and_asker(request.message)}, {request.fate} {clock.ago(request.at)}: {request.about[:80]}"


def _first(lines: list[str], most: int) -> list[str]:
    return lines if len(lines) <= most else [*lines[:most], f"and {len(lines) - most:,} more"]


def _dialog_lines(dialog: Dialog) -> list[str]:
    return [*_quoted(dialog.text), *(f"  {choice.key}  {choice.label}" for choice in dialog.choices)]


def _in_brief(view: AgentView, to_unblock: str) -> list[str]:
    parts = {
        "Asks": [_both_ends(view.dialog.text), f"To answer: {to_unblock}"] if view.dialog else [],
        "Said": [f"{clock.ago(view.said_at)}: {_excerpt(view.said)}"] if view.said else [],
        "Owes": _first([_owed(request) for request in view.owes], _FEW),
        "Finished": _first([_finished(request) for request in view.finished], _FEW),
        "Work": view.work_lines,
    }
    if view.asks:
        parts["Asks"] = [_both_ends(view.asks), "Answer at its terminal."]
    lines = []
    for label, part in parts.items():
        lines += [f"  {label if index == 0 else '':<8}  {line}" for index, line in enumerate(part)]
    return lines


def _in_full(view: AgentView, to_unblock: str, since: str) -> list[str]:
    lines = ["", "Screen:", *_quoted(view.screen)] if view.screen is not None else ["", "amq has no screen of it."]
    if view.terminal:
        lines.append(f"Its terminal: {view.terminal}")
    if view.dialog:
        lines += ["", "It asks:", *_dialog_lines(view.dialog)]
        lines.append(f"To answer: {to_unblock} KEY" if view.dialog.choices else "Answer at its terminal.")
    elif view.asks:
        lines += ["", "It asks:", *_quoted(view.asks), "Answer at its terminal."]
    if view.said:
        lines += ["", f"Said {clock.ago(view.said_at)}:", *_quoted(view.said)]
    if view.tokens is not None:
        lines.append(f"Its conversation then had {text.count(view.tokens, 'token')}.")
    lines += ["", "Owes:" if view.owes else "It owes nothing."]
    lines += [f"  {line}" for line in _first([_owed(request) for request in view.owes], _MANY)]
    is_a_date = since[:4].isdigit() and "-" in since
    period = f"since {since}" if is_a_date else f"in the last {since}"
    lines.append(f"Finished {period}:" if view.finished else f"It has finished nothing {period}.")
    lines += [f"  {line}" for line in _first([_finished(request) for request in view.finished], _MANY)]
    if view.work_lines:
        lines += ["", "Work:", *(f"  {line}" for line in view.work_lines)]
    return lines


@command(ours=True, common="root json")
def peek(call: Call, agent: Name | None = None, *, since: Name = "8h") -> None:
    """See what each agent is doing, last said, owes and has finished, and its branch. With an agent, see its screen.

    It is for the person, and refuses an agent (exit 6). No mail is marked as read.

    Flags:
        agent: A handle, or handle@session.
        since: List what was finished since a duration ago (2d), a UTC date (2026-01-31) or an RFC 3339 time.

    Example:
        amq peek
        amq peek coder --since 2d
    """
    root = call.root()
    views = peeking.peek(root, agent or "", since)
    layers.add_work(root, views)
    if call.json:
        call.emit({"schema_version": 1, "agents": [view.to_json() for view in views]})
    elif not views:
        _write(["There is no agent here; `amq launch` or `amq start HOST` starts one."])
    for index, view in enumerate(views):
        if view.dialog:
            unblocking.note_as_shown(view.mailbox_dir, view.dialog)
        if not call.json:
            to_unblock = call.again("unblock", view.address.written_in(root.session, root.peers))
            output.write("\n" if index else "")
            _write_head(view, view.address.written_in("", root.peers))
            _write(_in_full(view, to_unblock, since) if agent else _in_brief(view, to_unblock))


def _ask_for_a_key(found: unblocking.OpenDialog) -> str | None:
    """None if the person names no choice."""
    from amq.toolkit import inputs

    if not found.dialog.choices:
        output.tell(f"amq cannot read its choices; answer at the terminal that `amq peek {found.name}` names.")
        return None
    return inputs.ask("Which choice? Enter alone presses none:")


@command(ours=True, common="root json")
def unblock(call: Call, agent: Name, key: Name | None = None, *, digest: Name | None = None) -> None:
    """Show the dialog at which an agent waits, and press the choice that you name.

    Without a key it asks for one. It presses nothing if the screen has another dialog by then. It needs a terminal,
    and refuses an agent (exit 6). amq has the screen of an agent under `amq launch` or `amq start`, or in tmux.

    Flags:
        agent: A handle, or handle@session.
        key: One of the dialog's choices, such as 1.
        digest: Press only on the dialog that has this digest in `amq peek --json`.

    Example:
        amq unblock coder
        amq unblock coder 1
    """
    root = call.root()
    unblocking.require_person(root)
    if not os.isatty(0):
        raise NotThePerson("no key was pressed, because stdin is no terminal; run this in one, or use `amq ui`")
    found = unblocking.find(root, agent)
    dialog = found.dialog
    is_in_doubt = bool(key) and not digest and found.is_unexpected()
    if (digest and digest != dialog.digest) or (is_in_doubt and call.json):
        raise found.stale()
    unblocking.note_as_shown(found.mailbox_dir, dialog)
    if not call.json:
        _write([f"{found.agent.written_in('', root.peers)} asks:", *_dialog_lines(dialog)])
        if is_in_doubt:
            output.tell(f"This is not the dialog that amq last showed you, so {key} was not pressed.")
        if is_in_doubt or not key:
            key = _ask_for_a_key(found)
    result: Json = {"schema_version": 1, "handle": found.agent.handle, "session": found.agent.session}
    result |= {"dialog": dialog.to_json(), "pressed": None}
    if not key:
        return call.emit(result, "No key was pressed.")
    pressed = unblocking.unblock(root, agent, key, dialog.digest)
    lines = [f"Pressed {pressed.key}: {pressed.label}"]
    if not pressed.has_closed:
        lines.append(f"The dialog has not closed yet; see the screen with `{call.again('peek', found.name)}`.")
    call.emit(result | {"pressed": pressed.to_json()}, *lines)
