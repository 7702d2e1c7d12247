"""Connections. Each proposer has one, and a request can be approved and applied only while its connection lasts.

A connection ends after a day without a proposal, by `amq effect disconnect`, or when the proposer's session is removed.
"""

from __future__ import annotations

import os
import secrets

from amq import layer
from amq.layers.effect import requests
from amq.layers.effect.config import NAME, EffectConfig
from amq.layers.effect.database import Database

_IDLE_SECONDS = 24 * 3600


def _epoch_file(config: EffectConfig, session: str) -> str:
    """It holds a random value, and is removed with its session. So a new session of that name has new connections."""
    return os.path.join(config.base.root, session, "agents", config.broker, "extensions", NAME, "epoch")


def _current_id(config: EffectConfig, db: Database, handle: str, session: str) -> str:
    """The id of the proposer's connection, or "" if it has ended."""
    epoch = layer.read_file(_epoch_file(config, session), 64) or b""
    sql = "SELECT id FROM connections WHERE writer = ? AND epoch = ? AND heard_at > ?"
    row = db.row(sql, requests.writer(handle, session), epoch.hex(), db.now() - _IDLE_SECONDS)
    return str(row["id"]) if row else ""


def open_or_extend(config: EffectConfig, db: Database, handle: str, session: str) -> str:
    """Returns the connection's id."""
    path = _epoch_file(config, session)
    epoch = layer.read_file(path, 64)
    if not epoch:
        epoch = secrets.token_hex(16).encode()
        layer.write_file(path, epoch)
    id = _current_id(config, db, handle, session) or f"conn-{secrets.token_hex(16)}"
    writer = requests.writer(handle, session)
    db.change("REPLACE INTO connections VALUES (?, ?, ?, ?)", writer, id, epoch.hex(), db.now())
    return id


def has_ended(config: EffectConfig, db: Database, stored: requests.EffectRequest) -> bool:
    """Whether the connection that this request came over has ended."""
    return _current_id(config, db, stored.handle, stored.session) != stored.request.broker_connection_id


def end(db: Database, writer: str) -> bool:
    """False if the writer had no connection."""
    name = writer.encode(errors="replace").decode()
    with db.writing():
        return bool(db.change("DELETE FROM connections WHERE writer = ?", name))
