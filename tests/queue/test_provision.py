"""The steps that give a project its queue."""

import pytest

from amq import AmqError
from amq.queue import config
from amq.queue.context import Context
from amq.queue.provision import Project


def project(path, root=None):
    return Project(Context(print, str(path)), root)


def steps(found):
    return [*found.queue_steps("dev", ["bob", "ann"]), *found.ignore_steps(["local.json"]), *found.amqrc_steps()]


def test_nothing_is_written_until_a_step_is_taken_and_then_none_is_left(bare):
    planned = steps(project(bare.path, "mail"))
    assert [step.name for step in planned] == ["provision", "provision", "roster_final", "gitignore", "amqrc"]
    assert not list(bare.path.iterdir())
    for step in planned:
        step.take()
    assert (bare.path / "mail/dev/agents/ann/inbox/new").is_dir()
    assert (bare.path / ".gitignore").read_text().splitlines()[1:] == ["mail/", "local.json"]
    assert steps(project(bare.path)) == []


def test_a_linked_worktree_gets_the_main_checkouts_queue(app):
    app.sh("git init -q && git -c user.name=t -c user.email=t@example.com commit -q --allow-empty -m start")
    app.sh("git worktree add -q ../side")
    found = project(app.path.parent / "side")
    assert (found.queue, found.amqrc_steps()) == (str(app.root), [])


@pytest.mark.parametrize(
    ("script", "directory", "root", "cause"),
    [
        ("", "..", None, "home directory"),
        ("mkdir below", "below", None, "already covers this directory"),
        ("", ".", "other", "names another root"),
        ("""echo '{"root": "q", "default_session": "x"}' > .amqrc""", ".", None, "default_session"),
        ("ln -s elsewhere .gitignore", ".", None, "is a symlink"),
    ],
)
def test_a_project_that_cannot_be_set_up_is_told_why(app, script, directory, root, cause):
    app.sh(script)
    with pytest.raises(AmqError, match=cause):
        steps(project((app.path / directory).resolve(), root))


def test_a_new_team_leaves_the_other_agents_on_the_roster(app):
    for step in project(app.path).queue_steps("dev", ["lead"], dropped=["cy"]):
        step.take()
    assert config.roster(str(app.root)) == ["ann", "bob", "lead"]
