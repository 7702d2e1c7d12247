import browser
import busy
import pytest


@pytest.fixture(scope="module")
def chromium():
    with browser.chromium() as running:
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
