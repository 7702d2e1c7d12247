"""Whether a patch is exactly what a commit would bring to a branch."""

import hashlib

import pytest

import amq
from amq import layer
from amq.base import git
from amq.mail.patches.checkout_state import state_of


@pytest.fixture
def repo(app, home):
    """On the branch `fix`. Its person's settings would spoil `git diff` and `git apply`."""
    (home / ".gitconfig").write_text(
        "[user]\nname = test\nemail = test@example.com\n[diff]\nnoprefix = true\nrenames = false\n"
        "[apply]\nwhitespace = fix\nignoreWhitespace = change\n[core]\ncompression = 9\n"
    )
    app.sh("git init -q -b main; seq 50 > numbers; seq 100 150 > old; echo a > tool")
    app.mailbox("ann")
    app.sh("git add . && git commit -qm start && git switch -qc fix")
    return app


def sent(repo, flags=""):
    repo.run(f"send --me ann --to bob --body Review --diff {flags}")
    return repo.mailbox("bob").recv()


def forged(repo, patch, base):
    (path := repo.path.parent / "changes.patch").write_bytes(patch)
    facts = {"base": base, "head": revision(repo, "fix"), "digest": hashlib.sha256(patch).hexdigest()}
    repo.send(attach=path, context={"git": facts})
    return repo.mailbox("bob").recv()


def revision(repo, name):
    return repo.sh(f"git rev-parse {name}").out.strip()


def covers(repo, mail, commit="fix"):
    path, base = repo.root / "meta/attachments" / mail.attachments[0]["sha256"], mail.context["git"]["base"]
    return layer.patch_covers(str(path), base, str(repo.path), commit, "main")


def test_uncommitted_work_is_covered_once_exactly_that_is_committed(repo):
    repo.sh("mv old new; chmod +x tool; echo 'trailing ' >> numbers; ln -s tool link")
    (repo.path / "logo.png").write_bytes(bytes(range(256)) * 9)
    mail = sent(repo)
    assert not covers(repo, mail)
    repo.sh("git add . && git commit -qm first")
    assert covers(repo, mail)
    repo.sh("git commit -q --amend -m reworded")
    assert covers(repo, mail)
    for change in ("chmod -x tool", "echo >> logo.png", "sed -i.old 's/trailing /trailing/' numbers; rm *.old"):
        repo.sh(f"git switch -qC other fix; {change}; git commit -qam later")
        assert not covers(repo, mail, "other")


def test_what_the_patch_lacks_is_not_covered(repo):
    repo.sh("echo unseen >> tool; git commit -qam first; echo 51 >> numbers; echo KEY=1 > .env")
    of_the_last_commit, of_both = sent(repo), sent(repo, "--base main")
    repo.sh("git commit -qam second")
    assert not covers(repo, of_the_last_commit) and covers(repo, of_both)
    repo.sh("git add .env; git commit -qm third")
    assert not covers(repo, of_both)


@pytest.mark.parametrize("catching_up", ["merge --no-edit", "rebase"])
def test_a_change_is_covered_after_catching_up_unless_it_was_altered(repo, catching_up):
    repo.sh("sed 's/^20$/twenty/' numbers > new; mv new numbers; git commit -qam fix")
    mail = sent(repo, "--base main")
    repo.sh(
        "git switch -q main; (echo 0; sed 's/^22$/near/' numbers) > moved; rm numbers; git add .; git commit -qm on"
    )
    assert covers(repo, mail)
    repo.sh(f"git switch -q fix; git {catching_up} -q main")
    assert covers(repo, mail)
    repo.sh("echo slipped in >> moved; git commit -qa --amend --no-edit")
    assert not covers(repo, mail)


def test_a_merge_that_undoes_others_work_is_not_covered(repo):
    repo.sh(
        "git switch -qc left main; touch left; git add .; git commit -qm left;"
        "git switch -qc right main; touch right; git add .; git commit -qm right;"
        "git switch -q main; git merge -q left; git merge -q --no-edit right;"
        "git switch -qC fix left; echo b >> tool; git commit -qam fix"
    )
    mail = sent(repo, "--base left")
    repo.sh("git switch -qC honest fix; git merge -q --no-edit right")
    repo.sh("git switch -qC ours fix; git merge -q --no-edit -s ours main")
    repo.sh("git switch -qC crossed fix; git merge -q --no-edit -s ours right")
    assert [covers(repo, mail, name) for name in ("honest", "ours", "crossed")] == [True, False, False]


def test_a_forged_message_covers_nothing(repo):
    repo.sh("sed 's/^20$/twenty/' numbers > new; mv new numbers; git commit -qam fix")
    main, patch = revision(repo, "main"), repo.sh("git -c diff.noprefix=false diff main fix").stdout
    assert covers(repo, forged(repo, patch, main))
    assert not covers(repo, forged(repo, patch.replace(b"@@ -17,7 +17,7", b"@@ -40,7 +40,7"), main))
    assert not covers(repo, forged(repo, b"no patch", "--all"))
    repo.sh("git switch -qc decoy main; git mv numbers notes; git commit -qm decoy")
    assert not covers(repo, forged(repo, patch.replace(b"numbers", b"notes"), revision(repo, "decoy")))


def test_a_check_that_cannot_be_made_is_an_error(repo):
    repo.sh("echo b >> tool; git commit -qam fix; git switch -q --orphan apart; git commit -q --allow-empty -m apart")
    repo.sh("git switch -q fix")
    mail = sent(repo, "--base main")
    assert not covers(repo, mail, "apart")
    with pytest.raises(amq.AmqError, match="no commit of"):
        covers(repo, mail, "--all")
    (repo.root / "meta/attachments" / mail.attachments[0]["sha256"]).unlink()
    with pytest.raises(amq.AmqError, match="cannot be checked"):
        covers(repo, mail)


def test_a_checkouts_state_is_read_without_running_its_programs(repo, home):
    repo.sh("git worktree add -q inside -b inside; git worktree add -q ../side -b side; git init -q -b new ../empty")
    for setting in ("filter.x.clean", "core.fsmonitor"):
        repo.sh(f"git config {setting} 'touch {home}/ran; cat'")
    repo.sh("echo '* filter=x' > .gitattributes; echo c > tool; mv old new; mkdir d; touch d/a d/b", cwd="../side")
    head, paths = revision(repo, "main"), [".gitattributes", "d/a", "d/b", "new", "old", "tool"]
    assert state_of(home / "side") == ("side", head, paths)
    assert not (home / "ran").exists()
    (repo.path / ".git/HEAD").write_text(f"{head}\n")
    assert state_of(repo.path) == ("", head, [])
    assert state_of(home / "empty") == ("new", "", [])
    with pytest.raises(amq.AmqError, match="not the top of a Git checkout"):
        state_of(home)


def test_a_git_that_is_too_old_is_named():
    layer.require_git(git.version(), "this")
    with pytest.raises(layer.GitError, match=r"this needs Git 99\.0 or later, and this is \d"):
        layer.require_git((99, 0), "this")
