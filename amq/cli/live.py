"""`tail` and `ui`: watch everyone's mail."""

from __future__ import annotations

import contextlib
import os
import sys

from amq.base import text
from amq.base.errors import UsageError, missing_extra
from amq.base.message import forward_keys, origin
from amq.cli.search import Selection
from amq.search import operations as searching
from amq.toolkit import output, tables
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count


def _print(selection: Selection, place: Root, found: Message) -> None:
    if selection.call.json:
        row = {"schema_version": 1, "subject": ""} | found.header | forward_keys(found.header)
        row |= {"session": place.session, "body": found.body}
        return output.write_json(row, indent=False)

    def paint(words: str, colour: int) -> str:
        return tables.paint(text.one_line(words), colour)

    def person(handle: str) -> str:
        return paint(handle, 32 + sum(map(ord, handle)) % 5)

    when = found.created[:19].replace("T", " ") if output.on_terminal() else found.created
    route = f"{person(origin(found.header))} -> {', '.join(map(person, found.to))}"
    facts = [paint(when, 2), paint(tables.short(found.id), 2), route]
    facts += [paint(selection.place({"session": place.session}) + found.thread, 2)]
    if found.priority == "urgent":
        facts.append(paint("urgent", 31))
    if found.kind:
        facts.append(paint(found.kind, 3))
    if found.subject:
        facts.append(paint(found.subject[:200], 1))
    words = " ".join(found.body[:1000].split())
    output.write(f"{'  '.join(facts)}\n| {text.one_line(words[:200])}{'…' if len(words) > 200 else ''}\n")


@command(ours=True, first=Selection)
def tail(selection: Selection, *, follow: bool = False, limit: Count = 20) -> None:
    """Show the latest mail of every mailbox, oldest first. Nothing is marked as read. --json gives one a line.

    Flags:
        follow: Go on to show each new message, until stopped.
        limit: Start with this many messages; 0 is all.

    Example:
        amq tail --follow --all-sessions
    """
    everywhere, has_shown_any = selection.all_sessions, False
    for item in searching.tail(selection.root, selection.criteria, limit, all_sessions=everywhere, follow=follow):
        if item:
            _print(selection, *item)
            has_shown_any = True
        elif not has_shown_any and output.on_terminal():
            selection.call.hint("No mail yet." if everywhere else "No mail yet. --all-sessions looks in every session.")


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
