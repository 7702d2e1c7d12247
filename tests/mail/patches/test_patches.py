"""`--diff`."""

import hashlib
import os
import shutil
from pathlib import Path

import pytest
from support import eventually

import amq

SEND = "send --me ann --to bob --body Review --diff"


@pytest.fixture
def repo(app, home):
    """Its person's settings would spoil the output of `git diff`."""
    settings = "[user]\nname = test\nemail = test@example.com\n[color]\nui = always\n[core]\nsplitIndex = true\n"
    (home / ".gitconfig").write_text(f"{settings}[diff]\nnoprefix = true\nexternal = false\nrenames = false\n")
    app.sh("git init -q -b main; echo '*.log' > .gitignore; seq 50 > old.txt; echo a > kept; echo b > doomed")
    app.mailbox("ann")  # This protects the queue from the new repository, which is not the patch's doing.
    return app


def commit(repo):
    repo.sh("git add . && git commit -q -m start")


def received(repo, home):
    bob = repo.mailbox("bob")
    message = bob.recv()
    return message, Path(bob.save(message.id, home / message.id)[0])


def outside_the_queue(repo):
    return {path: data for path, data in repo.snapshot().items() if ".agent-mail" not in path}


def test_the_patch_rebuilds_the_checkout_and_changes_nothing(repo, home):
    commit(repo)
    repo.sh("git clone -q . ../copy; mkdir sub; mv old.txt 'sub/né w.txt'; rm doomed; echo x > debug.log")
    repo.sh("echo staged >> kept; git add kept; echo unstaged >> kept; ln -s kept link; git init -q nested")
    (repo.path / "logo.png").write_bytes(bytes(range(256)))
    (hook := repo.path / ".git/hooks/post-index-change").write_text("#!/bin/sh\ntouch hooked\n")
    hook.chmod(0o755)
    repo.send(to="cy")  # The first write protects the queue from Git.
    before = outside_the_queue(repo)
    repo.run(SEND, "--context", '{"ticket": 7}', cwd="sub")
    assert outside_the_queue(repo) == before
    message, patch = received(repo, home)
    assert patch.name == "changes.patch" and b"rename from old.txt" in patch.read_bytes()
    repo.sh(f"git -C ../copy apply {patch} && diff -r -x .git -x .agent-mail -x nested -x debug.log . ../copy")
    assert not any((home / "copy" / name).exists() for name in (".agent-mail", "debug.log", "nested"))
    head, digest = repo.sh("git rev-parse HEAD").out.strip(), hashlib.sha256(patch.read_bytes()).hexdigest()
    facts = {"checkout": str(repo.path), "base": head, "branch": "main", "digest": digest}
    facts["left_out"] = {"nested": "it is a repository of its own"}
    assert message.context == {"ticket": 7, "git": facts}


def test_a_repository_with_no_commit_and_a_linked_worktree(repo, home):
    first = repo.json(SEND)["id"]
    assert b"+++ b/kept" in received(repo, home)[1].read_bytes()
    commit(repo)
    assert repo.json(f"status {first} --me ann")["changed_since"] is False
    repo.sh("git worktree add -q ../side; echo new > ../side/theirs; echo other > ours")
    id = repo.json(f"{SEND} --root {repo.root}", cwd="../side")["id"]
    message, patch = received(repo, home)
    assert message.context["git"].items() >= {"checkout": str(home / "side"), "branch": "side"}.items()
    assert b"theirs" in patch.read_bytes() and b"ours" not in patch.read_bytes()
    assert repo.mailbox("ann").changed_since(id) is False
    shutil.rmtree(home / "side")
    assert repo.mailbox("ann").changed_since(id) is True


def test_an_answer_holds_only_for_what_was_shown(repo, monkeypatch, caplog):
    commit(repo)
    (repo.path / "kept").write_text("first\n")
    asking, bob = repo.start("ask --me ann --to bob --body Review --diff --json"), repo.mailbox("bob")
    id = eventually(bob.recv).id
    eventually(lambda: repo.files("ann", "outbox/sent"))  # The sender's copy is made after delivery.
    assert "still matches" in repo.run(f"status {id} --me ann").out
    (repo.path / "kept").write_text("other\n")
    bob.reply(id, "Approved")
    answer = repo.finish(asking).json
    assert answer["changed_since"] is True and "has changed since" in answer["warnings"][0]
    assert "has changed since" in repo.run(f"ask --me ann --resume {id}").err
    assert repo.mailbox("ann").resume(id) and "has changed since" in caplog.text
    (repo.path / "kept").write_text("first\n")
    assert repo.json(f"ask --me ann --resume {id}").keys() & {"changed_since", "warnings"} == {"changed_since"}
    assert "changed_since" not in repo.json(f"status {repo.send(context={'git': 'mine'})} --me ann")


def test_committed_work_needs_a_base(repo, home, monkeypatch):
    commit(repo)
    repo.sh("git switch -q -c fix; echo more >> kept; git commit -qam fix")
    assert "--base" in repo.run(SEND, status=2).err
    repo.sh("git switch -q main; touch later; git add later; git commit -qm later; git switch -q fix")
    monkeypatch.chdir(repo.path)
    for base, has_later in (("main", True), ("main...", False)):
        sent = [repo.mailbox("ann").send("bob", "", diff=True, base=base, key=base) for _ in range(2)]
        patch = received(repo, home)[1].read_bytes()
        assert sent[1].replayed and b"+more" in patch and (b"later" in patch) == has_later


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--base nowhere", "no commit"),
        ("--base=--output=written", "no commit"),
        ("--base HEAD~1..HEAD", "no commit"),
        ('--context {"git":1}', "another name"),
        ("--diff=false --base HEAD", "add --diff"),
    ],
)
def test_a_wrong_call_sends_nothing(repo, flags, cause):
    commit(repo)
    repo.sh("git commit -q --allow-empty -m second; echo more >> kept")
    before = repo.snapshot()
    assert cause in repo.run(f"{SEND} {flags}", status=2).err and repo.snapshot() == before


def test_what_cannot_be_a_patch_is_refused(app, monkeypatch):
    assert "not in a Git checkout" in app.run(SEND, status=2).err
    app.sh("git init -q; touch dump")
    assert "git cannot be run" in app.run(SEND, status=1, env={"PATH": ""}).err
    os.truncate(app.path / "dump", 101 << 20)
    monkeypatch.chdir(app.path)
    with pytest.raises(amq.UsageError, match="dump is the largest"):
        app.send(diff=True)
    (app.path / ".git/index").write_text("damaged")
    assert "git says" in app.run(SEND, status=1).err and app.files("bob") == []
