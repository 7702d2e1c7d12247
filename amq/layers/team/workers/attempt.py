"""One lease of one message: have it run, and then answer it or give it back."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from typing import Literal

import amq
from amq import layer
from amq.layers.team.workers import jobs, sorting
from amq.layers.team.workers.jobs import Failed, Folders, Job, JobKey, Output, Runner
from amq.layers.team.workers.log import Event, Log
from amq.layers.team.workers.quota import QuotaWatch, Suspect
from amq.layers.team.workers.retries import TRIES, Retries
from amq.layers.team.workers.review import Verdict
from amq.layers.team.workers.served import ServedRoot
from amq.layers.team.workers.state import StateReporter

TICK = 0.25  # How soon a worker notices a signal, a cancel or a new session.
# An older lock of Git's is taken for a stale one, or for that of a commit whose editor is open.
_LONGEST_CHECKOUT = 60.0
# It stays in the queue's record of the failure, and so tells any worker not to believe this job again.
_NO_QUOTA = "not a quota, as another job succeeded"
_VERDICT_REFUSED = ("own_patch", "bad_attachment", "action_required")  # Codes of errors that a plain reply is spared.


@dataclass
class Rules:
    senders: Sequence[str]  # If empty, everyone in this project.
    timeout: float  # 0 is for ever.
    lease: float
    once: bool


@dataclass
class Shared:
    """What all the jobs of one worker have in common."""

    rules: Rules
    runner: Runner
    log: Log
    state: StateReporter
    retries: Retries
    quota: QuotaWatch
    folders: Folders = field(default_factory=Folders)
    is_stopping: bool = False

    def stop(self) -> None:
        """Have the jobs given back. It takes no lock, so a signal handler may call it."""
        self.is_stopping = True

    def rest(self, last: Suspect) -> None:
        """The worker is limited, as this job has shown."""
        if self.rules.once:
            problem = f"the worker is limited ({last.failure}), and its mail stays unread; try later"
            raise amq.AmqError(problem, "limited")
        self.quota.begin_rest()
        seconds = self.quota.rest_left()
        self.state.limit(last.failure.summary(180), seconds)
        detail = f"the next try is in {seconds:.0f} s: {last.failure}"
        self.log.show(Event("limited", last.message, last.key.session, detail, last.seconds))


class _TooLarge(Exception):
    """The reply's body does not fit in a message."""


class Attempt:
    """`started` is when the message was leased, by `time.monotonic`."""

    def __init__(self, shared: Shared, root: ServedRoot, message: amq.Message, started: float) -> None:
        self._shared, self._root, self._message, self.started = shared, root, message, started
        self._inbox, self._mailbox = root.inbox, root.inbox.mailbox
        self._key = JobKey(root.session, layer.file_name(message))
        self._setback = shared.retries.take_out(self._key)
        self._last_sent_at = 0  # As it is when the job starts.
        self._verdict: Verdict = ""
        self._earlier = root.inbox.failures(message)
        self._failures = self._earlier.number + self._setback.unrecorded

    def _show(self, kind: str, detail: str = "") -> None:
        seconds = None if kind in ("started", "skipped") else time.monotonic() - self.started
        self._shared.log.show(Event(kind, self._message, self._root.session, detail, seconds))

    def carry_out(self) -> None:
        """End the lease, one way or another. It raises only if no other job could run either."""
        try:
            if (pause := self._pause_left()) > 0 or self._shared.is_stopping:
                self._give_back(pause)
            elif reason := sorting.why_only_read(self._inbox, self._message):
                self._mailbox.ack(self._message.id)
                self._show("skipped", reason)
            else:
                self._settle()
        except amq.LeaseError as error:
            self._show("lost", str(error))
        except amq.AmqError as error:
            self._give_back_after_an_error()
            if _stops_the_worker(error):
                raise
            self._show("released", str(error))
        except BaseException:
            self._give_back_after_an_error()
            raise

    def _pause_left(self) -> float:
        """The seconds until this job's next try. Another worker may have run the last one."""
        setback, earlier = self._setback, self._earlier
        if self._failures <= setback.paused_after or earlier.has_lapsed:  # Waiting out a lease was pause enough.
            return setback.not_before - time.monotonic()
        setback.paused_after = self._failures
        return self._shared.retries.pause_after(self._failures) - max(earlier.age, 0)

    def _give_back(self, pause: float = 0.0) -> None:
        """Make the message unread again, with no failure counted."""
        self._shared.retries.put_back(self._key, self._setback, max(pause, 0))
        self._mailbox.release(self._message.id)

    def _give_back_after_an_error(self) -> None:
        try:
            self._give_back(self._shared.retries.pause_after(self._failures + 1))
        except amq.LeaseError:
            pass  # The lease had been ended before the error.
        except amq.AmqError as error:
            self._inbox.stop_renewing(self._message)
            self._shared.log.warn(f"{self._message.id} stays leased until its lease runs out: {error}")

    def _settle(self) -> None:
        try:
            if failure := self._setback.to_record:
                self._setback.to_record = None
                self._fail(failure)
            else:
                self._run()
        except jobs.CalledOff:
            self._mailbox.ack(self._message.id)
            self._show("cancelled")
        except jobs.Interrupted:
            self._give_back()
            self._show("released", "the worker is stopping")

    def _run(self) -> None:
        try:
            with closing(Output()) as output:
                try:
                    remarks = self._produce(output)
                except jobs.Declined as reason:
                    self._answer(output, "declined", str(reason))
                else:
                    self._answer(output, "", remarks)
        except (jobs.CalledOff, jobs.Interrupted, amq.LeaseError):
            raise
        except Failed as failure:
            self._after_a_failure(failure)
        except Exception as error:  # Such as a full disk, or an agent that talks nonsense. The next job may do better.
            if _stops_the_worker(error):
                raise
            is_expected = isinstance(error, amq.AmqError | OSError)
            self._after_a_failure(Failed(layer.describe_error(error) if is_expected else repr(error)))

    def _produce(self, output: Output) -> str:
        """Run the job. Returns any remarks."""
        shared, message = self._shared, self._message
        self._last_sent_at = self._inbox.last_sent_at()
        sorting.check_sender(self._inbox, message, shared.rules.senders)
        self._check_untracked()
        sorting.check_is_work(self._inbox, message)
        self._show("started")
        with shared.folders.lend() as folder, shared.state.working_on(message):
            job = Job(self._inbox, self._root.environment, message, folder, output, self._check)
            shared.runner.run(job)
        if suspect := shared.quota.note_success(self.started):
            setback = shared.retries.take_out(suspect.key)
            setback.to_record = suspect.failure.because(f"{suspect.failure.cause} ({_NO_QUOTA})")
            shared.retries.put_back(suspect.key, setback)
        self._verdict = job.verdict()
        return "; ".join(job.remarks)

    def _check_untracked(self) -> None:
        tracked, name = self._root.tracked, self._key.file_name
        checkouts = tracked.checkouts()

        def has_checkout_ended() -> bool:
            if self._shared.is_stopping:
                raise jobs.Interrupted
            seconds = tracked.git_at_work_for(checkouts)
            return seconds is None or seconds >= _LONGEST_CHECKOUT

        is_git_at_work = tracked.git_at_work_for(checkouts) is not None
        if is_git_at_work:
            layer.wait_until(has_checkout_ended, None, TICK)
        step = "if it is yours, send it again"
        if is_git_at_work and tracked.git_at_work_for(checkouts) is not None and tracked.is_like_gits(name):
            raise jobs.Declined(f"this message may come from a checkout that is still running; {step}")
        if tracked.has(name, checkouts):
            raise jobs.Declined(f"Git tracks this message, so it may have come with a clone; {step}")

    def _check(self, job: Job) -> None:
        """Raises when the job must end."""
        rules, id = self._shared.rules, self._message.id
        if self._shared.is_stopping:
            raise jobs.Interrupted
        if rules.timeout and time.monotonic() > job.started + rules.timeout:
            raise Failed(f"timed out after {rules.timeout:g} s")
        if (unwatched := abs(time.time() - job.looked_at)) > TICK:
            job.looked_at = time.time()
            if self._mailbox.is_called_off(id):
                raise jobs.CalledOff
            # If this process was stopped or asleep, another worker may have the job by now.
            if unwatched > rules.lease / 2 and not self._inbox.closed_as(self._message):
                self._mailbox.renew(id, rules.lease)

    def _closed_by_the_job(self) -> str:
        """For a job that has ended: as `JobInbox.closed_as`. Raises CalledOff if nobody wants its result any more."""
        if self._mailbox.is_called_off(self._message.id):
            raise jobs.CalledOff
        if self._inbox.last_sent_at() != self._last_sent_at:  # Looking for a reply takes a listing of the outbox.
            self._inbox.ack_if_answered(self._message)
        return self._inbox.closed_as(self._message)

    def _answer(self, output: Output, outcome: Literal["", "declined"], words: str) -> None:
        """`words` are the reason for a decline, which the reply begins with, or else remarks for the worker's line."""
        if (closed_as := self._closed_by_the_job()) in ("answered", "declined"):
            self._show(closed_as, "by the job's own reply")
            return
        lead = words.encode(errors="replace") if outcome else b""
        try:
            if output.size > jobs.MESSAGE_LIMIT:
                raise _TooLarge
            self._reply(b"\n\n".join(filter(None, (lead, output.data))), outcome)
        except _TooLarge:
            pointer = f"The output has {output.size:,} bytes, too many for a message. It is attached as output.txt."
            self._reply(b"\n\n".join(filter(None, (lead, pointer.encode()))), outcome, [output.as_file()])
        self._show(outcome or "answered", "; ".join(filter(None, (self._verdict.replace("_", " "), words))))

    def _reply(self, body: bytes, outcome: Literal["", "declined"], attach: Sequence[str] = ()) -> None:
        try:
            self._inbox.reply(self._message, body, outcome, attach, self._verdict)
        except amq.LeaseError:
            raise
        except amq.AmqError as error:
            if self._verdict and (error.code in _VERDICT_REFUSED or layer.is_final_fate(error.code)):
                self._shared.log.warn(f"the answer to {self._message.id} goes without its verdict: {error}")
                self._verdict = ""
                return self._reply(body, outcome, attach)
            if error.code == "too_large" and not attach:  # The header counts too.
                raise _TooLarge from None
            if layer.is_final_fate(error.code):
                raise jobs.CalledOff from None
            raise Failed(f"the reply could not be sent: {error}") from None

    def _after_a_failure(self, failure: Failed) -> None:
        if closed_as := self._closed_by_the_job():  # It has no lease left, so there is no next try.
            if closed_as == "read":
                self._tell_sender("declined", failure.report("The job acked this message, and then failed"))
                closed_as = "declined"
            self._show(closed_as, f"the job closed it by itself, and then failed: {failure}")
        elif not failure.speaks_of_quota:
            self._fail(failure)
        elif _NO_QUOTA in self._earlier.reason:
            self._fail(failure.because(f"{failure.cause} ({_NO_QUOTA})"))
        else:
            self._go_behind_the_others(failure)

    def _go_behind_the_others(self, failure: Failed) -> None:
        if not self._setback.told:
            self._setback.told = str(failure)
            self._tell_sender("progress", failure.report("Put off, as it may have met a quota"))
        now = time.monotonic()
        suspect = Suspect(self._key, self._message, failure, now, now - self.started)
        self._shared.retries.put_back(self._key, self._setback)
        is_limited = self._shared.quota.note(suspect)
        self._mailbox.release(self._message.id)
        if is_limited:
            self._shared.rest(suspect)
        else:
            self._show("postponed", f"it speaks of a quota: {failure}")

    def _fail(self, failure: Failed) -> None:
        """Count a failure. The last one makes the message a dead letter."""
        setback, failures = self._setback, min(self._failures + 1, TRIES)
        is_last, pause = failures == TRIES, self._shared.retries.pause_after(failures)
        lead = f"Failed {TRIES} times, and is given up" if is_last else "Failed, and will be tried again"
        # The asker of a request learns of the end from its fate. Any other sender has only this note.
        news = lead if is_last and not self._message.is_request else str(failure)
        if news != setback.told:
            setback.told = news
            self._tell_sender("progress", failure.report(lead))
        setback.paused_after = failures
        self._shared.retries.put_back(self._key, setback, pause)
        try:
            self._mailbox.nack(self._message.id, str(failure), dead=is_last and setback.unrecorded > 0)
        except amq.LeaseError:
            raise
        except amq.AmqError as error:
            self._shared.log.warn(f"a failure of {self._message.id} could not be written down: {error}")
            setback.to_record = failure if is_last else None
            self._give_back(pause)
        if is_last and not setback.to_record:
            self._shared.retries.take_out(self._key)
        else:
            setback.unrecorded = max(0, failures - self._inbox.failures(self._message).number)
        outlook = "it is given up" if is_last else f"the next try is in {pause:g} s"
        self._show("failed", f"attempt {failures}: {failure}; {outlook}")

    def _tell_sender(self, outcome: Literal["progress", "declined"], words: str) -> None:
        try:
            self._inbox.reply(self._message, words.encode(errors="replace"), outcome)
        except amq.LeaseError:
            raise
        except amq.AmqError as error:
            if not layer.is_final_fate(error.code):  # Or nobody waits for it any more.
                self._shared.log.warn(f"the sender of {self._message.id} could not be told of a failure: {error}")


def _stops_the_worker(error: Exception) -> bool:
    return isinstance(error, amq.AmqError) and error.code in ("cannot_start", "limited")
