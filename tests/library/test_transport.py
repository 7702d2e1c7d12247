"""The calls of `amq.layer` that a transport builds on, under a failing disk and with no server."""

import hashlib
import itertools

import pytest
from disk import Disk, capture, lay_out
from support import letter, with_file_calls

import amq
from amq import layer

MAIL = {id: letter(id) for id in ("m1", "m2")}


def test_what_is_delivered_or_relayed_survives_a_power_cut(app, monkeypatch):
    (file := app.path / "notes").write_bytes(b"attached")
    queue = layer.Queue(app.root)
    (stand_in := queue.stand_in("infra")).add("", "dave")
    with_file_calls(monkeypatch, disk := Disk(app.root))
    assert queue.deliver("bob", MAIL, [str(file)]) == []
    stand_in.relay("", "dave", {"out": {"state": "done"}})
    receipt = f"{stand_in.base}/agents/dave/receipts/out__dave__drained.json"
    for tree in disk.power_cuts(len(disk.log)):
        assert {id: tree[f"{app.box('bob')}/{id}.md"] for id in MAIL} == MAIL
        assert tree[f"{app.root}/meta/attachments/{hashlib.sha256(b'attached').hexdigest()}"] == b"attached"
        assert b'"drained"' in tree[receipt]


def test_a_delivery_that_fails_at_any_step_can_be_repeated(app, monkeypatch):
    queue, before = layer.Queue(app.root), capture(app.root)
    for step in itertools.count(1):
        lay_out(app.root, before)
        with monkeypatch.context() as patch:
            with_file_calls(patch, disk := Disk(app.root, fail_at=step))
            try:
                queue.deliver("bob", MAIL)
            except amq.AmqError as error:
                assert error.code == "io_error"
        if disk.count < step:
            break
        first = app.mailbox("bob").recv()
        assert queue.deliver("bob", MAIL) == []
        assert app.files("bob") == [f"{id}.md" for id in MAIL if not (first and id == first.id)]
    assert step > 10


def test_delivery_refuses_what_is_taken_too_large_or_misaddressed(app):
    queue = layer.Queue(app.root)
    app.put("m1", body="another")
    assert queue.deliver("bob", MAIL) == ["m1"]
    app.run("drain --me bob")
    assert queue.deliver("bob", MAIL) == ["m1"]
    (app.box("bob", "inbox/cur") / "m2.md").unlink()  # Its receipt remains.
    assert (sorted(queue.deliver("bob", MAIL)), app.files("bob")) == (["m1", "m2"], [])
    before = app.snapshot()
    for handle, mail, error in (
        ("zoe", MAIL, amq.NotFoundError),
        ("bob", {"../x": b""}, amq.UsageError),
        ("bob", {"big": bytes((10 << 20) + 1)}, amq.UsageError),
    ):
        with pytest.raises(error):
            queue.deliver(handle, mail)
    assert app.snapshot() == before


def test_a_census_passes_over_what_is_broken(app):
    app.sessions("dev")
    app.run("presence set --me ann --status busy --note", "n" * 1000)
    (app.root / "meta/config.json").write_text("{")
    app.box("cy", "dlq/tmp").rmdir()
    app.box("cy", "dlq/tmp").touch()
    census = layer.Queue(app.root).census()
    assert (census[""]["roster"], list(census[""]["agents"])) == (None, ["ann", "bob", "user"])
    assert (census[""]["agents"]["ann"]["note"], list(census)) == ("n" * 200, ["", "dev"])


def test_a_stand_in_follows_no_symlink(app, home):
    (stand_in := layer.Queue(app.root).stand_in("infra")).attach()
    (home / "elsewhere").mkdir()
    (app.root / "meta/remote/infra/dev").symlink_to(home / "elsewhere")
    with pytest.raises(amq.AmqError, match="symlink"):
        stand_in.add("dev", "dave")
    assert list((home / "elsewhere").iterdir()) == []


def test_a_watcher_names_the_directories_that_gained_files(app):
    watcher = layer.Watcher()
    assert [watcher.add(app.box(handle)) for handle in ("bob", "cy", "nobody")] == [True, True, False]
    assert watcher.wait(0) == set()
    for _ in range(3):
        app.send(to="cy")
    assert (watcher.wait(5), watcher.wait(0)) == ({str(app.box("cy"))}, set())
    watcher.close()


def test_a_stand_in_does_not_read_the_list_of_all_the_others(app, caplog):
    queue = layer.Queue(app.root)
    queue.stand_in("infra").attach()
    app.amqrc(b"{")  # Whoever reads it now, warns.
    (stand_in := queue.stand_in("infra")).add("", "dave")
    assert (stand_in.mailboxes(), caplog.messages) == ([("", "dave")], [])
