"""The bundled layers, and the only way to them. Each is one folder, whose `__init__.py` may declare:

    COMMANDS, GROUPS, FLAGS   its commands by "module.function", and the help for its groups and shared flags
    HELP_SECTIONS             for a command, the section of `amq --help`, if that is not the layers' own
    IN_USE                    the file under `extensions/` that shows that a queue uses it
    WATCHED                   patterns under `extensions/` whose changes the live page shows
    NOTICES                   what that page says after its actions
    OFFERS                    what else it adds, by kind, each as "module.name" or a tuple of those

Nothing that is declared is imported until it is needed. The kinds of offer are:

    tools                     MCP tools, each with its hints
    brief, before_edit        lines for an agent, in the brief and in hooks
    conversation              takes note of the conversation that an agent is in
    check, check_settings     for `doctor`: a finding about the queue, or the project, or None
    sections, agent_form      parts of the live page; `actions` are what their forms do
    explain, covers           its own mail in words; whether a need stands for a notice already
    needs_you, advice         what waits for a person, from the layer's files or from the state of the tree
    audit_events              events for `audit seal` to sign
    claims_of, move_claims    what an agent has claimed, and giving that to another, in `handover`
    start_recording, after_tool, between_turns
                              steps of the audit chain, in `install --audit` and in hooks
    before_removal            runs before mail is archived or deleted, and may refuse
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


def _load(name: str) -> ModuleType:
    return __import__(f"amq.layers.{name}", fromlist=["_"])


def declared(table: str) -> dict[str, str]:
    """One table of all the layers together."""
    return {key: value for layer in BUNDLED for key, value in getattr(_load(layer), table, {}).items()}


def commands() -> dict[str, str]:
    found: dict[str, str] = {}
    for layer in BUNDLED:
        found |= {name: f"layers.{layer}.{place}" for name, place in _load(layer).COMMANDS.items()}
    return found


def offered(kind: str, in_use_at: str = "") -> Iterator[Any]:
    """What each layer offers of this kind. With a base root, only from the layers that are in use there."""
    for layer in BUNDLED:
        if in_use_at and not os.path.lexists(f"{in_use_at}/extensions/{layer}"):
            continue  # Hooks come here on every turn, so not even the declaration is loaded.
        declaration = _load(layer)
        places = declaration.OFFERS.get(kind, ())
        if places and in_use_at and not os.path.lexists(f"{in_use_at}/extensions/{declaration.IN_USE}"):
            continue
        for place in [places] if isinstance(places, str) else places:
            module, _, name = place.rpartition(".")
            yield getattr(_load(f"{layer}.{module}"), name)


def watched() -> list[str]:
    return [pattern for layer in BUNDLED for pattern in getattr(_load(layer), "WATCHED", ())]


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


def with_needs(root: Root, tree: Json) -> Json:
    """Add what waits for a person in the layers. Advice needs no files of a layer's own, so all are asked for it."""
    needs = [need for needs in call("needs_you", root) for need in needs]
    needs += [need for advise in offered("advice") for need in advise(queue_of(root), tree)]
    return tree | {"needs_you": tree["needs_you"] + needs}


def glance(root: Root) -> Json:
    """The whole tree, as `amq status --json` has it."""
    from amq.requests import operations as requests

    return with_needs(root, requests.overview(root, covering(root)).to_json())


def brief(inbox: Inbox) -> list[str]:
    return [text.one_line(line) for lines in call("brief", inbox.root, inbox.me) for line in lines]


def before_edit(inbox: Inbox, paths: Sequence[str]) -> dict[str, str]:
    notes = (note for notes in call("before_edit", inbox.root, inbox.me, paths) for note in notes.items())
    # A key must come back from the hook's memory as it went in, which a lone surrogate would not.
    return {text.one_line(key): text.one_line(line) for key, line in notes}


def before_removal(root: Root) -> None:
    call("before_removal", root, root.ctx.track, root.ctx.warn)


def between_turns(inbox: Inbox) -> None:
    for step in offered("between_turns", inbox.root.base):
        step(inbox.root.base)


def after_tool(inbox: Inbox, event: Json) -> None:
    """The queue is made only on demand, since importing it would take longer than the rest of a hook."""
    # If no layer that records tool calls is in use, all are asked, so that one of them can say what is missing.
    for record in list(offered("after_tool", inbox.root.base)) or offered("after_tool"):
        record(inbox.root.base, inbox.root.session, inbox.me, event, lambda: queue_of(inbox.root))
