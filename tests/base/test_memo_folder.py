"""The folder of a user's memos is theirs alone, and does not grow for ever."""

import os

from amq.base import cache


def test_it_is_made_private_and_a_memo_that_is_long_unused_goes(app):
    memo = cache.Memo(str(app.path.parent), "test", str(app.root))
    memo.save([1])
    [path] = (path for path in app.path.parent.rglob("test-*") if path.is_file())
    (unused := path.with_name("unused")).touch()
    os.utime(unused, (0, 0))
    path.parent.chmod(0o755)
    assert memo.can_be_saved() and unused.exists(), "the folder is swept only once a day"
    os.utime(f"{path.parent}.swept", (0, 0))
    assert memo.can_be_saved() and memo.load() == [1]
    assert (path.parent.stat().st_mode & 0o777, unused.exists()) == (0o700, False)


def test_another_users_folder_is_neither_read_nor_written(app, monkeypatch):
    memo = cache.Memo(str(app.path.parent), "test", str(app.root))
    memo.save([1])
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    assert (memo.load(), memo.can_be_saved()) == (None, False)
