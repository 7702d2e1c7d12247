"""The brief is enough after a compaction: progress, questions back, verdicts, and what was last finished."""

import re

from amq.base import message
from amq.hosts.brief import Brief
from amq.mail.mailbox.inbox import Inbox
from amq.queue import roots
from amq.queue.context import Context


def brief_of(app, me):
    summary = Brief(Inbox(roots.find(Context(print, str(app.path))), me))
    return [re.sub(r" \d+[sm] ago", " lately", line) for line in summary.lines()[1:]]


def test_open_requests_come_with_their_latest_progress_and_questions_back(app):
    bob, id = app.mailbox("bob"), app.send("Write\nthe parser", kind="todo")
    assert brief_of(app, "bob")[1] == f'- {id[-8:]} from ann (a request) "Write the parser"'
    app.run("recv --me bob")
    bob.reply(id, "Begun", outcome="progress")
    bob.reply(id, "Half done " + "x" * 500, outcome="progress")
    back = bob.reply(id, "Which grammar?", outcome="question").id
    progress = f"Half done {'x' * 90}…"
    news = f'WHO sent progress lately: "{progress}"; WHO asked back in {back[-8:]}, lately: "Which grammar?"'
    assert f'- {id[-8:]} from ann "Write the parser"; {news.replace("WHO", "you")}' in brief_of(app, "bob")
    assert f'- {id[-8:]} to bob "Write the parser"; {news.replace("WHO", "bob")}' in brief_of(app, "ann")
    assert app.json("brief --me ann")["awaited"]["first"][0]["progress"] == progress


def test_it_ends_with_the_last_few_that_were_finished_on_each_side(app):
    bob = app.mailbox("bob")
    first, declined = (app.send(body, request=True) for body in ("First", "Second"))
    app.run("recv --me bob")
    acked = app.send("Third", kind="todo")
    bob.reply(first, "Done")
    bob.reply(declined, "Not mine", outcome="declined")
    bob.ack(bob.recv().id)
    assert brief_of(app, "bob")[-3:] == [
        "Last finished:",
        f'- {acked[-8:]} from ann "Third"; acked lately',
        f'- {declined[-8:]} from ann "Second"; you declined lately: "Not mine"',
    ]
    assert not any("Not mine" in line for line in brief_of(app, "ann"))  # It has yet to read that.
    app.run("recv --me ann")
    assert f'- {declined[-8:]} to bob "Second"; bob declined lately: "Not mine"' in brief_of(app, "ann")


def test_what_was_last_finished_is_found_without_reading_the_history(app, monkeypatch):
    for n in range(60):
        app.put(f"0-old-{n}", box="inbox/cur")
    brief_of(app, "bob")
    app.mailbox("bob").reply(id := app.send(request=True), "Done")
    load, loaded = message.parse, set()
    monkeypatch.setattr(message, "parse", lambda data, name: loaded.add(name) or load(data, name))
    assert brief_of(app, "bob")[-1].startswith(f"- {id[-8:]} from ann") and 2 <= len(loaded) <= 25
