import time

from amq.library.leases import Leases
from amq.mail.mailbox.boxes import Held


def test_a_long_running_worker_forgets_old_leases_but_never_a_living_one():
    leases, later = Leases(), int(time.time() * 1000) + 3_600_000
    leases.remember([Held("", "living.md", 1, later)])
    leases.remember(Held("", f"m{number}.md", 1, 1) for number in range(30_000))
    assert leases.get("living") and leases.get("m29999")
    assert leases.get("m0") is None
