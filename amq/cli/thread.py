"""`thread`: a conversation, from every mailbox."""

from __future__ import annotations

from amq.base import codec, text
from amq.base.errors import NotFoundError, UsageError
from amq.base.message import byline, summary
from amq.cli import browse, catching_up, framing
from amq.search import operations as searching
from amq.toolkit import inputs, output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from amq.base.cache import TimeBudget
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Words

    _Render = Callable[[Message, bytes], str]

_ALWAYS = ("id", "from", "to", "thread", "subject", "created")


def _row(found: Message, body: bytes) -> Json:
    row = summary(found.header, _ALWAYS, (*searching.SHOWN_IF_SET, "withdrawn"))
    if found.left_out:
        row["left_out"] = found.left_out
    return row | ({"body": body.decode(errors="replace")} if body else {})


def _as_json(found: Message, body: bytes) -> str:
    return codec.dumps([_row(found, body)]).decode()


def _as_text(found: Message, body: bytes) -> str:
    return f"{framing.heading(found.header)}{framing.fenced(body)}\n"


def _escaped(words: str) -> str:
    return "".join(f"\\{c}" if c in "\\`*_[]<>#&~|" else c for c in text.one_line(words))


def _as_markdown(found: Message, body: bytes) -> str:
    """A body is quoted, so that it ends where it should. One that could add HTML, an image or an odd link is code."""
    facts = [f"**{_escaped(found.subject)}**"] if found.subject.strip() else []
    facts += [_escaped(word) for word in (found.kind, found.created[:19].replace("T", " "), found.id) if word]
    if found.header.get("withdrawn"):
        facts.append("withdrawn")
    facts += [f"attached: {_escaped(entry['name'])}" for entry in found.attachments]
    if found.left_out:
        facts.append(f"left out of the patch: {_escaped(', '.join(found.left_out))}")
    words = text.inert(body.decode(errors="replace").replace("\r\n", "\n")).strip("\n")
    lines = words.split("\n")
    has_odd_link = words.count("](") != words.count("](http://") + words.count("](https://")
    if has_odd_link or any(mark in words for mark in ("<", "![", "]:", "\n@@ -")):
        lines = [f"    {line}" for line in lines]
    quoted = "".join(f"> {line}".rstrip() + "\n" for line in lines)
    return f"## {_escaped(byline(found.header))} → {_escaped(', '.join(found.to))}\n\n{' · '.join(facts)}\n\n{quoted}\n"


def _newest(messages: list[Message], render: _Render, limit: int) -> list[tuple[Message, bytes]]:
    """Those that fit, oldest first, each with its body. Only the newest is ever cut."""
    if not limit:
        return [(found, found.body_bytes) for found in messages]
    from amq.mail.receive import budget

    def size(found: Message, keep: int | None) -> int:
        return len(render(found, budget.cut(found.body_bytes, keep)).encode(errors="replace"))

    room, kept = budget.Budget(limit, size, 0), []
    for found in reversed(messages):
        if not room.fits(found):
            break
        kept.append((found, budget.cut(found.body_bytes, room.admit(found))))
    return kept[::-1]


@command()
def thread(
    call: Call,
    thread_or_id: str | None = None,
    *,
    id: str | None = None,
    agents: Words = (),
    include_body: bool = False,
    markdown: bool = False,
    limit: Count = 0,
    max_bytes: Count = 0,
) -> None:
    """Show a conversation, from every mailbox, without marking anything as read.

    Flags:
        thread_or_id: The thread, or any message in it. This form shows the bodies.
        id: The same, as a flag.
        agents: Look only in these mailboxes.
        markdown: Print it as Markdown, with the bodies.
        limit: Only the last N messages; 0 is all.
        max_bytes: Only the newest messages that fit in about N bytes; 0 is all.

    Example:
        amq thread p2p/alice__bob --max-bytes 20000
    """
    name = inputs.one_form("thread ID", thread_or_id, id=id)
    if markdown and call.json:
        raise UsageError("--markdown and --json exclude each other; use one")
    has_bodies = include_body or markdown or thread_or_id is not None
    render = _as_markdown if markdown else _as_text if has_bodies and not call.json else _as_json

    def find(budget: TimeBudget | None) -> list[Message]:
        return searching.thread_in_any_session(call, name, agents, limit, body=has_bodies, budget=budget)

    def show(messages: list[Message]) -> None:
        if thread_or_id is not None and not messages:
            raise NotFoundError(f'there is no thread or message "{name}"; `amq threads --all-sessions` lists them')
        _show(call, messages, render, max_bytes, has_bodies)

    catching_up.answer(call, find, show)


def _show(call: Call, messages: list[Message], render: _Render, max_bytes: int, has_bodies: bool) -> None:
    shown = _newest(messages, render, max_bytes)
    left_out, is_cut = len(messages) - len(shown), any(len(body) < len(found.body_bytes) for found, body in shown[-1:])
    if render is _as_json:
        rows = [_row(found, body if has_bodies else b"") for found, body in shown]
        for row in rows[:1]:
            row |= ({"earlier": left_out} if left_out else {}) | ({"truncated": True} if is_cut else {})
        browse.print_rows(call, rows)
    else:
        output.write(f"# {_escaped(messages[0].thread)}\n\n" if render is _as_markdown and messages else "")
        for found, body in shown:
            output.write(render(found, body))
    lacks = [text.count(left_out, "earlier message")] if left_out else []
    if is_cut:
        lacks.append("the end of the last one")
    if lacks:
        call.hint(f"Left out: {' and '.join(lacks)}. Raise --max-bytes for more.")
