import os
import re
import shutil
import sqlite3
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import bound_by_modes, files_with, letter

from amq.base import message
from amq.queue import text_cache
from amq.queue.context import user_dir
from amq.search import index, words

BODIES = {
    "ident": "Scope each query by tenant_id in api/charges.ts, then call charge() -> done.",
    "loose": "The tenant id is in the api. Charges follow; ts is off. Step job70.",
    "accents": "Le café de la STRASSE est fermé",
    "decomposed": "Cafe\u0301 in der Straße",
    "cjk": "日本語の本文を検索します。parser한국어 검색",
    "phrase": "the rate\n  limit is job7",
}


def found(app, *query, line="search"):
    result = app.run(f"{line} --json --", *query).json
    assert result["count"] == len(result["results"])
    return [row["id"] for row in result["results"]]


@pytest.fixture
def mail(app):
    for id, body in BODIES.items():
        app.put(id, body=body)
    app.put("header", subject="Überblick", labels=["ops"], context={"path": "src/deep.py"})
    return app


@pytest.fixture
def cache(home):
    return home / "app/.agent-mail" / text_cache.FOLDER


@pytest.mark.parametrize("cached", [True, False])
def test_what_a_query_finds(mail, cache, cached):
    if not cached:
        cache.touch()
    expected = {
        "tenant_id": "ident", "api/charges.ts": "ident", "charges.ts": "ident", "->": "ident", "charge()": "ident",
        "tenant api": "loose ident", "charge": "loose ident", '"charge"': "ident", "harge": "", '"tenant id"': "loose",
        "cafe": "decomposed accents", "CAFÉ strasse": "decomposed accents", "ferme": "accents",
        "本文": "cjk", "検": "cjk", "文本": "", "국어": "cjk", "parser": "cjk",
        '"rate limit"': "phrase", '"limit rate"': "", '"rate limit': "phrase", "job7": "phrase",
        "uberblick": "header", "ops": "header", "src/deep.py": "header",
        "AND": "", "NEAR(a b)": "", "a:b OR *": "", "'; DROP TABLE docs; --": "", "\udcff": "",
    }  # fmt: skip
    assert {query: " ".join(found(mail, query)) for query in expected} == expected


@pytest.mark.parametrize("cached", [True, False])
def test_a_query_finds_the_piece_that_people_remember(app, cache, cached):
    if not cached:
        cache.touch()
    bodies = {
        "hash": "Fixed in 3f9c2d81234567ab90cdef1234567890abcdef12, by job70",
        "humps": "refreshAccessToken.expiry in HTTPRetryPolicyWithJitteredBackoff for URLs",
        "accented": "Voilà: übergroßesÄnderungsdatum ⚠️careful",
        "arabic": "كَتَبَ שָׁלוֹם",
        "hindi": "काम",
        "uuid": "550e8400-e29b-41d4-a716-446655440000",
        "path": "See src/billing/invoice.py:42",
    }
    for id, body in bodies.items():
        app.put(id, body=body)
    expected = {
        "3f9c2d8": "hash", "3f9c2": "hash", "9c2d8": "", "job7": "", '"3f9c2d8"': "",
        "token": "humps", "accessToken": "humps", "token.expiry": "humps", "retry": "humps", "etry": "", "ls": "",
        "policyWithJitteredBackoff": "humps", "policyWithJitteredX": "", '"token"': "",
        "anderung": "accented", "careful": "accented", "550e8400-e29b-41": "uuid",
        "كتب": "arabic", "שלום": "arabic", '"का"': "", "का": "hindi", '"काम"': "hindi", "म": "",
        "./src/billing/invoice.py": "path", f"{app.path}/src/billing/invoice.py": "path", "/else/src/billing": "",
    }  # fmt: skip
    box = app.mailbox("bob")
    assert {query: " ".join(hit.id for hit in box.search(query)) for query in expected} == expected


TEXT = st.text('abAB1_-/. \n"éÉßİ\u0301\u0915\u093e\u0643\u064e\ufe0f日本한ｆ½\u0e01\u0e34😀\0', max_size=12)


@settings(max_examples=1000)
@given(TEXT, TEXT, TEXT, st.booleans())
@pytest.mark.slow
def test_the_index_never_leaves_out_a_match(before, wanted, after, quoted):
    if not words.fold(wanted).replace('"', "").strip():
        return
    query = words.Query(f'"{wanted}"' if quoted else wanted)
    text = message.parse(letter("m", body=before + wanted + after), "m.md")
    if query.excerpt(text) is not None and query.expression():
        db = sqlite3.connect(":memory:")
        db.execute(f"CREATE {next(table for table in index._TABLES if 'fts5' in table)}")
        db.execute("INSERT INTO words (rowid, text) VALUES (1, ?)", (words.indexed_text(text),))
        rows = db.execute("SELECT rowid FROM words WHERE words MATCH ?", (query.expression(),)).fetchall()
        db.close()
        assert rows == [(1,)]


def test_results_are_newest_first_once_each_and_nothing_is_read(app, infra):
    ids = [app.send("needle", to="bob,cy", thread="t", kind="todo", labels="a,b"), app.send("needle", me="cy")]
    app.put("old", body="needle")
    ids.append(app.mailbox("ann", "dev").send("bob", "needle", session="qa").id)
    before = app.snapshot()
    for flags, expected in {
        "": [ids[2], ids[1], ids[0], "old"],
        "--root .agent-mail": [ids[1], ids[0], "old"],
        "--limit 1": [ids[2]],
        "--from cy": [ids[1]],
        "--to cy": [ids[0]],
        "--thread t": [ids[0], "old"],
        "--kind todo --label b --label a": [ids[0]],
        "--label a --label c": [],
        "--since 1h": [ids[2], ids[1], ids[0]],
        "--since 2026-01-01": [ids[2], ids[1], ids[0], "old"],
        "--since 2026-01-01T11:00:01+01:00": [ids[2], ids[1], ids[0]],
        "--session dev": [ids[2]],
        "--root .agent-mail --all-sessions": [ids[2], ids[1], ids[0], "old"],
    }.items():
        assert found(app, line=f"search needle {flags}") == expected, flags
    assert app.json("search needle --limit 2")["more"] is True
    assert "raise --limit" in app.run("search needle --limit 2").err
    assert app.snapshot() == before


@pytest.mark.parametrize("words", [[], [" "], ['""'], ["x" * 1001], ["x", "--since", "soon"], ["x", "--to", "Bob"]])
def test_a_wrong_query_is_a_usage_error(app, words):
    assert app.run("search --json", *words, status=2).json["error"]["message"]


def test_the_snippet_surrounds_the_match_and_a_terminal_highlights_it(app):
    app.put("m", body="ßß \x1b[2J filler " * 100 + "the Café is here " + "more " * 100, subject="café\nFrom: x")
    [result] = app.json("search cafe")["results"]
    assert re.fullmatch("….*the Café is here.*…", result["snippet"]) and len(result["snippet"]) < 170
    assert len(app.run("search cafe").out.splitlines()) == 2
    shown = app.on_terminal("search cafe")
    assert re.findall(r"\x1b\[1;33m(.*?)\x1b\[0m", shown) == ["café", "Café"] and "\x1b[2J" not in shown
    assert "\x1b" not in app.on_terminal("search cafe", env={"NO_COLOR": "1"}) + app.run("search cafe").out


@pytest.fixture(params=[0, 1100], ids=["small", "large"])
def queue(app, request):
    for n in range(request.param):
        app.put(f"2026-01-01T00-00-00.000Z_pid1_{n:08x}", body="filler", thread=f"filler{n % 3}")
    time.sleep(0.06)  # The directory is settled, so the index may trust its time.
    return app


def test_the_index_follows_what_other_programs_do(queue):
    def seen():
        time.sleep(0.06)
        ids = found(queue, "needle") + found(queue, "changed")
        assert len(queue.json("thread --id t")) == len(ids)
        return ids

    assert seen() == []
    path = queue.put("m", body="needle")
    assert seen() == ["m"]
    path = path.rename(queue.box("bob", "inbox/cur") / "m.md")
    assert seen() == ["m"]
    path.unlink()
    path = queue.put("m", body="change", subject="changed")
    assert (seen(), found(queue, "needle")) == (["m"], [])
    queue.mailbox("bob").recv()
    assert seen() == ["m"]
    shutil.rmtree(queue.box("bob", ""))
    assert seen() == []


def test_a_file_that_was_indexed_half_written_is_read_again(queue):
    whole = letter("m", body="first needle")
    with open(queue.box("bob") / "m.md", "wb", buffering=0) as file:
        for piece, warned in ((whole[:20], True), (whole[20:-6], False)):
            file.write(piece)
            time.sleep(0.06)
            for _ in range(2):
                result = queue.run("search needle --json")
                assert (result.json["count"], "skipped" in result.err) == (0, warned)
        file.write(whole[-6:])
    assert found(queue, "needle") == ["m"]


@pytest.mark.parametrize("harm", ["missing", "junk", "cut", "zeroed", "locked", "read-only", "fifo", "no sqlite"])
@pytest.mark.slow
def test_a_bad_cache_changes_no_answer(queue, home, cache, harm):
    def answers(**options):
        return [queue.json(line, **options) for line in ("search needle", "search filler", "thread --id t", "threads")]

    queue.put("first", body="needle")
    answers()
    queue.put("second", body="needle", box="inbox/cur")
    [path] = cache.glob("*.sqlite")
    stale = path.read_bytes()
    expected = answers()
    path.write_bytes(
        {"junk": b"x" * 9000, "cut": stale[:9000], "zeroed": stale[:8192].ljust(len(stale), b"\0")}.get(harm, stale)
    )
    holder = sqlite3.connect(path, isolation_level=None)
    if harm == "locked":
        holder.execute("BEGIN IMMEDIATE")
    elif harm in ("missing", "fifo"):
        shutil.rmtree(cache) if harm == "missing" else (path.unlink(), os.mkfifo(path))
    elif harm == "read-only":
        path.chmod(0o400), cache.chmod(0o500)
    elif harm == "no sqlite":
        (home / "sqlite3.py").write_text("raise ImportError")
    assert answers(preexec_fn=bound_by_modes, env={"PYTHONPATH": str(home)}) == expected
    holder.close()
    assert len(expected[0]["results"]) == 2
    if harm in ("junk", "cut", "zeroed"):
        assert len(path.read_bytes().strip(b"x\0")) > 9000  # It has been rebuilt.


def test_racing_first_searches_agree(queue):
    queue.put("m", body="needle")
    racers = [queue.start("search needle --json") for _ in range(6)]
    assert [queue.finish(racer).json["count"] for racer in racers] == [1] * 6


def test_the_cache_is_private_untouched_by_send_and_goes_with_its_queue(app, home, cache):
    app.json("send --me ann --to bob --subject zanzibar --body zanzibar")
    assert not cache.exists()
    (earlier := Path(user_dir("cache")) / "index-5-abc.sqlite").parent.mkdir(parents=True, exist_ok=True)
    earlier.write_text("zanzibar")
    assert len(found(app, "zanzibar")) == 1
    assert [path.stat().st_mode & 0o777 for path in (cache, *cache.iterdir())] == [0o700, 0o600, 0o600]
    shutil.rmtree(app.root)
    assert files_with("zanzibar", home) == []


@pytest.mark.parametrize("line", ["archive --older-than 0 --yes", "agent remove bob --yes", "dlq purge --me bob --yes"])
def test_a_command_that_takes_mail_away_leaves_none_of_its_words_in_the_cache(app, cache, line):
    app.put("m", body="zanzibar")
    assert found(app, "zanzibar") == ["m"] and files_with("zanzibar", cache)
    bob = app.mailbox("bob")
    bob.nack(bob.recv(lease=60).id, dead=True) if "dlq" in line else app.run("recv --me bob")
    app.run(line)
    assert files_with("zanzibar", cache) == []


@pytest.mark.parametrize("script", ["rm {}", "sed -i s/zanzibar/redacted/ {}"])
def test_words_that_were_deleted_by_hand_leave_the_cache_at_its_next_use(queue, cache, script):
    path = queue.put("m", body="zanzibar")
    assert found(queue, "zanzibar") == ["m"] and files_with("zanzibar", cache)
    queue.sh(script.format(path))
    queue.run("search filler")
    assert files_with("zanzibar", cache) == []


def test_mail_that_is_only_withdrawn_does_not_cost_the_index(app, cache):
    app.sessions("dev", "qa")
    id = (ann := app.mailbox("ann", "dev")).send("bob", "needle", session="qa").id
    assert app.json("search needle --all-sessions")["count"] == 1
    assert ann.cancel(id) == {"bob": True}
    assert app.json("search needle --all-sessions")["count"] == 1 and list(cache.iterdir())


@pytest.mark.parametrize("edit", ["sed -i s/needle/thimble/ {}", "echo thimble >> {}"])
def test_an_edit_to_mail_with_a_generated_name_is_found(queue, edit):
    path = queue.put("2026-01-02T00-00-00.000Z_pid1_0000abcd", body="needle\n")
    time.sleep(0.06)
    assert found(queue, "needle") == [path.stem]
    queue.sh(edit.format(path))
    assert found(queue, "thimble") == [path.stem]


@pytest.mark.parametrize("link", ["", "index-8.sqlite"])
def test_a_link_in_place_of_the_cache_is_not_followed(app, home, cache, link):
    app.put("m", body="needle")
    assert found(app, "needle") == ["m"] and (cache / "index-8.sqlite").exists()
    (outside := home / "outside").mkdir()
    (outside / "index-8.sqlite").touch()
    (cache / link).unlink() if link else shutil.rmtree(cache)
    (cache / link).symlink_to(outside / link)
    assert found(app, "needle") == ["m"]
    assert [path.stat().st_size for path in outside.iterdir()] == [0]


def test_threads_sums_up_each_conversation(app, infra):
    first = app.send(subject="Parser", to="bob,cy", thread="review")
    app.send(subject="Lunch", me="cy")
    last = app.mailbox("bob").reply(first, "ok").id
    app.mailbox("ann", "dev").send("bob", "hi")
    review, lunch = app.json("threads --root .agent-mail")["threads"]
    assert review.pop("last_created") > lunch["last_created"]
    assert review == {
        "thread": "review", "subject": "Parser", "participants": ["ann", "bob", "cy"], "messages": 2,
        "last_id": last, "last_from": "bob", "session": "",
    }  # fmt: skip
    assert [row["session"] for row in app.json("threads --all-sessions --limit 2")["threads"]] == ["dev", ""]
    assert [line.split()[2] for line in app.run("threads").out.splitlines()[1:]] == [
        "p2p/ann__bob",
        "review",
        "p2p/bob__cy",
    ]


def test_the_library_searches(mail):
    assert [found.body for found in mail.mailbox("cy").search("tenant_id", sender="ann")] == [BODIES["ident"]]


@pytest.mark.parametrize("cached", [True, False])
def test_words_are_found_as_a_person_reads_them(app, cache, cached):
    if not cached:
        cache.touch()
    app.put("context", context={"log": ["one\nsecond", {"path": "C:\\src\\a.py", "port": 8443}]})
    app.put("colour", body="\x1b[1;31mFAILED\x1b[0m")
    app.put("letters", body="Søren: don\u2019t go to Łódź")
    expected = {
        "context": ["second", "C:\\src\\a.py", "port 8443"],
        "colour": ["FAILED"],
        "letters": ["don't", "lodz soren"],
    }
    for id, queries in expected.items():
        assert [found(app, query) for query in queries] == [[id]] * len(queries)
