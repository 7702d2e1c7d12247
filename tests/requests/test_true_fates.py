"""A fate stays true when a clock is wrong, a command fails halfway, or mail travels in a roundabout way."""

import errno
import json
import os

import pytest
from test_edges import far_mail, first  # noqa: F401
from test_fates import fate, later, owes

import amq
from amq import cli, layer
from amq.base import codec, fs
from amq.hosts.follow_up import FollowUp
from amq.requests import copying


def bodies(app, me, session=""):
    return [mail.body.strip() for mail in app.mailbox(me, session).messages(0)]


def given_back_after_its_cancel(app):
    """As a program that knows no marks leaves it."""
    id = app.send("STALE", subject="STALE")
    app.mailbox("ann").cancel(id)
    app.box("bob", f"inbox/withdrawn/{id}.md").rename(app.box("bob") / f"{id}.md")
    return id


@pytest.mark.parametrize(
    "reader",
    ["recv", "recv --peek", "recv --lease 1m", "drain", "list", "monitor --peek --timeout 1ms", "read --id {}"],
)
def test_no_reader_hands_out_mail_that_is_marked_as_called_off(app, reader):
    id = given_back_after_its_cancel(app)
    assert "STALE" not in app.run(f"{reader.format(id)} --me bob", status=None).out
    assert (app.files("bob"), app.files("bob", "inbox/withdrawn")) == ([], [f"{id}.md"])


def test_nor_does_a_drain_that_reads_in_bulk(app, monkeypatch, capfd):
    given_back_after_its_cancel(app)
    app.send("FRESH")
    monkeypatch.setattr(codec, "BULK", 1)
    assert cli.run(["drain", "--me", "bob", "--root", str(app.root)]) == 0
    shown = capfd.readouterr().out
    assert "FRESH" in shown and "STALE" not in shown


def test_last_is_what_was_sent_last_after_the_clock_steps_back(app, monkeypatch):
    ann = app.mailbox("ann")
    app.send("one", request=True)
    later(monkeypatch, -60)
    two = app.send("two", request=True)
    app.mailbox("bob").reply(two, "to two")
    assert [reply.body for reply in ann.resume("last", timeout=0)] == ["to two\n"]
    app.send("three")
    for _ in range(2):
        app.send("four", replaces="last", key="k")
    assert sorted(bodies(app, "bob")) == ["four", "one", "two"]


def test_mail_that_another_program_has_sent_can_be_last(app):
    app.send("one")
    newest = app.send("two")
    order = app.box("ann", "outbox/order")
    order.write_text(order.read_text().replace(f"{newest}.md\n", ""))
    app.send("three", replaces="last")
    assert bodies(app, "bob") == ["one", "three"]


def test_a_cancel_reaches_plain_mail_that_was_handed_over(app):
    id = app.send("deploy v1")
    app.run("handover bob --to cy")
    assert app.mailbox("ann").cancel(id) == {"cy": True}
    assert "deploy v1" not in bodies(app, "cy") and bodies(app, "bob") == []


def test_a_cancel_reaches_each_copy_of_plain_mail_even_after_its_forwarder_has_gone(bare):
    app = bare.init("ann", "bob", "cy", "dee", "eve")
    id, bob = app.send("deploy v1"), app.mailbox("bob")
    copy = bob.forward(id, "cy").id
    bob.forward(id, "dee")
    app.mailbox("cy").forward(copy, "eve")
    app.run("recv --me cy"), app.run("recv --me bob"), app.run("agent remove bob --yes")
    assert app.mailbox("ann").cancel(id) == {"bob": True, "cy": False, "dee": True, "eve": True}
    assert app.mailbox("cy").recv().header["cancels"] == copy and app.files("dee") == app.files("eve") == []


@pytest.mark.parametrize("is_a_race", [False, True])
def test_cancelled_mail_and_its_notice_are_not_forwarded(app, monkeypatch, is_a_race):
    id, bob = app.send(), app.mailbox("bob")
    app.run("recv --me bob")
    if is_a_race:
        first(monkeypatch, copying, "send_copy", lambda: app.mailbox("ann").cancel(id))
    else:
        app.mailbox("ann").cancel(id)
    with pytest.raises(amq.AmqError, match="is cancelled"):
        bob.forward(id, "cy")
    assert "notice" in app.run(f"forward {bob.recv().id} --me bob --to cy", status=2).err and app.files("cy") == []


@pytest.mark.parametrize("options", [{}, {"expects_reply": True}])
def test_a_cancel_from_another_host_follows_a_forward_that_it_did_not_know_of(app, far_mail, options):  # noqa: F811
    far_mail("m", **options)
    app.mailbox("ann").forward("m", "bob")
    last = app.mailbox("bob").forward(app.mailbox("bob").recv().id, "cy").id
    app.run("recv --me cy")
    far_mail("notice", cancels="m")
    assert [notice.header["cancels"] for notice in app.mailbox("cy").messages(0)] == [last]


def test_a_handover_passes_on_no_notice_and_an_answer_stays_an_answer(app):
    cancelled, bob = app.send(request=True), app.mailbox("bob")
    app.run("recv --me bob --lease 1h")
    app.mailbox("ann").cancel(cancelled)
    asked = bob.send("ann", "which port?", request=True).id
    app.mailbox("ann").reply(asked, "8080")
    done = app.json("handover bob --to cy")
    assert (done["requests"], len(done["mail"]), app.files("bob", "inbox/held")) == ([], 1, [])
    note, answer = app.mailbox("cy").messages(0)
    assert (answer.mail_type, answer.body) == ("reply", "8080\n") and "asks" not in note.body
    assert fate(app, asked, "bob") == {"ann": "answered"}
    assert [mail.mail_type for mail in bob.messages(0)] == ["notice"]


def test_forwarding_an_unread_answer_that_asks_something_reopens_nothing(app):
    id = app.send(request=True)
    answer = app.mailbox("bob").reply(id, "done; now review it", kind="review_request").id
    app.mailbox("ann").forward(answer, "cy")
    assert fate(app, id) == {"bob": "answered"} and app.files("ann") == []


@pytest.mark.parametrize(("owner", "heir"), [("", "qa"), ("dev", ""), ("dev", "qa")])
def test_a_handover_reaches_the_heir_where_it_runs_and_tells_the_owner(app, infra, owner, heir):
    ann, bob, cy = app.mailbox("ann", owner), app.mailbox("bob", owner), app.mailbox("cy", heir)
    read, unread = (ann.send("bob", body, request=True).id for body in ("read", "unread"))
    bob.ack(bob.recv().id)
    cy.set_state("idle")
    handover = layer.Handover(layer.Queue(app.root / owner), "bob", "cy")
    handover.announce("user", "Yours", "key")
    assert [row["problem"] for row in handover.pass_on(handover.open_mail())] == ["", ""]
    _, *copies = cy.messages(0)
    for copy in copies:
        cy.reply(copy.id, f"did {copy.body}")
    assert [ann.resume(id, timeout=0)[0].body for id in (read, unread)] == ["did read\n", "did unread\n"]
    assert [notice.header["cancels"] for notice in bob.messages(0)] == [read]


@pytest.mark.parametrize("by", ["ann", "bob"])
@pytest.mark.parametrize(("here", "there"), [("", "qa"), ("dev", "")])
def test_a_forward_reaches_an_agent_where_it_runs(app, infra, by, here, there):
    ann, cy = app.mailbox("ann", here), app.mailbox("cy", there)
    id = ann.send("bob", "x", request=True).id
    cy.set_state("idle")
    app.mailbox(by, here).forward(id, "cy")
    cy.reply(cy.recv().id, "here")
    assert [reply.body for reply in ann.resume(id, timeout=0)] == ["here\n"]


def test_a_forward_to_one_that_runs_in_several_other_sessions_names_them(app, infra):
    id = app.send(request=True)
    for session in ("dev", "qa"):
        app.mailbox("cy", session).set_state("idle")
    assert "cy@dev or cy@qa" in app.run(f"forward {id} --me bob --to cy --root {app.root}", status=2).err


@pytest.mark.parametrize("by", ["ann", "bob"])
def test_a_request_can_follow_its_recipient_into_a_session(app, infra, by):
    id, bob = app.send(request=True), app.mailbox("bob", "qa")
    app.run(f"forward {id} --me {by} --to bob@qa")
    bob.reply(bob.recv().id, "here")
    assert app.run(f"status {id} --me ann").out.splitlines()[0].endswith(": answered") and app.files("bob") == []


@pytest.mark.parametrize("is_request", [True, False])
@pytest.mark.parametrize("line", ["cancel {} --me ann", "forward {} --me bob --to cy"])
def test_a_dead_letter_that_is_cancelled_or_forwarded_needs_nobody(app, is_request, line):
    id, bob = app.send(request=is_request), app.mailbox("bob")
    bob.nack(bob.recv().id, dead=True)
    assert bob.overview()["needs_you"]
    app.run(line.format(id[-8:]))
    assert bob.overview()["needs_you"] == [] and bodies(app, "cy") == ["hello"] * line.startswith("forward")


def test_a_request_is_followed_however_often_it_is_forwarded(app):
    id = copy = app.send(request=True)
    holder, other = app.mailbox("bob"), app.mailbox("cy")
    for _ in range(23):
        copy = holder.forward(copy, other.me).id
        holder, other = other, holder
    assert [request["to"] for request in holder.overview()["requests"]] == [["cy"]]
    holder.reply(copy, "at last")
    assert [reply.body for reply in app.mailbox("ann").resume(id, timeout=0)] == ["at last\n"]


def test_marks_that_lead_round_in_a_circle_end_the_chain(app):
    id = app.send(to="bob,cy", thread="t", request=True)
    for holder, other in (("bob", "cy"), ("cy", "bob")):
        app.box(holder, "inbox/marks").mkdir()
        app.box(holder, f"inbox/marks/{id}.json").write_text(json.dumps({"fate": "forwarded", "to": other, "as": id}))
    assert fate(app, id) == {"bob": "forwarded", "cy": "forwarded"}


@pytest.mark.parametrize("outcome", ["", "declined", "progress", "question"])
@pytest.mark.parametrize("through_a_follow_up", [False, True])
def test_a_reply_to_a_request_says_nothing_of_another_that_it_cites(app, outcome, through_a_follow_up):
    one = app.send(request=True)
    two = app.send(request=True, refs=[one])
    replied_to = app.mailbox("ann").reply(two, "and also").id if through_a_follow_up else two
    app.run("drain --me bob")
    app.mailbox("bob").reply(replied_to, "about two", outcome=outcome)
    assert app.run(f"status {one} --me ann").out == "bob  read, not answered\n" and one in owes(app)
    assert fate(app, two) == {"bob": {"": "answered", "declined": "declined"}.get(outcome, "open")}


def test_nor_does_it_once_that_request_is_archived(app):
    one = app.send(request=True)
    app.mailbox("bob").reply(app.send(request=True, refs=[one]), "about two")
    app.run("drain --me bob"), app.run("drain --me ann"), app.run("archive --older-than 0 --yes")
    assert fate(app, one) == {"bob": "open"} and owes(app) == [one]


def test_one_message_can_answer_two_requests(app):
    ids = [app.send(request=True), app.send(request=True)]
    app.send("both", "ann", "bob", refs=ids)
    assert [fate(app, id) for id in ids] == [{"bob": "answered"}] * 2


def with_a_full_inbox(monkeypatch, handle):
    create = fs.create

    def failing(path, *arguments, **options):
        if f"/agents/{handle}/inbox/tmp/" in path:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC), path)
        return create(path, *arguments, **options)

    monkeypatch.setattr(fs, "create", failing)


def test_a_forward_whose_notice_fails_says_what_was_done_and_can_be_finished(app, monkeypatch):
    id, ann = app.send(request=True), app.mailbox("ann")
    app.run("recv --me bob")
    with monkeypatch.context() as patch, pytest.raises(amq.DeliveryError) as caught:
        with_a_full_inbox(patch, "bob")
        ann.forward(id, "cy")
    assert f"was forwarded to cy as {caught.value.id}" in str(caught.value) and "nothing was" not in str(caught.value)
    assert ann.forward(id, "cy").id == caught.value.id and app.files("cy") == [f"{caught.value.id}.md"]
    assert app.mailbox("bob").recv().header["cancels"] == id


def test_a_cancel_that_fails_for_one_still_reaches_the_others(app, monkeypatch):
    id, ann = app.send(to="bob,cy", thread="t", request=True), app.mailbox("ann")
    app.run("recv --me bob")
    with monkeypatch.context() as patch, pytest.raises(amq.DeliveryError) as caught:
        with_a_full_inbox(patch, "bob")
        ann.cancel(id)
    assert (caught.value.id, caught.value.delivered, caught.value.undelivered) == (id, ("cy",), ("bob",))
    assert app.files("cy") == [] and ann.cancel(id) == {"bob": False, "cy": True}
    assert app.mailbox("bob").recv().header["cancels"] == id


def test_a_recipients_forward_whose_mark_fails_names_the_copy(app):
    id, bob = app.send(request=True), app.mailbox("bob")
    app.box("bob", "inbox/marks").write_text("not a directory")
    with pytest.raises(amq.DeliveryError) as caught:
        bob.forward(id, "cy")
    assert app.files("cy") == [f"{caught.value.id}.md"]


def test_nor_does_the_brief_quote_mail_that_is_called_off(app):
    given_back_after_its_cancel(app)
    assert app.json("brief --me bob")["unread"]["count"] == 0


def test_an_answer_from_a_very_slow_clock_brings_no_reminder_and_no_news(app, monkeypatch):
    answered, unanswered = app.send(request=True), app.send(request=True)
    with monkeypatch.context() as patch:
        later(patch, -30 * 86_400)
        app.mailbox("bob").reply(answered, "done")
    app.run("drain --me bob"), app.run("drain --me ann")
    app.mailbox("bob").set_state("gone")
    asker, recipient = (FollowUp(app.mailbox(handle)._caller.inbox()) for handle in ("ann", "bob"))
    for words in (asker.news(), recipient.reminder()):
        assert unanswered[-8:] in words and answered[-8:] not in words


def test_a_senders_forward_takes_the_place_of_a_plain_dead_letter(app):
    id, bob = app.send(), app.mailbox("bob")
    bob.nack(bob.recv().id, dead=True)
    assert len({app.mailbox("ann").forward(id, "cy").id for _ in range(2)}) == 1
    assert bob.overview()["needs_you"] == [] and bodies(app, "cy") == ["hello"]
