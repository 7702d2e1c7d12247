from amq.search import operations as searching


def test_a_resident_looks_in_its_own_queue_wherever_it_runs(app, monkeypatch):
    monkeypatch.chdir("/")
    bob = app.mailbox("bob")
    assert searching.inbox_to_look_at(bob._caller, None).root.path == str(app.root)
