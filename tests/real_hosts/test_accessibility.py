"""Every view of `amq ui`, judged by axe, which is installed with the hosts."""

import sys
from pathlib import Path

import browser
import busy

AXE = Path(sys.prefix) / "hosts/node_modules/axe-core/axe.min.js"
VIEWS = ["/", "/needs", "/agents", "/threads", "/record", "/compose", "/search?q=refund", "/thread?id=none"]


def test_axe_finds_nothing_serious_in_either_theme_or_on_a_phone(app):
    ids = busy.fill(app)
    app.sessions("dev")
    views = [*VIEWS, "/thread?id=p2p/backend__reviewer", f"/thread?id=p2p/lead__user&at={ids['drop']}"]
    server, found = browser.Server(app), []
    with browser.chromium() as chromium:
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
