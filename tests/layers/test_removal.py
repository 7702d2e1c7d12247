"""A layer is its folder and one line. Without both, the rest of amq works, on a queue that used it too."""

import hashlib
import shutil
import sys
from pathlib import Path

import pytest

import amq
from amq import layers

pytestmark = [pytest.mark.slow, pytest.mark.release]

USE = f"""
set -e
printf old > f
amq audit init; amq decide "Prices stay in usd" --me ann; amq bridge init --server nats://127.0.0.1:1
amq effect init --approver cy --me cy; amq effect target add guarded f --me cy
echo new | amq effect propose guarded - --me ann --pre sha256:{hashlib.sha256(b"old").hexdigest()}
"""
WORKS = {"ledger": "decisions", "audit": "audit seal", "effect": "effect list", "bridge": "bridge status"}
WORKS["team"] = "worker --me cy --once cat"
FRONT_ENDS = """
from amq.mcp import server
from amq.mail.caller import Caller
from amq.queue.context import Context
from amq.search.tree_view import TreeView
from amq.web.pages import Form, Pages
from amq.web.routes import Routes
pages = Pages(overview := TreeView(Caller(Context(print)).root()))
Routes(overview, bool).app()
print(*(tool.__name__ for tool, _ in server._all_tools()), pages.needs(Form()).body, pages.record(Form()).body)
"""
SHOWN = {
    "ledger": ["peer_claim", "Decisions in force"],
    "audit": ["Audit chain"],
    "effect": ["effect_propose", "File changes"],
}


@pytest.mark.parametrize("layer", layers.BUNDLED)
def test_amq_works_without_a_layer(app, home, layer):
    app.sh(USE)
    lean = shutil.copytree(Path(amq.__file__).parent, home / "lean/amq")
    shutil.rmtree(lean / "layers" / layer)
    listing = lean / "layers/__init__.py"
    listing.write_text(listing.read_text().replace(f'    "{layer}",\n', ""))
    app.env["PYTHONPATH"] = str(lean.parent)

    for line in ("send --me ann --to bob --body x", "recv --me bob", "doctor", "archive --older-than 0s --yes"):
        app.run(line)
    assert ("decisions" in app.run("brief --me bob").out) == (layer != "ledger")
    for name, line in WORKS.items():
        app.run(line, status=2 if name == layer else 0)
    shown = app.finish(app.popen([sys.executable, "-c", FRONT_ENDS])).out
    for name, words in SHOWN.items():
        assert [word in shown for word in words] == [name != layer] * len(words)
