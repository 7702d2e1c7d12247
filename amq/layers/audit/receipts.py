"""Make one receipt, and read one strictly."""

from __future__ import annotations

import json
import uuid
from typing import Any

from amq.layers.audit import events, frames, keys, sdk
from amq.layers.audit.frames import Json

VERSION = "0.5.0"
MAX_LINE = 2 << 20
_SHAPE: Json = {
    "@context": list,
    "id": str,
    "type": list,
    "version": str,
    "issuanceDate": str,
    "issuer": {"id": str},
    "credentialSubject": {
        "principal": {"id": str},
        "action": dict.fromkeys(("id", "type", "risk_level", "timestamp"), str),
        "outcome": {"status": str},
        "chain": {"chain_id": str, "sequence": int},
    },
    "proof": dict.fromkeys(("type", "created", "verificationMethod", "proofPurpose", "proofValue"), str),
}


def _no_repeats(pairs: list[tuple[str, Any]]) -> Json:
    if len(members := dict(pairs)) != len(pairs):
        raise ValueError("a key is repeated")
    return members


def _fits(value: Any, shape: Any) -> bool:
    if not isinstance(shape, dict):
        return type(value) is shape
    return isinstance(value, dict) and all(_fits(value.get(key), part) for key, part in shape.items())


def _check_choices(subject: Json) -> None:
    action, link = subject["action"], subject["chain"]
    if action["risk_level"] not in events.RISKS or subject["outcome"]["status"] not in events.STATUSES:
        raise ValueError("its risk or its outcome is none of the format's")
    if action["type"] == "unknown" and not _fits(action.get("target"), {"system": str}):
        raise ValueError("an unknown action names no tool")
    if link.get("terminal", True) is not True:
        raise ValueError("terminal is true or absent")
    if "status" in link and not ("terminal" in link and link["status"] in ("complete", "interrupted")):
        raise ValueError("a chain's status is complete or interrupted, and only at its end")


def strict_json(text: str | bytes) -> Any:
    """Raises ValueError for a repeated key, which two readers could understand differently."""
    return json.loads(text, object_pairs_hook=_no_repeats)


class Receipt:
    """Raises ValueError for a line that is malformed. The SDK alone would overlook an added null."""

    def __init__(self, line: bytes) -> None:
        try:
            self.data: Json = strict_json(line.decode())
            # The proof is not signed, so nothing may be added to it.
            if not _fits(self.data, _SHAPE) or self.data["proof"].keys() != _SHAPE["proof"].keys():
                raise ValueError("a field is missing or wrong")
            self.subject: Json = self.data["credentialSubject"]
            self.link: Json = self.subject["chain"]
            _check_choices(self.subject)
            self.previous = self.link.pop("previous_receipt_hash", 0)
            if line.count(b"null") > (self.previous is None) and events.has_null(self.data):
                raise ValueError("it has a stray null")
            if not (self.previous is None or isinstance(self.previous, str)):
                raise ValueError("previous_receipt_hash is missing")
            self.link["previous_receipt_hash"] = self.previous
            self.signed_bytes = events.canonical({key: value for key, value in self.data.items() if key != "proof"})
        except RecursionError:
            raise ValueError("it is nested too deep") from None
        self.hash = keys.digest(self.signed_bytes)

    def is_signed_by(self, key: keys.Public) -> bool:
        proof = self.data["proof"]
        usual = (proof["type"], proof["proofPurpose"]) == ("Ed25519Signature2020", "assertionMethod")
        return usual and key.signed(self.signed_bytes, proof["proofValue"])

    def key_after(self, key: keys.Public) -> keys.Public:
        """The key that signs the next receipt. Raises ValueError for a rotation that does not hold."""
        if "keyRotation" not in self.subject:
            return key
        rotation = sdk.KeyRotation.model_validate(self.subject["keyRotation"])
        sdk.verify_rotation_event(key.pem, rotation)
        return keys.Public(keys.from_multibase(rotation.new_public_key))


def make(event: events.Event, link: Json, issuer: str, principal: str, key: keys.Private) -> bytes:
    """The line of a signed receipt. The SDK's own `create_receipt` would stamp a later version."""
    runtime = ({"agent_id": event.agent_id} if event.agent_id else {}) | {"amq": event.ours}
    unsigned = {
        "@context": ["https://www.w3.org/ns/credentials/v2", "https://agentreceipts.ai/context/v2"],
        "id": f"urn:receipt:{uuid.uuid4()}",
        "type": ["VerifiableCredential", "AgentReceipt"],
        "version": VERSION,
        "issuanceDate": frames.stamp(),
        "issuer": {"id": issuer, "name": "amq", "session_id": event.session_id, "runtime": runtime},
        "credentialSubject": {
            "principal": {"id": principal},
            "action": {"id": f"act_{uuid.uuid4()}", **event.action},
            "outcome": event.outcome,
            "chain": link,
            **event.subject,
        },
    }
    method = f"{key.public.did}#{key.public.did.removeprefix('did:key:')}"
    signed = sdk.obsigna.sign_receipt(sdk.obsigna.UnsignedAgentReceipt.model_validate(unsigned), key, method)
    data = signed.model_dump(by_alias=True, exclude_none=True)
    data["credentialSubject"]["chain"].setdefault("previous_receipt_hash", None)
    return events.canonical(data) + b"\n"
