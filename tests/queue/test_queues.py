import pytest

import amq
from amq.mail import attachments, locating
from amq.mail.caller import Caller
from amq.queue import amqrc_edit
from amq.queue.context import Context
from amq.search import operations as searching


def test_a_missing_queue_is_made_only_with_consent(bare):
    caller = Caller(Context(print, str(bare.path)))
    with pytest.raises(amq.AmqError, match="nothing was started"):
        locating.root_for_agent(caller, None, lambda _: False)
    assert bare.snapshot() == {}
    bare.sh("git init -q")
    assert locating.root_for_agent(caller, None, lambda _: True).path == str(bare.root)


def test_an_edit_of_amqrc_removes_a_key_and_leaves_a_broken_file_alone(app):
    file = app.path / ".amqrc"
    amqrc_edit.edit(str(app.root), str(file), "root", lambda _: None)
    assert file.read_text() == "{}\n"
    file.write_text("{")
    with pytest.raises(amq.AmqError, match=r"\.amqrc"):
        amqrc_edit.edit(str(app.root), str(file), "root", lambda _: "x")
    assert file.read_text() == "{"


def test_mail_is_found_in_any_mailbox_or_in_none(app):
    id, root = app.send(to="cy", me="bob"), app.mailbox("ann")._caller.root()
    assert (searching.in_any_mailbox(root, id).id, searching.in_any_mailbox(root, "absent")) == (id, None)


def test_an_altered_attachment_gives_no_bytes(app):
    (file := app.path / "log").write_text("one")
    app.send(attach=file)
    next((app.root / "meta/attachments").iterdir()).write_text("two")
    with pytest.raises(amq.AmqError, match="altered"):
        attachments.read_part(str(app.root), app.mailbox("bob").recv(), "", 0, 10)


@pytest.mark.slow
def test_a_change_of_peers_names_the_installs_that_it_outdates(app, infra):
    app.run("peer remove infra")
    for project in (app, infra):
        project.run("install codex --yes")
    for change in ("peer add ../infra", "peer remove infra"):
        commands = app.json(change)["reinstall"]
        assert commands == ["amq install codex", f"(cd {infra.path} && amq install codex)"]
        app.sh(" && ".join(commands).replace("install codex", "install codex --yes"))
        assert "out of date" not in app.run("doctor", status=None).out + infra.run("doctor", status=None).out
