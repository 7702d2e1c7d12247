"""A worker that is tied to no root serves its handle in every session where no other agent has it."""

import json

import pytest
from support import eventually
from worker_support import fate, kinds, once, start, state

from amq import layer
from amq.queue import whereabouts

WHERE = 'amq reply --id "$AMQ_ID" --progress --body Working > /dev/null; echo "in ${AM_SESSION:-the base}"'


def ask_in(app, session):
    return app.mailbox("ann", session).send("bob", "Where?", request=True).id


def test_it_serves_every_session_also_a_later_one_and_holds_up_no_removal(app):
    app.sessions("dev")
    worker = start(app, f"({WHERE}) 2>&1")
    app.sessions("qa")
    assert whereabouts.sessions_of(str(app.root), "bob") == ["", "dev", "qa"]  # Even before it has noticed qa.
    for session in ("qa", "dev", ""):
        [reply] = app.mailbox("ann", session).ask("bob", "Where?", fail_fast=True)
        assert reply.body == f"in {session or 'the base'}\n"
    app.run("drain --me ann --session qa")
    app.run("session remove qa --yes")
    assert app.mailbox("ann", "dev").ask("bob", "Where?") and not (app.root / "qa").exists()
    worker.terminate()
    done = app.finish(worker)
    assert done.err == "" and "started from ann in dev: Where?" in done.out
    assert whereabouts.sessions_of(str(app.root), "bob") == [] and state(app, "dev") == "gone"
    ask_in(app, "dev")
    assert kinds(once(app, "cat").out) == ["answered"]  # Its own earlier presence is no other agent's.


def test_an_agent_of_a_session_asks_a_worker_that_is_on_no_roster_there(app):
    app.sessions("collab")
    worker = app.start("worker --me reviewer -- sh -c", f"({WHERE}) 2>&1")
    worker.stderr.readline()
    app.pin("collab")
    assert app.json("ask reviewer Where? --me ann --fail-fast")["replies"][0]["body"] == "in collab\n"


@pytest.mark.parametrize("how", ["--root", "--session", "AM_ROOT"])
def test_one_that_names_a_root_or_a_session_serves_just_that(app, how):
    app.sessions("dev", "qa")
    ids = {session: ask_in(app, session) for session in ("", "dev", "qa")}
    flags = {"--root": ["--root", str(app.root)], "--session": ["--session", "dev"]}.get(how, [])
    once(app, "cat", *flags, env={"AM_ROOT": str(app.root)} if how == "AM_ROOT" else {})
    served = [session for session, id in ids.items() if fate(app, id, session) == "answered"]
    assert served == ["dev" if how == "--session" else ""]


def test_it_leaves_a_session_alone_where_another_agent_has_had_the_handle(app):
    app.sessions("dev", "qa")
    with app.mailbox("bob", "qa").present():
        pass
    ours, theirs = ask_in(app, "dev"), ask_in(app, "qa")
    assert "leaves session qa alone" in once(app, "cat").err
    assert (fate(app, ours, "dev"), fate(app, theirs, "qa")) == ("answered", "open")


def test_it_makes_way_for_good_when_another_agent_takes_the_handle(app):
    app.sessions("dev")
    worker = start(app, "cat")
    assert state(app, "dev") == "idle"
    with app.mailbox("bob", "dev").present():
        theirs = ask_in(app, "dev")
        assert b"leaves session dev alone" in worker.stderr.readline()
    assert app.mailbox("ann").ask("bob", "Here?") and state(app, "dev") == "gone"
    once(app, "cat")
    assert fate(app, theirs, "dev") == "open"


def test_mail_that_a_guest_takes_just_as_another_agent_comes_is_given_back(app):
    app.sessions("dev")
    inbox = layer.JobInbox(layer.Queue(app.root / "dev"), "bob", guest=True)
    assert inbox.arrive()
    with app.mailbox("bob", "dev").present():
        theirs = ask_in(app, "dev")
        assert inbox.take(30) is None and app.files("bob", session="dev") == [f"{theirs}.md"]
    inbox.leave()


@pytest.mark.parametrize("plan", [json.dumps({"schema": 1, "agents": [{"handle": "bob", "command": ["codex"]}]}), "{"])
def test_it_leaves_the_sessions_to_a_planned_agent(app, plan):
    app.sessions("collab")
    worker = start(app, "cat")
    (app.path / ".amq").mkdir()
    (app.path / "plan").write_text(plan)
    (app.path / "plan").rename(app.path / ".amq/launch.json")
    assert b"serves no session, since the team's plan" in worker.stderr.readline()
    eventually(lambda: whereabouts.sessions_of(str(app.root), "bob") == [""])
    theirs = ask_in(app, "collab")
    assert app.mailbox("ann").ask("bob", "Here?") and fate(app, theirs, "collab") == "open"


def test_from_takes_a_handle_in_one_session(app):
    app.sessions("dev", "qa")
    ids = {session: ask_in(app, session) for session in ("", "dev", "qa")}
    once(app, "cat", "--from", "ann@dev")
    assert [fate(app, id, session) for session, id in ids.items()] == ["declined", "answered", "declined"]


@pytest.mark.parametrize("status", [0, 1])
def test_a_job_that_answers_by_send_is_not_answered_again(app, status):
    id = ask_in(app, "")
    done = once(app, f'amq send --to "$AMQ_FROM" --refs "$AMQ_ID" --body Here; exit {status}')
    assert kinds(done.out) == ["answered"] and fate(app, id) == "answered"
    assert [mail.body for mail in app.mailbox("ann").peek()] == ["Here\n"]
    assert app.mailbox("ann").status(id) == {"bob": "done"}


def test_who_and_status_list_it_once_and_a_teammate_with_its_team(app):
    def in_status():
        return [line.split()[0] for line in app.run("status").out.split("\n\n")[0].splitlines()[1:]]

    def in_who():
        return [line.split()[:2] for line in app.run("who").out.splitlines()[1:] if " user " not in line]

    app.sessions("dev", "qa")
    app.mailbox("ann", "dev").set_state("idle")
    once(app, "cat")
    assert in_status() == ["bob", "ann@dev", "cy@dev"]
    assert in_who() == [["(base)", "bob"], ["dev", "ann"], ["dev", "cy"]]
    ask_in(app, "dev")
    assert in_status() == ["ann@dev", "bob@dev", "cy@dev"]
    app.pin("dev")
    assert in_who() == [["dev", "ann"], ["dev", "bob"], ["dev", "cy"]]
