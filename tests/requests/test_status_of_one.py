"""`status ID`: anyone can ask, and it shows that message's own exchange."""

import re

import pytest
from support import letter
from test_fates import failure, later

import amq


def exchange(app, id, *words):
    return [(row["from"], row["role"], row["text"]) for row in app.json(f"status {id}", *words)["exchange"]]


@pytest.mark.parametrize("me", ["", "--me ann", "--me bob", "--me cy"])
@pytest.mark.parametrize("pinned_to", [None, "dev", "qa"])
def test_anyone_in_the_tree_sees_a_requests_fate(app, infra, me, pinned_to):
    id = app.mailbox("ann", "dev").send("bob", "port?", request=True).id
    app.mailbox("bob", "dev").reply(id, "8080")
    if pinned_to:
        app.pin(pinned_to)
    answered, _, _heading, request, answer = app.run(f"status {id[-8:]} {me}").out.splitlines()
    assert answered == "bob  answered" and re.fullmatch(rf'{id[-8:]}  ann   \w+ ago +request: "port\?"', request)
    assert re.fullmatch(r'\w{8}  bob   \w+ ago +answer: "8080"', answer)


def test_so_does_the_library_but_a_named_session_is_all_that_is_searched(app, infra):
    id, cy = app.mailbox("ann", "dev").send("bob", "port?", request=True).id, app.mailbox("cy", "qa")
    assert (cy.status(id), cy.recipients(id)[0]["request"]) == ({"bob": "queued"}, "open")
    assert "not found" in app.run(f"status {id} --session qa", status=3).err


def test_the_exchange_has_nothing_else_of_its_thread(app):
    id, ann, bob = app.send("deploy", request=True), app.mailbox("ann"), app.mailbox("bob")
    bob.reply(app.send("another", request=True, refs=[id]), "about that")
    bob.reply(id, "started", outcome="progress")
    bob.reply(ann.reply(bob.reply(id, "where?", outcome="question").id, "staging").id, "done")
    assert exchange(app, id) == [
        ("ann", "request", "deploy"),
        ("bob", "progress", "started"),
        ("bob", "question", "where?"),
        ("ann", "reply", "staging"),
        ("bob", "answer", "done"),
    ]
    assert app.mailbox("cy").exchange(id) == app.json(f"status {id}")["exchange"]


def test_a_long_exchange_keeps_its_answer(app):
    id, bob = app.send(request=True), app.mailbox("bob")
    for number in range(25):
        bob.reply(id, str(number))
    assert [text for _, _, text in exchange(app, id)] == ["hello", "0", *map(str, range(5, 25))]


def test_an_answer_that_crosses_a_cancel_is_shown(app):
    id, ann = app.send("deploy?", request=True), app.mailbox("ann")
    app.run("recv --me bob")
    ann.cancel(id)
    app.mailbox("bob").reply(id, "Deployed.")
    assert 'bob  cancelled, but bob has answered all the same: "Deployed."\n' in app.run(f"status {id}").out
    assert [(row["request"], row["late_answer"]) for row in ann.recipients(id)] == [("cancelled", "Deployed.")]
    assert exchange(app, id)[-1] == ("bob", "answer", "Deployed.")
    resumed = app.run(f"ask --me ann --resume {id}", status=4)
    assert "Deployed." in resumed.out and "may have been done" in resumed.err and "ask again" not in resumed.err


def test_so_is_one_that_crosses_a_forward_or_an_expiry(app, monkeypatch):
    forwarded, expired, bob = app.send(request=True), app.send(request=True, expires=60), app.mailbox("bob")
    app.run("drain --me bob")
    app.mailbox("ann").forward(forwarded, "cy")
    later(monkeypatch, 61)
    for id in (forwarded, expired):
        bob.reply(id, "Done.")
        assert bob.recipients(id)[0]["late_answer"] == "Done."


def test_a_request_from_another_project_and_a_forwarded_copy_have_their_fates(app, infra):
    id = infra.mailbox("dave").send("bob@app", "port?", request=True).id
    copy = app.mailbox("bob").forward(id, "cy").id
    app.mailbox("cy").reply(copy, "8080")
    assert app.run(f"status {id}").out.startswith("bob  forwarded to cy: answered\n")
    assert app.run(f"status {copy} --me bob").out.startswith("cy  answered\n")


def test_a_short_id_that_fits_the_mail_of_two_agents_is_refused(app):
    for handle in ("ann", "bob"):
        id = f"{handle}-0a1b2c3d"
        app.put(id, letter(id, to=["cy"], **{"from": handle}), "outbox/sent", handle)
    assert "several ids" in app.run("status 0a1b2c3d", status=2).err


def test_a_fallback_that_cannot_be_sent_ends_the_wait_with_the_id(app):
    app.mailbox("bob").set_state("gone")
    (body := app.path / "body").write_text("x" * ((10 << 20) - 400))
    result = app.run(f"ask --me ann --to bob --fallback cy --json --body @{body}", status=4).json
    assert (app.files("bob"), app.files("cy")) == ([f"{result['id']}.md"], [])
    assert result["error"]["code"] == "gone" and "could not be forwarded to cy" in result["error"]["message"]


@pytest.mark.parametrize("outcome", ["", "declined"])
def test_a_reply_counts_however_far_behind_its_writers_clock_is(app, monkeypatch, outcome):
    id, ann, bob = app.send(request=True), app.mailbox("ann"), app.mailbox("bob")
    with monkeypatch.context() as patch:
        later(patch, -30 * 86_400)
        bob.reply(id, "first", outcome=outcome)
        if outcome:
            later(patch, -60)
            bob.reply(id, "a follow-up")
    app.run("drain --me ann")
    assert ann.recipients(id)[0]["request"] == (outcome or "answered") and ann.overview()["requests"] == []
    if outcome:
        assert failure(ann, id).code == "declined"
    else:
        assert [reply.body for reply in ann.resume(id, timeout=0)] == ["first\n"]
    with pytest.raises(amq.AmqError, match="has been answered"):
        ann.cancel(id)
    with pytest.raises(amq.AmqError, match="no longer open"):
        bob.reply(id, "more", outcome="progress")
