"""Run `amq worker` for the tests of workers."""

from support import AMQ, Result

QUICK = ("--backoff", "1ms")  # The five tries then take a tenth of a second, and not three minutes.


def run_once(app, *words, status=0, env=None, me="bob"):
    """A worker that ends by itself needs no real start, and a fork has imported the slow ACP package already."""
    argv = [AMQ, "worker", "--me", me, "--once", *QUICK, *words]
    return Result(*app.forks.run(argv, app._environment(env), str(app.path))).expecting(status)


def once(app, script, *flags, **options):
    return run_once(app, *flags, "--", "sh", "-c", script, **options)


def start(app, script, *flags, **options):
    """Returns when the worker serves its handle."""
    worker = app.start("worker --me bob", *flags, "--", "sh", "-c", script, **options)
    assert b"bob answers mail" in worker.stderr.readline()
    return worker


def kinds(out):
    """The events of a worker's lines, less the starts."""
    return [kind for line in out.splitlines() if (kind := line.split()[2]) != "started"]


def fate(app, id, session=""):
    return app.mailbox("ann", session).recipients(id)[0]["request"]


def state(app, session=""):
    agents = app.mailbox("ann").agents()
    return next((agent["state"] for agent in agents if (agent["handle"], agent["session"]) == ("bob", session)), None)


def notes(app):
    return [mail.body for mail in app.mailbox("ann").peek() if mail.header.get("outcome") == "progress"]
