"""An answer that depends on what cannot be read is not given."""

import json

import pytest

import amq
from amq import cli, layer, layers
from amq.layers.ledger import Ledger, offers
from amq.mail.caller import Caller
from amq.queue.context import Context
from amq.search.tree_view import TreeView
from amq.web.pages import Form, Pages


@pytest.fixture
def run(app, monkeypatch, capfd):
    monkeypatch.chdir(app.path)

    def run(line, status=0):
        capfd.readouterr()
        assert cli.run(line.split()) == status, capfd.readouterr()
        return capfd.readouterr()

    return run


def page():
    return Pages(TreeView(Caller(Context(print)).root())).record(Form()).body.decode()


def findings():
    return [finding for finding in layers.call("check", Caller(Context(print)).root()) if finding]


@pytest.fixture
def reversal(app, run):
    """The file in which bob has reversed ann's decision."""
    old = Ledger("ann").decide("Use-floats", about="api")
    Ledger("bob").decide("Use-decimals", supersedes=old["id"])
    return app.root / "extensions/ledger/decisions/bob.jsonl"


HARMS = {
    "garbled": lambda line: b"x" + line,
    "cut in half": lambda line: line[: len(line) // 2],
    "without its newline": lambda line: line[:-1],
    "of a later version": lambda line: line.replace(b'"v":1', b'"v":2'),
}


@pytest.mark.parametrize("harm", HARMS)
def test_a_reversed_decision_is_never_shown_as_in_force(app, run, reversal, harm):
    reversal.write_bytes(HARMS[harm](reversal.read_bytes()))
    [old] = Ledger("cy").decisions(skip_damaged=True)
    for line in (
        "decisions",
        "decisions --markdown",
        f"decisions --id {old['id']}",
        f"decide s --me cy --supersedes {old['id']}",
    ):
        out, err = run(line, status=1)
        assert out == "" and "decisions/bob.jsonl" in err and "--skip-damaged" in err
    with pytest.raises(amq.AmqError) as refusal:
        Ledger("cy").decisions()
    assert refusal.value.code == "decisions_unreadable"
    notes = offers.before_edit(layer.Queue(), "cy", [f"{app.path}/api/a"])
    for shown in (run("brief --me cy").out, json.dumps(notes), page(), json.dumps(findings())):
        assert "decisions/bob.jsonl" in shown and "Use-floats" not in shown and "Nothing is settled" not in shown
    assert "may have been reversed" in run("decisions --markdown --skip-damaged").out
    run("decide unrelated --me cy")

    reversal.write_bytes(reversal.read_bytes().rstrip(b"\n") + b"!\n")
    assert "Use-floats" in run("decisions").out and findings() == []


def test_a_writer_can_repeat_a_reversal_that_was_cut_short(run, reversal):
    reversal.write_bytes(reversal.read_bytes()[:80])
    [old] = Ledger("bob").decisions(skip_damaged=True)
    run(f"decide Again --me bob --supersedes {old['id']}")
    assert [decision["statement"] for decision in Ledger("cy").decisions()] == ["Again"]


@pytest.fixture
def cut_claims(app, run):
    Ledger("ann").claim("api", "i")
    path = app.root / "extensions/ledger/claims/ann.json"
    path.write_bytes(path.read_bytes()[:30])


def test_nothing_is_free_while_claims_cannot_be_read(app, run, cut_claims):
    before = app.snapshot()
    for line in ("take api --intent i --me bob", "take b --intent i --me ann", "check api --me bob", "list"):
        answer = json.loads(run(f"claim {line} --json", status=1).out)
        assert answer["error"]["code"] == "claims_unreadable" and "claims/ann.json" in answer["error"]["message"]
    assert "claims/ann.json" in run("claim release api --me ann", status=1).err
    for ask in (Ledger("bob").claims, lambda: Ledger("bob").claim("api", "i")):
        with pytest.raises(amq.AmqError, match="not all claims are known"):
            ask()
    assert app.snapshot() == before
    assert "claims/ann.json" in page() and "Nobody has claimed" not in page()
    assert [finding["status"] for finding in findings()] == ["error"]
    run("claim take other --intent i --me bob --skip-damaged")
    run("claim release --all --me ann")
    run("claim take api --intent i --me bob")


def test_gemini_is_stopped_once_by_claims_that_cannot_be_read(app, cut_claims):
    event = {"hook_event_name": "BeforeTool", "tool_name": "replace", "tool_input": {"file_path": "api/a"}}
    answers = [app.run("hook gemini --me bob", input=json.dumps(event).encode()).out for _ in range(2)]
    assert (json.loads(answers[0])["decision"], answers[1]) == ("deny", "")


def test_a_handover_needs_only_its_owners_claims(run, cut_claims):
    assert "claims/ann.json" in run("handover ann --to bob", status=1).err
    Ledger("cy").claim("web", "i", skip_damaged=True)
    assert json.loads(run("handover cy --to bob --json").out)["claims"] == ["web"]
