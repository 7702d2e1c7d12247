import subprocess
import sys

import pytest

ROUND_TRIP = """
from amq.base import codec
text = '{"a":[1.50,-0,"é\\\\n"]}'.encode()
assert codec.dumps(codec.loads(text), indent=False) == text
for bad in (b"[NaN]", b"", b"{"):
    try:
        codec.loads(bad)
    except ValueError:
        print("refused")
"""


@pytest.mark.parametrize(
    "change",
    [
        "import sys; sys.modules['_json'] = None",
        "import json, _json; _json.make_scanner = lambda rules: rules.new_hook",
    ],
    ids=["gone", "changed"],
)
def test_json_works_without_the_private_scanner(change):
    assert subprocess.check_output([sys.executable, "-c", change + ROUND_TRIP], text=True) == "refused\n" * 3
