"""Requests under races, damage, long histories, and mail from another host that says odd things."""

import shutil

import pytest
from support import letter

import amq
from amq import layer
from amq.requests import cancelling, copying, open_requests


def row(app, id):
    return app.mailbox("ann").recipients(id)[0]


def first(monkeypatch, module, name, rival):
    """Let a rival act just before a function is first called."""
    real = getattr(module, name)

    def outrun(*arguments, **options):
        monkeypatch.setattr(module, name, real)
        rival()
        return real(*arguments, **options)

    monkeypatch.setattr(module, name, outrun)


def test_a_forward_that_a_cancel_outruns_takes_its_copy_back(app, monkeypatch):
    id = app.send(request=True)
    first(monkeypatch, copying, "send_copy", lambda: app.mailbox("ann").cancel(id))
    with pytest.raises(amq.AmqError, match=r"no longer open \(cancelled\)"):
        app.mailbox("bob").forward(id, "cy")
    assert app.files("cy") == app.files("bob") == []


def test_a_cancel_that_a_forward_outruns_follows_it(app, monkeypatch):
    id = app.send(request=True)
    first(monkeypatch, cancelling, "call_off", lambda: app.mailbox("bob").forward(id, "cy"))
    assert app.mailbox("ann").cancel(id) == {"cy": True} and app.files("cy") == app.files("bob") == []


def test_plain_mail_is_forwarded_as_a_copy_that_its_forwarder_can_cancel(app):
    id, ann, bob = app.send(), app.mailbox("ann"), app.mailbox("bob")
    copy = bob.forward(id, "cy").id
    assert app.files("bob") == [f"{id}.md"] and bob.cancel(copy) == {"cy": True}
    assert "forwarded" in app.run(f"forward {copy} --me bob --to user", status=1).err
    ann.forward(id, "cy", "See this")
    assert (app.mailbox("cy").recv().body, ann.cancel(id)) == ("See this\n\nhello\n", {"bob": True, "cy": False})
    assert "needs no answer" in app.run(f"forward {id} --me bob --to cy", status=3).err
    assert app.run(f"status {id} --me ann").out == "bob  withdrawn\n"


def test_a_lease_that_a_cancel_has_ended_says_so(app):
    id, bob = app.send(request=True), app.mailbox("bob")
    bob.recv()
    app.mailbox("ann").cancel(id)
    bob.nack(id)
    assert "nothing is left to do" in app.run(f"renew {id} --me bob", status=1).err


def test_nothing_is_forwarded_without_its_attachment(app):
    id = app.send(request=True, attach=app.path / ".amqrc")
    shutil.rmtree(app.root / "meta/attachments")
    assert '".amqrc": it is missing' in app.run(f"forward {id} --me bob --to cy", status=1).err
    assert (app.files("cy"), row(app, id)["request"]) == ([], "open")


def test_a_cancel_for_a_mailbox_that_has_gone_makes_none(app):
    id = app.send()
    shutil.rmtree(app.box("bob", ""))
    assert app.mailbox("ann").cancel(id) == {"bob": True} and not app.box("bob", "").exists()


@pytest.mark.parametrize("reason", [None, "x" * 2001], ids=["none", "long"])
def test_a_wrong_reason_cancels_nothing(app, reason):
    with pytest.raises(amq.UsageError, match="reason"):
        app.mailbox("ann").cancel(app.send(), reason)
    assert len(app.files("bob")) == 1


def test_mail_to_everyone_replaces_only_within_a_named_thread(app):
    assert "--thread" in app.run("send --me ann --all --body x --replaces last", status=2).err


@pytest.mark.parametrize("mark", ["", "[]", '{"fate": 1}', '{"fate": "forwarded", "to": "../x", "as": "y"}'])
def test_a_damaged_mark_leads_nowhere(app, mark):
    id = app.send(request=True)
    app.box("bob", "inbox/marks").mkdir()
    app.box("bob", f"inbox/marks/{id}.json").write_text(mark)
    assert row(app, id)["request"] == ("forwarded" if "forwarded" in mark else "open") and "forwarded_to" not in row(
        app, id
    )


def test_a_request_whose_answer_has_left_the_window_is_not_taken_for_open(app, monkeypatch):
    monkeypatch.setattr(open_requests, "_MOST_RECENT", 3)
    bob = app.mailbox("bob")
    app.send(request=True)
    bob.reply(bob.recv().id, "done")
    for _ in range(3):
        bob.send("cy", "later")
    recent = app.send(request=True)
    bob.recv()
    mail = open_requests.OpenRequests.recent(bob._caller.root(), "bob")
    assert [found.id for found in mail.requests(("held", "cur"), ("sent",))] == [recent]


def test_the_library_is_present_for_its_block(app):
    id, bob = app.send(request=True), app.mailbox("bob")
    with bob.present():
        assert row(app, id)["agent"]["state"] == "idle"
    assert row(app, id)["agent"]["state"] == "gone"
    bob.set_state("gone")
    with bob.present():
        assert row(app, id)["agent"]["state"] == "idle"


def test_a_fallback_is_looked_for_beside_the_first_recipient(app, infra):
    app.mailbox("bob", "qa").set_state("gone")
    app.run("ask --me ann --from-session dev --session qa --to bob --fallback cy --body x --timeout 1ms", status=4)
    assert len(app.files("cy", session="qa")) == 1
    infra.mailbox("dave").set_state("gone")
    app.run("ask --me ann --to dave@infra --fallback cy --body x --timeout 1ms", status=4)
    assert len(app.files("cy")) == 1


@pytest.fixture
def far_mail(app):
    """Delivers to ann what eve, on another host, has written."""
    queue = layer.Queue(app.root)
    (stand_in := queue.stand_in("far")).attach()
    stand_in.add("", "eve")

    def deliver(id, **fields):
        origin = {"from": "eve", "to": ["ann"], "reply_to": "eve", "reply_project": "far", "from_project": "far"}
        assert queue.deliver("ann", {id: letter(id, **origin | fields)}) == []

    return deliver


def test_news_of_a_mark_counts_only_for_its_own_sender(app, far_mail):
    local, distant = app.send(kind="todo"), app.send(to="eve@far", kind="todo")
    for number, id in enumerate((local, distant)):
        far_mail(f"m{number}", mark={"id": id, "fate": "answered"})
    assert ([row(app, id)["request"] for id in (local, distant)], app.files("ann")) == (["open", "answered"], [])


@pytest.mark.parametrize(
    "fields",
    [
        {"mark": "x"},
        {"mark": {"id": "../x"}},
        {"mark": {"id": "x"}, "from": "nobody"},
        {"mark": {"id": "x"}, "reply_to": "eve@../.."},
        {"mark": {"id": "x"}, "from_project": "../remote/far"},
        {"cancels": ["x"]},
        {"cancels": "a/b"},
    ],
)
def test_odd_news_from_another_host_is_plain_mail(app, far_mail, fields):
    far_mail("m", **fields)
    assert app.files("ann") == ["m.md"] and list(app.root.rglob("marks")) == []


def test_an_early_cancel_does_not_hold_for_anothers_mail(app, far_mail):
    far_mail("notice", cancels="m")
    far_mail("m", **{"from": "other"})
    assert app.mailbox("ann").recv().id == "m" and app.files("ann", "inbox/marks") == []


def test_a_far_askers_request_is_not_forwarded_to_another_host(app, far_mail):
    far_mail("m", expects_reply=True, **{"from": "other", "reply_to": "other"})
    assert "could not answer other@far" in app.run("forward m --me ann --to eve@far", status=1).err


def test_an_unanswered_request_whose_fate_cannot_be_read_is_named_in_a_warning(app, infra):
    answered, unanswered = (app.send("Hello", "dave@infra", request=True) for _ in range(2))
    infra.mailbox("dave").reply(answered, "yes")
    app.amqrc(root=".agent-mail")
    reason = 'peer project "infra" is not configured'
    assert app.run("status").err == f"amq: warning: the fate of {unanswered[-8:]} from ann is not known: {reason}\n"
