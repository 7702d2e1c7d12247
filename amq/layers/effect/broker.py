"""The broker: look at requests, answer them, and carry out those that are approved.

It runs as the agents' own user. A broker under an account of its own would need a transport that is local, uses a
fresh endpoint that nobody can guess or create first, admits only named accounts, publishes its address in a file that
the broker owns, has clients verify its process and account before sending bytes, and is tested to refuse a remote one.
"""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable
from typing import Self

import amq
from amq import layer
from amq.layers.effect import contract, diffs, executor, intake, notices, payloads, requests, reservations, witness
from amq.layers.effect.contract import Json
from amq.layers.effect.database import Database
from amq.layers.effect.errors import as_usage_error, refusal
from amq.layers.effect.home import Home
from amq.layers.effect.requests import Record


class Broker:
    """A context manager. Whatever reads or answers a request takes in new proposals first."""

    def __init__(self, queue: layer.Queue, now: Callable[[], float] = time.time) -> None:
        self.home = Home(queue)
        self._db = Database(f"{self.home.path}/state.sqlite", now=now)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._db.close()

    def intake(self) -> list[Json]:
        with self.home.locked():
            return intake.run(self.home, self._db)

    def _view(self, record: Record) -> Json:
        if record.live() and not requests.is_connected(self.home, self._db, record):
            return record.view() | {"state": "expired", "reason_code": "connection_closed"}
        return record.view()

    def listing(self, state: str = "") -> list[Json]:
        if state not in ("", *requests.STATES):
            raise amq.UsageError(f"a state is one of {', '.join(requests.STATES)}")
        self.intake()
        rejected = self._db.rows("SELECT * FROM rejections WHERE client_request_id != '' ORDER BY rowid")
        views = [*map(self._view, requests.every(self._db)), *map(requests.rejection, rejected)]
        return [view for view in views if state in ("", view["state"])]

    def results(self) -> list[Json]:
        """The evidence of every finished apply. Writes nothing."""
        return [record.view() for record in requests.every(self._db) if record.result]

    def _on_disk(self, record: Record) -> tuple[bytes, str]:
        path = record.effect.canonical_relpath
        try:
            if (target := self.home.target(record.effect.target_file_id)).canonical_relpath != path:
                return b"", "neither"
            data = executor.current(self.home.workspace, target)
        except (executor.Stop, amq.AmqError):
            return b"", "neither"
        digests = {record.effect.expected_post_digest: "post", record.effect.expected_pre_digest: "pre"}
        return data, digests.get(contract.digest_of(data), "neither")

    @as_usage_error()
    def show(self, id: str, *, diff: bool = False, listed: bool = False) -> Json:
        """A request that was just `listed` needs no second intake."""
        if not listed:
            self.intake()
        record = requests.find(self._db, id)
        row = self._db.row("SELECT * FROM rejections WHERE client_request_id = ? ORDER BY rowid DESC", id)
        if not record:
            if row:
                return requests.rejection(row)
            raise refusal("request_not_found")
        view, (old, matches) = self._view(record), self._on_disk(record)
        view |= {"file_matches": matches} | ({"outcome": "unknown"} if record.state == "claimed" else {})
        if self.home.workspace != os.path.realpath(self.home.base.project_dir):
            view["workspace"] = self.home.workspace  # A path alone would pass for one of the project's.
        view |= {"other_proposal_rejected": row["code"]} if row else {}
        if diff and record.live():
            new = payloads.load(self.home, record.session, record.handle, record.request)
            if matches != "pre":
                raise refusal("pre_digest_mismatch", "the file is not what the proposal starts from; deny the request")
            view["diff"] = diffs.unified(old, new)
        return view

    def _answerable(self, me: str, id: str) -> Record:
        self.home.require_approver(me)
        intake.run(self.home, self._db)
        if (record := requests.require(self._db, id)).handle == me:
            raise refusal("self_approval")
        return record

    def _require_current(self, record: Record) -> None:
        if record.state == "expired":
            raise refusal(record.reason)
        if record.live() and not requests.is_connected(self.home, self._db, record):
            raise refusal("connection_closed")

    def _announce(self, id: str) -> Json:
        record = requests.require(self._db, id)
        notices.tell_proposer(self.home, record)
        if not record.live():
            payloads.discard(self.home, record.session, record.handle, id)
        return record.view()

    @as_usage_error()
    def approve(
        self, me: str, id: str, *, expect: str | None = None, decision: str | None = None, ttl: float = 600
    ) -> Json:
        requests.storable("decision_id", decision := str(uuid.uuid4()) if decision is None else decision)
        if not ttl > 0:
            raise amq.UsageError("--ttl must be more than zero")
        with self.home.locked():
            self._require_current(record := self._answerable(me, id))
            effect, request = record.effect, record.request
            if expect not in (None, effect.digest()):
                raise refusal("effect_digest_mismatch")
            binding = contract.capability_binding(effect, request, contract.link(effect, request, decision))
            if token := reservations.reserve(self._db, request)[0]:
                reservations.begin_issuing(self._db, request, token)
                reservations.bind(self._db, request, token, reservations.issue(self._db, binding, decision, me, ttl))
            if requests.require(self._db, id).state == "approved":
                witness.note(self.home.workspace, record)
            return self._announce(id)

    @as_usage_error()
    def deny(self, me: str, id: str, *, expect: str | None = None) -> Json:
        with self.home.locked():
            record = self._answerable(me, id)
            if expect not in (None, record.effect.digest()):
                raise refusal("effect_digest_mismatch")
            if record.state != "denied":
                if not (token := reservations.reserve(self._db, record.request)[0]):
                    raise refusal("reservation_already_bound", "" if record.live() else f"it is already {record.state}")
                reservations.deny(self._db, record.request, token)
            return self._announce(id)

    @as_usage_error()
    def apply(self, id: str, data: bytes | None = None) -> Json:
        """The request, whose state is `completed` only if the replacement was verified."""
        self.intake()
        with layer.locked(f"{self.home.path}/apply.lock", 10):
            if (record := requests.require(self._db, id)).result:
                return self._announce(id) | {"replayed": True}
            self._require_current(record)
            if record.state != "approved":
                raise refusal("capability_already_claimed" if record.state == "claimed" else "not_approved")
            witness.require(self.home.workspace, record)
            effect, request, capability = record.effect, record.request, record.row["capability_id"]
            if data is None:
                data = payloads.load(self.home, record.session, record.handle, request)
            payloads.verify(data, request)
            registry, linkage = self.home.registry(), contract.link(effect, request, record.row["decision_id"])
            reservations.claim(self._db, request, capability, contract.capability_binding(effect, request, linkage))
            witness.forget(self.home.workspace, record)
            reservations.finish(self._db, capability, executor.replace(registry, effect, data))
            return self._announce(id)

    def wait(self, sent: Json, timeout: float) -> Json:
        """Until the proposal is over, or needs its proposer to apply it."""
        deadline = time.monotonic() + timeout
        while True:
            self.intake()
            if row := self._db.row("SELECT * FROM rejections WHERE msg_id = ?", sent["msg_id"]):
                return requests.rejection(row)
            record = requests.find(self._db, sent["client_request_id"])
            waiting = ["pending", "approving", "claimed"]
            if record and record.row["staged"]:
                waiting.append("approved")
            if record and record.state not in waiting:
                return record.view()
            if time.monotonic() >= deadline:
                problem = f"request {sent['client_request_id']} is still open; look later with `amq effect show`"
                raise refusal("wait_timeout", problem)
            time.sleep(0.2)

    def disconnect(self, writer: str) -> bool:
        """End a writer's connection, and so whatever it has proposed. False if there was none."""
        with self.home.locked():
            intake.run(self.home, self._db)
            with self._db.writing():
                name = writer.encode(errors="replace").decode().removesuffix("@-")
                return bool(self._db.change("DELETE FROM connections WHERE writer = ?", name))

    def gc(self) -> Json:
        """Mark what can no longer run as expired, and delete every payload that no live request needs."""
        home, expired, needed, removed = self.home, [], set(), 0
        with home.locked():
            intake.run(home, self._db)  # Under this same lock, or a fresh proposal's payload would look unneeded.
            for record in requests.every(self._db, open_only=True):
                if record.live() and requests.is_connected(home, self._db, record):
                    needed.add((record.session, record.handle, payloads.name(record.id)))
                elif record.state != "approving":
                    code = "connection_closed" if record.live() else record.reason
                    with self._db.writing():
                        self._db.change(
                            "UPDATE requests SET expiry_code = ? WHERE client_request_id = ?", code, record.id
                        )
                    notices.tell_proposer(home, requests.require(self._db, record.id))
                    expired.append(record.id)
            for session in ("", *home.base.sessions()):
                for handle in home.base.sibling(session).handles():
                    try:
                        folder = payloads.folder(home, session, handle)
                        for name in os.listdir(folder) if os.path.isdir(folder) else ():
                            if (session, handle, name) not in needed:
                                layer.remove_file(f"{folder}/{name}")
                                removed += 1
                    except amq.AmqError as error:
                        home.warn(str(error))
        return {"schema_version": 1, "expired": expired, "payloads_removed": removed}

    def work(self) -> list[Json]:
        """One round of an unattended broker. It never approves."""
        done = self.intake()
        for record in requests.every(self._db, open_only=True):
            if record.state == "approved" and record.row["staged"]:
                try:
                    done.append(self.apply(record.id))
                except amq.AmqError as error:
                    self.home.warn(f"request {record.id} was not applied: {error}")
        self.gc()
        return done
