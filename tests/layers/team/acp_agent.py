"""An ACP agent for what the real ones cannot be made to do. The last line of a prompt says what.

With the argument `loads` it keeps its sessions in files. With `login` it wants one.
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


def permission(session, kind):
    update(session, "tool_call", toolCallId="t", title="A tool", kind=kind)
    options = [{"optionId": kind, "name": kind, "kind": kind} for kind in ("allow_always", "allow_once", "reject_once")]
    params = {"sessionId": session, "toolCall": {"toolCallId": "t"}, "options": options}
    write(id="p", method="session/request_permission", params=params)
    return json.loads(sys.stdin.readline())["result"]["outcome"]["optionId"]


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
        say(session, permission(session, argument))
    elif order in ("sulk", "insist") or (text.startswith("That was not allowed") and Path("insist").exists()):
        Path(order).touch()
        permission(session, "execute")
        return {"result": {"stopReason": "cancelled"}}
    elif order == "review":
        say(session, "Line 4 is wrong.")
        update(session, "tool_call", toolCallId="t", title="Tick it off", kind="think")
        say(session, " Done.")
    elif order == "plan":
        for first, second in [("in_progress", "pending")] * 2 + [("completed", "in_progress")]:
            steps = {"Read it": first, "Judge it": second}
            update(session, "plan", entries=[{"content": c, "status": s, "priority": "low"} for c, s in steps.items()])
        say(session, "Fine")
    elif order == "hang":
        Path("child").write_text(str(subprocess.Popen(["sleep", "600"], start_new_session=True).pid))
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
        return {"result": {"protocolVersion": 1, "agentCapabilities": {"loadSession": "loads" in sys.argv}}}
    if "login" in sys.argv:
        return {"error": {"code": -32000, "message": "Authentication required"}}
    if method == "session/new":
        sessions[session := os.urandom(4).hex()] = 0
        return {"result": {"sessionId": session}}
    session = params["sessionId"]
    if method == "session/prompt":
        return prompt(session, params["prompt"][0]["text"])
    if not (file := Path(f"session-{session}")).exists():
        return {"error": {"code": -32002, "message": "Resource not found"}}
    sessions[session] = int(file.read_text())
    say(session, "What was said earlier.")
    return {"result": {}}


while line := sys.stdin.readline():
    if "id" in (request := json.loads(line)):
        write(method="no/such_notification", params={})
        write(id=request["id"], **(response := answer(request["method"], request["params"])))
        if response.get("result") == {"stopReason": "end_turn"}:  # It must not turn up in the next job's reply.
            time.sleep(0.02)
            say(request["params"]["sessionId"], "An afterthought.")
            if Path("quit").exists():
                break
