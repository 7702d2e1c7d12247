"""The person answers an agent's dialog from the page, in a real browser and on a real pseudo-terminal."""

from contextlib import ExitStack, closing

import pytest
from asking_agent import CHOICES, AskingAgent
from browser import PHONE, press, tab
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
HOSTILE = '<img src=x onerror="document.title=1"> **now**'


@pytest.fixture
def start(app):
    with ExitStack() as started:
        yield lambda *who: started.enter_context(closing(AskingAgent(app, *who)))


@pytest.fixture
def phone(ui, chromium):
    """Its clock can be stopped and moved on."""
    with tab(chromium, ui, **PHONE) as page:
        page.clock.install()
        yield page


def choice(place, index=0):
    return place.get_by_role("button", name=CHOICES[index], exact=True)


def middle_of(button):
    box = button.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_a_dialog_comes_to_the_phone_and_a_tap_presses_that_choice(app, start, phone):
    app.sessions("qa")
    bob = start("bob", "qa")
    phone.visit("/needs")
    bob.ask(HOSTILE)
    card = phone.locator("[data-kind=blocked]")
    expect(card.locator("pre")).to_contain_text(HOSTILE)
    expect(card.locator(".choices button")).to_have_text(CHOICES)
    assert card.locator("img, b, strong, .primary").count() == 0
    assert phone.evaluate("document.documentElement.scrollWidth") <= 360
    choice(card, 2).tap()
    expect(phone.locator("#said")).to_have_text("Pressed. The dialog has closed.")
    assert bob.answers() == [f"3: {HOSTILE}"]
    expect(phone.get_by_text("Nothing needs you")).to_be_visible()

    phone.open("Peek")
    phone.locator("[id='peek-bob@qa']").get_by_role("link", name="bob").tap()
    expect(phone.locator("#screen")).to_contain_text("At work")
    expect(phone.get_by_text("Its terminal:")).to_be_visible()
    bob.ask(f"echo {HOSTILE}")
    expect(phone.locator("#screen")).to_contain_text(f"echo {HOSTILE}")
    assert phone.evaluate("document.documentElement.scrollWidth") <= 360


def test_a_tap_never_answers_a_dialog_that_an_update_has_put_in_the_place_of_another(start, phone):
    bob = start("bob")
    bob.ask("git status")
    phone.visit("/peek?handle=bob")
    finger = middle_of(choice(phone))
    bob.ask("rm -rf src")
    expect(phone.locator("[data-dialog] pre")).to_contain_text("rm -rf src")
    phone.clock.run_for(5000)
    expect(choice(phone)).to_be_disabled()
    phone.touchscreen.tap(*finger)
    phone.touchscreen.tap(*middle_of(choice(phone)))
    press(phone, "I have read it")
    choice(phone, 2).tap()
    expect(phone.locator("#said")).to_contain_text("Pressed")
    assert bob.answers() == ["3: rm -rf src"]

    # A dialog that follows an answered one is off only for a moment.
    expect(phone.locator("[data-dialog]")).to_have_count(0)
    phone.clock.pause_at(phone.evaluate("Date.now() / 1000") + 60)
    bob.ask("make test")
    phone.evaluate("document.dispatchEvent(new Event('visibilitychange'))")  # Its timers stand still.
    expect(choice(phone)).to_be_disabled()
    expect(phone.get_by_role("button", name="I have read it")).to_be_hidden()
    phone.clock.run_for(1500)
    expect(choice(phone)).to_be_enabled()


def test_a_dialog_that_slides_into_the_place_of_anothers_is_locked(start, phone):
    ann, bob = start("ann"), start("bob")
    ann.ask("git status"), bob.ask("rm -rf src")
    phone.visit("/peek")
    bobs = phone.locator("#peek-bob")
    expect(choice(bobs)).to_be_enabled()
    ann.withdraw()
    expect(phone.locator("[data-dialog]")).to_have_count(1)
    phone.clock.run_for(5000)
    expect(choice(bobs)).to_be_disabled()
    press(bobs, "I have read it")
    expect(choice(bobs)).to_be_enabled()


def test_a_page_that_is_behind_gets_a_banner_and_presses_no_key(start, phone):
    bob = start("bob")
    bob.ask("git status")
    phone.visit("/peek?handle=bob")
    with phone.expect_event("requestfailed"):  # By then no earlier update is still on its way.
        phone.route("**/peek?*", lambda route: route.abort())  # As on a bad connection.
    bob.ask("rm -rf src")
    choice(phone).tap()
    expect(phone.locator("#said.bad")).to_contain_text("Your choice was not pressed: the dialog has changed")
    assert bob.keys() == b""


def test_without_script_only_the_choice_on_the_dialog_that_was_shown_is_pressed(start, ui, chromium):
    bob = start("bob")
    bob.ask("git status")
    with tab(chromium, ui, java_script_enabled=False, **PHONE) as page:
        page.visit("/peek")
        bob.ask("git commit")
        choice(page).tap()
        expect(page.get_by_role("alert")).to_contain_text("the dialog has changed")
        expect(page.locator("[data-dialog] pre")).to_contain_text("git commit")

        def post(origin=ui.origin, base=page.base, **changes):
            form = {"handle": "bob", "key": "1", "digest": digest} | changes
            return page.request.post(f"{base}/unblock", form=form, headers={"origin": origin})

        digest = page.locator("[name=digest]").input_value()
        refused = [post(digest=""), post(key="9"), post(key=""), post(origin="null"), post(base=ui.origin)]
        assert [response.status for response in refused] == [409, 400, 400, 403, 401]
        assert bob.keys() == b""
        choice(page, 1).tap()
        expect(page.get_by_text("Pressed. The dialog has closed.")).to_be_visible()
        assert "the dialog has closed already" in post().text()
        assert bob.answers() == ["2: git commit"]
