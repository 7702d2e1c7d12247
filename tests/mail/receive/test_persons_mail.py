"""From a terminal that names no root, the person has one inbox, whichever sessions the mail is in."""

import json

import pytest
from support import eventually


@pytest.fixture
def tree(app):
    app.sessions("dev", "qa")
    app.mailbox("ann", "qa").send("user", "first")
    app.mailbox("bob").send("user", "second")
    app.mailbox("ann", "dev").send("user", "third")
    app.mailbox("cy", "qa").send("user", "urgent", priority="urgent")
    return app


def received(app, flags=""):
    return [mail["body"].strip() for mail in app.json(f"recv --me user {flags}")["messages"]]


def test_recv_takes_it_all_in_one_order(tree):
    assert received(tree, "--peek") == ["urgent", "first", "second", "third"]
    assert received(tree, "--peek --from ann") == ["first", "third"]
    assert received(tree, "--peek --from ann@dev") == ["third"]
    page = tree.json("recv --me user --limit 2")
    assert ([mail["session"] for mail in page["messages"]], page["remaining"]) == (["qa", "qa"], 2)
    assert tree.run("recv --me user").out.count("Session: dev") == 1
    assert received(tree) == [] and len(tree.files("user", "inbox/cur", "qa")) == 2


def test_mail_that_does_not_fit_stays_unread(tree):
    assert received(tree, "--max-bytes 500") == ["urgent"]
    assert received(tree) == ["first", "second", "third"]


def test_list_has_it_all(tree):
    assert [row.get("session", "") for row in tree.json("list --me user")] == ["qa", "", "dev", "qa"]
    assert [row["from"] for row in tree.json("list --me user --offset 1 --limit 2")] == ["bob", "ann"]


def test_a_named_root_or_session_gives_just_that(tree):
    assert received(tree, "--root .agent-mail") == ["second"] and received(tree, "--session dev") == ["third"]
    tree.pin("dev")
    assert received(tree) == []


def test_status_advises_no_root(tree):
    tree.mailbox("ann", "qa").send("user", "Which port?", request=True)
    for need in tree.json("status")["needs_you"]:
        assert "--root" not in need["command"]
        tree.run(need["command"].removeprefix("amq "))
    assert not tree.json("status")["needs_you"]


def test_a_follower_outlasts_a_session_and_sees_a_new_one(app):
    app.sessions("dev")
    follower = app.start("recv --me user --follow --json --limit 2")
    app.mailbox("ann", "dev").send("user", "one")
    assert json.loads(follower.stdout.readline())["session"] == "dev"
    eventually(lambda: app.files("user", "receipts", "dev") and app.files("user", "inbox/cur", "dev"))
    (app.root / "dev").rename(app.path / "gone")
    app.sessions("qa")
    app.mailbox("ann", "qa").send("user", "two")
    assert app.finish(follower).json["session"] == "qa"


def test_a_broken_session_hides_no_other_mail(tree):
    tree.box("user", "inbox/cur", "qa").rmdir()
    tree.box("user", "inbox/cur", "qa").symlink_to(tree.path)
    done = tree.run("recv --me user")
    assert "| second" in done.out and "| third" in done.out and "session qa cannot be read" in done.err
