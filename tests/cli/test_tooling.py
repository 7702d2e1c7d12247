"""presence, who, cleanup, coop, the shell helpers, and tables."""

import json
import os
import re

import pytest
from support import need


def test_presence_set_keeps_the_wakers_keys_and_drops_the_old_note(app):
    path = app.box("bob", "presence.json")
    path.write_text(json.dumps({"status": "x", "note": "old", "notifier_status": "up"}))
    record = app.json("presence set --me bob --status busy")
    assert record == json.loads(path.read_text())
    assert (record["status"], record["notifier_status"], "note" in record) == ("busy", "up", False)


def test_presence_set_creates_nothing_under_a_mistyped_root(app):
    app.run("presence set --me bob --status busy --root typo", status=3)
    assert not (app.path / "typo").exists()


def test_only_sending_and_draining_touch_presence(app):
    app.put("m")
    for line in ("list", "watch", "read --id m", "drain", "thread --id t"):
        app.run(f"{line} --me bob")
    assert not app.box("bob", "presence.json").exists()


def test_who_lists_sessions_and_never_the_queues_next_door(bare):
    for name in ("one", "two"):
        bare.run("init --agents ann --root", str(bare.path / name))  # A relative root is also looked for above.
    assert bare.json("who --root one") == []
    for name in ("_archive", "dev"):
        bare.run(f"session create {name} --root one")
    bare.run("presence set --me user --status here --root one/dev")
    [session] = bare.json("who --root one")
    assert [(agent["handle"], agent["active"]) for agent in session["agents"]] == [("ann", False), ("user", False)]


def test_cleanup_takes_only_old_drafts_of_this_root(app, infra):
    def old(name):
        path = app.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("x")
        os.utime(path, (0, 0))
        return str(path)

    drafts = [old(f"agents/bob/{name}") for name in (".presence.json.tmp-1", "dlq/tmp/x", "receipts/.r.tmp-1")]
    for name in ("extensions/x/.a.tmp-1", ".wake.state.tmp-1", "inbox/new/m.md", "notes"):
        old(f"agents/bob/{name}")
    old("dev/agents/bob/inbox/tmp/x")
    (app.box("bob", "inbox/tmp") / "fresh").write_text("x")
    aside, journal = old("agents/cy/.wake.lock.quarantined.20260101T000000.000000000Z"), old("meta/launch/journal.json")
    assert app.json("cleanup --tmp-older-than 1h --dry-run")["candidates"] == drafts
    before = set(app.snapshot())
    assert app.json("cleanup --tmp-older-than 1h --wake-quarantine-older-than 1h --yes") == {"removed": 4}
    app.run("cleanup --launch-journal --yes", status=2)
    app.json("cleanup --launch-journal --yes --root .agent-mail")
    assert before - set(app.snapshot()) == {*drafts, aside, journal}


def test_coop_init_force_keeps_the_rest_of_amqrc(bare):
    bare.amqrc(Root="old", project="p", peers={"q": "../q"})
    bare.run("coop init", status=1)
    bare.json("coop init --force")
    assert json.loads((bare.path / ".amqrc").read_text()) == {
        "Root": ".agent-mail",
        "project": "p",
        "peers": {"q": "../q"},
    }


def test_coop_init_counts_other_spellings_in_gitignore_as_present(bare):
    (bare.path / ".gitignore").write_bytes(b"/.agent-mail\r\n/.amqrc\r\n")
    assert bare.json("coop init")["gitignore_updated"] is False


def test_coop_init_refuses_a_bare_repository(bare):
    bare.sh("git init -q --bare . && amq coop init", status=5)


def test_coop_exec_becomes_the_program_and_leaves_it_stdin_and_default_signals(bare):
    script = 'echo "$$ $AM_ME $AM_SESSION $0 $1"; cat; kill -PIPE $$'
    words = ["-c", script, "--", "--", "-x"]
    agent = bare.start("coop exec --no-wake sh", *words, env={"AM_ME": "other"}, stdin=-1)
    assert bare.finish(agent, status=-13, input=b"y\nrest").out == f"{agent.pid} sh collab -- -x\nrest"


def test_coop_exec_creates_nothing_when_it_refuses(bare):
    (bare.path / "docs").mkdir()
    (bare.path / "docs/a").touch()
    before = bare.snapshot()
    bare.run("coop exec --no-wake true", input=b"n\n", status=1)
    bare.run("coop exec --no-wake --root docs true", status=3)
    bare.run("coop exec --no-wake --root q --no-init true", status=1)
    bare.run("coop exec --no-wake -y --session agents true", status=2)
    bare.run("coop exec --no-wake -y no-such-program", status=1)
    assert bare.snapshot() == before


def test_coop_exec_takes_the_default_session_from_the_launch_file(app):
    (app.path / ".amq").mkdir()
    (app.path / ".amq/launch.json").write_text('{"default_session": "main", "agents": [{"handle": "lead"}]}')
    result = app.run("coop exec --no-wake --me bob printenv AM_SESSION")
    assert (result.out, "deprecated" in result.err) == ("main\n", True)
    assert app.json("session list")["sessions"][0]["agents"] == ["bob", "lead", "user"]


def test_a_root_that_coop_exec_made_can_be_used_at_once(bare):
    assert bare.run("coop exec --no-wake --root q --me ann amq send --to user --body hi").err == ""


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_shell_functions_pass_the_session_and_keep_the_sandbox(bare, shell):
    need(shell)
    stub = "function amq; echo $argv; end" if shell == "fish" else 'amq() { echo "$*"; }'
    functions = bare.run("shell-setup", env={"SHELL": f"/bin/{shell}"}).out
    assert bare.sh(f"{stub}\n{functions}\namc\namx dev\namg -v x", shell=shell).out.splitlines() == [
        "coop exec claude", "coop exec --session dev codex", "coop exec grok -v x",
    ]  # fmt: skip
    assert "--dangerously-bypass" in bare.run("shell-setup --codex-bypass-sandbox").out


@pytest.mark.parametrize("shell", ["sh", "zsh", "fish"])
def test_an_awkward_root_survives_evaluation(bare, shell):
    need(shell)
    root = bare.path / 'it\'s "a" $HOME \\ é 日本'
    script = "amq env --shell fish --root $R | source" if shell == "fish" else 'eval "$(amq env --root "$R")"'
    assert bare.sh(f"{script}; printenv AM_ROOT", shell=shell, env={"R": str(root)}).out == f"{root}\n"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("dl", ["dlq"]),
        ("dlq re", ["read", "retry"]),
        ("recv --fol", ["--follow"]),
        ("recv --me b", ["bob"]),
        ("send --to ann,c", ["ann,cy"]),
        ("send --to d", ["dave@infra"]),
        ("send --project infra --to d", ["dave"]),
        ("send --project i", ["infra"]),
        ("recv --session q", ["qa"]),
    ],
)
@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_completion_offers_commands_handles_sessions_and_peers(app, infra, shell, line, offered):
    need(shell)
    script = {
        "bash": f'eval "$(amq completion bash)"; COMP_WORDS=(amq {line}); COMP_CWORD={len(line.split())}; '
        '_amq_completion amq; printf "%s\\n" "${COMPREPLY[@]}"',
        "fish": f"amq completion fish | source; complete -C 'amq {line}'",
    }[shell]
    assert sorted(row.split("\t")[0] for row in app.sh(script, shell=shell).out.splitlines()) == offered


def test_zsh_completion_never_evaluates_a_peers_name(app):
    need("zsh")
    app.amqrc(root=".agent-mail", peers={"infra": "x", "a';touch pwned;'": "y"})
    script = 'compdef() {}; _arguments() { print -r -- "$@"; }; eval "$(amq completion zsh)"; '
    script += 'words=(amq send --project ""); CURRENT=4; _amq_completion'
    assert app.sh(script, shell="zsh").out == '*: :(("infra"))\n'


@pytest.mark.parametrize("line", ["list --me bob", "who", "dlq list --me bob", "doctor --ops"])
def test_tables_have_colour_at_a_terminal_only(app, line):
    app.put("a", b"junk")
    app.run("drain --me bob")
    app.put("m", subject="[bold]x[/bold] :smile: \x1b[2J", priority="urgent")
    coloured, plain = app.on_terminal(line), app.on_terminal(line, env={"NO_COLOR": "1"})
    assert re.search(r"\x1b\[[\d;]*3\dm", coloured) and "\x1b[2J" not in coloured
    assert "\x1b" not in plain + app.run(line).out
    heading = app.run(line).out.splitlines()[0].split()
    assert (plain.splitlines()[0].split() == heading) != line.startswith("list")  # A pipe gets none from `list`.
    assert ("[bold]x[/bold] :smile:" in plain) == line.startswith("list")


@pytest.mark.parametrize("line", ["upgrade", "swarm list", "integration"])
def test_commands_that_are_not_provided_say_what_to_use(bare, line):
    assert "is not provided; " in bare.run(line, status=2).err
