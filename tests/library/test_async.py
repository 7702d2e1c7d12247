import asyncio
import inspect
import random
import threading
import time
from contextlib import aclosing, suppress
from pathlib import Path

import pytest
from support import eventually, linux_only

import amq
from amq.base import fs
from amq.library import threads
from amq.mail import leases
from amq.mail.receive.reader import Reader


@pytest.fixture
def ann(app):
    return amq.AsyncMailbox("ann", app.root)


@pytest.fixture
def bob(app):
    return amq.AsyncMailbox("bob", app.root)


@pytest.fixture
def anyio_backend():
    return "asyncio"


pytestmark = pytest.mark.anyio


async def seated(count):
    """Until so many calls wait."""
    from amq.library.async_waits import _loops

    async with asyncio.timeout(30):
        while sum(len(watch.waiters) for loop in _loops.values() for watch in loop.inboxes.values()) != count:
            await asyncio.sleep(0.01)


def test_it_has_the_methods_of_mailbox_with_their_parameters():
    def surface(kind):
        members = {name: getattr(kind, name) for name in dir(kind) if name[0] != "_"}
        return {name: callable(member) and inspect.signature(member).parameters for name, member in members.items()}

    assert surface(amq.AsyncMailbox) == surface(amq.Mailbox)


async def test_a_question_and_its_answer(app, ann, bob):
    async def serve():
        async with bob.present():
            async for message in bob.messages(timeout=0.1):
                await bob.reply(message.id, message.body.upper())

    asking = asyncio.create_task(ann.ask("bob", "hello"))
    await asyncio.to_thread(eventually, lambda: app.files("bob"))
    await serve()
    assert [reply.body for reply in await asking] == ["HELLO\n"]
    with pytest.raises(amq.TimedOutError) as caught:
        await ann.ask("bob", "still there?", fail_fast=True)
    assert caught.value.code == "gone" and repr(bob).startswith(f"AsyncMailbox('{bob.me}', root='{bob.root}")
    with pytest.raises(amq.TimedOutError, match="never read"):
        await ann.resume(caught.value.id, timeout=0)
    await bob.reply((await bob.read(caught.value.id)).id, "yes")
    assert (await ann.resume(caught.value.id, timeout=0))[0].body == "yes\n"


async def test_what_makes_no_file_event_ends_a_wait_too(ann, bob):
    asking = asyncio.create_task(ann.ask("bob", "x"))
    first = await bob.recv(timeout=5, lease=0.2)
    again = await bob.recv(timeout=0.9)
    await bob.nack(again.id, dead=True)
    assert (again.id, again.attempt) == (first.id, 2)
    with pytest.raises(amq.TimedOutError, match="DLQ"):
        await asyncio.wait_for(asking, 5)


async def test_without_file_events_it_polls(ann, bob, monkeypatch):
    monkeypatch.setattr("amq.base.waiting.watch", lambda _: None)
    waiting = asyncio.create_task(bob.recv(timeout=5))
    await seated(1)
    assert (await ann.send("bob", "x")).id == (await waiting).id


async def test_a_failure_reaches_every_waiting_call(app, bob):
    calls = asyncio.gather(bob.recv(timeout=None), bob.recv(timeout=None, kind="todo"), return_exceptions=True)
    await seated(2)
    app.box("bob").rmdir()
    assert [type(error) for error in await calls] == [amq.NotFoundError] * 2


async def test_a_late_call_gets_mail_that_earlier_ones_passed_over(app, ann, bob):
    picky = asyncio.create_task(bob.recv(timeout=None, thread="wanted"))
    await seated(1)
    other = await ann.send("bob", "x", thread="other")
    held = await bob.recv(thread="other", lease=0.3)
    assert (await bob.recv(timeout=5, thread="other")).id == held.id == other.id
    assert await bob.recv(timeout=0.05) is None and not picky.done()
    assert (await ann.send("bob", "x", thread="wanted")).id == (await picky).id


def watches():
    count = 0
    for descriptor in Path("/proc/self/fdinfo").iterdir():
        with suppress(FileNotFoundError):  # The library's threads open and close files meanwhile.
            count += descriptor.read_text().count("inotify wd:")
    return count


@linux_only
@pytest.mark.slow
async def test_a_thousand_calls_share_a_few_threads_and_watches_and_cancelling_them_loses_nothing(
    app, ann, monkeypatch
):
    monkeypatch.setattr(threads, "_STUCK_AFTER", 3600)  # A slow disk is no reason for spare threads here.
    threads_before, watches_before = threading.active_count(), watches()
    bobs = [amq.AsyncMailbox("bob", app.root) for _ in range(10)]
    calls = [asyncio.create_task(bobs[n % 10].recv(timeout=None)) for n in range(800)]
    calls += [asyncio.create_task(bobs[0].recv(timeout=None, thread=f"t{n}")) for n in range(100)]
    questions = [asyncio.create_task(ann.ask("cy", str(n), timeout=None)) for n in range(100)]
    await seated(1000)
    assert threading.active_count() - threads_before <= 4 and watches() - watches_before == 2

    chance, cy, sent = random.Random(20), app.mailbox("cy"), set()
    chance.shuffle(order := calls.copy())
    for number in range(300):
        sent.add(app.send(thread=f"t{number}"))
        await asyncio.sleep(chance.uniform(0, 0.002))
        # The first that still waits is the one that has just been called.
        for call in (order.pop(), next(call for call in calls if not call.done())):
            call.cancel()
        if number < len(questions):
            cy.reply((asked := cy.recv()).id, asked.body)
            await asyncio.sleep(chance.uniform(0, 0.004))
            questions[int(asked.body)].cancel()
    for call in calls:
        call.cancel()
    await asyncio.wait([*calls, *questions])

    got = [call.result().id for call in calls if not call.cancelled()]
    unread = app.mailbox("bob").peek()
    assert sorted(got + [message.id for message in unread]) == sorted(sent)
    assert {message.attempt for message in unread} <= {1} and len(app.files("bob", "inbox/held")) == len(got)
    answers = [call.result()[0] for call in questions if not call.cancelled()] + await ann.peek()
    assert sorted(int(answer.body) for answer in answers) == list(range(100))
    assert watches() == watches_before


@pytest.mark.parametrize("call", ["recv", "read", "resume"])
async def test_a_call_that_is_cancelled_as_it_takes_mail_puts_it_back(app, bob, monkeypatch, call):
    question = app.send(me="bob", to="ann", request=True)
    id = app.mailbox("ann").reply(question, "x").id
    shown, loop = Reader.shown, asyncio.get_running_loop()

    def cancel_then_show(reader):
        loop.call_soon_threadsafe(task.cancel)
        time.sleep(0.05)
        return shown(reader)

    monkeypatch.setattr(Reader, "shown", cancel_then_show)
    task = asyncio.create_task(
        {"recv": bob.recv, "read": lambda: bob.read(id), "resume": lambda: bob.resume(question)}[call]()
    )
    await asyncio.wait([task])
    assert task.cancelled() and [(found.id, found.attempt) for found in await bob.peek()] == [(id, 1)]


async def test_tasks_are_rival_workers_and_a_lease_can_renew_itself(app, bob):
    id = app.send()
    await bob.recv(lease=0.05)

    async def rival():
        async with aclosing(bob.messages(timeout=5, lease=2, renew=True)) as messages:
            async for _ in messages:
                has_it.set()
                await asyncio.Event().wait()

    has_it, task = asyncio.Event(), asyncio.create_task(rival())
    await has_it.wait()
    with pytest.raises(amq.LeaseError):
        await bob.ack(id)
    assert await bob.recv(timeout=3) is None
    task.cancel()
    await asyncio.wait([task])
    assert (await bob.recv()).attempt == 2


@pytest.mark.parametrize(("leaves", "attempt"), [("by the loop's end", 1), ("by break", 2)])
def test_a_loop_over_messages_that_is_left_gives_its_message_back(app, bob, caplog, leaves, attempt):
    async def serve(has_it):
        async for _ in bob.messages():
            has_it.set()
            if leaves == "by break":
                break
            await asyncio.Event().wait()

    async def main():
        task = asyncio.create_task(serve(has_it := asyncio.Event()))
        await has_it.wait()
        return task

    app.send()
    asyncio.run(main())
    assert app.mailbox("bob").recv().attempt == attempt and caplog.text == ""


def test_a_reply_that_has_begun_ends_its_job_however_often_the_task_is_cancelled(app, monkeypatch):
    ack = leases.ack
    monkeypatch.setattr(leases, "ack", lambda *words: (time.sleep(0.3), ack(*words))[1])

    async def serve(bob):
        async for message in bob.messages():
            await bob.reply(message.id, "done")

    async def main():
        server = asyncio.create_task(serve(amq.AsyncMailbox("bob", app.root)))
        await amq.AsyncMailbox("ann", app.root).ask("bob", "once")
        server.cancel()
        await asyncio.sleep(0.01)

    asyncio.run(main())
    assert (app.files("bob"), len(app.files("bob", "inbox/cur"))) == ([], 1)


@pytest.mark.parametrize("call", ["ack", "recv"])
async def test_calls_that_wait_for_one_inboxs_lock_hold_up_no_other_mailbox(app, ann, bob, call):
    ids = [app.send() for _ in range(6)]
    for _ in ids:
        await bob.recv(lease=60 if call == "ack" else 0.001)
    with fs.Lock(str(app.box("bob", "inbox"))):
        stuck = [asyncio.create_task(bob.ack(id) if call == "ack" else bob.recv()) for id in ids]
        await asyncio.sleep(0)
        sent = await ann.send("cy", "hello")
        assert (await amq.AsyncMailbox("cy", app.root).recv()).id == sent.id
        assert sum(task.done() for task in stuck) <= 2
    await asyncio.gather(*stuck)


async def test_leaving_a_loop_over_messages_waits_for_the_lock_outside_the_event_loop(app, bob):
    app.send()
    messages = bob.messages()
    await anext(messages)
    with fs.Lock(str(app.box("bob", "inbox"))):
        closing = asyncio.create_task(messages.aclose())
        await asyncio.sleep(0.01)
        assert not closing.done()
        closing.cancel()
    await asyncio.wait([closing])
    assert (await bob.recv()).attempt == 2
