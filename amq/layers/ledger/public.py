"""`amq.layers.ledger.Ledger`: decisions and claims, for Python programs."""

from __future__ import annotations

import logging
import os
from collections.abc import Sequence
from typing import Any

import amq
from amq import layer
from amq.layers.ledger import claims, decisions
from amq.layers.ledger.records import Problem
from amq.layers.ledger.store import Store

_Path = str | os.PathLike[str]


def _listed(value: str | dict[str, str] | Sequence[Any]) -> list[Any]:
    return [value] if isinstance(value, str | dict) else list(value)


def _text(path: _Path | None) -> str | None:
    return None if path is None else os.fspath(path)


def _log(store: Store, warnings: Sequence[Problem] = ()) -> None:
    for warning in (*store.doubts, *warnings):
        logging.getLogger("amq").warning("%s", warning["message"])


class Ledger:
    """The ledger as the agent `me` sees it. The arguments are those of `Mailbox`, and the rows those of `--json`.

    Paths start at the project's directory. Failures are subclasses of `AmqError`; warnings go to the logger "amq".
    An answer that depends on a damaged file fails with the code `decisions_unreadable` or `claims_unreadable`, unless
    `skip_damaged` says to go by what can be read.
    """

    def __init__(self, me: str | None = None, root: _Path | None = None, *, session: str | None = None) -> None:
        mailbox = amq.Mailbox(me, root, session=session)
        self._me, self._queue = mailbox.me, layer.Queue(mailbox.root)

    def _store(self) -> Store:
        return Store(self._queue, self._me)

    def decide(
        self,
        statement: str,
        *,
        why: str = "",
        about: _Path | None = None,
        topic: str | None = None,
        evidence: str | Sequence[str | dict[str, str]] = (),
        supersedes: str | Sequence[str] = (),
        skip_damaged: bool = False,
    ) -> dict[str, Any]:
        """Record what has been settled about a path or a topic. Returns the decision."""
        subject = (store := self._store()).subject(_text(about), topic)
        done = decisions.decide(
            store,
            statement,
            why=why,
            about=subject,
            evidence=_listed(evidence),
            supersedes=_listed(supersedes),
            skip_damaged=skip_damaged,
        )
        _log(store, done["warnings"])
        return dict(done["decision"])

    def decisions(
        self,
        *,
        about: _Path | None = None,
        topic: str | None = None,
        include_superseded: bool = False,
        skip_damaged: bool = False,
    ) -> list[dict[str, Any]]:
        """Those in force, newest first."""
        store = self._store()
        subjects, history = store.subjects(_text(about), topic), decisions.read_whole(store, skip_damaged=skip_damaged)
        _log(store, history.warnings)
        return [dict(decision) for decision in history.select(subjects, superseded=include_superseded)]

    def claim(
        self,
        resource: _Path,
        intent: str,
        *,
        topic: bool = False,
        ttl: float = claims.DEFAULT_TTL,
        force: bool = False,
        skip_damaged: bool = False,
    ) -> dict[str, Any]:
        """Take or extend a claim, and return it. If another's overlaps, the error's code is `claim_conflict`."""
        store = self._store()
        done = claims.take(
            store, store.resource(os.fspath(resource), topic), intent, ttl, force=force, skip_damaged=skip_damaged
        )
        _log(store, done["warnings"])
        return dict(done["claim"])

    def release(self, resource: _Path | None = None, *, topic: bool = False) -> int:
        """Give up a claim, or with no resource all of one's own. Returns how many."""
        store = self._store()
        return claims.release(store, None if resource is None else store.spellings(os.fspath(resource), topic))

    def claims(
        self, *, about: _Path | None = None, topic: str | None = None, skip_damaged: bool = False
    ) -> list[dict[str, Any]]:
        """Everyone's live claims, or those that overlap a path or a topic, soonest to expire first."""
        store = self._store()
        listing = claims.listing(store, about=store.subject(_text(about), topic), skip_damaged=skip_damaged)
        _log(store, listing["warnings"])
        return [dict(claim) for claim in listing["claims"]]
