"""Link two projects, both ways."""

from __future__ import annotations

import os

from amq.base import fs
from amq.base.errors import AmqError, NotFoundError
from amq.queue import amqrc_edit, config, layout, roots, stand_ins
from amq.queue.context import Context
from amq.queue.roots import Root

TYPE_CHECKING = False
if TYPE_CHECKING:
    from amq.base.codec import Json


class Linked:
    """A new link to the project `name`, whose base root is `root`, and which knows ours as `known_there_as`."""

    def __init__(self, name: str, root: str, known_there_as: str, project_dirs: list[str]) -> None:
        self.name = name
        self.root = root
        self.known_there_as = known_there_as
        self.project_dirs = project_dirs  # Ours, and theirs.

    def to_json(self) -> Json:
        return {"name": self.name, "root": self.root, "known_there_as": self.known_there_as}


class Peer:
    """A project that ours names as a peer. It `is_remote` if it is on another host."""

    def __init__(self, name: str, root: str, *, links_back: bool) -> None:
        self.name = name
        self.root = root
        self.links_back = links_back
        self.exists = os.path.isdir(root)
        self.is_remote = layout.is_stand_in(root)

    def to_json(self) -> Json:
        row: Json = {"name": self.name, "root": self.root, "exists": self.exists, "links_back": self.links_back}
        if self.is_remote:
            row["remote"] = True
        return row


class _Side:
    """A project as a peer: its base root, its name, and the `.amqrc` that holds its peers or is to."""

    def __init__(self, root: Root) -> None:
        if not layout.is_initialized(root.base):
            raise NotFoundError(f"there is no queue at {root.base}; run `amq init --agents ...` in that project")
        self.base = os.path.realpath(root.base)
        directory, self._root = os.path.split(root.base)
        owner = root.amqrc
        self._names_root = owner is not None and config.same_dir(owner.root, root.base)
        if owner and self._names_root:
            self.file, self.name, self.peers = owner.path, owner.project, owner.peers
        else:
            self.file, self.name, self.peers = f"{directory}/.amqrc", os.path.basename(directory), {}
            if fs.exists(self.file):
                there = config.Amqrc(self.file)
                if there.root:
                    raise AmqError(f"{self.file} names another queue than {root.base}; link that one, or correct it")
                self.name, self.peers = there.project, there.peers
            if directory == root.ctx.home:
                self.name = ""
        if not self.name:
            raise AmqError(f'the queue {root.base} has no project name; set "root" and "project" in {self.file}')

    def set_peer(self, name: str, base: str | None) -> None:
        def change(peers: object) -> object:
            linked = (peers if isinstance(peers, dict) else {}) | {name: base}
            return {key: path for key, path in linked.items() if path is not None}

        if not self._names_root:
            amqrc_edit.edit(self.base, self.file, "root", lambda _: self._root)
        amqrc_edit.edit(self.base, self.file, "peers", change)


def _project_at(ctx: Context, path: str) -> Root:
    """From a project's directory, or from its queue."""
    if not os.path.isdir(path):
        raise NotFoundError(f"{path} is not a directory; give the path of the other project")
    there = Context(ctx.warn, path)
    there.env = {}
    is_queue = os.path.exists(f"{path}/meta/config.json")
    if root := Root(there, path, "flag") if is_queue else roots.from_directory(there):
        return root
    raise NotFoundError(f"there is no queue in {path}; run `amq init --agents ...` there first")


def add(root: Root, path: str) -> Linked:
    """Link our project with the one at `path`, which is its directory or its queue."""
    ours, theirs = _Side(root), _Side(_project_at(root.ctx, config.absolute(path, root.ctx.cwd)))
    if ours.base == theirs.base:
        raise AmqError(f"{path} uses this project's own queue; there is nothing to link")
    if ours.name == theirs.name:
        raise AmqError(f'both projects are called "{ours.name}"; set another "project" in {theirs.file}')
    for side, other in ((ours, theirs), (theirs, ours)):
        taken = side.peers.get(other.name, "")
        if os.path.isdir(taken) and not config.same_dir(taken, other.base):
            raise AmqError(
                f'{side.file} has another peer called "{other.name}", at {taken}; `amq peer remove` it first'
            )
        if not os.access(os.path.dirname(side.file), os.W_OK):
            raise AmqError(f"{side.file} cannot be written from here; run this outside the sandbox, or as its owner")
    for side, other in ((theirs, ours), (ours, theirs)):
        if not config.same_dir(side.peers.get(other.name, ""), other.base):
            side.set_peer(other.name, other.base)
    return Linked(theirs.name, theirs.base, ours.name, [os.path.dirname(side.file) for side in (ours, theirs)])


def point_at(root: Root, name: str, stand_in: str | None) -> None:
    """Make a stand-in one of this project's peers, or with None no longer."""
    ours = _Side(root)
    taken = ours.peers.get(name, "")
    if os.path.isdir(taken) and not layout.is_stand_in(taken):
        if stand_in:
            raise AmqError(f'{ours.file} has another peer called "{name}", at {taken}; `amq peer remove` it first')
    elif stand_in and ours.file.endswith("/.amqrc"):  # Relative, so that the project can be moved.
        ours.set_peer(name, os.path.relpath(stand_in, os.path.dirname(ours.file)))
    else:
        ours.set_peer(name, stand_in)


def _linked_back(root: Root, name: str) -> _Side | None:
    try:
        theirs = _Side(_project_at(root.ctx, root.peers[name]))
    except (AmqError, OSError):
        return None  # A project that cannot be opened has no link back that could work.
    return theirs if config.same_dir(theirs.peers.get(root.project, ""), root.base) else None


def listing(root: Root) -> list[Peer]:
    root.require()
    return [Peer(name, path, links_back=bool(_linked_back(root, name))) for name, path in sorted(root.peers.items())]


def remove(root: Root, name: str) -> str:
    """Unlink a project. Returns its directory if its link back to ours has been removed too, and else ""."""
    if root.amqrc and name in root.amqrc.withheld:
        _Side(root).set_peer(name, None)
        return ""
    if name not in root.peers:
        raise NotFoundError(f'there is no peer "{name}"; `amq peer list` shows them')
    if layout.is_stand_in(root.peers[name]):
        raise stand_ins.cannot_be_removed(root.peers[name], name)
    ours, theirs = _Side(root), _linked_back(root, name)
    if theirs:
        try:
            theirs.set_peer(root.project, None)
        except OSError as error:
            root.ctx.warn(f"{theirs.file} still lists this project ({error.strerror}); remove it there too")
            theirs = None
    ours.set_peer(name, None)
    return os.path.dirname(theirs.file) if theirs else ""
