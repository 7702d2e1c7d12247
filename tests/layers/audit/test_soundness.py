"""A broken chain is neither shown nor signed, an edit is noticed, and nothing goes before it is sealed."""

import json
import shutil
from pathlib import Path

import pytest
from support import bound_by_modes
from test_audit import TYPE, audit, five  # noqa: F401

import amq
from amq import cli, layer
from amq.layers.audit import Emitter, offers, soundness, verify
from amq.layers.ledger import Ledger

# ruff: noqa: F811


def edit_line(audit, number, old, new):
    lines = audit.file().read_bytes().splitlines(keepends=True)
    assert old in lines[number - 1]
    lines[number - 1] = lines[number - 1].replace(old, new, 1)
    audit.file().write_bytes(b"".join(lines))


def spoil_a_checkpoint(audit):
    [path] = (audit.file().parent / "checkpoints").iterdir()
    path.write_bytes(path.read_bytes().replace(b'"created":"2', b'"created":"1'))


HARMS = {
    "a value": lambda audit: edit_line(audit, 2, b"success", b"failure"),
    "a signature": lambda audit: edit_line(audit, 4, b'"proofValue":"u', b'"proofValue":"uAAAA'),
    "a stored checkpoint": spoil_a_checkpoint,
}


@pytest.mark.parametrize("harm", HARMS)
@pytest.mark.parametrize("always_read", [0, 1 << 20])
def test_a_broken_chain_is_neither_shown_as_sound_nor_signed(app, audit, five, monkeypatch, harm, always_read):
    monkeypatch.setattr(soundness, "_ALWAYS_READ", always_read)
    audit("checkpoint")
    audit(f"record --type {TYPE}")
    whole = shutil.copytree(audit.home, app.path / "whole")
    HARMS[harm](audit)
    broken = audit.file().read_bytes()
    with pytest.raises(amq.AmqError, match="corrupt"):
        Emitter().record(TYPE)
    for line in ("list", "show 2", "export --out o", "checkpoint", "seal", "rotate", "close"):
        assert audit.code(line) == "chain_corrupt"
    verdict, status = audit("verify", status=1), audit("status", status=1)
    assert (status["state"], status["reason"], status["broken_at"]) == (
        "corrupt",
        verdict["reason"],
        verdict["broken_at"],
    )
    assert (audit("chains")["chains"][0]["state"], offers.check(layer.Queue())["status"]) == ("corrupt", "error")
    assert len(audit("list --as-is")["receipts"]) == audit("export --as-is --out o")["count"] == 6
    assert audit.file().read_bytes() == broken

    shutil.copytree(whole, audit.home, dirs_exist_ok=True)
    assert audit(f"record --type {TYPE}")["sequence"] == 7 and audit("verify")["valid"]


@pytest.mark.parametrize("always_read", [0, 1 << 20])
def test_signatures_are_checked_once_unless_the_note_of_that_is_damaged(audit, five, monkeypatch, always_read):
    monkeypatch.setattr(soundness, "_ALWAYS_READ", always_read)
    monkeypatch.setattr(soundness, "_NOTE_EVERY", 2)
    checked, step = [], verify.Walk.step
    monkeypatch.setattr(verify.Walk, "step", lambda walk, line: checked.append(line) or step(walk, line))
    for line in ("checkpoint", f"record --type {TYPE}", "rotate", f"record --type {TYPE}", "status", "list"):
        audit(line)
    assert checked == []
    note = audit.file().with_name("verified")
    note.write_bytes(note.read_bytes().replace(b'"length": 8', b'"length": 9'))
    assert (audit("status")["state"], len(checked), audit("verify")["length"]) == ("open", 8, 8)


def test_a_break_that_has_been_found_is_found_again_at_once(app, audit, five, monkeypatch):
    """`status` waits only a moment for a verdict, which is too short to check a long chain from its start."""
    edit_line(audit, 4, b"success", b"failure")
    assert audit("status", status=1)["broken_at"] == 4
    checked, step = [], verify.Walk.step
    monkeypatch.setattr(verify.Walk, "step", lambda walk, line: checked.append(line) or step(walk, line))
    for _ in range(2):
        assert audit("status", status=1)["broken_at"] == 4
    assert checked == [audit.file().read_bytes().splitlines(keepends=True)[3]] * 2
    assert [need["kind"] for need in app.json("status")["needs_you"]] == ["audit"]

    edit_line(audit, 2, b"success", b"failure")
    assert audit("status", status=1)["broken_at"] == 2


def types(directory):
    lines = Path(directory).read_bytes().splitlines()
    return [json.loads(line)["credentialSubject"]["action"]["type"].removeprefix("local.amq.") for line in lines]


def bury(app):
    bob = app.mailbox("bob")
    for message in bob.messages(timeout=0, lease=60):
        bob.nack(message.id, "no", dead=True)


def test_a_plain_seal_notices_any_edit(app, audit):
    audit("init")
    dead = app.send("pay 10")
    bury(app)
    old = app.put("2020-01-01T00-00-00.000Z_pid1_0000000a", body="pay 10")
    Ledger("ann").decide("pay 10")
    assert audit("seal")["by_type"]["local.amq.message.delivered"] == 2
    [letter] = (app.root / "agents/bob/dlq/new").iterdir()
    for path, kind in (
        (old, "message"),
        (letter, "message"),
        (app.root / "extensions/ledger/decisions/ann.jsonl", "decision"),
    ):
        path.write_bytes(path.read_bytes().replace(b"pay 10", b"pay 99"))
        assert (audit("seal")["by_type"], audit("seal")["sealed"]) == ({f"local.amq.{kind}.changed": 1}, 0)
    assert dead in audit.file().read_text()


@pytest.mark.parametrize(
    "line",
    [
        "audit close",
        "audit checkpoint",
        "audit export --out o",
        "audit init --new-chain",
        "dlq purge --me bob --yes",
        "cleanup --tmp-older-than 1ns --yes",
        "archive --older-than 0s --yes",
        "agent remove cy --yes",
        "session remove dev --yes",
    ],
)
def test_whatever_closes_hands_out_or_deletes_seals_first(app, audit, line):
    app.sessions("dev")
    audit("init")
    chain = audit.file()
    app.send(to="bob,cy", thread="t")
    bury(app)
    assert cli.run(["recv", "--me", "cy"]) == 0
    (app.root / "agents/bob/inbox/tmp/left").touch()
    assert cli.run(line.split()) == 0
    sealed = [kind for kind in types("o" if "export" in line else chain) if kind.startswith("message.")]
    assert sorted(sealed) == ["message.delivered"] * 2 + ["message.dlq", "message.drained", "message.sent"]


def test_what_cannot_be_sealed_is_not_deleted_or_closed_over(app, audit):
    audit("init")
    app.put("bad", b"junk")
    app.run("drain --me bob")
    [letter] = (app.root / "agents/bob/dlq/new").iterdir()
    letter.chmod(0)
    for line in ("dlq purge --me bob --yes", "audit close"):
        assert letter.name in app.run(line, preexec_fn=bound_by_modes, status=1).err
    assert letter.exists() and audit("status")["state"] == "open"


def test_a_removal_that_cannot_seal_closes_no_request(app, audit):
    audit("init")
    assert cli.run(["send", "--me", "ann", "--to", "bob", "--request", "--body", "x"]) == 0
    assert cli.run(["recv", "--me", "bob"]) == 0
    edit_line(audit, 1, b"success", b"failure")
    assert cli.run(["agent", "remove", "bob", "--yes"]) == 1
    assert app.files("ann") == []
