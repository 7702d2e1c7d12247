import hashlib
import os
import resource

import pytest

import amq

DATA = bytes(range(256)) * 10
DIGEST = hashlib.sha256(DATA).hexdigest()


@pytest.fixture
def sent(app):
    (app.path / "a.bin").write_bytes(DATA)
    return app.send(attach=app.path / "a.bin")


def test_attachments_are_stored_once_and_saved_whole(app, sent):
    (app.path / "é b").write_bytes(DATA)
    (app.path / "empty").touch()
    id = app.json("send --me ann --to bob,cy --thread t --attach a.bin", "é b", "--attach", "empty")["id"]
    assert len(list(app.root.glob("meta/attachments/*"))) == 2
    shown = app.run("recv --me cy").out
    assert "a.bin (2,560 bytes)" in shown
    for _ in range(2):
        app.sh(shown.split("`")[1].replace("DIR", "out/deep"))
    assert {p.name: p.read_bytes() for p in (app.path / "out/deep").iterdir()} == {
        "a.bin": DATA,
        "é b": DATA,
        "empty": b"",
    }
    assert app.json(f"read --me bob --id {id}")["header"]["attachments"][0] == {
        "name": "a.bin",
        "size": 2560,
        "sha256": DIGEST,
    }


@pytest.mark.parametrize("name", ["../x", "/tmp/../x", "..", "", "a/../../x", "..\\x", "a\0b", "\x1b[2J"])
def test_a_name_cannot_leave_the_directory(app, sent, name):
    app.put("m", attachments=[{"name": name, "size": len(DATA), "sha256": DIGEST}])
    before = set(app.snapshot())
    [path] = app.mailbox("bob").save("m", app.path / "out")
    assert set(app.snapshot()) - before == {path, str(app.path / "out")}
    assert os.path.basename(path) in ("x", DIGEST)


@pytest.mark.parametrize(
    ("harm", "cause"),
    [
        (lambda app, blob: blob.unlink(), "missing"),
        (lambda app, blob: blob.write_bytes(DATA[::-1]), "altered"),
        (lambda app, blob: (blob.unlink(), blob.symlink_to(app.path / "a.bin")), "symlink"),
    ],
)
def test_a_bad_attachment_is_a_clear_error_and_the_message_is_still_readable(app, sent, harm, cause):
    harm(app, app.root / "meta/attachments" / DIGEST)
    result = app.run(f"read --me bob --id {sent} --save out", status=1)
    assert (result.out, cause in result.err, list((app.path / "out").iterdir())) == ("hello\n", True, [])
    with pytest.raises(amq.AmqError, match=cause):
        app.mailbox("bob").save(sent, app.path / "out")


def test_a_digest_cannot_name_another_file(app):
    app.put("m", attachments=[{"name": "x", "size": 1, "sha256": "../config.json"}])
    assert "malformed" in app.run("read --me bob --id m --save out", status=1).err


@pytest.mark.parametrize("link", [False, True])
def test_saving_overwrites_nothing(app, sent, link):
    (app.path / "out").mkdir()
    mine = app.path / ("mine" if link else "out/a.bin")
    mine.write_text("mine")
    if link:
        (app.path / "out/a.bin").symlink_to(mine)
    for _ in range(2):
        assert app.json(f"read --me bob --id {sent} --save out")["saved"] == [str(app.path / "out/a-2.bin")]
    assert (app.path / "out/a-2.bin").read_bytes() == DATA
    assert mine.read_text() == "mine"


@pytest.mark.parametrize(("files", "status"), [("nope", 1), (".", 1), ("pipe", 1), ("huge", 2)])
def test_what_cannot_be_attached_sends_nothing(app, files, status):
    app.sh("mkfifo pipe; touch huge")
    os.truncate(app.path / "huge", 2**30 + 1)
    before = sorted(app.root.rglob("*"))
    app.run(f"send --me ann --to bob --body x --attach {files}", status=status)
    assert sorted(app.root.rglob("*")) == before


@pytest.mark.slow
def test_an_attachment_larger_than_memory_crosses_projects_and_comes_back(app, infra):
    def small():
        resource.setrlimit(resource.RLIMIT_DATA, (100 << 20,) * 2)

    (app.path / "big").touch()
    os.truncate(app.path / "big", 150 << 20)
    id = app.json("send --me ann --to dave@infra --attach big", preexec_fn=small)["id"]
    infra.json(f"read --me dave --id {id} --save .", preexec_fn=small)
    back = infra.json(f"reply --me dave --id {id} --attach .amqrc")["id"]
    assert (infra.path / "big").stat().st_size == 150 << 20
    assert len(app.mailbox("ann").save(back, app.path / "out")) == 1
    for path in (infra.path / "big", *infra.root.glob("meta/attachments/*")):
        path.unlink()


def test_slow_work_shows_a_bar_on_a_terminal(monkeypatch, capsys):
    from amq.toolkit import progress

    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    assert list(progress.track([b"a"] * 3, "quick", 3, len)) == [b"a"] * 3
    assert capsys.readouterr().err == ""
    monkeypatch.setattr(progress, "_SHOW_AFTER", -1)
    assert list(progress.track([b"a"] * 3, "[red]slow", 3, len)) == [b"a"] * 3
    assert "[red]slow" in (shown := capsys.readouterr().err) and "100%" in shown


@pytest.mark.parametrize(
    ("names", "saved"),
    [
        (["資料\u3000一覧.csv", "نامه\u200cها.txt"], ["資料\u3000一覧.csv", "نامه\u200cها.txt"]),
        (["\ufffd" * 100 + ".txt", "y" * 300], ["\ufffd" * 83 + ".txt", "y" * 255]),
        (["y" * 300 + "a.md", "y" * 300 + "b.md"], ["y" * 252 + ".md", "y" * 250 + "-2.md"]),
        (["a/r.txt", "b/R.txt", "r-2.txt"], ["r.txt", "R-3.txt", "r-2.txt"]),
        (["\u200fקובץ.txt", "a\tb\u00ad.txt", "\U0001fa77.png"], ["קובץ.txt", "a b.txt", "\U0001fa77.png"]),
        (["a/x.tar.gz", "b/x.tar.gz"], ["x.tar.gz", "x-2.tar.gz"]),
        (["\u202egnp.txt"], [DIGEST + ".txt"]),
    ],
)
def test_each_file_is_saved_under_a_name_of_its_own_near_the_senders(app, sent, names, saved):
    app.put("m", attachments=[{"name": name, "size": len(DATA), "sha256": DIGEST} for name in names])
    assert [os.path.basename(path) for path in app.mailbox("bob").save("m", app.path / "out")] == saved


def test_namesakes_both_arrive(app):
    app.sh("mkdir a b; echo 1 > a/r.txt; echo 2 > b/r.txt")
    id = app.json("send --me ann --to bob --body x --attach a/r.txt --attach b/r.txt")["id"]
    app.run(f"read --me bob --id {id} --save out")
    assert {file.name: file.read_text() for file in (app.path / "out").iterdir()} == {"r.txt": "1\n", "r-2.txt": "2\n"}


def test_saving_into_a_file_is_refused(app, sent):
    with pytest.raises(amq.AmqError, match="is not a directory"):
        app.mailbox("bob").save(sent, app.path / "a.bin")
    assert (app.path / "a.bin").read_bytes() == DATA
