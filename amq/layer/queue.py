"""A queue as a layer sees it: its places, its agents and their mail, whoever the caller is."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from amq.base import codec, message
from amq.base.address import Address
from amq.base.errors import AmqError, UsageError
from amq.base.message import Message, id_of
from amq.hosts import IDENTITY
from amq.layer.files import opened_roots, write_file
from amq.library.boundary import as_amq_error, log
from amq.mail.mailbox import boxes
from amq.mail.resident import Resident, Service
from amq.queue import config, extensions, layout, roots
from amq.queue.context import Context

if TYPE_CHECKING:
    from contextlib import AbstractContextManager

    from amq.base.cache import Memo
    from amq.layer.stand_in import StandIn
    from amq.library.mailbox import Mailbox

_Path = str | os.PathLike[str]
# In a mailbox, the folders of the boxes that `boxes` does not know by those names.
_FOLDERS = {"dlq": ["dlq/new", "dlq/cur"], "withdrawn": [boxes.WITHDRAWN], "marks": ["inbox/marks"]}


class Queue:
    """Any root of a tree, found as the CLI finds it, whatever the terminal is pinned to.

    It has the paths `root`, `base` and `project_dir`, and the names `session` and `project`.
    """

    def __init__(self, root: _Path | None = None) -> None:
        with as_amq_error:
            located = roots.find(Context(log, identity=IDENTITY), None if root is None else os.fspath(root))
            located.require()
            self._adopt(located)

    def _adopt(self, root: roots.Root) -> Queue:
        opened_roots.update((root.path, root.base))
        self._root = root
        self.root: str = root.path
        self.base: str = root.base
        self.session: str = root.session
        self.project: str = root.project
        self.project_dir: str = root.project_dir
        return self

    @classmethod
    def _of(cls, root: roots.Root) -> Queue:
        root.require()
        return cls._even_if_deleted(root)

    @classmethod
    def _even_if_deleted(cls, root: roots.Root) -> Queue:
        return cls.__new__(cls)._adopt(root)

    def sessions(self) -> list[str]:
        """The names of the sessions of this tree. Each is a root directly below `base`."""
        with as_amq_error:
            return layout.sessions(self.base)

    def sending_alerts(self) -> AbstractContextManager[None]:
        """For a command that stays running: within the block, the person is alerted to what needs them in this tree."""
        from amq.alerts import standby

        return standby.beside(self.base)

    def sibling(self, session: str) -> Queue:
        """A session of this tree, or for "" its base root."""
        with as_amq_error:
            path = layout.session_root(self.base, os.path.basename(session)) if session else self.base
            return self._of(roots.Root(self._root.ctx, path, "flag", base=self.base))

    def name_for(self, handle: str, session: str) -> str:
        """What to type in this root for an agent in that session: `bob`, `bob@qa`, or `bob@/` for the base root."""
        return Address(handle, session=session).written_in(self.session, self._root.peers)

    def handles(self) -> list[str]:
        """Everyone who has a mailbox in this root."""
        with as_amq_error:
            return layout.handles(self.root)

    def roster(self) -> list[str]:
        """The handles that this tree's settings list."""
        with as_amq_error:
            return config.roster(self.base) or []

    def agent(self, handle: str) -> dict[str, str]:
        """What an agent of this root is doing: its `state`, `since` and `detail`."""
        from amq.queue import presence

        with as_amq_error:
            mailbox_dir = layout.mailbox(self.root, layout.check_handle(handle))
            return presence.activity(mailbox_dir, identity=self._root.ctx.identity).row()

    def sessions_of(self, handle: str) -> list[str]:
        """The sessions of this tree in which that agent runs. The base root is "", and comes first."""
        from amq.queue import whereabouts

        with as_amq_error:
            return whereabouts.sessions_of(self.base, layout.check_handle(handle))

    def mailbox(self, handle: str) -> Mailbox:
        """The mailbox of a layer's own handle in this root, made if need be, whatever the terminal is pinned to."""
        from amq.library.mailbox import Mailbox

        with as_amq_error:
            return Mailbox._of(Resident.service(handle, self._root, log))

    def join(self, handle: str) -> None:
        """Make a handle an agent of this root: give it a mailbox, and a place on the roster."""
        from amq.queue import operations as queues

        with as_amq_error:
            queues.join(self._root, handle)

    def pin_variables(self, handle: str) -> dict[str, str | None]:
        """The variables that pin a terminal to this root, as that agent. None means that one must be unset."""
        from amq.queue import environment

        with as_amq_error:
            return environment.pin_to(self._root, handle)

    def checkout_of(self, handle: str) -> str:
        """The Git checkout for which `amq install` has recorded this handle, or else the project's directory."""
        from amq.hosts import identity

        with as_amq_error:
            return identity.checkout_of(self._root, handle)

    def scan(self, handle: str, box: str) -> Iterator[Message]:
        """The good messages in `new`, `held`, `cur` or `sent`, in no order. Nothing is marked as read."""
        mailbox_dir = layout.mailbox(self.root, layout.check_handle(handle))
        box = message.check_choice("box", box or "?", tuple(boxes.PATHS))
        with as_amq_error:
            yield from (mail for _, mail in boxes.scan(mailbox_dir, box, log, body=True))

    def files(self, handle: str, box: str) -> list[tuple[str, str]]:
        """The name and path of each file in a box that `scan` takes, or in `withdrawn`, `dlq`, `receipts` or `marks`.

        Any may move at once.
        """
        mailbox_dir = layout.mailbox(self.root, layout.check_handle(handle))
        box = message.check_choice("box", box or "?", (*boxes.PATHS, "withdrawn", "dlq", "receipts", "marks"))
        places = _FOLDERS.get(box, [box])
        with as_amq_error:
            if box not in ("receipts", "marks"):
                return [file for place in places for file in boxes.files(mailbox_dir, place)]
            names = os.listdir(top) if (top := boxes.directory(mailbox_dir, places[0])) else []
            return [(name, f"{top}/{name}") for name in names if name.endswith(".json") and name[0] != "."]

    def states(self, handle: str, ids: Sequence[str]) -> dict[str, dict[str, str]]:
        """For each id its `state`, as `amq status` gives it, and the facts of its receipt or that it is `withdrawn`."""
        from amq.mail import read_receipts
        from amq.mail.mailbox import receipts, tracking

        mailbox_dir, by_id = layout.mailbox(self.root, layout.check_handle(handle)), {}
        with as_amq_error:
            names = {id: boxes.file_name(id) for id in ids}
            states = tracking.states_in(mailbox_dir, list(names.values()))
            for id, name in names.items():
                state = states[name]
                stage = {"done": "drained", "dead": "dlq"}.get(state)
                receipt = read_receipts.read(receipts.path_of(mailbox_dir, id_of(name), stage)) if stage else None
                stored = receipt.stored if receipt else {}
                facts = {key: stored[key][:500] for key in receipts.FACTS if isinstance(stored.get(key), str)}
                is_withdrawn = state == "done" and boxes.is_withdrawn(mailbox_dir, name)
                by_id[id] = facts | {"state": state} | ({"withdrawn": "yes"} if is_withdrawn else {})
        return by_id

    def deliver(self, handle: str, mail: Mapping[str, bytes], attachments: Sequence[str] = ()) -> list[str]:
        """Put ready-made messages, by id, into a mailbox that exists, durably, after storing the files they cite.

        One that is already there is not repeated. Returns the ids that were left out because other mail has them.
        """
        from amq.mail import arrival

        with as_amq_error:
            return arrival.deliver(self._root, layout.check_handle(handle), mail, attachments)

    def census(self) -> dict[str, Any]:
        """The sessions, rosters and presence of this tree, as JSON for `StandIn.mirror`."""
        from amq.mail import people

        with as_amq_error:
            return people.reachable(self._root)

    def stand_in(self, project: str) -> StandIn:
        """The tree that takes mail for a project which is out of reach. Nothing is made yet."""
        from amq.layer.stand_in import StandIn

        return StandIn(self.base, project, lambda: Service(log, self._root.ctx.cwd))

    def send_command(self, me: str, to: str, session: str = "") -> str:
        """For people: the `amq send` that reaches a handle in a session of this tree, or at its base. "" if none."""
        from amq.mail.send import explaining

        target = layout.root_in(self.base, session)
        ways = [(target, "")]
        if session and self.session not in ("", session):
            ways.insert(0, (self.root, session))
        routes = (
            explaining.explain(IDENTITY, to=[to], project="", session=name, me=me, root=root, cwd=None)
            for root, name in ways
        )
        return next((route["display_command"] for route in routes if route["routable"]), "")

    def relative(self, path: _Path) -> str | None:
        """An absolute path as a path below `project_dir`, the same from every Git worktree. None if it lies outside."""
        from amq.queue import across_worktrees

        return across_worktrees.below(self.project_dir, os.fspath(path))

    def extension_dir(self, layer: str, handle: str | None = None, *, create: bool = True) -> str:
        """The layer's directory in this root, or in one agent's mailbox."""
        if not extensions.is_layer_name(layer):
            raise UsageError(f'"{layer}" is not a layer name; use a-z, 0-9, ".", "_" and "-"')
        path = ("" if handle is None else f"agents/{layout.check_handle(handle)}/") + f"extensions/{layer}"
        with as_amq_error:
            return layout.make_box(self.root, path) if create else f"{self.root}/{path}"

    def cached(self, name: str, files: Sequence[str], compute: Callable[[], bytes]) -> bytes:
        """What `compute` makes of these files. The queue's cache keeps it, as `name`, while they are unchanged.

        Agents can write to that cache, so trust the answer no more than the queue's other files.
        """
        from amq.queue import text_cache

        return text_cache.remembered(self.base, name, files, compute)

    def memo(self, name: str) -> Memo:
        """A value about this tree in the user's cache folder, which outlives the queue: for names and times only."""
        from amq.base.cache import Memo
        from amq.queue.context import user_dir

        return Memo(user_dir("cache"), name, self.base)

    def write_manifest(self, layer: str, version: str, owns: Sequence[str]) -> None:
        """Describe the layer to `amq doctor`. `owns` are patterns relative to the root."""
        manifest = {"schema_version": 1, "layer": layer, "version": version, "owns": list(owns)}
        write_file(f"{self.extension_dir(layer)}/manifest.json", codec.dumps(manifest) + b"\n")


class Watcher:
    """Tells which directories have gained files. It can miss some, so look now and then as well."""

    def __init__(self) -> None:
        from amq.base import waiting

        if not (events := waiting.watch(())):
            raise AmqError("this system gives no file events, or has none left; poll instead", "no_file_events")
        self._events = events

    def add(self, directory: _Path) -> bool:
        """False if it cannot be watched."""
        return self._events.add(os.fspath(directory))

    def wait(self, timeout: float) -> set[str]:
        """The directories that have gained files."""
        return self._events.wait(timeout)

    def fileno(self) -> int:
        """Readable whenever `wait` has something to say."""
        return self._events.fileno()

    def close(self) -> None:
        self._events.close()


def header_of(data: bytes, *, envelope: bool = False) -> dict[str, Any]:
    """The header in the bytes of a message, or of a dead letter's `envelope`. Empty if they are not that."""
    try:
        return message.split(data, b"---")[0] if envelope else message.header_of(data)
    except message.Corrupt:
        return {}


def calls_off(mark: Mapping[str, object]) -> bool:
    """Whether the JSON of a file in `marks` takes its message from the recipient, as a cancel or a forward does."""
    from amq.mail.mailbox import marks

    return marks.calls_off(marks.checked(dict(mark)))


def file_name(mail: Message) -> str:
    """The name of a message's file in a mailbox."""
    return mail._name
