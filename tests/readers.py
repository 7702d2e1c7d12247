"""Every way to get bob's mail, so that one promise can be tested on all of them."""

import resource

import pytest

# Each shows the message `a` with its body, and takes it.
TAKERS = {
    "recv": "recv --me bob",
    "lease": "recv --me bob --lease 5m",
    "follow": "recv --me bob --follow --limit 1 --timeout 60s",
    "drain": "drain --me bob --include-body",
    "monitor": "monitor --me bob --include-body",
    "read": "read --me bob --id a",
    "ask": "ask --me bob --resume question",
}
PEEKERS = {
    "peek": "recv --me bob --peek",
    "monitor-peek": "monitor --me bob --peek --include-body",
    "thread-body": "thread --id t --include-body",
}
LISTERS = {"list": "list --me bob", "watch": "watch --me bob", "thread": "thread --id t", "trace": "trace a"}
WITH_BODY = TAKERS | PEEKERS
READERS = WITH_BODY | LISTERS
SWEEPERS = {name: TAKERS[name] for name in ("recv", "lease", "drain", "monitor")}  # These take all that is there.
WRITERS = {
    "send": "send --me bob --to ann",
    "reply": "reply --me bob --id earlier",
    "ask": "ask --me bob --to ann --timeout 1ms",
}


def each(commands, *, but=()):
    """Parametrize a test's `line` with these commands."""
    return pytest.mark.parametrize("line", [pytest.param(v, id=k) for k, v in commands.items() if k not in but])


def ask(app):
    """Give bob a question that waits for an answer, and a read message to reply to."""
    app.put("question", box="outbox/sent", thread="other", to=["ann"], **{"from": "bob"})
    app.put("earlier", box="outbox/sent", thread="other", to=["ann"], **{"from": "bob"})


def answer(app, id="a", **fields):
    """A message that every reader shows, `ask` included."""
    ask(app)
    return app.put(id, refs=["question"], **fields)


def write(app, line, *words, **options):
    """Run one of WRITERS, and return the file that ann got. Nobody answers `ask`, so it times out."""
    ask(app)
    app.run(line, *words, status=4 if line.startswith("ask") else 0, **options)
    [path] = app.box("ann").iterdir()
    return path


def shown(result):
    """The messages in any reader's JSON."""
    value = result.json
    if isinstance(value, list):
        return value
    if "header" in value:
        return [value["header"] | {"body": value["body"]}]
    if "legs" in value:
        return [entry["message"] for entry in value["legs"]["message"]["evidence"]]
    return next((value[key] for key in ("messages", "drained", "replies") if key in value), [value])


def limited(**limits):
    """A `preexec_fn` that sets resource limits, such as `FSIZE=0`."""

    def apply():
        for name, value in limits.items():
            resource.setrlimit(getattr(resource, f"RLIMIT_{name}"), (value, value))

    return apply
