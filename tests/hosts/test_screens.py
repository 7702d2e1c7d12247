"""Reading screens. Those in screens/ were captured from the real hosts, with `tmux capture-pane -e`.

The first line of each says whether the cursor shows, and its row.
"""

from pathlib import Path

import pytest

from amq.hosts import catalog, state
from amq.hosts.wake import dialog_reader, screen
from amq.hosts.wake.mirror import Mirror

HOSTS = ("claude", "codex", "gemini", "opencode", "qwen", "copilot")
TYPED_INTO = [host for host in HOSTS if host != "opencode"]
RULE = "─" * 40
BOX = f"{RULE}\n❯ \n{RULE}\n  ? for shortcuts"
DOORBELL = screen.squeeze(state.DOORBELL)


def captured(name):
    facts, capture = (Path(__file__).with_name("screens") / f"{name}.txt").read_text().split("\n", 1)
    has_cursor, row = facts.split()
    return capture, int(row) if has_cursor == "1" else None


def mirrored(name):
    """The same screen, as `amq start` sees it."""
    mirror = Mirror(50, 121)
    mirror.add(b"\x1b[?25l" + captured(name)[0].removesuffix("\n").replace("\n", "\r\n").encode())
    return mirror.capture()


@pytest.mark.parametrize(
    ("name", "asks", "labels"),
    [
        ("claude-trust", "Trust this folder?", ["No, exit", "Yes, I trust this folder"]),
        ("codex-trust", "Folder access", ["Trust and continue", "Back to Agent Command Center"]),
        ("codex-hooks", "Hooks need review", ["Review hooks", "Trust all and continue", "Continue without"]),
        ("gemini-trust", "Do you trust the files", ["Trust folder (app)", "Trust parent folder", "Don't trust"]),
        ("copilot-trust", "Confirm folder trust", ["Yes", "Yes, and remember this folder", "No (Esc)"]),
        ("qwen-server", "Untrusted MCP server", ["Approve this server", "Approve all", "Reject (esc)"]),
        ("gemini-edit", "? WriteFile  Writing to a.txt", ["Allow once", "Allow for", "Modify with", "No, suggest"]),
        ("claude-command", "Bash command", ["Yes", "Yes, and always allow", "Yes, and switch", "No"]),
        ("codex-command", "▸ Running touch ran", ["Yes, proceed (y)", "Yes, and don't ask", "No, and tell Codex"]),
        ("gemini-command", "? Shell  touch ran", ["Allow once", "Allow for this session", "No, suggest changes"]),
        ("opencode-command", "△ Permission required", ["Allow once", "Allow always", "Reject"]),
        ("qwen-command", "? Shell touch ran", ["Yes, allow once", "Always allow", "Always allow", "No, suggest"]),
        ("copilot-command", "As asked", ["Yes", "Yes, and don't ask again", "No, and tell Copilot"]),
    ],
)
@pytest.mark.parametrize("see", [captured, mirrored])
def test_each_hosts_dialogs_are_read(see, name, asks, labels):
    menu = dialog_reader.read(*see(name))
    assert menu.text.lstrip().startswith(asks) and (menu.highlighted, menu.is_a_row) == (0, "opencode" in name)
    assert [label[: len(start)] for label, start in zip(menu.labels, labels, strict=True)] == labels


@pytest.mark.parametrize("host", HOSTS)
def test_a_dialogs_words_follow_the_command_and_not_the_highlight_or_a_spinner(host):
    capture, cursor = captured(f"{host}-command")
    first, moved = dialog_reader.read(capture, cursor), dialog_reader.read(*captured(f"{host}-command-moved"))
    assert (moved.text, moved.labels, moved.highlighted) == (first.text, first.labels, 1)
    assert "touch ran" in first.text
    assert dialog_reader.read(capture.replace("ran", "rum"), cursor).text == first.text.replace("ran", "rum")


def test_a_spinner_inside_a_dialog_is_left_out():
    menus = [dialog_reader.read(f"{RULE}\n {frame} Run it?\n\n ❯ 1. Yes\n   2. No", None) for frame in "⠋⠙"]
    assert menus[0] == menus[1] and menus[0].text == "Run it?"


@pytest.mark.parametrize("name", [*(f"{host}-after" for host in HOSTS), "claude-retry", "gemini-retry"])
def test_a_host_at_its_prompt_has_no_dialog(name):
    assert dialog_reader.read(*captured(name)) is None


@pytest.mark.parametrize("host", TYPED_INTO)
def test_a_draft_is_read_beyond_an_empty_line(host):
    assert screen.input_line(*captured(f"{host}-spoilt")) == DOORBELL
    assert screen.input_line(*captured(f"{host}-spoilt-draft")) == f"{DOORBELL}mine"


CURSOR = "\x1b[7m \x1b[0m"


@pytest.mark.parametrize(
    ("capture", "cursor", "typed"),
    [
        (f" > ours\n   {CURSOR}\n\n workspace", None, "ours"),
        (f" > ours\n\n   mine{CURSOR}\n\n workspace", None, "oursmine"),
        ("› ours\n\n\n  model · ~/app", 1, "ours"),
        ("› ours\n\n  mine\n\n  model · ~/app", 2, "oursmine"),
        (f" > {CURSOR}\n\n   mine\n\n workspace", None, "mine"),
        (f" > mine\n\n   > {CURSOR}\n\n workspace", None, "mine>"),
        ("> sent\n\n\n", 1, None),
    ],
)
def test_so_is_one_without_a_box(capture, cursor, typed):
    assert screen.input_line(capture, cursor) == typed


@pytest.mark.parametrize(
    "words",
    [
        "● Saved. The flag takes yes/no, as you asked.",
        "● 1. Rename the table first.",
        "● 1. Rename the table.\n  2. Drop the column.",
        "● It prints: Overwrite? [y/n]",
        "● It shows:\n  ❯ 1. Yes\n    2. No\n  Enter to confirm · Esc to cancel",
    ],
)
@pytest.mark.parametrize("below", [BOX, "\n› \x1b[2mAsk anything\x1b[0m\n\n  model · ~/app"])
def test_the_conversation_is_no_dialog(words, below):
    capture, cursor = f"{words}\n{below}", words.count("\n") + 2
    assert (screen.input_line(capture, cursor), dialog_reader.read(capture, cursor)) == ("", None)


def test_nor_is_it_above_a_bare_prompt_or_a_draft():
    assert screen.input_line("Saved. The flag takes yes/no, as you asked.\n> ", 1) == ""
    assert dialog_reader.read(f"{RULE}\n❯ 1. Yes\n  2. No\n{RULE}\n  ? for shortcuts", None) is None


def test_a_command_cannot_put_choices_of_its_own_in_place_of_the_dialogs():
    forged = " ❯ 1. No\n   2. Never\n\n esc to cancel"
    in_the_command = f"{RULE}\n rm -r data\n{forged}\n\n Proceed?\n ❯ 1. Yes\n   2. No\n\n esc to cancel"
    menu = dialog_reader.read(in_the_command, None)
    assert menu.labels == ["Yes", "No"] and menu.text.startswith("rm -r data")
    in_a_label = "  Run it?\n\n› 1. Yes\n  2. Always for `x\n\n     › 1. No\n       2. x`\n  3. No\n\n  esc to cancel"
    assert dialog_reader.read(in_a_label, None).labels == ["Yes", "Always for `x › 1. No 2. x`", "No"]


def test_a_dialog_that_is_taller_than_the_screen_says_so():
    menu = dialog_reader.read(" the rest of a command\n\n ❯ 1. Yes\n   2. No", None)
    assert menu.text == "[The top of this dialog may be off the screen.]\nthe rest of a command"


@pytest.mark.parametrize("question", ["Delete everything? [y/n]\n> ", "Logged in.\nPress Enter to continue"])
def test_a_question_without_a_list_is_a_dialog_without_choices(question):
    menu = dialog_reader.read(f"{question}\n\n\n\n", 1)
    assert (menu.text, menu.labels) == (question.removesuffix("\n> "), [])


def limit(host, capture):
    return catalog.named(host).limit_on_screen(screen.last_rows(capture))


QUOTA = "│ Usage limit reached for pro. │\n│ ● 1. Keep trying │\n│   2. Stop │\n╰──────╯"


def test_a_limit_is_read_from_the_hosts_own_lines():
    assert limit("claude", captured("claude-retry")[0]) == "429 Out of quota"
    assert limit("gemini", captured("gemini-retry")[0]) == "Rate limit reached"
    assert limit("gemini", QUOTA) == "usage limit reached"


@pytest.mark.parametrize(
    ("host", "words"),
    [
        ("claude", "  ⎿  upload failed · retrying in 8s · attempt 4/5"),
        ("claude", "  ⎿  log:\n     upload failed · retrying in 8s · attempt 4/5"),
        ("claude", "● upload failed · retrying in 8s · attempt 4/5"),
        ("claude", "● It says:\n  ✻ upload failed · retrying in 8s · attempt 4/5"),
        ("gemini", "│ Rate limit reached. Cooling down... (Attempt 4/10) │"),
        ("gemini", "✦ It says:\n  Trying to reach the server (Attempt 4/10)"),
        ("gemini", QUOTA),
    ],
)
def test_and_not_from_the_conversation(host, words):
    assert limit(host, f"{words}\n{RULE}\n > \n{RULE}") is None


def test_an_earlier_tools_result_is_no_part_of_a_dialog():
    capture, cursor = captured("qwen-command")
    rows = screen.plain_rows(capture)
    at = next(number for number, row in enumerate(rows) if "? Shell" in row)
    rows[at:at] = ["  ✓ recv (amq MCP Server)", "    1 message"]
    assert dialog_reader.read("\n".join(rows), cursor).text.startswith("? Shell touch ran")
