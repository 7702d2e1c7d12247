import gzip
import io
import subprocess
import tarfile

import pytest
from support import killed_at_each_step

from amq.mail import attachments
from amq.queue.context import Context

ARCHIVE = "archive --older-than 0 --yes"


def mail(app):
    """Every file that belongs to a message."""
    kept = ("inbox/new", "inbox/held", "inbox/cur", "inbox/attempts", "outbox/", "receipts", "dlq/", "attachments")
    return {
        p: d
        for p, d in app.snapshot().items()
        if d is not None and "/." not in p[len(str(app.root)) :] and any(k in p for k in kept)
    }


def restore_all(app):
    for file in app.root.glob("meta/archive/*.tar"):
        app.json(f"archive restore {file}")


@pytest.fixture
def history(app):
    """Read, held, dead and unread mail. Each has an attachment of its own; all but the first share another."""
    bob, ids = app.mailbox("bob"), {}
    for state in ("read", "shared", "held", "dead", "unread"):
        (app.path / state).write_text(state)
        files = [app.path / state] + [app.path / "shared"] * (state != "read")
        ids[state] = app.send(b"\xff\r\n" + state.encode(), attach=files, key=state)
        if state != "unread":
            bob.recv()
        if state == "read":
            bob.nack(ids[state])
            bob.recv()
        if state in ("read", "shared"):
            bob.ack(ids[state])
        if state == "dead":
            bob.nack(ids[state], dead=True)
    return ids


@pytest.mark.slow
def test_only_read_mail_goes_and_comes_back_with_the_same_bytes(app, history):
    before = mail(app)
    assert app.json("archive --older-than 1h --yes")["messages"] == 0
    assert app.json("archive --older-than 0 --dry-run")["messages"] == 2
    assert app.run("archive --older-than 0 --json", input=b"n\n").json["declined"]
    assert mail(app) == before
    result = app.json(ARCHIVE)
    gone = {path: data for path, data in before.items() if path not in mail(app)}
    assert [data for path, data in gone.items() if "attachments" in path] == [b"read"]
    assert all(history["read"] in path or history["shared"] in path for path in gone if "attachments" not in path)
    assert (len(gone), app.files("bob", "inbox/cur")) == (8, [])
    assert app.send(b"\xff\r\nread", attach=app.path / "read", key="read") == history["read"]
    assert subprocess.run(["tar", "tf", result["file"]], capture_output=True, check=True).stdout.count(b"\n") == 10
    assert app.json(f"archive restore {result['file']}") == {"schema_version": 1, "restored": 8, "already_present": 1}
    assert mail(app) == before


@pytest.mark.slow
def test_a_kill_at_any_step_of_an_archive_loses_nothing(app, history):
    before = mail(app)
    for _ in killed_at_each_step(app, ARCHIVE):
        restore_all(app)
        assert mail(app) == before


def test_an_attachment_that_a_send_is_storing_stays(app, history):
    with attachments.Parcel(Context(print), str(app.root), [str(app.path / "read")]) as parcel:
        [entry] = parcel.stage()
        parcel.commit()
        archiver = app.start(ARCHIVE)
        with pytest.raises(subprocess.TimeoutExpired):
            archiver.wait(0.5)
        assert "another archive" in app.run(ARCHIVE, status=1).err
        app.put("late", attachments=[entry])
    app.finish(archiver)
    assert len(app.mailbox("bob").save("late", app.path / "out")) == 1


def test_a_sender_in_another_project_still_sees_archived_mail_as_done(app, infra):
    id = app.send(to="dave@infra")
    infra.run("recv --me dave")
    infra.json(ARCHIVE)
    assert app.mailbox("ann").status(id) == {"dave": "done"}


@pytest.mark.parametrize("harm", ["cut in a file", "cut between files", "junk", "escape", "clash", "session"])
def test_a_bad_restore_writes_nothing(app, infra, history, harm):
    file = app.path / app.json(ARCHIVE)["file"]
    with tarfile.open(file) as tar:
        last = tar.getmembers()[-1]
    if harm.startswith("cut") or harm == "junk":
        end = {"cut in a file": last.offset_data + 1, "cut between files": last.offset, "junk": 100}[harm]
        file.write_bytes(file.read_bytes()[:end])
    elif harm == "escape":
        with tarfile.open(file, "a") as tar:
            tar.addfile(tarfile.TarInfo("agents/bob/inbox/cur/../../../../../x.md"), io.BytesIO())
    elif harm == "clash":
        app.put(history["shared"], box="inbox/cur")
    before = app.snapshot()
    app.run(f"archive restore {file}", *["--session", "dev"] * (harm == "session"), status=1)
    assert app.snapshot() == before


@pytest.mark.parametrize("words", ["", "restore", "unpack x", "restore x --older-than 1d"])
def test_usage(app, words):
    app.run(f"archive {words}", status=2)


def test_a_question_stays_until_its_answer_has_been_read(app):
    id = app.run("ask --me ann --to bob --body x --timeout 1ms --json", status=4).json["id"]
    app.run("recv --me bob")
    app.json(f"reply --me bob --id {id} --body y")
    app.json(ARCHIVE)
    assert app.json("ask --me ann --resume last")["id"] == id
    app.json(ARCHIVE)
    assert app.files("ann", "outbox/sent") == []


def _with_a_size(data, size):
    member = tarfile.TarInfo.frombuf(data[1024:1536], "utf-8", "strict")
    member.size = size
    return data[:1024] + member.tobuf(tarfile.GNU_FORMAT) + data[1536:]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b"Pay 100", b"Pay 900", 1),
        lambda data: data.replace(b"Pay 100", b"Pay 900", 1).replace(b'"sha256"', b'"sha257"', 1),
        lambda data: _with_a_size(data, 2**80),
        lambda data: _with_a_size(data, 2**62),
        lambda data: (packed := gzip.compress(data))[:200] + b"\xff" * 50 + packed[250:],
    ],
    ids=["body", "body and index", "size past 64 bits", "huge size", "gzip"],
)
def test_a_damaged_archive_restores_nothing(app, damage):
    app.send("Pay 100")
    app.run("recv --me bob")
    app.run(ARCHIVE)
    [file] = app.root.glob("meta/archive/*.tar")
    whole = file.read_bytes()
    file.write_bytes(damage(whole))
    before = mail(app)
    assert "is not a usable amq archive" in app.run(f"archive restore {file}", status=1).err
    assert mail(app) == before
    file.write_bytes(gzip.compress(whole))
    assert app.json(f"archive restore {file}")["restored"] == 3
