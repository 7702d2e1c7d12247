"""Peers, worktrees, and mail that goes to the wrong session."""

import json

import pytest
from support import Project

GIT = "git -c user.name=t -c user.email=t@example.invalid"


@pytest.fixture
def other(home):
    with Project(home / "other") as project:
        project.run("init --agents dave")
        yield project


@pytest.mark.parametrize("path", ["../other", "~/other/.agent-mail/"])
def test_peer_add_links_both_ways_and_keeps_the_rest(app, other, path):
    app.amqrc(b'\xef\xbb\xbf{"Root": ".agent-mail", "x": 1.10, "Peers": {"gone": "../gone"}}')
    for _ in range(2):
        assert app.json(f"peer add {path}")["name"] == "other"
    assert '"x": 1.10' in (app.path / ".amqrc").read_text()
    assert [(p["name"], p["exists"], p["links_back"]) for p in app.json("peer list")["peers"]] == [
        ("gone", False, False), ("other", True, True),
    ]  # fmt: skip
    other.json(f"reply --me dave --id {app.send(to='dave@other')} --body ok")
    assert len(app.files("ann")) == 1
    assert other.json("peer remove app")["removed_there"] is True
    assert app.run("peer list").out.splitlines()[1].split()[:2] == ["gone", "missing"]
    app.json("peer remove gone")
    app.run("peer remove gone", status=3)
    assert json.loads((app.path / ".amqrc").read_text()) == {"Root": ".agent-mail", "x": 1.1, "Peers": {}}


@pytest.mark.parametrize("problem", ["self", "nowhere", "no queue", "same name", "name taken", "broken"])
def test_a_refused_link_changes_neither_side(app, other, home, problem):
    (home / "empty").mkdir()
    if problem == "same name":
        other.amqrc(root=".agent-mail", project="app")
    elif problem == "name taken":
        other.amqrc(root=".agent-mail", peers={"app": "../empty"})
    elif problem == "broken":
        other.amqrc(b"{")
    before = app.snapshot(), other.snapshot()
    path = {"self": ".", "nowhere": "../nowhere", "no queue": "../empty"}.get(problem, "../other")
    assert app.run(f"peer add {path} --json", status=None).json["error"]["message"]
    assert (app.snapshot(), other.snapshot()) == before


@pytest.mark.parametrize("committed_amqrc", [False, True])
@pytest.mark.parametrize("first", [".", "../one"])
def test_worktrees_talk_after_one_init(bare, committed_amqrc, first):
    if committed_amqrc:
        bare.amqrc(root="mail")
    bare.sh(f"git init -q . && mkdir src && touch src/a && git add . && {GIT} commit -qm x")
    bare.sh("git worktree add -q ../one && git worktree add -q trees/two")
    bare.run("init --agents ann,bob,cy", cwd=first)
    bare.json("send --me ann --all --body hi")
    for me, place in (("bob", "../one/src"), ("cy", "trees/two")):
        id = bare.json(f"recv --me {me}", cwd=place)["messages"][0]["id"]
        bare.json(f"reply --me {me} --id {id} --body ho", cwd=place)
    assert bare.json("recv --me ann")["count"] == 2
    assert bare.sh("git status --porcelain", cwd="../one").out == ""
    bare.run("init --root own --agents zed", cwd="../one")
    assert bare.json("env --root own", cwd="../one")["root"].endswith("one/own")


def test_a_worktree_with_its_own_queue_and_a_submodule_stay_apart(app):
    app.sh(f"git init -q . && {GIT} commit -q --allow-empty -m x && git worktree add -q w")
    app.run("init --root .agent-mail --agents zed", cwd="w")
    assert app.json("env", cwd="w")["root"] == str(app.path / "w/.agent-mail")
    app.sh("git init -q --separate-git-dir .git/sub sub")
    app.run("env", cwd="sub", status=5)


@pytest.mark.parametrize("to", ["bob", "dave@infra"])
def test_a_send_to_the_base_says_where_the_recipient_works(app, infra, to):
    place, handle = (app, "bob") if to == "bob" else (infra, "dave")
    assert "warnings" not in app.json(f"send --me ann --to {to} --body x")
    place.run(f"presence set --me {handle} --status busy --root .agent-mail/qa")
    assert "session qa" in app.json(f"send --me ann --to {to} --body x")["warnings"][0]
    app.sh(app.run(f"send --me ann --to {to} --body x").err.split("`")[1] + " --body x")
    assert len(place.files(handle, session="qa")) == 1
    place.run(f"presence set --me {handle} --status busy")
    assert app.run(f"send --me ann --to {to} --body x").err == ""
