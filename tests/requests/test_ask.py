import pytest
from support import eventually, linux_only

import amq


def answer(mailbox, body="8443"):
    question = mailbox.recv(timeout=20)
    assert question.kind == "question"
    return mailbox.reply(question.id, body).id


@pytest.mark.parametrize(
    ("source", "flags", "target"),
    [
        ("", "--to bob", "app//bob"),
        ("dev", "--to bob --session qa", "app/qa/bob"),
        ("dev", "--to dave@infra:qa", "infra/qa/dave"),
        ("", "--to dave@infra", "infra//dave"),
    ],
)
@pytest.mark.parametrize("cut_short", ["", "timeout", "kill"])
def test_ask_gets_its_answer_and_leaves_other_mail(app, infra, source, flags, target, cut_short):
    project, session, handle = target.split("/")
    theirs = {"app": app, "infra": infra}[project].mailbox(handle, session)
    other = app.mailbox("cy", source).send("ann", "unrelated").id
    if source:
        app.pin(source)
    asker = app.start(f"ask --me ann {flags} --body port? --json --timeout {'1ms' if cut_short == 'timeout' else '1m'}")
    if cut_short == "timeout":
        result = app.finish(asker, status=4).json
        assert (result["waiting_for"], result["error"]["code"]) == ([handle], "timeout")
        assert app.json(f"status {result['id']} --me ann")["recipients"] == result["recipients"]
        assert [(r["handle"], r["state"], r["request"]) for r in result["recipients"]] == [(handle, "queued", "open")]
        asker = app.popen(["sh", "-c", f"{result['resume']} --json"])
    elif cut_short == "kill":
        eventually(lambda: app.files("ann", "outbox/sent", source))
        asker.kill()
        asker = app.start("ask --resume last --me ann --json")
    reply = answer(theirs)
    result = app.finish(asker)
    assert ([(r["id"], r["body"]) for r in result.json["replies"]], result.err) == ([(reply, "8443\n")], "")
    assert (app.files("ann", "inbox/new", source), app.files("ann", "inbox/cur", source)) == (
        [f"{other}.md"], [f"{reply}.md"],
    )  # fmt: skip


def test_several_recipients_are_awaited_and_a_resume_has_every_reply(app):
    asker = app.start("ask --me ann --all --any --body ready?")
    answer(app.mailbox("bob"), "yes")
    first = app.finish(asker)
    assert "| yes" in first.out
    id = first.out.splitlines()[0].split(" replies to ")[1]
    partial = app.run(f"ask --me ann --resume {id[-8:]} --timeout 1ms", status=4)
    assert "waiting for cy" in partial.err and "| yes" in partial.out
    answer(app.mailbox("cy"), "no")
    app.run("recv --me ann")
    assert [r["body"] for r in app.json(f"ask --me ann --resume {id}")["replies"]] == ["yes\n", "no\n"]


@linux_only  # For /dev/full.
def test_an_answer_that_could_not_be_shown_stays_unread(app):
    id = app.send()
    app.mailbox("bob").reply(id, "ok")
    app.sh(f"amq ask --me ann --resume {id} >/dev/full", status=1)
    assert len(app.files("ann")) == 1


def test_ask_stops_when_the_question_is_dead_lettered(app):
    asker = app.start("ask --me ann --to bob --body x --timeout 0")
    bob = app.mailbox("bob")
    bob.nack(bob.recv(timeout=20).id, dead=True)
    assert "DLQ of bob" in app.finish(asker, status=4).err


def test_ask_from_a_set_up_terminal_resumes_in_the_source_session(app, infra):
    line = "ask --me ann --from-session dev --session qa --to bob --body x --timeout 1ms --json"
    resume = app.run(line, status=4).json["resume"]
    answer(app.mailbox("bob", "qa"))
    assert "| 8443" in app.sh(resume).out


def test_resume_takes_no_new_content(app):
    app.run(f"ask --me ann --resume {app.send()} --body more", status=2)
    app.run("ask --me ann --resume last", status=3)


def test_the_library_asks_and_resumes(app):
    ann = app.mailbox("ann")
    with pytest.raises(amq.TimedOutError) as timeout:
        ann.ask("bob", "port?", timeout=0.01)
    answer(app.mailbox("bob"))
    assert [reply.body for reply in ann.resume(timeout.value.id)] == ["8443\n"]
    assert ann.recv() is None


def test_status_finds_routed_mail_that_names_no_target(app, infra):
    sent = app.put("m", box="outbox/sent", me="ann", to=["dave"], reply_to="ann", from_project="app")
    assert app.mailbox("ann").status("m") == {"dave": "missing"}
    (infra.box("dave", "inbox/cur", "qa") / "m.md").write_bytes(sent.read_bytes())
    assert app.mailbox("ann").status("m") == {"dave": "done"}


def test_all_is_the_roster_without_oneself_and_the_human(app):
    app.run("init --force --agents ann,bob,cy,user")
    sent = app.json("send --me ann --all --body hi")
    assert (sent["to"], sent["thread"]) == (["bob", "cy"], f"all/{sent['id'][-8:]}")
    assert app.json(f"reply --me cy --all --id {sent['id']} --body ho")["to"] == ["ann", "bob"]
    assert app.mailbox("bob").broadcast("hi", thread="t").to == ["ann", "cy"]
    app.run("send --me ann --all --to bob --body x", status=2)


def test_reply_all_reaches_the_sender_in_one_session_and_the_others_in_ours(app, infra):
    id = app.mailbox("ann", "dev").send(["bob", "cy"], "hi", session="qa", thread="t").id
    app.mailbox("bob", "qa").reply(id, "ho", all=True)
    counts = {(me, s): len(app.files(me, session=s)) for me in ("ann", "cy") for s in ("dev", "qa")}
    assert counts == {("ann", "dev"): 1, ("ann", "qa"): 0, ("cy", "dev"): 0, ("cy", "qa"): 2}


def test_short_ids_work_wherever_an_id_is_taken(app):
    id = app.send()
    short = id[-8:]
    assert app.json(f"read --me bob --id {short}")["header"]["id"] == id
    assert app.json(f"trace {short}")["message_id"] == id
    assert app.json(f"receipts wait --me bob --msg-id {short}")["receipt"]["msg_id"] == id
    assert app.json(f"receipts list --me bob --msg-id {short}")["count"] == 1
    app.json(f"send --me bob --to cy --body x --refs {short},other")
    assert app.mailbox("cy").recv().refs == [id, "other"]
    app.put(f"twin_{short}")
    assert "several ids" in app.run(f"read --me bob --id {short}", status=2).err
    app.run(f"read --me bob --id {id[-7:]}", status=3)
