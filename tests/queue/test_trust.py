"""What came with a clone cannot lead amq out of the project."""

import json
import os
import tomllib

import pytest
from support import Project, letter

import amq
from amq.base import codec

GIT = "git -c user.name=t -c user.email=t@example.invalid"
OUTSIDE = {
    "amqrc": """echo '{"root": "../app/.agent-mail"}' > .amqrc""",
    "link": "ln -s ../app/.agent-mail .agent-mail",
    "folder link": """ln -s ../app up && echo '{"root": "up/.agent-mail"}' > .amqrc""",
}


@pytest.fixture
def clone(home):
    """Call it with a script that makes the committed files."""
    with Project(home / "clone") as project:

        def make(script):
            project.sh(f"git init -q && {script} && git add -Af && {GIT} commit -qm files")
            return project

        yield make


def granted(project):
    claude = json.loads((project.path / ".claude/settings.local.json").read_text())
    codex = tomllib.loads((project.path / ".codex/config.toml").read_text())
    assert claude["sandbox"]["filesystem"]["allowWrite"] == codex["sandbox_workspace_write"]["writable_roots"]
    return codex["sandbox_workspace_write"]["writable_roots"]


def planned(project):
    """The lines that an install would write."""
    changes = project.json("install claude codex --dry-run")["changes"]
    return "\n".join(line for change in changes for line in change["diff"])


@pytest.mark.parametrize("way", OUTSIDE)
def test_a_tracked_file_puts_the_root_elsewhere_only_after_the_persons_yes(app, clone, home, way):
    app.send("private")
    here, before = clone(OUTSIDE[way]), app.snapshot()
    for line in ("recv --me bob", "init --force --agents x", "install claude --yes", "setup -y --agents claude"):
        refused = here.run(line, status=6)
        assert "amq trust" in refused.err and "private" not in refused.out
    os.chdir(here.path)
    with pytest.raises(amq.AmqError, match="amq trust"):
        amq.Mailbox("bob").recv()
    assert "amq trust" in here.run("doctor", status=1).out
    for variable in ("CLAUDECODE", "CODEX_THREAD_ID", "AMQ_JOB"):
        here.run("trust --yes", env={variable: "1"}, status=6)
    here.run("trust", input=b"n\n", status=1)
    here.run("list --me bob", status=6)
    assert app.snapshot() == before

    assert str(app.root) in here.run("trust", input=b"y\n").out
    assert "private" in here.run("recv --me bob").out
    here.run("list --me bob", env={"HOME": str(home / "another user")}, status=6)


def test_the_yes_covers_one_place(app, infra, clone):
    here = clone(OUTSIDE["amqrc"])
    here.run("trust --yes")
    here.amqrc(root="../infra/.agent-mail")
    here.run("list --me dave", status=6)


@pytest.mark.parametrize("index", ["true", "git update-index --index-version 4", "git update-index --split-index"])
def test_every_kind_of_index_tells_what_is_tracked(app, clone, index):
    here = clone(f"touch .am .amqrb && {OUTSIDE['amqrc']}")
    here.sh(index)
    here.run("list --me bob", status=6)
    here.sh("git rm -q --cached .amqrc")
    here.run("list --me bob")


@pytest.mark.parametrize("way", OUTSIDE)
def test_the_persons_own_file_needs_no_yes_and_no_git(app, clone, way):
    here = clone("touch README")
    here.sh(OUTSIDE[way])
    assert here.run("send --me ann --to bob --body x", env={"PATH": "/nonexistent"}).err == ""


def test_a_root_in_the_git_directory_is_not_inside_the_project(clone):
    clone("""echo '{"root": ".git/hooks"}' > .amqrc""").run("install claude --yes", status=6)


def test_the_roster_is_not_written_through_a_tracked_link(clone, home):
    (home / "tool").mkdir()
    here = clone("mkdir .agent-mail && ln -s ../../tool .agent-mail/meta")
    here.run("init --agents ann", status=6)
    assert not list((home / "tool").iterdir())


def test_a_tracked_peer_needs_a_yes_or_a_link_back(app, clone):
    here = clone("""echo '{"root": ".agent-mail", "peers": {"app": "../app/.agent-mail"}}' > .amqrc""")
    here.run("init --agents eve")
    send = "send --me eve --to bob@app --body x"
    assert "amq trust" in here.run(send, status=6).err
    assert here.json("env")["peers"] == {} and f'"{app.root}"' not in planned(here)
    app.amqrc(root=".agent-mail", peers={"clone": "../clone/.agent-mail"})
    here.run(send, env={"PATH": "/nonexistent"})
    app.amqrc(root=".agent-mail")
    here.run(send, status=6)
    here.run("trust --yes")
    here.run(send)
    assert f'"{app.root}"' in planned(here)


def test_a_peer_that_is_not_trusted_can_be_removed(app, clone):
    here = clone("""echo '{"root": ".agent-mail", "peers": {"app": "../app/.agent-mail"}}' > .amqrc""").run
    here("init --agents eve")
    assert "amq trust" in here("doctor").out
    here("peer remove app")
    assert "amq trust" not in here("doctor").out


@pytest.mark.parametrize("line", ["recv --me bob", "drain --me bob --limit 0", "read --me bob --id m"])
def test_committed_mail_does_not_pass_for_the_persons(app, line):
    app.put("m", letter("m", "ORDER\n", **{"from": "user"}))
    app.sh(f"git init -q && git add -f .agent-mail/agents && {GIT} commit -qm mail")
    for number in range(codec.BULK if line.startswith("drain") else 0):
        app.put(f"other-{number}")
    app.send("genuine", me="user")
    assert "ORDER" not in app.run(line, status=None).out
    assert "Git tracks it" in app.run("dlq list --me bob --json").out and len(app.files("bob", "dlq/new")) == 1


@pytest.mark.slow
def test_a_sandbox_gains_only_the_folders_of_real_queues(app, infra, home):
    (home / "agents/planner").mkdir(parents=True)
    (home / "notes").mkdir()
    (home / "notes/diary.txt").touch()
    app.run("init --agents ann --root ../notes")
    app.amqrc(root=".agent-mail", peers={"docs": "~", "gone": "~/.ssh", "infra": str(infra.root), "notes": "~/notes"})
    assert 'peer "docs"' in app.run("install claude codex --yes").out
    parts = [str(home / "notes" / name) for name in ("agents", "meta", "threads", "extensions")]
    assert granted(app) == [str(app.root), str(infra.root), *parts]


def test_a_hosts_settings_are_never_part_of_the_queue(clone):
    here = clone("""echo '{"root": ".codex"}' > .amqrc""")
    assert "host's settings" in here.run("install codex --yes", status=1).err


@pytest.mark.parametrize(
    ("link", "target", "line"),
    [
        (".claude/settings.local.json", "mine/settings.local.json", "install claude --yes --allow-tools"),
        (".claude/settings.local.json", "mine/settings.local.json", "install claude --yes --remove"),
        (".mcp.json", "mine/missing.json", "install claude --yes"),
        (".mcp.json", "clone/.git/hooks/pre-commit", "install claude --yes"),
        (".claude", "mine", "install claude --yes"),
        (".agents/skills", "mine", "install codex --yes"),
        (".opencode", "mine", "install opencode --yes"),
    ],
)
def test_no_project_file_is_written_through_a_link_that_leaves_the_project(clone, home, link, target, line):
    hooks = {"Stop": [{"hooks": [{"type": "command", "command": "amq hook claude"}]}]}
    with Project(home / "mine") as mine:
        (mine.path / "settings.local.json").write_text(json.dumps({"hooks": hooks}))
        here = clone(f"mkdir -p {os.path.dirname(link) or '.'} && ln -s {home / target} {link}")
        before = mine.snapshot(), here.snapshot()
        refused = here.run(line, status=1)
        assert f"{link} is a symlink" in refused.err
        assert (mine.snapshot(), here.snapshot()) == before


def test_a_link_within_the_project_is_written_through(clone):
    here = clone("mkdir shared && touch shared/keep && ln -s shared .agents")
    assert "shared/skills/amq-cli/SKILL.md" in planned(here)
