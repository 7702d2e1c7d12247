"""No cache may change an answer, whatever other programs and crashes have done to the tree."""

import itertools
import os
import random
import re
import shutil
import sqlite3
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import eventually, letter

from amq.admin import operations as admin
from amq.base import cache, clock, message
from amq.base.cache import TimeBudget
from amq.mail.mailbox import boxes, marks
from amq.mail.receive import backlog
from amq.queue import change_tracker, presence, roots, text_cache, tree
from amq.queue.context import Context, user_dir
from amq.requests import open_requests, overview_cache, store
from amq.requests import operations as requests
from amq.requests.correspondence import RECEIVED, Correspondence
from amq.search import catalog, index_file, indexing, stale
from amq.search import operations as search
from amq.search.tree_view import TreeView
from amq.search.words import Query

AGENTS, SESSIONS, THREADS = ("ann", "bob", "cy"), ("", "dev", "qa"), ("t0", "t1", "t2")
DAY = 86_400


def root_of(app):
    return roots.find(Context(lambda _: None, str(app.path)))


def own_id(seconds_ago, number):
    created = clock.stamp(time.time_ns() - int(seconds_ago * 1e9))
    return message.new_id(created)[:-8] + f"{number:08x}", created


def fill(app, count, box="inbox/cur", **fields):
    """A message an hour, the newest first."""
    ids = [own_id(3600 * (n + 1), n) for n in range(count)]
    return [
        app.put(id, box=box, created=created, **{"body": f"word n{n}"} | fields).stem
        for n, (id, created) in enumerate(ids)
    ]


def backdate(path, days):
    for each in (path, *path.rglob("*")):
        with suppress(FileNotFoundError):  # A running waker renames its temporary files.
            os.utime(each, (time.time() - days * DAY,) * 2)


@pytest.fixture
def as_if_large(monkeypatch):
    """Every cache is used from the first message on, and trusted at once."""
    for module, name in (
        (catalog, "_MANY_ROOTS"),
        (open_requests, "_WORTH_A_MEMO"),
        (overview_cache, "_WORTH_KEEPING"),
    ):
        monkeypatch.setattr(module, name, 0)
    monkeypatch.setattr(indexing, "_BATCH", 4)


class Meddler:
    """Uses a tree as agents do, and changes it as Go AMQ, a restore or a person with `rm` would."""

    def __init__(self, app, chance):
        self.app, self.chance, self.removed, self.count = app, chance, [], 0

    def _files(self, pattern):
        return sorted(self.app.root.glob(f"**/agents/*/{pattern}"))

    def _one(self, pattern):
        return self.chance.sample(files := self._files(pattern), min(1, len(files)))

    def ask(self):
        me, to = self.chance.sample(AGENTS, 2)
        to += self.chance.choice(["", "", "", "@/", "@dev"])
        self.app.mailbox(me, self.chance.choice(SESSIONS)).send(
            to, "word?", thread=self.chance.choice(THREADS), request=True
        )

    def _owner(self, path, depth=2):
        mailbox = path.parents[depth]
        return self.app.mailbox(mailbox.name, mailbox.parents[1].relative_to(self.app.root))

    def answer(self):
        for path in self._one("inbox/new/*.md"):
            if (mail := self._owner(path).recv()) and mail.header.get("expects_reply"):
                self._owner(path).reply(mail.id, "word!", outcome=self.chance.choice(["", "", "", "declined"]))
            elif mail:
                self._owner(path).ack(mail.id)

    def lease(self):
        for path in self._one("inbox/new/*.md"):
            self._owner(path).recv(lease=3600)

    def end_lease(self):
        for path in self._one("inbox/held/leased/*"):
            self._owner(path, 3).nack(path.name.partition(".md")[0], dead=self.chance.random() < 0.5)

    def cancel(self):
        for path in self._one("outbox/sent/*.md"):
            self._owner(path).cancel(path.stem)

    def read_as_go_does(self):
        for path in self._one("inbox/new/*.md"):
            path.rename(path.parents[1] / "cur" / path.name)

    def write_by_hand(self):
        self.count += 1
        id, created = own_id(self.chance.randrange(5 * DAY), self.count)
        id = self.chance.choice([id, f"by-hand-{self.count % 3}"])
        box = self.app.box("bob", self.chance.choice(["inbox/new", "inbox/cur"]), self.chance.choice(SESSIONS))
        refs = [path.stem for path in self._one("outbox/sent/*.md")]
        (box / ".draft").write_bytes(letter(id, f"word {self.count}", created=created, refs=refs, thread="t0"))
        (box / ".draft").rename(box / f"{id}.md")

    def remove(self):
        for path in self._one(self.chance.choice(["inbox/cur/*.md", "outbox/sent/*.md", "inbox/marks/*.json"])):
            self.removed.append((path, path.read_bytes()))
            path.unlink()

    def restore(self):
        for path, data in self.removed[-1:]:
            path.write_bytes(data)

    def start_a_session_afresh(self):
        shutil.rmtree(self.app.root / "qa")
        requests.overview(root_of(self.app))
        search.threads(root_of(self.app), search.Criteria(), 0, all_sessions=True)
        self.app.sessions("qa")
        self.removed = [(path, data) for path, data in self.removed if path.parent.is_dir()]

    def stop_indexing_half_way(self):
        search.search(root_of(self.app), Query("word"), search.Criteria(), 0, all_sessions=True, budget=TimeBudget(0))

    def step(self):
        usual = [self.ask, self.answer, self.answer, self.read_as_go_does] * 4 + [self.write_by_hand, self.remove] * 2
        rare = [self.lease, self.end_lease, self.cancel, self.restore, self.stop_indexing_half_way]
        try:
            self.chance.choice([*usual, *rare * 2, self.start_a_session_afresh])()
        except message.AmqError:
            pass  # Such as cancelling what has been answered.
        for path in self._files("*/*/*.md"):  # The index trusts no file that was written just now.
            if path.stat().st_mtime > time.time() - 5:
                os.utime(path, (time.time() - 10,) * 2)


def requests_left_open(mail):
    awaited = [(asked.id, [end.fate for end in ends]) for asked, ends in store.awaited(mail)]
    return [pair for pair in awaited if "open" in pair[1]], [found.name for found in store.owed(mail, RECEIVED)]


def answers(app, traced, mail_of):
    root, anything = root_of(app), search.Criteria()
    places, overview = tree.places(root), requests.overview(root).to_json()
    return {
        "search": [hit.to_json() for hit in search.search(root, Query("word"), anything, 0, all_sessions=True)],
        "threads": [
            [one.to_json(place) for one in search.threads(place, anything, 0)] for place in (root, root.at_base())
        ],
        "thread": [[found.id for found in search.thread(place, "t0")] for place in places],
        "trace": [admin.trace(place, traced).to_json() for place in places],
        "agents": overview["agents"],
        "requests": [row["id"] for row in overview["requests"]],
        "needs": [(need["kind"], need["handle"], need["session"]) for need in overview["needs_you"]],
        "open": [requests_left_open(mail_of(place, me)) for place in places for me in AGENTS],
    }


@pytest.mark.slow
@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.release) for seed in (1, 2))])
def test_every_answer_is_that_of_the_files(app, home, monkeypatch, as_if_large, seed):
    app.sessions("dev", "qa")
    meddler = Meddler(app, chance := random.Random(seed))
    (home / "no cache").touch()
    for _ in range(40):
        for _ in range(chance.choice([1, 1, 2, 6])):
            meddler.step()
        let_stamps_settle()
        traced = next((path.stem[-8:] for path in meddler._one("inbox/cur/*Z_pid*.md")), "none")
        cached = answers(app, traced, open_requests.OpenRequests)
        with monkeypatch.context() as patch:
            patch.setenv("XDG_CACHE_HOME", str(home / "no cache"))
            patch.setattr(text_cache, "folder", lambda _: os.listdir(home / "no cache"))
            assert cached == answers(app, traced, Correspondence)
    caches = [*Path(user_dir("cache")).rglob("*-*"), *(app.root / text_cache.FOLDER).iterdir()]
    kept = {path.name.partition("-")[0] for path in caches}
    assert kept == {"index", "requests", "glance"} and cached["requests"] and len(cached["search"]) > 10


@pytest.mark.slow
def test_a_build_that_is_killed_keeps_its_work_and_changes_no_answer(app):
    ids = fill(app, 3000)
    script = (
        "import os; from amq import cli; from amq.search import indexing; indexing._COMMIT_EVERY = 0\n"
        "read = indexing.Update._read; batches = []\n"
        "def dying(update, batch):\n"
        "    read(update, batch); batches.append(batch)\n"
        "    if len(batches) == 2: os.kill(os.getpid(), 9)\n"
        "indexing.Update._read = dying; cli.run('search word --limit 0'.split())"
    )
    (app.path / "dying.py").write_text(script)
    app.sh("exec python dying.py", status=-9)
    [path] = (app.root / text_cache.FOLDER).glob("*.sqlite")
    db = sqlite3.connect(path)
    assert sorted(id for (id,) in db.execute("SELECT id FROM docs")) == sorted(ids[:1000])
    db.close()
    for id in (ids.pop(0), ids.pop(1500)):
        (app.box("bob", "inbox/cur") / f"{id}.md").unlink()
    assert [row["id"] for row in app.json("search word --limit 0")["results"]] == ids


def test_the_newest_mail_answers_first_and_is_never_passed_off_as_all(app, as_if_large):
    ids = fill(app, 20)

    def find(word, limit):
        hits = search.search(root_of(app), Query(word), search.Criteria(), limit, budget=(budget := TimeBudget(0)))
        return [hit.entry.id for hit in hits], budget.is_complete, budget.ran_out

    assert find("word", 0) == (ids[:4], False, True)
    assert find("word", 3) == (ids[:3], True, True)
    assert find("n19", 1) == ([], False, True)
    assert [hit.entry.id for hit in search.search(root_of(app), Query("n19"), search.Criteria(), 1)] == ids[19:]
    assert find("word", 0) == (ids, True, False)


@pytest.mark.parametrize("line", ["search word --limit 0", "thread t", "threads"])
@pytest.mark.slow
def test_a_terminal_is_told_that_the_first_answer_is_early(app, home, line):
    fill(app, 1500)
    (home / "sitecustomize.py").write_text("from amq.cli import catching_up; catching_up._PATIENCE = 0")
    early, notice, whole = app.on_terminal(line, env={"PYTHONPATH": str(home)}).partition("Still catching up")
    assert notice and "The whole answer" in whole
    oldest = "1500" if line == "threads" else "n1499"
    assert early.strip() and oldest not in early.replace("Z_pid", " ").split() and oldest in whole
    assert "catching up" not in app.on_terminal(line)


def test_a_deep_backlog_keeps_its_order_without_its_headers_being_read_again(app, monkeypatch):
    ids, loaded, load = fill(app, 150, "inbox/new")[::-1], [], message.load
    assert app.mailbox("bob").recv().id == ids.pop(0)
    (app.box("bob") / f"{ids.pop(0)}.md").unlink()
    urgent = app.send(priority="urgent")
    monkeypatch.setattr(
        message, "load", lambda path, *more, **options: loaded.append(path) or load(path, *more, **options)
    )
    assert [app.mailbox("bob").recv().id for _ in range(3)] == [urgent, *ids[:2]]
    assert 0 < len(loaded) < 10 < backlog._SHALLOW


def test_closed_requests_are_not_read_at_each_turn(app, monkeypatch):
    ann, bob, loaded, load = app.mailbox("ann"), app.mailbox("bob"), [], message.load
    for _ in range(15):
        ann.send("bob", "closed", request=True)
        bob.reply(bob.recv().id, "yes")
        ann.ack(ann.recv().id)
    left = ann.send("bob", "open", request=True).id
    for count in (31, 1):
        loaded.clear()
        mail = open_requests.OpenRequests.recent(root_of(app), "ann")
        monkeypatch.setattr(
            mail, "_load", lambda path, *more, **options: loaded.append(path) or load(path, *more, **options)
        )
        assert (requests_left_open(mail), len(set(loaded))) == (([(left, ["open"])], []), count)


@pytest.mark.parametrize("harm", [b"", b"junk", b"\xe9\x01\x00\x00\x00"])
def test_a_damaged_memo_is_no_memo(app, harm):
    (kept := cache.Memo(user_dir("cache"), "test", str(app.root))).save([1])
    assert kept.load() == [1]
    [path] = Path(user_dir("cache")).glob("memos/*")
    assert (path.stat().st_mode & 0o777, path.parent.stat().st_mode & 0o777) == (0o600, 0o700)
    path.write_bytes(harm)
    assert kept.load() is None


def flipped(data, bit):
    damaged = bytearray(data)
    damaged[bit // 8] ^= 1 << bit % 8
    return bytes(damaged)


def test_any_flipped_bit_makes_a_memo_a_miss(app):
    memo = cache.Memo(user_dir("cache"), "test", str(app.root))
    memo.save({"names": ["a.md"], "stamp": 7})
    [path] = Path(user_dir("cache")).glob("memos/*")
    sound = path.read_bytes()
    for bit in range(8 * len(sound)):
        path.write_bytes(flipped(sound, bit))
        assert memo.load() is None
    path.write_bytes(sound)
    assert memo.load() == {"names": ["a.md"], "stamp": 7}


def test_any_flipped_bit_makes_cached_text_a_miss(app, monkeypatch):
    monkeypatch.setattr(text_cache, "_WORTH_KEEPING", -1)
    files, path = [str(app.root / "meta/config.json")], app.root / text_cache.FOLDER / "test"
    eventually(lambda: cache.stamp(files))
    text_cache.remembered(str(app.root), "test", files, lambda: b"kept")
    assert text_cache.remembered(str(app.root), "test", files, lambda: b"computed") == b"kept"
    sound = path.read_bytes()
    for bit in range(8 * len(sound)):
        path.write_bytes(flipped(sound, bit))
        assert text_cache.remembered(str(app.root), "test", files, lambda: b"computed") == b"computed"


def test_a_flipped_bit_in_the_index_changes_no_subject(app, as_if_large):
    fill(app, 2, subject="Deploy")
    backdate(app.root, 1)
    let_stamps_settle()
    root = root_of(app)

    def shown():
        hits = search.search(root, None, search.Criteria(), 0)
        summaries = search.threads(root, search.Criteria(), 0)
        return [hit.to_json() for hit in hits], [summary.to_json(root) for summary in summaries]

    right = shown()
    [path] = (app.root / text_cache.FOLDER).glob("*.sqlite")
    sound = path.read_bytes()
    places = [match.start() for match in re.finditer(b"Deploy", sound)]
    assert len(places) >= 3  # In each message's row, and in the thread's summary.
    for place in places:
        path.write_bytes(flipped(sound, 8 * place))
        Path(f"{path}.seal").unlink(missing_ok=True)  # As after a query that was killed.
        assert shown() == right


@pytest.mark.parametrize("largest_checksummed", [0, 1 << 30])
def test_a_flipped_bit_in_a_list_of_words_leaves_out_no_result(app, monkeypatch, largest_checksummed):
    monkeypatch.setattr(index_file, "_LARGEST_CHECKSUMMED", largest_checksummed)
    ids = fill(app, 2, body="zanzibar")
    backdate(app.root, 1)

    def found():
        return [hit.entry.id for hit in search.search(root_of(app), Query("zanzibar"), search.Criteria(), 0)]

    assert found() == ids
    [path] = (app.root / text_cache.FOLDER).glob("*.sqlite")
    with path.open("rb") as first:
        assert found() == ids and os.path.samestat(os.fstat(first.fileno()), path.stat()), "a sound one is kept"
    let_stamps_settle()
    sound = path.read_bytes()
    path.write_bytes(flipped(sound, 8 * sound.index(b"zanzibar")))
    assert found() == ids


@pytest.mark.parametrize("limit", [0, 3])
def test_an_edit_inside_a_file_is_found_beside_other_hits(app, as_if_large, limit):
    ids = fill(app, 6, subject="Old")
    for id in ids[3:]:
        with (app.box("bob", "inbox/cur") / f"{id}.md").open("a") as file:
            file.write(" thimble")
    backdate(app.root, 1)
    let_stamps_settle()
    root = root_of(app)

    def found():
        return [hit.entry.id for hit in search.search(root, Query("thimble"), search.Criteria(), limit)]

    assert found() == ids[3:]
    with (app.box("bob", "inbox/cur") / f"{ids[1]}.md").open("a") as file:
        file.write(" thimble")
    assert found() == [ids[1], *ids[3:]][: limit or None]
    backdate(app.root, 1)
    let_stamps_settle()
    assert search.threads(root, search.Criteria(), 0)[0].subject == "Old"
    oldest = app.box("bob", "inbox/cur") / f"{ids[-1]}.md"
    oldest.write_bytes(oldest.read_bytes().replace(b"Old", b"New"))
    assert search.threads(root, search.Criteria(), 0)[0].subject == "New"


def let_stamps_settle():
    time.sleep(0.06)


def read_all(app, handle):
    for path in app.box(handle).iterdir():
        path.rename(app.box(handle, "inbox/cur") / path.name)


def open_ids(app):
    """The open requests as `status` lists them, and those that bob's brief says he owes."""
    let_stamps_settle()
    root = root_of(app)
    owed = store.owed(open_requests.OpenRequests.recent(root, "bob"), RECEIVED)
    return [summary.message.id for summary in requests.overview(root).requests], [request.id for request in owed]


@pytest.mark.parametrize("options", [{"kind": "question"}, {"request": True, "expires": DAY}, {"request": True}])
def test_a_clock_that_was_ahead_leaves_no_request_hidden(app, monkeypatch, as_if_large, options):
    asked = app.mailbox("ann").send("bob", "why?", **options).id
    read_all(app, "bob")
    with monkeypatch.context() as patch:
        real = time.time_ns
        patch.setattr(time, "time_ns", lambda: real() + 8 * DAY * clock.SECOND)
        patch.setattr(time, "time", lambda: real() / clock.SECOND + 8 * DAY)
        assert open_ids(app) == ([asked] if options == {"request": True} else [], [])
    assert open_ids(app) == ([asked], [asked])


def test_a_mark_that_is_restored_from_a_backup_reopens_its_request(app, as_if_large):
    asked = app.mailbox("ann").send("bob", "why?", request=True).id
    read_all(app, "bob")
    marks.add(str(app.root / "agents/bob"), f"{asked}.md", {"reminded": clock.stamp()})
    mark = app.box("bob", "inbox/marks") / f"{asked}.json"
    backup = mark.read_bytes()
    app.mailbox("ann").cancel(asked)
    read_all(app, "bob")
    assert open_ids(app) == ([], [])
    mark.write_bytes(backup)
    assert open_ids(app) == ([asked], [asked])


def test_a_declined_request_is_open_again_once_it_is_forwarded(app, as_if_large):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    asked = ann.send("bob", "why?", request=True).id
    bob.reply(bob.recv().id, "no", outcome="declined")
    read_all(app, "ann")
    assert open_ids(app) == ([], [])
    ann.forward(asked, "cy")
    assert open_ids(app) == ([asked], [])


def test_status_sees_a_reader_that_begins_to_wait_in_a_mailbox_known_to_be_vacant(app, as_if_large):
    app.sessions("dev")
    app.mailbox("ann").send("bob", "why?", request=True)

    def advised():
        let_stamps_settle()
        return [str(need.move_to) for need in requests.overview(root_of(app)).needs]

    assert advised() == advised() == []
    lock = presence.wait_for_mail(str(app.root / "dev/agents/bob"))
    assert advised() == advised() == ["bob@dev"]
    lock.release()
    assert advised() == []


def test_unread_mail_is_counted_without_being_read_again_until_it_changes(app, monkeypatch, as_if_large):
    path, headers, read = app.put("notice"), boxes.headers, []
    monkeypatch.setattr(boxes, "headers", lambda mailbox, *more: read.append(mailbox) or headers(mailbox, *more))

    def unread():
        let_stamps_settle()
        read.clear()
        return sum(agent.unread for agent in requests.overview(root_of(app)).agents)

    assert unread() == unread() == 1 and not read
    path.write_bytes(b"No longer a message")
    assert unread() == 0


def test_what_is_read_each_time_leaves_time_for_what_no_cache_has(app, monkeypatch, as_if_large):
    app.sessions("dev")
    asked = app.mailbox("ann").send("bob", "why?", request=True).id
    let_stamps_settle()
    assert not requests.overview(root_of(app), seconds=0).is_whole
    assert requests.overview(root_of(app)).is_whole
    monkeypatch.setattr(time, "monotonic", itertools.count(time.monotonic()).__next__)
    again = requests.overview(root_of(app), seconds=0.5)
    assert again.is_whole and [request.message.id for request in again.requests] == [asked]


def test_long_silent_sessions_are_folded_in_text_unless_an_agent_runs_there(app):
    app.sessions("old", "kept", "fresh")
    for session in ("old", "kept", "fresh"):
        app.mailbox("ann", session).send("bob", "hello")
    present = app.start("wake --inject-via true --me cy --root", str(app.root / "kept"), stdin=-1)
    eventually(lambda: "holds_lock" in "".join(map(Path.read_text, app.box("cy", "", "kept").glob("presence.json"))))
    for session in ("old", "kept"):
        app.box("ann", "presence.json", session).write_text('{"status": "active", "last_seen": "2020-01-01T00:00:00Z"}')
        backdate(app.root / session, 8)
    who, status = app.run("who").out, app.run("status").out
    assert {line.split()[0] for line in who.splitlines()[1:]} == {"(base)", "kept", "fresh", "1"}
    assert "1 session silent" in who and [row["name"] for row in app.json("who")] == ["fresh", "kept", "old"]
    assert "ann@old" not in status and "bob@old" in status and "2 more have been silent" in status
    assert ("old", "ann") in {(row["session"], row["handle"]) for row in app.json("status")["agents"]}
    assert present.poll() is None


def test_a_change_tracker_looks_at_a_sleeping_session_only_now_and_then(app, monkeypatch):
    app.sessions("old")
    backdate(app.root / "old", 2)
    let_stamps_settle()
    watch, old, work = change_tracker.ChangeTracker(str(app.root)), str(app.root / "old"), iter(range(9)).__next__
    before = watch.version()
    assert [watch.recall(root, "key", work) for root in (old, old, str(app.root), str(app.root))] == [0, 0, 1, 2]
    app.mailbox("ann", "old").send("bob", "hello")
    assert watch.version() == before
    later = time.monotonic() + change_tracker.SWEEP + 1
    monkeypatch.setattr(time, "monotonic", lambda: later)
    assert watch.version() != before and [watch.recall(old, "key", work) for _ in range(2)] == [3, 4]


def test_an_open_request_is_judged_from_its_own_mail_alone(app, monkeypatch, as_if_large):
    ann, bob, parsed, parse = app.mailbox("ann"), app.mailbox("bob"), [], message.parse
    asked = ann.send("bob", "why?", request=True).id
    note = bob.reply(bob.recv().id, "on it", outcome="progress").id
    ann.send("cy", "aside")
    read_all(app, "ann")
    assert open_ids(app) == ([asked], [asked])
    with monkeypatch.context() as patch:
        patch.setattr(open_requests.OpenRequests, "_catch_up", lambda _: pytest.fail("a history was read again"))
        patch.setattr(message, "parse", lambda *args, **kw: parsed.append(mail := parse(*args, **kw)) or mail)
        assert [summary.message.id for summary in requests.overview(root_of(app)).requests] == [asked]
    assert {mail.id for mail in parsed} == {asked, note}
    bob.reply(asked, "because")
    read_all(app, "ann")
    assert open_ids(app) == ([], [])


@pytest.mark.parametrize("ending", ["cancel", "answer", "forward", "mark"])
def test_a_sleeping_session_is_not_read_again_until_one_of_its_requests_moves(app, monkeypatch, as_if_large, ending):
    app.sessions("old")
    ann, bob, read, awaited = app.mailbox("ann", "old"), app.mailbox("bob", "old"), [], store.awaited
    asked = ann.send("bob", "why?", request=True).id
    app.run("drain --me bob --root", str(app.root / "old"))
    backdate(app.root / "old", 2)
    view = TreeView(root_of(app))
    monkeypatch.setattr(store, "awaited", lambda mail, warn: read.append(mail.root.session) or awaited(mail, warn))

    def look():
        let_stamps_settle()
        view.version()
        read.clear()
        return waiting_for(view.root)

    assert look() == look() == ["bob"] and "old" not in read
    if ending == "cancel":
        ann.cancel(asked)
    elif ending == "answer":
        bob.reply(asked, "because")
        assert look() == []
        ann.ack(ann.recv().id)
    elif ending == "forward":
        ann.forward(asked, "cy")
    else:
        marks.add(str(app.root / "old/agents/bob"), f"{asked}.md", {"fate": "answered"})
    assert look() == look() == (["cy"] if ending == "forward" else [])


def test_a_sleeping_sessions_request_shows_where_its_recipient_now_runs(app, as_if_large):
    app.sessions("old", "new")
    app.mailbox("ann", "old").send("bob", "why?", request=True)
    backdate(app.root / "old", 2)
    view = TreeView(root_of(app))

    def advised():
        let_stamps_settle()
        view.version()
        return [str(need.move_to) for need in requests.overview(view.root).needs]

    assert advised() == advised() == []
    with presence.wait_for_mail(str(app.root / "new/agents/bob")):
        assert advised() == ["bob@new"]
    assert advised() == []


@pytest.mark.parametrize("change", ["replaced", "written into, and its folder touched", "written into, in the sample"])
def test_a_change_to_old_mail_is_noticed_without_a_look_at_each_file(app, monkeypatch, as_if_large, change):
    monkeypatch.setattr(stale, "MOST_CHECKED_FOR_EDITS", 0)
    monkeypatch.setattr(stale, "_SAMPLE", 2 if "sample" in change else 0)
    ids, box = fill(app, 4), app.box("bob", "inbox/cur")
    backdate(app.root, 1)

    def found():
        let_stamps_settle()
        return {hit.entry.id for hit in search.search(root_of(app), Query("n0"), search.Criteria(), 0)}

    (box / ".DS_Store").touch()
    assert found() == {ids[0]}
    old = box / f"{ids[3]}.md"
    (box / ".draft" if change == "replaced" else old).write_bytes(old.read_bytes() + b" n0")
    if change == "replaced":
        (box / ".draft").rename(old)
    if "touched" in change:
        os.utime(box)
    else:
        app.put(own_id(60, 99)[0], box="inbox/cur")
    for number in range(100, 200) if "sample" in change else ():
        if ids[3] in found():
            break
        app.put(own_id(60, number)[0], box="inbox/cur")
    assert found() == {ids[0], ids[3]}


def waiting_for(root):
    let_stamps_settle()
    return [name for request in requests.overview(root).requests for name in request.waiting_for]


def test_an_answer_that_cites_only_a_forwarded_copy_counts_while_another_is_awaited(app, as_if_large):
    ann, bob, cy = (app.mailbox(handle) for handle in AGENTS)
    ann.send(["bob", "user"], "why?", request=True, thread="t0")
    bob.forward(bob.recv().id, "cy")
    cy.send("ann", "because", refs=[cy.recv().id])
    read_all(app, "ann")
    assert [waiting_for(root_of(app)) for _ in range(3)] == [["user"]] * 3


@pytest.mark.parametrize("box, when_mended", [("inbox/cur", []), ("outbox/sent", ["bob"])])
def test_a_request_or_answer_that_is_mended_in_place_counts_at_once(app, as_if_large, box, when_mended):
    ann, bob = app.mailbox("ann"), app.mailbox("bob")
    ann.send("bob", "why?", request=True)
    if box == "inbox/cur":
        bob.reply(bob.recv().id, "because")
        read_all(app, "ann")
    [path] = app.box("ann", box).iterdir()
    whole = path.read_bytes()
    path.write_bytes(whole[:20])
    assert waiting_for(root_of(app)) == waiting_for(root_of(app)) != when_mended
    path.write_bytes(whole)
    assert waiting_for(root_of(app)) == when_mended


def test_an_answer_that_is_read_during_a_look_still_counts(app, monkeypatch, as_if_large):
    bob, mailboxes = app.mailbox("bob"), overview_cache.OverviewCache.mailboxes
    app.mailbox("ann").send("bob", "why?", request=True)
    bob.reply(bob.recv().id, "because")
    assert waiting_for(root_of(app)) == []

    def then_read(*arguments):
        checked = mailboxes(*arguments)
        read_all(app, "ann")
        return checked

    monkeypatch.setattr(overview_cache.OverviewCache, "mailboxes", then_read)
    assert waiting_for(root_of(app)) == []


def test_a_request_in_a_sleeping_session_is_open_again_once_its_unread_answer_is_cancelled(app, as_if_large):
    app.sessions("old")
    bob = app.mailbox("bob", "old")
    app.mailbox("ann", "old").send("bob", "why?", request=True)
    answer = bob.reply(bob.recv().id, "because").id
    backdate(app.root / "old", 2)
    let_stamps_settle()
    (view := TreeView(root_of(app))).version()
    assert waiting_for(view.root) == waiting_for(view.root) == []
    bob.cancel(answer)
    assert waiting_for(view.root) == ["bob"]
