"""A patch for a page of its own: that of a message, or all that an agent has changed."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass

from amq import layers
from amq.base import message
from amq.base.errors import NotFoundError
from amq.mail.patches import showing
from amq.search.conversation import Letter
from amq.search.tree_view import TreeView
from amq.web import bodies, diffs, forms, markup
from amq.web.forms import Form

_MOST_SHOWN = 2 << 20  # Bytes.


@dataclass
class WholePatch:
    """`back` is the page that it belongs to. If it `is_cut`, then `command` prints all of it."""

    about: str
    back: str
    command: str
    left_out: list[str]
    files: list[diffs.FileDiff]
    is_cut: bool
    letter: Letter | None = None


def _read(chunks: Iterable[bytes]) -> tuple[list[diffs.FileDiff], bool]:
    """Its files as far as a page shows them, and whether there is more."""
    data = bytearray()
    for chunk in chunks:
        data += chunk
        if len(data) > _MOST_SHOWN:
            break
    return diffs.by_file(data[:_MOST_SHOWN].decode(errors="backslashreplace")), len(data) > _MOST_SHOWN


def of_message(tree: TreeView, form: Form) -> WholePatch:
    letter = tree.letter(form.agent(), form["id"])
    mail = letter.mail
    files, is_cut = _read(tree.patch_of(letter))
    return WholePatch(
        about=f"From {message.byline(mail.header)}: {markup.subject(mail.subject) or bodies.excerpt(mail.body)}",
        back=forms.url("thread", session=form["session"], id=mail.thread, at=mail.id),
        command=f"amq diff {message.short(mail.id)}",
        left_out=mail.left_out,
        files=files,
        is_cut=is_cut,
        letter=letter,
    )


def of_agent(tree: TreeView, form: Form) -> WholePatch:
    name = form.agent_in_full()
    if not (place := layers.agent_changes(tree.root, name)):
        raise NotFoundError(f"{form.agent()} has no worktree of its own")
    patch = showing.of_checkout(place["checkout"], place["base"], place["head"], tree.root.base)
    files, is_cut = _read([patch.data])
    return WholePatch(
        about=f"Its commits and uncommitted work since it left the main branch, as at {time.strftime('%H:%M')}",
        back=forms.url("peek", handle=form["handle"], session=form["session"]),
        command=f"amq diff {name}",
        left_out=list(patch.left_out),
        files=files,
        is_cut=is_cut,
    )
