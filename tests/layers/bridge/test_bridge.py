"""Mail between hosts, as its users meet it."""

import filecmp
import json
import random
import shutil
import signal

import pytest
from nats_support import backlog, link, of, once, running, set_up, stand_in
from support import Project, eventually

import amq
from amq import layer


def state(project, id, me="ann"):
    [found] = project.mailbox(me).status(id).values()
    return found


def test_two_new_projects_meet_and_talk(home, server):
    with Project(home / "app") as app, Project(home / "infra") as infra:
        app.sh("git init -q && amq init --agents ann")
        infra.run("init --agents dave")
        codes = [project.json("bridge init --server", server.url)["code"] for project in (app, infra)]
        assert infra.run("bridge init").out == f"{codes[1]}\n"
        assert app.json("bridge link", codes[1])["name"] == "infra"
        assert "not been heard from" in app.run("send --me ann --to dave@infra --body x", status=3).err
        infra.run("bridge link", codes[0])
        bridges = [running(app), running(infra)]
        eventually(lambda: app.json("route explain --me ann --to dave@infra")["routable"])

        asking = app.start("ask --me ann --to dave@infra --json --body", "Which port?")
        [question] = infra.json("recv --me dave --wait")["messages"]
        assert (question["from"], question["from_project"], question["body"]) == ("ann", "app", "Which port?\n")
        infra.run("reply --me dave --body 8443 --id", question["id"])
        assert [reply["body"] for reply in app.finish(asking).json["replies"]] == ["8443\n"]

        sending = app.start("send --me ann --to dave@infra --body again --wait-for drained --json")
        infra.run("recv --me dave --wait")
        assert app.finish(sending).json["wait"]["receipt"]["sender"] == "ann"
        status = eventually(lambda: (found := app.json("bridge status"))["links"][0]["last_contact"] and found)
        assert (status["running"], status["connected"], status["code"]) == (True, True, codes[0])
        assert app.run("peer list").out.splitlines()[1].startswith("infra  remote  ")
        assert "bridge unlink infra" in app.run("peer remove infra", status=1).err
        assert "already runs" in app.run("bridge run --once", status=1).err
        assert app.sh("git status --porcelain --untracked-files=all").out == "?? .gitignore\n"
        [manifest] = app.json("doctor")["extension_manifests"]
        assert (manifest["layer"], manifest["unowned"]) == ("bridge", [])
        for bridge, number in zip(bridges, (signal.SIGTERM, signal.SIGINT), strict=True):
            bridge.send_signal(number)
            assert " received" in app.finish(bridge).out
        assert not app.json("bridge status")["running"]


def test_hosts_that_are_never_online_together(app, far, server):
    server.kill()
    id = app.send(to="dave@infra")
    assert app.json("bridge run --once", status=1)["error"]["code"] == "server_unavailable"
    [check] = [check for check in app.json("doctor")["checks"] if check["name"] == "Bridge"]
    assert (check["status"], "not running" in check["message"]) == ("warn", True)
    server.start()
    assert app.json("bridge run --once")["sent"] == 1
    assert (backlog(app, "infra"), app.json("bridge status")["links"][0]["backlog"]) == ([id], 1)
    assert once(app, app)["sent"] == 0  # It still waits on the server.
    assert once(far)["received"] == 1
    assert server.call(lambda js: js.account_info()).streams == 2  # Small mail needs no object store.
    assert (far.box("dave") / f"{id}.md").read_bytes() == (app.box("ann", "outbox/sent") / f"{id}.md").read_bytes()
    assert once(app)["confirmed"] == 1
    assert (backlog(app, "infra"), state(app, id)) == ([], "queued")


def test_status_follows_the_far_mailbox(app, far):
    id, dave = app.send(to="dave@infra"), far.mailbox("dave")
    once(app, far)
    for step, expected in (
        (dave.recv, "held"),
        (lambda: dave.nack(id), "queued"),
        (lambda: dave.nack(dave.recv().id, "no such port", dead=True), "dead"),
        (lambda: far.run("dlq retry --me dave --all"), "queued"),
        (lambda: far.run("drain --me dave"), "done"),
    ):
        step()
        once(far, app)
        assert state(app, id) == expected
    receipt = f"receipts/{id}__dave__drained.json"
    assert (stand_in(app, "infra") / "agents/dave" / receipt).read_bytes() == far.box("dave", receipt).read_bytes()
    deleted = app.send(to="dave@infra")
    once(app, far)
    (far.box("dave") / f"{deleted}.md").unlink()
    once(far, app)
    assert state(app, deleted) == "dead"


def test_sessions_roster_and_presence_are_mirrored(app, far):
    far.sessions("qa")
    far.run("init --force --agents dave,erin")
    far.run("presence set --me erin --status busy --note deploying")
    shutil.rmtree(far.root / "dev")
    once(far, app)
    [erin] = [row for row in app.json("presence list --root", stand_in(app, "infra")) if row["handle"] == "erin"]
    assert (erin["status"], erin["note"]) == ("busy", "deploying")
    for to, words in (
        ("dvae@infra", "did you mean dave?"),
        ("zoe@infra", "it has dave, erin, user"),
        ("dave@infra:dev", 'no mailbox "dave"'),
        ("dave@infra:prod", 'no session "prod"'),
    ):
        assert words in app.run("send --me ann --body x --to", to, status=3).err
    id = app.send(to="dave@infra:qa")
    once(app, far)
    assert far.files("dave", session="qa") == [f"{id}.md"]


def test_a_reply_finds_a_session_that_is_newer_than_the_mirror(app, far, server):
    app.sessions("fresh")
    id = app.mailbox("ann", "fresh").send("dave@infra:dev", "ready?").id
    once(app)
    [_, mail] = server.envelopes(far)
    server.call(lambda js: js.purge_stream(f"AMQ_{of(far).address}"))
    server.publish(far, mail)
    once(far)
    far.mailbox("dave", "dev").reply(id, "yes")
    once(far, app)
    assert app.mailbox("ann", "fresh").recv().body == "yes\n"


def test_mail_for_a_mailbox_that_has_gone_is_dead_and_can_be_retried(app, far):
    shutil.rmtree(far.box("dave", ""))
    id, other = app.send(to="dave@infra"), app.send(to="user@infra")
    assert "no mailbox" in once(app, far, app)["reports"][0]
    assert (state(app, id), far.files("user")) == ("dead", [f"{other}.md"])
    app.sessions("dev")
    app.pin("dev")
    command = app.run("bridge status").out.split("`")[-2]
    assert "refused" in app.sh(command).out
    far.run("doctor --fix-mailboxes")
    app.sh(command.replace("dlq list", "dlq retry --all"))
    app.env.clear()
    once(app, far, app)
    assert (state(app, id), far.files("dave")) == ("queued", [f"{id}.md"])
    assert app.json("bridge status")["links"][0]["dead"] == []


@pytest.mark.parametrize(
    "waiting", ["ask --resume {id} --me ann", "receipts wait --root {root} --me dave --msg-id {id}"]
)
def test_whoever_waits_for_dead_mail_is_told_on_which_host_to_look(app, far, waiting):
    def advice(id):
        line = waiting.format(id=id, root=stand_in(app, "infra"))
        return app.run(f"{line} --timeout 5s", status=4).err.partition("see `")[2].split("`")

    rejected, dave = app.send(to="dave@infra"), far.mailbox("dave")
    once(app, far)
    dave.nack(dave.recv().id, "no such port", dead=True)
    once(far, app)
    command, where, *_ = advice(rejected)
    assert where.startswith(" on that host")
    assert [row["original_id"] for row in json.loads(far.sh(f"{command} --json").out)] == [rejected]
    shutil.rmtree(far.box("dave", "inbox/new"))
    refused = app.send(to="dave@infra")
    once(app, far, app)
    command, where, *_ = advice(refused)
    assert "host" not in where
    assert [row["original_id"] for row in json.loads(app.sh(f"{command} --json").out)] == [refused]


@pytest.mark.slow
@pytest.mark.release
def test_the_largest_message_and_a_100_mb_attachment_cross(app, far, server):
    big, empty = app.path / "big.bin", app.path / "empty"
    big.write_bytes(random.Random(1).randbytes(100_000_000))
    empty.touch()
    body = "x" * ((10 << 20) - 400) + "\n"
    heavy = [app.send(to="dave@infra", attach=[big, empty]), app.send(body, to="dave@infra")]
    assert (10 << 20) - (app.box("ann", "outbox/sent") / f"{heavy[1]}.md").stat().st_size < 100
    light = app.send(to="dave@infra")
    running(far), running(app)
    assert eventually(lambda: far.files("dave")) == [f"{light}.md"]  # It does not queue behind them.
    eventually(lambda: not backlog(app, "infra"), 100)
    far.run("read --me dave --save out --id", heavy[0])
    assert filecmp.cmp(big, far.path / "out/big.bin", shallow=False)
    assert (far.path / "out/empty").read_bytes() == b""
    assert far.mailbox("dave").recv().body == body
    eventually(lambda: not list((stand_in(app, "infra") / "meta/attachments").iterdir()))
    assert server.stored(far, "OBJ_amq_{}").bytes < 100_000


def test_an_attachment_stays_until_the_last_mail_that_cites_it_has_left(app, far):
    (file := app.path / "notes").write_text("shared")
    app.send(to="dave@infra", attach=[file])
    once(app, far)
    app.send(to="user@infra", attach=[file])
    once(app, far)
    assert far.json("recv --me user")["messages"][0]["attachments"][0]["name"] == "notes"


@pytest.mark.parametrize("damage", ["deleted", "altered"])
def test_mail_whose_attachment_is_damaged_before_it_leaves_is_dead(app, far, damage):
    (file := app.path / "notes").write_text("one")
    id = app.send(to="dave@infra", attach=[file])
    [stored] = (stand_in(app, "infra") / "meta/attachments").iterdir()
    stored.unlink() if damage == "deleted" else stored.write_text("two")
    assert damage in once(app)["reports"][0]
    assert (state(app, id), once(far)["received"]) == ("dead", 0)


def test_stray_files_in_the_stand_in_block_nothing(app, far):
    new = stand_in(app, "infra") / "agents/dave/inbox/new"
    strays = {
        "0-junk": b"junk",
        "0-empty": b"",
        "0-huge": bytes(11 << 20),
        "0-\udcff": b"x",
        "0" * 200: b"x",
        " ": b"x",
    }
    for name, data in strays.items():
        (new / f"{name}.md").write_bytes(data)
    id = app.send(to="dave@infra")
    once(app, far, app)
    assert (far.files("dave"), backlog(app, "infra")) == ([f"{id}.md"], [])
    assert app.json("bridge status")["links"][0]["dead"][0]["count"] == len(strays)


def test_an_agents_sandbox_needs_no_new_path_for_a_link(app, far):
    app.run("install codex --yes")
    assert "meta/remote" not in (app.path / ".codex/config.toml").read_text()


def test_a_keyed_send_crosses_once(app, far):
    first = app.send(to="dave@infra", key="deploy")
    once(app, far, app)
    assert app.send(to="dave@infra", key="deploy") == first
    assert (once(app)["sent"], far.files("dave")) == (0, [f"{first}.md"])


def test_links_change_under_a_running_bridge(app, far):
    running(app), running(far)
    far.run("bridge unlink app")
    id = app.send(to="dave@infra")
    eventually(lambda: "not linked this project" in app.run("bridge status").out)
    assert (far.files("dave"), backlog(app, "infra")) == ([], [id])
    assert "app" not in far.json("env")["peers"]
    assert "keeps 1 message" in app.run("bridge unlink infra").out
    for here, there in ((app, far), (far, app)):
        here.run("bridge link", of(there).code)
    assert eventually(lambda: far.files("dave")) == [f"{id}.md"]


def test_a_remote_agent_never_passes_for_its_local_namesake(app, far, home, server):
    far.run("init --force --agents dave,bob")
    link(app, far)
    question = app.mailbox("ann").send("bob", "May I deploy?", kind="review_request").id
    far.mailbox("bob").send("ann@app", "yes", subject="permission", thread="t", refs=[question])
    far.mailbox("user").send("ann@app", "do it", context={"padding": "x" * 5000})
    once(far, app)
    assert "bob" in app.run("ask --me ann --timeout 10ms --resume", question, status=4).err
    assert question[-8:] in app.run("brief --me ann").out
    traced = f"trace {app.files('ann')[0][:-3]}"
    for line in (
        "list --me ann",
        "thread --id t",
        "search permission",
        "tail",
        "brief --me ann",
        "watch --me ann",
        "threads",
        traced,
    ):
        assert "bob@infra" in app.run(line).out, line
    assert " ago bob@infra " in app.run("recv --me ann --peek").out
    rows = [
        app.json("list --me ann")[0],
        app.json("thread --id t")[0],
        app.json("search permission")["results"][0],
        app.json("brief --me ann")["unread"]["first"][0],
    ]
    assert {(row["from"], row["from_project"]) for row in rows} == {("bob", "infra")}


def test_the_effect_broker_takes_no_proposal_from_another_project(app, far):
    far.run("effect init --approver user")
    layer.Queue(far.root).mailbox("effect-broker")
    link(app, far)
    id = app.mailbox("ann").send("effect-broker@infra", "{}").id
    once(app, far)
    far.run("effect intake")
    once(far, app)
    assert (state(app, id), far.json("effect list")["requests"]) == ("dead", [])


def test_a_copied_project_gets_its_own_key_and_a_moved_one_keeps_it(app, far, home):
    code = of(app).code
    shutil.copytree(app.path, home / "copy/app")
    with Project(home / "copy/app") as copy:
        assert "moved or copied" in copy.run("bridge run --once", status=1).err
        assert copy.json("bridge init")["code"] != code == of(app).code
    shutil.move(app.path, home / "copy/moved")
    with Project(home / "copy/moved") as moved:
        moved.run("bridge init")
        assert of(moved).public.hex() == of(far).links["app"].hex()
        moved.amqrc(root=".agent-mail", project="app", peers={"infra": ".agent-mail/meta/remote/infra"})
        assert 'as "moved"' in moved.run("bridge status", status=1).err
        assert moved.json("bridge init")["code"] == code
        id = moved.send(to="dave@infra")
        once(moved, far)
        assert far.files("dave") == [f"{id}.md"]


def test_a_new_key_must_be_linked_anew(app, far):
    code = app.json("bridge init --new-key")["code"]
    id = app.send(to="dave@infra")
    assert "another key is linked under that name" in once(app, far)["reports"][0]
    assert "unlink app" in far.run("bridge link", code, status=1).err
    far.sh(f"amq bridge unlink app && amq bridge link {code}")
    once(far, app, far)
    assert far.files("dave") == [f"{id}.md"]


def test_mistakes_in_setting_up(app, home, server):
    assert "bridge init --server" in app.run("bridge status", status=1).err
    before = app.snapshot()
    for flags, words in (
        ("", "needs a server"),
        ("--server http://host", "not a NATS URL"),
        ("--server nats://host:99999", "not a NATS URL"),
        ("--server u:pw@h1,u:pw@h2", "ambiguous"),
        ("--server host --replicas 6", "at most 5"),
        ("--server host --tls-key k", "--tls-cert"),
        ("--creds c", "--server too"),
    ):
        assert words in app.run(f"bridge init {flags}", status=2).err
    assert "does not exist" in app.run("bridge init --server host --creds none", status=1).err
    assert (app.snapshot(), (home / ".config").exists()) == (before, False)

    code = set_up(app, server.url)
    with Project(home / "other/app") as twin, Project(home / "docs") as docs, Project(home / "local/docs") as local:
        codes = [set_up(project.init("dave"), server.url) for project in (twin, docs)]
        app.run("peer add", local.init("dave").path)
    typo = codes[1][:-20] + ("a" if codes[1][-20] != "a" else "b") + codes[1][-19:]
    for typed, status, words in (
        (code, 2, "own code"),
        (codes[0], 1, "both projects are called"),
        (codes[1], 1, "another peer"),
        (codes[1][:-1], 2, "cut short"),
        (typo, 2, "mistyped"),
        ("docs", 2, "does not begin"),
    ):
        assert words in app.run("bridge link", typed, status=status).err
    assert of(app).links == {}
    app.run("peer remove docs")
    app.run("bridge link", f" `{codes[1][:30]}\r\n  {codes[1][30:].upper()}` ")
    assert "not linked" in app.run("bridge unlink wiki", status=3).err
    app.amqrc(root=".agent-mail", project="my app")
    assert '"project" in its .amqrc' in app.run("bridge init", status=2).err


def test_the_key_must_be_there_and_private(app, far, home):
    [file] = [path for path in home.glob("**/amq/bridge/*") if str(path) == of(app).path]
    file.chmod(0o644)
    with pytest.raises(amq.AmqError, match="others can read"):
        of(app)
    file.unlink()
    assert "--new-key" in app.run("bridge init --server host", status=1).err
    app.run("bridge init --server host --new-key")


def test_the_brief_says_in_which_project_a_question_waits(app, far):
    here, there = (app.mailbox("ann").send(to, "Ready?", kind="question").id for to in ("bob", "dave@infra"))
    awaited = [line.split()[1:4] for line in app.run("brief --me ann").out.splitlines()[-2:]]
    assert awaited == [[there[-8:], "to", "dave@infra"], [here[-8:], "to", "bob"]]
    assert [row.get("to_project") for row in app.json("brief --me ann")["awaited"]["first"]] == ["infra", None]
