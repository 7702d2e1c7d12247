"""The ledger when a step fails halfway, and for agents of one name in several sessions."""

import pytest

import amq
from amq import layer
from amq.layers.ledger import Ledger, offers


def test_a_decision_that_is_written_but_not_synced_is_named(app, monkeypatch):
    append = layer.append_file

    def fail_to_sync(path, data):
        append(path, data)
        raise amq.AmqError("the sync failed", "io_error")

    monkeypatch.setattr(layer, "append_file", fail_to_sync)
    with pytest.raises(amq.AmqError, match="is recorded, but may not survive a power cut") as raised:
        Ledger("ann", app.root).decide("Use tabs")
    assert [decision["id"] for decision in app.json("decisions")["decisions"]] == [raised.value.details["id"]]


def test_claims_move_together_even_if_a_path_has_changed_its_meaning(app, home):
    app.sessions("qa")
    (app.path / "src").mkdir()
    for line in ("src --me bob", "docs --me bob", "own --me cy@qa"):
        app.run(f"claim take {line} --intent work")
    (app.path / "src").rmdir()
    (app.path / "src").symlink_to(home)
    queue = layer.Queue(app.root)
    offers.move_claims(queue, offers.claims_of(queue, "bob"), "bob", "cy@qa")
    held = sorted((claim["holder"], claim["resource"]) for claim in app.json("claim list")["claims"])
    assert held == [("cy@qa", "docs"), ("cy@qa", "own"), ("cy@qa", "src")]


def test_no_claim_moves_if_the_heirs_own_cannot_be_read(app):
    app.run("claim take docs --me bob --intent work")
    (app.root / "extensions/ledger/claims/cy.json").write_text("junk")
    queue = layer.Queue(app.root)
    with pytest.raises(amq.AmqError, match="cy's claims cannot be read"):
        offers.move_claims(queue, offers.claims_of(queue, "bob"), "bob", "cy")
    assert len(offers.claims_of(queue, "bob")) == 1


def test_a_writer_is_named_with_or_without_its_session(app):
    app.sessions("qa")
    for session in ("", "qa"):
        Ledger("ann", app.root / session).decide("Use tabs")
    for by, writers in (("ann", ["ann", "ann@qa"]), ("ann@qa", ["ann@qa"]), ("ann@/", ["ann"]), ("an", [])):
        assert sorted(one["writer"] for one in app.json(f"decisions --by {by}")["decisions"]) == writers
