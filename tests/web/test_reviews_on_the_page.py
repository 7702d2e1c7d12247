"""From a request for review to the main branch, in a real browser."""

import json

import psutil
import pytest
from browser import PHONE, Server, press, tab
from landing_support import BRANCH, CODER, Shop
from playwright.sync_api import expect
from support import eventually, has_ended, need

from amq import layer
from amq.layers.team import records

pytestmark = pytest.mark.slow
LANDING = 60_000  # Milliseconds. One runs Git dozens of times.
# It says that it runs, waits for the test, and exits as the test has written.
CHECK = r"""
echo 3 of 9 tests
until [ -e ~/status ]; do sleep 0.1; done
status=$(cat ~/status); rm ~/status
printf '\033[31mFAILED\033[0m <b>test_refund</b>\n'
exit $status
"""


@pytest.fixture
def app(home):
    need("git")
    with Shop(home / "app") as shop:
        records.mark_in_use(layer.Queue(shop.root))
        yield shop


def as_coder(shop, line):
    return shop.run(f"{line} --diff --head HEAD --me coder --json --root", shop.root / "collab", cwd=CODER).json["id"]


def test_two_rounds_of_review_and_a_landing_at_phone_width(app, chromium, ui):
    def end_the_check(status):
        (app.home / "next").write_text(str(status))
        (app.home / "next").rename(app.home / "status")

    def fits():
        return page.evaluate("document.documentElement.scrollWidth") <= PHONE["viewport"]["width"]

    app.program("../check", CHECK)
    check = [str(app.home / "check")]
    (app.path / ".amq/team.json").write_text(json.dumps({"schema": 1, "check": check}))
    app.approve_commands([], check)
    app.mailbox("coder", "collab").set_state("idle")
    app.commit("echo first > a.txt")
    first = as_coder(app, "send user Look --request --subject Refunds")
    with tab(chromium, ui, **PHONE) as page:
        page.visit("/needs")
        expect(page.locator("#needs .added")).to_have_text(["+first"])
        press(page, "Request changes")
        expect(page.locator("#said")).to_contain_text("say what should change")
        page.get_by_label("Reply to coder").fill("Say second")
        expect(page.locator("#said")).to_be_hidden()
        press(page, "Request changes")
        expect(page.get_by_text("Nothing needs you")).to_be_visible()
        answer = app.mailbox("coder", "collab").recv(timeout=0)
        assert (answer.verdict, answer.by_person, answer.refs) == ("changes_requested", True, [first])

        head = app.commit("echo second > a.txt; seq -f %01000g 110 > long.txt")
        second = as_coder(app, f"reply {answer.id} Again")
        expect(page.get_by_role("link", name="read the whole patch")).to_be_visible()
        expect(page.get_by_role("button", name="Approve")).to_have_count(0)
        fields = {"session": "collab", "reply": second, "verdict": "approved"}
        for patch in ("", "0" * 64):
            sent = page.request.post(f"{page.base}/send", form=fields | {"patch": patch}, headers={"origin": ui.origin})
            assert not sent.ok and "shown" in sent.text()
        page.open("read the whole patch")
        expect(page.locator("main li")).to_have_text(["a.txt +1 −1", "long.txt +110 −0"])
        assert fits()
        page.locator("[value=approved]").click()
        expect(page.locator("#thread .verdicts").last).to_contain_text("The approval still holds")
        expect(page.locator("#thread .verdicts").first).to_contain_text("has since approved")
        expect(page.locator("article.own .meta:first-child .tag:not(.session)")).to_have_text(
            ["by you", "changes requested", "by you", "approved"]
        )

        (app.path / CODER / "notes.txt").write_text("to do\n")
        page.visit("/peek")
        expect(page.locator("[id='peek-coder@collab']")).to_contain_text("Not committed: notes.txt")
        page.visit("/needs")
        press(page, "Land on main")
        expect(page.locator("#needs .banner.bad")).to_contain_text("coder has not committed notes.txt")
        (app.path / CODER / "notes.txt").unlink()

        before = app.main
        press(page, "Land on main")
        expect(page.locator("#needs .banner.warn")).to_contain_text("3 of 9 tests", timeout=LANDING)
        expect(page.get_by_role("button", name="Land on main")).to_have_count(0)
        end_the_check(1)
        expect(page.locator("#needs .banner.bad pre")).to_contain_text("FAILED <b>test_refund</b>", timeout=LANDING)
        assert app.main == before and fits()
        end_the_check(0)
        press(page, "Land on main")
        expect(page.locator("#needs .banner.good")).to_contain_text(f"Landed {BRANCH} on main", timeout=LANDING)
        assert app.main == head
        press(page, "Dismiss")
        expect(page.locator("#needs .banner")).to_have_count(0)


@pytest.mark.release
def test_the_button_lands_only_what_its_card_showed(app, ui, page):
    app.mailbox("coder", "collab").set_state("idle")
    app.commit("echo first > a.txt")
    app.review("approve")
    before = app.main
    page.visit("/needs")
    shown = page.locator("[data-kind=land]").evaluate("form => Object.fromEntries(new FormData(form))")
    app.commit("echo later > b.txt")
    (app.path / CODER / "new.txt").write_text("<b>new</b>\n")

    def post(**fields):
        return page.request.post(f"{page.base}/land", form=shown | fields, headers={"origin": ui.origin})

    assert [post(head="").status, post(into="other").status, post().status] == [400, 409, 200]
    page.reload()
    expect(page.locator("#needs .banner.bad")).to_contain_text(f"It has changed since {shown['head'][:8]}")
    expect(page.locator("[data-kind=land]")).to_have_count(0)
    assert app.main == before

    page.visit("/peek?handle=coder&session=collab")
    expect(page.locator("#work")).to_contain_text("reviewer approved other content")
    page.open("All its changes")
    expect(page.locator("pre .added")).to_have_text(["+first", "+later", "+<b>new</b>"])
    page.visit("/thread?session=collab&id=p2p/coder__reviewer")
    expect(page.locator(".verdicts")).to_contain_text("The approval no longer holds")
    expect(page.get_by_role("button", name="Approve")).to_have_count(0)


@pytest.mark.release
def test_stopping_the_page_ends_its_check_and_blames_nobody(app, chromium):
    app.program("../check", "echo $$ > ~/pid; exec sleep 600")
    check = [str(app.home / "check")]
    (app.path / ".amq/team.json").write_text(json.dumps({"schema": 1, "check": check}))
    app.approve_commands([], check)
    app.commit("echo first > a.txt")
    app.review("approve")
    app.requests()
    ui, file = Server(app), app.home / "pid"
    with tab(chromium, ui) as page:
        page.visit("/needs")
        form = page.locator("[data-kind=land]").evaluate("form => Object.fromEntries(new FormData(form))")
        page.request.post(f"{page.base}/land", form=form, headers={"origin": ui.origin})
    running = psutil.Process(int(eventually(lambda: file.exists() and file.read_text().strip(), 60)))
    ui.stop()
    assert has_ended(running) and app.requests() == []
