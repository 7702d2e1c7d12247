"""Approved file changes when a step fails halfway, a proposal is cancelled, or agents are in several sessions."""

# ruff: noqa: F811 - The fixture `app` is that of test_effect.

import pytest
from test_effect import APPROVE, NEW, OLD, PRE, app  # noqa: F401

import amq
from amq import layer
from amq.layers.effect import approval_notes, payloads, proposing, reservations
from amq.layers.effect.broker import Broker
from amq.layers.effect.config import EffectConfig


def fail(*_, **__):
    raise amq.AmqError("the disk is full", "io_error")


def propose(app, id="r", session="", **options):
    config = EffectConfig(layer.Queue(app.root / session))
    return proposing.propose(config, "ann", "deploy", NEW, PRE, request_id=id, **options)


@pytest.fixture
def broker(app):
    with Broker(layer.Queue(app.root)) as opened:
        yield opened


def states(broker):
    return {proposal.id: proposal.state for proposal in broker.listing()}


def test_what_cannot_be_applied_is_not_approved_by_approve_and_apply(app, broker):
    propose(app, stage=False), propose(app, "lost")
    broker.intake()
    [payload] = app.marked()
    payload.unlink()
    assert "nothing was approved" in app.run(f"{APPROVE} --apply", status=1).err
    assert app.refused("effect approve lost --apply --me cy") == "payload_missing"
    assert states(broker) == {"r": "pending", "lost": "pending"}


@pytest.mark.parametrize(
    ("module", "step", "said", "state", "content"),
    [
        (approval_notes, "write", "r is approved, but cannot be applied until you approve it again", "approved", OLD),
        (reservations, "claim", "r is approved, but applying it has failed", "approved", OLD),
        (reservations, "finish", "the outcome of request r is replacement_verified", "claimed", NEW),
    ],
)
def test_an_error_says_what_was_done(app, broker, monkeypatch, module, step, said, state, content):
    propose(app)
    monkeypatch.setattr(module, step, fail)
    with pytest.raises(amq.AmqError, match=f"{said}.*the disk is full") as raised:
        broker.approve_and_apply("cy", "r")
    assert (raised.value.code, raised.value.details["client_request_id"]) == ("io_error", "r")
    assert (states(broker), app.target.read_bytes()) == ({"r": state}, content)


def test_a_wait_that_fails_names_the_proposal_that_was_sent(app):
    app.store.write_bytes(b"junk" * 100)
    failure = app.propose("r", "--wait 1s", status=1)
    assert "request r is proposed" in failure["error"]["message"] and failure["client_request_id"] == "r"


def test_a_broker_reports_what_it_applied_even_if_it_cannot_tidy_up(app, broker, monkeypatch):
    propose(app)
    broker.approve("cy", "r")
    monkeypatch.setattr(payloads, "discard_all_but", fail)
    assert [proposal.state for proposal in broker.work()] == ["completed"]


def test_a_broken_session_holds_up_no_other(app, broker):
    app.sessions("a", "b")
    propose(app, "in a", "a"), propose(app, "in b", "b")
    inbox = app.box("effect-broker", session="a")
    inbox.rename(aside := inbox.with_name("aside"))
    inbox.symlink_to(aside)
    assert states(broker) == {"in b": "pending"}
    assert "the proposals in a wait" in app.run("effect intake", status=1).err
    assert "was not disconnected" in app.run("effect disconnect ann@a", status=1).err
    assert broker.gc().payloads_removed == 0
    inbox.unlink(), aside.rename(inbox)
    assert states(broker) == {"in a": "pending", "in b": "pending"}


def leave_one_unreadable(app, broker, monkeypatch):
    """Of two proposals, the first stays leased to the broker."""
    stuck, load = propose(app, "stuck"), payloads.load
    propose(app, "sound")
    with monkeypatch.context() as patch:
        patch.setattr(payloads, "load", lambda *args: (fail if args[-1].client_request_id == "stuck" else load)(*args))
        assert states(broker) == {"sound": "pending"}
        assert broker.gc().payloads_removed == 0
    return stuck


def test_nor_does_a_proposal_that_cannot_be_read(app, broker, monkeypatch):
    leave_one_unreadable(app, broker, monkeypatch)
    assert states(broker) == {"sound": "pending", "stuck": "pending"}


def test_a_proposal_that_is_cancelled_before_its_answer_never_runs(app, broker, monkeypatch):
    app.mailbox("ann").cancel(leave_one_unreadable(app, broker, monkeypatch).message_id)
    assert states(broker) == {"sound": "pending", "stuck": "expired"}
    assert app.refused("effect approve stuck --me cy") == "request_cancelled"


def test_nor_does_one_that_is_cancelled_while_it_cannot_be_read(app, broker, monkeypatch):
    sent = propose(app)
    with monkeypatch.context() as patch:
        patch.setattr(payloads, "load", fail)
        broker.intake()
        app.mailbox("ann").cancel(sent.message_id)
        broker.intake()
    assert states(broker) == {} and broker.wait(sent, 0).reason_code == "request_cancelled"


def test_a_wait_ends_when_its_unread_proposal_is_cancelled(app, broker):
    app.mailbox("ann").cancel((sent := propose(app)).message_id)
    assert broker.wait(sent, 0).reason_code == "request_cancelled"


def test_an_approver_is_told_where_it_runs(app):
    app.sessions("dev", "qa")
    app.mailbox("cy", "qa").set_state("idle")
    propose(app, session="dev")
    assert [len(app.files("cy", session=session)) for session in ("", "dev", "qa")] == [0, 0, 1]
    assert [len(app.files("bob", session=session)) for session in ("", "dev", "qa")] == [0, 1, 0]


def test_an_approver_can_be_the_agent_of_one_session(app):
    app.sessions("dev", "qa")
    assert "not found" in app.run("effect init --approver cy@nowhere --me cy", status=3).err
    assert app.json("effect init --approver cy@qa,bob@/ --me cy")["approvers"] == ["bob@/", "cy@qa"]
    propose(app, session="dev")
    assert "amq effect review --me cy@qa" in app.mailbox("cy", "qa").recv().body and len(app.files("bob")) == 1
    for stranger in ("cy", "cy@dev", "bob@qa"):
        assert app.refused(f"effect deny r --me {stranger}") == "not_approver"
    assert app.json("effect approve r --me cy@qa")["state"] == "approved"
    assert app.json("effect approve r --me bob")["approver"] == "cy"
