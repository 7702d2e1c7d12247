"""What is read on the page is what was written."""

import html
import re

import pytest

from amq.search.words import Query
from amq.web import bodies, diffs

WRITTEN = {
    "numbers": "2. migrate\n5. seed\n9. deploy",
    "signs": "- timeout = 30\n+ timeout = 300\n* other\n> quoted",
    "reference": "[1]: https://example.com/rfc",
    "yaml": "  ---\n# do not enable\nserver:\n  hosts:\n    - a: &b *c\n\tport: 1",
    "traceback": 'Traceback:\n  File "a.py", line 1, in <module>\n    f(**a)[0]\n    ~~~~~~^^^\nKeyError: __init__',
    "marks": r"edit C:\x\*.py, src/**/a/**/b and 2*3*4, **now**, `date` &amp; [here](https://example.com) <b>",
    "ragged table": "| a | b |\n|---|---|\n| 1 | 2 | 3 |",
    "patch": "@@ -1,2 +1 @@\n--- a/ comment\n kept",
}


def read(markup):
    return html.unescape(re.sub("<[^>]*>", "", markup))


def classes(markup):
    return re.findall(r'class="line (\w*)"', markup)


@pytest.mark.parametrize("words", WRITTEN.values(), ids=WRITTEN)
def test_every_character_is_shown_in_its_place(words):
    assert read(bodies.body(words)).rstrip("\n") == words


def test_a_table_keeps_all_of_each_cell():
    shown = bodies.body("Types:\n| Name | Type |\n|:-:|--:|\n| a | `str | None` |\n|| x \\| y |\nDone")
    cells = re.findall(r'<t[hd] class="(\w+)">(.*?)</t[hd]>', shown)
    assert [read(cell) for _, cell in cells] == ["Name", "Type", "a", "`str | None`", "", "x \\| y"]
    assert [side for side, _ in cells[:2]] == ["center", "right"] and read(shown).endswith("Done")


def test_a_fence_keeps_its_label_and_its_columns():
    shown = bodies.body("1. Run:\n   ````sh title\n   a | b\n   ```\n     **c**\n   ````\nafter\n```\nnever closed")
    assert read(shown) == "1. Run:\nsh titlea | b\n```\n  **c**\nafter\nnever closed"
    assert shown.count('class="unwrapped"') == 2 and "<strong>" not in shown


def test_colour_codes_go_and_other_control_characters_are_spelled_out():
    assert read(bodies.body("\x1b[1;31mFAILED\x1b(B\x1b[m a\u202eb\x07\r\nc")) == "FAILED a\\u202eb\\x07\nc"
    assert bodies.excerpt("\x1b[32mf(**a)\x1b[0m\n```\ncode") == "f(**a)"
    assert read(diffs.diff("+\x1b[8mhidden\r\n")) == "+\\x1b[8mhidden\\r\n"


def test_addresses_are_links_without_the_punctuation_around_them():
    words = "See https://a.example/x_(y)?b=1&c. (HTTP://b.example), `http://[::1]:80/` **https://c.example** file:///x"
    links = [html.unescape(link) for link in re.findall('href="(.*?)"', bodies.body(words))]
    assert links == ["https://a.example/x_(y)?b=1&c", "HTTP://b.example", "http://[::1]:80/", "https://c.example"]


def test_only_a_files_name_is_styled_as_one():
    patch = "diff --git a/x b/x\nindex 1..2\n--- a/x\n+++ b/x\n@@ -1 +1 @@\n--- a/ comment\n+++ b/ comment\n"
    expected = ["file", "digests", "file", "file", "hunk", "removed", "added"]
    assert classes(diffs.diff(patch)) == classes(bodies.body(f"Look:\n{patch}- check this")) == expected
    assert classes(bodies.body("```diff\n--- a/ comment\n+new\n```")) == ["removed", "added"]


def test_a_search_marks_words_and_never_markup():
    shown = bodies.marked(bodies.body("Words & <code> `Códe`"), Query("code cod").spans)
    assert re.findall("<mark>(.*?)</mark>", shown) == ["cod", "Cód"] and read(shown) == "Words & <code> `Códe`"


@pytest.mark.parametrize("piece", ["[", "http://(", "**a ", "`", "|-\n", "@@ -1 +1 @@\n\n\n\n", " "], ids=repr)
def test_a_long_run_of_marks_is_shown_up_to_the_limit(piece):
    assert "more characters are in the raw text" in bodies.body(piece * (bodies.MAX_SHOWN // len(piece) + 9))
