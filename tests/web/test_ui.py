"""`amq ui`, in a real browser."""

import http.client
import shutil
import signal
from urllib.parse import urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support import need

from amq.core.tree import roots
from amq.layers.effect.contract import digest_of
from amq.ops.overview import Overview
from amq.web import markup

expect.set_options(timeout=20_000)
HOSTILE = (
    '<script>document.title="owned"</script><img src=x onerror="document.title=\'owned\'">\n\n'
    "[link](javascript:alert(1)) [data](data:text/html,x) ![image](http://127.0.0.1:9/x.png) {{ 7 * 7 }}\n\n"
    '```diff" onclick="x\n+<b>bold</b>\n```\n'
)


@pytest.fixture
def server(app):
    process = app.start("ui --no-open --port 0")
    process.url = process.stdout.readline().decode().strip()
    yield process
    process.send_signal(signal.SIGINT)
    assert [line for line in app.finish(process, 130).err.splitlines() if "junk.md" not in line] == []


@pytest.fixture
def page(server):
    need("chromium")
    with sync_playwright() as driver:
        quiet = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]
        browser = driver.chromium.launch(executable_path=shutil.which("chromium"), args=quiet)
        page = browser.new_page()
        page.goto(server.url)
        page.open = lambda name: page.get_by_role("link", name=name).first.click()
        page.press_button = lambda name: page.get_by_role("button", name=name).click()
        yield page
        browser.close()


def test_watch_search_reply_and_write(app, page):
    expect(page.get_by_text("No mail yet")).to_be_visible()
    assert "token" not in page.url
    page.evaluate("window.sameLoad = true")
    (app.path / "log é.html").write_text("<script>")
    app.send("Which **database**?\n```diff\n+new\n```", "user", subject="Choose", attach=app.path / "log é.html")
    app.send("for bob alone")
    expect(page.locator("#people")).to_contain_text("1 unread")
    expect(page.locator("#traffic li")).to_have_count(2)
    assert page.evaluate("window.sameLoad")
    page.keyboard.press("/"), page.keyboard.type("database\n")
    expect(page.locator("#hits li")).to_have_count(1)
    page.open("Choose")
    expect(page.locator(".body strong, .body .added")).to_have_text(["database", "+new"])
    with page.expect_download() as download:
        page.open("log é.html")
    assert (download.value.suggested_filename, download.value.path().read_text()) == ("log é.html", "<script>")
    page.get_by_label("Reply to ann").fill("SQLite\nof course")
    app.send("any news?", "user")
    expect(page.locator("article")).to_have_count(2)  # And the draft survives it.
    page.press_button("Send reply")
    expect(page.get_by_text("user: done")).to_be_visible()
    answer = app.mailbox("ann").recv()
    assert (answer.sender, answer.body.strip(), len(app.files("bob"))) == ("user", "SQLite\nof course", 1)
    page.open("Write")
    page.get_by_label("To", exact=True).fill("nobody"), page.get_by_label("Message").fill("My draft")
    page.press_button("Send as user")
    expect(page.locator("p.banner.bad:visible")).to_contain_text("bob")
    page.get_by_label("To", exact=True).fill("cy"), page.press_button("Send as user")
    expect(page.get_by_text("cy: queued")).to_be_visible()
    assert app.mailbox("cy").recv().body.strip() == "My draft"


def test_retry_approve_and_hostile_text(app, page):
    dead = app.send()
    app.mailbox("bob").recv(), app.run(f"nack {dead} --dead --me bob")
    (target := app.path / "policy").write_bytes(b"old\n")
    app.run("effect init --approver user"), app.run("effect target add policy policy --me user")
    app.run(f"effect propose policy - --me ann --pre {digest_of(b'old' + bytes([10]))}", input=HOSTILE.encode())
    app.run("decide --me ann --about api", HOSTILE[:90]), app.run("claim take api --me bob --intent", HOSTILE[:90])
    app.run("audit init")
    app.send(HOSTILE, "user", subject=HOSTILE[:90], thread='"><b>', kind="question")
    app.send(me="user", to="ann", kind="question")
    page.set_viewport_size({"width": 360, "height": 700})
    for name in ("Traffic", "<script>", "Agents", "Threads", "Record", "Needs you"):
        page.open(name)
        expect(page.locator("main")).to_contain_text('<script>document.title="owned"')
        assert page.locator("main :is(script, img, [onclick], [href^=javascript], [href^=data], pre b)").count() == 0
        assert page.title() != "owned" and page.evaluate("document.documentElement.scrollWidth") <= 360
        assert ("Circular wait: ann, user" in page.inner_text("main")) == (name == "Agents")
    page.press_button("Retry")
    expect(page.get_by_text("No mail has failed")).to_be_visible()
    assert app.files("bob") == [f"{dead}.md"]
    expect(page.locator("[action='/effect'] .removed")).to_have_text("-old")
    page.press_button("Approve and apply")
    expect(page.get_by_text("Approved and applied")).to_be_visible()
    assert target.read_text() == HOSTILE


@pytest.mark.parametrize(
    "swelling",
    [
        ("|a" * 250 + "|\n" + "|-" * 250 + "|\n" + "x\n" * 250 + "\n") * 60,
        "[r]: http://127.0.0.1:9/" + "x" * 40_000 + "\n\n" + "[r] " * 10_000,
    ],
    ids=["padded tables", "copied references"],
)
def test_markdown_that_would_swell_is_shown_as_it_was_written(swelling):
    assert len(markup.body(swelling)) < 2 * len(swelling)
    assert "<table>" in markup.body("|a|b|\n|-|-|\n|1|2|")


def test_only_the_token_from_our_own_page_gets_in(app, server):
    url = urlsplit(server.url)

    def ask(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(url.hostname, url.port)
        connection.request(method, path, body, headers)
        (response := connection.getresponse()).read()
        connection.close()
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
        return response

    assert url.hostname == "127.0.0.1"
    assert {ask("GET", path).status for path in ("/", "/events", "/static/live.js", "/?token=%C3%A9")} == {401}
    cookie, *flags = ask("GET", f"/?{url.query}").headers["set-cookie"].split("; ")
    assert {"HttpOnly", "SameSite=Strict"} < {*flags}
    assert ask("GET", "/", Cookie=cookie, Host=f"example.org:{url.port}").status == 403
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert ask("POST", "/send", "to=bob&body=x", Cookie=cookie, **origin).status == 403
    assert app.files("bob") == []
    assert ask("POST", "/send", "to=bob&body=x", Cookie=cookie, Origin=f"http://{url.netloc}").status == 303
    wrong = ("/thread?id=x", "/thread?session=..&id=x", "/attachment?handle=..&id=x", "/attachment?handle=bob&id=../x")
    assert [ask("GET", path, Cookie=cookie).status for path in wrong] == [404, 404, 400, 400]
    assert "--port 0 picks" in app.run(f"ui --no-open --port {url.port}", status=1).err


def test_broken_boxes_and_other_sessions(app, page):
    app.sessions("one", "two")
    app.mailbox("ann", "one").send("user", "Which?", session="two", subject="Across")
    app.send(to="user"), app.put("junk", b"junk", me="user")
    app.put("late", me="user", to=["user"], created="2999-01-01T00:00:00Z")
    (app.box("bob", "dlq/new", "one")).rmdir(), app.box("bob", "dlq/new", "one").symlink_to(app.path)
    page.open("Needs you")
    for words in ("junk.md is not a usable message", "symlink", "2999-01-01 00:00", "Across"):
        expect(page.locator("main")).to_contain_text(words)
    page.open("Across")
    page.goto(page.url.replace("session=two", "session=one"))
    page.get_by_label("Reply to ann").fill("This"), page.press_button("Send reply")
    expect(page.get_by_text("user: done")).to_be_visible()
    assert app.mailbox("ann", "one").recv().body.strip() == "This"


def test_writing_in_a_session_follows_the_roster_that_send_follows(app):
    app.sessions("one")
    app.run("init --agents ann,bob --root", app.root / "one")
    app.run("init --force --agents ann,bob,late")
    Overview(roots.find(roots.Context(print, str(app.path)))).send("one", "late", "", "Welcome")
    assert app.mailbox("late", "one").recv().body.strip() == "Welcome"
