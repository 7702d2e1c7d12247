"""One file, many spellings."""

import json
import unicodedata

import pytest
from test_mcp import anyio_backend, call, connect  # noqa: F401

import amq
from amq import layer
from amq.layers.ledger import claims, decisions, rules
from amq.layers.ledger.store import Store


@pytest.fixture
def meant(app, monkeypatch):
    """The label for a typed path, and whether it came with a warning."""
    for name in ("api/a.py", "api/charges.ts", "api/sub/x.py", "b.py", "top.py", "api/top.py", "odd/*.py", "odd/n:1"):
        (app.path / name).parent.mkdir(exist_ok=True, parents=True)
        (app.path / name).touch()
    (app.path / "lnk").symlink_to("api")
    (app.path / "out").symlink_to(app.path.parent)

    def meant(typed, cwd="."):
        monkeypatch.chdir(app.path / cwd)
        store = Store(layer.Queue(app.root))
        return store.resource(typed)["resource"], bool(store.doubts)

    return meant


def test_a_file_is_found_however_it_is_spelled(app, meant):
    spellings = ["lnk/a.py", "API/A.py", "./api//a.py", "`api/a.py`", "@api/a.py", "api\\a.py", "~/app/api/a.py"]
    spellings += [f"api/a.py{place}" for place in (":10-20", ":10:4", "#L3-L9", "::test_x")]
    spellings += [f"file://{app.path}/api/a.py", f"{app.path}/LNK/a.py", "../app/api/a.py", '["api/a.py"]']
    assert {typed: meant(typed) for typed in spellings} == dict.fromkeys(spellings, ("api/a.py", False))


def test_a_remark_after_a_file_or_a_word_before_it_gets_a_warning(meant):
    remarks = (":my_function", ":10,20", ":L10", " (lines 10-20)", "(10,5)", "#top", ",")
    assert {meant(f"api/a.py{remark}") for remark in remarks} == {("api/a.py", True)}
    assert [meant(typed)[1] for typed in ("$PWD/api/a.py", "app/api/a.py", "new/c.py")] == [True, True, False]
    assert meant("api/...") == ("api", True)


def test_a_path_from_a_subfolder(meant):
    expected = {
        "./a.py": ("api/a.py", False), "a.py": ("api/a.py", False), "../b.py": ("b.py", False), ".": ("api", False),
        "api/a.py": ("api/a.py", False), "./api/a.py": ("api/a.py", False), "./new.py": ("api/new.py", False),
        "sub/new.py": ("api/sub/new.py", False), "top.py": ("top.py", True), "./top.py": ("api/top.py", False),
        "new.py": ("new.py", True),
    }  # fmt: skip
    assert {typed: meant(typed, "api") for typed in expected} == expected


def test_patterns_new_files_and_real_names(meant):
    expected = {
        "api/*.py": ("api", True), "api/**": ("api", True), "api/{a,b}.py": ("api", True), "api/[ab].py": ("api", True),
        "api/new/*.py": ("api/new", True), "api/[id].tsx": ("api/[id].tsx", False), "odd/*.py": ("odd/*.py", False),
        "odd/n:1": ("odd/n:1", False), "lnk/new.py:3": ("api/new.py", False), "@types/x": ("@types/x", False),
        "api/chrages.ts": ("api/chrages.ts", True), "api/a": ("api/a", True), "out/x": ("out/x", False),
    }  # fmt: skip
    assert {typed: meant(typed) for typed in expected} == expected


@pytest.mark.parametrize(
    "typed",
    [
        "*.py",
        "b.py top.py",
        "b.py,api",
        "b.py, api/new.py",
        '["b.py", "api"]',
        "../x",
        "api/../b.py",
        "a\0b",
        "a" * 5000,
    ],
)
def test_what_cannot_be_one_place_is_refused(meant, typed):
    with pytest.raises(amq.UsageError) as error:
        meant(typed)
    assert error.value.code == "invalid_resource"


def test_a_pattern_covers_its_files_and_says_so(app, meant):
    taken = app.run("claim take api/*.py --intent i --me ann")
    assert "holds api for" in taken.out and "stands for all of api" in taken.err
    app.run("claim check api/a.py", status=1)
    assert app.json("decide s --me ann --about api/*")["warnings"][0]["code"] == "unclear_path"
    assert app.json("decisions --about api/a.py")["count"] == 1
    assert app.json("claim release api/*.py --me ann")["released"] == 1


def test_composed_and_decomposed_names_are_one(app):
    app.json("claim take --intent i --me ann", unicodedata.normalize("NFD", "café.md"))
    app.run("claim take café.md --intent i --me bob", status=1)
    assert app.json("claim release café.md --me ann")["released"] == 1


def test_what_was_recorded_as_it_was_typed_is_still_found_that_way(app, meant):
    ann = Store(layer.Queue(app.root), "ann")
    for typed in ("api/a.py:10-20", "lnk/a.py"):
        decisions.decide(ann, typed, about=rules.resource(typed))
        claims.take(ann, rules.resource(typed), "i")
        assert [found["statement"] for found in app.json("decisions --about", typed)["decisions"]] == [typed]
        assert app.json("claim release --me ann", typed)["released"] == 1


def test_an_edit_through_a_link_hears_of_the_claim(app, meant):
    app.json("claim take api/a.py --intent i --me ann")
    event = {"hook_event_name": "PreToolUse", "tool_name": "Edit", "tool_input": {"file_path": "lnk/a.py"}}
    said = app.run("hook claude --me bob", input=json.dumps(event | {"cwd": str(app.path)}).encode()).out
    assert "ann holds api/a.py" in said


@pytest.mark.anyio
@pytest.mark.slow
async def test_the_tools_read_paths_the_same_way(app, meant):
    async with connect(app, "--me", "bob") as bob:
        taken = await call(bob, "peer_claim", resource="api/*.py", intent="i")
    assert taken["claims"][0]["resource"] == "api" and "pattern" in taken["warnings"][0]
