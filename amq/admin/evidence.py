"""What `amq trace` finds: its legs, and the kinds of evidence in them. Their JSON is that of Go AMQ."""

from __future__ import annotations

from dataclasses import dataclass, field

from amq.base.message import author, short, summary

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.base.message import Message
    from amq.mail.mailbox.marks import Mark

# The legs of a trace: what each says when it has no evidence, and what to do then.
LEGS = {
    "message": ("no readable copy in this root", "check the id, or try --root with the other session or project"),
    "route": ("no header to read the addressing from", "find a copy of the message first"),
    "delivery": ("no copy in any inbox or DLQ of this root", "for routed mail, trace it in the delivery root"),
    "dlq": ("it has not been dead-lettered here", "nothing to do"),
    "receipts": ("no reader has filed it", "wait for one with `amq receipts wait`"),
    "thread": ("it cites nothing, and nothing cites it", "see its conversation with `amq thread`"),
    "notification": ("notices to an agent leave no record", "see who is listening with `amq doctor --ops`"),
}


@dataclass
class Location:
    """A file in an agent's mailbox. `path` is relative to the root of the trace. A receipt has no `area` or `box`."""

    path: str
    agent: str
    area: str = ""
    box: str = ""
    session: str | None = None  # Set only if the file is in another root of the tree; "" is the base root.

    def to_json(self) -> Json:
        place: Json = {key: value for key, value in vars(self).items() if value}
        return place if self.session is None else place | {"session": self.session}


@dataclass
class Evidence:
    """`authority` names the kind of file that it comes from."""

    authority: str
    location: Location

    def line(self) -> str:
        """For a person to read."""
        return self.location.path

    def to_json(self) -> Json:
        return {"authority": self.authority} | self.location.to_json()


@dataclass
class Copy(Evidence):
    """A readable copy of the message."""

    mail: Message

    def to_json(self) -> Json:
        fields = summary(self.mail.header, ("id", "from", "to", "thread", "created"), ())
        return super().to_json() | {"message": fields | {"refs": self.mail.refs}}


@dataclass
class Addressing(Evidence):
    """Who a copy says that it is from and for."""

    mail: Message

    def route(self) -> Json:
        return summary(self.mail.header, ("from", "to", "thread"), ("reply_to", "reply_project", "from_project"))

    def line(self) -> str:
        return f"{author(self.route())} -> {', '.join(self.mail.to)} in {self.mail.thread}"

    def to_json(self) -> Json:
        return super().to_json() | {"route": self.route()}


@dataclass
class Delivery(Evidence):
    """A recipient's copy, readable or not, with that recipient's mark on it."""

    mark: Mark

    def line(self) -> str:
        fate = self.mark.get("fate")
        return f"{self.location.path} ({fate})" if fate else self.location.path

    def to_json(self) -> Json:
        delivery = super().to_json()
        if self.location.box == "withdrawn":
            delivery["withdrawn"] = True
        if self.mark:
            delivery["mark"] = self.mark
        limitation = "a file that is present now does not show that it was synced"
        return delivery | {"state": "present", "durability": "no_evidence", "limitation": limitation}


@dataclass
class Envelope(Evidence):
    """A dead letter's envelope, with its keys as its file has them."""

    fields: Json

    def to_json(self) -> Json:
        return super().to_json() | {"dlq": self.fields}


@dataclass
class Receipt(Evidence):
    """With its keys as its file has them."""

    fields: Json

    def to_json(self) -> Json:
        return super().to_json() | {"receipt": self.fields}


@dataclass
class Relation(Evidence):
    """Another message, which cites the traced one or is cited by it."""

    relation: str
    message_id: str
    thread: str

    def line(self) -> str:
        return f"{self.relation} {short(self.message_id)}"

    def to_json(self) -> Json:
        link = {"message_id": self.message_id, "relation": self.relation, "thread": self.thread}
        return super().to_json() | {"relation": link}


@dataclass
class Leg:
    """One part of a trace, such as its receipts."""

    name: str
    evidence: list[Evidence] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def detail(self) -> str:
        """What went wrong, or why there is no evidence."""
        if self.errors:
            return "; ".join(self.errors)
        why_empty, _ = LEGS[self.name]
        return "" if self.evidence else why_empty

    def to_json(self) -> Json:
        evidence = [entry.to_json() for entry in self.evidence]
        if self.errors:
            status, step = "error", "repair or remove the files named, then trace again"
        elif not evidence:
            _, step = LEGS[self.name]
            status = "no_evidence"
        else:
            return {"status": "evidence", "evidence": evidence}
        return {"status": status, "evidence": evidence, "detail": self.detail, "next_step": step}


class Trace:
    def __init__(self, message_id: str, root: str, root_identity: str, legs: list[Leg]) -> None:
        self.message_id = message_id
        self.root = root
        self.root_identity = root_identity
        self.legs = legs

    @property
    def status(self) -> str:
        if not any(leg.evidence for leg in self.legs):
            return "not_found"
        return "partial" if any(leg.errors for leg in self.legs) else "found"

    def to_json(self) -> Json:
        trace: Json = {
            "schema": "amq/trace/v1",
            "message_id": self.message_id,
            "status": self.status,
            "root": self.root,
        }
        if self.root_identity:
            trace["root_identity"] = self.root_identity
        return trace | {"legs": {leg.name: leg.to_json() for leg in self.legs}}
