"""Break a copy of the effect contract in nine ways, and see the named test fail each time."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOP = Path(__file__).resolve().parent.parent
HASHED = "        return canonical(self.as_dict())"
HASH = "hashlib.sha256(data)"
PROJECTION = 'self.shared() | {"effect_digest": self.digest()}'
CHECKED = "    assert isinstance(proposed, bytes)\n"


def without(field, *classes):
    keep = f"k != {field!r} or type(self).__name__ not in {classes!r}"
    return {HASHED: f"        return canonical({{k: v for k, v in self.as_dict().items() if {keep}}})"}


MUTANTS = [
    ("connection id left out of the effect digest", "test_02", without("broker_connection_id", "Effect")),
    ("connection id left out of the request digest", "test_11", without("broker_connection_id", "Request")),
    ("request id left out of the effect digest", "test_02", without("client_request_id", "Effect")),
    ("pre-digest left out of the effect", "test_the_effect_is_complete", without("expected_pre_digest", "Effect")),
    ("mismatching bytes accepted", "test_04", {"if digest_of(proposed) != post_digest:": "if False:"}),
    ("newlines normalised before hashing", "test_07", {HASH: "hashlib.sha256(data.replace(bytes([13]), b''))"}),
    (
        "bytes put in the projection",
        "test_15",
        {
            CHECKED: f"{CHECKED}    Effect.kept = proposed\n",
            PROJECTION: f"{PROJECTION} | {{'text': self.kept.decode()}}",
        },
    ),
    ("schema left out of the hashed form", "test_14", without("schema", "Effect", "Other")),
    (
        "declared session presented as authenticated",
        "test_03",
        {PROJECTION: f"{PROJECTION} | {{'authenticated_session': self.declared_context_digest}}"},
    ),
]

with tempfile.TemporaryDirectory() as scratch:
    shutil.copytree(TOP / "amq", f"{scratch}/amq")
    shutil.copy(TOP / "tests/layers/effect/test_effect_contract.py", scratch)
    module = Path(scratch, "amq/layers/effect/contract.py")
    source = module.read_text()

    def status(test, changes):
        text = source
        for old, new in changes.items():
            assert text.count(old) == 1, old
            text = text.replace(old, new)
        module.write_text(text)
        command = [sys.executable, "-B", "-m", "pytest", "-q", "-k", test]
        return subprocess.run(command, cwd=scratch, capture_output=True).returncode

    assert status("test_", {}) == 0, "the tests fail without any mutation"
    killed = [status(test, changes) == 1 for _, test, changes in MUTANTS]
for (name, test, _), dead in zip(MUTANTS, killed, strict=True):
    print(f"{'killed by' if dead else 'SURVIVED'} {test}: {name}")
sys.exit(not all(killed))
