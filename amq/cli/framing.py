"""Messages as text: a one-line head, any other facts, and the body, framed so that it cannot pass for a head."""

from __future__ import annotations

from amq.base import clock, codec, message, text
from amq.toolkit import output

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox
    from amq.toolkit.call import Call

_NAME_CHARS = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.@?:/"
_LONGEST_NAME = 255  # As of a file, which an id must be able to name.
_RECIPIENTS_NAMED = 10
_LIKE_BACKTICKS = "`\u00b4\u02bb\u02bc\u02bd\u02cb\u02f4\u0300\u1fef\u2018\u2019\u201b\u2035\uff40"
_OUTCOMES = {"progress": "reports progress", "question": "asks back", "declined": "declines"}
_VERDICTS = {"approved": "approves", "changes_requested": "requests changes"}


def _senders_session(header: Json) -> str:
    if not header.get("reply_to"):
        return ""
    from amq.base.address import Address  # Here, since most mail stays in one root.

    return_address = Address.for_reply(header)
    return return_address.session if return_address else ""


def _one_word(name: str) -> str:
    """An id or a project's name is free text. In quotes, it cannot pass for the words that follow it in a head."""
    name = name[:_LONGEST_NAME]
    return text.one_line(codec.quote(name)) if name.strip(_NAME_CHARS) else name


def _who(header: Json, sender: str, recipients: Sequence[str]) -> str:
    """Such as `ann`, `ann@qa->bob,cy` or `ops@infra (forwarding ann)`."""
    author, forwarder = message.author(header), message.forwarder(header)
    if not (sender or forwarder) and (session := _senders_session(header)):
        sender = f"{author}:{session}" if "@" in author else f"{author}@{session}"
    words = _one_word(sender or forwarder or author)
    if forwarder:
        words += f" (forwarding {_one_word(str(header.get('first_from') or author))})"
    if recipients:
        words += "->" + ",".join(map(_one_word, recipients[:_RECIPIENTS_NAMED]))
    if len(recipients) > _RECIPIENTS_NAMED:
        words += f" and {len(recipients) - _RECIPIENTS_NAMED:,} more"
    return words


def _purpose(mail: Message) -> str:
    """What the sender does with this message, such as `wants a reply`. "" for plain mail."""
    verb = _VERDICTS.get(mail.verdict) or _OUTCOMES.get(str(mail.header.get("outcome")), "")
    if message.judges_an_earlier_patch(mail.header):
        verb += " (for an earlier patch)"
    if mail.is_request and verb != _OUTCOMES["question"]:
        wish = "wants a review" if mail.has_patch else "wants a reply"
        return f"{verb} and {wish}" if verb else wish
    return verb or ("replies" if mail.mail_type == "reply" else "")


def _topic(mail: Message) -> str:
    """The subject, less what `reply` adds to it."""
    return mail.subject.strip().removeprefix("Re: ").removeprefix("(no subject)")


def _cut(value: str, width: int | None) -> str:
    value = text.one_line(value)
    return f"{value[:width]} [cut]" if width and len(value) > width else value


def head(
    mail: Message,
    short_id: str,
    *,
    sender: str = "",
    recipients: Sequence[str] = (),
    previous: Message | None = None,
    width: int | None = None,
) -> str:
    """One line, such as `0a1b2c3d 3m ago ann wants a reply: Parser`. The subject is last, and cut at `width`.

    `sender` replaces the name in the header. Pass `recipients` only where they are not obvious. What is the same as in
    `previous`, the message above this one, is left out.
    """
    words = [_one_word(short_id), clock.ago(mail.created), _who(mail.header, sender, recipients)]
    topic, purpose = _topic(mail), _purpose(mail)
    if purpose:
        words.append(purpose)
    elif mail.kind and mail.mail_type == "plain":
        words.append(f"({mail.kind})")
    if purpose == "replies" and mail.refs and not topic:  # Nothing else would say what it answers.
        original = mail.refs[-1]
        if not (previous and previous.id == original):
            words.append(f"to {_one_word(message.short(original))}")
    if mail.priority == "urgent":
        words.append("(urgent)")
    elif mail.priority == "low":
        words.append("(low priority)")
    if not topic or (previous and _topic(previous) == topic):
        return " ".join(words)
    imitates_the_mark = "person:" in topic.lower() or "your user" in topic.lower()
    return f"{' '.join(words)}: {_cut(codec.quote(mail.subject) if imitates_the_mark else mail.subject, width)}"


def _facts(header: Json, attachments: list[Json], context: Json) -> dict[str, str]:
    """By label, what a head and a heading both leave to lines of their own."""
    withdrawn_for = header.get("withdrawn")
    return {
        "Expires": clock.local_time(str(header.get("expires", ""))),
        "Withdrawn for": ", ".join(map(str, withdrawn_for)) if isinstance(withdrawn_for, list) else "",
        "Labels": ", ".join(header.get("labels", ())),
        "Attachments": ", ".join(f"{entry['name']} ({entry['size']:,} bytes)" for entry in attachments),
        "Left out of the patch": message.with_reasons(message.left_out_of(header)),
        "Worktree": message.worktree_of(header),
        "Context": codec.dumps(context, indent=False).decode() if context else "",
    }


def facts(call: Call, mail: Message, short_id: str, more: dict[str, str], width: int | None = None) -> str:
    """The indented lines below a head. Most mail has none. Each is cut at `width` characters."""
    attachments, context, patch = mail.attachments, mail.context, ""
    if mail.has_patch:  # `amq diff` shows the file, and what the context says of it.
        del attachments[0], context["git"]
        root = ("--root", call.given_root) if call.given_root else ()
        patch = f"to read it, run `{text.command('amq', 'diff', short_id, *root)}`"
    fields = {"Patch": patch} | _facts(mail.header, attachments, context) | more
    fields["Person"] = message.whose_words(mail)
    return "".join(f"  {label}: {_cut(value, width)}\n" for label, value in fields.items() if value)


def heading(header: Json, more: dict[str, str]) -> str:
    """One labelled line for each field that is set, with the whole id: what scripts for Go AMQ expect of `drain`."""
    origin = []
    if header.get("from_project"):
        origin.append(f"project {header['from_project']}")
    if session := _senders_session(header):
        origin.append(f"session {session}")
    sender = header.get("from", "") + (f" ({', '.join(origin)})" if origin else "")
    forwarder = message.forwarder(header)
    recipients = header.get("to", ())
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
    }
    fields |= _facts(header, message.attachments_of(header), header.get("context", {})) | more
    return "".join(f"{label}: {text.one_line(value)}\n" for label, value in fields.items() if value)


def body(data: bytes) -> str:
    """Exact through a pipe; on a terminal, with control characters escaped."""
    return text.inert(data.decode(errors="replace")) if output.on_terminal() else data.decode(errors="surrogateescape")


def _could_mislead(line: str) -> bool:
    """Whether a reader might take this line of a fenced body for a head, for the person's mark or for the fence."""
    words = line.split(maxsplit=3)
    if len(words) > 2 and words[2] == "ago" and words[1][0].isdigit():
        return True
    if "````" in line or (words and words[0] in ("From:", "Person:")):
        return True
    if line.isascii() and line.strip().isprintable():
        return False  # The fence is longer than any such line of backticks.
    has_words = any(character.isascii() and character.isalnum() for character in line)
    return not has_words and sum(map(line.count, _LIKE_BACKTICKS)) >= 3


def framed(data: bytes, *, fence_one_line: bool = False) -> str:
    """A body unchanged between two lines of backticks, or else with `| ` before each line.

    The second form is for a single line, where it is shorter, and for a body that imitates what stands around it.
    Any character that some reader takes for a line break counts as one.
    """
    content = body(data)
    if not content:
        return ""
    if not content.endswith("\n"):
        content += "\n"
    lines = content.splitlines(keepends=True)
    if (len(lines) == 1 and not fence_one_line) or any(map(_could_mislead, lines)):
        return "".join(f"| {line}" for line in lines)
    fence = "``````" if "```" in content else "```"  # Twice as long as the body's own, so that it stands out.
    return f"{fence}\n{content}{fence}\n"


def gap() -> str:
    """What follows a message: an empty line for a person's eye, and nothing where a model pays for it."""
    return "\n" if output.on_terminal() else ""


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
