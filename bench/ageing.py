"""Each call on a tree with a year of mail, and with a tenth of that, against the same call on the first day."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import shutil
import statistics
import subprocess
import threading
import time
import urllib.parse
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import corpus
import harness
import latency
import year

SHARES = {"year": 1.0, "tenth": 0.1, "first day": 0.0}
_SEND = ("send", "--me", "alice", "--to", "bob", "--body", "Ready for review")
_EDIT = {"tool_name": "Edit", "tool_input": {"file_path": "src/area0/file0.py"}}
_EVENTS: dict[str, dict[str, object]] = {
    "start": {"hook_event_name": "SessionStart", "source": "startup"},
    "prompt": {"hook_event_name": "UserPromptSubmit", "prompt": "Go on"},
    "edit": {"hook_event_name": "PreToolUse"} | _EDIT,
    "after a tool": {"hook_event_name": "PostToolUse", "tool_response": "Done"} | _EDIT,
    "end of a turn": {"hook_event_name": "Stop"},
}
_PAGES = (
    "",
    "needs",
    "agents",
    "threads",
    f"thread?id={year.THREAD}",
    f"search?q={corpus.NEEDLE}",
    "record",
    "compose",
)
_CATCHING_UP = b'id="catching-up"'

Times = dict[str, float]


class Tree:
    def __init__(self, home: Path, program: Path, share: float) -> None:
        self.home, self.program, self.project = home, program, home / "p"
        self.root = self.project / ".agent-mail"
        if not self.root.exists():
            year.grow(self.root, share)

    def begin_again(self) -> None:
        """Put the first day's tree back, since the mail that the calls add would flatter the later ratios."""
        shutil.rmtree(self.project)
        self.forget()
        year.grow(self.root, 0)

    def amq(self, *words: str, status: int = 0) -> float:
        return harness.run([self.program, *words], self.project, status=status)

    def output(self, *words: str) -> str:
        env = harness.environment(self.home)
        return subprocess.check_output([self.program, *words], cwd=self.project, env=env, text=True)

    def hook(self, event: str, *flags: str) -> float:
        (path := self.home / "event").write_text(json.dumps(_EVENTS[event] | {"session_id": "s"}))
        return harness.run([self.program, "hook", "claude", "--me", "bob", *flags], self.project, path)

    def _leased(self) -> str:
        """The short id of the one message that bob holds."""
        self.amq("recv", "--me", "bob", "--lease", "1h")
        [name] = os.listdir(self.root / "agents/bob/inbox/held/leased")
        return name.partition(".md")[0][-8:]

    def turn(self) -> Times:
        """Mail moves between the calls, as it does in use, so that no call finds the boxes as it last saw them."""
        times = {"`send`": self.amq(*_SEND), "`recv`": self.amq("recv", "--me", "bob")}
        times["`recv`, no mail"] = self.amq("recv", "--me", "bob")
        self.amq(*_SEND)
        times["`ack`"] = self.amq("ack", self._leased(), "--me", "bob")
        times["`ask`, to its timeout of 1 ms"] = self.amq("ask", *_SEND[1:], "--timeout", "1ms", status=4)
        id = self._leased()
        times["`status ID`"] = self.amq("status", id, "--me", "alice")
        times["`reply`"] = self.amq("reply", id, "Done", "--me", "bob")
        times["`ask --resume ID`"] = self.amq("ask", "--resume", id, "--me", "alice")
        times["`brief`"] = self.amq("brief", "--me", "bob")
        return times | {f"`hook`, {event}": self.hook(event) for event in _EVENTS}

    def deliver(self) -> None:
        """One message is sent and read."""
        self.amq(*_SEND)
        self.amq("recv", "--me", "bob")

    def after_mail(self, call: Callable[..., float], *arguments: str) -> float:
        self.deliver()
        return call(*arguments)

    def views(self) -> Times:
        traced = json.loads(self.output("thread", "--id", year.THREAD, "--json"))[0]["id"][-8:]
        views = {"`who`": ["who"], "`status`": ["status"], "`trace`": ["trace", traced], "`threads`": ["threads"]}
        views["`search --all-sessions`"] = ["search", corpus.NEEDLE, "--all-sessions"]
        return {name: self.after_mail(self.amq, *words) for name, words in views.items()}

    def backlog(self, count: int) -> Callable[[], Times]:
        """One message arrives before each call, which takes one."""
        corpus.fill(self.root / "backlog", count, "new")
        there = ("--root", str(self.root / "backlog"))

        def take() -> Times:
            self.amq(*_SEND, *there)
            return {"`recv` from a backlog": self.amq("recv", "--me", "bob", "--limit", "1", *there)}

        return take

    def forget(self) -> None:
        for cache in (self.home / ".cache", self.root / "meta/cache"):
            shutil.rmtree(cache, ignore_errors=True)

    @contextlib.contextmanager
    def ui(self) -> Iterator[Ui]:
        argv, env = [self.program, "ui", "--no-open"], harness.environment(self.home)
        with subprocess.Popen(argv, cwd=self.project, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                yield Ui(server.pid, server.stdout.readline().strip())
            finally:
                server.terminate()


class _AsItIs(urllib.request.HTTPErrorProcessor):
    """Follows no redirect, since the first load of a page is to be timed."""

    def http_response(self, request, response):
        return response


class Ui:
    def __init__(self, pid: int, url: str) -> None:
        self._pid = pid
        cookies = urllib.request.HTTPCookieProcessor()
        self._opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies)
        arrival = urllib.request.build_opener(urllib.request.ProxyHandler({}), cookies, _AsItIs)
        with arrival.open(url) as response:
            self._base = urllib.parse.urljoin(url, response.headers.get("location", "/"))
        self.is_catching_up = False

    def _url(self, page: str) -> str:
        return f"{self._base}{page}"

    def load(self, page: str) -> float:
        start = time.perf_counter()
        with self._opener.open(self._url(page)) as response:
            self.is_catching_up = _CATCHING_UP in response.read()
        return time.perf_counter() - start

    def catch_up(self) -> None:
        for page in _PAGES:
            while self.load(page) and self.is_catching_up:
                pass

    def pages(self, tree: Tree) -> Times:
        return {f"`ui`, page `/{page.partition('?')[0]}`": tree.after_mail(self.load, page) for page in _PAGES}

    def idle_share(self, seconds: float) -> float:
        """Of a core, with one tab open, which loads the first page at each event as the page's script does."""

        def follow() -> None:
            with contextlib.suppress(OSError), self._opener.open(self._url("events")) as events:
                for line in events:
                    if line.startswith(b"data:"):
                        self.load("")

        threading.Thread(target=follow, daemon=True).start()
        time.sleep(5)
        before = latency.cpu_seconds(self._pid)
        time.sleep(seconds)
        return (latency.cpu_seconds(self._pid) - before) / seconds


def interleaved(jobs: dict[str, Callable[[], Times]], rounds: int) -> dict[str, Times]:
    """For each call, its median on each tree. Two rounds warm up."""
    samples = [{tree: job() for tree, job in jobs.items()} for _ in range(rounds + 2)][2:]
    return {
        call: {tree: statistics.median([sample[tree][call] for sample in samples]) for tree in jobs}
        for call in next(iter(samples[0].values()))
    }


def _show(calls: dict[str, Times], target: float) -> None:
    for call, times in calls.items():
        whole, tenth = (times[tree] / times["first day"] for tree in ("year", "tenth"))
        cells = (call, harness.duration(times["first day"]), f"{tenth:.2f}", f"{whole:.2f}")
        print(f"| {' | '.join(cells)} | {target}{' **missed**' * (whole > target)} |", flush=True)


def _show_figure(what: str, value: float, target: float, wording: Callable[[float], str] = harness.duration) -> None:
    print(f"| {what} | {wording(value)} | {wording(target)}{' **missed**' * (value > target)} |", flush=True)


def _compare(trees: dict[str, Tree]) -> None:
    print("| Call | First day | A tenth | A year | Target |\n|---|---|---|---|---|")
    # The pages come first, so that they have only the caches that they build themselves: nobody has run `status`.
    with contextlib.ExitStack() as stack:
        pages = {}
        for name, tree in trees.items():
            tree.forget()
            server = stack.enter_context(tree.ui())
            server.catch_up()
            pages[name] = functools.partial(server.pages, tree)
        _show(interleaved(pages, 5), 3)
    trees["first day"].begin_again()
    _show(interleaved({name: tree.views for name, tree in trees.items()}, 5), 3)
    trees["first day"].begin_again()
    _show(interleaved({name: tree.backlog(int(20_000 * SHARES[name])) for name, tree in trees.items()}, 11), 3)
    for tree in trees.values():
        shutil.rmtree(tree.root / "backlog")
    _show(interleaved({name: tree.turn for name, tree in trees.items()}, 13), 1.3)


def run(scratch: Path, program: Path) -> None:
    trees = {name: Tree(scratch / name.replace(" ", "-"), program, share) for name, share in SHARES.items()}
    _compare(trees)
    print("\n| On the year's tree | Figure | Target |\n|---|---|---|")
    tree = trees["year"]
    with tree.ui() as server:
        server.catch_up()
        _show_figure("CPU of an idle `ui`", server.idle_share(60), 0.01, "{:.2%}".format)

    def first_page() -> float:
        with tree.ui() as server:
            return server.load("")

    search = ("search", "--all-sessions")
    for what, job, target in (
        ("first page of `ui`, no cache", first_page, 2),
        ("first `search` for a common word", lambda: tree.amq(*search, corpus.COMMON), 2),
        ("the whole search cache, from nothing", lambda: tree.amq(*search, corpus.NEEDLE, "--limit", "0"), 13),
    ):
        tree.forget()
        _show_figure(what, job(), target)
