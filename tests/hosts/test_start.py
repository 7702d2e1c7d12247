"""`amq start` on a real pseudo-terminal, with plain programs as agents. tests/real_hosts has the real hosts."""

import json
import os
import select
import signal
import sys
import termios
import unicodedata

import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import AMQ, eventually, has_ended

from amq.hosts import state
from amq.hosts.wake import screen
from amq.hosts.wake.mirror import Mirror
from amq.queue import config

AGENT = """
import readline, subprocess, sys
while True:
    line = input("> ")
    print(line, file=open("heard", "a"), flush=True)
    if line.startswith(": amq"):
        subprocess.run(["amq", "drain"], stdout=subprocess.DEVNULL)
    if line == "ask":
        print("answer", input("Delete everything? [y/n]\\n> "), file=open("heard", "a"), flush=True)
        print("\\n" * 5)
"""


class Terminal:
    """The person's side."""

    def __init__(self, app, *argv):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.master, (30, 60))  # Narrow enough to wrap the doorbell.
        self.modes, self.seen = termios.tcgetattr(self.slave), b""
        env = {"TERM": "xterm-256color", "PS1": "$ "}
        self.process = app.popen(argv, env=env, preexec_fn=lambda: os.login_tty(os.dup(self.slave)))

    def shows(self, text):
        def is_there():
            while select.select([self.master], [], [], 0)[0]:
                self.seen += os.read(self.master, 1 << 16)
            assert b"Traceback" not in self.seen, self.seen
            return text in self.seen

        eventually(is_there)
        before, _, self.seen = self.seen.partition(text)
        return before

    def type(self, keys):
        while keys:
            keys = keys[os.write(self.master, keys) :]


@pytest.fixture
def terminal(app):
    opened = []

    def open_terminal(*argv):
        opened.append(Terminal(app, *argv))
        return opened[-1]

    yield open_terminal
    for each in opened:
        os.close(each.slave)
        if each.master >= 0:
            os.close(each.master)


@pytest.fixture
def start(terminal):
    return lambda code, me="bob": terminal(AMQ, "start", sys.executable, "--me", me, "--", "-c", code)


def heard(app):
    return path.read_text().splitlines() if (path := app.path / "heard").exists() else []


def test_any_program_with_a_prompt_is_woken_for_its_backlog_and_for_new_mail(app, start):
    app.send()
    start(AGENT)
    eventually(lambda: len(app.files("bob", "inbox/cur")) == 1)
    app.send()
    eventually(lambda: len(app.files("bob", "inbox/cur")) == 2)
    assert heard(app) == [state.DOORBELL] * 2
    assert app.json("wake check --me bob")["live_wake"]


@pytest.mark.slow
def test_a_draft_and_a_dialog_get_the_bell_and_no_keys(app, start):
    person = start(AGENT)
    person.shows(b"> ")
    person.type(b"ask\x01")
    person.shows(b"ask")
    app.send()
    person.shows(b"there is a draft")
    assert heard(app) == []
    person.type(b"\r")
    person.shows(b"a dialog may be open")
    person.type(b"n\r")
    eventually(lambda: heard(app) == ["ask", "answer n", state.DOORBELL])


def test_keys_pressed_while_the_doorbell_is_typed_come_after_it(app, start):
    person = start(AGENT)
    app.send()
    person.shows(b": amq")
    person.type(b"mine\r")
    eventually(lambda: heard(app) == [state.DOORBELL, "mine"])


def test_what_the_terminal_says_of_itself_does_not_hold_the_doorbell_back(app, start):
    person = start("import os, tty; tty.setraw(0); os.write(1, b'> ')\nwhile b'amq' not in os.read(0, 99): pass")
    person.shows(b"> ")
    app.send()
    eventually(lambda: person.type(b"\x1b[I\x1b[3;1R") or person.process.poll() == 0)


def test_every_byte_passes_both_ways_and_the_terminal_is_left_as_it_was(app, start):
    paste = b"\x1b[200~" + bytes(range(256)) * 1000 + b"\x1b[201~"
    code = f"""
import sys, tty
tty.setraw(0)
print("ready", end="", flush=True)
sys.stdout.buffer.write(sys.stdin.buffer.read({len(paste)}) * 8 + b"\\x1b[38;2;1;2;3mend")
sys.exit(7)
"""
    person = start(code)
    person.shows(b"ready")
    person.type(paste)
    assert person.shows(b"\x1b[38;2;1;2;3mend") == paste * 8
    assert person.process.wait(20) == 7
    assert termios.tcgetattr(person.slave) == person.modes
    assert app.json("wake check --me bob")["wake_status"] == "missing"


def test_the_size_and_its_changes_reach_the_agent(start):
    code = """
import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
while True:
    print(tuple(os.get_terminal_size()), flush=True)
    signal.sigwait([signal.SIGWINCH])
"""
    person = start(code)
    person.shows(b"(60, 30)")
    termios.tcsetwinsize(person.master, (11, 99))
    person.shows(b"(99, 11)")


@pytest.mark.parametrize("name", ["SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGKILL", "ctrl-c", "hang-up"])
def test_however_it_is_ended_the_agent_ends_too_and_nothing_is_left(terminal, name):
    person = terminal(AMQ, "start", "sh", "--me", "bob", "--", "-c", "echo ready; exec sleep 100")
    person.shows(b"ready")
    started = psutil.Process(person.process.pid).children(recursive=True)
    number = {"ctrl-c": signal.SIGINT, "hang-up": signal.SIGHUP}.get(name) or getattr(signal, name)
    if name == "ctrl-c":
        person.type(b"\x03")
    elif name == "hang-up":
        os.close(person.master)
        person.master = -1
    else:
        person.process.send_signal(number)
    assert person.process.wait(20) == -number
    eventually(lambda: all(map(has_ended, started)))


def test_ctrl_z_gives_the_shell_back_and_fg_resumes(app, terminal):
    (app.path / "agent.py").write_text(AGENT)
    person = terminal("bash", "--norc", "-i")
    person.type(f"amq start {sys.executable} --me bob -- agent.py\r".encode())
    person.shows(b"> ")
    person.type(b"\x1a")
    person.shows(b"Stopped")
    app.send()
    person.type(b"echo $((6 * 7))\r")
    person.shows(b"42")
    assert heard(app) == []
    person.type(b"fg\r")
    eventually(lambda: heard(app) == [state.DOORBELL])


def test_a_second_agent_of_one_program_gets_a_free_handle_and_a_restart_takes_its_name_back(app, terminal):
    def run():
        person = terminal(AMQ, "start", "sh", "--", "-c", 'echo "I am $AM_ME."; exec sleep 100')
        person.shows(b"I am ")
        return person, person.shows(b".").decode()

    (first, one), (_, two) = run(), run()
    assert (one, two) == ("sh", "sh-2")
    assert {"sh", "sh-2"} <= set(config.roster(str(app.root)))
    first.process.kill()
    first.process.wait()
    assert run()[1] == "sh"


def test_of_two_agents_with_one_handle_the_second_is_woken_once_the_first_has_gone(app, start):
    first = start("input('ready')")
    first.shows(b"ready")
    eventually(lambda: app.json("wake check --me bob")["live_wake"])
    start(AGENT).shows(b"> ")
    first.type(b"\r")
    first.process.wait(20)
    app.send()
    eventually(lambda: heard(app) == [state.DOORBELL])


def test_the_root_is_that_of_a_bare_agent_unless_a_session_is_named(app):
    app.sessions("dev")
    bare = json.loads(app.run("start amq --me new -- env --json").out)
    assert (bare["root"], bare["root_source"], bare["me"]) == (str(app.root), "project_amqrc", "new")
    pinned = json.loads(app.run("start amq --session dev -- env --json").out)
    assert (pinned["session_name"], pinned["me"]) == ("dev", "amq")
    assert app.run("send --me ann --to new --body hi").err == ""


def test_refusals_start_nothing_and_write_nothing(app):
    before = app.snapshot()
    assert "was not found" in app.run("start no-such-program", status=1).err
    assert "not a valid handle" in app.run("start true --me Bob", status=2).err
    assert "amq session create" in app.run("start true --session typo", status=3).err
    assert app.snapshot() == before


def test_a_file_that_is_no_program_is_reported(app, terminal):
    (path := app.path / "junk").write_bytes(b"\0")
    path.chmod(0o755)
    person = terminal(AMQ, "start", "./junk")
    person.shows(b"could not be run")
    assert person.process.wait(20) == 126


def test_a_missing_queue_is_made_only_if_a_person_agrees(bare):
    assert "nothing was started" in bare.run("start cat", input=b"y\n", status=3).err
    assert bare.snapshot() == {}
    person = Terminal(bare, AMQ, "start", "true")
    person.type(b"y\r")
    assert person.process.wait(20) == 0 and "true" in config.roster(str(bare.root))
    os.close(person.master)
    os.close(person.slave)


def test_a_prompt_that_hides_what_is_typed_gets_nothing(app, start):
    person = start("import getpass; print(getpass.getpass('password> '), file=open('heard', 'w'))")
    person.shows(b"password> ")
    app.send()
    person.shows(b"hides what is typed")
    person.type(b"secret\r")
    eventually(lambda: heard(app) == ["secret"])


def test_a_suspended_agent_can_be_killed_from_the_shell(terminal):
    person = terminal("bash", "--norc", "-i")
    person.type(b"amq start sh --me bob -- -c 'echo $((6 * 7)); exec sleep 100'\r")
    person.shows(b"42")
    started = psutil.Process(person.process.pid).children(recursive=True)
    person.type(b"\x1a")
    person.shows(b"Stopped")
    person.type(b"kill %1\r")
    eventually(lambda: all(map(has_ended, started)))


def drawn(*outputs, rows=6):
    mirror = Mirror(rows, 40)
    for output in outputs:
        mirror.add(output.encode() if isinstance(output, str) else output)
        mirror.catch_up()
    return screen.input_line(*mirror.capture(), own_screen=True)


@pytest.mark.parametrize(
    ("output", "typed"),
    [
        ("> \x1b[2mhint\x1b[22m", ""),
        ("> \x1b[38;2;2;2;2mdark", "dark"),
        ("> \x1b[>4;2mdraft", "draft"),
        ("> \x1b[<u\x1b[=1;1u\x1b[4:3m\x1bP+q544e\x1b\\\x1b]8;;http://x\x07\x1b[>4;?m\x1b[5 q", ""),
        ("> \u25cf\ufe0edraft", "\u25cfdraft"),
        *((f"> {unseen}draft", "draft") for unseen in "\ufeff\u2060\u2068\u202a\u200b\u034f\x01\x7f\U000e0001"),
        ("> \x1b[?1049han editor", None),
        ("> \x1b[?1049h\x1b[Han editor\x1b[?1049l", ""),
        ("> old\x1b[1S\x1b[H> ", ""),
        ("> \x1b[s\x1b[4;1Hstatus\x1b[u", ""),
        ("> \x1b[?25l", None),
        ("$ rm old \\\r\n> ", None),
        ('$ rm "old\r\n> notes\r\n> ', None),
        ("Overwrite?\r\n1. Yes\r\n2. No\r\n> ", None),
        ("❯ a draft\r\n  > ", "adraft>"),
        ("\x1b[?25l > \x1b[7m \x1b[27m Type your message or @path/to/file", ""),
    ],
)
def test_the_mirror_follows_what_terminals_do_however_the_output_is_cut(output, typed):
    assert drawn(output) == typed
    assert drawn(*(bytes([byte]) for byte in output.encode())) == typed


def test_no_character_hides_the_draft_behind_it():
    unplaceable = (c for c in map(chr, range(0x20, 0x110000)) if unicodedata.category(c) in ("Cf", "Mn", "Me", "Mc"))
    assert [c for c in unplaceable if "draft" not in (drawn(f"> {c}draft", rows=1) or "draft")] == []


@pytest.mark.parametrize("accent", ["\u0301", "\x1b[m\u0316"])
def test_a_flood_of_accents_on_one_letter_is_cut_short(accent):
    typed = drawn(f"> x{accent * 3000}draft")
    assert typed.endswith("draft") and 6 < len(typed) < 30


PIECES = ["\x1b", "\x1b[", "?", ">", ";", ":", " ", "\x9b", "\x07", "\n", "\r", "é", "字", "\u0301", "1049", "99999"]


@given(st.lists(st.sampled_from([*PIECES, *"0123789ABCDHJKLMPSTXcdhlmrsu@]#("])), st.integers(1, 9), st.integers(1, 9))
def test_no_output_breaks_the_mirror(pieces, rows, columns):
    mirror = Mirror(4, 6)
    for _ in range(2):
        mirror.add("".join(pieces).encode())
        mirror.resize(rows, columns)
    assert mirror.capture()[0].count("\n") == rows - 1
