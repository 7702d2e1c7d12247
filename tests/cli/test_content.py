"""What is sent is what is shown, by every command, and none of it can drive a terminal."""

import json
import os

import pytest
from readers import LISTERS, READERS, WITH_BODY, WRITERS, answer, ask, each, shown, write

BODY = "\n\na\r\nb\r\n\0\n---\n---json\n\x1b[31mred\x1b]0;title\a\f\u2028日本 caf".encode() + b"\xe9\n"
NUMBERS = '{"id":9007199254740993,"big":-123456789012345678901234567890,"f":[1.10,1E400,0.1e-7,-0.0,-0]}'
ASCII = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0", "PYTHONIOENCODING": "ascii"}
HOSTILE = "x\x1b]0;t\a\x1b[2J\x9b2J\x9d\r\b\x7f\u202e\u2028[link=x][/]\nFrom: cy"


def with_body(app, body):
    path = answer(app, body="", subject="日本")
    path.write_bytes(path.read_bytes() + body)


def assert_inert(screen):
    for sequence in ("\x1b]", "\x1b[2J", "\x9b", "\x9d", "\a", "\b", "\x7f", "\u202e"):
        assert sequence not in screen
    assert "\r" not in screen.replace("\r\n", "") and "Traceback" not in screen


@each(WRITERS)
@pytest.mark.parametrize("source", ["stdin", "file", "flag"])
def test_a_body_is_stored_as_its_bytes(app, line, source):
    body = BODY.replace(b"\0", b"") if source == "flag" else BODY  # No argument can hold a NUL.
    (app.path / "body").write_bytes(body[:-1])
    value = {"stdin": "-", "file": "@body", "flag": body[:-1]}[source]
    assert write(app, line, "--body", value, input=body[:-1]).read_bytes().split(b"\n---\n", 1)[1] == body


@each(WITH_BODY)
def test_a_pipe_gets_the_bytes_of_a_body_in_any_locale(app, line):
    with_body(app, BODY)
    out = app.run(line, env=ASCII).stdout
    if line.startswith("read"):
        assert out == BODY
    else:
        assert BODY in out.replace(b"| ", b"") and ": 日本\n".encode() in out


@each(WITH_BODY)
def test_json_replaces_only_the_bytes_that_are_not_utf8(app, line):
    with_body(app, BODY)
    assert [found["body"] for found in shown(app.run(line, "--json", env=ASCII))] == [BODY.decode(errors="replace")]


def test_a_body_keeps_its_bytes_in_the_library_and_through_the_dlq(app):
    id, bob = app.send(BODY, subject="caf\udce9"), app.mailbox("bob")
    bob.nack(bob.recv().id, dead=True)
    assert BODY in app.run("dlq read --me bob --id", id).stdout
    app.run("dlq retry --me bob --all")
    found = bob.recv()
    assert (found.body_bytes, found.subject) == (BODY, "caf\ufffd")


@each(WRITERS)
@pytest.mark.parametrize("env", [{}, ASCII], ids=["utf8", "ascii"])
def test_flags_keep_their_text_and_digits_and_bad_bytes_are_replaced(app, line, env):
    odd, context = "日本 caf".encode() + b"\xe9", NUMBERS[:-1].encode() + ',"s":"日本"}'.encode()
    head = write(app, line, "--body=x", "--subject", odd, "--labels", odd, "--context", context, env=env).read_text()
    header = json.loads(head.split("\n---\n")[0][8:])
    assert (header["subject"], header["labels"]) == ("日本 caf\ufffd", ["日本", "caf\ufffd"])
    assert NUMBERS[:-1] + ',"s":"日本"}' in "".join(head.split())


def test_a_root_with_any_letters_is_the_same_queue_in_every_locale(app):
    app.root = app.root.rename(app.path / "é 日本")
    app.amqrc(root="é 日本")
    assert app.json("send --me ann --to bob --body x", env=ASCII)["root"] == str(app.root)
    assert len(app.files("bob")) == 1


@each(WITH_BODY, but=["thread-body"])
def test_numbers_are_shown_with_their_digits(app, line):
    path = answer(app, context="N")
    path.write_text(path.read_text().replace('"N"', NUMBERS))
    assert NUMBERS in "".join(app.run(line, "--json").out.split())


@each(READERS, but=["trace"])
def test_json_carries_a_header_field_unchanged_but_for_bad_text(app, line):
    path = answer(app, subject=f"{HOSTILE}\ud800 BAD")
    path.write_bytes(path.read_bytes().replace(b"BAD", b"\xe9"))
    assert [found["subject"] for found in shown(app.run(line, "--json"))] == [f"{HOSTILE}\ufffd \ufffd"]


def hostile(app, id="a", **more):
    attachment = {"name": HOSTILE, "size": 1, "sha256": "0" * 64}
    fields = dict.fromkeys(("subject", "from_project", "reply_project"), HOSTILE) | {"reply_to": f"ann@{HOSTILE}"}
    return answer(app, id, labels=[HOSTILE], context={HOSTILE: HOSTILE}, attachments=[attachment], **fields | more)


@each(READERS, but=["read"])
def test_a_header_field_stays_on_one_line_in_text(app, line):
    hostile(app)
    out = app.run(line).out
    assert_inert(out)
    assert out and not any(row.startswith("From: cy") for row in out.splitlines())


@each(READERS)
@pytest.mark.parametrize("form", ["", "--json"])
def test_a_message_cannot_drive_the_terminal(app, line, form):
    hostile(app, body=HOSTILE)
    screen = app.on_terminal(f"{line} {form}")
    assert_inert(screen)
    assert "x\\" in screen or "inbox/new/a.md" in screen


@pytest.mark.parametrize("form", ["", "--json"])
@pytest.mark.slow
def test_ids_file_names_and_dead_letters_cannot_drive_the_terminal(app, form):
    name = HOSTILE.replace("/", "")
    hostile(app, name, body=HOSTILE, thread=HOSTILE, reply_to="", reply_project="")
    app.put(f"junk{name}", HOSTILE.encode())
    os.mkfifo(app.box("bob") / f"pipe{name}.md")
    app.run("presence set --me bob --status", HOSTILE, "--note", HOSTILE)
    for line, *words in (
        [LISTERS["list"]],
        [LISTERS["watch"]],
        ["thread --id", HOSTILE],
        ["recv --me bob --lease 5m"],
        ["renew --me bob", name],
        ["read --me bob --save out --id", name],
        ["nack --me bob --dead", name, "--reason", HOSTILE],
        ["dlq list --me bob"],
        ["dlq read --me bob --id", name],
        ["dlq read --me bob --id", f"junk{name}"],
        ["dlq retry --me bob --all"],
        ["reply --me bob --body x --id", name],
        ["drain --me bob"],
        ["receipts list --me bob"],
        ["receipts wait --me bob --msg-id", name],
        ["trace", name],
        ["presence list"],
        ["who"],
        ["doctor --ops"],
    ):
        screen = app.on_terminal(line, *words, *form.split())
        assert screen and "not found" not in screen, line
        assert_inert(screen)


@each(WRITERS)
def test_the_word_after_a_flag_is_its_value_in_gos_spelling_too(app, line):
    stored = write(app, line.replace("--", "-"), "-body", "- item", "-subject", "--json", "-json=false").read_text()
    assert stored.endswith("\n---\n- item\n") and '"subject": "--json"' in stored


@each(WRITERS)
def test_a_body_with_nothing_to_see_is_refused(app, line):
    ask(app)
    before = app.snapshot()
    for words in (["--body", "-"], ["--body", " \t\r\n\u200b\ufeff\u00a0"], ["hello"]):
        app.run(line, *words, status=2)
    assert "stdin" in app.run(line, "--body", "@bob please look", status=1).err
    assert app.snapshot() == before


@each(WRITERS)
def test_only_an_empty_body_flag_gives_up_on_idle_stdin(app, line):
    ask(app)
    idle, writer = os.pipe()
    with open(idle), open(writer, "wb") as pipe:
        patient = app.start(line, stdin=idle)
        app.run(line, "--body", "", stdin=idle, status=2)
        assert patient.poll() is None
        pipe.write(b"late")
    app.finish(patient, None)
    assert app.mailbox("ann").recv().body == "late\n"


@each(READERS, but=["read", "ask", "trace", "follow"])
def test_mail_is_ordered_by_the_instant_and_not_by_its_spelling(app, line):
    times = ["11:00:00+02:00", "10:00:00Z", "10:00:00.000000001Z", "10:00:00.000000002Z", "10:00:00.5Z"]
    for id, time in zip("edcba", times, strict=True):
        app.put(id, created=f"2026-01-01T{time}")
    assert "".join(found["id"] for found in shown(app.run(line, "--json"))) == "edcba"


@each(WITH_BODY, but=["read", "ask", "follow", "thread-body"])
def test_a_reader_says_how_much_mail_its_limit_left(app, line):
    for number in range(46):
        app.put(f"m{number}")
    assert app.json(line)["remaining"] == 26
    assert f"{26 if 'peek' in line else 6} more messages" in app.run(line).err


def test_nothing_to_show_is_one_json_value_with_empty_lists(app):
    for line in ("list --me bob", "list --me bob --cur", "thread --id t", "dlq list --me bob"):
        assert app.json(line) == []
    for line in ("recv --me bob", "recv --me bob --lease 1m", "drain --me bob"):
        assert shown(app.run(line, "--json")) == []
    assert shown(app.run("monitor --me bob --timeout 1ms --json", status=4)) == []
    assert app.json("receipts list --me bob")["receipts"] == []
