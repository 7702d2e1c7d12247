"""An error names the real cause, in the caller's terms."""

import re

import pytest
from support import REPO

import amq
from amq import cli
from amq.toolkit.declare import Command


def test_not_found_says_where_the_message_is(app):
    app.sessions("dev")
    id, in_dev = app.send(), app.mailbox("ann", "dev").send("bob", "x").id
    assert "amq status" in app.run(f"read --me ann --id {id[-8:]}", status=3).err
    assert "amq read --id" in app.run(f"cancel --me bob {id}", status=3).err
    assert str(app.root / "dev") in app.run(f"read --me bob --id {in_dev} --root .agent-mail", status=3).err
    app.sh(f"amq recv --me bob --lease 1h && amq nack --me bob --dead {id}")
    assert "amq dlq list" in app.run(f"read --me bob --id {id}", status=3).err


def test_not_found_mentions_the_archive(app):
    id = app.send()
    app.sh("amq recv --me bob && amq archive --older-than 1ns --yes")
    for line in (f"read --me bob --id {id}", f"status --me ann {id}", f"reply --me bob --body x --id {id}"):
        assert "amq archive restore" in app.run(line, status=3).err


def test_a_message_id_given_for_a_thread_leads_to_the_thread(app):
    id = app.send(thread="billing")
    for typed in (id, id[-8:]):
        assert [row["thread"] for row in app.json(f"thread --id {typed}")] == ["billing"]


@pytest.mark.parametrize("to", ["@bob", "cy,@bob"])
def test_an_error_quotes_what_was_typed(app, to):
    assert '"@bob"' in app.run(f"send --me ann --body x --to {to}", status=2).err


def test_the_library_names_arguments_and_no_flags(app):
    ann = app.mailbox("ann")
    calls = [
        lambda: amq.Mailbox(root=app.root),
        lambda: amq.Mailbox("Ann", app.root),
        lambda: amq.Mailbox("ann", app.root, session="dev"),
        lambda: ann.send("ann", "x"),
        lambda: ann.send("bbo", "x"),
        lambda: ann.send(["bob", "cy"], "x"),
        lambda: ann.send("bob", ""),
        lambda: ann.search("x", sender="Bob"),
    ]
    for call in calls:
        with pytest.raises(amq.AmqError) as error:
            call()
        assert "--" not in str(error.value)


def test_every_command_that_a_message_advises_exists_with_its_flags():
    commands, wrong = cli.all_commands(), []
    for file in (REPO / "amq").rglob("*.py"):
        for line in re.findall(r"`amq ([a-z][^`]*)`", file.read_text()):
            words = line.split()
            name = next((name for count in (3, 2, 1) if (name := " ".join(words[:count])) in commands), "")
            if not name and not any(other.startswith(f"{words[0]} ") for other in commands):
                wrong.append((file.name, line))
            flags = {word for word in words if re.fullmatch("--[a-z-]+", word)} - {"--help"}
            if name and flags - Command(name, commands[name]).flags.keys():
                wrong.append((file.name, line))
    assert wrong == []


def test_a_time_limit_without_a_wait_is_pointed_out(app):
    assert "--wait-for" in app.run("send --me ann --to bob --body x --wait-timeout 1s").err
