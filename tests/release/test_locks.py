"""After an upgrade, programs of the last release may still run. Their locks and ours must exclude each other."""

import hashlib
import subprocess
import sys

import pytest

from amq import TimedOutError, cli, layer
from amq.base import file_lock

# Says whether it got the lock, and holds it until its stdin ends.
_HOLD = """
import sys
sys.path.insert(0, sys.argv[1])
import amq, amq.layer
assert amq.__file__.startswith(sys.argv[1])
try:
    with amq.layer.locked(sys.argv[2], 0):
        print("taken", flush=True)
        sys.stdin.read()
except amq.TimedOutError:
    print("refused", flush=True)
"""


def holder(release, path):
    argv = [sys.executable, "-c", _HOLD, release, path]
    return subprocess.Popen(argv, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def test_a_lock_file_excludes_the_last_release_both_ways_and_stays_as_it_is(release, home):
    (path := home / "apply.lock").write_text("kept")
    inode = path.stat().st_ino
    with holder(release, path) as old:
        assert old.stdout.readline() == "taken\n"
        with pytest.raises(TimedOutError), layer.locked(path, 0):
            pass
    with layer.locked(path, 0), holder(release, path) as old:
        assert old.stdout.readline() == "refused\n"
    assert (path.stat().st_ino, path.read_text()) == (inode, "kept")


@pytest.mark.parametrize(
    ("line", "lock"),
    [
        ("agent add dave", "meta/settings.lock"),
        ("session create dev", f"meta/launch/create-{hashlib.sha256(b'dev').hexdigest()[:24]}.lock"),
    ],
)
def test_a_command_is_kept_out_by_the_last_releases_lock(release, app, monkeypatch, capfd, line, lock):
    monkeypatch.setitem(file_lock.FileLock.__init__.__kwdefaults__, "patience", 0)
    words = [*line.split(), "--root", str(app.root)]
    with holder(release, f"{app.root}/{lock}") as old:
        assert old.stdout.readline() == "taken\n"
        assert cli.run(words) == 1
        assert "another process keeps it locked" in capfd.readouterr().err
    assert cli.run(words) == 0


def test_a_link_in_place_of_a_lock_file_is_not_followed(home):
    (home / "a.lock").symlink_to(home / "elsewhere")
    with pytest.raises(OSError, match="symbolic links"):
        file_lock.FileLock(str(home / "a.lock"))
    assert not (home / "elsewhere").exists()
