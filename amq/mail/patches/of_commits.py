"""Make a patch of commits alone. Their files are judged as Git has stored them, whatever is on disk."""

from __future__ import annotations

import os
from collections.abc import Collection

from amq.base import secret_files
from amq.mail.patches import making, patch_checks
from amq.mail.patches.checkouts import Checkout, changed_paths, patch_of
from amq.mail.patches.making import Made, Rules
from amq.mail.patches.scratch import ScratchRepository
from amq.mail.patches.working_trees import INDEX_SETTINGS, SUBMODULE, Entries, Entry, set_entries

_ABSENT = "000000"
_LINK = "120000"


class _Range:
    """The files that differ between two commits: `before` and `after` have each where it exists."""

    def __init__(self, checkout: Checkout, scratch: str, base: str, head: str) -> None:
        self.git = ScratchRepository(checkout.top, scratch, config=checkout.config).git(settings=INDEX_SETTINGS)
        self.before: Entries = {}
        self.after: Entries = {}
        listed = self.git.names("diff-tree", "-r", "-z", "--no-renames", "--ignore-submodules=none", base, head, "--")
        for facts, path in zip(listed[::2], listed[1::2], strict=True):
            old_mode, new_mode, old_id, new_id, _ = facts.removeprefix(":").split()
            if old_mode != _ABSENT:
                self.before[path] = Entry(old_mode, old_id)
            if new_mode != _ABSENT:
                self.after[path] = Entry(new_mode, new_id)
        self.paths = self.before.keys() | self.after.keys()
        self.git.output("read-tree", head)

    def sizes(self, paths: Collection[str]) -> dict[str, int]:
        ids = "".join(f"{self.after[path].id}\n" for path in paths).encode()
        lines = self.git.output("cat-file", "--batch-check=%(objectsize)", input=ids).splitlines()
        # Git says "missing" of what a partial clone lacks, and fails when the patch is made.
        return {path: int(line) for path, line in zip(paths, lines, strict=True) if line.isdigit()}

    def contents(self, paths: Collection[str]) -> dict[str, bytes]:
        """By id, both versions of these files. A link or a submodule has none."""
        entries = (side[path] for side in (self.before, self.after) for path in paths if path in side)
        ids = {entry.id for entry in entries if entry.mode not in (SUBMODULE, _LINK)}
        printed = self.git.output("cat-file", "--batch", input="".join(f"{id}\n" for id in ids).encode())
        contents, position = {}, 0
        for id in ids:  # Each is a line `ID TYPE SIZE`, the bytes and a newline; or else the line `ID missing`.
            start = printed.index(b"\n", position) + 1
            size = printed[position:start].split()[-1]
            position = start
            if size.isdigit():
                contents[id] = printed[start : start + int(size)]
                position += int(size) + 1
        return contents

    def ignored(self) -> set[str]:
        """The files of the later commit that the checkout's rules ignore."""
        return set(self.git.names("ls-files", "--cached", "--ignored", "--exclude-standard", "-z"))


def _included(given: str, top: str, paths: set[str]) -> str:
    for place in making.places_of(given, top):
        if (path := making.from_the_top(place, top)) in paths:
            return path
    raise making.bad_include(f"those commits change no file {given}", "give {} the path of a file that they change")


def _secrets(files: _Range, paths: set[str], contents: dict[str, bytes]) -> dict[str, str]:
    """By path, why a new file looks like a secret, or an edit adds one."""
    reasons = {}
    for path in paths & files.after.keys():
        if (content := contents.get(files.after[path].id)) is None:
            continue
        if path in files.before:
            reasons[path] = secret_files.reason_for_stored_edit(content, contents.get(files.before[path].id, b""))
        else:
            reasons[path] = secret_files.reason_for_stored(path, content)
    return {path: reason for path, reason in reasons.items() if reason}


def _withheld(checkout: Checkout, files: _Range, rules: Rules, contents: dict[str, bytes]) -> dict[str, str]:
    """By path, why the caller's model may not have a file. A patch shows its old version too."""
    if not rules.withhold:
        return {}
    reasons = {}
    for path in files.paths:
        ids = [side[path].id for side in (files.before, files.after) if path in side]
        secrets = (secret_files.reason_for_stored(path, contents[id]) for id in ids if id in contents)
        if reason := rules.withhold(f"{checkout.top}/{path}") or next(filter(None, secrets), ""):
            reasons[path] = reason
    if ignored := files.ignored() & files.paths - files.before.keys():  # As a stash can hold them.
        reasons = dict.fromkeys(ignored - checkout.tracked(), "Git ignores it") | reasons
    moved_from = {files.before[path].id: path for path in reasons.keys() & files.before.keys() - files.after.keys()}
    for path, entry in files.after.items():
        if entry.id in moved_from:
            reasons.setdefault(path, f"it was moved from {moved_from[entry.id]}")
    return reasons


def make(checkout: Checkout, scratch: str, base: str, head: str, rules: Rules) -> Made:
    """The patch from one commit to another, both given by their ids."""
    files = _Range(checkout, scratch, base, head)
    mail_prefix = os.path.relpath(os.path.realpath(rules.queue), checkout.top) + "/"
    mail = {path for path in files.paths if path.startswith(mail_prefix)}
    files.paths -= mail
    included = {_included(given, checkout.top, files.paths) for given in rules.include}
    new = files.paths - files.before.keys()
    removed = {entry.id for path, entry in files.before.items() if path not in files.after}
    moved = {path for path in new if files.after[path].id in removed}  # Their content is in the base commit already.
    making.check_size(files.sizes(new - moved), "take those that need no review out of the commits")
    contents = files.contents(files.paths if rules.withhold else (files.paths & files.after.keys()) - moved)
    withheld = _withheld(checkout, files, rules, contents)
    secrets = _secrets(files, files.paths - moved - included - withheld.keys(), contents)
    private = withheld | secrets
    set_entries(files.git, {path: files.before.get(path) for path in mail.union(private)})
    paths = changed_paths(files.git, base)
    submodules = {path: making.ONLY_AN_ID for path, entry in files.after.items() if entry.mode == SUBMODULE}
    header_keys = patch_checks.header_keys(None, private, ())
    return Made(patch_of(files.git, base), paths, new, submodules | private, set(secrets), header_keys)
