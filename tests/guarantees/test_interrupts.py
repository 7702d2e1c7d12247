"""No lock outlives its call, and no wait for one is endless."""

import signal
import subprocess
import sys

import pytest
from support import linux_only
from test_hooks import event

from amq.base import fs

INTERRUPTED = """
import fcntl, os, signal, amq
box = amq.Mailbox("bob")
id, kept = box.recv().id, []
signal.signal(signal.SIGALRM, signal.default_int_handler)
for n in range(600):
    try:
        signal.setitimer(signal.ITIMER_REAL, 0.0002 + n * 0.000002)
        while True:
            amq.Mailbox("ann").status(id) if n % 2 else box.renew(id)
    except KeyboardInterrupt as interrupt:
        kept.append(interrupt)
    except amq.LeaseError:
        signal.setitimer(signal.ITIMER_REAL, 0)
    fcntl.flock(fd := os.open(box.root + "/agents/bob/inbox", os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    os.close(fd)
print(len(kept))
"""


def test_an_interrupt_anywhere_leaves_the_inbox_unlocked(app):
    app.send()
    warm = 'import amq; amq.Mailbox("ann").status(amq.Mailbox("ann").send("cy", "x").id)\n'  # Not inside an import.
    assert int(app.finish(app.popen([sys.executable, "-c", warm + INTERRUPTED])).out) > 500


@pytest.mark.slow
def test_a_stopped_reader_is_named_and_not_waited_for_without_end(app):
    id = app.send()
    app.run("recv --me bob --lease 1ms")
    app.send()
    with fs.Lock(str(app.box("bob", "inbox"))):
        hook = app.run("hook claude --me bob", input=event(app, "Stop"))
        waiting = [app.start(line) for line in ("recv --me bob", f"status --me ann {id}", f"ack --me bob {id}")]
        for result in [app.finish(process, 1) for process in waiting]:
            assert "keeps it locked" in result.err and "Ctrl-Z" in result.err
    assert "unread" in hook.out or "locked" in hook.err
    assert app.json("recv --me bob")["count"] == 2


FORKED = """
import os, threading, time, amq
from amq.base import fs
box = amq.Mailbox("bob")
lock = fs.Lock(box.root + "/agents/bob/inbox")
threading.Thread(target=box.recv, daemon=True).start()
time.sleep(0.2)
if not (child := os.fork()):
    print(box.recv(timeout=20).body, end="", flush=True)
    os._exit(0)
lock.release()
os.waitpid(child, 0)
"""


def test_a_child_that_was_forked_while_a_thread_waited_can_receive(app):
    app.send(), app.send()
    assert app.finish(app.popen([sys.executable, "-c", FORKED])).out == "hello\n"


def test_the_mcp_server_ends_on_an_interrupt_although_stdin_is_open(app):
    server = app.start("mcp --me bob", stdin=subprocess.PIPE, bufsize=0)
    server.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
    server.stdout.readline()
    server.send_signal(signal.SIGINT)
    assert server.wait(20) == -signal.SIGINT


@linux_only
def test_threads_that_waited_once_keep_few_inotify_instances(app):
    script = """
import os, amq
from concurrent.futures import ThreadPoolExecutor
list(ThreadPoolExecutor(40).map(lambda _: amq.Mailbox("bob").recv(timeout=0.5), range(40)))
print(sum("inotify" in os.path.realpath(f"/proc/self/fd/{fd}") for fd in os.listdir("/proc/self/fd")))
"""
    assert int(app.finish(app.popen([sys.executable, "-c", script])).out) <= 2
