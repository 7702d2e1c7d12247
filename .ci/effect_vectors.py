"""Check that the effect contract reproduces every value in a file of vectors."""

import base64
import json
import sys
from pathlib import Path

from amq.layers.effect import contract


def values(given):
    descriptor = contract.Descriptor.build(given["descriptor"])
    context = contract.DeclaredContext.build(given["declared_context"])
    old, new = (base64.b64decode(given[f"{name}_bytes_base64"]) for name in ("pre", "proposed"))
    ids = (given["client_request_id"], given["broker_connection_id"])
    contract.check_bytes(new, descriptor.maximum_size_bytes, contract.digest_of(new))
    effect = contract.describe(descriptor, context, *ids, contract.digest_of(old), contract.digest_of(new), len(new))
    request = contract.Request(**effect.shared(), task_id=given["task_id"])
    linkage = contract.link(effect, request, given["decision_id"])
    return effect.projection() | {
        "descriptor_digest": descriptor.digest(),
        "effect_canonical_json": effect.canonical().decode(),
        "request_digest": request.digest(),
        "plan_body_digest": linkage.digest(),
        "projection": effect.projection(),
        "capability_binding": contract.capability_binding(effect, request, linkage)._asdict(),
    }


checks = {
    f"{vector['name']}: {key}": values(vector["input"]).get(key) == expected
    for vector in json.loads(Path(sys.argv[1]).read_text())["vectors"]
    for key, expected in vector["expected"].items()
}
print(*(f"DIFFERS {name}\n" for name, holds in checks.items() if not holds), end="", sep="")
print(f"{sum(checks.values())} of {len(checks)} effect values reproduce")
sys.exit(not checks or not all(checks.values()))
