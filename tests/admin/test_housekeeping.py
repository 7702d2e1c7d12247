"""Archives, removals and purges leave all that a request needs, and open none again."""

import errno
import os
import time

import pytest

from amq.admin import archive, restoring
from amq.admin import operations as admin
from amq.base import clock, fs
from amq.base.errors import AmqError
from amq.queue import roots
from amq.queue.context import Context

ARCHIVE = "archive --older-than 0 --yes"


@pytest.fixture
def root(app):
    return roots.find(Context(lambda _: None, str(app.path)), str(app.root))


@pytest.fixture
def notes(app):
    (path := app.path / "notes").write_text("attached")
    return path


def fate(mailbox, id):
    return mailbox.recipients(id)[0]["request"]


def open_ids(app):
    return [row["id"] for row in app.json("thread open")]


def fail_for(monkeypatch, function, part):
    """Have a function of `fs` fail for the paths that contain this part."""
    real = getattr(fs, function)

    def failing(path, *more, **options):
        if part in path:
            raise OSError(errno.EACCES, "Permission denied", path)
        return real(path, *more, **options)

    monkeypatch.setattr(fs, function, failing)


@pytest.mark.parametrize("end", ["answer", "cancel"])
def test_a_request_that_went_through_a_removed_session_still_leads_to_whoever_has_it(app, end):
    app.sessions("dev", "ops")
    ann, bob, cy = app.mailbox("ann", "dev"), app.mailbox("bob", "ops"), app.mailbox("cy", "dev")
    id = ann.send("bob@ops", "why?", request=True).id
    bob.forward(bob.recv().id, "cy@dev")
    app.run("session remove ops --yes")
    assert open_ids(app) == [id]
    if end == "answer":
        cy.reply(cy.recv().id, "because")
        assert ann.resume(id, timeout=0)[0].sender == "cy"
    else:
        assert ann.cancel(id) == {"cy": True} and cy.recv() is None


def test_what_was_cancelled_in_a_removed_session_stays_so_when_it_is_restored(app):
    app.sessions("ops")
    id = (ann := app.mailbox("ann", "ops")).send("bob", "why?", request=True).id
    app.run("drain --me bob --session ops")
    ann.cancel(id)
    app.run("drain --me bob --session ops")
    [file] = app.json("session remove ops --yes")["archives"]
    app.run("session create ops"), app.run("archive restore --session ops", file)
    assert fate(app.mailbox("ann", "ops"), id) == "cancelled" and open_ids(app) == []


def test_an_open_question_stays_until_status_stops_listing_it(app, root, monkeypatch):
    id = app.send(kind="question")
    app.run("recv --me bob")
    app.run(ARCHIVE)
    assert [row["id"] for row in app.json("status")["requests"]] == [id] and fate(app.mailbox("ann"), id) == "open"
    later = time.time_ns() + 8 * 86_400 * clock.SECOND
    monkeypatch.setattr(time, "time_ns", lambda: later)
    monkeypatch.setattr(time, "time", lambda: later / clock.SECOND)
    counts = archive.Plan(root, 0).counts()
    assert (counts.messages, counts.sent_copies) == (1, 1)


@pytest.mark.parametrize("session", ["", "ops"])
@pytest.mark.parametrize("how", ["removal", "decline", "purge", "purge and removal"])
def test_a_request_that_its_recipient_has_dropped_can_be_forwarded_with_its_attachment(app, notes, how, session):
    app.sessions("ops")
    ann, bob = app.mailbox("ann"), app.mailbox("bob", session)
    there = f"--root {app.root / session}"
    id = ann.send(f"bob@/{session}", "why?", request=True, attach=notes).id
    bob.recv()
    if how == "decline":
        bob.reply(id, "no", outcome="declined")
    elif how == "removal":
        bob.release(id), bob.read(id)
    else:
        bob.nack(id, dead=True)
        app.run(f"dlq purge --me bob --yes {there}")
    if "removal" in how:
        app.run("session remove ops --yes" if session else "agent remove bob --yes")
    app.run("drain --me ann")
    app.run(f"{ARCHIVE} {there}", status=None), app.run(ARCHIVE)
    assert fate(ann, id) == ("failed" if "purge" in how else "declined")
    copy = ann.forward(id, "cy@/")
    cy = app.mailbox("cy")
    assert len(cy.save(copy.id, app.path / "out")) == 1
    cy.reply(copy.id, "because")
    assert "cy" in [reply.sender for reply in ann.resume(id, timeout=0)]


def answered_question(app):
    id = app.send(kind="question")
    app.run("recv --me bob")
    between = time.time_ns()
    answer = app.mailbox("bob").reply(id, "yes").id
    app.run("recv --me ann")
    return id, answer, between


def test_a_request_and_its_answer_go_into_one_archive(app, root, monkeypatch):
    _, _, between = answered_question(app)
    with monkeypatch.context() as patch:
        patch.setattr(time, "time_ns", lambda: between)
        assert archive.Plan(root, 0).paths == []
    assert app.json(ARCHIVE)["messages"] == 2


def test_a_request_that_was_archived_apart_from_its_answer_is_restored_with_it(app, root):
    id, _, _ = answered_question(app)
    plan = archive.Plan(root, 0)
    plan.other_messages = []  # As 1.1.0 planned, if the answer was newer than the cut-off.
    first = archive.store(plan)
    app.run(ARCHIVE)
    restoring.restore(root, first)
    assert fate(app.mailbox("ann"), id) == "answered" and open_ids(app) == []


def test_a_request_that_cannot_be_removed_keeps_its_answer_and_stops_nothing_else(app, root, monkeypatch):
    id, answer, _ = answered_question(app)
    fail_for(monkeypatch, "remove", f"ann/outbox/sent/{id}")
    with pytest.raises(AmqError, match=r"all the mail is in .*\.tar, but some of it is still in the queue"):
        admin.archive(root, 0, lambda _: True)
    assert (app.files("ann", "inbox/cur"), app.files("bob", "inbox/cur")) == ([f"{answer}.md"], [])
    assert open_ids(app) == []


def test_mail_whose_file_is_not_named_after_its_id_is_archived_and_restored(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    id = app.send(request=True)
    (app.box("bob") / f"{id}.md").rename(app.box("bob") / "xfer-host-1.md")
    bob.read(id)
    assert app.json(ARCHIVE)["messages"] == 0
    bob.reply(id, "yes"), ann.resume(id, timeout=0)
    archived = app.json(ARCHIVE)
    assert (archived["messages"], archived["sent_copies"]) == (2, 2)
    app.run("archive restore", archived["file"])
    assert app.files("bob", "inbox/cur") == ["xfer-host-1.md"] and open_ids(app) == []


def test_a_purged_request_has_failed_even_if_its_dead_letter_had_no_receipt(app):
    id = app.send(request=True)
    (bob := app.mailbox("bob")).nack(bob.recv().id, dead=True)
    next(app.box("bob", "receipts").iterdir()).unlink()
    app.run("dlq purge --me bob --yes")
    assert fate(app.mailbox("ann"), id) == "failed"


def test_cleanup_leaves_the_copy_that_an_unfinished_retry_needs(app, root, monkeypatch):
    id = app.send(request=True)
    (bob := app.mailbox("bob")).nack(bob.recv().id, dead=True)
    [envelope] = app.box("bob", "dlq/new").iterdir()
    pending = b'"retry_count": 1, "retry_state": "pending", "retry_pending": true'
    head, _, original = envelope.read_bytes().partition(b"\n---\n")
    envelope.write_bytes(head.replace(b'"source_dir"', pending + b', "source_dir"') + b"\n---\n" + original)
    for name in (f".{id}.md.tmp-1-2-3", "stuck", "other"):
        (app.box("bob", "inbox/tmp") / name).write_bytes(original)
        os.utime(app.box("bob", "inbox/tmp") / name, (0, 0))
    fail_for(monkeypatch, "remove", "other")
    with pytest.raises(AmqError, match="removed 1 of 2 files"):
        admin.cleanup(root, 1, None, False).carry_out()
    app.run(f"dlq retry --me bob --id {envelope.stem}")
    assert bob.recv().id == id


def test_an_asker_who_is_out_of_reach_does_not_keep_the_other_requests_open(app, infra):
    far = infra.mailbox("dave").send("bob@app", "first", request=True).id
    owed, own = app.send(request=True), app.send(me="bob", to="cy", request=True)
    app.run("drain --me bob")
    app.run("peer remove infra")
    assert f"{far} is closed, but dave@infra could not be told" in app.run("agent remove bob --yes").err
    assert fate(app.mailbox("ann"), owed) == "declined" and f"{own}.md" not in app.files("cy")


def test_an_agent_stays_while_one_of_its_requests_cannot_be_closed(app, root, monkeypatch):
    first, second = app.send(request=True), app.send(me="cy", request=True)
    app.run("drain --me bob")
    with monkeypatch.context() as patch:
        fail_for(patch, "create", "agents/ann/inbox")
        with pytest.raises(AmqError, match=f"closed {second[-8:]}, but nothing was removed.*{first[-8:]}: "):
            admin.remove(root, "bob", lambda *_: None, lambda: None)
    assert open_ids(app) == [first]
    app.run("agent remove bob --yes")
    assert open_ids(app) == []


def test_a_removal_changes_nothing_while_an_archive_runs(app, root):
    app.send(request=True)
    app.run("drain --me bob")
    before = app.snapshot()
    with archive.lock(root):
        assert "another archive" in app.run("agent remove bob --yes", status=1).err
    assert app.snapshot() == before


def test_an_agent_that_asked_its_namesake_is_removed_from_one_session_or_from_all(app):
    app.sessions("dev", "qa")
    app.mailbox("bob", "dev").send("bob@qa", "why?", request=True)
    app.run("drain --me bob --session qa")
    app.mailbox("cy", "qa").send("ann", "hello")
    assert app.json("agent remove cy@qa --yes")["removed"] == "cy" and not app.box("cy").exists()
    app.mailbox("ann", "dev").send("user", "hello"), app.run("drain --me ann --session qa")
    assert app.json("agent remove ann@qa --yes")["removed"] == "ann@qa"
    assert (app.files("ann", "inbox/cur", "qa"), len(app.files("ann", "outbox/sent", "dev"))) == ([], 1)
    assert len(app.json("agent remove bob --yes")["archives"]) == 2


def test_an_unread_notice_does_not_keep_an_agent_from_being_removed(app):
    id = app.send(request=True)
    app.run("drain --me bob")
    app.mailbox("ann").cancel(id)
    assert app.files("bob")
    app.run("agent remove bob --yes")
