"""Take mail so that it counts as read only once it has been shown."""

from __future__ import annotations

import errno
import os
import sys
import time

from amq import clock, fs
from amq.core import attempts, boxes, holding, layout, presence
from amq.core.boxes import Held
from amq.errors import AmqError, describe
from amq.message import Corrupt, Message, is_id

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import TypeVar

    from amq.codec import Json
    from amq.core.inbox import Inbox

    T = TypeVar("T")

_KEEP_BYTES = 16 << 20  # A drain keeps this much mail in memory, and reads the rest a second time.
_SETTLING = 0.1


class Reject:
    """A file that is not a usable message."""

    def __init__(self, name: str, error: Corrupt) -> None:
        self._name = name
        self.error = error
        self.header: Json = error.header or {}
        self.id: str = self.header["id"] if is_id(self.header.get("id", "")) else name[:-3]
        self._instant = clock.instant(self.header.get("created", "")) or -(2**80)
        self.buried = False


class _Claim(Held):
    """A held file, with the little that its receipt needs."""

    __slots__ = ("_instant", "id", "sender", "thread")
    id: str
    _instant: int
    sender: str
    thread: str


class Reader:
    """Holds mail while it is being shown. Whatever is not `shown()` goes back, also if this process dies."""

    def __init__(self, inbox: Inbox) -> None:
        self.inbox = inbox
        self.stuck: set[str] = set()  # Files that cannot be taken; trying again would spin.
        self.clashes: list[str] = []
        self.remaining = 0
        self._due = float("inf")  # When the next lease runs out.
        self._holder = ""
        self._lock: fs.Lock | None = None
        self._out: list[_Claim] = []

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_: object) -> None:
        if self._lock:
            try:
                holding.empty(self.inbox, self._holder)
            except OSError:
                pass  # Without our lock, the next reader does it.
            finally:
                self._lock.release()

    def unread(self) -> list[str]:
        """The names in `new`, after dead readers' mail has come back."""
        self.inbox.require()
        entries = holding.recover(self.inbox)
        held = {entry.name for entry in entries}
        self._due = min((e.deadline / 1000 for e in entries if not e.expired()), default=float("inf"))
        return [n for n in boxes.names(self.inbox.new, self.inbox.warn) if n not in held and n not in self.stuck]

    def wait(self, check: Callable[[], T | None], timeout: float | None, *, events: bool = True) -> T | None:
        """Run `check` whenever mail may have come, until it gives something or the time is up."""
        from amq.core import waiting

        return waiting.until(
            check, [self.inbox.new], timeout, events=events, due=lambda: max(0.001, self._due - time.time())
        )

    def look(self, name: str, *, body: bool = True) -> Message | Reject | None:
        """Read a file in `new`. None if it is gone, or cannot be read and so must stay."""
        path = f"{self.inbox.new}/{name}"
        try:
            try:
                return self.inbox.load(path, name, body=body)
            except Corrupt:
                # `cp` and editors write in place. Give a brand-new file a moment to become whole.
                if 0 <= (age := time.time() - os.lstat(path).st_mtime) < _SETTLING:
                    time.sleep(_SETTLING - age)
                return self.inbox.load(path, name, body=body)
        except Corrupt as error:
            return Reject(name, error)
        except FileNotFoundError:
            return None
        except OSError as error:
            self._give_up(name, f"unread mail cannot be opened and stays where it is: {describe(error)}")
            return None

    def _give_up(self, name: str, warning: str) -> None:
        self.stuck.add(name)
        self.inbox.warn(warning)

    def _directory(self) -> str:
        if not self._holder:
            try:
                self._holder, self._lock = holding.open_holder(self.inbox)
            except OSError as error:
                if error.errno not in (errno.ENOSPC, errno.EDQUOT):
                    raise
                # No room for a directory. Show mail from where it is: a rival may repeat it, nobody loses it.
                self._holder = self.inbox.new
        return self._holder

    def _already_read(self, name: str) -> bool:
        """Deal with a name that is in `cur` too, as after restoring a backup."""
        new, cur = f"{self.inbox.new}/{name}", f"{self.inbox.cur}/{name}"
        if not os.access(cur, os.F_OK, follow_symlinks=False):
            return False
        try:
            with self.inbox.lock():
                if fs.same_bytes(new, cur):
                    holding.settle(new, self.inbox.cur, name)
                elif fs.exists(new):
                    self.stuck.add(name)
                    self.clashes.append(name)
        except FileNotFoundError:
            pass
        return True

    def attempt(self, name: str) -> int:
        return int(attempts.last(self.inbox.agent, name)["failed"]) + 1

    def _claim(self, name: str, lease: float = 0) -> _Claim | None:
        """The rename picks the one winner, among our readers and Go AMQ's."""
        if self._already_read(name):
            return None
        claim = _Claim(self._directory(), name)
        if self._holder == self.inbox.new and not lease:
            return claim
        try:
            if lease:
                if self._holder == self.inbox.new:
                    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), self.inbox.held)
                with self.inbox.lock():
                    claim.attempt, claim.deadline = self.attempt(name), int((time.time() + lease) * 1000)
                    fs.move(f"{self.inbox.new}/{name}", claim.path)
            else:
                fs.move(f"{self.inbox.new}/{name}", claim.path)
        except FileNotFoundError:
            return None
        except OSError as error:
            if error.errno != errno.ENAMETOOLONG:
                raise
            self._give_up(name, f"{self.inbox.new}/{name} has too long a name to be leased; use `amq read`")
            return None
        return claim

    def _hold(self, found: Message, lease: float = 0) -> _Claim | None:
        if claim := self._claim(found._name, lease):
            claim.id, claim._instant = found.id, found._instant
            claim.sender, claim.thread = sys.intern(found.sender), sys.intern(found.thread)
        return claim

    def take(self, found: Message, lease: float = 0) -> bool:
        """Hold a message that is about to be shown. False if another reader was faster."""
        if not (claim := self._hold(found, lease)):
            return False
        self._out.append(claim)
        if lease:
            found.attempt, found.lease_expires = claim.attempt, clock.stamp(claim.deadline * 1_000_000)
        return True

    def bury(self, reject: Reject, source_dir: str = "cur") -> bool:
        """Dead-letter a bad file, or leave it in `new` if that fails. False if another reader was faster."""
        from amq.core import dead

        if not (claim := self._claim(reject._name)):
            return False
        with self.inbox.lock():
            try:
                dead.bury(
                    self.inbox,
                    claim,
                    reject.id,
                    reject.header,
                    reject.error.code,
                    str(reject.error),
                    source_dir,
                )
                reject.buried = True
            except (OSError, AmqError) as error:
                reason = describe(error)
                self._give_up(reject._name, f"corrupt file {reject._name} could not be dead-lettered: {reason}")
        return True

    def shown(self, *, touch: bool = True) -> list[Held]:
        """What was handed out has been written and flushed: file it as read, or let its lease run.

        Returns the leases.
        """
        leases: list[Held] = []
        if not self._out:
            return leases
        claims, self._out = self._out, []
        inbox = self.inbox
        for start in range(0, len(claims), 256):  # Let others have the lock in between.
            with inbox.lock():
                for claim in claims[start : start + 256]:
                    try:
                        leases += self._file(claim)
                    except OSError as error:
                        self._give_up(claim.name, f"{claim.id} was shown but will come again: {describe(error)}")
        if touch:
            presence.touch(inbox.agent)
        return leases

    def _file(self, claim: _Claim) -> list[Held]:
        try:
            if claim.attempt:
                directory = layout.make_box(self.inbox.agent, f"inbox/held/{boxes.LEASED}")
                lease = Held(directory, claim.name, claim.attempt, claim.deadline)
                fs.move(claim.path, lease.path)
                return [lease]
            holding.finish(self.inbox, claim, claim.id, claim.sender, claim.thread)
        except FileNotFoundError:
            pass  # A quick worker has already ended the lease.
        return []

    def check(self) -> None:
        """Fail for name clashes. It comes last, so that they never hold up other mail."""
        if self.clashes:
            raise self.clash_error()

    def clash_error(self) -> AmqError:
        return AmqError(
            f"{', '.join(self.clashes)} in {self.inbox.new} differs from a message of the same name that was "
            "already read; both were kept. Rename the new file to have it delivered",
            "name_clash",
        )

    def drain(self, limit: int) -> tuple[int, Iterator[Message | Reject]]:
        """Take files in name order, up to `limit` (0 is all). Returns their number, and them in message order."""
        claims: list[_Claim | Reject] = []
        kept: dict[str, Message] = {}
        room = _KEEP_BYTES
        names = sorted(self.unread(), reverse=True)
        while names and not (limit and len(claims) >= limit):
            found = self.look(names.pop())
            if isinstance(found, Reject):
                claims += [found] * self.bury(found)
            elif found and (claim := self._hold(found)):
                claims.append(claim)
                if room > 0:
                    kept[claim.name] = found
                    room -= found._size + 2048
        self.remaining = len(names)
        claims.sort(key=lambda claim: claim.id)
        claims.sort(key=lambda claim: claim._instant)

        def in_order() -> Iterator[Message | Reject]:
            for claim in claims:
                if isinstance(claim, Reject):
                    yield claim
                    continue
                found = kept.pop(claim.name, None) or self.inbox.load(claim.path, claim.name)
                self._out.append(claim)
                yield found

        return len(claims), in_order()

    def peek(self, limit: int, *, body: bool) -> list[Message | Reject]:
        """The oldest unread files, up to `limit` (0 is all). Nothing is taken."""
        found = [item for name in sorted(self.unread()) if (item := self.look(name, body=False))]
        found.sort(key=lambda item: (item._instant, item.id))
        self.remaining = max(0, len(found) - limit) if limit else 0
        found = found[: limit or None]
        return [item for seen in found if (item := self.look(seen._name))] if body else found

    def read(self, message_id: str) -> Message | Reject:
        """One message by name. It is taken if it is unread; held and read ones are only shown."""
        holding.recover(self.inbox)
        name = boxes.resolve(agent := self.inbox.agent, message_id)
        if boxes.locate(agent, name, ("new",)):
            found = self.look(name)
            if isinstance(found, Reject):
                if self.bury(found, "new"):
                    return found
            elif found and self.take(found):
                return found
            self.check()
            if name in self.stuck:
                raise AmqError(f"message {name[:-3]} cannot be read; see the warning above")
        return boxes.fetch(agent, name, ("held", "cur"))[1]
