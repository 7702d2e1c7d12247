"""A fate stays true when a clock is wrong, a command fails halfway, or mail travels in a roundabout way."""

import pytest
from test_fates import later

from amq.base import codec


def bodies(app, me, session=""):
    return [mail.body.strip() for mail in app.mailbox(me, session).messages(0)]


def given_back_after_its_cancel(app):
    """As a program that knows no marks leaves it."""
    id = app.send("STALE", subject="STALE")
    app.mailbox("ann").cancel(id)
    app.box("bob", f"inbox/withdrawn/{id}.md").rename(app.box("bob") / f"{id}.md")
    return id


@pytest.mark.parametrize(
    "reader",
    ["recv", "recv --peek", "recv --lease 1m", "drain", "list", "monitor --peek --timeout 1ms", "read --id {}"],
)
def test_no_reader_hands_out_mail_that_is_marked_as_called_off(app, reader):
    id = given_back_after_its_cancel(app)
    assert "STALE" not in app.run(f"{reader.format(id)} --me bob", status=None).out
    assert (app.files("bob"), app.files("bob", "inbox/withdrawn")) == ([], [f"{id}.md"])


def test_nor_does_a_drain_that_reads_in_bulk(app, monkeypatch, capfd):
    from amq import cli

    given_back_after_its_cancel(app)
    app.send("FRESH")
    monkeypatch.setattr(codec, "BULK", 1)
    assert cli.run(["drain", "--me", "bob", "--root", str(app.root)]) == 0
    shown = capfd.readouterr().out
    assert "FRESH" in shown and "STALE" not in shown


def test_last_is_what_was_sent_last_after_the_clock_steps_back(app, monkeypatch):
    ann = app.mailbox("ann")
    app.send("one", request=True)
    later(monkeypatch, -60)
    two = app.send("two", request=True)
    app.mailbox("bob").reply(two, "to two")
    assert [reply.body for reply in ann.resume("last", timeout=0)] == ["to two\n"]
    app.send("three")
    for _ in range(2):
        app.send("four", replaces="last", key="k")
    assert sorted(bodies(app, "bob")) == ["four", "one", "two"]


def test_mail_that_another_program_has_sent_can_be_last(app):
    app.send("one")
    newest = app.send("two")
    order = app.box("ann", "outbox/order")
    order.write_text(order.read_text().replace(f"{newest}.md\n", ""))
    app.send("three", replaces="last")
    assert bodies(app, "bob") == ["one", "three"]
