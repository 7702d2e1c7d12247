"""The page shows what `amq peek` does. These agents have no screen; test_dialogs_on_the_page.py has those with one."""

import json

import pytest
from browser import press
from playwright.sync_api import expect

pytestmark = pytest.mark.slow
WORDS = "**All** <b>green</b> \u202e\x1b[31m\n[link](http://127.0.0.1:9/)"
AS_SHOWN = "**All** <b>green</b> \\u202e\\x1b[31m\n[link](http://127.0.0.1:9/)"


def hook(app, host, name, **fields):
    event = {"session_id": "s1", "cwd": str(app.path), "hook_event_name": name} | fields
    app.run(f"hook {host} --me bob --root {app.root / 'qa'}", input=json.dumps(event).encode())


def test_the_view_after_lunch_and_of_one_agent_follow_the_work(app, page):
    app.sessions("qa")
    ann, bob = app.mailbox("ann", "qa"), app.mailbox("bob", "qa")
    done, _ = (ann.send("bob", "Please", subject=subject, request=True).id for subject in ("Parser", "Lexer"))
    app.run("drain --me bob@qa")
    bob.set_state("working", "Editing")
    page.open("Peek")
    card = page.locator("[id='peek-bob@qa']")
    expect(card.locator("dt")).to_have_text(["Owes"])
    expect(card).to_contain_text("Editing")
    bob.reply(done, "Done")
    hook(app, "qwen", "Stop", last_assistant_message=WORDS, input_tokens=12345)
    expect(card.locator("dt")).to_have_text(["Said", "Owes", "Finished"])
    expect(card.locator("dd")).to_contain_text([AS_SHOWN, "Lexer", "Parser"])

    card.get_by_role("link", name="bob", exact=True).click()
    expect(page.get_by_role("heading", level=1)).to_have_text("bob@qa")
    assert page.locator("#last-words p").text_content() == AS_SHOWN
    expect(page.locator("#last-words")).to_contain_text("12,345 tokens")
    expect(page.get_by_text("amq has no screen of it")).to_be_visible()
    expect(page.locator("#owes li")).to_contain_text(["Lexer"])
    page.open("7 days")
    expect(page.locator("#finished li")).to_contain_text(["from ann, answered"])
    page.open("Parser")
    expect(page.locator("article")).to_contain_text(["Please", "Done"])

    page.visit("/peek?handle=bob")  # Its namesake at the base, where it has never run.
    expect(page.get_by_text("It owes nothing")).to_be_visible()
    wrong = ("handle=nobody", "handle=user", "handle=bob@qa", "handle=bob&session=none", "since=x")
    assert [page.request.get(f"{page.base}/peek?{query}").status for query in wrong] == [404, 400, 400, 404, 404]


def test_without_a_screen_the_card_has_the_hooks_question_and_no_choices(app, ui, page):
    app.sessions("qa")
    hook(app, "claude", "PermissionRequest", tool_name="Bash", tool_input={"command": "rm <b>old</b>"})
    page.visit("/needs")
    card = page.locator("[data-kind=blocked]")
    expect(card.locator("pre")).to_contain_text("rm <b>old</b>")
    expect(card.get_by_role("button")).to_have_text(["I have answered it"])
    fields = {"handle": "bob", "session": "qa", "key": "1", "digest": "0"}
    refusal = page.request.post(f"{page.base}/unblock", form=fields, headers={"origin": ui.origin})
    assert (refusal.status, "amq has no screen of bob@qa" in refusal.text()) == (404, True)
    press(card, "I have answered it")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
