"""The fast path for large boxes gives exactly what the ordinary one does."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import letter

from amq.base import bulk, clock, message

ODD = {
    "schema": [2, True, 1.0, "1", None, 2**70],
    "id": ["", ".a", "a.md", "a/b", "a\nb", "é", " ", 1, "a\\b", "\ud800"],
    "from": ["", "Ann", "-a", "a\n", ["ann"]],
    "to": [[], ["bob", "cy"], "bob", [1], [["bob"]], [""], None],
    "thread": ["", " t", "t\n", "é", 1, "\u2003t"],
    "created": [
        "",
        "2026-02-30T10:00:00Z",
        "2026-01-01T24:00:00Z",
        "2026-01-01T10:00:00+01:00",
        "2026-01-01T10:00:00.5Z",
        "2026-01-01T10:00:00.Z",
        "2026-01-01T10:00:00.1234567891Z",
        "2026-01-01T10:00:00Z\n2026-01-01T10:00:00Z",
        "٢026-01-01T10:00:00Z",
    ],
    "kind": ["todo", "memo", "", 1, None],
    "priority": ["urgent", "high", ""],
    "labels": [["a"], [], [1], "a", [None]],
    "subject": ["é\n---\n", 1, "\ud800"],
    "context": [{"a": 2**70}, 1],
    "Kind": ["memo"],
    "expects_reply": [True, 2**70],
}
CHANGES = st.lists(st.sampled_from([(key, value) for key, values in ODD.items() for value in values]), max_size=2)


@settings(max_examples=1000)
@given(st.lists(CHANGES, min_size=1, max_size=2), st.sampled_from(["", *ODD]))
@pytest.mark.slow
def test_what_the_fast_path_accepts_the_parser_reads_alike(changes, without):
    base = message.parse(letter("m"), "").header
    headers = [{key: value for key, value in (base | dict(change)).items() if key != without} for change in changes]
    files = [letter("m")] + [f"---json\n{json.dumps(header)}\n---\nbody".encode() for header in headers]
    for data, header in zip(files, bulk.headers(files), strict=True):
        assert header is None or repr(header) == repr(message.parse(data, "").header)


@given(st.lists(st.tuples(st.integers(0, 2 * 10**9), st.sampled_from(["Z", "+00:00", "-00:01"]), st.booleans())))
def test_times_sort_as_their_instants_do(times):
    texts = [clock.stamp(n)[:-1] + "0" * (padded and n % 10**9 > 0) + zone for n, zone, padded in times]
    assert sorted(texts, key=clock.sortable) == sorted(texts, key=clock.instant)


def test_a_large_box_is_listed_and_drained_with_its_odd_files(app):
    for n in range(2100):
        app.put(f"m{n:04}", created=f"2026-01-01T10:00:00.{9999 - n}Z", kind="todo", body="x" * (n == 7) * 9000 + "y\n")
    app.put("m0500", b"junk")
    app.put("m0900", context={"n": 2**70}, created="2026-01-01T09:00:00-01:00")
    app.put("m1300", body="x" * (10 << 20))
    app.put("m1700", box="inbox/cur", body="an earlier one")
    assert None not in next(bulk.read(str(app.box("bob")), app.files("bob")))[1]
    listed = app.run("list --me bob --json")
    assert (listed.json, listed.err.count("skipped")) == (app.run("list --me bob --json --strict").json, 2)
    assert [row["id"] for row in listed.json[:2]] == ["m0900", "m2099"]
    drained = app.run("drain --me bob --json --limit 0 --include-body", status=1).json["drained"]
    assert [row["id"] for row in drained] == ["m0500", "m1300"] + [r["id"] for r in listed.json if r["id"] != "m1700"]
    assert (drained[2]["context"], {len(row["body"]) for row in drained[3:]}) == ({"n": 2**70}, {2, 9002})
    assert (app.files("bob"), len(app.files("bob", "receipts"))) == (["m1700.md"], 2099)
