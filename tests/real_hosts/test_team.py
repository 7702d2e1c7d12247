"""A team that `setup` and `launch` bring up, with each agent in a worktree of its own."""

import json
import re
import shlex
import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from model import LISTED_IN_THE_BRIEF
from rig import HOSTS, Window, wait_for

from amq import layer
from amq.hosts import catalog

README = (Path(__file__).parents[2] / "README.md").read_text()
SETUP, LAUNCH, *LANDING, STOP = re.search(r"```sh\n(amq setup .*?)```", README, re.DOTALL)[1].splitlines()
TEAM = {"lead": "claude", "coder": "codex", "tester": "opencode"}
SESSION = "collab"


def amq(rig, line, cwd=None, status=0):
    """From a shell in the rig's tmux, so that launch uses that server."""
    env = rig.env | {"TMUX": f"{rig.home}/tmux,0,0"}
    argv = ["amq", *shlex.split(line), "--json"]
    done = subprocess.run(argv, cwd=cwd or rig.app, env=env, capture_output=True, text=True, input="")
    assert done.returncode == status, (line, done.stdout, done.stderr)
    return json.loads(done.stdout)


def windows(rig, team, is_ready=True):
    """Each agent's. If it `is_ready`, its host's one-time questions have been answered, and it shows its prompt."""
    listed = wait_for(lambda: rig.tmux("list-windows", "-a", "-F", "#{window_name} #{window_id}"), "no windows")
    ids, found = dict(line.split() for line in listed.splitlines()), {}
    for handle, host in team.items():
        found[handle] = window = Window(rig, handle, host, rig.app / ".amq/worktrees" / SESSION / handle)
        window.target = ids[handle]
    rig.windows[:] = found.values()
    return {handle: window.ready() if is_ready else window for handle, window in found.items()}


def dispositions(report):
    return {row["handle"]: row["conversation_disposition"] for row in report["agents"]}


def launched(rig):
    return [process for process in rig.processes() if "AMQ_SEAT" in process.info["environ"]]


def kill_tmux_and_resume(rig, team):
    """Each agent has been sent a question meanwhile, and answers it in the conversation that it had."""
    rig.settle()
    rig.tmux("kill-server")
    wait_for(lambda: not launched(rig), lambda: f"still there: {[p.info['cmdline'] for p in launched(rig)]}")
    mailbox = rig.mailbox(session=SESSION)
    asked = [mailbox.send(handle, "catch up", kind="question").id for handle in team]
    assert dispositions(amq(rig, f"session resume {SESSION}")) == dict.fromkeys(team, "resumed")
    found = windows(rig, team)
    assert [mailbox.resume(id, timeout=60)[0].body.strip() for id in asked] == ["Done: catch up"] * len(team)
    return found


def conversation(rig, host):
    """Less the mail that a brief quotes, which is there even if the conversation has been lost."""
    latest = next(request for request in reversed(rig.model.requests) if request.host == host)
    return LISTED_IN_THE_BRIEF.sub("", latest.text)


def review_with_the_worker(rig, lead):
    """The person then finds that exchange from a plain terminal, without naming the session."""
    (change := lead.directory / "config.py").write_text("PORT = 8443\n")
    lead.say("Ask reviewer to review the change of ports")
    lead.shows("reviewer answered: Noted.", 120)
    assert "+PORT = 8443" in conversation(rig, "codex") and "working on mail from lead" in conversation(rig, "codex")
    change.unlink()

    [request] = [row for row in rig.amq("search ports")["results"] if row["from"] == "lead"]
    assert request["thread"] in [row["thread"] for row in rig.amq("threads")["threads"]]
    [recipient] = rig.amq(f"status {request['id']}")["recipients"]
    assert (recipient["handle"], recipient["request"]) == ("reviewer", "answered")
    overview = rig.amq("status")
    assert ("reviewer", SESSION) in {(row["handle"], row["session"]) for row in overview["agents"]}
    assert overview["requests"] == overview["needs_you"] == []


def allow(rig, handle, command, unblock="amq unblock coder"):
    """Wait until the agent asks whether it may run this, and say yes from another terminal."""

    def asked():
        rig.settle()  # Asking costs a start of amq.
        [agent] = rig.amq(f"peek {handle}")["agents"]
        return agent["dialog"] if agent["dialog"] and command in agent["dialog"]["text"] else None

    yes = wait_for(asked, f"{handle} does not ask about {command}", 300)["choices"][0]
    assert yes["label"].startswith("Yes")
    terminal = rig.window(unblock)
    terminal.shows("Which choice?")
    terminal.type(f"{yes['key']}\n")
    terminal.shows(f"Pressed {yes['key']}")


def land_a_reviewed_change(rig, coder, request, unblock, status, land):
    """The person types these lines of the README in a plain terminal, and lets Codex leave its sandbox to commit."""
    person = rig.window(request, tmux=False)
    allow(rig, "coder", "git add server.py", unblock)
    allow(rig, "coder", "git add NOTES", unblock)

    def is_offered():
        rig.settle()  # Asking costs a start of amq.
        return [need for need in rig.amq("status")["needs_you"] if need["kind"] == "land"]

    [need] = wait_for(is_offered, lambda: f"no landing is offered:\n{person.screen}\n{coder.screen}", 300)
    mail = sorted(layer.Queue(rig.app / ".agent-mail" / SESSION).scan("reviewer", "sent"), key=lambda sent: sent.id)
    assert [message.verdict for message in mail if message.verdict] == ["changes_requested", "approved"]
    person.type(f"clear; {status}\n")
    person.shows(need["command"])
    person.type(f"clear; {land}\n")
    person.shows(f"Landed amq/{SESSION}/coder")
    person.shows("approved by reviewer")
    assert rig.run("git", "rev-parse", "HEAD").strip() == need["head"]
    assert rig.run("git", "ls-tree", "--name-only", "HEAD").split() == ["NOTES", "server.py"]
    assert rig.run("cat", "NOTES", "server.py") == "It listens on 8443.\nPORT = 8443\n"
    wait_for(lambda: "The verdict is approved." in conversation(rig, "claude"), "lead has no answer")
    assert not is_offered()


def start_the_readmes_team(rig):
    """Returns each agent's window, after each has asked another for help."""
    person = rig.window(SETUP)
    for question, answer in [("Session", ""), ("Launchers", ""), ("Write this?", ""), ("Connect", "y")]:
        person.shows(question)
        person.type(f"{answer}\n")
    for question in ("Make these changes?", "Allow amq's tools"):
        person.shows(question)
        person.type("y\n")
    person.shows("Start the team", 120)
    person.type(f"clear; {LAUNCH}\n")
    person.shows("Allow this")
    person.type("y\n")
    person.shows("The team runs in tmux")

    agents = windows(rig, TEAM)
    for (handle, window), asked in zip(agents.items(), ["coder", "tester", "lead"], strict=True):
        window.say(f"Ask {asked} to help {handle}")
        window.shows(f"{asked} answered: Done: help {handle}")
        assert {Path(process.cwd()) for process in window.processes()[:1]} == {window.directory}
        rig.settle()
    return agents


def test_the_readmes_team_converses_lands_a_reviewed_change_and_stops(rig):
    worker = rig.window(re.search(r"^amq worker .*", README, re.MULTILINE)[0])
    worker.shows("reviewer answers mail")
    agents = start_the_readmes_team(rig)
    review_with_the_worker(rig, agents["lead"])
    land_a_reviewed_change(rig, agents["coder"], *LANDING)
    amq(rig, STOP.partition("#")[0].removeprefix("amq "))
    assert not launched(rig)


@pytest.mark.release
def test_the_readmes_team_comes_back_hands_over_and_stops(rig):
    start_the_readmes_team(rig)
    agents = kill_tmux_and_resume(rig, TEAM)
    for handle, host in TEAM.items():
        assert re.findall(r"Ask \w+ to help (\w+)", conversation(rig, host)) == [handle]

    amq(
        rig,
        f"claim take parser.py --intent parser --me coder --root {rig.app}/.agent-mail/{SESSION}",
        agents["coder"].directory,
    )
    (draft := agents["coder"].directory / "parser.py").write_text("half done\n")
    rig.model.stubborn.add("codex")
    agents["lead"].say("Have coder do finish the parser")
    agents["coder"].shows("I read: finish the parser")
    for process in agents["coder"].processes():
        with suppress(psutil.NoSuchProcess):  # It may have ended with its parent.
            process.kill()
    wait_for(lambda: [n for n in amq(rig, "status")["needs_you"] if n["kind"] == "launch"], "no advice")
    done = amq(rig, "handover coder --to tester")
    assert (done["to"], len(done["requests"]), done["claims"]) == ("tester", 1, ["parser.py"])
    agents["lead"].shows("I read: Done: finish the parser")
    assert "Not committed there: " in conversation(rig, "opencode")

    rig.model.stubborn.clear()
    assert [row["reason"] for row in amq(rig, "launch")["agents"]].count("already_running") == 2
    windows(rig, TEAM)
    rig.ask("coder", "say that you are back", session=SESSION)
    assert "were handed over to tester" in conversation(rig, "codex")

    bystander = rig.window("sleep 600")
    [sleeper] = wait_for(bystander.processes, "no sleep")
    amq(rig, STOP.partition("#")[0].removeprefix("amq "))
    left = [process for process in rig.processes() if process.info["status"] != psutil.STATUS_ZOMBIE]
    assert sleeper in left and {process.info["name"] for process in left} <= {"tmux: server", "bash", "sleep"}
    assert draft.read_text() == "half done\n"


def test_each_host_takes_the_flags_and_values_that_a_plan_may_pass(rig):
    def option(usage, flag):
        """What the help says of it, up to the next option."""
        entries = re.split(r"\n(?= {1,6}-[-\w])", usage)
        [entry] = [entry for entry in entries if re.match(rf" +(-[-\w]+, +)*{flag}[ ,\n]", f"{entry}\n")]
        return entry

    for host in map(catalog.named, HOSTS):
        for words in (["--help"], ["resume", "--help"]) if host.name == "codex" else (["--help"],):
            usage = rig.run("sh", "-c", f"{host.name} {' '.join(words)} > ~/usage 2>&1; cat ~/usage")
            own = [host.id_flag, host.prompt_flag, "" if host.name == "codex" else host.resume_flag]
            for flag in filter(None, ["--model", *host.plan_flags, *own, *host.flags_without_hooks]):
                entry, pattern = option(usage, flag), host.plan_flags.get(flag, "")
                values = pattern.split("|") if re.fullmatch(r"[\w|-]+", pattern) else []
                assert set(values) <= set(re.findall(r"[\w-]+", entry)), (host.name, entry)


@pytest.mark.release
def test_the_other_hosts_come_back_into_their_conversations_too(rig):
    team = {"one": "opencode", "two": "qwen", "three": "copilot"}
    rig.install(*team.values())
    amq(rig, f"setup -y --worktrees --agents {','.join(map('='.join, team.items()))}")
    amq(rig, f"launch --approve {amq(rig, 'launch', status=6)['semantic_digest']}")
    windows(rig, team)
    for handle in team:
        rig.ask(handle, f"remember {handle}", session=SESSION)
    kill_tmux_and_resume(rig, team)
    for handle, host in team.items():
        assert f"remember {handle}" in conversation(rig, host)
