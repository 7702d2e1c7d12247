import json
import shutil
import sys

import platformdirs.macos
import platformdirs.unix
import pytest
from support import REPO

from amq.queue.context import user_dir


def test_roots_are_found_in_order_of_precedence(app, home):
    def source(line="env", **env):
        return app.json(line, env=env)["root_source"]

    (home / ".amqrc").write_text('{"root": "mail"}')
    (home / ".amqrc").chmod(0o600)
    assert source("env --root x", AM_ROOT="x") == "flag"
    assert source(AM_ROOT="x") == "env"
    assert source(AMQ_GLOBAL_ROOT="x") == "project_amqrc"
    (app.path / ".amqrc").unlink()
    assert source(AMQ_GLOBAL_ROOT="x") == "global_env"
    assert source() == "global_amqrc"
    (app.path / ".git").mkdir()
    assert source() == "auto_detect"
    shutil.rmtree(app.root)
    assert "cannot determine root" in app.run("env", status=5).err


@pytest.mark.parametrize("chosen", ["", "relative", "/somewhere"])
@pytest.mark.parametrize(("system", "dirs"), [("linux", platformdirs.unix.Unix), ("darwin", platformdirs.macos.MacOS)])
def test_per_user_paths_agree_with_platformdirs(monkeypatch, chosen, system, dirs):
    monkeypatch.setenv("XDG_CONFIG_HOME", chosen)
    monkeypatch.setenv("XDG_CACHE_HOME", chosen)
    expected = dirs("amq").user_config_dir, dirs("amq").user_cache_dir
    monkeypatch.setattr(sys, "platform", system)
    assert (user_dir("config"), user_dir("cache")) == expected


def test_a_user_config_stands_in_for_a_missing_home_amqrc(bare, home):
    path = home / "conf/amq/config.json"
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps({"root": "mail"}))
    path.chmod(0o600)
    assert bare.json("env", env={"XDG_CONFIG_HOME": str(home / "conf")})["root"] == str(home / "mail")


def test_the_example_amqrc_works_when_copied(bare):
    bare.amqrc((REPO / ".amqrc.example").read_bytes())
    bare.run("init --agents ann,bob")
    bare.json("send --me ann --to bob --body hi")
    assert bare.json("recv --me bob")["count"] == 1
    assert bare.json("env")["project"] == "app"


def test_init_in_a_checkout_makes_an_ignored_queue_at_its_top(bare):
    bare.sh("git init -q . && mkdir src && printf 'build' > .gitignore && git add . && cd src && amq init --agents ann")
    assert bare.root.is_dir()
    assert (bare.path / ".gitignore").read_text().startswith("build\n")
    assert bare.sh("git ls-files --others --exclude-standard").out == ""


def test_a_refused_init_creates_nothing(app):
    before = app.snapshot()
    app.run("init --agents zed", status=1)
    app.run("init --agents Zed --force", status=2)
    assert app.snapshot() == before


def test_an_amqrc_that_others_may_change_is_refused_with_the_repair(app):
    (app.path / ".amqrc").chmod(0o664)
    app.sh(app.run("env", status=1).err.split("`")[1])
    app.run("env")


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b'{"root": ".agent-mail", "Root": "other"}', "appears twice"), (b'{"project": "app"}', 'no "root" key')],
)
def test_an_amqrc_that_names_no_one_root(bare, content, cause):
    bare.amqrc(content)
    result = bare.run("list --me bob", status=None)
    assert result.status != 0 and cause in result.err
