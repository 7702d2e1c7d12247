"""Layers that other people's packages bring, through entry points in the group `amq.layers`.

Only packages that are installed count, so nothing in a project or its queue can bring code in. A layer that is broken
gets a warning and is left out, which is why this module catches every exception.
"""

# ruff: noqa: BLE001

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import redirect_stdout
from types import ModuleType
from typing import TYPE_CHECKING, Any

from amq.base import text
from amq.base.errors import AmqError, describe
from amq.queue import extensions
from amq.toolkit import declare, output

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

_GROUP = "amq.layers"
_TABLES = ("COMMANDS", "GROUPS", "FLAGS", "HELP_SECTIONS", "NOTICES")


def _has_text(row: object, *keys: str) -> bool:
    return isinstance(row, dict) and all(isinstance(row.get(key), str) for key in keys)


def _are_lines(answer: object) -> bool:
    return isinstance(answer, list) and all(isinstance(line, str) for line in answer)


def _is_table(answer: object) -> bool:
    return isinstance(answer, dict) and _are_lines([*answer, *answer.values()])


def _is_need(need: object) -> bool:
    if not (isinstance(need, dict) and _has_text(need, "kind", "text", "command")):
        return False
    agents = need.get("agents", [])
    if not isinstance(agents, list):
        return False
    named = [need["about"], *agents] if "about" in need else agents
    are_agents = all(_has_text(agent, "handle", "session", "project") for agent in named)
    return are_agents and _are_lines(need.get("replaces", []))


def _are_needs(answer: object) -> bool:
    return isinstance(answer, list) and all(map(_is_need, answer))


def _is_work(row: object) -> bool:
    if not (isinstance(row, dict) and _has_text(row, "handle", "session")):
        return False
    return isinstance(row.get("work"), dict) and _are_lines(row.get("lines"))


def _is_finding(answer: object) -> bool:
    if not isinstance(answer, dict):
        return answer is None
    return _has_text(answer, "name", "message") and answer.get("status") in ("ok", "warn", "error")


# The offers that amq can do without: for each kind, the test of an answer, and what stands in for a failed call.
# The others, such as `before_removal`, may refuse, so their failures stop the command.
_OPTIONAL: dict[str, tuple[Callable[[object], bool], object]] = {
    "brief": (_are_lines, []),
    "before_edit": (_is_table, {}),
    "needs_you": (_are_needs, []),
    "advice": (_are_needs, []),
    "work": (lambda answer: isinstance(answer, list) and all(map(_is_work, answer)), []),
    "changes": (lambda answer: answer is None or _has_text(answer, "checkout", "base", "head"), None),
    "check": (_is_finding, None),
    "check_settings": (_is_finding, None),
    "conversation": (lambda _: True, None),
    "after_tool": (lambda _: True, None),
    "between_turns": (lambda _: True, None),
}
# The same for the offers that give a function of one message: the test is of that function's answer.
_OPTIONAL_PER_MESSAGE: dict[str, tuple[Callable[[object], bool], object]] = {
    "explain": (lambda answer: isinstance(answer, str), ""),
    "covers": (lambda answer: isinstance(answer, bool), False),
}


def _cause(error: BaseException) -> str:
    return describe(error) if isinstance(error, AmqError | OSError) else f"{type(error).__name__}: {error}"


def _warn(layer: str, what: str, error: BaseException) -> None:
    output.warn(f"{what} is left out ({_cause(error)}); update or uninstall the package of the layer {layer}")


def _import(module: str) -> ModuleType:
    with redirect_stdout(sys.stderr):  # On stdout, a stray `print` would spoil JSON or the MCP protocol.
        return __import__(module, fromlist=["_"])


class OutsideLayer:
    """Raises if the declaration is malformed, or one of its commands cannot be loaded."""

    def __init__(self, name: str, module: str) -> None:
        self.name, self.declaration = name, _import(module)
        for table in _TABLES:
            if not _is_table(getattr(self.declaration, table, {})):
                raise TypeError(f"{table} must be a dict of strings")
        if not _are_lines(list(getattr(self.declaration, "WATCHED", []))):
            raise TypeError("WATCHED must be a list of strings")
        self._offers = dict(getattr(self.declaration, "OFFERS", {}))
        places = getattr(self.declaration, "COMMANDS", {})
        self.commands: dict[str, str] = {words: self._whole(place) for words, place in places.items()}
        for words, place in self.commands.items():
            self._check_command(words, place)

    def _whole(self, place: str) -> str:
        return f"{self.declaration.__name__}.{place}"

    def _check_command(self, words: str, place: str) -> None:
        group, _, _ = words.rpartition(" ")
        if group and group not in getattr(self.declaration, "GROUPS", {}):
            raise ValueError(f'GROUPS lacks "{group}", which the command "{words}" is in')
        _import(place.rpartition(".")[0])
        declare.Command(words, place)

    def offered(self, kind: str) -> Iterator[Any]:
        try:
            places = self._offers.get(kind, ())
            offers = [self._load(kind, place) for place in ([places] if isinstance(places, str) else places)]
        except (Exception, SystemExit) as error:
            if kind == "before_removal":  # It may have had something to save first.
                problem = f"nothing was removed, since the layer {self.name} is broken ({_cause(error)})"
                raise AmqError(f"{problem}; update or uninstall its package") from None
            _warn(self.name, f'the offer "{kind}"', error)
            return
        yield from offers

    def _load(self, kind: str, place: str) -> Any:
        module, _, name = self._whole(place).rpartition(".")
        offer = getattr(_import(module), name)
        if kind in ("tools", "tools_if_in_use"):
            return [(function, hints) for function, hints in offer]  # This fails for anything but `layer.tool`s.
        if kind == "pages":
            from amq.layer.pages import Page

            return [Page(page.path, page.title, page.template, self._reporting(page.facts)) for page in offer]
        if kind == "sections":
            from dataclasses import replace

            return [replace(section, facts=self._reporting(section.facts)) for section in offer]
        if kind == "agent_form":
            if not isinstance(offer, str):
                raise TypeError("it must be the name of a template")
            return offer
        if kind == "actions":
            if not all(map(text.is_handle, offer)):
                raise ValueError("the path of an action may have a-z, 0-9, _ and -")
            return {path: self._reporting(action) for path, action in offer.items()}
        if kind in _OPTIONAL_PER_MESSAGE:
            is_well_formed, stand_in = _OPTIONAL_PER_MESSAGE[kind]
            for_queue = self._optional(kind, offer, callable, lambda _: stand_in)
            return lambda queue: self._optional(kind, for_queue(queue), is_well_formed, stand_in)
        return self._optional(kind, offer, *_OPTIONAL[kind]) if kind in _OPTIONAL else self._reporting(offer)

    def _optional(
        self, kind: str, function: Callable[..., Any], is_well_formed: Callable[[object], bool], stand_in: object
    ) -> Callable[..., Any]:
        """The same function, but if it fails or answers badly there is a warning, and `stand_in` is the answer."""

        def call(*arguments: object) -> object:
            try:
                answer = function(*arguments)
                if not is_well_formed(answer):
                    raise TypeError(f"it returned {answer!r:.100}")
            except (Exception, SystemExit) as error:
                _warn(self.name, f'the offer "{kind}"', error)
                return stand_in
            return answer

        return call

    def _reporting(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """The same function, but a fault in it becomes an AmqError that names the layer."""

        def call(*arguments: object) -> object:
            try:
                return function(*arguments)
            except AmqError:
                raise
            except Exception as error:
                raise AmqError(f"the layer {self.name} has failed ({_cause(error)}); tell its author") from error

        return call


def _installed_packages() -> Iterator[str]:
    """The metadata folders of installed packages. A folder that is merely on Python's path may be part of a clone."""
    for directory in dict.fromkeys(sys.path):
        is_for_installs = os.path.basename(directory) in ("site-packages", "dist-packages")
        if is_for_installs and os.path.isdir(directory) and os.access(directory, os.R_OK):
            yield from (f"{directory}/{name}" for name in sorted(os.listdir(directory)) if name.endswith(".dist-info"))


def _entry_points(package: str) -> list[EntryPoint]:
    """Importing importlib.metadata takes longer than most commands do, so the file is looked at first."""
    try:
        with open(f"{package}/entry_points.txt", "rb") as file:
            if _GROUP.encode() not in file.read():
                return []
    except OSError:
        return []  # Most packages have no entry points.
    from importlib.metadata import Distribution

    return list(Distribution.at(package).entry_points.select(group=_GROUP))


@functools.cache
def _modules() -> dict[str, str]:
    """For each layer's name, its module. As in an import, the first on Python's path counts."""
    modules: dict[str, str] = {}
    for package in _installed_packages():
        try:
            for entry_point in _entry_points(package):
                modules.setdefault(entry_point.name, entry_point.value)
        except Exception as error:
            output.warn(f"the layers of {package} are left out ({_cause(error)}); update or uninstall that package")
    return modules


@functools.cache
def named(name: str) -> OutsideLayer | None:
    """The installed layer of this name, unless there is none or it is broken."""
    if name not in _modules():
        return None
    try:
        if not extensions.is_layer_name(name):
            raise ValueError('a name may have a-z, 0-9, ".", "_" and "-"')
        return OutsideLayer(name, _modules()[name])
    except (Exception, SystemExit) as error:
        _warn(name, f"the layer {name}", error)
        return None


def installed(bundled: tuple[str, ...]) -> list[OutsideLayer]:
    """All that are installed and work. None can take the name of a `bundled` one."""
    for name in _modules().keys() & bundled:
        _warn(name, f"the layer {name}", AmqError("amq has a layer of that name"))
    return [layer for name in _modules() if name not in bundled and (layer := named(name))]


def commands(layers: list[OutsideLayer], own: Mapping[str, str]) -> dict[str, str]:
    """The layers' commands. A layer cannot replace a command, or add one to another's group."""
    owners = {words.split()[0]: "amq" for words in own}
    added = {}
    for layer in layers:
        for words, place in layer.commands.items():
            first = words.partition(" ")[0]
            if owners.setdefault(first, layer.name) == layer.name:
                added[words] = place
            else:
                _warn(layer.name, f"the command {words}", AmqError(f"{first} belongs to {owners[first]}"))
    return added
