"""Corners of the file steps that an ordinary disk does not reach."""

import errno
import fcntl
import os
import types

import pytest
from support import with_file_calls

from amq.base import clock, fs
from amq.mail import delivery


def with_os(monkeypatch, **calls):
    with_file_calls(monkeypatch, types.SimpleNamespace(**vars(os) | calls))


def failing(number):
    def call(*_):
        raise OSError(number, os.strerror(number))

    return call


def test_short_reads_and_writes_are_completed(home, monkeypatch):
    with_os(monkeypatch, write=lambda fd, data: os.write(fd, data[:3]), read=lambda fd, n: os.read(fd, min(n, 3)))
    fs.create(f"{home}/a", b"0123456789")
    assert fs.read(f"{home}/a", 100) == b"0123456789"


@pytest.mark.parametrize("links", [True, False])
def test_publishing_never_replaces_and_accepts_the_same_bytes(app, monkeypatch, links):
    if not links:
        with_os(monkeypatch, link=failing(errno.EPERM))
    inbox = str(app.box("bob", "inbox"))
    for _ in range(2):
        delivery.put(inbox, "a.md", b"one")
    with pytest.raises(FileExistsError):
        delivery.put(inbox, "a.md", b"two")
    assert (app.files("bob", "inbox"), (app.box("bob") / "a.md").read_bytes()) == (["a.md"], b"one")


def test_a_folder_that_cannot_be_synced_still_takes_mail(home, monkeypatch):
    with_os(monkeypatch, fsync=failing(errno.EINVAL))
    assert fs.make_dirs(f"{home}/a/b") == [f"{home}/a", f"{home}/a/b"]


@pytest.mark.parametrize(
    ("answer", "calls"), [(0, ["full"]), (errno.ENOTSUP, ["full", "fsync"]), (errno.EIO, ["full"])]
)
def test_macos_asks_for_a_full_sync_and_falls_back_only_if_there_is_none(home, monkeypatch, answer, calls):
    made = []
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", lambda fd, op: (made.append({51: "full"}[op]), answer and failing(answer)()))
    with_os(monkeypatch, fsync=lambda fd: made.append("fsync"))
    monkeypatch.setattr(fs, "sys", types.SimpleNamespace(platform="darwin"))
    try:
        fs.create(f"{home}/a", b"x")
    except OSError:
        assert answer == errno.EIO
    assert (made, (home / "a").exists()) == (calls, answer != errno.EIO)


@pytest.mark.parametrize("held", ["same", "different"])
def test_mail_that_comes_back_replaces_no_namesake(app, held):
    app.box("bob", "inbox/held/0").mkdir(parents=True)
    app.put("m", box="inbox/held/0", body=f"{held}\n")
    app.put("m", body="same\n")
    assert sorted(m["body"] for m in app.json("recv --me bob")["messages"]) == sorted({"same\n", f"{held}\n"})


@pytest.mark.parametrize(
    "text", ["2026-01-01 10:00:00Z", "2026-02-29T10:00:00Z", "2026-01-01T24:00:00Z", "2026-01-01T10:00:00.Z"]
)
def test_almost_times_are_not_times(text):
    assert clock.instant(text) is None
