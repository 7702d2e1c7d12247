"""Whatever marks mail as read has shown its text."""


def test_a_header_that_fills_the_budget_does_not_crowd_out_the_body(app):
    app.send("the whole point", subject="x" * 500)
    assert "| the whole point\n" in app.run("recv --me bob --max-bytes 300").out
    app.send("é" * 500, subject="x" * 500)
    [shown] = app.json("recv --me bob --max-bytes 300")["messages"]
    assert shown["truncated"] and shown["body"] == "é" * 100


def test_the_persons_reply_shows_the_unread_mail_that_it_files(app):
    asked = app.send("Drop the table?", "user", subject="Quick one")
    assert "| Drop the table?" in app.run(f"reply {asked} yes --me user").err
    assert app.files("user") == []


def test_a_decline_that_a_fallback_makes_up_for_is_quoted_or_stays_unread(app):
    bob, cy = app.mailbox("bob"), app.mailbox("cy")
    for reason, quoted, unread in (("too risky", ["bob declined: too risky"], 0), ("long " * 100, None, 1)):
        asker = app.start("ask --me ann --to bob --body x --fallback cy --json")
        bob.reply(bob.recv(20).id, reason, outcome="declined")
        cy.reply(cy.recv(20).id, "yes")
        assert (app.finish(asker).json.get("declines"), len(app.files("ann"))) == (quoted, unread)
