"""Lists and reports as text: headings, columns, short ids, ages, and advice that is for whoever asks."""

import re

import pytest

from amq.alerts import targets
from amq.hosts import brake
from amq.toolkit import tables


def starts(line):
    """Where each cell of a row begins."""
    return [cell.start() for cell in re.finditer(r"\S+( \S+)*", line)]


@pytest.mark.parametrize(
    ("line", "says"),
    [
        ("threads", "No conversations."),
        ("search word", "No matches."),
        ("dlq list --me bob", "No dead letters."),
        ("receipts list --me bob", "No receipts."),
        ("claim list", "No claims."),
    ],
)
def test_an_empty_result_says_so_through_a_pipe(app, line, says):
    assert app.run(f"{line} --root .agent-mail").out.startswith(says)


def test_list_gives_a_pipe_one_line_a_message_and_nothing_else(app):
    empty = app.run("list --me bob")
    assert (empty.out, empty.err) == ("", "No unread mail.\n")
    task = app.send("Write\nthe parser", kind="todo")
    app.run("recv --me bob")
    done = app.mailbox("bob").reply(task, "Done", subject="Parser").id
    plain = app.send("Not a request", me="cy")
    rows = [line.split(maxsplit=3) for line in app.run("list --me bob").out.splitlines()]
    assert [row[1:] for row in rows] == [["cy", plain[-8:], "(no subject)"]] and re.fullmatch(r"\d+[sm]", rows[0][0])
    assert app.run("list --me bob --cur").out.endswith(f"  ann  {task[-8:]}  [request] Write the parser\n")
    assert app.run("list --me ann").out.endswith(f"{done[-8:]}  Parser\n")


def test_ids_that_end_alike_are_listed_at_more_length(app):
    for pid in (1, 2):
        app.put(f"2026-01-01T10-00-00.000Z_pid{pid}_0a1b2c3d", body=f"number {pid}")
    ids = [line.split()[2] for line in app.run("list --me bob").out.splitlines()]
    assert app.json("read --me bob --id", ids[0])["body"].strip() == "number 1"
    assert app.run("list --me bob").out.split()[2] == ids[1]  # It still clashes with the one that has been read.
    assert app.json("read --me bob --id", ids[1])["body"].strip() == "number 2"


def test_tables_have_headings_columns_short_ids_and_ages_through_a_pipe(app):
    id = app.send("Which port?", request=True)
    app.mailbox("bob").reply(id, "Looking", outcome="progress")
    app.run("recv --me bob")
    for line, first in {
        "who": "Session",
        "threads": "Last",
        "receipts list --me bob": "When",
        "presence list": "Agent",
    }.items():
        heading, *rows = app.run(line).out.splitlines()
        assert heading.startswith(first) and all(set(starts(row)) <= set(starts(heading)) for row in rows), line
        assert re.search(r"\d+[sm] ago", rows[0]) and id not in "".join(rows), line
    assert app.run("threads").out.endswith("  Looking\n")
    assert re.search(rf"{id[-8:]}  ann   bob  \w+ ago +Which port\?", app.run("status").out)


def test_columns_line_up_whatever_the_width_of_their_characters():
    rows = [("目录", "a"), ("cafe\u0301", "b"), ("x", "c"), ("y" * 81, "d")]
    assert tables.aligned(rows) == ["目录  a", "cafe\u0301  b", "x     c", f"{'y' * 81}  d"]


def test_every_view_has_the_same_word_for_a_state(app):
    app.mailbox("bob").set_state("working")
    assert "bob (working)" in app.run("brief --me ann").out
    for line in ("status", "who", "presence list", "doctor --ops"):
        assert re.search(r"bob +(\d+ +)*working", app.run(line).out), line


def test_an_agent_is_advised_only_what_is_its_to_do(app):
    question = app.send("Which currency?", to="user", request=True)
    app.send(to="user")
    own, others = (app.send(me=me, request=True) for me in ("ann", "user"))
    app.mailbox("bob").set_state("gone")
    app.mailbox("cy").set_state("blocked", "a dialog")
    brake.switch(str(app.box("ann", "")), on=True)
    for_the_person = app.json("status")["needs_you"]
    assert len(for_the_person) == 6 and all(need["command"] for need in for_the_person)
    for_ann = app.json("status --me ann")["needs_you"]
    assert [need["command"] for need in for_ann if need["command"]] == [f"amq cancel {own[-8:]} --me ann"]
    assert [need["kind"] for need in for_ann] == [need["kind"] for need in for_the_person]
    for line, env in (("status --me ann", {}), ("status", {"CLAUDECODE": "1"}), ("doctor --ops", {"AM_ME": "cy"})):
        shown = app.run(line, env=env).out.partition("For the person or another agent to settle:")[2].split("\n\n")[0]
        assert f"user has not answered {question[-8:]}" in shown and others[-8:] in shown
        assert "amq " not in shown and not re.search(r"\b[Yy]our?\b", shown)


def test_the_persons_answer_is_the_way_out_of_a_circle_that_they_are_in(app):
    app.send(me="user", to="ann", request=True)
    app.send(to="user", request=True)
    assert [need["kind"] for need in app.json("status")["needs_you"]] == ["mail"]


def test_doctor_leaves_the_persons_commands_to_the_person(app, home):
    (damaged := home / targets.path()).parent.mkdir(parents=True, exist_ok=True)
    damaged.write_text("{")
    assert "To fix:\n  amq notify --off" in app.run("doctor", status=1).out
    for_an_agent = app.run("doctor", status=1, env={"AM_ME": "ann"}).out
    assert "For the person to run:\n  amq notify --off" in for_an_agent and "To fix" not in for_an_agent


def test_the_command_that_explains_dead_letters_lists_that_agents(app):
    app.put("bad", b"junk")
    app.run("drain --me bob")
    [need] = app.json("status")["needs_you"]
    assert "does not start with" in app.sh(need["text"].split("`")[1]).out
