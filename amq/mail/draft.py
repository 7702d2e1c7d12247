"""What a sender wrote, before it has a route or an id."""

from __future__ import annotations

from amq.base import message
from amq.base.errors import Option, UsageError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping, Sequence
    from typing import IO, Any

    from amq.base.codec import Json


class Draft:
    """What a sender wrote. Raises UsageError for whatever a reader would reject.

    The constructor's arguments are the options of a send, with their defaults and checks. A front end that offers
    one gives it the same name, and `from_options` then passes it on.
    """

    def __init__(
        self,
        *,
        subject: str = "",
        thread: str = "",
        kind: str = "",
        priority: str = "",
        labels: Sequence[str] = (),
        refs: Sequence[str] = (),
        context: Json | None = None,
        attach: Sequence[str] = (),
        key: str = "",
        request: bool | None = None,
        fyi: bool = False,
        expires: float | None = None,
        replaces: str = "",
        diff: bool = False,
        base: str = "",
        head: str = "",
        include: Sequence[str] = (),
    ) -> None:
        """`expires` is in seconds from the sending. Unless `request` is given, the kind says whether it is one."""
        if not (context is None or isinstance(context, dict)):
            raise UsageError('the context must be a JSON object, such as {"path": "src/app.py"}')
        for word in (subject, thread, kind, priority, key, replaces, base, head, *labels, *refs):
            if not isinstance(word, str):
                raise UsageError(
                    "subject, thread, kind, priority, key, replaces, base, head, labels and refs must be strings"
                )
        if base and not diff:
            raise UsageError("a base is what a patch is made against", remedy=[Option("diff", "add {}")])
        if head and not diff:
            raise UsageError("a head is the last commit of a patch", remedy=[Option("diff", "add {}")])
        if include and not diff:
            raise UsageError("only a patch can include a file", remedy=[Option("diff", "add {}")])
        if not (expires is None or (type(expires) in (int, float) and 0 < expires < 9.4e9)):
            raise UsageError("expires must be a number of seconds, more than 0 and under 300 years")
        self.body = b""
        self.subject, self.thread = subject.strip(), thread.strip()
        self.kind = kind and message.check_choice("kind", kind, message.KINDS)
        self.priority = priority and message.check_choice("priority", priority, message.PRIORITIES)
        self.labels, self.refs, self.context = list(labels), list(refs), context
        self.attach, self.key = attach, key
        self.diff, self.base = bool(diff), base.strip()  # The `Sender` turns these into an attachment.
        self.head, self.include = head.strip(), include
        # Set by a front end that runs outside its caller's sandbox. From an absolute path, it gives the reason why that
        # file must stay out of the patch, or "". With it, no Git filter is run either.
        self.withhold: Callable[[str], str] | None = None
        self.fyi, self.expires, self.replaces = bool(fyi), expires, replaces.strip()
        self.expects_reply = None if request is None else bool(request)
        self.only_relays = False  # Whether amq fills it with agents' words. It is then never the person's.
        self.more: Json = {}  # Header keys that amq itself sets, over all others.
        self.stored: dict[str, str] = {}  # Attachments whose paths do not give their names: each path by its name.
        self._open: list[IO[bytes]] = []
        if request:
            self.expect_a_reply()

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Draft:
        """From a front end's arguments by name. Those that are no options of a draft are left out."""
        return cls(**{name: options[name] for name in cls.__init__.__kwdefaults__ or () if name in options})

    def attach_open(self, name: str, file: IO[bytes]) -> None:
        """Attach a temporary file that has no path. It stays open as long as the draft lives."""
        from amq.mail.mailbox import attachment_names

        descriptor = file.fileno()
        file.flush()
        if file.seek(0, 2) > message.MAX_ATTACHMENT:
            raise UsageError(f"{name} is over the limit of 1 GiB for an attachment; send its path instead", "too_large")
        file.seek(0)  # On macOS, /dev/fd shares the position.
        self._open.append(file)
        self.stored[attachment_names.distinct([*self.stored, name])[-1]] = f"/dev/fd/{descriptor}"

    def rewind(self) -> None:
        """Let it be sent once more: an open attachment is read from where its file stands."""
        for file in self._open:
            file.seek(0)

    def expect_a_reply(self) -> None:
        if self.fyi:
            raise UsageError("a request must wake its reader", remedy=[Option("fyi", "leave out {}")])
        self.expects_reply = True

    def as_question(self) -> Draft:
        self.expect_a_reply()
        self.kind = self.kind or "question"
        return self

    def with_body(self, body: bytes, allow_empty: bool = False) -> Draft:
        """The body comes last, so that no other mistake waits for stdin."""
        if not (allow_empty or self.attach or self.stored or self.diff or _has_visible_text(body)):
            ways = (Option("body", "pass {} TEXT"), Option("allow_empty", ", pipe text in, or add {}"))
            raise UsageError("the body is empty", remedy=ways)
        self.body = body
        return self


def _has_visible_text(body: bytes) -> bool:
    """Whether a reader would see anything of it."""
    if body[:1].isalnum():
        return True
    return any(c.isprintable() and not c.isspace() for c in set(body.decode(errors="replace")))
