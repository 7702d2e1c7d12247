"""The bridge when one step or one mailbox fails, and when mail is cancelled before it has left."""

import pytest
from nats_support import once

import amq
from amq import layer
from amq.layers.bridge import settings


def fail(*_):
    raise amq.AmqError("the disk is full", "io_error")


def test_cancelled_mail_leaves_after_its_cancel(app, far):
    cancelled, kept = app.send(to="dave@infra"), app.send(to="dave@infra")
    app.mailbox("ann").cancel(cancelled)
    first, notice, last = layer.Queue(app.root).stand_in("infra").waiting("", "dave")
    assert (first, last) == (kept, cancelled) and notice not in (kept, cancelled)


def test_a_link_that_cannot_be_saved_takes_no_mail_and_such_an_unlink_says_what_holds(app, far, monkeypatch):
    queue, code = layer.Queue(app.root), settings.BridgeSettings.load(layer.Queue(far.root)).code
    with monkeypatch.context() as patch:
        patch.setattr(settings.BridgeSettings, "_save", fail)
        with pytest.raises(amq.AmqError, match=r"its own mail may still be let in.*unlink infra` again"):
            settings.unlink(queue, "infra")
    settings.unlink(queue, "infra")
    monkeypatch.setattr(settings.BridgeSettings, "_save", fail)
    with pytest.raises(amq.AmqError, match="the disk is full"):
        settings.link(queue, code)
    assert app.json("env")["peers"] == {}


def test_a_new_key_is_shown_even_if_the_old_one_cannot_be_deleted(app, far, monkeypatch, capfd):
    monkeypatch.setattr(layer, "remove_file", fail)
    new = settings.init(queue := layer.Queue(app.root), None, new_key=True)
    assert settings.BridgeSettings.load(queue).code == new.code and "could not be deleted" in capfd.readouterr().err


def break_folder(path):
    path.rename(aside := path.with_name("aside"))
    path.symlink_to(aside)


def test_one_broken_mailbox_does_not_keep_others_from_being_mirrored_or_the_project_linked(app, far):
    stand_in = layer.Queue(app.root).stand_in("infra")
    break_folder(app.root / "meta/remote/infra/agents/dave/inbox")
    with pytest.raises(amq.AmqError, match="symlink"):
        stand_in.mirror({"": {"roster": ["dave", "zoe"], "agents": {"dave": {}, "zoe": {}}}})
    assert ("", "zoe") in stand_in.mailboxes()
    assert "could be counted" in app.run("bridge unlink infra").err


@pytest.mark.slow
def test_nor_from_their_confirmations_and_receipts(app, far):
    app.send(to="dave@infra")
    sound = app.send(to="user@infra")
    once(app, far)
    for handle in ("dave", "user"):
        far.run(f"recv --me {handle}")
    once(far)
    break_folder(app.root / "meta/remote/infra/agents/dave/receipts")
    once(app)
    assert layer.Queue(app.root).stand_in("infra").waiting("", "user") == []
    assert app.mailbox("ann").recipients(sound)[0]["state"] == "done"
