import os
import signal
import sys

import branches
import forked
import pytest
from hypothesis import HealthCheck, settings
from support import Project

from amq.hosts import catalog

HOSTS = catalog.installable()
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
# A background job ignores these, and the programs under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGQUIT, signal.SIG_DFL)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def _forks():
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    Project.forks = forked.Server()
    yield
    Project.forks.close()


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """Every test gets a throwaway HOME, with no trace of the developer's own queue."""
    home = tmp_path.resolve() / "home"
    home.mkdir()
    for name in list(os.environ):
        if name.startswith(("AM_", "AMQ_", "XDG_", "GIT_", "TMUX", "NO_COLOR", *map(str.upper, HOSTS))):
            monkeypatch.delenv(name)
    for name in ("DISPLAY", "WAYLAND_DISPLAY", "WSL_DISTRO_NAME"):  # Or alerts would go to the developer's desktop.
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.chdir(home)
    return home


@pytest.fixture
def bare(home):
    """A directory without a queue."""
    with Project(home / "app") as project:
        yield project


@pytest.fixture
def app(bare):
    """A project with a queue for ann, bob and cy."""
    return bare.init("ann", "bob", "cy")


@pytest.fixture
def infra(app, home):
    """A second project, for dave, linked with `app`. Both have the sessions dev and qa."""
    with Project(home / "infra") as infra:
        infra.init("dave")
        for project, peer in ((app, infra), (infra, app)):
            project.amqrc(root=".agent-mail", peers={peer.path.name: f"../{peer.path.name}/.agent-mail"})
            project.sessions("dev", "qa")
        yield infra


@pytest.fixture
def server(home):
    from nats_support import Nats

    with Nats(home / "nats") as server:
        yield server


@pytest.fixture
def far(app, home, server):
    """The project infra, for dave and with the session dev, which `app` reaches only through the server."""
    from nats_support import link, set_up

    with Project(home / "infra") as far:
        far.init("dave").sessions("dev")
        for project in (app, far):
            set_up(project, server.url)
        link(app, far)
        yield far


def pytest_addoption(parser):
    parser.addoption("--every-second-fault", action="store_true", help="try every pair of faults, not a sample")


def pytest_configure():
    branches.pause()  # Tracing would double the time that pytest takes to collect the tests and to report on them.


def pytest_runtest_logfinish():
    branches.pause()


def pytest_runtest_setup(item):
    if branches.start_again:
        branches.start_again()
    if item.get_closest_marker("linux_only") and sys.platform != "linux":
        pytest.skip("it needs what only Linux has")
