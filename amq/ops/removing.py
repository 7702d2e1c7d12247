"""Take an agent or a session out of a queue."""

from __future__ import annotations

from collections.abc import Callable

from amq.admin.removing import Departure
from amq.mail.caller import in_others_names
from amq.queue.layout import check_handle as check_handle
from amq.queue.roots import Root


def remove(root: Root, handle: str, agree: Callable[[int], None], before_archive: Callable[[], object]) -> list[str]:
    """An agent or, for "", the session. `agree` gets the count of read mail, and may raise. Returns the archives."""
    departure = Departure(in_others_names(root), handle)
    departure.check()
    agree(departure.count_read())
    departure.check()  # The answer may have taken a while.
    before_archive()  # It may refuse, and then no request must have been closed.
    departure.close_requests()
    before_archive()  # For the mail that closed them.
    return departure.carry_out()
