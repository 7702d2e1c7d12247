"""The page on alerts is followed from its first alert to its last, with a listener on loopback for the phone."""

import re

import pytest
from alert_listener import Listener
from support import REPO, eventually

PAGE = (REPO / "docs/howto/away.md").read_text()


@pytest.mark.slow
def test_the_way_to_an_alert(bare):
    team = bare.init("lead", "coder", "user")
    team.sessions("collab")
    in_team = {"AM_ROOT": str(team.root / "collab")}
    steps = re.findall(r"(?ms)^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", PAGE)
    stuck, done = (block.splitlines() for block in re.findall(r"(?ms)^```alert\n(.*?)^```", PAGE))

    with Listener() as phone:

        def follow(script, shown):
            local = script.replace("ntfys://ntfy.sh/", f"ntfy://{phone.address}/")
            assert "ntfy.sh" not in local
            result = team.sh(f"set -e; {local}")
            assert (result.out, result.err) == (shown.replace("ntfys:", "ntfy:"), "")

        def expect(lines):
            watching = team.start("status --watch")
            eventually(lambda: phone.saying(lines[-1]), 60)
            watching.kill()
            alert = phone.alerts[-1]
            assert (alert["topic"], alert["title"]) == ("YOUR-TOPIC", lines[0])
            assert sorted(alert["message"].splitlines()) == sorted(lines[1:])

        follow(*steps[0])
        assert phone.saying("Alerts from amq will arrive here.")
        team.run("presence set --me lead --state working", env=in_team)
        follow(*steps[1])
        work = team.json("recv --me lead", env=in_team)["messages"][0]["id"]
        team.run("send --me lead --to user --request --body ISO? --subject", "Which formats?", env=in_team)
        team.run("presence set --me coder --state blocked", env=in_team)
        expect(stuck)

        question = team.mailbox("user", "collab").recv().id
        team.run("reply --me user --body ISO --id", question, env=in_team)
        team.run("reply --me lead --body Done --id", work, env=in_team)
        expect(done)
        for step in steps[2:]:
            follow(*step)


def test_the_tables_quote_what_amq_says():
    source = "".join(path.read_text() for path in (REPO / "amq").rglob("*.py"))
    source = source.replace("{about} is {state}", "is gone, is limited").replace("{error.name}", "apprise")
    quoted = re.findall(r"(?m)^\| `([^`]+)`", PAGE)
    assert len(quoted) > 15 and [words for words in quoted if words not in source] == []
