"""A file that came with a clone leads amq out of its project only once the person has agreed.

The agreement is kept in the user's state folder, which neither a repository nor a sandbox can write.
"""

from __future__ import annotations

import os

from amq.base import codec, file_lock, fs, state_folder
from amq.base.errors import AmqError
from amq.queue import config, layout, tracked, worktrees
from amq.queue.not_trusted import NotTrusted

_RECORD = "trusted.json"


def _key(lead: NotTrusted) -> str:
    return f"{'root' if lead.peer is None else 'peer'} {lead.target}"


def _is_approved(lead: NotTrusted) -> bool:
    approved = config.read_or_empty(state_folder.path(_RECORD)).get(lead.repository)
    keys = approved if isinstance(approved, list) else []
    # A session is part of the queue that was approved.
    return _key(lead) in keys or (lead.peer is None and os.path.dirname(_key(lead)) in keys)


def approve(leads: list[NotTrusted]) -> None:
    path = state_folder.path(_RECORD)
    fs.make_dirs(os.path.dirname(path))
    with file_lock.FileLock(f"{path}.lock"):
        record = config.read_or_empty(path)
        for lead in leads:
            earlier = record.get(lead.repository)
            record[lead.repository] = [*(earlier if isinstance(earlier, list) else []), _key(lead)]
        fs.replace(path, codec.dumps(record) + b"\n")


def _is_inside(top: str, path: str, *, worktrees_too: bool = True) -> bool:
    """Whether it is among the files of this checkout, or of another worktree of its repository."""
    real = os.path.realpath(path)
    if "/.git/" in f"{real.lower()}/":
        return False
    if any(config.same_dir(above, top) for above in config.ancestors(real)):
        return True
    other = layout.checkout_around(real) if worktrees_too else ""
    return bool(other) and worktrees.common_dir(other) == worktrees.common_dir(top)


def require_inside(project: str, path: str) -> None:
    """Before amq writes one of a project's files: refuse if a symlink takes the path out of the project."""
    top = layout.checkout_around(project)
    # A repository of the user's dotfiles does not make the home folder part of every project.
    is_too_wide = top in config.ancestors(config.absolute("~", "/"))
    if _is_inside(project if is_too_wide or not top else top, path, worktrees_too=not is_too_wide):
        return
    links = [link for link in config.ancestors(path) if len(link) > len(project) and os.path.islink(link)]
    if links:
        raise AmqError(
            f"{links[-1]} is a symlink that leads out of the project, to {os.path.realpath(links[-1])}, and amq writes "
            "through no such link; remove it, or put a real file or folder in its place",
            "bad_config",
        )


def check_link(top: str, link: str, root: str) -> None:
    """Raises NotTrusted if a tracked symlink on the way to a root takes it out of the checkout."""
    if _is_inside(top, root):
        return
    lead = NotTrusted(worktrees.common_dir(top), link, root)
    if not _is_approved(lead) and tracked.below(top, link):
        raise lead


def _links_back(peer: str, base: str) -> bool:
    """Whether the other project names this one as its peer, as after `amq peer add`."""
    paths = (os.path.join(directory, ".amqrc") for directory in config.ancestors(peer))
    path = next(filter(fs.exists, paths), "")
    try:
        theirs = config.Amqrc(path) if path else None
    except AmqError:
        return False
    if not (theirs and config.same_dir(theirs.root, peer)):
        return False
    return any(config.same_dir(linked, base) for linked in theirs.peers.values())


def vet(top: str, amqrc: config.Amqrc) -> bool:
    """Withhold what a tracked `.amqrc` may not say. Returns whether the file is known to be the person's own."""
    places: list[tuple[str | None, str]] = [(None, amqrc.root)] if amqrc.root else []
    places += amqrc.peers.items()
    repository = worktrees.common_dir(top)
    leads = [NotTrusted(repository, amqrc.path, path, name) for name, path in places if not _is_inside(top, path)]
    open_leads = [lead for lead in leads if not _is_approved(lead)]
    if leads and not open_leads:
        return False
    if not tracked.below(top, amqrc.path):
        return True
    # Another project's link back to a queue outside this one says nothing about this project.
    has_own_root = bool(amqrc.root) and _is_inside(top, amqrc.root)
    for lead in open_leads:
        if lead.peer is None:
            amqrc.withheld[None] = lead
        elif not (has_own_root and _links_back(lead.target, amqrc.root)):
            amqrc.withheld[lead.peer] = lead
            del amqrc.peers[lead.peer]
    return False
