"""Messages as text, framed so that a body cannot pass for another message."""

from __future__ import annotations

import os

from amq.base import codec, message, text
from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox
    from amq.toolkit.call import Call


def _senders_session(header: Json) -> str:
    if not header.get("reply_to"):
        return ""
    from amq.base.address import Address  # Here, since most mail stays in one root.

    return_address = Address.for_reply(header)
    return return_address.session if return_address else ""


def heading(header: Json, more: dict[str, str] | None = None, width: int | None = None) -> str:
    """One line for each field that is set, cut at `width` characters."""
    origin = []
    if header.get("from_project"):
        origin.append(f"project {header['from_project']}")
    if session := _senders_session(header):
        origin.append(f"session {session}")
    sender = header.get("from", "") + (f" ({', '.join(origin)})" if origin else "")
    forwarder = message.forwarder(header)
    recipients = header.get("to", ())
    withdrawn_for = header.get("withdrawn")
    fields = {
        "From": message.byline(header) if forwarder else sender,
        "Forwarded by": forwarder,
        "To": ", ".join(recipients) if len(recipients) > 1 else "",
        "Subject": header.get("subject", ""),
        "Thread": header.get("thread", ""),
        "ID": header.get("id", ""),
        "Created": header.get("created", ""),
        "Priority": header.get("priority", ""),
        "Kind": header.get("kind", ""),
        "Outcome": str(header.get("outcome", "")),
        "Verdict": message.verdict_in_words(header),
        "Expires": str(header.get("expires", "")),
        "Withdrawn for": ", ".join(map(str, withdrawn_for)) if isinstance(withdrawn_for, list) else "",
        "Labels": ", ".join(header.get("labels", ())),
        "Attachments": ", ".join(f"{a['name']} ({a['size']:,} bytes)" for a in message.attachments_of(header)),
        "Left out of the patch": message.with_reasons(message.left_out_of(header)),
        "Worktree": message.worktree_of(header),
        "Context": codec.dumps(header["context"], indent=False).decode() if header.get("context") else "",
    }
    lines = []
    for label, value in (fields | (more or {})).items():
        if value:
            value = text.one_line(value)
            lines.append(f"{label}: {value[:width]}{' [cut]' if width and len(value) > width else ''}\n")
    return "".join(lines)


def heading_of(mail: Message, more: dict[str, str] | None = None, width: int | None = None) -> str:
    """As `heading`, with a last line if the mail is, or claims to be, the person's."""
    return heading(mail.header, (more or {}) | {"Person": message.whose_words(mail)}, width)


def body(data: bytes) -> str:
    """Exact through a pipe; on a terminal, with control characters escaped."""
    return text.inert(data.decode(errors="replace")) if output.on_terminal() else data.decode(errors="surrogateescape")


def quoted(data: bytes) -> str:
    """A body with `| ` before each line. Any character that some reader takes for a line break counts as one."""
    lines = "".join(f"| {line}" for line in body(data).splitlines(keepends=True))
    return lines if lines.endswith("\n") or not lines else f"{lines}\n"


def fenced(data: bytes) -> str:
    """A body unchanged, between two lines with a mark that its sender could not know."""
    mark, content = os.urandom(4).hex(), body(data)
    end = "\n" if content and not content.endswith("\n") else ""
    return f"--- body {mark}\n{content}{end}--- end of body {mark}\n"


def mail_elsewhere(call: Call, inbox: Inbox) -> Json:
    """For an empty inbox: point to the sessions where this handle does have mail."""
    counts = inbox.elsewhere()
    for session, count in counts.items():
        place = ["--session", session]
        if inbox.root.explicit or not text.is_name(session):
            pinned = any(name in call.ctx.env for name in ("AM_SESSION", "AM_ROOT", "AM_BASE_ROOT"))
            place = ["--root", f"{inbox.root.base}/{session}"]
            if pinned:
                place.append("--ignore-session-pin")
        command = text.command("amq", "recv", "--me", inbox.me, *place)
        call.hint(f"No mail here, but {text.count(count, 'message')} in session {session}: `{command}`")
    return {"unread_in_sessions": counts} if counts else {}
