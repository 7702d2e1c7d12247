"""Mail goes to where its recipient runs, and the answer comes back to where the asker is."""

import pytest
from support import eventually

import amq
from amq.base.address import Address
from amq.queue import whereabouts


@pytest.fixture
def team(app, monkeypatch):
    """bob runs in the session qa. The current directory is the project's, and nothing pins it."""
    app.sessions("dev", "qa")
    app.mailbox("bob", "qa").set_state("idle")
    monkeypatch.chdir(app.path)
    return app


def test_an_agent_runs_where_it_has_a_process_or_a_state(team):
    base = str(team.root)
    team.mailbox("cy", "dev").send("ann", "sending is not enough")
    team.mailbox("bob", "dev").set_state("gone")
    with team.mailbox("ann").present():
        assert whereabouts.running(base) == [Address("ann"), Address("bob", session="qa")]
    assert [whereabouts.sessions_of(base, handle) for handle in ("ann", "bob", "cy")] == [[], ["qa"], []]
    assert [whereabouts.has_been_seen_in(f"{base}/{name}", "cy") for name in ("dev", "qa")] == [True, False]


@pytest.mark.parametrize("line", ["send bob hi", "send --to bob --body hi", "send bob@qa hi", "send --all hi"])
@pytest.mark.parametrize("me", ["ann", "user"])
def test_mail_follows_its_recipient_and_the_answer_comes_back(team, line, me):
    sent = team.json(f"{line} --me {me} --request")["id"]
    assert team.files("bob") == [] and team.files("bob", session="qa") == [f"{sent}.md"]
    team.mailbox("bob", "qa").reply(sent, "hello")
    assert [mail["body"] for mail in team.json(f"recv --me {me}")["messages"]] == ["hello\n"]
    fates = {row["handle"]: row["request"] for row in team.mailbox(me).recipients(sent)}
    assert fates["bob"] == "answered"


def test_whoever_names_a_root_gets_that_root(team):
    team.run("send bob one --me ann --root .agent-mail")
    team.run("send bob two --me ann", env={"AM_ROOT": str(team.root)})
    team.run("send bob@/ three --me ann")
    team.mailbox("ann").send("bob", "four")
    assert len(team.files("bob")) == 4
    assert amq.Mailbox("ann").send("bob", "five").root == str(team.root / "qa")


def test_an_agent_in_several_sessions_must_be_named_unless_it_runs_at_the_base(team):
    team.mailbox("bob", "dev").set_state("working")
    before = team.snapshot()
    assert "bob@dev or bob@qa" in team.run("send cy,bob hi --me ann", status=2).err
    assert "bob@dev or bob@qa" in team.json("route explain --me ann --to bob")["error"]
    assert "send it once for each" in team.run("send bob@dev,bob@qa hi --me ann", status=2).err
    assert team.snapshot() == before
    team.mailbox("bob").set_state("idle")
    assert team.json("send bob hi --me ann")["root"] == str(team.root)


def test_one_message_reaches_agents_in_several_roots(team):
    team.mailbox("cy").set_state("idle")
    (team.path / "notes.txt").write_text("the notes")
    sent = team.json("send bob,cy,user@dev look --me ann --request --attach notes.txt")
    assert sent["sessions"] == {"bob": "qa", "cy": "", "user": "dev"}
    for reader in ("bob@qa", "cy"):
        team.run(f"read {sent['id']} --me {reader} --save {reader}")
        assert (team.path / reader / "notes.txt").read_text() == "the notes"
    team.mailbox("bob", "qa").reply(sent["id"], "seen", all=True)
    assert (len(team.files("ann")), len(team.files("cy")), len(team.files("user", session="dev"))) == (1, 1, 2)
    ann = team.mailbox("ann")
    assert ann.cancel(sent["id"]) == {"cy": False, "user": True}
    assert [row["request"] for row in ann.recipients(sent["id"])] == ["answered", "cancelled", "cancelled"]


@pytest.mark.parametrize(
    ("session", "question", "to", "place"),
    [
        ("", "--to bob", "bob@qa", "qa"),
        ("", "--to bob --me ann", "bob@qa", "qa"),
        ("", "--to bob --from-root .agent-mail", "bob", ""),
        ("", "--to bob@/", "bob@/", ""),
        ("dev", "--to bob", "bob", "dev"),
        ("dev", "--to bob@qa", "bob@qa", "qa"),
        ("dev", "--to bob@/", "bob@/", ""),
    ],
)
def test_route_explain_and_send_agree(team, session, question, to, place):
    team.env["AM_ME"] = "ann"
    if session:
        team.pin(session)
    route = team.json(f"route explain {question}")
    assert route["argv"][-2:] == ["--to", to] and route["target_session"] == place
    assert team.run("", *route["argv"][1:], "--body", "x", "--json").json["root"] == route["delivery_root"]
    assert route["delivery_root"] == str(team.root / place)


def test_a_linked_project_wins_over_a_session_of_its_name(app, infra):
    app.sessions("infra")
    app.mailbox("cy", "infra").set_state("idle")
    assert app.json("send dave@infra hi --me ann")["root"] == str(infra.root)
    assert app.json("send dave@infra:/ hi --me ann@dev")["root"] == str(infra.root)
    route = app.json("route explain --me ann --to cy")
    assert app.run("", *route["argv"][1:], "--body", "x", "--json").json["root"] == str(app.root / "infra")


def test_a_session_and_the_base_write_to_each_other(team):
    bob, ann = team.mailbox("bob", "qa"), team.mailbox("ann")
    asked = bob.send("ann@/", "which port?", request=True).id
    ann.forward(ann.recv(timeout=0).id, "cy@dev")
    cy = team.mailbox("cy", "dev")
    cy.reply(cy.recv(timeout=0).id, "8443")
    assert [reply.body for reply in bob.resume(asked, timeout=0)] == ["8443\n"]


def test_a_reply_finds_the_base_of_a_queue_that_no_file_names(bare):
    bare.run("init --root q --agents ann,bob")
    bare.run("session create qa --root q")
    sent = bare.json("send bob@qa hi --me ann --root q")["id"]
    assert bare.json(f"reply {sent} hello --me bob --root q/qa")["root"] == str(bare.path / "q")


def test_ones_own_handle_can_name_a_session(team):
    team.run("send bob one --me ann@qa")
    assert len(team.json("list --me bob@qa")) == len(team.json("list --me bob@qa --session qa")) == 1
    assert amq.Mailbox("bob@qa").root == team.json("env", env={"AM_ME": "bob@qa"})["root"] == str(team.root / "qa")
    assert "named twice" in team.run("list --me bob@qa --session dev", status=2).err
    assert "is not in" in team.run("list --me bob@qa --root .agent-mail/dev", status=2).err
    assert 'session "nope" not found' in team.run("list --me bob@nope", status=3).err
    team.run("session list", env={"AM_ME": "bob@nope"})
    team.pin("dev")
    assert team.json("recv --me bob@qa")["count"] == 1


def test_a_fallback_can_be_in_another_root(team):
    team.mailbox("bob", "qa").set_state("limited")
    team.run("ask bob why --me ann --fallback cy@dev --timeout 1ms", status=4)
    assert len(team.files("cy", session="dev")) == 1
    assert "asked already" in team.run("ask bob why --me ann --fallback bob@qa", status=2).err


@pytest.mark.parametrize("recipients", ["bob,cy why", "--to bob,cy --body why", "--all why"])
def test_ask_takes_several_recipients_in_any_form(team, recipients):
    team.run(f"ask {recipients} --me ann --timeout 1ms", status=4)
    assert len(team.files("bob", session="qa")) == len(team.files("cy")) == 1


@pytest.mark.parametrize(
    ("sender", "expected"),
    [
        ("dave", ["base", "dev", "qa"]),
        ("dave@qa", ["qa"]),
        ("dave@dev", ["dev"]),
        ("dave@/", ["base"]),
        ("dave@infra", ["infra", "infra dev"]),
        ("dave@infra:dev", ["infra dev"]),
        ("dave@later", []),
    ],
)
def test_a_filter_tells_a_sender_from_its_namesakes(app, infra, sender, expected):
    for session in ("", "dev", "qa"):
        app.mailbox("dave", session).send("bob@qa", session or "base", allow_unknown=True)
    for session in ("", "dev"):
        infra.mailbox("dave", session).send("bob@app:qa", f"infra {session}")
    assert [mail.body.strip() for mail in app.mailbox("bob", "qa").peek(sender=sender)] == expected
    assert len(app.json(f"list --me bob@qa --from {sender}")) == len(expected)


def test_who_lists_each_agent_once_and_where_it_is(team):
    with team.mailbox("ann", "dev").present():
        team.run("presence set --me ann@dev --status busy")
    rows = [line.split() for line in team.run("who").out.splitlines()[1:]]
    assert [row[:3] for row in rows] == [
        ["(base)", "user", "human"],
        ["dev", "ann", "gone"],
        ["qa", "bob", "idle"],
        ["qa", "cy", "unknown"],
    ]
    assert (rows[2][-1], rows[3][-1]) == ("(active)", "never")
    assert "busy" not in rows[1] and "cy@qa" in team.run("status").out


def test_a_command_that_waits_for_mail_is_a_live_process(team):
    reader = team.start("recv --me cy@dev --wait --json")
    eventually(lambda: whereabouts.sessions_of(str(team.root), "cy") == ["dev"])
    team.run("send cy hello --me ann")
    assert team.finish(reader).json["count"] == 1
    assert whereabouts.sessions_of(str(team.root), "cy") == []


def test_an_agent_can_join_one_session_but_an_install_serves_all(team):
    team.run("agent add dana@dev")
    assert [name for name in ("", "dev", "qa") if team.box("dana", session=name).is_dir()] == ["", "dev"]
    assert "every session" in team.run("install codex --me bob@qa", status=2).err


def test_a_plain_handle_in_a_search_is_this_projects_agent(app, infra):
    app.send("mail of ours", to="dave@infra")
    infra.mailbox("ann").send("bob@app", "mail of theirs", allow_unknown=True)
    assert [mail.body for mail in app.mailbox("bob").search("mail", sender="ann")] == ["mail of ours\n"]
    assert [mail.body for mail in app.mailbox("bob").search("mail", sender="ann@infra")] == ["mail of theirs\n"]


@pytest.mark.parametrize("place", ["", "--from-root .agent-mail", "--root .agent-mail/qa", "--from-cwd ."])
def test_route_explain_takes_a_sender_with_its_session(team, place):
    route = team.json(f"route explain --to cy --me bob@qa {place}")
    assert route["argv"] == ["amq", "send", "--root", str(team.root / "qa"), "--me", "bob", "--to", "cy"]


def test_route_explain_finds_the_senders_session_in_the_queue_that_it_is_given(app, infra):
    route = app.json(f"route explain --to dave@/ --me dave@qa --from-root {infra.root}")
    assert route["source_root"] == str(infra.root / "qa")
    assert "is not in" in app.json("route explain --to cy --me bob@qa --from-root .agent-mail/dev")["error"]


@pytest.mark.parametrize(("to", "session"), [("bob", "qa"), ("bob@/", "")])
def test_a_forward_from_a_named_root_follows_a_plain_handle_only(team, to, session):
    said = team.run(f"forward {team.send(to='cy', request=True)} --me cy --to {to} --root .agent-mail").out
    assert len(team.files("bob", session=session)) == 1 and ("in session qa" in said) == bool(session)


def test_a_pinned_askers_fallback_is_reached_where_it_runs(team):
    team.mailbox("cy", "dev").set_state("gone")
    team.pin("dev")
    team.run("ask cy why --me ann --fallback bob --timeout 1ms", status=4)
    assert len(team.files("bob", session="qa")) == 1 and not team.files("bob", session="dev")


def test_status_names_each_agent_as_one_would_write_to_it(app, infra):
    app.amqrc(root=".agent-mail", peers={"qa": str(infra.root)})
    app.mailbox("ann", "dev").send("bob@/qa", "Ready?", request=True)
    agents, requests, _ = app.run("status").out.split("\n\n")
    assert "bob@/qa" in agents.split() and requests.splitlines()[2].split()[1:3] == ["ann@dev", "bob@/qa"]
