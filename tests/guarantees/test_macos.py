"""What amq does only on macOS, simulated."""

import errno
import fcntl
import os
import resource
import subprocess
import sys
import threading

import macos
import pytest
from support import REPO, letter, need

import amq
from amq import layer
from amq.base import fs, waiting
from amq.queue import config
from amq.queue.context import current_directory

pytestmark = pytest.mark.skipif(os.uname().sysname != "Linux", reason="the simulation is built on Linux")


@pytest.fixture
def mac(monkeypatch):
    macos.simulate(lambda module, name, value: monkeypatch.setattr(module, name, value, raising=False))
    for module in (fs, waiting):
        monkeypatch.setattr(module, "sys", macos.SYS)
    monkeypatch.setattr(macos, "flushes", [])


def test_a_send_ends_by_emptying_the_drive_for_the_inbox(app, mac):
    app.send()
    assert app.box("bob").stat().st_ino in macos.flushes


def test_a_batch_empties_the_drive_a_fixed_number_of_times(bare, mac):
    def flushes(job):
        macos.flushes.clear()
        job()
        return len(macos.flushes)

    assert 1 <= flushes(lambda: bare.init(*"abcdefgh", "bob")) <= 4
    queue = layer.Queue(bare.root)
    few, many = ({f"m{size}-{n}": letter(f"m{size}-{n}") for n in range(size)} for size in (2, 50))
    assert 1 <= flushes(lambda: queue.deliver("bob", many)) == flushes(lambda: queue.deliver("bob", few))


@pytest.mark.parametrize(("error", "survives"), [(errno.ENOTSUP, True), (errno.EIO, False)])
def test_a_disk_without_the_full_sync_gets_a_plain_one_but_a_failure_counts(home, mac, monkeypatch, error, survives):
    def refuse(*_):
        raise OSError(error, os.strerror(error))

    synced = []
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    monkeypatch.setattr(os, "fsync", synced.append)
    try:
        fs.replace(f"{home}/file", b"x")
    except OSError:
        pass
    assert ((home / "file").exists(), len(synced)) == (survives, 2 * survives)


def test_kqueue_wakes_a_waiter_without_a_rescan(home, mac):
    threading.Timer(0.05, (home / "mail").touch).start()
    watcher = waiting.watch([str(home)])
    assert (type(watcher).__name__, watcher.wait(20)) == ("_Kqueue", {str(home)})
    watcher.close()


WATCH_MANY = """
import os, resource, sys
from amq import layer
resource.setrlimit(resource.RLIMIT_NOFILE, (256, int(sys.argv[1])))
watcher = layer.Watcher()
for n in range(400):
    os.mkdir(str(n))
watched = sum(watcher.add(str(n)) for n in range(400))
files = [open(os.devnull) for _ in range(100)]
open("0/mail", "w")
print(watched, watcher.wait(20))
"""


@pytest.mark.parametrize("hard", [1000, 256])
def test_many_watches_leave_descriptors_for_files_and_sockets(home, hard):
    assert resource.getrlimit(resource.RLIMIT_NOFILE)[1] >= hard
    env = os.environ | {"PYTHONPATH": str(REPO / "tests/as_macos")}
    watched, changed = subprocess.check_output([sys.executable, "-c", WATCH_MANY, str(hard)], env=env).split()
    assert changed == b"{'0'}" and (int(watched) == 400 if hard > 256 else 100 < int(watched) <= 128)


def test_a_project_is_one_project_under_two_spellings(app, home):
    """A bind mount gives what letter case gives there: a second path that no symlink explains."""
    need("unshare")
    (home / "APP").mkdir()
    app.sh("git init -q . && amq claim guard install && touch a && git add a && amq claim take a --intent i --me ann")
    code = app.run("bridge init --server nats://127.0.0.1:1").out
    other = f"unshare --map-root-user --mount sh -c 'mount --bind . ../APP && AM_ROOT={home}/APP/.agent-mail {{}}'"
    assert "ann holds a" in app.sh(other.format("git -c user.name=t -c user.email=t@t commit -m x"), status=1).err
    assert app.sh(other.format("amq bridge init")).out == code


@pytest.mark.parametrize("system", [macos.SYS, sys], ids=["macOS", "WSL"])
def test_paths_have_the_disks_letter_case_however_they_were_typed(app, home, monkeypatch, system):
    app.sessions("dev")
    monkeypatch.setattr(config, "os", macos.IgnoringCase())
    monkeypatch.setattr(config, "sys", system)
    monkeypatch.chdir(app.path)
    monkeypatch.setenv("PWD", typed := f"{home}/APP")
    app.amqrc(root=".Agent-Mail")
    assert current_directory() == str(app.path)
    for queue in (layer.Queue(), layer.Queue(f"{typed}/.AGENT-mail"), layer.Queue("../App/.agent-mail/DEV")):
        assert (queue.base, queue.project_dir, queue.project) == (str(app.root), str(app.path), "app")
    assert config.absolute("~/APP/New/Folder", "/") == f"{app.path}/New/Folder"
    for name, value in (
        ("AM_ROOT", f"{app.root}/dev"),
        ("AM_BASE_ROOT", f"{typed}/.agent-mail"),
        ("AM_SESSION", "dev"),
    ):
        monkeypatch.setenv(name, value)
    amq.Mailbox("ann").send("bob", "the pin holds")


def test_two_folders_that_differ_in_case_stay_apart_and_a_symlink_keeps_its_name(app, home, monkeypatch):
    (home / "APP").mkdir()
    assert [config.absolute(name, str(home)) for name in ("APP", "app")] == [f"{home}/APP", f"{home}/app"]
    (home / "link").symlink_to("app")
    monkeypatch.chdir(app.path)
    monkeypatch.setenv("PWD", f"{home}/link")
    assert current_directory() == f"{home}/link"


def test_what_finder_leaves_behind_is_ignored(app):
    for folder in (app.root, app.root / "extensions", app.path / "empty"):
        folder.mkdir(exist_ok=True)
        (folder / ".DS_Store").touch()
    assert ".DS_Store" not in app.run("doctor --json").out + app.run("session list --json").out
    assert app.run("coop exec --root empty --me ann --no-wake -y echo ran").out == "ran\n"


def test_zsh_completes_without_compinit(app):
    need("zsh")
    assert app.sh('eval "$(amq completion zsh)" && echo $_comps[amq]', shell="zsh").out.strip()
