"""`thread`: a conversation, from every mailbox."""

from __future__ import annotations

from amq.base import clock, codec, text
from amq.base.errors import NotFoundError, UsageError
from amq.base.message import (
    byline,
    origin,
    person_key,
    short_ids,
    summary,
    verdict_in_words,
    with_person_mark,
    worktree_of,
)
from amq.cli import browse, catching_up, framing
from amq.search import operations as searching
from amq.toolkit import inputs, output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Literal

    from amq.base.cache import TimeBudget
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Name, Words

    _Form = Literal["rows", "text", "markdown"]
    _Render = Callable[[Message, bytes], str]

_ALWAYS = ("id", "from", "to", "thread", "subject", "created")
_IF_SET = (*searching.SHOWN_IF_SET, "withdrawn", "worktree", "sender_address", "to_addresses")
_OPEN = "open"


def _row(message: Message, body: bytes) -> Json:
    row = summary(message.header, _ALWAYS, _IF_SET) | person_key(message)
    if message.left_out:
        row["left_out"] = message.left_out
    if body:
        row["body"] = body.decode(errors="replace")
    return row


def _as_json(message: Message, body: bytes) -> str:
    return codec.dumps([_row(message, body)]).decode()


def _byline(header: Json) -> str:
    """As `byline`, with the sender's session."""
    return browse.sender_of(header) + byline(header).removeprefix(origin(header))


def _has_two_parties(messages: list[Message]) -> bool:
    """Whether the senders' names say to whom each message went."""
    senders = {browse.sender_of(message.header) for message in messages}
    return len(senders) == 2 and all(
        set(browse.recipients_of(message.header)) == senders - {browse.sender_of(message.header)}
        for message in messages
    )


def _as_text(call: Call, short: dict[str, str], together: list[Message]) -> _Render:
    """Of messages that are shown `together`, in that order, a head leaves out what the others make plain."""
    previous = {message.id: together[place] for place, message in enumerate(together[1:])}
    names_recipients = not _has_two_parties(together)

    def render(message: Message, body: bytes) -> str:
        sender = browse.sender_of(message.header)
        is_from_this_project = "sender_address" in message.header or "@" not in sender
        head = framing.head(
            message,
            short[message.id],
            sender=sender if is_from_this_project else "",
            recipients=browse.recipients_of(message.header) if names_recipients else (),
            previous=previous.get(message.id),
        )
        return f"{head}\n{framing.facts(call, message, short[message.id], {})}{framing.framed(body)}{framing.gap()}"

    return render


def _escaped(words: str) -> str:
    return "".join(f"\\{c}" if c in "\\`*_[]<>#&~|" else c for c in text.one_line(words))


def _as_markdown(message: Message, body: bytes, short_id: str) -> str:
    # The body is a block quote, so that its markup ends with it. If it could add HTML, an image or a link that is not
    # to the web, or if it is a patch, it is also indented as code.
    facts = [f"**{_escaped(message.subject)}**"] if message.subject.strip() else []
    sent = clock.local_time(message.created, with_date=True)  # A document is also read on later days.
    facts += [_escaped(word) for word in (message.kind, sent, short_id) if word]
    if message.verdict:
        facts.append(verdict_in_words(message.header))
    if message.header.get("withdrawn"):
        facts.append("withdrawn")
    facts += [f"attached: {_escaped(entry['name'])}" for entry in message.attachments]
    if message.left_out:
        facts.append(f"left out of the patch: {_escaped(', '.join(message.left_out))}")
    if worktree := worktree_of(message.header):
        facts.append(f"worktree: {_escaped(worktree)}")
    words = text.inert(body.decode(errors="replace").replace("\r\n", "\n")).strip("\n")
    lines = words.split("\n")
    has_odd_link = words.count("](") != words.count("](http://") + words.count("](https://")
    if has_odd_link or any(mark in words for mark in ("<", "![", "]:", "\n@@ -")):
        lines = [f"    {line}" for line in lines]
    quoted = "".join(f"> {line}".rstrip() + "\n" for line in lines)
    recipients = ", ".join(browse.recipients_of(message.header))
    heading = f"## {_escaped(with_person_mark(message, _byline(message.header)))} → {_escaped(recipients)}"
    return f"{heading}\n\n{' · '.join(facts)}\n\n{quoted}\n"


def _lay_out(
    call: Call, root: Root, messages: list[Message], form: _Form, limit: int
) -> tuple[list[tuple[Message, bytes]], _Render]:
    """The messages that fit in `limit` bytes, each with the body to show, and what renders them."""
    if form == "rows":  # JSON also stands for a table without bodies.
        return _newest_that_fit(messages, _as_json, limit), _as_json
    short = searching.short_ids(root, messages)
    if form == "text":
        # Which will be the first is not known yet, so each is measured with all that its head might need.
        shown = _newest_that_fit(messages, _as_text(call, short, []), limit)
        return shown, _as_text(call, short, [message for message, _ in shown])

    def as_markdown(message: Message, body: bytes) -> str:
        return _as_markdown(message, body, short[message.id])

    return _newest_that_fit(messages, as_markdown, limit), as_markdown


def _newest_that_fit(messages: list[Message], render: _Render, limit: int) -> list[tuple[Message, bytes]]:
    """Oldest first, each with the body to show. Only the newest is ever cut."""
    if not limit:
        return [(message, message.body_bytes) for message in messages]
    from amq.mail.receive import budget

    def size(message: Message, keep: int | None) -> int:
        return len(render(message, budget.cut(message.body_bytes, keep)).encode(errors="replace"))

    room, kept = budget.Budget(limit, size, 0), []
    for message in reversed(messages):
        if not room.fits(message):
            break
        kept.append((message, budget.cut(message.body_bytes, room.admit(message))))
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
    session: Name | None = None,
) -> None:
    """Show a conversation, from every mailbox, without marking anything as read.

    `amq thread open` lists the requests that wait for an answer instead: those that you have asked or owe, or
    everyone's if you name no handle. A thread that is called open is shown by `amq thread --id open`.

    Flags:
        thread_or_id: The thread, or any message in it. This form shows the bodies.
        id: The same, as a flag.
        agents: Look only in these mailboxes. With `open`, list what these agents have asked or owe.
        markdown: Print it as Markdown, with the bodies.
        limit: Only the last N messages; 0 is all.
        max_bytes: Only the newest messages that fit in about N bytes; 0 is all.
        session: Look only in this session.

    Example:
        amq thread p2p/alice__bob --max-bytes 20000
    """
    name = inputs.one_form("thread ID", thread_or_id, id=id)
    if markdown and call.json:
        raise UsageError("--markdown and --json exclude each other; use one")
    root, lists_requests = call.root(session), thread_or_id == _OPEN
    has_bodies = include_body or markdown or (thread_or_id is not None and not lists_requests)
    form: _Form = "rows"
    if markdown:
        form = "markdown"
    elif has_bodies and not call.json:
        form = "text"
    if lists_requests:
        requests = searching.unanswered(root, call.me_if_named(), agents, limit)
        _show_requests(call, root, requests, form, max_bytes, has_bodies)
        if not call.json and searching.thread(root, _OPEN, limit=1, body=False):
            call.hint("There is also a thread called open; `amq thread --id open --include-body` shows it.")
        return

    def find(budget: TimeBudget | None) -> list[Message]:
        return searching.thread(root, name, agents, limit, body=has_bodies, budget=budget)

    def show(messages: list[Message]) -> None:
        if thread_or_id is not None and not messages:
            raise NotFoundError(f'there is no thread or message "{name}"; `amq threads --all-sessions` lists them')
        _show(call, root, messages, form, max_bytes, has_bodies)

    catching_up.answer(call, find, show)


def _show_requests(
    call: Call, root: Root, requests: list[Message], form: _Form, max_bytes: int, has_bodies: bool
) -> None:
    from amq.toolkit import tables

    shown, render = _lay_out(call, root, requests, form, max_bytes)
    if call.json:
        rows = [
            _row(request, body if has_bodies else b"") | {"waiting_for": request.header["waiting_for"]}
            for request, body in shown
        ]
        output.write_json(rows)
    elif has_bodies:
        output.write("".join(render(request, body) for request, body in shown))
    else:
        short = short_ids(request.id for request, _ in shown)
        cells = (
            (
                clock.ago(request.created),
                (short[request.id], "dim"),
                (_byline(request.header), "cyan"),
                ",".join(request.header["waiting_for"]),
                request.subject or " ".join(request.body[:400].split())[:80],
            )
            for request, _ in shown
        )
        tables.show(("Asked", "ID", "From", "Waiting for", "About"), cells, "No request is open.")
    if left_out := len(requests) - len(shown):
        call.hint(f"Left out: {text.count(left_out, 'earlier request')}. Raise --max-bytes for more.")


def _show(call: Call, root: Root, messages: list[Message], form: _Form, max_bytes: int, has_bodies: bool) -> None:
    shown, render = _lay_out(call, root, messages, form, max_bytes)
    left_out = len(messages) - len(shown)
    is_cut = any(len(body) < len(message.body_bytes) for message, body in shown[-1:])
    if form == "rows":
        rows = [_row(message, body if has_bodies else b"") for message, body in shown]
        if rows and left_out:
            rows[0]["earlier"] = left_out
        if is_cut:
            rows[0]["truncated"] = True
        for row, (message, _) in zip(rows, shown, strict=True):
            if message.is_request and not call.json:
                row["is_request"] = True
        browse.print_rows(call, rows, lambda: searching.short_ids(root, messages), "No messages.")
    else:
        if form == "markdown" and messages:
            output.write(f"# {_escaped(messages[0].thread)}\n\n")
        for message, body in shown:
            output.write(render(message, body))
    lacks = [text.count(left_out, "earlier message")] if left_out else []
    if is_cut:
        lacks.append("the end of the last one")
    if lacks:
        call.hint(f"Left out: {' and '.join(lacks)}. Raise --max-bytes for more.")
