import pytest
from support import killed_at_each_step

SEND = "send --me ann --to bob,cy --thread t --body job --key k"


def test_racing_sends_with_one_key_deliver_once(app):
    results = [app.finish(racer).json for racer in [app.start(f"{SEND} --json") for _ in range(8)]]
    assert sorted(result["replayed"] for result in results) == [False] + [True] * 7
    assert app.files("bob") == app.files("cy") == [f"{id}.md" for id in {result["id"] for result in results}]


@pytest.mark.parametrize("meanwhile", ["nothing", "lease", "read", "dead", "archive"])
@pytest.mark.slow
def test_a_retry_after_a_kill_at_any_step_delivers_once(app, meanwhile):
    for _ in killed_at_each_step(app, SEND):
        bob = app.mailbox("bob")
        first = None if meanwhile == "nothing" else bob.recv()
        if first and meanwhile in ("read", "archive"):
            bob.ack(first.id)
        if first and meanwhile == "dead":
            bob.nack(first.id, dead=True)
        if first and meanwhile == "archive":
            assert app.json("archive --older-than 0 --yes")["messages"] == 1
        sent = app.mailbox("ann").send("bob,cy", "job", thread="t", key="k")
        assert (app.files("bob"), app.files("cy")) == ([] if first else [f"{sent.id}.md"], [f"{sent.id}.md"])
        assert not first or (first.id, sent.replayed) == (sent.id, True)
        assert app.files("ann", "outbox/sent") == [f"{sent.id}.md"]


@pytest.mark.parametrize("change", ["--body other", "--subject s", "--to user", "--thread u", "--attach .amqrc"])
def test_the_same_key_with_other_content_is_refused(app, change):
    id = app.json(SEND)["id"]
    assert id in app.run(f"{SEND} {change}", status=1).err
    assert (len(app.files("bob")), list(app.root.glob("meta/attachments/*"))) == (1, [])


def test_keys_belong_to_their_sender_and_may_be_any_text(app):
    key = "../../é " * 100
    sent = [app.mailbox(me).send("bob", "x", key=key, context={"a": 1, "b": 2}) for me in ("ann", "cy")]
    again = app.mailbox("ann").send("bob", "x\n", key=key, context={"b": 2, "a": 1})
    assert (len(app.files("bob")), again.id) == (2, sent[0].id)


def test_a_repeated_broadcast_is_the_same_message_even_if_the_roster_grew(app):
    first = app.json("send --me ann --all --body x --key k")
    app.run("init --force --agents ann,bob,cy,dan")
    assert app.json("send --me ann --all --body x --key k") == first | {"replayed": True}
    assert app.files("dan") == []


def test_the_order_of_recipients_is_not_content(app):
    assert app.json(SEND)["id"] == app.json(SEND.replace("bob,cy", "cy,bob"))["id"]
