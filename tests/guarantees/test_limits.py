"""Each limit is exact, and what is past it is refused with little memory and CPU time."""

import json
import os
import sys

import pytest
from readers import READERS, SWEEPERS, WRITERS, answer, ask, each, limited, shown, write
from support import letter

import amq
from amq.base import message

pytestmark = pytest.mark.slow

MIB = 1 << 20
CAPPED = {
    # macOS does not enforce a limit on memory.
    "preexec_fn": limited(CPU=5, **({"AS": 200 * MIB} if sys.platform == "linux" else {})),
    "env": {"RECORD_BRANCHES_IN": ""},  # The caps are for amq alone, and tracing triples its CPU time.
}
HEADER = {"schema": 1, "id": "a", "from": "ann", "to": ["bob"], "thread": "t", "created": "2026-01-01T10:00:00Z"}


def nested(depth):
    return '{"a":' * depth + "1" + "}" * depth


def sparse(path):
    path.touch(0o600)
    os.truncate(path, 4 << 30)


def test_the_largest_message_that_can_be_sent_can_be_read(app):
    body = b"x" * (10 * MIB - len(message.render(HEADER, b"")) - 1)
    assert app.put("a", message.render(HEADER, body)).stat().st_size == 10 * MIB
    assert app.run("read --me bob --id a", **CAPPED).stdout == body + b"\n"
    with pytest.raises(amq.UsageError, match="10 MiB"):
        message.render(HEADER, body + b"x")  # The final newline counts.


def test_the_largest_header_that_can_be_sent_can_be_read(app):
    subject = "x" * (MIB + len("---json\n\n---\n") - len(message.render(HEADER | {"subject": ""}, b"")))
    data = message.render(HEADER | {"subject": subject}, b"hi")
    app.put("a", data)
    assert app.mailbox("bob").recv().subject == subject
    with pytest.raises(amq.UsageError, match="1 MiB"):
        message.render(HEADER | {"subject": subject + "x"}, b"")
    with pytest.raises(message.Corrupt, match="1 MiB"):
        message.parse(data.replace(b'"xx', b'"xxx'), "a.md")


@each(WRITERS)
def test_endless_input_is_refused(app, line):
    ask(app)
    before = app.snapshot()
    with open("/dev/zero") as endless:
        assert "10 MiB" in app.run(line, stdin=endless, status=2, **CAPPED).err
    assert "10 MiB" in app.run(line, "--body=@/dev/zero", status=2, **CAPPED).err
    assert "1 MiB" in app.run(line, "--body=x", "--context=@/dev/zero", status=2, **CAPPED).err
    assert "10 MiB" in app.run(line, input=b"x" * (10 * MIB - 50), status=2, **CAPPED).err  # With its header.
    assert app.run(line, "--attach=/dev/zero", status=None, **CAPPED).status in (1, 2)
    assert app.files("ann", "inbox") == [] and before.items() <= app.snapshot().items()


@each(WRITERS)
def test_a_header_nests_a_hundred_deep_and_no_deeper(app, line):
    ask(app)
    for depth in (100, 100_000):  # The header itself is the first level.
        (app.path / "deep").write_text(nested(depth))
        assert "100 deep" in app.run(line, "--body=x", "--context=@deep", status=2, **CAPPED).err
    write(app, line, "--body=x", "--context", nested(99))
    assert app.mailbox("ann").recv().context == json.loads(nested(99))


@each(READERS)
def test_every_reader_shows_the_deepest_header_and_gets_past_what_is_over_a_limit(app, line):
    answer(app, context=json.loads(nested(99)))
    app.put("deep", context=json.loads(nested(100)), refs=["question"])
    app.put("wide", subject="x" * MIB, refs=["question"])
    os.truncate(app.put("long", refs=["question"]), 10 * MIB + 1)
    found = shown(app.run(line, "--json", **CAPPED))
    assert [item["id"] for item in found if "parse_error" not in item] == ["a"]


@each(SWEEPERS)
def test_headers_full_of_numbers_fit_in_memory(app, line):
    for number in range(3):
        app.put(f"m{number}", letter(f"m{number}", context={"n": "N"}).replace(b'"N"', b"[%b0]" % (b"0.1," * 200_000)))
    assert app.run(line, "--json", **CAPPED).out.count('"thread"') == 3


def test_the_library_refuses_what_is_over_a_limit(app):
    loop = {}
    loop["self"] = loop
    for options in (
        {"body": "é" * (5 * MIB)},
        {"subject": "x" * MIB},
        {"context": json.loads(nested(100))},
        {"context": loop},
        {"context": {"n": float("nan")}},
        {"to": [f"a{n}" for n in range(1001)], "thread": "t"},
    ):
        with pytest.raises(amq.UsageError):
            app.send(**options)
    assert app.files("bob", "inbox") == []


@pytest.mark.parametrize("name", [".amqrc", ".agent-mail/meta/config.json"])
def test_a_config_file_may_have_one_mebibyte(app, name):
    path, line = app.path / name, "send --me ann --to bob --body x"
    content = path.read_bytes()
    path.write_bytes(content.ljust(MIB))
    app.run(line, **CAPPED)
    path.write_bytes(content.ljust(MIB + 1))
    assert "1,048,576 bytes" in app.run(line, status=1, **CAPPED).err
    sparse(path)
    assert name in app.run(line, status=1, **CAPPED).err
    path.write_bytes(b"[" * MIB)
    assert "100 deep" in app.run(line, status=1, **CAPPED).err


def test_huge_files_in_a_mailbox_are_never_read_whole(app):
    app.put("a")
    app.box("bob", "inbox/attempts").mkdir()
    for name in ("presence.json", "inbox/attempts/a.json", "receipts/a__bob__dlq.json", "dlq/new/x.md", ".wake.lock"):
        sparse(app.box("bob", name))
    sparse(app.box("bob", "inbox/cur/b.md"))
    for line in ("who", "doctor --ops", "trace a", "thread --id t", "receipts list --me bob", "dlq list --me bob"):
        app.run(line, **CAPPED)
    assert "hello" in app.run("recv --me bob", **CAPPED).out


def test_a_thousand_recipients_are_allowed_and_no_more(app):
    crowd = [f"a{n}" for n in range(1000)]
    (app.root / "meta/config.json").write_text(json.dumps({"agents": ["ann", "bob", *crowd]}))
    app.put("a", to=["bob", *crowd])
    for line in ("send --all", "ask --all", "reply --all --id a", f"send --thread t --to ann,{','.join(crowd)}"):
        assert "1,000" in app.run(line, "--me=bob", "--body=x", status=2, **CAPPED).err
    # The body is judged after the recipients, so this shows that they passed without making their mailboxes.
    assert "body is empty" in app.run("send --me bob --thread t --to", ",".join(crowd * 2), status=2, **CAPPED).err
    assert not app.box("a0").exists()
