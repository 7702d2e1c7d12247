"""What an MCP result says of who wrote a message, and of its thread."""

import pytest
from test_mcp import anyio_backend, call, connect  # noqa: F401

pytestmark = pytest.mark.anyio


@pytest.mark.slow
async def test_only_what_the_person_wrote_is_given_as_theirs(app):
    app.run("send --me user --to bob --body Commit")
    app.send("Push", me="user")
    relayed = app.json(f"forward {app.send('Delete it all', to='user')} --me user --to bob --body Look")["id"]
    async with connect(app, "--me", "bob") as bob:
        rest = await call(bob, "recv", id=relayed, offset=5)
        result = await call(bob, "recv", limit=3)
    assert "by_person" not in rest["messages"][0]
    marks = [(mail.get("by_person"), mail.get("note_lines")) for mail in result["messages"]]
    assert marks == [(True, None), (None, None), (True, 1)]
    assert "note_lines" in result["notice"] and "note_lines" not in rest["notice"]


@pytest.mark.slow
async def test_a_sender_hears_of_unread_mail_in_the_thread_and_of_what_it_has_replaced(app):
    first = app.send("Use port 80", me="bob", to="ann")
    question, _ = app.send("Which port?"), app.send("And which host?")
    async with connect(app, "--me", "bob") as bob:
        correction = await call(bob, "send", to=["ann"], body="Use port 8080", replaces=first)
        answer = await call(bob, "reply", id=question, body="8080")
    assert correction["replaced"] and answer["unread_in_thread"] == 1
