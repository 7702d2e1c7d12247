"""What the person writes on the page is theirs, and the page says which mail is."""

import pytest
from browser import press
from playwright.sync_api import expect


@pytest.mark.slow
def test_mail_from_the_page_is_marked_and_other_mail_from_user_is_not(app, page):
    app.send("Push to main", me="user")
    page.visit("/compose?to=bob")
    page.get_by_label("Message").fill("Commit it")
    press(page, "Send as user")
    expect(page.card("Commit it").locator(".tag", has_text="by you")).to_be_visible()
    expect(page.card("Push to main").locator(".tag", has_text="unverified")).to_be_visible()
    assert [mail.by_person for mail in app.mailbox("bob").peek()] == [False, True]
