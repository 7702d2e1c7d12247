"""The generated pages say what the source says."""

import re
import runpy

import pytest
from support import REPO

import amq
from amq import layer
from amq.cli import all_commands
from amq.layers.ledger import Ledger
from amq.toolkit.declare import Command

PAGE = (REPO / "docs/reference/commands.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("name", ["commands.md", "api.md"])
def test_the_page_is_current(name):
    fresh = runpy.run_path(str(REPO / "docs/reference.py"))["PAGES"][name]()
    assert fresh == (REPO / "docs/reference" / name).read_text(encoding="utf-8"), "run `python docs/reference.py`"


def test_every_public_name_is_in_the_reference(app):
    page = (REPO / "docs/reference/api.md").read_text(encoding="utf-8")
    sections = dict(re.findall(r"(?ms)^## (\w+)\n(.*?)(?=^## )", page))
    sent, queue = app.mailbox("ann").send("bob", "x"), layer.Queue(app.root)
    for thing in (
        sent,
        app.mailbox("bob").recv(),
        app.mailbox("bob"),
        queue,
        queue.stand_in("far"),
        Ledger("ann", app.root),
    ):
        public = [name for name in dir(thing) if name[0] != "_"]
        assert [name for name in public if not re.search(rf"`{name}[`(]", sections[type(thing).__name__])] == []
    assert [name for name in (*amq.__all__, *layer.__all__) if name not in sections and f"| `{name}" not in page] == []


def test_every_flag_is_explained_with_its_command_or_among_the_common_ones():
    sections = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
    shown = {name: place for name, place in all_commands().items() if not name.startswith("__")}
    for name, place in shown.items():
        for flag in Command(name, place).flags:
            common = re.search(rf"^Common flags:.* `{flag}`", sections[name], re.MULTILINE)
            assert re.search(rf"^\| `{flag}( \w+)?` \| [^ |]", sections["Common flags" if common else name], re.M), flag
