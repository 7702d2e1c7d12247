"""A command that could not do its work does not exit 0."""

import pytest


@pytest.mark.parametrize(
    "line",
    [
        "agent add eve --root docs",
        "cleanup --tmp-older-than 1h --yes --root docs",
        "archive --older-than 1h --yes --root docs",
        "receipts list --me bob --root nowhere",
    ],
)
def test_a_root_that_is_no_queue_is_refused(app, line):
    (app.path / "docs").mkdir()
    before = app.snapshot()
    assert "queue" in app.run(line, status=3).err
    assert app.snapshot() == before


def test_archive_fails_if_nobody_answers_its_question(app):
    app.put("old", box="inbox/cur")
    assert "--yes" in app.run("archive --older-than 1h", status=1).err
    assert app.files("bob", "inbox/cur") == ["old.md"]
