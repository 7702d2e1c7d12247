"""Wakers, servers, workers and layers may outlive their queue or session. None may bring it back."""

import shutil

import pytest

import amq
from amq import layer
from amq.hosts.wake import ownership
from amq.layers.ledger import Ledger
from amq.queue import operations as queues
from amq.queue import presence


def lock_a_file(queue):
    with layer.locked(f"{queue.root}/extensions/x/lock", quick=True):
        pass


def become_the_waker(inbox):
    with ownership.hold(inbox, {}):
        pass


# What a process does with the things that it has opened while the root was still there.
STEPS = {
    "wake": lambda inbox, **_: become_the_waker(inbox),
    "be present": lambda inbox, **_: presence.hold(inbox.mailbox_dir),
    "join": lambda inbox, **_: queues.join(inbox.root, "bob"),
    "send": lambda mailbox, **_: mailbox.send("ann", "hello"),
    "send once": lambda mailbox, **_: mailbox.send("ann", "hello", key="k"),
    "set a state": lambda mailbox, **_: mailbox.set_state("idle"),
    "open a layer's mailbox": lambda queue, **_: queue.mailbox("broker"),
    "open a layer's folder": lambda queue, **_: queue.extension_dir("x", "bob"),
    "write a layer's file": lambda queue, **_: layer.write_file(f"{queue.root}/extensions/x/state", b""),
    "lock a layer's file": lambda queue, **_: lock_a_file(queue),
}


@pytest.mark.parametrize("session", ["", "dev"])
@pytest.mark.parametrize("step", STEPS)
def test_a_step_fails_and_makes_nothing(app, step, session):
    app.sessions("dev")
    mailbox, queue = app.mailbox("bob", session), layer.Queue(app.root / session)
    mailbox.send("ann", "hello")
    inbox = mailbox._caller.inbox()
    shutil.rmtree(deleted := app.root / session)
    with pytest.raises((amq.AmqError, FileNotFoundError)):
        STEPS[step](inbox=inbox, mailbox=mailbox, queue=queue)
    assert not deleted.exists()


def test_nor_does_the_project_come_back(app):
    ledger, stand_in = Ledger("bob", app.root), layer.Queue(app.root).stand_in("infra")
    shutil.rmtree(app.path)
    for step in (lambda: ledger.decide("It stays deleted"), lambda: stand_in.add("", "ann")):
        with pytest.raises(amq.AmqError):
            step()
    assert not app.path.exists()
