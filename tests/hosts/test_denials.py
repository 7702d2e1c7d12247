"""Each host's own ways to keep a file from its model are understood."""

import json

import pytest

from amq.hosts import catalog, denials


def deny(*entries, key="deny"):
    return json.dumps({"permissions": {key: list(entries)}})


GEMINI_POLICY = """
[[rule]]
toolName = "read_file"
argsPattern = '\\x00"file_path":"[^"]*vault/'
decision = "ask_user"
priority = 10
[[rule]]
toolName = ["read_file"]
argsPattern = 'README'
decision = "allow"
priority = 20
"""
CASES = [
    ("claude", "~/.claude/settings.json", deny("Read(~/app/src/vault/**)")),
    ("claude", "~/.claude/settings.json", deny("Read(**/*.txt)", key="ask")),
    ("claude", "~/.claude/settings.json", deny("Read(/HOME/app/src/vault)")),
    ("claude", ".claude/settings.json", deny("Bash(rm *)", "Read(/src/vault/**)")),
    ("claude", ".claude/settings.json", deny("Read(vault/**)")),
    ("claude", ".claude/settings.json", deny("Read(./SRC/Vault/)")),
    ("claude", ".claude/settings.json", deny("Read(../app/src/vault/*.{md,txt})")),
    ("claude", ".claude/settings.local.json", "\ufeff// mine\r\n" + deny("Read(pay.txt)")),
    ("claude", ".claude/settings.json", '{"sandbox": {"filesystem": {"denyRead": ["~/", "./src/vault"]}}}'),
    ("claude", ".claude/settings.json", '{"sandbox": {"credentials": {"files": [{"path": "src/vault/pay.txt"}]}}}'),
    ("codex", "~/.codex/config.toml", '[permissions.p.filesystem.":workspace_roots"]\n"."="write"\n"**/*.txt"="deny"'),
    ("codex", ".codex/config.toml", '[permissions.p.filesystem]\n":root"="deny"\n"~"="deny"\n"~/app/src/vault"="none"'),
    ("gemini", ".geminiignore", "\ufeff*.md\r\n!README.md\r\nvault/\r\n"),
    ("gemini", "~/.gemini/policies/mine.toml", GEMINI_POLICY.replace("'README'", "'main'")),
    ("qwen", "~/.qwen/settings.json", deny("ReadFile(/src/vault/**)")),
    ("qwen", ".aiignore", "pay.*"),
    ("opencode", "~/.config/opencode/opencode.jsonc", '{"permission": {"*": "ask", "read": {"*.py": "allow"}}}'),
    ("opencode", "opencode.json", '{"agent": {"build": {"permission": {"read": {"src/v*.txt": "deny"}}}}}'),
    ("cursor", ".cursor/cli.json", deny("Read(src/vault/*)")),
    ("cursor", ".cursorignore", "/src/vault"),
    ("copilot", "~/.copilot/settings.json", '{"sandbox":{"userPolicy":{"filesystem":{"deniedPaths":["src/vault"]}}}}'),
]


@pytest.fixture
def write(bare, home):
    def write(name, text):
        path = home / name[2:] if name.startswith("~/") else bare.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text.replace("/HOME", f"/{home}").encode())
        return str(path)

    return write


def test_every_host_has_rules_and_cases():
    with_rules = {host.name for host in catalog.every() if type(host).read_denials is not catalog.Host.read_denials}
    assert with_rules == set(catalog.installable()) == {host for host, _, _ in CASES}


@pytest.mark.parametrize(("host", "file", "content"), CASES)
def test_a_denied_file_is_known_also_through_a_link_and_no_other_is(bare, write, host, file, content):
    secret, code, settings = write("src/vault/pay.txt", ""), write("src/main.py", ""), write(file, content)
    (bare.path / "link.py").symlink_to(secret)
    for name in (host, "a host that amq does not know"):
        denied = denials.of(name, str(bare.path))
        assert settings in denied.reason(secret)
        assert settings in denied.reason(str(bare.path / "link.py"))
        assert denied.reason(code) == ""


def test_the_highest_priority_of_geminis_policies_decides(bare, write):
    write("~/.gemini/policies/mine.toml", GEMINI_POLICY)
    denied = denials.of("gemini", str(bare.path))
    assert denied.reason(write("vault/pay.txt", "")) and not denied.reason(write("vault/README", ""))


def test_a_project_cannot_lift_what_the_user_denies(bare, write):
    write("~/.config/opencode/opencode.json", '{"permission": {"read": {"*.txt": "deny"}}}')
    write("opencode.json", '{"permission": "allow"}')
    assert denials.of("opencode", str(bare.path)).reason(write("pay.txt", ""))


def test_the_hosts_variables_and_command_line_count(bare, home, write):
    write("~/work/settings.json", deny("Read(a.txt)"))
    arguments = ["claude", "--disallowedTools", "Bash(git *),Read(b.txt)", f"--settings={deny('Read(c.txt)')}"]
    arguments += ["--allowedTools", "Read(d.txt)"]
    denied = denials.of("claude", str(bare.path), {"CLAUDE_CONFIG_DIR": str(home / "work")}, arguments)
    assert [bool(denied.reason(write(f"{name}.txt", ""))) for name in "abcd"] == [True, True, True, False]


def test_a_worktree_and_a_subfolder_are_held_to_the_projects_settings(bare, write):
    bare.sh("git init -q; git -c user.name=a -c user.email=a@b commit -q --allow-empty -m 1; git worktree add -q ../wt")
    write(".claude/settings.local.json", deny("Read(/src/pay.txt)"))
    for top in ("~/app", "~/wt"):
        secret = write(f"{top}/src/pay.txt", "")
        assert denials.of("claude", secret.removesuffix("/pay.txt")).reason(secret)


@pytest.mark.parametrize(
    ("host", "file", "content"),
    [
        ("claude", ".claude/settings.json", '{"permissions": {"deny": ["Read(x)"'),
        ("claude", ".claude/settings.json", deny("Read(" + "{a,b}" * 40 + ")")),
        ("gemini", "~/.gemini/policies/mine.toml", '[[rule]]\ntoolName = "*"\nargsPattern = "("'),
    ],
)
def test_settings_that_cannot_be_read_deny_everything(bare, write, host, file, content):
    write(file, content)
    assert "cannot tell" in denials.of(host, str(bare.path)).reason(write("main.py", ""))
