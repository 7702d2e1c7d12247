"""Real processes on a disk that takes no more, and with output that goes nowhere."""

import os
import shutil

import pytest
from readers import SWEEPERS, TAKERS, WRITERS, answer, ask, each, limited, shown, write
from support import bound_by_modes, killed_at_each_step

pytestmark = pytest.mark.slow

FULL = limited(FSIZE=0)
WAITERS = {
    "recv": "recv --me bob --wait",
    "follow": "recv --me bob --follow --timeout 60s",
    "ask": TAKERS["ask"],
}


def assert_comes_back(app, id="a"):
    assert app.files("bob", "receipts") == app.files("bob", "inbox/cur") == []
    found = app.mailbox("bob").recv()
    assert (found.id, found.attempt) == (id, 1)


@each(TAKERS)
@pytest.mark.parametrize("form", ["", "--json"])
def test_mail_that_does_not_fit_in_the_output_file_stays_unread(app, line, form):
    answer(app, body="x" * 5000)
    with open(app.path / "out", "wb") as out:
        assert "stdout" in app.run(f"{line} {form}", stdout=out, preexec_fn=limited(FSIZE=1000), status=1).err
    assert_comes_back(app)


@each(TAKERS)
@pytest.mark.parametrize("end", ["hang up", "kill", "terminate"])
def test_mail_comes_back_when_a_reader_is_cut_off_midway(app, line, end):
    answer(app, body="x" * (1 << 20))
    reader = app.start(line, "--json")
    assert reader.stdout.read(1)
    {"hang up": reader.stdout.close, "kill": reader.kill, "terminate": reader.terminate}[end]()
    assert reader.wait(60) != 0 and b"Traceback" not in reader.stderr.read()
    assert_comes_back(app)


@each(WRITERS)
def test_a_sender_whose_output_fails_says_what_was_delivered(app, line):
    ask(app)
    with open(app.path / "out", "wb") as out:
        out.write(b"x" * 5000)
        out.flush()
        result = app.run(line, "--body=x", "--json", stdout=out, preexec_fn=limited(FSIZE=5000), status=1)
    assert f"{app.mailbox('ann').recv().id} was delivered" in result.err


@each(WRITERS | {"many": "send --me bob --to ann,cy --thread t", "keyed": "send --me bob --to ann --key k"})
def test_a_send_that_runs_out_of_room_leaves_nothing(app, line):
    ask(app)
    result = app.run(line, input=b"x" * 100_000, preexec_fn=limited(FSIZE=50_000), status=1)
    assert "nothing was sent" in result.err
    assert app.files("ann", "inbox") == app.files("cy", "inbox") == []


@each(WRITERS)
def test_a_failed_outbox_copy_is_only_a_warning(app, line):
    ask(app)
    app.box("bob", "outbox/sent").chmod(0o500)
    result = app.run(line, "--body=x", preexec_fn=bound_by_modes, status=4 if line.startswith("ask") else 0)
    assert "outbox has no copy" in result.err and len(app.files("ann")) == 1


@each(TAKERS)
def test_a_full_disk_still_shows_good_mail_and_strands_nothing(app, line):
    answer(app)
    app.put("0", b"junk")
    result = app.run(line, "--json", preexec_fn=FULL)
    assert [found["body"] for found in shown(result) if "body" in found] == ["hello\n"]
    assert "no receipt" in result.err or "--lease" in line
    assert app.files("bob") == ["0.md"] and app.files("bob", "dlq") == app.files("bob", "receipts") == []


@pytest.mark.parametrize("line", ["nack a --dead", "dlq retry --all"])
def test_a_full_disk_loses_nothing_on_the_way_to_or_from_the_dlq(app, line):
    app.put("a")
    app.run("recv --me bob --lease 5m")
    if "retry" in line:
        app.run("nack a --dead --me bob")
    app.run(line, "--me", "bob", preexec_fn=FULL, status=1)
    app.run(line, "--me", "bob")
    app.run("dlq retry --all --me bob")
    assert [found.id for found in app.mailbox("bob").messages(timeout=0)] == ["a"]


@pytest.mark.parametrize("line", ["send --to ann,cy --thread t", "send --all", "ask --all", "reply --all --id a"])
@pytest.mark.parametrize("box", ["inbox/new", "inbox/tmp"])
def test_one_broken_mailbox_means_that_nobody_gets_the_message(app, line, box):
    app.put("a", to=["bob", "cy"])
    app.box("cy", box).rmdir()
    app.box("cy", box).touch()
    assert f"cy/{box}" in app.run(line, "--me=bob", "--body=x", status=1).err
    assert app.files("ann", "inbox") == []


@each(WRITERS)
def test_mail_flows_in_a_queue_that_others_may_read(app, line):
    app.sh("chmod -R go+rX .agent-mail")
    assert write(app, line, "--body=x").stem == app.mailbox("ann").recv().id


@each(WAITERS)
def test_a_waiter_whose_inbox_is_deleted_stops(app, line):
    ask(app)
    os.mkfifo(app.box("bob") / "pipe.md")
    waiter = app.start(line)
    assert b"pipe.md" in waiter.stderr.readline()  # It has had its first look.
    shutil.rmtree(app.box("bob", "inbox"))
    app.finish(waiter, 3)


@each(SWEEPERS, but=["recv", "drain"])
def test_rivals_of_different_kinds_never_show_one_message_twice(app, line):
    ids = [app.put(f"m{number:03}").stem for number in range(120)]
    rivals = [app.start(other, "--limit=30", "--json") for other in (line, line, TAKERS["drain"], TAKERS["recv"])]
    assert sorted(found["id"] for rival in rivals for found in shown(app.finish(rival))) == ids
    assert app.files("bob") == []


@each(WRITERS, but=["ask"])
def test_a_killed_sender_leaves_all_or_nothing_and_cleanup_takes_its_drafts(app, line):
    ask(app)
    (app.path / "body").write_bytes(body := b"x" * 100_000 + b"\n")
    for _ in killed_at_each_step(app, f"{line} --body @body"):
        assert [path.read_bytes().endswith(body) for path in app.box("ann").iterdir()] in ([], [True])
        app.run("cleanup --tmp-older-than 1ns --yes")
        assert list(app.root.rglob("*.tmp-*")) == []
