import base64
import json
import os
import random
import shutil
import socket
import sys
import tempfile
import time
import uuid
from pathlib import Path

import obsigna
import pytest
from support import files_with
from test_faults import FAULTS, Case, Rig
from test_faults import test_an_error_at_any_step_loses_nothing as errors

from amq import cli, layer
from amq.layers.audit import Emitter, events, frames, keys, lifetime, receipts, seal, verify
from amq.layers.audit.emitter import Sender
from amq.layers.audit.store import Config, Store

TYPE = "com.example.step"


@pytest.fixture
def audit(app, capfd, monkeypatch):
    """Runs `amq audit` in this process, which has paid for the SDK's import already."""
    monkeypatch.chdir(app.path)

    def run(line, *words, status=0, text=False):
        capfd.readouterr()
        assert cli.run(["audit", *line.split(), *words, *["--json"] * (not text)]) == status, capfd.readouterr()
        out = capfd.readouterr().out
        return out if text else json.loads(out)

    run.code = lambda line, *words, status=1: run(line, *words, status=status)["error"]["code"]
    run.home = app.root / "extensions/audit"
    run.file = lambda: Path(Store(str(run.home)).chain()) / "receipts.jsonl"
    return run


@pytest.fixture
def five(audit):
    """The lines of a chain: init, record, rotate, record, record."""
    audit("init")
    for line in (f"record --type {TYPE}", "rotate", "record --type filesystem.file.read", f"record --type {TYPE}"):
        audit(line)
    return audit.file().read_bytes().splitlines(keepends=True)


def checked(audit, lines, flags="", key=None):
    Path("copy.jsonl").write_bytes(b"".join(lines))
    Path("key.pem").write_text(key or audit("pubkey", text=True))
    cli.run(f"audit verify --file copy.jsonl --public-key key.pem --json {flags}".split())
    return json.loads(audit.capture())


@pytest.fixture
def verdict(audit, capfd):
    audit.capture = lambda: capfd.readouterr().out
    return lambda *args, **options: tuple(map(checked(audit, *args, **options).get, ("reason", "broken_at")))


def test_the_sdk_accepts_the_chain_and_its_exports(audit, five):
    audit("close")
    pem = audit("pubkey", text=True)
    lines = audit.file().read_text().splitlines()
    for some in (lines[:2], lines):
        assert obsigna.verify_chain([obsigna.AgentReceipt.model_validate_json(line) for line in some], pem).valid
    assert obsigna.verify_raw(lines[1], pem) and all(obsigna.canonicalize(json.loads(line)) == line for line in lines)
    found = audit("verify --require-terminal --expect-length 6 --expect-head", obsigna.hash_raw_receipt(lines[-1]))
    assert (found["valid"], found["status"], found["key_source"]) == (True, "complete", "store")
    audit("export --out chain.db --format sqlite")
    store = obsigna.open_store("chain.db")
    assert obsigna.verify_stored_chain(store, found["chain_id"], pem).length == 6
    store.close()
    assert len(list((audit.home / "keys").iterdir())) == 1


def test_an_export_verifies_elsewhere_with_only_the_public_key(app, audit, five, home, verdict):
    (home / "far").mkdir()
    audit(f"export --out {home}/far/r.jsonl")
    audit(f"export --out {home}/far/r.jsonl", status=1)
    (home / "far/k.pem").write_text(audit("pubkey", text=True).replace("\n", "\r\n"), "utf-16")
    assert (home / "far/r.jsonl").read_bytes() == b"".join(five)
    said = app.run("audit verify --file r.jsonl --public-key k.pem", cwd=home / "far").out
    assert (
        said.startswith("Valid: 5") and "No checkpoint was supplied" in said and "not that an agent was honest" in said
    )
    assert verdict(five, key=keys.Private.create(str(home)).public.pem) == ("invalid_signature", 1)
    assert audit.code("verify --public-key .amqrc", status=2) == "invalid_public_key"


def test_every_kind_of_tampering_fails_at_its_line(audit, five, verdict, home):
    def edited(number, old, new):
        assert old in five[number - 1]
        return [line.replace(old, new, 1) if at == number else line for at, line in enumerate(five, 1)]

    a, b, c, d, e = five
    cases = [
        (five, (None, None)),
        ([b"\xef\xbb\xbf"] + [line.replace(b"\n", b"\r\n") for line in five], (None, None)),
        ([], ("empty_chain", None)),
        (edited(2, b'"success"', b'"failure"'), ("invalid_signature", 2)),
        (edited(4, b'"id":"urn', b'"extra":1,"id":"urn'), ("invalid_signature", 4)),
        (edited(4, b'"name":"amq"', b'"name":"amq","model":null'), ("malformed_receipt", 4)),
        (edited(1, b'"name":"amq"', b'"name":"amq","model":null'), ("malformed_receipt", 1)),
        (edited(2, b'"name":"amq"', b'"name":"x","name":"amq"'), ("malformed_receipt", 2)),
        (edited(2, b'"proofValue"', b'"note":"x","proofValue"'), ("malformed_receipt", 2)),
        (edited(2, b'"sequence":2', b'"sequence":2.0'), ("malformed_receipt", 2)),
        (edited(2, b'"name":"amq"', b'"name":NaN'), ("malformed_receipt", 2)),
        (edited(2, b'"0.5.0"', b'"0.6.0"'), ("unsupported_version", 2)),
        (edited(2, b'"id":"did:key:z', b'"id":"did:key:y'), ("issuer_mismatch", 2)),
        (edited(4, b'"chain_id":"chain_', b'"chain_id":"other_'), ("chain_id_mismatch", 4)),
        (edited(4, b'"previous_receipt_hash":"sha256:', b'"previous_receipt_hash":"sha257:'), ("hash_link_broken", 4)),
        ([a, c, d, e], ("sequence_gap", 2)),
        ([a, b, c, e, d], ("sequence_gap", 4)),
        ([a, b, b, c], ("sequence_gap", 3)),
        ([b, c], ("sequence_gap", 1)),
        ([a, b"\n", b], ("malformed_receipt", 2)),
        ([a, b"[" * 100_000 + b"\n"], ("malformed_receipt", 2)),
        ([a, b"x" * (3 << 20)], ("malformed_receipt", 2)),
    ]
    assert [verdict(lines) for lines, _ in cases] == [expected for _, expected in cases]
    flags = ("--expect-length 4", "--expect-head sha256:0", "--require-terminal")
    assert [verdict(five, flag)[0] for flag in flags] == ["length_mismatch", "head_mismatch", "not_terminal"]

    key = keys.Private.create(str(home))  # Whoever has the key can sign what the format forbids.
    event, link = events.own("init", "low", "c", "s"), {"chain_id": "c", "sequence": 1, "previous_receipt_hash": None}
    late = receipts.make(event, link | {"sequence": 7}, key.public.did, "p", key)
    stranger = receipts.make(event, link, "did:key:other", "p", key)
    event.subject["keyRotation"] = json.loads(c)["credentialSubject"]["keyRotation"]
    rotation = receipts.make(event, link, key.public.did, "p", key)
    reasons = [verdict([line], key=key.public.pem)[0] for line in (late, stranger, rotation)]
    assert reasons == ["sequence_gap", "issuer_mismatch", "invalid_rotation"]


def test_only_a_checkpoint_shows_a_cut_off_end(audit, five, verdict):
    audit("checkpoint --out witness.json")
    assert checked(audit, five[:3]).items() >= {"valid": True, "witnessed_through": 0}.items()
    assert verdict(five[:3], "--checkpoint witness.json") == ("truncated", None)
    assert checked(audit, five, "--checkpoint witness.json")["witnessed_through"] == 5
    Path("forged.json").write_text(Path("witness.json").read_text().replace('"sequence": 5', '"sequence": 4'))
    assert (
        verdict(five, "--checkpoint forged.json")[0] == verdict(five, "--checkpoint .amqrc")[0] == "invalid_checkpoint"
    )
    audit.file().write_bytes(b"".join(five[:4]))
    assert (audit("verify", status=1)["reason"], audit.code(f"record --type {TYPE}")) == ("truncated", "chain_corrupt")
    shutil.rmtree(audit.file().parent / "checkpoints")
    audit(f"record --type {TYPE}")
    assert audit("verify --checkpoint witness.json", status=1)["reason"] == "checkpoint_mismatch"


def test_a_torn_tail_is_set_aside_and_a_bad_last_line_stops_all_writing(audit, five):
    audit.file().write_bytes(b"".join(five)[:-40])
    assert audit("verify").items() >= {"length": 4, "warnings": ["torn_tail"]}.items()
    assert audit(f"record --type {TYPE}")["sequence"] == 5
    assert [path.read_bytes() for path in (audit.file().parent / "torn").iterdir()] == [five[4][:-40]]
    assert audit("verify")["warnings"] == []
    audit.file().write_bytes(bad := b"".join(five[:4]) + five[4].replace(b"success", b"failure"))
    assert (audit.code(f"record --type {TYPE}"), audit.file().read_bytes()) == ("chain_corrupt", bad)
    assert "left open" in audit("init --new-chain")["warnings"][0]


WRITER = f"""
import sys
from amq import layer
from amq.layers.audit import Emitter
emitter = Emitter(layer.Queue(sys.argv[1]), "ann")
for _ in range(int(sys.argv[2])):
    print(emitter.record("{TYPE}")["id"], flush=True)
"""


@pytest.mark.slow
def test_racing_and_killed_writers_leave_no_gap_and_lose_nothing_acknowledged(app, audit):
    app.sessions("a", "b")
    audit("init")
    writers = [app.popen([sys.executable, "-c", WRITER, app.root / "ab"[n % 2], "25"]) for n in range(8)]
    acknowledged = [id for writer in writers for id in app.finish(writer).out.split()]
    assert (audit("verify")["length"], len(audit("list --session a --limit 0")["receipts"])) == (201, 100)
    chance = random.Random(9)
    for writer in [app.popen([sys.executable, "-c", WRITER, app.root, "5000"]) for _ in range(4)]:
        acknowledged.append(writer.stdout.readline().decode().strip())
        time.sleep(chance.uniform(0, 0.05))
        writer.kill()
        acknowledged += writer.stdout.read().decode().split("\n")[:-1]
    audit(f"record --type {TYPE}")
    assert audit("verify")["valid"]
    assert {receipt["id"] for receipt in audit("list --limit 0")["receipts"]} >= set(acknowledged)


def test_session_ids_pass_unchanged_and_only_group(app, audit, monkeypatch):
    audit("init")
    odd = " Host séssion 🚀 "
    assert audit(f"record --type {TYPE} --session-id", odd)["session_id"] == odd
    generated = audit(f"record --type {TYPE} --session-id=")["session_id"]
    assert uuid.UUID(generated).version == 4 and Emitter().session_id == generated
    assert app.json(f"audit record --type {TYPE}")["session_id"] != generated
    for variable in ("CLAUDE_CODE_SESSION_ID", "AMQ_AUDIT_SESSION_ID"):
        monkeypatch.setenv(variable, variable.lower())
        assert audit(f"record --type {TYPE}")["session_id"] == variable.lower()
    audit(f"record --type {TYPE} --me bob --session-id", odd)
    index = audit.file().parent / "index.sqlite"
    for harm in (index.exists, index.unlink, lambda: index.write_bytes(b"junk" * 999)):
        harm()
        assert [r["credentialSubject"]["chain"]["sequence"] for r in audit("list --session-id", odd)["receipts"]] == [
            7,
            2,
        ]
    assert audit("verify --session-id", odd).items() >= {"length": 7, "matched": 2}.items()
    assert audit("export --out part --session-id", odd).items() >= {"count": 2, "excerpt": True}.items()
    assert [
        len(audit(f"list {f}")["receipts"]) for f in ("--agent bob", "--since 1h --limit 3", "--since 2999-01-01")
    ] == [1, 3, 0]
    assert (audit("show 7")["receipt"]["issuer"]["runtime"]["agent_id"], audit.code("show 8", status=3)) == (
        "bob",
        "receipt_not_found",
    )
    assert uuid.UUID(audit("session-id", text=True).strip()).version == 4


def test_a_record_keeps_digests_and_obeys_the_taxonomy(audit):
    assert audit.code(f"record --type {TYPE}", status=3) == "audit_not_initialized"
    assert [audit("init")["created"] for _ in range(2)] == [True, False]
    Path("in.json").write_text('{"b": "MARKER", "a": 1e3, "n": 9007199254740993}', "utf-16")
    for _ in range(2):
        audit("record --type filesystem.file.delete --input in.json --decision denied --idempotency-key k")
    subject = audit("show 2")["receipt"]["credentialSubject"]
    assert subject["action"]["parameters_hash"] == keys.digest(b'{"a":1000,"b":"MARKER","n":9007199254740992}')
    assert (subject["action"]["risk_level"], subject["outcome"]) == ("high", {"status": "failure"})
    assert audit("verify").items() >= {"valid": True, "warnings": ["repeated_idempotency_key"]}.items()
    wrong = ["", "--type local.amq.message.sent", "--type deploy", "--type filesystem.file.delete --risk low"]
    wrong += [f"--type {TYPE} {flags}" for flags in ("--status odd", f"--error {'é' * 513}", "--output /dev/null")]
    assert {audit.code(f"record {flags}", status=2) for flags in wrong} == {"invalid_event"}
    [key] = (audit.home / "keys").iterdir()
    key.chmod(0o640)
    assert audit.code(f"record --type {TYPE}") == "key_permissions"
    key.unlink()
    assert (audit.code(f"record --type {TYPE}"), audit("init")["created"]) == ("key_unavailable", False)
    assert b"MARKER" not in audit.file().read_bytes() and audit("verify")["length"] == 3


def test_risks_and_unknown_tools_follow_the_specification(app, audit):
    def action(flags):
        audit(f"record {flags}")
        return json.loads(audit.file().read_bytes().splitlines()[-1])["credentialSubject"]["action"]

    audit("init")
    expected = {
        "financial.payment.initiate": "critical",
        "communication.email.send": "high",
        "data.database.query": "low",
        "document.file.modify": "medium",
    }
    assert {flags: action(f"--type {flags}")["risk_level"] for flags in expected} == expected
    for lowered in ("system.pty.open --risk low", "financial.payment.initiate --risk medium"):
        assert audit.code(f"record --type {lowered}", status=2) == "invalid_event"
    assert action("--type unknown --resource WebFetch")["target"] == {"system": "WebFetch", "resource": "WebFetch"}


@pytest.mark.parametrize("end", [{"terminal": True, "status": "unknown"}, {"status": "complete"}, {"terminal": False}])
def test_an_end_that_the_format_forbids_is_rejected_even_if_it_is_signed(audit, verdict, home, end):
    key, link = keys.Private.create(str(home)), {"chain_id": "c", "sequence": 1, "previous_receipt_hash": None}
    data = json.loads(receipts.make(events.own("init", "low", "c", "s"), link, key.public.did, "p", key))
    data["credentialSubject"]["chain"] |= end
    signature = key.sign(events.canonical({name: value for name, value in data.items() if name != "proof"}))
    data["proof"]["proofValue"] = "u" + base64.urlsafe_b64encode(signature).decode().rstrip("=")
    assert verdict([events.canonical(data) + b"\n"], key=key.public.pem) == ("malformed_receipt", 1)


def test_each_event_is_sealed_once_and_no_content_with_it(app, audit, monkeypatch):
    app.sessions("dev")
    audit("init")
    first = app.send("MARKER", subject="MARKER", to="bob,cy", thread="t")
    app.mailbox("ann", "dev").send("bob", "MARKER")
    app.put("bad", b"MARKER")
    app.run("drain --me bob")
    app.run("decide MARKER --me ann")
    before = {path: data for path, data in app.snapshot().items() if "/extensions/audit" not in path}
    assert audit("status")["unsealed"] == 8
    racers = [app.start("audit seal --json") for _ in range(2)]
    assert sum(app.finish(racer).json["sealed"] for racer in racers) == 8
    (audit.home / "seen").unlink()
    assert (audit("seal")["sealed"], audit("status")["unsealed"]) == (0, 0)
    sealed = [r["credentialSubject"]["action"] for r in audit("list")["receipts"][-2::-1]]
    assert sorted(action["type"].split(".", 2)[2] for action in sealed) == [
        "decision.recorded", *["message.delivered"] * 3, "message.dlq", "message.drained", *["message.sent"] * 2,
    ]  # fmt: skip
    assert [action["timestamp"] for action in sealed] == sorted(action["timestamp"] for action in sealed)
    assert keys.digest(f'["sent","","ann","{first}"]'.encode()) in [action["idempotency_key"] for action in sealed]
    assert {path: data for path, data in app.snapshot().items() if "/extensions/audit" not in path} == before
    assert files_with("MARKER", audit.home) == []
    assert app.json("doctor")["extension_manifests"][0]["unowned"] == []

    audit("seal --recheck")
    with monkeypatch.context() as patch:  # What is old is not read again.
        patch.setattr(layer, "header_of", None)
        assert audit("seal")["warnings"] == []
    copy = app.box("cy") / f"{first}.md"
    for content in (copy.read_bytes().replace(b"MARKER", b"FORGED"), b"junk"):
        copy.write_bytes(content)  # In place, so every hard link of it changes.
        assert (audit("seal")["by_type"], audit("seal")["sealed"]) == ({"local.amq.message.changed": 3}, 0)


def test_receipts_are_listed_by_an_agents_address(app, audit):
    app.sessions("qa")
    audit("init")
    for me, session in (("ann", ""), ("ann", "qa"), ("bob", "qa")):
        Emitter(layer.Queue(app.root / session), me).record(TYPE, resource=f"{me} {session}")
    for agent, expected in (("ann", ["ann qa", "ann "]), ("ann@qa", ["ann qa"]), ("ann@/", ["ann "])):
        listed = audit(f"list --agent {agent}")["receipts"]
        assert [receipt["credentialSubject"]["action"]["target"]["resource"] for receipt in listed] == expected
    assert "different sessions" in audit("list --agent ann@qa --session dev", status=2)["error"]["message"]


def test_follow_seals_until_it_is_stopped(app, audit):
    audit("init")
    follower = app.start("audit follow --interval 20ms --json")
    app.send()
    assert json.loads(follower.stdout.readline())["sealed"] > 0
    follower.terminate()
    assert app.finish(follower).err == ""


def test_archive_seals_first_or_takes_nothing(app, audit):
    audit("init")
    app.send()
    app.run("recv --me bob")
    [key] = (audit.home / "keys").iterdir()
    key.chmod(0o644)
    assert "no mail was archived" in app.run("archive --older-than 0 --yes", status=1).err
    key.chmod(0o600)
    assert (app.json("archive --older-than 0 --yes")["messages"], audit("verify")["length"]) == (1, 4)


def test_an_old_chain_stays_apart(audit, five, verdict, home):
    old, old_key, old_id = audit.file(), audit("pubkey", text=True), audit("status")["head"]["chain_id"]
    assert audit(f"init --new-chain --key-dir {home}/keys")["chain_id"] != old_id
    assert (audit("verify")["length"], audit(f"verify --chain {old_id} --require-terminal")["length"]) == (1, 6)
    assert [(row["state"], row["current"]) for row in audit("chains")["chains"]] == [("closed", False), ("open", True)]
    assert verdict([old.read_bytes(), audit.file().read_bytes()], key=old_key) == ("chain_id_mismatch", 7)
    assert verdict([old.read_bytes(), five[1]], key=old_key) == ("receipt_after_terminal", 7)
    audit("close")
    assert {audit.code(line) for line in (f"record --type {TYPE}", "seal", "rotate", "close")} == {"chain_closed"}
    assert (audit.code("verify --chain ../x", status=3), len(os.listdir(home / "keys"))) == ("chain_not_found", 1)


@pytest.fixture
def signer(app, audit):
    with tempfile.TemporaryDirectory(dir="/tmp") as short:  # A socket's path has about 100 bytes.

        def start(*flags):
            process = app.start(f"audit signer --socket {short}/s --store {short}/store", *flags)
            assert process.stdout.readline().startswith(b"Signing")
            return process

        start.socket, start.store = f"{short}/s", Path(short) / "store"
        yield start


def test_the_signer_alone_signs_and_nothing_falls_back(app, audit, signer):
    audit("init")
    switch = f"init --socket {signer.socket} --store {signer.store}"
    process = signer()
    assert audit.code(switch) == "chain_exists"
    assert [audit(line)["created"] for line in (f"{switch} --new-chain", switch)] == [True, False]
    emitter, hasty = Emitter(me="ann"), Emitter(block=False)
    first = emitter.record(TYPE, input={"a": 1})
    receipt = audit("show 2")["receipt"]
    assert receipt["credentialSubject"]["action"]["peer_credential"]["pid"] == os.getpid()
    assert receipt["issuer"]["runtime"]["amq"]["signer"] == "socket"
    modes = {path.name: path.stat().st_mode & 0o777 for path in (Path(signer.socket), *signer.store.rglob("*"))}
    assert (modes["s"], modes["receipts.jsonl"], modes["genesis.pub.pem"]) == (0o660, 0o640, 0o644)
    assert [audit.code(line) for line in ("rotate", f"close --store {signer.store}")] == [
        "signer_refused",
        "signer_running",
    ]
    assert "running" in app.run(f"audit signer --socket {signer.socket}2 --store {signer.store}", status=1).err

    good = {"v": 1, "ts_emit": frames.stamp(), "session_id": "s", "channel": "sdk", "type": TYPE}
    bad = [
        frames.encode(good | change) for change in ({"sequence": 9}, {"peer_credential": {}}, {"v": 2}, {"op": "close"})
    ]
    for data in (*bad, b"\0\0\0\x03{{{", b"\0\0\0\x02[]", b"\x7f\0\0\0"):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(signer.socket)
            connection.sendall(data)
            assert frames.receive(connection)["error"]["code"] in ("invalid_event", "signer_refused")
    assert audit("checkpoint")["sequence"] == 2

    process.kill()
    assert "adds no protection" in app.finish(process, -9).err
    app.json("send --me ann --to bob --body x")
    assert {audit.code(line) for line in (f"record --type {TYPE}", "seal")} == {"signer_unavailable"}
    assert (hasty.record(TYPE), hasty.record(TYPE), audit("verify")["length"]) == (None, None, 2)
    audit(f"rotate --store {signer.store}")
    process = signer()
    assert emitter.record(TYPE).items() >= {"session_id": first["session_id"], "sequence": 4}.items()
    hasty._block = True  # So that a slow disk cannot drop this one too.
    hasty.record(TYPE)
    assert audit("show 5")["receipt"]["credentialSubject"]["action"]["emitter_metadata"] == {"drop_count": 2}
    assert (audit("seal")["sealed"], audit(f"verify --store {signer.store}")["length"]) == (2, 8)
    process.terminate()
    app.finish(process)
    signer("--allow-uid", str(os.geteuid() + 1))
    assert audit.code(f"record --type {TYPE}") == "signer_refused"


def test_switching_to_a_signer_does_not_claim_to_start_its_chain(audit, signer):
    switch = f"init --socket {signer.socket} --store {signer.store}"
    assert audit(switch, text=True) == "Now auditing in the signer\n"
    signer()
    [chain_id] = os.listdir(signer.store / "chains")
    assert audit(f"{switch} --new-chain", text=True).startswith(f"Now auditing in {chain_id}\n")
    assert audit(switch, text=True).startswith(f"Already auditing in {chain_id}\n")
    assert audit("init --new-chain", text=True).startswith("Started chain_")


def test_a_missing_extra_is_named(app, home):
    (home / "obsigna.py").write_text("raise ModuleNotFoundError(name='obsigna')")
    failure = app.run("audit init --json", env={"PYTHONPATH": str(home)}, status=1).json["error"]
    assert (failure["code"], "uv tool install" in failure["message"]) == ("audit_dependency_missing", True)


class Record(Case):
    line = f"audit record --type {TYPE} --resource mine"

    def prepare(self):
        lifetime.init(layer.Queue(self.app.root), Config("local"), "s")

    def check(self, said, shown):
        sender = Sender(layer.Queue(self.app.root))
        seal.seal(sender), sender.record(TYPE)
        directory = sender.store.chain()
        lines = Path(directory, "receipts.jsonl").read_bytes().splitlines(keepends=True)
        assert verify.verify(lines, keys.genesis(directory)).items() >= {"valid": True, "warnings": []}.items()
        self.count(len(lines) - 2, said)

    def count(self, added, said):
        assert added in [1] + [0] * (not said.startswith(("Recorded", "Rotated"))), "lost receipt"


class Rotate(Record):
    line = "audit rotate"


class Seal(Record):
    line = "audit seal"

    def prepare(self):
        super().prepare()
        self.app.send()

    def count(self, added, said):
        assert added == 3  # Sent, delivered, and drained during the recovery.


@pytest.mark.parametrize("case", [Record, Rotate, pytest.param(Seal, marks=pytest.mark.release)])
@pytest.mark.parametrize(("error", "stays_broken"), FAULTS)
@pytest.mark.slow
def test_under_faults(app, monkeypatch, record_property, case, error, stays_broken):
    rig = Rig(case, app, monkeypatch)
    errors(rig, error, stays_broken, record_property)
    assert rig.survive_power_cuts() >= 2
