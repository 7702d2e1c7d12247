import json

from amq.base import fs
from amq.queue import notifier


def test_a_wakers_record_is_valid_only_while_its_lock_is_held(home):
    (home / notifier.ALIVE).mkdir()
    (home / notifier.RECORD).write_text(json.dumps({"pid": 7, "held_lock": True}))
    with fs.Lock(str(home / notifier.ALIVE)):
        assert notifier.inspect(str(home)).to_json() == {"status": "valid", "pid": 7}
        assert not notifier.clear_stale(str(home))
    assert notifier.inspect(str(home)).status == "stale"
    assert [notifier.clear_stale(str(home)) for _ in range(2)] == [True, False]
    assert notifier.inspect(str(home)).to_json() == {"status": "missing"}
