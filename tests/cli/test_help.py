"""Help, and what becomes of the calls that people and models guess."""

import re

import pytest

from amq.cli import all_commands, guesses
from amq.toolkit.declare import Command


@pytest.mark.parametrize("line", ["", "--help"])
def test_help_fits_one_screen(bare, line):
    lines = bare.run(line, env={"COLUMNS": "80"}).out.splitlines()
    assert len(lines) < 24 and max(map(len, lines)) <= 80
    listed = {line.split()[0] for line in lines if line.startswith("  ")}
    assert {"install", "send", "ask", "recv", "reply", "status", "diff", "land", "ui", "--help"} <= listed
    assert not listed & {"drain", "list", "coop"}


@pytest.mark.parametrize("line", ["--help --all", "help --all"])
def test_all_has_every_command_once_and_says_what_replaces_those_of_go_amq(bare, line):
    shown = bare.run(line, env={"COLUMNS": "80"}).out
    listed = re.findall(r"(?m)^  ([a-z-]+)  ", shown)
    assert sorted(listed) == sorted({name.split()[0] for name in all_commands() if name[0] != "_"})
    assert re.search(r"drain +Instead, use `amq recv`", shown.partition("For Go AMQ's users")[2])


def test_a_flag_that_changes_nothing_is_taken_but_not_listed(bare):
    assert not re.search("--me|--strict|--require-agent", bare.run("launch --help").out)
    launch = Command("launch", all_commands()["launch"])
    assert launch.parse(launch.normalize(["--me", "ann", "--strict", "--require-agent"])[0])


def test_guesses_that_can_mean_only_one_thing_work(app):
    (app.path / "note").write_text("from a file")
    id = app.json("send bob --me ann --request --body @note")["id"][-8:]
    assert app.json("recv --me bob --timeout 30")["messages"][0]["body"] == "from a file\n"
    app.run(f"reply {id} --me bob --progress --body started")
    assert app.mailbox("ann").recv().body == "started\n"
    assert app.json(f"status --me ann --id {id}")["id"].endswith(id)
    assert app.json(f"cancel --me ann --id={id}")["id"].endswith(id)


@pytest.mark.parametrize(
    ("line", "advice"),
    [
        ("inbox", "`amq recv`"),
        ("review 0a1b2c3d", "`amq reply ID --approve`"),
        ("drian", "drain"),
        ("--me ann recv", "flags go after the command"),
        ("reply 0a1b2c3d --verdict approved", "`amq reply ID --approve`"),
        ("forward 0a1b2c3d cy", "`amq forward 0a1b2c3d --to carol"),
        ("recv --wait 30", "--timeout"),
        ("claim a.py", "take"),
        ("send bob one --body two --me ann", "do not mix"),
        ("watch --me ann --timeout 30", "such as 30s"),
    ],
)
def test_any_other_guess_is_told_the_right_call(app, line, advice):
    assert advice in app.run(line, status=2).err


def test_no_advice_is_for_a_call_that_works():
    commands = all_commands()
    assert not guesses.COMMANDS.keys() & {name.split()[0] for name in commands}
    assert [(name, flag) for name, flag in guesses.FLAGS if flag in Command(name, commands[name]).flags] == []
