"""The published JSON Schemas accept what amq writes, and refuse what breaks a contract."""

import json

import pytest
from jsonschema import Draft202012Validator
from support import REPO, letter

from amq import layer
from amq.base import message

SCHEMAS = {path.name.split(".")[0]: json.loads(path.read_text()) for path in (REPO / "docs/schemas").glob("*.json")}
ABSENT = object()


def valid(name, document):
    return Draft202012Validator(SCHEMAS[name]).is_valid(document)


def check(name, document):
    """Real output is valid, and each of its keys is described."""
    Draft202012Validator(SCHEMAS[name]).validate(document)
    assert document.keys() <= SCHEMAS[name]["properties"].keys()
    assert valid(name, document | {"added_later": [1]})
    return document


def changed(document, key, value):
    return {k: v for k, v in (document | {key: value}).items() if v is not ABSENT}


def refuses(name, document, *changes):
    check(name, document)
    for key, value in (*changes, *((key, ABSENT) for key in SCHEMAS[name]["required"])):
        assert not valid(name, changed(document, key, value)), (key, value)


def header(sent, handle):
    with open(f"{sent['root']}/agents/{handle}/inbox/new/{sent['id']}.md") as file:
        return json.loads(file.read().removeprefix("---json\n").partition("\n---\n")[0])


@pytest.mark.parametrize("name", ["env", "route-explain", "manifest", "message-header"])
def test_each_is_a_schema(name):
    Draft202012Validator.check_schema(SCHEMAS[name])


def test_env_at_a_base_and_in_a_session(app, infra):
    assert check("env", app.json("env"))["peers"]
    assert check("env", app.json("env --session dev --me ann --shell fish --wake"))["in_session"]
    assert "root_id" not in check("env", app.json("env --session missing"))
    app.pin("qa")
    assert check("env", app.json("env"))["session_name"] == "qa"


def test_env_from_every_source_of_a_root(app, home):
    answers = [app.json("env"), app.json("env --root /nowhere"), app.json("env", env={"AM_ROOT": str(app.root)})]
    (app.path / ".amqrc").rename(home / ".amqrc")
    answers += [app.json("env"), app.json("env", env={"AMQ_GLOBAL_ROOT": str(app.root)})]
    (home / ".amqrc").unlink()
    answers.append(app.json("env"))
    sources = {check("env", answer)["root_source"] for answer in answers}
    assert sources == set(SCHEMAS["env"]["properties"]["root_source"]["enum"])


def test_bad_env(app):
    refuses(
        "env",
        app.json("env"),
        ("schema_version", 2),
        ("amq_version", "1.0"),
        ("root", ".agent-mail"),
        ("base_root", ""),
        ("in_session", True),
        ("session_name", "dev"),
        ("me", "Ann"),
        ("peers", None),
        ("peers", {"infra": "../infra"}),
        ("root_source", "guess"),
        ("root_id", "12:34"),
        ("root_id", ABSENT),
    )


@pytest.mark.parametrize("session", ["", "dev"])
def test_routes(app, infra, session):
    app.pin(session)
    app.env["AM_ME"] = "ann"
    for flags, routable in {
        "--to bob": True,
        "--to bob --me cy": True,
        "--to dave@infra": True,
        "--to dave --project infra --session qa": True,
        "--to bob --session qa": bool(session),
        "--to ann": False,
        "--to bob,cy": False,
        "--to dave --project nowhere": False,
        "--to bob --session Bad": False,
        "--to bob --from-cwd missing": False,
        "": False,
    }.items():
        assert check("route-explain", app.json(f"route explain {flags}"))["routable"] == routable, flags


def test_bad_routes(app):
    refuses(
        "route-explain",
        app.json("route explain --me ann --to bob"),
        ("schema_version", "1"),
        ("routable", False),
        ("argv", []),
        ("argv", "amq send --to bob"),
        ("argv", ["amq", "reply", "--to", "bob"]),
        ("delivery_root", ""),
        ("target_project", None),
        ("error", "no"),
    )
    refuses(
        "route-explain",
        app.json("route explain --me ann --to ann"),
        ("routable", True),
        ("argv", ["amq", "send", "--to", "ann"]),
        ("delivery_root", str(app.root)),
        ("error", ""),
        ("error", ABSENT),
    )


def test_the_manifest_schema_agrees_with_doctor(app):
    layer.Queue(app.root).write_manifest("org.example.crew", "0.1", ["extensions/org.example.crew/*.json"])
    path = app.root / "extensions/org.example.crew/manifest.json"
    written = json.loads(path.read_text())
    refuses("manifest", written, *(("layer", name) for name in ("", ".", "a..b", "Crew", "a/b")))
    for key, value, good in (
        ("version", ABSENT, True),
        ("owns", ABSENT, True),
        ("homepage", "none", True),
        ("schema_version", 2, False),
        ("schema_version", ABSENT, False),
        ("layer", ABSENT, False),
        ("version", 1, False),
        ("owns", "*", False),
        ("owns", [1], False),
    ):
        path.write_text(json.dumps(manifest := changed(written, key, value)))
        assert valid("manifest", manifest) == ("extension_manifests" in app.json("doctor")) == good, (key, value)


def _headers_about_requests(app):
    ann, bob = app.mailbox("ann", "dev"), app.mailbox("bob", "dev")
    first = ann.send("bob", "x", kind="todo", refs="x", expires=600).id
    ann.reply(bob.reply(bob.recv().id, "x", outcome="progress").id, "x")
    bob.forward(ann.send("bob", "x", replaces=first).id, "cy")
    (far := layer.Queue(app.root).stand_in("far")).attach()
    far.add("", "eve")
    app.put("todo", letter("todo", kind="todo", reply_to="eve", reply_project="far", to=["cy"]), me="cy")
    app.env.clear()
    app.run("recv --me cy --lease 1m"), app.run("ack todo --me cy")
    app.run("send --me ann --to bob@dev,cy@qa --thread t --body x")
    app.run(f"forward {app.send(to='user')} --me user --to cy@/ --body x")
    app.run("handover cy@/ --to bob@/ --force --me ann")
    app.run("worker --me bob --root .agent-mail --once cat")
    return [layer.header_of(path.read_bytes()) for path in app.root.rglob("*.md")]


def test_local_and_routed_headers(app, infra):
    everything = "--subject s --kind question --labels a,b --refs x --thread t --context"
    headers = [
        header(app.json("send --me ann --to bob --body x"), "bob"),
        header(app.json(f"send --me ann --to bob,cy --body x {everything}", '{"n": 1}'), "cy"),
        header(app.json("send --me ann --from-session dev --session qa --to bob --body x"), "bob"),
        header(app.json("send --me ann --to dave@infra --body x"), "dave"),
    ]
    asked = app.json("ask --me ann --to bob --attach .amqrc --body x --timeout 1ms", status=4)
    headers.append(header(asked | {"root": app.root}, "bob"))
    app.sh("git init -q")
    headers.append(header(app.run("send --me ann --to bob --diff --json").json, "bob"))
    app.sh("git -c user.name=a -c user.email=a@b commit -q --allow-empty -m start; git worktree add -q ../side")
    headers.append(header(app.run("reply --me bob --approve --json", headers[-1]["id"], cwd="../side").json, "ann"))
    app.pin("dev")
    headers.append(header(sent := app.json("send --me ann --to dave@infra:qa --body x"), "dave"))
    infra.pin("qa")
    headers.append(header(infra.json("reply --me dave --body y --id", sent["id"]), "ann"))
    headers += _headers_about_requests(app)
    keys = {key for found in headers for key in check("message-header", found)}
    assert keys == SCHEMAS["message-header"]["properties"].keys()


def test_a_header_that_the_reader_refuses_fails_the_schema(app):
    good = header(app.json("send --me ann --to bob --body x"), "bob")
    bad = [
        *(("id", id) for id in ("", " ", ".x", "a/b", "a\\b", "a\0b", "x.md")),
        ("from", "Ann"),
        ("from", "-ann"),
        ("to", []),
        ("to", "bob"),
        ("to", ["bob@infra"]),
        ("thread", ""),
        ("thread", "t "),
        ("created", "2026-01-01 10:00:00"),
        ("priority", "high"),
        ("kind", "gossip"),
        ("labels", [1]),
        ("context", []),
    ]
    refuses("message-header", good, *bad, ("schema", 2), ("reply_to", "ann@"), ("reply_project", "app"))
    for key, value in bad:
        with pytest.raises(message.Corrupt):
            message.parse(f"---json\n{json.dumps(good | {key: value})}\n---\n".encode(), "x.md")


def test_bad_attachment_entries(app):
    good = header(app.json("send --me ann --to bob --body x --attach .amqrc"), "bob")
    [entry] = good["attachments"]
    bad = [("sha256", "../x"), ("size", -1), ("size", "1"), ("name", 1), *((key, ABSENT) for key in entry)]
    refuses("message-header", good, *(("attachments", [changed(entry, key, value)]) for key, value in bad))


def test_the_header_schema_has_the_readers_choices():
    properties = SCHEMAS["message-header"]["properties"]
    assert (properties["kind"]["enum"], properties["priority"]["enum"]) == ([*message.KINDS], [*message.PRIORITIES])
