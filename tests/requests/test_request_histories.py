"""Seeded histories over two sessions and a linked project. After each step, every front end agrees with a model.

`test_request_model.py` stays in one root, and adds crashes, expiry, dead letters and several recipients.
"""

import itertools
import json
import os
import random
import shlex
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import pytest

import amq
from amq import cli
from amq.base import cache, message
from amq.mcp import tools
from amq.queue import roots, text_cache
from amq.queue.context import Context, user_dir
from amq.requests import open_requests, overview_cache
from amq.search import catalog
from amq.search.conversation import Conversation
from amq.search.tree_view import TreeView
from amq.toolkit.turn import Turn
from amq.web.board import Board

pytestmark = pytest.mark.slow

SEEDS, STEPS = (8, 50) if os.environ.get("AMQ_TEST_LONG") == "1" else (1, 30)  # `make release` sets it.
LEASE, STALL = 100, 300
CLOCK_STEPS = (77, 406, 406, -161, -7203)  # Multiples of 7 seconds, so that no sum of them lands on a limit.
TICK = 0.02  # Seconds. A file that changes after this long gets another ctime.


class Agent(NamedTuple):
    handle: str
    session: str
    project: str

    def seen_from(self, other):
        """Its whole address, which means the same in any root."""
        if self.project == other.project:
            return f"{self.handle}@/{self.session}"
        return f"{self.handle}@{self.project}:{self.session or '/'}"


AGENTS = [Agent(handle, session, "app") for session in ("dev", "qa") for handle in ("ann", "bob", "cy")]
AGENTS += [Agent("ann", "", "app"), Agent("bob", "", "app"), Agent("dave", "", "infra"), Agent("dave", "dev", "infra")]


@dataclass(eq=False)
class Copy:
    """A request in one recipient's mailbox."""

    id: str
    holder: Agent
    got_at: float
    fate: str = "open"
    is_read: bool = False
    leased_until: float = 0
    leases: int = 0
    progress_at: float = 0


@dataclass(eq=False)
class Request:
    asker: Agent
    label: str
    copies: list[Copy]

    @property
    def id(self):
        return self.copies[0].id

    @property
    def last(self):
        return self.copies[-1]

    def expected(self):
        return self.copies[0].fate, self.last.holder.handle, self.last.fate


def fates_in(recipients):
    [row] = recipients
    last = row.get("forwarded", row)
    return row["request"], last["handle"], last["request"]


class History:
    """Each step acts on the queues and on the model alike. It returns False if it has nothing to act on."""

    def __init__(self, projects, chance, clock, capfd):
        self.projects, self.chance, self.clock, self.capfd = projects, chance, clock, capfd
        self.agents = list(AGENTS)
        self.requests = []
        self.running = {}  # By agent, what holds its lock.
        self.killed = set()
        self.working = set()
        self.stirred = {}  # By agent, the times at which it did or got anything.
        self.archives = []
        self.deck = []
        self.pages = {name: self.new_page(name) for name in projects}  # They stay open, as `amq ui` does.
        self.labels = (f"r{number}" for number in itertools.count())

    def new_page(self, project):
        return TreeView(roots.find(Context(lambda _: None, str(self.projects[project].path))))

    def root(self, agent):
        return self.projects[agent.project].root / agent.session

    def mailbox(self, agent):
        return amq.Mailbox(agent.handle, self.root(agent))

    def typed(self, project, *words, statuses=(0,)):
        """A command in the person's plain terminal. It runs in this process, which has the model's clock."""
        os.chdir(self.projects[project].path)
        self.capfd.readouterr()
        status, said = cli.run(list(map(str, words))), self.capfd.readouterr()
        assert status in statuses, (words, said)
        return said.out if status == 0 else None

    def pick(self, candidates):
        candidates = list(candidates)
        return self.chance.choice(candidates) if candidates else None

    def stir(self, *agents):
        for agent in agents:
            self.stirred.setdefault(agent, []).append(self.clock.now)

    def alive(self):
        return [agent for agent in self.agents if agent not in self.killed]

    def open_requests(self):
        return [request for request in self.requests if request.last.fate == "open"]

    def in_living_hands(self):
        return [request for request in self.open_requests() if request.last.holder in self.alive()]

    def of_living_askers(self):
        return [request for request in self.open_requests() if request.asker in self.alive()]

    def is_unread(self, copy):
        return not copy.is_read and copy.leased_until < self.clock.now

    def send(self, asker=None, **options):
        asker, label = asker or self.pick(self.alive()), next(self.labels)
        to = self.pick(agent for agent in self.agents if agent != asker)
        sent = self.mailbox(asker).send(to.seen_from(asker), label, thread="t", labels=[label], request=True, **options)
        self.requests.append(Request(asker, label, [Copy(sent.id, to, self.clock.now)]))

    def read(self):
        if not (request := self.pick(one for one in self.in_living_hands() if self.is_unread(one.last))):
            return False
        self.read_copy(request.last)

    def read_copy(self, copy):
        self.typed(copy.holder.project, "read", copy.id, "--me", copy.holder.handle, "--root", self.root(copy.holder))
        copy.is_read = True
        self.stir(copy.holder)

    def lease(self):
        unread = (one for one in self.in_living_hands() if self.is_unread(one.last) and one.last.leases < 3)
        if not (request := self.pick(unread)):
            return False
        copy = request.last
        assert self.mailbox(copy.holder).recv(lease=LEASE, labels=[request.label]).id == copy.id
        copy.leased_until, copy.leases = self.clock.now + LEASE, copy.leases + 1
        self.stir(copy.holder)

    def respond(self, outcome):
        if not (request := self.pick(one for one in self.in_living_hands() if not self.is_unread(one.last))):
            return False
        copy = request.last
        self.mailbox(copy.holder).reply(copy.id, "said", outcome=outcome)
        self.stir(request.asker, copy.holder)
        if outcome != "progress":
            copy.fate = outcome or "answered"
            return None
        copy.progress_at = max(copy.progress_at, self.clock.now)
        if not copy.is_read:
            copy.leased_until = self.clock.now + 300

    def progress(self):
        return self.respond("progress")

    def reply(self):
        return self.respond("")

    def decline(self):
        return self.respond("declined")

    def cancel(self):
        if not (request := self.pick(self.of_living_askers())):
            return False
        self.mailbox(request.asker).cancel(request.id)
        request.last.fate = "cancelled"

    def replace(self):
        if not (request := self.pick(self.of_living_askers())):
            return False
        self.send(request.asker, replaces=request.id)
        request.last.fate = "cancelled"

    def passed_on(self, request, to):
        """The new copy is the unread file there that has the request's label."""
        inbox = self.root(to) / "agents" / to.handle / "inbox/new"
        headers = (message.header_of(path.read_bytes()) for path in inbox.iterdir())
        [id] = [header["id"] for header in headers if header.get("labels") == [request.label]]
        request.last.fate = "forwarded"
        request.copies.append(Copy(id, to, self.clock.now))

    def forward(self):
        by_the_asker = self.chance.random() < 0.5
        if not (request := self.pick(self.of_living_askers() if by_the_asker else self.in_living_hands())):
            return False
        to = self.pick(agent for agent in self.agents if agent not in (request.asker, request.last.holder))
        actor, id = (request.asker, request.id) if by_the_asker else (request.last.holder, request.last.id)
        self.mailbox(actor).forward(id, to.seen_from(actor))
        self.passed_on(request, to)

    def handover(self):
        if not (
            owner := self.pick(one.last.holder for one in self.open_requests() if one.last.holder.project == "app")
        ):
            return False
        heir = self.pick(agent for agent in self.agents if agent.project == "app" and agent != owner)
        self.typed(
            "app", "handover", owner.handle, "--to", heir.seen_from(owner), "--root", self.root(owner), "--force"
        )
        self.stir(owner, heir)
        for request in [one for one in self.open_requests() if one.last.holder == owner]:
            if request.asker == heir:
                request.last.fate = "declined"
            else:
                self.passed_on(request, heir)

    def read_all(self, agent):
        """Also the answers, without which little could be archived or removed."""
        place = ("--me", agent.handle, "--root", self.root(agent))
        self.typed(agent.project, "recv", "--limit", "0", "--max-bytes", "0", *place)
        self.stir(agent)
        for copy in (copy for request in self.requests for copy in request.copies if copy.holder == agent):
            copy.is_read = copy.is_read or self.is_unread(copy)

    def archive(self):
        if not (closed := self.pick(one for one in self.requests if one.last.fate != "open")):
            return False
        root_of = self.pick(agent for agent in (closed.asker, closed.last.holder) if agent in self.agents)
        for agent in self.alive():
            if agent in (closed.asker, closed.last.holder):
                self.read_all(agent)
        root = self.root(root_of)
        before = set(root.glob("meta/archive/*.tar"))
        self.typed(root_of.project, "archive", "--older-than", "0", "--yes", "--root", root)
        self.archives += [(root_of, file) for file in set(root.glob("meta/archive/*.tar")) - before]

    def restore(self):
        if not (archive := self.pick(self.archives)):
            return False
        self.archives.remove(archive)
        self.typed(archive[0].project, "archive", "restore", archive[1], "--root", self.root(archive[0]))

    def remove(self):
        """The agent cy, or the session qa. Nothing may run there, or wait to be read."""
        words, leaving = self.chance.choice(
            [
                (("agent", "remove", "cy"), [agent for agent in self.agents if agent.handle == "cy"]),
                (("session", "remove", "qa"), [agent for agent in self.agents if agent.session == "qa"]),
            ]
        )
        held = (copy for one in self.requests for copy in one.copies if copy.leased_until > self.clock.now)
        if len(self.requests) < 5 or not leaving or any(copy.holder in leaving for copy in held):
            return False
        for agent in leaving:
            self.end(agent)
            self.read_all(agent)
        self.typed("app", *words, "--yes")
        self.agents = [agent for agent in self.agents if agent not in leaving]
        self.requests = [request for request in self.requests if request.asker not in leaving]
        self.archives = [(agent, file) for agent, file in self.archives if file.exists()]
        for request in self.open_requests():
            if request.last.holder in leaving:
                request.last.fate = "declined"
                self.stir(request.asker)

    def start(self):
        if not (agent := self.pick(agent for agent in self.agents if agent not in self.running)):
            return False
        self.running[agent] = ExitStack()
        self.running[agent].enter_context(self.mailbox(agent).present())
        self.killed.discard(agent)
        self.stir(agent)  # One that has just started has its five minutes too.
        if self.chance.random() < 0.3:
            self.mailbox(agent).set_state("working")
            self.working.add(agent)

    def end(self, agent):
        """Its lock is let go with no last word, as the kernel does for a process that is killed."""
        if agent in self.running:
            self.running.pop(agent).close()
            self.working.discard(agent)
            self.killed.add(agent)

    def kill(self):
        if not (agent := self.pick(self.running)):
            return False
        self.end(agent)

    def step_the_clock(self):
        """Whoever looks after a lease has run out ends it, so the model could not tell if going back revives one."""
        seconds = self.chance.choice(CLOCK_STEPS)
        copies = (copy for request in self.requests for copy in request.copies)
        if seconds < 0 and any(copy.leases and not copy.is_read and copy.fate == "open" for copy in copies):
            return False
        self.clock.now += seconds

    def damage_a_cache(self):
        if not (memo := self.pick(sorted(Path(user_dir("cache")).glob("memos/*")))):
            return False
        content = bytearray(memo.read_bytes())
        content[self.chance.randrange(len(content))] ^= 1 << self.chance.randrange(8)
        memo.write_bytes(content)

    def needs(self, project):
        return json.loads(self.typed(project, "status", "--json"))["needs_you"]

    def with_id(self, id):
        return next(request for request in self.requests if any(copy.id == id for copy in request.copies))

    def follow_advice(self):
        project = self.pick(self.projects)
        if not (
            need := self.pick(one for one in self.needs(project) if one["kind"] in ("stalled", "request", "lease"))
        ):
            return False
        request, words = self.with_id(need["id"]), shlex.split(need["command"])[1:]
        self.typed(project, *words)
        self.stir(request.asker, request.last.holder)
        if to := need.get("move_to"):
            self.passed_on(request, Agent(to["handle"], to["session"], to["project"] or project))
        else:
            request.last.fate = "cancelled" if words[0] == "cancel" else "declined"
        assert need not in self.needs(project)

    def step(self):
        """Steps are dealt from a shuffled deck, so that even a short history has most kinds."""
        for step in self.deck:
            if step() is not False:
                self.deck.remove(step)
                return step.__name__
        deck = [self.send, self.step_the_clock] * 3 + [self.lease, self.forward, self.start] * 2
        deck += [self.read, self.progress, self.reply, self.decline, self.cancel, self.replace, self.handover]
        deck += [self.archive, self.restore, self.remove, self.kill, self.damage_a_cache, self.follow_advice]
        self.chance.shuffle(deck)
        self.deck = deck
        return self.step()

    def check_fates(self, request, on_the_page):
        """Only a closed request may have gone into an archive, and then every front end has lost it."""
        asker, mailbox = request.asker, self.mailbox(request.asker)
        if not (self.root(asker) / "agents" / asker.handle / "outbox/sent" / f"{request.id}.md").exists():
            assert request.last.fate != "open"
            return
        place = ("--me", asker.handle, "--root", self.root(asker))
        views = {
            "cli": json.loads(self.typed(asker.project, "status", request.id, "--json", *place))["recipients"],
            "library": mailbox.recipients(request.id),
            "mcp": tools.status(Turn(mailbox), request.id)["recipients"],
        }
        assert {name: fates_in(rows) for name, rows in views.items()} == dict.fromkeys(views, request.expected()), (
            request
        )
        assert on_the_page(asker)[request.id] == request.copies[0].fate, request

    def check_project(self, project, page):
        """Returns the needs, on which all the front ends agree."""
        person, threads = amq.Mailbox("user", self.projects[project].root), {}
        page.look_again()

        def on_the_page(asker):
            if asker.session not in threads:
                letters = Conversation(page.place(asker.session), "t", "", 10_000).letters
                threads[asker.session] = {letter.mail.id: letter.recipients[0].fate for letter in letters}
            return threads[asker.session]

        ours = [request for request in self.requests if request.asker.project == project]
        for request in ours:
            self.check_fates(request, on_the_page)
        tree, board = json.loads(self.typed(project, "status", "--json")), Board(page, float("inf"))
        by_tool, by_library = tools.status(Turn(person)), person.overview()
        expected = sorted(request.id for request in ours if request.last.fate == "open")
        for view in (tree, by_tool, by_library):
            assert sorted(row["id"] for row in view["requests"]) == expected
        assert sorted(board.requests) == expected
        texts = [need["text"] for need in tree["needs_you"]]
        assert [need["text"] for need in by_tool["needs_you"]] == texts
        assert sorted(card.text for card in board.cards) == sorted(texts)
        return by_library["needs_you"], tree["needs_you"]

    def is_recent(self, moment):
        return abs(self.clock.now - moment) < STALL

    def awaited_by(self, agent):
        return [request for request in self.open_requests() if request.asker == agent]

    def is_in_a_circle(self, request):
        reached, to_visit = set(), [request.last.holder]
        while to_visit:
            new = {one.last.holder for one in self.awaited_by(to_visit.pop())} - reached
            reached, to_visit = reached | new, [*to_visit, *new]
        return request.asker in reached

    def check_sight(self, request, core_needs, all_needs):
        """`core_needs` are those without the layers', one of which may stand for several of the core's."""
        copy, holder = request.last, request.last.holder
        ids = {one.id for one in request.copies}
        kinds = [need["kind"] for need in core_needs if need.get("id") in ids and need["kind"] != "circle"]
        if copy.fate != "open":
            assert kinds == [], request
            return
        assert len(kinds) <= 1, "one cause is one need"
        is_at_work = (copy.leased_until > self.clock.now and not copy.is_read) or self.is_recent(copy.progress_at)
        namesakes = {
            agent for agent in self.running if (agent.handle, agent.project) == (holder.handle, holder.project)
        }
        if namesakes and holder not in namesakes and not is_at_work:
            assert kinds == ["stalled"] and all_needs, request
            return
        in_a_circle = self.is_in_a_circle(request)
        is_waiting = self.awaited_by(holder) and not in_a_circle
        if holder in self.running and (is_at_work or self.is_recent(copy.got_at) or is_waiting):
            assert "stalled" not in kinds, request
        may_be_busy = holder in self.working or any(map(self.is_recent, self.stirred.get(holder, ())))
        if not (is_at_work or may_be_busy or self.is_recent(copy.got_at) or is_waiting or copy.leases):
            assert all_needs and (kinds or (in_a_circle and core_needs)), f"out of sight: {request}"

    def check(self, pages):
        for project, page in pages.items():
            core_needs, all_needs = self.check_project(project, page)
            for request in self.requests:
                if request.asker.project == project:
                    self.check_sight(request, core_needs, all_needs)
            yield core_needs


@pytest.fixture
def clock(monkeypatch):
    """It stands still between steps. The caches go by the real one, as the times of the files do."""

    class Clock:
        now = int(time.time())

    ticks, real_ns = itertools.count(), time.time_ns
    monkeypatch.setattr(time, "time_ns", lambda: Clock.now * 10**9 + 100 * next(ticks))
    monkeypatch.setattr(time, "time", lambda: time.time_ns() / 1e9)
    monkeypatch.setattr(cache, "_COARSE_TICK", 10**18)
    monkeypatch.setattr(cache, "is_settled", lambda changed_ns, _: real_ns() - changed_ns > TICK * 1e9)
    return Clock


@pytest.mark.parametrize("seed", range(SEEDS))
def test_every_view_of_every_request_is_that_of_the_model(app, infra, home, clock, monkeypatch, capfd, seed):
    for module, name in (
        (catalog, "_MANY_ROOTS"),
        (open_requests, "_WORTH_A_MEMO"),
        (overview_cache, "_WORTH_KEEPING"),
    ):
        monkeypatch.setattr(module, name, 0)  # Each cache is used from the first message on.
    (no_cache := home / "no cache").touch()
    history, steps = History({"app": app, "infra": infra}, random.Random(seed), clock, capfd), []
    for _ in range(3):
        history.send()
    try:
        for _ in range(STEPS):
            steps.append(history.step())
            time.sleep(TICK)  # Or no cache would be kept.
            with_caches = list(history.check(history.pages))
            with monkeypatch.context() as patch:
                patch.setenv("XDG_CACHE_HOME", str(no_cache))
                patch.setattr(text_cache, "folder", lambda _: os.listdir(no_cache))
                assert list(history.check({name: history.new_page(name) for name in history.pages})) == with_caches
    except BaseException as error:
        error.add_note(f"After: {' '.join(steps)}")
        raise
    finally:
        for agent in list(history.running):
            history.end(agent)
    assert list(Path(user_dir("cache")).glob("memos/*"))
