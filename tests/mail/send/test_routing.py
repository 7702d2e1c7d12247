import itertools

import pytest


@pytest.mark.parametrize(
    ("source", "flags", "target", "thread", "reply_to"),
    [
        ("dev", "--to bob --session qa", "app/qa", "p2p/dev:ann__qa:bob", "ann@dev"),
        ("", "--to dave --project infra", "infra/", "p2p/app:ann__infra:dave", "ann"),
        ("", "--to dave@infra:qa", "infra/qa", "p2p/app:ann__infra:qa:dave", "ann"),
        ("dev", "--to dave@infra", "infra/dev", "p2p/app:dev:ann__infra:dev:dave", "ann@dev"),
        ("dev", "--to dave@infra:dev --session qa", "infra/qa", "p2p/app:dev:ann__infra:qa:dave", "ann@dev"),
    ],
)
def test_routed_mail_arrives_and_the_conversation_goes_on(app, infra, source, flags, target, thread, reply_to):
    sent = app.json(f"send --me ann --body ping {flags} --root", str(app.root / source))
    name, session = target.split("/")
    theirs = {"app": app, "infra": infra}[name].mailbox(sent["to"][0], session)
    ours = app.mailbox("ann", source)
    question = theirs.recv()
    assert (question.thread, question.header["reply_to"]) == (thread, reply_to)
    theirs.reply(question.id, "pong")
    ours.reply(ours.recv().id, "again")
    assert theirs.recv().body == "again\n"
    assert len(app.files("ann", "outbox/sent", source)) == 2


def test_a_broken_pin_is_not_advised_to_use_flags_that_env_lacks(app):
    app.sessions("dev", "qa")
    pinned = 'eval "$(amq env --session dev --me ann)"; AM_ROOT=$AM_BASE_ROOT/qa amq env --session qa'
    assert "re-pin this terminal" in app.sh(pinned, status=5).err


def test_from_session_speaks_as_a_member_of_that_session(app, infra):
    app.sh('eval "$(amq env --session qa)"; amq send --root .agent-mail --from-session dev --session qa '
           "--me ann --to bob --body hi")  # fmt: skip
    assert app.mailbox("bob", "qa").recv().header["reply_to"] == "ann@dev"
    assert (len(app.files("ann", "outbox/sent", "dev")), app.files("ann", "outbox/sent")) == (1, [])


def test_from_session_stays_in_the_terminals_own_queue(app, infra):
    app.pin("dev")
    app.run("send --from-session dev --session qa --me dave --to user --body hi --root", str(infra.root), status=5)


@pytest.mark.parametrize("pinned", [False, True])
@pytest.mark.parametrize("who", ["", "--me ann", "--from-cwd ../infra"])
@pytest.mark.slow
def test_a_route_is_routable_exactly_when_send_delivers(app, infra, home, pinned, who):
    app.env["AM_ME"] = "ann"
    if pinned:
        app.pin("dev")
    outcomes = set()
    recipients = ["bob", "ann", "bbo", "dave", "dave@infra", "zed@infra", "dave@nowhere"]
    for to, session in itertools.product(recipients, ["", "--session qa", "--session nope"]):
        route = app.json(f"route explain --to {to} {session} {who}")
        if route["routable"]:
            assert app.run("", *route["argv"][1:], "--body", "x", "--json").json["root"] == route["delivery_root"]
        else:
            assert (route["argv"], route["delivery_root"], bool(route["error"])) == ([], "", True)
            explicit = f"--root {route['source_root']}" if who else ""
            assert app.run(f"send --to {to} {session} {explicit} --body x", status=None).status != 0
        outcomes.add(route["routable"])
    assert outcomes == {True, False}


@pytest.mark.parametrize("address", ["ann@../infra", "../ann@dev", "ann@agents", "ann", "ann@"])
def test_a_return_address_cannot_lead_out_of_the_sessions(app, infra, address):
    app.put("m").rename(app.box("bob", session="dev") / "m.md")
    app.put("m", reply_to=address).replace(app.box("bob", session="dev") / "m.md")
    app.pin("dev")
    assert "return address" in app.run("reply --me bob --id m --body x", status=1).err


def test_a_peers_tree_is_never_repaired(app, infra):
    infra.box("dave", "receipts").rmdir()
    before = infra.snapshot()
    app.run("send --me ann --to dave@infra --body x", status=1)
    assert "did you mean dave" in app.run("send --me ann --to dvae@infra --body x", status=1).err
    assert infra.snapshot() == before


@pytest.mark.parametrize("command", ["recv", "drain", "read --id m", "send --to cy --body x", "reply --id m --body x"])
def test_a_pinned_terminal_cannot_act_in_a_sibling_session(app, infra, command):
    app.put("m").rename(app.box("bob", session="qa") / "m.md")
    app.pin("dev")
    assert "pinned" in app.run(f"{command} --me bob --root .agent-mail/qa", status=5).err
    app.run(f"{command} --me bob --ignore-session-pin", status=2)
    app.run(f"{command} --me bob --root .agent-mail/qa --ignore-session-pin")


def test_tokens_notice_a_replaced_session(app, infra):
    script = 'eval "$(amq env --session dev --me bob)"; amq recv && cd .agent-mail && mv dev old && cp -a old dev'
    assert "not the directory" in app.sh(f"{script} && amq recv", status=5).err


@pytest.mark.parametrize("name", ["agents", "meta", "extensions", "threads", "Dev", "a/b", ".."])
def test_reserved_and_odd_names_are_never_sessions(app, name):
    app.run(f"session create {name}", status=2)
    app.run(f"recv --me bob --session {name}", status=2)


def test_sessions_are_listed_with_what_was_skipped(app):
    app.json("session create dev")
    app.run("session create dev", status=1)
    for name in ("Old.1", "a b"):
        (app.root / name / "agents").mkdir(parents=True)
    (app.root / "link").symlink_to("dev")
    found = app.json("session list")
    assert [(s["name"], s["kind"]) for s in found["sessions"]] == [("Old.1", "legacy_name"), ("dev", "canonical")]
    assert {s["name"]: s["reason"] for s in found["skipped"]} == {
        "a b": "non_canonical_name", "link": "symlink",
        "agents": "not_a_session", "meta": "not_a_session", "threads": "not_a_session",
    }  # fmt: skip


def test_from_session_obeys_the_pin_in_another_projects_directory(app, infra):
    infra.env = {"AM_ROOT": str(app.root), "AM_BASE_ROOT": str(app.root), "AM_SESSION": ""}
    infra.run("send --from-session dev --session qa --me ann --to bob --body hi", status=5)
