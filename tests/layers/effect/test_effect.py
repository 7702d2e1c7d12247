"""Approved file changes, with real processes."""

import errno
import json
import os
import shutil
import signal
import sqlite3
import stat
import sys
import time
from contextlib import closing

import pytest
from disk import Disk
from support import eventually, files_with, with_file_calls
from test_mcp import anyio_backend, call, connect, refusal  # noqa: F401

import amq
from amq import cli, layer
from amq.layers.effect import contract
from amq.layers.effect.broker import Broker

OLD, NEW = b"replicas: 1\n", b"\xef\xbb\xbfreplicas: MARKER\r\n"
PRE = contract.digest_of(OLD)
PROPOSE = f"effect propose deploy - --pre {PRE} --me ann --request-id"
APPROVE, APPLY = "effect approve r --me cy", "effect apply r"


@pytest.fixture
def app(app):
    app.target = app.path / "conf/deploy.yml"
    app.target.parent.mkdir()
    app.target.write_bytes(OLD)
    app.target.chmod(0o640)
    app.run("effect init --approver cy,bob")
    app.run("effect target add deploy conf/deploy.yml --me cy")
    app.propose = lambda id="r", flags="", data=NEW, **options: app.json(
        f"{PROPOSE} {id} {flags}", input=data, **options
    )
    app.refused = lambda line, status=1, **options: app.json(line, status=status, **options)["error"]["code"]
    app.marked = lambda: files_with("MARKER", app.root)
    app.answers = lambda: [(a["state"], a["reason_code"]) for a in app.json("effect intake")["requests"]]
    app.store = app.root / "extensions/effect/state.sqlite"
    return app


def capabilities(app):
    with closing(sqlite3.connect(app.store)) as db:
        return [state for (state,) in db.execute("SELECT state FROM capabilities")]


def test_one_change_from_proposal_to_audit_chain(app):
    app.run("audit init")
    assert app.json("effect target list")["targets"][0]["current_digest"] == PRE
    sent = app.propose()
    [payload] = app.marked()
    assert (payload.parent.name, stat.S_IMODE(payload.stat().st_mode)) == ("payloads", 0o600)
    assert "amq effect review --me cy" in app.run("recv --me cy").out
    assert app.json("effect show r --diff")["diff"][1:] == ["-replicas: 1", "+<U+FEFF>replicas: MARKER<U+000D>"]
    assert app.json(f"{APPROVE} --decision d1")["state"] == "approved"
    done = app.json(APPLY)
    assert (done["state"], done["decision_id"], done["result"]["outcome"]) == (
        "completed",
        "d1",
        "replacement_verified",
    )
    assert (app.target.read_bytes(), stat.S_IMODE(app.target.stat().st_mode)) == (NEW, 0o640)
    assert app.json(APPLY) == done | {"replayed": True}
    replies = list(app.mailbox("ann").messages(0))
    assert [json.loads(m.body)["state"] for m in replies] == ["pending", "approved", "completed"]
    assert all(sent["msg_id"] in m.header["refs"] for m in replies)
    assert (len(app.files("bob")), app.files("cy")) == (1, []), "each approver is told once"
    app.run("audit seal")
    assert app.json("audit seal")["sealed"] == 0
    app.run("audit export --out chain")
    assert (app.path / "chain").read_text().count('"local.amq.effect.result"') == 1
    app.run("audit verify")
    assert (app.marked(), list(app.target.parent.iterdir())) == ([], [app.target])
    app.run("doctor")


def test_denied_and_unstaged_bytes_are_nowhere(app):
    app.propose("no")
    assert app.json("effect deny no --me cy") == app.json("effect deny no --me bob")
    assert app.refused("effect approve no --me cy") == "reservation_denied"
    app.propose("no")
    assert app.answers() == [("denied", "ok")]
    app.propose("r", "--no-stage")
    app.run(APPROVE)
    assert (app.marked(), app.refused(APPLY)) == ([], "payload_missing")
    assert app.refused(f"{APPLY} -", 2, input=b"other") == "post_digest_mismatch"
    (app.path / "new").write_bytes(NEW)
    app.run(f"{APPLY} --file new")
    assert (app.marked(), app.target.read_bytes()) == ([], NEW)


def test_a_request_id_stands_for_one_proposal(app):
    app.propose(), app.propose(), app.propose(data=b"other")
    assert app.answers() == [("pending", "ok")] * 2 + [("rejected", "request_id_reuse_mismatch")]
    assert len(app.marked()) == len(app.json("effect list --state pending")["requests"]) == 1
    assert "Another proposal with this request id was rejected" in app.run("effect show r").out
    assert app.json("effect disconnect ann")["disconnected"]
    assert app.json("effect list --state pending")["requests"] == []
    assert app.propose("r", "--wait 20s", status=1)["reason_code"] == "request_id_reuse_mismatch"
    assert app.refused(APPROVE) == "connection_closed"
    assert (app.json("effect gc")["expired"], app.marked()) == (["r"], [])


def test_bytes_can_be_staged_later_but_only_the_right_ones(app):
    app.propose("r", "--no-stage"), app.propose(data=b"other MARKER")
    assert (app.answers()[1][0], app.marked()) == ("rejected", [])
    app.propose()
    assert app.json("effect show r --diff")["staged"]
    assert app.refused(f"{PROPOSE} same", 2, input=OLD) == "invalid_executor_input"
    (app.path / "twin").write_bytes(OLD)
    app.run("effect target remove deploy --me cy"), app.run("effect target add deploy twin --me cy")
    assert app.refused("effect show r --diff") == "pre_digest_mismatch"


def test_sessions_and_their_removal(app):
    app.sessions("one", "two")
    app.pin("one")
    app.propose(), app.propose("second")
    app.pin("two")
    assert app.json(APPROVE)["writer"] == "ann@one"
    assert len(app.files("ann", session="one")) == 3
    shutil.rmtree(app.root / "one")
    app.sessions("one")
    assert app.refused(APPLY) == app.refused("effect approve second --me cy") == "connection_closed"


@pytest.mark.slow
def test_races_have_one_winner(app):
    def race(*lines):
        return [app.finish(process, None) for process in [app.start(f"{line} --json") for line in lines]]

    app.propose(), app.propose("both")
    assert len({result.json["decision_id"] for result in race(*[APPROVE] * 8)}) == len(capabilities(app)) == 1
    assert sorted(r.status for r in race("effect approve both --me cy", "effect deny both --me bob")) == [0, 1]
    assert sorted((r.status, "replayed" in r.json) for r in race(*[APPLY] * 8)) == [(0, False)] + [(0, True)] * 7


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_file_that_has_moved_on_is_left_alone(app, by_hand):
    app.propose(), app.propose("first", data=b"theirs")
    app.run(APPROVE)
    app.target.write_bytes(b"theirs") if by_hand else app.run("effect approve first --apply --me cy")
    for _ in range(2):
        assert app.json(APPLY, status=1)["reason_code"] == "pre_digest_mismatch"
    assert app.target.read_bytes() == b"theirs"


@pytest.mark.parametrize("swap", ["file", "parent", "fifo"])
def test_a_swapped_target_is_not_attempted(app, tmp_path, swap):
    app.propose(), app.run(APPROVE)
    shutil.copytree(app.target.parent, outside := tmp_path / "outside")
    app.target.unlink()
    if swap == "parent":
        app.target.parent.rmdir(), app.target.parent.symlink_to(outside)
    else:
        os.mkfifo(app.target) if swap == "fifo" else app.target.symlink_to(outside / "deploy.yml")
    result = app.json(APPLY, status=1)["result"]
    reason = "target_not_regular_file" if swap == "fifo" else "containment_violation"
    assert (result["outcome"], result["reason_code"]) == ("not_attempted", reason)
    assert [path.read_bytes() for path in outside.iterdir()] == [OLD]


def test_an_altered_payload_is_refused_and_costs_no_approval(app):
    app.propose("early")
    app.marked()[0].write_bytes(b"MARKER")
    assert (app.answers(), app.marked()) == ([("rejected", "post_digest_mismatch")], [])
    app.propose(), app.run(APPROVE)
    (payload := app.marked()[0]).write_bytes(b"other")
    assert app.refused(APPLY, 2) == app.refused("effect show r --diff", 2) == "post_digest_mismatch"
    payload.write_bytes(NEW)
    app.run(APPLY)


def test_each_refusal_has_its_code(app, infra):
    assert infra.json("effect list", status=3)["error"]["code"] == "effect_not_initialized"
    app.run(f"effect propose deploy - --pre {PRE} --me bob --request-id r", input=NEW)
    for line, status, code in [
        ("effect approve r --me bob", 1, "self_approval"),
        ("effect deny r --me ann", 1, "not_approver"),
        ("effect init --approver ann --me ann", 1, "not_approver"),
        ("effect target remove deploy --me ann", 1, "not_approver"),
        (APPLY, 1, "not_approved"),
        (f"{APPROVE} --expect {PRE}", 1, "effect_digest_mismatch"),
        ("effect show x", 3, "request_not_found"),
        (f"effect propose conf/deploy.yml --file .amqrc --pre {PRE} --me ann", 2, "invalid_target_file_id"),
        ("effect propose deploy --file .amqrc --pre abc --me ann", 2, "invalid_digest"),
        (f"effect propose deploy --file /dev/zero --pre {PRE} --me ann", 2, "content_size_exceeded"),
        ("effect target add again conf/deploy.yml --me cy", 2, "target_exists"),
        *(
            (f"effect target add x {path} --me cy", 2, "invalid_target_path")
            for path in ("../x", "/etc/hosts", "conf", "conf//deploy.yml", ".GIT/x", ".agent-mail/meta/config.json")
        ),
    ]:
        assert app.refused(line, status) == code, line
    assert app.refused(f"{PROPOSE} x", 2, input="é".encode("utf-16")) == "content_not_utf8"
    app.run(f"{APPROVE} --ttl 1ms")
    assert app.refused(APPLY) == "capability_expired"
    app.run("effect target remove deploy --me cy")
    assert app.refused(f"{PROPOSE} x", input=NEW) == "target_id_unknown"


def test_mail_that_is_no_proposal_is_rejected_and_blocks_nothing(app):
    app.propose()
    for body in ("hello", "[" * 60_000, '{"schema": "amq.effect.proposal.v1"}'):
        app.send(body, "effect-broker")
    assert app.answers() == [("pending", "ok")] + [("rejected", "invalid_schema")] * 3


def test_a_locked_or_damaged_store_is_never_empty(app):
    app.propose()
    with closing(sqlite3.connect(app.store, isolation_level=None)) as db:
        db.execute("BEGIN IMMEDIATE")
        assert app.refused(APPROVE) == "reservation_store_busy"
    for content in (b"garbage" * 100, b""):
        app.store.write_bytes(content)
        assert app.refused("effect show x") == "reservation_store_unavailable"
    assert len(app.files("effect-broker")) == 1


def test_a_day_later_a_request_has_expired(app):
    app.propose(), app.answers()
    with Broker(layer.Queue(app.root), lambda: time.time() + 86_401) as later:
        with pytest.raises(amq.AmqError) as caught:
            later.approve("cy", "r")
        assert (caught.value.code, later.gc().payloads_removed) == ("request_expired", 1)
    assert app.json("effect show r")["state"] == "expired"


def test_review(app):
    app.propose("a"), app.propose("b"), app.propose("blind", "--no-stage"), app.propose("c", data=b"\x1b[2Jnew\n")
    screen = app.on_terminal("effect review --me cy")
    assert "\x1b[31m-replicas: 1\x1b[0m" in screen and "[2 of 4]" not in screen
    assert "+<U+001B>[2Jnew" in app.run("effect review --me cy", input=b"d\n\na\ns\nwhat\napprove\n").out
    states = [view["state"] for view in app.json("effect list")["requests"]]
    assert (states, app.target.read_bytes()) == (["denied", "pending", "pending", "completed"], b"\x1b[2Jnew\n")
    assert "not what the proposal starts from" in app.run("effect review --me cy", input=b"a\nq\n").err


def test_the_broker_applies_what_is_approved_and_the_proposer_can_wait(app):
    broker = app.start("effect broker --interval 50ms")
    assert app.propose("slow", "--wait 300ms", status=4)["error"]["code"] == "wait_timeout"
    (app.path / "new").write_bytes(NEW)
    waiter = app.start(f"effect propose deploy --file new --pre {PRE} --me ann --request-id r --wait 60s")
    eventually(lambda: app.run(APPROVE, status=None).status == 0)
    assert app.finish(waiter).out == "r: completed, conf/deploy.yml\n"
    broker.send_signal(signal.SIGTERM)
    assert "r: completed" in app.finish(broker).out
    assert app.json("effect show slow")["state"] == "pending"


@pytest.mark.anyio
@pytest.mark.slow
async def test_an_agent_can_propose_and_look_but_not_approve(app):
    async with connect(app, "--me", "ann") as ann:
        names = {tool.name for tool in (await ann.list_tools()).tools}
        assert {name for name in names if "effect" in name or "approv" in name} == {"effect_propose", "effect_status"}
        [target] = (await call(ann, "effect_status"))["targets"]
        assert "not a path" in await refusal(ann, "effect_propose", target="a/b", content="", pre=PRE)
        await call(
            ann, "effect_propose", target="deploy", content=NEW.decode(), pre=target["current_digest"], request_id="r"
        )
        app.run(f"{APPROVE} --apply")
        assert (await call(ann, "effect_status", request_id="r"))["proposals"][0]["state"] == "completed"
    assert app.target.read_bytes() == NEW


@pytest.mark.anyio
@pytest.mark.slow
async def test_mcp_gives_no_digest_of_a_file_that_the_agent_may_not_read(app, home):
    (app.path / ".claude").mkdir()
    (app.path / ".claude/settings.json").write_text('{"permissions": {"deny": ["Read(./conf/**)"]}}')
    async with connect(app, "--me", "ann", "--host", "claude") as ann:
        assert [target["current_digest"] for target in (await call(ann, "effect_status"))["targets"]] == [""]
        shutil.copytree(app.target.parent, home / "private/conf")
        config = app.store.with_name("config.json")
        config.write_text(json.dumps(json.loads(config.read_text()) | {"workspace": "~/private"}))
        status = await call(ann, "effect_status")
        assert (status["targets"][0]["current_digest"], "outside the project" in status["warnings"][0]) == ("", True)


def test_an_approval_from_a_sandbox_is_not_applied_outside_it(app, home):
    sandbox = {"HOME": str(app.target)}  # No state folder can be made below a file.
    app.propose()
    app.run(APPROVE, env=sandbox)
    assert app.refused(APPLY) == "approved_in_sandbox"
    with Broker(layer.Queue(app.root)) as broker:
        broker.work()
    assert app.target.read_bytes() == OLD
    app.run(f"{APPROVE} --apply")
    app.target.write_bytes(OLD)
    app.propose("again")
    app.run("effect approve again --me cy --apply", env=sandbox)
    assert app.target.read_bytes() == NEW


def test_an_approval_holds_only_for_its_workspace_which_is_shown(app, home):
    app.propose()
    app.run(APPROVE)
    shutil.copytree(app.target.parent, home / "private/conf")
    config = app.store.with_name("config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"workspace": "~/private"}))
    assert app.refused(APPLY) == "approved_in_sandbox"
    assert f"In:     {home}/private" in app.run("effect show r").out
    assert (home / "private/conf/deploy.yml").read_bytes() == OLD


def test_doctor_names_a_store_that_cannot_be_opened(app):
    app.store.write_bytes(b"junk" * 999)
    assert {check["name"]: check["status"] for check in app.json("doctor")["checks"]}["File changes"] == "error"


def test_a_forwarded_proposal_is_a_dead_letter(app):
    app.propose()
    [path] = app.box("effect-broker").iterdir()
    path.write_bytes(path.read_bytes().replace(b'"from":', b'"forwarded_by": "ops@infra", "from":', 1))
    assert (app.answers(), app.json("effect list")["requests"]) == ([], [])
    assert len(list((app.root / "agents/effect-broker/dlq/new").iterdir())) == 1


# Dies by SIGKILL just before its Nth change to the queue, the store or the target.
DYING = """
import os, sys, types
from amq import cli
from amq.base import fs
from amq.layers.effect import database, executor
left = int(sys.argv[1])
def fatal(call):
    def step(*args, **options):
        global left
        if (left := left - 1) == 0:
            os.kill(os.getpid(), 9)
        return call(*args, **options)
    return step
steps = ("write", "fsync", "link", "rename", "unlink", "fchmod")
fs.os = executor.os = types.SimpleNamespace(**vars(os) | {name: fatal(getattr(os, name)) for name in steps})
database.Database.change = fatal(database.Database.change)
sys.exit(cli.run(sys.argv[2:]))
"""


@pytest.mark.parametrize("line", [APPROVE, APPLY])
@pytest.mark.parametrize(
    "fault", [errno.ENOSPC, *(pytest.param(each, marks=pytest.mark.release) for each in ("kill", errno.EIO))]
)
@pytest.mark.slow
def test_a_fault_at_any_step_leaves_the_old_or_the_new_file_and_no_second_try(app, monkeypatch, capfd, line, fault):
    app.propose()
    app.run(APPROVE if line == APPLY else "effect intake")
    shutil.copytree(app.path, saved := app.path.with_name("saved"))
    seen, step, struck = set(), 0, True
    while struck:
        step += 1
        monkeypatch.chdir(app.path)
        if fault == "kill":
            struck = app.finish(app.popen([sys.executable, "-c", DYING, str(step), *line.split()]), None).status == -9
        else:
            with monkeypatch.context() as patch:
                with_file_calls(patch, disk := Disk(app.root, fail_at=step, error=fault))
                cli.run(line.split())
            struck = disk.count >= step
        assert app.target.read_bytes() in (OLD, NEW)
        if replaced := app.target.read_bytes() == NEW:
            app.target.write_bytes(OLD)  # A second rename would now go through, and show.
        used = capabilities(app) not in ([], ["issued"])
        for retry in (APPROVE, APPLY, "effect gc"):
            cli.run(retry.split())
        capfd.readouterr()
        assert cli.run(["effect", "show", "r", "--json"]) == 0
        seen.add(state := json.loads(capfd.readouterr().out)["state"])
        assert app.target.read_bytes() == (NEW if state == "completed" and not used else OLD) and used >= replaced
        assert len(capabilities(app)) <= 1 and app.marked() == []
        monkeypatch.chdir(saved)
        shutil.rmtree(app.path)
        shutil.copytree(saved, app.path)
        if line == APPLY:  # The note of the approval lies outside the project, and was used up.
            assert cli.run([*APPROVE.split(), "--root", str(app.root)]) == 0
    assert step > 10
    assert seen == {"completed", *[{APPROVE: "approving", APPLY: "claimed"}[line]] * (fault == "kill")}
