"""`tail`, and circular waits in `doctor --ops`."""

import json
import signal

from support import letter


def test_each_message_is_shown_once_and_none_is_consumed(app):
    app.sessions("one")
    ids = [app.send("first", "bob,cy", thread="t"), app.send("second \x1b[2J", subject="Red\x1b[31m", kind="question")]
    ids.append(app.mailbox("cy", "one").send("ann", "third").id)
    before = app.snapshot()

    def shown(flags):
        return [json.loads(line)["id"] for line in app.run(f"tail --json {flags}").out.splitlines()]

    assert [shown("--root .agent-mail"), shown("--limit 0"), shown("--limit 1")] == [ids[:2], ids, ids[2:]]
    assert [shown("--to cy"), shown("--session one"), shown("--kind question")] == [ids[:1], ids[2:], ids[1:2]]
    assert "\x1b" not in app.run("tail").out
    assert "\x1b[1mRed" in (screen := app.on_terminal("tail")) and "\x1b[2J" not in screen
    assert app.snapshot() == before


def test_following_sees_moved_late_and_back_dated_mail_once(app):
    old, first = app.send(), app.send()
    tail = app.start("tail --follow --limit 1 --all-sessions --from ann --json")

    def following():
        return json.loads(tail.stdout.readline())["id"]

    assert following() == first != old
    app.run("drain --me bob"), app.send(me="cy")
    assert app.send(to="bob,cy", thread="t") == following()
    slow = app.put("slow", letter("slow")[:20])
    app.sessions("new")
    assert app.mailbox("ann", "new").send("bob", "x").id == following()
    slow.write_bytes(letter("slow"))
    assert following() == "slow"
    tail.send_signal(signal.SIGINT)
    assert app.finish(tail, 130).out == ""


def test_doctor_reports_a_circular_wait_until_one_answers(app):
    def circles():
        hints = app.json("doctor --ops", status=None)["ops"]["hints"]
        return [hint["circular_wait"]["agents"] for hint in hints if hint["code"] == "circular_wait"]

    app.sessions("one", "two")
    question = app.send(kind="question")
    app.send(me="bob", to="cy", kind="review_request"), app.send(me="cy", to="user", kind="question")
    assert circles() == []
    app.send(me="cy", to="ann", kind="question")
    app.mailbox("ann", "one").send("bob", "?", session="two", kind="question")
    app.mailbox("bob", "two").send("ann", "?", session="one", kind="question")
    assert circles() == [["ann", "bob", "cy"], ["ann@one", "bob@two"]]
    app.mailbox("bob").reply(question, "yes")
    assert circles() == [["ann@one", "bob@two"]]


def test_following_shows_a_message_once_although_its_copies_have_different_names(app):
    first = app.send()
    tail = app.start("tail --follow --json")

    def following():
        return json.loads(tail.stdout.readline())["id"]

    assert following() == first
    for me in ("bob", "cy"):
        app.put(f"xfer-{me}-m", letter("m", to=["bob", "cy"]), me=me)
    assert following() == "m"
    app.put("m", letter("m", to=["bob", "cy"]), box="outbox/sent", me="ann")
    assert app.send() == following()
