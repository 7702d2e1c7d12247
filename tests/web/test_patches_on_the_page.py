"""The page tells a reviewer what a patch lacks."""

from playwright.sync_api import expect


def test_what_a_patch_leaves_out_is_shown_as_text(app, page):
    app.sh("git init -q; touch '<b>.pem'")
    app.run("send --me ann --to user --subject Review --body x --diff")
    page.open("Review")
    expect(page.get_by_text("Left out of the patch: <b>.pem")).to_be_visible()
