"""`amq ui` and a real Chromium."""

import asyncio
import os
import re
import shutil
import signal
import sys
from contextlib import ExitStack, contextmanager
from functools import partial
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from playwright.sync_api import expect, sync_playwright
from support import AMQ, need

expect.set_options(timeout=20_000)
PHONE = {"viewport": {"width": 360, "height": 740}, "has_touch": True, "is_mobile": True}
# `amq`, with a server that looks for changes more often. Tests would otherwise spend most of their time waiting for it.
_EAGER = """
from amq import cli
from amq.web import routes
routes._SHORTEST_REST = routes._LONGEST_REST = 0.1
cli.main()
"""


@contextmanager
def chromium():
    need("chromium")
    with TemporaryDirectory(ignore_cleanup_errors=True) as home, sync_playwright() as driver:
        quiet = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
        env = {"HOME": home, "PATH": os.environ["PATH"], "LANG": "C.UTF-8"}  # It outlives any one test's HOME.
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet, env=env)
        yield browser
        browser.close()


class SharedChromium:
    """One browser for all the tests of a process.

    Playwright leaves its event loop running in this thread, where other tests could then not call `asyncio.run`. So
    that loop counts as running only while the browser is lent.
    """

    def __init__(self):
        self._stack = ExitStack()
        self._browser = self._stack.enter_context(chromium())
        self._loop = asyncio.get_running_loop()
        asyncio._set_running_loop(None)

    @contextmanager
    def lent(self):
        asyncio._set_running_loop(self._loop)
        try:
            yield self._browser
        finally:
            asyncio._set_running_loop(None)

    def close(self):
        with self.lent():
            self._stack.close()


class Server:
    def __init__(self, project, *, eager=True):
        self._project = project
        self._amq = [sys.executable, "-c", _EAGER] if eager else [AMQ]
        self.start()

    def start(self):
        self._process = self._project.popen([*self._amq, "ui", "--no-open", "--port", "0"])

    def next_url(self):
        """Each works once, and the next is printed only after that."""
        url = self._process.stdout.readline().decode().strip()
        self.origin = url.partition("/?")[0]
        return url

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        said = self._project.finish(self._process, 130).err.splitlines()
        assert [line for line in said if "junk.md" not in line and "symlink" not in line] == [], said


@contextmanager
def tab(browser, server, **options):
    """Nothing that it does may break the content security policy, or raise an error."""
    with browser.new_context(**options) as context:
        page, errors = context.new_page(), []
        page.on("console", lambda line: "Content Security" in line.text and errors.append(line.text))
        page.on("pageerror", errors.append)
        page.visit = lambda path: page.goto(page.base + path)
        page.open = lambda name: page.get_by_role("link", name=name).first.click()
        page.card = lambda words: page.locator(".card", has_text=words).first
        page.goto(server.next_url())
        page.base = page.url.removesuffix("/")
        yield page
        assert errors == []


def press(place, name):
    place.get_by_role("button", name=name).first.click()


def answer_dialog(server, agent, label):
    """At phone width, tap the first choice on a blocked agent's card that has this label. Returns the dialog's text.

    `server` is a `Server`, or the URL that `amq ui` has printed. `label` is the start of a label, or a pattern.
    """
    if isinstance(server, str):
        server = SimpleNamespace(next_url=partial(str, server))
    if isinstance(label, str):
        label = re.compile(f"^{re.escape(label)}")
    with chromium() as browser, tab(browser, server, **PHONE) as page:
        page.visit("/needs")
        dialog = page.locator(f"[data-dialog]:has([name=handle][value='{agent}'])")
        shown = dialog.locator("pre").text_content()
        dialog.get_by_role("button", name=label).first.tap()
        expect(page.locator("#said")).to_contain_text("Pressed", ignore_case=False)
        return shown
