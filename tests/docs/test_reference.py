"""docs/commands.md says what the declarations say."""

import re
import runpy

from support import REPO

from amq.cli import all_commands
from amq.toolkit.declare import Command

PAGE = (REPO / "docs/commands.md").read_text(encoding="utf-8")


def test_the_page_is_current():
    fresh = runpy.run_path(str(REPO / "docs/reference.py"))["render"]()
    assert fresh == PAGE, "docs/commands.md is stale; run `python docs/reference.py`"


def test_every_flag_is_explained_with_its_command_or_among_the_common_ones():
    sections = dict(re.findall(r"^## (.+)\n((?:(?!## ).*\n)*)", PAGE, re.MULTILINE))
    shown = {name: place for name, place in all_commands().items() if not name.startswith("__")}
    for name, place in shown.items():
        for flag in Command(name, place).flags:
            common = re.search(rf"^Common flags:.* `{flag}`", sections[name], re.MULTILINE)
            assert re.search(rf"^\| `{flag}( \w+)?` \| [^ |]", sections["Common flags" if common else name], re.M), flag
