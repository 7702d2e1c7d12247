"""Requests among more mail than amq handles one file at a time."""

import pytest

from amq.base import codec

pytestmark = pytest.mark.slow


def test_an_answer_is_found_among_thousands_of_other_messages(app):
    answered, unanswered = (app.send(request=True) for _ in range(2))
    app.mailbox("bob").reply(answered, "Yes")
    app.run("drain --me ann")
    for number in range(codec.BULK + 1):
        app.put(f"m{number}", box="inbox/cur", me="ann", to=["ann"], refs=["another"], **{"from": "bob"})
    fates = [app.mailbox("ann").recipients(id)[0]["request"] for id in (answered, unanswered)]
    assert fates == ["answered", "open"]


def test_an_archive_of_hundreds_is_restored_whole(app):
    for number in range(300):
        app.put(f"m{number}", box="inbox/cur")
    before = app.files("bob", "inbox/cur")
    app.run("archive --older-than 0s --yes")
    assert app.files("bob", "inbox/cur") == []
    [archive] = app.root.rglob("*.tar*")
    app.run(f"archive restore {archive}")
    assert app.files("bob", "inbox/cur") == before
