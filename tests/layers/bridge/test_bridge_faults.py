"""The bridge against a server that loses things, crashes at every step, and senders that lie."""

import hashlib
import json
import random
import shutil
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from nacl.signing import SigningKey
from nats_support import backlog, link, of, once, running, sealed, set_up, stand_in
from support import Project, eventually, letter

import amq
from amq.base import fs
from amq.layers.bridge import envelope, objects, record, unanswered
from amq.layers.bridge.server import Server

pytestmark = pytest.mark.slow


def ticket(sender, receiver, id="m1", session="", handle="dave", **header):
    """An envelope with one message, honest unless told otherwise."""
    origin = {"to": [handle], "from_project": "app", "reply_project": "app", "reply_to": "ann"}
    data = letter(id, **origin | header)
    row = [session, handle, id, hashlib.sha256(data).hexdigest(), len(data), True, 0]
    return sealed(sender, receiver, {"mail": [row]}, data)


def test_a_wiped_store_loses_nothing(app, far, server):
    (file := app.path / "notes").write_text("attached")
    ids = [app.send(to="dave@infra"), app.send(to="dave@infra", attach=[file])]
    once(app)
    server.wipe()
    assert once(app, far)["received"] == 2
    far.run("drain --me dave")
    once(far)
    server.wipe()  # With the confirmations and the receipts.
    assert once(app, far)["received"] == 0
    once(app)
    assert [app.mailbox("ann").status(id) for id in ids] == [{"dave": "done"}] * 2
    assert (backlog(app, "infra"), far.files("dave")) == ([], [])


def test_running_bridges_outlast_their_server_and_their_streams(app, far, server):
    bridges = [running(app), running(far)]
    server.wipe()
    first = app.send(to="dave@infra")
    eventually(lambda: far.files("dave") and not backlog(app, "infra"))
    server.call(lambda js: js.delete_stream(f"AMQ_{of(far).address}"))
    second = app.send(to="dave@infra")
    eventually(lambda: far.files("dave") == [f"{first}.md", f"{second}.md"])
    assert [bridge.poll() for bridge in bridges] == [None, None]


def test_a_stream_that_has_stopped_delivering_is_made_anew(app, far, server, monkeypatch):
    id = app.send(to="dave@infra")
    once(app)
    ahead = {"durable_name": "bridge", "ack_policy": "explicit", "filter_subject": f"amq.{of(far).address}.none"}
    server.call(lambda js: js.add_consumer(f"AMQ_{of(far).address}", **ahead))
    monkeypatch.setattr("amq.layers.bridge.server._TIMEOUT", 1.0)
    monkeypatch.setattr("amq.layers.bridge.server._STUCK", 0)
    with pytest.raises(amq.AmqError, match="made anew"):
        once(far)
    once(app, far)
    assert far.files("dave") == [f"{id}.md"]


def test_a_stream_that_takes_nothing_is_made_anew(app, far, server, monkeypatch):
    """To a sender, a stream without a leader is one that no longer listens on its subject."""
    server.call(lambda js: js.add_stream(name=f"AMQ_{of(far).address}", subjects=["elsewhere"]))
    id = app.send(to="dave@infra")
    with pytest.raises(amq.AmqError, match="JetStream is not answering"):
        once(app)
    monkeypatch.setattr("amq.layers.bridge.server._LEADERLESS", 0)
    once(app, far)
    assert far.files("dave") == [f"{id}.md"]


@pytest.mark.parametrize("damage", ["deleted", "altered", "hollow"])
def test_an_object_that_the_server_damages_is_sent_again(app, far, server, damage):
    id = app.send(body := "x" * 300_000 + "\n", to="dave@infra")
    once(app)

    async def spoil(js):
        bucket = await js.object_store(f"amq_{of(far).address}")
        [info] = await bucket.list()
        if damage == "hollow":
            await js.purge_stream(f"OBJ_{info.bucket}", subject=f"$O.{info.bucket}.C.{info.nuid}")
        else:
            await (bucket.delete(info.name) if damage == "deleted" else bucket.put(info.name, bytes(info.size)))

    server.call(spoil)
    assert (once(far)["received"], far.files("dave")) == (0, [])
    once(app, far)
    assert (found := far.mailbox("dave").recv()) and (found.id, found.body) == (id, body)


def test_a_replay_delivers_nothing_even_when_the_mailbox_has_no_trace(app, far, server):
    app.send(to="dave@infra")
    once(app)
    captured = server.envelopes(far)
    app.sessions("later")
    once(app, far)
    far.run("drain --me dave")
    shutil.rmtree(far.box("dave", ""))
    far.run("doctor --fix-mailboxes")
    server.publish(far, *captured)
    assert (once(far)["received"], far.files("dave")) == (0, [])
    assert far.json("route explain --me dave --to ann@app:later")["routable"]  # Nor does the old roster return.


def test_without_its_record_the_mailbox_still_stops_a_repeat(app, far, server):
    id = app.send(to="dave@infra")
    once(app)
    captured = server.envelopes(far)
    once(far)
    far.mailbox("dave").recv()
    (far.root / "extensions/bridge/record.sqlite").write_bytes(b"damaged" * 1000)
    assert "move it away" in far.run("bridge run --once", status=1).err
    (far.root / "extensions/bridge/record.sqlite").unlink()
    server.publish(far, *captured)
    once(far, app)
    assert (far.files("dave"), app.mailbox("ann").status(id)) == ([], {"dave": "held"})


class Crash(BaseException):
    pass


@pytest.mark.parametrize("then", ["", "drain --me dave", "archive"])
def test_a_crash_between_the_delivery_and_its_record(app, far, server, monkeypatch, then):
    id = app.send(to="dave@infra")
    once(app)

    def crash(self, news):
        if news:
            raise Crash

    with monkeypatch.context() as patch, pytest.raises(Crash):
        patch.setattr(record.MailRecord, "set_noted", crash)
        once(far)
    assert far.files("dave") == [f"{id}.md"]
    if then:
        far.run("drain --me dave")
    if then == "archive":
        assert far.json("archive --older-than 1ms --yes")["messages"] == 1
    server.wipe()  # Quicker than waiting for it to redeliver.
    once(app, far, app)
    assert (far.files("dave"), backlog(app, "infra")) == ([] if then else [f"{id}.md"], [])


def test_a_full_disk_on_the_far_host_keeps_the_mail_at_home(app, far, monkeypatch):
    id = app.send(to="dave@infra")
    once(app)
    create = fs.create

    def full(path, *args, **options):
        if "/inbox/tmp/" in path:
            raise OSError(28, "No space left on device", path)
        create(path, *args, **options)

    with monkeypatch.context() as patch:
        patch.setattr(fs, "create", full)
        once(far)
    assert "No space left" in once(app)["reports"][0]
    assert backlog(app, "infra") == [id]
    once(far, app)
    assert (far.files("dave"), backlog(app, "infra"), app.json("bridge status")["links"][0]["problem"]) == (
        [f"{id}.md"],
        [],
        "",
    )


def test_mail_that_once_failed_is_dead_if_its_session_goes(app, far):
    (tmp := far.box("dave", "inbox/tmp", "dev")).rmdir()
    tmp.touch()
    id = app.send(to="dave@infra:dev")
    once(app, far)
    shutil.rmtree(far.root / "dev")
    once(app, far, app)
    assert app.mailbox("ann").status(id) == {"dave": "dead"}


def test_a_session_that_was_only_moved_away_comes_back_to_life(app, far, home):
    id = app.send(to="dave@infra:dev")
    once(app, far)
    (far.root / "dev").rename(home / "away")
    once(far, app, far)
    assert app.mailbox("ann").status(id) == {"dave": "dead"}
    (home / "away").rename(far.root / "dev")
    far.run("drain --me dave --session dev")
    once(far, app)
    assert app.mailbox("ann").status(id) == {"dave": "done"}


def test_a_replayed_refusal_does_not_bury_mail_that_was_retried(app, far, server):
    shutil.rmtree(far.box("dave", ""))
    id = app.send(to="dave@infra")
    once(app, far)
    captured = server.envelopes(app)
    once(app)
    far.run("doctor --fix-mailboxes")
    app.run("dlq retry --all --me dave --root", stand_in(app, "infra"))
    server.publish(app, *captured)
    once(app, far, app)
    assert (app.mailbox("ann").status(id), far.files("dave")) == ({"dave": "queued"}, [f"{id}.md"])


def test_a_download_goes_on_where_it_broke_off(app, far, monkeypatch):
    monkeypatch.setattr(objects, "PART", 1000)
    (file := app.path / "notes").write_bytes(content := random.Random(1).randbytes(9500))
    id, moved = app.send(to="dave@infra", attach=[file]), []

    def breaking(real):
        async def call(*args):
            if len(moved) == 6:
                moved.append("cut")
                raise amq.AmqError("cut", "server_unavailable")
            result = await real(*args)
            moved.append(real.__name__)
            return result

        return call

    monkeypatch.setattr(Server, "get", breaking(Server.get))
    once(app, far)
    assert far.files("dave") == []
    once(app, far)
    assert moved == ["get"] * 6 + ["cut"] + ["get"] * 4
    assert [Path(path).read_bytes() for path in far.mailbox("dave").save(id, far.path / "out")] == [content]
    assert list((far.root / "extensions/bridge/spool").iterdir()) == []


def test_mail_too_large_for_the_server_says_so_and_leaves_room_for_other_mail(app, far, server, monkeypatch):
    server.kill()
    server.config = f'jetstream {{ store_dir: "{server.path}/small", max_file_store: 4MB }}'
    server.start()
    monkeypatch.setattr("amq.layers.bridge.server._STREAM_BYTES", 1 << 20)
    monkeypatch.setattr(objects, "PART", 1 << 20)
    (file := app.path / "big").write_bytes(bytes(5 << 20))
    stuck = app.send(to="dave@infra", attach=[file])
    with pytest.raises(amq.AmqError, match="store is full"):
        once(app)
    assert (backlog(app, "infra"), server.stored(far, "OBJ_amq_{}").bytes) == ([stuck], 0)
    server.kill()  # Version 2.9 counts what is purged as used until it restarts.
    server.start()
    far.send("x" * 1_500_000, to="ann@app", me="dave")
    assert once(far)["sent"] == 1


@pytest.mark.parametrize("name", ["flights.json", "state.json"])
def test_damaged_notes_cost_only_repeats(app, far, name):
    id, address = app.send(to="dave@infra"), of(far).address
    odd = {address: [[[["", "dave", id, "mail"]], 1, "x", []]], "links": {address: {"heard": "x"}}, "refused": [1]}
    for content in (json.dumps(odd), "[", "[]"):
        (app.root / "extensions/bridge" / name).write_text(content)
        once(app)
        app.run("bridge status")
    once(far)
    assert far.files("dave") == [f"{id}.md"]


def test_strangers_and_forgeries_are_refused_and_block_nobody(app, far, home, server):
    with Project(home / "evil") as evil, Project(home / "docs") as docs:
        set_up(evil.init("ann"), server.url)
        set_up(docs.init("dave"), server.url)
        link(app, docs)
        once(far)
        honest = ticket(app, far)
        server.publish(
            far,
            ticket(evil, far),
            honest[:36] + ticket(evil, far)[36:],
            honest[:-1] + bytes([honest[-1] ^ 1]),
            ticket(app, docs),
            b"",
            random.Random(1).randbytes(5000),
            sealed(app, far, {"mail": [[1, 2]]}),
            ticket(app, far, "good"),
        )
    assert len(once(far)["reports"]) == 4
    assert far.files("dave") == ["good.md"]
    assert {
        (entry["from"].split(" (")[0], entry["reason"], entry["count"])
        for entry in far.json("bridge status")["refused"]
    } == {
        ('"evil"', "it is not linked", 1),
        ("an envelope in the name of app", "its signature is wrong", 3),
        ("an envelope", "it was not made by this version of amq", 2),
        ("an envelope in the name of app", "it is malformed", 1),
    }


def test_a_linked_project_can_pose_as_nobody_and_write_nowhere_else(app, far, server, home):
    once(far)
    local = far.mailbox("user").send("dave", "ours").id
    far.run("drain --me dave")
    (far.root / "outside").symlink_to(app.root)
    lies = [
        {"from_project": None, "reply_project": None, "reply_to": None},
        {"from_project": "docs"},
        {"reply_project": "docs"},
        {"FROM_PROJECT": ""},
        {"forwarded_by": "user", "to_project": None},
        {"forwarded_by": "user@docs"},
        {"reply_to": "bob"},
        {"reply_to": "ann@../.."},
        {"reply_to": "ann@meta"},
        {"to": ["dave", "user"]},
        {"id": local},
        {"id": "../../../x"},
        {"id": ".hidden"},
        {"id": " x "},
        {"id": "x" * 300},
        {"handle": "../agents/dave"},
        {"handle": "nobody"},
        {"session": ".."},
        {"session": "extensions"},
        {"session": "outside", "handle": "ann"},
        {"session": "meta/remote/app", "handle": "ann"},
        {"attachments": [{"name": "x", "size": 1, "sha256": "0" * 64}]},
    ]
    census = [
        {"../..": {"roster": None, "agents": {}}},
        {"meta": {"roster": None, "agents": {}}},
        {"": {"roster": None, "agents": {"../x": {}}}},
        {"": {"roster": None, "agents": {f"a{n}": {} for n in range(5001)}}},
    ]
    rows = [["..", "ann", "x"], ["", "../../../../agents/dave", local], ["", "ann", "../../x"], ["", "ann", "\ud800"]]
    server.publish(
        far,
        *(ticket(app, far, **{"id": f"m{number}"} | lie) for number, lie in enumerate(lies)),
        *(sealed(app, far, {"census": lie}, serial=2**62 + number) for number, lie in enumerate(census)),
        *(sealed(app, far, {"news": [[*row, "done", {}]]}) for row in rows),
        *(sealed(app, far, {"answers": [[*row, "0", "refused", ""]]}) for row in rows),
    )

    def files():
        ours = ("/extensions/bridge/", "/nats/")
        return {
            path: path.is_dir() or path.read_bytes()
            for path in home.rglob("*")
            if not any(part in str(path) for part in ours)
        }

    before = files()
    found = once(far)
    assert (found["received"], found["refused"]) == (0, len(lies))
    assert files() == before
    server.publish(far, ticket(app, far))
    assert once(far)["received"] == 1  # So each lie was refused for its own fault.


def test_a_flood_of_strangers_fills_neither_the_log_nor_the_status(app, far, server):
    once(far)
    body = {"from": "\x1b[2J", "serial": 1}
    server.publish(far, *(envelope.seal(SigningKey(bytes([n]) * 32), of(far).public, body) for n in range(200)))
    id = app.send(to="dave@infra")
    found = once(app, far)
    assert (found["refused"], len(found["reports"]), far.files("dave")) == (200, 20, [f"{id}.md"])
    shown = far.run("bridge status").out
    assert (shown.count("Refused"), "\x1b" in shown) == (20, False)


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.sampled_from(["", "dave", "..", "\ud800", "done"]),
    lambda inner: st.lists(inner, max_size=8) | st.dictionaries(st.sampled_from(["", "roster", "agents"]), inner),
)


@settings(max_examples=200)
@given(st.dictionaries(st.sampled_from(["from", "serial", "census", "answers", "news", "noted", "mail"]), values))
def test_any_signed_json_opens_or_is_refused(body):
    data = envelope.seal(key := SigningKey(bytes(32)), bytes(key.verify_key), {"from": "app", "serial": 1} | body)
    try:
        assert isinstance(envelope.OpenedEnvelope(data, key).name, str)
    except envelope.Refused as error:
        assert str(error) == "it is malformed"


def test_what_the_server_claims_to_hold_is_sent_again_once_the_far_host_is_heard(monkeypatch):
    now = [1000.0]
    monkeypatch.setattr(unanswered.time, "time", lambda: now[0])
    flying = unanswered.Unanswered()
    flying.add([key := envelope.ItemKey("", "dave", "m1", envelope.MAIL)], seq=7)
    assert flying.due() == []
    now[0] += 86400
    assert flying.lost(flying.due(), range(7, 8), heard=1001) == []
    flying = unanswered.Unanswered(json.loads(json.dumps(flying.to_json())))
    assert flying.lost(flying.due(), range(7, 8), heard=now[0]) == [key]
