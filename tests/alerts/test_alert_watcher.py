"""What is sent, and when. The watcher is given the time, so no test waits for it."""

import json
import os
import time

import pytest
from support import eventually, letter

from amq import layers
from amq.alerts import standby, targets
from amq.alerts.items import Item
from amq.alerts.schedule import GAP, SETTLE, Schedule
from amq.alerts.watcher import compose
from amq.cli.alert_watcher import watcher_of
from amq.layers.effect.contract import digest_of

KEEP = ["sh", "-c", r"cat >> alerts; printf '\0' >> alerts"]


class Phone:
    """A command as the target, and a watcher of the project's queue."""

    def __init__(self, project, home):
        self.file, self.base, self.now = home / "alerts", str(project.root), 0
        targets.save([targets.of_command(KEEP)])
        os.utime(targets.path(), (time.time() - 5,) * 2)
        self.restart()

    def restart(self):
        self.watcher = watcher_of(self.base)

    def alerts(self):
        """The lines of each alert that comes in the next half minute."""
        self.file.write_text("")
        for _ in range(3):
            self.now += 10
            assert self.watcher.look(self.now)
            self.watcher.collect(to_the_end=True)
        return [alert.splitlines()[1:] for alert in self.file.read_text().split("\0")[:-1]]


@pytest.fixture
def phone(app, home):
    return Phone(app, home)


def set_state(app, handle, state):
    app.run(f"presence set --me {handle} --state {state}")


def ask(app, me, to, *flags):
    return app.json(f"send --me {me} --to {to} --request --body", "the secret body", *flags)["id"]


def test_several_needs_are_one_alert_that_is_sent_once_and_has_no_body(app, phone):
    assert phone.alerts() == []
    ask(app, "ann", "user", "--subject", "Which port?")
    untitled = ask(app, "bob", "user")
    app.send("the secret body", to="user", me="cy", subject="Done\x1b[2J")
    app.run("presence set --me cy --state blocked --note", "the secret screen")
    [lines] = phone.alerts()
    assert sorted(lines) == [
        'ann waits for your answer to "Which port?"',
        f"bob waits for your answer to message {untitled[-8:]}",
        'cy has sent you "Done\\x1b[2J"',
        "cy is blocked, and waits for you",
    ]
    assert phone.file.read_text().startswith("amq: app\n")
    assert phone.alerts() == []
    phone.restart()
    assert phone.alerts() == []
    assert "port" not in open_memory(app)


def open_memory(app):
    with open(f"{standby.folder(str(app.root))}/memory.json") as file:
        return file.read()


def test_a_need_that_goes_and_comes_back_is_new_even_between_two_looks(app, phone):
    for _ in range(2):
        set_state(app, "bob", "working")
        set_state(app, "bob", "blocked")
        assert phone.alerts() == [["bob is blocked, and waits for you"]]


def test_each_unread_message_is_news_and_reading_one_is_not(app, phone):
    for subject in ("one", "two"):
        app.send(to="user", subject=subject)
        assert phone.alerts() == [[f'ann has sent you "{subject}"']]
    app.run("recv --me user")
    assert phone.alerts() == []


def test_requests_that_are_stuck(app, phone):
    app.sessions("qa")
    app.run("send --me ann --to bob --request --subject Build --body secret --root", str(app.root / "qa"))
    for state in ("limited", "gone"):
        app.run(f"presence set --me bob --state {state} --root", str(app.root / "qa"))
        assert phone.alerts() == [[f'bob@qa is {state}, and owes an answer to "Build"']]
        app.run("presence set --me bob --state working --root", str(app.root / "qa"))
        assert phone.alerts() == []


def test_a_need_that_arises_by_the_clock_alone(app, phone, monkeypatch):
    ask(app, "ann", "bob", "--subject", "Build")
    assert phone.alerts() == []
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 400)
    assert phone.alerts() == [['bob has stalled on "Build"']]


def test_a_circle_a_lease_and_a_dead_letter(app, phone):
    ask(app, "ann", "bob", "--subject", "Round")
    ask(app, "bob", "ann", "--subject", "Round")
    dead = app.send(to="cy")
    app.run("recv --me cy --lease 1m")
    app.run("nack --me cy --dead --reason secret", dead)
    app.send(to="cy", subject="Slow")
    app.run("recv --me cy --lease 1ms")
    [lines] = phone.alerts()
    assert sorted(lines) == [
        'ann and others wait on each other, over "Round"',
        f"cy has a dead letter, message {dead[-8:]}",
        'cy has let its lease on "Slow" run out',
    ]


def test_a_layers_need_is_sent_without_its_text(app, phone, monkeypatch):
    need = {"kind": "deploy", "text": "the secret body", "command": "amq deploy"}
    needs = [need]
    monkeypatch.setattr(layers, "with_needs", lambda _, tree: tree | {"needs_you": needs})
    phone.restart()
    assert phone.alerts() == [["Something needs you (deploy)"]]
    needs += [need | {"text": "another"}, need | {"id": "7", "alert": "bob wants to deploy"}]
    assert phone.alerts() == [["Something needs you (deploy)", "bob wants to deploy"]]


def test_a_need_about_several_agents_is_new_for_each_that_joins_them(app, phone, monkeypatch):
    need = {"kind": "launch", "text": "", "command": "amq launch"}
    monkeypatch.setattr(layers, "with_needs", lambda _, tree: tree | {"needs_you": [need]})
    phone.restart()
    for handles, is_news in (("ann bob", True), ("bob", False), ("bob cy", True)):
        need |= {"alert": handles, "agents": [{"handle": handle, "session": ""} for handle in handles.split()]}
        assert phone.alerts() == ([[handles]] if is_news else [])


def answer(app, id, *flags):
    app.run(f"reply --me bob --id {id} --body done", *flags)
    app.run("drain --me user")


def test_all_requests_are_answered_after_the_persons_work_however_quick(app, phone):
    answer(app, ask(app, "ann", "bob"))
    answer(app, app.send(me="user", kind="question"))  # Anyone can send under that handle.
    assert phone.alerts() == []
    for _ in range(2):
        answer(app, ask(app, "user", "bob"))
        assert phone.alerts() == [["All requests are answered"]]
    phone.restart()
    assert phone.alerts() == []


def test_the_work_is_not_done_while_any_request_is_open(app, phone):
    own, other = ask(app, "user", "bob"), ask(app, "ann", "bob")
    answer(app, own)
    assert phone.alerts() == []
    phone.restart()
    answer(app, other)
    assert phone.alerts() == [["All requests are answered"]]


def test_plain_mail_of_the_persons_that_leads_to_requests(app, phone):
    app.run("send --me user --to ann --body go")
    assert phone.alerts() == []
    set_state(app, "ann", "working")
    delegated = ask(app, "ann", "bob")
    assert phone.alerts() == []
    answer(app, delegated)
    assert phone.alerts() == []
    set_state(app, "ann", "idle")
    assert phone.alerts() == [["All requests are answered"]]


def test_a_cancelled_or_declined_request_is_not_called_answered(app, phone):
    app.run("cancel --me user", ask(app, "user", "bob"))
    assert phone.alerts() == []
    answer(app, ask(app, "user", "bob"), "--decline")
    assert phone.alerts() == [["No request is open, but 1 request of yours ended without an answer"]]


def test_odd_files_in_the_queue_silence_nothing(app, phone):
    app.send(to="user")
    app.run("drain --me user")
    outbox = app.box("user", "outbox/sent")
    (outbox / "9999.md").write_bytes(letter("9999"))
    (outbox / f"{time.strftime('%Y-%m-%dT%H-%M-%S', time.gmtime())}.000Z.md").write_text("no message")
    answer(app, ask(app, "user", "bob"))
    assert "All requests are answered" in phone.alerts()[0]


def test_a_layer_that_fails_is_an_alert_and_hides_no_other(app, phone, monkeypatch):
    monkeypatch.setattr(layers, "with_needs", lambda *_: 1 / 0)
    phone.restart()
    assert phone.alerts() == [["Some mail cannot be read, so something may need you; run amq doctor"]]
    set_state(app, "bob", "blocked")
    assert phone.alerts() == [["bob is blocked, and waits for you"]]


def test_a_target_that_hangs_holds_up_no_other_and_one_that_fails_catches_up(app, home, phone):
    os.mkfifo(home / "gate")
    late = targets.of_command(["sh", "-c", "test -e mended && cat >> late"])
    targets.save([targets.of_command(["cat", "gate"]), late, *targets.chosen()])
    set_state(app, "bob", "blocked")
    for now in (-20, -10):
        phone.watcher.look(now)
    eventually(lambda: phone.file.exists() and "bob is blocked" in phone.file.read_text())
    (home / "gate").write_text("")
    phone.watcher.collect(to_the_end=True)
    (home / "mended").touch()
    assert phone.alerts() == []
    assert (home / "late").read_text() == "amq: app\nbob is blocked, and waits for you\n"


def test_it_ends_when_alerts_are_switched_off(app, phone):
    app.run("notify --off")
    phone.watcher.run(has_starter_ended=lambda: False)
    assert json.loads(open_memory(app))["sent"] == {}


def times_of_tries(schedule, items, seconds, has_arrived):
    times = []
    for now in seconds:
        schedule.see(items, now)
        if now >= schedule.due:
            schedule.note(schedule.take(now), has_arrived=has_arrived)
            times.append(now)
    return times


def test_a_failing_target_is_tried_ever_more_rarely_but_at_once_for_a_new_need():
    schedule, old, new = Schedule(), Item("old", ""), Item("new", "")
    assert times_of_tries(schedule, [old], range(3200), False) == [4, 24, 64, 144, 304, 624, 1264, 2164, 3064]
    assert times_of_tries(schedule, [old, new], range(3200, 5000), True) == [3200 + SETTLE]
    assert schedule.sent == {"old", "new"}


def test_what_ends_at_once_is_not_sent_and_a_stream_of_needs_does_not_flood():
    schedule = Schedule()
    assert times_of_tries(schedule, [Item("brief", "")], range(3), True) == []
    stream = [Item(str(number), "") for number in range(40)]
    times = [at for now in range(3, 40) for at in times_of_tries(schedule, stream[:now], [now], True)]
    assert times == [3 + SETTLE + number * GAP for number in range(4)]


def test_an_alert_is_short_and_its_title_is_plain():
    alert = compose("<b>app</b>", [Item("", "same")] * 3 + [Item("", f"line {number}") for number in range(12)])
    lines = alert.body.splitlines()
    assert (alert.title, lines[0], lines[10:]) == ("amq: bappb", "same", ["and 3 more; amq status has all"])


def test_each_file_change_that_waits_is_sent_once_and_without_its_notice(app, phone):
    (app.path / "deploy.yml").write_bytes(b"old")
    app.run("effect init --approver user")
    app.run("effect target add deploy deploy.yml --me user")
    for id in ("first", "second"):
        app.run(f"effect propose deploy - --pre {digest_of(b'old')} --me ann --request-id {id}", input=id.encode())
        assert phone.alerts() == [["ann waits for your approval of a file change"]]
