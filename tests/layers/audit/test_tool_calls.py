"""A hook only notes a tool call. Whatever next looks at the chain signs it, once."""

import json
import os
import shutil
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from test_audit import audit, signer  # noqa: F401

from amq import cli, layer
from amq.base import codec
from amq.layers.audit import chain, events, offers, pending, tool_calls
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


def note(app, number, host="claude", **more):
    event = {"session_id": "s", "tool_name": "Bash", "tool_use_id": str(number), "tool_input": {"n": number}} | more
    sender = layer.find_host(host)
    kind = sender.tool_kinds.get(event["tool_name"], "other")
    tool_calls.record(str(app.root), "", "bob", event, kind, sender.has_tool_failed(event), layer.Queue)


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
    assert not {"obsigna", "amq.layer.queue", "amq.library"} & {line.split()[-1] for line in loaded.splitlines()}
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


def hook(app, host, name, *flags, **fields):
    event = {"hook_event_name": name, "session_id": "s", "cwd": str(app.path)} | fields
    return app.run(f"hook {host} --me bob", *flags, input=json.dumps(event).encode())


@pytest.mark.parametrize(
    ("host", "name"),
    [
        ("claude", "Stop"),
        ("claude", "SessionEnd"),
        pytest.param("claude", "StopFailure", marks=pytest.mark.slow),
        pytest.param("claude", "UserPromptSubmit", marks=pytest.mark.slow),
        pytest.param("codex", "Interrupt", marks=pytest.mark.slow),
        pytest.param("gemini", "AfterAgent", marks=pytest.mark.slow),
        pytest.param("cursor", "stop", marks=pytest.mark.slow),
    ],
)
def test_a_call_is_signed_by_the_end_of_its_turn(app, store, host, name):
    note(app, 1)
    assert hook(app, host, name).err == ""
    assert (signed(store), pending.count(store)) == ([1], 0)


def test_the_end_of_a_turn_says_if_it_cannot_sign(app, store):
    assert cli.run(["audit", "close"]) == 0
    note(app, 1)
    app.send()
    done = hook(app, "claude", "Stop")
    assert "tool calls wait to be signed" in done.err and done.json["decision"] == "block"
    assert "tool calls wait" in offers.check(layer.Queue())["message"]


def test_a_call_that_the_signer_missed_is_signed_when_it_is_back(app, store, signer):  # noqa: F811
    process = signer()
    assert cli.run(["audit", "init", "--new-chain", "--socket", signer.socket, "--store", str(signer.store)]) == 0
    note(app, 1)
    process.kill()
    process.wait()
    note(app, 2)
    assert (signed(store), pending.count(store)) == ([1], 1)
    signer()
    tool_calls.sign_waiting(str(app.root))
    assert (signed(store), pending.count(store)) == ([1, 2], 0)


@pytest.mark.parametrize("key", [b'"frame"', b'"status"', b'"input"'])
def test_a_call_that_cannot_be_signed_is_reported_until_someone_has_looked(app, store, capfd, key):
    for number in (1, 2, 3):
        note(app, number)
    path = app.root / "extensions/audit/pending/new"
    lines = path.read_bytes().split(b"\n")
    lines[2] = lines[2].replace(key, key[:2] + b"x" + key[3:])
    path.write_bytes(b"\n".join(lines))
    for line, status in (("seal", 1), ("seal", 1), ("status", 0), ("list", 0)):
        assert cli.run(["audit", *line.split()]) == status
        assert "lacks 1 tool call" in capfd.readouterr().err
    assert signed(store) == [1, 3] and "lacks 1 tool call" in offers.check(layer.Queue())["message"]
    shutil.rmtree(path.parent / "torn")
    assert (cli.run(["audit", "seal"]), offers.check(layer.Queue())) == (0, None)
    assert cli.run(["audit", "verify"]) == 0 and "events_dropped" in capfd.readouterr().err


def gemini(text):
    content = f"<untrusted_context>\nOutput: {text}\nProcess Group PGID: 7\n</untrusted_context>"
    return {"host": "gemini", "tool_name": "run_shell_command", "tool_response": {"llmContent": content}}


def copilot(kind, code):
    return {
        "host": "copilot",
        "tool_result": {"result_type": kind, "text_result_for_llm": f"<shellId: 0 completed with exit code {code}>"},
    }


def test_a_failed_call_is_recorded_as_a_failure(app, store, capfd):
    failures = [
        {"hook_event_name": "PostToolUseFailure", "error": "no"},
        {"host": "gemini", "tool_name": "write_file", "tool_response": {"error": {"message": "no"}}},
        gemini("no\nExit Code: 2"),
        gemini("(empty)\nSignal: 9"),
        copilot("success", 10),
        copilot("failure", 0),
        {"host": "opencode", "exit_code": 2},
        {"tool_response": {"content": [], "isError": True}},
    ]
    successes = [
        gemini("a\nExit Code: 2\nwas in the log"),
        copilot("success", 0),
        {"host": "opencode", "exit_code": 0},
        {"hook_event_name": "PostToolUse", "tool_response": {"error": "a field of the result"}},
    ]
    for number, event in enumerate(failures + successes):
        note(app, number, **event)
    capfd.readouterr()
    assert cli.run(["audit", "list", "--session-id", "s", "--json"]) == 0
    receipts = json.loads(capfd.readouterr().out)["receipts"][::-1]
    statuses = [receipt["credentialSubject"]["outcome"]["status"] for receipt in receipts]
    assert statuses == ["failure"] * len(failures) + ["success"] * len(successes)
