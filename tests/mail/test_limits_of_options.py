"""Options and repeats that are past their limits are refused, and nothing changes."""

import pytest

import amq


@pytest.mark.parametrize("expires", [0, -1, 1e10, True])
def test_an_expiry_is_a_number_of_seconds_within_reason(app, expires):
    with pytest.raises(amq.UsageError, match="expires"):
        app.send(expires=expires)
    assert app.files("bob") == []


def test_a_receipt_is_awaited_only_for_a_named_stage(app):
    assert "--stage is empty" in app.run(f"receipts wait --me bob --msg-id {app.send()} --stage", "", status=2).err


def test_a_project_is_named_once(app, infra):
    assert "named twice" in app.run("send --me ann --to dave@infra --project infra --body x", status=2).err
    assert infra.files("dave") == []


def test_a_session_is_named_once(app):
    app.sessions("dev", "qa")
    app.pin("dev")
    assert "qa" in app.run("send --me ann --to bob@qa --session dev --body x", status=2).err
    assert app.files("bob", session="qa") == app.files("bob", session="dev") == []


def test_a_dead_letter_that_counts_three_retries_is_retried_only_by_force(app):
    id, bob = app.send(), app.mailbox("bob")
    bob.nack(bob.recv(lease=60).id, dead=True)
    [envelope] = app.box("bob", "dlq/new").iterdir()
    envelope.write_bytes(envelope.read_bytes().replace(b'"retry_count": 0', b'"retry_count": 3'))
    assert "add --force" in app.run(f"dlq retry --me bob --id {id}", status=1).err and app.files("bob") == []
    app.run(f"dlq retry --me bob --force --id {id}")
    assert app.files("bob") == [f"{id}.md"]


def test_the_wait_for_a_receipt_ends_when_the_mail_is_withdrawn(app):
    app.mailbox("ann").cancel(id := app.send())
    result = app.run(f"receipts wait --me bob --msg-id {id} --timeout 60s", status=None)
    assert result.status != 0 and "it was withdrawn" in result.out + result.err
