"""One odd file never spoils a mailbox."""

import os

import pytest
from readers import READERS, SWEEPERS, TAKERS, answer, each, shown
from support import bound_by_modes, letter

pytestmark = pytest.mark.slow

CORRUPT = {
    "empty": b"",
    "binary": bytes(range(256)),
    "cut": letter("cut")[:40],
    "array": b"---json\n[]\n---\n",
    "deep": b"---json\n" + b"[" * 100_000,
    "nan": letter("nan", context={"n": float("nan")}),
    "typed": letter("typed", to="bob"),
    "undated": letter("undated", created="yesterday"),
    "unmarked": letter("unmarked").decode().encode("utf-16-le"),
}


def good(result):
    return [found["id"] for found in shown(result) if "parse_error" not in found]


def litter(directory):
    for name in (".DS_Store", ".a.md.swp", "._a.md", "notes.txt", "a.md~", "b.md~1", "c.md~0~1", "d.md~01~1"):
        (directory / name).write_bytes(letter("litter"))
    (directory / "folder.md").mkdir()
    return set(os.listdir(directory))


@each(READERS)
def test_what_is_not_mail_is_ignored_and_left_alone(app, line):
    boxes = ("inbox/new", "inbox/cur", "inbox/held/0", "inbox/held/leased", "outbox/sent", "dlq/new", "receipts")
    for box in boxes:
        app.box("bob", box).mkdir(parents=True, exist_ok=True)
        names = litter(app.box("bob", box))
    answer(app, unknown={"from": "another program"})
    result = app.run(line, "--json")
    assert (good(result), result.err) == (["a"], "")
    assert all(names <= set(os.listdir(app.box("bob", box))) for box in boxes)


@each(READERS)
def test_good_mail_gets_past_corrupt_files(app, line):
    for id, content in CORRUPT.items():
        app.put(id, content)
    answer(app)
    assert good(app.run(line, "--json")) == ["a"]
    dead = app.json("dlq list --me bob")
    assert len(dead) == (len(CORRUPT) if line in (*SWEEPERS.values(), TAKERS["follow"]) else 0)
    assert {f"{id}.md" for id in CORRUPT} <= {*app.files("bob"), *(row["original_file"] for row in dead)}
    assert {f"{row['original_id']}__bob__dlq.json" for row in dead} <= set(app.files("bob", "receipts"))


def test_the_library_gets_past_every_kind_of_odd_file(app):
    litter(app.box("bob"))
    os.mkfifo(app.box("bob") / "pipe.md")
    for id, content in CORRUPT.items():
        app.put(id, content)
    app.put("z")
    assert [found.id for found in app.mailbox("bob").messages(timeout=0)] == ["z"]
    assert (len(app.files("bob", "dlq/new")), app.files("bob", "inbox/cur")) == (len(CORRUPT), ["z.md"])


@each(READERS, but=["read", "ask", "trace"])
def test_mail_that_cannot_be_opened_is_reported_and_stays_unread(app, line):
    app.put("0").chmod(0)
    answer(app)
    result = app.run(line, "--json", preexec_fn=bound_by_modes)
    assert good(result) == ["a"] and "0.md" in result.err
    assert "0.md" in app.files("bob") and not any(name[0] == "0" for name in app.files("bob", "receipts"))


@each(READERS)
def test_an_inbox_that_cannot_be_listed_never_looks_empty(app, line):
    answer(app)
    app.box("bob").chmod(0)
    result = app.run(line, status=None, preexec_fn=bound_by_modes)
    app.box("bob").chmod(0o700)
    assert "Permission denied" in result.err + result.out
    assert result.status == 1 or line.startswith(("thread", "trace"))  # These carry on with the other boxes.


@each(SWEEPERS)
def test_a_restored_backup_repeats_nothing_and_overwrites_nothing(app, line):
    for id in ("same", "differs"):
        app.put(id, box="inbox/cur")
    app.put("same")
    app.put("differs", body="other")
    app.put("z")
    result = app.run(line, "--json", status=1)
    assert good(result) == ["z"] and "differs.md" in result.err
    assert app.files("bob") == ["differs.md"]
    assert (app.box("bob", "inbox/cur") / "differs.md").read_bytes() == letter("differs")
    assert "differs.md" in app.run("doctor").out


@each(READERS)
def test_readers_recreate_the_directories_that_git_or_a_copy_dropped(app, line):
    answer(app)
    app.sh("find .agent-mail -type d -empty -delete")
    result = app.run(line, "--json")
    assert (good(result), result.err) == (["a"], "")
    assert bool(app.files("bob")) == (line not in TAKERS.values())


@pytest.mark.parametrize("content", [b"", b"[]", b'{"status": 1, "failed": "x"}', b"\xff", b"[" * 5000])
def test_a_broken_record_beside_the_mail_stops_no_command(app, content):
    answer(app)
    app.box("bob", "inbox/attempts").mkdir()
    for name in ("presence.json", "inbox/attempts/a.json", "receipts/a__bob__dlq.json", "dlq/new/x.md", ".wake.lock"):
        app.box("bob", name).write_bytes(content)
    app.send(me="cy", to="ann")
    for line in ("presence list", "who"):
        result = app.run(line)
        assert "cy" in result.out and "bob/presence.json" in result.err
    for line in ("doctor --ops", "trace a", "receipts list --me bob", "dlq list --me bob"):
        app.run(line)
    assert good(app.run("recv --me bob --lease 1m --json")) == ["a"]
    app.run("ack a --me bob")


@each(READERS | {"dlq": "dlq list --me bob", "ack": "ack a --me bob"})
def test_a_wrong_root_or_handle_is_an_error_and_creates_nothing(app, line):
    before = app.snapshot()
    assert "typo" in app.run(line, "--root", "typo", status=3).err
    if "--me" in line:
        assert "zed" in app.run(line, "--me", "zed", status=3).err
    assert app.snapshot() == before


@pytest.mark.parametrize("line", ["recv", "recv --lease 1m", "drain", "list"])
def test_an_empty_inbox_points_to_the_session_that_has_mail(app, line):
    app.sessions("s1")
    app.mailbox("ann", "s1").send("bob", "hello")
    result = app.run(line, "--me", "bob")
    assert result.out == "" and "--session s1" in result.err
