"""`amq handover` finds each of its two agents where it is."""

import pytest

from amq.queue import presence


@pytest.fixture
def tree(app):
    app.sessions("dev", "qa")
    return app


def set_state(app, handle, session, state):
    presence.update(str(app.box(handle, ".", session)), {}, state)


def ask_bob(app, session):
    return app.mailbox("ann", session).send("bob", "Which port?", request=True).id


def answer_as_cy(app, session):
    cy = app.mailbox("cy", session)
    note, request = iter(lambda: cy.recv(timeout=0), None)
    cy.reply(request.id, "8080")
    return note


def needs(app):
    return app.json("status")["needs_you"]


@pytest.mark.parametrize(("bobs", "cys"), [("dev", "dev"), ("dev", "qa"), ("dev", ""), ("", "qa")])
@pytest.mark.parametrize("how", ["plain handles", "addresses", "as advised"])
@pytest.mark.slow
def test_work_and_claims_go_to_where_the_heir_runs(tree, bobs, cys, how):
    id = ask_bob(tree, bobs)
    tree.run(f"claim take api --intent refunds --me bob@{bobs or '/'}")
    set_state(tree, "bob", bobs, "gone"), set_state(tree, "cy", cys, "idle")
    [need] = needs(tree)
    assert need["text"].endswith("could take over (1 request and 1 claim)")
    lines = {
        "plain handles": "amq handover bob --to cy",
        "addresses": f"amq handover bob@{bobs or '/'} --to cy@{cys or '/'}",
        "as advised": need["command"],
    }
    done = tree.json(lines[how].removeprefix("amq "))
    assert (done["from_session"], done["to"], done["to_session"], done["requests"]) == (bobs, "cy", cys, [id])
    assert "nothing more" in tree.run("handover bob --to cy").out
    answer_as_cy(tree, cys)
    assert tree.mailbox("ann", bobs).resume(id, timeout=0)[0].body == "8080\n"
    assert [claim["holder"] for claim in tree.json("claim list")["claims"]] == [f"cy@{cys}" if cys else "cy"]
    assert needs(tree) == []


def test_work_that_is_handed_back_from_another_session_is_not_to_be_left(tree):
    ask_bob(tree, "dev")
    tree.run("handover bob --to cy@qa")
    assert "handed over to cy@qa" in tree.run("brief --me bob@dev").out
    assert tree.mailbox("cy", "qa").recv(timeout=0).body.startswith("You take over from bob@dev")
    tree.run("handover cy@qa --to bob@dev")
    assert "Leave them" not in tree.run("brief --me bob@dev").out


def test_an_agent_in_several_places_must_be_named_in_full(tree):
    for session in ("dev", "qa"):
        ask_bob(tree, session)
        set_state(tree, "cy", session, "idle")
    tree.mailbox("ann").send("bob", "At the base")
    for session in ("dev", "qa"):
        set_state(tree, "bob", session, "gone")
    before = tree.snapshot()
    assert "bob@dev or bob@qa" in tree.run("handover bob --to cy", status=2).err
    assert "cy@dev or cy@qa" in tree.run("handover bob@/ --to cy", status=2).err
    assert "named twice" in tree.run("handover bob@qa --session dev --to cy", status=2).err
    tree.run("handover bob@nowhere --to cy", status=3)
    assert tree.snapshot() == before
    assert tree.json("handover bob --session qa --to cy")["to_session"] == "qa"
    assert tree.json("handover bob --to cy")["from_session"] == "dev"


def test_old_mail_is_not_worth_a_handover_to_another_session(tree):
    tree.mailbox("ann", "dev").send("bob", "Thanks")
    set_state(tree, "bob", "dev", "gone"), set_state(tree, "cy", "qa", "idle")
    assert needs(tree) == []
    set_state(tree, "ann", "dev", "idle")
    assert [need["move_to"]["handle"] for need in needs(tree)] == ["ann"]


def test_a_request_that_can_follow_its_recipient_needs_no_handover(tree):
    ask_bob(tree, "dev")
    set_state(tree, "bob", "dev", "gone"), set_state(tree, "bob", "qa", "idle"), set_state(tree, "cy", "dev", "idle")
    assert [need["kind"] for need in needs(tree)] == ["stalled"]


def test_the_advice_works_where_a_linked_project_has_the_sessions_name(app, infra):
    app.amqrc(root=".agent-mail", peers={"qa": str(infra.root)})
    ask_bob(app, "dev")
    set_state(app, "bob", "dev", "gone"), set_state(app, "cy", "qa", "idle")
    [need] = needs(app)
    app.run(need["command"].removeprefix("amq "))
    assert len(app.files("cy", session="qa")) == 2 and not needs(app)
