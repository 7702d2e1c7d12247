"""`amq.AsyncMailbox`: a `Mailbox` whose file work runs in a few shared threads, and whose waits block none."""

from __future__ import annotations

import asyncio
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Sequence
from contextlib import ExitStack, asynccontextmanager
from functools import partial, wraps
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, Unpack

from amq.base import fs
from amq.base.message import Message
from amq.library import async_waits, threads
from amq.library.boundary import as_amq_error
from amq.library.leases import Lease, Leases
from amq.library.mailbox import Mailbox
from amq.library.options import Filters, Path, Sending, check_times
from amq.library.replies import Replies
from amq.mail.receive import operations as receiving
from amq.queue import layout
from amq.requests.dispatching import MailWait, ReplyWait

if TYPE_CHECKING:
    from amq.library.receiver import UnreadMail
    from amq.mail.mailbox.boxes import Held
    from amq.requests.asking import Question

P = ParamSpec("P")
T = TypeVar("T")


def _in_a_thread(
    method: Callable[Concatenate[Mailbox, P], T],
) -> Callable[Concatenate[AsyncMailbox, P], Coroutine[Any, Any, T]]:
    @wraps(method)
    async def call(self: AsyncMailbox, /, *arguments: P.args, **options: P.kwargs) -> T:
        return await threads.run(self._lane(method.__name__), lambda: method(self._mailbox, *arguments, **options))

    return call


class AsyncMailbox:
    """`Mailbox` for asyncio, with the same methods. A cancelled call leaves unread whatever it had just taken."""

    def __init__(self, me: str | None = None, root: Path | None = None, *, session: str | None = None) -> None:
        self._mailbox = Mailbox(me, root, session=session)
        self._mailbox._leases = Leases(threads.calling_task)
        self._mailbox_dir = layout.mailbox(self.root, self.me)

    def _lane(self, call: str) -> threads.Lane:
        return self._mailbox_dir, call

    @property
    def me(self) -> str:
        return self._mailbox.me

    @property
    def root(self) -> str:
        return self._mailbox.root

    def __repr__(self) -> str:
        return f"Async{self._mailbox!r}"

    send = _in_a_thread(Mailbox.send)
    broadcast = _in_a_thread(Mailbox.broadcast)
    reply = _in_a_thread(Mailbox.reply)
    cancel = _in_a_thread(Mailbox.cancel)
    forward = _in_a_thread(Mailbox.forward)
    status = _in_a_thread(Mailbox.status)
    recipients = _in_a_thread(Mailbox.recipients)
    exchange = _in_a_thread(Mailbox.exchange)
    diff = _in_a_thread(Mailbox.diff)
    changed_since = _in_a_thread(Mailbox.changed_since)
    review = _in_a_thread(Mailbox.review)
    requests = _in_a_thread(Mailbox.requests)
    overview = _in_a_thread(Mailbox.overview)
    set_state = _in_a_thread(Mailbox.set_state)
    thread = _in_a_thread(Mailbox.thread)
    agents = _in_a_thread(Mailbox.agents)
    search = _in_a_thread(Mailbox.search)
    peek = _in_a_thread(Mailbox.peek)
    is_called_off = _in_a_thread(Mailbox.is_called_off)
    ack = _in_a_thread(Mailbox.ack)
    nack = _in_a_thread(Mailbox.nack)
    release = _in_a_thread(Mailbox.release)
    renew = _in_a_thread(Mailbox.renew)
    save = _in_a_thread(Mailbox.save)

    @asynccontextmanager
    async def present(self) -> AsyncIterator[None]:
        """As `Mailbox.present`, for `async with`."""
        with ExitStack() as presence:
            await threads.run(self._lane("present"), lambda: presence.enter_context(self._mailbox.present()))
            yield

    def _unread_again(self, result: tuple[object, list[Held]]) -> None:
        _, filed_as_read = result
        receiving.unshow(self._mailbox._caller.inbox(), filed_as_read)

    async def read(self, id: str) -> Message:
        """As `Mailbox.read`."""
        message, _ = await threads.run(self._lane("read"), partial(self._mailbox._read, id), self._unread_again)
        return message

    async def recv(self, timeout: float | None = 0.0, lease: float = 300.0, **only: Unpack[Filters]) -> Message | None:
        """As `Mailbox.recv`. Of the calls that wait for the same mail, the earliest gets it."""
        check_times(timeout, lease)
        return await self._lease_next(self._mailbox._source(only), timeout, lease)

    def _release(self, message: Message | None) -> None:
        if message:
            self._mailbox.release(message.id)

    async def _lease_next(self, source: UnreadMail, timeout: float | None, lease: float) -> Message | None:
        deadline = None if timeout is None else time.monotonic() + timeout
        look = partial(self._mailbox._lease_next, source, 0, lease)
        if (message := await threads.run(self._lane("recv"), look, self._release)) or timeout == 0:
            return message
        with async_waits.waiter(self._mailbox._caller.inbox(), MailWait(source.backlog)) as waiter:
            while not message and await waiter.is_woken_by(deadline):
                message = await threads.run(self._lane("recv"), look, self._release)
        return message

    async def messages(
        self, timeout: float | None = None, lease: float = 300.0, *, renew: bool = False, **only: Unpack[Filters]
    ) -> AsyncGenerator[Message, None]:
        """As `Mailbox.messages`, for `async for`. If the task is cancelled, its message counts no failure."""
        check_times(timeout, lease)
        mailbox, task = self._mailbox, asyncio.current_task()
        source = mailbox._source(only)
        while message := await self._lease_next(source, timeout, lease):
            own_lease = mailbox._begin_job(message, lease, renew)
            try:
                yield message
            except BaseException:
                await self._give_back(own_lease, "release" if task and task.cancelling() else "nack")
                raise
            await threads.run_to_its_end(self._lane("ack"), partial(mailbox._end_job, own_lease, "ack"))

    async def _give_back(self, lease: Lease | None, end: Literal["nack", "release"]) -> None:
        """A loop that is closing would not wait for a thread, so one is used only if this must wait for the lock."""
        end_job = partial(self._mailbox._end_job, lease, end)
        try:
            must_wait = fs.is_locked(f"{self._mailbox_dir}/inbox")
        except OSError:
            must_wait = False  # Ending the job reports what is wrong with the inbox.
        if must_wait:
            await threads.run_to_its_end(self._lane(end), end_job)
        else:
            end_job()

    async def ask(
        self,
        to: str | Sequence[str],
        body: str | bytes,
        *,
        timeout: float | None = 100.0,
        any: bool = False,
        fail_fast: bool = False,
        fallback: str = "",
        **options: Unpack[Sending],
    ) -> Replies:
        """As `Mailbox.ask`. If the call is cancelled, the request stays open and its replies stay unread."""
        check_times(timeout)
        question = await threads.run(self._lane("ask"), partial(self._mailbox._question, to, body, fallback, options))
        replies = await self._await(question, timeout, any, fail_fast)
        return Replies(replies, question.files, question.request.left_out, question.uncommitted)

    async def resume(
        self,
        id: str,
        *,
        timeout: float | None = 100.0,
        any: bool = False,
        fail_fast: bool = False,
        fallback: str = "",
        allow_unknown: bool = False,
    ) -> list[Message]:
        """As `Mailbox.resume`."""
        check_times(timeout)
        find = partial(self._mailbox._earlier_question, id, fallback, allow_unknown)
        question = await threads.run(self._lane("resume"), find)
        return await self._await(question, timeout, any, fail_fast)

    async def _await(self, question: Question, timeout: float | None, any: bool, fail_fast: bool) -> list[Message]:
        question.any_reply, question.fail_fast = any, fail_fast
        wait = ReplyWait(question)
        with async_waits.waiter(question.inbox, wait) as waiter:
            if not await waiter.is_woken_by(None if timeout is None else time.monotonic() + timeout):
                wait.is_late = True
                waiter.ask_for_a_look()
                await waiter.is_woken_by(None)

        def collect() -> tuple[list[Message], list[Held]]:
            with waiter.lock, as_amq_error:
                if wait.error:
                    raise wait.error
                return self._mailbox._replies(question)

        replies, _ = await threads.run(self._lane("collect"), collect, self._unread_again)
        return replies
