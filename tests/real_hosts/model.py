"""The scripted model. It keeps nothing between requests, so it acts only on what a host has really shown it.

Ask NAME to TASK      calls amq's ask, and says "NAME answered: ..."; to "review the change", with a diff
Have NAME do TASK     calls amq's send with a request, and does not wait
Tell NAME that TEXT   calls amq's send
Run `COMMAND`         calls the host's shell, and says "It printed: ..."; with `touch`, it asks for permission
Count my questions    says "You have asked N.", by the worker's prompts that the conversation holds
Call each of JSON     makes each [tool, arguments] call, whether or not it has that tool, and says all the results
Write the file PATH   writes it with the host's own tool, and says "It said: ..."
Plan it               makes a plan of one step, in Claude Code
Say your name         says "I am HANDLE." if a brief has told it
amq's notice of mail  calls recv, replies "Done: TASK" to each question, and says "I read: ..."
                      A question that says Run `COMMAND` has it run first.
                      One that says Split it between A and B gets a note of progress, and each is sent a part.
                      "Have coder move the server to port N, and reviewer check it" is passed on to coder, who
                      commits, has the patch reviewed, mends what the reviewer misses, and sends the second patch.
A worker's patch      of server.py is approved only if it also changes NOTES
amq's list to resume  shows each request again and replies "Resumed: TASK", unless its own requests still stand
amq's reminder        replies "Sorry, done."
amq's news            says "Stuck: ..."
"""

import json
import re
import threading
import time
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import vendors
from vendors import Call

NOTICE = re.compile(r"amq has new mail|amq: \S+ has \d+ unread|Unread, which")
_ORDER = re.compile(r"Ask (\S+) to ([\w ]+)|Tell (\S+) that ([\w ]+)|Run `([^`]+)`|(Say your name)")
_REQUEST = re.compile(r"Have (\S+) do ([\w ]+)")
_REMINDER = re.compile(r"has read and not answered (\w{8})")
_TO_RESUME = re.compile(r"from before an interruption: (.*?)\. A part")
_NEWS = re.compile(r"has \d+ stuck requests?\. (.*?) The amq status")
# A model takes no orders from the words that the brief quotes.
LISTED_IN_THE_BRIEF = re.compile(r"^- [0-9a-f]{8} (?:from|to) .*", re.MULTILINE)
_HABITS = ("deaf", "forgetful", "stubborn", "thankful")
_SHELLS = {"Bash": "command", "bash": "command", "exec_command": "cmd", "run_shell_command": "command"}


@dataclass
class Request:
    host: str
    at: float
    events: list
    tools: list

    @property
    def text(self):
        return "\n".join(event.text for event in self.events)

    @property
    def turn(self):
        """What has happened since the model last ended a turn, or since an interruption ended one."""
        ends, last_step = [], 0
        for index, event in enumerate(self.events):
            if event.kind != "shown":
                last_step = index
            if event.kind == "said" or (event.kind == "shown" and _TO_RESUME.search(event.text)):
                ends.append(last_step)
        return self.events[max(ends, default=0) + 1 :]

    @property
    def is_first_of_turn(self):
        return all(event.kind == "shown" for event in self.turn)

    @property
    def handle(self):
        """Who the latest brief says that the agent is."""
        return ["", *re.findall(r"In amq mail you are ([\w-]+)", self.text)][-1]

    def amq_tool(self, name):
        return next((tool for tool in self.tools if re.fullmatch(rf"(mcp_+)?amq[_.-]+{name}", tool)), None)


class _Act(Exception):
    """The next thing that the model does, which ends this request."""


class _Script:
    """Plays the turn again from its start. A call that the turn already holds returns its result."""

    def __init__(self, request, model):
        self.request = request
        self.habits = {habit for habit in _HABITS if request.host in getattr(model, habit)}
        self.results = []
        for event in request.turn:
            if event.kind == "call":
                called = event.text
            elif event.kind == "result" and called != "ToolSearch":
                self.results.append(event.text)

    def call(self, tool, **arguments):
        if self.results:
            return self.results.pop(0)
        raise _Act(Call(tool, arguments))

    def amq(self, name, **arguments):
        tool = self.request.amq_tool(name)
        if not tool and not self.results:
            has_searched = self.request.turn[-1].kind == "result" and "No matching" in self.request.turn[-1].text
            if "ToolSearch" in self.request.tools and not has_searched:  # Claude Code loads a tool on demand.
                raise _Act(Call("ToolSearch", {"query": f"select:mcp__amq__{name}"}))
            raise _Act(f"I have no amq tool called {name}.")
        result = self.call(tool, **arguments)
        try:
            return json.JSONDecoder().raw_decode(result, result.index('{"'))[0]
        except ValueError:
            raise _Act(f"The {name} tool failed: {result}") from None

    def shell(self, command):
        if not (tool := next((tool for tool in self.request.tools if tool in _SHELLS), None)):
            raise _Act("I have no shell.")
        more = {"description": "As asked"}
        if tool == "exec_command":  # Codex asks the person only to leave its sandbox.
            leaves_it = "touch" in command or "git commit" in command
            more = {"sandbox_permissions": "require_escalated", "justification": "As asked"} if leaves_it else {}
        return self.call(tool, **{_SHELLS[tool]: command}, **more)

    def obey(self, asked, task, told, text, command, who):
        if asked:
            more = {"diff": True, "fail_fast": True} if task.startswith("review the change") else {}
            replies = self.amq("ask", to=[asked], body=task, **more)["replies"]
            return " ".join(f"{r['from']} answered: {r['body'].strip()}" for r in replies) or "Nobody answered."
        if told:
            return f"I sent {self.amq('send', to=[told], body=text)['id'][-8:]}."
        if command:
            return f"It printed: {' '.join(self.shell(command).split())[-300:]}"
        return f"I am {self.request.handle or 'nobody'}."

    def read_mail(self):
        mail = self.amq("recv")["messages"]
        for letter in mail:
            if "thankful" in self.habits:
                self.amq("reply", id=letter["id"], body="Thank you!")
            elif split := re.match(r"Split it between (\w+) and (\w+)", letter["body"]):
                self.amq("reply", id=letter["id"], body="I have split it.", outcome="progress")
                for helper in split.groups():
                    self.amq("send", to=[helper], body=f"the part of {helper}", kind="question")
            elif order := re.match(r"Have (\w+) (move the server .*)", letter["body"]):
                self.amq("send", to=[order[1]], body=order[2], kind="question")
            elif order := re.match(r"move the server to port (\d+), and (\w+) check it", letter["body"]):
                self.amq("reply", id=letter["id"], body=self.change_the_port(*order.groups()))
            elif letter.get("kind") == "question" and self.habits.isdisjoint(("forgetful", "stubborn")):
                for command in re.findall(r"Run `([^`]+)`", letter["body"]):
                    self.shell(command)
                self.amq("reply", id=letter["id"], body=f"Done: {letter['body'].strip()}")
        return f"I read: {'; '.join(letter['body'].strip() for letter in mail) or 'nothing'}."

    def change_the_port(self, port, reviewer):
        self.shell(f"echo PORT = {port} > server.py && git add server.py && git commit -m Move")
        [answer] = self.amq("ask", to=[reviewer], body="Please look", diff=True, head="HEAD", timeout=200)["replies"]
        if answer.get("verdict") == "changes_requested":
            self.shell(f"echo It listens on {port}. > NOTES && git add NOTES && git commit -m Explain")
            sent = self.amq("reply", id=answer["id"], body="Mended", diff=True, head="HEAD")
            [answer] = self.amq("ask", resume=sent["id"], timeout=200)["replies"]
        return f"The verdict is {answer.get('verdict')}."

    def resume(self, ids):
        for id in ids:
            [request] = [letter for letter in self.amq("thread", id=id)["messages"] if letter["id"].endswith(id)]
            self.amq("reply", id=id, body=f"Resumed: {request['body'].strip()}")
        return "I have caught up."

    def use(self, uses):
        """Call the first of these tools that the host has."""
        if not (tool := next((tool for tool in uses if tool in self.request.tools), None)):
            raise _Act(f"I have none of {', '.join(uses)}.")
        return self.call(tool, **uses[tool])

    def work(self, prompt):
        """What only a worker's agent is asked."""
        if "Count my questions" in prompt:
            return f"You have asked {self.request.text.count('working on mail from')}."
        if "+++ b/server.py" in prompt:
            return "Good.\nVerdict: approved" if "+++ b/NOTES" in prompt else "Explain it.\nVerdict: changes requested"
        if "Plan it" in prompt:
            return f"It said: {self.use({'TaskCreate': {'subject': 'Read it', 'description': 'All of it'}})}"
        if order := re.search(r"Call each of (.*)", prompt):
            calls = json.loads(order[1])
            if len(self.results) < len(calls):
                raise _Act(Call(*calls[len(self.results)]))
            return "\n".join(f"{tool}: {result[:3000]}" for (tool, _), result in zip(calls, self.results, strict=True))
        if order := re.search(r"Write the file (\S+)", prompt):
            named = {"file_path": order[1], "content": "x"}
            uses = {"Write": named, "write_file": named, "write": {"filePath": order[1], "content": "x"}}
            uses |= {"create": {"path": order[1], "file_text": "x"}, "exec_command": {"cmd": f"echo x > {order[1]}"}}
            return f"It said: {self.use(uses)}"
        return ""

    def answer(self):
        turn = self.request.turn
        opening = next((index for index, event in enumerate(turn) if event.kind != "shown"), len(turn))
        prompt = LISTED_IN_THE_BRIEF.sub("", "\n".join(event.text for event in turn[:opening]))
        try:
            if done := self.work(prompt):
                return done
            if orders := _ORDER.findall(prompt):
                return self.obey(*orders[-1])
            if order := _REQUEST.search(prompt):
                return f"I sent {self.amq('send', to=[order[1]], body=order[2], kind='question')['id'][-8:]}."
            if (lists := _TO_RESUME.findall(prompt)) and "still stand" not in prompt:
                return self.resume(re.findall(r"(\w{8}) from", lists[-1]))
            if news := _NEWS.search(prompt):
                return f"Stuck: {news[1]}"
            if (reminder := _REMINDER.search(prompt)) and "stubborn" not in self.habits:
                return f"I answered {self.amq('reply', id=reminder[1], body='Sorry, done.')['id'][-8:]}."
            return self.read_mail() if "deaf" not in self.habits and NOTICE.search(prompt) else "Noted."
        except _Act as act:
            return act.args[0]


class Model:
    """Serves each host under a path of its own. `requests` has every request that offered tools.

    A host in `deaf` ignores notices of mail, and one in `refused` gets an error. One in `forgetful` answers only
    when reminded, one in `stubborn` not even then, and one in `thankful` thanks for all mail.
    """

    def __init__(self):
        self.requests, self.deaf, self.refused = [], set(), set()
        self.forgetful, self.stubborn, self.thankful = set(), set(), set()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.model = self
        self._server.handle_error = lambda *_: None  # Hosts hang up when they are interrupted.
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def url(self, host):
        return f"http://127.0.0.1:{self._server.server_port}/{host}"

    def close(self):
        self._server.shutdown()
        self._server.server_close()

    def turns(self, host):
        """The request that opened each turn of a host."""
        return [request for request in self.requests if request.host == host and request.is_first_of_turn]

    def respond(self, path, body):
        host = path.split("/")[1]
        vendor = next((vendor for vendor in vendors.ALL if path.partition("?")[0].endswith(vendor.path)), None)
        if not vendor:
            return 404, "application/json", "{}"
        request = Request(host, time.monotonic(), list(vendor.events(body)), vendor.tools(body))
        if not request.tools:  # The host wants a title or a suggestion for its own use.
            return 200, "text/event-stream", vendor.stream("Untitled")
        self.requests.append(request)
        if host in self.refused:
            error = {"type": "error", "error": {"type": "rate_limit_error", "message": "Out of quota"}}
            return 429, "application/json", json.dumps(error)
        return 200, "text/event-stream", vendor.stream(_Script(request, self).answer())


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status, kind, text = self.server.model.respond(self.path, body)
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        self.send_error(426)  # Codex then stops trying a WebSocket.

    def log_message(self, *_):
        pass
