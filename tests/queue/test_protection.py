"""Git neither stages nor deletes a queue, whoever made it."""

import json
import os

import pytest
from support import Project, bound_by_modes, killed_at_each_step, letter, linux_only

import amq
from amq import cli
from amq.queue import layout

GIT = "git -c user.name=t -c user.email=t@example.invalid -c protocol.file.allow=always"
NEW_REPOSITORY = f"git init -q -b main && {GIT} commit -q --allow-empty -m first && git branch old"
EVERYTHING = (
    f"git add -A && {GIT} commit -q --allow-empty -m all && {GIT} stash -q -u && {GIT} stash -q --all"
    " && git checkout -q old && git add -A && git reset -q --hard && git clean -qfdx && git add -A"
    ' && test -z "$(git status --porcelain)" && git checkout -q main && git clean -qfdX'
)


def unprotected(root, agents=("ann", "bob")):
    """A queue as another program lays it out, with one unread message."""
    for handle in (*agents, "user"):
        for box in layout.BOXES:
            (root / "agents" / handle / box).mkdir(parents=True, mode=0o700)
    (root / "meta").mkdir(exist_ok=True)
    (root / "meta/config.json").write_text(json.dumps({"version": 1, "agents": list(agents)}))
    (root / "agents/bob/inbox/new/m.md").write_bytes(letter("m", kind="question"))


def mail(root):
    return sorted(path.relative_to(root) for path in root.rglob("*.md") if "agents" in path.parts)


def survives(project, root=None, cwd="."):
    root = root or project.root
    before = mail(root)
    project.sh(EVERYTHING, cwd=cwd)
    assert before and mail(root) == before and (root / "meta/config.json").exists()
    assert "inbox" not in (history := project.sh("git log --all --name-only", cwd=cwd).out) and "meta/" not in history
    assert project.sh("git status --porcelain", cwd=cwd).out == ""


def run(project, *words, cwd="."):
    os.chdir(project.path / cwd)
    assert cli.run([*words[0].split(), *words[1:]]) == 0


def git_check(project, *words):
    [check] = [check for check in project.json("doctor", *words)["checks"] if check["name"] == "Git"]
    return check


@pytest.fixture
def repo(bare):
    bare.sh(NEW_REPOSITORY)
    return bare


@pytest.mark.parametrize(
    "line",
    [
        "send --me ann --to bob --body x",
        "reply --me bob --id m --body x",
        "recv --me bob",
        "drain --me bob",
        "presence set --me bob --status busy",
        "session create dev",
        "agent add cy",
        "init --force --agents ann,bob",
        "coop init --no-gitignore",
        "claim take api --intent i --me ann",
        "doctor --fix-mailboxes",
    ],
)
def test_one_command_protects_a_queue_that_another_program_made(repo, line):
    unprotected(repo.root)
    run(repo, line)
    survives(repo)


def test_a_hook_protects_it(repo):
    unprotected(repo.root)
    repo.run("hook claude --me bob", input=b'{"hook_event_name": "SessionStart"}')
    survives(repo)


def test_a_mailbox_that_is_open_protects_it_once_there_is_a_repository(app):
    bob = app.mailbox("bob")
    app.send()
    app.sh(f"{NEW_REPOSITORY} && git add -A && ! git ls-files | grep agent-mail")
    assert bob.recv()
    survives(app)


@pytest.mark.parametrize("cancels", [False, True])
def test_a_linked_project_protects_the_queue_that_it_writes_to(app, infra, cancels):
    asked = app.mailbox("ann").send("dave@infra", "x", kind="question").id if cancels else ""
    infra.sh(f"{NEW_REPOSITORY} && echo .amqrc > .git/info/exclude")
    run(app, f"cancel {asked} --me ann" if cancels else "send --me ann --to dave@infra --body x")
    survives(infra)
    run(infra, "send --me dave --to ann@app --body x")


@pytest.mark.parametrize("name", ["mail", "a/b c/ma[i]l *", "#!\\ ", "line\nbreak/x", "pöst", os.fsdecode(b"\xff")])
def test_any_root_is_protected_however_it_is_named(repo, name):
    run(repo, "init --agents ann,bob --root", f"{repo.path}/{name}/")
    amq.Mailbox("ann", f"{repo.path}/{name}/").send("bob", "x")
    survives(repo, repo.path / name)


def test_a_session_that_is_named_as_the_root_protects_its_whole_tree(repo):
    unprotected(repo.path / "mail")
    unprotected(repo.path / "mail/dev")
    run(repo, "recv --me bob --root mail/dev")
    survives(repo, repo.path / "mail")


@pytest.mark.parametrize("root", [".", "docs"])
def test_a_root_with_the_users_files_hides_only_the_queue(repo, root):
    repo.sh(f"mkdir -p {root}/agents && touch {root}/notes.txt {root}/agents/planner.py")
    run(repo, f"init --agents ann,bob --root {root}")
    run(repo, f"session create dev --root {root}")
    amq.Mailbox("ann", repo.path / root).send("bob", "x")
    (repo.path / root / "dev/agents/bob/inbox/new/m.md").write_bytes(letter("m"))
    staged = repo.sh("git add -A && git ls-files").out.split()
    assert staged == [os.path.normpath(f"{root}/{name}") for name in ("agents/planner.py", "notes.txt")]
    survives(repo, repo.path / root)


def test_a_root_that_becomes_a_project_does_not_hide_it(bare):
    run(bare, "init --agents ann,bob --root .")
    assert bare.sh(f"{NEW_REPOSITORY} && touch a.py && git add -A && git ls-files").out == "a.py\n"


def test_a_worktree_that_holds_the_queue_is_not_removed(bare):
    bare.sh(f"mkdir seed && cd seed && {NEW_REPOSITORY} && git clone -q --bare . ../r.git")
    bare.sh("git -C r.git worktree add -q ../a main && git -C r.git worktree add -q ../b")
    unprotected(bare.path / "a/.agent-mail")
    run(bare, "send --me ann --to bob --body x", cwd="b")
    assert "amq's queue" in bare.sh("git worktree remove --force ../a", cwd="b", status=128).err
    survives(bare, bare.path / "a/.agent-mail", cwd="a")
    bare.sh("git worktree remove ../b", cwd="a")


def test_a_submodule_keeps_its_queue(repo, home):
    repo.sh(f"mkdir ../lib && cd ../lib && {NEW_REPOSITORY}")
    repo.sh(f"{GIT} submodule -q add ../lib && {GIT} commit -qm lib && git -C lib branch old")
    unprotected(repo.path / "lib/.agent-mail")
    run(repo, "recv --me bob", cwd="lib")
    assert repo.sh("git status --porcelain").out == ""
    survives(repo, repo.path / "lib/.agent-mail", cwd="lib")


@pytest.mark.parametrize("change", ["cp -a app new", "mv app new", "mkdir new && cp -a app/.agent-mail new"])
def test_a_project_that_is_copied_or_moved_is_protected_again(repo, home, change):
    unprotected(repo.root)
    run(repo, "recv --me bob")
    repo.sh(change, cwd="..")
    with Project(home / "new") as new:
        new.sh(f'test -d .git || {{ {NEW_REPOSITORY}; }} && git add -A && test -z "$(git status --porcelain)"')
        run(new, "send --me ann --to bob --body x")
        survives(new)


@pytest.mark.parametrize("loss", ["rm .git/info/exclude", "rm .agent-mail/.git", "rm -r .git/amq", "rm -r .git/info"])
def test_protection_that_is_lost_comes_back(repo, loss):
    unprotected(repo.root)
    run(repo, "recv --me bob")
    repo.sh(loss)
    run(repo, "send --me ann --to bob --body x")
    survives(repo)


@linux_only
def test_a_sandbox_hides_the_mail_and_a_later_command_finishes_the_job(repo):
    unprotected(repo.root)
    repo.sh("chmod -R a-w .git")
    assert repo.run("send --me ann --to bob --body x", preexec_fn=bound_by_modes).err == ""
    assert repo.sh("chmod -R u+w .git && git add -A && git status --porcelain && mkdir .agent-mail/.git").out == ""
    assert git_check(repo)["status"] == "warn"
    run(repo, "recv --me bob")
    survives(repo)


def test_a_sandboxs_empty_folders_are_not_taken_for_the_users(repo):
    unprotected(root := repo.path / "mail")
    repo.sh("mkdir mail/.git mail/.codex")
    run(repo, "recv --me bob --root mail")
    assert (root / ".gitignore").exists()
    survives(repo, root)


def test_a_pattern_that_brings_folders_back_breaks_neither_add_nor_the_queue(repo):
    repo.sh(f"printf '*\\n!*/\\n!*.md\\n' > .gitignore && git add -f .gitignore && {GIT} commit -qm list")
    unprotected(repo.root)
    run(repo, "recv --me bob")
    assert repo.sh("git add -A && git status --porcelain && git clean -qfdx").out == "" and mail(repo.root)
    run(repo, "send --me ann --to bob --body x")
    assert repo.sh("git add -A && git status --porcelain").out == ""


def test_a_committed_roster_does_not_expose_the_mail(repo):
    unprotected(repo.root)
    repo.sh(f"git add .agent-mail/meta/config.json && {GIT} commit -qm roster")
    run(repo, "recv --me bob")
    assert repo.sh("git add -A && git status --porcelain && git clean -qfdx").out == "" and mail(repo.root)
    assert git_check(repo)["status"] == "warn"


def test_doctor_reports_tracked_mail_and_its_fix_works(repo):
    unprotected(repo.root)
    repo.sh(f"git add -A && {GIT} commit -qm mail")
    assert "Git tracks 2 files" in repo.run("doctor", status=1).out
    repo.sh(git_check(repo)["fix"])
    run(repo, "recv --me bob")
    assert git_check(repo)["status"] == "ok"


def test_doctor_reports_an_unprotected_queue_and_a_look_or_a_refusal_writes_nothing(repo):
    unprotected(repo.root)
    before = repo.snapshot()
    check = git_check(repo)
    run(repo, "route explain --me ann --to bob --json")
    repo.run("send --me ann --to robert --body x", status=3)
    assert check["status"] == "warn" and "git clean" in check["message"] and repo.snapshot() == before
    repo.sh(check["fix"])
    assert git_check(repo)["status"] == "ok"


def test_a_gitignore_that_is_a_link_is_not_written_through(repo, home):
    (home / "list").write_text("mine\n")
    (repo.path / ".gitignore").symlink_to(home / "list")
    run(repo, "init --agents ann,bob")
    repo.send()
    assert (home / "list").read_text() == "mine\n"
    survives(repo)


def test_amq_looks_past_the_queues_own_git(repo):
    run(repo, "coop init --agents ann,bob")
    assert repo.json("env", cwd=".agent-mail/agents/bob")["root"] == str(repo.root)
    assert ".git" not in repo.run("session list --json").out
    assert repo.json("doctor")["summary"]["error"] == 0


@pytest.mark.parametrize("root", [".agent-mail", "var/mail", "../outside"])
def test_the_queue_opens_with_its_peers_after_amqrc_is_cleaned_away(repo, home, root):
    with Project(home / "infra") as infra:
        infra.init("dave")
        run(repo, f"coop init --agents ann,bob --root {root}")
        run(repo, "peer add ../infra") if root == ".agent-mail" else run(repo, "send --me ann --to bob --body x")
        before = repo.json("env")
        repo.sh("git clean -qfdx && test ! -e .amqrc")
        assert repo.json("env") == before
        [check] = [check for check in repo.json("doctor")["checks"] if check["name"] == ".amqrc"]
        if before["peers"]:
            run(repo, "send --me ann --to dave@infra --body x")
            run(infra, "send --me dave --to ann@app --body x")
        assert json.loads(repo.sh(f"{check['fix']} && cat .amqrc").out)["root"] == root


def test_a_new_queue_does_not_inherit_the_amqrc_of_a_deleted_one(repo):
    repo.init("ann", "bob").amqrc(root=".agent-mail", project="earlier")
    repo.send()
    repo.sh("rm -r .amqrc .agent-mail")
    run(repo, "init --agents ann,bob")
    assert repo.json("env")["project"] == ""


def test_a_protected_queue_is_used_without_git_and_without_more_code(repo):
    repo.init("ann", "bob").amqrc(root=".agent-mail", peers={"infra": "../infra/.agent-mail"})
    repo.send()
    (repo.root / ".codex").mkdir()  # As a sandbox does.
    loaded = repo.run("send --me ann --to bob --body x", env={"PYTHONPROFILEIMPORTTIME": "1"}).err
    assert "amq.queue.roots" in loaded
    assert not any(name in loaded for name in ("amq.base.git", "queue.protection", "queue.trust", "queue.worktrees"))


def test_commands_at_once_write_one_line(repo):
    unprotected(repo.root)
    for process in [repo.start("send --me ann --to bob --body x") for _ in range(4)]:
        assert repo.finish(process).err == ""
    assert (repo.path / ".git/info/exclude").read_text().count(".agent-mail") == 1
    survives(repo)


@pytest.mark.slow
def test_a_kill_at_any_step_leaves_git_working_and_the_next_command_finishes(repo):
    unprotected(repo.root)
    for _ in killed_at_each_step(repo, "send --me ann --to bob --body x"):
        repo.sh("git add -A --dry-run")
        repo.send()
        survives(repo)


def test_a_sandboxs_empty_git_folder_gains_no_file_and_makes_no_project_of_a_shared_folder(app, home):
    (app.path / ".git").mkdir()
    app.run("send --me ann --to bob --body x")
    assert list((app.path / ".git").iterdir()) == []
    app.sh("mkdir -p ../tmp/.git ../tmp/demo; chmod 1777 ../tmp")
    app.run("init --agents ann,bob", cwd="../tmp/demo")
    assert [path.parent.name for path in (home / "tmp").rglob(".agent-mail")] == ["demo"]
