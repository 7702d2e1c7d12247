"""The list of bundled layers, and the front ends' only way to any layer, bundled or installed from outside.

A layer is a package whose `__init__.py` declares what it adds; docs/reference/layers.md lists the declarations.
Nothing that is declared is imported until it is needed.
"""

from __future__ import annotations

import os

from amq.base import text

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator, Sequence
    from types import ModuleType
    from typing import Any

    from amq.base.codec import Json
    from amq.hosts.catalog import Host
    from amq.hosts.peeking import AgentView
    from amq.layer.leftovers import Leftover
    from amq.layer.outside import OutsideLayer
    from amq.layer.queue import Queue
    from amq.mail.mailbox.inbox import Inbox
    from amq.queue.roots import Root

BUNDLED = (
    "ledger",
    "audit",
    "effect",
    "bridge",
    "team",
)
_IN_HOOKS = ("brief", "before_edit", "conversation", "after_tool", "between_turns")

_NEED_NO_FILES = ("advice", "work", "changes")  # These are about the tree or the project, and not a layer's own files.


def _load(name: str) -> ModuleType:
    return __import__(f"amq.layers.{name}", fromlist=["_"])


def _outside() -> list[OutsideLayer]:
    """Finding these means looking through all installed packages, so hooks and quick commands never come here."""
    from amq.layer import outside

    return outside.installed(BUNDLED)


def _declarations() -> list[ModuleType]:
    """The bundled layers come last, so that their entries win."""
    return [*(layer.declaration for layer in _outside()), *map(_load, BUNDLED)]


def declared(table: str) -> dict[str, str]:
    """One table of all the layers together."""
    return {key: value for declaration in _declarations() for key, value in getattr(declaration, table, {}).items()}


def watched() -> list[str]:
    return [pattern for declaration in _declarations() for pattern in getattr(declaration, "WATCHED", ())]


def bundled_commands() -> dict[str, str]:
    """Each command's function, as "module.name"."""
    return {name: f"amq.layers.{layer}.{place}" for layer in BUNDLED for name, place in _load(layer).COMMANDS.items()}


def outside_commands(own: dict[str, str]) -> dict[str, str]:
    """As `bundled_commands`, less any that clash with amq's `own`."""
    from amq.layer import outside

    return outside.commands(_outside(), own)


def template_folders() -> dict[str, str]:
    """Where each layer's templates are, by its name."""
    declarations = {layer.name: layer.declaration for layer in _outside()} | {name: _load(name) for name in BUNDLED}
    return {name: os.path.dirname(module.__file__) for name, module in declarations.items() if module.__file__}


def offered(kind: str, in_use_at: str = "") -> Iterator[Any]:
    """What each layer offers of this kind. With a base root, only from the layers that are in use there."""
    folders = _extension_folders(in_use_at) if in_use_at else BUNDLED
    needs_files = bool(in_use_at) and kind not in _NEED_NO_FILES
    for layer in BUNDLED:
        if needs_files and layer not in folders:
            continue  # Hooks come here on every turn, so not even the declaration is loaded.
        declaration = _load(layer)
        places = declaration.OFFERS.get(kind, ())
        if places and needs_files and not os.path.lexists(f"{in_use_at}/extensions/{declaration.IN_USE}"):
            continue
        for place in [places] if isinstance(places, str) else places:
            module, _, name = place.rpartition(".")
            yield getattr(_load(f"{layer}.{module}"), name)
    for outside_layer in _outside_to_ask(kind, in_use_at, [name for name in folders if name not in BUNDLED]):
        yield from outside_layer.offered(kind)


def _extension_folders(base: str) -> Sequence[str]:
    try:
        return sorted(os.listdir(f"{base}/extensions"))
    except OSError:
        return []  # Most queues use no layer. `doctor` reports a folder that cannot be read.


def _outside_to_ask(kind: str, base: str, in_use: list[str]) -> list[OutsideLayer]:
    if kind in _IN_HOOKS:  # They run on every turn, so a layer must ask for that in each queue.
        in_use = [name for name in in_use if os.path.lexists(f"{base}/extensions/{name}/in-hooks")]
    elif not base:
        return _outside()
    if not in_use:
        return []
    from amq.layer import outside

    return [layer for name in in_use if (layer := outside.named(name))]


def queue_of(root: Root) -> Queue:
    from amq.layer.queue import Queue

    return Queue._of(root)


def call(kind: str, root: Root, *arguments: object) -> list[Any]:
    """Call each such function of the layers that this queue uses, with the queue first."""
    return [function(queue_of(root), *arguments) for function in offered(kind, root.base)]


def covering(root: Root) -> Callable[[Json], bool]:
    """Whether a header is that of a notice to `user` for which a layer has a need of its own."""
    tests = call("covers", root)
    return lambda header: any(test(header) for test in tests)


def _causes(need: Json) -> set[tuple[str, ...]]:
    """The agents that a need is about."""
    agents = need.get("agents") or [need.get("about", {})]
    return {tuple(agent.get(key, "") for key in ("handle", "session", "project")) for agent in agents}


def with_needs(root: Root, tree: Json) -> Json:
    """Add what waits for a person in the layers.

    One cause is one need, so a need that `replaces` some kinds stands for all of those that are `about` its agent,
    or about one of its `agents`. They may be the core's, or those of a layer that comes after it.
    """
    needs = [need for needs in call("needs_you", root) for need in needs]
    needs += [need for advise in offered("advice", root.base) for need in advise(queue_of(root), tree)]
    replaced: set[tuple[str, tuple[str, ...]]] = set()

    def stands(need: Json) -> bool:
        return any((need["kind"], cause) not in replaced for cause in _causes(need))

    of_layers = []
    for need in filter(stands, needs):
        replaced.update((kind, cause) for kind in need.pop("replaces", ()) for cause in _causes(need))
        of_layers.append(need)
    return tree | {"needs_you": [*filter(stands, tree["needs_you"]), *of_layers]}


def overview(root: Root) -> Json:
    """The whole tree, as `amq status --json` has it."""
    from amq.requests import operations as requests

    return with_needs(root, requests.overview(root, covering(root)).to_json())


def add_work(root: Root, views: Sequence[AgentView]) -> None:
    """Give each view its agent's work, if a layer knows it."""
    if not views:
        return
    by_agent = {(view.address.handle, view.address.session): view for view in views}
    for rows in call("work", root, list(by_agent)):
        for row in rows:
            if view := by_agent.get((row["handle"], row["session"])):
                view.work, view.work_lines = row["work"], row["lines"]


def agent_changes(root: Root, typed: str) -> dict[str, str] | None:
    """The `checkout` and the commit `base` for a diff of all that an agent has changed. None if no layer knows.

    If there is a commit `head`, the diff ends there. If that is "", it ends at the checkout's files.
    """
    answers = (offer(queue_of(root), typed, root.ctx.cwd) for offer in offered("changes", root.base))
    return next(filter(None, answers), None)


def brief(inbox: Inbox) -> list[str]:
    return [text.one_line(line) for lines in call("brief", inbox.root, inbox.me) for line in lines]


def before_edit(inbox: Inbox, paths: Sequence[str]) -> dict[str, str]:
    notes = (note for notes in call("before_edit", inbox.root, inbox.me, paths) for note in notes.items())
    # A key must come back from the hook's memory as it went in, which a lone surrogate would not.
    return {text.one_line(key): text.one_line(line) for key, line in notes}


def before_removal(root: Root) -> None:
    call("before_removal", root, root.ctx.track, root.ctx.warn)


def leftovers(kind: str, root: Root, *arguments: object) -> list[Leftover]:
    """All layers are asked, since what they have made outside the queue may outlast even the queue."""
    from amq.layer.queue import Queue

    base = Queue._even_if_deleted(root.at_base())
    return [leftover for find in offered(kind) for leftover in find(base, *arguments)]


def between_turns(inbox: Inbox) -> None:
    for step in offered("between_turns", inbox.root.base):
        step(inbox.root.base)


def after_tool(inbox: Inbox, event: Json, host: Host) -> None:
    """The queue is made only on demand, since importing it would take longer than the rest of a hook."""
    kind, has_failed = host.tool_kinds.get(str(event.get("tool_name")), "other"), host.has_tool_failed(event)
    # If no layer that records tool calls is in use, all are asked, so that one of them can say what is missing.
    for record in list(offered("after_tool", inbox.root.base)) or offered("after_tool"):
        record(inbox.root.base, inbox.root.session, inbox.me, event, kind, has_failed, lambda: queue_of(inbox.root))
