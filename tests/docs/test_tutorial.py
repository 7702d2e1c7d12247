"""The tutorial is typed into one terminal, from an empty folder to a landed change."""

import re

import pytest
from support import REPO

PAGE = (REPO / "docs/tutorial.md").read_text(encoding="utf-8")
END_OF_STEP = "(end of step)"


def neutral_lines(text):
    """Without what differs from run to run: ids, ages, the widths of columns, and where the project is."""
    text = re.sub(r"\d{4}-[\d-]+T[\d.-]+Z_pid\d+_[0-9a-f]{8}", "ID", text)
    text = re.sub(r"\b[0-9a-f]{8}\b", "SHORT_ID", text)
    text = re.sub(r"\b\d+[sm]\b", "AGE", text)
    text = re.sub(r"\S+/\.agent-mail", "QUEUE", text)
    return [" ".join(line.split()) for line in text.splitlines() if line.strip()]


@pytest.mark.slow
def test_each_step_prints_what_the_page_shows(bare):
    steps = re.findall(r"(?ms)^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGE)
    assert sum(bool(shown) for _, shown in steps) == PAGE.count("```text")
    separator = f"echo '{END_OF_STEP}'; echo '{END_OF_STEP}' >&2\n"
    result = bare.sh("set -e\n" + separator.join(script for script, _ in steps))

    outs, errs = result.out.split(END_OF_STEP), result.err.split(END_OF_STEP)
    for (script, shown), out, err in zip(steps, outs, errs, strict=True):
        expected, notes = neutral_lines(shown), neutral_lines(err)
        assert neutral_lines(out) == [line for line in expected if line not in notes], script
        if "amq ask" not in script:  # What it says while it waits depends on how soon the worker starts.
            assert notes == [line for line in expected if line in notes], script
    assert bare.sh("git log --format=%s main").out == "Listen on 8443\nStart the server\n"
