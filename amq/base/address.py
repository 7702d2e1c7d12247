"""An agent's address: its handle, with the session and the project that it is in."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Container

    from amq.base.codec import Json

BASE = "/"  # Stands for the base root where naming no session would mean "the same root", as in `bob@/`.


class Address:
    """`session` is "" for a base root, and `project` is "" for the project of whoever holds the address.

    A handle alone is not enough to deliver mail, since each session and each project may have its own `bob`.
    Addresses are compared by value, and must not be changed.
    """

    __slots__ = ("handle", "project", "session")

    def __init__(self, handle: str, *, session: str = "", project: str = "") -> None:
        self.handle = handle
        self.session = session
        self.project = project

    @classmethod
    def parse(cls, text: str, *, project: str | None = None) -> Address:
        """Read `handle`, `handle@project` or `handle@project:session`. The names are not checked.

        If the `project` is known already ("" is our own), what follows the @ is the session: `handle@session`.
        So it is after a slash: `handle@/session`, or `handle@/` for the base root.
        """
        handle, _, place = text.partition("@")
        if project is not None or place.startswith(BASE):
            return cls(handle, session=place.removeprefix(BASE), project=project or "")
        project, _, session = place.partition(":")
        return cls(handle, session=session.removeprefix(BASE), project=project)

    def __str__(self) -> str:
        """`handle`, `handle@session`, `handle@project` or `handle@project:session`."""
        place = f"{self.project}:{self.session}" if self.project and self.session else self.project or self.session
        return f"{self.handle}@{place}" if place else self.handle

    def written_in(self, session: str, projects: Container[str] = ()) -> str:
        """What someone in that session of our project types to reach it. `projects` are the names of linked ones."""
        if self.project:
            return f"{self}:{BASE}" if session and not self.session else str(self)
        if self.session == session:
            return self.handle
        is_plain = self.session and self.session not in projects
        return str(self) if is_plain else f"{self.handle}@{BASE}{self.session}"

    @classmethod
    def for_reply(cls, header: Json) -> Address | None:
        """Where a message wants its replies. None if it has never left its root, and so needs no more than `from`."""
        reply_to, project = header.get("reply_to", "").strip(), header.get("reply_project", "").strip()
        return cls.parse(reply_to, project=project) if reply_to or project else None

    def reply_keys(self) -> dict[str, str]:
        """The header keys that `for_reply` reads back as this address."""
        place = self.session or ("" if self.project else BASE)
        reply_to = f"{self.handle}@{place}" if place else self.handle
        return {"reply_to": reply_to, "reply_project": self.project, "from_project": self.project}

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Address):
            return NotImplemented
        return (self.handle, self.session, self.project) == (other.handle, other.session, other.project)

    def __hash__(self) -> int:
        return hash((self.handle, self.session, self.project))

    def __repr__(self) -> str:
        return f"Address({self.handle!r}, session={self.session!r}, project={self.project!r})"
