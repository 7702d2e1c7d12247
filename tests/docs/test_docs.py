"""Examples in the docs run, and print what the docs say."""

import json
import re

import pytest
from support import REPO

import amq
from amq.hosts import catalog

HOSTS = catalog.installable()


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (REPO / page).read_text(), re.MULTILINE | re.DOTALL)


def neutral(text, home):
    """Without what differs from run to run."""
    text = re.sub(r"\d{4}-[\d-]+T[\d.-]+Z_pid\d+_[0-9a-f]{8}", "ID", text.replace(str(home), "/home/me"))
    text = re.sub(r"\d{4}-[\d-]+T[\d:.]+Z", "TIME", text)
    return re.sub(r"v1:\w+:\w+:\w+", "TOKEN", text)


def test_the_adrs_examples_are_real_output(bare, home):
    """Each `sh` block runs in a new terminal, and a `json` block after it is what it prints."""
    page = (REPO / "docs/adr-layer-extensions.md").read_text()
    steps = re.findall(r"^```sh\n(.*?)^```\n(?:\n```json\n(.*?)^```)?", page, re.MULTILINE | re.DOTALL)
    assert sum(bool(shown) for _, shown in steps) >= 5
    for script, shown in steps:
        result = bare.sh(f"set -e; umask 022; cd; {script}")
        assert result.err == ""
        if shown:
            assert json.loads(neutral(result.out, home)) == json.loads(neutral(shown, home)), script


@pytest.mark.slow
def test_the_readme_connects_two_hosts_in_three_commands(bare):
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("amq install")]
    install, *hosts = (line.partition("#")[0].strip() for line in script.splitlines())
    assert bare.run(install.removeprefix("amq "), input=b"y\n").out.count("self-test passed") == len(hosts) == 2
    assert bare.send(me=hosts[0], to=hosts[1]) == bare.mailbox(hosts[1]).recv().id


def test_the_hosts_page_names_every_file_and_event():
    page = (REPO / "docs/reference/hosts.md").read_text()
    for host in HOSTS.values():
        names = (*host.settings_files, *host.plugins, ".".join(host.sandbox_key), *host.events)
        assert [name for name in names if name and f"`{name}`" not in page] == []


@pytest.mark.slow
def test_the_demo_shows_an_answer_a_job_that_is_taken_over_and_a_reviewed_change_that_lands(bare):
    out = re.sub(" +", " ", bare.sh(f"sh {REPO}/docs/demo.sh").out)  # Without the padding of columns.
    steps = [out.index(words) for words in ("| 8443", "builder working", "builder is gone", "by the second worker")]
    assert steps == sorted(steps) and "by the first worker" not in out
    assert "---\nBuilt the docs, by the second worker\n" in out
    landing = ("still says 8080", "README agree", "has not landed", "Landed amq/collab/coder on main")
    assert sorted(landing, key=out.index) == list(landing) and "approved by reviewer" in out.split("Landed")[1]
    assert re.search(r"Name the new port\n\w+ Listen on 8443\n\w+ Start the server\n$", out)


PAGES = [*REPO.glob("*.md"), *(REPO / "docs").rglob("*.md")]


def links(page):
    text = re.sub(r"(?ms)^```.*?^```", "", page.read_text("utf-8"))
    found = re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text)
    return [((page.parent / file).resolve() if file else page, anchor) for file, anchor in found]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in links(page):
        assert target.exists() and target.is_relative_to(REPO), target
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8")) if anchor else []
        assert anchor in ("", *(re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings)), target


def test_the_readme_leads_to_every_page():
    assert set(PAGES) - {target for target, _ in links(REPO / "README.md")} == {REPO / "README.md"}


def test_the_changelogs_latest_version_is_this_one():
    assert re.search(r"(?m)^## (\d.*)", (REPO / "CHANGELOG.md").read_text())[1] == amq.__version__
