"""Find an asker's stuck requests, and remember which of them it has been told of, so that it is told once."""

from __future__ import annotations

from amq.base import codec, fs
from amq.queue import config
from amq.requests import store

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.requests.correspondence import Correspondence
    from amq.requests.model import Problem
    from amq.requests.store import StoredRequest

_MOST_REMEMBERED = 2000


def key(request: StoredRequest, problem: Problem | None = None) -> str:
    """What is remembered. It names the problem, since a new problem with the same request is worth telling."""
    return f"{request.id} {request.handle} {problem or request.problem}"


def _told(mailbox_dir: str) -> list[str]:
    told = config.read_or_empty(f"{mailbox_dir}/outbox/told.json").get("told")
    return [item for item in told if isinstance(item, str)] if isinstance(told, list) else []


def untold(mail: Correspondence) -> list[StoredRequest]:
    """The agent's own requests that have a problem of which it has not been told."""
    # This runs at every hook and every few seconds between, so it gives no warnings. `status` and the brief do.
    awaited = store.awaited(mail, warn=lambda _: None)
    unfinished = [request for _, copies in awaited for request in copies if request.is_open or request.problem]
    if not unfinished:
        return []
    from amq.requests.stalls import Survey

    told = set(_told(mail.mailbox_dir))
    # A stall that has been told is not looked for again, since that may mean reading the recipient's mail.
    Survey(mail.root).judge(
        request
        for request in unfinished
        if key(request, "stalled") not in told or (request.problem and key(request) not in told)
    )
    news = [request for request in unfinished if request.problem and key(request) not in told]
    if not news:
        return []
    from amq.requests import finding

    return [request for request in news if not finding.is_answered_after_all(request)]


def note_as_told(mailbox_dir: str, requests: list[StoredRequest]) -> bool:
    """Remember the problems of these requests. False if that could not be written down, so they are still untold."""
    keys = [key(request) for request in requests if request.problem]
    if not keys:
        return True
    try:
        with fs.Lock(f"{mailbox_dir}/outbox", patience=1):
            told = list(dict.fromkeys([*_told(mailbox_dir), *keys]))[-_MOST_REMEMBERED:]
            fs.replace(f"{mailbox_dir}/outbox/told.json", codec.dumps({"told": told}, indent=False), sync=False)
    except OSError:
        return False
    return True
