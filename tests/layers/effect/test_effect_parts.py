"""The reservation store and the executor, each by itself."""

import dataclasses
import errno
import itertools
import os
import sqlite3
import struct
import types
from contextlib import closing

import pytest
from test_effect_contract import DESCRIPTOR, effect, request

import amq
from amq.layers.effect import contract, diffs, executor, reservations
from amq.layers.effect.database import Database

BINDING = contract.capability_binding(effect(), request(), contract.link(effect(), request(), "d"))


@pytest.fixture
def db(tmp_path):
    with closing(Database(f"{tmp_path}/state?.sqlite", create=True)) as opened:
        yield opened


def code(call, *args):
    with pytest.raises(amq.AmqError) as caught:
        call(*args)
    return caught.value.code


def test_a_reservation_moves_only_in_order_and_for_its_owner(db):
    r, mine, second = reservations, request(), dataclasses.replace(request(), client_request_id="second")
    assert code(r.deny, db, mine, "x") == "reservation_not_found"
    token, _ = r.reserve(db, mine)
    assert token not in str(db.rows("SELECT * FROM reservations"))
    assert code(r.reserve, db, mine) == "reservation_unbound"
    assert code(r.reserve, db, request(connection="next")) == "request_id_reuse_mismatch"
    assert code(r.begin_issuing, db, mine, "x") == "reservation_attempt_mismatch"
    assert code(r.bind, db, mine, token, "cap") == "reservation_issuance_not_begun"
    r.begin_issuing(db, mine, token)
    assert code(r.deny, db, mine, token) == code(r.reserve, db, mine) == "reservation_already_issuing"
    capability = r.issue(db, BINDING, "d", "cy", 600)
    assert code(r.claim, db, mine, capability, BINDING) == "reservation_binding_mismatch"
    r.bind(db, mine, token, capability)
    assert r.reserve(db, mine) == ("", capability)
    assert code(r.bind, db, mine, token, "cap") == "reservation_already_bound"
    r.begin_issuing(db, second, token := r.reserve(db, second)[0])
    assert code(r.bind, db, second, token, capability) == "capability_already_reserved"
    assert code(r.claim, db, mine, "x", BINDING) == "capability_not_found"
    assert [code(r.claim, db, mine, capability, BINDING._replace(**{field: "x"})) for field in BINDING._fields] == [
        "artifact_digest_mismatch",
        "scope_digest_mismatch",
        "capability_binding_mismatch",
    ]
    r.claim(db, mine, capability, BINDING)
    assert code(r.claim, db, mine, capability, BINDING) == "capability_already_claimed"


def test_the_schema_alone_refuses_illegal_changes(db):
    reservations.reserve(db, request())
    reservations.issue(db, BINDING, "d", "cy", 600)
    with closing(sqlite3.connect(db._path, isolation_level=None)) as direct:
        for sql in (
            "DELETE FROM reservations",
            "DELETE FROM capabilities",
            "REPLACE INTO reservations SELECT * FROM reservations",
            "REPLACE INTO capabilities SELECT * FROM capabilities",
            "INSERT INTO reservations VALUES ('x', 'x', 'x', 'x', 'authorized', 'cap', 'x', 1, 1, 1, NULL)",
            "UPDATE reservations SET state = 'issuing'",
            "UPDATE reservations SET state = 'issuing', issuing_at = 1, request_digest = 'x'",
            "UPDATE reservations SET state = 'authorized', issuing_at = 1, bound_at = 1, capability_id = 'x'",
            "UPDATE capabilities SET state = 'claimed', claimed_at = 1",
            "UPDATE capabilities SET expires_at = 1e12",
        ):
            with pytest.raises(sqlite3.IntegrityError):
                direct.execute(sql)
        direct.execute("DROP TRIGGER reservation_stays")
    assert code(Database, db._path) == code(Database, f"{db._path}.missing") == "reservation_store_unavailable"


@pytest.fixture
def file(tmp_path):
    (path := tmp_path / DESCRIPTOR.canonical_relpath).parent.mkdir()
    path.write_bytes(b"old")
    path.chmod(0o640)
    return path


def replace(file, data=b"new", maximum=200, **changes):
    targets = {"notes": dataclasses.replace(DESCRIPTOR, maximum_size_bytes=maximum)}
    return executor.replace(
        executor.Registry(str(file.parents[1]), targets), dataclasses.replace(effect(), **changes), data
    ).to_json()


def test_the_executor_checks_everything_again(file):
    results = {
        "target_id_unknown": replace(file, target_file_id="x"),
        "effect_registry_mismatch": replace(file, canonical_relpath="x"),
        "invalid_executor_input": replace(file, bytearray(b"new")),
        "proposed_size_exceeded": replace(file, maximum=2),
        "proposed_content_mismatch": replace(file, b"x"),
        "proposed_size_mismatch": replace(file, content_size_bytes=1),
        "pre_size_exceeded": replace(
            file, b"x", 2, content_size_bytes=1, expected_post_digest=contract.digest_of(b"x")
        ),
    }
    assert [(r["outcome"], r["reason_code"]) for r in results.values()] == [("not_attempted", c) for c in results]
    file.chmod(0o4640)
    assert replace(file)["reason_code"] == "metadata_precondition_failed"
    file.chmod(0o640)
    os.link(file, second := file.with_name("second"))
    assert replace(file)["reason_code"] == "metadata_precondition_failed"
    file.unlink()
    assert (replace(file)["reason_code"], list(file.parent.iterdir())) == ("target_missing", [second])


@pytest.mark.parametrize("own_acl", [False, True])
def test_the_acl_is_the_targets_and_not_the_directorys(file, own_acl):
    def acl(user):
        entries = [(1, 6, -1), (2, 4, user), (4, 4, -1), (16, 4, -1), (32, 0, -1)]
        return struct.pack("<I", 2) + b"".join(struct.pack("<HHi", *entry) for entry in entries)

    if not hasattr(os, "setxattr"):
        pytest.skip("POSIX ACLs are Linux's")
    os.setxattr(file.parent, "system.posix_acl_default", acl(1234))
    if own_acl:
        os.setxattr(file, "system.posix_acl_access", acl(4321))
    assert replace(file)["outcome"] == "replacement_verified"
    assert [os.getxattr(file, name) for name in os.listxattr(file) if "acl" in name] == [acl(4321)] * own_acl


def spy(monkeypatch, before):
    def wrap(name):
        return lambda *args, **options: (before(name), getattr(os, name)(*args, **options))[1]

    names = ("open", "stat", "fstat", "read", "write", "fsync", "fchmod", "link", "rename", "unlink")
    monkeypatch.setattr(executor, "os", types.SimpleNamespace(**vars(os) | {name: wrap(name) for name in names}))


@pytest.mark.parametrize("error", [errno.ENOSPC, errno.EIO])
def test_after_an_error_at_any_step_the_outcome_is_true(file, monkeypatch, error):
    calls, codes = [], set()

    def fail(name):
        calls.append(name)
        if len(calls) == step:
            raise OSError(error, "secret text")

    spy(monkeypatch, fail)
    for step in itertools.count(1):
        for path in file.parent.iterdir():
            path.unlink()
        file.write_bytes(b"old")
        calls.clear()
        codes.add((result := replace(file))["reason_code"])
        left = {path.suffix: path.read_bytes() for path in file.parent.iterdir() if path != file}
        allowed = {"replacement_verified": [b"new"], "replacement_may_have_occurred": [b"old", b"new"]}
        assert file.read_bytes() in allowed.get(result["outcome"], [b"old"]) and "secret" not in str(result)
        assert left.get(".bak") == (b"old" if result["backup_retained"] else None) and calls.count("rename") <= 1
        assert result["backup_retained"] if "may" in result["outcome"] else not left or result["reason_code"] == "ok"
        if len(calls) < step:
            break
    # A power cut leaves the old or the new file only if the data is synced before the rename, and the name after it.
    changes = [name for name in calls if name in ("write", "fsync", "rename", "unlink")]
    assert changes == ["write", "fsync", "fsync", "rename", "fsync", "unlink"]
    assert {"temp_write_failed", "temp_file_failure", "replacement_outcome_unknown", "post_verification_failed"} < codes
    assert ("replacement_refused" in codes) == (error != errno.EIO)


@pytest.mark.parametrize(
    ("moment", "meddle", "reason"),
    [
        (1, lambda file: file.write_bytes(b"theirs"), "target_observation_unstable"),
        (3, lambda file: file.write_bytes(b"theirs"), "post_digest_mismatch"),
        (3, lambda file: file.chmod(0o600), "metadata_preservation_failed"),
        (3, lambda file: file.unlink(), "post_containment_lost"),
    ],
)
def test_another_writer_is_noticed_and_never_undone(file, monkeypatch, moment, meddle, reason):
    syncs, theirs = itertools.count(1), []

    def before(name):
        if name == "fsync" and next(syncs) == moment:
            meddle(file)
            theirs.append(file.exists() and file.read_bytes())

    spy(monkeypatch, before)
    assert replace(file)["reason_code"] == reason
    assert theirs == [file.exists() and file.read_bytes()]


def test_a_diff_hides_nothing():
    assert diffs.unified(b"a\nb\n", "a\r\nb\u202e\x1b[2K\xa0".encode()) == [
        *("@@ -1,2 +1,2 @@", "-a", "-b", "+a<U+000D>", "+b<U+202E><U+001B>[2K<U+00A0>"),
        "\\ No newline at end of file",
    ]
    long = b"same\n" * 50_000
    assert diffs.unified(long, long + b"x\n") == ["@@ -49998,3 +49998,4 @@", *[" same"] * 3, "+x"]
    assert len(diffs.unified(b"a\n" + long + b"a\n", b"b\n" + long + b"b\n")) == 100_005
