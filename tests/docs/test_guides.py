"""The guides' examples run and print what they show, and each row of their tables is true."""

import errno
import json
import os
import re
import time

import outside_layers
import pytest
from support import REPO, eventually, letter, need

import amq
from amq import cli, layer
from amq.base import fs, waiting
from amq.cli.full import ELSEWHERE


def page(name):
    [path] = (REPO / "docs").rglob(f"{name}.md")
    return path.read_text(encoding="utf-8")


def rows(name, heading):
    """The cells of the tables under a heading, without their backticks."""
    section = page(name).partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    bodies = re.findall(r"^\|---.*\n((?:\|.*\n)+)", section, re.MULTILINE)
    lines = "".join(bodies).replace("`", "").splitlines()
    assert lines, heading
    return [[cell.strip() for cell in line.split("|")[1:-1]] for line in lines]


def neutral(text):
    """Without what differs from run to run."""
    text = re.sub(r"\d{4}-[\d-]+T[\d.-]+Z_pid\d+_[0-9a-f]{8}|dlq_\d+_\d+_[0-9a-f]{12}", "ID", text)
    text = re.sub(r"^[0-9a-f]{8} \d+[smhd] ago ", "SHORT_ID AGE ", text, flags=re.MULTILINE)
    if " ago  " in text:  # In a table, an age decides the width of its column too.
        text = re.sub(r" {2,}", "  ", re.sub(r"\b\d+[sm] ago", "AGE", text))
    text = re.sub(r"^\d+[sm] +(\S+ +)[0-9a-f]{8}(?=  )", r"AGE  \1SHORT_ID", text, flags=re.MULTILINE)  # From `list`.
    text = re.sub(r"^[0-9a-f]{8}(?=  )", "SHORT_ID", text, flags=re.MULTILINE)
    return re.sub(r"\d{4}-[\d-]+T[\d:.]+Z", "TIME", text)


def follow(project, name):
    """Each `sh` block runs in a new terminal, and a `text` or `json` block after it is what it prints."""
    steps = re.findall(r"^```sh\n(.*?)^```\n(?:\n```(text|json)\n(.*?)^```)?", page(name), re.MULTILINE | re.DOTALL)
    assert sum(bool(form) for _, form, _ in steps) == len(re.findall("```(?:text|json)", page(name))) > 0
    for script, form, shown in steps:
        result = project.sh(f"set -e; umask 022; {script}")
        assert result.err == "", script
        if form:
            read = json.loads if form == "json" else str
            assert read(neutral(result.out)) == read(neutral(shown)), script


def test_the_format_examples(bare):
    follow(bare, "format")


@pytest.mark.parametrize("name", ["audit", "effects"])
@pytest.mark.slow
def test_a_layers_examples(bare, name):
    need("jq")
    follow(bare, name)


@pytest.mark.slow
def test_the_patterns(bare):
    need("jq")
    follow(bare, "patterns")


def test_the_patches_examples(bare):
    need("jq")
    follow(bare, "howto/patches")


def test_the_workers_examples(bare):
    follow(bare, "howto/workers")


def test_the_python_examples(bare, monkeypatch):
    bare.run("init --agents alice,bob")
    monkeypatch.chdir(bare.path)
    exec("".join(re.findall(r"^```python\n(.*?)^```", page("python"), re.MULTILINE | re.DOTALL)), {})
    assert bare.files("bob") == bare.files("bob", "inbox/held") == []


def test_the_search_examples(bare):
    need("jq")
    follow(bare, "search")


def test_the_ledger_examples(bare):
    need("jq")
    follow(bare, "ledger")


def test_the_routing_examples_and_addresses(bare):
    follow(bare, "routing")
    for source, flags, root, thread, reply_to in rows("routing", "Routes"):
        pin = "" if source == "base" else f"--session {source}"
        sent = bare.sh(f'eval "$(amq env --me alice {pin})"; amq send {flags} --body x --json', cwd="app").json
        [found] = [m for m in layer.Queue(bare.path / root).scan(sent["to"][0], "new") if m.id == sent["id"]]
        assert (found.thread, found.header.get("reply_to", "")) == (thread, reply_to)


def test_the_example_layer(bare):
    outside_layers.install_the_example(bare)
    follow(bare, "writing-a-layer")
    assert len(bare.files("bob")) == 1


def test_the_map_names_each_folder_and_each_module_says_what_it_is_for():
    cells = re.findall(r"(?m)^\| (`.*?) \|", re.search(r"(?ms)^## Packages$(.*?)^## ", page("architecture"))[1])
    named = {folder for cell in cells for folder in re.findall(r"`(\w+)/`", cell)}
    assert named == {path.parent.name for path in (REPO / "amq").glob("*/__init__.py")}
    assert [path for path in (REPO / "amq").rglob("[a-z]*.py") if not path.read_text().startswith('"""')] == []


def test_what_is_not_provided(app):
    names = [name for name, _ in rows("go-amq", "Not provided")]
    assert sorted(names) == sorted(ELSEWHERE)
    for name in names:
        assert "not provided" in app.run(name, status=2).err


# One check for each row under "Differences", named by the row's first cell.
DIFFERENCES = {}
SEND = "send --me ann --to bob --body x"


def difference(case):
    def register(check):
        DIFFERENCES[case] = check
        return check

    return register


@pytest.mark.parametrize("case", [row[0] for row in rows("go-amq", "Differences")])
@pytest.mark.slow
def test_difference(case, app, request):
    check = DIFFERENCES[case]
    check(app, *map(request.getfixturevalue, check.__code__.co_varnames[1 : check.__code__.co_argcount]))


def test_every_check_has_its_row():
    assert sorted(DIFFERENCES) == sorted(row[0] for row in rows("go-amq", "Differences"))


def drained(app, **options):
    return [item["id"] for item in app.run("drain --me bob --json", **options).json["drained"]]


def with_closed_stdout(app, line):
    return app.sh(f"amq {line} >&-", status=1)


def fail(monkeypatch, owner, name, number, when):
    """Make a file step fail for the paths that contain `when`."""
    real = getattr(owner, name)

    def step(*arguments, **options):
        if any(when in argument for argument in arguments if isinstance(argument, str)):
            raise OSError(number, os.strerror(number))
        return real(*arguments, **options)

    monkeypatch.setattr(owner, name, step)


@difference("Mistyped sender or session")
def _(app):
    app.sessions("collab")
    app.run("send --me anne --to bob --body x", status=3)
    app.run("coop exec --session colab --no-wake true", status=3)


@difference("Unknown recipient")
def _(app):
    app.run("send --me ann --to robert --body x", status=3)
    assert "did you mean bob" in app.run("send --me ann --to bbo --body x", status=3).err
    app.run("send --me ann --to bbo --body x --allow-unknown")


@difference("Repeated list flag")
def _(app):
    assert app.json(f"{SEND} --to cy --thread t")["to"] == ["bob", "cy"]


@difference("Message over 10 MiB")
def _(app):
    app.run("send --me ann --to bob", input=b"x" * (10 << 20), status=2)


@difference("Other limits")
def _(app):
    (app.path / "big").write_text(json.dumps({"a": "x" * (1 << 20)}))
    assert "1 MiB" in app.run(f"{SEND} --context @big", status=2).err
    assert "100" in app.run(f"{SEND} --context", '{"a":' * 101 + "1" + "}" * 101, status=2).err
    assert "1,000" in app.run(f"{SEND} --thread t --to", ",".join(f"a{n}" for n in range(1000)), status=2).err


@difference("Huge integer in --context")
def _(app):
    app.run(f"{SEND} --context", json.dumps({"n": 2**70 + 1}))
    assert app.json("drain --me bob")["drained"][0]["context"] == {"n": 2**70 + 1}


@difference("Empty --body, idle stdin")
def _(app):
    idle, writer = os.pipe()
    with open(idle), open(writer, "w"):
        app.run("send --me ann --to bob --body", "", stdin=idle, status=2)


@difference("Unreadable --body @file")
def _(app):
    assert "stdin" in app.run("send --me ann --to bob --body @bob", status=1).err


@difference("Sent, but stdout fails")
def _(app):
    error = with_closed_stdout(app, SEND).err
    assert f"{drained(app)[0]} was delivered" in error


@difference("Delivery fails partway")
def _(app, monkeypatch):
    fail(monkeypatch, fs, "publish", errno.EIO, "/cy/inbox/new/")
    with pytest.raises(amq.AmqError) as caught:
        app.send(to="bob,cy", thread="t")
    assert f"{drained(app)[0]} was delivered to bob but not to cy" in str(caught.value)
    assert caught.value.exit_status == 1


@difference("Copies of a message")
def _(app):
    name = f"{app.send()}.md"
    assert (app.box("bob") / name).samefile(app.box("ann", "outbox/sent") / name)


@difference("Routed header")
def _(app, infra):
    app.send(to="dave@infra:qa")
    [found] = infra.json("recv --me dave --session qa")["messages"]
    assert (found["to_project"], found["to_session"]) == ("infra", "qa")


@difference("--from-session under a token pin")
def _(app):
    app.sessions("dev", "qa")
    app.sh(f'eval "$(amq env --session dev)"; amq {SEND} --root "$AM_BASE_ROOT" --from-session dev --session qa')


@difference("Recipient runs only in a session")
def _(app):
    app.sessions("dev")
    app.mailbox("bob", "dev").set_state("idle")
    assert app.json(SEND)["root"] == str(app.root / "dev")
    assert app.json(f"{SEND} --root .agent-mail")["root"] == str(app.root)


@difference("Recipient was lately seen only in a session")
def _(app):
    app.sessions("dev")
    app.run("presence set --me bob --status busy --root .agent-mail/dev")
    assert "session dev" in app.run(SEND).err
    assert "session dev" in app.json(SEND)["warnings"][0]
    assert len(app.files("bob")) == 2


@difference("Route to oneself")
def _(app):
    assert not app.json("route explain --me ann --to ann")["routable"]


@difference("argv of a route")
def _(app):
    assert app.json("route explain --to bob", env={"AM_ME": "ann"})["argv"] == ["amq", "send", "--to", "bob"]
    assert {"--root", "--me"} < set(app.json("route explain --to bob --me ann")["argv"])


@difference("A reader's output fails")
def _(app):
    app.put("a")
    with_closed_stdout(app, "drain --me bob")
    assert (app.files("bob", "receipts"), drained(app)) == ([], ["a"])


@difference("drain and monitor without --include-body")
def _(app):
    for reader in ("drain", "monitor"):
        app.put(f"{reader}-text")
        assert "\nhello\n" in app.run(f"{reader} --me bob").out
        app.put(f"{reader}-json")
        assert "body" not in app.json("monitor --me bob --peek")["drained"][0]
        assert app.json(f"{reader} --me bob --include-body=false")["drained"][0]["body"] == "hello\n"


@difference("A reader is killed")
def _(app):
    app.put("a", body="x" * (2 << 20))
    reader = app.start("drain --me bob --include-body")
    eventually(lambda: app.files("bob", "inbox/held"))
    reader.kill()
    reader.wait()
    app.run("list --me bob")
    assert app.files("bob") == ["a.md"]


@difference("Mail that a reader is showing")
def _(app):
    app.put("a", body="x" * (2 << 20))
    app.start("drain --me bob --include-body")
    eventually(lambda: app.files("bob", "inbox/held"))
    assert [row["box"] for row in app.json("list --me bob")] == ["held"]


@difference("recv")
def _(app):
    app.send("first")
    app.send("second", priority="urgent")
    assert [found["body"] for found in app.json("recv --me bob")["messages"]] == ["second\n", "first\n"]


@difference("More mail than --limit")
def _(app):
    for id in "abc":
        app.put(id)
    assert app.json("drain --me bob --limit 1")["remaining"] == 2
    assert "1 more" in app.run("drain --me bob --limit 1").err


@difference("CRLF in a body")
def _(app):
    assert app.run("read --me bob --id", app.send("a\r\nb\r\n")).stdout == b"a\r\nb\r\n"


@difference("Control characters in a subject")
def _(app):
    app.send(subject="one\ntwo\x1b[2J")
    assert r"one\ntwo\x1b[2J" in app.run("list --me bob").out


@difference("Byte-order mark in a message")
def _(app):
    app.put("a", b"\xef\xbb\xbf" + letter("a"))
    assert app.run("read --me bob --id a").out == "hello\n"


@difference("One name in new and cur")
def _(app):
    app.put("a", box="inbox/cur")
    app.put("a")
    assert (drained(app), app.files("bob")) == ([], [])
    app.put("a", body="other")
    app.put("b")
    assert (drained(app, status=1), app.files("bob")) == (["b"], ["a.md"])


@difference("Symlink or FIFO in new")
def _(app):
    os.mkfifo(app.box("bob") / "a.md")
    (app.box("bob") / "b.md").symlink_to(app.path / ".amqrc")
    assert app.run("drain --me bob").err.count("warning") == 2
    assert app.files("bob") == ["a.md", "b.md"]


@difference("Unreadable message")
def _(app, monkeypatch, capfd):
    app.put("a")
    fail(monkeypatch, fs, "open_regular", errno.EACCES, "/new/a.md")  # A mode would not stop root.
    assert cli.run(["drain", "--me", "bob", "--root", str(app.root)]) == 0
    assert "warning" in capfd.readouterr().err
    assert app.files("bob") == ["a.md"]


@difference("Disk full while dead-lettering")
def _(app, monkeypatch):
    app.put("a", b"junk")
    fail(monkeypatch, fs, "create", errno.ENOSPC, "/dlq/")
    assert app.mailbox("bob").recv() is None
    assert app.files("bob") == ["a.md"]


@difference("inbox/cur is missing")
def _(app):
    app.put("a")
    app.box("bob", "inbox/cur").rmdir()
    assert (drained(app), app.files("bob", "inbox/cur")) == (["a"], ["a.md"])


@difference("Limited file system")
def _(app, monkeypatch):
    fail(monkeypatch, os, "link", errno.ENOTSUP, "/")
    assert app.send() == app.mailbox("bob").recv().id


@difference("No file events")
def _(app):
    # The watch is on a directory where nothing happens.
    start = time.monotonic()
    assert waiting.until(lambda: time.monotonic() > start + 0.2, [str(app.box("cy"))], 60)
    assert time.monotonic() < start + 30


@difference("Two monitors, one message")
def _(app):
    monitors = [app.start("monitor --me bob --json") for _ in range(2)]
    app.send()
    eventually(lambda: app.files("bob", "inbox/cur"))
    app.send()
    assert [app.finish(monitor).json["count"] for monitor in monitors] == [1, 1]


@difference("Awaited message is dead-lettered")
def _(app):
    app.put("a", b"junk")
    app.run("drain --me bob")
    assert "DLQ" in app.run("receipts wait --me bob --msg-id a --timeout 0", status=4).err


@difference("thread, trace and doctor with no pin, --root or AM_ROOT")
def _(app):
    app.sessions("dev")
    id = app.mailbox("ann", "dev").send("bob", "x", thread="t").id
    assert ([row["id"] for row in app.json("thread --id t")], app.json("thread --id t --root .agent-mail")) == (
        [id],
        [],
    )
    assert app.json(f"trace {id}")["status"] == "found"
    assert app.json("doctor --ops")["ops"]["agents"][-1]["session"] == "dev"


@difference("Mailboxes that thread scans")
def _(app):
    app.put("a", me="user")
    assert len(app.json("thread --id t")) == 1


@difference("Answer dated before its question")
def _(app):
    app.put("q")
    app.put("a", refs=["q"], created="2025-01-01T10:00:00Z")
    assert [found["id"] for found in app.json("thread --id t")] == ["q", "a"]


@difference("Byte-order mark in .amqrc")
def _(app):
    app.amqrc(b'\xef\xbb\xbf{"root": "q"}')
    assert app.json("env")["root"] == str(app.path / "q")


@difference("~/ in a path")
def _(app, home):
    app.amqrc(root="~/mail")
    assert app.json("env")["root"] == app.json("env --root ~/mail")["root"] == str(home / "mail")


@difference(".amqrc without root")
def _(app):
    app.root.rename(app.path / "q")
    app.amqrc(rot="q")
    assert '.amqrc has no "root"' in app.run("env", status=1).err


@difference("No ~/.amqrc")
def _(app, home):
    (home / "config/amq").mkdir(parents=True)
    (app.path / ".amqrc").rename(home / "config/amq/config.json")
    assert app.json("env", env={"XDG_CONFIG_HOME": str(home / "config")})["root_source"] == "global_amqrc"


@difference("Linked Git worktree")
def _(app):
    need("git")
    app.sh("git init -q && git -c user.name=t -c user.email=t@example.org commit -q --allow-empty -m t")
    app.sh("git worktree add -q ../linked")
    assert app.json("env", cwd="../linked")["root"] == str(app.root)
    app.run("init --agents zed --root", str(own := app.path.with_name("linked") / ".agent-mail"))
    assert app.json("env", cwd="../linked")["root"] == str(own)


@difference("Relative --root in a nested worktree")
def _(app):
    app.sh("mkdir .git inner; touch inner/.git")
    assert app.json("env --root .agent-mail", cwd="inner")["root"] == str(app.path / "inner/.agent-mail")


@difference("init in a checkout without a queue")
def _(app):
    app.sh("mkdir -p other/.git other/src; cd other/src; amq init --agents ann")
    assert (app.path / "other/.agent-mail/agents/ann").is_dir()
    assert ".agent-mail/" in (app.path / "other/.gitignore").read_text()


@difference("Refused init")
def _(app):
    before = app.snapshot()
    app.run("init --agents zed", status=1)
    assert app.snapshot() == before


@difference("Session named agents, extensions, meta or threads")
def _(app):
    for name in ("agents", "extensions", "meta", "threads"):
        app.run("session create", name, status=2)
    app.run("coop exec --session agents true", status=2)


@difference("coop init --force")
def _(app):
    app.amqrc(root=".agent-mail", project="p", peers={"q": "../q"})
    app.run("coop init --force --root mail")
    assert json.loads((app.path / ".amqrc").read_text()) == {"root": "mail", "project": "p", "peers": {"q": "../q"}}


@difference("amx")
def _(app):
    assert "bypass" not in app.run("shell-setup").out
    assert "bypass" in app.run("shell-setup --codex-bypass-sandbox").out


@difference("Queue readable by others")
def _(app):
    app.sh(f"chmod -R go+rX .agent-mail; amq {SEND}")
    assert "chmod" in app.run("doctor").out


@difference("presence set under a wrong root")
def _(app):
    app.run("presence set --me bob --status busy --root typo", status=3)
    assert not (app.path / "typo").exists()


@difference("presence set and a waker's keys")
def _(app):
    (path := app.box("bob", "presence.json")).write_text('{"notifier_mode": "raw"}')
    app.run("presence set --me bob --status busy")
    assert json.loads(path.read_text())["notifier_mode"] == "raw"


@difference("One broken presence.json")
def _(app):
    app.send()
    app.box("bob", "presence.json").touch()
    result = app.run("presence list")
    assert "ann" in result.out and "bob/presence.json" in result.err


@difference("who without sessions")
def _(app):
    app.run("init --root neighbour --agents zed")
    assert app.json("who") == []
    assert "ann" in app.run("who").out


@difference("cleanup and extension directories")
def _(app):
    layer.write_file(path := f"{layer.Queue(app.root).extension_dir('crew', 'bob')}/.a.tmp-1", b"")
    os.utime(path, (0, 0))
    assert app.json("cleanup --tmp-older-than 1h --yes")["removed"] == 0


@difference("owns in a manifest")
def _(app):
    layer.Queue(app.root).write_manifest("crew", "1", [])
    (app.root / "extensions/crew/stray").touch()
    assert app.json("doctor")["extension_manifests"][0]["unowned"] == ["extensions/crew/stray"]


@difference("doctor findings")
def _(app):
    app.box("bob", "receipts").rmdir()
    findings = [check for check in app.json("doctor")["checks"] if check["status"] != "ok"]
    assert findings and all(check["fix"] for check in findings)


@difference("doctor --ops hints")
def _(app):
    (app.path / "WORKFLOW.md").write_text("# BEGIN AMQ MANAGED\n# END AMQ MANAGED\n")
    result = app.run("doctor --ops --json", env={"PYTHONPROFILEIMPORTTIME": "1", "RECORD_BRANCHES_IN": ""})
    assert result.json["ops"]["hints"] == []
    assert "amq.admin.queue_health" in result.err and "socket" not in result.err


@difference("doctor --json-schema 2")
def _(app):
    app.box("bob", ".wake.lock").write_text("{}")
    assert app.json("doctor --ops --json-schema 2") == app.json("doctor --ops --json-schema 1")


@difference("Mail from before coop exec")
def _(app):
    app.send()
    injector = "--wake-inject-via touch --wake-inject-arg told"
    app.start(f"coop exec --root {app.root} --me bob {injector} sleep 60", start_new_session=True)
    eventually((app.path / "told").exists)


@difference("wake repair, wake restart")
def _(app):
    for action in ("repair", "restart"):
        assert "wake retire" in app.run(f"wake {action} --me bob", status=2).err


@difference("wake check --json-schema 2")
def _(app):
    assert app.json("wake check --me bob --json-schema 2") == app.json("wake check --me bob --json-schema 1")


@difference("Missing dead letter, source session or root of send")
def _(app):
    app.sessions("qa")
    for line in ("dlq read --me bob --id x", f"{SEND} --from-session dev --session qa", f"{SEND} --root typo"):
        app.run(line, status=3)


@difference("Bad --context; bad handle in init or env")
def _(app):
    for line in (f"{SEND} --context []", "init --force --agents Ann", "env --me Ann"):
        app.run(line, status=2)


@difference("Short id")
def _(app):
    assert app.run("read --me bob --id", app.send()[-8:]).out == "hello\n"


@difference("Empty list in JSON")
def _(app):
    assert app.json("dlq list --me bob") == app.json("dlq retry --me bob --all")["retried"] == []
    assert app.json("doctor")["mailboxes"][0]["issues"] == []


@difference("Durations")
def _(app):
    app.run("cleanup --tmp-older-than 1w2d")


@difference("trace --json ID")
def _(app):
    app.put("a")
    assert app.run("trace --json a").json == app.json("trace a")


@difference("--no-update-check as a flag's value")
def _(app):
    assert app.json(f"{SEND} --no-update-check --subject --no-update-check")["subject"] == "--no-update-check"


@difference("Prompts and usage text")
def _(app):
    os.utime(app.put("a", box="inbox/tmp"), (0, 0))
    result = app.run("cleanup --tmp-older-than 1h --json")
    assert "[y/N]" in result.err and result.json["removed"] == 0
    assert app.run("send --nonsense", status=2).out == ""


@difference("At a terminal")
def _(app):
    app.put("a", b"junk")
    app.run("drain --me bob")
    app.send()
    for line, column in {
        "list --me bob": "From",
        "who": "Agent",
        "dlq list --me bob": "Why",
        "doctor": "Check",
    }.items():
        assert column in app.on_terminal(line)


@difference("Sender of mail from another project")
def _(app, infra):
    infra.send(to="ann@app", me="dave", thread="t")
    for line in ("list --me ann", "thread --id t"):
        assert "  dave@infra  " in app.run(line).out
        assert app.json(line)[0]["from_project"] == "infra"


@difference("Completion")
def _(app, infra):
    for words, offer in {"--t": "--to", "--to b": "bob", "--session q": "qa", "--project i": "infra"}.items():
        typed = {"COMP_WORDS": f"amq send {words}", "COMP_CWORD": str(1 + len(words.split()))}
        assert offer in app.run("", env=typed | {"_AMQ_COMPLETE": "complete_bash"}).out.split()
