"""The calls of `amq.layer` that only bundled layers' commands would otherwise reach."""

import json

import pytest

import amq
from amq import layer


def test_a_path_is_the_same_from_every_worktree_and_none_outside(app, home):
    app.sh("git init -q && git -c user.name=t -c user.email=t@t commit -qm m --allow-empty && git worktree add -q ../w")
    queue = layer.Queue(app.root)
    assert queue.relative(app.path / "api/a.py") == queue.relative(home / "w/api/a.py") == "api/a.py"
    assert queue.relative(home / "elsewhere") is None


def test_the_command_that_reaches_a_session(app):
    app.sessions("dev", "qa")
    assert layer.Queue(app.root / "dev").send_command("ann", "bob", "qa").endswith("--to bob --session qa")
    assert f"--root {app.root}/qa " in layer.Queue(app.root).send_command("ann", "bob", "qa")


def test_names_that_could_lead_elsewhere_are_refused(app):
    queue = layer.Queue(app.root)
    (stand_in := queue.stand_in("infra")).add("", "dave")
    for refused in (
        lambda: queue.extension_dir("../x"),
        lambda: queue.stand_in("../x"),
        lambda: stand_in.attachment("", "../config.json"),
        lambda: stand_in.refuse("", "dave", "../x", "why"),
    ):
        before = app.snapshot()
        with pytest.raises(amq.UsageError):
            refused()
        assert app.snapshot() == before


def test_a_relay_writes_only_what_it_knows(app):
    (stand_in := layer.Queue(app.root).stand_in("infra")).add("", "dave")
    before = app.snapshot()
    stand_in.relay("", "nobody", {"m": {"state": "done"}})
    assert app.snapshot() == before
    stand_in.relay("", "dave", {"m": {"state": "of a later version"}})
    assert list(app.root.rglob("m__*")) == []


def test_a_project_on_another_host_explains_what_it_lacks(app):
    (stand_in := layer.Queue(app.root).stand_in("infra")).add("", "dave")
    app.amqrc(root=".agent-mail", peers={"infra": stand_in.base})
    for to, cause in (("zed@infra", 'infra has no mailbox "zed"'), ("dave@infra:dev", 'infra has no session "dev"')):
        assert cause in app.run(f"send --me ann --to {to} --body x", status=3).err
    assert "the program that linked it" in app.run("peer remove infra", status=1).err
    stand_in.advise(to_connect="plug it in", to_inspect="look at the cable", to_unlink="pull the plug")
    assert "pull the plug" in app.run("peer remove infra", status=1).err
    assert "look at the cable" in app.run("send --me ann --to zed@infra --body x", status=3).err
    assert "infra" in json.loads((app.path / ".amqrc").read_text())["peers"]
