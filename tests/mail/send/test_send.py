import json
import re
import subprocess

import pytest

from amq.queue.spelling import is_slip


def test_a_message_is_a_private_file_that_cat_can_read(app):
    sent = app.json("send --me ann --to bob --subject Parser --kind todo --labels a,b --body hello")
    path = app.box("bob") / f"{sent['id']}.md"
    opening, header, body = re.fullmatch(r"(.*?)\n(.*)\n---\n(.*)", path.read_text(), re.DOTALL).groups()
    header = json.loads(header)
    assert header.pop("created")[:19].replace(":", "-") == sent["id"][:19]
    assert (opening, body, path.stat().st_mode & 0o777) == ("---json", "hello\n", 0o600)
    assert header == {
        "schema": 1, "id": sent["id"], "from": "ann", "to": ["bob"], "thread": "p2p/ann__bob",
        "subject": "Parser", "priority": "normal", "kind": "todo", "labels": ["a", "b"],
    }  # fmt: skip
    assert (app.box("ann", "outbox/sent") / path.name).read_bytes() == path.read_bytes()
    assert app.files("bob", "inbox/tmp") == []


@pytest.mark.parametrize(
    ("typed", "advice"), [("bbo", "did you mean bob"), ("usr", "user"), ("all", "everyone"), ("robert", "agent add")]
)
def test_a_mistyped_recipient_is_refused_and_nothing_is_written(app, typed, advice):
    before = app.snapshot()
    assert advice in app.run(f"send --me ann --to cy,{typed} --thread t --body hi", status=3).err
    assert app.snapshot() == before
    assert "not on the roster" in app.run(f"send --me ann --to {typed} --body hi --allow-unknown").err
    assert len(app.files(typed)) == 1


@pytest.mark.parametrize("typed", ["claud", "cluade", "claudee", "cloude", "laude", "xclaude", "claued", "cl4ude"])
def test_one_slip_is_a_typo(typed):
    assert is_slip(typed, "claude")


@pytest.mark.parametrize(
    "pair", ["dev3 dev2", "dev10 dev1", "dev2 dev", "agent-c agent-b", "v2-fix v1-fix", "zed bob", "cl claude"]
)
def test_a_series_or_another_name_is_no_typo(pair):
    assert not is_slip(*pair.split())


@pytest.mark.parametrize("to", [["--to", "bob", "--to", "cy"], ["--to", "bob, cy,"], ["--to=bob,bob\tcy"]])
def test_every_recipient_gets_one_copy(app, to):
    assert app.json("send --me ann --thread t --body hi", *to)["to"] == ["bob", "cy"]
    assert len(app.files("bob")) == len(app.files("cy")) == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--to bob hello", "--body"),
        ("--to bob --body -", "empty"),
        ("--to bob --body \u200b\ufeff", "empty"),
        ("--to ann --body x", "--allow-self"),
        ("--to Bob --body x", 'try "bob"'),
        ("--to ../bob --body x", "not a valid handle"),
        ("--to bob,cy --body x", "--thread"),
        ("--body x", "--to"),
        ("--to bob --body x --kind memo", "review_request"),
        ("--to bob --body x --context [1]", "JSON object"),
        ('--to bob --body x --context {"a":NaN}', "NaN"),
        ("--to bob@ --body x", "handle@project"),
        ("--to bob@p --project p --body x", "one of them"),
    ],
)
def test_a_wrong_call_names_its_cause_and_writes_nothing(app, words, cause):
    before = app.snapshot()
    assert cause in app.run(f"send --me ann {words}", status=2).err
    assert app.snapshot() == before


def test_replies_follow_the_original_and_leave_it_unread(app):
    first = app.send(subject="Port?", kind="question", labels=["x"])
    second = app.json(f"reply --me bob --id {first} --body 8443")
    third = app.json(f"reply --me ann --id {second['id']} --body thanks")
    assert (second["original_box"], second["in_reply_to"], third["subject"]) == ("new", first, "Re: Port?")
    assert [(m["kind"], m.get("refs"), m.get("labels")) for m in app.json("recv --me bob")["messages"]] == [
        ("question", None, ["x"]),
        ("answer", [first, second["id"]], None),
    ]


def test_a_reply_to_ones_own_message_goes_to_its_recipient(app):
    result = app.json(f"reply --me ann --id {app.send()} --body also")
    assert (result["to"], result["original_box"], result["subject"]) == (["bob"], "sent", "Re: (no subject)")


def test_a_mistyped_sender_does_not_become_a_recipient(app):
    app.run("send --me bbo --to ann --body x --allow-unknown")
    app.run("send --me cy --to bbo --body x", status=3)


def test_the_roster_warning_gives_a_command_that_ends_it(app, infra):
    app.pin("dev")
    app.sh(app.run("send --me ann --to zed --body x --allow-unknown").err.split("`")[1])
    app.json("send --me ann --to zed --body x --strict")


@pytest.mark.parametrize("words", ["--to bob,cy", "--to bob --kind memo", "--to bob --wait-for read", "--to Bob"])
def test_no_mistake_waits_for_stdin(app, words):
    assert app.start(f"send --me ann {words}", stdin=subprocess.PIPE).wait(20) == 2
