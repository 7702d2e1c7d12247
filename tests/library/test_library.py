import threading
import types
from concurrent.futures import ThreadPoolExecutor

import pytest

import amq


def test_a_message_is_read_only_once_it_is_acked(app):
    sent = app.mailbox("ann").send("bob", "Ready", subject="Parser", labels="a,b", context={"line": 42})
    bob = app.mailbox("bob")
    message = bob.recv()
    assert (message.id, message.sender, message.to, message.body) == (sent.id, "ann", ["bob"], "Ready\n")
    assert (message.subject, message.labels, message.context) == ("Parser", ["a", "b"], {"line": 42})
    assert bob.recv() is None
    assert (app.json("recv --me bob")["count"], app.files("bob", "receipts")) == (0, [])
    assert app.run(f"read --me bob --id {sent.id}").out == "Ready\n"
    assert app.json("list --me bob")[0]["box"] == "held"
    bob.ack(sent.id)
    bob.ack(sent.id)
    assert app.files("bob", "receipts") == [f"{sent.id}__bob__drained.json"]


def test_arguments_default_as_in_the_cli(app, monkeypatch):
    monkeypatch.chdir(app.path)
    monkeypatch.setenv("AM_ME", "cy")
    assert (amq.Mailbox().me, amq.Mailbox().root) == ("cy", str(app.root))


def test_recv_waits_for_mail(app):
    bob = app.mailbox("bob")
    assert bob.recv(timeout=0.02) is None
    timer = threading.Timer(0.05, app.send)
    timer.start()
    assert bob.recv(timeout=20).body == "hello\n"
    timer.join()


def test_threads_can_share_a_mailbox(app):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")

    def work(_):
        taken = []
        while message := bob.recv():
            bob.ack(message.id)
            taken.append(message.id)
        return taken

    with ThreadPoolExecutor(6) as pool:
        sent = list(pool.map(lambda n: ann.send("bob", str(n)).id, range(300)))
        assert sorted(id for taken in pool.map(work, range(6)) for id in taken) == sorted(set(sent))


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (amq.NotFoundError, lambda box: box.send("bbo", "x")),
        (amq.NotFoundError, lambda box: box.ack("nope")),
        (amq.UsageError, lambda box: box.send("bob", " ")),
        (amq.UsageError, lambda box: box.send("bob", "x", context={"a": float("nan")})),
        (amq.UsageError, lambda box: box.send("bob", "x", context={1: object()})),
        (amq.UsageError, lambda box: box.recv(lease=0)),
        (amq.AmqError, lambda box: box.send("z" * 300, "x")),
    ],
)
def test_failures_are_amq_errors(app, error, call):
    with pytest.raises(error):
        call(app.mailbox("ann"))


def test_every_public_name_loads():
    assert [getattr(amq, name).__name__ for name in amq.__all__] == amq.__all__
    assert not hasattr(amq, "nothing")


def test_a_passing_failure_hides_no_mail(app, monkeypatch):
    for name, content in (("a", None), ("m", b""), ("z", None)):
        app.put(name, content)
    bob = app.mailbox("bob")
    app.box("bob", "inbox/held").mkdir()
    app.box("bob", "inbox/held/0").write_text("in the way")
    with pytest.raises(amq.AmqError, match="held/0"):
        bob.recv()
    app.box("bob", "inbox/held/0").unlink()
    assert [bob.recv().id, bob.recv().id] == ["a", "z"]


def test_a_message_whose_file_has_another_name_can_be_answered_and_acked(app):
    app.put("m", box="inbox/cur", body="earlier")
    app.put("m").rename(app.box("bob") / "restored.md")
    bob = app.mailbox("bob")
    message = bob.recv()
    bob.ack(message.id)
    bob.reply(message.id, "ok")
    assert app.files("bob", "inbox/cur") == ["m.md", "restored.md"]


def test_each_route_is_checked_once_a_second(app, infra, monkeypatch):
    now, ann, places = [1.0], app.mailbox("ann"), ("dave@infra", "dave@infra:dev")
    monkeypatch.setattr("amq.mail.send.operations.time", types.SimpleNamespace(monotonic=lambda: now[0]))
    for _ in range(2):
        for to in places:
            ann.send(to, "x")
        app.amqrc(root=".agent-mail")  # The peer is gone.
    assert [len(list(infra.mailbox("dave", session).messages(0))) for session in ("", "dev")] == [2, 2]
    now[0] += 1.1
    for to in places:
        with pytest.raises(amq.AmqError, match="infra"):
            ann.send(to, "x")


@pytest.mark.parametrize("name", ["peek", "frm"])
def test_recv_refuses_an_unknown_filter(app, name):
    app.send()
    with pytest.raises(TypeError, match=f"unexpected keyword argument '{name}'"):
        app.mailbox("bob").recv(**{name: True})
    assert len(app.files("bob", "inbox/new")) == 1


def test_changing_a_result_does_not_redirect_later_mail(app):
    ann = app.mailbox("ann")
    for _ in range(3):
        ann.send("bob", "x").to[0] = "cy"
    assert (len(app.files("bob")), app.files("cy")) == (3, [])


def test_a_label_may_have_spaces(app):
    bob = app.mailbox("bob")
    app.mailbox("ann").send("bob", "Parser", labels="needs review, urgent")
    assert len(bob.search("parser", labels="needs review")) == 1
    assert bob.recv(labels="needs review").labels == ["needs review", "urgent"]


@pytest.mark.parametrize(
    ("body", "options", "cause"),
    [(7, {}, "not int"), ("x", {"context": [1]}, "JSON object"), ("x", {"subject": 7}, "must be strings")],
)
def test_content_of_the_wrong_type_sends_nothing(app, body, options, cause):
    with pytest.raises(amq.UsageError, match=cause):
        app.mailbox("ann").send("bob", body, **options)
    assert app.files("bob") == []


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda box: box.recv(sender=["ann"]), "sender must be a string, not list"),
        (lambda box: box.peek(thread=None), "thread must be a string, not NoneType"),
        (lambda box: next(box.messages(0, kind=7)), "kind must be a string, not int"),
        (lambda box: box.recv(labels=[7]), "labels must be strings, not int"),
        (lambda box: box.search("x", to=["ann"]), "to must be a string, not list"),
        (lambda box: box.search(None), "query must be a string"),
        (lambda box: box.send("cy", "x", project=["infra"]), "project must be a string"),
        (lambda box: box.send("cy", "x", refs=None), "refs must be strings"),
        (lambda box: box.ask(7, "x"), "recipients must be strings"),
        (lambda box: box.forward(box.peek()[0].id, "cy", session=7), "session must be a string"),
        (lambda box: box.thread(box.peek()[0]), "name must be a string, not Message"),
        (lambda box: box.is_called_off(box.peek()[0]), "id must be a string, not Message"),
    ],
)
def test_an_argument_of_the_wrong_type_is_named_and_moves_no_mail(app, call, cause):
    app.send()
    with pytest.raises(amq.UsageError, match=cause):
        call(app.mailbox("bob"))
    assert (len(app.files("bob", "inbox/new")), app.files("cy")) == (1, [])


@pytest.mark.parametrize(("root", "cause"), [("a\0b", "NUL"), (" ", "is empty")])
def test_a_root_that_cannot_be_a_path(root, cause):
    with pytest.raises(amq.UsageError, match=cause):
        amq.Mailbox("bob", root)


def test_a_lease_that_the_command_line_took_can_be_renewed_and_given_back(app):
    id, bob = app.send(), app.mailbox("bob")
    first = app.json("recv --me bob --lease 1m")["messages"][0]["lease_expires"]
    assert bob.renew(id, 3600) > first
    bob.nack(id)
    assert bob.recv().attempt == 2


def test_since_may_be_seconds(app):
    app.send("Parser")
    assert len(app.mailbox("bob").search("parser", since=3600)) == 1
