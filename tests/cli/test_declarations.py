import os
import py_compile
import shlex
import subprocess
import sys
from types import ModuleType

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from support import AMQ

from amq.base.errors import UsageError
from amq.cli import _OwnModules, all_commands, all_groups, full
from amq.toolkit.declare import Command, Parameter

DECLARED = {name: Command(name, place) for name, place in all_commands().items()}
TYPER = full.build(all_commands(), all_groups(), run=lambda command, values: values)
VALUES = ["", " ", "bob", "a,b c", "0", "7", "-1", "0x10", "1m30s", "true", "F", "--json", "--", "-", "=", "a=b", "é"]


@st.composite
def calls(draw):
    command = DECLARED[draw(st.sampled_from(sorted(DECLARED)))]
    flag = st.sampled_from([*command.flags] * 3 + ["--bogus", "--no-update-check", "---json"])
    flag = flag | flag.map(lambda name: name[1:])
    value = st.sampled_from(VALUES)
    pieces = st.tuples(flag, value) | st.tuples(st.builds("{}={}".format, flag, value)) | st.tuples(flag | value)
    return command, [word for piece in draw(st.lists(pieces, max_size=4)) for word in piece]


@settings(max_examples=1500)
@given(calls())
@pytest.mark.slow
def test_the_small_parser_and_typer_agree(call):
    command, words = call
    normal, _ = command.normalize(words)
    try:
        theirs = TYPER.main([*command.name.split(), *normal], "amq", standalone_mode=False)
    except (typer.TyperException, UsageError):
        theirs = None
    assert command.parse(normal) == theirs


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("-me ann -limit=0x10 -json=false", {"me": "ann", "limit": 16, "json": False}),
        ("--json=0 --json --limit 010 --limit +3", {"json": True, "limit": 3}),
        ("--from --json --label a,b --label c", {"from_": "--json", "json": False, "label": ["a,b", "c"]}),
        ("--no-update-check --kind --no-update-check", {"kind": "--no-update-check"}),
    ],
)
def test_flags_follow_gos_habits(line, expected):
    command = DECLARED["list"]
    assert command.parse(command.normalize(line.split())[0]).items() >= expected.items()


@pytest.mark.parametrize("name", all_commands())
def test_each_command_explains_every_flag_and_has_an_example_that_parses(name):
    command = DECLARED[name]
    texts = full.Help(command)
    assert [
        p.name for p in (*command.words, *command.flags.values()) if not (texts.of(p) or p.name in texts.ignored)
    ] == []
    assert texts.ignored <= {flag.name for flag in command.flags.values()}
    assert [p.name for p in command.flags.values() if texts.of(p).startswith(("Not used", "No effect"))] == []
    line = texts.example.splitlines()[0].partition(f"amq {name}")
    assert line[1]
    words = shlex.split(line[2].partition(')"')[0].partition(" >")[0])
    assert command.parse(command.normalize(words)[0]) is not None


def test_an_annotation_that_the_parser_does_not_know_is_refused():
    with pytest.raises(TypeError, match="limit: a command cannot take int"):
        Parameter("limit", "int", 0)


def test_a_program_on_path_is_a_command_unless_the_name_is_ours(bare, home):
    for name in ("squad", "send", "claim", "swarm"):
        (path := home / f"amq-{name}").write_text('#!/bin/sh\necho theirs "$@"; exit 9\n')
        path.chmod(0o755)
    (home / "amq-notes").touch()
    bare.env["PATH"] = f"{home}:{os.environ['PATH']}"
    assert bare.run("squad up --me a", status=9).out == "theirs up --me a\n"
    assert bare.run("swarm", status=9).out == "theirs\n"
    for line in ("send", "claim bogus", "notes", "../squad"):
        assert bare.run(line, status=2).out == ""
    assert "`amq NAME` runs: squad, swarm\n" in bare.run("--help --all").out


@pytest.mark.parametrize("line", ["", "-h", "help", "help session create", "send -h", "session", "recv --me x --help"])
def test_help_goes_to_stdout(bare, line):
    assert bare.run(line).out.startswith("Usage: amq")


QUICK = [
    "send --me ann --to bob --body hi --context {} --json",
    "recv --me bob",
    "recv --me cy --json",
    "reply --me bob --id m --body hi",
    "drain --me bob --json",
    "list --me bob",
    "read --me bob --id m",
    "thread --id t",
    "env --json",
    "ack earlier --me bob",
    "search hello",
    "hook claude --me bob",
    "route explain --me ann --to bob --json",
]
ALLOWED = {"__future__", "_json", "errno", "fcntl", "gc", "select", "heapq", "_heapq"}


@pytest.mark.parametrize("line", QUICK)
def test_quick_commands_load_only_cheap_modules(app, line):
    def loaded(*argv):
        # -S leaves out what the test tools' start-up hooks import.
        env, event = {"PYTHONPATH": ":".join(sys.path)}, b'{"hook_event_name": "SessionStart"}'
        process = app.popen([sys.executable, "-S", "-X", "importtime", *argv], env=env, stdin=subprocess.PIPE)
        return {row.split("|")[-1].strip() for row in app.finish(process, input=event).err.splitlines()}

    app.put("m")
    app.put("earlier", box="inbox/cur")
    extra = loaded(AMQ, *line.split()) - loaded("-c", "import os" + ", sqlite3, zlib" * line.startswith("search"))
    assert "amq.cli" in extra
    assert {name for name in extra if name.split(".")[0] != "amq"} <= ALLOWED


def test_cached_bytecode_is_run_only_while_its_source_is_unchanged(tmp_path, monkeypatch):
    def value_after(source, changed):
        file.write_text(source)
        os.utime(file, (changed, changed))
        module = ModuleType("amq.sample")
        _OwnModules.find_spec("amq.sample", [str(tmp_path)]).loader.exec_module(module)
        return module.VALUE

    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr(sys, "pycache_prefix", None)
    file = tmp_path / "sample.py"
    assert value_after("VALUE = 1", 1000) == 1
    py_compile.compile(file, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    assert value_after("VALUE = 2", 1000) == 1  # As Python itself would: the time and the size are the same.
    assert value_after("VALUE = 2", 1001) == 2
    assert value_after("VALUE = 33", 1000) == 33
