"""Check the audit layer against a directory of Agent Receipts test vectors: `audit_vectors.py DIRECTORY`."""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import jsonschema

from amq.layers.audit import events, keys, verify
from amq.layers.audit.receipts import Receipt


def load(name: str) -> Any:
    return json.loads(Path(sys.argv[1], f"{name}.json").read_bytes())


def key_of(vectors: Any) -> keys.Public:
    return keys.Public.from_pem(vectors["publicKey"].encode(), "the vector's key")


def line(receipt: object) -> bytes:
    return json.dumps(receipt).encode() + b"\n"


def own_chain() -> list[Any]:
    """Every kind of receipt that the commands make."""
    script = """amq init --agents a,b; amq audit init; amq send --me a --to b --body x; amq decide x --me a
        echo junk > .agent-mail/agents/b/inbox/new/bad.md; amq drain --me b; amq audit seal; amq audit rotate
        echo more >> .agent-mail/agents/b/inbox/cur/*.md; amq audit seal
        amq audit record --type com.example.x --input .agent-mail/meta/config.json --error e --me a
        amq audit close; amq audit export --out chain.jsonl"""
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, "PATH": f"{Path(sys.executable).parent}:{os.defpath}"}
        subprocess.run(["bash", "-ec", script], cwd=home, env=env, check=True, stdout=subprocess.DEVNULL)
        return [json.loads(text) for text in Path(home, "chain.jsonl").read_bytes().splitlines()]


results = [events.canonical(v["input"]).decode() == v["canonical"] for v in load("canonicalization")["vectors"]]
results += [keys.Public(bytes.fromhex(v["public_key_hex"])).did == v["did"] for v in load("did-key")["vectors"]]
for owner, vector in [*((load("receipts-v050"), v) for v in load("receipts-v050")["vectors"]), [load("rotation")] * 2]:
    receipt = Receipt(line(vector["receipt"]))
    rotated = receipt.key_after(key_of(owner)).raw != key_of(owner).raw
    results.append(receipt.is_signed_by(key_of(owner)) and receipt.hash == vector["expectedReceiptHash"])
    results.append(rotated == (owner is vector))
chain = load("amq-chain")
results.append([Receipt(line(receipt)).hash for receipt in chain["receipts"]] == chain["expectedHashes"])
found = verify.verify(map(line, chain["receipts"]), key_of(chain), [line(chain["checkpoint"])], terminal=True)
results.append(found["valid"] and found["witnessed_through"] == 4)
schema = jsonschema.Draft202012Validator(load("agent-receipt.schema"))
results += [schema.is_valid(receipt) for receipt in (*chain["receipts"], *own_chain())]
print(f"audit vectors: {sum(results)}/{len(results)} hold")
sys.exit(not all(results))
