"""Every view of `amq ui`, judged by axe, which is installed with the hosts."""

import sys
from contextlib import closing
from pathlib import Path

import browser
import busy
from asking_agent import AskingAgent
from support import eventually

AXE = Path(sys.prefix) / "hosts/node_modules/axe-core/axe.min.js"
VIEWS = ["/", "/needs", "/peek", "/agents", "/threads", "/record", "/compose", "/search?q=refund", "/thread?id=none"]


def test_axe_finds_nothing_serious_in_either_theme_or_on_a_phone(app):
    ids = busy.fill(app)
    app.sessions("dev")
    views = [*VIEWS, "/thread?id=p2p/backend__reviewer", f"/thread?id=p2p/lead__user&at={ids['drop']}"]
    views += ["/peek?handle=lead", "/peek?handle=docs&session=dev"]
    server, found = browser.Server(app), []
    with closing(AskingAgent(app, "docs", "dev")) as docs, browser.chromium() as chromium:
        docs.ask("git commit")
        eventually(lambda: "docs is blocked" in app.run("status").out)
        for theme, width in (("light", 1200), ("dark", 360)):
            with browser.tab(chromium, server, color_scheme=theme, viewport={"width": width, "height": 800}) as page:
                for path in views:
                    page.visit(path)
                    page.evaluate(AXE.read_text())
                    report = page.evaluate("axe.run()")
                    assert len(report["passes"]) > 10
                    serious = [rule for rule in report["violations"] if rule["impact"] in ("serious", "critical")]
                    found += [(theme, path, rule["id"], rule["nodes"][0]["html"][:150]) for rule in serious]
    assert found == []
