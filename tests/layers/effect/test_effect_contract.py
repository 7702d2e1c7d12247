"""The pure contract. .ci/effect_mutants.py names these tests by number."""

import ast
import dataclasses
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from amq.layers.effect import contract as c

OTHER = c.digest_of(b"other")
DESCRIPTOR = c.Descriptor("notes", "docs/nötes 🙂.md", 200)
CONTEXT = c.DeclaredContext("amq", "1", c.digest_of(b"{}"), "ann", "s", "tool", "r")
SHARED = {"target_file_id", "canonical_relpath", "expected_pre_digest", "expected_post_digest", "content_size_bytes"}
SHARED |= {"declared_context_digest", "broker_connection_id", "client_request_id"}


def effect(data=b"new", post=None, connection="conn"):
    """As a proposal is checked: its bytes by the proposer, and its description by the broker."""
    post = post or c.digest_of(data)
    c.check_bytes(data, DESCRIPTOR.maximum_size_bytes, post)
    return c.describe(DESCRIPTOR, CONTEXT, "r", connection, c.digest_of(b"old"), post, len(data))


def request(**changes):
    return c.Request(**effect(**changes).shared(), task_id="t")


def binding(**changes):
    return c.RequestBinding("r", request(**changes).digest())


def five():
    return [DESCRIPTOR, CONTEXT, effect(), request(), c.link(effect(), request(), "d")]


def code(call, *args, **options):
    with pytest.raises(c.Invalid) as caught:
        call(*args, **options)
    return caught.value.code


def in_a_process(program, **env):
    setup = f"import sys; sys.path.insert(0, {str(Path(__file__).parent)!r}); from test_effect_contract import *\n"
    return subprocess.check_output([sys.executable, "-c", setup + program], env=os.environ | env, text=True)


def test_01_digests_depend_on_neither_the_run_nor_the_key_order():
    assert DESCRIPTOR.canonical() == (
        rb'{"canonical_relpath":"docs/n\u00f6tes \ud83d\ude42.md","encoding":"utf-8","maximum_size_bytes":200,'
        rb'"schema":"triagecore.mediated_file_descriptor.v1","target_file_id":"notes"}'
    )
    digests = [type(o).build(dict(reversed(o.as_dict().items()))).digest() for o in five()]
    assert in_a_process("print(*(o.digest() for o in five()))", PYTHONHASHSEED="7").split() == digests


def test_02_every_bound_field_changes_the_effect_digest():
    for field in SHARED:
        value = OTHER if field.endswith("digest") else 9 if field.endswith("bytes") else "other"
        assert dataclasses.replace(effect(), **{field: value}).digest() != effect().digest(), field


def test_03_context_and_connection_stay_apart_and_neither_is_an_identity():
    assert effect().projection().keys() == SHARED | {"effect_digest"}
    assert (effect().declared_context_digest, effect().broker_connection_id) == (CONTEXT.digest(), "conn")
    names = [name.lower() for thing in (c, *five()) for name in dir(thing)]
    assert not [name for name in names if any(word in name for word in ("authentic", "identity", "principal"))]


def test_04_other_bytes_are_rejected():
    assert code(effect, post=OTHER) == "post_digest_mismatch"


def test_05_invalid_utf8_is_rejected():
    for data in (b"\xff", b"\xed\xa0\x80", "text", bytearray(b"new")):
        assert code(effect, data, OTHER) == "content_not_utf8"


def test_06_too_much_content_is_rejected_first():
    assert effect(b"x" * 200).content_size_bytes == 200
    assert code(effect, b"\xff" * 201, OTHER) == "content_size_exceeded"
    assert code(c.describe, DESCRIPTOR, CONTEXT, "r", "conn", OTHER, OTHER, 201) == "content_size_exceeded"


def test_07_no_spelling_passes_for_another():
    forms = [f"{bom}{e}{end}".encode() for bom in ("", "\ufeff") for e in ("\xe9", "e\u0301") for end in ("\n", "\r\n")]
    assert len({effect(form).digest() for form in forms}) == len({c.digest_of(form) for form in forms}) == 8
    assert {code(effect, a, c.digest_of(b)) for a in forms for b in forms if a != b} == {"post_digest_mismatch"}


def test_08_the_size_counts_bytes():
    assert [effect(text.encode()).content_size_bytes for text in ("", "é🙂\r\n")] == [0, 8]


def test_09_a_path_is_not_a_file_id():
    for id in ("a/b", "a\\b", "..", "c:x", "~", " a", "", "a\n", "a" * 513, 1):
        assert code(c.Descriptor, id, "a", 1) == "invalid_target_file_id"


def test_10_the_classifier_has_three_answers():
    answers = [c.classify_request_replay(old, binding()) for old in (None, binding(), binding(data=b"x"))]
    assert answers == ["new_request", "idempotent_replay", "request_id_reuse_mismatch"]


def test_11_another_connection_is_a_reuse():
    assert c.classify_request_replay(binding(), binding(connection="next")) == "request_id_reuse_mismatch"


def test_12_comparing_two_request_ids_is_a_bug():
    with pytest.raises(c.ContractError):
        c.classify_request_replay(c.RequestBinding("x", OTHER), binding())


def test_13_objects_are_closed():
    for thing in five():
        good = thing.as_dict()
        bad = [[], good | {"extra": 1}, good | {"schema": "x"}, *(good | {key: None} for key in good)]
        bad += [{k: v for k, v in good.items() if k != key} for key in good]
        assert thing.build(good) == thing
        assert {code(thing.build, value) for value in bad} == {"invalid_schema"}


def test_14_the_schema_is_hashed():
    class Other(c.Effect):
        SCHEMA = "triagecore.mediated_file_effect.v2"

    assert Other(**effect().shared()).digest() != effect().digest()


def test_15_no_content_reaches_the_projection():
    made = effect(b'{"target_file_id": "MARKER", "effect_digest": "MARKER"}')
    assert "MARKER" not in f"{json.dumps(made.projection())} {made!r} {made.canonical()}"


def test_16_the_projection_is_private():
    c.check_privacy(effect().projection())
    for key in ("content", "raw_x", "system_prompt", "token", "conversation_history"):
        with pytest.raises(c.ContractError, match=key):
            c.check_privacy({"a": [{"b": {key: 1}}]})


def test_17_bad_input_yields_no_object():
    wrong = {
        "invalid_operation": {"operation": "delete"},
        "invalid_digest": {"expected_pre_digest": f"{OTHER}\n"},
        "invalid_content_size": {"content_size_bytes": True},
        "invalid_broker_binding": {"broker_connection_id": "a\x7f"},
        "invalid_client_request_id": {"client_request_id": "r "},
        "invalid_file_descriptor": {"canonical_relpath": "a\0"},
    }
    assert [code(dataclasses.replace, effect(), **change) for change in wrong.values()] == list(wrong)
    assert code(dataclasses.replace, CONTEXT, agent_id="") == "invalid_declared_context"
    assert code(dataclasses.replace, request(), task_id="") == "invalid_task_id"
    assert code(c.link, effect(), request(), "") == "invalid_decision_id"
    assert code(c.describe, DESCRIPTOR, CONTEXT, "x", "conn", OTHER, OTHER, 1) == "invalid_client_request_id"
    with pytest.raises(dataclasses.FrozenInstanceError):
        effect().target_file_id = "x"


def test_18_the_contract_does_no_io():
    nodes = list(ast.walk(ast.parse(Path(c.__file__).read_text())))
    imported = {
        n.module if isinstance(n, ast.ImportFrom) else n.names[0].name for n in nodes if "Import" in str(type(n))
    }
    assert imported == {"__future__", "hashlib", "json", "re", "collections.abc", "dataclasses", "typing"}
    watch = "seen = []; sys.addaudithook(lambda event, _: seen.append(event))\n"
    use = "[o.digest() for o in five()]; c.classify_request_replay(None, binding()); c.check_privacy({})\n"
    assert in_a_process(f"{watch}{use}open(os.devnull); print(*(e for e in seen if e != 'builtins.id'))") == "open\n"


def test_the_effect_is_complete():
    assert json.loads(effect().canonical()).keys() == SHARED | {"schema", "operation"}


def test_objects_that_do_not_belong_together_are_a_bug():
    linkage = c.link(effect(), request(), "d")
    assert c.capability_binding(effect(), request(), linkage) == (
        c.digest_of(b"new"),
        effect().digest(),
        linkage.digest(),
    )
    for other_request, other_linkage in (
        (request(data=b"x"), linkage),
        (request(), dataclasses.replace(linkage, task_id="x")),
    ):
        with pytest.raises(c.ContractError):
            c.capability_binding(effect(), other_request, other_linkage)
