"""Serve a mailbox: lease each message, have it run, and answer it or give it back."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass

import amq
from amq import layer
from amq.layers.team.workers import jobs
from amq.layers.team.workers.jobs import Job, Output, Runner
from amq.layers.team.workers.state import StateReporter
from amq.layers.team.workers.tracked_mail import TrackedMail

_TICK = 0.25  # How soon a worker notices a signal or a cancel.
_FIRST_REST, _LONGEST_REST = 30.0, 900.0
# An older lock of Git's is taken for a stale one, or for that of a commit whose editor is open.
_LONGEST_CHECKOUT = 60.0


@dataclass
class Rules:
    senders: Sequence[str]  # If empty, everyone in this project.
    timeout: float  # 0 is for ever.
    lease: float
    jobs: int
    once: bool


@dataclass
class Event:
    """`kind` is started, or how the message ended: answered, failed, cancelled, skipped and so on."""

    kind: str
    message: amq.Message
    detail: str = ""
    seconds: float | None = None


def _why_it_is_no_job(message: amq.Message) -> str:
    """Or "". Were an answer a job, two workers would answer each other for ever."""
    if "cancels" in message.header:
        return "a cancel notice"
    if message.header.get("fyi"):
        return "for information only"
    is_a_reply = message.refs and "forwards" not in message.header
    return "a reply" if is_a_reply and not message.is_request else ""


class Worker:
    def __init__(self, mailbox: amq.Mailbox, runner: Runner, rules: Rules, report: Callable[[Event], None]) -> None:
        self._mailbox, self._runner, self._rules, self._report = mailbox, runner, rules, report
        self._state = StateReporter(mailbox)
        self._folders = jobs.Folders()
        self._tracked = TrackedMail(mailbox.root, mailbox.me)
        self._is_stopping = False
        self._error: BaseException | None = None
        self._rest, self._rest_until = _FIRST_REST, 0.0

    def stop(self) -> None:
        """Have the jobs given back, and `serve` return. It takes no lock, so a signal handler may call it."""
        self._is_stopping = True

    def serve(self) -> None:
        slots = [threading.Thread(target=self._fill_a_slot) for _ in range(self._rules.jobs)]
        with closing(self._folders), closing(self._runner):
            for slot in slots:
                slot.start()
            for slot in slots:
                while slot.is_alive():
                    slot.join(_TICK)
                    self._state.update()
        if self._error:
            raise self._error

    def _may_go_on(self) -> bool:
        return not self._is_stopping and time.monotonic() >= self._rest_until

    def _fill_a_slot(self) -> None:
        try:
            while not self._is_stopping:
                layer.wait_until(lambda: self._is_stopping or self._may_go_on(), None, _TICK)
                if self._may_go_on() and self._work_through_mail() and self._rules.once:
                    return
        except BaseException as error:  # noqa: BLE001  `serve` raises it, once the other slots have ended their jobs.
            self._error = self._error or error
            self.stop()

    def _work_through_mail(self) -> bool:
        """True if none is left."""
        patience = 0 if self._rules.once else 2 * _TICK
        with closing(self._mailbox.messages(patience, self._rules.lease, renew=True)) as messages:
            for message in messages:
                self._handle(message)
                if not self._may_go_on():
                    return False
        return True

    def _handle(self, message: amq.Message) -> None:
        """End its lease, one way or another."""
        started = time.monotonic()
        try:
            if not self._may_go_on():
                return self._mailbox.release(message.id)
            if reason := _why_it_is_no_job(message):
                self._mailbox.ack(message.id)
                return self._report(Event("skipped", message, reason))
            kind, detail = self._settle(message)
        except amq.LeaseError as error:
            kind, detail = "lost", str(error)
        except BaseException:
            with suppress(amq.AmqError):  # The lease then runs out by itself, and the first error is what matters.
                self._mailbox.release(message.id)
            raise
        self._report(Event(kind, message, detail, time.monotonic() - started))

    def _settle(self, message: amq.Message) -> tuple[str, str]:
        mailbox = self._mailbox
        try:
            try:
                return "answered", self._run(message)
            except jobs.Declined as reason:
                self._reply(message, str(reason).encode(), declined=True)
                return "declined", str(reason).partition("\n")[0]
        except jobs.CalledOff:
            mailbox.ack(message.id)
            return "cancelled", ""
        except jobs.Interrupted:
            mailbox.release(message.id)
            return "released", "the worker is stopping"
        except jobs.Failed as reason:
            mailbox.nack(message.id, str(reason))
            return "failed", f"attempt {message.attempt}: {reason}"
        except jobs.Limited as reason:
            return "limited", self._take_a_rest(message, str(reason))

    def _take_a_rest(self, message: amq.Message, reason: str) -> str:
        if self._rules.once:
            raise amq.AmqError(f"the worker is limited ({reason}), and its mail stays unread; try later", "limited")
        if (now := time.monotonic()) >= self._rest_until:  # Or another slot has just met the same limit.
            self._rest_until, self._rest = now + self._rest, min(2 * self._rest, _LONGEST_REST)
        self._state.limit(reason, self._rest_until)
        self._mailbox.release(message.id)
        return f"the next try is in {self._rest_until - now:.0f} s: {reason}"

    def _check_sender(self, message: amq.Message) -> None:
        sender, named = jobs.author(message), self._rules.senders
        if not (sender in named if named else "@" not in sender):
            raise jobs.Declined(f"{self._mailbox.me} takes no work from {sender}; its owner can allow that by --from")

    def _check_untracked(self, message: amq.Message) -> None:
        def has_checkout_ended() -> bool:
            if self._is_stopping:
                raise jobs.Interrupted
            seconds = self._tracked.git_at_work_for()
            return seconds is None or seconds >= _LONGEST_CHECKOUT

        layer.wait_until(has_checkout_ended, None, _TICK)
        if self._tracked.git_at_work_for() is not None and self._tracked.is_like_gits(layer.file_name(message)):
            raise jobs.Declined(
                "this message may come from a checkout that is still running; if it is yours, send it again"
            )
        if self._tracked.has(layer.file_name(message)):
            raise jobs.Declined(
                "Git tracks this message, so it may have come with a clone; if it is yours, send it again"
            )

    def _check(self, job: Job) -> None:
        timeout, lease, id = self._rules.timeout, self._rules.lease, job.message.id
        if self._is_stopping:
            raise jobs.Interrupted
        if timeout and time.monotonic() > job.started + timeout:
            raise jobs.Failed(f"timed out after {timeout:g} s")
        if (unwatched := abs(time.time() - job.looked_at)) > _TICK:
            job.looked_at = time.time()
            if self._mailbox.is_called_off(id):
                raise jobs.CalledOff
            if unwatched > lease / 2:  # This process was stopped or asleep, so another worker may have the job by now.
                self._mailbox.renew(id, lease)

    def _run(self, message: amq.Message) -> str:
        """Run the job and answer it. Returns any remarks."""
        self._check_sender(message)
        self._check_untracked(message)
        self._report(Event("started", message))
        with self._folders.lend() as folder, self._state.working_on(message):
            try:
                job = Job(self._mailbox, message, folder, self._check)
            except amq.AmqError as error:
                raise jobs.Failed(error) from None
            with closing(job.output):
                self._runner.run(job)
                self._rest = _FIRST_REST
                self._answer(message, job.output)
        return "; ".join(job.remarks)

    def _answer(self, message: amq.Message, output: Output) -> None:
        if self._mailbox.is_called_off(message.id):
            raise jobs.CalledOff
        if output.size <= jobs.MESSAGE_LIMIT:
            with suppress(_TooLarge):  # The header counts too.
                return self._reply(message, bytes(output.data))
        words = f"The output has {output.size:,} bytes, too many for a message. It is attached as output.txt."
        self._reply(message, words.encode(), attach=[output.as_file()])

    def _reply(self, message: amq.Message, body: bytes, *, declined: bool = False, attach: Sequence[str] = ()) -> None:
        try:
            self._mailbox.reply(
                message.id, body, outcome="declined" if declined else "", attach=attach, allow_empty=True
            )
        except amq.LeaseError:
            raise
        except amq.AmqError as error:
            if error.code == "too_large" and not (attach or declined):
                raise _TooLarge from None
            if layer.is_final_fate(error.code):
                raise jobs.CalledOff from None
            raise jobs.Failed(f"the reply could not be sent: {error}") from None


class _TooLarge(Exception):
    pass
