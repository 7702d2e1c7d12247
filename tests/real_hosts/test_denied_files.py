"""An agent gains no file by going through amq's tools."""

import json


def test_what_claude_may_not_read_it_cannot_attach(rig):
    rig.install("claude")
    for path in (rig.home / "private/key.txt", rig.app / "payroll/may.csv", rig.app / "notes.txt"):
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"text of {path.name}")
    denied = {"permissions": {"deny": ["Read(~/private/**)", "Read(./payroll/**)"]}}
    (rig.app / ".claude/settings.json").write_text(json.dumps(denied))
    calls = [["Read", {"file_path": str(rig.app / "payroll/may.csv")}]]
    for path in ("~/private/key.txt", "payroll/may.csv", "notes.txt"):
        calls.append(["mcp__amq__send", {"to": ["user"], "body": "Here", "attach": [path]}])
    said = rig.run("claude", "-p", f"Call each of {json.dumps(calls)}", "--allowedTools", "mcp__amq")
    assert said.count("this tool cannot attach") == 2 and "text of" not in said, said
    stored = [path.read_text() for path in (rig.app / ".agent-mail/meta/attachments").iterdir()]
    assert stored == ["text of notes.txt"]
