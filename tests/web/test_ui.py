"""`amq ui`, in a real browser."""

import http.client
import http.server
import threading
import urllib.request
from urllib.parse import urlsplit

import browser
import pytest
from browser import press
from playwright.sync_api import expect

from amq.admin import steering
from amq.base.address import Address
from amq.layers.effect.contract import digest_of
from amq.queue import roots
from amq.queue.context import Context
from amq.search.conversation import Conversation

ACTIONS = ("/send", "/read", "/retry", "/cancel", "/forward", "/resume", "/handover", "/effect")
ACTIONS += ("/dismiss", "/decline", "/unblock", "/unblocked", "/land", "/dismiss-landing")
HOSTILE = (
    '<script>document.title="owned"</script><img src=x onerror="document.title=\'owned\'">\n\n'
    "[link](javascript:alert(1)) [data](data:text/html,x) ![image](http://127.0.0.1:9/x.png) {{ 7 * 7 }}\n\n"
    '```diff" onclick="x\n+<b>bold</b>\n```\n'
)


@pytest.mark.slow
def test_watch_search_and_reply(app, page):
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
    page.get_by_text("Reply", exact=True).click()
    page.get_by_label("Reply to ann").fill("SQLite\nof course")
    app.send("any news?", "user")
    expect(page.locator("article")).to_have_count(2)  # And the draft survives it.
    press(page, "Send reply")
    expect(page.get_by_text("user: read")).to_be_visible()
    answer = app.mailbox("ann").recv()
    assert (answer.sender, answer.body.strip(), len(app.files("bob"))) == ("user", "SQLite\nof course", 1)


@pytest.mark.slow
def test_hostile_text_stays_text_in_every_view(app, page):
    words = HOSTILE[:90]
    dead = app.send(HOSTILE, subject=words)
    app.mailbox("bob").recv(), app.run(f"nack {dead} --dead --me bob --reason", words)
    (target := app.path / "policy").write_bytes(b"old\n")
    app.run("effect init --approver user"), app.run("effect target add policy policy --me user")
    app.run(f"effect propose policy - --me ann --pre {digest_of(b'old' + bytes([10]))}", input=HOSTILE.encode())
    app.run("decide --me ann --about api", words), app.run("claim take api --me bob --intent", words)
    app.run("presence set --me cy --state limited --status", words, "--note", words)
    (file := app.path / "<img src=x>.patch").write_text(f"@@ -1 +1 @@\n+{HOSTILE}")
    body = f"{HOSTILE}\n@@ -1 +1 @@\n+<b>bold</b>\n"
    question = app.send(body, "user", subject=words, thread='"><b>', kind="question", attach=file)
    app.send(HOSTILE, "cy", request=True), app.send(me="user", to="ann", kind="question")
    page.set_viewport_size({"width": 360, "height": 700})
    views = ["/", '/thread?id="><b>', f"/compose?reply={question}", "/agents", "/threads", "/record", "/search?q=owned"]
    views += ["/peek", "/peek?handle=cy"]
    for path in (*views, f"/raw?handle=user&id={question}", "/needs"):
        page.visit(path)
        expect(page.locator("body")).to_contain_text('<script>document.title="owned"')
        assert page.locator("body :is(script, img, [onclick], [href^=javascript], [href^=data], pre b)").count() == 0
        assert page.title() != "owned" and page.evaluate("document.documentElement.scrollWidth") <= 360
        assert ("Circular wait: ann, user" in page.inner_text("body")) == (path == "/agents")
    expect(page.locator("[action=effect] .removed")).to_have_text("-old")
    press(page, "Approve and apply")
    expect(page.get_by_text("Approved and applied")).to_be_visible()
    assert target.read_text() == HOSTILE


def test_only_the_token_from_our_own_page_gets_in(app, ui):
    url = urlsplit(ui.next_url())
    prefix = ""

    def ask(method, path, body=None, **headers):
        connection = http.client.HTTPConnection(url.hostname, url.port)
        connection.request(method, prefix + path, body, headers)
        (response := connection.getresponse()).read()
        connection.close()
        assert response.headers["content-security-policy"].startswith("default-src 'none'")
        return response

    assert url.hostname == "127.0.0.1"
    assert {
        ask("GET", path).status for path in ("/", "/raw", "/peek", "/events", "/static/live.js", "/?token=%C3%A9")
    } == {401}
    assert ask("HEAD", f"/?{url.query}").status == 401  # As for a link's preview, which must not use it up.
    arrival = ask("GET", f"/?{url.query}").headers
    cookie, *flags = arrival["set-cookie"].split("; ")
    assert {*flags} == {"HttpOnly", "SameSite=Strict", f"Path={arrival['location']}"}
    assert {ask("GET", path, Cookie=cookie).status for path in (f"/?{url.query}", "/", "/needs")} == {401}
    prefix = arrival["location"].removesuffix("/")
    assert (ask("GET", "/").status, ask("GET", "/", Cookie=cookie).status) == (401, 200)
    assert ask("GET", "/", Cookie=cookie, Host=f"example.org:{url.port}").status == 403
    for origin in ({}, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}):
        assert {ask("POST", path, "to=bob&body=x", Cookie=cookie, **origin).status for path in ACTIONS} == {403}
    assert {ask("POST", path, "to=bob&body=x", Origin=f"http://{url.netloc}").status for path in ACTIONS} == {401}
    assert {ask("GET", f"{path}?to=bob&body=x", Cookie=cookie).status for path in ACTIONS} == {405}
    assert app.files("bob") == []
    assert ask("POST", "/send", "to=bob&body=x", Cookie=cookie, Origin=f"http://{url.netloc}").status == 303
    for path in ACTIONS:
        for form in (
            "",
            "session=..&handle=bob&id=x&to=cy&body=x",
            "handle=..&id=../x&name=../x&to=..&reply=../x&body=x",
        ):
            assert ask("POST", path, form, Cookie=cookie, Origin=f"http://{url.netloc}").status in (400, 404, 409)
    junk = {"Content-Type": "multipart/form-data; boundary=x", "Origin": f"http://{url.netloc}"}
    assert ask("POST", "/send", "junk", Cookie=cookie, **junk).status == 400
    wrong = ("/thread?id=x", "/thread?session=..&id=x", "/attachment?handle=..&id=x", "/attachment?handle=bob&id=../x")
    assert [ask("GET", path, Cookie=cookie).status for path in wrong] == [404, 404, 400, 400]
    assert "--port 0 picks" in app.run(f"ui --no-open --port {url.port}", status=1).err


@pytest.fixture
def neighbour():
    """A server on another port of 127.0.0.1, which notes each request's path and headers. Its page has a link."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.seen.append(f"{self.path}\n{self.headers}")
            self.send_response(200), self.send_header("content-type", "text/html"), self.end_headers()
            self.wfile.write(f'<a href="{server.link}">Neighbour</a>'.encode())

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.seen, server.link = [], ""
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_server_on_another_port_learns_nothing_and_a_second_browser_gets_in(app, chromium, ui, page, neighbour):
    app.send(f"See [the preview](http://127.0.0.1:{neighbour.server_port}/).", "user")
    page.visit("/needs")
    page.open("http://127.0.0.1")
    expect(page.get_by_text("Neighbour")).to_be_visible()
    assert page.evaluate("document.referrer + document.cookie") == ""
    followed = neighbour.seen[0].lower()
    assert "host:" in followed and "cookie" not in followed and "referer" not in followed
    with chromium.new_context(java_script_enabled=False) as second:
        other = second.new_page()
        assert other.goto(page.base + "/").status == 401
        neighbour.link = ui.next_url()
        other.goto(f"http://localhost:{neighbour.server_port}/")  # Another site, as a terminal in a browser is.
        for link in ("Neighbour", "Go on to amq", "Needs you"):
            other.get_by_role("link", name=link).first.click()
        expect(other.get_by_role("link", name="http://127.0.0.1")).to_be_visible()
        assert other.goto(neighbour.link).status == 401


@pytest.mark.slow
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
    page.get_by_text("Reply", exact=True).click()
    page.get_by_label("Reply to ann").fill("This"), press(page, "Send reply")
    expect(page.get_by_text("user: read")).to_be_visible()
    assert app.mailbox("ann", "one").recv().body.strip() == "This"


def test_writing_in_a_session_follows_the_roster_that_send_follows(app):
    app.sessions("one")
    app.run("init --agents ann,bob --root", app.root / "one")
    app.run("init --force --agents ann,bob,late")
    session = roots.find(Context(print, str(app.path))).in_session("one")
    steering.send(session, [Address("late", session="one")], steering.Draft().with_body(b"Welcome"))
    assert app.mailbox("late", "one").recv().body.strip() == "Welcome"


def test_only_whole_text_files_of_a_bearable_size_are_previewed(app):
    contents = {
        "text": b"words",
        "long": b"x" * 200_000,
        "binary": b"\0\1",
        "huge": b"x" * (9 << 20),
        "altered": b"old",
    }
    for name, data in contents.items():
        (app.path / name).write_bytes(data)
    id = app.send(thread="t", attach=[app.path / name for name in contents])
    app.mailbox("ann").cancel(id)
    (app.root / "meta/attachments" / digest_of(b"old").removeprefix("sha256:")).write_bytes(b"new")
    [letter] = Conversation(roots.find(Context(print, str(app.path))), "t", "", 50).letters
    shown = [(len(one.text), one.is_cut, "altered" in one.problem) for one in letter.previews]
    assert shown == [(5, False, False), (100_000, True, False), (0, False, False), (0, False, False), (0, False, True)]
    assert letter.recipients[0].words == "withdrawn"


@pytest.mark.slow
def test_a_page_says_so_while_it_lacks_older_mail(app, home, chromium):
    for n in range(3100):
        created = f"2026-01-01T{n // 3600:02}:{n // 60 % 60:02}:{n % 60:02}.000Z"
        app.put(f"{created.replace(':', '-')}_pid1_{n:08x}", box="inbox/cur", created=created, subject=f"Number {n}")
    (home / "sitecustomize.py").write_text("from amq.web import pages; pages._FIRST_SLICE = pages._SLICE = 0")
    app.env["PYTHONPATH"] = str(home)
    server = browser.Server(app, eager=False)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
    with opener.open(server.next_url()) as response:
        first = response.read().decode()
    assert "Still catching up" in first and "Number 3099" in first
    (home / "sitecustomize.py").write_text("from amq.web import pages; pages._SLICE = 0.5")
    server.stop(), server.start()
    with browser.tab(chromium, server) as page:
        page.visit("/threads")
        expect(page.locator("#threads")).to_contain_text("3100 messages")
        expect(page.locator("#catching-up")).to_have_count(0)
    server.stop()
