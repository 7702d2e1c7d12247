"""Codex gets a permission profile for commits only where it would displace no choice of the user's."""

import tomllib

import pytest

from amq.hosts import catalog

ACCESS = {"/repo/own": True, "/repo/own/commondir": False}


@pytest.fixture
def worktree(home, monkeypatch):
    (home / ".codex").mkdir()
    (home / "tree/.codex").mkdir(parents=True)
    (home / "tree/.git").touch()
    monkeypatch.chdir(home / "tree")
    return home / "tree"


def added(*arguments, version="codex-cli 0.177.3"):
    return catalog.named("codex").sandbox_arguments(arguments, ACCESS, lambda: version)


def test_the_profile_keeps_the_roots_that_would_have_been_writable(home, worktree):
    (home / ".codex/config.toml").write_text('sandbox_workspace_write.writable_roots = ["/outranked"]')
    (worktree / ".codex/config.toml").write_text("sandbox_workspace_write.writable_roots = ['/my \"queue\"']")
    settings = tomllib.loads("\n".join(added("--model", "m", "-c", "model_reasoning_effort=low")[1::2]))
    assert settings["permissions"][settings["default_permissions"]] == {
        "extends": ":workspace",
        "filesystem": {'/my "queue"': "write", "/repo/own": "write", "/repo/own/commondir": "read"},
    }


@pytest.mark.parametrize(
    "setting",
    [
        'sandbox_mode = "read-only"',
        'default_permissions = "mine"',
        "sandbox_workspace_write.network_access = true",
        'projects."/app".trust_level = "untrusted"',
        "projects = 1",
        "not TOML",
    ],
)
def test_a_sandbox_in_the_settings_is_left_alone(home, worktree, setting):
    (home / ".codex/config.toml").write_text(setting)
    assert added() == []


def test_so_is_one_in_the_arguments_and_an_older_codex(worktree):
    assert added("--sandbox=read-only") == added("-s", "read-only") == added(version="codex-cli 0.130.0") == []
