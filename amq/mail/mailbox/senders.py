"""Whose mail a filter such as `--from ann@qa` picks."""

from __future__ import annotations

from amq.base import message
from amq.base.address import Address
from amq.queue import addressing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.queue.roots import Root


class SenderFilter:
    """`ann` is this project's ann, and `ann@infra` that project's, in any session. `ann@qa` is ours in that session.

    A forward is from whoever forwarded it.
    """

    def __init__(self, root: Root, typed: str) -> None:
        typed = typed.strip()
        wanted = addressing.read(root, typed, "sender")
        self._root = root
        self._wanted = wanted
        self._in_any_session = ":" not in typed if wanted.project else "@" not in typed
        # The name of a project that is not linked may be that of a session that is yet to be made, or has been removed.
        self._may_be_a_session = bool(wanted.project) and wanted.project not in root.peers and ":" not in typed

    def _session_of(self, header: Json) -> str | None:
        """None for a forward from another root, whose return address is that of the first sender."""
        if header.get("forwarded_by"):
            return None if header.get("to_session") or header.get("to_project") else self._root.session
        return_address = Address.for_reply(header)
        return return_address.session if return_address else self._root.session

    def matches(self, header: Json) -> bool:
        origin, wanted = Address.parse(message.origin(header)), self._wanted
        if origin.handle != wanted.handle:
            return False
        if origin.project == wanted.project:
            return self._in_any_session or self._session_of(header) == wanted.session
        return self._may_be_a_session and not origin.project and self._session_of(header) == wanted.project
