"""Which of an asker's requests are stuck, and which of those it has yet to be told of."""

from __future__ import annotations

from amq.base import codec, fs
from amq.queue import config
from amq.requests import standing

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.requests.correspondence import Correspondence
    from amq.requests.standing import Standing

_REMEMBERED = 2000


def key(found: Standing) -> str:
    return f"{found.id} {found.handle} {found.problem}"


def _told(mailbox_dir: str) -> list[str]:
    told = config.read_or_empty(f"{mailbox_dir}/outbox/told.json").get("told")
    return [item for item in told if isinstance(item, str)] if isinstance(told, list) else []


def stuck(mail: Correspondence) -> list[Standing]:
    return [found for _, ends in standing.awaited(mail) for found in ends if found.problem]


def untold(mail: Correspondence) -> list[Standing]:
    found = stuck(mail)
    told = set(_told(mail.mailbox_dir)) if found else ()
    return [one for one in found if key(one) not in told]


def note_as_told(mailbox_dir: str, standings: list[Standing]) -> bool:
    """False if that could not be written down."""
    if not (keys := [key(found) for found in standings if found.problem]):
        return True
    try:
        with fs.Lock(f"{mailbox_dir}/outbox", patience=1):
            told = list(dict.fromkeys([*_told(mailbox_dir), *keys]))[-_REMEMBERED:]
            fs.replace(f"{mailbox_dir}/outbox/told.json", codec.dumps({"told": told}, indent=False), sync=False)
    except OSError:
        return False
    return True
