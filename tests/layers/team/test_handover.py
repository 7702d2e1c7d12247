"""`amq handover`."""

import json

import pytest
from support import eventually, killed_at_each_step

from amq import cli
from amq.layers.ledger import Ledger

LINE = "handover bob --to cy"


@pytest.fixture
def estate(app):
    """Bob has requests in each state, other mail, a claim, and a question of his own. Returns the requests."""
    bob, notes = app.mailbox("bob"), app.path / "notes"
    notes.write_text("attached")
    read = app.send("read", request=True)
    bob.ack(bob.recv(timeout=0).id)
    bob.reply(read, "half way", outcome="progress")
    answered = app.send("answered", request=True)
    bob.reply(answered, "yes")
    app.run("drain --me bob")
    leased = app.send("leased", request=True)
    app.run("recv --me bob --lease 1h")
    unread = app.send("unread", request=True, attach=notes)
    app.send("news")
    bob.send("ann", "which port?", request=True)
    app.run("claim take parser.py --intent tokens --me bob")
    return [read, leased, unread]


def check_that_cy_has_each_once(app, requests):
    cy = app.mailbox("cy")
    note, *mail = iter(lambda: cy.recv(timeout=0), None)
    assert (note.sender, note.subject) == ("user", "Handover from bob")
    assert sorted(one.body.strip() for one in mail) == ["leased", "news", "read", "unread"]
    assert {one.sender for one in mail} == {"ann"} and sum(len(one.attachments) for one in mail) == 1
    for one in mail:
        if one.is_request:
            cy.reply(one.id, f"did {one.body.strip()}")
    answers = [[reply.body.strip() for reply in app.mailbox("ann").resume(id, timeout=0)] for id in requests]
    assert answers == [["did read"], ["did leased"], ["did unread"]]
    assert app.files("bob", "inbox/held") == []
    assert [notice.header["cancels"] for notice in app.mailbox("bob").messages(0)] == requests[:2]
    assert [(claim["resource"], claim["holder"]) for claim in Ledger("cy", app.root).claims()] == [("parser.py", "cy")]
    return note.body


def test_the_heir_gets_one_note_and_all_that_was_open_and_answers_the_first_asker(app, estate):
    app.sh("git init -q -b work && echo > parser.py")
    done = app.json(LINE)
    assert (done["requests"], len(done["mail"]), done["claims"], done["left"]) == (estate, 1, ["parser.py"], [])
    assert "nothing more" in app.run(LINE).out
    note = check_that_cy_has_each_once(app, estate)
    for words in ('ann asks: "read"', "half way", "which port?", '"tokens"', "the branch work", "parser.py."):
        assert words in note
    assert '"answered"' not in note
    assert "were handed over to cy" in app.run("brief --me bob").out


@pytest.mark.slow
@pytest.mark.release
def test_killed_at_any_step_it_can_be_run_again_and_nothing_is_lost_or_doubled(app, estate):
    for _ in killed_at_each_step(app, LINE):
        assert cli.run([*LINE.split(), "--root", str(app.root)]) == 0
        assert 'ann asks: "read"' in check_that_cy_has_each_once(app, estate)


def test_a_handover_that_was_cut_short_must_end_with_the_same_heir(app, estate):
    record = app.box("bob", "extensions/team/handover.json")
    for _ in killed_at_each_step(app, LINE):
        if record.exists():
            break
    assert f"`amq {LINE}`" in app.run("handover bob --to ann", status=1).err


def test_run_again_it_passes_on_what_has_come_since(app, estate):
    app.run(LINE)
    [question] = [one for one in iter(lambda: app.mailbox("ann").recv(timeout=0), None) if one.is_request]
    app.mailbox("ann").reply(question.id, "8080")
    assert len(app.json(LINE)["mail"]) == 1
    assert "8080" in app.run("drain --me cy --include-body").out


def test_a_request_from_the_heir_goes_back_and_one_to_both_is_not_doubled(app):
    own, shared = app.send("mine", me="cy", request=True), app.send("both", to=["bob", "cy"], thread="t", request=True)
    assert cli.run([*LINE.split(), "--root", str(app.root)]) == 0
    assert app.mailbox("cy").recipients(own)[0]["request"] == "declined"
    assert app.run("drain --me cy --include-body").out.count("\nboth") == 1
    app.mailbox("cy").reply(shared, "done")
    assert [reply.sender for reply in app.mailbox("ann").resume(shared, timeout=0)] == ["cy"]


def test_mail_that_cannot_go_stays_and_is_named(app):
    (app.path / "notes").write_text("attached")
    stuck, _ = app.send("one", attach=app.path / "notes"), app.send("two")
    [stored] = [path for path in app.root.rglob("*") if path.is_file() and path.read_bytes() == b"attached"]
    stored.unlink()
    for _ in range(2):
        assert [row["id"] for row in app.run(f"{LINE} --json", status=1).json["left"]] == [stuck]
    assert (app.files("bob"), len(app.files("cy"))) == ([f"{stuck}.md"], 2)


def test_a_request_from_another_project_is_answered_there(app, infra):
    id = infra.json("send --me dave --project app --to bob --kind question --body port?")["id"]
    app.run(LINE)
    cy = app.mailbox("cy")
    cy.reply([*iter(lambda: cy.recv(timeout=0), None)][-1].id, "8080")
    assert infra.mailbox("dave").resume(id, timeout=0)[0].body.strip() == "8080"


@pytest.mark.parametrize(
    ("line", "status"),
    [("bob", 2), ("bob --to bob", 2), ("bob --to nobody", 3), ("nobody --to cy", 3), (".. --to cy", 2)],
)
def test_a_wrong_call_changes_nothing(app, line, status):
    app.send()
    before = app.snapshot()
    app.run(f"handover {line}", status=status)
    assert app.snapshot() == before


def test_an_agent_at_work_keeps_its_work_and_status_suggests_a_handover_once_it_has_died(app):
    def states():
        return {row["handle"]: row["state"] for row in app.json("status")["agents"]}

    def advice():
        return [need["command"] for need in app.json("status")["needs_you"] if need["kind"] == "handover"]

    bob, _ = app.start("worker --me bob -- sh -c", "cat > /dev/null; sleep 5"), app.start("worker --me cy -- echo done")
    id = app.send(request=True)
    eventually(lambda: (states()["bob"], states()["cy"]) == ("working", "idle"))
    assert json.loads(app.run(f"{LINE} --json", status=1).out)["error"]["code"] == "agent_alive" and not advice()
    bob.kill()
    [command] = eventually(advice)
    app.sh(command)
    assert app.mailbox("ann").resume(id, timeout=20)[0].sender == "cy"
    assert states()["bob"] == "gone" and not advice()


def test_a_launched_agent_keeps_its_work_even_if_no_hook_has_said_what_it_does(running):
    assert "amq stop coder" in running.run("handover coder --to lead", status=1).err
    running.run("stop coder")
    running.run("handover coder --to lead")


def test_work_that_is_handed_back_is_not_to_be_left(app, estate):
    app.run(LINE)
    assert len(app.json("handover cy --to bob")["requests"]) == len(estate)
    assert "Leave them" not in app.run("brief --me bob").out


def note_for(team, heir):
    return team.mailbox(heir, "collab").recv(timeout=0).body


def test_the_note_names_what_is_not_committed_whatever_git_is_told_to_show(team):
    team.run("setup -y --worktrees --agents lead=claude,coder=codex")
    team.env["PATH"] += ":/usr/bin:/bin"
    team.sh("git clone -q . ../lib && git config status.showUntrackedFiles no && git config diff.ignoreSubmodules all")
    team.sh(
        f"git -c protocol.file.allow=always submodule -q add {team.home}/lib lib && git commit -qm lib"
        " && mkdir src && echo > src/é.py && echo > lib/inner.py",
        cwd=".amq/worktrees/collab/coder",
    )
    team.run("handover coder --to lead")
    assert "Not committed there: lib/inner.py, src/é.py." in note_for(team, "lead")


@pytest.mark.parametrize("where", ["in place of the worktree", "nested"])
def test_git_is_not_run_in_a_repository_whose_settings_an_agent_has_written(team, where):
    team.run("setup -y --worktrees --agents lead=claude,coder=codex")
    coder = team.path / ".amq/worktrees/collab/coder"
    (nested := coder / "nested").mkdir()
    (nested / ".gitattributes").write_text("* filter=f\n")
    team.sh("git init -q && echo one > file && git add -A && git commit -qm one && git -C .. add nested", cwd=nested)
    team.sh("git config filter.f.clean 'echo > ~/ran; cat' && echo two > file", cwd=nested)
    if where != "nested":
        team.sh(f"git config core.worktree {nested} && echo gitdir: nested/.git > ../.git", cwd=nested)
    team.run("handover coder --to lead")
    assert "not looked into" in note_for(team, "lead") and not (team.home / "ran").exists()
