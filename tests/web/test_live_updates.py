"""Mail arrives while the person reads and types, in a real browser."""

import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.slow


def test_mail_that_arrives_takes_no_key_and_moves_nothing(app, page):
    question = app.send("Which port?", "user", subject="Ports", thread="t", request=True)
    for number in range(48):
        app.send(f"note {number}", thread="t")
    page.visit("/thread?id=t")
    count = 49

    def arrives(steady, **options):
        nonlocal count
        top, count = steady.bounding_box()["y"], count + 1
        app.send(f"news {count}", thread="t", **options)
        expect(page.locator("article")).to_have_count(count)
        assert abs(steady.bounding_box()["y"] - top) <= 1

    for box in (page.get_by_label("Message"), page.get_by_label("Reply to ann")):
        box.click()
        for word in ("one ", "two "):
            page.keyboard.type(word)
            arrives(box)
        page.keyboard.type("three")
        expect(box).to_have_value("one two three")
    page.get_by_text("note 20").click()
    arrives(page.get_by_text("note 20"), subject="Backups")
    page.get_by_role("button", name="newer mail below").click()
    expect(page.locator("article").last).to_be_in_viewport()

    page.open("Threads")
    for words in ("Backups", "waits for your answer", f"ann: news {count}"):
        expect(page.locator("#threads li")).to_contain_text(words)

    app.send("And the host?", "user", request=True)
    page.visit("/needs")
    box = page.get_by_label("And the host?")
    box.click()
    page.keyboard.type("local")
    app.mailbox("ann").cancel(question)
    app.send("Now!", "user", priority="urgent")
    expect(page.locator("[data-left]")).to_have_count(1)
    expect(page.locator(".body", has_text="Now!")).to_be_visible()
    page.keyboard.type("host")
    expect(box).to_have_value("localhost")
