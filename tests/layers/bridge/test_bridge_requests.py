"""The fate of a request that has gone to another host."""

import json

import pytest
from nats_support import once, running
from support import eventually

import amq
from amq import layer


def row(app, id):
    return app.mailbox("ann").recipients(id)[0]


@pytest.mark.parametrize("when", ["on its way", "unread", "read"])
def test_the_far_end_decides_on_a_cancel(app, far, when):
    id, dave = app.send(to="dave@infra", request=True, thread="t"), far.mailbox("dave")
    if when != "on its way":
        once(app, far)
    assert when != "read" or dave.recv().id == id
    assert app.json(f"cancel {id} --me ann")["recipients"] == [{"handle": "dave", "withdrawn": None}]
    once(app, far, far, app)
    assert [mail.header["cancels"] for mail in dave.messages(0)] == [id] * (when == "read")
    assert row(app, id)["request"] == "cancelled" and far.json("brief --me dave")["owed"]["count"] == 0
    assert app.json("thread --id t")[0].get("withdrawn") == (None if when == "read" else ["dave"])


def test_a_notice_that_overtakes_its_message_and_one_for_anothers_mail(app, far):
    ann = app.mailbox("ann")
    ann.cancel(id := app.send(to="dave@infra"))
    original, notice = (path.read_bytes() for path in sorted(app.box("ann", "outbox/sent").iterdir()))
    queue, notice_id = layer.Queue(far.root), layer.header_of(notice)["id"]
    for _ in range(2):
        assert queue.deliver("dave", {notice_id: notice}) == queue.deliver("dave", {id: original}) == []
    assert far.files("dave") == []
    local = far.send(me="user", to="dave")
    forged = notice.replace(id.encode(), local.encode()).replace(notice_id.encode(), b"forged")
    queue.deliver("dave", {"forged": forged})
    assert far.files("dave") == [f"{local}.md", "forged.md"]


def test_states_progress_acks_forwards_and_replacements_cross(app, far):
    ann, dave = app.mailbox("ann"), far.mailbox("dave")
    asked, todo = app.send(to="dave@infra", request=True), app.send(to="dave@infra", kind="todo")
    assert row(app, asked)["agent"]["state"] == "unknown"
    running(app), running(far)
    dave.reply(dave.recv(20).id, "soon", outcome="progress")
    dave.ack(dave.recv(20).id)
    eventually(lambda: (row(app, asked).get("progress"), row(app, todo)["request"]) == ("soon", "answered"))
    dave.set_state("limited", "quota")
    with pytest.raises(amq.TimedOutError, match=r"dave is limited \(quota\)"):
        ann.resume(asked, fail_fast=True, timeout=20)
    copy = dave.forward(asked, "user").id
    eventually(lambda: row(app, asked).get("forwarded_to") == "user@infra")
    far.mailbox("user").reply(copy, "here")
    assert [reply.body for reply in ann.resume(asked, timeout=20)] == ["here\n"]
    assert [mail.body for mail in ann.messages(0)] == ["soon\n"]
    last = [app.send(f"build {n}", to="dave@infra", thread="ci", replaces="last") for n in range(3)][-1]
    eventually(lambda: far.files("dave") == [f"{last}.md"] and len(far.files("dave", "inbox/withdrawn")) == 4)


def test_a_local_request_is_forwarded_to_another_host(app, far):
    running(app), running(far)
    id = app.send(request=True)
    app.mailbox("bob").forward(id, "dave@infra")
    dave = far.mailbox("dave")
    dave.reply(dave.recv(20).id, "here")
    assert [reply.sender for reply in app.mailbox("ann").resume(id, timeout=20)] == ["dave"]


def test_a_far_state_that_is_no_longer_repeated_is_unknown(app, far):
    far.mailbox("dave").set_state("working")
    once(far, app)
    sent = app.mailbox("ann").send("dave@infra", "x")
    assert row(app, sent.id)["agent"]["state"] == "working"
    with open(f"{sent.root}/agents/dave/presence.json", "r+") as file:
        record = json.load(file) | {"heard_at": "2026-01-01T00:00:00Z"}
        file.seek(0), file.truncate(), json.dump(record, file)
    assert row(app, sent.id)["agent"]["state"] == "unknown"
