"""Print as JSON the public names of the amq in the given directory, and what its calls return in this queue."""

import asyncio
import inspect
import itertools
import json
import sys
import typing

sys.path.insert(0, sys.argv[1])

import amq
import amq.layer
import amq.layers.audit
import amq.layers.ledger

MADE_BY_USERS = ("Mailbox", "AsyncMailbox", "Queue", "Watcher", "Ledger", "Emitter", "AmqError")
names = {}


def describe(name, value):
    if inspect.isclass(value):
        names[name] = [base.__name__ for base in value.__mro__ if base.__name__ in amq.__all__]
        for member, inner in inspect.getmembers(value):
            if not member.startswith("_") or (member == "__init__" and name.split(".")[-1] in MADE_BY_USERS):
                describe(f"{name}.{member}", inner)
    elif inspect.isfunction(value):
        names[name] = [[p.name, p.kind.name, repr(p.default)] for p in inspect.signature(value).parameters.values()]
    else:
        names[name] = [value] if isinstance(value, str | int) else []


def describe_options(method):
    for option in typing.get_args(typing.get_type_hints(method)["options"])[0].__optional_keys__:
        names[f"{method.__name__}({option})"] = []


def as_json(value):
    """An object counts as its public attributes."""
    if isinstance(value, bytes | set):
        return type(value).__name__
    public = {name: getattr(value, name) for name in dir(value) if not name.startswith("_")}
    return {name: attribute for name, attribute in public.items() if not callable(attribute)}


def failure(call, *arguments, **options):
    try:
        call(*arguments, **options)
    except amq.AmqError as error:
        return {type(error).__name__: {"code": error.code}, f"exit {error.exit_status}": True}
    return None


def use_mail():
    ann, bob = amq.Mailbox("ann"), amq.Mailbox("bob")
    sent = ann.send("bob", "port?", subject="s", request=True, attach="f", labels="a", context={"a": 1})
    yield "send", sent
    yield "peek", bob.peek()
    yield "recv", bob.recv()
    yield "renew", bob.renew(sent.id)
    yield "save", bob.save(sent.id, "saved")
    yield "progress", bob.reply(sent.id, "started", outcome="progress")
    yield "status", {"state": ann.status(sent.id)["bob"]}
    yield "recipients", ann.recipients(sent.id)
    yield "requests", ann.requests()
    bob.set_state("blocked", "a dialog")
    yield "overview", ann.overview()
    yield "agents", ann.agents()
    forward = bob.forward(sent.id, "cy", "yours")
    yield "forward", forward
    yield "is_called_off", bob.is_called_off(sent.id)
    yield "reply", amq.Mailbox("cy").reply(forward.id, "8443")
    yield "resume", ann.resume(sent.id)
    yield "recipients when answered", ann.recipients(sent.id)
    yield "cancel", ann.cancel(ann.send("bob", "never mind").id)
    yield "broadcast", ann.broadcast("news", thread="news")
    yield "thread", ann.thread(sent.thread)
    yield "search", ann.search("port")
    yield "async recv", asyncio.run(amq.AsyncMailbox("bob").recv())
    yield "timeout", failure(ann.ask, "cy", "there?", timeout=0)
    yield "no such message", failure(bob.read, "00000000")
    yield "no body", failure(ann.send, "bob", "")


def use_layers():
    ledger = amq.layers.ledger.Ledger("ann")
    yield "claim", ledger.claim("f", "edit")
    yield "claim conflict", failure(amq.layers.ledger.Ledger("bob").claim, "f", "edit")
    yield "claims", ledger.claims()
    yield "decide", ledger.decide("usd", why="law", about="f")
    yield "decisions", ledger.decisions()
    yield "release", ledger.release()
    yield "record", amq.layers.audit.Emitter(me="ann").record("com.example.deploy")
    queue = amq.layer.Queue()
    [message, *_] = sorted(queue.scan("ann", "sent"), key=lambda message: message.created)
    yield "queue", {name: getattr(queue, name) for name in ("root", "base", "project_dir", "session", "project")}
    yield "scan", message
    yield "states", list(queue.states("bob", [message.id]).values())
    yield "agent", queue.agent("bob")
    yield "census", queue.census()
    yield "files", queue.files("ann", "sent")


for module in (amq, amq.layer, amq.layers.audit, amq.layers.ledger):
    for name in module.__all__:
        describe(f"{module.__name__}.{name}", getattr(module, name))
describe("StandIn", type(amq.layer.Queue().stand_in("far")))
describe_options(amq.Mailbox.send)
describe_options(amq.Mailbox.reply)
results = {}
for name, result in itertools.chain(use_mail(), use_layers()):
    results[name] = json.loads(json.dumps(result, default=as_json))  # At once, since a later call may change it.
print(json.dumps({"names": names, "results": results}))
