"""`amq launch`, `session resume` and `stop`, with stand-ins for the hosts. tests/real_hosts has the real ones."""

import hashlib
import json
import os
import shutil
import sys

import psutil
import pytest
from support import eventually, is_gone, linux_only, need

HOOK = """echo '{{"hook_event_name": "{}", "session_id": "{}", "source": "{}"}}' | amq hook claude > /dev/null\n"""


def rows(report, key="conversation_disposition"):
    return {row["handle"]: row[key] for row in report["agents"]}


def by_hand(team, line="launch", *words):
    """Run each line that the launcher `commands` prints."""
    report = team.run(line, *words, "--launcher=commands", "--json", status=6).json
    for command in report["commands"]:
        team.sh(command["line"], cwd="/")
    return report


@pytest.fixture
def planned(team):
    team.run("setup -y --agents lead=claude --launcher-preference commands")
    team.approve()
    return team


@pytest.mark.slow
class TestConsent:
    def test_only_a_typed_yes_or_the_digest_gives_it(self, team):
        team.run("setup -y --agents lead=claude --launcher-preference commands")
        refusals = [
            team.run("launch", input=b"y\n", status=6),
            team.typing("launch", "\n", status=6),
            team.run("launch --approve", f"sha256:{'0' * 64}", status=6),
        ]
        assert not any("__agent" in refused.out for refused in refusals)
        assert "run `amq launch`" in team.run("__agent", str(team.path), "collab", "lead", status=6).err
        asked = team.typing("launch", "y\n", status=6)
        assert f"lead  {team.home}/bin/claude" in asked.err and "__agent" in asked.out and not team.starts()

    def test_it_holds_for_resumed_and_fresh_conversations_and_for_other_sessions(self, planned):
        planned.sessions("qa")
        for line in ("launch", "launch", "launch --fresh", "launch --session qa"):
            assert by_hand(planned, line)["outcome"] == "commands_emitted"
        assert planned.starts(4)["lead"]["env"]["AM_SESSION"] == "qa"

    def test_a_change_is_shown_and_until_it_is_approved_an_old_line_runs_the_old_plan(self, planned):
        [command] = planned.run("launch --json", status=6).json["commands"]
        prompt = {"kind": "argument", "value": "Go", "sha256": f"sha256:{hashlib.sha256(b'Go').hexdigest()}"}
        planned.plan({"handle": "lead", "command": ["claude", "--verbose"], "initial_input": prompt})
        shown = planned.run("launch", status=6).err
        assert '--verbose, first prompt "Go"  (changed)' in shown and "was /" in shown
        planned.sh(f"{command['line']} && {command['line']}")
        assert "--verbose" not in planned.starts(2)["lead"]["argv"]

    def test_an_agent_cannot_give_it_but_may_launch_what_has_it(self, planned):
        planned.plan({"handle": "lead", "command": ["claude", "--verbose"]})
        digest, agent = planned.run("launch --json", status=6).json["semantic_digest"], {"CLAUDECODE": "1"}
        assert "only the person can approve" in planned.run("launch --approve", digest, env=agent, status=6).err
        assert planned.run("launch --json", status=6).json["reason"] == "untrusted_config_digest"
        planned.approve()
        assert planned.run("launch --json", env=agent, status=6).json["outcome"] == "commands_emitted"

    def test_a_copy_of_the_checkout_has_none_and_nor_has_a_record_that_others_can_write(self, planned):
        shutil.copytree(planned.path, planned.home / "copy")
        assert planned.run("launch --json", cwd="../copy", status=6).json["reason"] == "untrusted_config_digest"
        [record] = planned.home.rglob("approved-plans/*.json")
        record.chmod(0o666)
        assert planned.run("launch --json", status=6).json["reason"] == "untrusted_config_digest"

    def test_a_host_that_came_with_the_project_is_not_even_probed(self, planned):
        (planned.path / "claude").write_text("#!/bin/sh\necho > ~/ran\n")
        (planned.path / "claude").chmod(0o755)
        env = {"PATH": f"{planned.path}:{planned.env['PATH']}"}
        assert "lies in the project" in planned.run("launch", env=env, status=6).out
        planned.run("setup -y --agents other=claude", env=env, status=2)
        assert not (planned.home / "ran").exists()


@pytest.mark.slow
class TestConversations:
    def test_each_agent_is_pinned_and_gets_its_own_id_back(self, team):
        team.run("setup -y --agents a=claude,b=claude,c=gemini,d=cursor --launcher-preference commands")
        team.approve()
        team.env |= {"AM_ME": "somebody", "CLAUDECODE": "1"}
        by_hand(team)
        first = team.starts(4)
        assert len({start["argv"][-1] for start in first.values()}) == 4
        assert all(start["env"]["AM_ROOT"] == str(team.root / "collab") for start in first.values())
        assert not any("CLAUDECODE" in start["env"] for start in first.values())
        assert set(rows(by_hand(team, "session resume collab")).values()) == {"resumed"}
        for handle, start in team.starts(8).items():
            assert start["argv"][1:] == ["--resume", first[handle]["argv"][-1]]

    def test_printing_fresh_commands_forgets_nothing(self, planned):
        by_hand(planned)
        planned.run("launch --fresh", status=6)
        assert rows(by_hand(planned)) == {"lead": "resumed"}
        assert rows(by_hand(planned, "session resume collab --fresh")) == {"lead": "fresh"}
        assert planned.starts(3)["lead"]["argv"][1] == "--session-id"

    def test_hooks_follow_the_agent_into_a_new_conversation_but_not_into_an_empty_one(self, planned):
        def after(*events):
            (planned.home / "script").write_text("".join(HOOK.format(*event) for event in events))
            by_hand(planned)
            return planned.run("launch --json", status=6).json["plan"]["agents"][0].get("conversation_id")

        assert after(("SessionStart", "one", "clear"), ("UserPromptSubmit", "one", "")) == "one"
        assert after(("SessionStart", "one", "resume")) == "one"
        assert after(("UserPromptSubmit", "--help", "")) == "one"
        assert after(("SessionStart", "two", "clear")) is None

    def test_codexs_notify_gives_the_id_and_still_runs_the_users_own(self, team):
        team.run("setup -y --agents codex --launcher-preference commands")
        team.approve()
        by_hand(team)
        assert rows(by_hand(team, "session resume collab")) == {"codex": "fresh"}, "it never had an id"
        (team.home / ".codex").mkdir()
        (team.home / ".codex/config.toml").write_text("""notify = ["sh", "-c", 'echo "$0" >> ~/notified']""")
        notify = json.loads(team.starts(2)["codex"]["argv"][-1].removeprefix("notify="))
        events = [json.dumps({"type": "agent-turn-complete", "thread-id": id}) for id in ("main", "subagent")]
        for event in (*events, "no JSON"):
            team.finish(team.popen([*notify, event]))
        assert (team.home / "notified").read_text().splitlines() == [*events, "no JSON"]
        by_hand(team)
        argv = team.starts(3)["codex"]["argv"]
        assert (argv[1], argv[-1]) == ("resume", "main")

    def test_a_conversation_of_another_host_is_stale(self, planned):
        by_hand(planned)
        planned.run("setup -y --agents lead=gemini")
        planned.run(
            "launch --approve",
            planned.run("launch --allow-fresh-fallback --json", status=6).json["semantic_digest"],
            status=6,
        )
        assert rows(by_hand(planned), "reason") == {"lead": "stale_conversation"}
        assert rows(by_hand(planned, "launch --allow-fresh-fallback")) == {"lead": "fresh_after_stale"}

    def test_a_host_that_is_told_to_run_no_hooks_is_resumed_all_the_same(self, planned):
        planned.run("setup -y --install")
        by_hand(planned, "launch --arg lead=--safe-mode")
        assert rows(by_hand(planned)) == {"lead": "resumed"}

    def test_a_host_that_cannot_resume_still_starts(self, planned):
        (planned.home / "help").write_text("nothing of the kind")
        assert "cannot resume" in planned.run("launch", status=6).out
        by_hand(planned)
        assert planned.starts(1)["lead"]["argv"] == ["claude"]


def test_your_own_arguments_need_no_consent_and_stay_text(planned):
    hostile = "$(echo > ~/ran); 'x' \"y\" ;"
    by_hand(planned, "launch --arg claude=--dangerously-skip-permissions --arg", f"lead={hostile}")
    assert planned.starts(1)["lead"]["argv"][1:3] == ["--dangerously-skip-permissions", hostile]
    assert not (planned.home / "ran").exists()
    planned.run("launch --arg nobody=x", status=2)


def test_a_first_prompt_of_one_word_is_not_taken_for_a_subcommand(planned):
    prompt = {"kind": "argument", "value": "logout", "sha256": f"sha256:{hashlib.sha256(b'logout').hexdigest()}"}
    planned.plan({"handle": "lead", "command": ["codex"], "initial_input": prompt})
    planned.approve()
    by_hand(planned)
    assert planned.starts(1)["lead"]["argv"][-1] == "logout "


def test_an_agent_added_by_hand_gets_its_mailbox_and_a_missing_host_is_left_out_in_words(planned):
    planned.plan(*({"handle": host, "command": [host]} for host in ("codex", "grok")))
    planned.approve()
    assert "grok is not on PATH" in planned.run("launch", status=6).out
    assert planned.box("codex", session="collab").is_dir()


def test_it_fails_if_nobody_runs(planned):
    (planned.home / "bin/claude").unlink()
    assert "No agent was started." in planned.run("launch", status=6).out
    assert planned.run("session resume collab --json", status=6).json["reason"] == "no_agent_launched"


@pytest.mark.slow
class TestTmux:
    def test_only_the_agent_that_has_ended_starts_again(self, running):
        again = running.json("launch")
        assert again["outcome"] == "attached" and set(rows(again, "reason").values()) == {"already_running"}
        running.run("launch --fresh", status=6)
        before = running.starts(2)
        os.kill(before["lead"]["pid"], 9)
        eventually(lambda: running.tmux("list-windows", "-a", "-F", "#W") == "coder\n")
        assert rows(running.run("launch --json").json, "reason") == {"coder": "already_running", "lead": ""}
        assert running.starts(3)["lead"]["argv"][1:] == ["--resume", before["lead"]["argv"][-1]]
        assert not is_gone(before["coder"]["pid"])

    def test_resume_follows_at_once_on_the_end_of_the_server(self, running):
        before = running.starts(2)
        running.tmux("kill-server")
        assert running.run("session resume collab --json").json["outcome"] == "created"
        running.starts(4)
        assert all(is_gone(start["pid"]) for start in before.values())

    def test_two_launches_at_once_start_each_agent_once(self, running):
        running.run("stop")
        for launch in [running.start("launch") for _ in range(2)]:
            running.finish(launch)
        running.starts(4)
        assert sorted(running.tmux("list-windows", "-a", "-F", "#W").split()) == ["coder", "lead"]

    def test_the_hint_reaches_the_team(self, running):
        running.sh(running.run("launch").out.partition("To write to it: ")[2], env={"AM_ME": "user"})
        assert running.mailbox("coder", "collab").recv(timeout=0).sender == "user"

    def test_another_launcher_needs_a_rebind_only_while_agents_run(self, running):
        before = running.starts(2)
        assert running.run("launch --launcher commands --json", status=6).json["reason"] == "rebind_required"
        running.typing("launch --launcher commands --rebind", "leave\n")
        assert not any(is_gone(start["pid"]) for start in before.values())
        assert running.typing("launch --launcher commands --rebind", "\n", status=6).out.count("__agent") == 2
        assert all(is_gone(start["pid"]) for start in before.values())
        assert running.run("launch --launcher commands --json", status=6).json["outcome"] == "commands_emitted"

    def test_a_host_that_fails_at_once_leaves_its_words_on_the_screen(self, team):
        need("tmux")
        team.run("setup -y --agents lead=claude")
        (team.home / "bin/claude").write_text('#!/bin/sh\n[ "$1" = --version ] && exec cat ~/version\n. ~/script')
        (team.home / "version").write_text("1.0")
        (team.home / "script").write_text("echo 'Please log in'; exit 3")
        done = team.approve()
        assert done.status == 1 and "ended at once, with status 3" in done.json["reason"]
        screen = eventually(lambda: "Press Enter" in (seen := team.tmux("capture-pane", "-pJ")) and seen)
        assert "Please log in" in screen and "status 3" in screen


@pytest.mark.slow
class TestStop:
    @linux_only
    def test_nothing_of_the_agents_is_left_and_nothing_else_is_touched(self, running):
        running.run("stop")
        (running.home / "script").write_text(
            "(trap '' TERM HUP; exec sleep 600) & echo $! >> ~/pids\n"
            "setsid sh -c 'sleep 600 & echo $! >> ~/pids'\n"
            "env -i PATH=$PATH sleep 600 & echo $! >> ~/pids\n"
        )
        running.run("launch")
        noted = running.home / "pids"
        eventually(lambda: noted.exists() and len(noted.read_text().split()) == 6)
        pids = map(int, noted.read_text().split())
        own_window = int(running.tmux("new-window", "-P", "-F", "#{pane_pid}", "sleep 600"))
        own_agent = running.start("coop exec --session collab --me lead --no-wake sleep 600")
        assert running.json("stop")["stopped"] == ["coder", "lead"]
        assert all(map(is_gone, [*pids, *(start["pid"] for start in running.starts(4).values())]))
        assert not is_gone(own_window) and own_agent.poll() is None
        assert running.json("stop")["stopped"] == []

    def test_it_ends_only_those_that_are_named_in_the_session_that_is_meant(self, running):
        first = running.starts(2)
        running.sessions("qa")
        running.run("launch --session qa")
        second = running.starts(4)
        running.run("stop lead nobody", status=3)
        assert "amq stop --session qa" in running.run("stop lead").out
        assert [is_gone(start["pid"]) for start in (first["lead"], first["coder"], second["lead"])] == [1, 0, 0]

    def test_a_file_in_the_queue_cannot_point_it_at_another_process(self, running):
        other = running.popen([sys.executable, "-c", "import time; time.sleep(600)"])
        for path in running.root.rglob("terminal.json"):
            path.write_text(json.dumps({"pid": other.pid}))
        running.run("stop")
        assert other.poll() is None
        eventually(lambda: running.processes() == [psutil.Process(other.pid)])

    def test_it_spares_a_tmux_server_that_an_agent_started_since_the_person_may_be_in_it(self, planned):
        need("tmux")
        (planned.home / "stay").touch()
        (planned.home / "script").write_text("tmux new-session -d 'sleep 600'; echo > ~/ran")
        agent = planned.popen(["sh", "-c", planned.run("launch --json", status=6).json["commands"][0]["line"]])
        eventually((planned.home / "ran").exists)
        own_window = int(planned.tmux("new-session", "-dP", "-F", "#{pane_pid}", "sleep 600"))
        assert planned.json("stop")["stopped"] == ["lead"]
        assert agent.wait(20) and not is_gone(own_window)
        assert planned.json("stop")["stopped"] == []

    def test_it_finds_agents_whose_queue_was_deleted_or_that_have_left_the_plan(self, running):
        shutil.rmtree(running.root, ignore_errors=True)
        running.run("setup -y --agents lead")
        done = running.approve()
        assert done.status == 6 and "coder has left the plan" in done.err
        assert running.json("stop")["stopped"] == ["coder", "lead"]
        assert all(is_gone(start["pid"]) for start in running.starts(2).values())
