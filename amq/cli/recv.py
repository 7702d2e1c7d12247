"""`recv`: the everyday way to get mail."""

from __future__ import annotations

import time

from amq.base import clock, codec, text
from amq.base.errors import TimedOutError, UsageError
from amq.base.message import id_to_give, short_ids
from amq.cli import framing
from amq.mail.receive import budget
from amq.mail.receive import operations as receiving
from amq.mail.receive.backlog import Backlog
from amq.mail.receive.reader import Reader, Reject
from amq.toolkit import output
from amq.toolkit.declare import command

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.inbox import Inbox
    from amq.queue.roots import Root
    from amq.toolkit.call import Call
    from amq.toolkit.declare import Count, Duration, Name, Period, Repeated

_MIN_BODY_BYTES = 200  # Shown even if the header alone is over the limit.


class MailPage(budget.Budget):
    """Shows messages within a number of bytes."""

    def __init__(
        self, call: Call, inbox: Inbox, limit: int, session: str | None = None, backlog: Backlog | None = None
    ) -> None:
        super().__init__(limit, self._size_of, 200 + len(call.again()))
        self.call, self.session = call, session
        self._inbox, self._backlog = inbox, backlog
        self._ids_by_end: dict[str, dict[str, list[str]]] = {}  # For each session whose mail has been shown.
        self._ids_listed_at = 0.0

    def _other_session(self) -> str:
        """That of the message being shown, if the person's call has taken it from outside its own root."""
        return "" if self._backlog is None else self._backlog.session

    def item(self, message: Message, keep: int | None) -> Json:
        session = self._other_session()
        return budget.item(message, keep) | ({"session": session} if session else {})

    def admit(self, message: Message) -> int | None:
        """How many bytes of the body to show, or None for all. Never 0, since it will count as read."""
        keep = super().admit(message)
        if keep is None or budget.cut(message.body_bytes, keep):
            return keep
        return _MIN_BODY_BYTES if len(message.body_bytes) > _MIN_BODY_BYTES else None

    def _short_id(self, id: str) -> str:
        """Lengthened if other mail in the mailbox ends alike. That is listed again now and then, for --follow."""
        if time.monotonic() > self._ids_listed_at + 1:
            self._ids_by_end, self._ids_listed_at = {}, time.monotonic()
        session = self._other_session()
        if session not in self._ids_by_end:
            self._ids_by_end[session] = {}
            for other in self._inbox.ids(session):
                self._ids_by_end[session].setdefault(other[-8:], []).append(other)
        return short_ids([id, *self._ids_by_end[session].get(id[-8:], ())])[id]

    def block(self, message: Message, keep: int | None = None) -> bytes:
        name = self._short_id(id_to_give(message))
        more = {"Session": self._other_session()}
        if message.lease_expires:
            left = clock.span(-clock.age(message.lease_expires))
            ack = self.call.again("ack", name, "--attempt", str(message.attempt), session=self.session)
            more["Lease"] = f"{left} left; when done, run `{ack}`"
        if len(message.attachments) > (1 if message.has_patch else 0):
            save = self.call.again("read", "--id", name, "--save", "DIR", session=self.session)
            more["Save"] = f"to get its files, run `{save}`"
        if message.attempt > 1:
            more["Attempt"] = str(message.attempt)
        width = 1000 if self.limit else None
        head = framing.head(message, name, recipients=message.to if len(message.to) > 1 else (), width=width)
        block = f"{head}\n{framing.facts(self.call, message, name, more, width)}"
        if " [cut]\n" in block:
            whole = text.one_line(self.call.again("read", "--id", name, "--json", session=self.session))
            block += f"[For the whole header: {whole}]\n"
        block += framing.framed(budget.cut(message.body_bytes, keep))
        if keep is not None:
            whole = text.one_line(self.call.again("read", "--id", name, session=self.session))
            block += f"[Cut: the body has {len(message.body_bytes):,} bytes. For all of it: {whole}]\n"
        return (block + framing.gap()).encode(errors="surrogateescape")

    def _size_of(self, message: Message, keep: int | None) -> int:
        return len(codec.dumps({"": [self.item(message, keep)]}) if self.call.json else self.block(message, keep))


def _warn_of(rejects: list[Reject]) -> None:
    for reject in rejects:
        fate = "moved to the dead-letter queue" if reject.buried else "skipped"
        output.warn(f"{reject._name} is not a usable message and was {fate}: {reject.error}")


@command(ours=True, checks_pin=True)
def recv(
    call: Call,
    *,
    wait: bool = False,
    timeout: Duration | None = None,
    follow: bool = False,
    limit: Count | None = None,
    max_bytes: Count | None = None,
    from_: str = "",
    thread: str = "",
    kind: str = "",
    label: Repeated = (),
    peek: bool = False,
    lease: Period | None = None,
    session: Name | None = None,
) -> int:
    """Show new mail with its bodies: urgent first, then oldest.

    A message counts as read only once it has been written out. If the output fails or this process dies, it
    comes back. In text, a message has a one-line head that starts with its id. Its body follows "| ", or stands
    between two lines of backticks. As `user`, you get your mail from every session, unless you name a root or are
    pinned.

    Flags:
        wait: If there is no mail, wait for some. A timeout exits 4.
        timeout: How long --wait waits (default 1m) or --follow runs; 0 is for ever. Alone, it waits that long and
            exits 0 even if no mail comes.
        follow: Keep showing mail as it comes. With --json, one message a line.
        limit: At most this many messages; 0 is all. Default: 20, or all with --follow.
        max_bytes: Keep the output to this size; 0 is no limit. Mail that does not fit stays unread. Default:
            24000 for text, no limit for JSON.
        thread: Only mail in this thread.
        kind: Only mail of this kind.
        peek: Show mail and leave it unread.
        lease: Hold the mail for this long instead of marking it as read. Unless you `ack` or answer it in that
            time, it comes back.

    Example:
        amq recv --me bob --wait --timeout 90s
    """

    lease = lease or 0.0
    if peek and lease:
        raise UsageError("--peek takes nothing, so it cannot lease; use one of them")
    inbox = call.inbox(session)

    def backlog_in(root: Root) -> Backlog:
        return receiving.unread(root, sender=from_, thread=thread, kind=kind, labels=label, peek=peek)

    reads_the_whole_tree = inbox.stands_for_the_whole_tree()
    if reads_the_whole_tree:
        from amq.mail.receive import whole_tree

        reader: Reader = whole_tree.TreeReader(inbox)
        backlog: Backlog = whole_tree.TreeBacklog(backlog_in)
    else:
        reader, backlog = Reader(inbox), backlog_in(inbox.root)
    if max_bytes is None:
        max_bytes = 0 if call.json else budget.DEFAULT
    page = MailPage(call, inbox, max_bytes, session, backlog)
    with reader:
        if follow:
            return _follow(page, reader, backlog, timeout or None, limit or 0, lease)
        if wait and timeout is None:
            timeout = 60.0
        stream = None
        if call.json:
            from amq.toolkit.json_list import JsonList

            stream = JsonList("messages", {"schema_version": 1})
        rejects: list[Reject] = []

        def show(message: Message) -> None:
            if stream:
                stream.add(page.item(message, page.admit(message)))
            else:
                output.write(page.block(message, page.admit(message)))
                reader.shown()

        seconds = (timeout or None) if wait else (timeout or 0)  # None is for ever, and 0 looks once.
        most = 20 if limit is None else limit
        receiving.receive(reader, backlog, show, rejects.extend, wait=seconds, limit=most, lease=lease, fits=page.fits)
        failure = None
        notes: Json = {}
        if not call.json:
            _warn_of(rejects)
        elif rejects:
            notes["corrupt"] = [{"file": r._name, "error": str(r.error), "moved_to_dlq": r.buried} for r in rejects]
        if wait and not page.count:
            waited = clock.format_duration(timeout or 0)
            failure = TimedOutError(f"timed out waiting {waited} for mail; run it again to wait on")
            notes |= output.error_key(failure)
        if not (page.count or reads_the_whole_tree):
            notes |= framing.mail_elsewhere(call, inbox)
        if stream:
            stream.close({"count": page.count, "remaining": len(backlog)} | notes)
            reader.shown()
        reader.check()
    if len(backlog):
        step = "raise --limit or --max-bytes" if peek else "run this again"
        call.hint(f"{text.count(len(backlog), 'more message')} not shown; {step}.")
    if failure and not call.json:
        raise failure
    if not (page.count or notes.get("unread_in_sessions")):
        nothing = "No new mail matches." if from_ or thread or kind or label else "No new mail."
        # `--timeout 0` without --wait looks only once, though its caller may have meant "for ever".
        may_want_to_wait = timeout == 0 or (timeout is None and output.on_terminal())
        call.hint(f"{nothing} Add --wait to wait for some." if may_want_to_wait else nothing)
    return failure.exit_status if failure else 0


def _follow(page: MailPage, reader: Reader, backlog: Backlog, timeout: float | None, limit: int, lease: float) -> int:
    def show(message: Message) -> None:
        page.used = 0  # The budget is for each message.
        if page.call.json:
            output.write_json({"schema_version": 1} | page.item(message, page.admit(message)), indent=False)
        else:
            output.write(page.block(message, page.admit(message)))
        reader.shown()

    def report(rejects: list[Reject]) -> None:
        _warn_of(rejects)
        reader.check(only_warn=True)

    receiving.follow(reader, backlog, show, report, timeout=timeout, limit=limit, lease=lease)
    reader.check()
    return 0
