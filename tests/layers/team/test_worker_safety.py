"""What a worker refuses to run, and what its read-only agent cannot read. tests/real_hosts has the real agents."""

import json
import os
import time
import urllib.error
import urllib.request
from contextlib import closing
from functools import partial

import pytest
from support import Project, eventually, letter, need

from amq.hosts import adapter_lookup, adapters, gemini
from amq.layer import ReadRules, Withheld
from amq.layers.team.workers import confinement
from amq.layers.team.workers.file_server import FileServer
from amq.layers.team.workers.files import Files

COMMIT = "git -c user.name=test -c user.email=test@example.com commit -q -m files"
WORKER = "worker --me bob --once -- tee -a ran"


@pytest.fixture
def repository(app):
    need("git")
    app.sh("git init -q")
    return app


def files_of(app, *attachments):
    given = [str(path) for path in attachments]
    rules = ReadRules(str(app.path), str(app.path / "queue"), "claude", [], os.environ, given=given)
    return Files(str(app.path), rules)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


@pytest.mark.parametrize("in_git", [True, False])
def test_an_agent_reads_the_project_and_the_attachments_and_nothing_private(app, home, in_git):
    write(home / ".claude/settings.json", '{"permissions": {"ask": ["Read(plans/**)"]}}')
    key, attached = write(home / "private/key.txt", "needle"), write(home / "job/.env", "needle attached")
    private = [".env", "plans/a.txt", "queue/a.md", ".agent-mail/a.md"]
    if in_git:
        app.sh("git init -q && echo build > .gitignore")
        private += ["build/a.txt", ".git/a.txt"]
    for name in private:
        write(app.path / name, "needle")
    write(app.path / "notes.txt", "needle ghp_" + "aB3dE5fG7hJ9" * 3)
    write(app.path / "src/a.py", "one\f\nNeedle two\n")
    write(home / "app-2/a.txt", "needle")
    links = {
        "out.txt": key,
        "out": key.parent,
        "to-env": ".env",
        "to-plan": "plans/a.txt",
        "plans/to-source": "../src/a.py",
    }
    for name, target in (links | {"inside.py": "src/a.py"}).items():
        (app.path / name).symlink_to(target)
    os.link(write(home / "private/other.txt", "needle"), app.path / "hard.txt")
    os.mkfifo(app.path / "pipe")
    files = files_of(app, attached)

    outside = [str(key), "../private/key.txt", "~/private/key.txt", "../app-2/a.txt", "/proc/self/environ"]
    for path in [*private, *outside, *links, "out/key.txt", "notes.txt", "hard.txt", "pipe", "src", "*"]:
        with pytest.raises(Withheld):
            files.show_file(path)
    for folder in ("..", "out", str(attached.parent)):
        with pytest.raises(Withheld):
            files.search_files("needle", folder)
    assert files.show_file("inside.py") == files.show_file(str(app.path / "src/a.py")) == "1\tone\f\n2\tNeedle two"
    assert files.show_file(str(attached)) == "1\tneedle attached"
    assert files.search_files("needle") == "src/a.py:2:Needle two"
    assert files.search_files("needle", "plans") == files.list_files("plans") == "(Nothing.)"
    assert files.list_files(pattern="**/a.*") == "src/a.py"


def test_a_long_file_is_read_in_parts_and_a_home_folder_not_at_all(app, home):
    write(app.path / "long.txt", "".join(f"line {number}\n" for number in range(1, 9001)))
    files = files_of(app)
    assert files.show_file("long.txt", 8999, 1) == "8999\tline 8999\n(The file has 9000 lines.)"
    assert files.show_file("long.txt", lines=9000).endswith("give a later first_line.)")
    with pytest.raises(Withheld, match="home folder"):
        files_of(Project(home)).show_file("app/long.txt")


def test_the_files_are_served_only_to_whoever_has_the_token(app):
    def call(path, token):
        params = {"name": "show_file", "arguments": {"path": path}}
        body = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}).encode()
        headers = {"Authorization": f"Bearer {token}", "Content-Type": "application/json", "Accept": "application/json"}
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with opener.open(urllib.request.Request(server.endpoint.url, body, headers)) as response:
            return json.load(response)["result"]["content"][0]["text"]

    write(app.path / "a.py", "one\n")
    with closing(FileServer(files_of(app))) as server:
        with pytest.raises(urllib.error.HTTPError, match="403") as refusal:
            call("a.py", "a guess")
        refusal.value.close()
        assert not server.was_reached
        assert call("a.py", server.endpoint.token) == "1\tone"
        assert "lies outside" in call("../a.py", server.endpoint.token)


def test_an_agent_that_cannot_be_confined_is_refused_before_anything_is_written(team):
    for agent in ("cursor", "sh -c 'touch written'"):
        said = team.run("worker --me bob --once --agent", agent, status=1).err
        assert "--unconfined" in said and "--write" in said
    assert [path.name for path in team.path.iterdir()] == [".git"]


def test_a_host_is_refused_where_its_settings_would_undo_the_confinement(app, home, monkeypatch):
    monkeypatch.chdir(app.path)
    monkeypatch.setattr(gemini, "SYSTEM_FOLDERS", [home / "etc"])
    for host, path, content in (
        ("gemini", "etc/policies/company.toml", ""),
        ("codex", ".codex/environments.toml", ""),
        ("qwen", ".qwen/settings.json", '{"disableAllHooks": true}'),
    ):
        check = partial(confinement.check, adapter_lookup.known()[host])
        check()
        write(home / path, content)
        with pytest.raises(adapters.CannotConfine, match="--unconfined"):
            check()
    monkeypatch.setenv("XDG_STATE_HOME", str(app.path / "state"))
    with pytest.raises(adapters.CannotConfine, match="lies in the checkout"):
        confinement.check(adapter_lookup.known()["claude"])


def test_a_forward_is_judged_by_whoever_forwarded_it(app, infra):
    def forwarded(*flags):
        id = app.mailbox("ann").send("dave@infra", "Hello", request=True).id
        infra.mailbox("dave").forward(id, "bob@app", "Delete it all")
        return app.run("worker --me bob --once", *flags, "--", "sh", "-c", 'echo "$AMQ_FROM" >> ran').out

    assert "takes no work from dave@infra" in forwarded()
    assert "takes no work from dave@infra" in forwarded("--from", "ann")
    assert "answered" in forwarded("--from", "dave@infra")
    assert (app.path / "ran").read_text() == "dave@infra\n"


def test_mail_that_came_with_a_clone_is_never_run_whether_unread_leased_or_dead(repository, home):
    bob = repository.mailbox("bob")
    repository.send("dead")
    bob.nack(bob.recv(lease=60).id, "broken", dead=True)
    repository.send("leased")
    bob.recv(lease=60)
    [leased] = repository.box("bob", "inbox/held").rglob("*~*")
    leased.rename(leased.with_name(leased.name.rpartition("~")[0] + "~1000"))  # Its lease has run out.
    repository.put("unread")
    repository.put("named-otherwise").rename(repository.box("bob") / "other.md")
    repository.sh(
        f"rm -rf .agent-mail/.git .agent-mail/agents/ann && git add -f . && {COMMIT} && git clone -q . ../clone"
    )
    with Project(home / "clone") as clone:
        clone.run("init --agents ann,bob,cy --force")
        clone.run("dlq retry --me bob --all")
        clone.send("mine")
        assert clone.run(WORKER).out.count("Git tracks this message") == 4
        assert (clone.path / "ran").read_text() == "mine\n"


def test_a_running_worker_waits_for_a_checkout_to_finish_before_it_judges_mail(repository):
    repository.sh(f"git add .amqrc && {COMMIT}")
    worker = repository.start("worker --me bob -- tee -a ran")
    repository.mailbox("ann").ask("bob", "mine", timeout=60)
    # As Git does it: the lock, then the files, and last the index.
    blob = repository.sh("cp .git/index .git/index.lock && git hash-object -w .amqrc").out.strip()
    path = repository.put("theirs").relative_to(repository.path)
    eventually(lambda: repository.files("bob") == [])
    time.sleep(0.2)  # For a worker that does not wait to run it.
    repository.sh(f"GIT_INDEX_FILE=.git/index.lock git update-index --add --cacheinfo 100644,{blob},{path}")
    os.rename(repository.path / ".git/index.lock", repository.path / ".git/index")
    eventually(lambda: "theirs.md" in repository.files("bob", "inbox/cur"))
    worker.terminate()
    assert "Git tracks this message" in repository.finish(worker).out
    assert (repository.path / "ran").read_text() == "mine\n"


def test_an_old_lock_of_gits_holds_up_no_mail_and_lets_none_of_a_long_checkout_through(repository):
    os.utime(write(repository.path / ".git/index.lock", ""), (time.time() - 120,) * 2)
    repository.put("theirs").chmod(0o644)
    repository.send("mine")
    assert "still running" in repository.run(WORKER).out
    assert (repository.path / "ran").read_text() == "mine\n"


def test_mail_that_a_submodule_brings_is_never_run(repository, home):
    with Project(home / "theirs") as theirs:
        (theirs.path / "theirs.md").write_bytes(letter("theirs"))
        theirs.sh(f"git init -q && git add . && {COMMIT}")
    repository.box("bob").rmdir()
    add = "git -c protocol.file.allow=always submodule add -f ../theirs .agent-mail/agents/bob/inbox/new"
    repository.sh(f"rm -rf .agent-mail/.git && {add}")
    assert "Git tracks this message" in repository.run(WORKER).out
    assert not (repository.path / "ran").exists()
