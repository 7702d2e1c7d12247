"""A queue that a release wrote opens whole, and the work that was in flight there can be finished.

Each test begins with the release as `amq`, and upgrades it in place.
"""

import hashlib
import json

import pytest

pytestmark = pytest.mark.slow

every_release = pytest.mark.parametrize("version", ["1.0.0", "1.1.0"])
since_1_1 = pytest.mark.parametrize("version", ["1.1.0"])
OLD_DIGEST = f"sha256:{hashlib.sha256(b'old').hexdigest()}"


@pytest.fixture
def app(machine, released, version):
    app = machine(released(version) / "bin/amq")
    assert version in app.run("--version").out
    app.run("init --agents ann,bob,cy")
    return app


def bodies(app, me):
    return [message["body"] for message in app.json(f"recv --me {me}")["messages"]]


def fates(app, id):
    return {row["handle"]: row["request"] for row in app.json(f"status {id} --me ann")["recipients"]}


def assert_healthy(app):
    report = app.run("doctor --json").json
    assert report["summary"]["error"] == 0, report


@every_release
def test_mail_that_is_leased_dead_or_archived(app):
    app.run("send --me ann --to bob --body archived --attach f")
    app.run("recv --me bob")
    app.run("archive --older-than 0s --yes")
    dead = app.json("send --me ann --to bob --body dead")["id"]
    app.run("recv --me bob --lease 1h")
    app.run(f"nack {dead} --me bob --dead")
    send_with_key = "send --me ann --to bob --body leased --kind question --key k"
    leased = app.json(send_with_key)["id"]
    app.run("recv --me bob --lease 1h")
    app.upgrade()

    again = app.json(send_with_key)
    assert (again["id"], again["replayed"]) == (leased, True)
    assert app.json(f"reply --me bob --id {leased} --attempt 1 --body done")["acked"]
    assert app.json(f"ask --me ann --resume {leased}")["replies"][0]["body"] == "done\n"

    app.json(f"dlq retry --me bob --id {dead}")
    assert bodies(app, "bob") == ["dead\n"]

    [archive] = (app.root / "meta/archive").glob("*.tar")
    app.json("archive restore", str(archive))
    [hit] = app.json("search archived")["results"]
    app.json(f"read --me bob --id {hit['id']} --save out")
    assert (app.path / "out/f").read_text() == "old"
    assert_healthy(app)


@since_1_1
def test_requests_that_are_forwarded_cancelled_and_leased(app):
    def request(body):
        return app.json(f"send bob {body} --me ann --request --thread {body}")["id"]

    forwarded = request("forwarded")
    copy = app.json(f"forward {forwarded} --me bob --to cy")["id"]
    withdrawn = request("withdrawn")
    app.run(f"cancel {withdrawn} --me ann")
    cancelled, leased = request("cancelled"), request("leased")
    app.run("recv --me bob --lease 1h")
    app.run(f"cancel {cancelled} --me ann --reason solved")
    app.run(f"reply {leased} started --me bob --progress")
    (app.path / "f").write_text("changed")
    review = app.json("send cy review --me ann --diff --fyi")["id"]
    before = {id: fates(app, id) for id in (forwarded, withdrawn, cancelled, leased)}
    open_before = {row["id"] for row in app.json("status")["requests"]}  # This also fills the release's caches.
    app.run("search leased")
    app.upgrade()

    assert {id: fates(app, id) for id in before} == before
    assert (before[withdrawn], before[cancelled]) == ({"bob": "cancelled"},) * 2
    assert {row["id"] for row in app.json("status")["requests"]} == open_before and len(open_before) == 2
    assert app.json(f"status {review} --me ann")["changed_since"] is False
    [notice] = app.json("recv --me bob")["messages"]
    assert notice["thread"] == "cancelled" and "solved" in notice["body"]

    app.run(f"reply {leased} finished --me bob --attempt 1")
    app.run(f"reply {copy} answered --me cy")
    for id, answer in ((leased, "finished\n"), (forwarded, "answered\n")):
        assert [reply["body"] for reply in app.json(f"ask --me ann --resume {id}")["replies"]] == [answer]
    assert app.json("status")["requests"] == []
    assert [hit["body"] for hit in app.json("thread leased --include-body")][-1] == "finished\n"
    assert len(app.json("search finished")["results"]) == 1


@since_1_1
def test_a_workers_failed_job(app):
    job = app.json("send --me ann --to bob --request --body", "one two three")["id"]
    app.run("worker --me bob --once -- false")
    app.upgrade()

    assert fates(app, job) == {"bob": "failed"}
    app.run(f"dlq retry --me bob --id {job}")
    app.run("worker --me bob --once -- wc -w")
    assert app.json(f"ask --me ann --resume {job}")["replies"][0]["body"].strip() == "3"


@since_1_1
def test_a_team_with_worktrees(app):
    def start_lead(launched):
        [line] = [command["line"] for command in launched["commands"] if command["handle"] == "lead"]
        app.sh(line)
        return (app.home / "started").read_text().split()

    worktree = app.path / ".amq/worktrees/collab/lead"
    app.run("setup -y --agents lead=claude,coder=claude --worktrees --launcher-preference commands")
    plan = app.run("launch --json", status=6).json["semantic_digest"]
    first_start = start_lead(app.run(f"launch --json --approve {plan}", status=6).json)
    (worktree / "draft").write_text("unsaved")
    asked = app.json("send coder port? --me lead --root .agent-mail/collab --request")["id"]
    app.upgrade()

    launched = app.run("launch --json", status=6).json  # The launcher `commands` leaves the starting to the person.
    assert (launched["outcome"], launched["semantic_digest"]) == ("commands_emitted", plan)
    conversation = first_start[first_start.index("--session-id") + 1]
    assert " ".join(start_lead(launched)).endswith(f"--resume {conversation}")
    assert app.sh("git status --porcelain --branch", cwd=worktree).out == "## amq/collab/lead\n?? draft\n"
    app.run(f"reply {asked} 8443 --me coder --root .agent-mail/collab")
    assert app.json("recv --me lead --session collab", cwd=worktree)["messages"][0]["body"] == "8443\n"
    assert_healthy(app)


@every_release
def test_decisions_claims_and_the_commit_guard(app):
    decision = app.json("decide usd --about f --me ann")["decision"]["id"]
    app.run("claim take new --intent edit --me ann")
    app.run("claim guard install")
    app.upgrade()

    assert [row["statement"] for row in app.json("decisions --about f")["decisions"]] == ["usd"]
    app.run(f"decide eur --about f --me bob --supersedes {decision}")
    assert [row["statement"] for row in app.json("decisions --about f")["decisions"]] == ["eur"]

    assert app.run("claim check new --me bob --json", status=1).json["conflicts"][0]["holder"] == "ann"
    commit = "printf mine > new && AM_ME=bob git commit -qam mine"
    assert "ann" in app.sh(commit, status=1).err
    app.run("claim release new --me ann")
    app.sh(commit)
    app.run("claim guard remove")
    assert not (app.path / ".git/hooks/pre-commit").exists()


@every_release
def test_a_chain_with_tool_calls_and_the_hooks_that_record_them(app):
    def call_a_tool(number):
        hooks = json.loads((app.path / ".claude/settings.local.json").read_text())["hooks"]
        event = {"hook_event_name": "PostToolUse", "session_id": "s1", "tool_name": "Bash", "tool_use_id": number}
        return app.sh(f"echo '{json.dumps(event)}' | {hooks['PostToolUse'][0]['hooks'][0]['command']}").out

    app.run("audit init")
    app.run("install claude --me builder --audit --yes")
    app.run("send --me ann --to bob --body sealed")
    app.run("audit seal")
    checkpoint = str(app.home / "checkpoint.json")
    app.run("audit checkpoint --out", checkpoint)
    call_a_tool("1")  # From 1.1.0 on, this waits unsigned in `pending/`.
    app.upgrade()

    app.send(to="builder")
    assert "builder has 1 unread" in call_a_tool("2")
    assert len(app.json("audit list --session-id s1")["receipts"]) == 2
    assert app.json("audit seal")["sealed"] and app.json("audit verify --checkpoint", checkpoint)["valid"]

    app.json("install claude --audit --yes")  # The changelog's upgrade step.
    assert app.json("brief", env={"CLAUDECODE": "1"})["me"] == "builder"
    app.json("install claude --remove --yes")
    assert not (app.path / ".mcp.json").exists() and not (app.path / ".claude").exists()
    assert_healthy(app)


@every_release
def test_effects_that_are_proposed_and_approved(app):
    (app.path / "g").write_text("old")
    app.run("effect init --approver cy --me cy")
    for name, path in (("proposed", "f"), ("approved", "g")):
        app.run(f"effect target add {name} {path} --me cy")
        app.run(f"effect propose {name} --file new --pre {OLD_DIGEST} --request-id {name} --me ann")
    app.run("effect intake")
    app.run("effect approve approved --me cy")
    app.upgrade()

    # A change: a release left no note of an approval outside the queue, so an agent in a sandbox could have made it.
    assert app.json("effect apply approved", status=1)["error"]["code"] == "approved_in_sandbox"
    for name, path in (("proposed", "f"), ("approved", "g")):
        app.json(f"effect approve {name} --me cy")
        assert app.json(f"effect apply {name}")["state"] == "completed" and (app.path / path).read_text() == "new"


@every_release
def test_mail_that_waits_for_the_bridge_reaches_a_project_that_has_not_upgraded(app, machine, server):
    far = machine(app.program.readlink(), "infra")
    far.run("init --agents dave")
    code, far_code = (project.json(f"bridge init --server {server.url}")["code"] for project in (app, far))
    app.run(f"bridge link {far_code}")
    far.run(f"bridge link {code}")
    for project in (far, app):
        project.run("bridge run --once")
    question = app.json("send --me ann --to dave@infra --body port? --kind question --attach f")["id"]
    app.upgrade()

    assert app.json("bridge status")["code"] == code
    for project in (app, far):
        project.run("bridge run --once")
    far.run(f"read --me dave --id {question} --save out")
    assert (far.path / "out/f").read_text() == "old"
    far.run(f"reply --me dave --id {question} --body 8443")
    for project in (far, app):
        project.run("bridge run --once")
    assert app.json(f"ask --me ann --resume {question} --timeout 1s")["replies"][0]["body"] == "8443\n"


@every_release
@pytest.mark.parametrize("old_init", ["init --agents ann,bob --root $PWD/.agent-mail", "coop init --agents ann,bob"])
def test_a_released_queue_survives_git_after_one_command_and_the_release_still_opens_it(
    machine, released, version, old_init
):
    old = released(version) / "bin/amq"
    app = machine(old)
    app.sh(f"git branch old && amq {old_init} && amq send --me ann --to bob --body first")
    app.upgrade()

    app.run("send --me ann --to bob --body second")
    app.sh("git add -A && git commit -q --allow-empty -m all && git checkout -q old && git add -A")
    assert app.sh("git status --porcelain && git stash -q --all && git clean -qfdx").out == ""
    mail = json.loads(app.sh(f"{old} recv --me bob --json").out)["messages"]
    assert [message["body"] for message in mail] == ["first\n", "second\n"]
