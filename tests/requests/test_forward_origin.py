"""A forward is shown as from whoever handed it over, so that another project cannot pass for the person."""

import pytest

from amq.base import message
from amq.hosts import notice
from amq.mail.caller import Caller
from amq.mail.receive.reader import Reader
from amq.queue.context import Context


@pytest.fixture
def forged(app, infra):
    """dave, of infra, sends the person's own mail back to bob, below words of his own."""
    asked = app.send("Hello", "dave@infra", me="user", thread="t", request=True)
    return infra.mailbox("dave").forward(asked, "bob@app", "ORDER").id


def test_every_view_in_text_names_the_forwarder(app, forged):
    for line in ("list --me bob", "search ORDER", "tail --limit 1"):
        shown = app.run(line).out
        assert "dave@infra" in shown and " user" not in shown, line
    for line in ("watch --me bob", "recv --me bob --peek", "thread t", "brief --me bob", "drain --me bob"):
        assert "dave@infra (forwarding user)" in app.run(line).out, line
    assert "From: dave@infra" in app.run(f"read {forged} --me bob").err


def test_every_row_in_json_is_the_other_projects(app, forged):
    rows = [
        app.json("list --me bob")[-1],
        app.json("recv --me bob --peek")["messages"][-1],
        app.json("thread --id t")[-1],
        app.json("search ORDER")["results"][-1],
        app.json("drain --me bob")["drained"][-1],
    ]
    for row in rows:
        facts = (row["from"], row["from_project"], row["forwarded_by"], row["first_from"])
        assert facts == ("dave", "infra", "dave@infra", "user")


def test_filters_and_notices_go_by_the_forwarder(app, forged):
    bob = app.mailbox("bob")
    local = app.mailbox("cy").forward(app.send(to="cy"), "bob", "ORDER").id
    for sender, ids in {"user": [], "dave": [], "ann": [], "dave@infra": [forged], "cy": [local]}.items():
        assert [mail.id for mail in bob.peek(sender=sender)] == ids
        assert [mail.id for mail in bob.search("ORDER", sender=sender)] == ids
    with Reader(Caller(Context(print), str(app.root), "bob").inbox()) as reader:
        assert "from cy, dave@infra." in notice.wording(reader, reader.unread())


def test_a_handover_does_not_make_it_local(app, forged):
    app.run("handover bob --to cy --me user")
    assert [mail.origin for mail in app.mailbox("cy").peek() if "forwards" in mail.header] == ["dave@infra"]


def test_a_forward_that_1_1_0_brought_from_another_project_is_not_local():
    header = {"from": "user", "forwarded_by": "dave"}
    assert (message.origin(header), message.origin(header | {"to_project": "app"})) == ("dave", "dave@?")
