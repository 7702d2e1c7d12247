"""An agent as a filter names it: `bob`, `bob@qa`, `bob@/`, `bob@infra` or `bob@infra:qa`."""

from __future__ import annotations

from amq.base.address import Address
from amq.queue import layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.queue.roots import Root
    from amq.search.entries import Entry


class Party:
    """A plain handle means this project's agent in any session, and a project any of its sessions."""

    def __init__(self, root: Root | None, typed: str, role: str) -> None:
        self.is_anywhere = "@" not in typed
        self._is_any_session = ":" not in typed
        if root and not self.is_anywhere:
            from amq.queue import addressing

            self.address = addressing.read(root, typed, role)
        else:
            self.address = Address.parse(typed.strip())
            layout.check_handle(self.address.handle, role)

    def is_at(self, address: Address) -> bool:
        wanted = self.address
        if self.is_anywhere:
            return address.handle == wanted.handle and not address.project
        if wanted.project and self._is_any_session:
            return (address.handle, address.project) == (wanted.handle, wanted.project)
        return address == wanted

    def _is_among(self, addresses: list[Address]) -> bool:
        """With none, it is not known where the mail went, and the handle must do."""
        return any(map(self.is_at, addresses)) if addresses else self.is_anywhere

    def has_sent(self, entry: Entry) -> bool:
        wanted = self.address
        if self.is_anywhere:
            sender = entry.sender_address  # Our own copy of mail to another project names our project in its header.
            return self.is_at(sender) if sender else entry.is_from(wanted.handle)
        if wanted.project and self._is_any_session:
            return entry.is_from(f"{wanted.handle}@{wanted.project}")
        return entry.sender_address == wanted

    def is_recipient_of(self, entry: Entry) -> bool:
        is_named = self.address.handle in entry.to.split()
        return is_named and self._is_among(entry.recipient_addresses)
