from contextlib import closing

import browser
import busy
import pytest


@pytest.fixture(scope="session")
def shared_chromium():
    with closing(browser.SharedChromium()) as shared:
        yield shared


@pytest.fixture
def chromium(shared_chromium):
    with shared_chromium.lent() as running:
        yield running


@pytest.fixture
def ids(app):
    return busy.fill(app)


@pytest.fixture
def ui(app):
    server = browser.Server(app)
    yield server
    server.stop()


@pytest.fixture
def page(chromium, ui):
    with browser.tab(chromium, ui) as page:
        yield page
