"""Whom a server serves. This process's parent stands in for the host: see tests/real_hosts."""

import pytest

import amq
from amq import hosts
from amq.hosts import identity
from amq.mcp import callers, tools
from amq.queue import config
from amq.toolkit.turn import Turn


@pytest.fixture
def app(bare, monkeypatch):
    monkeypatch.chdir(bare.path)
    return bare.init("ann", "bob", "claude")


def test_a_hosts_server_keeps_one_mailbox_and_so_its_leases(app):
    id, served = app.send(to="claude"), callers.of("claude", None, None, None)
    served.listed()
    turn = served.turn({})
    assert tools.recv(turn, lease=60)["messages"][0]["id"] == id
    turn.written()
    assert served.turn({}).mailbox is turn.mailbox
    assert [agent.handle for agent in identity.records().values()] == ["claude"]


def test_a_host_that_borrows_anothers_settings_is_itself(app, monkeypatch):
    monkeypatch.setenv(hosts.VARIABLES["copilot"][0], "set by the host")
    assert callers.of("claude", "builder", None, None).turn({}).mailbox.me == "copilot"
    assert "copilot" in config.roster(str(app.root))


def test_recv_takes_nothing_for_a_closed_window(app):
    app.send()
    with pytest.raises(amq.AmqError, match="window has closed"):
        tools.recv(Turn(app.mailbox("bob"), is_watched=False))
    assert len(app.files("bob")) == 1


def test_recv_by_id_explains_a_file_that_is_no_message_and_an_id_that_is_nowhere(app):
    app.put("junk", b"junk")
    for id, offset, cause in (("junk", 0, "not a usable message"), ("absent", 1, "not found")):
        turn = Turn(app.mailbox("bob"))
        with pytest.raises(amq.AmqError, match=cause):
            tools.recv(turn, id=id, offset=offset)
        turn.written()
