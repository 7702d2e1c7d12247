"""The broker: look at requests, answer them, and carry out those that are approved.

It runs as the agents' own user. A broker under an account of its own would need a transport that is local, uses a
fresh endpoint that nobody can guess or create first, admits only named accounts, publishes its address in a file that
the broker owns, has clients verify its process and account before sending bytes, and is tested to refuse a remote one.
"""

from __future__ import annotations

import dataclasses
import os
import time
import uuid
from collections.abc import Callable
from typing import Literal, NamedTuple, Self

import amq
from amq import layer
from amq.layers.effect import (
    approval_notes,
    connections,
    contract,
    diffs,
    executor,
    intake,
    notices,
    payloads,
    requests,
    reservations,
    targets,
)
from amq.layers.effect.config import EffectConfig
from amq.layers.effect.contract import Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import as_usage_error, half_done, refusal, warn
from amq.layers.effect.proposing import SentProposal
from amq.layers.effect.requests import EffectRequest, Proposal, Rejection

# Whether a target holds the content that a request starts from, the content that it proposes, or something else.
FileMatch = Literal["pre", "post", "neither"]


class Inspection(NamedTuple):
    """A request, with what an approver should know before answering it."""

    stored: EffectRequest
    file_matches: FileMatch
    other_workspace: str  # The workspace, if it is not the project's folder. The file's path would mislead without it.
    other_rejection: Rejection | None  # Of another proposal that used the same request id.
    diff: list[str] | None

    def to_json(self) -> Json:
        shown = self.stored.to_json() | {"file_matches": self.file_matches}
        if self.stored.state == "claimed":
            shown["outcome"] = "unknown"
        if self.other_workspace:
            shown["workspace"] = self.other_workspace
        if self.other_rejection:
            shown["other_proposal_rejected"] = self.other_rejection.reason_code
        if self.diff is not None:
            shown["diff"] = self.diff
        return shown


class Collected(NamedTuple):
    expired: list[str]  # Request ids.
    payloads_removed: int


class Broker:
    """A context manager. Each method that reads or answers a request takes in new proposals first."""

    def __init__(self, queue: layer.Queue, now: Callable[[], float] = time.time) -> None:
        self.config = EffectConfig(queue)
        self._db = Database(f"{self.config.directory}/state.sqlite", now=now)
        self.stuck_sessions: set[str] = set()  # Those with proposals that the last intake could not read.

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def intake(self) -> list[Proposal]:
        with self.config.locked():
            return self._take_in()

    def _take_in(self) -> list[Proposal]:
        """The caller holds `config.locked()`."""
        taken = intake.Intake(self.config, self._db)
        self.stuck_sessions = taken.stuck_sessions
        return taken.proposals

    def _with_connection_checked(self, stored: EffectRequest) -> EffectRequest:
        """A request whose connection has ended is expired, even before `gc` has marked it so."""
        if stored.can_still_run and connections.has_ended(self.config, self._db, stored):
            return dataclasses.replace(stored, state="expired", reason_code="connection_closed")
        return stored

    def listing(self, state: str = "") -> list[Proposal]:
        """The requests, oldest first, and then the rejections. With `state`, only those that are in it."""
        if state not in ("", *requests.STATES):
            raise amq.UsageError(f"a state is one of {', '.join(requests.STATES)}")
        self.intake()
        proposals: list[Proposal] = [self._with_connection_checked(stored) for stored in requests.every(self._db)]
        proposals += requests.rejections_with_an_id(self._db)
        return [proposal for proposal in proposals if state in ("", proposal.state)]

    def pending(self) -> list[EffectRequest]:
        return [proposal for proposal in self.listing("pending") if isinstance(proposal, EffectRequest)]

    def waiting(self) -> list[EffectRequest]:
        """What a person can move on: the pending requests, and the approved ones whose bytes are there to apply."""
        stored = (proposal for proposal in self.listing("") if isinstance(proposal, EffectRequest))
        return [one for one in stored if one.state == "pending" or (one.state == "approved" and one.is_staged)]

    def reload(self, id: str) -> EffectRequest:
        self.intake()
        return requests.require(self._db, id)

    def applied(self) -> list[EffectRequest]:
        """Every request whose apply has finished, well or badly. This writes nothing."""
        return [stored for stored in requests.every(self._db) if stored.result]

    def _read_target(self, request: contract.Request) -> tuple[bytes, FileMatch]:
        try:
            target = targets.require(self.config, request.target_file_id)
            if target.canonical_relpath != request.canonical_relpath:
                return b"", "neither"
            content = executor.read_target(self.config.workspace, target)
        except (executor.CheckFailed, amq.AmqError):
            return b"", "neither"  # A request can be shown after its target has gone. `target list` gives the cause.
        digest = contract.digest_of(content)
        if digest == request.expected_pre_digest:
            return content, "pre"
        return content, "post" if digest == request.expected_post_digest else "neither"

    def show(self, id: str, *, diff: bool = False) -> Inspection | Rejection:
        self.intake()
        with as_usage_error():
            stored = requests.find(self._db, id)
        if stored:
            return self.inspect(stored, diff=diff)
        if rejection := requests.latest_rejection(self._db, id):
            return rejection
        raise refusal("request_not_found")

    @as_usage_error()
    def inspect(self, stored: EffectRequest, *, diff: bool) -> Inspection:
        """Unlike `show`, this takes in no new proposals. Only a request that can still run gets a diff."""
        old, file_matches = self._read_target(stored.request)
        lines = None
        if diff and stored.can_still_run:
            new = payloads.load(self.config, stored.session, stored.handle, stored.request)
            if file_matches != "pre":
                raise refusal("pre_digest_mismatch", "the file is not what the proposal starts from; deny the request")
            lines = diffs.unified(old, new)
        is_in_project = self.config.workspace == os.path.realpath(self.config.base.project_dir)
        return Inspection(
            stored=self._with_connection_checked(stored),
            file_matches=file_matches,
            other_workspace="" if is_in_project else self.config.workspace,
            other_rejection=requests.latest_rejection(self._db, stored.id),
            diff=lines,
        )

    def _to_be_answered_by(self, me: str, id: str) -> EffectRequest:
        self.config.require_approver(me)
        self._take_in()
        stored = requests.require(self._db, id)
        if stored.handle == me:
            raise refusal("self_approval")
        return stored

    def _refuse_if_expired(self, stored: EffectRequest) -> None:
        stored = self._with_connection_checked(stored)
        if stored.state == "expired":
            raise refusal(stored.reason_code)

    def _announce(self, id: str) -> EffectRequest:
        """After a change of state: tell the proposer, and delete the payload if nothing needs it any more."""
        stored = requests.require(self._db, id)
        notices.tell_proposer(self.config, stored)
        if not stored.can_still_run:
            payloads.discard(self.config, stored.session, stored.handle, id)
        return stored

    @as_usage_error()
    def approve(
        self, me: str, id: str, *, expect: str | None = None, decision: str | None = None, ttl: float = 600
    ) -> EffectRequest:
        """`expect` is the effect digest that the approver was shown. A second approval keeps the first one's terms."""
        if decision is None:
            decision = str(uuid.uuid4())
        requests.check_identifier("decision_id", decision)
        if not ttl > 0:
            raise amq.UsageError("--ttl must be more than zero")
        with self.config.locked():
            stored = self._to_be_answered_by(me, id)
            self._refuse_if_expired(stored)
            effect, request = stored.effect, stored.request
            if expect not in (None, effect.digest()):
                raise refusal("effect_digest_mismatch")
            binding = contract.capability_binding(effect, request, contract.link(effect, request, decision))
            if token := reservations.reserve(self._db, request).token:
                reservations.begin_issuing(self._db, request, token)
                capability = reservations.issue(self._db, binding, decision, me, ttl)
                reservations.bind(self._db, request, token, capability)
            if requests.require(self._db, id).state == "approved":
                try:
                    approval_notes.write(self.config.workspace, stored)
                except amq.AmqError as error:
                    done = f"request {id} is approved, but cannot be applied until you approve it again"
                    raise half_done(done, error, {"client_request_id": id, "state": "approved"}) from None
            return self._announce(id)

    @as_usage_error()
    def approve_and_apply(
        self, me: str, id: str, *, expect: str | None = None, decision: str | None = None, ttl: float = 600
    ) -> EffectRequest:
        """Approves nothing if the proposed bytes are not there to be applied."""
        with self.config.locked():
            stored = self._with_connection_checked(self._to_be_answered_by(me, id))
            if stored.state == "pending" and not stored.is_staged:
                step = "approve it without --apply, and give the bytes to `amq effect apply` with --file"
                raise refusal("payload_missing", f"nothing was approved, since the bytes are not staged; {step}")
            if stored.state == "pending":
                payloads.load(self.config, stored.session, stored.handle, stored.request)
        self.approve(me, id, expect=expect, decision=decision, ttl=ttl)
        try:
            return self.apply(id)
        except amq.AmqError as error:
            done = f"request {id} is approved, but applying it has failed"
            raise half_done(done, error, {"client_request_id": id}) from None

    @as_usage_error()
    def deny(self, me: str, id: str, *, expect: str | None = None) -> EffectRequest:
        with self.config.locked():
            stored = self._to_be_answered_by(me, id)
            if expect not in (None, stored.effect.digest()):
                raise refusal("effect_digest_mismatch")
            if stored.state != "denied":
                token = reservations.reserve(self._db, stored.request).token
                if not token:
                    problem = "" if stored.can_still_run else f"it is already {stored.state}"
                    raise refusal("reservation_already_bound", problem)
                reservations.deny(self._db, stored.request, token)
            return self._announce(id)

    @as_usage_error()
    def apply(self, id: str, data: bytes | None = None) -> EffectRequest:
        """Carry out an approved change, at most once. It is `completed` only if the new content was verified.

        `data` is the proposed content, for a request that did not stage it.
        """
        self.intake()
        with layer.locked(f"{self.config.directory}/apply.lock", 10):
            stored = requests.require(self._db, id)
            if stored.result:
                return dataclasses.replace(self._announce(id), is_replayed=True)
            self._refuse_if_expired(stored)
            if stored.state != "approved":
                raise refusal("capability_already_claimed" if stored.state == "claimed" else "not_approved")
            approval_notes.require(self.config.workspace, stored)
            effect, request = stored.effect, stored.request
            if data is None:
                data = payloads.load(self.config, stored.session, stored.handle, request)
            payloads.verify(data, request)
            registry = targets.registry(self.config)
            binding = contract.capability_binding(effect, request, contract.link(effect, request, stored.decision_id))
            # The commit point: from here on the approval is used up, whatever becomes of the file.
            reservations.claim(self._db, request, stored.capability_id, binding)
            approval_notes.remove(self.config.workspace, stored)
            result = executor.replace(registry, effect, data)
            try:
                reservations.finish(self._db, stored.capability_id, result)
                return self._announce(id)
            except amq.AmqError as error:
                done = f"the outcome of request {id} is {result.outcome}, but that may not be on record"
                raise half_done(done, error, {"client_request_id": id, "result": result.to_json()}) from None

    def wait(self, sent: SentProposal, timeout: float) -> Proposal:
        """Wait until a proposal has ended, or is approved and needs its proposer to supply the bytes."""
        if outcome := layer.wait_until(lambda: self._outcome_of(sent), timeout, 0.2):
            return outcome
        raise refusal("wait_timeout", f"request {sent.request_id} is still open; look later with `amq effect show`")

    def _outcome_of(self, sent: SentProposal) -> Proposal | None:
        """None while the proposer has nothing to do but wait."""
        self.intake()
        if rejection := requests.rejection_of_mail(self._db, sent.message_id, sent.writer):
            return rejection
        if self.config.queue.states(self.config.broker, [sent.message_id])[sent.message_id].get("withdrawn"):
            return Rejection(sent.request_id, sent.writer, "request_cancelled")
        stored = requests.find(self._db, sent.request_id)
        return stored if stored and not _is_up_to_others(stored) else None

    def disconnect(self, writer: str) -> bool:
        """End a writer's connection, and so whatever it has proposed. False if there was none."""
        writer = writer.removesuffix("@-").removesuffix("@/")  # Both mean the base root.
        with self.config.locked():
            self._take_in()
            if writer.partition("@")[2] in self.stuck_sessions:  # Such a proposal would open a new connection.
                problem = f"{writer} was not disconnected, since it may have a proposal that cannot be read"
                raise refusal("store_unavailable", f"{problem}; mend what the warning names, and try again")
            return connections.end(self._db, writer)

    def gc(self) -> Collected:
        """Mark what can no longer run as expired, and delete every payload that no other request needs."""
        expired, can_run = [], []
        with self.config.locked():
            self._take_in()  # Under this same lock, or a new proposal's payload would look unneeded.
            for stored in map(self._with_connection_checked, requests.unfinished(self._db)):
                if stored.can_still_run:
                    can_run.append(stored)
                elif stored.state == "expired":
                    requests.mark_expired(self._db, stored.id, stored.reason_code)
                    notices.tell_proposer(self.config, requests.require(self._db, stored.id))
                    expired.append(stored.id)
            return Collected(expired, payloads.discard_all_but(self.config, can_run, self.stuck_sessions))

    def work(self) -> list[Proposal]:
        """One round of an unattended broker, which never approves. Returns what it took in and what it applied."""
        handled = self.intake()
        for stored in requests.unfinished(self._db):
            if stored.state == "approved" and stored.is_staged:
                try:
                    handled.append(self.apply(stored.id))
                except amq.AmqError as error:
                    warn(f"request {stored.id} was not applied: {error}")
        try:
            self.gc()
        except amq.AmqError as error:  # The caller must still learn what has been applied.
            warn(f"staged bytes remain: {error}")
        return handled


def _is_up_to_others(stored: EffectRequest) -> bool:
    """Whether the next step is an approver's or the broker's."""
    return stored.state in ("pending", "approving", "claimed") or (stored.state == "approved" and stored.is_staged)
