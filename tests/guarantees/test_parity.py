"""One conversation through each front end gives the same results, its failures included."""

import html
import http.client
import json
import re
import subprocess
from urllib.parse import urlencode, urlsplit

import pytest

import amq


class Refusal(Exception):
    pass


class Command:
    def __init__(self, app, me):
        self.app, self.me = app, me

    def _run(self, *words):
        result = self.app.run("", *words, "--me", self.me, "--json", status=None)
        if result.status:
            raise Refusal(result.json["error"]["message"] if result.out else result.err.removeprefix("amq: "))
        return result.json

    def send(self, to, body):
        return self._run("send", "--to", to, "--body", body)["id"]

    def lease(self, **only):
        flags = [f"--{'from' if key == 'sender' else key}={value}" for key, value in only.items()]
        mail = self._run("recv", "--lease", "1m", "--limit", "1", *flags)["messages"]
        return [(m["id"], m["from"], m["body"], m["attempt"]) for m in mail]

    def nack(self, id):
        self._run("nack", id)

    def renew(self, id):
        return self._run("renew", id)["lease_expires"]

    def ack(self, id):
        self._run("ack", id)

    def reply(self, id, body):
        self._run("reply", "--id", id, "--body", body)

    def ask(self, to, body):
        return [m["body"] for m in self._run("ask", "--to", to, "--body", body, "--timeout", "10ms")["replies"]]

    def resume(self):
        return [m["body"] for m in self._run("ask", "--resume", "last")["replies"]]

    def status(self, id):
        return {row["handle"]: row["state"] for row in self._run("status", id)["recipients"]}

    def request(self, to, body):
        return self._run("send", "--to", to, "--body", body, "--request")["id"]

    def decline(self, id, body):
        self._run("reply", "--id", id, "--body", body, "--decline")

    def cancel(self, id):
        return {row["handle"]: row["withdrawn"] for row in self._run("cancel", id)["recipients"]}

    def forward(self, id, to):
        self._run("forward", id, "--to", to)

    def recipients(self, id):
        return self._run("status", id)["recipients"]

    def overview(self):
        return self._run("status")

    def ask_or_give_up(self, to, fallback):
        self._run("ask", "--to", to, "--body", "x", "--fail-fast", "--fallback", fallback)

    def search(self, words):
        return [hit["from"] for hit in self._run("search", words)["results"]]

    def thread(self, name):
        return [m["body"] for m in self._run("thread", "--id", name, "--include-body")]

    def who(self):
        rows = map(str.split, self.app.run("who").out.splitlines()[1:])  # Its JSON, which is Go AMQ's, lacks the base.
        return {row[1]: "(active)" in row for row in rows}

    def reply_with_patch(self, id):
        return self._run("reply", id, "Done", "--diff")["id"]

    def judge(self, id, verdict):
        return self._run("reply", id, "Why", "--approve" if verdict == "approved" else "--request-changes")["id"]

    def verdicts(self):
        return [m.get("verdict") for m in self._run("recv")["messages"]]

    def approval(self, id):
        status = self._run("status", id)
        return status["review"], status["changed_since"]


class Library:
    def __init__(self, app, me):
        self._mailbox = app.mailbox(me)
        for name in ("nack", "renew", "ack", "reply", "status", "cancel", "forward", "recipients", "overview"):
            setattr(self, name, getattr(self._mailbox, name))

    def send(self, to, body):
        return self._mailbox.send(to, body).id

    def lease(self, **only):
        return [(m.id, m.sender, m.body, m.attempt) for m in [self._mailbox.recv(**only)] if m]

    def ask(self, to, body):
        return [m.body for m in self._mailbox.ask(to, body, timeout=0.01)]

    def resume(self):
        return [m.body for m in self._mailbox.resume("last")]

    def request(self, to, body):
        return self._mailbox.send(to, body, request=True).id

    def decline(self, id, body):
        self._mailbox.reply(id, body, outcome="declined")

    def ask_or_give_up(self, to, fallback):
        self._mailbox.ask(to, "x", fail_fast=True, fallback=fallback)

    def search(self, words):
        return [m.sender for m in self._mailbox.search(words)]

    def thread(self, name):
        return [m.body for m in self._mailbox.thread(name)]

    def who(self):
        return {agent["handle"]: agent["active"] for agent in self._mailbox.agents()}

    def reply_with_patch(self, id):
        return self._mailbox.reply(id, "Done", diff=True).id

    def judge(self, id, verdict):
        return self._mailbox.reply(id, "Why", verdict=verdict).id

    def verdicts(self):
        return [m.verdict or None for m in self._mailbox.messages(timeout=0)]

    def approval(self, id):
        return self._mailbox.review(id), self._mailbox.changed_since(id)


class Tools:
    def __init__(self, app, me):
        self._server, self._calls = app.start(f"mcp --me {me}", stdin=subprocess.PIPE), 0
        client = {"name": "test", "version": "1"}
        self._request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)

    def _request(self, method, **params):
        self._calls += 1
        request = {"jsonrpc": "2.0", "id": self._calls, "method": method, "params": params}
        self._server.stdin.write(json.dumps(request).encode() + b"\n")
        self._server.stdin.flush()
        return json.loads(self._server.stdout.readline())["result"]

    def _call(self, tool, **arguments):
        result = self._request("tools/call", name=tool, arguments=arguments)
        self._request("tools/call", name="who", arguments={})  # By its answer, the mail of the first has been filed.
        if result.get("isError"):
            raise Refusal(result["content"][0]["text"])
        return result["structuredContent"]

    def send(self, to, body):
        return self._call("send", to=[to], body=body)["id"]

    def lease(self, **only):
        mail = self._call("recv", lease=60, limit=1, **only)["messages"]
        return [(m["id"], m["from"], m["body"], m["attempt"]) for m in mail]

    def nack(self, id):
        self._call("ack", id=id, outcome="retry")

    def renew(self, id):
        return self._call("renew", id=id)["lease_expires"]

    def ack(self, id):
        self._call("ack", id=id)

    def reply(self, id, body):
        self._call("reply", id=id, body=body)

    def ask(self, to, body):
        raise Refusal(self._call("ask", to=[to], body=body, timeout=0.01)["next"])

    def resume(self):
        return [m["body"] for m in self._call("ask", resume="last")["replies"]]

    def status(self, id):
        return {row["handle"]: row["state"] for row in self._call("status", id=id)["recipients"]}

    def request(self, to, body):
        return self._call("send", to=[to], body=body, request=True)["id"]

    def decline(self, id, body):
        self._call("reply", id=id, body=body, outcome="declined")

    def cancel(self, id):
        return {row["handle"]: row["withdrawn"] for row in self._call("cancel", id=id)["recipients"]}

    def forward(self, id, to):
        self._call("forward", id=id, to=to)

    def recipients(self, id):
        return self._call("status", id=id)["recipients"]

    def overview(self):
        return self._call("status")

    def ask_or_give_up(self, to, fallback):
        raise Refusal(self._call("ask", to=[to], body="x", fail_fast=True, fallback=fallback)["next"])

    def search(self, words):
        return [hit["from"] for hit in self._call("search", query=words)["results"]]

    def thread(self, name):
        return [m["body"] for m in self._call("thread", id=name)["messages"]]

    def who(self):
        return {agent["handle"]: agent["active"] for agent in self._call("who")["agents"]}

    def reply_with_patch(self, id):
        return self._call("reply", id=id, body="Done", diff=True)["id"]

    def judge(self, id, verdict):
        replied = self._call("reply", id=id, body="Why", verdict=verdict)
        assert replied["verdict"] == verdict
        return replied["id"]

    def verdicts(self):
        return [m.get("verdict") for m in self._call("recv")["messages"]]

    def approval(self, id):
        status = self._call("status", id=id)
        return status["review"], status["changed_since"]


class Page(Library):
    """The page acts as `user`. Where it lacks an action, the library stands in."""

    def __init__(self, app, me):
        super().__init__(app, me)
        del self.reply
        self._app, url = app, urlsplit(app.start("ui --no-open --port 0").stdout.readline().decode().strip())
        self._place, self._cookie, self._prefix = url.netloc, "", ""
        arrival = self._fetch(f"/?{url.query}")[0]
        self._cookie, self._prefix = arrival.getheader("set-cookie").partition(";")[0], arrival.getheader("location")

    def _fetch(self, path, **form):
        connection = http.client.HTTPConnection(self._place)
        headers = {"cookie": self._cookie, "origin": f"http://{self._place}"}
        connection.request(
            "POST" if form else "GET", self._prefix.removesuffix("/") + path, urlencode(form) or None, headers
        )
        response = connection.getresponse()
        page = response.read().decode()
        connection.close()
        if response.status >= 400:
            raise Refusal(html.unescape(re.search(r'role="alert">([^<]*)', page)[1]))
        return response, page

    def send(self, to, body):
        self._fetch("/send", to=to, body=body)
        return self._app.files("user", "outbox/sent")[-1].removesuffix(".md")

    def reply(self, id, body):
        self._fetch("/send", reply=id, body=body)

    def search(self, words):
        return re.findall(r"<b>(\w+)</b> →", self._fetch(f"/search?q={words}")[1])


def cause(action, *arguments):
    """Why it fails. What follows the cause is the remedy, which each front end words its own way."""
    with pytest.raises((Refusal, amq.AmqError)) as caught:
        action(*arguments)
    return str(caught.value).partition(";")[0]


@pytest.mark.parametrize("door", [Command, Library, Tools, Page], ids=lambda door: door.__name__)
def test_the_same_conversation_gives_the_same_results(app, door):
    user, bob = door(app, "user"), app.mailbox("bob")

    sent = user.send("bob", "Ready for review")
    assert user.status(sent) == {"bob": "queued"}
    bob.reply(bob.recv().id, "Looks right")
    assert user.status(sent) == {"bob": "done"}

    job = app.send("Run the tests", "user", kind="todo")
    assert user.lease(sender="cy") == []
    assert user.lease(kind="todo") == [(job, "ann", "Run the tests\n", 1)]
    assert user.renew(job) > "2026"
    user.nack(job)
    assert user.lease(sender="ann") == [(job, "ann", "Run the tests\n", 2)]
    user.reply(job, "They pass")
    assert app.mailbox("ann").status(job) == {"user": "done"}
    [(answer, *rest)] = user.lease()
    assert rest == ["bob", "Looks right\n", 1]
    user.ack(answer)

    assert cause(user.ask, "bob", "Which port?").startswith("timed out waiting for bob to answer")
    bob.reply(bob.recv().id, "8443")
    assert user.resume() == ["8443\n"]

    assert user.thread("p2p/bob__user") == ["Ready for review\n", "Looks right\n", "Which port?\n", "8443\n"]
    assert (user.search("tests"), user.search("port"), user.search("absent")) == (["ann"], ["user"], [])
    assert user.who() == {"ann": True, "bob": True, "cy": False, "user": False}

    assert cause(user.reply, "00000000", "hi") == "message 00000000 not found for user"
    assert cause(user.ack, "00000000") == "message 00000000 not found for user"
    assert user.status(job) == {"user": "done"}
    assert cause(user.status, "00000000").startswith("message 00000000 not found in /")
    assert cause(user.renew, answer) == f"{answer} has already been read or acked, so it has no lease"
    if door is not Page:  # Its form refuses these before any operation is called.
        assert cause(user.send, "bbo", "hi") == 'there is no agent "bbo"'
        assert cause(user.send, "user", "hi") == '"user" is you'
        assert cause(user.send, "bob", " ") == "the body is empty"
    assert app.files("bob") == app.files("user") == []


@pytest.mark.parametrize("door", [Command, Library, Tools], ids=lambda door: door.__name__)
def test_requests_meet_the_same_fates(app, door):
    ann, mine = door(app, "ann"), app.mailbox("ann")
    cancelled, forwarded = ann.request("bob", "one"), ann.request("bob", "two")
    assert ann.cancel(cancelled) == {"bob": True}
    ann.forward(forwarded, "cy")
    assert [ann.recipients(id) for id in (cancelled, forwarded)] == [
        mine.recipients(cancelled),
        mine.recipients(forwarded),
    ]
    assert [(row["id"], row["to"]) for row in ann.overview()["requests"]] == [(forwarded, ["cy"])]
    ann.decline(theirs := app.send(me="bob", to="ann", request=True), "not mine")
    assert app.mailbox("bob").recipients(theirs)[0]["request"] == "declined"
    for handle in ("bob", "cy"):
        app.mailbox(handle).set_state("gone")
    assert cause(ann.ask_or_give_up, "bob", "cy").startswith("stopped waiting for cy to answer")


@pytest.mark.parametrize("door", [Command, Library, Tools], ids=lambda door: door.__name__)
def test_a_review_goes_the_same_way(app, door, monkeypatch):
    app.sh("git init -q; echo 1 > a")
    monkeypatch.chdir(app.path)
    ann, bob = door(app, "ann"), app.mailbox("bob")
    first = ann.reply_with_patch(task := app.send(me="bob", to="ann", request=True))
    assert ann.approval(first) == (None, False)
    objection = bob.reply(first, "Add 2", verdict="changes_requested").id
    assert ann.verdicts() == [None, "changes_requested"]
    app.sh("echo 2 >> a")
    second = ann.reply_with_patch(objection)
    assert [request["id"] for request in ann.overview()["requests"]] == [second]
    bob.reply(second, "", verdict="approved")
    assert ann.approval(second) == ({"verdict": "approved", "by": "bob", "head": None}, False)
    assert ann.approval(first) == ({"verdict": "changes_requested", "by": "bob", "head": None}, True)

    theirs = bob.send("ann", "Look", diff=True).id
    for verdict in ("changes_requested", "approved"):
        ann.judge(theirs, verdict)
        assert bob.review(theirs)["verdict"] == verdict
    assert cause(ann.judge, task, "approved") == f"{task[-8:]} has no patch to judge"
    assert cause(ann.judge, second, "approved") == f"{second[-8:]} has your own patch"


def test_each_front_end_words_a_remedy_with_the_options_that_it_has(app):
    said = []
    for door in (Command, Tools):
        with pytest.raises(Refusal) as caught:
            door(app, "ann").send("bob", " ")
        said.append(str(caught.value).strip().partition("; ")[2])
    assert said == ["pass --body TEXT, pipe text in, or add --allow-empty", "pass body TEXT"]
