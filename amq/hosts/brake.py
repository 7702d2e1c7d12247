"""Which mail is worth a turn, and the brake that stops agents from answering each other for ever."""

from __future__ import annotations

from amq.base import clock, message
from amq.hosts import BRAKE_KEY, state
from amq.mail.mailbox import boxes
from amq.mail.mailbox.inbox import Inbox
from amq.queue import layout, presence
from amq.queue.context import Pause

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.hosts.catalog import Host
    from amq.mail.receive.reader import Reader
    from amq.queue.roots import Root

_SEPARATORS = str.maketrans("-./", "___")
PAUSE = Pause(  # How `status` and `who` show the brake.
    "brake",
    cause="did nothing but mail for many turns",
    detail="mail does not wake it until a person lifts the brake",
    remedy=("wake", "resume"),
)


def switch(mailbox_dir: str, *, on: bool) -> bool:
    """While the brake is on, mail does not wake the agent. True if this is a change."""
    return presence.set_pause(mailbox_dir, BRAKE_KEY, on=on)


def since(mailbox_dir: str) -> str:
    """When the brake came on, or "" if it is off."""
    return str(presence.stored(mailbox_dir).whole.get(BRAKE_KEY) or "")


def lift(root: Root, handle: str) -> None:
    """For the person, who names the agent."""
    inbox = Inbox(root, layout.check_handle(handle))
    inbox.require()
    switch(inbox.mailbox_dir, on=False)


class MailThatWakes:
    """Picks the unread files that may wake an agent. It reads each header once."""

    def __init__(self, reader: Reader) -> None:
        self._reader = reader
        self._mail: dict[str, Message] = {}

    def _load(self, name: str) -> Message:
        try:
            return self._mail.get(name) or boxes.load_to_show(f"{self._reader.inbox.new}/{name}", name, body=False)
        except (message.Corrupt, OSError):
            return message.Message({}, b"", name, 0)  # `recv` deals with it.

    def of(self, names: Iterable[str]) -> list[str]:
        """Those of these files that may wake the agent: none while the brake is on. The person's new mail lifts it."""
        loaded = {name: self._load(name) for name in names}
        self._mail = {name: mail for name, mail in loaded.items() if mail.header}
        waking = {
            name: mail
            for name, mail in loaded.items()
            if not (mail.header.get("fyi") or message.has_expired(mail.header))
        }
        mailbox_dir = self._reader.inbox.mailbox_dir
        if waking and (braked_at := clock.instant(since(mailbox_dir))):
            if not any(mail.by_person and (clock.instant(mail.created) or 0) > braked_at for mail in waking.values()):
                return []
            switch(mailbox_dir, on=False)
        return list(waking)

    def has_the_persons_mail(self, names: Iterable[str]) -> bool:
        return any(self._load(name).by_person for name in names)


def is_own_prompt(prompt: str, me: str) -> bool:
    """Whether amq began this turn. Hosts wrap a hook's words in their own."""
    return any(words in prompt for words in (*state.DOORBELLS, f"amq: {me} has "))


def _runs_only_amq(command: str) -> bool:
    """Whether each command in a shell line is amq. It skips what is quoted or in a here-document, and filters."""
    bare = "".join(command.partition("<<")[0].split('"')[::2])
    bare = "".join(bare.split("'")[::2]).replace("&&", ";").replace("||", ";").replace("\\\n", "")
    return all(part.split()[:1] in (["amq"], []) for part in bare.replace("\n", ";").split(";"))


def is_own_tool(event: Json, host: Host) -> bool:
    """Whether a tool call was only mail: one of amq's tools, a host's search for them, or an `amq` command."""
    name, given = str(event.get("tool_name", "")), event.get("tool_input")
    if "amq" in name.translate(_SEPARATORS).split("_")[:3] or (name and name == host.tool_search):
        return True
    command = (given.get("command") or given.get("cmd")) if isinstance(given, dict) else None
    return isinstance(command, str) and _runs_only_amq(command)


def note_turn(record: state.HookRecord, *, by_mail: bool) -> None:
    """In the hooks' record: whether mail alone has caused this turn so far. If not, the count starts again."""
    record["by_mail"] = by_mail
    if not by_mail:
        record["mail_turns"] = 0


def count_turn(record: state.HookRecord, limit: int) -> bool:
    """At a turn's end, count it if it dealt only with mail. True after `limit` in a row: the brake is due."""
    if not record.pop("by_mail", False):
        return False
    turns = record.get("mail_turns")
    record["mail_turns"] = turns = 1 + (turns if isinstance(turns, int) else 0)
    if is_due := 0 < limit <= turns:
        record["mail_turns"] = 0
    return is_due
