"""Files as editors save them give the same result, or an error that names the cause."""

import json

import pytest
from readers import READERS, WRITERS, answer, each, shown, write
from support import letter

pytestmark = pytest.mark.slow

FORMS = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "blank-lines": lambda text: f"\n \n{text}".encode(),
    "notepad": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode("utf-16-le"),
    "utf-16-be": lambda text: f"\ufeff{text}".encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
}
BROKEN = {
    "comma": (b'{"root": "q",}', "line 1"),
    "comment": (b'// mail\n{"root": "q"}', "line 1"),
    "empty": (b"", "not valid JSON"),
    "twice": (b'{"root": "q"}{"root": "r"}', "more text"),
    "list": (b'["q"]', "object"),
    "latin-1": (b'{"root": "caf\xe9"}', "UTF-8"),
    "unmarked": ('{"root": "q"}'.encode("utf-16-le"), "UTF-16"),
}
saved = pytest.mark.parametrize("save", FORMS.values(), ids=FORMS)


def pretty(**value):
    return json.dumps(value, indent=2, ensure_ascii=False) + "\n"


@saved
def test_settings_load_however_they_were_saved(app, home, save):
    app.root = app.root.rename(home / "é 日本")
    app.amqrc(save(pretty(Root="~/é 日本", PROJECT="café", Peers={"Infra": "~/infra"})))
    (app.root / "meta/config.json").write_bytes(save(pretty(Version=1, Agents=["ann", "bob"])))
    (layer := app.root / "extensions/crew").mkdir(parents=True)
    (layer / "manifest.json").write_bytes(save(pretty(Schema_Version=1, Layer="crew", Version="é")))
    (app.path / "a/b").mkdir(parents=True)
    assert app.json("env", cwd="a/b")["root"] == str(app.root)
    assert app.json("send --me ann --all --body x", cwd="a/b")["to"] == ["bob"]
    assert app.json("doctor")["extension_manifests"][0]["version"] == "é"


@saved
def test_body_and_context_files_load_however_they_were_saved(app, home, save):
    (home / "é 本").write_bytes(save("café\n"))
    (home / "ç.json").write_bytes(save(pretty(Path="é", n=2**70)))
    app.run("send --me ann --to bob --context @~/ç.json --body", "@~/é 本")
    found = app.mailbox("bob").recv()
    assert (found.body.strip(), found.context) == ("café", {"Path": "é", "n": 2**70})


@each(WRITERS)
def test_stdin_is_exact_even_with_a_byte_order_mark(app, line):
    body = FORMS["notepad"]("café\n")
    assert write(app, line, input=body).read_bytes().endswith(b"\n---\n" + body + b"\n")


@saved
@pytest.mark.parametrize("padding", [0, 9000], ids=["short", "long"])
def test_a_message_that_was_saved_again_is_listed_and_received(app, save, padding):
    text = letter("a", "café\n", Subject="S", pad="x" * padding).decode().replace('"from"', '"From"')
    app.put("a", save(text))
    assert [(row["from"], row["subject"]) for row in app.json("list --me bob")] == [("ann", "S")]
    assert app.mailbox("bob").recv().body.splitlines() == ["café"]


@each(READERS)
def test_every_reader_takes_a_message_from_notepad(app, line):
    path = answer(app)
    path.write_bytes(FORMS["notepad"](path.read_text()))
    assert [(found["id"], found["from"]) for found in shown(app.run(line, "--json"))] == [("a", "ann")]


@pytest.mark.parametrize(("content", "cause"), BROKEN.values(), ids=BROKEN)
def test_a_broken_file_is_named_with_its_fault(app, content, cause):
    (app.path / "context.json").write_bytes(content)
    assert cause in app.run("send --me ann --to bob --body x --context @context.json", status=2).err
    (app.root / "meta/config.json").write_bytes(content)
    error = app.run("send --me ann --to bob --body x", status=1).err
    assert "meta/config.json" in error and cause in error
    app.amqrc(content)
    error = app.run("env", status=1).err
    assert ".amqrc" in error and cause in error
    assert app.files("bob") == []


@each(READERS | {f"write-{name}": f"{line} --body x" for name, line in WRITERS.items()})
def test_a_broken_amqrc_never_falls_back_to_another_queue(app, line):
    answer(app)
    app.amqrc(b'{"root": "q",}')
    before = app.snapshot()
    assert str(app.path / ".amqrc") in app.run(line, status=1).err
    assert app.snapshot() == before


def test_a_root_may_be_a_symlink_and_is_relative_to_its_amqrc(app, home):
    app.root.rename(home / "elsewhere")
    app.root.symlink_to(home / "elsewhere")
    (app.path / "a/b").mkdir(parents=True)
    app.run("send --me ann --to bob --body x", cwd="a/b")
    assert app.json("recv --me bob", cwd="a/b")["count"] == 1
    assert list((app.path / "a/b").iterdir()) == []


def test_a_tilde_means_home_for_attachments_too(app, home):
    (home / "é.txt").write_text("hello")
    id = app.json("send --me ann --to bob --attach ~/é.txt")["id"]
    app.run("read --me bob --save ~/saved --id", id)
    assert (home / "saved/é.txt").read_text() == "hello"
