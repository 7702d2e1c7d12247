"""What the operations on requests return. `to_json` gives the form that the commands, tools and library publish."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.mailbox.tracking import DeliveryState
    from amq.mail.send.operations import Delivery
    from amq.queue.presence import Activity
    from amq.requests.model import Fate


class RecipientStatus:
    """What has become of a message for one recipient. The fields from `fate` on are set only for a request."""

    def __init__(self, handle: str, delivery: DeliveryState, agent: Activity) -> None:
        self.handle = handle
        self.delivery = delivery
        self.agent = agent
        self.fate: Fate | None = None
        self.progress: str | None = None  # The start of the latest progress note.
        self.forwarded_to = ""  # Who has it now, as `handle` or `handle@project`.
        self.forwarded: RecipientStatus | None = None  # The status of that agent's copy.

    def to_json(self) -> Json:
        row: Json = {"handle": self.handle, "state": self.delivery, "agent": self.agent.row()}
        if self.fate:
            row["request"] = self.fate
        if self.progress is not None:
            row["progress"] = self.progress
        if self.forwarded:
            row |= {"forwarded_to": self.forwarded_to, "forwarded": self.forwarded.to_json()}
        return row


class Released:
    """A recipient who no longer owes an answer.

    `withdrawn` is True if it will never see the message, False if it had read it, and None if it is on another host,
    where that is decided.
    """

    def __init__(self, handle: str, withdrawn: bool | None) -> None:
        self.handle = handle
        self.withdrawn = withdrawn

    def to_json(self) -> Json:
        return {"handle": self.handle, "withdrawn": self.withdrawn}


class Cancelled:
    """A cancelled message, by its whole id, and those of its recipients who had not answered."""

    def __init__(self, id: str, recipients: list[Released]) -> None:
        self.id = id
        self.recipients = recipients


class Forwarded:
    """A forwarded message, by its whole id, and the delivery of the copy."""

    def __init__(self, original_id: str, delivery: Delivery) -> None:
        self.original_id = original_id
        self.delivery = delivery
