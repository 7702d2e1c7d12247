"""What the mail tools return. Each becomes a tool's output schema."""

from __future__ import annotations

from typing import Any, NotRequired

from typing_extensions import TypedDict  # pydantic needs this one before Python 3.12.

Shown = TypedDict(
    "Shown",
    {"id": str, "from": str, "thread": str, "body": str, "subject": NotRequired[str], "next_offset": NotRequired[int]},
)
Hit = TypedDict(
    "Hit", {"id": str, "from": str, "thread": str, "subject": str, "created": str, "snippet": str, "session": str}
)


class SendResult(TypedDict):
    id: str
    to: list[str]
    thread: str
    agents: NotRequired[dict[str, dict[str, str]]]
    replaced: NotRequired[str]
    unread_in_thread: NotRequired[int]
    verdict: NotRequired[str]
    files: NotRequired[list[str]]
    uncommitted: NotRequired[list[str]]
    left_out: NotRequired[list[str]]


class MailResult(TypedDict):
    notice: str
    messages: list[Shown]
    remaining: int


class AttachmentResult(TypedDict):
    notice: str
    text: NotRequired[str]
    base64: NotRequired[str]
    next_offset: NotRequired[int]


class AskResult(TypedDict):
    notice: str
    id: str
    replies: list[Shown]
    waiting_for: list[str]
    recipients: NotRequired[list[dict[str, Any]]]
    read_by_id: NotRequired[list[str]]
    next: NotRequired[str]
    files: NotRequired[list[str]]
    uncommitted: NotRequired[list[str]]
    left_out: NotRequired[list[str]]
    changed_since: NotRequired[bool | None]


class AckResult(TypedDict):
    id: str
    outcome: str


class RenewResult(TypedDict):
    id: str
    lease_expires: str


class StatusResult(TypedDict):
    id: str
    recipients: list[dict[str, Any]]
    exchange: NotRequired[list[dict[str, Any]]]
    changed_since: NotRequired[bool | None]
    left_out: NotRequired[list[str]]
    review: NotRequired[dict[str, Any] | None]
    review_in_words: NotRequired[str]
    agents: NotRequired[list[dict[str, Any]]]
    requests: NotRequired[list[dict[str, Any]]]
    needs_you: NotRequired[list[dict[str, Any]]]


class CancelResult(TypedDict):
    id: str
    recipients: list[dict[str, Any]]


class SearchResult(TypedDict):
    notice: str
    results: list[Hit]
    more: bool


class Agent(TypedDict):
    handle: str
    session: str
    active: bool
    state: str
    says: str


class WhoResult(TypedDict):
    me: str
    agents: list[Agent]
    peers: list[str]
    more: bool


class BriefResult(TypedDict):
    brief: str
