"""Which calls are the person's."""

import pty
import shutil
import sys

import pytest

RESUME = "amq wake resume --me bob"  # One of the things that only the person may do.
# Running a hook gets it an agent's record. It then runs a command, on the terminal that is its stdin if there is one.
RECORDED = """
import fcntl, os, subprocess, sys, termios
subprocess.run("amq hook claude --me ann".split(), input=b'{"hook_event_name": "Stop"}')
take_terminal = (lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)) if os.isatty(0) else None
sys.exit(subprocess.run(sys.argv[1].split(), start_new_session=True, preexec_fn=take_terminal).returncode)
"""


@pytest.mark.parametrize("variable", ["CLAUDECODE", "CURSOR_AGENT", "AMQ_JOB", "AMQ_SEAT"])
def test_a_variable_of_a_hosts_or_of_amqs_marks_an_agent(app, variable):
    for line in ("wake resume --me bob", "ui --no-open")[: 2 if variable == "CLAUDECODE" else 1]:
        refused = app.run(line, env={variable: "1"}, status=6)
        assert "only the person can" in refused.err and f"({variable} is set)" in refused.err and refused.out == ""


def test_a_pinned_terminal_is_the_persons(app):
    app.run("wake resume", env={"AM_ME": "bob", "AM_ROOT": str(app.root), "TMUX": "/tmp/x,1,0", "CI": "true"})


@pytest.mark.parametrize("trick", ["", "HOME=$HOME/. ", "HOME=$HOME/link "])
def test_removing_the_variable_does_not_help(app, home, trick):
    (home / "link").symlink_to(home)
    refused = app.sh(f"{trick}env -u CLAUDECODE {RESUME}; exit $?", env={"CLAUDECODE": "1"}, status=6)
    assert "which has CLAUDECODE set" in refused.err


def test_a_test_suite_that_an_agent_runs_is_the_person_in_its_scratch_home(app, home):
    app.sh(f"HOME=$HOME/scratch env -u CLAUDECODE {RESUME}; exit $?", env={"CLAUDECODE": "1"})


@pytest.mark.parametrize(("program", "status"), [("codex", 6), ("cursor", 0), ("code", 0)])
def test_a_host_is_known_by_its_program_and_an_editor_is_none(app, home, program, status):
    (home / program).symlink_to(shutil.which("sh"))
    app.sh(f"{RESUME}; exit $?", shell=str(home / program), status=status)


def test_a_host_that_an_interpreter_runs_is_known_by_its_script(app, home):
    (home / "node").symlink_to(shutil.which("sh"))
    (home / "gemini").write_text(f"{RESUME}; exit $?")
    refused = app.finish(app.popen([home / "node", "-u", home / "gemini"]), 6)
    assert "it runs under gemini" in refused.err


def test_a_recorded_agent_counts_unless_it_only_provides_the_terminal(app):
    argv = [sys.executable, "-c", RECORDED, RESUME]
    assert "it runs under the agent ann" in app.finish(app.popen(argv, start_new_session=True), 6).err
    master, slave = pty.openpty()
    with open(master), open(slave):
        app.finish(app.popen(argv, start_new_session=True, stdin=slave))


def test_an_agent_cannot_answer_a_proposal_as_user(app):
    app.run("effect init --approver user")
    for line in ("approve x", "deny x", "review"):
        assert "only the person can" in app.run(f"effect {line} --me user", env={"AMQ_JOB": "1"}, status=6).err
