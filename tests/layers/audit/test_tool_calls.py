"""A hook only notes a tool call. Whatever next looks at the chain signs it, once."""

import json
import os
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from amq import cli, codec, layer
from amq.layers.audit import chain, events, pending, tool_calls
from amq.layers.audit.store import Store

VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("aB1é\U0001f600\uffff", max_size=2), inner),
    max_leaves=8,
)


@pytest.fixture
def store(app, monkeypatch):
    monkeypatch.chdir(app.path)
    assert cli.run(["audit", "init"]) == 0
    return Store.of(layer.Queue())


def note(app, number, **more):
    event = {"session_id": "s", "tool_name": "Bash", "tool_use_id": str(number), "tool_input": {"n": number}} | more
    tool_calls.record(str(app.root), "", "bob", event, layer.Queue)


def signed(store):
    """The numbers of the calls in all chains."""
    lines = [
        line
        for path in store.chains().values()
        for line in layer.read_file(f"{path}/receipts.jsonl", 1 << 30).splitlines()
    ]
    actions = [json.loads(line)["credentialSubject"]["action"] for line in lines]
    return [int(action["idempotency_key"]) for action in actions if action["type"] == "system.command.execute"]


@given(VALUES)
def test_the_quick_digest_is_the_sdks(value):
    value = codec.scan_once(json.dumps(value), 0)[0]
    assert tool_calls.digest_of(value) == events.digest_of(value)


def test_the_hook_loads_no_signing_code_and_its_receipt_is_that_of_record(app, store):
    event = {"hook_event_name": "PostToolUse", "session_id": "s", "tool_name": "Bash", "tool_input": {"a": [1.5, "é"]}}
    argv = [sys.executable, "-X", "importtime", "-m", "amq", "hook", "claude", "--me", "bob", "--audit"]
    loaded = app.finish(app.popen(argv, stdin=-1), input=json.dumps(event | {"tool_response": "\ud800"}).encode()).err
    assert "obsigna" in loaded  # For half a character, which has no canonical form.
    loaded = app.finish(app.popen(argv, stdin=-1), input=json.dumps(event).encode()).err
    assert not {"obsigna", "amq.layer"} & {line.split()[-1] for line in loaded.splitlines()}
    assert app.json("audit status")["unsealed"] == 2
    (app.path / "input").write_text(json.dumps(event["tool_input"]))
    app.json("audit record --me bob --type system.command.execute --resource Bash --input input --session-id s")
    noted, odd, recorded = (found["credentialSubject"] for found in app.json("audit list --session-id s")["receipts"])
    assert (
        noted["action"]["parameters_hash"] == recorded["action"]["parameters_hash"] and odd["outcome"]["response_hash"]
    )
    assert noted["action"]["timestamp"] < recorded["action"]["timestamp"] and app.json("audit verify")["valid"]


@pytest.mark.parametrize(
    "line", ["seal", "list", "show 1", "export --out o", "checkpoint", "rotate", "close", "init --new-chain"]
)
def test_what_uses_the_chain_signs_first(app, store, line):
    note(app, 1), note(app, 2)
    assert cli.run(["audit", *line.split()]) == 0
    assert (signed(store), pending.count(store)) == ([1, 2], 0)


@pytest.mark.parametrize("batches", [0, 1, 3])
def test_a_crash_while_signing_loses_and_doubles_nothing(app, store, monkeypatch, batches):
    append, left = chain.Writer.append, iter(range(batches))

    def crash(*_):
        raise KeyboardInterrupt

    for number in (1, 1, 2):
        note(app, number)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(pending, "_BATCH", 1)
        patch.setattr(layer, "remove_file", crash)
        patch.setattr(chain.Writer, "append", lambda *given: (crash if next(left, None) is None else append)(*given))
        pending.sign(store)
    with open(f"{store.directory}/pending/new", "a") as file:
        file.write('\n{"frame": {"v": 1, "ts')
    note(app, 3)
    assert pending.sign(store) == 4 - batches
    assert (signed(store), pending.count(store)) == ([1, 1, 2, 3], 0)
    assert len(os.listdir(f"{store.directory}/pending/torn")) == 1 and cli.run(["audit", "verify"]) == 0


def test_calls_wait_out_a_closed_chain(app, store, capfd):
    assert cli.run(["audit", "close"]) == 0
    note(app, 1)
    assert cli.run(["audit", "list"]) == 0 and "tool calls wait to be signed" in capfd.readouterr().err
    assert (cli.run(["audit", "init", "--new-chain"]), cli.run(["audit", "seal"]), signed(store)) == (0, 0, [1])


def test_old_mail_is_not_looked_at_again_unless_that_is_asked_for(app, store, monkeypatch, capfd):
    path, looked_at, lstat = app.put("2020-01-01T00-00-00.000Z_pid1_0000000a", body="old"), [], os.lstat
    assert cli.run(["audit", "seal"]) == 0
    path.write_bytes(path.read_bytes().replace(b"old", b"new"))
    monkeypatch.setattr(os, "lstat", lambda name, **options: looked_at.append(name) or lstat(name, **options))
    for flags, changed in (([], 0), (["--recheck"], 1)):
        capfd.readouterr()
        assert cli.run(["audit", "seal", "--json", *flags]) == 0
        assert (json.loads(capfd.readouterr().out)["sealed"], looked_at.count(str(path))) == (changed, changed)
