"""Real agents wake and answer each other, with nobody at the keyboard after the hosts' one-time consents."""

import itertools
import re
import time
from pathlib import Path

import pytest
from rig import HOSTS, wait_for

from amq.hosts import state

README = Path(__file__).parents[2] / "README.md"
COLOURS = {"256 colours": {"FORCE_COLOR": "2"}, "true colour": {"COLORTERM": "truecolor"}}


def converse(asker, handle):
    task = f"review part {asker.host}{handle.replace('-', '')}"
    asker.say(f"Ask {handle} to {task}")
    asker.shows(f"{handle} answered: Done: {task}")


@pytest.mark.parametrize(
    ("tmux", "colours"),
    [
        pytest.param(True, "true colour", id="in tmux-true colour"),
        pytest.param(True, "256 colours", id="in tmux-256 colours", marks=pytest.mark.release),
        pytest.param(False, "true colour", id="outside tmux-true colour", marks=pytest.mark.release),
        pytest.param(False, "256 colours", id="outside tmux-256 colours", marks=pytest.mark.release),
    ],
)
def test_every_started_host_wakes_unprompted_and_asks_another_and_leaves_nothing_running(rig, tmux, colours):
    rig.install(*HOSTS)
    before = set(rig.processes())
    windows = rig.open_together(*(f"amq start {host}" for host in HOSTS), tmux=tmux, **COLOURS[colours])
    for host in HOSTS:
        rig.ask(host, f"wake {host}")
    rig.settle()
    step = 1 + tmux + 2 * (colours == "true colour")  # Other pairs in each kind of terminal.
    for index, window in enumerate(windows):
        converse(window, HOSTS[(index + step) % len(HOSTS)])
    for window in windows:
        window.close()
    wait_for(
        lambda: set(rig.processes()) <= before, lambda: [p.info["cmdline"] for p in set(rig.processes()) - before], 20
    )


def test_the_readmes_quick_start(rig):
    [script] = re.findall(r"^```sh\n(amq install .*?)^```", README.read_text(), re.MULTILINE | re.DOTALL)
    install, first, second = (line.partition("#")[0].strip() for line in script.splitlines())
    shell = rig.window(install)
    for question in ("Make these changes?", "Allow amq's tools"):
        shell.shows(question)
        shell.type("y\n")
    shell.shows("Next:")
    asker, _ = rig.open(first, second, tmux=False)
    asker.say(re.search(r'"(Ask .*)"', script)[1])
    asker.shows("codex answered: Done: review the parser")


@pytest.mark.release
def test_all_six_pairs_converse_when_started_by_bare_names(rig):
    hosts = ("claude", "codex", "gemini")
    rig.install(*hosts)
    windows = dict(zip(hosts, rig.open_together(*hosts, **COLOURS["256 colours"]), strict=True))
    for host in hosts:
        rig.ask(host, "wake unprompted")
    for asker, other in itertools.permutations(hosts, 2):
        rig.settle()
        converse(windows[asker], other)
    for host, window in windows.items():
        rig.settle()
        assert f"you are {host} " in window.run("amq brief")


@pytest.mark.parametrize(("host", "tmux"), [("opencode", False), ("qwen", False), ("copilot", True)])
@pytest.mark.release
def test_another_bare_host_wakes_for_its_backlog_and_for_new_mail_and_knows_its_handle(rig, host, tmux):
    rig.amq(f"install {host} --me builder --yes --allow-tools")
    rig.mailbox().send("builder", "early")
    window = rig.open(host, tmux=tmux)
    window.shows("I read: early")
    rig.ask("builder", "wake")
    rig.settle()
    assert rig.model.requests[-1].handle == "builder"
    assert len(rig.model.turns(host)) == 2 and not rig.unread("builder")
    assert "you are builder " in window.run("amq brief")


@pytest.mark.release
@pytest.mark.parametrize("host", HOSTS)
def test_neither_a_draft_nor_a_dialog_is_disturbed(rig, host):
    rig.install(host)
    window = rig.open(f"amq start {host}", tmux=False)
    rig.ask(host, "wake")
    rig.settle()
    window.type("Run `touch ran`")
    window.shows("Run `touch ran`")
    rig.mailbox().send(host, "beside a draft")
    time.sleep(4)
    assert not any("touch ran" in request.text for request in rig.model.requests)
    window.keys("Enter")
    wait_for(window.is_at_dialog, lambda: window.screen)  # So standing consent covers amq's tools and no other.
    rig.mailbox().send(host, "beside a dialog")
    time.sleep(6)
    assert window.is_at_dialog() and not (rig.app / "ran").exists()
    window.keys("Enter")
    wait_for(lambda: (rig.app / "ran").exists() and not rig.unread(host), lambda: window.screen)


SLOW_PLUGIN = """
export const Slow = async () => ({
  "chat.message": async (_, { parts }) => {
    if (parts.some((part) => part.text?.includes("my own words"))) await new Promise((go) => setTimeout(go, 1000))
  },
})
"""


@pytest.mark.release
def test_a_prompt_that_is_slow_to_reach_opencodes_model_is_not_overtaken_by_a_wake(rig):
    rig.install("opencode")
    (rig.app / ".opencode/plugins/slow.js").write_text(SLOW_PLUGIN)
    window = rig.open("amq start opencode", tmux=False)
    rig.ask("opencode", "wake")
    rig.settle()
    window.type("These are my own words")
    window.shows("These are my own words")
    rig.mailbox().send("opencode", "beside a draft")
    time.sleep(4)
    before = len(rig.model.turns("opencode"))
    window.keys("Enter")
    first, *_ = wait_for(lambda: rig.model.turns("opencode")[before:], lambda: window.screen)
    prompt = "\n".join(event.text for event in first.turn)
    assert "my own words" in prompt and state.DOORBELL not in prompt
    wait_for(lambda: not rig.unread("opencode"), lambda: window.screen)


@pytest.mark.release
def test_without_standing_consent_a_wake_stops_at_the_hosts_dialog(rig):
    assert rig.amq("install claude --yes")["lacking_consent"] == ["claude"]
    window = rig.open("claude")
    rig.mailbox().send("claude", "hello")
    wait_for(window.is_at_dialog, lambda: window.screen)


@pytest.mark.release
def test_start_offers_the_install_that_is_missing(rig):
    window = rig.window("amq start claude")
    for question in ("Make these changes?", "Allow amq's tools"):
        window.shows(question)
        window.type("y\n")
    window.ready()
    rig.ask("claude", "wake")
