"""Sends that are safe to repeat. A key's record fixes the message's id before anything is delivered."""

from __future__ import annotations

import hashlib

from amq.base import codec, fs, message, text
from amq.base.errors import AmqError
from amq.mail.mailbox import tracking
from amq.queue import config, layout

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json
    from amq.mail.draft import Draft
    from amq.mail.send.routing import Route

_FIRST_TRY = ("id", "created", "thread")
_KEPT = (*_FIRST_TRY, "to", "expires")


def _canonical(value: object) -> object:
    if isinstance(value, dict):
        return {key: _canonical(value[key]) for key in sorted(value)}
    return [_canonical(item) for item in value] if isinstance(value, list | tuple) else value


class Key:
    """One sender's use of one key. Racing sends take turns inside the `with` block."""

    def __init__(self, route: Route, draft: Draft, header: Json) -> None:
        self._route, self._draft, self._header = route, draft, header
        self._directory = layout.make_box(route.source.path, f"agents/{route.me}/outbox/keys")
        self._path = f"{self._directory}/{hashlib.sha256(draft.key.encode(errors='replace')).hexdigest()}.json"
        content = (
            header | dict.fromkeys(_FIRST_TRY, "") | {"thread": draft.thread, "to": route.everyone or sorted(route.to)}
        )
        # A retry expires when the first try does. Earlier releases did not set these two, and their keys still hold.
        content |= {"expires": draft.expires} if draft.expires else {}
        content.pop("own_kind", None)
        content.pop("handover_of", None)
        content.pop("fingerprint", None)  # It also covers changes that the patch leaves out.
        body = draft.body.removesuffix(b"\n")
        self._record: Json = {"digest": hashlib.sha256(codec.dumps(_canonical(content)) + body).hexdigest()}
        self.replayed = False

    def __enter__(self) -> Key:
        self._lock = fs.Lock(self._directory, patience=fs.LONG_PATIENCE)
        return self

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def claim(self) -> list[str]:
        """Make the header that of the first try. Returns the recipients that have yet to get the message."""
        route, header = self._route, self._header
        try:
            old = config.read_object(self._path)
        except FileNotFoundError:
            self._record |= {key: header[key] for key in _KEPT if key in header} | {"delivered": False}
            fs.replace(self._path, codec.dumps(self._record))
            return route.to
        to = old.get("to")
        addressed = isinstance(to, list) and all(isinstance(name, str) and text.is_handle(name) for name in to)
        if not (addressed and all(isinstance(old.get(key), str) for key in _FIRST_TRY) and message.is_id(old["id"])):
            raise config.broken(self._path, "it is not the record of a key; remove it to use the key afresh")
        if old.get("digest") != self._record["digest"]:
            raise AmqError(
                f'the key "{self._draft.key}" was used for another message, {old["id"]}; choose a new key',
                "key_conflict",
            )
        self.replayed, self._record = True, old
        header |= {key: old[key] for key in _KEPT if key in old}
        if old.get("delivered"):
            return []
        fs.sync_dir(self._directory)  # The first try may have died before any of its syncs.
        lacking = []
        for handle, mailbox_dir in route.mailboxes(header["to"]).items():
            if tracking.state(mailbox_dir, f"{old['id']}.md") == "missing":
                lacking.append(handle)
            else:
                fs.sync_dir(f"{mailbox_dir}/inbox/new")
        return lacking

    @property
    def delivered(self) -> bool:
        return bool(self._record.get("delivered"))

    def finish(self) -> None:
        try:
            fs.replace(self._path, codec.dumps(self._record | {"delivered": True}))
        except OSError:
            pass  # A replay then looks in the recipients' mailboxes.
