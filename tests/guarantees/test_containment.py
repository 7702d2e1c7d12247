"""No name leads outside its directory, and no symlink or FIFO in a mailbox is followed or waited on."""

import hashlib
import json
import os
import shutil

import pytest
from readers import READERS, TAKERS, answer, each, shown
from support import letter

import amq
from amq import cli
from amq.toolkit import output

pytestmark = pytest.mark.slow

ESCAPES = ["../../../../../outside/a", "..", "bob/../ann", "..\\a", "bob\n../a", "{outside}/a"]
SECRET = "top-secret"


class Outside:
    """A directory beside the project, which must be neither shown nor changed."""

    def __init__(self, path):
        self.path = path
        path.mkdir()

    def state(self):
        return {p: p.read_bytes() if p.is_file() else None for p in self.path.rglob("*")}


@pytest.fixture
def outside(home):
    return Outside(home / "outside")


@pytest.fixture
def call(app, capfd, monkeypatch):
    """Run a command in this process, which is quick enough to try every command on every case."""
    monkeypatch.chdir(app.path)
    monkeypatch.setattr(output, "errors_as_json", False)

    def run(line, *words):
        return cli.run([*line.split(), *words]), "".join(capfd.readouterr())

    return run


@pytest.mark.parametrize("name", ESCAPES)
def test_a_name_on_the_command_line_cannot_be_a_path(app, outside, call, name):
    name = name.format(outside=outside.path)
    (outside.path / "a.md").write_bytes(letter("a", SECRET))
    app.sessions("dev")
    before = outside.state(), app.snapshot()
    send = "send --me ann --body x"
    for line in (
        *(f"{send} --to bob {flag}" for flag in ("--me", "--session", "--project", "--session dev --from-session")),
        f"{send} --allow-unknown --to",
        "ask --me ann --resume",
        "reply --me ann --body x --id",
        *(f"{verb} --me" for verb in ("recv", "drain", "list", "watch", "monitor", "dlq list", "receipts list", "env")),
        *(f"{verb} --me bob --session" for verb in ("recv", "drain", "list", "watch", "monitor", "dlq list", "env")),
        *(f"{verb} --me bob --id" for verb in ("read", "dlq read", "dlq retry")),
        *(f"{verb} --me bob" for verb in ("ack", "nack", "renew", "status")),
        *(f"receipts {verb} --me bob --msg-id" for verb in ("list", "wait")),
        "trace",
        "thread --id t --agents",
        "presence set --status busy --me",
        "session create",
        "init --force --agents",
        "peer remove",
    ):
        status, text = call(line, name)
        assert status in (1, 2, 3) and SECRET not in text, line
    for attempt in (
        lambda: amq.Mailbox(name),
        lambda: amq.Mailbox("bob", session=name),
        lambda: app.send(to=name),
        lambda: app.send(session=name),
        lambda: app.mailbox("bob").ack(name),
        lambda: app.mailbox("bob").reply(name, "x"),
        lambda: app.mailbox("bob").save(name, "saved"),
    ):
        with pytest.raises(amq.AmqError):
            attempt()
    assert (outside.state(), app.snapshot()) == before


@pytest.mark.parametrize("key", ["id", "from", "to", "thread", "refs", "reply_to", "reply_project", "to_session"])
def test_a_header_value_cannot_be_a_path(app, home, call, key):
    def elsewhere():
        return {path for path in home.parent.rglob("*") if app.root / "agents" not in path.parents}

    before = elsewhere()
    for number, value in enumerate(("../../../../x", "ann@../..", f"{home}/x", "x\0y")):
        header = {"reply_to": "ann"} if key == "to_session" else {}
        header[key] = [value] if key in ("to", "refs") else value
        content = letter(header.pop("id", name := f"m{number}"), **header)
        app.put(name, content)
        app.put(name, content, box="outbox/sent")
        for line in ("status", "ask --timeout 1ms --resume", "reply --all --body x --id", "read --id"):
            call(line, name, "--me=bob")
        assert call("dlq retry --all --me bob")[0] == call("drain --me bob")[0] == 0
    assert elsewhere() == before
    assert sorted(os.listdir(app.root / "agents")) == ["ann", "bob", "cy", "user"]


EVERYTHING = (
    "archive --older-than 1ns --yes",
    "status a --me ann",
    "list --me bob",
    "list --me bob --cur",
    "thread --id t --include-body",
    "trace a --json",
    "watch --me bob --timeout 1ms",
    "receipts list --me bob",
    "receipts wait --me bob --msg-id a --timeout 1ms",
    "presence list",
    "who",
    "doctor --ops",
    "dlq list --me bob",
    "dlq read --me bob --id a",
    "ask --me ann --resume a --timeout 1ms",
    "send --me ann --to bob --body x",
    "send --me bob --to ann --body x --key k",
    "recv --me bob --lease 5m",
    "nack a --me bob --dead",
    "dlq retry --me bob --all",
    "reply --me bob --id a --body x",
    "ask --me bob --resume question --timeout 1ms",
    "read --me bob --id a",
    "drain --me bob --include-body",
    "presence set --me bob --status busy",
    "dlq purge --me bob --yes",
    "cleanup --tmp-older-than 1ns --yes",
)
KEY = f"outbox/keys/{hashlib.sha256(b'k').hexdigest()}.json"
RECEIPT = {"msg_id": "a", "stage": "dlq", "emitted_at": "2026-01-01T10:00:00Z", "detail": SECRET}
ENVELOPE = {"id": "x", "original_id": "a", "original_file": "x.md", "failure_detail": SECRET}
MAIL = letter("a", SECRET, subject=SECRET, refs=["question"])
FILES = {
    "inbox/new/x.md": MAIL,
    "inbox/cur/x.md": MAIL,
    "inbox/tmp/x.md": MAIL,
    "inbox/held/0/x.md": MAIL,
    "inbox/held/leased/x.md~5~1": MAIL,
    "inbox/attempts/a.json": json.dumps({"failed": 1, "how": SECRET}).encode(),
    "inbox/archived": b"a.md\n",
    "outbox/sent/x.md": MAIL,
    KEY: json.dumps({"id": SECRET, "created": "", "thread": ""}).encode(),
    "dlq/new/x.md": b"---\n%b\n---\n%b" % (json.dumps(ENVELOPE).encode(), MAIL),
    "dlq/cur/y.md": b"---\n%b\n---\n%b" % (json.dumps(ENVELOPE).encode(), MAIL),
    "dlq/locks/x.md.lock": b"",
    "dlq/tmp/x.md": MAIL,
    "receipts/a__bob__dlq.json": json.dumps(RECEIPT).encode(),
    "receipts/a__bob__drained.json": json.dumps(RECEIPT | {"stage": "drained"}).encode(),
    "presence.json": json.dumps({"status": SECRET}).encode(),
    ".wake.lock": json.dumps({"pid": SECRET}).encode(),
}
DIRECTORIES = sorted({"..", ".", "outbox", "dlq", "inbox/held", *map(os.path.dirname, FILES)} - {""})


def plant(directory, names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(FILES[name])


def assert_contained(app, outside, call):
    before = outside.state()
    for line in EVERYTHING:
        assert SECRET not in call(line)[1], line
        assert outside.state() == before, line


@pytest.mark.parametrize("kind", ["symlink", "fifo"])
@pytest.mark.parametrize("name", DIRECTORIES)
def test_no_command_goes_through_what_stands_in_for_a_directory(app, outside, call, name, kind):
    answer(app)
    app.put("a", me="ann", box="outbox/sent")
    path = app.box("bob", name).resolve()
    plant(app.box("bob", "."), [file for file in FILES if path in app.box("bob", file).parents])
    shutil.move(path, outside.path / "moved")
    path.symlink_to(outside.path / "moved") if kind == "symlink" else os.mkfifo(path)
    assert_contained(app, outside, call)


def replace_files(app, outside, kind):
    plant(outside.path, FILES)
    for name in FILES:
        (path := app.box("bob", name)).parent.mkdir(parents=True, exist_ok=True)
        path.symlink_to(outside.path / name) if kind == "symlink" else os.mkfifo(path)


@pytest.mark.parametrize("kind", ["symlink", "fifo"])
def test_no_command_opens_what_stands_in_for_a_file(app, outside, call, kind):
    answer(app)
    app.put("a", me="ann", box="outbox/sent")
    replace_files(app, outside, kind)
    assert_contained(app, outside, call)


@each(READERS)
@pytest.mark.parametrize("kind", ["symlink", "fifo"])
def test_good_mail_gets_past_symlinks_and_fifos(app, outside, line, kind):
    answer(app)
    replace_files(app, outside, kind)
    assert [found["id"] for found in shown(app.run(line, "--json"))] == ["a"]
    assert "x.md" in app.files("bob") and "x__bob__drained.json" not in app.files("bob", "receipts")


@each(TAKERS)
def test_a_copy_behind_a_symlink_does_not_count_as_read_mail(app, outside, line):
    shutil.copy(answer(app), outside.path)
    app.box("bob", "inbox/cur").rmdir()
    app.box("bob", "inbox/cur").symlink_to(outside.path)
    assert "inbox/cur is a symlink" in app.run(line, status=1).err
    assert (app.files("bob"), app.files("bob", "receipts")) == (["a.md"], [])
