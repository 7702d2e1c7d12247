"""What a person does on the page, in a real browser."""

import pytest
from browser import press, tab
from busy import PATCH
from playwright.sync_api import expect
from support import eventually

pytestmark = pytest.mark.slow
MINE = "/thread?id=p2p/ann__user"


def answers(app, me, id):
    return [(reply.sender, reply.body.strip()) for reply in app.mailbox(me).resume(id, timeout=20)]


def fates(app, me, id):
    return {row["handle"]: row["request"] for row in app.mailbox(me).recipients(id)}


def test_a_reply_box_names_its_question_and_keeps_to_it(app, page):
    older = app.send("May I drop the table?", "user", request=True)
    newer = app.send("May I deploy?", "user", request=True)
    page.visit(MINE)
    box = page.get_by_label(f"Reply to ann {older[-8:]} May I drop the table?")
    box.fill("ye")
    latest = app.send("May I force-push?", "user", request=True)
    expect(page.locator("article")).to_have_count(3)
    page.keyboard.type("s")
    page.keyboard.press("Control+Enter")
    assert answers(app, "ann", older) == [("user", "yes")]
    expect(page.locator("article.own")).to_contain_text("In reply to May I drop the table?")
    assert fates(app, "ann", newer) == fates(app, "ann", latest) == {"user": "open"}
    press(page.card("May I deploy?"), "Decline")
    eventually(lambda: fates(app, "ann", newer) == {"user": "declined"})
    expect(page).to_have_title("(1) p2p/ann__user · amq")


def test_a_question_stays_until_it_is_answered_and_other_mail_until_it_is_read(app, page):
    question, _ = app.send("Which port?", "user", request=True), app.send("All green", "user")
    page.visit("/needs")
    expect(page).to_have_title("(2) Needs you · amq")
    press(page.card("Which port?"), "Mark as read")
    expect(page.get_by_role("button", name="Mark as read")).to_have_count(1)
    press(page, "Mark as read")
    expect(page).to_have_title("(1) Needs you · amq")
    expect(page.locator("article")).to_have_count(1)
    page.get_by_label("Reply to ann").fill("8080")
    press(page, "Send reply")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    assert answers(app, "ann", question) == [("user", "8080")]


def test_one_can_write_in_a_thread_between_agents(app, page):
    app.send("Tabs or spaces?", request=True)
    page.open("Tabs or spaces?")
    page.get_by_label("Message").fill("Spaces")
    press(page, "Send as user")
    expect(page.locator("article")).to_have_count(2)
    expect(page.get_by_label("Message")).to_have_value("")
    for handle in ("ann", "bob"):
        mail = app.mailbox(handle).recv(sender="user", timeout=0)
        assert (mail.thread, mail.body, mail.refs) == ("p2p/ann__bob", "Spaces\n", [])
    assert app.files("cy") == []


def test_writing_to_several_or_all_with_files_shows_who_has_answered(app, page):
    page.open("Write")
    page.get_by_label("Message").fill("Status?")
    press(page, "Send as user")
    expect(page.locator("#said")).to_contain_text("write to one of ann, bob, cy")
    for name in ("ann", "bob", "Expects an answer"):
        page.get_by_role("checkbox", name=name).check()
    files = [{"name": "plan é.txt", "mimeType": "text/plain", "buffer": data} for data in (b"one", b"two" * 999_999)]
    page.get_by_label("Attach").set_input_files(files)
    press(page, "Send as user")
    expect(page.get_by_text("0 of 2 answered")).to_be_visible()
    mail = app.mailbox("ann").recv()
    assert [(a["name"], a["size"]) for a in mail.attachments] == [("plan é.txt", 3), ("plan é-2.txt", 2_999_997)]
    app.mailbox("ann").reply(mail.id, "Fine")
    app.run("drain --me bob")
    for words in ("1 of 2 answered", "ann: answered", "bob: read, not answered"):
        expect(page.get_by_text(words)).to_be_visible()
    page.open("Write")
    expect(page.get_by_label("Message")).to_have_value("")
    page.get_by_label("Everyone").check()
    page.get_by_label("Message").fill("Stop for today")
    press(page, "Send as user")
    expect(page.get_by_text("cy: unread")).to_be_visible()


def test_writing_starts_in_the_session_where_the_agents_are(app, page):
    app.sessions("dev")
    app.mailbox("ann", "dev").send("bob", "here")
    page.open("Write")
    page.get_by_role("checkbox", name="cy").check()
    page.get_by_label("Message").fill("Join them")
    press(page, "Send as user")
    assert app.mailbox("cy", "dev").recv(timeout=20).body == "Join them\n"


def test_write_offers_an_agent_that_has_just_started_and_keeps_its_session_and_its_ticks(app, page):
    page.open("Write")
    page.get_by_role("checkbox", name="bob").check()
    page.get_by_label("Message").fill("Welcome")
    app.sessions("dev")
    for handle in ("bob", "cy"):
        app.mailbox(handle, "dev").set_state("idle")
    page.get_by_role("checkbox", name="cy works in dev").check()
    expect(page.get_by_role("navigation", name="Session").get_by_role("link")).to_have_text(["Base root", "dev"])
    expect(page.locator("#recipients :checked")).to_have_count(2)
    press(page, "Send as user")
    expect(page.locator("article.own").first).to_contain_text("Welcome")
    assert len(app.files("cy", session="dev")) == len(app.files("bob") + app.files("bob", session="dev")) == 1


def test_nothing_needs_you_is_not_said_while_mail_cannot_be_read(app, page):
    app.send(to="user"), app.run("drain --me user")
    inbox = app.box("user")
    inbox.rmdir(), inbox.symlink_to(app.path)
    for path in ("/", "/needs"):
        page.visit(path)
        expect(page.get_by_text("Some mail could not be read")).to_be_visible()
        expect(page.get_by_text("Nothing needs you")).to_have_count(0)
    inbox.unlink(), inbox.mkdir()
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    expect(page.get_by_text("Some mail could not be read")).to_have_count(0)


def test_all_that_is_stuck_is_shown_and_can_be_mended(app, ids, page):
    expect(page).to_have_title("(9) Overview · amq")  # On a busy machine the first load is still catching up.
    for handle, words in [("frontend", "blocked"), ("tester", "gone"), ("docs", "1 lapsed"), ("backend", "Editing")]:
        expect(page.locator(f"[id='agent-{handle}@']")).to_contain_text(words)
    for need in app.json("status")["needs_you"]:
        expect(page.locator("#summary")).to_contain_text(need["text"])
    page.open("Needs you")

    def mend(words, button, choice=None):
        card = page.card(words)
        if choice:
            card.get_by_role("combobox").last.select_option(choice)
        press(card, button)
        expect(page.locator(".card", has_text=words)).to_have_count(0)

    dead = page.card("staging is down")
    expect(dead).to_contain_text("lead → tester")
    expect(dead).to_contain_text("Run the load test on staging")
    mend("staging is down", "Retry")
    assert f"{ids['dead']}.md" in app.files("tester")
    mend("Mail no longer wakes reviewer", "Lift the brake")
    gone = page.card("tester is gone, with work open")
    gone.locator(".inner", has_text="Do the refund tests").get_by_label("Forward to").select_option("reviewer")
    press(gone.locator(".inner", has_text="Do the refund tests"), "Forward to")
    expect(page.locator(".card", has_text="Do the refund tests")).to_have_count(0)
    app.mailbox("reviewer").reply(app.mailbox("reviewer").recv().id, "They pass")
    assert answers(app, "lead", ids["stuck"]) == [("reviewer", "They pass")]
    mend("wait on each other", "Cancel request")
    assert fates(app, "backend", ids["back"]) == {"frontend": "cancelled"}
    assert "I have cancelled your request" in app.mailbox("backend").recv(sender="user", timeout=0).body
    mend("on lease", "Hand over to", "backend")
    assert "Describe refunds" in app.run("drain --me backend --include-body").out
    mend("tester is gone, with work open", "Hand over to")
    assert app.files("tester") == []


def test_a_draft_outlasts_the_server_and_the_tab(app, ui, page):
    question = app.send("Which port?", "user", request=True)
    page.visit(MINE)
    page.get_by_label("Reply to ann").fill("8080, I think")
    ui.stop()
    ui.start()
    press(page, "Send reply")
    expect(page.locator("#said")).to_contain_text("open the URL that it prints")
    expect(page.get_by_label("Reply to ann")).to_have_value("8080, I think")
    page.goto(ui.next_url())
    page.open("Needs you")
    expect(page.get_by_label("Reply to ann")).to_have_value("8080, I think")
    press(page, "Send reply")
    assert answers(app, "ann", question) == [("user", "8080, I think")]


@pytest.mark.parametrize("scripts", [True, False], ids=["with scripts", "without"])
def test_a_double_click_or_a_repeated_post_sends_once(app, chromium, ui, scripts):
    with tab(chromium, ui, java_script_enabled=scripts) as page:
        page.visit("/compose?to=bob")
        page.get_by_label("Message").fill("Once")
        fields = {"key": page.locator("[name=key]").input_value(), "to": "cy", "body": "Once"}
        page.get_by_role("button", name="Send as user").dblclick()
        expect(page.get_by_text("bob: unread")).to_be_visible()
        for _ in range(2):
            assert page.request.post(f"{page.base}/send", form=fields, headers={"origin": ui.origin}).ok
    assert (len(app.files("bob")), len(app.files("cy"))) == (1, 1)


def test_a_thread_opens_at_the_hit_or_the_newest_and_shows_what_one_has_sent(app, page):
    for number in range(160):
        app.send(
            "straw\n" * 200 + "needle 20" if number == 20 else f"hay {number}",
            "user" if number in (70, 75) else "bob",
            thread="t",
        )
    page.visit("/search?q=needle")
    page.locator("#hits a").click()
    expect(page.locator("article.found")).to_contain_text("needle 20")
    expect(page.locator("article.found mark")).to_have_text("needle")
    expect(page.locator("article.found mark")).to_be_in_viewport()
    page.open("110 later")
    expect(page.get_by_text("hay 50")).to_be_in_viewport()
    page.visit("/thread?id=t")
    expect(page.get_by_text("hay 159")).to_be_in_viewport()
    page.open("2 of them unread")
    expect(page.locator(".body", has_text="hay 70")).to_be_in_viewport()
    page.get_by_label("Message").fill("Enough hay")
    press(page, "Send as user")
    expect(page.locator("article.own")).to_be_in_viewport()


def test_news_waits_only_while_a_button_is_aimed_at_and_says_so(app, page):
    app.send("First", "user")
    page.visit("/needs")
    page.get_by_text("First").first.hover()
    app.send("Second", "user")
    expect(page.locator("article")).to_have_count(2)
    page.get_by_role("button", name="Mark as read").first.hover()
    app.send("Third", "user", priority="urgent")
    expect(page.get_by_text("There is news")).to_be_visible()
    assert page.locator("article").count() == 2
    page.mouse.move(0, 0)
    expect(page.locator("article")).to_have_count(3)
    expect(page.get_by_text("There is news")).to_be_hidden()


def test_patches_tables_attachments_and_raw_text_at_phone_width(app, ids, page):
    page.set_viewport_size({"width": 360, "height": 700})
    page.visit("/thread?id=p2p/backend__reviewer")
    request, review = page.locator("article").all()
    for card in (request, review):
        assert card.locator("pre").first.text_content() == PATCH
        expect(card.locator(".removed")).to_have_text(["-    total = charge.amount * __rate__"])
    expect(review.locator("p.words").last).to_have_text("- Otherwise it looks right.")
    request.get_by_text("Preview").click()
    expect(request.get_by_text("1 failed: test_partial_refund")).to_be_visible()
    line = review.get_by_role("columnheader", name="Before").bounding_box()["height"] / 2
    assert review.get_by_role("cell", name="backend").bounding_box()["height"] < 1.5 * line, "no word is broken"
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    review.get_by_role("link", name="Raw text").click()
    assert PATCH in page.locator("pre").text_content()


def test_a_file_change_counts_once_until_it_is_answered_and_its_mail_is_in_words(app, ids, page):
    def needs():
        return [need["kind"] for need in app.json("status")["needs_you"]]

    assert (needs().count("effect"), needs().count("mail")) == (1, 2)
    expect(page.locator("#traffic")).to_contain_text("The change to policy by backend waits for approval.")
    page.open("Needs you")
    press(page, "Approve and apply")
    expect(page).to_have_title("(8) Needs you · amq")
    assert (needs().count("effect"), needs().count("mail")) == (0, 2)
    for path in ("/", "/needs", "/thread?id=p2p/backend__effect-broker", "/search?q=policy"):
        page.visit(path)
        text = page.inner_text("main")
        assert ("was approved and applied" in text) == (path != "/needs")
        assert "waits for approval" not in text and "schema" not in text


def test_a_broken_audit_chain_is_called_that(app, page):
    app.run("audit init")
    app.send()
    app.run("audit seal")
    page.open("Record")
    expect(page.locator("aside .good")).to_have_text("verified")
    [chain] = app.root.rglob("receipts.jsonl")
    chain.write_bytes(chain.read_bytes().replace(b"success", b"failure", 1))
    expect(page.locator("aside .bad")).to_have_text("broken")
    assert "At receipt 1" in (text := page.inner_text("aside")) and "open" not in text


def test_a_draft_never_takes_its_recipients_to_another_session_and_everyone_means_those_here(app, page):
    app.sessions("dev")
    app.mailbox("cy", "dev").send("user", "I am here")
    page.visit("/compose?session=dev&to=cy")
    page.get_by_label("Message").fill("Stop")
    page.get_by_label("Attach").set_input_files({"name": "plan.txt", "mimeType": "text/plain", "buffer": b"plan"})
    page.get_by_label("Subject").press("Enter")
    expect(page.get_by_label("Message")).to_be_focused()
    page.open("Base root")
    expect(page.locator(".losses")).to_contain_text("was for cy in dev")
    expect(page.locator(".losses")).to_contain_text("Attach plan.txt again")
    expect(page.get_by_label("Message")).to_have_value("Stop")
    expect(page.get_by_role("checkbox", name="cy works in dev")).not_to_be_checked()
    page.get_by_label("Everyone who works here").check()
    press(page, "Send as user")
    expect(page.locator("article .tag")).to_have_text(["by you", "ann: unread", "bob: unread"])


def test_a_draft_is_the_same_in_every_tab_and_says_when_its_question_has_gone(app, ui, page):
    first, second = app.send("Delete it?", "user", request=True), app.send("Deploy?", "user", request=True)
    other = page.context.new_page()
    for each in (page, other):
        each.goto(f"{page.base}/needs")
    page.get_by_label("Delete it?").fill("After the backup")
    page.get_by_label("Deploy?").fill("Not yet")
    expect(other.get_by_label("Delete it?")).to_have_value("After the backup")
    page.get_by_label("Delete it?").press("Control+Enter")
    app.mailbox("ann").cancel(second)
    assert answers(app, "ann", first) == [("user", "After the backup")]
    expect(other.get_by_label("Delete it?")).to_have_count(0)
    expect(other.locator("[data-left]").get_by_label("Deploy?")).to_have_value("Not yet")


def test_only_mail_that_the_person_wrote_is_marked_as_theirs(app, page):
    page.visit("/compose?to=bob")
    page.get_by_label("Message").fill("Order one")
    press(page, "Send as user")
    expect(page.locator("article.own")).to_contain_text("by you")
    app.run("send --me user --to bob --body", "Order two")
    app.run("send --me user --to bob --body", "Order three", env={"CLAUDECODE": "1"})
    app.put("forged", body="Order four", thread="p2p/bob__user", by_person=True, **{"from": "user"})
    for path, row in (("/", "#traffic li"), ("/search?q=order", "#hits li"), ("/thread?id=p2p/bob__user", "article")):
        page.visit(path)
        for number, tag in (("one", "by you"), ("two", "by you"), ("three", "unverified"), ("four", "unverified")):
            expect(page.locator(row, has_text=f"Order {number}").locator(".meta").first.locator(".tag")).to_have_text(
                [tag]
            )
    expect(page.locator("article.own")).to_have_count(2)
    assert [mail.body.strip() for mail in app.mailbox("bob").peek() if mail.by_person] == ["Order one", "Order two"]
