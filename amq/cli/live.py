"""`tail` and `ui`: watch everyone's mail."""

from __future__ import annotations

import contextlib
import os
import sys

from amq.base import clock, text
from amq.base.errors import UsageError, missing_extra
from amq.base.message import forward_keys, person_key, short
from amq.cli import browse
from amq.cli.search import Selection, thread_label
from amq.search import operations as searching
from amq.toolkit import output, tables
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count

# Codes of the terminal's styles.
_BOLD, _DIM, _ITALIC, _RED = 1, 2, 3, 31
_HANDLE_COLOURS = (32, 33, 34, 35, 36)


def _print(selection: Selection, root: Root, message: Message) -> None:
    if selection.call.json:
        row = {"schema_version": 1, "subject": ""} | message.header | forward_keys(message.header)
        row |= {"session": root.session, "body": message.body} | person_key(message)
        return output.write_json(row, indent=False)

    def paint(words: str, style: int) -> str:
        return tables.paint(text.one_line(words), style)

    def person(handle: str) -> str:
        return paint(handle, _HANDLE_COLOURS[sum(map(ord, handle)) % len(_HANDLE_COLOURS)])

    recipients = ", ".join(map(person, browse.recipients_of(message.header)))
    route = f"{person(browse.sender_of(message.header))} -> {recipients}"
    # Not an age, which would grow wrong on the screen under --follow.
    facts = [paint(short(message.id), _DIM), paint(clock.local_time(message.created), _DIM), route]
    facts += [
        paint(label, _DIM) for label in thread_label(selection, {"session": root.session, "thread": message.thread})
    ]
    if message.priority == "urgent":
        facts.append(paint("urgent", _RED))
    if message.kind:
        facts.append(paint(message.kind, _ITALIC))
    if message.subject:
        facts.append(paint(message.subject[:200], _BOLD))
    words = " ".join(message.body[:1000].split())
    output.write(f"{'  '.join(facts)}\n| {text.one_line(words[:200])}{'…' if len(words) > 200 else ''}\n")


@command(ours=True, first=Selection)
def tail(selection: Selection, *, follow: bool = False, limit: Count = 20) -> None:
    """Show the latest mail of every mailbox, oldest first. Nothing is marked as read. --json gives one a line.

    Flags:
        follow: Go on to show each new message, until stopped.
        limit: Start with this many messages; 0 is all.

    Example:
        amq tail --follow
    """
    everywhere, has_shown_any = selection.all_sessions, False
    for item in searching.tail(selection.root, selection.criteria, limit, all_sessions=everywhere, follow=follow):
        if item:
            _print(selection, *item)
            has_shown_any = True
        elif not has_shown_any:  # None marks the end of the mail that was there already.
            selection.call.hint(f"No mail yet.{selection.where_else()}")


@command(ours=True, common="root")
def ui(call: Call, *, port: Count = 0, no_open: bool = False) -> None:
    """Serve a live page of the whole queue on 127.0.0.1, where you can answer as `user`.

    The URL that it prints works once. Each time that one is used, it prints the next, for another browser.

    Flags:
        port: The port to listen on; 0 picks a free one.
        no_open: Only print the URL.

    Example:
        amq ui --port 8750
    """
    if port > 65_535:
        raise UsageError("--port is at most 65535; 0 picks a free one")
    call.ctx.identity.require_person("open the page", "amq ui")
    try:
        import python_multipart  # noqa: F401  Starlette would miss it only at the first send.

        from amq.web import server
    except ModuleNotFoundError as error:
        raise missing_extra("the page", error) from None

    def announce(url: str) -> None:
        import threading
        import webbrowser

        output.write(f"{url}\n")
        # Without a display, webbrowser would start a text browser in this terminal.
        if not no_open and (sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY", "BROWSER"} & {*os.environ}):
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()

    def offer(url: str) -> None:
        # A script may have read the first line and closed the pipe. The page must not end for that.
        with contextlib.suppress(output.OutputError):
            output.write(f"For another browser: {url}\n" if output.on_terminal() else f"{url}\n")

    server.serve(call.root(), port, announce, offer)
