"""Notice mail that went to a base root while its recipient works in a session."""

from __future__ import annotations

from amq.base import text
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail import people
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.mail.send.routing import Route


def advice(route: Route, sessions: list[str]) -> list[str]:
    """A line for each recipient that is active only in a session, with the command that reaches it."""

    def is_active(root: str, handle: str) -> bool:
        try:
            mailbox_dir = layout.mailbox(root, handle)
            if people.is_silent(mailbox_dir, 2 * people.RECENT):
                return False
            return bool(people.source(mailbox_dir, people.record(mailbox_dir, lambda _: None)))
        except (OSError, AmqError):
            return False  # The mail has gone; this only decides on a warning.

    base, source, lines = route.delivery_base, route.source, []
    for recipient in route.recipients:
        handle = recipient.handle
        if recipient.session or is_active(base, handle):
            continue
        if elsewhere := [name for name in sessions if is_active(f"{base}/{name}", handle)]:
            there = Address(handle, session=elsewhere[0], project=recipient.project)
            to = there.written_in(source.session, source.peers)
            command = text.command("amq", "send", "--me", route.me, "--to", to, "--root", source.path)
            lines.append(
                f"this went to the base root, but {handle} is active only in session {', '.join(elsewhere)}; "
                f"to reach it there, write to {to}, in a shell with `{command}`"
            )
    return lines
