"""One agent's inbox, opened for reading, and the filters that pick mail from it."""

from __future__ import annotations

import os

from amq.base import fs, message, text
from amq.base.errors import AmqError, NotFoundError
from amq.mail.mailbox import boxes
from amq.queue import config, layout, pin

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence

    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.queue.roots import Root
    from amq.queue.tracked import FileNames


def check_member(root: Root, me: str, strict: bool) -> list[str] | None:
    """Compare a handle with the root's own roster, and return that roster."""
    try:
        roster = config.roster(root.path)
        if roster is not None and me not in roster and me != layout.HUMAN and root.ctx.minds_roster:
            raise AmqError(f'"{me}" is not on the roster ({", ".join(roster)}); check --me', "unknown_handle")
    except AmqError as error:
        if strict:
            raise
        root.ctx.warn(str(error))
        return None
    return roster


class Inbox:
    """Raises NotFoundError if the agent has no mailbox. Creates nothing."""

    patience = fs.PATIENCE
    _tracked: FileNames | None = None

    def __init__(self, root: Root, me: str, *, strict: bool = False) -> None:
        root.require()
        self.root = root
        self.me = me
        self.warn = root.ctx.warn
        self.mailbox_dir = layout.mailbox(root.path, me)
        self.new, self.cur, self.held = (f"{self.mailbox_dir}/inbox/{box}" for box in ("new", "cur", "held"))
        self.strict = strict
        if not strict:
            self.require()
        self._roster = check_member(root, me, strict)
        if strict:
            self.require()

    def require(self) -> None:
        if not boxes.directory(self.mailbox_dir, "new"):
            known = ", ".join(layout.handles(self.root.path)) or "none"
            fix = text.command("amq", "doctor", "--fix-mailboxes", "--root", self.root.path)
            raise NotFoundError(
                f'mailbox "{self.me}" not found in {self.root.path} (mailboxes there: {known}); '
                f"check --me, or repair it with `{fix}`"
            )
        # Readers look into these by name, and what they find there decides what they delete.
        layout.real_dir(self.cur)
        # Usually `receipts` is a real directory, and then need not be checked again for each message.
        self.must_check_receipts = not fs.is_dir(f"{self.mailbox_dir}/receipts")
        layout.real_dir(f"{self.mailbox_dir}/inbox/attempts")
        self.root.protect()  # One that stays open may see its project become a Git repository.

    def lock(self) -> fs.Lock:
        """Taken for every move out of `held`, so that whoever holds it can tell where a message is."""
        return fs.Lock(f"{self.mailbox_dir}/inbox", patience=self.patience)

    def load(self, path: str, name: str, *, body: bool = True) -> Message:
        """Raises Corrupt or OSError."""
        loaded = boxes.load_to_show(path, name, body=body)
        if loaded.sender == layout.HUMAN and self._is_tracked(name):  # Whoever made the commit chose the sender.
            raise message.invalid(loaded.header, "it names user as its sender, but Git tracks it")
        if self.strict:
            if loaded.header.get("schema") != 1:
                raise message.invalid(loaded.header, '"schema" is not 1')
            for handle in (loaded.sender, *loaded.to):
                if self._roster is not None and handle not in self._roster and handle != layout.HUMAN:
                    raise message.invalid(loaded.header, f'"{handle}" is not on the roster')
        return loaded

    def _is_tracked(self, name: str) -> bool:
        if self._tracked is None:
            mailbox_dir = os.path.realpath(self.mailbox_dir)
            if not (top := layout.checkout_around(mailbox_dir)):
                return False
            from amq.queue import tracked

            self._tracked = tracked.FileNames(top, mailbox_dir)
        return name in self._tracked

    def stands_for_the_whole_tree(self) -> bool:
        """Whether it is the person's, who has named no root, and so means their mail in the sessions too."""
        return self.me == layout.HUMAN and pin.is_free(self.root)

    def ids(self, session: str = "") -> list[str]:
        """Those with which a short id could clash here or, for the person, in their mailbox in that `session`."""
        return boxes.ids_in(layout.mailbox(f"{self.root.base}/{session}", self.me) if session else self.mailbox_dir)

    def elsewhere(self) -> dict[str, int]:
        """Unread mail for this handle in the other sessions of the tree."""
        counts = {}
        for session in layout.sessions(self.root.base):
            try:
                mailbox_dir = layout.mailbox(f"{self.root.base}/{session}", self.me)
                if session != self.root.session and os.listdir(f"{mailbox_dir}/inbox/new"):  # Most are empty.
                    counts[session] = len(boxes.files(mailbox_dir, "new"))
            except (OSError, AmqError):
                continue  # That session's faults are not this reader's.
        return {session: count for session, count in counts.items() if count}


class Filter:
    """For mail in one root. Matches exactly; every label must be present."""

    def __init__(
        self,
        root: Root,
        *,
        sender: str = "",
        thread: str = "",
        kind: str = "",
        priority: str = "",
        labels: Sequence[str] = (),
    ) -> None:
        self.sender = None
        if sender.strip():
            from amq.mail.mailbox.senders import SenderFilter

            self.sender = SenderFilter(root, sender)
        wanted = {
            "thread": thread.strip(),
            "kind": message.check_choice("kind", kind, message.KINDS),
            "priority": message.check_choice("priority", priority, message.PRIORITIES),
        }
        self.fields = {key: value for key, value in wanted.items() if value}
        self.labels = {label.strip() for label in labels} - {""}
        self.is_set = bool(self.sender or self.fields or self.labels)

    def matches(self, header: Json) -> bool:
        if self.labels and not self.labels.issubset(header.get("labels", ())):
            return False
        if self.sender and not self.sender.matches(header):
            return False
        return self.fields.items() <= header.items()
