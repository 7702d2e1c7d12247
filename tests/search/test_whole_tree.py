"""A terminal that is not pinned and names no root sees the mail of the whole tree."""

import json
import re

import pytest

import amq
from amq.admin import operations as admin
from amq.queue import roots
from amq.queue.context import Context
from amq.search import catalog
from amq.search import operations as searching


@pytest.fixture(params=["files", "index"])
def source(request, monkeypatch):
    """For calls of the library, which run in this process."""
    monkeypatch.setattr(catalog, "_MANY_ROOTS", 0 if request.param == "index" else 10)


@pytest.fixture
def talk(app):
    """ann@dev asks bob@qa, who asks cy beside him. ann and bob at the base use the same name for another thread."""
    app.sessions("dev", "qa")
    apart = app.send("needle apart", thread="t", subject="Apart")
    asked = app.mailbox("ann", "dev").send("bob@qa", "needle?", thread="t", subject="Parser", request=True).id
    aside = app.mailbox("bob", "qa").send("cy", "needle aside", thread="t", request=True).id
    return apart, asked, aside


def ids(rows):
    return [row["id"] for row in rows]


def test_only_a_caller_that_names_a_root_or_a_session_gets_just_that(app, talk):
    apart, asked, aside = talk
    for flags, env, expected in [
        ("", {}, [apart, asked, aside]),
        ("--root .agent-mail", {}, [apart]),
        ("", {"AM_ROOT": str(app.root)}, [apart]),
        ("--session dev", {}, [asked]),
    ]:
        assert ids(app.json(f"search needle {flags}", env=env)["results"]) == expected[::-1]
        assert ids(app.json(f"thread t {flags}", env=env)) == expected
        assert ids(map(json.loads, app.run(f"tail --json {flags}", env=env).out.splitlines())) == expected


def test_a_conversation_across_sessions_is_listed_once_and_whole(app, talk, source, monkeypatch):
    apart, asked, aside = talk
    monkeypatch.chdir(app.path)
    person = amq.Mailbox("user")
    root = person._caller.root()
    for criteria in (searching.Criteria(), searching.Criteria(thread="t")):
        joined, other = (summary.to_json(root) for summary in searching.threads(root, criteria, 2))
        assert (joined["messages"], joined["subject"], joined["sessions"]) == (2, "Parser", ["dev", "qa"])
        assert (joined["participants"], joined["addresses"]) == (["ann", "bob", "cy"], ["ann@dev", "bob@qa", "cy@qa"])
        assert (other["last_id"], other["session"], "addresses" in other) == (apart, "", False)
    assert [mail.id for mail in person.thread(aside[-8:])] == [asked, aside]
    assert [mail.id for mail in person.search("needle")] == [aside, asked, apart]
    hits = searching.thread_hits(root.in_session("qa"), "t")
    assert [(hit.entry.id, hit.root.session) for hit in hits] == [(aside, "qa"), (asked, "dev")]


def test_filters_and_text_tell_namesakes_apart(app, talk):
    apart, asked, aside = talk
    for flags, expected in {
        "--from ann": [asked, apart],
        "--from ann@dev": [asked],
        "--from ann@/": [apart],
        "--to bob@qa": [asked],
        "--to bob@dev": [],
    }.items():
        assert ids(app.json(f"search needle {flags}")["results"]) == expected, flags
    assert "no session and no linked project" in app.run("search needle --to bob@nowhere", status=2).err
    assert ids(app.json("thread t --agents cy@qa")) == [aside]
    for line in ("search needle", "tail"):
        assert "ann@dev -> bob@qa" in (shown := app.run(line).out) and "ann -> bob " in shown
    assert "ann@dev,bob@qa,cy@qa" in app.run("threads").out
    assert " ago bob@qa" in app.run("thread t").out and "## ann@dev → bob@qa" in app.run("thread t --markdown").out
    assert "bob -> cy" in app.run("tail --session qa").out


def test_a_sender_cannot_name_its_own_session(app):
    app.put("m", sender_address="lead@dev", to_addresses=["x"])
    assert "lead" not in app.run("tail").out + app.run("thread m").out + app.run("thread t --json").out


def test_thread_open_lists_the_unanswered_requests(app, talk):
    _, asked, aside = talk
    answered = app.send(request=True, thread="open")
    app.mailbox("bob").reply(answered, "yes")
    app.put("far", body="From another host", expects_reply=True).rename(app.box("bob") / "xfer-host-far.md")
    app.mailbox("cy", "qa").forward(aside, "ann")
    rows = app.json("thread open")
    assert {row["id"]: row["waiting_for"] for row in rows} == {"far": ["bob"], asked: ["bob@qa"], aside: ["ann@qa"]}
    assert ids(app.json("thread open --agents ann@dev")) == [asked]
    assert ids(app.json("thread open --me ann --session qa")) == [aside]
    shown = app.run("thread open")
    assert "From another host" in shown.out and "--id open" in shown.err
    assert "needle?" in app.run("thread open --include-body").out
    assert ids(app.json("thread --id open"))[0] == answered


def test_mail_whose_file_is_not_named_after_its_id(app, source):
    id = app.send("needle", thread="t")
    (app.box("bob") / f"{id}.md").rename(app.box("bob") / "xfer-host-1.md")
    cy = app.mailbox("cy")
    for _ in range(2):
        assert [mail.id for mail in cy.search("needle")] == [id]
        assert [[mail.id for mail in cy.thread(name)] for name in ("t", id, id[-8:])] == [[id]] * 3
        (app.box("ann", "outbox/sent") / f"{id}.md").unlink(missing_ok=True)
        assert [app.json(f"trace {name}")["message_id"] for name in (id, id[-8:], "xfer-host-1")] == [id] * 3


def test_trace_follows_a_message_into_other_sessions(app, talk, source):
    _, asked, _ = talk
    app.run("recv --me bob --session qa")
    whole = admin.trace(roots.find(Context(print, str(app.path))), asked[-8:]).to_json()
    [delivery], [receipt] = (whole["legs"][leg]["evidence"] for leg in ("delivery", "receipts"))
    assert whole["root"] == str(app.root / "dev") and delivery["session"] == receipt["session"] == "qa"
    assert (app.root / "dev" / delivery["path"]).exists()
    assert app.json(f"trace {asked} --root .agent-mail/dev")["legs"]["delivery"]["evidence"] == []


def test_doctor_checks_every_session(app, talk):
    for session in ("dev", "qa"):
        app.mailbox("ann", session).send("user", "look")
    shown = app.run("doctor --ops").out
    assert "Waiting for user: 2" in shown and re.search(r"\nbob@qa +1 ", shown) and "cy@dev" not in shown
    assert "bob has 1 unread message in session qa, and nothing is telling it" in shown
    assert "Waiting for user: 0" in app.run("doctor --ops --root .agent-mail").out
    app.box("bob", "receipts", "qa").rmdir()
    assert "in session qa: bob: missing:receipts" in app.run("doctor", status=1).out
    assert app.json("doctor")["mailboxes"][-1]["session"] == "qa"
    app.run("doctor --root .agent-mail")
    repaired = app.json("doctor --fix-mailboxes")
    assert (repaired["mailbox_repair"]["created_paths"], repaired["summary"]["error"]) == (
        ["qa/agents/bob/receipts"],
        0,
    )


def test_mail_to_another_project_is_found_by_its_senders_handle(app, infra):
    id = app.send("needle", to="dave@infra")
    for flags in ("--from ann", "--from ann@/", "--to dave@infra"):
        assert ids(app.json(f"search needle {flags}")["results"]) == [id], flags
