"""A call about one request reads the files of that request, however many others there are."""

import os

import pytest
from support import letter

from amq import layer
from amq.base import clock, message
from amq.requests import reply_index


def fill(app, count, *, box="inbox/cur", suffix="", **fields):
    """Requests from ann to bob, without the syncs of a real send. Returns their ids."""
    ids = []
    for _ in range(count):
        created = clock.stamp()
        ids.append(id := message.new_id(created))
        data = letter(id, **{"created": created, "expects_reply": True} | fields)
        app.box("ann", f"outbox/sent/{id}.md").write_bytes(data)
        app.box("bob", box).mkdir(parents=True, exist_ok=True)
        app.box("bob", f"{box}/{id}.md{suffix}").write_bytes(data)
    return ids


@pytest.fixture
def reads(monkeypatch):
    """The names of the messages that have been opened."""
    names, load = [], message.load

    def counting(path, name, **options):
        names.append(name)
        return load(path, name, **options)

    monkeypatch.setattr(message, "load", counting)
    monkeypatch.setattr(reply_index.Correspondence.__init__, "__defaults__", ("", 0, counting))
    return names


def put_answers(app, ids):
    for id in ids:
        answer = message.new_id(created := clock.stamp())
        data = letter(answer, created=created, refs=[id], to=["ann"], **{"from": "bob"})
        app.box("ann", f"inbox/cur/{answer}.md").write_bytes(data)
        app.box("bob", f"outbox/sent/{answer}.md").write_bytes(data)


def test_a_new_process_reads_only_the_request_and_its_replies(app, reads):
    *answered, still_open = fill(app, 150)
    put_answers(app, answered)
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    bob.reply(still_open, "started", outcome="progress"), ann.resume(answered[0], timeout=0)
    reply_index._indexes.clear()
    reads.clear()
    bob.reply(still_open, "half way", outcome="progress")
    assert ann.resume(answered[1], timeout=0) and ann.cancel(still_open) == {"bob": False}
    assert 0 < len(reads) < 30


@pytest.mark.parametrize("damage", ["flip", "answer gone", "all gone", "name reused"])
def test_the_index_gives_the_answer_of_the_files(app, damage):
    ids = fill(app, 250)
    put_answers(app, ids[1:])
    app.put("note", box="inbox/cur", me="ann", to=["ann"], **{"from": "bob"})
    assert app.json(f"status {ids[1]}")["recipients"][0]["request"] == "answered"
    indexes = list(app.root.glob("meta/cache/replies-*"))
    assert indexes
    if damage == "flip":
        for index in indexes:
            index.write_bytes(index.read_bytes().replace(b"/", b"."))
    elif damage == "name reused":
        app.put("note", box="inbox/cur", me="ann", to=["ann"], refs=[ids[0]], **{"from": "bob"})
    for path in app.box("ann", "inbox/cur").iterdir():
        if damage == "all gone" or (damage == "answer gone" and ids[1] in path.read_text()):
            path.unlink()
    fates = [app.json(f"status {id}")["recipients"][0]["request"] for id in ids[:2]]
    assert fates == ["answered" if damage == "name reused" else "open", "open" if "gone" in damage else "answered"]


def test_status_lists_many_leases_only_a_few_times(app, monkeypatch):
    fill(app, 120, box="inbox/held/leased", suffix="~1~99999999999999")
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path: (listed.append(str(path)), listdir(path))[1])
    assert len(app.mailbox("ann").overview()["requests"]) == 120
    assert 0 < sum(path.endswith("/leased") for path in listed) < 5


def test_a_lease_is_found_after_it_has_moved_among_many(app):
    ids = fill(app, 60, box="inbox/held/leased", suffix="~1~99999999999999")
    bob = app.mailbox("bob")
    for id in ids[:3]:
        bob.renew(id, 60), bob.renew(id, 90), bob.ack(id)
    assert [bob.status(id)["bob"] for id in ids[2:4]] == ["done", "held"]


def test_a_handover_reads_each_message_only_a_few_times(app, reads):
    fill(app, 40)
    handover = layer.Handover(layer.Queue(app.root), "bob", "cy", by="bob")
    assert len(handover.pass_on(handover.open_mail())) == 40
    assert 40 < len(reads) < 4 * 40


def test_requests_that_expired_long_ago_are_read_once(app, reads):
    fill(app, 40, created="2026-01-01T10:00:00Z", expires="2026-01-01T11:00:00Z")
    ann = app.mailbox("ann")
    assert ann.overview()["requests"] == []
    app.send()
    reads.clear()
    assert ann.overview()["requests"] == [] and len(reads) < 10
