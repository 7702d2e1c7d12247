"""What a program needs to serve a mailbox."""

import time

import pytest
from support import eventually

import amq
from amq.base import fs
from amq.layers.ledger import Ledger


def test_a_lease_renews_itself_for_as_long_as_the_loops_body_runs(app):
    id, bob, rival = app.send(), app.mailbox("bob"), app.mailbox("bob")
    for message in bob.messages(timeout=0, lease=3600, renew=True):
        app.send("short")
        for _ in bob.messages(timeout=0, lease=2, renew=True):
            assert rival.recv(timeout=3) is None
        assert message.id == id
    assert len(app.files("bob", "inbox/cur")) == 2 and app.files("bob", "inbox/attempts") == []


def test_a_renewal_that_fails_is_tried_again_and_a_lost_lease_is_left_alone(app, monkeypatch, caplog):
    def refuse(*_):
        raise OSError(5, "Input/output error")

    id, rival = app.send(), app.mailbox("bob")
    for _ in app.mailbox("bob").messages(timeout=0, lease=2, renew=True):
        with monkeypatch.context() as patch:
            patch.setattr(fs, "move", refuse)
            eventually(lambda: "could not be renewed yet" in caplog.text)
        rival.nack(id)
        taken = rival.recv(lease=3600)
        time.sleep(1)  # For the next renewal, which must not take the lease back.
    assert "another worker has it" in caplog.text and app.mailbox("bob").recv() is None
    rival.ack(taken.id)


def test_a_release_counts_no_failure_and_cannot_end_the_next_lease(app):
    id, bob, rival = app.send(), app.mailbox("bob"), app.mailbox("bob")
    for _ in range(6):
        assert bob.recv().attempt == 1
        bob.release(id[-8:])
    assert rival.recv().attempt == 1
    for end in (bob.ack, bob.nack, bob.release, bob.renew):
        with pytest.raises(amq.LeaseError):
            end(id)
    app.mailbox("bob").release(id)
    assert app.mailbox("ann").status(id) == {"bob": "queued"}


def test_looking_at_mail_and_at_requests(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    plain, asked = app.send(), app.send(kind="question", priority="urgent")
    assert [(found.id, found.is_request) for found in bob.peek()] == [(asked, True), (plain, False)]
    assert [found.id for found in bob.peek(kind="question")] == [row["id"] for row in bob.requests()] == [asked]
    assert bob.read(asked[-8:]).id == bob.read(asked).id and len(bob.peek()) == 1
    assert not bob.is_called_off(asked)
    ann.cancel(asked)
    assert bob.is_called_off(asked[-8:]) and ann.requests() == []


def test_the_ledger_is_the_same_from_python(app):
    ann, bob = Ledger("ann", app.root), Ledger("bob", app.root)
    first = ann.decide("Prices are in usd", about="api", evidence="api/pay.py:4")
    second = bob.decide("Prices are in eur", why="We moved", supersedes=first["id"][:8])
    assert ann.decisions(about="api/pay.py") == app.json("decisions")["decisions"]
    assert [row["id"] for row in ann.decisions(include_superseded=True)] == [second["id"], first["id"]]
    assert ann.claim("api", "Adding refunds", ttl=60)["holder"] == "ann"
    ann.claim("release", "Tagging", topic=True)
    with pytest.raises(amq.AmqError) as caught:
        bob.claim("api/pay.py", "Renaming")
    assert caught.value.code == "claim_conflict"
    assert [claim["resource"] for claim in bob.claims(about="api/pay.py")] == ["api"]
    assert (ann.release("api"), ann.release(), bob.claims()) == (1, 1, [])
