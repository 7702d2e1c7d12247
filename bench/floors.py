"""Bare loops that make the same system calls as amq's jobs, and the standard library's Maildir beside them.

Run as `python floors.py JOB PATH [COUNT]`, with amq's own interpreter. A job that times itself prints its seconds.
Each job imports only what it needs, since most are timed as whole processes.
"""

from __future__ import annotations

import os
import sys
import time

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

BODY = "x" * 740  # With its header, a message of 1 kB.


def _letters(inbox: str) -> Iterator[tuple[str, Any]]:
    import orjson

    for name in sorted(os.listdir(f"{inbox}/new")):
        fd = os.open(f"{inbox}/new/{name}", os.O_RDONLY)
        data = os.read(fd, 1 << 16)
        os.close(fd)
        yield name, orjson.loads(data[8 : data.index(b"\n---\n")])


def list_floor(agent: str) -> None:
    """Read each file, parse its header with orjson, sort, and print the rows of `list --json`."""
    import orjson

    keys = ("id", "from", "subject", "thread", "created")
    rows = [
        {key: header[key] for key in keys} | {"box": "new", "path": f"{agent}/inbox/new/{name}"}
        for name, header in _letters(f"{agent}/inbox")
    ]
    rows.sort(key=lambda row: row["created"])
    os.write(1, orjson.dumps(rows, option=orjson.OPT_INDENT_2))


def drain_floor(agent: str) -> None:
    """Read, move to a holder, print; then write each receipt through a temporary name, and move to `cur`."""
    import orjson

    inbox, taken = f"{agent}/inbox", []
    os.makedirs(f"{inbox}/held/0", exist_ok=True)
    for name, header in _letters(inbox):
        os.rename(f"{inbox}/new/{name}", f"{inbox}/held/0/{name}")
        taken.append((name, header))
    os.write(1, orjson.dumps([header for _, header in taken], option=orjson.OPT_INDENT_2))
    for name, header in taken:
        receipt = {"schema": 1, "msg_id": header["id"], "thread": header["thread"], "sender": header["from"]}
        receipt |= {"consumer": "bob", "stage": "drained", "emitted_at": header["created"]}
        fd = os.open(f"{agent}/receipts/.{name}.tmp", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.write(fd, orjson.dumps(receipt, option=orjson.OPT_INDENT_2))
        os.close(fd)
        os.rename(f"{agent}/receipts/.{name}.tmp", f"{agent}/receipts/{header['id']}__bob__drained.json")
        os.rename(f"{inbox}/held/0/{name}", f"{inbox}/cur/{name}")


def send_floor(root: str, count: str) -> None:
    """Write, sync, link, sync; then the draft becomes the sender's copy."""
    inbox, data = f"{root}/agents/bob/inbox", b"x" * 1000
    start = time.perf_counter()
    for _ in range(int(count)):
        name = f"2026-01-01T00-00-00.000Z_pid{time.time_ns()}.md"
        fd = os.open(f"{inbox}/tmp/{name}", os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        os.write(fd, data)
        os.fsync(fd)
        os.close(fd)
        os.link(f"{inbox}/tmp/{name}", f"{inbox}/new/{name}")
        fd = os.open(f"{inbox}/new", os.O_RDONLY)
        os.fsync(fd)
        os.close(fd)
        os.rename(f"{inbox}/tmp/{name}", f"{root}/agents/alice/outbox/sent/{name}")
    print(time.perf_counter() - start)


def send_amq(root: str, count: str) -> None:
    import amq

    alice = amq.Mailbox("alice", root)
    start = time.perf_counter()
    for _ in range(int(count)):
        alice.send("bob", BODY, subject="Parser")
    print(time.perf_counter() - start)


def cat_floor(_: str, count: str) -> None:
    """Run the command with the body on its stdin, and take its output."""
    import subprocess

    start = time.perf_counter()
    for _ in range(int(count)):
        subprocess.run(["cat"], input=BODY.encode(), capture_output=True, check=True)
    print(time.perf_counter() - start)


def send_maildir(path: str, count: str) -> None:
    import mailbox

    box = mailbox.Maildir(path)
    start = time.perf_counter()
    for _ in range(int(count)):
        box.add(f"From: alice\nSubject: Parser\n\n{'x' * 970}".encode())
    print(time.perf_counter() - start)


def list_maildir(path: str) -> None:
    import json
    import mailbox

    rows = [{"id": key, "from": m["From"], "subject": m["Subject"]} for key, m in mailbox.Maildir(path).iteritems()]
    print(json.dumps(rows))


def take_amq(root: str, count: str) -> None:
    import amq

    bob = amq.Mailbox("bob", root)
    start = time.perf_counter()
    for _ in range(int(count)):
        bob.ack(bob.recv().id)
    print(time.perf_counter() - start)


def decisions_floor(directory: str) -> None:
    import json

    for name in os.listdir(directory):
        with open(f"{directory}/{name}", "rb") as file:
            for line in file:
                json.loads(line)


def verify_floor(file: str, pem: str) -> None:
    """Canonicalise, hash and check each signature, with the same SDK."""
    import base64
    import hashlib
    import json

    from cryptography.hazmat.primitives.serialization import load_pem_public_key
    from obsigna import canonicalize

    with open(pem, "rb") as key_file, open(file, "rb") as lines:
        key: Any = load_pem_public_key(key_file.read())
        for line in lines:
            receipt = json.loads(line)
            signature = base64.urlsafe_b64decode(receipt.pop("proof")["proofValue"][1:] + "==")
            hashlib.sha256(signed := canonicalize(receipt).encode()).hexdigest()
            key.verify(signature, signed)


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
