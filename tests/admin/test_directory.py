"""Whom the page's forms offer, and what its buttons tell the agents."""

import pytest
from support import eventually

from amq.admin import steering
from amq.admin.directory import Directory
from amq.base.address import Address
from amq.base.errors import AmqError
from amq.mail.draft import Draft
from amq.queue import presence, roots
from amq.queue.context import Context
from amq.requests import operations as requests


def base_of(app):
    return roots.find(Context(print, str(app.path)))


def directory(app):
    return Directory(base_of(app), requests.overview(base_of(app)).agents)


def names(agents):
    return [str(agent.address) for agent in agents]


def test_an_agent_that_runs_nowhere_is_offered_where_it_was_last_seen_and_one_never_seen_gets_no_work(app):
    app.sessions("dev", "qa")
    app.mailbox("cy", "qa").send("user", "Here")
    assert names(directory(app).for_new_mail("dev", [])) == ["ann@dev", "bob@dev", "cy@qa"]
    assert names(directory(app).could_take_over(Address("bob", session="dev"), [])) == ["cy@qa"]
    presence.update(str(app.box("cy", ".")), {}, "idle")
    assert names(directory(app).could_take_over(Address("bob", session="dev"), [])) == ["cy"]


def test_a_worker_that_serves_every_session_is_offered_once(app):
    app.sessions("dev", "qa")
    app.start("worker --me cy -- cat")
    eventually(lambda: all(app.box("cy", "presence.json", session).exists() for session in ("", "dev", "qa")))
    assert names(directory(app).could_take_over(Address("bob", session="dev"), [])) == ["cy@dev"]
    assert names(directory(app).could_take_over(Address("cy"), [])) == []


def test_namesakes_each_get_the_message_and_nobody_does_if_one_cannot_be_reached(app):
    app.sessions("dev")
    both = [Address("bob"), Address("bob", session="dev"), Address("cy")]
    for wrong in (Address("nobody"), Address("bob", session="qa"), Address("bob", project="infra")):
        with pytest.raises(AmqError):
            steering.send(base_of(app), [*both, wrong], Draft().with_body(b"Stop"))
    for _ in range(2):
        steering.send(base_of(app), both, Draft(key="once").with_body(b"Stop"))
    assert [len(app.files(one.handle, session=one.session)) for one in both] == [1, 1, 1]


@pytest.mark.parametrize("how", ["decline", "forward"])
def test_an_agent_is_told_if_the_person_gives_up_a_request_that_it_has_read(app, how):
    id = app.send(request=True)
    app.run("recv --me bob")
    if how == "decline":
        steering.decline(base_of(app), "bob", id)
    else:
        steering.forward(base_of(app), "bob", id, [Address("cy")])
    assert app.mailbox("bob").recv(timeout=0).header["cancels"] == id
    assert app.mailbox("ann").recipients(id)[0]["request"] == {"decline": "declined", "forward": "forwarded"}[how]
