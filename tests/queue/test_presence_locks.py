"""A state is that of the processes that run, whoever else is looking at that moment."""

import threading

from amq.base import fs
from amq.queue import presence


def test_one_onlooker_does_not_take_another_for_the_agent(app, monkeypatch):
    with app.mailbox("bob").present():
        pass
    mailbox_dir, states, try_lock = str(app.box("bob", "")), [], fs.try_lock
    second = threading.Thread(target=lambda: states.append(presence.activity(mailbox_dir).state))
    second_has_come = threading.Event()
    take = fs.Lock._take

    def noted_take(lock):
        try:
            take(lock)
        except BlockingIOError:
            second_has_come.set()
            raise

    def slow_probe(path, **options):
        """The first onlooker keeps the lock that it tests until the second has run into one."""
        lock = try_lock(path, **options)
        if threading.current_thread() is not second:
            second.start()
            assert second_has_come.wait(20)
        return lock

    monkeypatch.setattr(fs.Lock, "_take", noted_take)
    monkeypatch.setattr(fs, "try_lock", slow_probe)
    states.append(presence.activity(mailbox_dir).state)
    second.join()
    assert states == ["gone", "gone"]
