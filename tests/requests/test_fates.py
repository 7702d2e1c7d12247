"""What becomes of a request, and what its asker is told."""

import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from support import eventually

import amq


def fate(app, id, me="ann", session=""):
    return {row["handle"]: row.get("request") for row in app.mailbox(me, session).recipients(id)}


def failure(mailbox, id, **options):
    with pytest.raises(amq.TimedOutError) as caught:
        mailbox.resume(id, **{"timeout": 20} | options)
    return caught.value


def later(monkeypatch, seconds):
    now, now_ns = time.time, time.time_ns
    monkeypatch.setattr(time, "time", lambda: now() + seconds)
    monkeypatch.setattr(time, "time_ns", lambda: now_ns() + int(seconds * 1e9))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, None),
        ({"kind": "status"}, None),
        ({"kind": "todo", "fyi": True}, None),
        ({"kind": "todo", "request": False}, None),
        ({"request": True}, "open"),
        ({"kind": "question"}, "open"),
        ({"kind": "review_request"}, "open"),
        ({"kind": "todo", "refs": ["earlier"]}, "open"),
    ],
)
def test_what_is_a_request(app, options, expected):
    assert fate(app, app.send(**options)) == {"bob": expected}


def test_a_reply_that_inherits_its_kind_is_no_request_and_one_that_names_it_is(app):
    id, bob = app.send(kind="todo"), app.mailbox("bob")
    assert fate(app, bob.reply(id, "done").id, "bob") == {"ann": None}
    assert fate(app, bob.reply(id, "now you", kind="todo").id, "bob") == {"ann": "open"}


def test_status_says_read_not_answered(app):
    id = app.json("send --me ann --to bob,cy --thread t --body x --request")["id"]
    app.run("recv --me bob")
    assert app.run(f"status {id} --me ann").out == "bob  read, not answered\ncy   queued, never read\n"
    unknown = {"state": "unknown", "since": "", "detail": ""}
    first = app.json(f"status {id} --me ann")["recipients"][0]
    assert first == {"handle": "bob", "state": "done", "agent": unknown, "request": "open"}


def test_an_ack_answers_only_what_is_a_request_by_its_kind(app):
    todo, asked, bob = app.send(kind="todo"), app.send(request=True), app.mailbox("bob")
    assert len(list(bob.messages(0))) == 2
    assert (fate(app, todo), fate(app, asked)) == ({"bob": "answered"}, {"bob": "open"})


def test_only_a_request_by_kind_drops_out_after_a_week(app, monkeypatch):
    _, asked = app.send(kind="todo"), app.send(request=True)
    later(monkeypatch, 8 * 86_400)
    assert [row["id"] for row in app.mailbox("cy").overview()["requests"]] == [asked]


def test_progress_keeps_the_ask_waiting_and_the_lease_going(app):
    asker, bob = app.start("ask --me ann --to bob --body build --timeout 1m"), app.mailbox("bob")
    job = bob.recv(20, lease=5)
    app.run(f"reply --me bob --id {job.id} --progress --body half")
    [row] = app.mailbox("ann").recipients(job.id)
    assert (row["state"], row["request"], row["progress"]) == ("held", "open", "half")
    assert app.json("brief --me bob")["leased"]["first"][0]["lease_expires"] > job.lease_expires
    assert b"Asked" in asker.stderr.readline() and asker.stderr.readline() == b'bob: in progress: "half"\n'
    bob.reply(job.id, "nearly", outcome="progress")
    bob.reply(job.id, "built")
    assert "| built" in app.finish(asker).out and app.files("bob", "inbox/held") == []


def test_a_question_back_ends_the_ask_and_its_answer_closes_only_itself(app):
    asker, ann, bob = app.start("ask --me ann --to bob --body deploy --json"), app.mailbox("ann"), app.mailbox("bob")
    job = bob.recv(20)
    back = bob.reply(job.id, "where?", outcome="question").id
    ended = app.finish(asker, 4).json
    assert (ended["error"]["code"], [reply["body"] for reply in ended["replies"]]) == ("question", ["where?\n"])
    assert f"amq reply --id {back}" in ended["error"]["message"] and ann.overview()["needs_you"] == []
    bob.reply(ann.reply(back, "which ones are there?", outcome="question").id, "two")
    assert (fate(app, job.id), fate(app, back, "bob")) == ({"bob": "open"}, {"ann": "open"})
    ann.reply(back, "staging")
    assert (fate(app, back, "bob"), ann.status(job.id)) == ({"ann": "answered"}, {"bob": "held"})
    assert failure(ann, job.id, timeout=0.01).code == "timeout"
    bob.reply(job.id, "deployed")
    assert [reply.body for reply in ann.resume(job.id)] == ["deployed\n"]


def test_a_decline_a_cancel_and_an_expiry_end_the_wait_each_with_its_code(app):
    ann, declined, cancelled = app.mailbox("ann"), app.send(request=True), app.send(request=True)
    app.run(f"reply --me bob --id {declined} --decline --body", "not mine")
    ann.cancel(cancelled)
    errors = [failure(ann, id) for id in (declined, cancelled, app.send(request=True, expires=0.2))]
    assert [error.code for error in errors] == ["declined", "cancelled", "expired"]
    assert '"not mine"' in str(errors[0]) and f"amq forward {declined}" in str(errors[0])


def test_one_decline_does_not_end_the_wait_for_the_others(app):
    ann, id = app.mailbox("ann"), app.send(to="bob,cy", thread="t", request=True)
    app.mailbox("bob").reply(id, "no", outcome="declined")
    assert failure(ann, id, timeout=0.05, any=True).code == "timeout"
    app.mailbox("cy").reply(id, "yes")
    assert failure(ann, id).code == "declined" and "cy" in [reply.sender for reply in ann.resume(id, any=True)]


@pytest.mark.parametrize("reader", ["recv", "drain --include-body", "list", "brief", "monitor --peek --timeout 1ms"])
def test_no_reader_shows_withdrawn_or_expired_mail(app, reader):
    app.mailbox("ann").cancel(app.send("STALE", subject="STALE"))
    app.send("STALE", subject="STALE", expires=0.001)
    assert "STALE" not in app.run(f"{reader} --me bob", status=None).out


def test_cancel_withdraws_what_is_unread_tells_who_has_read_and_spares_who_has_answered(bare):
    app = bare.init("ann", "bob", "cy", "dee")
    id = app.send(to="bob,cy,dee", thread="t", request=True)
    app.mailbox("cy").recv()
    app.mailbox("dee").reply(id, "done")
    expected = [{"handle": "bob", "withdrawn": True}, {"handle": "cy", "withdrawn": False}]
    for reason in ("found", "again"):
        assert app.json(f"cancel {id[-8:]} --me ann --reason {reason}")["recipients"] == expected
    assert fate(app, id) == {"bob": "cancelled", "cy": "cancelled", "dee": "answered"}
    [notice] = app.json("recv --me cy")["messages"]
    assert (notice["cancels"], notice["priority"], notice["body"].split()[-1]) == (id, "urgent", "found")
    app.mailbox("cy").nack(id)
    assert (
        app.files("bob") == app.files("cy") == []
        and "needs no answer" in app.run(f"read --me bob --id {id}", status=3).err
    )
    assert app.json("thread --id t")[0]["withdrawn"] == ["bob", "cy"] and "[withdrawn]" in app.run("thread --id t").out
    assert f"inbox/withdrawn/{id}.md (cancelled)" in app.run(f"trace {id}").out


def test_against_a_reader_exactly_one_of_the_two_happens(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    with ThreadPoolExecutor(2) as pool:
        for number in range(60):
            id = app.send(request=True, thread=f"t{number}", kind="question")
            cancelling = pool.submit(ann.cancel, id)
            time.sleep(number / 40_000)
            was_read = bool(bob.recv(thread=f"t{number}", kind="question"))
            was_withdrawn = cancelling.result()["bob"]
            notices = [mail.header["cancels"] for mail in bob.messages(0)]
            assert (was_withdrawn, notices) == ((False, [id]) if was_read else (True, []))


@pytest.mark.parametrize(
    ("line", "status", "words"),
    [
        ("cancel 00000000 --me ann", 3, "not found"),
        ("cancel {open} --me bob", 3, "bob received it"),
        ("cancel {open} --me cy", 3, "not found"),
        ("cancel {answered} --me ann", 1, "has been answered by bob"),
        ("forward 00000000 --me ann --to cy", 3, "not found"),
        ("forward {open} --me cy --to bob", 3, "not found"),
        ("forward {answered} --me ann --to cy", 1, "no longer open (answered)"),
        ("forward {answered} --me bob --to cy", 1, "no longer open (answered)"),
        ("forward {open} --me bob --to ann", 2, "reply --ask"),
        ("forward {open} --me ann --to bob", 2, "has"),
        ("forward {open} --me bob --to bob", 2, "is you"),
        ("forward {open} --me bob", 2, "no recipient"),
        ("forward {open} --me bob --to cy,user", 2, "one agent"),
        ("send --me ann --to bob --body x --replaces {answered}", 1, "has been answered"),
        ("send --me ann --to bob --body x --replaces 00000000", 3, "not found"),
        ("send --me ann --to bob --body x --request --fyi", 2, "--fyi"),
        ("send --me ann --to bob --body x --expires 0", 2, "longer than 0"),
        ("reply --me bob --id {answered} --body x --decline", 1, "no longer open (answered)"),
        ("reply --me bob --id {answered} --body x --progress", 1, "no longer open (answered)"),
        ("reply --me bob --id {open} --body x --ask --decline", 2, "exclude"),
        ("reply --me ann --id {open} --body x --decline", 2, "your own"),
        ("ask --me ann --to bob --body x --fallback bob", 2, "asked already"),
        ("ask --me ann --to bob --body x --fallback ann", 2, "is you"),
        ("presence set --me bob --state asleep", 2, "working, idle"),
    ],
)
def test_a_wrong_call_gets_a_clear_error_and_changes_nothing(app, line, status, words):
    ids = {"open": app.send(request=True), "answered": app.send(request=True)}
    app.mailbox("bob").reply(ids["answered"], "done")
    before = app.snapshot()
    assert words in app.run(line.format(**ids), status=status).err
    assert app.snapshot() == before


def test_a_reader_that_was_away_sees_only_the_newest_report(app):
    app.send("other", thread="t")
    for number in range(100):
        app.send(f"build {number}", thread="ci", replaces="last")
    assert [mail.body for mail in app.mailbox("bob").messages(0)] == ["other\n", "build 99\n"]
    app.send("build 100", thread="ci", replaces="last", request=True)
    assert [mail.body for mail in app.mailbox("bob").messages(0)] == ["build 100\n"]
    for _ in range(2):
        app.send("build 101", thread="ci", replaces="last", key="k")
    assert ["cancels" in mail.header for mail in app.mailbox("bob").messages(0)] == [True, False]


def test_an_answer_after_the_expiry_leaves_it_expired(app, monkeypatch):
    id = app.send(request=True, expires=60)
    app.run("recv --me bob")
    later(monkeypatch, 61)
    app.mailbox("bob").reply(id, "late")
    assert fate(app, id) == {"bob": "expired"} and app.mailbox("ann").recv().body == "late\n"


@pytest.mark.parametrize("by", ["bob", "ann"])
def test_a_forward_carries_the_text_and_files_and_its_answer_ends_the_first_ask(app, by):
    (app.path / "log").write_text("lines")
    asker, cy = app.start("ask --me ann --to bob --attach log --body", "  why?\n\nsay"), app.mailbox("cy")
    id = app.mailbox("bob").recv(20).id
    eventually(lambda: app.files("ann", "outbox/sent"))
    copies = {app.json(f"forward {id} --me {by} --to cy --body", "Your area")["id"] for _ in range(2)}
    [copy] = cy.messages(0)
    assert ({copy.id}, copy.sender, copy.body) == (copies, "ann", "Your area\n\n  why?\n\nsay\n")
    assert copy.header["forwarded_by"] == by and Path(cy.save(copy.id, app.path / "out")[0]).read_text() == "lines"
    [row] = app.mailbox("ann").recipients(id)
    assert (row["request"], row["forwarded_to"], row["forwarded"]["request"]) == ("forwarded", "cy", "open")
    assert [app.json(f"brief --me {me}")["owed"]["count"] for me in ("bob", "cy")] == [0, 1]
    assert [request["to"] for request in cy.overview()["requests"]] == [["cy"]]
    cy.reply(copy.id, "because")
    assert "| because" in app.finish(asker).out
    assert ["cancels" in mail.header for mail in app.mailbox("bob").messages(0)] == [True] * (by == "ann")


def test_a_cancel_follows_a_chain_of_forwards(app):
    id = app.send(request=True)
    copy = app.mailbox("bob").forward(id, "cy").id
    assert "only forwarded" in app.run(f"cancel {copy} --me bob", status=1).err
    app.mailbox("cy").forward(copy, "bob")
    assert app.mailbox("ann").cancel(id) == {"bob": True}
    assert app.files("bob") == app.files("cy") == [] and failure(app.mailbox("ann"), id).code == "cancelled"


@pytest.mark.parametrize(
    ("asker", "first", "second", "answers"),
    [
        ("app/dev/ann", "bob --session qa", "cy", "app/qa/cy"),
        ("app/dev/ann", "bob --session qa", "cy --session dev", "app/dev/cy"),
        ("app/dev/ann", "bob", "cy --session qa", "app/qa/cy"),
        ("app/dev/ann", "bob", "dave@infra:qa", "infra/qa/dave"),
        ("infra/dev/dave", "bob@app:qa", "cy", "app/qa/cy"),
        ("infra/dev/dave", "bob@app:qa", "user@infra:dev", "infra/dev/user"),
    ],
)
def test_forwards_and_cancels_cross_sessions_and_projects(app, infra, asker, first, second, answers):
    projects = {"app": app, "infra": infra}
    project, session, me = asker.split("/")
    ours, root = projects[project].mailbox(me, session), projects[project].root / session
    there, their_session, handle = answers.split("/")
    for finish in ("reply", "cancel"):
        sent = projects[project].json(f"send --me {me} --root {root} --request --body x --to {first}")
        copy = app.json(f"forward {sent['id']} --me bob --root {sent['root']} --to {second}")["id"]
        if finish == "reply":
            projects[there].mailbox(handle, their_session).reply(copy, "here")
            assert [reply.sender for reply in ours.resume(sent["id"], timeout=1)] == [handle]
        else:
            assert ours.cancel(sent["id"]) == {handle: True}


def test_a_forward_to_where_no_answer_could_come_from_is_refused(app, infra):
    id = app.send(request=True)
    error = app.run(f"forward {id} --me bob --to cy --session dev", status=None)
    assert error.status and app.files("cy", session="dev") == [] and fate(app, id) == {"bob": "open"}


@pytest.mark.parametrize("let_down", ["declined", "gone", "limited"])
def test_a_fallback_answers(app, let_down):
    asker, bob = app.start("ask --me ann --to bob --body x --fallback cy --json"), app.mailbox("bob")
    id = bob.recv(20).id
    bob.reply(id, "no", outcome="declined") if let_down == "declined" else bob.set_state(let_down)
    app.mailbox("cy").reply(app.mailbox("cy").recv(20).id, "yes")
    assert [reply["from"] for reply in app.finish(asker).json["replies"]] == ["cy"] and app.files("ann") == []


def test_a_dead_letter_has_failed_and_can_be_forwarded_once(app):
    id, bob = app.send(request=True), app.mailbox("bob")
    bob.nack(bob.recv().id, dead=True)
    assert fate(app, id) == {"bob": "failed"}
    app.mailbox("ann").forward(id, "cy")
    app.run("dlq retry --me bob --all")
    assert (bob.recv(), app.mailbox("cy").recv().body) == (None, "hello\n")


def test_a_reply_tells_of_mail_that_it_may_have_crossed(app):
    id = app.send(request=True)
    assert "unread_in_thread" not in app.json(f"reply --me bob --id {id} --progress --body soon")
    app.send("one more thing"), app.send(thread="other")
    assert app.json(f"reply --me bob --id {id} --body x")["unread_in_thread"] == 1
    assert "amq recv --thread p2p/ann__bob" in app.run(f"reply --me bob --id {id} --body x").err


def test_refs_keep_the_first_and_the_last_49(app):
    ids, boxes = [app.send()], [app.mailbox("bob"), app.mailbox("ann")]
    for number in range(60):
        ids.append(boxes[number % 2].reply(ids[-1], "again").id)
    assert boxes[0].thread("p2p/ann__bob")[-1].refs == [ids[0], *ids[-50:-1]]


def test_archiving_reopens_nothing(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    half = app.send(to="bob,cy", thread="t", request=True)
    answered, noted, cancelled = (app.send(request=True) for _ in range(3))
    todo = app.send(kind="todo")
    ann.cancel(cancelled)
    list(bob.messages(0))
    for id in (half, answered):
        bob.reply(id, "done")
    bob.reply(noted, "soon", outcome="progress")
    list(ann.messages(0))
    before = ann.overview()["requests"]
    app.run("archive --older-than 0 --yes")
    assert ann.overview()["requests"] == before and [(r["id"], r["to"]) for r in before] == [
        (half, ["cy"]),
        (noted, ["bob"]),
    ]
    assert app.files("bob", "inbox/withdrawn") == [] and f"{todo}.md" not in app.files("ann", "outbox/sent")
    app.run("archive restore", str(next(app.root.glob("meta/archive/*.tar"))))
    assert ann.overview()["requests"] == before and fate(app, cancelled) == {"bob": "cancelled"}


def owes(app, me="bob"):
    return [row["id"] for row in app.json(f"brief --me {me}")["owed"]["first"]]


def test_an_open_request_is_not_archived(app):
    id = app.send(request=True)
    app.run("recv --me bob"), app.run("archive --older-than 0 --yes")
    assert owes(app) == [id]


def test_a_report_does_not_take_the_place_of_an_answer(app):
    report, id = app.send(me="bob", to="ann"), app.send(request=True)
    app.mailbox("bob").reply(id, "8443")
    assert app.json("send --me bob --to ann --replaces last --body report")["replaced"] == report
    assert [reply.body for reply in app.mailbox("ann").resume(id)] == ["8443\n"]


def test_a_reply_that_is_replaced_by_its_id_still_answers(app):
    id = app.send(request=True)
    app.send("8444", "ann", "bob", replaces=app.mailbox("bob").reply(id, "8443").id)
    assert [reply.body for reply in app.mailbox("ann").resume(id)] == ["8444\n"]


def test_a_reply_that_never_reaches_the_asker_answers_nothing(app):
    id, bob, cy = app.send(to="bob,cy", thread="t", request=True), app.mailbox("bob"), app.mailbox("cy")
    bob.recv(), cy.recv()
    answer = bob.reply(id, "mine", all=True).id
    cy.reply(answer, "to bob alone")
    bob.cancel(answer)
    assert fate(app, id) == {"bob": "open", "cy": "open"} and owes(app) == owes(app, "cy") == [id]


def test_an_exchange_about_a_progress_note_closes_nothing(app):
    id, ann, bob = app.send(request=True), app.mailbox("ann"), app.mailbox("bob")
    asked = ann.reply(bob.reply(id, "started", outcome="progress").id, "which branch?", kind="question").id
    bob.reply(asked, "main")
    told = ann.reply(bob.reply(id, "where to?", outcome="question").id, "staging").id
    bob.reply(told, "going there", fyi=True)
    assert (fate(app, id), fate(app, asked)) == ({"bob": "open"}, {"bob": "answered"})
    bob.reply(told, "deployed")
    assert fate(app, id) == {"bob": "answered"}


def test_a_senders_forward_spares_those_who_are_getting_on(bare):
    app = bare.init("ann", "bob", "cy", "dee", "eve")
    id = app.send(to="bob,cy,eve", thread="t", request=True)
    app.mailbox("bob").set_state("gone")
    app.mailbox("eve").reply(app.mailbox("eve").recv().id, "no", outcome="declined")
    assert "has" in app.run(f"forward {id} --me bob --to cy", status=2).err
    app.mailbox("ann").forward(id, "dee")
    assert fate(app, id) == {"bob": "forwarded", "cy": "open", "eve": "forwarded"} and app.files("eve") == []


def test_a_fallback_stands_in_for_whoever_has_it_and_only_once(bare):
    app = bare.init("ann", "bob", "cy", "dee")
    id = app.send(request=True)
    app.mailbox("bob").forward(id, "cy")
    for handle in ("cy", "dee"):
        app.mailbox(handle).set_state("gone")
    assert "waiting for dee" in str(failure(app.mailbox("ann"), id, fallback="dee", fail_fast=True))
    assert (len(app.files("dee")), app.files("cy")) == (1, [])


def test_a_cancel_takes_a_question_back_with_it(app):
    id = app.send(request=True)
    back = app.mailbox("bob").reply(id, "where?", outcome="question").id
    app.run("recv --me ann")
    app.mailbox("ann").cancel(id)
    assert (owes(app, "ann"), fate(app, back, "bob")) == ([], {"ann": "cancelled"})


@pytest.mark.parametrize("end", ["cancel", "late reply"])
def test_an_expired_request_is_stuck_until_it_is_dealt_with(app, end):
    id = app.send(request=True, expires=0.3)
    app.mailbox("bob").recv()
    eventually(lambda: app.json("brief --me ann")["stuck"]["count"])
    app.mailbox("ann").cancel(id) if end == "cancel" else app.mailbox("bob").reply(id, "late")
    assert app.json("brief --me ann")["stuck"]["count"] == 0
    app.run(f"cancel {id} --me ann", status=0 if end == "cancel" else 1)
