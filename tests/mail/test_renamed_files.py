"""A message is found by the id in its header, whatever its file is called."""

import pytest

NAMES = ["xfer-host-{}", "something-else"]


@pytest.fixture(params=NAMES)
def asked(app, request):
    """The id of a request from ann, whose file in bob's inbox has another name."""
    id = app.send(request=True)
    (app.box("bob") / f"{id}.md").rename(app.box("bob") / f"{request.param.format(id)}.md")
    return id


@pytest.mark.parametrize("end", [0, -8])
def test_it_can_be_read_traced_and_answered(app, asked, end):
    typed = asked[end:]
    assert app.mailbox("ann").status(asked) == {"bob": "queued"}
    assert app.json(f"read {typed} --me bob")["header"]["id"] == asked
    assert [receipt["msg_id"] for receipt in app.json(f"receipts list --me bob --msg-id {typed}")["receipts"]] == [
        asked
    ]
    assert app.json(f"trace {typed}")["message_id"] == asked
    app.run(f"reply {typed} done --me bob")
    assert app.mailbox("ann").recipients(asked)[0]["request"] == "answered"


def test_its_lease_and_its_dead_letter_go_by_its_id(app, asked):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    assert app.run("recv --me bob --lease 1m").out.startswith(f"{asked[-8:]} ")
    assert ann.status(asked) == {"bob": "held"}
    assert app.json(f"renew {asked} --me bob")["id"] == asked
    assert app.run(f"nack {asked[-8:]} --me bob --dead").out == f"Dead-lettered {asked}\n"
    assert ann.status(asked) == {"bob": "dead"}
    app.run(f"dlq retry --id {asked} --me bob")
    assert ann.status(asked) == {"bob": "queued"}
    bob.recv(timeout=0)
    bob.ack(asked[-8:])
    assert ann.status(asked) == {"bob": "done"}
    assert asked in app.run(f"ack {asked} --me bob").out


def test_a_cancel_withdraws_it(app, asked):
    assert app.mailbox("ann").cancel(asked) == {"bob": True}
    assert app.files("bob") == []


def test_its_reader_learns_of_a_cancel(app, asked):
    bob = app.mailbox("bob")
    bob.recv(timeout=0)
    assert app.mailbox("ann").cancel(asked) == {"bob": False}
    bob.nack(asked)
    assert asked not in [mail.id for mail in bob.peek()]


def test_its_sender_learns_of_a_forward(app, asked):
    app.mailbox("bob").forward(asked, "cy")
    assert app.mailbox("ann").recipients(asked)[0]["forwarded_to"] == "cy"
    assert [request["to"] for request in app.mailbox("ann").requests()] == [["cy"]]


def test_it_is_found_in_a_session_from_a_plain_terminal(app):
    app.sessions("dev")
    app.put("foreign-id-1").rename(app.box("bob", session="dev") / "other.md")
    assert app.json("trace foreign-id-1")["status"] == "found"
    assert app.run("read foreign-id-1 --me bob").out == "hello\n"


def test_the_senders_copy_may_have_another_name_too(app, asked):
    (app.box("ann", "outbox/sent") / f"{asked}.md").rename(app.box("ann", "outbox/sent") / "mine.md")
    assert app.json(f"status {asked} --me ann")["recipients"][0]["state"] == "queued"
    assert app.mailbox("ann").cancel(asked) == {"bob": True}
