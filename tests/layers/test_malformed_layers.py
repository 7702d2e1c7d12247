"""Each mistake in an outside layer's declaration is named, and amq goes on without the part that has it."""

import pytest
from outside_layers import install

from amq import layer


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("odd", "WATCHED = [1]", "WATCHED must be a list of strings"),
        ("odd", "COMMANDS = {'shop open': 'commands.open'}", 'GROUPS lacks "shop"'),
        ("Odd", "", "a name may have"),
        ("ledger", "", "amq has a layer of that name"),
    ],
)
def test_a_layer_that_is_declared_wrongly_is_left_out(app, name, source, cause):
    install(app, name, "odd", {"odd.py": source})
    result = app.run("--help")
    assert cause in result.err and "send" in result.out


def test_nothing_is_removed_while_a_layer_that_may_want_to_save_something_is_broken(app):
    install(app, "odd", "odd", {"odd.py": "OFFERS = {'before_removal': 'missing.save'}"})
    (app.root / "extensions/odd").mkdir(parents=True)
    app.send()
    app.run("recv --me bob")
    assert (
        "nothing was removed, since the layer odd is broken" in app.run("archive --older-than 0s --yes", status=1).err
    )
    assert len(app.files("bob", "inbox/cur")) == 1


def test_a_page_needs_a_plain_path_and_a_section_a_page_that_takes_one():
    with pytest.raises(ValueError, match="cannot be the path of a page"):
        layer.Page("../up", "Up", "up.html", dict)
    with pytest.raises(ValueError, match="takes no sections"):
        layer.Section("agents", dict)
