from amq.search import operations as searching


def test_a_resident_looks_in_its_own_queue_wherever_it_runs(app, monkeypatch):
    monkeypatch.chdir("/")
    bob = app.mailbox("bob")
    assert searching.inbox_to_look_at(bob._caller, None).root.path == str(app.root)


def test_a_resident_answers_a_project_that_was_linked_after_it_began(app, infra):
    settings = (app.path / ".amqrc").read_bytes()
    app.amqrc(root=".agent-mail")
    bob = app.mailbox("bob")
    app.amqrc(settings)
    infra.run("send --me dave --to bob@app --body hello")
    bob.reply(bob.recv().id, "welcome")
    assert infra.mailbox("dave").recv().body == "welcome\n"
