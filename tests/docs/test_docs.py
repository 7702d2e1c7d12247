"""Examples in the docs run, and print what the docs say."""

import json
import re

from support import REPO

from amq.hosts.catalog import HOSTS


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


def test_the_quick_start_works(bare):
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("amq init")]
    assert "| Ready for review" in bare.sh(f"set -e; {script}").out


def test_the_readme_connects_two_hosts_in_three_commands(bare):
    [script] = [block for block in blocks("README.md", "sh") if block.startswith("amq install")]
    install, *hosts = (line.partition("#")[0].strip() for line in script.splitlines())
    assert bare.run(install.removeprefix("amq "), input=b"y\n").out.count("self-test passed") == len(hosts) == 2
    assert bare.send(me=hosts[0], to=hosts[1]) == bare.mailbox(hosts[1]).recv().id


def test_the_hosts_page_names_every_file_and_event():
    page = (REPO / "docs/hosts.md").read_text()
    for host in HOSTS.values():
        names = (*host.settings_files, *host.plugins, ".".join(host.sandbox_key), *host.events)
        assert [name for name in names if name and f"`{name}`" not in page] == []


def test_the_demo_shows_a_question_and_its_answer(bare):
    out = bare.sh(f"sh {REPO}/docs/demo.sh").out
    assert out.index("| Which port does staging use?") < out.index("| 8443")


def test_the_readmes_python_example_works(app, monkeypatch):
    app.run("init --agents alice,bob --force")
    monkeypatch.chdir(app.path)
    exec(blocks("README.md", "python")[0], {})
    assert len(app.files("bob", "inbox/cur")) == 1
