"""What a patch leaves out, who is told of that, and when the checkout still matches it."""

import hashlib
import os
import threading
from pathlib import Path

import pytest

import amq
from amq.mail.draft import Draft
from amq.mail.send import operations as sending

SEND = "send --me ann --to bob --body Review --diff"
MARKED = ("skip-worktree", "assume-unchanged")
TOKEN = "ghp_" + hashlib.sha256().hexdigest()[:36]


@pytest.fixture
def repo(app, home, monkeypatch):
    """A checkout in which a.py has been edited."""
    (home / ".gitconfig").write_text("[user]\nname = test\nemail = test@example.com\n[protocol.file]\nallow = always\n")
    app.sh("git init -q -b main; echo '*.log' > .gitignore; echo a > a.py; echo b > b.py; echo c > c.bin")
    app.sh("git add .gitignore .amqrc *.*; git commit -qm start; echo edit >> a.py")
    monkeypatch.chdir(app.path)
    return app


def add_submodule(repo):
    repo.sh("git init -q ../lib; cd ../lib; echo x > x; git add x; git commit -qm x")
    repo.sh("git submodule -q add ../lib vendor/lib; git commit -qm lib")


def add_filter(repo, where=".", scope=""):
    """It leaves a mark whenever it runs."""
    mark = repo.path.parent / "ran"
    repo.sh(f"git config {scope} filter.f.clean 'touch {mark}; tr a-z A-Z'", cwd=where)
    return mark


def send(repo, **options):
    return repo.mailbox("ann").send("bob", "Review", diff=True, **options)


def send_withholding(repo, withhold, **options):
    draft = Draft(diff=True, **options)
    draft.withhold = withhold
    return repo.mailbox("ann")._sender.send(sending.Destination(["bob"]), draft).sent


def patch(repo, sent):
    return Path(repo.mailbox("bob").save(sent.id, repo.path.parent / sent.id)[0]).read_text()


def changed(repo, sent):
    return repo.mailbox("ann").changed_since(sent.id)


def test_new_secrets_stay_out_however_git_knows_of_them(repo):
    repo.sh("git switch -qc fix; echo hidden > deploy_key.pem; git add deploy_key.pem; git commit -qm key")
    repo.sh("for name in .env .netrc id_rsa; do echo hidden > $name; done; git add .netrc; git add -N id_rsa")
    repo.sh(f"echo KEY= > .env.example; echo hidden {TOKEN} > notes.txt; ln -s .env link")
    sent = send(repo, base="main")
    assert sent.files == [".env.example", "link", "a.py"] and "hidden" not in patch(repo, sent)
    assert sent.left_out == [".env", ".netrc", "deploy_key.pem", "id_rsa", "notes.txt"]
    repo.sh("echo more >> .env")
    assert changed(repo, sent) is False
    repo.sh(f"echo {TOKEN} > late.py")
    assert changed(repo, sent) is True


def test_a_tracked_file_goes_even_if_it_is_moved_or_named_like_a_secret(repo):
    repo.sh("seq 9 > test.pem; seq 5 > .env; git add test.pem .env; git commit -qm fixtures")
    repo.sh("git mv test.pem moved.pem; echo 6 >> .env")
    sent = send(repo)
    assert sent.left_out == [] and "rename to moved.pem" in patch(repo, sent) and ".env" in sent.files


def test_a_secret_that_is_pasted_into_a_tracked_file_stays_out(repo):
    repo.sh(f"echo {TOKEN} > fixture.py; git add fixture.py; git commit -qm fixture")
    repo.sh(f"echo edit >> fixture.py; echo {TOKEN} >> b.py")
    sent = send(repo)
    assert (sorted(sent.files), sent.left_out, changed(repo, sent)) == (["a.py", "fixture.py"], ["b.py"], False)
    assert f"+{TOKEN}" not in patch(repo, sent) and f"+{TOKEN}" in patch(repo, send(repo, include="b.py"))


def test_the_sender_and_the_reader_are_told(repo):
    repo.sh("echo hidden > .env; touch new.py")
    result = repo.run(SEND)
    id = result.out.split()[1]
    assert "leaves out .env (it is named like" in result.err and "--include" in result.err
    assert "2 files: new.py (new), a.py" in result.err
    asked = repo.json("ask --me ann --to bob --body Review --diff --timeout 1ms", status=4)
    assert (asked["files"], asked["left_out"]) == (["new.py", "a.py"], [".env"])
    assert "Left out of the patch: .env" in repo.run(f"status {id} --me ann").out
    assert "Left out of the patch: .env" in repo.run("recv --me bob --limit 1").out
    assert "Left out of the patch: .env" in repo.run(f"read {id} --me bob").err
    assert repo.json("thread --id p2p/ann__bob")[0]["left_out"] == [".env"]
    assert repo.mailbox("bob").recv().left_out == [".env"]


def test_the_replies_of_the_library_list_the_files(repo):
    repo.sh("touch .env")
    bob = repo.mailbox("bob")
    reviewer = threading.Thread(target=lambda: bob.reply(bob.recv(timeout=60).id, "Fine"))
    reviewer.start()
    replies = repo.mailbox("ann").ask("bob", "Review", diff=True)
    reviewer.join()
    assert (replies[0].body, replies.files, replies.left_out) == ("Fine\n", ["a.py"], [".env"])


def test_include_sends_one_file(repo):
    repo.sh(
        "mkdir sub; echo shown > sub/.env; echo hidden > .env; echo shown > run.log; git init -q nested; touch nested/x"
    )
    result = repo.json(f"{SEND} --include .env --include run.log", cwd="sub")
    assert (result["files"], result["left_out"]) == (["run.log", "sub/.env", "a.py"], [".env", "nested"])
    assert repo.mailbox("ann").changed_since(result["id"]) is False
    repo.sh("echo more >> run.log")
    assert repo.mailbox("ann").changed_since(result["id"]) is True
    for path in ("missing", "sub", "../.gitconfig", ".git/config", "nested/x", ".agent-mail/meta/config.json"):
        with pytest.raises(amq.UsageError, match=r"no file|not a file|not one of the files"):
            send(repo, include=path)
    with pytest.raises(amq.UsageError, match="add diff"):
        repo.send(include=".env")


def test_a_patch_of_nothing_but_what_stays_out_is_refused_with_the_reason(repo):
    repo.sh("git checkout -q a.py; touch .env")
    with pytest.raises(amq.UsageError, match=r"leaves out \.env .* with include"):
        send(repo)
    add_submodule(repo)
    repo.sh("rm .env; echo edit >> vendor/lib/x")
    with pytest.raises(amq.UsageError, match=r"leaves out vendor/lib .* from inside it"):
        send(repo)


def test_a_submodule_is_named_and_watched_whatever_git_is_told_to_ignore(repo):
    add_submodule(repo)
    repo.sh("git config diff.ignoreSubmodules all; git config submodule.vendor/lib.ignore all")
    repo.sh("git config --global status.showUntrackedFiles no")
    clean = send(repo)
    assert (clean.left_out, changed(repo, clean)) == ([], False)
    repo.sh("echo new > vendor/lib/y")
    dirty = send(repo)
    assert (changed(repo, clean), dirty.left_out, changed(repo, dirty)) == (True, ["vendor/lib"], False)
    repo.sh("echo again >> vendor/lib/y")
    assert changed(repo, dirty) is True
    repo.sh("git add y; git commit -qm y", cwd="vendor/lib")
    moved = send(repo)
    assert moved.left_out == ["vendor/lib"] and "+Subproject commit" in patch(repo, moved)


@pytest.mark.parametrize("mark", MARKED)
def test_an_edit_that_git_is_told_to_overlook_is_named(repo, mark):
    repo.sh(f"git update-index --{mark} b.py")
    clean = send(repo)
    repo.sh("echo local >> b.py")
    edited = send(repo)
    assert (clean.left_out, changed(repo, clean)) == ([], True)
    assert (edited.files, edited.left_out, changed(repo, edited)) == (["a.py"], ["b.py"], False)
    assert "+local" in patch(repo, send(repo, include="b.py"))


@pytest.mark.parametrize(
    "setup",
    [
        "mkdir far; touch far/x; git add far; git commit -qm far; git sparse-checkout set --sparse-index near",
        "git update-index --split-index",
        "git config core.autocrlf true; printf 'b\\r\\n' > b.py",
        "git config core.fileMode false; chmod +x b.py",
        "echo one >> .git/info/exclude; echo two > ../list; git config core.excludesFile ~/list; touch one two",
        "rm -rf .git; git init -q --object-format=sha256; git add .gitignore .amqrc b.py c.bin; git commit -qm start",
        "git worktree add -q side; touch side/theirs; git init -q .agent-mail",
    ],
)
def test_what_git_does_not_count_as_a_change_is_none(repo, setup):
    repo.sh(setup)
    for sent in (send(repo), send_withholding(repo, lambda path: "")):
        assert (sent.files, sent.left_out, changed(repo, sent)) == (["a.py"], [], False)


def test_a_conflict_and_files_that_change_their_kind(repo):
    repo.sh("mkdir d; echo x > d/x; git add d; git commit -qam one; git switch -qc other HEAD~; echo other >> a.py")
    repo.sh("git commit -qam two; git merge -q main; rm -r d b.py; mkdir b.py; echo x > b.py/x; ln -s b.py d")
    sent = send(repo)
    assert sorted(sent.files) == ["a.py", "b.py", "b.py/x", "d"] and "+<<<<<<<" in patch(repo, sent)
    assert changed(repo, sent) is False


def test_the_files_of_amq_itself_stay_out(repo):
    repo.sh("mkdir -p tmp other/agents/bob/inbox/new; echo mail > other/agents/bob/inbox/new/1.md")
    result = repo.json(SEND, env={"TMPDIR": str(repo.path / "tmp")})
    assert (result["files"], result["left_out"]) == (["a.py"], ["other"])
    repo.sh("echo mail > other/agents/bob/inbox/new/2.md")
    assert repo.mailbox("ann").changed_since(result["id"]) is False


def test_mail_that_git_tracks_stays_out(app, monkeypatch):
    app.put("old", box="inbox/cur")
    app.sh("git init -q; git add -f .; echo edit >> .agent-mail/agents/bob/inbox/cur/old.md")
    monkeypatch.chdir(app.path)
    sent = send(app)
    assert (sent.files, sent.left_out, changed(app, sent)) == ([".amqrc"], [], False)


def test_the_limit_holds_for_a_file_that_git_knows_of(repo):
    repo.sh("touch dump; git add -N dump")
    os.truncate(repo.path / "dump", 101 << 20)
    with pytest.raises(amq.UsageError, match="dump is the largest"):
        send(repo)


def test_files_that_come_and_go_do_not_stop_a_patch(repo):
    build = repo.popen(["sh", "-c", "while :; do for n in $(seq 30); do echo $n > t$n.o; done; rm t*.o; done"])
    assert all("a.py" in send(repo).files for _ in range(5))
    assert build.poll() is None


def test_a_base_that_is_behind_its_upstream_is_pointed_out(repo, caplog):
    repo.sh("git switch -qc theirs; git commit -q --allow-empty -m 1; git commit -q --allow-empty -m 2")
    repo.sh("git switch -qc fix; git branch -q -u theirs main")
    send(repo, base="theirs...")
    assert not caplog.text
    send(repo, base="main...")
    assert "main is behind theirs, so the patch also has 2 commits" in caplog.text


def test_a_front_end_can_withhold_any_file(repo):
    repo.sh("echo hidden > gone.txt; git add gone.txt; git commit -qm more; git mv gone.txt moved.txt")
    repo.sh("echo hidden >> b.py; git add b.py; echo hidden > new.txt; echo hidden > run.log")
    sent = send_withholding(repo, lambda path: "" if path == str(repo.path / "a.py") else "denied", include=["run.log"])
    assert sent.left_out == ["b.py", "gone.txt", "moved.txt", "new.txt", "run.log"]
    assert sent.files == ["a.py"] and "hidden" not in patch(repo, sent) and changed(repo, sent) is False


def test_only_the_sender_itself_runs_a_filter(repo):
    mark = add_filter(repo, scope="--global")
    repo.sh("echo '*.bin filter=f' > .git/info/attributes; echo large > c.bin")
    outside = send_withholding(repo, lambda path: "")
    assert (outside.files, outside.left_out, mark.exists()) == (["a.py"], ["c.bin"], False)
    sent = send(repo)
    assert "+LARGE" in patch(repo, sent)
    repo.sh("git commit -qam done")
    mark.unlink()
    assert changed(repo, sent) is False
    repo.sh("echo larger > c.bin")
    assert changed(repo, sent) is True and not mark.exists()


def test_a_file_with_a_filter_that_was_only_touched_is_no_change(repo):
    add_filter(repo)
    repo.sh("echo '*.bin filter=f' > .git/info/attributes; touch -t 202001010000 c.bin; git commit -qm upper c.bin")
    sent = send(repo)
    assert changed(repo, sent) is False
    repo.sh("touch c.bin")
    assert changed(repo, sent) is None
    repo.sh("echo more >> b.py")
    assert changed(repo, sent) is True


def test_no_program_of_a_repository_inside_is_run(repo):
    add_submodule(repo)
    repo.sh("git init -q nested; echo x > nested/x; git -C nested add x")
    for where in ("vendor/lib", "nested"):
        mark = add_filter(repo, where)
        repo.sh(f"echo '* filter=f' > .gitattributes; echo y > x; git config core.fsmonitor 'touch {mark}'", cwd=where)
    sent = send(repo)
    assert (sent.left_out, changed(repo, sent)) == (["nested", "vendor/lib"], False)
    repo.sh("echo z > nested/x")
    assert changed(repo, sent) is True and not mark.exists()


@pytest.mark.parametrize("disguise", ["true", "rm -rf .git; echo gitdir: ../.git/worktrees/side > .git"])
def test_another_repository_is_checked_only_from_inside(repo, monkeypatch, disguise):
    repo.sh("git worktree add -q ../side; git init -q nested; echo x > nested/x")
    ann = repo.mailbox("ann")
    monkeypatch.chdir("nested")
    sent = send(repo)
    mark = add_filter(repo, "nested")
    repo.sh("echo '* filter=f' > nested/.git/info/attributes")
    assert ann.changed_since(sent.id) is False
    repo.sh(disguise, cwd="nested")
    assert repo.json(f"status {sent.id} --me ann")["changed_since"] is None
    assert "cannot tell" in repo.run(f"status {sent.id} --me ann").out and not mark.exists()


def test_settings_and_odd_names_are_no_change(repo):
    (repo.path / "é").write_text("x\n\ny\n")
    (repo.path / "logo").write_bytes(bytes(range(256)) * 9)
    (repo.path / "a\nb é.pem").write_text("x")
    sent = send(repo)
    repo.sh("git config core.quotePath false; git config core.compression 0; echo 'a.py -diff' > .git/info/attributes")
    assert changed(repo, sent) is False


def test_a_check_that_cannot_be_made_says_so(repo, caplog):
    sent = send(repo)
    repo.mailbox("bob").reply(sent.id, "Approved")
    assert "cannot tell" in repo.sh(f"ulimit -f 0; amq status {sent.id} --me ann").out
    (repo.path / ".git/index").write_text("damaged")
    assert changed(repo, sent) is None and "git says" in caplog.text
    answer = repo.json(f"ask --me ann --resume {sent.id}")
    assert answer["changed_since"] is None and "cannot tell" in answer["warnings"][0]


@pytest.mark.parametrize("setting", ["core.quotePath true", "core.quotePath false", "core.compression 0"])
def test_a_patch_without_a_fingerprint_is_made_again(repo, home, setting):
    """As amq 1.1.0 sent one: with every new file, and spelled by the sender's settings."""
    add_submodule(repo)
    ann = repo.mailbox("ann")
    repo.sh(f"git config {setting}; touch é .env; printf 'a\\0' > logo; cp .git/index ../index")
    making = "git add .; git diff-index --cached -p --binary --full-index -M HEAD > ../changes.patch"
    repo.sh(making, env={"GIT_INDEX_FILE": str(home / "index")})
    digest = hashlib.sha256((home / "changes.patch").read_bytes()).hexdigest()
    facts = {"checkout": str(repo.path), "base": repo.sh("git rev-parse HEAD").out.strip(), "digest": digest}
    sent = ann.send("bob", "Review", attach=home / "changes.patch", context={"git": facts})
    repo.sh("git config core.quotePath false")
    assert changed(repo, sent) is False
    repo.sh("echo edit >> vendor/lib/x")
    assert changed(repo, sent) is None
    repo.sh("echo edit >> .env")
    assert changed(repo, sent) is True
