"""The pure contract: what a proposed change is, and how it is hashed. It does no I/O and reads no clock.

It does not establish that a connection id came from a broker, that a declared context is true, that a file id is
allowlisted, that paths are safe, that replay is prevented, that authority was claimed, that a file changed, or that
any agent is confined. Neither the declared context nor the connection id is an authenticated identity.

The schema names and field names are TriageCore's, so that digests agree with it.
"""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

Json = dict[str, Any]


class Invalid(ValueError):
    """Input breaks the contract. `code` is one of a closed set."""

    def __init__(self, code: str, problem: str) -> None:
        super().__init__(problem)
        self.code = code


class ContractError(Exception):
    """The caller has a bug."""


def canonical(value: Json) -> bytes:
    return json.dumps(value, sort_keys=True, separators=(",", ":"), allow_nan=False).encode("ascii")


def digest_of(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def _is_identifier(value: object) -> bool:
    return isinstance(value, str) and value == value.strip() and bool(re.fullmatch(r"[^\0-\x1f\x7f]{1,512}", value))


def _is_digest(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(r"sha256:[0-9a-f]{64}", value))


_NAME = "1 to 512 characters, with no control character and no space at either end"
_Rule = tuple[str, Callable[[Any], object], str]  # The error's code, the test, and the rule in words.
_DIGEST: _Rule = ("invalid_digest", _is_digest, '"sha256:" and 64 lowercase hex digits')
_DECLARED: _Rule = ("invalid_declared_context", _is_identifier, _NAME)
_RULES: dict[str, _Rule] = {
    "operation": ("invalid_operation", lambda v: v == "replace", '"replace"'),
    "encoding": ("invalid_file_descriptor", lambda v: v == "utf-8", '"utf-8"'),
    "maximum_size_bytes": ("invalid_file_descriptor", lambda v: type(v) is int and v > 0, "a positive integer"),
    "canonical_relpath": (
        "invalid_file_descriptor",
        lambda v: isinstance(v, str) and 0 < len(v) <= 4096 and "\0" not in v,
        "1 to 4,096 characters without NUL",
    ),
    "target_file_id": (
        "invalid_target_file_id",
        lambda v: _is_identifier(v) and not re.search(r"[/\\:~]|\.\.", v),
        "a name such as deploy-config, not a path",
    ),
    "client_request_id": ("invalid_client_request_id", _is_identifier, _NAME),
    "task_id": ("invalid_task_id", _is_identifier, _NAME),
    "decision_id": ("invalid_decision_id", _is_identifier, _NAME),
    "broker_connection_id": ("invalid_broker_binding", _is_identifier, _NAME),
    "content_size_bytes": ("invalid_content_size", lambda v: type(v) is int and v >= 0, "an integer of zero or more"),
    **dict.fromkeys(("runtime_id", "runtime_version", "agent_id", "session_id", "tool_name"), _DECLARED),
}


def _rule_for(field: str) -> _Rule:
    return _DIGEST if field.endswith("_digest") else _RULES[field]


def invalid_field(field: str) -> Invalid:
    code, _, wanted = _rule_for(field)
    return Invalid(code, f"{field} must be {wanted}")


def check(field: str, value: object) -> None:
    _, is_valid, _ = _rule_for(field)
    if not is_valid(value):
        raise invalid_field(field)


def exact_fields(value: object, schema: str, names: set[str]) -> Json:
    """The fields of a mapping that has this schema and exactly these other keys."""
    if not isinstance(value, Mapping) or value.keys() != {"schema", *names} or value["schema"] != schema:
        raise Invalid("invalid_schema", f"expected {schema} with exactly the keys {', '.join(sorted(names))}")
    if any(item is None for item in value.values()):
        raise Invalid("invalid_schema", "no field may be null")
    return {name: value[name] for name in names}


@dataclass(frozen=True)
class _Canonical:
    """A record that is checked when it is made, and whose digest covers all its fields and its schema's name."""

    SCHEMA: ClassVar[str]

    def __post_init__(self) -> None:
        for name, value in exact_fields(self.as_dict(), self.SCHEMA, set(vars(self))).items():
            check(name, value)

    @classmethod
    def build(cls, value: object) -> Self:
        """Raises Invalid."""
        return cls(**exact_fields(value, cls.SCHEMA, {field.name for field in fields(cls)}))

    def as_dict(self) -> Json:
        return {"schema": self.SCHEMA, **vars(self)}

    def canonical(self) -> bytes:
        return canonical(self.as_dict())

    def digest(self) -> str:
        return digest_of(self.canonical())


@dataclass(frozen=True)
class Descriptor(_Canonical):
    """A target: a file that may be changed."""

    SCHEMA = "triagecore.mediated_file_descriptor.v1"
    target_file_id: str
    canonical_relpath: str
    maximum_size_bytes: int
    encoding: str = "utf-8"


@dataclass(frozen=True)
class DeclaredContext(_Canonical):
    """What the proposer says about itself. Nothing verifies it."""

    SCHEMA = "triagecore.mediated_declared_context.v1"
    runtime_id: str
    runtime_version: str
    openclaw_config_digest: str
    agent_id: str
    session_id: str
    tool_name: str
    client_request_id: str


@dataclass(frozen=True)
class _Shared(_Canonical):
    """The fields that an effect and its request have in common. "Pre" is the old content, and "post" the new."""

    target_file_id: str
    canonical_relpath: str
    expected_pre_digest: str
    expected_post_digest: str
    content_size_bytes: int
    declared_context_digest: str
    broker_connection_id: str
    client_request_id: str

    def shared(self) -> Json:
        return {field.name: getattr(self, field.name) for field in fields(_Shared)}


@dataclass(frozen=True)
class Effect(_Shared):
    """One exact change to one file. This is what an approver approves."""

    SCHEMA = "triagecore.mediated_file_effect.v1"
    operation: str = "replace"

    def projection(self) -> Json:
        """What may be shown and kept as evidence. It has digests, and none of the content."""
        return self.shared() | {"effect_digest": self.digest()}


@dataclass(frozen=True)
class Request(_Shared):
    """The proposal of an effect, as part of a task."""

    SCHEMA = "triagecore.mediated_client_request.v1"
    task_id: str


@dataclass(frozen=True)
class Linkage(_Canonical):
    """Ties an effect and its request to the decision that approved them."""

    SCHEMA = "triagecore.mediated_plan_linkage.v1"
    task_id: str
    decision_id: str
    client_request_id: str
    broker_connection_id: str
    effect_digest: str
    request_digest: str


class CapabilityBinding(NamedTuple):
    """What an approval is good for: the digests of the new content, of the effect and of the linkage."""

    artifact_byte_digest: str
    scope_digest: str
    plan_body_digest: str


class RequestBinding(NamedTuple):
    client_request_id: str
    request_digest: str


def check_bytes(proposed: object, maximum: int, post_digest: str) -> None:
    if isinstance(proposed, bytes) and len(proposed) > maximum:
        raise Invalid("content_size_exceeded", f"the content is over the target's maximum of {maximum:,} bytes")
    if not is_utf8(proposed):
        raise Invalid("content_not_utf8", "the content is not UTF-8, and amq never converts it")
    assert isinstance(proposed, bytes)
    if digest_of(proposed) != post_digest:
        raise Invalid("post_digest_mismatch", "the content is not the bytes that were proposed")


def is_utf8(value: object) -> bool:
    if not isinstance(value, bytes):
        return False
    try:
        value.decode()
    except UnicodeDecodeError:
        return False
    return True


def describe(
    descriptor: Descriptor, context: DeclaredContext, request_id: str, connection: str, pre: str, post: str, size: int
) -> Effect:
    """An effect from metadata alone. Its bytes are yet to be checked."""
    names = (descriptor.target_file_id, descriptor.canonical_relpath)
    effect = Effect(*names, pre, post, size, context.digest(), connection, request_id)
    if request_id != context.client_request_id:
        raise Invalid("invalid_client_request_id", "the request id differs from the one in the declared context")
    if size > descriptor.maximum_size_bytes:
        raise Invalid("content_size_exceeded", f"the target's maximum is {descriptor.maximum_size_bytes:,} bytes")
    return effect


def link(effect: Effect, request: Request, decision_id: str) -> Linkage:
    if effect.shared() != request.shared():
        raise ContractError("the request is not for this effect")
    ids = (request.task_id, decision_id, effect.client_request_id, effect.broker_connection_id)
    return Linkage(*ids, effect.digest(), request.digest())


def capability_binding(effect: Effect, request: Request, linkage: Linkage) -> CapabilityBinding:
    if linkage != link(effect, request, linkage.decision_id):
        raise ContractError("the linkage is not for this effect and request")
    return CapabilityBinding(effect.expected_post_digest, effect.digest(), linkage.digest())


def classify_request_replay(existing: RequestBinding | None, incoming: RequestBinding) -> str:
    if existing is None:
        return "new_request"
    if existing.client_request_id != incoming.client_request_id:
        raise ContractError("the lookup returned another request")
    return "idempotent_replay" if existing == incoming else "request_id_reuse_mismatch"


_PRIVATE = re.compile(
    r"prompt|data|content|messages|conversation(_history)?|authorization|bearer|secret|token"
    r"|api_key|access_token|client_secret|private_key|raw_.*|.*_prompt",
    re.DOTALL,
)


def check_privacy(evidence: object) -> None:
    """Refuse keys that suggest content or secrets. Values are not scanned for personal data."""
    if isinstance(evidence, Mapping):
        for key, value in evidence.items():
            if _PRIVATE.fullmatch(str(key)):
                raise ContractError(f"evidence may not have the key {key}")
            check_privacy(value)
    elif isinstance(evidence, list | tuple):
        for item in evidence:
            check_privacy(item)
