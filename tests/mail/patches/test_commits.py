"""`--diff --head`, `amq diff`, and what an answer from a worktree carries."""

import base64
import hashlib
import subprocess

import pytest

import amq
from amq import layer

SEND = "send --me ann --to bob --body Review --diff"
TOKEN = "ghp_" + "A1b2C3d4E5f6G7h8I9" * 2
SIDE = {"cwd": "../side"}


@pytest.fixture
def repo(app, home):
    """The worktree `side` has one commit that `main` lacks, and `main` has moved on."""
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n[diff]\nnoprefix = true\n")
    app.sh("git init -q -b main; seq 50 > old; echo a > kept; echo '*.log' > .gitignore")
    app.mailbox("ann")
    app.sh(
        "git add . && git commit -qm start && git worktree add -q ../side && touch later && git add . && "
        "git commit -qm later && cd ../side && git mv old new && echo b >> kept && git commit -qam fix"
    )
    return app


def revision(repo, name):
    return repo.sh(f"git rev-parse {name}").out.strip()


def changed_since(repo, id):
    return repo.json(f"status {id}")["changed_since"]


def test_only_commits_are_sent_from_where_the_branch_left_main(repo):
    repo.sh("echo stray > notes; echo c >> kept", **SIDE)
    own = repo.json(f"{SEND} --head HEAD", **SIDE)
    assert (own["files"], own["uncommitted"]) == (["new", "kept", "old"], ["kept", "notes"])
    patch = repo.run(f"diff {own['id'][-8:]}").stdout
    assert b"rename from old" in patch and b"+b\n" in patch and b"+c" not in patch and b"later" not in patch
    for flags in ("", "--base main", "--base main..."):
        teammates = repo.json(f"{SEND} --head side {flags}")
        assert teammates["uncommitted"] == [] and repo.mailbox("cy").diff(teammates["id"]) == patch
    facts = {"base": revision(repo, "main~"), "head": revision(repo, "side"), "branch": "side"}
    assert all(repo.mailbox("bob").recv().context["git"].items() >= facts.items() for _ in range(4))
    assert "so not in the patch: kept, notes" in repo.run(f"{SEND} --head side", **SIDE).err
    assert "Not committed: kept, notes (--head would" in repo.run(f"{SEND} --base main...", **SIDE).err


def test_a_patch_of_commits_follows_its_branch(repo):
    id, pinned = (repo.json(f"{SEND} --head {head}", **SIDE)["id"] for head in ("HEAD", revision(repo, "side")))
    repo.sh("git commit -q --amend -m reworded; git rebase -q main; echo stray > notes", **SIDE)
    assert changed_since(repo, id) is False
    repo.sh("git add .; git commit -qm more; cd ../app; git worktree remove ../side", **SIDE)
    assert (changed_since(repo, id), changed_since(repo, pinned)) == (True, False)
    repo.sh("git branch -qD side")
    assert "the branch side is gone" in repo.run(f"status {id}").out


def test_uncommitted_work_is_unchanged_once_it_is_committed_and_rebased(repo):
    repo.sh("echo c >> kept", **SIDE)
    id = repo.json(f"{SEND} --base main...", **SIDE)["id"]
    repo.sh("git commit -qam more; git rebase -q main", **SIDE)
    assert changed_since(repo, id) is False
    repo.sh("echo d >> kept; git commit -qam most", **SIDE)
    assert changed_since(repo, id) is True


def test_secrets_in_commits_are_left_out_whatever_is_on_disk(repo):
    repo.sh(f"echo A=1 > .env; echo {TOKEN} > notes; echo {TOKEN} >> kept; git add .; git commit -qm more", **SIDE)
    sent = repo.json(f"{SEND} --head side --include .env")
    assert sent["left_out"] == ["kept", "notes"] and changed_since(repo, sent["id"]) is False
    shown = repo.run(f"diff {sent['id']}")
    assert "+A=1" in shown.out and TOKEN not in shown.out and "Left out of the patch: kept" in shown.err
    assert "would be empty" in repo.run(f"{SEND} --head side --base side~", status=2).err


def test_a_wrong_range_sends_nothing(repo):
    repo.sh("git init -q ../unborn; git branch amq/team/coder")
    repo.sh("git branch apart $(git commit-tree -m apart 'main^{tree}')")
    for flags, cwd, cause in (
        ("--head nowhere", ".", "give --head a branch"),
        ("--head coder", ".", "the branch amq/team/coder"),
        ("--head=--output=written", ".", "no commit"),
        ("--head main..side", ".", "no commit"),
        ("--head side --base nowhere", ".", "give --base a branch"),
        ("--head HEAD", ".", "no committed change that the main checkout lacks"),
        ("--head apart", ".", "no history in common"),
        ("--head side --include later", ".", "change no file later"),
        ("--head side --diff=false", ".", "add --diff"),
        (f"--head HEAD --root {repo.root}", "../unborn", "no commit yet"),
    ):
        assert cause in repo.run(f"{SEND} {flags}", cwd=cwd, status=2).err
    assert repo.files("bob") == []


@pytest.mark.parametrize("operation", ["merge", "rebase"])
def test_half_a_merge_or_rebase_is_not_sent_as_commits(repo, operation):
    repo.sh(f"echo other >> kept; git commit -qam other; git -C ../side {operation} main", status=1)
    assert f"`git {operation} --abort`" in repo.run(f"{SEND} --head HEAD", status=2, **SIDE).err
    assert f"`git {operation}` is not finished" in repo.run(SEND, **SIDE).err


def test_anyone_can_read_a_patch_exactly_and_it_stays_unread(repo):
    repo.sessions("qa")
    (repo.path / "kept").write_bytes(b"\x1b[2Jcaf\xe9\r\n")
    (repo.path / "logo").write_bytes(bytes(range(256)))
    id = repo.json(SEND.replace("bob", "bob@qa"))["id"][-8:]
    patch = repo.run(f"diff {id}").stdout
    assert hashlib.sha256(patch).hexdigest() in {path.name for path in (repo.root / "qa/meta/attachments").iterdir()}
    assert "+\\x1b[2Jcaf\\xe9\\r" in repo.on_terminal(f"diff {id}")
    stat = "+1 -1   kept\nbinary  logo\n2 files, +1 -1\ncreate mode 100644 logo\n"
    assert repo.run(f"diff {id} --stat").out == stat
    whole = repo.json(f"diff {id}")
    assert base64.b64decode(whole["patch_base64"]) == patch
    assert whole["files"][1] == {"path": "logo", "added": None, "removed": None}
    saved = repo.json(f"read {id} --me cy --save out")["saved"]
    assert saved == repo.mailbox("cy").save(id, repo.path / "out") == [str(repo.path / "out/changes.patch")]
    repo.run(f"read {id} --me cy", status=3)
    assert len(repo.files("bob", session="qa")) == 1
    assert f"`amq diff {id}`" in repo.run("recv --me bob --session qa").out
    reader = repo.start(f"diff {id}", stdout=subprocess.PIPE)
    reader.stdout.close()
    assert reader.stderr.read() == b""


def test_a_second_patch_is_saved_beside_the_first(repo):
    ids = [repo.json(f"{SEND} --head {head}")["id"] for head in ("side", "main --base main~")]
    saved = [repo.json(f"read {id} --me bob --save out")["saved"] for id in (*ids, ids[0])]
    assert saved == [[str(repo.path / f"out/changes{number}.patch")] for number in ("", "-2", "")]


def test_what_has_no_patch_is_named(repo):
    (path := repo.path / "changes.patch").write_text("no patch\n")
    facts = {"git": {"digest": hashlib.sha256(b"no patch\n").hexdigest()}}
    assert "has no patch; ask" in repo.run(f"diff {repo.send()}", status=3).err
    assert "--save" in repo.run(f"diff {repo.send(attach=[repo.path / 'kept', path], context=facts)}", status=3).err
    assert "cannot read this patch" in repo.run(f"diff {repo.send(attach=path, context=facts)} --stat", status=1).err
    assert "not found" in repo.run("diff 0a1b2c3d", status=3).err
    assert "nobody" in repo.run("diff nobody", status=3).err
    id = repo.json(f"{SEND} --head side")["id"]
    for stored in (repo.root / "meta/attachments").iterdir():
        stored.write_text("other")
    with pytest.raises(amq.AmqError, match="has been altered"):
        repo.mailbox("cy").diff(id)


def test_an_answer_from_a_worktree_says_where_that_stands(repo, home, monkeypatch):
    repo.sh("echo c >> kept; touch notes debug.log", **SIDE)
    id, head = repo.send(request=True), revision(repo, "side")
    repo.run(f"reply {id} Started --progress --me bob", **SIDE)
    repo.run(f"reply {id} Done --me bob", **SIDE)
    assert repo.run(f"reply {id} More --me bob", env={"PATH": ""}).err == ""
    assert "git cannot be run" in repo.run(f"reply {id} Most --me bob", env={"PATH": ""}, **SIDE).err
    carried = [mail.header.get("worktree") for mail in repo.mailbox("ann").thread(id)]
    assert carried == [None, None, {"branch": "side", "head": head, "uncommitted": 2}, None, None]
    assert f"\n  Worktree: side at {head[:12]}, 2 files not committed\n" in repo.run("recv --me ann").out
    assert f'"Done" (worktree: side at {head[:12]}, 2 files' in repo.run(f"status {id}").out
    monkeypatch.chdir(home / "side")
    amq.Mailbox("bob").reply(id, "From Python")
    assert repo.mailbox("ann").recv().header["worktree"] == carried[2]


def test_a_patch_that_another_host_keeps_is_compared_by_its_head(repo, caplog):
    (far := layer.Queue(repo.root).stand_in("far")).attach()
    far.add("", "eve")
    assert "could not be protected" not in caplog.text
    id = repo.json("send eve@far Review --me ann --diff --head side")["id"]
    for stored in repo.root.rglob("meta/attachments/*"):
        stored.unlink()
    assert changed_since(repo, id) is False
    repo.sh("echo c >> kept; git commit -qam more", **SIDE)
    assert changed_since(repo, id) is True


def test_a_repository_with_sha256_ids(app, home):
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n")
    app.sh("git init -q -b main --object-format=sha256; seq 9 > a; git add a; git commit -qm start")
    app.sh("git switch -qc fix; echo 10 >> a; git commit -qam fix; git switch -q main")
    id = app.json(f"{SEND} --head fix")["id"]
    app.sh("(echo 0; seq 9) > a; git commit -qam on; git rebase -q main fix; git switch -q main")
    assert changed_since(app, id) is False and app.run(f"diff {id} --stat").out.startswith("+1 -0  a\n")
