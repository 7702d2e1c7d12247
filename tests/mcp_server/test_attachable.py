"""The server runs outside the agent's sandbox, so it sends no file that the agent might not have."""

import json
import os

import pytest
from test_mcp import anyio_backend, call, connect, refusal  # noqa: F401

from amq import AmqError, Mailbox
from amq.base import secret_files
from amq.hosts.attachable import Attachable
from amq.mail.draft import Draft
from amq.mail.send.operations import Destination
from amq.queue import roots
from amq.queue.context import Context

pytestmark = pytest.mark.anyio
MARK = "what the agent may not read"


@pytest.fixture
def repo(app, home):
    (home / ".claude").mkdir()
    (home / ".claude/settings.json").write_text(json.dumps({"permissions": {"deny": ["Read(payroll/**)"]}}))
    app.sh(
        f"""set -e; git init -q; mkdir payroll build src; echo 'build/' > .gitignore
        echo old | tee payroll/may.csv payroll/gone.csv src/a.py build/tracked.txt
        git add -f .gitignore payroll src build; git -c user.name=a -c user.email=a@b commit -qm first
        echo '{MARK}' | tee ../key.txt ../other.txt payroll/may.csv build/out.log .env .git/notes .agent-mail/notes
        echo new > src/a.py; rm payroll/gone.csv; ln ../other.txt hard.txt
        ln -s ../key.txt link.txt; ln -s .. up; ln -s payroll/may.csv denied.txt; ln -s src/a.py fine.py"""
    )
    return app


def stored(app):
    return b"".join(path.read_bytes() for path in app.root.glob("meta/attachments/*")).decode()


@pytest.mark.slow
async def test_only_the_agents_own_work_can_be_attached(repo):
    refused = {
        "outside": ["~/key.txt", "../key.txt", "link.txt", "up/key.txt", "/proc/self/environ", "../no-such-file"],
        "settings.json does not let": ["payroll/may.csv", "denied.txt"],
        "Git ignores it": ["build/out.log"],
        "own files": [".git/notes", ".agent-mail/notes"],
        "hard link": ["hard.txt"],
        secret_files.reason(".env"): [".env"],
    }
    asked = repo.send(to="ann", me="bob")
    async with connect(repo, "--host", "claude", "--me", "ann") as ann:
        for reason, paths in refused.items():
            for path in paths:
                for tool, arguments in (("send", {"to": ["bob"]}), ("reply", {"id": asked})):
                    said = await refusal(ann, tool, **arguments, body="x", attach=["src/a.py", path])
                    assert reason in said and "`amq send` with `--attach`" in said, (path, said)
        assert repo.files("bob") == [] and stored(repo) == ""
        await call(ann, "send", to=["bob"], body="", attach=["src/a.py", "fine.py", "build/tracked.txt"])
    assert [entry["name"] for entry in repo.mailbox("bob").recv().attachments] == ["a.py", "fine.py", "tracked.txt"]


@pytest.mark.parametrize(("tool", "more"), [("send", {}), ("ask", {"timeout": 0})])
@pytest.mark.slow
async def test_a_patch_has_no_file_that_could_not_be_attached(repo, tool, more):
    async with connect(repo, "--me", "ann") as ann:
        assert "include" in await refusal(ann, tool, to=["bob"], body="Review", diff=True, include=[".env"], **more)
        result = await call(ann, tool, to=["bob"], body="Review", diff=True, **more)
    assert {".env", "hard.txt", "payroll/gone.csv", "payroll/may.csv"} <= set(result["left_out"])
    assert "+new" in stored(repo) and MARK not in stored(repo)


BORROWINGS = {
    "gitdir": "echo gitdir: $HOME/other/.git > .git",
    "link": "ln -s ~/other/.git .git",
    "commondir": "mkdir .git; cp ~/other/.git/HEAD .git; echo ~/other/.git > .git/commondir",
    "alternates": "git clone -q --shared --no-checkout ~/other .",
    "objects": "cp -r ~/other/.git .; rm -r .git/objects; ln -s ~/other/.git/objects .git",
}
OTHER = "git init -q ~/other; cd ~/other; echo x > a; git add a; git -c user.name=a -c user.email=a@b commit -qm a"


def send_diff_from(app, folder, monkeypatch):
    monkeypatch.chdir(folder)
    with checked(app) as draft:
        draft.diff = True
        draft.with_body(b"x")
        Mailbox("ann", root=app.root)._deliver(Destination(["bob"]), draft)


@pytest.mark.parametrize("borrowing", BORROWINGS)
def test_a_patch_has_no_files_of_another_repository(app, borrowing, monkeypatch):
    app.sh(f"set -e; ({OTHER}); mkdir work; cd work; {BORROWINGS[borrowing]}")
    with pytest.raises(AmqError, match=r"history of .* lies outside it"):
        send_diff_from(app, app.path / "work", monkeypatch)
    assert stored(app) == ""


@pytest.mark.parametrize("making", ["worktree add -q work", "-c protocol.file.allow=always submodule add ~/other work"])
def test_a_patch_can_be_made_in_a_worktree_or_a_submodule(repo, making, monkeypatch):
    repo.sh(f"set -e; ({OTHER}); git {making}; echo fresh > work/b.py")
    send_diff_from(repo, repo.path / "work", monkeypatch)
    assert "+fresh" in stored(repo)


def checked(app, *paths):
    return Attachable(roots.find(Context(print, str(app.path))), "claude", os.getpid()).checked(Draft(attach=paths))


def test_a_link_that_takes_a_files_place_leads_nowhere(repo, monkeypatch):
    monkeypatch.chdir(repo.path)
    with checked(repo, "src/a.py") as draft:
        repo.sh("ln -sf ../../key.txt src/a.py")
        with open(draft.stored["a.py"]) as file:
            assert file.read() == "new\n"

    def swap_while_judging(_):
        repo.sh("mv build built; mkdir ../away; cp ../key.txt ../away/tracked.txt; ln -s ../away build")
        return ""

    monkeypatch.setattr(secret_files, "reason", swap_while_judging)
    with pytest.raises(AmqError), checked(repo, "build/tracked.txt"):
        pass


def test_an_agent_in_the_home_folder_has_no_files_of_its_own(app, home, monkeypatch):
    app.sh("git init -q ..; echo x | tee ../notes mine")
    with pytest.raises(AmqError, match="outside"), checked(app, "notes"):
        pass
    monkeypatch.chdir(app.path)
    with pytest.raises(AmqError, match="outside"), checked(app, "../notes"):
        pass
    with checked(app, "mine") as draft:
        assert list(draft.stored) == ["mine"]


@pytest.mark.slow
async def test_a_patch_of_commits_has_only_what_the_agent_may_have(repo, home):
    repo.sh(
        f"""set -e; git branch start; git switch -qc fix; git mv payroll/may.csv moved.csv; git checkout -q moved.csv
        echo '* filter=x diff=x' > .gitattributes; git add -f .gitattributes src/a.py build/out.log .env
        git -c user.name=a -c user.email=a@b commit -qm more; git reset -q start; git branch sent ORIG_HEAD
        for name in filter.x.clean filter.x.smudge diff.x.textconv diff.x.command core.fsmonitor; do
            git config $name 'touch {home}/ran; cat'
        done"""
    )
    others = repo.send(me="bob", to="cy", attach=repo.path / "src/a.py")
    async with connect(repo, "--me", "ann", "--host", "claude") as ann:
        sent = await call(ann, "send", to=["bob"], body="Review", diff=True, head="sent", attach=["src/a.py"])
        patch = (await call(ann, "attachment", id=sent["id"][-8:]))["text"]
        assert (await call(ann, "attachment", id=others))["text"] == "new\n"
    assert sent["left_out"] == [".env", "build/out.log", "moved.csv", "payroll/may.csv"]
    assert "+new\n" in patch and MARK not in patch and not (home / "ran").exists() and len(repo.files("cy")) == 1
