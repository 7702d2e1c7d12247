"""An ACP agent for what the real ones cannot be made to do. The last line of a prompt says what.

With the argument `loads` it keeps its sessions in files. With `login` it wants one, which with `key` a variable gives.
With `v2` it speaks another version of the protocol.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

sessions = {}


def write(**message):
    print(json.dumps({"jsonrpc": "2.0"} | message), flush=True)


def update(session, kind, /, **fields):
    write(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": kind} | fields})


def say(session, text):
    update(session, "agent_message_chunk", content={"type": "text", "text": text})


def permission(session, kind, offered="allow_always,allow_once,reject_always,reject_once"):
    update(session, "tool_call", toolCallId="t", title="A tool", kind=kind)
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in offered.split(",")]
    params = {"sessionId": session, "toolCall": {"toolCallId": "t"}, "options": options}
    write(id="p", method="session/request_permission", params=params)
    response = json.loads(sys.stdin.readline())
    return "an error" if "error" in response else response["result"]["outcome"].get("optionId", "cancelled")


def prompt(session, text):
    order, _, argument = text.splitlines()[-1].partition(" ")
    sessions[session] += 1
    Path(f"session-{session}").write_text(str(sessions[session]))
    if order == "count":
        time.sleep(float(argument or 0))
        say(session, "Prompt ")
        say(session, str(sessions[session]))
    elif order == "permission":
        say(session, "I will try a tool.")
        say(session, permission(session, *argument.split()))
    elif order in ("sulk", "insist") or (text.startswith("That was not allowed") and Path("insist").exists()):
        Path(order).touch()
        permission(session, "execute")
        return {"result": {"stopReason": "cancelled"}}
    elif order == "review":
        say(session, "Line 4 is wrong.")
        update(session, "tool_call", toolCallId="t", title="Tick it off", kind="think")
        say(session, " Done.")
    elif "+flawless" in text:
        say(session, "Nothing to mend.\n\n**Verdict: approved**")
    elif order == "warn":
        say(session, "Do not merge: line 4 drops the users table. ")
        update(session, "tool_call", toolCallId="t", title="Read it", kind="read")
        say(session, "That is all.\n")
    elif order == "act":
        update(session, "tool_call", toolCallId="t", title="Change it", kind="edit")
    elif order == "ramble":
        for _ in range(int(argument)):
            say(session, "x" * (1 << 16))
    elif order == "never-end-the-line":
        sys.stdout.write("x" * (13 << 20))
        sys.stdout.flush()
        sys.stdin.read()
    elif order == "plan":
        for first, second in [("in_progress", "pending")] * 2 + [("completed", "in_progress")]:
            steps = {"Read it": first, "Judge it": second}
            update(session, "plan", entries=[{"content": c, "status": s, "priority": "low"} for c, s in steps.items()])
        say(session, "Fine")
    elif order == "hang":
        Path(f"child-{subprocess.Popen(['sleep', '600'], start_new_session=True).pid}").touch()
        if "session/cancel" in sys.stdin.readline():
            Path("told-to-cancel").touch()
        time.sleep(600)
    elif order == "crash":
        sys.exit("out of memory")
    elif order == "error":
        return {"error": {"code": -32603, "message": argument}}
    elif order not in ("stop", "nothing"):
        say(session, text)
    return {"result": {"stopReason": argument if order == "stop" else "end_turn"}}


def answer(method, params):
    if method == "initialize":
        logins = [{"id": id, "name": id} for id in ("browser", "api-key")[: 2 if "key" in sys.argv else 1]]
        hello = {"agentCapabilities": {"loadSession": "loads" in sys.argv}, "authMethods": logins}
        return {"result": {"protocolVersion": 2 if "v2" in sys.argv else 1, **hello}}
    if method == "authenticate":
        Path(f"login-by-{params['methodId']}").touch()
        if "AGENT_KEY" not in os.environ:
            return {"error": {"code": -32603, "message": "AGENT_KEY is not set"}}
        sys.argv.remove("login")
        return {"result": {}}
    if "login" in sys.argv:
        return {"error": {"code": -32000, "message": "Authentication required"}}
    if method == "session/new":
        sessions[session := os.urandom(4).hex()] = 0
        return {"result": {"sessionId": session}}
    session = params["sessionId"]
    if method == "session/prompt":
        return prompt(session, params["prompt"][0]["text"])
    if Path("locked").exists():
        Path("locked").unlink()
        return {"error": {"code": -32603, "message": "database is locked"}}
    if not (file := Path(f"session-{session}")).exists():
        return {"error": {"code": -32002, "message": "Resource not found"}}
    sessions[session] = int(file.read_text())
    say(session, "What was said earlier.")
    return {"result": {}}


while line := sys.stdin.readline():
    if "id" in (request := json.loads(line)):
        write(method="no/such_notification", params={})
        write(id=request["id"], **(response := answer(request["method"], request["params"])))
        if response.get("result") == {"stopReason": "end_turn"}:
            if Path("afterthought").exists():  # A pipe, which holds it back until the test has the reply.
                say(request["params"]["sessionId"], Path("afterthought").read_text())
                Path("afterthought").unlink()
            if Path("quit").exists():
                break
